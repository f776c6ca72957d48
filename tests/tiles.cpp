// Rows that are combined into one are cut into tiles, whose batches may overlap, and into panels. Each column must
// count once.

#include <atomic>

#include "support/reference.hpp"

namespace {

constexpr int64_t entries = 30;
constexpr int64_t groups = 6;
constexpr int64_t table_rows = 11;

/// Calls `check` with a table of each width up to two of the widest tiles and a bit.
template <class Check>
void for_each_width(ref::generator& random, const Check& check) {
    for (int64_t width = 1; width <= 270; width += width < 70 ? 1 : 19) {
        INFO("rows of " << width);
        check(random.values({table_rows, width}).as<float, 2>(), width);
    }
}

tensor<int64_t, 1> in_order(tensor<int64_t, 1> keys) {
    std::sort(keys.begin(), keys.end());
    return keys;
}

}  // namespace

TEST_CASE("tiles of every width add to what the destination holds") {
    ref::generator random(130);
    const auto ids = random.indices({entries}, table_rows).as<int64_t, 1>();
    const auto others = random.indices({entries}, table_rows).as<int64_t, 1>();
    const auto shuffled = random.indices({entries}, groups - 2).as<int64_t, 1>();
    for_each_width(random, [&](const tensor<float, 2>& x, int64_t width) {
        const auto self = random.values({groups, width}).as<float, 2>();
        for (const auto& keys : {shuffled, in_order(shuffled)}) {
            const gf::index_plan plan(keys, groups);
            // With one index for both gathers, and with two.
            for (const auto* second : {&ids, &others}) {
                const auto rows = gf::index_select<0>(x, ids) * gf::index_select<0>(x, *second);
                const ref::array products =
                    ref::map(ref::index_select(x, 0, ids), ref::index_select(x, 0, *second), std::multiplies<>{});
                CHECK_SAME(gf::index_add<0>(self, plan, rows),
                           ref::index_put(self, 0, keys, products, ref::reduction::sum));
            }
        }
    });
}

TEST_CASE("each tile of a bag knows its own columns") {
    ref::generator random(131);
    const auto ids = random.indices({2, 33}, table_rows).as<int64_t, 2>();
    for_each_width(random, [&](const tensor<float, 2>& x, int64_t width) {
        const auto column = gf::cast<float>(gf::arange(width));
        const tensor<float, 2> shifted = x + column;
        CHECK_SAME(gf::sum<1>(gf::index_select<0>(x, ids) + column),
                   ref::reduce(ref::index_select(shifted, 0, ids), 1, ref::reduction::sum));
    });
}

TEST_CASE("tiles call a user's function once for each element") {
    ref::generator random(132);
    const auto ids = random.indices({entries}, table_rows).as<int64_t, 1>();
    const auto shuffled = random.indices({entries}, groups).as<int64_t, 1>();
    std::atomic<int64_t> calls = 0;
    const auto counted = [&](float value) { return ++calls, value; };
    for_each_width(random, [&](const tensor<float, 2>& x, int64_t width) {
        for (const auto& keys : {shuffled, in_order(shuffled)}) {
            calls = 0;
            const tensor<float, 2> sums = gf::segment_reduce<0>(gf::map(counted, gf::index_select<0>(x, ids)),
                                                                gf::index_plan(keys, groups), groups, gf::reduce::sum);
            CHECK(calls == entries * width);
            CHECK_SAME(gf::lazy(sums), ref::index_put(ref::array({groups, width}), 0, keys,
                                                      ref::index_select(x, 0, ids), ref::reduction::sum));
        }
    });
}

TEST_CASE("a table past the last cache is taken by panels of columns") {
    constexpr int64_t rows = 4096;
    constexpr int64_t picks = 16 * rows;
    constexpr int64_t keys = 9;
    const int64_t cache = gf::detail::tuning::reachable_cache_bytes();
    const int64_t tested_cache = std::min(cache, int64_t{1} << 26);
    const int64_t width = tested_cache / rows / 4 + 5;
    const tensor<float, 2> x = gf::cast<float>(gf::unsqueeze<1>(gf::arange(rows) % 7) + gf::arange(width) % 11);
    tensor<int64_t, 1> ids = gf::arange(picks) * 1237 % rows;
    // Some groups are empty, and some span several tasks.
    const tensor<int64_t, 1> offsets = {0, 0, 3, 30'000, 30'000, 30'001, 61'000, picks, picks, picks};
    const auto plan = gf::index_plan<1>::from_offsets(offsets);
    tensor<int64_t, 1> of_rows = gf::zeros<int64_t>(keys);
    tensor<int64_t, 1> sizes = of_rows;
    for (int64_t key = 0; key < keys; ++key)
        for (int64_t i = offsets(key); i < offsets(key + 1); ++i) of_rows(key) += ids(i) % 7, ++sizes(key);
    const tensor<float, 2> expected =
        gf::cast<float>(gf::unsqueeze<1>(of_rows) + gf::unsqueeze<1>(sizes) * (gf::arange(width) % 11));

    const auto sums = gf::segment_reduce<0>(gf::index_select<0>(x, ids), plan, keys, gf::reduce::sum);
    tensor<float, 2> y = sums;
    CHECK((y == expected));
    gf::index_add_<0>(y, plan, gf::index_select<0>(x, ids));
    CHECK((y == 2 * expected));
    if (tested_cache == cache) CHECK(gf::explain(sums).find("panels") != std::string::npos);
    ids(picks - 1) = rows;
    CHECK_THROWS_AS(gf::eval(sums), std::out_of_range);
}

