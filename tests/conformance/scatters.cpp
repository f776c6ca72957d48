#include "cases.hpp"

using namespace conformance;

namespace {
template <class T, size_t N, class Source, class... Options>
void check_scatter(const test_case& c, const Source& src, Options... options) {
    const auto index = load<int64_t, N>(c.input("index"));
    c.expect_both<T, N>([&](auto& self) { return gf::scatter(self, c.dim(), index, src, options...); },
                        [&](auto& self) { return gf::scatter_(self, c.dim(), index, src, options...); });
}
}  // namespace

TEST_CASE("conformance: scatter, scatter_add, scatter_reduce") {
    for_each_case("scatter", [](const test_case& c) {
        c.with_type([&]<class T>(T) {
            if (c.option("scalar") == "plain") return check_scatter<T, 4>(c, load<T, 0>(c.input("src"))());
            if (c.option("scalar") == "splat") return check_scatter<T, 4>(c, gf::splat(load<T, 0>(c.input("src"))()));
            with_rank<0, 4>(c.rank(), [&]<size_t N>(std::integral_constant<size_t, N>) {
                check_scatter<T, N>(c, load<T, N>(c.input("src")));
            });
        });
    });
    for (const char* family : {"scatter_add", "scatter_reduce"})
        for_each_case(family, [](const test_case& c) {
            c.with_type([&]<class T>(T) {
                const auto index = load<int64_t, 3>(c.input("index"));
                const auto src = load<T, 3>(c.input("src"));
                if (c.op() == "scatter_add")
                    return c.expect_both<T, 3>([&](auto& self) { return gf::scatter_add(self, c.dim(), index, src); },
                                               [&](auto& self) { return gf::scatter_add_(self, c.dim(), index, src); });
                const auto check = [&](auto... options) {
                    c.expect_both<T, 3>(
                        [&](auto& self) { return gf::scatter_reduce(self, c.dim(), index, src, options...); },
                        [&](auto& self) { return gf::scatter_reduce_(self, c.dim(), index, src, options...); });
                };
                c.with_reduction(
                    [&](auto reduction) { c.excludes_self() ? check(reduction, gf::exclude_self) : check(reduction); });
            });
        });
}
