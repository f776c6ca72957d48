#include <complex>

#include "support/reference.hpp"

namespace {
template <class T, class E>
constexpr bool gives = gf::detail::own_expression<E> && std::same_as<typename E::value_type, T>;

using floats = tensor<float, 1>;
using ints = tensor<int, 1>;
}  // namespace

TEST_CASE("operators are gatherfuse's beside a gatherfuse operand, with its types") {
    const floats a = {1, 2};
    const auto f = gf::lazy(a);
    const auto n = gf::lazy(ints{1, 2});
    const auto b = gf::lazy(tensor<std::int8_t, 1>{100, 100});
    STATIC_REQUIRE((gives<float, decltype(f * 0.5)> && gives<float, decltype(2 - f)> && gives<float, decltype(a / f)> &&
                    gives<float, decltype((a * a) + f)>));
    STATIC_REQUIRE((gives<double, decltype(n * 0.5)> && gives<int, decltype(n % 2L)> && gives<float, decltype(n * f)> &&
                    gives<int, decltype(b + b)>));
    STATIC_REQUIRE((gives<bool, decltype(f == f)> && gives<bool, decltype(a != f)> && gives<bool, decltype(f < 1)> &&
                    gives<bool, decltype(f <= a)>));
    STATIC_REQUIRE((gives<bool, decltype(1 > f)> && gives<bool, decltype(f >= f)> && gives<bool, decltype(!f)> &&
                    gives<bool, decltype((f && a) || f)>));
    STATIC_REQUIRE((gives<float, decltype(-f)> && gives<float, decltype(+f)> &&
                    gives<int, decltype((~n & 1) | (n ^ n))> && gives<bool, decltype((f > 0) & (f < 2))>));
    STATIC_REQUIRE((gives<int64_t, decltype(gf::sum(f > 0))> && gives<int64_t, decltype(gf::sum(b))> &&
                    gives<double, decltype(gf::mean(n))>));
    STATIC_REQUIRE(!gf::detail::own_expression<decltype(a * a)>);
    CHECK_SAME(b + b, ivec{200, 200});
    CHECK_SAME(gf::lazy(tensor<unsigned, 1>{0}) > -1, ivec{1});
}

TEST_CASE("integer arithmetic is defined for every value") {
    constexpr int lowest = std::numeric_limits<int>::lowest();
    const ints a = {7, -7, 7, lowest};
    const ints b = {2, 2, -2, -1};
    CHECK_SAME(gf::lazy(a) / b, ints{3, -3, -3, lowest});
    CHECK_SAME(gf::lazy(a) % b, ints{1, -1, 1, 0});
    CHECK_SAME(gf::floor_divide(a, b), ints{3, -4, -4, lowest});
    CHECK_SAME(gf::remainder(a, b), ints{1, 1, -1, 0});
    CHECK_SAME(gf::lazy(a) * b, ints{14, -14, -14, lowest});
    CHECK_SAME(gf::pow(b, ints{10, -1, 3, -3}), ints{1024, 0, -8, -1});
    CHECK(thrown<std::domain_error>([&] { static_cast<void>(gf::eval(gf::lazy(a) / (b - 2))); }) ==
          "divide: integer division of 7 by zero");
    CHECK_SAME(gf::floor_divide(vec{7, -7, 1}, vec{2, 2, 0.1}), vec{3, -4, 9});
    CHECK_SAME(gf::cast<std::int8_t>(vec{1e9, -1e9, nan_value, -3.9}), ivec{127, -128, -128, -3});
    CHECK_SAME(gf::cast<std::uint8_t>(ivec{300, -1, 7}), ivec{255, 0, 7});
    const vec edges = {0x1p31, 0x1p31 - 128, -0x1p31, -3e9, inf, -inf, nan_value, -3.9};
    const ivec whole = {INT32_MAX, INT32_MAX - 127, INT32_MIN, INT32_MIN, INT32_MAX, INT32_MIN, INT32_MIN, -3};
    const ivec repeated = gf::arange(67) % 8;
    const tensor<float, 1> singles = gf::gather<0>(edges, repeated);
    CHECK_SAME(gf::cast<int>(singles), gf::gather<0>(whole, repeated));
}

