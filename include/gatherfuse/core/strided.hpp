#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <optional>

#include "gatherfuse/core/buffer.hpp"
#include "gatherfuse/core/shape.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

struct byte_range {
    std::uintptr_t begin = 0;
    std::uintptr_t end = 0;

    [[nodiscard]] int64_t size() const { return static_cast<int64_t>(end - begin); }
    [[nodiscard]] bool overlaps(const byte_range& other) const { return begin < other.end && other.begin < end; }
};

/// Empty if the tensor is. The sums wrap round, since the other extents of an empty one may be of any size.
template <size_t N>
GATHERFUSE_INLINE byte_range bytes_spanned(const void* data, std::uintptr_t element_size, const extents<N>& shape,
                                           const extents<N>& strides) {
    const auto start = reinterpret_cast<std::uintptr_t>(data);
    byte_range range{start, start + element_size};
    for (size_t d = 0; d != N; ++d) {
        if (shape[d] == 1) continue;
        if (shape[d] == 0) return {};
        (strides[d] < 0 ? range.begin : range.end) +=
            static_cast<std::uintptr_t>(shape[d] - 1) * static_cast<std::uintptr_t>(strides[d]) * element_size;
    }
    return range;
}

/// Elements in memory: what every container, view and adaptor comes down to. Strides count elements.
template <class T, size_t N>
struct strided {
    using value_type = std::remove_const_t<T>;
    static constexpr size_t rank = N;

    T* data;
    extents<N> shape;
    extents<N> strides;

    [[nodiscard]] strided<const T, N> as_const() const { return {data, shape, strides}; }

    [[nodiscard]] byte_range memory() const { return bytes_spanned(data, sizeof(T), shape, strides); }

    [[nodiscard]] int64_t offset_of(const extents<N>& position) const {
        int64_t offset = 0;
        for (size_t d = 0; d != N; ++d) offset += position[d] * strides[d];
        return offset;
    }
};

template <class T, size_t N>
inline strided<T, N> row_major(T* data, const extents<N>& shape) {
    return {data, shape, row_major_strides(shape)};
}

/// The same elements under another shape, if strides can express that.
template <class T, size_t N, size_t M>
std::optional<strided<T, M>> reshaped(const strided<T, N>& tensor, const extents<M>& shape) {
    strided<T, M> result = row_major(tensor.data, shape);
    if (size_of(shape) == 0) return result;
    size_t unused = N;
    int64_t left = 1;  // of the evenly spaced run that the new dimensions are being cut from
    int64_t stride = 1;
    for (size_t d = M; d-- > 0;) {
        while (left % shape[d] != 0 && unused-- > 0) {
            if (tensor.shape[unused] == 1) continue;
            if (left == 1) stride = tensor.strides[unused];
            if (tensor.strides[unused] != stride * left) return std::nullopt;
            left *= tensor.shape[unused];
        }
        result.strides[d] = stride;
        stride *= shape[d];
        left /= shape[d];
    }
    return result;
}

[[GATHERFUSE_FAILS]] inline void fail_overlapping(const char* operation) {
    fail(operation, "elements of the destination overlap in memory; write to a tensor of its own");
}

/// Sorts the offsets of all `count` elements to find two that are equal.
template <class OffsetAt>
[[GATHERFUSE_COLD]] void require_distinct(const char* operation, int64_t count, OffsetAt offset_at) {
    if (count < 2) return;
    const buffer storage(count, sizeof(int64_t));
    auto* offsets = storage.as<int64_t>();
    for (int64_t i = 0; i < count; ++i) offsets[i] = offset_at(i);
    std::qsort(offsets, static_cast<size_t>(count), sizeof(int64_t), [](const void* a, const void* b) {
        const int64_t left = *static_cast<const int64_t*>(a);
        const int64_t right = *static_cast<const int64_t*>(b);
        return int{left > right} - int{left < right};
    });
    if (std::adjacent_find(offsets, offsets + count) != offsets + count) fail_overlapping(operation);
}

template <class T, size_t N>
void require_distinct_elements(const char* operation, const strided<T, N>& tensor) {
    if (size_of(tensor.shape) == 0) return;
    // The usual case: each stride steps over all that the smaller strides reach.
    bool nested = true;
    for (size_t d = 0; d != N; ++d) {
        if (tensor.shape[d] == 1) continue;
        if (tensor.strides[d] == 0) fail_overlapping(operation);
        int64_t reach = 0;
        for (size_t other = 0; other != N; ++other)
            if (other != d && std::abs(tensor.strides[other]) <= std::abs(tensor.strides[d]))
                reach += std::abs(tensor.strides[other]) * (tensor.shape[other] - 1);
        nested = nested && reach < std::abs(tensor.strides[d]);
    }
    if (!nested)
        require_distinct(operation, size_of(tensor.shape),
                         [&](int64_t i) { return tensor.offset_of(unravel(i, tensor.shape)); });
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
