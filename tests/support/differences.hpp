#pragma once

#include "reference.hpp"

/// Compares `vjp` of `f` at `x` with central differences, for a random cotangent.
template <class F, size_t N>
void check_gradient(const char* name, const F& f, tensor<double, N> x) {
    INFO(name);
    const auto value = [&] { return gf::eval(f(gf::lazy(x))); };
    const auto cotangent =
        ref::generator(7).reals(ref::array(value()).shape).template as<double, gf::rank_v<decltype(value())>>();
    const auto loss = [&](double& element, double at) {
        element = at;
        const auto result = value();
        return std::inner_product(result.data(), result.data() + result.size(), cotangent.data(), 0.0);
    };
    tensor<double, N> expected = x;
    for (size_t i = 0; i < x.size(); ++i) {
        const double centre = x.data()[i];
        expected.data()[i] = (loss(x.data()[i], centre + 1e-6) - loss(x.data()[i], centre - 1e-6)) / 2e-6;
        x.data()[i] = centre;
    }
    const ref::array actual = gf::vjp(f, cotangent, x);
    INFO(actual << "\n" << ref::array(expected));
    CHECK(ref::near(actual, expected, 1e-6));
}