TEMPLATE_TEST_CASE("functions agree with the standard library, in SIMD lanes and in the tail", "", float, double) {
    ref::array values = ref::generator(2).reals({37}, -4, 4);
    for (const size_t at : {size_t{0}, size_t{32}})
        std::ranges::copy(std::array{0.0, inf, -inf, nan_value},
                          values.data.begin() + static_cast<std::ptrdiff_t>(at + 1));
    const auto x = values.as<TestType, 1>();
    const auto check = [&](const char* name, const ref::array& actual, double (*function)(double)) {
        INFO(name << ": " << actual);
        CHECK(ref::near(actual, ref::map(x, function), 8 * std::numeric_limits<TestType>::epsilon()));
    };
    check("exp", gf::exp(x), [](double v) { return std::exp(v); });
    check("log", gf::log(x), [](double v) { return std::log(v); });
    check("rsqrt", gf::rsqrt(x) + gf::sqrt(x), [](double v) { return 1 / std::sqrt(v) + std::sqrt(v); });
    check("sin", gf::sin(x) + 2 * gf::cos(x), [](double v) { return std::sin(v) + 2 * std::cos(v); });
    check("tanh", gf::tanh(x) + gf::sigmoid(x), [](double v) { return std::tanh(v) + 1 / (1 + std::exp(-v)); });
    check("relu", gf::relu(x) + gf::leaky_relu(x, 0.5), [](double v) { return v > 0 ? 2 * v : v / 2; });
    check("pow", gf::pow(x, 2) + gf::pow(gf::abs(x), 0.5), [](double v) { return v * v + std::sqrt(std::abs(v)); });
    check("clip", gf::clip(gf::floor(x), -1, 2), [](double v) { return std::clamp(std::floor(v), -1.0, 2.0); });
    check("extremes", gf::maximum(1, x) + gf::minimum(x, 0),
          [](double v) { return std::max(v, 1.0) + std::min(v, 0.0); });
    check("where", gf::where(gf::lazy(x) > 1, x, 7), [](double v) { return v > 1 ? v : 7; });
}

TEST_CASE("float quotients and square roots are exactly rounded") {
    ref::generator random(3);
    auto a = random.reals({64}, 0, 100).as<float, 1>();
    auto b = random.reals({64}, 0, 100).as<float, 1>();
    a(1) = b(2) = std::numeric_limits<float>::infinity();
    a(3) = b(3) = 1e-40F;
    const auto quotients = gf::eval(gf::lazy(a) / b);
    const auto roots = gf::eval(gf::sqrt(a));
    for (size_t i = 0; i < a.size(); ++i) {
        CHECK(quotients(i) == a(i) / b(i));
        CHECK(roots(i) == std::sqrt(a(i)));
    }
}

TEST_CASE("shape functions") {
    const imat x = gf::reshape(gf::arange(6), 2, -1);
    CHECK_SAME(x, imat{{0, 1, 2}, {3, 4, 5}});
    CHECK_SAME(gf::reshape(gf::transpose<0, 1>(x), 2, 3), imat{{0, 3, 1}, {4, 2, 5}});
    CHECK_SAME(gf::squeeze<0>(gf::slice<1>(gf::unsqueeze<0>(x), -1, 99)), imat{{3, 4, 5}});
    CHECK_SAME(gf::slice(gf::transpose(x, 1, 0), 0, 0, 3, 2), imat{{0, 3}, {2, 5}});
    CHECK_SAME(gf::expand(gf::unsqueeze(gf::select(x, 1, -1), 1), -1, 2), imat{{2, 2}, {5, 5}});
    CHECK_SAME(gf::map([](int64_t a, double b) { return static_cast<double>(a) * b; }, x, vec{1, 0, 0.5}),
               mat{{0, 0, 1}, {3, 0, 2.5}});
    CHECK(SHAPE_ERROR(gf::squeeze<0>(x)) == "squeeze: dimension 0 of [2, 3] has size 2, not 1");
    CHECK(SHAPE_ERROR(gf::reshape(x, 4, -1)) == "reshape: [2, 3] has 6 elements, which do not make shape [4, -1]");
    CHECK(SHAPE_ERROR(gf::expand(x, 4, 3)) == "expand: [2, 3] cannot become [4, 3] (only an extent of 1 may grow)");
    CHECK(INDEX_ERROR(gf::select<0>(x, 2)) == "select: index 2 is out of range for dimension 0 of size 2");
    CHECK(SHAPE_ERROR(gf::lazy(x) + ivec{1, 2}) == "operator+: shapes [2, 3] and [2] do not broadcast");
}

TEMPLATE_TEST_CASE("every element type is gathered and summed", "", bool, std::int8_t, std::uint16_t, std::int32_t,
                   std::uint64_t, std::complex<float>) {
    using T = TestType;
    const tensor<T, 1> x = gf::cast<T>(gf::arange(40) % 2);
    const ivec reversed = 39 - gf::arange(40);
    tensor<T, 1> y = gf::gather<0>(x, reversed);
    CHECK((y(0) == T(1) && y(39) == T(0)));
    gf::scatter_add_<0>(y, reversed, x);
    CHECK((y(0) == T(2) && y(39) == T(0)));
}

