// xtensor's less common expressions, as operands of ours and over ours.

#include <atomic>

#include "support/allocations.hpp"
#include "support/reference.hpp"

#if __has_include(<xtensor/views/xindex_view.hpp>)
#include <xtensor/views/xindex_view.hpp>
#else
#include <xtensor/xindex_view.hpp>
#endif

TEST_CASE("a named lazy expression is copied") {
    const mat a = {{1, 2}, {3, 4}};
    const std::vector<size_t> order = {1, 0};
    const vec row = {5, 7};
    // Each operand is on the heap, and another takes its place before it is read.
    const auto check = [&](const auto& make, const vec& expected) {
        auto named = std::make_unique<decltype(make(0))>(make(0));
        const auto e = gf::lazy(*named);
        named.reset();
        named = std::make_unique<decltype(make(0))>(make(1));
        CHECK_SAME(e, expected);
    };
    const mat other = -a;
    const std::array<const mat*, 2> source = {&a, &other};
    check([](size_t k) { return xt::arange<double>(static_cast<double>(k), 2); }, {0, 1});
    check([&](size_t k) { return xt::sum(*source[k], {0}); }, {4, 6});
    check([&](size_t k) { return xt::flatten(*source[k]); }, {1, 2, 3, 4});
    check([&](size_t k) { return xt::ravel<xt::layout_type::column_major>(*source[k]); }, {1, 3, 2, 4});
    check([&](size_t k) { return xt::amax(*source[k], {1}) + row; }, {7, 11});
    check([&](size_t k) { return xt::index_view(row, std::vector{order[k]}); }, {7});
}

TEST_CASE("a named view that owns its container is that container") {
    auto owner = xt::view(vec{1, 2, 3}, xt::range(1, 3));
    CHECK(allocations_of([&] { gf::index_add_<0>(owner, gf::arange(1), 10); }).count == 0);
    CHECK_SAME(vec(owner), vec{12, 3});
}

TEST_CASE("storage behind iterators is an operand and a destination") {
    mat a = {{0, 1, 2}, {10, 11, 12}};
    auto right = xt::view(a, xt::all(), xt::range(1, 3));
    const ivec index = {3, 0};
    CHECK_SAME(gf::gather<0>(xt::flatten(right), index), vec{12, 1});
    CHECK_SAME(gf::gather<0>(xt::flatten(xt::transpose(a)), index), vec{11, 0});
    const auto computed = a + 1;
    CHECK_SAME(gf::gather<0>(xt::flatten(computed), index), vec{11, 1});
    CHECK_SAME(gf::lazy(xt::view(xt::flatten(right), xt::range(1, 3))), vec{2, 11});
    CHECK_SAME(gf::lazy(xt::flatten(gf::lazy(a) * 2)), vec{0, 2, 4, 20, 22, 24});
    gf::index_add_<0>(xt::flatten(right), index, 100);
    CHECK_SAME(a, mat{{0, 101, 2}, {10, 11, 112}});

    const std::vector<bool> flags = {true, false, false, true};
    CHECK_SAME(gf::where(xt::adapt(flags), 1, -1), vec{1, -1, -1, 1});
    CHECK_SAME(gf::sum<0>(xt::adapt(flags, std::array<size_t, 2>{2, 2})), vec{1, 1});
}

TEST_CASE("xtensor's walks by position run a scatter once, and see current values") {
    vec x = gf::cast<double>(gf::arange(100));
    std::atomic<int64_t> calls{0};
    const auto counted = gf::map([&](double v) { return ++calls, v; }, x);
    const auto reversed = gf::scatter<0>(x, 99 - gf::arange(100), counted);
    const auto joined = xt::concatenate(xt::xtuple(reversed, x));
    const auto check = [&](const auto& result, double expected) {
        CHECK(*result.begin() == expected);
        CHECK(calls.exchange(0) == 100);
    };
    check(vec(joined), 99);
    x(99) = -1;
    check(vec(joined), -1);
    check(gf::eval(gf::lazy(joined) * 2), -2);
    check(mat(xt::stack(xt::xtuple(reversed, x))), -1);
    check(mat(xt::vstack(xt::xtuple(gf::reshape(reversed, 50, 2), mat{{0, 0}}))), -1);
    CHECK_SAME(mat(xt::hstack(xt::xtuple(mat{{1}, {2}}, gf::lazy(mat{{3, 4}, {5, 6}})))), mat{{1, 3, 4}, {2, 5, 6}});
    CHECK_SAME(mat(xt::stack(xt::xtuple(vec{1, 2}, gf::lazy(vec{3, 4})), 1)), mat{{1, 3}, {2, 4}});
    check(vec(xt::index_view(reversed, std::vector<size_t>{2, 0, 5})), 97);
    CHECK(reversed[1] == 98);
}
