// Formulas of small integers run in the slimmest lanes that hold their values, and give what C++ gives for each.

#include "support/reference.hpp"

namespace slim_lanes {

/// Random elements, among which every pair of extremes meets.
template <class T>
tensor<T, 2> elements(ref::generator& random, int64_t rows, int64_t columns, int64_t turn) {
    using limits = std::numeric_limits<T>;
    auto values = random.values({rows, columns}, limits::lowest(), limits::max()).template as<T, 2>();
    for (int64_t i = 0; i < 4; ++i) values.data()[i] = (i & turn) != 0 ? limits::max() : limits::lowest();
    return values;
}

template <class T>
T clamped(int value) {
    return static_cast<T>(std::clamp<int>(value, std::numeric_limits<T>::lowest(), std::numeric_limits<T>::max()));
}

/// `formula` must have `function` of each pair of elements.
template <class T>
void check(const tensor<T, 2>& a, const tensor<T, 2>& b, const auto& formula, const auto& function) {
    const auto results = gf::eval(formula);
    auto expected = results;
    std::transform(a.begin(), a.end(), b.begin(), expected.begin(), function);
    CHECK(results == expected);
}

}  // namespace slim_lanes

TEMPLATE_TEST_CASE("small integers give the results of `int` arithmetic, whatever lanes their constants ask for", "",
                   std::uint8_t, std::int8_t, std::int16_t) {
    using T = TestType;
    using slim_lanes::clamped;
    ref::generator random(290);
    const auto a = slim_lanes::elements<T>(random, 3, 211, 1);
    const auto b = slim_lanes::elements<T>(random, 3, 211, 2);
    const auto x = gf::lazy(a);
    const auto check = [&](const auto& formula, const auto& function) { slim_lanes::check(a, b, formula, function); };
    for (const int k : {0, 1, 3, 7, 127, 128, 255, 257, 32767, -1, -200}) {
        INFO("the constant is " << k);
        const int bits = std::abs(k) % 19;
        check(gf::cast<T>((x * k + b) >> bits), [=](int p, int q) { return clamped<T>((p * k + q) >> bits); });
        check(gf::cast<T>(gf::where(x > k, k - x, (x & k) ^ ~gf::lazy(b))),
              [=](int p, int q) { return clamped<T>(p > k ? k - p : (p & k) ^ static_cast<T>(~q)); });
        const int divisor = k == 0 ? 256 : k;
        check(gf::cast<T>(gf::abs(x - b) * 100 / divisor - x % divisor),
              [=](int p, int q) { return clamped<T>(std::abs(p - q) * 100 / divisor - p % divisor); });
    }
    check(gf::abs(x) < gf::maximum(x, b) || !gf::lazy(b),
          [](T p, T q) { return static_cast<T>(std::abs(int{p})) < std::max(p, q) || q == 0; });
    CHECK(contains(gf::explain(gf::cast<T>(x + b)), "strips") != gf::detail::simd_float<float>);
    CHECK_THROWS_AS(gf::eval(gf::cast<T>(gf::abs(x - b) / 0)), std::domain_error);
}

TEST_CASE("bytes compare by value with scalars that lie far outside their range") {
    const tensor<std::int8_t, 1> x = gf::arange(256) - 128;
    CHECK(gf::item(gf::sum(gf::lazy(x) > 100)) == 27);
    CHECK(gf::item(gf::all(gf::lazy(x) < 65536 && -65536 < gf::lazy(x) && gf::lazy(x) != UINT64_MAX)));
}

TEST_CASE("a quotient of small integers is exact for every dividend") {
    tensor<std::uint16_t, 1> all = gf::arange(65536);
    const tensor<std::uint8_t, 1> high = gf::lazy(all) / 256;
    const tensor<std::uint8_t, 1> low = all;
    for (const int scale : {127, 256, 8000})
        for (const int divisor : {1, 2, 3, 7, 9, 255, 641, 32767, 40000}) {
            INFO(scale << " and " << divisor);
            const tensor<std::uint16_t, 1> quotients = (gf::lazy(high) * scale + low) / divisor;
            for (int i = 0; i < 65536; ++i)
                all.data()[i] = static_cast<std::uint16_t>((i / 256 * scale + i % 256) / divisor);
            CHECK(quotients == all);
        }
}

TEST_CASE("bytes may be picked, broadcast, interleaved and updated in place") {
    using byte = std::uint8_t;
    ref::generator random(291);
    for (const int64_t columns : {3, 48, 65, 2051}) {
        INFO(columns << " columns");
        const int64_t rows = 3 + 3000 / columns;
        const ref::array pixels = random.values({rows, columns, 3}, 0, 255);
        const ref::array levels = random.values({rows, 1}, 0, 255);
        const auto picks = random.values({rows}, -1, rows - 1).as<int, 1>();
        const auto image = pixels.as<byte, 3>();
        const auto level = levels.as<byte, 2>();
        const tensor<byte, 2> red = gf::select<2>(image, 0);
        tensor<byte, 2> wrapped = red;
        wrapped += gf::select<2>(image, 1) * 2 - level;
        const tensor<byte, 2> picked =
            gf::cast<byte>(gf::index_select<0>(gf::lazy(red) / 4, picks, gf::fill(300)) - red);
        tensor<byte, 2> expected_wrapped = red;
        tensor<byte, 2> expected_picked = red;
        for (int64_t i = 0; i < rows; ++i)
            for (int64_t j = 0; j < columns; ++j) {
                expected_wrapped(i, j) = static_cast<byte>(red(i, j) + image(i, j, 1) * 2 - level(i, 0));
                expected_picked(i, j) =
                    slim_lanes::clamped<byte>((picks(i) < 0 ? 300 : red(picks(i), j) / 4) - red(i, j));
            }
        CHECK((wrapped == expected_wrapped));
        CHECK((picked == expected_picked));
    }
}
