#pragma once

// Scattering through a plan, whose entries are grouped by key already.

#include "gatherfuse/runtime/scatter_lists.hpp"
#include "gatherfuse/runtime/scatter_strategy.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// Calls `visit` with the offset, in bytes, of each of some `planes` of the destination.
[[GATHERFUSE_LEAN]] inline void for_each_plane(const scatter_job& job, const any_box& planes,
                                               cold_ref<void(int64_t)> visit) {
    any_extents at{};
    do visit(offset_at(at, job.out.strides, job.shape.inner()) * job.element_size);
    while (advance(at, planes, job.shape.inner()));
}

/// The same for each of an entry's rows.
[[GATHERFUSE_LEAN]] inline void for_each_plane(const scatter_job& job, cold_ref<void(int64_t)> visit) {
    any_box planes = whole(job.shape.loops);
    for (size_t v = 0; v <= job.entry; ++v) planes[v] = {0, 1};
    for_each_plane(job, planes, visit);
}

/// Tasks take shares of the entries, in their grouped order. A group that began before a share is combined into that
/// task's *spill* instead, starting from the identity, and the spills are merged last.
class group_scatter {
public:
    /// If there is a `start`, the destination has no values yet, and each task writes that to the keys that it comes
    /// to. `columns` are the values of the innermost counter to apply. Only tiles can take some without the others.
    group_scatter(const scatter_job& job, const scatter_strategy& chosen, const groups& grouped, std::byte* spills,
                  bool excludes_self, const void* start, interval columns)
        : job_(job),
          chosen_(chosen),
          grouped_(grouped),
          spills_(spills),
          excludes_self_(excludes_self),
          start_(start),
          columns_(columns) {}

    [[GATHERFUSE_COLD]] void run() const {
        parallel_for(chosen_.tasks, job_.shape.threads(chosen_.tasks), [&](int64_t task, int /*slot*/) {
            const share mine = share_for(task);
            if (mine.positions.size() == 0) return;
            if (chosen_.by_keys) return apply_by_keys(mine);
            if (job_.fuses_sorted) return apply_sorted(mine);
            list_applier::with(job_, mine.part, [&](const list_applier& lists) { apply_lists(mine, lists); });
        });
        for (int64_t task = 0; spills_ != nullptr && task < chosen_.tasks; ++task) {
            share mine = share_for(task);
            if (!begins_within_group(mine)) continue;
            std::byte* const place = job_.place_of(first_point(mine.part)) + (mine.keys.begin - 1) * job_.key_bytes();
            for_each_plane(job_, [&](int64_t offset) {
                job_.functions.monoid->merge(place + offset, job_.step(), mine.spill,
                                             job_.functions.moves_rows ? columns_.size() : 1);
                mine.spill += job_.columns() * job_.element_size;
            });
        }
    }

private:
    struct share {
        any_box part;
        interval positions;
        /// Those whose groups begin at these positions.
        interval keys;
        std::byte* spill;
    };

    [[nodiscard, GATHERFUSE_LEAN]] share share_for(int64_t task) const {
        share mine{whole(job_.shape.loops), {}, {}, displaced(spills_, task * job_.entry_bytes())};
        const auto edge = [&](int64_t number, int64_t& position, int64_t& key) {
            position = share_of(grouped_.entries(), chosen_.shares, number).begin;
            key = grouped_.keys;
            if (position == grouped_.entries()) return;
            if (spills_ == nullptr) position = grouped_.offsets[grouped_.key_at(position)];
            key = grouped_.key_at(position - 1) + 1;
        };
        edge(task % chosen_.shares, mine.positions.begin, mine.keys.begin);
        edge(task % chosen_.shares + 1, mine.positions.end, mine.keys.end);
        mine.part[job_.shape.inner()] = columns_;
        const any_extents at = unravel(task / chosen_.shares, planes_of(job_));
        for (size_t v = 0; v < job_.entry; ++v) mine.part[v] = {at[v], at[v] + 1};
        return mine;
    }

    [[nodiscard]] bool begins_within_group(const share& mine) const {
        return mine.positions.size() > 0 && grouped_.offsets[mine.keys.begin] > mine.positions.begin;
    }

