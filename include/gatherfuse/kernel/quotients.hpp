#pragma once

// Processors divide integers one at a time, and slowly. A strip whose divisors are all positive takes shifts or
// floating-point arithmetic instead.

#include "gatherfuse/core/division.hpp"
#include "gatherfuse/kernel/kernel.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

template <class Function, class T>
concept divides_integers = integer<T> && requires(const fn::division<T>& parts) { Function::of(parts); };

/// The fused form of a division of 32-bit integers, such as unpacks the codes in a byte.
template <class Function>
struct by_constant_power_of_two {
    static bool fuses_with(std::int32_t divisor) { return fn::is_power_of_two(divisor); }

    template <class T>
    GATHERFUSE_INLINE static batch<T> fused_simd(const batch<T>& dividends, const batch<T>& divisors) {
        using words = vector_t<T, batch<T>::size>;
        return decltype(dividends.data)(
            Function::of(fn::by_power_of_two(words(dividends.data), words(divisors.data)[0])));
    }
};

template <class Function, integer T>
GATHERFUSE_INLINE void divide_by_power_of_two(T* out, int64_t count, const T* dividends, T divisor) {
    for_each_independent({0, count}, [&](int64_t j) GATHERFUSE_INLINE_LAMBDA {
        out[j] = Function::of(fn::by_power_of_two(dividends[j], divisor));
    });
}

/// A `double` must hold the dividends with room to spare, and so must a `Whole`, through which they are converted.
/// `ratio(x, j)` is `x` over divisor `j`, nearly.
template <class Function, integer Whole, integer T>
GATHERFUSE_INLINE void divide_as_doubles(T* out, int64_t count, const T* dividends, const T* divisors,
                                         const auto& ratio) {
    for_each_independent({0, count}, [&](int64_t j) GATHERFUSE_INLINE_LAMBDA {
        // The half keeps the exact quotient further from any whole number than rounding can move it.
        const auto dividend = static_cast<double>(static_cast<Whole>(dividends[j]));
        const auto quotient = static_cast<T>(static_cast<Whole>(ratio(dividend + std::copysign(0.5, dividend), j)));
        const T divisor = divisors[j];
        out[j] = Function::of(fn::division<T>{quotient, static_cast<T>(dividends[j] - quotient * divisor), divisor});
    });
}

/// Gives false, having written nothing, if the values allow neither.
template <class Function, integer T>
GATHERFUSE_INLINE bool divided_in_batches(T* out, int64_t count, const T* dividends, const T* divisors) {
    constexpr bool is_long = sizeof(T) == sizeof(int64_t);
    using bits = std::make_unsigned_t<T>;
    if (count < tuning::strip_alignment) return false;
    const T first = divisors[0];
    bits differences = 0;
    // Long values need small dividends and one divisor, and others only positive divisors.
    bits magnitudes = 0;
    bits below_one = 0;
    for_each_independent<4 * tuning::strip_alignment>({0, count}, [&](int64_t j) GATHERFUSE_INLINE_LAMBDA {
        differences |= static_cast<bits>(divisors[j] ^ first);
        if constexpr (is_long)
            magnitudes |= static_cast<bits>(std::cmp_less(dividends[j], 0) ? ~dividends[j] : dividends[j]);
        else
            below_one |= static_cast<bits>(divisors[j] < 1);
    });
    if (first < 1) return false;
    if (differences == 0 && fn::is_power_of_two(first))
        return divide_by_power_of_two<Function>(out, count, dividends, first), true;
    if (below_one != 0 || uint64_t{magnitudes} >> 47U != 0) return false;
    if (differences == 0) {
        const auto ratio = [inverse = 1 / static_cast<double>(first)](double x, int64_t /*j*/)
                               GATHERFUSE_INLINE_LAMBDA { return x * inverse; };
        // Only AVX-512 converts batches of 64-bit integers.
        if constexpr (is_long && !tuning::has_avx512)
            if (magnitudes < uint64_t{1} << 30U)
                return divide_as_doubles<Function, std::int32_t>(out, count, dividends, divisors, ratio), true;
        divide_as_doubles<Function, T>(out, count, dividends, divisors, ratio);
    } else if constexpr (!is_long) {
        divide_as_doubles<Function, T>(out, count, dividends, divisors,
                                       [=](double x, int64_t j)
                                           GATHERFUSE_INLINE_LAMBDA { return x / static_cast<double>(divisors[j]); });
    }
    return differences == 0 || !is_long;
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
