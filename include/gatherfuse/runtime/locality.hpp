#pragma once

// Guessing, from a few positions, whether lookups of single elements will miss the cache. Only speed depends on it.

#include <cstring>

#include "gatherfuse/runtime/panels.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// Whether `count` positions, which step by `scale` bytes, reach further than `cached` bytes.
[[GATHERFUSE_APART]] inline bool lie_far_apart(int64_t count, int64_t scale, int64_t cached,
                                               function_ref<int64_t(int64_t)> position) {
    int64_t lowest = position(0);
    int64_t highest = lowest;
    for (int64_t i = 1; i < tuning::sampled_positions; ++i) {
        const int64_t next = position(i * count / tuning::sampled_positions);
        lowest = std::min(lowest, next), highest = std::max(highest, next);
    }
    // The positions may not have been checked yet, so their distance could overflow an integer.
    return (static_cast<double>(highest) - static_cast<double>(lowest)) * static_cast<double>(std::abs(scale)) >
           static_cast<double>(cached);
}

/// Whether a leaf is an index that the user stored, and that starts with positions far apart.
[[GATHERFUSE_COLD]] inline bool jumps_far(const nest& shape, const leaf_entry& index, int64_t scale) {
    if (!index.through.as_index || index.data == nullptr || index.origin.value != nullptr ||
        index.variables != shape.counters || (index.element_size != 4 && index.element_size != 8))
        return false;
    return lie_far_apart(tuning::strip_points, scale, tuning::least_scattered_bytes, [&](int64_t i) {
        const auto read = [&](auto word) -> int64_t {
            std::memcpy(&word, index.address() + i * index.strides[shape.inner()] * index.element_size, sizeof word);
            return word;
        };
        return index.element_size == 4 ? read(std::int32_t{}) : read(int64_t{});
    });
}

/// Whether long rows are picked, element by element and in no order, from a range that no cache holds. Strips are then
/// quicker than a fused loop: they know their positions beforehand, and so can prefetch them.
[[gnu::noinline, GATHERFUSE_COLD]] inline bool picks_from_memory(const nest& shape) {
    if (shape.loops[shape.inner()] < tuning::strip_points || shape.points() == 0) return false;
    return any_leaf(shape.leaves, [&](const leaf_entry& table) {
        if (!is_picked_by_element(shape, table)) return false;
        const int64_t scale = std::abs(table.strides[shape.counters]) * table.element_size;
        return table.through.picked_extent * scale > tuning::uncached_table_bytes &&
               any_leaf(shape.leaves, [&](const leaf_entry& index) { return jumps_far(shape, index, scale); });
    });
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
