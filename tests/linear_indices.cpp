// A gather or a scatter whose index is a linear function of the position goes through strides. Each must equal the one
// through the same index, stored.

#include "support/loops_run.hpp"
#include "support/reference.hpp"

namespace {

auto windows(int64_t count, int64_t hop, int64_t length, int64_t step, int64_t first) {
    return gf::unsqueeze<1>(gf::arange(count) * hop) + gf::arange(length) * step + first;
}

}  // namespace

TEST_CASE("windows are picked and reduced, in range or out of it") {
    ref::generator random(90);
    const auto x = random.values({3, 700}, -50, 50).as<float, 2>();
    int refused = 0;
    for (int round = 0; round < 200; ++round) {
        const auto index = windows(random.between(1, 60), random.between(-6, 9), random.between(1, 40),
                                   random.between(-2, 3), random.between(-2, 450));
        const imat stored = index;
        INFO("index " << ref::array(stored));
        CHECK_SAME(gf::index_select<1>(x, index, gf::periodic), gf::index_select<1>(x, stored, gf::periodic));
        if (std::ranges::min(stored) < 0 || std::ranges::max(stored) >= 700) {
            ++refused;
            CHECK(INDEX_ERROR(gf::eval(gf::index_select<1>(x, index))) ==
                  INDEX_ERROR(gf::eval(gf::index_select<1>(x, stored))));
            continue;
        }
        const ref::array expected = ref::index_select(x, 1, stored);
        CHECK_SAME(gf::index_select<1>(x, index), expected);
        CHECK_SAME(gf::sum<2>(gf::index_select<1>(x, index)), ref::reduce(expected, 2, ref::reduction::sum));
        CHECK_SAME(gf::argmax<1>(gf::index_select<1>(x, index)), ref::reduce(expected, 1, ref::reduction::argmax));
    }
    CHECK((refused > 10 && refused < 150));
}

TEST_CASE("a linear index may end on the first or the last element, and no further") {
    const auto x = ref::generator(91).values({1000}).as<float, 1>();
    for (const auto& [step, first] : {std::pair<int64_t, int64_t>{1, 0}, {-1, 999}}) {
        CHECK_SAME(gf::take(x, windows(100, 10 * step, 10, step, first)),
                   ref::index_select(x, 0, windows(100, 10 * step, 10, step, first)));
        for (const int shift : {-1, 1})
            CHECK(contains(INDEX_ERROR(gf::eval(gf::take(x, windows(100, 10 * step, 10, step, first + shift)))),
                           shift < 0 ? "-1" : "1000"));
    }
    // The last of these wraps round to 0, and the others are far out of range.
    CHECK_THROWS_AS(gf::eval(gf::take(x, windows(5, int64_t{1} << 62, 100, 1, 0))), gf::index_error);
}

TEST_CASE("an index of aranges that is not linear is still looked up") {
    const auto x = ref::generator(92).values({1000}, -50, 50).as<float, 1>();
    const auto check = [&](const auto& index) { CHECK_SAME(gf::take(x, index), ref::index_select(x, 0, index)); };
    const auto rows = gf::unsqueeze<1>(gf::arange(30));
    check(rows * gf::arange(30));
    check((rows + gf::arange(30)) % 7);
    const imat stored = windows(30, 3, 30, 2, 0);
    CHECK_SAME(gf::take(x, windows(30, 3, 30, 2, 0), gf::ignore(6)), gf::take(x, stored, gf::ignore(6)));
}

TEST_CASE("patches are picked by several linear indices, beside one that is stored") {
    ref::generator random(93);
    const auto image = random.values({4, 21, 23}, -50, 50).as<float, 3>();
    const auto channels = random.indices({3}, 4).as<int64_t, 1>();
    const auto rows = gf::reshape(gf::arange(3), 3, 1, 1) + gf::unsqueeze<1>(gf::arange(10) * 2);
    const auto columns = 22 - gf::arange(20);
    const tensor<int64_t, 3> stored_rows = rows;
    const ivec stored_columns = columns;
    const auto planes = gf::index_select<0>(image, channels);
    CHECK_SAME(gf::gather_nd<1>(planes, gf::at(rows, columns)),
               gf::gather_nd<1>(planes, gf::at(stored_rows, stored_columns)));
}

