#pragma once

// Walking the rows of a box, and requesting those that come next.

#include "gatherfuse/kernel/leaves.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// Where a loop writes.
struct any_target {
    std::byte* data;
    /// One for each counter, in elements.
    any_extents strides;
};

/// The strides of the counters that a loop does not have are left unset.
template <size_t V>
inline any_target target_at(const void* data, const point<V>& strides) {
    any_target out;
    out.data = displaced(data, 0);
    for (size_t v = 0; v != V; ++v) out.strides[v] = strides[v];
    return out;
}

template <class T, size_t V>
struct target {
    T* data;
    point<V> strides;

    GATHERFUSE_INLINE explicit target(const any_target& out)
        : data(reinterpret_cast<T*>(out.data)), strides(leading<V>(out.strides)) {}

    [[nodiscard]] GATHERFUSE_INLINE T* row(const point<V>& at) const { return data + dot<bit(V - 1) - 1>(at, strides); }
    [[nodiscard]] GATHERFUSE_INLINE int64_t step() const { return nth_of<V - 1>(strides); }
};

template <size_t V>
GATHERFUSE_INLINE point<V> corner_of(const box<V>& part) {
    return [&]<size_t... I>(std::index_sequence<I...>)
               GATHERFUSE_INLINE_LAMBDA { return point<V>{nth_of<I>(part).begin...}; }(std::make_index_sequence<V>{});
}

/// Moves `at` on along the counters outside the rows'. False after the last.
template <size_t V>
GATHERFUSE_INLINE bool next_plane(point<V>& at, const box<V>& part) {
    bool finished = true;
    unrolled<V - 2>([&](size_t i) {
        const size_t v = V - 3 - i;
        if (!finished) return;
        finished = ++at[v] == part[v].end;
        if (finished) at[v] = part[v].begin;
    });
    return !finished;
}

/// Calls `visit(at, run)` for each row of a box that is not empty.
template <size_t V, class Visit>
GATHERFUSE_INLINE void for_each_row(const box<V>& part, const Visit& visit) {
    point<V> at = corner_of(part);
    const interval run = part[V - 1];
    const interval rows = part[V - 2];
    do
        for (at[V - 2] = rows.begin; at[V - 2] < rows.end; ++at[V - 2]) visit(at, run);
    while (next_plane(at, part));
}

/// The rows of a tensor that are each read, or updated, in no order. That defeats the hardware's prefetcher, so the
/// next row is swept into the cache, a few lines at a time, while the present one is used.
struct swept_rows {
    const std::byte* data = nullptr;
    /// In bytes, for each outer counter.
    any_extents strides{};
    /// Of one row; 0 if nothing is swept.
    int64_t bytes = 0;
    /// The bytes to request for each `tuning::sweep_piece` lookups.
    int64_t step = 0;
};

class row_sweep {
public:
    /// Aims at the row after `at`, if `part` has one.
    template <size_t V>
    GATHERFUSE_INLINE row_sweep(const swept_rows& rows, const point<V>& at, const box<V>& part)
        : left_(at[V - 2] + 1 < part[V - 2].end ? rows.bytes : 0), step_(rows.step) {
        if (left_ != 0)
            end_ = rows.data + dot<bit(V - 1) - 1>(at, leading<V>(rows.strides)) + rows.strides[V - 2] + left_;
    }

    GATHERFUSE_INLINE void step() {
        for (const int64_t stop = std::max<int64_t>(0, left_ - step_); left_ > stop; left_ -= tuning::cache_line)
            prefetch_line(end_ - left_);
    }

private:
    const std::byte* end_ = nullptr;
    int64_t left_;
    int64_t step_;
};

/// Whether some gather's index changes with variable `Inner`, and its body with variable `Other`.
template <class Kernel, size_t Inner, size_t Other>
inline constexpr bool picks_along = false;
template <template <class...> class Node, class... Children, size_t Inner, size_t Other>
inline constexpr bool picks_along<Node<Children...>, Inner, Other> = (picks_along<Children, Inner, Other> || ...);
template <size_t Slot, class Bounds, class Index, class Body>
struct pick_kernel;
template <size_t Slot, class Bounds, class Index, class Body, size_t Inner, size_t Other>
inline constexpr bool picks_along<pick_kernel<Slot, Bounds, Index, Body>, Inner, Other> =
    (depends_on<Index>(bit(Inner)) && depends_on<Body>(bit(Other) | (Other > Inner ? bit(Slot) : 0))) ||
    picks_along<Body, Inner, Other>;