TEST_CASE("scattering integers and bool") {
    const tensor<std::int8_t, 1> bytes = {100, 100, -7};
    const ivec index = {0, 0, 1};
    CHECK_SAME(gf::scatter_add<0>(bytes, index, bytes), ivec{44, 93, -7});
    CHECK_SAME(gf::scatter<0>(bytes, index, bytes, gf::reduce::mean), ivec{100, 46, -7});
    CHECK_SAME(gf::scatter<0>(bytes, index, tensor<std::int8_t, 1>{-1, -2, 1}, gf::exclude_self, gf::reduce::mean),
               ivec{-2, 1, -7});
    const tensor<bool, 1> flags = {false, true, true};
    CHECK_SAME(gf::scatter<0>(tensor<bool, 1>{true, true}, index, flags, gf::reduce::multiply), ivec{0, 1});
    CHECK_SAME(gf::segment_reduce<0>(tensor<bool, 1>{false, false, true}, index, 2, gf::reduce::amax), ivec{0, 1});
}

TEST_CASE("a user's reduction gets its operands in index order, self first") {
    const auto append_digits = [](int64_t a, int64_t b) { return std::stoll(std::to_string(a) + std::to_string(b)); };
    const ivec self = {9, 8, 7};
    const ivec index = {1, 0, 1, 1};
    const ivec src = {1, 2, 3, 4};
    CHECK_SAME(gf::scatter<0>(self, index, src, append_digits), ivec{92, 8134, 7});
    CHECK_SAME(gf::scatter<0>(self, index, src, append_digits, gf::exclude_self), ivec{2, 134, 7});
}

TEMPLATE_TEST_CASE("shifts by any count, in any loop", "", std::uint8_t, int, unsigned, int64_t) {
    using result = decltype(+TestType{});
    constexpr int64_t bits = 8 * sizeof(result);
    const tensor<TestType, 1> values = xt::cast<TestType>((xt::arange<int64_t>(75) - 37) * 0x1234567);
    for (const int64_t count : {int64_t{0}, int64_t{3}, bits - 1, bits, int64_t{-1}, int64_t{1} << 32}) {
        INFO(count);
        const bool is_in_range = count >= 0 && count < bits;
        tensor<result, 1> left = values;
        tensor<result, 1> right = values;
        for (result& v : left) v = is_in_range ? static_cast<result>(static_cast<uint64_t>(v) << count) : 0;
        for (result& v : right) v = is_in_range ? v >> count : std::cmp_less(v, 0) ? ~result{} : 0;
        const auto check = [&](const auto& counts) {
            static_assert(std::same_as<typename decltype(gf::lazy(values) << counts)::value_type, result>);
            // Many rows take a fused loop or strips, and one takes a plain loop.
            for (const int64_t rows : {1, 40}) {
                const auto table = gf::expand(values, rows, 75);
                CHECK(same_bits(gf::eval(table << counts), gf::eval(gf::expand(left, rows, 75))));
                CHECK(same_bits(gf::eval(table >> counts), gf::eval(gf::expand(right, rows, 75))));
            }
        };
        check(count);
        check(gf::eval(gf::full(count, 75)));
    }
}

TEST_CASE("codes are unpacked from bytes in one loop, by shifts or by division") {
    const tensor<std::int8_t, 2> packed = xt::cast<std::int8_t>(xt::arange(40 * 77).reshape({40, 77}));
    const auto check = [&](const auto& codes, const auto& of_one, bool is_fused) {
        const auto e = gf::cast<float>(codes) * 0.5F;
        CHECK_SAME(e, ref::map(packed, [&](double v) { return of_one(static_cast<int>(v)) * 0.5; }));
        CHECK(contains(gf::explain(e), "strips") != is_fused);
    };
    const auto q = gf::lazy(packed);
    check(q >> 4 & 15, [](int v) { return v >> 4 & 15; }, true);
    for (const int by : {1, 16, 10, -4}) {
        INFO(by);
        const bool is_fused = by == 1 || by == 16;
        const auto below = [=](int v) { return static_cast<int>(std::floor(static_cast<double>(v) / by)); };
        check(q / by, [=](int v) { return v / by; }, is_fused);
        check(q % by, [=](int v) { return v % by; }, is_fused);
        check(gf::floor_divide(q, by), below, is_fused);
        check(gf::remainder(q, by), [=](int v) { return v - below(v) * by; }, is_fused);
    }
    CHECK_THROWS_AS(gf::eval(gf::cast<float>(q / 0) * 0.5F), std::domain_error);
}
