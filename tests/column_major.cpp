// Built with column-major as xtensor's default layout. That changes xtensor's types, so it shares no test support.

#ifndef XTENSOR_DEFAULT_LAYOUT
#define XTENSOR_DEFAULT_LAYOUT xt::layout_type::column_major
#endif

#include <cstdio>
#include <gatherfuse/gatherfuse.hpp>

int main() {
    using list = xt::xtensor<std::int64_t, 1>;
    using table = xt::xtensor<std::int64_t, 2>;
    using reals = xt::xtensor<double, 2>;
    static_assert(table::static_layout == xt::layout_type::column_major);
    int failures = 0;
    const auto check = [&](const char* name, const auto& actual, const auto& expected) {
        if (gf::eval(actual) == expected) return;
        ++failures;
        std::printf("wrong: %s\n", name);
    };
    const table index = {{0, 1, 2}, {2, 2, 0}};
    const table src = {{1, 2, 3}, {4, 5, 6}};
    const list x = {10, 20, 30};
    const gf::index_plan plan(index, 3);
    check("order", plan.order(), list{0, 5, 1, 2, 3, 4});
    check("index_add", gf::index_add<0>(x, plan, src), list{17, 22, 42});
    check("index_select", gf::index_select<0>(x, plan), table{{10, 20, 30}, {30, 30, 10}});
    check("last wins", table(gf::scatter<1>(src, plan, src)), table{{1, 2, 3}, {6, 5, 5}});
    check("take", gf::take(src, list{1, 3}), list{2, 4});
    check("cumsum", gf::cumsum<1>(src), table{{1, 3, 6}, {4, 9, 15}});
    check("topk", gf::topk<1>(index, 1).indices, table{{2}, {0}});
    check("nonzero", gf::nonzero(gf::lazy(index) == 0), table{{0, 0}, {1, 2}});
    const auto loss = [&](auto v) { return gf::sum(gf::gather<1>(v, index) * src); };
    check("gradient", gf::grad(loss, gf::sparse_grad(reals(src))).to_dense(), reals{{1, 2, 3}, {6, 0, 9}});
    return failures;
}
