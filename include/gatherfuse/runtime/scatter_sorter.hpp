#pragma once

// Sorting the wide entries of a bucket by key, so that each row of the destination is finished in registers, as it is
// through a plan.

#include "gatherfuse/runtime/scatter_lists.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// Collects entries, and sorts and applies as many at a time as the stack has room for. Each key's keep their order.
class entry_sorter {
    using cursor = std::uint16_t;
    static_assert(std::max(tuning::sorted_entries, tuning::most_sorted_keys) <= std::numeric_limits<cursor>::max());

public:
    /// For a bucket that has those `keys`.
    entry_sorter(const scatter_job& job, const list_applier& lists, interval keys)
        : lists_(lists),
          first_place_(lists.origin() + keys.begin * job.key_bytes()),
          key_bytes_(job.key_bytes()),
          key_count_(static_cast<size_t>(keys.size())) {}

    /// Adds `count` entries, whose keys are counted from the bucket's first.
    template <class Entry>
    GATHERFUSE_INLINE void add(int64_t count, const Entry entry_at, const partition_plan::key_in_bucket* keys) {
        for (int64_t i = 0; i < count;) {
            size_t next = count_;
            for (; i < count && next < entries_.size(); ++i, ++next, keep_scalar())
                entries_[next] = entry_at(i), keys_[next] = static_cast<cursor>(keys[i]);
            count_ = next;
            if (next == entries_.size()) flush();
        }
    }

    [[GATHERFUSE_LEAN]] void flush() {
        const size_t count = std::exchange(count_, 0);
        if (count == 0) return;
        std::array<cursor, tuning::most_sorted_keys> cursors;
        std::array<update_run, tuning::most_sorted_keys> runs;
        std::array<int64_t, tuning::sorted_entries + 2 * tuning::element_prefetch_distance> sorted;
        update_list list = lists_.empty_list(sorted.data(), runs.data());
        std::fill_n(cursors.data(), key_count_, 0);
        for (size_t i = 0; i < count; ++i) ++cursors[keys_[i]];
        for (size_t key = 0; key < key_count_; ++key) {
            const int64_t size = std::exchange(cursors[key], static_cast<cursor>(list.count));
            list.count += size;
            runs[static_cast<size_t>(list.run_count)] = {first_place_ + static_cast<int64_t>(key) * key_bytes_,
                                                         list.count};
            list.run_count += size > 0 ? 1 : 0;
        }
        for (size_t i = 0; i < count; ++i) sorted[cursors[keys_[i]]++] = entries_[i];
        pad_for_tiles(list, sorted.data());
        list.prefetches_source = list.prefetches_places = true;
        lists_.apply(list);
    }

private:
    std::array<int64_t, tuning::sorted_entries> entries_;
    std::array<cursor, tuning::sorted_entries> keys_;
    size_t count_ = 0;
    const list_applier& lists_;
    std::byte* first_place_;
    int64_t key_bytes_;
    size_t key_count_;
};

}  // namespace gf::inline GATHERFUSE_BUILD::detail
