// Some powers have quicker ways than others. Each must leave the rest alone.

#include <random>

#include "support/reference.hpp"

namespace {

/// `form(power)` must not depend on whether `power` gives a formula or its stored values.
template <class T, class Form>
void check_powers(const Form& form) {
    for (const T exponent : {T(2), T(3), T(1), T(4), T(0.5), T(2.5)}) {
        INFO("exponent " << exponent);
        const auto fused = gf::eval(form([&](const auto& base) { return gf::pow(base, exponent); }));
        const auto stored = gf::eval(form([&](const auto& base) { return gf::eval(gf::pow(base, exponent)); }));
        CHECK(xt::allclose(fused, stored, 1e-5));
    }
}

}  // namespace

TEMPLATE_TEST_CASE("powers of short rows have their own exponents in every loop", "", float, double) {
    ref::generator random(340);
    for (const int64_t rows : {5, 1203})
        for (const int64_t columns : {2, 3, 7}) {
            INFO(rows << " by " << columns);
            const auto x = random.values({rows, columns}, 10, 19).as<TestType, 2>();
            const auto centres = random.values({4, columns}, 0, 9).as<TestType, 2>();
            const auto offset = random.values({columns}, 0, 9).as<TestType, 1>();
            const auto ids = random.values({rows}, 0, 3).as<int, 1>();
            const auto gaps = x - gf::index_select<0>(centres, ids);
            check_powers<TestType>([&](const auto& power) { return power(gf::lazy(x) - offset); });
            check_powers<TestType>([&](const auto& power) { return power(gaps); });
            check_powers<TestType>([&](const auto& power) { return gf::sum<1>(power(gaps)); });
            check_powers<TestType>([&](const auto& power) { return gf::sum<2>(power(gf::unsqueeze<1>(x) - centres)); });
            check_powers<TestType>([&](const auto& power) { return power(gf::select<1>(x, 0)) + gf::select<1>(x, 1); });
        }
}

TEST_CASE("powers in windows and in indices have their own exponents") {
    ref::generator random(341);
    const auto signal = random.values({4000}, 0, 4).as<float, 1>();
    check_powers<float>([&](const auto& power) {
        const auto windows = gf::unsqueeze<1>(gf::arange(1990) * 2) + gf::arange(3);
        return gf::sum<1>(power(gf::index_select<0>(signal, windows)));
    });
    check_powers<float>([&](const auto& power) { return gf::take(signal, gf::cast<int>(power(gf::lazy(signal)))); });
}

TEST_CASE("squared distances run in the loop of the product that they stand for") {
    ref::generator random(342);
    const auto x = random.values({5000, 3}).as<float, 2>();
    const auto gaps = x - gf::index_select<0>(x, random.values({5000}, 0, 4999).as<int, 1>());
    CHECK(gf::explain(gf::sum<1>(gf::pow(gaps, 2))) == gf::explain(gf::sum<1>(gaps * gaps)));
    CHECK(contains(gf::explain(gf::sum<1>(gf::pow(gaps, 2.5))), "strips"));
}

TEMPLATE_TEST_CASE("the slope of a power is the same for a constant exponent as for a stored one", "", float, double) {
    using T = TestType;
    for (const int64_t size : {3, 5003}) {
        const auto x = ref::generator(343).values({size}, 0, 9).as<T, 1>();
        for (const T exponent : {T(0), T(1), T(2), T(3), T(4), T(1.5)}) {
            INFO(size << " to the power of " << exponent);
            const tensor<T, 1> stored = gf::full(exponent, size);
            const auto slope = gf::grad([&](auto v) { return gf::sum(gf::pow(v, exponent)); }, x);
            CHECK(slope == gf::grad([&](auto v) { return gf::sum(gf::pow(v, stored)); }, x));
            const auto exact = [&](T value) { return exponent == 0 ? 0 : exponent * std::pow(value, exponent - 1); };
            CHECK(xt::allclose(slope, gf::eval(gf::map(exact, x))));
        }
    }
}

TEMPLATE_TEST_CASE("many integer powers wrap round as a few do", "", std::int32_t, std::uint32_t, int64_t, uint64_t) {
    using T = TestType;
    std::mt19937_64 bits(344);
    auto bases = tensor<T, 1>::from_shape({3001});
    tensor<T, 1> exponents = bases;
    // Exponents of 1 bit, then of 2 and so on up to all, which includes the sign.
    for (size_t i = 0; i < bases.size(); ++i) {
        bases(i) = static_cast<T>(bits() | 1U);
        exponents(i) = static_cast<T>(bits() >> (63 - i * 8 * sizeof(T) / bases.size()));
    }
    const auto exact = [](T base, T exponent) {
        if (std::cmp_less(exponent, 0)) return T{0};
        uint64_t power = 1;
        auto square = static_cast<uint64_t>(base);
        for (auto rest = static_cast<uint64_t>(exponent); rest != 0; rest /= 2, square *= square)
            if (rest % 2 != 0) power *= square;
        return static_cast<T>(power);
    };
    CHECK((gf::eval(gf::pow(bases, exponents)) == gf::eval(gf::map(exact, bases, exponents))));
    CHECK((gf::eval(gf::pow(bases, T{2})) == gf::eval(gf::lazy(bases) * bases)));
    CHECK((gf::eval(gf::pow(gf::lazy(bases) * T{0}, T{0})) == gf::eval(gf::full(T{1}, bases.size()))));
}
