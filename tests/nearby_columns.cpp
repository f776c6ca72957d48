// A list of columns that each lie near the one before is taken by permutations, where the processor has them.

#include "support/reference.hpp"

namespace {

/// `count` columns that wander by up to `reach` at a time, and jump anywhere once in about `calm` times.
ivec wandering(ref::generator& random, int64_t count, int64_t size, int64_t reach, int64_t calm) {
    auto list = ivec::from_shape(std::array{count});
    int64_t at = random.between(0, size - 1);
    for (auto& column : list) {
        at = random.between(1, calm) == 1 ? random.between(0, size - 1) : at + random.between(-reach, reach);
        column = at = std::clamp<int64_t>(at, 0, size - 1);
    }
    return list;
}

}  // namespace

TEMPLATE_TEST_CASE("nearby columns are picked as they are named", "", std::uint8_t, std::int16_t, float, double) {
    ref::generator random(190);
    for (int round = 0; round < 40; ++round) {
        const int64_t size = random.between(2, round % 2 ? 20 : 300);
        const int64_t count = random.between(16, 400);
        const auto x = random.values({33 + 9000 / count, size}, 0, 250).as<TestType, 2>();
        const ivec list = wandering(random, count, size, random.between(1, 3), random.between(4, 200));
        INFO(size << " columns picked by " << ref::array(list));
        CHECK_SAME(gf::index_select<1>(x, list), ref::index_select(x, 1, list));
    }
}

TEST_CASE("upsampling takes permutations, and a shuffle does not") {
    ref::generator random(191);
    const auto images = random.values({5, 41, 50}, 0, 1000).as<float, 3>();
    const ivec rows = gf::arange(82) / 2;
    const ivec columns = gf::arange(117) * 3 / 7;
    const auto larger = gf::index_select<2>(gf::index_select<1>(images, rows), columns);
    const auto generated = gf::index_select<2>(images, gf::arange(150) / 3);
    CHECK_SAME(larger, ref::index_select(ref::index_select(images, 1, rows), 2, columns));
    CHECK_SAME(generated, ref::index_select(images, 2, gf::eval(gf::arange(150) / 3)));
#ifdef __AVX2__
    CHECK(contains(gf::explain(larger), "picking a row at a time"));
    CHECK(contains(gf::explain(generated), "picking a row at a time"));
#endif
    const auto shuffle = random.indices({100}, 50).as<int, 1>();
    CHECK(!contains(gf::explain(gf::index_select<2>(images, shuffle)), "picking a row at a time"));
}

TEST_CASE("picked columns may meet an operand that is not stored") {
    ref::generator random(195);
    const auto x = random.values({700, 6}).as<float, 2>();
    const ivec list = gf::arange(24) / 4;
    CHECK_SAME(gf::index_select<1>(x, list) + gf::arange(24),
               ref::map(ref::index_select(x, 1, list), gf::arange(24), std::plus<>{}));
    CHECK_SAME(gf::index_select<1>(x + gf::arange(6), list), ref::index_select(x + gf::arange(6), 1, list));
}

TEST_CASE("nearby columns follow their bounds policy") {
    ref::generator random(192);
    const auto x = random.values({300, 40}, 1, 1000).as<float, 2>();
    const ivec list = gf::arange(90) / 2 - 2;
    const auto each = gf::eval(gf::expand(gf::unsqueeze<0>(list), 300, 90));
    CHECK_SAME(gf::index_select<1>(x, list, gf::fill(-1.F)), gf::gather<1>(x, each, gf::fill(-1.F)));
    CHECK_SAME(gf::index_select<1>(x, list, gf::periodic), gf::gather<1>(x, each, gf::periodic));
    CHECK(contains(INDEX_ERROR(gf::eval(gf::index_select<1>(x, list, gf::wrap))), "index 40 at [84]"));
}

TEST_CASE("steps stay within their own rows of the destination") {
    ref::generator random(193);
    const auto x = random.values({301, 30}, 1, 1000).as<float, 2>();
    const ivec list = gf::arange(59) / 2;
    tensor<float, 2> wide = gf::zeros<float>(301, 70);
    gf::assign(gf::slice<1>(wide, 0, 59), gf::index_select<1>(x, list));
    CHECK_SAME(gf::slice<1>(wide, 0, 59), ref::index_select(x, 1, list));
    CHECK(gf::item(gf::amax(gf::slice<1>(wide, 59, 70))) == 0);
}

TEST_CASE("a fused loop reads nearby columns from a buffer") {
    ref::generator random(194);
    for (const int64_t length : {int64_t{18}, int64_t{130}, int64_t{2500}}) {
        INFO(length);
        const int64_t tokens = 12 + 3000 / length;
        auto x = random.values({tokens, 3, length}).as<float, 3>();
        const auto angles = random.values({50, length}).as<float, 2>();
        const auto places = random.indices({tokens}, 50).as<int, 1>();
        ivec partner = gf::arange(length) + 1 - gf::arange(length) % 2 * 2;
        const auto turn = [&](const auto& partners) {
            return x * gf::unsqueeze<1>(gf::index_select<0>(angles, places)) + partners * 2;
        };
        const auto swapped = ref::index_select(x, 2, partner).as<float, 3>();
        const auto expected = gf::eval(turn(gf::lazy(swapped)));
        const auto turned = turn(gf::index_select<2>(x, partner));
#ifdef __AVX2__
        CHECK(contains(gf::explain(turned), "picking a row at a time, through buffers"));
#endif
        CHECK_SAME(turned, expected);
        CHECK_SAME(turn(gf::index_select<2>(x, partner) + gf::index_select<2>(x, partner)),
                   turn(gf::lazy(swapped) * 2));
        CHECK_SAME(gf::sum<2>(gf::cache(turned)), gf::sum<2>(expected));
        gf::assign(x, turned);
        CHECK_SAME(x, expected);
        partner(length - 1) = length;
        CHECK(contains(INDEX_ERROR(gf::assign(x, turned)), "index " + std::to_string(length)));
        CHECK_SAME(x, expected);
        const auto padded = gf::eval(gf::index_select<2>(x, partner, gf::fill(5.F)));
        CHECK_SAME(turn(gf::index_select<2>(x, partner, gf::fill(5.F))), turn(gf::lazy(padded)));
    }
}
