// Elementwise, shape and reduction rules against central differences.

#include "support/differences.hpp"

TEST_CASE("gradients of elementwise functions") {
    const auto x = ref::generator(40).reals({11}, 0.2, 1.8).as<double, 1>();
    const auto c = ref::generator(41).reals({11}, 0.2, 1.8).as<double, 1>();
    check_gradient("exp log sqrt rsqrt", [](auto v) { return gf::rsqrt(gf::sqrt(gf::exp(-gf::log(v)))); }, x);
    check_gradient("sin cos tanh sigmoid", [](auto v) { return gf::sigmoid(gf::tanh(gf::cos(gf::sin(v)))); }, x);
    check_gradient(
        "kinks", [](auto v) { return gf::relu(gf::abs(gf::leaky_relu(v - 1, 0.3)) - 0.1) + gf::floor(v); }, x);
    check_gradient("quotient and power", [&](auto v) { return gf::pow(v, v) / (c - v * 9); }, x);
    check_gradient("remainders", [&](auto v) { return gf::remainder(c, v) + (v % 0.7) + gf::floor_divide(v, 0.7); }, x);
    check_gradient("extremes", [&](auto v) { return gf::minimum(1.4, gf::maximum(v, c)) + gf::clip(v, 0.5, 1.5); }, x);
    check_gradient(
        "limits", [&](auto v) { return gf::clip(c, v, 1.5) + gf::clip(c, 0.5, v) + gf::where(v > 1, c, v); }, x);
    const auto product = [](double a, double b) { return a * a * b; };
    const auto partials = [](double a, double b) { return std::tuple{2 * a * b, a * a}; };
    check_gradient("map", [&](auto v) { return gf::map(product, partials, v, v + c); }, x);
}

TEST_CASE("gradients of broadcasts and shape functions") {
    ref::generator random(42);
    const auto x = random.reals({3, 4}).as<double, 2>();
    for (const ref::position& shape : {ref::position{3, 4}, ref::position{3, 1}, ref::position{1, 1}})
        check_gradient("run-time broadcast", [&](auto v) { return v * x; }, random.reals(shape).as<double, 2>());
    check_gradient(
        "lower rank", [&](auto v) { return x * v + gf::unsqueeze<1>(gf::slice<0>(v, 1, 4)) * gf::select<0>(v, -1); },
        random.reals({4}).as<double, 1>());
    check_gradient(
        "views",
        [](auto v) { return gf::expand(gf::squeeze<0>(gf::reshape(gf::transpose<0, 1>(v), 1, 2, 6)), 2, 2, 6); }, x);
}

TEST_CASE("gradients of reductions") {
    auto x = ref::generator(43).reals({3, 4}).as<double, 2>();
    check_gradient("sum and mean", [](auto v) { return gf::sum<0>(v) * gf::mean(v); }, x);
    check_gradient("amax", [](auto v) { return gf::amax<1>(v) + gf::amin(v); }, x);
    check_gradient("logsumexp", [](auto v) { return gf::logsumexp<1>(v); }, x);
    check_gradient("softmax", [](auto v) { return gf::softmax<1>(v); }, x);
    x(0, 0) = x(1, 1) = x(1, 2) = 0;
    check_gradient("prod at zeros", [](auto v) { return gf::prod<1>(v); }, x);
}

TEST_CASE("gradients at the edges") {
    const vec x = {0, 4, 4, -1};
    CHECK_SAME(gf::grad([](auto v) { return gf::sum(gf::relu(v)) + gf::amax(v); }, x), vec{0, 1.5, 1.5, 0});
    CHECK_SAME(gf::grad([](auto v) { return gf::sum(gf::where(v > 0, gf::sqrt(v), 0)); }, x), vec{0, 0.25, 0.25, 0});
    CHECK_SAME(gf::grad([](auto v) { return gf::sum(gf::gather<0>(gf::log(v) * v, ivec{1})); }, x),
               vec{0, 1 + std::log(4.0), 0, 0});

    const auto [value, gradients] =
        gf::value_and_grad([](auto a, auto b, auto /*unused*/) { return gf::sum(a * gf::stop_gradient(b) + b); }, x,
                           vec{1, 2, 3, 4}, vec{5});
    CHECK(value == 26);
    CHECK_SAME(std::get<0>(gradients), vec{1, 2, 3, 4});
    CHECK_SAME(std::get<1>(gradients), vec{1, 1, 1, 1});
    CHECK_SAME(std::get<2>(gradients), vec{0});
    CHECK(SHAPE_ERROR(gf::vjp([](auto v) { return v; }, vec{1}, x)) ==
          "vjp: the cotangent has shape [1], and the result [4]");
}

TEST_CASE("an outside function and its adjoint") {
    const auto forward = [](const vec& a, const vec& b) { return vec(a * xt::flip(b, 0)); };
    const auto backward = [](const vec& g, const vec& a, const vec& b) {
        return std::tuple{vec(g * xt::flip(b, 0)), vec(xt::flip(vec(g * a), 0))};
    };
    vec x = {1, 2, 3};
    check_gradient("custom", [&](auto v) { return gf::custom(forward, backward, v * 2, v) + 1; }, x);
    const auto node = gf::custom(forward, backward, x, x);
    x(0) = 5;
    CHECK_SAME(node, vec{15, 4, 15});
}
