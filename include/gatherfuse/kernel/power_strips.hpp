#pragma once

// Powers of the values in a strip. Each function takes as many of the first `count` as suit it, and gives how many that
// was.

#include "gatherfuse/core/powers.hpp"
#include "gatherfuse/kernel/kernel.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// Whole batches that share an exponent, if that is multiplied out. Working out afresh for each batch what its exponent
/// needs would cost more than most such powers do.
template <simd_float T>
GATHERFUSE_INLINE int64_t raise_batches(T* out, int64_t count, const T* bases, const T* exponents) {
    if (count < width<T>) return 0;
    const T exponent = exponents[0];
    if (fn::pow::fuses_with(exponent) || !fn::pow::is_multiplied_out(exponent)) return 0;
    int64_t j = 0;
    for (; j + width<T> <= count && xsimd::all(load_at(exponents, j) == batch<T>(exponent)); j += width<T>)
        fn::pow::multiplied_out(load_at(bases, j), exponent).store_unaligned(out + j);
    return j;
}

/// Blocks of integers with no negative exponent. A block goes through the bits of its exponents together, so that
/// compilers can vectorise each step.
template <integer T>
GATHERFUSE_INLINE int64_t raise_batches(T* out, int64_t count, const T* bases, const T* exponents) {
    constexpr int64_t block = 4 * tuning::strip_alignment;
    using bits = std::make_unsigned_t<T>;
    int64_t first = 0;
    for (; first + block <= count; first += block) {
        std::array<T, block> squares;
        std::array<T, block> powers;
        bits wanted = 0;
        for_each_independent<block>({0, block}, [&](int64_t j) GATHERFUSE_INLINE_LAMBDA {
            wanted |= static_cast<bits>(exponents[first + j]);
            squares.data()[j] = bases[first + j];
            powers.data()[j] = (static_cast<bits>(exponents[first + j]) & 1U) != 0 ? squares.data()[j] : T{1};
        });
        if (std::cmp_greater(wanted, std::numeric_limits<T>::max())) break;
        for (bits bit = 2; bit != 0 && bit <= wanted; bit = static_cast<bits>(bit << 1U))
            for_each_independent<block>({0, block}, [&](int64_t j) GATHERFUSE_INLINE_LAMBDA {
                const T square = squares.data()[j] = fn::multiplies{}(squares.data()[j], squares.data()[j]);
                const bool counts = (static_cast<bits>(exponents[first + j]) & bit) != 0;
                powers.data()[j] = fn::multiplies{}(powers.data()[j], counts ? square : T{1});
            });
        std::memcpy(out + first, powers.data(), sizeof powers);
    }
    return first;
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
