#pragma once

// Powers, roots and the transcendental functions, as elementwise functions.

#include <cmath>

#include "gatherfuse/core/division.hpp"
#include "gatherfuse/core/transcendental.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {
namespace fn {

/// A function that `Derived::simd` defines. A scalar is one lane of that, so the two cannot disagree. Types that have
/// no batches get `Derived::portable`.
template <class Derived>
struct by_batches : series_function {
    template <class T>
    T operator()(T value) const {
        if constexpr (simd_float<T>)
            return lanes_of(Derived::simd(batch<T>(value)))[0];
        else
            return Derived::portable(value);
    }
};

struct exp : by_batches<exp> {
    static auto portable(auto x) { return std::exp(x); }
    template <simd_float T>
    GATHERFUSE_INLINE static batch<T> simd(const batch<T>& x) {
        return exp_of(x);
    }
};
struct log : by_batches<log> {
    static auto portable(auto x) { return std::log(x); }
    template <simd_float T>
    GATHERFUSE_INLINE static batch<T> simd(const batch<T>& x) {
        return log_of(x);
    }
};
struct sin : by_batches<sin> {
    static auto portable(auto x) { return std::sin(x); }
    template <simd_float T>
    GATHERFUSE_INLINE static batch<T> simd(const batch<T>& x) {
        return wave_of<wave::sine>(x);
    }
};
struct cos : by_batches<cos> {
    static auto portable(auto x) { return std::cos(x); }
    template <simd_float T>
    GATHERFUSE_INLINE static batch<T> simd(const batch<T>& x) {
        return wave_of<wave::cosine>(x);
    }
};
struct tanh : by_batches<tanh> {
    static auto portable(auto x) { return std::tanh(x); }
    template <simd_float T>
    GATHERFUSE_INLINE static batch<T> simd(const batch<T>& x) {
        return tanh_of(x);
    }
};
struct sigmoid : by_batches<sigmoid> {
    template <class T>
    static T portable(T x) {
        return std::real(x) < 0 ? std::exp(x) / (T(1) + std::exp(x)) : T(1) / (T(1) + std::exp(-x));
    }
    template <simd_float T>
    GATHERFUSE_INLINE static batch<T> simd(const batch<T>& x) {
        return sigmoid_of(x);
    }
};

struct sqrt : brief_function {
    template <class T>
    GATHERFUSE_INLINE T operator()(T value) const {
        return std::sqrt(value);
    }
    template <simd_float T>
    GATHERFUSE_INLINE static batch<T> simd(const batch<T>& values) {
        return exact_root(values);
    }
};
struct rsqrt : brief_function {
    template <class T>
    GATHERFUSE_INLINE T operator()(T value) const {
        return T(1) / std::sqrt(value);
    }
    template <simd_float T>
    GATHERFUSE_INLINE static batch<T> simd(const batch<T>& values) {
        return exact_quotient(batch<T>(1), exact_root(values));
    }
};

#if (defined(__AVX2__) && defined(__FMA__)) || defined(__AVX512F__) || defined(__aarch64__)
inline constexpr bool multiplies_and_adds_exactly = true;
#else
inline constexpr bool multiplies_and_adds_exactly = false;
#endif

/// Small whole exponents are multiplied out.
struct pow : brief_function, observable_function {
    template <class T>
    T operator()(T base, T exponent) const {
        if (exponent == T(2)) return multiplies{}(base, base);
        if constexpr (simd_float<T>)
            if (is_small_and_whole(exponent))
                return lanes_of(whole_power(batch<T>(base), static_cast<int>(exponent)))[0];
        if constexpr (std::integral<T>)
            return of_integers(base, exponent);
        else
            return std::pow(base, exponent);
    }

    template <simd_float T>
    GATHERFUSE_INLINE static batch<T> simd(const batch<T>& base, const batch<T>& exponent) {
        if (xsimd::all((exponent == batch<T>(2)) | (exponent == batch<T>(3)))) return fused_simd(base, exponent);
        return any_power(base, exponent);
    }

