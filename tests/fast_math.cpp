// Built with -ffast-math, under which finite values must still be right.

#include "support/catch.hpp"

TEMPLATE_TEST_CASE("functions are right under -ffast-math", "", float, double) {
    using T = TestType;
    const tensor<T, 1> x = gf::cast<T>(gf::arange(4001)) * 0.02 - 40.013;
    const auto worst_error = [&](const tensor<T, 1>& got, long double (*exact)(long double)) {
        long double worst = 0;
        for (size_t i = 0; i < x.size(); ++i) worst = std::max(worst, std::abs(got(i) / exact(x(i)) - 1));
        return worst / std::numeric_limits<T>::epsilon();
    };
    CHECK(worst_error(gf::sin(x), [](long double v) { return std::sin(v); }) < 8);
    CHECK(worst_error(gf::cos(x), [](long double v) { return std::cos(v); }) < 8);
    CHECK(worst_error(gf::exp(x), [](long double v) { return std::exp(v); }) < 8);
    CHECK(worst_error(gf::tanh(x), [](long double v) { return std::tanh(v); }) < 8);
    CHECK(worst_error(gf::sigmoid(x), [](long double v) { return 1 / (1 + std::exp(-v)); }) < 8);
    CHECK(worst_error(gf::log(gf::abs(x)), [](long double v) { return std::log(std::abs(v)); }) < 8);
}