/// Fused loops read only the second of two ways.
template <class First, class Second>
struct either_kernel;
template <class First, class Second, size_t Inner, size_t Other>
inline constexpr bool picks_along<either_kernel<First, Second>, Inner, Other> = picks_along<Second, Inner, Other>;

/// How many of the leaves that a fused loop reads may step along variable `Inner`.
template <class Kernel, size_t Inner>
inline constexpr int leaves_along = 0;
template <class T, size_t V, variable_set Uses, size_t Inner>
inline constexpr int leaves_along<load_kernel<T, V, Uses>, Inner> = (Uses & bit(Inner)) != 0 ? 1 : 0;
template <size_t V, variable_set Uses, size_t Inner>
inline constexpr int leaves_along<affine_kernel<V, Uses>, Inner> = (Uses & bit(Inner)) != 0 ? 1 : 0;
template <template <class...> class Node, class... Children, size_t Inner>
inline constexpr int leaves_along<Node<Children...>, Inner> = (0 + ... + leaves_along<Children, Inner>);
template <size_t Slot, class Bounds, class Index, class Body, size_t Inner>
inline constexpr int leaves_along<pick_kernel<Slot, Bounds, Index, Body>, Inner> =
    leaves_along<Index, Inner> + leaves_along<Body, Inner>;
template <class First, class Second, size_t Inner>
inline constexpr int leaves_along<either_kernel<First, Second>, Inner> = leaves_along<Second, Inner>;

/// As `Varying`, for a fused loop over whole rows. One of several leaves may broadcast, which costs a branch for each
/// batch. A lone one hardly ever does, and is left to strips then.
template <class Kernel, size_t Inner>
inline constexpr variable_set dense_row = leaves_along<Kernel, Inner> > 1 ? bit(Inner) : unit_row<Inner>;

/// The reader of such a row.
template <size_t Inner, class Kernel, size_t V>
GATHERFUSE_INLINE auto read_row(const Kernel& kernel, const point<V>& at, interval run) {
    return read<Inner, dense_row<Kernel, Inner>>(kernel, at, run);
}

/// A whole row of up to `narrow_lanes` elements. The hardware does not follow masked loads, so this may ask for what
/// comes later in each operand.
template <size_t Inner, class Kernel, size_t V>
GATHERFUSE_INLINE batch<value_t<Kernel>> load_narrow_row(const Kernel& kernel, const point<V>& at, interval run,
                                                         bool prefetches = true) {
    if (prefetches) kernel.template prefetch<Inner, prefetch_request{.streams = true}>(at, run);
    return load_batch<value_t<Kernel>>(read_row<Inner>(kernel, at, run), narrow_batch{{run.begin, run.size()}});
}

/// Whether a kernel's strides are those that a fused loop was compiled for.
using fit_test = bool (*)(const void* kernel);

template <size_t Inner, variable_set Varying, class Kernel>
[[GATHERFUSE_COLD]] bool fits_rows(const void* kernel) {
    return is_dense<Inner, Varying>(*static_cast<const Kernel*>(kernel));
}

template <size_t Inner, class Kernel, size_t V>
using reader_t = decltype(read<Inner>(std::declval<const Kernel&>(), point<V>{}, interval{}));

/// How many values of `T` a dense kernel computes with one instruction: 1 if its batches are put together lane by lane.
template <class T, size_t Inner, class Kernel, size_t V>
inline constexpr int64_t simd_width_of = 1;
template <simd_element T, size_t Inner, class Kernel, size_t V>
inline constexpr int64_t simd_width_of<T, Inner, Kernel, V> =
    reader_t<Inner, Kernel, V>::template native<T> ? width<T> : 1;

}  // namespace gf::inline GATHERFUSE_BUILD::detail
