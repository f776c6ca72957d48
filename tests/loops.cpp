// Rows get different loops by their width, and by whether their table fits in the cache. Each must be right.

#include <bit>

#include "support/reference.hpp"

namespace {

using floats = tensor<float, 2>;

/// On either side of a register, and of each size of tile, for any SIMD width.
constexpr std::array<int64_t, 14> widths{1, 2, 3, 4, 5, 7, 8, 9, 16, 23, 32, 123, 247, 1031};

/// Calls `check(x, index)` with small tables, and with tables past 1 MiB.
template <class Check>
void for_each_table(ref::generator& random, const ref::position& index_shape, const Check& check) {
    for (const int64_t width : widths) {
        for (const int64_t rows : {int64_t{9}, 270'000 / width + 1}) {
            INFO("a table of " << rows << " by " << width);
            floats x = gf::zeros<float>(rows, width);
            for (size_t i = 0; i < x.size(); ++i) x.data()[i] = static_cast<float>(random.between(-3, 3));
            check(x, random.indices(index_shape, rows));
        }
    }
}

std::uint32_t bits_of(float value) { return std::bit_cast<std::uint32_t>(value); }

ref::array product(const ref::array& a, const ref::array& b) { return ref::map(a, b, std::multiplies<>{}); }

}  // namespace

TEST_CASE("rows of every width are picked, scattered and multiplied") {
    ref::generator random(50);
    // More entries than one list of rows holds.
    constexpr int64_t count = 300;
    const auto w = random.values({count}).as<float, 1>();
    const auto dst = random.indices({count}, 5).as<int64_t, 1>();
    const gf::index_plan plan(dst, 7);
    for_each_table(random, {count}, [&](const floats& x, const ref::array& index) {
        const auto src = index.as<int64_t, 1>();
        const auto self = random.values({7, static_cast<int64_t>(x.shape()[1])}).as<float, 2>();
        const ref::array picked = ref::index_select(x, 0, index);
        const ref::array expected = product(picked, ref::unsqueeze(w, 1));
        const auto messages = gf::index_select<0>(x, src) * gf::unsqueeze<1>(w);
        CHECK_SAME(messages, expected);
        CHECK_SAME(gf::index_add<0>(self, dst, messages), ref::index_put(self, 0, dst, expected, ref::reduction::sum));
        CHECK_SAME(gf::index_reduce<0>(self, plan, messages, gf::reduce::sum, gf::exclude_self),
                   ref::index_put(self, 0, dst, expected, ref::reduction::sum, true));
        CHECK_SAME(gf::sum<1>(messages), ref::reduce(expected, 1, ref::reduction::sum));
    });
}

TEST_CASE("bags of every length and width") {
    ref::generator random(51);
    for (const int64_t length : {3, 45}) {
        for_each_table(random, {4, length}, [&](const floats& x, const ref::array& index) {
            const auto ids = index.as<int64_t, 2>();
            const auto bags = gf::sum<1>(gf::index_select<0>(x, ids));
            const ref::array expected = ref::reduce(ref::index_select(x, 0, index), 1, ref::reduction::sum);
            CHECK_SAME(bags, expected);
            const ivec groups = {1, 0, 1, 1};
            CHECK_SAME(gf::segment_reduce<0>(bags, gf::index_plan(groups, 2), 2, gf::reduce::sum),
                       ref::index_put(ref::array({2, expected.shape[1]}), 0, groups, expected, ref::reduction::sum));
        });
    }
}

TEST_CASE("many short bags, in planes that do not merge") {
    ref::generator random(58);
    for (const int64_t length : {2, 7}) {
        for_each_table(random, {3, 150, length}, [&](const floats& x, const ref::array& index) {
            if (x.shape()[1] < 16 || x.shape()[1] > 256) return;
            auto ids = index.as<int64_t, 3>();
            const auto bags = gf::sum<2>(gf::index_select<0>(x, gf::slice<1>(ids, 0, 149)));
            const tensor<int64_t, 3> kept = gf::slice<1>(ids, 0, 149);
            CHECK_SAME(bags, ref::reduce(ref::index_select(x, 0, kept), 2, ref::reduction::sum));
            ids(1, 149, 0) = -1;
            CHECK_NOTHROW(gf::eval(bags));
            ids(2, 148, 1) = -1;
            CHECK_THROWS_AS(gf::eval(bags), std::out_of_range);
        });
    }
}

TEST_CASE("costly work on one picked element of each row") {
    ref::generator random(52);
    const auto p = random.reals({3, 4001, 5}).as<double, 3>();
    const auto labels = random.indices({3, 4001, 1}, 5).as<int64_t, 3>();
    const ref::array expected =
        ref::reshape(ref::map(ref::gather(p, 2, labels), [](double v) { return std::log(v); }), {int64_t{3} * 4001});
    const auto picked = gf::gather<2>(gf::log(p), labels);
    CHECK(ref::near(gf::sum(picked), ref::reduce(expected, 0, ref::reduction::sum), 1e-10));
    CHECK_SAME(gf::argmax(picked), ref::reduce(expected, 0, ref::reduction::argmax));
}

TEST_CASE("long rows that are picked from, and scattered into, in no order") {
    ref::generator random(54);
    const auto x = random.values({70, 4001}).as<float, 2>();
    const auto index = random.indices({70, 603}, 4001).as<int, 2>();
    const floats picked = gf::gather<1>(x, index);
    CHECK_SAME(picked, ref::gather(x, 1, index));
    CHECK_SAME(gf::scatter_add<1>(x, index, picked), ref::scatter(x, 1, index, picked, ref::reduction::sum));
}

TEST_CASE("elements into a destination far larger than the cache") {
    constexpr int64_t size = 2'200'000;
    ref::generator random(53);
    const auto self = gf::zeros<float>(size);
    auto index = random.indices({40'000}, size).as<int, 1>();
    auto src = random.values({40'000}).as<float, 1>();
    index(10) = index(30'000);
    src(10) = std::numeric_limits<float>::quiet_NaN();
    src(30'000) = -src(10);
    const auto on_threads = [&](int threads) {
        const thread_count use(threads);
        return gf::eval(gf::scatter_add<0>(self, index, src));
    };
    const auto alone = on_threads(1);
    const auto shared = on_threads(3);
    CHECK(std::ranges::equal(alone.storage(), shared.storage(), {}, bits_of, bits_of));
    CHECK(ref::near(alone, ref::scatter(ref::array({size}), 0, index, src, ref::reduction::sum), 0));

    for (const int bad : {-1, int{size}}) {
        index(39'000) = bad;
        for (const int threads : {1, 3})
            CHECK(contains(INDEX_ERROR(on_threads(threads)), "index " + std::to_string(bad) + " at [39000]"));
    }
}

TEST_CASE("narrow rows are picked from a table that no cache holds") {
    ref::generator random(57);
    constexpr int64_t size = 7'500'000;
    constexpr int64_t count = 5001;
    const tensor<float, 1> x = gf::cast<float>(gf::arange(size));
    auto index = random.indices({count}, size / 3).as<int, 1>();
    const tensor<float, 1> positions = gf::cast<float>(index);
    for (const int64_t width : {1, 2, 3}) {
        const floats rows = gf::index_select<0>(gf::reshape(x, -1, width), index);
        CHECK(rows == floats(gf::unsqueeze<1>(positions) * width + gf::arange(width)));
    }
    const auto picked = gf::gather<0>(x, index) + 1;
    CHECK(contains(gf::explain(picked), "strips"));
    const tensor<float, 1> expected = positions + 1;
    CHECK((gf::eval(picked) == expected));
    index(count - 1) = size;
    CHECK_THROWS_AS(gf::eval(picked), std::out_of_range);
    index = gf::cast<int>(gf::arange(count));
    CHECK(!contains(gf::explain(picked), "strips"));
}

TEST_CASE("operands of other types stay in a row's fused loop") {
    ref::generator random(59);
    const auto keep = random.indices({20, 5}, 2).as<bool, 2>();
    const auto scale = random.values({20, 5, 1}).as<double, 3>();
    for_each_table(random, {20, 5}, [&](const floats& x, const ref::array& index) {
        const auto ids = index.as<int64_t, 2>();
        const auto rows = gf::index_select<0>(x, ids);
        const ref::array picked = ref::index_select(x, 0, index);
        const auto masked = gf::sum<1>(gf::where(gf::unsqueeze<2>(keep), rows, 0));
        CHECK_SAME(masked, ref::reduce(product(picked, ref::unsqueeze(keep, 2)), 1, ref::reduction::sum));
        CHECK_SAME(rows * scale, product(picked, scale));
        if (x.shape()[1] >= 16) CHECK(!contains(gf::explain(masked) + gf::explain(rows * scale), "strips"));
        // A mask that changes along the row runs by strips.
        const auto columns = random.indices({static_cast<int64_t>(x.shape()[1])}, 2).as<bool, 1>();
        CHECK_SAME(rows * columns, product(picked, columns));
    });
}

TEST_CASE("a segment mean stores no tensor of its empty value") {
    const floats x = {{1, 2}, {3, 6}};
    const ivec groups = {1, 1};
    const auto means = gf::segment_reduce<0>(x, groups, 2, gf::reduce::mean);
    CHECK((floats(means) == floats{{0, 0}, {2, 4}}));
    CHECK(!contains(gf::explain(means), "a scatter starts from it"));
}
