#pragma once

// exp, log, tanh, sigmoid, sin and cos of a batch. xsimd has these too, but its versions lose the ends of the range,
// and some let one lane's value depend on its neighbours. Here each lane is right over the whole range, and every
// product is either fused explicitly or `rounded`, so the bits do not depend on the code around the call.
//
// Each function reduces its argument to a short interval, and sums a Taylor series there.

#include <bit>
#include <limits>
#include <numbers>

#include "gatherfuse/core/simd.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// A constant is split into parts that end in zero bits, so that a whole number times any but the last is exact.
/// Each series stops where the next term is below a tenth of a unit in the last place.
template <class T>
struct float_format;

template <>
struct float_format<float> {
    using word = std::uint32_t;
    static constexpr std::array<float, 2> ln2{0x1.62ep-1F, 0x1.0bfbe8p-15F};
    static constexpr std::array<float, 4> half_pi{0x1.92p0F, 0x1.fap-12F, 0x1.54p-20F, 0x1.10b462p-30F};
    static constexpr float largest_angle = 0x1p16F;
    /// exp is 0 below minus this, and infinite above it.
    static constexpr float exp_limit = 110;
    static constexpr size_t exp_terms = 6, tanh_terms = 8, log_terms = 4, wave_terms = 5;
};

template <>
struct float_format<double> {
    using word = uint64_t;
    static constexpr std::array<double, 2> ln2{0x1.62e42feep-1, 0x1.a39ef35793c76p-33};
    static constexpr std::array<double, 4> half_pi{0x1.921fp0, 0x1.6a88p-17, 0x1.0b46p-34, 0x1.1a62633145c07p-54};
    static constexpr double largest_angle = 0x1p32;
    static constexpr double exp_limit = 760;
    static constexpr size_t exp_terms = 12, tanh_terms = 15, log_terms = 10, wave_terms = 8;
};

template <class T>
using word_t = typename float_format<T>::word;

template <class T>
inline constexpr word_t<T> sign_bit = word_t<T>{1} << (8 * sizeof(T) - 1);
template <class T>
inline constexpr int fraction_bits = std::numeric_limits<T>::digits - 1;
template <class T>
inline constexpr int exponent_bias = std::numeric_limits<T>::max_exponent - 1;

template <class T>
GATHERFUSE_INLINE batch<word_t<T>> bits_of(const batch<T>& values) {
    return decltype(batch<word_t<T>>::data)(values.data);
}

template <class T>
GATHERFUSE_INLINE batch<T> from_bits(const batch<word_t<T>>& bits) {
    return decltype(batch<T>::data)(bits.data);
}

/// Only the sign bit of each lane.
template <class T>
GATHERFUSE_INLINE batch<T> sign_of(const batch<T>& values) {
    return from_bits<T>(bits_of(values) & batch<word_t<T>>(sign_bit<T>));
}

/// Added to a small whole number, it leaves that number in the lowest bits of the sum.
template <class T>
inline constexpr T integer_anchor = T{3} * static_cast<T>(word_t<T>{1} << (fraction_bits<T> - 1));

/// Whether `multiply_add` is known to round only once.
#if defined(__AVX512F__) || (defined(__AVX2__) && defined(__FMA__)) || defined(__aarch64__)
inline constexpr bool multiplies_and_adds_at_once = true;
#else
inline constexpr bool multiplies_and_adds_at_once = false;
#endif

template <class T>
GATHERFUSE_INLINE batch<T> multiply_add(const batch<T>& a, const batch<T>& b, const batch<T>& c) {
    // xsimd 8's own rounds twice on some processors that could do better.
#if defined(__AVX512F__)
    if constexpr (sizeof(T) == 4)
        return rounded(batch<T>(_mm512_fmadd_ps(a.data, b.data, c.data)));
    else
        return rounded(batch<T>(_mm512_fmadd_pd(a.data, b.data, c.data)));
#elif defined(__AVX2__) && defined(__FMA__)
    if constexpr (sizeof(T) == 4)
        return rounded(batch<T>(_mm256_fmadd_ps(a.data, b.data, c.data)));
    else
        return rounded(batch<T>(_mm256_fmadd_pd(a.data, b.data, c.data)));
#elif defined(__aarch64__)
    if constexpr (sizeof(T) == 4)
        return rounded(batch<T>(vfmaq_f32(c.data, a.data, b.data)));
    else
        return rounded(batch<T>(vfmaq_f64(c.data, a.data, b.data)));
#else
    return rounded(xsimd::fma(a, b, c));
#endif
}

