// Rows get different loops by their width, and by whether their table fits in the cache. Each must be right.

#include <bit>
#include <gatherfuse/interop/pointer.hpp>

#include "support/loops_run.hpp"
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
    CHECK(!contains(gf::explain(picked), "strips"));
    const tensor<float, 1> expected = positions + 1;
    CHECK((gf::eval(picked) == expected));
    index(count - 1) = size;
    CHECK_THROWS_AS(gf::eval(picked), std::out_of_range);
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

TEST_CASE("entries that have several rows, through plans with empty groups") {
    ref::generator random(60);
    constexpr int64_t count = 700;
    constexpr int64_t heads = 3;
    // Groups outnumber a list's runs, and the last entries make one that is longer than a list.
    constexpr int64_t groups = 1500;
    auto keys = random.indices({count}, groups).as<int64_t, 1>();
    for (const int64_t width : {16, 23, 40, 150}) {
        INFO("rows of " << width);
        const auto x = random.values({270'000 / (heads * width) + 1, heads, width}).as<float, 3>();
        const auto src = random.indices({count}, static_cast<int64_t>(x.shape()[0])).as<int, 1>();
        const auto w = random.values({count, heads}).as<float, 2>();
        const auto messages = gf::index_select<0>(x, src) * gf::unsqueeze<2>(w);
        const ref::array expected = product(ref::index_select(x, 0, src), ref::unsqueeze(w, 2));
        const tensor<float, 3> nines = gf::zeros<float>(groups, heads, width) + 9;
        for (const bool sorted : {false, true}) {
            auto dst = keys;
            if (width == 40) std::fill(dst.begin() + 100, dst.end(), 7);
            if (sorted) std::sort(dst.begin(), dst.end());
            const gf::index_plan plan(dst, groups);
            CHECK_SAME(gf::segment_reduce<0>(messages, plan, groups, gf::reduce::sum),
                       ref::index_put(ref::array({groups, heads, width}), 0, dst, expected, ref::reduction::sum));
            CHECK_SAME(gf::segment_reduce<0>(messages, plan, groups, gf::reduce::amax, gf::fill(9)),
                       ref::index_put(nines, 0, dst, expected, ref::reduction::amax, true));
            // With the heads outermost, the entries are no longer the first counter.
            const auto by_head = gf::segment_reduce<1>(gf::transpose<0, 1>(messages), plan, groups, gf::reduce::sum);
            CHECK_SAME((gf::transpose<0, 1>(by_head)),
                       ref::index_put(ref::array({groups, heads, width}), 0, dst, expected, ref::reduction::sum));
        }
        const auto dots = gf::sum<2>(messages);
        CHECK_SAME(dots, ref::reduce(expected, 2, ref::reduction::sum));
        CHECK(!contains(gf::explain(dots), "strips"));
    }
}

TEST_CASE("long rows stream the same values wherever they start") {
    const thread_count use(gf::detail::tuning::fewest_streaming_threads);
    constexpr int64_t rows = 4300;
    constexpr int64_t columns = 1004;
    const floats x = gf::reshape(gf::cast<float>(gf::arange(rows * columns) % 977), rows, columns) / 100;
    std::vector<float> storage(rows * columns + 8);
    const auto check = [&](const auto& function) {
        const tensor<float, 1> period = function(gf::slice<0>(gf::select<0>(x, 0), 0, 977));
        CHECK(contains(gf::explain(function(gf::slice<1>(x, 0, columns - 4))), "streaming"));
        for (const auto& [shift, step] : {std::pair{0, columns - 4}, {4, columns - 4}, {0, columns}, {4, columns}}) {
            std::ranges::fill(storage, -1.0F);
            gf::assign(gf::view(storage.data() + shift, {rows, columns - 4}, {step, int64_t{1}}),
                       function(gf::slice<1>(x, 0, columns - 4)));
            int64_t wrong = 0;
            for (int64_t i = 0; i < rows * step; ++i)
                wrong += storage[static_cast<size_t>(i + shift)] !=
                         (i % step < columns - 4 ? period((i / step * columns + i % step) % 977) : -1);
            CHECK(wrong == 0);
        }
    };
    check([](const auto& e) { return gf::exp(e - 3); });
    check([](const auto& e) { return e * 3; });
}

TEST_CASE("rows with gaps between them stream only whole cache lines") {
    const thread_count use(gf::detail::tuning::fewest_streaming_threads);
    constexpr int64_t rows = 140000;
    const floats x = gf::full(1.0F, rows, 32);
    std::vector<float> storage(rows * 48 + 32);
    float* const line = storage.data() + gf::detail::elements_before_line(storage.data());
    for (const int64_t shift : {0, 4}) {
        auto out = gf::view(line + shift, {rows, int64_t{32}}, {48, 1});
        CHECK(contains(loops_run([&] { gf::assign(out, gf::lazy(x) * 3); }), "streaming") == (shift == 0));
        CHECK(gf::item(gf::all(out == 3)));
    }
}

TEST_CASE("a chain of shape functions counts as one node of a fused loop") {
    const tensor<float, 3> u = gf::full(1.0F, 10, 10, 40);
    const auto at = [&](int i, int j, int k) {
        return gf::slice<2>(gf::slice<1>(gf::slice<0>(u, i, 8 + i), j, 8 + j), k, 38 + k);
    };
    const auto stencil =
        at(0, 1, 1) + at(2, 1, 1) + at(1, 0, 1) + at(1, 2, 1) + at(1, 1, 0) + at(1, 1, 2) - at(1, 1, 1);
    CHECK(std::ranges::count(gf::explain(stencil), '\n') == 2);
    CHECK_SAME(stencil, ref::array({8, 8, 38}, 5));
}

TEST_CASE("a series of a broadcast operand is worked out once") {
    const floats x = gf::zeros<float>(40, 64);
    const floats w = gf::zeros<float>(40, 1);
    CHECK(!contains(gf::explain(gf::exp(x) * x), "strips"));
    CHECK(contains(gf::explain(gf::exp(w) * x), "strips"));
}

TEMPLATE_TEST_CASE("integer products wrap in every lane", "", std::int32_t, int64_t) {
    const tensor<TestType, 1> x = std::numeric_limits<TestType>::max() - gf::cast<TestType>(gf::arange(301));
    const tensor<TestType, 1> squares = gf::lazy(x) * x;
    for (int k = 0; k < 301; ++k) CHECK(squares(k) == (k + 1) * (k + 1));
}

TEMPLATE_TEST_CASE("a stored mask picks in every lane", "", float, double, std::int32_t, int64_t) {
    const auto mask = ref::generator(61).indices({301}, 2).as<bool, 1>();
    const tensor<TestType, 1> x = gf::cast<TestType>(gf::arange(301));
    const tensor<TestType, 1> picked = gf::where(mask, x, -gf::lazy(x));
    for (int k = 0; k < 301; ++k) CHECK(picked(k) == static_cast<TestType>(mask(k) ? k : -k));
}

TEST_CASE("a power has the same bits in fused loops and in strips") {
    const floats x = ref::generator(61).values({40, 37}).as<float, 2>() * 1.1F + 0.01F;
    for (const float exponent : {2.0F, 3.0F, 4.0F, -1.0F, 0.0F}) {
        INFO("exponent " << exponent);
        const auto powers = gf::pow(x, exponent) + 1;
        CHECK(contains(gf::explain(powers), "strips") == (exponent != 2 && exponent != 3));
        CHECK((gf::eval(powers) == gf::eval(gf::pow(x, floats(x * 0 + exponent)) + 1)));
        CHECK(std::abs(powers(39, 36) / (std::pow(x(39, 36), exponent) + 1) - 1) < 1e-4);
    }
}

TEMPLATE_TEST_CASE("each of many rows gets its own total", "", float, double, std::int32_t) {
    ref::generator random(62);
    for (const int64_t rows : {3, 16, 37, 300}) {
        for (const int64_t width : widths) {
            INFO(rows << " by " << width);
            const ref::array values = random.indices({rows, width}, 100);
            const auto x = values.as<TestType, 2>();
            CHECK_SAME(gf::sum<1>(x), ref::reduce(values, 1, ref::reduction::sum));
            CHECK_SAME(gf::amax<1>(gf::lazy(x) * x), ref::reduce(product(values, values), 1, ref::reduction::amax));
        }
    }
}

TEST_CASE("flat positions on either side of 32 bits") {
    constexpr int64_t rows = 1'000'000, columns = 70'001;
    const auto down = gf::eval(gf::arange(rows));
    const auto along = gf::eval(gf::arange(columns));
    const ivec flat{5, columns + 1, (int64_t{1} << 32) - 1, int64_t{1} << 32, rows * columns - 1};
    CHECK_SAME(gf::take(gf::unsqueeze<1>(down) * columns + along, flat), flat);
}

TEST_CASE("terms that each pick from a large table of their own are reduced in rounds") {
    ref::generator random(110);
    for (const auto [terms, size] : {std::array<int64_t, 2>{70, 5000}, {3, 140000}}) {
        INFO(terms << " tables of " << size);
        const ref::array table = random.reals({terms, size});
        const auto x = table.as<float, 2>();
        auto index = random.indices({3, size / 14 + 2100}, size).as<int, 2>();
        const auto picked = gf::index_select<1>(x, index);
        const tensor<float, 3> stored = picked;
        const tensor<float, 2> sums = gf::sum<0>(picked);
        CHECK(ref::near(sums, gf::sum<0>(stored), 1e-6));
        for (const int threads : {1, 2, 7}) {
            const thread_count use(threads);
            CHECK(contains(gf::explain(gf::sum<0>(picked)), "bytes of scratch"));
            CHECK((gf::eval(gf::sum<0>(picked)) == sums));
            CHECK((gf::eval(gf::argmax<0>(picked)) == gf::eval(gf::argmax<0>(stored))));
        }
        xt::xtensor<float, 2, xt::layout_type::column_major> by_columns;
        gf::assign(by_columns, gf::sum<0>(picked));
        CHECK((by_columns == sums));
        index(2, 2000) = -1;
        CHECK(INDEX_ERROR(gf::eval(gf::sum<0>(picked))) == INDEX_ERROR(gf::eval(picked)));
    }
}

TEST_CASE("one thread groups the updates of a large table if their source is picked in no order") {
    constexpr int64_t rows = 33000, entries = 150000;
    ref::generator random(111);
    const tensor<float, 2> x = gf::reshape(gf::sin(gf::cast<float>(gf::arange(rows * 64))), rows, 64);
    const auto to = random.indices({entries}, rows).as<int64_t, 1>();
    auto from = random.indices({entries}, rows).as<int, 1>();
    const thread_count use(1);
    for (const bool sorted : {false, true}) {
        if (sorted) std::sort(from.begin(), from.end());
        tensor<float, 2> y = x;
        tensor<float, 2> expected = x;
        const std::string loops = loops_run([&] { gf::index_add_<0>(y, to, gf::index_select<0>(x, from)); });
        CHECK(contains(loops, "grouped by destination") == !sorted);
        for (size_t e = 0; e < entries; ++e)
            for (int64_t j = 0; j < 64; ++j)
                expected.data()[to.data()[e] * 64 + j] += x.data()[int64_t{from.data()[e]} * 64 + j];
        CHECK(std::equal(y.data(), y.data() + y.size(), expected.data()));
    }
}

TEST_CASE("rows whose keys come in order are not grouped again") {
    constexpr int64_t rows = 40'000;
    const gf::scoped_threads one(1);
    const floats x = gf::zeros<float>(rows, 64);
    const tensor<int64_t, 1> scattered = gf::arange(4 * rows) * 7919 % rows;
    const tensor<int64_t, 1> sorted = gf::arange(4 * rows) / 4;
    const auto messages = gf::index_select<0>(x, scattered);
    CHECK(contains(gf::explain(gf::index_add<0>(x, scattered, messages)), "grouped"));
    CHECK_FALSE(contains(gf::explain(gf::index_add<0>(x, sorted, messages)), "grouped"));
}

TEST_CASE("a mean through a plan has its counts from the offsets, and leaves dropped entries out") {
    ref::generator random(134);
    const auto x = random.values({3, 40, 5}).as<double, 3>();
    const auto self = random.values({3, 9, 5}).as<double, 3>();
    const auto keys = random.values({40}, -1, 6).as<int64_t, 1>();
    const gf::index_plan plan(keys, 9, gf::skip);
    const auto means = gf::index_reduce<1>(self, plan, x, gf::reduce::mean);
    CHECK_SAME(means, ref::index_put(self, 1, keys, x, ref::reduction::mean, false, ref::skipping));
    CHECK_SAME(gf::index_reduce<1>(self, plan, x, gf::reduce::mean, gf::exclude_self),
               ref::index_put(self, 1, keys, x, ref::reduction::mean, true, ref::skipping));
    const std::string loops = gf::explain(means);
    CHECK(loops.find("loop: scatter") == loops.rfind("loop: scatter"));
    const auto slope = [&](const auto& index, auto... bounds) {
        return gf::grad(
            [&](auto v) { return gf::sum(gf::index_reduce<1>(self, index, v, gf::reduce::mean, bounds...) * self); },
            x);
    };
    CHECK_SAME(slope(plan), slope(keys, gf::skip));
}

TEST_CASE("short rows of a cached destination are updated directly, in the index's order") {
    ref::generator random(135);
    for (const int64_t width : {16, 21, 32}) {
        const auto rows = random.values({500, width}).as<float, 2>();
        const tensor<int64_t, 1> keys = random.indices({500}, 40).as<int64_t, 1>() * 499;
        floats sums = gf::zeros<float>(20'000, width);
        floats last = sums;
        floats expected_sums = sums;
        floats expected_last = sums;
        for (int64_t i = 0; i < 500; ++i)
            for (int64_t c = 0; c < width; ++c) expected_sums(keys(i), c) += expected_last(keys(i), c) = rows(i, c);
        gf::index_add_<0>(sums, keys, rows);
        gf::index_copy_<0>(last, keys, rows);
        CHECK((sums == expected_sums));
        CHECK((last == expected_last));
    }
}

TEST_CASE("gathers share a lookup only if their indices and sizes are the same") {
    ref::generator random(76);
    const auto table = random.values({30, 64}).as<float, 2>();
    const auto scales = random.values({30}).as<float, 1>();
    const auto fewer_scales = random.values({29}).as<float, 1>();
    auto ids = random.indices({400}, 29).as<int, 1>();
    const tensor<int64_t, 1> bags = gf::arange(200) / 10;
    const gf::index_plan plan(bags, 20);
    const auto part = [&](int64_t first, int64_t step) { return gf::slice<0>(ids, first, first + 200 * step, step); };
    const auto sums = [&](const auto& factors, const auto& picks) {
        const auto rows = gf::index_select<0>(table, part(0, 1)) * gf::unsqueeze<1>(gf::gather<0>(factors, picks));
        return gf::eval(gf::segment_reduce<0>(rows, plan, 20, gf::reduce::sum));
    };
    for (const auto& [first, step] : {std::pair{0, 1}, {1, 1}, {0, 2}}) {
        tensor<float, 2> expected = gf::zeros<float>(20, 64);
        for (int i = 0; i < 200; ++i)
            for (int c = 0; c < 64; ++c) expected(i / 10, c) += table(ids(i), c) * scales(ids(first + i * step));
        CHECK((sums(scales, part(first, step)) == expected));
    }
    ids(150) = 29;
    CHECK(contains(INDEX_ERROR(sums(fewer_scales, part(0, 1))), "at [150]"));
    ids(150) = 30;
    CHECK(contains(INDEX_ERROR(sums(scales, part(0, 1))), "at [150]"));
}

TEMPLATE_TEST_CASE("positions are compared and converted in a fused loop, however large they are", "", float, double) {
    const auto x = ref::generator(145).values({9, 75}).as<TestType, 2>();
    const tensor<int, 1> lengths = {0, 1, 15, 16, 17, 74, 75, -5, INT_MAX};
    for (const int64_t start : {int64_t{-40}, (int64_t{1} << 23) - 30, (int64_t{1} << 53) + 1, INT64_MAX - 30}) {
        for (const int64_t step : {1, -3, 200'001}) {
            INFO("from " << start << " by " << step);
            const auto ramp = gf::arange(75) * step + start - gf::unsqueeze<1>(gf::arange(9));
            const imat stored = ramp;
            const auto masked = [&](const auto& at) { return gf::where(at < gf::unsqueeze<1>(lengths), x, 0); };
            const auto banded = [&](const auto& at) { return gf::masked_fill(x, at >= start + 20, 9); };
            CHECK((gf::eval(masked(ramp)) == gf::eval(masked(gf::lazy(stored)))));
            CHECK((gf::eval(gf::sum<1>(masked(ramp))) == gf::eval(gf::sum<1>(masked(gf::lazy(stored))))));
            CHECK((gf::eval(banded(ramp)) == gf::eval(banded(gf::lazy(stored)))));
            CHECK((gf::eval(x + gf::cast<TestType>(ramp)) == gf::eval(x + gf::cast<TestType>(stored))));
            CHECK_FALSE(contains(gf::explain(masked(ramp)), "strips"));
        }
    }
}

TEMPLATE_TEST_CASE("masks are joined in a fused loop", "", float, double) {
    const auto x = ref::generator(148).values({9, 75}, -9, 9).as<TestType, 2>();
    const tensor<bool, 2> rows = gf::unsqueeze<1>(gf::arange(9) % 3 == 0);
    const auto apart = gf::unsqueeze<1>(gf::arange(9) * 8) - gf::arange(75);
    const auto mask = (apart >= 0 && apart < 20 && !(gf::lazy(x) > 3)) || gf::lazy(rows);
    const tensor<bool, 2> stored = mask;
    CHECK((gf::eval(gf::where(mask, x, -1)) == gf::eval(gf::where(stored, x, -1))));
    const auto between = gf::where(gf::lazy(x) > -4 && gf::lazy(x) < 5, x, 0);
    CHECK_SAME(between, ref::map(x, [](double value) { return value > -4 && value < 5 ? value : 0; }));
    CHECK_FALSE(contains(gf::explain(between), "strips"));
    CHECK_FALSE(contains(gf::explain(gf::where(apart >= 0 && apart < 20, x, 0)), "strips"));
}

TEMPLATE_TEST_CASE("rows of results share a large factor, whichever way it lies", "", float, double) {
    ref::generator random(149);
    for (const auto& [rows, terms, columns] : {std::array<int64_t, 3>{5, 2100, 37}, {43, 70, 530}, {3, 20, 2500}}) {
        INFO(rows << " by " << terms << " by " << columns);
        const auto a = random.values({2, rows, terms}, -3, 3).template as<TestType, 3>();
        const auto b = random.values({terms, columns}, -3, 3).template as<TestType, 2>();
        tensor<TestType, 3> expected = gf::zeros<TestType>(2, rows, columns);
        for (int64_t i = 0; i < 2 * rows; ++i)
            for (int64_t k = 0; k < terms; ++k)
                for (int64_t j = 0; j < columns; ++j)
                    expected.data()[i * columns + j] += a.data()[i * terms + k] * b.data()[k * columns + j];
        const tensor<TestType, 3> turned_a = gf::transpose<1, 2>(a);
        const tensor<TestType, 2> turned_b = gf::transpose<0, 1>(b);
        const auto check = [&](const auto& product) {
            CHECK((gf::eval(product) == expected));
            CHECK((gf::eval(product + 1) == expected + 1));
            CHECK_FALSE(contains(gf::explain(product), "strips"));
        };
        check(gf::matmul(a, b));
        check(gf::matmul(a, gf::transpose<0, 1>(turned_b)));
        check(gf::matmul(gf::transpose<1, 2>(turned_a), b));
    }
}

TEMPLATE_TEST_CASE("a fused loop converts its results", "", std::int8_t, std::int32_t, double) {
    ref::generator random(155);
    for (const int64_t width : {5, 48, 256, 601}) {
        INFO(width);
        auto x = random.reals({9, width}, -90, 90).template as<float, 2>();
        x(3, 2) = std::numeric_limits<float>::quiet_NaN();
        x(8, width - 1) = 1e20F;
        const auto scale = random.reals({width}).template as<float, 1>();
        const auto rows = random.indices({40}, 9).template as<int, 1>();
        const auto product = gf::index_select<0>(x, rows) * scale + 3;
        const tensor<TestType, 2> expected = gf::cast<TestType>(gf::eval(product));
        // The column beside the destination must stay as it is.
        tensor<TestType, 2> wider = gf::full(TestType{7}, 40, width + 1);
        gf::assign(gf::slice<1>(wider, 0, width), gf::cast<TestType>(product));
        CHECK_SAME(gf::slice<1>(wider, 0, width), expected);
        CHECK(gf::item(gf::all(gf::select<1>(wider, width) == 7)));
        CHECK(contains(gf::explain(gf::cast<TestType>(product)), "strips") == (width < 48));
    }
}

TEMPLATE_TEST_CASE("integer terms join a loop of floats", "", std::uint8_t, std::int16_t, std::int32_t) {
    ref::generator random(156);
    for (const int64_t width : {16, 37}) {
        auto codes = random.values({30, width}, 0, 255).template as<TestType, 2>();
        codes(4, width - 1) = std::numeric_limits<TestType>::lowest() / 2;
        const auto zero = random.values({30}, 0, 255).template as<TestType, 1>();
        const auto scale = random.values({width}).template as<float, 1>();
        const auto centred = gf::cast<int>(codes) - gf::unsqueeze<1>(zero);
        const ref::array differences =
            ref::map(codes, ref::array(gf::expand(gf::unsqueeze<1>(zero), -1, width)), std::minus<>());
        CHECK_SAME(centred, differences);
        const auto e = gf::cast<float>(centred) * scale;
        CHECK_SAME(e, gf::lazy(differences.template as<float, 2>()) * scale);
        CHECK_FALSE(contains(gf::explain(e), "strips"));
    }
}

TEST_CASE("a copy is whole wherever its destination lies in a page") {
    constexpr int64_t count = 3001;
    tensor<std::int8_t, 1> bytes = gf::zeros<std::int8_t>(3 * 4096);
    for (const int64_t lead : {0, 1, 16, 31, 32}) {
        gf::assign(bytes, gf::cast<std::int8_t>(gf::arange(3 * 4096) % 101));
        auto copy = gf::slice<0>(bytes, 4096 + lead, 4096 + lead + count);
        gf::assign(copy, gf::slice<0>(bytes, 0, count));
        CHECK_SAME(copy, gf::arange(count) % 101);
        CHECK(bytes(4096 + lead + count) == (4096 + lead + count) % 101);
    }
}

TEMPLATE_TEST_CASE("a one_hot joins a fused loop", "", float, double) {
    ref::generator random(157);
    const auto x = random.values({30, 37}).template as<TestType, 2>();
    auto labels = random.indices({30}, 37).template as<int, 1>();
    labels(4) = -100;
    const auto hot = gf::one_hot<TestType>(labels, 37, gf::ignore(-100));
    CHECK_SAME(x - hot * 2, x - gf::lazy(gf::eval(hot)) * 2);
    CHECK_FALSE(contains(gf::explain(x - hot * 2), "strips"));
    CHECK_SAME(gf::sum<0>(hot * x), gf::sum<0>(gf::lazy(gf::eval(hot)) * x));
    CHECK_FALSE(contains(gf::explain(gf::sum<0>(hot * x)), "strips"));
    labels(9) = 37;
    CHECK(contains(INDEX_ERROR(gf::eval(gf::sum<0>(hot * x))), "one_hot: index 37 at [9]"));
    CHECK(contains(INDEX_ERROR(gf::eval(x - hot * 2)), "one_hot: index 37 at [9]"));
}
