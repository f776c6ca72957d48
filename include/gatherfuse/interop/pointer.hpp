#pragma once

// Views of memory that something else owns. A view is an operand and, unless its elements are const, a destination.
// It copies nothing, and must not outlive the memory.

#include "gatherfuse/gatherfuse.hpp"

namespace gf::inline GATHERFUSE_BUILD {
namespace detail {

/// `Columns`: the first dimension is expected to be the contiguous one.
template <bool Columns = false, class T, size_t N>
auto make_view(T* data, const extents<N>& shape, const extents<N>& strides) {
    if (size_of(checked_shape("view", shape)) > 0 && data == nullptr)
        fail("view", "the pointer is null, but shape ", shape, " has elements");
    int64_t reach = 0;
    for (size_t d = 0; d != N; ++d) {
        int64_t bytes = 0;
        if (__builtin_mul_overflow(std::max<int64_t>(shape[d] - 1, 0), strides[d], &bytes) ||
            __builtin_mul_overflow(bytes, (bytes < 0 ? -1 : 1) * int64_t{sizeof(T)}, &bytes) ||
            __builtin_add_overflow(reach, bytes, &reach))
            fail("view", "shape ", shape, " with strides ", strides, " spans more than 2^63 - 1 bytes");
    }
    return wrap_tree(make_term(view_op<T, N, Columns>{{}, {data, shape, strides}}));
}

struct any_integer {
    template <std::integral Integer>
    any_integer(Integer given) : value(to_extent("view", given)) {}

    int64_t value;
};

template <size_t N, class Values>
extents<N> extents_of(const Values& values) {
    extents<N> result{};
    for (size_t d = 0; d != N; ++d) result[d] = to_extent("view", values[d]);
    return result;
}

}  // namespace detail

/// Row-major elements at `data`.
/// @throws shape_error for a negative extent, or a null pointer to any elements.
template <element T, std::integral... Extent>
[[nodiscard]] auto view(T* data, Extent... extent) {
    const auto shape = detail::checked_shape("view", detail::extents_from("view", extent...));
    return detail::make_view(data, shape, detail::row_major_strides(shape));
}

/// Elements at `data` with any strides, counted in elements: `gf::view(data, {rows, columns}, {1, rows})`.
/// The integers may be of any mix of types.
template <element T, std::size_t N>
[[nodiscard]] auto view(T* data, const detail::any_integer (&shape)[N], const detail::any_integer (&strides)[N]) {
    detail::extents<N> lengths{};
    detail::extents<N> steps{};
    for (std::size_t d = 0; d != N; ++d) lengths[d] = shape[d].value, steps[d] = strides[d].value;
    return detail::make_view(data, lengths, steps);
}

template <element T, std::integral Extent, std::integral Stride, std::size_t N>
[[nodiscard]] auto view(T* data, const Extent (&shape)[N], const Stride (&strides)[N]) {
    return detail::make_view(data, detail::extents_of<N>(shape), detail::extents_of<N>(strides));
}

template <element T, std::integral Extent, std::integral Stride, std::size_t N>
[[nodiscard]] auto view(T* data, const std::array<Extent, N>& shape, const std::array<Stride, N>& strides) {
    return detail::make_view(data, detail::extents_of<N>(shape), detail::extents_of<N>(strides));
}

}  // namespace gf::inline GATHERFUSE_BUILD
