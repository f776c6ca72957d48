// Reductions that count in narrower lanes than their results have: of masks, and of small integers.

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

TEST_CASE("sums of the products of bytes are exact past 32 bits, along any dimension") {
    // Each term is as large as its types allow.
    for (const auto& [rows, columns] : {std::pair{140'001, 1}, {140'001, 3}, {9001, 40}, {70, 5}, {2, 140'001}}) {
        INFO(rows << " by " << columns);
        const tensor<std::uint8_t, 2> x = gf::full(std::uint8_t{255}, rows, columns);
        const auto doubled = gf::lazy(x) + x;
        const auto squares = doubled * doubled;
        constexpr int64_t term = int64_t{510} * 510;
        CHECK(gf::item(gf::sum(squares)) == term * rows * columns);
        CHECK_SAME(gf::sum<0>(squares), gf::full(term * rows, columns));
        CHECK_SAME(gf::sum<1>(squares), gf::full(term * columns, rows));
        const tensor<std::int16_t, 2> lowest = gf::full(std::int16_t{-32768}, rows, columns);
        CHECK_SAME(gf::sum<0>(lowest), gf::full(int64_t{-32768} * rows, columns));
        CHECK_SAME(gf::sum<0>(gf::lazy(lowest) * x), gf::full(int64_t{-32768} * 255 * rows, columns));
    }
}

TEST_CASE("dot products of picked rows of bytes") {
    ref::generator random(124);
    for (const int64_t width : {3, 16, 77}) {
        const auto table = random.values({50, width}, -128, 127).as<std::int8_t, 2>();
        const auto query = random.values({width}, -128, 127).as<std::int8_t, 1>();
        const auto picks = random.indices({300}, 50).as<int, 1>();
        const auto products = gf::index_select<0>(table, picks) * query;
        CHECK_SAME(gf::sum<1>(products), ref::reduce(products, 1, ref::reduction::sum));
        CHECK(!contains(gf::explain(gf::sum<1>(products)), "strips"));
    }
}

TEMPLATE_TEST_CASE("each member of a small group is compared with the others", "", float, double) {
    ref::generator random(125);
    for (const int64_t members : {2, 3, 4, 5})
        for (const int64_t count : {random.between(1, 60), random.between(1500, 3000)}) {
            INFO(count << " groups of " << members);
            const ref::array values = random.values({count, members});
            const auto x = values.as<TestType, 2>();
            const auto larger = gf::unsqueeze<1>(x) > gf::unsqueeze<2>(x);
            const ref::array flags = ref::map(ref::unsqueeze(values, 1), ref::unsqueeze(values, 2), std::greater<>{});
            const ref::array ranks = ref::reduce(flags, 2, ref::reduction::sum);
            CHECK_SAME(gf::sum<2>(larger), ranks);
            CHECK_SAME(gf::mean<2>(larger), ref::reduce(flags, 2, ref::reduction::mean));
            CHECK_SAME(gf::any<2>(larger), ref::reduce(flags, 2, ref::reduction::amax));
            CHECK_SAME(gf::where(gf::sum<2>(larger) < 2, x, 0),
                       ref::map(ranks, values, [](double rank, double value) { return rank < 2 ? value : 0; }));
            const ref::array gaps = ref::map(ref::unsqueeze(values, 1), ref::unsqueeze(values, 2), std::minus<>{});
            CHECK_SAME(gf::amax<2>(gf::unsqueeze<1>(x) - gf::unsqueeze<2>(x)),
                       ref::reduce(gaps, 2, ref::reduction::amax));
        }
}