/// The whole number nearest to `x * factor`, in any rounding mode.
template <class T>
GATHERFUSE_INLINE batch<T> nearest_multiple(const batch<T>& x, T factor) {
    return xsimd::floor(multiply_add(x, batch<T>(factor), batch<T>(T{0.5})));
}

/// `x` less `count` times the constant that has these `parts`.
template <class T, size_t N>
GATHERFUSE_INLINE batch<T> less_multiple(batch<T> x, const batch<T>& count, const std::array<T, N>& parts) {
    unrolled<N>([&](size_t i) GATHERFUSE_INLINE_LAMBDA { x = multiply_add(count, batch<T>(-parts[i]), x); });
    return x;
}

/// `coefficients[0] + coefficients[1] * x + ...`
template <class T, size_t N>
GATHERFUSE_INLINE batch<T> polynomial(const batch<T>& x, const std::array<T, N>& coefficients) {
    batch<T> sum(coefficients[N - 1]);
    unrolled<N - 1>([&](size_t i)
                        GATHERFUSE_INLINE_LAMBDA { sum = multiply_add(sum, x, batch<T>(coefficients[N - 2 - i])); });
    return sum;
}

/// `sign / first!`, `sign^2 / (first + step)!`, and so on.
template <class T, size_t N>
consteval std::array<T, N> inverse_factorials(int first, int step, int sign) {
    std::array<T, N> terms{};
    double factorial = 1;
    int next = 1;
    for (T& term : terms) {
        for (factorial *= sign; next <= first; ++next) factorial *= next;
        term = static_cast<T>(1 / factorial);
        first += step;
    }
    return terms;
}

/// 2 to a whole power that gives a normal number.
template <class T>
GATHERFUSE_INLINE batch<T> power_of_two(const batch<T>& exponent) {
    return from_bits<T>(bits_of(exponent + batch<T>(integer_anchor<T> + exponent_bias<T>)) << fraction_bits<T>);
}

/// `exp(x) / 2^exponent - 1`, for an exponent that makes it small.
template <size_t Terms, class T>
GATHERFUSE_INLINE batch<T> exp_excess(const batch<T>& x, const batch<T>& exponent) {
    constexpr auto series = inverse_factorials<T, Terms>(2, 1, 1);
    const batch<T> rest = less_multiple(x, exponent, float_format<T>::ln2);
    return multiply_add(rounded(rest * rest), polynomial(rest, series), rest);
}

/// Lanes whose result is 0, as masked scores' are, are kept out of the arithmetic: underflowing is slow.
template <class T>
GATHERFUSE_INLINE batch<T> exp_of(const batch<T> x) {
    const batch<T> limit(float_format<T>::exp_limit);
#ifdef __AVX512F__
    // This comparison holds for a NaN, and this minimum gives it.
    const auto counts = [&]() GATHERFUSE_INLINE_LAMBDA {
        if constexpr (sizeof(T) == 4)
            return _mm512_cmp_ps_mask(x.data, (-limit).data, _CMP_NLT_UQ);
        else
            return _mm512_cmp_pd_mask(x.data, (-limit).data, _CMP_NLT_UQ);
    }();
    batch<T> bounded;
    if constexpr (sizeof(T) == 4)
        bounded = _mm512_maskz_min_ps(counts, limit.data, x.data);
    else
        bounded = _mm512_maskz_min_pd(counts, limit.data, x.data);
#else
    // All ones in the lanes that count, which a NaN does.
    const batch<word_t<T>> counts = decltype(bits_of(x).data)(~(x.data < (-limit).data));
    const batch<T> bounded = from_bits<T>(bits_of(first_if_beyond<false>(limit, x)) & counts);
#endif
    const batch<T> exponent = nearest_multiple(bounded, std::numbers::log2e_v<T>);
    const batch<T> excess = exp_excess<float_format<T>::exp_terms>(bounded, exponent);
#ifdef __AVX512F__
    const batch<T> fraction = rounded(excess + batch<T>(1));
    if constexpr (sizeof(T) == 4)
        return _mm512_maskz_scalef_ps(counts, fraction.data, exponent.data);
    else
        return _mm512_maskz_scalef_pd(counts, fraction.data, exponent.data);
#else
    // Scaled in two steps, since the power alone may be out of range where the result is not. The lowest bits
    // of `both` are the sum of the two factors' biased exponents.
    const auto both = bits_of(exponent + batch<T>(integer_anchor<T> + 2 * exponent_bias<T>));
    const auto half = both >> 1;
    const batch<T> first = from_bits<T>(half << fraction_bits<T>);
    return rounded(multiply_add(excess, first, first) * from_bits<T>((both - half) << fraction_bits<T> & counts));
#endif
}

