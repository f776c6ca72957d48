// `sum`, `mean`, `any` and `all` of masks.

#include "support/reference.hpp"

TEMPLATE_TEST_CASE("comparisons are counted along any dimension", "", float, double) {
    ref::generator random(123);
    for (const int64_t rows : {0, 1, 3, 70, 1100}) {
        for (const int64_t columns : {0, 1, 3, 7, 16, 45, 700}) {
            if (rows * columns > 60000) continue;
            INFO(rows << " by " << columns);
            // Most lines are all inside the band, so that `all` has both answers.
            const auto x = random.values({rows, columns}, 0, 2 * std::max(rows, columns)).template as<TestType, 2>();
            const auto low = random.values({rows, 1}, -1, 0).as<TestType, 2>();
            const auto inside = gf::lazy(x) > low && gf::lazy(x) != 5;
            const ref::array flags = ref::map(x, low, [](double a, double b) { return a > b && a != 5 ? 1 : 0; });
            const auto check = [&](auto dim, int64_t terms) {
                const ref::array counts = ref::reduce(flags, static_cast<size_t>(int{dim}), ref::reduction::sum);
                const auto all = static_cast<double>(terms);
                CHECK_SAME(gf::sum(inside, dim), counts);
                CHECK_SAME(gf::mean(inside, dim), ref::map(counts, [=](double n) { return n / all; }));
                CHECK_SAME(gf::all(inside, dim), ref::map(counts, [=](double n) { return n == all ? 1 : 0; }));
                CHECK_SAME(gf::any(!inside, dim), ref::map(counts, [=](double n) { return n < all ? 1 : 0; }));
            };
            check(0, rows);
            check(1, columns);
            CHECK(gf::item(gf::sum(inside)) == std::count(flags.data.begin(), flags.data.end(), 1));
        }
    }
}

TEST_CASE("a count of comparisons is exact where a float would not be") {
    const tensor<float, 1> x = gf::full(1.0F, 4099);
    const auto everywhere = gf::expand(x, 4099, 4099) > 0.0F;
    CHECK(gf::item(gf::sum(everywhere)) == int64_t{4099} * 4099);
    CHECK(gf::item(gf::all(everywhere)));
}

TEST_CASE("the mean of stored flags is their share") {
    const tensor<bool, 2> flags = gf::reshape(gf::arange(1200) % 4 == 0, 3, 400);
    CHECK(gf::item(gf::mean(flags)) == 0.25);
    CHECK_SAME(gf::mean<1>(flags), gf::full(0.25, 3));
    CHECK_SAME(gf::mean<0>(flags), gf::select<0>(flags, 0));
    CHECK(std::isnan(gf::item(gf::mean(gf::slice<1>(flags, 0, 0)))));
}
