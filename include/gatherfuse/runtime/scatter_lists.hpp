#pragma once

// Making the lists that a scatter's listed loop works through: in the index's own order, or by destination.

#include "gatherfuse/kernel/scan_rows.hpp"
#include "gatherfuse/kernel/scatter_rows.hpp"
#include "gatherfuse/runtime/grouping.hpp"
#include "gatherfuse/runtime/nest.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// A scatter with its types left behind. At each point, the source is combined into `out`, `key * key_stride` further
/// on.
struct scatter_job {
    const nest& shape;
    const scatter_functions& functions;
    const void* kernel;
    any_target out;
    int64_t element_size;
    int64_t key_stride;
    int64_t keys;
    /// The destination is too large for the caches, and so is a table that the source looks things up in.
    bool exceeds_cache;
    bool source_exceeds_cache;
    /// The source's rows may be read in batches, and have unit steps; and the destination's have too.
    row_facts rows;

    /// The counter along which lists run.
    [[nodiscard]] size_t entry_counter() const { return shape.inner() - (functions.moves_rows ? 1 : 0); }
    /// The elements that one key moves.
    [[nodiscard]] int64_t columns() const { return functions.moves_rows ? shape.loops[shape.inner()] : 1; }
    [[nodiscard]] int64_t step() const { return out.strides[shape.inner()]; }

    /// 1 for each counter but those that run over the index's entries: those along which the destination does not move.
    [[nodiscard, gnu::noinline]] any_extents entry_extents() const {
        any_extents loops = shape.loops;
        for (size_t v = 0; v < shape.counters; ++v)
            if (out.strides[v] != 0) loops[v] = 1;
        return loops;
    }

    [[nodiscard]] update_list list_for(const int64_t* entries, const update_run* runs, interval run) const {
        return {entries, 0, 0, runs, 0, {}, nullptr, run, step(), rows.dense, source_exceeds_cache, false};
    }
};

/// A block of entries: their numbers, from `first` on, their keys, and the place that key 0 of the first would have.
struct key_block {
    const any_extents& at;
    int64_t first;
    std::span<int64_t> keys;
    std::byte* origin;
};

/// Calls `visit` with the keys of `part`, a block of this `length` at a time, in order.
[[gnu::noinline]] inline void for_each_key_block(const scatter_job& job, const any_box& part, int64_t length,
                                                 function_ref<void(const key_block&)> visit) {
    const size_t entry = job.entry_counter();
    std::array<int64_t, tuning::listed_keys> keys;
    any_extents at = first_point(part);
    do {
        for (int64_t first = part[entry].begin; first < part[entry].end; first += length) {
            const interval run{first, std::min(part[entry].end, first + length)};
            at[entry] = first;
            job.functions.keys(job.kernel, at, run, keys.data());
            visit({at,
                   first,
                   {keys.data(), static_cast<size_t>(run.size())},
                   displaced(job.out.data, offset_at(at, job.out.strides, job.shape.counters) * job.element_size)});
        }
    } while (advance(at, part, entry));
}

/// Calls `visit` with the first element of each row that the index reaches, once for each time that it does.
[[gnu::noinline]] inline void for_each_reached(const scatter_job& job, function_ref<void(std::byte*)> visit) {
    const int64_t entry_stride = job.out.strides[job.entry_counter()];
    for_each_key_block(job, whole(job.shape.loops), tuning::listed_keys, [&](const key_block& block) {
        for (size_t i = 0; i < block.keys.size(); ++i)
            if (block.keys[i] >= 0)
                visit(block.origin +
                      (static_cast<int64_t>(i) * entry_stride + block.keys[i] * job.key_stride) * job.element_size);
    });
}

