#pragma once

// Processors divide integers one at a time, and slowly. A strip whose divisors are all positive takes shifts or
// floating-point arithmetic instead.

#include "gatherfuse/core/division.hpp"
#include "gatherfuse/kernel/kernel.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

template <class Function, class T>
concept divides_integers = integer<T> && requires(const fn::division<T>& parts) { Function::of(parts); };

template <class Function, integer T>
GATHERFUSE_INLINE void divide_by_power_of_two(T* out, int64_t count, const T* dividends, T divisor) {
    const int shift = std::countr_zero(static_cast<std::make_unsigned_t<T>>(divisor));
    for_each_independent({0, count}, [&](int64_t j) GATHERFUSE_INLINE_LAMBDA {
        const T dividend = dividends[j];
        // A shift rounds down, so a negative dividend is first moved towards 0.
        const auto moved = static_cast<T>(dividend + (std::cmp_less(dividend, 0) ? divisor - 1 : 0));
        out[j] = Function::of(fn::division<T>{static_cast<T>(moved >> shift),
                                              static_cast<T>(dividend - (moved & ~(divisor - 1))), divisor});
    });
}

/// A `double` must hold the dividends with room to spare. `ratio(x, j)` is `x` over divisor `j`, nearly.
template <class Function, integer T>
GATHERFUSE_INLINE void divide_as_doubles(T* out, int64_t count, const T* dividends, const T* divisors,
                                         const auto& ratio) {
    for_each_independent({0, count}, [&](int64_t j) GATHERFUSE_INLINE_LAMBDA {
        // The half keeps the exact quotient further from any whole number than rounding can move it.
        const auto dividend = static_cast<double>(dividends[j]);
        const auto quotient = static_cast<T>(ratio(dividend + std::copysign(0.5, dividend), j));
        const T divisor = divisors[j];
        out[j] = Function::of(fn::division<T>{quotient, static_cast<T>(dividends[j] - quotient * divisor), divisor});
    });
}

/// Gives false, having written nothing, if the values allow neither.
template <class Function, integer T>
GATHERFUSE_INLINE bool divided_in_batches(T* out, int64_t count, const T* dividends, const T* divisors) {
    constexpr uint64_t limit = uint64_t{1} << 48;
    using bits = std::make_unsigned_t<T>;
    if (count < tuning::strip_alignment) return false;
    const T first = divisors[0];
    bits differences = 0;
    bits misfits = 0;
    for_each_independent({0, count}, [&](int64_t j) GATHERFUSE_INLINE_LAMBDA {
        differences |= static_cast<bits>(divisors[j] ^ first);
        if constexpr (sizeof(T) == sizeof limit)
            misfits |= (static_cast<bits>(dividends[j]) + (std::is_signed_v<T> ? limit / 2 : 0)) / limit;
        else
            misfits |= static_cast<bits>(divisors[j] < 1);
    });
    if (first < 1) return false;
    if (differences == 0 && std::has_single_bit(static_cast<bits>(first)))
        return divide_by_power_of_two<Function>(out, count, dividends, first), true;
    if (misfits != 0) return false;
    if (differences == 0) {
        divide_as_doubles<Function>(out, count, dividends, divisors,
                                    [inverse = 1 / static_cast<double>(first)](double x, int64_t /*j*/)
                                        GATHERFUSE_INLINE_LAMBDA { return x * inverse; });
    } else if constexpr (sizeof(T) < sizeof limit) {
        divide_as_doubles<Function>(out, count, dividends, divisors, [=](double x, int64_t j) GATHERFUSE_INLINE_LAMBDA {
            return x / static_cast<double>(divisors[j]);
        });
    }
    return differences == 0 || sizeof(T) < sizeof limit;
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