    /// Fused loops take only squares and cubes. Other powers are work enough to hide the cost of strips.
    static bool fuses_with(double exponent) { return exponent == 2 || exponent == 3; }

    /// It has no branch and no call, either of which would halve a fused loop's speed.
    template <simd_float T>
    GATHERFUSE_INLINE static batch<T> fused_simd(const batch<T>& base, const batch<T>& exponent) {
        const batch<T> square = rounded(base * base);
        return select_lanes(exponent == batch<T>(2), square, rounded(square * base));
    }

    template <simd_float T>
    GATHERFUSE_INLINE static T fused_scalar(T base, T exponent) {
        const T square = multiplies{}(base, base);
        if (exponent < T(3)) [[likely]]
            return square;
        return multiplies{}(square, base);
    }

private:
    template <class T>
    static bool is_small_and_whole(T exponent) {
        if (exponent == 3) return true;
        return multiplies_and_adds_exactly && exponent != 0 &&
               std::abs(exponent) <= tuning::largest_multiplied_exponent && exponent == std::floor(exponent);
    }

    template <class T>
    [[gnu::noinline]] static batch<T> any_power(const batch<T> base, const batch<T> exponent) {
        const lanes<T> exponents = lanes_of(exponent);
        if (xsimd::all(exponent == batch<T>(exponents[0])) && is_small_and_whole(exponents[0]))
            return whole_power(base, static_cast<int>(exponents[0]));
        lanes<T> values = lanes_of(base);
        for (size_t lane = 0; lane < values.size(); ++lane) values[lane] = pow{}(values[lane], exponents[lane]);
        return batch<T>::load_unaligned(values.data());
    }

    /// Each product carries its rounding error along, since squaring would double it at every step.
    template <class T>
    [[gnu::noinline]] static batch<T> whole_power(const batch<T> base, int exponent) {
        using limits = std::numeric_limits<T>;
        if (exponent == 3) return fused_simd(base, batch<T>(3));
        const auto count = static_cast<unsigned>(std::abs(exponent));
        batch<T> power = base;
        batch<T> error(0);
        const auto multiply = [&](const batch<T> factor, const batch<T> error_factor) GATHERFUSE_INLINE_LAMBDA {
            const batch<T> product = rounded(power * factor);
            error = multiply_add(error, error_factor, multiply_add(power, factor, -product));
            power = product;
        };
        for (unsigned bit = std::bit_floor(count) / 2; bit != 0; bit /= 2) {
            multiply(power, power + power);
            if ((count & bit) != 0) multiply(base, base);
        }
        const auto is_zero = base == batch<T>(0);
        power = xsimd::select(is_zero, power, power + error);
        const batch<T> result = exponent < 0 ? exact_quotient(batch<T>(1), power) : power;
        // Near the ends of the range the error is not exact.
        const auto sure = is_zero | ((xsimd::abs(power) > batch<T>(limits::min() / limits::epsilon())) &
                                     (xsimd::abs(power) < batch<T>(limits::max() / 8)));
        if (xsimd::all(sure)) [[likely]]
            return result;
        lanes<T> values = lanes_of(xsimd::select(sure, result, base));
        const lanes<T> kept = lanes_of(ones_where<T>(sure));
        for (size_t lane = 0; lane < values.size(); ++lane)
            if (kept[lane] == 0) values[lane] = std::pow(values[lane], static_cast<T>(exponent));
        return batch<T>::load_unaligned(values.data());
    }

    template <class T>
    static T of_integers(T base, T exponent) {
        T result = 1;
        for (T rest = exponent; rest != 0; rest /= 2) {
            if (rest % 2 != 0) result = multiplies{}(result, base);
            if (std::cmp_less(widen(exponent), 0) && base != 1 && !is_minus_one(base)) return divides{}(T{}, base);
            base = multiplies{}(base, base);
        }
        return result;
    }
};

}  // namespace fn
}  // namespace gf::inline GATHERFUSE_BUILD::detail
