#include "cases.hpp"

using namespace conformance;

#define CHECK_BOTH_FORMS(name, ...)                                                              \
    c.expect_both<T, 3>([&](auto& self) { return gf::name(self, c.dim(), index, __VA_ARGS__); }, \
                        [&](auto& self) { return gf::name##_(self, c.dim(), index, __VA_ARGS__); })

TEST_CASE("conformance: index_add, index_copy, index_fill, index_reduce, segments") {
    for (const char* family : {"index_add", "index_copy", "index_fill", "index_reduce", "segment"})
        for_each_case(family, [](const test_case& c) {
            c.with_type([&]<class T>(T) {
                const auto index = load<int64_t, 1>(c.input("index"));
                const auto src = load<T, 3>(c.input("src"));
                const int groups = c.fields["options"].value("groups", 0);
                if (c.op() == "index_add" && c.option("bounds") == "wrap")
                    return CHECK_BOTH_FORMS(index_add, src, gf::wrap);
                if (c.op() == "index_add") return CHECK_BOTH_FORMS(index_add, src);
                if (c.op() == "index_copy") return CHECK_BOTH_FORMS(index_copy, src);
                if (c.op() == "index_fill") return CHECK_BOTH_FORMS(index_fill, src(0, 0, 0));
                if constexpr (std::floating_point<T>) {
                    if (c.op() == "segment_softmax")
                        return c.expect([&] { return gf::eval(gf::segment_softmax(src, c.dim(), index, groups)); });
                    if (c.op() == "segment_logsumexp")
                        return c.expect([&] { return gf::eval(gf::segment_logsumexp<-1>(src, index, groups)); });
                }
                c.with_reduction([&](auto reduction) {
                    if (c.op() == "segment_reduce")
                        return c.expect(
                            [&] { return gf::eval(gf::segment_reduce(src, c.dim(), index, groups, reduction)); });
                    c.excludes_self() ? CHECK_BOTH_FORMS(index_reduce, src, reduction, gf::exclude_self)
                                      : CHECK_BOTH_FORMS(index_reduce, src, reduction);
                });
            });
        });
}
