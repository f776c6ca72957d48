#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "gatherfuse/core/errors.hpp"
#include "gatherfuse/core/inline.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

using std::int64_t;
using std::size_t;
using std::uint64_t;

inline constexpr size_t max_rank = 8;

/// A shape, a position or a set of strides.
template <size_t N>
using extents = std::array<int64_t, N>;

/// `values[I]`, for a loop's readers. GCC would carry the call of `operator[]` through each level of those, and could
/// simplify nothing around it until the last.
template <size_t I, class T, size_t N>
GATHERFUSE_INLINE T nth_of(const std::array<T, N>& values) {
    static_assert(I < N && sizeof values == N * sizeof(T));
    return reinterpret_cast<const T*>(&values)[I];
}

template <class Positions>
struct unroller;
template <size_t... I>
struct unroller<std::index_sequence<I...>> {
    template <class Body>
    GATHERFUSE_INLINE constexpr void operator()([[maybe_unused]] Body body) const {
        (body(I), ...);
    }
};

/// `unrolled<N>(body)` calls `body(0)` to `body(N - 1)` with no loop left, so that small arrays stay in registers.
template <size_t N>
inline constexpr unroller<std::make_index_sequence<N>> unrolled{};

constexpr int64_t ceil_div(int64_t count, int64_t step) { return (count + step - 1) / step; }

/// `count / step`, for loops. Some processors divide 32 bits several times faster than 64.
constexpr int64_t quick_quotient(int64_t count, int64_t step) {
    if (static_cast<uint64_t>(count | step) >> 32U == 0) [[likely]]
        return static_cast<std::uint32_t>(count) / static_cast<std::uint32_t>(step);
    return count / step;
}

/// The dimensions of rank `N`, as a pack. What is inlined into each expression's planning is written with packs. A loop
/// would be compiled anew in every copy, since planning has no pass that unrolls it.
template <size_t N>
inline constexpr std::make_index_sequence<N> all_dims{};
template <size_t... D>
using dims = std::index_sequence<D...>;

template <size_t N>
constexpr int64_t size_of(const extents<N>& shape) {
    return [&]<size_t... D>(dims<D...>) { return (int64_t{1} * ... * shape[D]); }(all_dims<N>);
}

template <size_t N>
constexpr bool same(const extents<N>& left, const extents<N>& right) {
    return [&]<size_t... D>(dims<D...>) { return ((left[D] == right[D]) && ...); }(all_dims<N>);
}

template <size_t N>
[[gnu::noinline, GATHERFUSE_COLD]] void check_large_shape(const char* operation, extents<N> shape) {
    int64_t size = 1;
    for (size_t d = 0; d != N; ++d) {
        if (shape[d] < 0) fail(operation, "shape ", shape, " has an extent below 0");
        if (__builtin_mul_overflow(size, std::max<int64_t>(shape[d], 1), &size))
            fail(operation, "shape ", shape, " has more than 2^63 - 1 elements");
    }
}

/// Refuses negative extents, and shapes whose strides would not fit in 64 bits.
template <size_t N>
[[gnu::noinline, GATHERFUSE_FEW_PASSES]] extents<N> checked_shape(const char* operation, const extents<N>& shape) {
    int64_t bits = 0;
    for (size_t d = 0; d != N; ++d) bits |= shape[d];
    if (bits >> (63 / std::max<size_t>(N, 1)) != 0) check_large_shape(operation, shape);
    return shape;
}

/// A user's count or position as 64 signed bits.
template <std::integral Integer>
constexpr int64_t to_extent(const char* operation, Integer value) {
    if constexpr (std::unsigned_integral<Integer> && sizeof(Integer) == sizeof(int64_t))
        if (value >> 63U != 0) fail(operation, value, " is more than 2^63 - 1");
    return static_cast<int64_t>(value);
}

template <size_t N>
constexpr extents<N> row_major_strides(const extents<N>& shape) {
    return [&]<size_t... D>(dims<D...>) {
        extents<N> strides{};
        [[maybe_unused]] int64_t stride = 1;
        ((strides[N - 1 - D] = stride, stride *= shape[N - 1 - D]), ...);
        return strides;
    }(all_dims<N>);
}

template <size_t N>
constexpr extents<N> unravel(int64_t flat, const extents<N>& shape) {
    extents<N> position{};
    for (size_t i = 0; i != N; ++i) {
        const size_t d = N - 1 - i;
        // Most of a loop's extents are 1, and a division is slow.
        if (d != 0 && shape[d] == 1) continue;
        position[d] = d == 0 ? flat : flat % shape[d];
        if (d != 0) flat /= shape[d];
    }
    return position;
}

/// `shape` with `Removed` extents at `at` replaced by `inserted`.
template <size_t Removed, size_t N, size_t K>
constexpr extents<N + K - Removed> splice(const extents<N>& shape, size_t at, const extents<K>& inserted) {
    extents<N + K - Removed> result{};
    // Every subscript is in range whatever `at` is, so that the compiler has nothing to warn about.
    for (size_t d = 0; d != N - Removed; ++d) {
        if (d < at)
            result[d] = shape[d];
        else
            result[d + K] = shape[d + Removed];
    }
    for (size_t d = 0; d != K; ++d) result[std::min(at, N - Removed) + d] = inserted[d];
    return result;
}

/// Widens `result` to cover `shape`, by NumPy's rule.
template <size_t N, size_t K>
constexpr bool broadcast_into(extents<N>& result, const extents<K>& shape) {
    return [&]<size_t... D>(dims<D...>) {
        ((result[N - K + D] = result[N - K + D] == 1 ? shape[D] : result[N - K + D]), ...);
        return ((shape[D] == 1 || shape[D] == result[N - K + D]) && ...);
    }(all_dims<K>);
}

template <size_t N>
constexpr extents<N> filled(int64_t value) {
    return [&]<size_t... D>(dims<D...>) { return extents<N>{(void(D), value)...}; }(all_dims<N>);
}

/// @throws shape_error unless the shapes broadcast.
template <size_t N, size_t... K>
[[gnu::noinline, GATHERFUSE_FEW_PASSES]] extents<N> broadcast_of(const char* operation, extents<K>... shapes) {
    extents<N> result = filled<N>(1);
    const auto widen_to = [&](const auto& shape) {
        const extents<N> before = result;
        if (!broadcast_into(result, shape)) fail(operation, "shapes ", before, " and ", shape, " do not broadcast");
    };
    (widen_to(shapes), ...);
    return checked_shape(operation, result);
}

template <size_t N>
inline std::array<size_t, N> to_sizes(const extents<N>& shape) {
    return
        [&]<size_t... D>(dims<D...>) { return std::array<size_t, N>{static_cast<size_t>(shape[D])...}; }(all_dims<N>);
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
