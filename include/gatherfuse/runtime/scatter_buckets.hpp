#pragma once

// A scatter whose entries are partitioned first, so that each thread has buckets of keys to itself. A narrow entry
// carries its values to that thread. Those of a wide one are computed there, from its record or else its position.

#include "gatherfuse/runtime/scatter_records.hpp"
#include "gatherfuse/runtime/scatter_sorter.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// Whether each entry has one key, and moves either wide rows or one short run of the destination.
[[gnu::noinline, GATHERFUSE_COLD]] inline bool has_sortable_entries(const scatter_job& job) {
    if (job.wide) return job.is_one_list;
    for (size_t v = 0; v < job.shape.counters; ++v) {
        const int64_t stride = job.out.strides[v];
        if (job.shape.loops[v] > 1 &&
            ((job.key_counters() >> v & 1U) != 0 ? stride != 0 && job.places == 0 : stride != 1))
            return false;
    }
    return job.columns() * job.element_size <= tuning::narrowest_fused_row_bytes && job.columns() < job.shape.points();
}

/// Reads those entries, for a partition.
struct entry_reader {
    const scatter_job& job;
    /// Those of wide entries, if they carry any.
    const entry_records* records = nullptr;

    void operator()(interval entries, bool with_values, partition::sink take) const {
        if (job.wide) return read_wide(entries, with_values, take);
        const int64_t columns = job.columns();
        for_each_box(job.shape.loops, {entries.begin * columns, entries.end * columns}, [&](any_box box) {
            if (!with_values && job.functions.moves_rows) box[job.shape.inner()] = {0, 1};
            evaluate_strips(with_values ? *job.pair_strips : *job.key_strips, job.kernel, box,
                            [&](const strip_evaluator& strips, const any_box& strip) {
                                const std::byte* const values = with_values ? strips.values() : nullptr;
                                const int64_t count = strips.count() / (with_values ? columns : 1);
                                if (job.places == 0) return take(strips.keys(), values, count);
                                std::array<int64_t, tuning::strip_points> places;
                                write_places(strips.keys(), strip, places.data());
                                take(places.data(), values, count);
                            });
        });
    }

private:
    [[GATHERFUSE_LEAN]] void read_wide(interval entries, bool with_records, partition::sink take) const {
        const auto give = [&](const strip_evaluator& strips, const any_box& strip) {
            if (!with_records) return take(strips.keys(), nullptr, strips.count());
            std::array<std::byte, tuning::listed_entries * tuning::largest_record_bytes> written;
            const interval all = strip[job.entry];
            for (int64_t piece = 0; piece * tuning::listed_entries < all.size(); ++piece) {
                const interval some = piece_of(all, tuning::listed_entries, piece);
                records->write(some, written.data());
                take(strips.keys() + (some.begin - all.begin), written.data(), some.size());
            }
        };
        const int64_t points = job.entry_elements();
        for_each_box(job.shape.loops, {entries.begin * points, entries.end * points},
                     [&](const any_box& part) { read_listed_keys(job, part, give); });
    }

    /// The offset in the destination for each key of a strip. That of a dropped key stays negative.
    [[GATHERFUSE_LEAN]] void write_places(const int64_t* keys, const any_box& strip, int64_t* places) const {
        move_shape move;
        shape_move(move, job.key_strips->layout, strip, job.key_counters(), job.out.strides.data(), 1, ~0U);
        const int64_t origin = offset_at(first_point(strip), job.out.strides, job.shape.counters);
        move.for_each_row([&, row = move.row, stride = job.key_stride](int64_t /*buffered*/, int64_t spread,
                                                                       int64_t list) GATHERFUSE_INLINE_LAMBDA {
            for (int64_t i = 0; i < row.extent; ++i, list += row.list, spread += row.spread, keep_scalar())
                places[list] = (origin + spread + keys[list] * stride) | keys[list] >> 63;
        });
    }
};

/// What a list holds for each entry of a segment.
class listed_values {
public:
    explicit listed_values(const scatter_job& job)
        : extent_(job.entry == job.shape.lead() ? 0 : job.shape.loops[job.listed]), is_paired_(job.is_paired) {
        for (size_t v = job.listed + 1; v <= job.entry; ++v) stride_ *= job.shape.loops[v];
    }

