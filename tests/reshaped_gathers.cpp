// Reshapes above and below a gather of rows. Each leaves the rows where they lie if it can.

#include "support/reference.hpp"

TEST_CASE("a reshape of picked rows has their values, whatever it does to the rows") {
    ref::generator random(80);
    const ref::array pool = random.values({5, 3, 96});
    const auto pages = random.indices({2, 4}, 5).as<int, 2>();
    const ref::array picked = ref::index_select(pool, 0, pages);
    for (int trial = 0; trial < 8; ++trial) {
        ref::laid_out<float, 3> strided(pool, random);
        auto packed = pool.as<float, 3>();
        const auto source = trial == 0 ? gf::view(packed.data(), {5, 3, 96}, {288, 96, 1}) : strided.view();
        for (const int64_t width : {96, 48, 32, 8, 288, 64}) {
            INFO("trial " << trial << ", rows of " << width);
            const ref::array expected = ref::reshape(picked, {2, 1152 / width, width});
            const auto rows = gf::reshape(gf::index_select<0>(source, pages), 2, -1, width);
            CHECK_SAME(-rows, ref::map(expected, std::negate<>{}));
            CHECK_SAME(gf::sum<1>(rows), ref::reduce(expected, 1, ref::reduction::sum));
        }
    }
}

TEST_CASE("a reshape of picked rows stores only their numbers, and checks the index") {
    ref::generator random(81);
    auto pool = random.values({2, 40, 16, 64}).as<float, 4>();
    auto pages = random.indices({30}, 40).as<int, 1>();
    const auto totals = gf::sum<0>(gf::reshape(gf::index_select<1>(pool, pages), -1, 64));
    CHECK_SAME(totals, ref::reduce(ref::reshape(ref::index_select(pool, 1, pages), {960, 64}), 0, ref::reduction::sum));
    CHECK(contains(gf::explain(totals), "7680 bytes, because it is reshaped"));
    CHECK(!contains(gf::explain(totals), "245760"));

    // The rows are read before any is written over.
    const ivec reversed = 39 - gf::arange(40);
    const ref::array expected = ref::map(ref::index_select(pool, 1, reversed), std::negate<>{});
    gf::assign(pool, -gf::reshape(gf::index_select<1>(pool, reversed), 2, 40, 16, 64));
    CHECK_SAME(pool, expected);

    pages(17) = 40;
    CHECK(INDEX_ERROR(gf::eval(totals)) == INDEX_ERROR(gf::eval(gf::index_select<1>(pool, pages))));
}

TEST_CASE("rows that are picked from a reshape are moved whole") {
    const auto pool = ref::generator(83).values({4, 5, 37}).as<float, 3>();
    const auto index = ref::generator(84).indices({30}, 20).as<int, 1>();
    const auto rows = gf::index_select<0>(gf::reshape(pool, -1, 37), index);
    const ref::array expected = ref::index_select(ref::reshape(pool, {20, 37}), 0, index);
    CHECK_SAME(rows, expected);
    CHECK_SAME(gf::sum<0>(rows), ref::reduce(expected, 0, ref::reduction::sum));
    CHECK(!contains(gf::explain(gf::sum<0>(rows)), "strips"));
}

TEST_CASE("a reshape of picked rows is a constant beside a gradient") {
    ref::generator random(82);
    const auto pool = random.values({6, 4, 32}).as<double, 3>();
    const ivec pages = {5, 0, 5};
    const auto rows = gf::reshape(gf::index_select<0>(pool, pages), -1, 32);
    const vec query = random.values({32}).as<double, 1>();
    CHECK_SAME(gf::grad([&](auto q) { return gf::sum(rows * q); }, query), gf::sum<0>(rows));
}
