#pragma once

// A scatter with its types left behind, and its plainest way to run: strip by strip, in the index's order.

#include "gatherfuse/kernel/scatter_rows.hpp"
#include "gatherfuse/runtime/strips.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// What is settled about a scatter before it runs.
struct scatter_setup {
    const nest& shape;
    const scatter_functions& functions;
    const void* reduction;
    int64_t element_size;
    int64_t keys;
    int64_t key_stride = 0;
    /// The innermost counter along which the destination stands still. Lists of entries run along it.
    size_t entry = 0;
    /// It stands still along every counter outside that too, and the source moves along at most one of them all.
    bool is_one_list = false;
    /// That one, whose values a list holds. It is `entry` unless each row of the source goes to several keys.
    size_t listed = 0;
    /// The source moves along two after all, which are the first two, and a list holds pairs of their values.
    bool is_paired = false;
    /// Each key moves enough to be worth listing, and is the same along the counters inside `entry`.
    bool wide = false;
    /// Neighbouring keys lie closer in the destination than the columns of a row do, so it is finished column by
    /// column.
    bool by_columns = false;
    /// The same holds for the entries of its source, or of the table that those are picked from.
    bool source_by_columns = false;
    /// Those columns are updated `narrow_columns` at a time.
    bool groups_columns = false;
    /// The destination is too large for the caches, and so is a table that the source looks things up in.
    bool exceeds_cache = false;
    bool source_exceeds_cache = false;
    /// That table is too large for the last cache too.
    bool source_is_in_memory = false;
    int64_t distance = 0;
    /// If this is not 0, equal keys of narrow entries may name different places, as those in different columns do. A
    /// partition then sorts by each place's offset in the destination, which is below this.
    int64_t places = 0;
    /// An entry's rows lie side by side in the destination, where a strip's values for it are one longer row.
    bool joins_planes = false;
    /// Which of the fused loops the strides fit.
    bool fuses_directly = false;
    bool fuses_lists = false;
    bool fuses_sorted = false;
    /// Every list is applied by the tiles that span planes.
    bool fuses_planes = false;
    /// Equal keys mostly follow each other, so no loop is direct, and tiles take a list a run of those at a time.
    bool follows_runs = false;
    /// Each is null if it will not be needed. The keys alone; the keys with their values; and the values of listed
    /// entries.
    const strip_program* key_strips = nullptr;
    const strip_program* pair_strips = nullptr;
    const strip_program* value_strips = nullptr;

    /// The elements that one key moves, in one row.
    [[nodiscard]] int64_t columns() const { return functions.moves_rows ? shape.loops[shape.inner()] : 1; }
    /// How many entries a partition sorts.
    [[nodiscard, GATHERFUSE_LEAN]] int64_t entries() const {
        return shape.points() / (wide ? entry_elements() : columns());
    }
    /// How many keys it sorts them by, and the bytes from the place of one to that of the next.
    [[nodiscard]] int64_t sorted_keys() const { return places > 0 ? places : keys; }
    [[nodiscard]] int64_t sorted_key_bytes() const { return (places > 0 ? 1 : key_stride) * element_size; }
    /// How far the places of all those keys reach.
    [[nodiscard]] int64_t sorted_bytes() const { return sorted_keys() * sorted_key_bytes(); }
    /// Fewer short rows than single elements fit in the processor's window, so they need help sooner.
    [[nodiscard]] bool prefetches_places() const {
        const int64_t row_bytes = by_columns ? 0 : columns() * element_size;
        return exceeds_cache || (2 * row_bytes >= tuning::cache_line && keys * row_bytes > tuning::private_cache_bytes);
    }

    /// The counters that keys span.
    [[nodiscard]] dimension_set key_counters() const {
        return (functions.moves_rows ? 1U << shape.inner() : 2U << shape.inner()) - 1;
    }
    /// How many rows each entry has.
    [[nodiscard]] int64_t inner_planes() const {
        int64_t count = 1;
        for (size_t v = entry + 1; v < shape.inner(); ++v) count *= shape.loops[v];
        return count;
    }
    [[nodiscard, GATHERFUSE_LEAN]] int64_t entry_elements() const { return inner_planes() * columns(); }
    [[nodiscard]] int64_t entry_bytes() const { return entry_elements() * element_size; }
};

/// At each point, the source is combined into `out`, `key * key_stride` further on.
struct scatter_job : scatter_setup {
    const void* kernel;
    any_target out;

    [[nodiscard]] int64_t step() const { return out.strides[shape.inner()]; }
    [[nodiscard]] int64_t key_bytes() const { return key_stride * element_size; }
    [[nodiscard, GATHERFUSE_LEAN]] std::byte* place_of(const any_extents& at) const {
        return displaced(out.data, offset_at(at, out.strides, shape.counters) * element_size);
    }
};