    [[nodiscard]] auto of(const partition::segment& next) const {
        return [next, *this](int64_t i) GATHERFUSE_INLINE_LAMBDA {
            if (extent_ == 0) [[likely]]
                return next.entry(i);
            if (is_paired_) {
                const int64_t plane = quick_quotient(next.entry(i), extent_);
                return (plane << pair_shift) + next.entry(i) - plane * extent_;
            }
            const int64_t position = quick_quotient(next.entry(i), stride_);
            return position < extent_ ? position : position % extent_;
        };
    }

private:
    /// Of the listed counter, among the entries. The extent is 0 if they have no other.
    int64_t extent_;
    int64_t stride_ = 1;
    bool is_paired_;
};

[[GATHERFUSE_LEAN]] inline void apply_bucket_in_order(const scatter_job& job, const list_applier& lists,
                                                      const partition& parts, int64_t bucket, interval chunks) {
    const int64_t lowest = parts.plan().first_key(bucket);
    const listed_values entries(job);
    entry_collector collected(job, lists);
    collected.prefetch_sources();
    parts.for_each_segment(bucket, chunks, [&](const partition::segment& next) {
        collected.add(next.count, entries.of(next), [=](int64_t i) { return lowest + next.keys[i]; }, is_kept);
    });
    collected.flush();
}

[[GATHERFUSE_LEAN]] inline void apply_sorted_bucket(const scatter_job& job, const list_applier& lists,
                                                    const partition& parts, int64_t bucket, interval chunks) {
    const listed_values entries(job);
    entry_sorter collected(job, lists, piece_of({0, job.keys}, parts.plan().keys_in_a_range(), bucket));
    parts.for_each_segment(bucket, chunks, [&](const partition::segment& next) {
        collected.add(next.count, entries.of(next), next.keys);
    });
    collected.flush();
}

/// Applies the entries that some chunks have in one bucket.
[[GATHERFUSE_LEAN]] inline void scatter_bucket(const scatter_job& job, const partition& parts, int64_t bucket,
                                               interval chunks) {
    const int64_t lowest = parts.plan().first_key(bucket);
    if (job.wide)
        return list_applier::with(job, whole(job.shape.loops), [&](const list_applier& lists) {
            (parts.plan().sorts_buckets ? apply_sorted_bucket : apply_bucket_in_order)(job, lists, parts, bucket,
                                                                                       chunks);
        });
    const bool misses = job.exceeds_cache && !parts.plan().sweeps_ranges;
    std::array<int64_t, tuning::listed_entries> keys;
    keyed_updates rows{.out = job.out.data + lowest * job.sorted_key_bytes(),
                       .out_step = 0,
                       .keys = keys.data(),
                       .key_step = 1,
                       .key_bytes = job.sorted_key_bytes(),
                       .values = nullptr,
                       .value_step = parts.plan().value_bytes,
                       .count = 0,
                       .columns = job.columns(),
                       .owned = {0, job.sorted_keys()},
                       .prefetches = misses || (parts.plan().deals && job.prefetches_places()),
                       .is_plain = !misses};
    if (parts.plan().sweeps_ranges) {
        // It stops at the last key's first element, which may be the last in memory.
        const int64_t count = std::min(parts.plan().keys_in_a_range(), job.sorted_keys() - lowest);
        fetch_bytes(rows.out, (count - 1) * rows.key_bytes + 1);
    }
    parts.for_each_segment(bucket, chunks, [&](const partition::segment& next) {
        for (int64_t first = 0; first < next.count; first += tuning::listed_entries) {
            rows.count = std::min(tuning::listed_entries, next.count - first);
            rows.values = next.payloads + first * rows.value_step;
            const void* const narrow = next.keys + first;
            convert_strip<int64_t, partition_plan::key_in_bucket>(nullptr, keys.data(), &narrow, rows.count);
            job.functions.by_keys(job.reduction, rows);
        }
    });
}

/// Applies some `entries` a slab at a time, each on as many `threads`.
[[GATHERFUSE_COLD]] inline void scatter_by_partition(const scatter_job& job, interval entries,
                                                     const partition_plan& plan, int threads, std::byte* scratch) {
    const entry_records records(job);
    kernel_copy::with(job.shape, job.kernel, [&](const kernel_copy& copy) {
        if (job.wide && plan.value_bytes > 0) records.substitute(copy, scratch);
        scatter_job own = job;
        own.kernel = copy.kernel();
        for (int64_t first = entries.begin; first < entries.end; first += plan.slab) {
            const partition parts(plan, {first, std::min(entries.end, first + plan.slab)}, scratch);
            parts.sort(threads, entry_reader{job, &records});
            parallel_for(plan.buckets, threads, [&](int64_t bucket, int /*slot*/) {
                scatter_bucket(own, parts, bucket, {0, parts.chunks()});
            });
        }
    });
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