TEST_CASE("linear indices read temporaries, and the destination itself") {
    const auto x = ref::generator(94).values({40000, 3}).as<float, 2>();
    const ref::array sums = ref::reduce(x, 1, ref::reduction::sum);
    // Windows that adjoin can take their sums in blocks. Those that overlap cannot.
    for (const int64_t length : {4, 6}) {
        const auto index = windows(10000 - (length - 4), 4, length, -1, length - 1);
        CHECK_SAME(gf::take(gf::sum<1>(x), index), ref::index_select(sums, 0, index));
    }
    auto y = sums.as<float, 1>();
    const auto backwards = 39999 - gf::arange(40000);
    gf::assign(y, gf::take(y, backwards));
    CHECK_SAME(y, ref::index_select(sums, 0, backwards));
}

TEST_CASE("only an index that is linear and in range needs no loop of lookups") {
    const tensor<float, 1> x = gf::zeros<float>(1000);
    const auto has_lookups = [&](int64_t first) {
        static bool found = false;
        found = false;
        gf::detail::program_observer = [](const gf::detail::program& plan) {
            for (const auto& node : plan.steps[0]->work->shape.nodes) found = found || node.resolve != nullptr;
        };
        const tensor<float, 2> picked = gf::take(x, windows(100, 9, 20, 1, first), gf::clamp);
        gf::detail::program_observer = nullptr;
        return found;
    };
    CHECK(!has_lookups(0));
    CHECK(has_lookups(-1));
}

TEST_CASE("windows are scattered, in range or out of it") {
    ref::generator random(95);
    int through_strides = 0;
    for (int round = 0; round < 120; ++round) {
        const int64_t count = random.between(1, 200), length = random.between(1, 40);
        const auto index =
            windows(count, random.between(-3, 6), length, random.between(-2, 3), random.between(-2, 650));
        const imat stored = index;
        INFO("index " << ref::array(stored));
        const auto start = random.values({2, 1400}).as<float, 2>();
        const auto frames = random.values({2, count, length}).as<float, 3>();
        auto y = start;
        if (std::ranges::min(stored) < 0 || std::ranges::max(stored) >= 1400) {
            CHECK(INDEX_ERROR(gf::index_add_<1>(y, index, frames)) ==
                  INDEX_ERROR(gf::index_add_<1>(y, stored, frames)));
            CHECK((y == start));
            continue;
        }
        through_strides += contains(loops_run([&] { gf::index_add_<1>(y, index, frames); }), "through strides") ? 1 : 0;
        CHECK_SAME(y, ref::index_put(start, 1, stored, frames, ref::reduction::sum));
        CHECK_SAME(gf::index_reduce<1>(start, index, frames, gf::reduce::amax),
                   ref::index_put(start, 1, stored, frames, ref::reduction::amax));
    }
    CHECK((through_strides > 40 && through_strides < 110));
}

TEST_CASE("overlapping windows are added alike on any number of threads") {
    ref::generator random(96);
    for (const auto& [hop, length, channels] :
         {std::array<int64_t, 3>{16, 64, 1}, {1, 3, 1}, {-5, 300, 1}, {7, 7, 1}, {2, 5, 3}}) {
        const int64_t count = 150000 / length / channels, size = count * std::abs(hop) + length;
        const auto index = windows(count, hop, length, 1, hop < 0 ? size - length : 0);
        const auto frames = random.reals({count, length, channels}).as<float, 3>();
        const auto sums = gf::index_add<0>(gf::zeros<float>(size, channels), index, frames);
        const gf::scoped_threads one(1);
        const auto first = gf::eval(sums);
        CHECK(ref::near(first, ref::index_put(gf::zeros<float>(size, channels), 0, index, frames, ref::reduction::sum),
                        1e-4));
        for (const int threads : {2, 5}) {
            const gf::scoped_threads use(threads);
            CHECK(contains(gf::explain(sums), "through strides"));
            CHECK((gf::eval(sums) == first));
        }
    }
}