/// Copies to the front the updates whose keys are owned, without a branch. Gives how many there are.
template <size_t Bytes>
[[GATHERFUSE_LEAN]] int64_t pick_owned(const keyed_updates& given, int64_t* keys, std::byte* values) {
    const keyed_updates all = given;
    const size_t bytes = Bytes != 0 ? Bytes : static_cast<size_t>(all.value_step);
    size_t count = 0;
    for (int64_t i = 0; i < all.count; ++i) {
        const int64_t key = all.keys[i];
        const int64_t kept = all.owned.holds(key) ? 1 : 0;
        if (count < tuning::prefetched_while_picked) prefetch_line(displaced(all.out, key * all.key_bytes & -kept));
        keys[count] = key;
        std::memcpy(values + count * bytes, all.values + static_cast<size_t>(i) * bytes, bytes);
        count += static_cast<size_t>(kept);
    }
    return static_cast<int64_t>(count);
}

/// Applies a strip that has one list of entries, whose values lie by columns as its destination does.
inline void scatter_columns(const scatter_job& job, const strip_evaluator& strips, const any_box& strip, interval owned,
                            bool may_be_shared) {
    const int64_t entries = strip[job.entry].size();
    const int64_t column_bytes = strips.row_step(entries * job.element_size);
    keyed_updates rows{.out = job.place_of(first_point(strip)),
                       .out_step = 0,
                       .keys = strips.keys(),
                       .key_step = 1,
                       .key_bytes = job.key_bytes(),
                       .values = strips.values(),
                       .value_step = 0,
                       .count = entries,
                       .columns = 1,
                       .owned = owned,
                       .prefetches = false,
                       .step = job.step(),
                       .is_plain = owned.size() == job.keys && !strips.drops(),
                       .may_be_shared = may_be_shared};
    const bool may_group = rows.is_plain && (job.functions.agree.on_elements || !may_be_shared);
    for (int64_t left = strip[job.shape.inner()].size(); left > 0;) {
        const int64_t columns = may_group && left >= narrow_columns ? narrow_columns : 1;
        rows.value_step = columns > 1 ? column_bytes : job.element_size;
        (columns > 1 ? job.functions.columns_by_keys : job.functions.by_keys)(job.reduction, rows);
        rows.out = displaced(rows.out, columns * job.step() * job.element_size);
        rows.values = displaced(rows.values, columns * column_bytes);
        left -= columns;
    }
}

/// Applies the points of `part` whose keys are `owned`.
[[GATHERFUSE_LEAN]] inline void scatter_by_strips(const scatter_job& job, const any_box& part, interval owned,
                                                  bool may_be_shared) {
    const strip_layout& layout = job.pair_strips->layout;
    const dimension_set keyed = (*job.pair_strips)[job.pair_strips->keys].spans;
    const bool shares = owned.size() < job.keys;
    auto* const own_keys = static_cast<int64_t*>(
        __builtin_alloca(shares ? static_cast<size_t>(layout.points() * (8 + job.element_size) + 8) : 1));
    auto* const own_values = reinterpret_cast<std::byte*>(own_keys + (shares ? ceil_div(layout.points(), 2) * 2 : 0));
    evaluate_strips(*job.pair_strips, job.kernel, part, [&](const strip_evaluator& strips, const any_box& strip) {
        if (job.groups_columns) return scatter_columns(job, strips, strip, owned, may_be_shared);
        // The columns of a row that has gaps are left to the update's own loop.
        const size_t inner = job.shape.inner();
        const bool has_gaps = job.functions.moves_rows && !job.by_columns && job.step() != 1 && job.step() != 0 &&
                              strip[inner].size() > narrow_columns;
        const bool is_plain = !shares && !job.exceeds_cache && !strips.drops();
        move_shape move;
        shape_move(move, layout, strip, ~0U, job.out.strides.data(), job.element_size, keyed,
                   move_shape::freedom::keeps_order, has_gaps);
        std::byte* const origin = job.place_of(first_point(strip));
        move.for_each_row([&](int64_t buffered, int64_t spread, int64_t list) {
            keyed_updates rows{origin + spread,
                               move.row.spread,
                               strips.keys() + list,
                               move.row.list,
                               job.key_bytes(),
                               strips.values() + buffered,
                               move.row.buffered,
                               move.row.extent,
                               move.run,
                               owned,
                               job.prefetches_places(),
                               has_gaps ? job.step() : 1,
                               is_plain,
                               may_be_shared,
                               strips.lead_from(strips.keys(), 1),
                               strips.lead_from(strips.values())};
            // The hardware follows keys that stay close, as sorted ones do.
            if (job.exceeds_cache && rows.out_step == 0 && rows.count >= tuning::sampled_keys &&
                !lie_far_apart(rows.count, rows.key_bytes, tuning::first_cache_bytes,
                               [&](int64_t i) { return rows.keys[i * rows.key_step]; }))
                rows.prefetches = false, rows.is_plain = !shares && !strips.drops();
            // A branch on each key's owner would be mispredicted.
            if (shares && rows.are_adjacent(move.run * job.element_size) && !all_within(rows.keys, rows.count, owned)) {
                rows.count = (rows.value_step == 4   ? pick_owned<4>
                              : rows.value_step == 8 ? pick_owned<8>
                                                     : pick_owned<0>)(rows, own_keys, own_values);
                rows.keys = own_keys;
                rows.values = own_values;
                rows.key_lead = strips.lead_from(own_keys, 1), rows.value_lead = strips.lead_from(own_values);
            }
            job.functions.by_keys(job.reduction, rows);
        });
    });
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
