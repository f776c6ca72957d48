#pragma once

// A gather of single elements down the columns of a wide table touches a new cache line at each lookup. Copying a
// narrow panel of columns first, and finishing those columns of the result, keeps every lookup in the cache.

#include "gatherfuse/runtime/nest.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// Whether a leaf is read directly under one gather, whose index changes from element to element.
inline bool is_picked_by_element(const nest& shape, const leaf_entry& leaf) {
    const bool in_first_order = (shape.traits & has::reordered) == 0;
    return in_first_order && leaf.data != nullptr && leaf.variables == shape.counters + 1 &&
           (leaf.through.index_uses & bit(shape.inner())) != 0;
}

/// Whether a leaf is a large table that is read at a picked row and the loop's own column, often enough to pack.
[[gnu::noinline, GATHERFUSE_COLD]] inline bool wants_panels(const nest& shape, const leaf_entry& leaf) {
    const size_t inner = shape.inner();
    const int64_t rows = leaf.through.picked_extent;
    return is_picked_by_element(shape, leaf) && leaf.strides[inner] == 1 && leaf.strides[inner - 1] == 0 &&
           leaf.strides[inner + 1] != 0 && 2 * shape.loops[inner - 1] >= rows &&
           rows * shape.loops[inner] * leaf.element_size > tuning::private_cache_bytes;
}

struct panel_plan {
    /// 0 if panels would not help.
    int64_t columns = 0;
    int64_t bytes = 0;
};

[[gnu::noinline, GATHERFUSE_COLD]] inline panel_plan plan_panels(const nest& shape) {
    int64_t column_bytes = 0;
    for (const leaf_entry& leaf : shape.leaves)
        if (wants_panels(shape, leaf)) column_bytes += leaf.through.picked_extent * leaf.element_size;
    if (column_bytes == 0) return {};
    const int64_t columns =
        std::min(tuning::private_cache_bytes / column_bytes / tuning::narrowest_panel * tuning::narrowest_panel,
                 tuning::widest_panel);
    if (columns == 0 || 2 * columns > shape.loops[shape.inner()]) return {};
    return {columns, columns * column_bytes};
}

/// Copies the columns of `part` from some `rows` of a table, to where those lie in its `panel`.
[[GATHERFUSE_LEAN]] inline void pack_rows(const nest& shape, const leaf_entry& leaf, const any_box& part, interval rows,
                                          std::byte* panel) {
    const int64_t stride = leaf.strides[shape.counters] * leaf.element_size;
    const int64_t bytes = part[shape.inner()].size() * leaf.element_size;
    const std::byte* table = leaf.address();
    for (size_t v = 0; v < shape.counters; ++v) table += part[v].begin * leaf.strides[v] * leaf.element_size;
    for (int64_t row = rows.begin; row < rows.end; ++row) {
        if (const int64_t ahead = row + 2 * tuning::prefetch_distance; ahead < rows.end)
            prefetch_bytes(table + ahead * stride, bytes);
        std::memcpy(panel + row * bytes, table + row * stride, static_cast<size_t>(bytes));
    }
}

/// Points a copy's leaf at the `panel` that has those `columns` of its table.
inline void read_panel(const nest& shape, const leaf_entry& packed, interval columns, const std::byte* panel) {
    point_leaf(packed, displaced(panel, -columns.begin * packed.element_size));
    std::fill_n(packed.strides, shape.counters, 0);
    packed.strides[shape.inner()] = 1;
    packed.strides[shape.counters] = columns.size();
}

/// Copies the columns of `part` into `scratch`, and points the copy's tables at them.
inline void pack_panels(const nest& shape, const kernel_copy& copy, const any_box& part, const panel_plan& plan,
                        std::byte* scratch) {
    for (const leaf_entry& leaf : shape.leaves) {
        if (!wants_panels(shape, leaf)) continue;
        pack_rows(shape, leaf, part, {0, leaf.through.picked_extent}, scratch);
        read_panel(shape, copy.own(leaf), part[shape.inner()], scratch);
        scratch += leaf.through.picked_extent * plan.columns * leaf.element_size;
    }
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
