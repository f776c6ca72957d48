#pragma once

// Before a scatter that leaves out its `self`, each place that the index reaches is set to the reduction's identity.

#include "gatherfuse/core/buffer.hpp"
#include "gatherfuse/runtime/scatter_buckets.hpp"
#include "gatherfuse/runtime/scatter_groups.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// Entry by entry, on this thread.
[[GATHERFUSE_LEAN]] inline void forget_in_order(const scatter_job& job) {
    any_box rows = whole(job.shape.loops);
    if (job.functions.moves_rows) rows[job.shape.inner()] = {0, 1};
    evaluate_strips(*job.key_strips, job.kernel, rows, [&](const strip_evaluator& strips, const any_box& strip) {
        move_shape move;
        shape_move(move, job.key_strips->layout, strip, ~0U, job.out.strides.data(), job.element_size, ~0U);
        std::byte* const origin = job.place_of(first_point(strip));
        move.for_each_row([&](int64_t /*buffered*/, int64_t spread, int64_t list) {
            job.functions.monoid->forget({origin + spread,
                                          move.row.spread,
                                          strips.keys() + list,
                                          move.row.list,
                                          job.key_bytes(),
                                          nullptr,
                                          0,
                                          move.row.extent,
                                          job.columns(),
                                          {},
                                          false,
                                          job.step()});
        });
    });
}

/// The bytes that `forget_marked` needs, or 0 if it does not suit the job.
[[gnu::noinline, GATHERFUSE_COLD]] inline int64_t marks_for(const scatter_job& job) {
    if (job.shape.points() < tuning::task_work || !has_sortable_entries(job)) return 0;
    const int64_t gain = job.shape.points() / job.entries() * job.shape.threads(tasks_for(job.entries()));
    const int64_t most_keys = gain >= tuning::least_gain_for_marks ? tuning::most_marks_for_an_entry * job.entries()
                                                                   : job.entries() / tuning::least_gain_for_marks;
    return job.sorted_keys() <= most_keys ? job.sorted_keys() + 1 : 0;
}

/// `marks` has a byte for each key, after one for those that were dropped.
[[GATHERFUSE_LEAN]] inline void mark_keys(std::uint8_t* marks, const int64_t* keys, int64_t count, bool are_shared) {
    static_assert(dropped == -1);
    if (!are_shared) {
#pragma GCC unroll 4
        for (int64_t i = 0; i < count; ++i) marks[keys[i]] = 1;
        return;
    }
    // Writing a mark again would take its cache line from the other threads, so that write goes elsewhere.
    std::uint8_t spare = 1;
    for (int64_t i = 0; i < count; ++i) {
        const std::array places{marks + keys[i], &spare};
        __atomic_store_n(places[__atomic_load_n(places[0], __ATOMIC_RELAXED)], 1, __ATOMIC_RELAXED);
    }
}

/// The outermost counters, as far as the keys are the same along those. Only the first of these planes need be marked.
[[gnu::noinline, GATHERFUSE_COLD]] inline any_extents planes_that_share_keys(const scatter_job& job) {
    any_extents planes = filled<max_rank>(1);
    int64_t entries = job.entries();
    for (size_t v = 0; job.places > 0 && v < job.shape.inner(); ++v) {
        const auto moves = [v](const leaf_entry& leaf) { return leaf.moves_along(v); };
        entries /= job.shape.loops[v];
        if (entries < tuning::smallest_marked_plane ||
            (job.shape.loops[v] > 1 && any_leaf({job.shape.leaves.begin(), job.shape.key_leaves}, moves)))
            break;
        planes[v] = job.shape.loops[v];
    }
    return planes;
}

/// Threads mark the keys that they meet, and stop early if that is all of them. Each place is then set once.
[[gnu::noinline, GATHERFUSE_COLD]] inline void forget_marked(const scatter_job& job) {
    const buffer storage(job.sorted_keys() + 1, 1);
    auto* const marks = storage.as<std::uint8_t>() + 1;
    marks[dropped] = 1;
    in_shares(job.sorted_keys(), [=](interval some) { std::fill_n(marks + some.begin, some.size(), 0); });
    const any_extents planes = planes_that_share_keys(job);
    const int64_t entries = job.entries() / size_of(planes);
    const int64_t tasks = tasks_for(entries);
    const int threads = job.shape.threads(tasks);
    int64_t first_unmarked = 0;
    parallel_for(tasks, threads, [&](int64_t task, int /*slot*/) {
        int64_t key = __atomic_load_n(&first_unmarked, __ATOMIC_RELAXED);
        while (key < job.sorted_keys() && __atomic_load_n(marks + key, __ATOMIC_RELAXED) != 0) ++key;
        __atomic_store_n(&first_unmarked, key, __ATOMIC_RELAXED);
        if (key == job.sorted_keys()) return;
        entry_reader{job}(share_of(entries, tasks, task), false,
                          [=](const int64_t* keys, const std::byte* /*values*/, int64_t count) {
                              mark_keys(marks, keys, count, threads > 1);
                          });
    });
    const int64_t shares = tasks_for(job.sorted_keys() * (job.places > 0 ? 1 : job.shape.points() / job.entries()));
    in_shares(job.sorted_keys(), shares, [&](interval left) {
        std::array<int64_t, tuning::listed_entries> keys;
        keyed_updates rows{nullptr, 0, keys.data(), 1, job.sorted_key_bytes(), nullptr, 0, 0, job.columns(), {}, false};
        while (left.size() > 0) {
            int64_t count = 0;
            for (; left.size() > 0 && count < tuning::listed_entries; count += marks[left.begin++])
                keys[static_cast<size_t>(count)] = left.begin;
            rows.count = count;
            const auto in_plane = [&](int64_t offset) {
                rows.out = job.out.data + offset;
                job.functions.monoid->forget(rows);
            };
            if (job.wide)
                for_each_plane(job, in_plane);
            else
                for_each_plane(job, whole(planes), in_plane);
        }
    });
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