/// exp of numbers up to 0, for a sum that also has a term of 1. That absorbs whatever would underflow, so such a lane
/// may give any tiny value.
template <class T>
GATHERFUSE_INLINE batch<T> exp_for_sum(const batch<T> x) {
    constexpr T lowest = std::numbers::ln2_v<T> * T{3 - exponent_bias<T>};
    const batch<T> bounded = first_if_beyond<true>(x, batch<T>(lowest));
    const batch<T> exponent = nearest_multiple(bounded, std::numbers::log2e_v<T>);
    const batch<T> power = power_of_two(exponent);
    return multiply_add(exp_excess<float_format<T>::exp_terms>(bounded, exponent), power, power);
}

template <class T>
inline batch<T> sigmoid_of(const batch<T> x) {
    const batch<T> one(1);
    const batch<T> decay = exp_of(-xsimd::abs(x));
    return exact_quotient(xsimd::select(x < batch<T>(0), decay, one), one + decay);
}

/// `t / (t + 2)`, where `t` is exp(2 |x|) - 1.
template <class T>
GATHERFUSE_INLINE batch<T> tanh_of(const batch<T> x) {
    const batch<T> saturated(20);  // tanh rounds to 1 from here on
    const batch<T> size = xsimd::select(xsimd::abs(x) > saturated, saturated, xsimd::abs(x));
    // Rounding the exponent down takes a longer series, but keeps both terms of `t` positive, so that nothing cancels.
    const batch<T> exponent = xsimd::floor(rounded(size * batch<T>(2 * std::numbers::log2e_v<T>)));
    const batch<T> excess = exp_excess<float_format<T>::tanh_terms>(rounded(size + size), exponent);
    const batch<T> scale = power_of_two(exponent);
    const batch<T> growth = multiply_add(excess, scale, rounded(scale - batch<T>(1)));
    return exact_quotient(growth, growth + batch<T>(2)) | sign_of(x);
}

