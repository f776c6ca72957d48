#pragma once

// A long row that is read in no order defeats the hardware's prefetcher. So the next row is swept into the cache, a few
// lines at a time, while the present one is used. All at once, most of the requests would be dropped.

#include "gatherfuse/eval/panels.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// The elements that are worked on between two steps of a sweep.
inline constexpr int64_t sweep_piece = 64;

/// The rows of one tensor, for a loop that makes `lookups` in each.
template <size_t V>
class row_sweep {
public:
    row_sweep() = default;

    /// Stays idle unless the rows are worth it.
    template <class T, size_t N>
    row_sweep(const T* data, const point<N>& strides, int64_t size, int64_t lookups)
        : data_(reinterpret_cast<const char*>(data)) {
        constexpr int64_t element = sizeof(T);
        if (strides[V - 2] == 0 || lookups < 4 * sweep_piece || 8 * lookups < size || size * element > near_bytes / 8)
            return;
        unrolled<V - 1>([&](size_t v) { strides_[v] = strides[v] * element; });
        bytes_ = size * element;
        step_ = ceil_div(bytes_, lookups / sweep_piece * cache_line) * cache_line;
    }

    [[nodiscard]] bool idle() const { return bytes_ == 0; }

    /// Aims at the row after `at`, if `part` has one.
    GATHERFUSE_INLINE void start(const point<V>& at, const box<V>& part) {
        left_ = at[V - 2] + 1 < part[V - 2].end ? bytes_ : 0;
        if (left_ != 0) row_ = data_ + dot<bit(V - 1) - 1>(at, strides_) + strides_[V - 2];
    }

    GATHERFUSE_INLINE void step() {
        for (const int64_t stop = std::max<int64_t>(0, left_ - step_); left_ > stop; left_ -= cache_line)
            prefetch_line(row_ + (bytes_ - left_));
    }

private:
    const char* data_ = nullptr;
    point<V> strides_{};
    int64_t bytes_ = 0;
    int64_t step_ = 0;
    const char* row_ = nullptr;
    int64_t left_ = 0;
};

template <class Kernel, size_t Inner>
inline constexpr bool picks_within_rows = picks_along<Kernel, Inner, Inner - 1>;

/// The sweep of the first large table whose rows `kernel` picks elements from.
template <size_t V, class Kernel>
row_sweep<V> find_sweep(const Kernel& kernel, int64_t lookups) {
    row_sweep<V> found;
    visit_nodes(kernel, [&]<class Node>(const Node& node) {
        if constexpr (is_outermost_pick<Node, V> && picks_within_rows<Node, V - 1>)
            visit_nodes(child<1>(node), [&]<class Leaf>(const Leaf& leaf) {
                if constexpr (is_load_of<Leaf, V + 1>)
                    if (found.idle() && leaf.strides[V] == 1 && leaf.strides[V - 1] == 0 &&
                        leaf.table_bytes > near_bytes)
                        found = row_sweep<V>(leaf.data, leaf.strides, node.size, lookups);
            });
    });
    return found;
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