TEST_CASE("a scatter through strides takes any source, and any destination") {
    ref::generator random(97);
    const auto index = windows(3000, 2, 4, 1, 0);
    const imat stored = index;
    const auto start = random.values({6002}).as<float, 1>();
    const auto added = [&](const auto& frames) {
        return ref::index_put(start, 0, stored, frames, ref::reduction::sum);
    };
    // The source is the destination's own windows; is computed in blocks; and has a bad index.
    auto y = start;
    gf::index_add_<0>(y, index, gf::take(y, index));
    CHECK_SAME(y, added(ref::index_select(start, 0, stored)));
    const auto terms = random.values({3000, 4, 3}).as<float, 3>();
    CHECK_SAME(gf::index_add<0>(start, index, gf::sum<2>(terms)), added(ref::reduce(terms, 2, ref::reduction::sum)));
    auto picks = random.indices({3000, 4}, 6002).as<int64_t, 2>();
    picks(2999, 1) = 6002;
    auto untouched = start;
    CHECK(
        contains(INDEX_ERROR(gf::index_add_<0>(untouched, index, gf::take(start, picks))), "index 6002 at [2999, 1]"));
    CHECK((untouched == start));
    // The destination runs backwards, and is larger than the source that reads it.
    auto padded = random.values({20000}).as<float, 1>();
    auto backwards = gf::view(padded.data() + 19999, {20000}, {-1});
    const ref::array before = backwards;
    gf::index_add_<0>(backwards, index, gf::take(backwards, index + 9));
    CHECK_SAME(backwards,
               ref::index_put(before, 0, stored, ref::index_select(before, 0, index + 9), ref::reduction::sum));
    const auto weights = random.values({3000, 4}).as<float, 2>();
    CHECK_SAME(gf::grad([&](auto v) { return gf::sum(gf::take(v, index) * weights); }, start),
               ref::index_put(gf::zeros<float>(6002), 0, stored, weights, ref::reduction::sum));
}

TEST_CASE("shifts and paddings are views in their interior, under every policy") {
    ref::generator random(141);
    for (int round = 0; round < 12; ++round) {
        const int64_t rows = random.between(150, 200);
        const int64_t columns = random.between(240, 300);
        const auto x = random.values({rows, columns}, -50, 50).as<float, 2>();
        const int64_t reach = round % 3 == 0 ? 400 : 5;
        const auto down = gf::arange(rows + 3) + random.between(-reach, reach);
        const auto along = gf::arange(columns + 2) * (round % 4 == 3 ? -1 : 1) + random.between(-reach, reach);
        const ivec stored_down = down;
        const ivec stored_along = along;
        INFO("from " << stored_down(0) << ", " << stored_along(0) << " in round " << round);
        const auto check = [&](auto policy) {
            const auto both = [&](const auto& i, const auto& j) {
                return gf::index_select<0>(gf::index_select<1>(x, j, policy), i, policy);
            };
            const auto expected = gf::eval(both(stored_down, stored_along));
            CHECK((gf::eval(both(down, along)) == expected));
            CHECK((gf::eval(gf::gather_nd(x, gf::at(gf::unsqueeze<1>(down), along), policy)) == expected));
        };
        check(gf::periodic);
        check(gf::clamp);
        check(gf::fill(7));
    }
}

