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