/// Applies the entries of `part` whose keys are `owned`, in order. They are picked out without a branch.
[[gnu::noinline]] inline void scatter_in_order(const scatter_job& job, const any_box& part, interval owned) {
    std::array<int64_t, tuning::listed_entries> entries;
    std::array<update_run, tuning::listed_entries> runs;
    update_list list = job.list_for(entries.data(), runs.data(), part[job.shape.inner()]);
    list.prefetches_places = job.exceeds_cache;
    for_each_key_block(job, part, tuning::listed_entries, [&](const key_block& block) {
        const int64_t entry_bytes = job.out.strides[job.entry_counter()] * job.element_size;
        const int64_t key_bytes = job.key_stride * job.element_size;
        const interval mine = owned;
        const int64_t first = block.first;
        std::byte* origin = block.origin;
        size_t count = 0;
        int64_t entry = first;
        for (const int64_t key : block.keys) {
            const int64_t kept = mine.holds(key) ? 1 : 0;
            std::byte* const place = displaced(origin, key * key_bytes & -kept);
            entries[count] = entry++;
            runs[count] = {place, static_cast<int64_t>(count) + 1};
            count += static_cast<size_t>(kept);
            origin = displaced(origin, entry_bytes);
        }
        if (count == 0) return;
        list.origin = block.at;
        list.count = list.listed = list.run_count = static_cast<int64_t>(count);
        job.functions.listed(job.kernel, list);
    });
}

/// The same for single elements along one dimension, whose lists need no places.
[[gnu::noinline]] inline void scatter_distant(const scatter_job& job, const any_box& part, interval owned) {
    std::array<std::uint16_t, tuning::listed_keys> positions;
    for_each_key_block(job, part, tuning::listed_keys, [&](const key_block& block) {
        int64_t* const keys = block.keys.data();
        const size_t size = block.keys.size();
        const interval mine = owned;
        distant_updates updates{block.at,     block.first,   static_cast<int64_t>(size), nullptr, keys,
                                block.origin, job.key_stride};
        // A sorted index, and a thread that owns all, mostly have nothing to pick out.
        if (!mine.holds(keys[0]) || !mine.holds(keys[size - 1]) || !all_within(keys, updates.count, mine)) {
            const int64_t key_bytes = job.key_stride * job.element_size;
            size_t count = 0;
            for (size_t i = 0; i < size; ++i) {
                const int64_t key = keys[i];
                const int64_t kept = mine.holds(key) ? 1 : 0;
                prefetch_line(displaced(updates.out, key * key_bytes & -kept));
                keys[count] = key;
                positions[count] = static_cast<std::uint16_t>(i);
                count += static_cast<size_t>(kept);
            }
            updates.count = static_cast<int64_t>(count);
            updates.positions = positions.data();
        }
        job.functions.distant(job.kernel, updates);
    });
}

/// Either width of `groups`, and the entry that it calls 0.
struct any_groups {
    groups<std::uint32_t> narrow;
    groups<int64_t> wide;
    int64_t first_entry = 0;

    template <class Use>
    auto visit(const Use& use) const {
        return wide.offsets != nullptr ? use(wide) : use(narrow);
    }
    [[nodiscard]] int64_t start(int64_t key) const {
        return visit([&](const auto& grouped) { return grouped.start(key); });
    }
    [[nodiscard]] int64_t entries() const {
        return visit([](const auto& grouped) { return grouped.entries(); });
    }
    [[nodiscard]] bool sorted() const {
        return visit([](const auto& grouped) { return grouped.order == nullptr; });
    }
    [[nodiscard, gnu::noinline]] int64_t key_at(int64_t position) const {
        return visit([&](const auto& grouped) { return grouped.key_at(position); });
    }

    void list_entries(interval positions, int64_t* entries) const {
        visit([&](const auto& grouped) {
            for (int64_t i = positions.begin; i < positions.end; ++i) *entries++ = first_entry + grouped.entry(i);
        });
    }
};