TEST_CASE("quantised rows take their scale and bias from fields with any strides") {
    ref::generator random(133);
    const auto ids = random.indices({entries}, table_rows).as<int64_t, 1>();
    const auto keys = in_order(random.indices({entries}, groups).as<int64_t, 1>());
    const gf::index_plan plan(keys, groups);
    const auto fields = random.values({table_rows, 3}).as<float, 2>();
    const auto scales = gf::select<1>(fields, 0);
    const auto field = [&](const auto& values) { return gf::unsqueeze<1>(gf::gather<0>(values, ids)); };
    for_each_width(random, [&](const tensor<float, 2>& x, int64_t /*width*/) {
        const tensor<std::uint8_t, 2> codes = gf::cast<std::uint8_t>(gf::lazy(x) + 3);
        for (const int64_t step : {1, 3}) {
            const auto biases = gf::slice<0>(gf::reshape(fields, -1), 1, 1 + table_rows * step, step);
            const auto rows = gf::index_select<0>(codes, ids) * field(scales) + field(biases);
            CHECK_SAME(gf::segment_reduce<0>(rows, plan, groups, gf::reduce::sum),
                       ref::index_put(ref::array({groups, static_cast<int64_t>(x.shape()[1])}), 0, keys, rows,
                                      ref::reduction::sum));
        }
    });
}

TEST_CASE("an unsorted plan is set aside for many stored rows that go to few places") {
    constexpr int64_t count = 140'000;
    constexpr int64_t places = 60;
    const tensor<float, 2> x = gf::cast<float>(gf::reshape(gf::arange(count * 17) % 11 - 20, count, 17));
    const ivec keys = gf::arange(count) * 7919 % 53 * 2 - 1;
    const gf::index_plan plan(keys, places, gf::skip);
    for (const int threads : {1, 8}) {
        const gf::scoped_threads use(threads);
        const auto sums = gf::segment_reduce<0>(x, plan, places, gf::reduce::sum);
        const auto most = gf::segment_reduce<0>(x, plan, places, gf::reduce::amax);
        CHECK(!contains(gf::explain(sums) + gf::explain(most), "through a plan"));
        CHECK((gf::eval(sums) == gf::eval(gf::segment_reduce<0>(x, keys, places, gf::reduce::sum, gf::skip))));
        CHECK((gf::eval(most) == gf::eval(gf::segment_reduce<0>(x, keys, places, gf::reduce::amax, gf::skip))));
    }
}

TEST_CASE("keys that come in runs are combined a run at a time, on any number of threads") {
    constexpr int64_t count = 20'000;
    constexpr int64_t rows = 997;
    // Runs of 7, of which some are dropped. Every third key comes back at once, and all do later.
    const auto run = gf::arange(count) / 7;
    const tensor<int, 1> keys = gf::cast<int>(gf::where(run % 3 < 1, 5, run * 31 % (rows + 9)));
    for (const int64_t width : {16, 27, 150}) {
        const tensor<float, 2> x = gf::cast<float>(gf::reshape(gf::arange(count * width) % 13, count, width));
        const tensor<float, 2> self = gf::full(1.0F, rows, width);
        tensor<float, 2> sums = self;
        tensor<float, 2> last = self;
        for (int64_t i = 0; i < count; ++i)
            for (int64_t c = 0; keys(i) < rows && c < width; ++c) sums(keys(i), c) += last(keys(i), c) = x(i, c);
        for (const int threads : {1, 2, 8}) {
            const gf::scoped_threads use(threads);
            CHECK((gf::eval(gf::index_add<0>(self, keys, x, gf::skip)) == sums));
            CHECK((gf::eval(gf::index_copy<0>(self, keys, x, gf::skip)) == last));
        }
    }
}

TEMPLATE_TEST_CASE("long rows with few terms go straight into rows that have gaps between them", "", float, double) {
    ref::generator random(215);
    for (const int64_t columns : {256, 257, 300, 527, 2048, 4500}) {
        INFO("rows of " << columns);
        const auto table = random.values({6, columns}, -9, 9).as<TestType, 2>();
        const auto weights = random.values({5, 3}, -9, 9).as<TestType, 2>();
        const auto chosen = random.indices({5, 3}, 6).as<int, 2>();
        const auto picked = gf::eval(gf::index_select<0>(table, chosen));
        const ref::array expected =
            ref::reduce(ref::map(picked, ref::unsqueeze(weights, 2), std::multiplies<>{}), 1, ref::reduction::sum);
        tensor<TestType, 2> wider = gf::full(TestType{7}, 5, columns + 1);
        gf::assign(gf::slice<1>(wider, 0, columns),
                   gf::sum<1>(gf::index_select<0>(table, chosen) * gf::unsqueeze<2>(weights)));
        CHECK_SAME(gf::slice<1>(wider, 0, columns), expected);
        CHECK(gf::item(gf::all(gf::select<1>(wider, columns) == 7)));
        CHECK_SAME(gf::sum<1>(picked * gf::unsqueeze<2>(weights)), expected);
    }
}