    void write_start(interval keys) const {
        if (start_ != nullptr)
            fill_elements(job_.out.data + keys.begin * job_.key_bytes(), keys.size() * job_.key_stride, start_,
                          job_.element_size);
    }

    void apply_by_keys(share mine) const {
        write_start(mine.keys);
        mine.part[job_.entry] = mine.positions;
        scatter_by_strips(job_, mine.part, {0, job_.keys}, false);
    }

    [[GATHERFUSE_LEAN]] void apply_sorted(const share& mine) const {
        const any_extents at = first_point(mine.part);
        const void* const identity = job_.functions.monoid != nullptr ? job_.functions.monoid->identity : nullptr;
        if (begins_within_group(mine))
            job_.functions.sorted(job_.kernel, {at,
                                                grouped_.offsets,
                                                {mine.keys.begin - 1, mine.keys.begin},
                                                mine.positions,
                                                mine.spill,
                                                0,
                                                identity,
                                                nullptr});
        job_.functions.sorted(job_.kernel, {at, grouped_.offsets, mine.keys, mine.positions, job_.place_of(at),
                                            job_.key_stride, start_, excludes_self_ ? identity : nullptr});
    }

    [[GATHERFUSE_LEAN]] void apply_lists(const share& mine, const list_applier& lists) const {
        std::array<update_run, tuning::listed_entries> runs;
        const int64_t* const offsets = grouped_.offsets;
        const interval positions = mine.positions;
        const int64_t columns = job_.columns();
        const int64_t key_bytes = job_.key_bytes();
        const int64_t longest =
            job_.fuses_lists ? tuning::listed_entries : job_.value_strips->layout.extents[job_.entry];
        std::byte* const origin = lists.origin();
        update_list list = lists.empty_list(nullptr, runs.data());
        list.prefetches_source |=
            grouped_.order != nullptr && job_.shape.points() * job_.element_size > tuning::private_cache_bytes;
        list.distance *= tuning::grouped_lead;
        list.start = start_;
        list.start_if_reached = excludes_self_ ? job_.functions.monoid->identity : start_;
        // Tiles write their own starting values, and so are given the empty groups too.
        const bool lists_empty = job_.fuses_lists && start_ != nullptr;
        int64_t started = mine.keys.begin;
        int64_t key = grouped_.key_at(positions.begin);
        for (int64_t first = positions.begin; first < positions.end; first += list.count) {
            int64_t count = std::min(longest, positions.end - first);
            size_t run_count = 0;
            while (offsets[key + 1] <= first) ++key;
            const bool spills = offsets[key] < positions.begin;
            list.first_whole = offsets[key] < first || spills ? 1 : 0;
            if (spills) {
                if (first == positions.begin) job_.functions.monoid->clear(mine.spill, 1, job_.entry_elements());
                count = std::min(count, offsets[key + 1] - first);
                runs[run_count++] = {mine.spill, count};
            } else {
                const int64_t first_key = key;
                int64_t done = 0;
                for (; done < count && run_count < runs.size(); ++key) {
                    const int64_t end = offsets[key + 1] - first;
                    runs[run_count] = {origin + key * key_bytes, end};
                    run_count += end > done || lists_empty ? 1 : 0;
                    done = end;
                }
                write_start({std::exchange(started, key), lists_empty ? first_key : key});
                --key;
                runs[run_count - 1].end = count = std::min(count, done);
                if (excludes_self_ && !job_.fuses_lists)
                    for_each_plane(job_, [&](int64_t offset) {
                        for (auto r = static_cast<size_t>(list.first_whole); r < run_count; ++r)
                            job_.functions.monoid->clear(runs[r].place + offset, job_.step(), columns);
                    });
            }
            list.count = count;
            list.run_count = static_cast<int64_t>(run_count);
            // A thread often goes on to the next share.
            list.listed = grouped_.entries() - first;
            list.entries = grouped_.order != nullptr ? grouped_.order + first : nullptr;
            list.origin[job_.entry] = first;
            lists.apply(list, spills);
        }
        write_start({started, mine.keys.end});
    }

    const scatter_job& job_;
    const scatter_strategy& chosen_;
    const groups& grouped_;
    std::byte* spills_;
    bool excludes_self_;
    const void* start_;
    interval columns_;
};

}  // namespace gf::inline GATHERFUSE_BUILD::detail