/// Applies the entries at some `positions` of the grouped order, in the plane at `origin`. A group that began before
/// them is combined into `spill` instead, starting from the identity. So is a whole group, in its place, if `clears`.
[[gnu::noinline]] inline void scatter_by_groups(const scatter_job& job, const any_groups& grouped,
                                                const any_extents& origin, interval positions, std::byte* spill,
                                                bool clears) {
    constexpr int64_t lookahead = 3 * tuning::prefetch_distance;
    std::array<int64_t, tuning::listed_entries + lookahead> entries;
    std::array<update_run, tuning::listed_entries> runs;
    const any_extents entry_extents = job.entry_extents();
    const int64_t columns = job.columns();
    update_list list = job.list_for(entries.data(), runs.data(), {0, columns});
    list.origin = origin;
    if (entry_extents[job.entry_counter()] != size_of(entry_extents)) list.entry_extents = &entry_extents;
    list.prefetches_source |=
        !grouped.sorted() && grouped.entries() * columns * job.element_size > tuning::private_cache_bytes;
    std::byte* const plane = job.out.data + offset_at(origin, job.out.strides, job.shape.counters) * job.element_size;

    int64_t key = grouped.key_at(positions.begin);
    for (int64_t first = positions.begin; first < positions.end; first += list.count) {
        list.count = std::min(tuning::listed_entries, positions.end - first);
        list.step = job.step();
        list.run_count = 0;
        while (grouped.start(key + 1) <= first) ++key;
        if (grouped.start(key) < positions.begin) {
            // A spill has step 1 whatever the destination's is, and so has a list to itself.
            if (first == positions.begin) job.functions.monoid->clear(spill, 1, columns);
            list.count = std::min(list.count, grouped.start(key + 1) - first);
            list.step = 1;
            runs[static_cast<size_t>(list.run_count++)] = {spill, list.count};
        } else {
            for (int64_t done = 0; done < list.count; ++key) {
                const int64_t end = grouped.start(key + 1) - first;
                if (end == done) continue;
                std::byte* const place = plane + key * job.key_stride * job.element_size;
                if (clears && grouped.start(key) >= first) job.functions.monoid->clear(place, list.step, columns);
                done = std::min(end, list.count);
                runs[static_cast<size_t>(list.run_count++)] = {place, done};
            }
            --key;
        }
        list.listed = std::min(list.count + (list.prefetches_source ? lookahead : 0), positions.end - first);
        grouped.list_entries({first, first + list.listed}, entries.data());
        job.functions.listed(job.kernel, list);
    }
}

/// Scratch for grouping an index that has no plan: a slab of entries at a time, to stay within the index's own size.
struct grouping_plan {
    using position = std::uint32_t;
    /// 0 if the budget is too small.
    int64_t slab = 0;
    int64_t parts = 0;
    int64_t positions = 0;

    grouping_plan() = default;
    [[gnu::cold]] grouping_plan(const nest& shape, int64_t entries, int64_t keys, int64_t budget_bytes) {
        const int64_t budget = budget_bytes / int64_t{sizeof(position)} - 1;
        for (int64_t slabs = 1; slabs <= 2 && slab == 0; ++slabs)
            if (ceil_div(entries, slabs) + 2 * keys <= budget && entries / slabs < std::numeric_limits<position>::max())
                slab = ceil_div(entries, slabs);
        if (slab == 0) return;
        // The only figure here that follows the thread count; the order that comes out does not.
        parts = std::min<int64_t>(shape.threads(slab / tuning::task_work), (budget - slab) / keys - 1);
        positions = slab + (parts + 1) * keys + 1;
    }
};

/// Groups a `slab` of the entries of a job that has one plane.
inline any_groups group_slab(const scatter_job& job, interval slab, const grouping_plan& plan,
                             grouping_plan::position* scratch) {
    const size_t counter = job.entry_counter();
    const any_extents entry_extents = job.entry_extents();
    const auto keys_of = [&](interval entries, int64_t* keys) {
        for (int64_t entry = slab.begin + entries.begin, end = slab.begin + entries.end; entry < end;) {
            const any_extents at = unravel(entry, entry_extents);
            const int64_t count = std::min(end - entry, entry_extents[counter] - at[counter]);
            job.functions.keys(job.kernel, at, {at[counter], at[counter] + count}, keys);
            keys += count;
            entry += count;
        }
    };
    return {group_entries(slab.size(), job.keys, plan.parts, scratch + plan.slab + job.keys + 1, scratch + plan.slab,
                          scratch, keys_of),
            {},
            slab.begin};
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
