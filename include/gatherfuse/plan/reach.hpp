#pragma once

// How far from the element that it computes a step reads its own destination. A stencil, a shift or a shuffle of each
// row reads only nearby, and so its result need not be held whole: see `block_runner::run_lagging`.

#include "gatherfuse/plan/overlaps.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// The fewest bytes between two elements, if their addresses rise in row-major order. Otherwise 0.
[[GATHERFUSE_COLD]] inline int64_t least_rise(const any_tensor& tensor) {
    int64_t least = 0;
    int64_t spanned = 0;
    for (size_t d = max_rank; d-- > 0;) {
        if (tensor.shape[d] == 1) continue;
        const int64_t rise = tensor.strides[d] - spanned;
        if (rise <= 0) return 0;
        least = spanned == 0 ? rise : std::min(least, rise);
        spanned += tensor.strides[d] * (tensor.shape[d] - 1);
    }
    return least * tensor.element_size;
}

/// A bound on the bytes between what a leaf reads at any point, and the element of `out` that is written there.
/// `strides` are those of the counters in `out`.
[[GATHERFUSE_COLD]] inline int64_t reach_in_bytes(const nest& shape, const leaf_entry& leaf, const any_tensor& out,
                                                  const any_extents& strides) {
    const bool is_picked = leaf.through.picked_extent > 0;
    if (leaf.data == nullptr || leaf.variables != shape.counters + (is_picked ? 1 : 0)) return out.memory().size();
    int64_t lowest = leaf.address() - out.data;
    int64_t highest = lowest;
    for (size_t v = 0; v < leaf.variables; ++v) {
        const bool is_counter = v < shape.counters;
        const int64_t drift = (leaf.strides[v] * leaf.element_size - (is_counter ? strides[v] * out.element_size : 0)) *
                              ((is_counter ? shape.loops[v] : leaf.through.picked_extent) - 1);
        (drift < 0 ? lowest : highest) += drift;
    }
    return std::max(out.element_size - lowest, highest + leaf.element_size);
}

/// The same for all the leaves of a step, in row-major positions of `out`. All of those, if there is no better bound.
[[GATHERFUSE_COLD]] inline int64_t reach_of(const nest& shape, const any_tensor& out, const any_extents& strides) {
    const int64_t rise = least_rise(out);
    if (rise == 0 || shape.points() != out.size()) return out.size();
    int64_t bytes = 1;
    for (const leaf_entry& leaf : shape.leaves)
        if (reads_elements(shape, leaf, out)) bytes = std::max(bytes, reach_in_bytes(shape, leaf, out, strides));
    return ceil_div(bytes, rise);
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
