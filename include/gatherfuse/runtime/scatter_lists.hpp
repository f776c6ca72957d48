#pragma once

// Scattering from lists of entries: those that one thread owns, those of one bucket, or a plan's groups.

#include "gatherfuse/runtime/grouping.hpp"
#include "gatherfuse/runtime/scatter_job.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// One task's way to apply lists: by the fused loop, or else by strips.
class list_applier {
public:
    /// Calls `use` with an applier for `part`, whose counters outside the entries' each have one value.
    [[gnu::noinline]] static void with(const scatter_job& job, const any_box& part,
                                       function_ref<void(const list_applier&)> use) {
        if (job.fuses_lists) return use(list_applier(job, part, nullptr));
        strip_evaluator::with(*job.value_strips, job.kernel,
                              [&](strip_evaluator& strips) { use(list_applier(job, part, &strips)); });
    }

    [[nodiscard]] update_list empty_list(const int64_t* entries, const update_run* runs) const {
        const interval columns = job_.functions.moves_rows ? part_[job_.shape.inner()] : interval{0, 1};
        return {
            entries, 0, 0, runs, 0, job_.entry, first_point(part_), columns, 0, job_.step(), job_.source_exceeds_cache,
            false};
    }

    /// The place of key 0.
    [[nodiscard]] std::byte* origin() const { return job_.place_of(first_point(part_)); }

    /// Applies the list to each of an entry's rows in turn, while what they share is cached. If it `spills`, those rows
    /// lie side by side at its place.
    [[gnu::noinline]] void apply(update_list list, bool spills = false) const {
        const size_t inner = job_.shape.inner();
        const any_extents start = list.origin;
        any_box planes = part_;
        for (size_t v = 0; v <= job_.entry; ++v) planes[v] = {start[v], start[v] + 1};
        if (spills) list.step = 1;
        int64_t plane = 0;
        do {
            list.offset = job_.element_size * (spills ? plane++ * job_.columns()
                                                      : offset_at(list.origin, job_.out.strides, inner) -
                                                            offset_at(start, job_.out.strides, inner));
            strips_ == nullptr ? job_.functions.listed(job_.kernel, list) : apply_by_strips(list);
        } while (advance(list.origin, planes, inner));
    }

private:
    list_applier(const scatter_job& job, const any_box& part, strip_evaluator* strips)
        : job_(job), part_(part), strips_(strips) {}

    void apply_by_strips(const update_list& list) const {
        const strip_layout& layout = job_.value_strips->layout;
        const size_t inner = job_.shape.inner();
        const int64_t width = job_.functions.moves_rows ? layout.extents[inner] : 1;
        any_box strip;
        for (size_t v = 0; v < max_rank; ++v) strip[v] = {list.origin[v], list.origin[v] + 1};
        const update_run* run = list.runs;
        for (int64_t first = 0; first < list.count; first += layout.extents[job_.entry]) {
            const interval entries{first, std::min(list.count, first + layout.extents[job_.entry])};
            while (run->end <= first) ++run;
            for (int64_t column = list.columns.begin; column < list.columns.end; column += width) {
                const int64_t columns = std::min(width, list.columns.end - column);
                if (job_.functions.moves_rows) strip[inner] = {column, column + columns};
                strip[job_.entry] = {list.origin[job_.entry] + entries.begin, list.origin[job_.entry] + entries.end};
                strips_->evaluate(strip, list.entries != nullptr ? list.entries + first : nullptr);
                job_.functions.by_runs(
                    job_.reduction,
                    {run, entries, strips_->values(), columns,
                     list.offset + (column - list.columns.begin) * list.step * job_.element_size, list.step});
            }
        }
    }

    const scatter_job& job_;
    const any_box& part_;
    strip_evaluator* strips_;
};

/// Collects entries that each have a place of their own, and applies them a list at a time.
class entry_collector {
public:
    entry_collector(const scatter_job& job, const list_applier& lists)
        : lists_(lists),
          list_(lists.empty_list(entries_.data(), runs_.data())),
          origin_(lists.origin()),
          key_bytes_(job.key_bytes()) {
        list_.prefetches_places = job.exceeds_cache;
    }

    void prefetch_sources() { list_.prefetches_source = true; }

