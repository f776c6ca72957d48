#include "cases.hpp"

using namespace conformance;

namespace {

template <class F>
void check_one(const test_case& c, const char* name, const F& f) {
    const auto x = load<double, 3>(c.input(name));
    check_equal(gf::vjp(f, load<double, gf::rank_v<decltype(f(gf::lazy(x)))>>(c.fields["cotangent"]), x),
                c.fields["gradients"][name]);
}

template <class F>
void check_two(const test_case& c, const F& f) {
    const auto [self, src] = gf::vjp(f, load<double, 3>(c.fields["cotangent"]), load<double, 3>(c.input("self")),
                                     load<double, 3>(c.input("src")));
    check_equal(self, c.fields["gradients"]["self"]);
    check_equal(src, c.fields["gradients"]["src"]);
}

void check_by_element(const test_case& c) {
    const auto index = load<int64_t, 3>(c.input("index"));
    const int dim = c.op() == "take" ? 0 : c.dim();
    const auto reduce = [&](auto... options) {
        check_two(c, [&](auto self, auto src) { return gf::scatter(self, dim, index, src, options...); });
    };
    if (c.op() == "gather") return check_one(c, "input", [&](auto x) { return gf::gather(x, dim, index); });
    if (c.op() == "take_along_dim")
        return check_one(c, "input", [&](auto x) { return gf::take_along_dim(x, dim, index); });
    if (c.op() == "take") return check_one(c, "input", [&](auto x) { return gf::take(x, index); });
    if (!c.option("scalar").empty())
        return check_one(c, "self", [&](auto x) { return gf::scatter(x, dim, index, gf::splat(0)); });
    if (c.op() == "scatter") return reduce();
    if (c.op() == "scatter_add") return reduce(gf::reduce::sum);
    c.with_reduction(
        [&](auto reduction) { c.excludes_self() ? reduce(reduction, gf::exclude_self) : reduce(reduction); });
}

void check_by_slice(const test_case& c) {
    const int dim = c.dim();
    if (c.op() == "index_select")
        return with_rank<1, 2>(c.rank("index"), [&]<size_t K>(std::integral_constant<size_t, K>) {
            check_one(c, "input", [&](auto x) { return gf::index_select(x, dim, load<int64_t, K>(c.input("index"))); });
        });
    const auto index = load<int64_t, 1>(c.input("index"));
    const int groups = c.fields["options"].value("groups", 0);
    const auto reduce = [&](auto... options) {
        check_two(c, [&](auto self, auto src) { return gf::index_reduce(self, dim, index, src, options...); });
    };
    if (c.op() == "index_fill") return check_one(c, "self", [&](auto x) { return gf::index_fill(x, dim, index, 0); });
    if (c.op() == "index_copy")
        return check_two(c, [&](auto self, auto src) { return gf::index_copy(self, dim, index, src); });
    if (c.op() == "index_add") return reduce(gf::reduce::sum);
    if (c.op() == "segment_softmax")
        return check_one(c, "src", [&](auto x) { return gf::segment_softmax(x, dim, index, groups); });
    c.with_reduction([&](auto reduction) {
        if (c.op() == "segment_reduce")
            return check_one(c, "src", [&](auto x) { return gf::segment_reduce(x, dim, index, groups, reduction); });
        c.excludes_self() ? reduce(reduction, gf::exclude_self) : reduce(reduction);
    });
}

}  // namespace

TEST_CASE("conformance: gradients") {
    for_each_case("gradients", [](const test_case& c) {
        c.op().starts_with("index_") || c.op().starts_with("segment_") ? check_by_slice(c) : check_by_element(c);
    });
}
