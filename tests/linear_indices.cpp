// A gather whose index is a linear function of the position is read through strides. Each must equal the gather through
// the same index, stored.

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
