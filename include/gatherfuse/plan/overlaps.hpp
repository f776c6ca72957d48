#pragma once

// Whether a step reads elements of the user's that are to be written.

#include "gatherfuse/plan/program.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// The strides of a step's counters in `tensor`, and that of its key.
[[gnu::noinline, GATHERFUSE_COLD]] inline std::pair<any_extents, int64_t> counter_strides(const step& next,
                                                                                          const any_tensor& tensor) {
    std::pair<any_extents, int64_t> strides{};
    for (size_t d = 0; d != max_rank; ++d) {
        if (next.counters[d] == key_counter) strides.second = tensor.strides[d];
        if (next.counters[d] < max_rank && tensor.shape[d] > 1) strides.first[next.counters[d]] = tensor.strides[d];
    }
    return strides;
}

/// Whether a leaf, or any leaf of a step, reads the user's memory in `range`.
[[gnu::noinline, GATHERFUSE_COLD]] inline bool reads_outside(const leaf_entry& leaf, const byte_range& range) {
    const planned_value* value = leaf.origin.value;
    return (value == nullptr || value->where == planned_value::place::outside) && leaf.origin.memory.overlaps(range);
}

[[gnu::noinline, GATHERFUSE_COLD]] inline bool reads_outside(const step& next, const byte_range& range) {
    return any_leaf(next.work->shape.leaves, [&](const leaf_entry& leaf) { return reads_outside(leaf, range); });
}

/// Whether a leaf may read an element of `out`, and not only its gaps, as one member of a struct does another's.
[[gnu::noinline, GATHERFUSE_COLD]] inline bool reads_elements(const nest& shape, const leaf_entry& leaf,
                                                              const any_tensor& out) {
    if (!reads_outside(leaf, out.memory())) return false;
    if (leaf.data == nullptr || leaf.variables > max_rank) return true;
    any_tensor read{displaced(leaf.address(), 0), leaf.element_size, shape.loops};
    std::copy_n(leaf.strides, leaf.variables, read.strides.data());
    // A position that is picked or reduced over stays within the leaf's tensor.
    for (size_t v = shape.counters; v < leaf.variables; ++v)
        if (leaf.strides[v] != 0)
            read.shape[v] = ceil_div(leaf.origin.memory.size(), std::abs(leaf.strides[v]) * leaf.element_size);
    return !interleaved(out, read);
}

[[gnu::noinline, GATHERFUSE_COLD]] inline bool reads_elements(const nest& shape, const any_tensor& out) {
    return any_leaf(shape.leaves, [&](const leaf_entry& leaf) { return reads_elements(shape, leaf, out); });
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
