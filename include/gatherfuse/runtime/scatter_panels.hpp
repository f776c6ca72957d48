#pragma once

// A sorted plan may pick each row of a table many times, and still miss the cache each time if the table is larger than
// that. It then takes a panel of columns at a time, from a copy that the last cache holds. No sum changes its order.

#include <bitset>

#include "gatherfuse/runtime/locality.hpp"
#include "gatherfuse/runtime/partition.hpp"
#include "gatherfuse/runtime/scatter_job.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// Whether a stretch from the middle of a scatter's `index` reaches all over a table with rows of that many bytes, and
/// seldom repeats. If not, the cache has most of its rows already.
[[GATHERFUSE_COLD]] inline bool picks_evenly(const scatter_setup& job, const leaf_entry& index, int64_t row_bytes) {
    constexpr int64_t samples = tuning::sampled_for_panels;
    constexpr unsigned hash_bits = std::bit_width(uint64_t{16 * samples - 1});
    const auto position = [&](int64_t i) {
        return stored_position(index, job.entry, (job.entries() - samples) / 2 + i);
    };
    if (!is_stored_index(job.shape, index) ||
        !lie_far_apart(samples, row_bytes, tuning::reachable_cache_bytes() / 4, position))
        return false;
    std::bitset<size_t{1} << hash_bits> seen;
    for (int64_t i = 0; i < samples; ++i)
        seen[static_cast<size_t>(static_cast<uint64_t>(position(i)) * golden_ratio >> (64 - hash_bits))] = true;
    return seen.count() >= tuning::fewest_distinct_for_panels;
}

/// Of the table that a scatter's source reads most. `columns` is 0 unless they pay.
[[gnu::noinline, GATHERFUSE_COLD]] inline panel_plan plan_row_panels(const scatter_setup& job) {
    const nest source = part_of_scatter(job.shape, false);
    const leaf_entry* const table = source.main_leaf(1);
    if (table == nullptr || table->variables != source.counters + 1 || table->strides[source.inner()] != 1 ||
        table->strides[job.entry] != 0)
        return {};
    const int64_t rows = table->through.picked_extent;
    const int64_t row_bytes = job.columns() * table->element_size;
    const int64_t cache = tuning::reachable_cache_bytes();
    const panel_plan plan{tuning::row_panel_bytes / table->element_size, tuning::row_panel_bytes * rows};
    const bool pays =
        job.entries() >= std::max(tuning::picks_of_each_for_panels * rows, tuning::sampled_for_panels) &&
        rows * row_bytes > cache && plan.columns >= job.functions.simd_width && job.columns() >= 2 * plan.columns &&
        8 * plan.bytes <= 7 * cache &&
        any_leaf(source.leaves, [&](const leaf_entry& index) { return picks_evenly(job, index, row_bytes); });
    return pays ? plan : panel_plan{};
}

/// Visits each panel's columns, with a job that reads them from `scratch`.
[[GATHERFUSE_COLD]] inline void for_each_row_panel(scatter_job job, const panel_plan& plan, std::byte* scratch,
                                                   cold_ref<void(const scatter_job&, interval columns)> visit) {
    const nest& shape = job.shape;
    const leaf_entry& table = *part_of_scatter(shape, false).main_leaf(1);
    const int64_t tasks = tasks_for(table.through.picked_extent * plan.columns);
    job.distance = shape.rows_ahead(plan.columns);
    kernel_copy::with(shape, job.kernel, [&](const kernel_copy& copy) {
        job.kernel = copy.kernel();
        any_box part = whole(shape.loops);
        for (int64_t panel = 0; panel * plan.columns < job.columns(); ++panel) {
            part[shape.inner()] = piece_of({0, job.columns()}, plan.columns, panel);
            parallel_for(tasks, [&](int64_t task, int /*slot*/) {
                pack_rows(shape, table, part, share_of(table.through.picked_extent, tasks, task), scratch);
            });
            read_panel(shape, copy.own(table), part[shape.inner()], scratch);
            visit(job, part[shape.inner()]);
        }
    });
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
