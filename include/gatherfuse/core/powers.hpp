#pragma once

// `pow`, as an elementwise function.

#include <cmath>

#include "gatherfuse/core/division.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {
namespace fn {

#if (defined(__AVX2__) && defined(__FMA__)) || defined(__AVX512F__) || defined(__aarch64__)
inline constexpr bool multiplies_and_adds_exactly = true;
#else
inline constexpr bool multiplies_and_adds_exactly = false;
#endif

/// Small whole exponents are multiplied out, and a square root gives a further half.
struct pow : brief_function, observable_function {
    template <class T>
    T operator()(T base, T exponent) const {
        if (exponent == T(2)) return multiplies{}(base, base);
        if constexpr (simd_float<T>)
            if (is_multiplied_out(exponent)) return lanes_of(power_apart(batch<T>(base), exponent))[0];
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

    template <class T>
    static bool is_multiplied_out(T exponent) {
        if (exponent == 3) return true;
        return multiplies_and_adds_exactly && exponent != 0 &&
               std::abs(exponent) <= tuning::largest_multiplied_exponent && 2 * exponent == std::floor(2 * exponent);
    }

    /// For an exponent that `is_multiplied_out`, but does not fuse. Each product carries its rounding error along,
    /// since squaring would double it at every step.
    template <simd_float T>
    GATHERFUSE_INLINE static batch<T> multiplied_out(const batch<T>& base, T exponent) {
        using limits = std::numeric_limits<T>;
        const auto count = static_cast<unsigned>(std::abs(exponent));
        batch<T> power = count == 0 ? batch<T>(1) : base;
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
        if (static_cast<T>(count) == std::abs(exponent)) {
            power = xsimd::select(is_zero, power, power + error);
        } else {
            // The root of -0 is -0, but no such power of it has a sign.
            const batch<T> root = exact_root(base);
            power = xsimd::abs(multiply_add(power, root, rounded(error * root)));
        }
        const batch<T> result = exponent < 0 ? exact_quotient(batch<T>(1), power) : power;
        // Near the ends of the range the error is not exact.
        const auto sure = is_zero | ((xsimd::abs(power) > batch<T>(limits::min() / limits::epsilon())) &
                                     (xsimd::abs(power) < batch<T>(limits::max() / 8)));
        if (xsimd::all(sure)) [[likely]]
            return result;
        return with_doubts_settled(xsimd::select(sure, result, base), ones_where<T>(sure), exponent);
    }

private:
    template <class T>
    [[gnu::noinline]] static batch<T> any_power(const batch<T> base, const batch<T> exponent) {
        const lanes<T> exponents = lanes_of(exponent);
        if (xsimd::all(exponent == batch<T>(exponents[0])) && is_multiplied_out(exponents[0]))
            return power_apart(base, exponents[0]);
        lanes<T> values = lanes_of(base);
        for (size_t lane = 0; lane < values.size(); ++lane) values[lane] = pow{}(values[lane], exponents[lane]);
        return batch<T>::load_unaligned(values.data());
    }

    template <class T>
    [[gnu::noinline]] static batch<T> power_apart(const batch<T> base, T exponent) {
        return exponent == 3 ? fused_simd(base, batch<T>(3)) : multiplied_out(base, exponent);
    }

    /// The lanes that are not `sure` still hold their bases.
    template <class T>
    [[gnu::noinline, gnu::cold]] static batch<T> with_doubts_settled(const batch<T> mixed, const batch<T> sure,
                                                                     T exponent) {
        lanes<T> values = lanes_of(mixed);
        const lanes<T> kept = lanes_of(sure);
        for (size_t lane = 0; lane < values.size(); ++lane)
            if (kept[lane] == 0) values[lane] = std::pow(values[lane], exponent);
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
