#pragma once

// A filter may have weights of its own for each of a few channels. Those alone then keep the short rows of its pixels
// from running on into each other, so they are copied once for each pixel of a line.

#include "gatherfuse/runtime/table_copies.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// Points the tables that all rows share at such copies, if every leaf then runs on. The kernel has two more counters,
/// for those `terms`. Gives the bytes that it copied.
[[gnu::noinline, GATHERFUSE_COLD]] inline int64_t repeat_tables(const nest& shape, const extents<2>& terms) {
    const size_t inner = shape.inner();
    const any_extents table = padded(extents<4>{terms[0], terms[1], shape.loops[inner - 1], shape.loops[inner]}, 1);
    // A copy is made while the program is planned, when a temporary has no values. A piece reads what its whole does.
    const auto stays_apart = [&](const leaf_entry& leaf) {
        if (shape.runs_on(leaf.strides)) return false;
        for (size_t v = 0; v < inner; ++v)
            if (shape.loops[v] > 1 && leaf.strides[v] != 0) return true;
        return leaf.data == nullptr || leaf.address() == nullptr ||
               size_of(table) > tuning::largest_turned_table / leaf.element_size;
    };
    if ((shape.traits & has::settled_counters) != 0 ||
        shape.points() < tuning::fewest_rows_to_turn * table[2] * table[3] || any_leaf(shape.leaves, stays_apart))
        return 0;
    int64_t copied = 0;
    for (leaf_entry& leaf : shape.leaves) {
        if (shape.runs_on(leaf.strides)) continue;
        int64_t* const strides = leaf.strides;
        const any_tensor copy =
            point_at_copy(shape, leaf, table, {strides[inner + 1], strides[inner + 2], 0, strides[inner]});
        strides[inner + 1] = copy.strides[0], strides[inner + 2] = copy.strides[1];
        strides[inner - 1] = copy.strides[2], strides[inner] = copy.strides[3];
        copied += size_of(table) * leaf.element_size;
    }
    return copied;
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
