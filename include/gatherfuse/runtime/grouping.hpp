#pragma once

// An index's entries, by key.

#include <algorithm>
#include "gatherfuse/core/buffer.hpp"
#include "gatherfuse/runtime/partition.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// Those of key k are `order[offsets[k]]` to `order[offsets[k + 1] - 1]`, in rising order.
struct groups {
    const int64_t* offsets = nullptr;
    /// Null when the entries are in that order already.
    const int64_t* order = nullptr;
    int64_t keys = 0;

    [[nodiscard]] int64_t entries() const { return offsets[keys]; }
    [[nodiscard, GATHERFUSE_LEAN]] int64_t key_at(int64_t position) const {
        return std::upper_bound(offsets, offsets + keys + 1, position) - offsets - 1;
    }
};

/// The `size + 1` offsets of keys that are in order already.
inline void offsets_of_sorted(const int64_t* keys, int64_t entries, int64_t size, int64_t* offsets) {
    in_shares(size + 1, tasks_for(entries + size), [&](interval mine) {
        int64_t entry = std::lower_bound(keys, keys + entries, mine.begin) - keys;
        for (int64_t key = mine.begin; key < mine.end; ++key)
            for (offsets[key] = entry; entry < entries && keys[entry] == key;) ++entry;
    });
}

/// Writes the offsets and the order of the keys in one bucket, of `size` keys in all.
[[GATHERFUSE_LEAN]] inline void group_bucket(const partition& parts, int64_t bucket, int64_t size, int64_t* offsets,
                                             int64_t* order) {
    const partition_plan& plan = parts.plan();
    // Each key's cursor starts where its group does, and so ends as the next group's offset.
    int64_t* const cursors = offsets + (bucket << plan.shift) + 1;
    const int64_t count = std::min(plan.keys_in_a_range(), size - (bucket << plan.shift));
    std::fill_n(cursors, count, 0);
    parts.for_each_segment(bucket, {0, parts.chunks()}, [=](const partition::segment& next) {
        for (int64_t i = 0, end = next.count; i < end; ++i) ++cursors[next.keys[i]];
    });
    const int64_t first = parts.entries_before(bucket);
    int64_t total = first;
    for (int64_t key = 0; key < count; ++key) total += std::exchange(cursors[key], total);
    std::fill(order + first, order + total, 0);  // as in `partition`, to fetch it in order
    parts.for_each_segment(bucket, {0, parts.chunks()}, [=](const partition::segment& given) {
        const partition::segment next = given;
        for (int64_t i = 0; i < next.count; ++i) order[cursors[next.keys[i]]++] = next.entry(i);
    });
}

/// Groups `entries` keys below `size`, and leaves out the negative ones. It writes the `size + 1` offsets, and the
/// order to where `room_for(kept entries)` says.
[[gnu::noinline, GATHERFUSE_FEW_PASSES]] inline void group_entries(const int64_t* keys, int64_t entries, int64_t size,
                                                                   int64_t* offsets,
                                                                   cold_ref<int64_t*(int64_t)> room_for) {
    const int threads = threads_for((entries + size) / tuning::task_work);
    const partition_plan plan(entries, size, 0, std::numeric_limits<int64_t>::max() / 2, threads);
    const buffer scratch(plan.scratch_bytes(), 1);
    const partition parts(plan, {0, entries}, scratch.as<std::byte>());
    parts.sort(threads, [&](interval wanted, bool /*with_values*/, partition::sink take) {
        take(keys + wanted.begin, nullptr, wanted.size());
    });
    int64_t* const order = room_for(parts.entries_before(plan.buckets));
    offsets[0] = 0;
    parallel_for(plan.buckets, threads,
                 [&](int64_t bucket, int /*slot*/) { group_bucket(parts, bucket, size, offsets, order); });
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