    /// The entry is left out, without a branch, unless it is `kept`.
    GATHERFUSE_INLINE void add(int64_t entry, int64_t key, bool kept = true) {
        entries_[count_] = entry;
        runs_[count_] = {displaced(origin_, key * key_bytes_), static_cast<int64_t>(count_) + 1};
        count_ += kept ? 1 : 0;
        if (count_ == entries_.size()) flush();
    }

    [[gnu::noinline]] void flush() {
        list_.count = list_.listed = list_.run_count = static_cast<int64_t>(std::exchange(count_, 0));
        if (list_.count > 0) lists_.apply(list_);
    }

private:
    std::array<int64_t, tuning::listed_entries> entries_;
    std::array<update_run, tuning::listed_entries> runs_;
    size_t count_ = 0;
    const list_applier& lists_;
    update_list list_;
    std::byte* origin_;
    int64_t key_bytes_;
};

/// Gives `take` the keys of some `entries` of a wide scatter, at the first point of `part`.
[[gnu::noinline]] inline void read_listed_keys(const scatter_job& job, any_box part, interval entries,
                                               partition::sink take) {
    for (interval& counter : part) counter.end = counter.begin + 1;
    part[job.entry] = entries;
    evaluate_strips(*job.key_strips, job.kernel, part, [&](const strip_evaluator& strips, const any_box& /*strip*/) {
        take(strips.keys(), nullptr, strips.count());
    });
}

/// Applies the entries of `part` whose keys are `owned`, in order.
[[gnu::noinline]] inline void scatter_in_order(const scatter_job& job, const any_box& part, interval owned) {
    any_extents at = first_point(part);
    do {
        any_box plane = part;
        for (size_t v = 0; v < job.entry; ++v) plane[v] = {at[v], at[v] + 1};
        list_applier::with(job, plane, [&](const list_applier& lists) {
            entry_collector collected(job, lists);
            int64_t entry = part[job.entry].begin;
            read_listed_keys(job, plane, part[job.entry],
                             [&](const int64_t* keys, const std::byte* /*values*/, int64_t count) {
                                 for (int64_t i = 0; i < count; ++i)
                                     collected.add(entry++, keys[i], owned.holds(keys[i]));
                             });
            collected.flush();
        });
    } while (advance(at, part, job.entry));
}

/// Calls `visit` with the offset, in bytes, of each of an entry's rows in the destination.
[[gnu::noinline]] inline void for_each_plane(const scatter_job& job, function_ref<void(int64_t)> visit) {
    any_box planes = whole(job.shape.loops);
    for (size_t v = 0; v <= job.entry; ++v) planes[v] = {0, 1};
    any_extents at{};
    do visit(offset_at(at, job.out.strides, job.shape.inner()) * job.element_size);
    while (advance(at, planes, job.shape.inner()));
}

/// Applies the entries at some `positions` of the grouped order. A group that began before them is combined into
/// `spill` instead, starting from the identity. So is a whole group, in its place, if `clears`.
[[gnu::noinline]] inline void scatter_by_groups(const scatter_job& job, const list_applier& lists,
                                                const groups& grouped, interval positions, std::byte* spill,
                                                bool clears) {
    std::array<update_run, tuning::listed_entries> runs;
    const int64_t* const offsets = grouped.offsets;
    const int64_t columns = job.columns();
    const int64_t key_bytes = job.key_bytes();
    const int64_t longest = job.fuses_lists ? tuning::listed_entries : job.value_strips->layout.extents[job.entry];
    std::byte* const origin = lists.origin();
    update_list list = lists.empty_list(nullptr, runs.data());
    list.prefetches_source |=
        grouped.order != nullptr && job.shape.points() * job.element_size > tuning::private_cache_bytes;

    int64_t key = grouped.key_at(positions.begin);
    for (int64_t first = positions.begin; first < positions.end; first += list.count) {
        int64_t count = std::min(longest, positions.end - first);
        size_t run_count = 0;
        while (offsets[key + 1] <= first) ++key;
        const bool spills = offsets[key] < positions.begin;
        if (spills) {
            if (first == positions.begin) job.functions.monoid->clear(spill, 1, job.inner_planes() * columns);
            count = std::min(count, offsets[key + 1] - first);
            runs[run_count++] = {spill, count};
        } else {
            const size_t first_whole = offsets[key] < first ? 1 : 0;
            int64_t done = 0;
            for (; done < count && run_count < runs.size(); ++key) {
                const int64_t end = offsets[key + 1] - first;
                runs[run_count] = {origin + key * key_bytes, end};
                run_count += end > done ? 1 : 0;
                done = end;
            }
            --key;
            runs[run_count - 1].end = count = std::min(count, done);
            if (clears)
                for_each_plane(job, [&](int64_t offset) {
                    for (size_t r = first_whole; r < run_count; ++r)
                        job.functions.monoid->clear(runs[r].place + offset, job.step(), columns);
                });
        }
        list.count = count;
        list.run_count = static_cast<int64_t>(run_count);
        list.listed = std::min(count + 3 * tuning::prefetch_distance, positions.end - first);
        list.entries = grouped.order != nullptr ? grouped.order + first : nullptr;
        list.origin[job.entry] = first;
        lists.apply(list, spills);
    }
}

