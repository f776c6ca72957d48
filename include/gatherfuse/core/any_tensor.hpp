#pragma once

// Shapes and tensors without their types, for the code that is compiled once for all expressions. They have
// `max_rank` dimensions, of which the unused ones come last and have extent 1.

#include <bit>
#include <cstddef>

#include "gatherfuse/core/span.hpp"
#include "gatherfuse/core/strided.hpp"
#include "gatherfuse/core/tuning.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

using any_extents = extents<max_rank>;

// Overloads for all `max_rank` dimensions are kept out of line. Each caller would get its own unrolled copy.
[[GATHERFUSE_LEAN]] inline any_extents row_major_strides(const any_extents& shape) {
    return row_major_strides<max_rank>(shape);
}
[[GATHERFUSE_LEAN]] inline any_extents unravel(int64_t flat, const any_extents& shape) {
    return unravel<max_rank>(flat, shape);
}

template <size_t N>
inline any_extents padded(const extents<N>& values, int64_t rest) {
    return [&]<size_t... D, size_t... Rest>(dims<D...>, dims<Rest...>) {
        return any_extents{values[D]..., (void(Rest), rest)...};
    }(all_dims<N>, all_dims<max_rank - N>);
}

template <size_t N, class T>
GATHERFUSE_INLINE std::array<T, N> leading(const std::array<T, max_rank>& values) {
    return [&]<size_t... I>(std::index_sequence<I...>) GATHERFUSE_INLINE_LAMBDA {
        return std::array<T, N>{nth_of<I>(values)...};
    }(std::make_index_sequence<N>{});
}

/// `address` moved by a number of bytes. The result may lie outside its object, as the origin of a block does.
GATHERFUSE_INLINE std::byte* displaced(const void* address, int64_t bytes) {
    return __builtin_bit_cast(std::byte*,
                              reinterpret_cast<std::uintptr_t>(address) + static_cast<std::uintptr_t>(bytes));
}

struct any_tensor {
    /// Null for a temporary that has no memory yet.
    std::byte* data = nullptr;
    int64_t element_size = 1;
    any_extents shape{};
    any_extents strides{};

    [[nodiscard, GATHERFUSE_LEAN]] int64_t size() const { return size_of(shape); }

    [[nodiscard, GATHERFUSE_LEAN]] byte_range memory() const {
        return data == nullptr ? byte_range{}
                               : bytes_spanned(data, static_cast<std::uintptr_t>(element_size), shape, strides);
    }

    /// Whether the elements are evenly spaced in row-major order, with no gaps.
    [[nodiscard, GATHERFUSE_LEAN]] bool is_row_major() const { return has_strides(row_major_strides(shape)); }

    [[nodiscard, GATHERFUSE_LEAN]] bool has_strides(const any_extents& other) const {
        for (size_t d = 0; d != max_rank; ++d)
            if (shape[d] > 1 && strides[d] != other[d]) return false;
        return true;
    }

    [[nodiscard]] bool is(const any_tensor& other) const {
        return data == other.data && element_size == other.element_size && shape == other.shape &&
               has_strides(other.strides);
    }

    /// The same elements under another shape, if strides can express that.
    [[nodiscard, gnu::noinline, GATHERFUSE_COLD]] std::optional<any_tensor> with_shape(const any_extents& other) const {
        if (other == shape) return *this;
        const auto seen = reshaped(strided<std::byte, max_rank>{data, shape, strides}, other);
        if (!seen) return std::nullopt;
        return any_tensor{data, element_size, other, seen->strides};
    }

    template <class T, size_t N>
    [[nodiscard]] strided<T, N> as() const {
        return {reinterpret_cast<T*>(data), leading<N>(shape), leading<N>(strides)};
    }
};

template <size_t N>
[[gnu::noinline, GATHERFUSE_FEW_PASSES]] any_tensor erased(const void* data, int64_t element_size,
                                                           const extents<N>& shape, const extents<N>& strides) {
    return {displaced(data, 0), element_size, padded(shape, 1), padded(strides, 0)};
}

template <class T, size_t N>
inline any_tensor erased(const strided<T, N>& tensor) {
    return erased(tensor.data, sizeof(T), tensor.shape, tensor.strides);
}

/// Elements with no gaps between them.
[[GATHERFUSE_LEAN]] inline any_tensor packed(void* data, int64_t element_size, const any_extents& shape,
                                             bool by_columns) {
    any_tensor tensor{static_cast<std::byte*>(data), element_size, shape, {}};
    int64_t stride = 1;
    for (size_t i = 0; i != max_rank; ++i) {
        const size_t d = by_columns ? i : max_rank - 1 - i;
        tensor.strides[d] = std::exchange(stride, stride * shape[d]);
    }
    return tensor;
}

/// Whether two tensors take turns within one of the steps of `a`, as columns of a matrix do, without meeting.
[[gnu::noinline, GATHERFUSE_COLD]] inline bool interleaved(const any_tensor& a, const any_tensor& b) {
    for (size_t step = 0; a.data != nullptr && b.data != nullptr && step != max_rank; ++step) {
        const int64_t period = std::abs(a.strides[step]) * a.element_size;
        if (a.shape[step] <= 1 || period == 0) continue;
        const auto within_period = [period](any_tensor tensor) {
            for (size_t d = 0; d != max_rank; ++d)
                if (tensor.strides[d] * tensor.element_size % period == 0) tensor.shape[d] = 1;
            return tensor.memory();
        };
        const byte_range first = within_period(a);
        const byte_range second = within_period(b);
        const int64_t gap = (static_cast<std::intptr_t>(second.begin - first.begin) % period + period) % period;
        if (gap >= first.size() && gap + second.size() <= period) return true;
    }
    return false;
}

/// The positions [begin, end).
struct interval {
    int64_t begin;
    int64_t end;

    [[nodiscard]] GATHERFUSE_INLINE constexpr int64_t size() const { return end - begin; }
    [[nodiscard]] constexpr bool holds(int64_t position) const {
        return static_cast<uint64_t>(position - begin) < static_cast<uint64_t>(size());
    }
};

/// Part `part` of [0, count), cut into `parts` nearly equal ones.
constexpr interval share_of(int64_t count, int64_t parts, int64_t part) {
    const auto edge = [&](int64_t k) { return count / parts * k + std::min(k, count % parts); };
    return {edge(part), edge(part + 1)};
}

/// Piece `number` of a range that is cut into pieces of that `length`. The last may be shorter.
constexpr interval piece_of(interval range, int64_t length, int64_t number) {
    return {range.begin + number * length, std::min(range.end, range.begin + (number + 1) * length)};
}

/// That many bytes, rounded up to whole cache lines.
constexpr int64_t whole_lines(int64_t bytes) { return ceil_div(bytes, tuning::cache_line) * tuning::cache_line; }

/// A range of each loop counter.
template <size_t V>
using box = std::array<interval, V>;
using any_box = box<max_rank>;

template <size_t V>
inline any_box whole(const extents<V>& loops) {
    any_box all;
    for (size_t v = 0; v != V; ++v) all[v] = {0, loops[v]};
    return all;
}

[[GATHERFUSE_LEAN]] inline any_box whole(const any_extents& loops) { return whole<max_rank>(loops); }

}  // namespace gf::inline GATHERFUSE_BUILD::detail
