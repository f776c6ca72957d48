// Each elementwise function, on a sweep of every exponent: near <cmath>, and the same bits from every loop.

#include <bit>
#include <random>

#include "support/reference.hpp"

namespace {

template <class T>
using word = std::conditional_t<sizeof(T) == 4, std::int32_t, int64_t>;

/// How many representable numbers apart two values are. Zeros of different sign count as far apart.
template <class T>
long double ulps(T a, T b) {
    if (std::isnan(a) || std::isnan(b)) return std::isnan(a) && std::isnan(b) ? 0 : 1e9L;
    if (std::signbit(a) != std::signbit(b) || std::isinf(a) != std::isinf(b)) return 1e9L;
    return static_cast<long double>(std::abs(std::bit_cast<word<T>>(a) - std::bit_cast<word<T>>(b)));
}

/// Shuffled, so that each batch mixes ordinary values with extreme ones.
template <class T>
tensor<T, 1> sweep() {
    using limits = std::numeric_limits<T>;
    std::mt19937_64 bits(1);
    const auto fraction = [&] { return static_cast<T>(static_cast<double>(bits() >> 11U) * 0x1p-53); };
    std::vector<T> sizes = {0, limits::infinity(), limits::quiet_NaN(), limits::max(), limits::denorm_min()};
    for (int exponent = limits::min_exponent - limits::digits; exponent < limits::max_exponent; ++exponent)
        for (int i = 0; i < (std::abs(exponent) < 11 ? 500 : 8); ++i)
            sizes.push_back(std::ldexp(i == 0 ? 1 : 1 + fraction(), exponent));
    // Around where exp overflows and underflows, and around multiples of a quarter turn.
    for (const T edge : {std::log(limits::max()), -std::log(limits::min()), -std::log(limits::denorm_min())})
        sizes.insert(sizes.end(), {std::nextafter(edge, T{0}), edge, edge - T{0.2F}, edge + T{0.2F}});
    for (int quarter = 1; quarter < 100'000; quarter += 1 + quarter / 50)
        sizes.push_back(static_cast<T>(quarter * std::numbers::pi / 2));
    auto values = tensor<T, 1>::from_shape({2 * sizes.size()});
    for (size_t i = 0; i < values.size(); ++i) values(i) = i % 2 == 0 ? sizes[i / 2] : -sizes[i / 2];
    std::shuffle(values.storage().begin(), values.storage().end(), bits);
    return values;
}

template <class T, class Function, class Exact>
void check_function(const char* name, const Function& function, const Exact& exact, long double allowed = 4) {
    static const tensor<T, 1> x = sweep<T>();
    const auto size = static_cast<int64_t>(x.size());
    const tensor<T, 1> forwards = function(gf::view(x.data(), {size}, {1}));
    // A step of -1 takes the scalar loop.
    const tensor<T, 1> backwards = function(gf::view(x.data() + size - 1, {size}, {-1}));
    size_t worst = 0;
    int64_t differing = 0;
    for (size_t i = 0; i < x.size(); ++i) {
        if (ulps(forwards(i), exact(x(i))) > ulps(forwards(worst), exact(x(worst)))) worst = i;
        differing += ulps(forwards(i), backwards(x.size() - 1 - i)) > 0 ? 1 : 0;
    }
    INFO(name << " of " << std::hexfloat << x(worst) << " is " << forwards(worst) << ", for " << exact(x(worst)));
    CHECK(ulps(forwards(worst), exact(x(worst))) <= allowed);
    CHECK(differing == 0);
}

}  // namespace

#define CHECK_FUNCTION(ours, exact, ...) \
    check_function<T>(#ours, [](const auto& x) { return ours; }, [](T x) { return static_cast<T>(exact); }, __VA_ARGS__)

TEMPLATE_TEST_CASE("functions are right over their whole range, in every loop", "", float, double) {
    using T = TestType;
    CHECK_FUNCTION(gf::exp(x), std::exp(x), 4);
    CHECK_FUNCTION(gf::log(x), std::log(x), 4);
    CHECK_FUNCTION(gf::sin(x), std::sin(x), 4);
    CHECK_FUNCTION(gf::cos(x), std::cos(x), 4);
    CHECK_FUNCTION(gf::tanh(x), std::tanh(x), 4);
    CHECK_FUNCTION(gf::sigmoid(x), 1 / (1 + std::exp(-static_cast<long double>(x))), 4);
    CHECK_FUNCTION(gf::rsqrt(x), 1 / std::sqrt(static_cast<long double>(x)), 1);
    CHECK_FUNCTION(gf::sqrt(x), std::sqrt(x), 0);
    CHECK_FUNCTION(gf::floor(x), std::floor(x), 0);
    CHECK_FUNCTION(-gf::abs(x), -std::abs(x), 0);
    CHECK_FUNCTION(gf::pow(x, gf::floor(x)), std::pow(x, std::floor(x)), 2);
    CHECK_FUNCTION(gf::pow(x, gf::floor(x) / 2), std::pow(x, std::floor(x) / 2), 2);
    for (const T exponent : {-64.F, -6.F, -2.F,   -1.F,  0.F,   1.F,   3.F,  4.F,   7.F,  12.F,
                             63.F,  65.F, -63.5F, -2.5F, -1.5F, -0.5F, 0.5F, 0.75F, 1.5F, 7.5F}) {
        INFO("exponent " << exponent);
        check_function<T>(
            "pow", [&](const auto& x) { return gf::pow(x, exponent); }, [&](T x) { return std::pow(x, exponent); }, 2);
    }
    CHECK_FUNCTION(gf::clip(gf::relu(x), -1, 2), std::clamp<T>(x < 0 ? 0 : x, -1, 2), 0);
    CHECK_FUNCTION(gf::leaky_relu(x, 0.25), x > 0 ? x : x / 4, 0);
}

TEMPLATE_TEST_CASE("a product is rounded before it is added", "", float, double) {
    using T = TestType;
    const auto product = [](T x) {
        const volatile T stored = x * 3;
        return T{stored};
    };
    check_function<T>(
        "x * 3 - floor(x * 3)", [](const auto& x) { return x * 3 - gf::floor(x * 3); },
        [&](T x) { return product(x) - std::floor(product(x)); }, 0);
}

TEMPLATE_TEST_CASE("floating remainders have the bits of fmod in every lane", "", float, double) {
    using T = TestType;
    ref::generator random(83);
    auto a = random.reals({4000}, -50, 50).as<T, 1>();
    auto b = random.reals({4000}, -3, 3).as<T, 1>();
    // Whole multiples and their neighbours; quotients on either side of the largest that is quick; and the oddities.
    for (int64_t i = 0; i < 2000; ++i) {
        a(i) = b(i) * (i < 1500 ? static_cast<T>(i % 100 - 50) : std::ldexp(T(1.37), static_cast<int>(i - 1500) / 8));
        if (i % 3 != 0) a(i) = std::nextafter(a(i), static_cast<T>(i % 3 == 1 ? inf : -inf));
    }
    const std::array<double, 6> odd{0, -0.0, inf, -inf, nan_value, std::numeric_limits<T>::denorm_min()};
    for (size_t i = 0; i < odd.size(); ++i) a(2000 + 100 * i) = b(3000 + 100 * i) = static_cast<T>(odd[i]);
    const tensor<T, 1> rests = gf::lazy(a) % b;
    const tensor<T, 1> remainders = gf::remainder(a, b);
    const tensor<T, 1> quotients = gf::floor_divide(a, b);
    const auto differ = [](T x, T y) {
        return !std::isnan(x) || !std::isnan(y) ? x != y || std::signbit(x) != std::signbit(y) : false;
    };
    int64_t wrong = 0;
    for (int64_t i = 0; i < 4000; ++i)
        wrong += differ(rests(i), std::fmod(a(i), b(i))) || differ(remainders(i), gf::remainder(a, b)(i)) ||
                 differ(quotients(i), gf::floor_divide(a, b)(i));
    CHECK(wrong == 0);
}

TEST_CASE("a function given to map runs once for each element, whatever is left of a batch") {
    for (const int64_t count : {257, 272, 5000}) {
        const thread_count use(1);
        const auto x = ref::generator(84).values({count}).as<float, 1>();
        int64_t calls = 0;
        const auto halve_if_set = [&](float value, bool flag) { return ++calls, flag ? value / 2 : value; };
        CHECK_SAME(gf::map(halve_if_set, x, gf::lazy(x) > 0), ref::map(x, [](double v) { return v > 0 ? v / 2 : v; }));
        CHECK(calls == count);
    }
}
