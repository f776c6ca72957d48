#include "cases.hpp"

using namespace conformance;

TEST_CASE("conformance: gather, take_along_dim, take, index_select, one_hot") {
    for_each_case("gather", [](const test_case& c) {
        c.with_type([&]<class T>(T) {
            with_rank<0, 1, 4>(c.rank(), [&]<size_t N>(std::integral_constant<size_t, N>) {
                c.expect([&] {
                    return gf::eval(
                        gf::gather(load<T, N>(c.input("input")), c.dim(), load<int64_t, N>(c.input("index"))));
                });
            });
        });
    });
    for_each_case("take_along_dim", [](const test_case& c) {
        c.with_type([&]<class T>(T) {
            c.expect([&] {
                return gf::eval(
                    gf::take_along_dim(load<T, 3>(c.input("input")), c.dim(), load<int64_t, 3>(c.input("index"))));
            });
        });
    });
    for_each_case("take", [](const test_case& c) {
        c.with_type([&]<class T>(T) {
            c.expect(
                [&] { return gf::eval(gf::take(load<T, 3>(c.input("input")), load<int64_t, 3>(c.input("index")))); });
        });
    });
    for_each_case("index_select", [](const test_case& c) {
        c.with_type([&]<class T>(T) {
            with_rank<1, 2>(c.rank("index"), [&]<size_t K>(std::integral_constant<size_t, K>) {
                c.expect([&] {
                    return gf::eval(
                        gf::index_select(load<T, 3>(c.input("input")), c.dim(), load<int64_t, K>(c.input("index"))));
                });
            });
        });
    });
    for_each_case("one_hot", [](const test_case& c) {
        c.expect([&] {
            return gf::eval(gf::one_hot(load<int64_t, 3>(c.input("index")), c.fields["options"]["classes"].get<int>()));
        });
    });
}
