#pragma once

// The order of sorting, for a register of values at a time. Any integers or floats that a compiler knows will do.

#include "gatherfuse/core/simd.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

template <class T>
concept ordered_in_lanes = simd_float<float> && ((integer<T> && sizeof(T) <= sizeof(int64_t)) ||
                                                 std::same_as<T, float> || std::same_as<T, double>);

/// A signed integer as large as a `T`.
template <class T>
using same_size_t = std::conditional_t<sizeof(T) <= 2, std::conditional_t<sizeof(T) == 1, std::int8_t, std::int16_t>,
                                       std::conditional_t<sizeof(T) == 4, std::int32_t, int64_t>>;

template <ordered_in_lanes T>
struct ordered_lanes {
    static constexpr int64_t count = width<float> * sizeof(float) / sizeof(T);
    using values = vector_t<T, count>;
    using numbers = vector_t<same_size_t<T>, count>;

    /// -1 in the lanes where `a` comes before `b`, and 0 in the others. NaN is the largest value.
    GATHERFUSE_INLINE static numbers before(values a, values b) {
        if constexpr (std::integral<T>)
            return numbers(a < b);
        else
            return numbers(~(a >= b) & (a == a));  // NOLINT(misc-redundant-expression): only a NaN differs from itself
    }
};

}  // namespace gf::inline GATHERFUSE_BUILD::detail