/// Applies the entries of `part` a slab at a time, each on as many `threads`. `part` is whole in all but its lead
/// counter.
[[gnu::noinline]] inline void scatter_by_partition(const scatter_job& job, const any_box& part,
                                                   const partition_plan& plan, int threads, std::byte* scratch) {
    const int64_t columns = job.columns();
    const size_t lead = job.shape.lead();
    const int64_t scale = job.wide ? 1 : job.shape.points() / columns / job.shape.loops[lead];
    const auto read = [&](interval entries, bool with_values, partition::sink take) {
        if (job.wide) return read_listed_keys(job, part, entries, take);
        for_each_box(job.shape.loops, {entries.begin * columns, entries.end * columns}, [&](any_box box) {
            if (!with_values && job.functions.moves_rows) box[job.shape.inner()] = {0, 1};
            evaluate_strips(with_values ? *job.pair_strips : *job.key_strips, job.kernel, box,
                            [&](const strip_evaluator& strips, const any_box& /*strip*/) {
                                take(strips.keys(), with_values ? strips.values() : nullptr,
                                     strips.count() / (with_values ? columns : 1));
                            });
        });
    };
    const auto apply_rows = [&](const partition& parts, int64_t bucket) {
        list_applier::with(job, part, [&](const list_applier& lists) {
            entry_collector collected(job, lists);
            collected.prefetch_sources();
            parts.for_each_segment(bucket, [&](const partition::segment& next) {
                for (int64_t i = 0; i < next.count; ++i)
                    collected.add(next.entry(i), (bucket << plan.shift) + next.keys[i]);
            });
            collected.flush();
        });
    };
    const auto apply_values = [&](const partition& parts, int64_t bucket) {
        std::array<int64_t, tuning::listed_entries> keys;
        std::byte* const origin = job.out.data + (bucket << plan.shift) * job.key_bytes();
        parts.for_each_segment(bucket, [&](const partition::segment& next) {
            for (int64_t first = 0; first < next.count; first += tuning::listed_entries) {
                const int64_t count = std::min(tuning::listed_entries, next.count - first);
                const void* const narrow = next.keys + first;
                convert_strip<int64_t, partition_plan::key_in_bucket>(nullptr, keys.data(), &narrow, count);
                job.functions.by_keys(job.reduction, {origin,
                                                      0,
                                                      keys.data(),
                                                      1,
                                                      job.key_bytes(),
                                                      next.payloads + first * plan.value_bytes,
                                                      plan.value_bytes,
                                                      count,
                                                      columns,
                                                      {0, job.keys},
                                                      false});
            }
        });
    };
    for (int64_t first = part[lead].begin * scale, end = part[lead].end * scale; first < end; first += plan.slab) {
        const partition parts(plan, {first, std::min(end, first + plan.slab)}, scratch, threads, read);
        parallel_for(
            plan.buckets, static_cast<int>(std::min<int64_t>(threads, plan.buckets)),
            [&](int64_t bucket, int /*slot*/) { job.wide ? apply_rows(parts, bucket) : apply_values(parts, bucket); });
    }
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