/// With `x = 2^exponent * (1 + f)` and `s = f / (2 + f)`, log(1 + f) is `2 s + 2 s^3 / 3 + 2 s^5 / 5 + ...`
template <class T>
inline batch<T> log_of(const batch<T> x) {
    using limits = std::numeric_limits<T>;
    using words = batch<word_t<T>>;
    constexpr auto series = [] {
        std::array<T, float_format<T>::log_terms> terms{};
        for (size_t i = 0; i < terms.size(); ++i) terms[i] = T{2} / static_cast<T>(2 * i + 3);
        return terms;
    }();
    constexpr auto lowest_mantissa = std::bit_cast<word_t<T>>(std::numbers::sqrt2_v<T> / 2);
    constexpr word_t<T> exponent_unit = word_t<T>{1} << fraction_bits<T>;

    const auto subnormal = x < batch<T>(limits::min());
    const batch<T> normal = xsimd::select(subnormal, x * batch<T>(static_cast<T>(exponent_unit)), x);
    // The shift makes the exponent step at sqrt(2), and so keeps 1 + f between sqrt(1/2) and sqrt(2).
    const words shifted = bits_of(normal) + words(std::bit_cast<word_t<T>>(T{1}) - lowest_mantissa);
    const batch<T> f =
        rounded(from_bits<T>((shifted & words(exponent_unit - 1)) + words(lowest_mantissa)) - batch<T>(1));
    const batch<T> bias(integer_anchor<T> + exponent_bias<T>);
    const batch<T> exponent =
        rounded(from_bits<T>((shifted >> fraction_bits<T>) | bits_of(batch<T>(integer_anchor<T>))) -
                xsimd::select(subnormal, bias + batch<T>(T{fraction_bits<T>}), bias));

    const batch<T> s = exact_quotient(f, f + batch<T>(2));
    const batch<T> square = rounded(s * s);
    // 2 s is written as f - s f, so that the leading term is exact.
    batch<T> result = multiply_add(s, multiply_add(square, polynomial(square, series), -f), f);
    result = multiply_add(exponent, batch<T>(float_format<T>::ln2[1]), result);
    result = multiply_add(exponent, batch<T>(float_format<T>::ln2[0]), result);

    const batch<T> not_positive =
        xsimd::select(x == batch<T>(0), from_bits<T>(words(~(exponent_unit - 1))), batch<T>(limits::quiet_NaN()));
    return xsimd::select(x > batch<T>(0), xsimd::select(x > batch<T>(limits::max()), x, result), not_positive);
}

enum class wave : std::uint8_t { sine, cosine };

/// `values`, but from `<cmath>` in each lane where `replaced` is not 0.
template <wave Wave, class T, size_t N>
[[gnu::noinline]] batch<T> with_exact_waves(std::array<T, N> values, const std::array<T, N>& angles,
                                            const std::array<T, N>& replaced) {
    for (size_t lane = 0; lane < N; ++lane)
        if (replaced[lane] != 0) values[lane] = Wave == wave::sine ? std::sin(angles[lane]) : std::cos(angles[lane]);
    return batch<T>::load_unaligned(values.data());
}

template <wave Wave, class T>
inline batch<T> wave_of(const batch<T> x) {
    using format = float_format<T>;
    constexpr auto sine_series = inverse_factorials<T, format::wave_terms>(3, 2, -1);
    constexpr auto cosine_series = inverse_factorials<T, format::wave_terms>(2, 2, -1);
    const batch<T> angle = xsimd::abs(x);
    const batch<T> quarters = nearest_multiple(angle, 2 * std::numbers::inv_pi_v<T>);
    const batch<T> rest = less_multiple(angle, quarters, format::half_pi);
    const batch<T> square = rounded(rest * rest);
    const batch<T> sine = multiply_add(rounded(rest * square), polynomial(square, sine_series), rest);
    const batch<T> cosine = multiply_add(square, polynomial(square, cosine_series), batch<T>(1));

    // A cosine is a sine one quarter turn on. Odd quarters take the other series, and the last two change sign.
    const auto quarter = bits_of(quarters + batch<T>(integer_anchor<T> + (Wave == wave::cosine ? 1 : 0)));
    const auto odd = from_bits<T>(quarter << int{8 * sizeof(T) - 1} | bits_of(batch<T>(1))) < batch<T>(0);
    batch<T> result = xsimd::select(odd, cosine, sine) ^ sign_of(from_bits<T>(quarter << int{8 * sizeof(T) - 2}));
    if constexpr (Wave == wave::sine) result = result ^ sign_of(x);

    // Huge angles, and those within rounding of a quarter turn, need more bits of pi than we keep.
    const auto unsure = (angle > batch<T>(format::largest_angle)) |
                        (xsimd::abs(rest) < angle * batch<T>(std::numeric_limits<T>::epsilon()));
    if (xsimd::any(unsure)) [[unlikely]]
        return with_exact_waves<Wave>(lanes_of(result), lanes_of(x), lanes_of(ones_where<T>(unsure)));
    return result;
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