TEST_CASE("so are those that are written with remainders, limits or reflections") {
    constexpr int64_t size = 40'000;
    const auto x = ref::generator(142).values({size}, -50, 50).as<float, 1>();
    const auto check = [&](const auto& index, auto policy, bool has_pieces) {
        const ivec stored = index;
        CHECK((gf::eval(gf::gather<0>(x, index, policy) - 1) == gf::eval(gf::gather<0>(x, stored, policy) - 1)));
        CHECK(contains(gf::explain(gf::gather<0>(x, index, policy) - 1), "edges apart") == has_pieces);
    };
    const auto shifted = [](int64_t by) { return gf::arange(size) + by; };
    for (const int64_t by : {-3, 1, 20'001, 100'000}) check(shifted(by) % size, gf::wrap, true);
    check(shifted(-5'000) % 100, gf::wrap, false);
    check(shifted(1) % -size, gf::wrap, false);
    check(gf::clip(shifted(-2), 0, size - 9), gf::checked, true);
    check(gf::clip(shifted(-2), 9, 3), gf::checked, false);
    check(gf::minimum(size - 1, shifted(4)), gf::checked, true);
    check(gf::maximum(shifted(-4), 0), gf::checked, true);
    check(size - 9 - gf::abs(size - 9 - gf::abs(shifted(-3))), gf::checked, true);
    check(shifted(-1), gf::wrap, true);
    check(shifted(0), gf::ignore(77), false);
    check(shifted(INT64_MAX - size), gf::periodic, false);
}

TEST_CASE("arithmetic on such views takes a fused loop, beside operands that broadcast") {
    ref::generator random(144);
    const auto x = random.values({200, 250}, -50, 50).as<float, 2>();
    const auto weights = random.values({200, 1}, -5, 5).as<float, 2>();
    const auto taps = random.values({40}, -5, 5).as<float, 1>();
    const auto slope = [&](const auto& next, const auto& below) {
        return (gf::index_select<1>(x, next, gf::periodic) - gf::index_select<0>(x, below, gf::fill(3))) * weights + x;
    };
    const auto shifted = slope(gf::arange(250) + 1, gf::arange(200) - 1);
    CHECK((gf::eval(shifted) == gf::eval(slope(ivec(gf::arange(250) + 1), ivec(gf::arange(200) - 1)))));
    CHECK_FALSE(contains(gf::explain(shifted), "strips"));

    const auto filtered = [&](const auto& index) {
        return gf::sum<2>(gf::index_select<1>(x, index, gf::clamp) * taps);
    };
    const auto index = windows(250, 1, 40, 1, -20);
    CHECK((gf::eval(filtered(index)) == gf::eval(filtered(imat(index)))));
    CHECK_FALSE(contains(gf::explain(filtered(index)), "strips"));
}

TEST_CASE("a shift keeps its pieces when it is named, in a pass, in a total and in place") {
    const auto x = ref::generator(146).values({600, 500}, -9, 9).as<float, 2>();
    const auto next = gf::arange(500) + 1;
    const ivec stored = next;
    const auto slope = [](const auto& of, const auto& index) {
        return gf::index_select<1>(of, index, gf::periodic) - gf::index_select<1>(of, index, gf::clamp) * 2;
    };
    const tensor<float, 2> expected = slope(x, stored);
    const auto named = slope(x, next);
    const auto centred = named - gf::unsqueeze<1>(gf::amax<1>(named));
    CHECK((contains(gf::explain(centred), "pass:") && contains(gf::explain(centred), "edges apart")));
    CHECK((gf::eval(centred) == gf::eval(expected - gf::unsqueeze<1>(gf::amax<1>(expected)))));
    CHECK(contains(gf::explain(gf::mean(named)), "edges apart"));
    CHECK(gf::item(gf::mean(named)) == gf::item(gf::mean(expected)));
    CHECK(gf::item(gf::argmin(named)) == gf::item(gf::argmin(expected)));
    CHECK((gf::eval(gf::sum<0>(gf::transpose<0, 1>(named))) == gf::eval(gf::sum<1>(expected))));

    tensor<float, 2> y = x;
    gf::assign(y, slope(y, next));
    CHECK((y == expected));
    xt::xtensor<float, 2, xt::layout_type::column_major> by_columns = x;
    gf::assign(by_columns, slope(by_columns, next));
    CHECK((by_columns == expected));
}

TEMPLATE_TEST_CASE("long rows are read backwards", "", float, double) {
    const auto x = ref::generator(147).values({9, 101}).as<TestType, 2>();
    const auto back = 100 - gf::arange(101);
    CHECK_SAME(gf::index_select<1>(x, back), ref::index_select(x, 1, back));
}

TEST_CASE("a loop in pieces reduces, reads temporaries, updates in place and names a bad index") {
    constexpr int64_t size = 40'000;
    const auto x = ref::generator(143).values({size}, -50, 50).as<float, 1>();
    const auto index = windows(size, 1, 5, 1, -2);
    const imat stored = index;
    const auto smoothed = [&](const auto& i) {
        return gf::sum<1>(gf::index_select<0>(gf::cache(x * 2), i, gf::fill(1)) * gf::arange(5));
    };
    CHECK(contains(gf::explain(smoothed(index)), "edges apart"));
    CHECK((gf::eval(smoothed(index)) == gf::eval(smoothed(stored))));

    tensor<float, 2> pairs = gf::stack<1>(x, x);
    gf::select<1>(pairs, 1) += gf::gather<0>(x, gf::arange(size) + 1, gf::periodic) + gf::arange(size);
    for (const int64_t i : {int64_t{0}, size - 2, size - 1})
        CHECK((pairs(i, 0) == x(i) && pairs(i, 1) == x(i) + x((i + 1) % size) + static_cast<float>(i)));

    tensor<float, 1> y = x;
    CHECK(contains(INDEX_ERROR(y += gf::gather<0>(x, gf::arange(size) + 1)), "index 40000 at [39999]"));
    CHECK((y == x));
}
