// Functions that read an operand several times see one value for each element, and numbers stay what they were given
// as.

#include "support/reference.hpp"

#if __has_include(<xtensor/generators/xrandom.hpp>)
#include <xtensor/generators/xrandom.hpp>
#else
#include <xtensor/xrandom.hpp>
#endif

#define OVERFLOW_ERROR(...) thrown<std::overflow_error>([&] { static_cast<void>(__VA_ARGS__); })

TEST_CASE("the extreme of a computed operand is always found") {
    ref::generator random(60);
    const auto x = random.reals({300, 19}, -2, 2).as<float, 2>();
    const auto w = random.reals({19, 21}, -2, 2).as<float, 2>();
    const ivec group = gf::arange(300) % 50;
    const auto scores = [&](const auto& v) { return gf::tanh(gf::sum<1>(gf::unsqueeze<2>(v) * w) * 0.1); };
    const tensor<float, 2> stored = scores(x);
    const imat best = gf::argmax<0>(gf::reshape(stored, 6, 50, 21)) * 50 + gf::unsqueeze<1>(gf::arange(50));
    CHECK_SAME(gf::segment_argmax<0>(scores(x), group, 50), best);

    const auto rows_reached = [](const tensor<float, 2>& g) { return gf::item(gf::sum(gf::any<1>(g))); };
    CHECK(rows_reached(gf::grad([&](auto v) { return gf::sum(gf::amax<1>(scores(v))); }, x)) == 300);
    CHECK(rows_reached(gf::grad([&](auto v) { return gf::amin(gf::sum<0>(gf::transpose<0, 1>(v))); }, x)) == 1);
    const auto pooled = [&](auto v) {
        return gf::sum(gf::segment_reduce<0>(gf::sum<1>(gf::sin(v)), group, 50, gf::reduce::amax));
    };
    CHECK(rows_reached(gf::grad(pooled, x)) == 50);
}

TEST_CASE("a softmax of huge fused sums is finite") {
    const auto x = ref::generator(61).reals({9, 40, 21}, 1e20, 2e20).as<float, 3>();
    CHECK(ref::near(gf::sum<0>(gf::softmax<0>(gf::sum<1>(x))), gf::full(1.0, 21), 1e-6));
}

TEST_CASE("a random operand is drawn once in each evaluation") {
    const auto p = gf::softmax<1>(xt::random::randn<double>({200, 5}) * 2);
    const mat first = p;
    CHECK_SAME(gf::sum<1>(first), gf::full(1.0, 200));
    CHECK(first != gf::eval(p));
    const auto noise = gf::lazy(xt::random::rand<double>({50}));
    CHECK_SAME(gf::expand(noise, 2, 50) - noise, gf::zeros<double>(2, 50));
    CHECK_SAME(gf::segment_argmin<0>(noise, gf::arange(50) / 2, 25) / 2, gf::arange(25));
    const vec x = gf::full(1.0, 50);
    const auto [value, slope] = gf::value_and_grad([&](auto v) { return gf::sum(v * noise); }, x);
    CHECK(std::abs(value - gf::item(gf::sum(slope))) < 1e-12);
}

TEST_CASE("a float mean does not stall") {
    constexpr int64_t count = (int64_t{1} << 24) + (int64_t{1} << 21);
    const auto mean =
        gf::segment_reduce<0>(gf::full(1.0F, count), gf::zeros<std::uint8_t>(count), count / 8, gf::reduce::mean);
    CHECK(gf::eval(mean)(0) == 1);
}

TEST_CASE("an integer scalar that does not fit is refused") {
    tensor<int, 1> x = {1};
    tensor<std::uint8_t, 1> bytes = {7};
    const int64_t wide = int64_t{1} << 31;
    CHECK(OVERFLOW_ERROR(gf::floor_divide(x, wide)) ==
          "floor_divide: the scalar 2147483648 is outside the element type's range [-2147483648, 2147483647]");
    CHECK(contains(OVERFLOW_ERROR(gf::cast<unsigned>(x) + -1), "operator+: the scalar -1"));
    CHECK(contains(OVERFLOW_ERROR(gf::where(x > 0, x, wide)), "where: the scalar 2147483648"));
    CHECK(contains(OVERFLOW_ERROR(gf::maximum(x, wide)), "maximum: the scalar 2147483648"));
    CHECK(contains(OVERFLOW_ERROR(gf::minimum(x, -2 * wide)), "minimum: the scalar -4294967296"));
    CHECK(contains(OVERFLOW_ERROR(gf::index_fill_<0>(bytes, ivec{0}, 300)), "index_fill: the scalar 300"));
    CHECK(contains(OVERFLOW_ERROR(gf::scatter_nd_(bytes, gf::at(0), -1)), "scatter_nd: the scalar -1"));
    CHECK(contains(OVERFLOW_ERROR(gf::view(bytes.data(), 1) = 300), "assign: the scalar 300"));
    CHECK(contains(OVERFLOW_ERROR(gf::eval(gf::gather<0>(bytes, x, gf::fill(-1)))), "fill: the scalar -1"));
    CHECK(contains(OVERFLOW_ERROR(gf::eval(gf::gather<0>(bytes, gf::index_plan(x, 1, gf::fill(-1))))), "scalar -1"));
    CHECK(bytes(0) == 7);

    CHECK(gf::item(gf::lazy(bytes) + 300) == 307);
    CHECK(gf::item(gf::lazy(x) < wide));
    CHECK(gf::item(gf::clip(gf::maximum(gf::minimum(x, wide), -2 * wide), -2 * wide, wide)) == 1);
}

TEST_CASE("work on an empty tensor returns at once") {
    constexpr int64_t rows = int64_t{1} << 40;
    const auto empty = gf::zeros<float>(rows, 0);
    const ivec first = {0};
    CHECK(gf::cumsum<1>(empty).size() == 0);
    CHECK(gf::argsort<1>(empty).size() == 0);
    CHECK(gf::topk<1>(empty, 0).values.shape()[0] == rows);
    CHECK(gf::nonzero(empty).size() == 0);
    CHECK(gf::eval(gf::index_select<0>(gf::softmax<1>(empty), first)).size() == 0);
    CHECK(gf::eval(gf::index_reduce<0>(empty, first, 1, gf::reduce::mean)).size() == 0);
    CHECK(gf::item(gf::sum(gf::reshape(empty / gf::unsqueeze<1>(gf::sum<1>(empty)), 0))) == 0);
    CHECK(contains(INDEX_ERROR(gf::eval(gf::index_select<0>(empty, ivec{-1}))), "index -1"));
}
