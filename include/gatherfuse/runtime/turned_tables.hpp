#pragma once

// In `matmul(x, w)`, every row of results reads all of `w`. Whether a fold's lanes should lie along the results or
// along the terms follows from the sizes. If `w` lies the other way, it is copied first, turned.

#include "gatherfuse/kernel/fold_rows.hpp"
#include "gatherfuse/runtime/table_copies.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// Whether every row of a fold's results reads the whole of a leaf.
[[gnu::noinline, GATHERFUSE_COLD]] inline bool is_shared_table(const nest& shape, const leaf_entry& leaf) {
    if (leaf.data == nullptr || leaf.strides == nullptr || leaf.variables != shape.counters + 1) return false;
    for (size_t v = 0; v < shape.inner(); ++v)
        if (shape.loops[v] > 1 && leaf.strides[v] != 0) return false;
    return leaf.strides[shape.inner()] != 0 && leaf.strides[shape.counters] != 0;
}

/// Points the shared tables of a fold of that many `terms` at copies that suit some `functions`, if those can then run
/// it and could not before. Gives the bytes that it copied.
[[gnu::noinline, GATHERFUSE_COLD]] inline int64_t turn_tables(const nest& shape, int64_t terms,
                                                              const fold_functions& functions) {
    if (functions.fits == nullptr || (shape.traits & (has::strips_only | has::settled_counters)) != 0 ||
        shape.fuses(functions.fits))
        return 0;
    // The counter that a copy's adjacent elements lie along, and the other.
    const bool along_terms = functions.direction == fold_direction::along;
    const size_t minor = along_terms ? shape.counters : shape.inner();
    const size_t major = along_terms ? shape.inner() : shape.counters;
    const int64_t row = shape.loops[shape.inner()];
    const any_extents table = padded(along_terms ? extents<2>{row, terms} : extents<2>{terms, row}, 1);
    // A copy is made while the program is planned, when a temporary has neither an address nor values.
    const auto must_turn = [&](const leaf_entry& leaf) {
        return is_shared_table(shape, leaf) && leaf.strides[minor] != 1 && leaf.address() != nullptr;
    };
    const auto turn = [&](const leaf_entry& leaf) { leaf.strides[minor] = 1, leaf.strides[major] = table[1]; };

    const auto turn_all = [&](const kernel_copy& trial) {
        for (const leaf_entry& leaf : shape.leaves)
            if (must_turn(leaf)) turn(trial.own(leaf));
    };
    if (!would_fit(shape, functions.fits, turn_all)) return 0;
    int64_t copied = 0;
    for (leaf_entry& leaf : shape.leaves) {
        if (!must_turn(leaf)) continue;
        point_at_copy(shape, leaf, table, {leaf.strides[major], leaf.strides[minor]});
        turn(leaf);
        copied += size_of(table) * leaf.element_size;
    }
    return copied;
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
