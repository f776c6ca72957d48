#pragma once

// Guessing, from a few positions, whether lookups will miss the cache. Only speed depends on the guesses, but
// `linear_picks` relies on what it reads through `stored_position`.

#include <cstring>

#include "gatherfuse/runtime/panels.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// Whether `count` positions, which step by `scale` bytes, reach further than `cached` bytes.
[[GATHERFUSE_LEAN]] inline bool lie_far_apart(int64_t count, int64_t scale, int64_t cached,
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

/// Whether a leaf is an index that the user stored, and so can be sampled before anything runs.
inline bool is_stored_index(const nest& shape, const leaf_entry& leaf) {
    return leaf.through.as_index && leaf.data != nullptr && leaf.origin.value == nullptr &&
           leaf.variables == shape.counters && (leaf.element_size == 4 || leaf.element_size == 8);
}

/// What that has after `steps` of counter `v`.
inline int64_t stored_position(const leaf_entry& index, size_t v, int64_t steps) {
    const auto read = [&](auto word) -> int64_t {
        std::memcpy(&word, index.address() + steps * index.strides[v] * index.element_size, sizeof word);
        return word;
    };
    return index.element_size == 4 ? read(std::int32_t{}) : read(int64_t{});
}

/// Whether a scatter's keys are one stored index that comes in runs of that average `length` along counter `v`, as a
/// sorted list of edges does.
[[gnu::noinline, GATHERFUSE_COLD]] inline bool keys_come_in_runs(const nest& shape, size_t v, int64_t length) {
    if (shape.key_leaves != 1 || !is_stored_index(shape, shape.leaves[0]) ||
        shape.loops[v] < tuning::fewest_listed_updates || shape.points() == 0)
        return false;
    int64_t changes = 0;
    int64_t key = stored_position(shape.leaves[0], v, shape.loops[v] / 2);
    for (int64_t i = 1; i <= tuning::sampled_keys; ++i) {
        const int64_t next = stored_position(shape.leaves[0], v, shape.loops[v] / 2 + i);
        changes += next != std::exchange(key, next) ? 1 : 0;
        if (changes * length > tuning::sampled_keys) return false;
    }
    return true;
}

/// How far apart the positions are that neighbouring entries pick.
enum class pick_order : std::uint8_t { unknown, close, scattered };

/// That of the indices among `leaves` that the user stored, from their start along counter `v`: scattered if any
/// reaches further than `cached` bytes.
[[gnu::noinline, GATHERFUSE_COLD]] inline pick_order order_of_picks(const nest& shape, span<const leaf_entry> leaves,
                                                                    size_t v, int64_t scale,
                                                                    int64_t cached = tuning::least_scattered_bytes) {
    pick_order found = pick_order::unknown;
    if (shape.loops[v] < tuning::strip_points || shape.points() == 0) return found;
    for (const leaf_entry& index : leaves) {
        if (!is_stored_index(shape, index)) continue;
        const auto position = [&](int64_t i) { return stored_position(index, v, i); };
        if (lie_far_apart(tuning::strip_points, scale, cached, position)) return pick_order::scattered;
        found = pick_order::close;
    }
    return found;
}

/// Whether the rows that a store picks follow each other closely enough for the hardware, as those of a sorted index
/// may.
[[gnu::noinline, GATHERFUSE_COLD]] inline bool picks_rows_in_order(const nest& shape) {
    const auto is_unknown = [&](const leaf_entry& leaf) {
        return is_picked_by_element(shape, leaf) || (leaf.through.as_index && !is_stored_index(shape, leaf));
    };
    return !any_leaf(shape.leaves, is_unknown) &&
           order_of_picks(shape, shape.leaves, shape.inner() - 1, 1, tuning::strip_points) == pick_order::close;
}

/// Whether a loop over narrow rows, which prefetches none, would wait for those that it picks as counter `v` goes on.
[[gnu::noinline, GATHERFUSE_COLD]] inline bool waits_for_narrow_rows(const nest& shape, size_t v) {
    return shape.looks_past_cache(tuning::least_scattered_bytes) &&
           order_of_picks(shape, shape.leaves, v, tuning::cache_line) != pick_order::close;
}

/// The order in which a scatter's source picks rows, as counter `entry` goes on. Unknown unless its table is large.
[[gnu::noinline, GATHERFUSE_COLD]] inline pick_order order_of_source(const nest& shape, size_t entry) {
    const leaf_entry* const table = shape.main_leaf(1);
    if (table == nullptr || table->through.picked_extent == 0 ||
        table->origin.memory.size() <= tuning::shared_cache_bytes)
        return pick_order::unknown;
    return order_of_picks(shape, part_of_scatter(shape, false).leaves, entry,
                          table->picked_stride() * table->element_size);
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
