#pragma once

// Runs a scatter by the strategy that its sizes pick, into a destination that holds its `self` already.

#include "gatherfuse/runtime/loop.hpp"
#include "gatherfuse/runtime/scatter_backup.hpp"
#include "gatherfuse/runtime/scatter_forgetting.hpp"
#include "gatherfuse/runtime/scatter_groups.hpp"
#include "gatherfuse/runtime/scatter_local.hpp"
#include "gatherfuse/runtime/scatter_panels.hpp"
#include "gatherfuse/runtime/scatter_strategy.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// What a scatter knows of its index, if that is a plan.
struct planned_index {
    groups grouped;
    /// The kernel's first leaf is to read its keys. They are fetched only if they are needed, since a plan from offsets
    /// has to write them out.
    const plan_groups* plan = nullptr;
};

class scatter_loop final : public updating_loop {
    using how = scatter_strategy::kind;

public:
    [[gnu::noinline, GATHERFUSE_COLD]] scatter_loop(const nest& counters, int64_t element,
                                                    const scatter_functions& functions, const void* reduction,
                                                    int64_t keys, const scatter_facts& facts,
                                                    const planned_index& planned, bool excludes_self)
        : updating_loop(counters, element),
          setup_{shape, functions, reduction, element, keys},
          facts_(facts),
          planned_(planned) {
        facts_.has_plan = planned.plan != nullptr;
        facts_.is_sorted = facts_.has_plan && planned.plan->sorted;
        facts_.has_keys = facts_.has_plan && planned.plan->has_keys;
        facts_.excludes_self = excludes_self && functions.monoid != nullptr;
    }

    [[GATHERFUSE_COLD]] void simplify() override {
        loop::simplify();
        facts_.destination_size = destination.size();
        any_tensor placed = destination;
        placed.data = displaced(nullptr, tuning::cache_line);
        span_ = placed.memory().size();
        before_start_ = tuning::cache_line - static_cast<int64_t>(placed.memory().begin);
        facts_.gapless = span_ == facts_.destination_size * element_size;
        study_counters();
    }

    [[nodiscard, GATHERFUSE_COLD]] loop_report report() const override {
        const scatter_strategy chosen = choose_strategy(job_for(nullptr, nullptr), facts_);
        loop_report found = report_of(chosen);
        found.scratch_bytes = chosen.scratch_bytes + backup_for(chosen).bytes;
        if (chosen.how == how::planned && panels_.bytes > 0) {
            found.what = "scatter, by destination through a plan, in panels";
            found.scratch_bytes += panels_.bytes;
        }
        if (facts_.excludes_self && chosen.how != how::planned)
            found.scratch_bytes += marks_for(job_for(nullptr, nullptr));
        return found;
    }

    [[GATHERFUSE_COLD]] void run(write_guard guard) override {
        const scatter_strategy chosen = choose_strategy(job_for(nullptr, nullptr), facts_);
        const backup_plan wanted = backup_for(chosen);
        prepare(chosen, wanted.bytes > 0 && wanted.bytes < span_);
        const scatter_job job = job_for(shape.kernel.begin(), out.data);
        if (wanted.bytes == 0) return run_job(job, chosen, guard);
        backup saved(out.data - before_start_, wanted.bytes);
        GATHERFUSE_TRY {
            if (wanted.rolls)
                return scatter_while_saving(job, chosen, saved,
                                            [&](const any_box& part) { scatter_box(job, chosen, part); });
            // A lone task would have to take back every line that another thread had saved.
            saved.save_all(chosen.tasks > 1 ? tasks_for(facts_.destination_size) : 1);
            run_job(job, chosen, [] {});
        }
        GATHERFUSE_CATCH(...) {
            saved.restore();
            std::rethrow_exception(std::current_exception());
        }
    }

    [[nodiscard]] bool only_follows_index() const override { return !facts_.has_plan && !facts_.excludes_self; }
    void assume_distinct_keys() override { facts_.has_distinct_keys = true; }
    [[nodiscard]] bool runs_in_blocks() const override { return !facts_.excludes_self; }

    [[nodiscard, GATHERFUSE_COLD]] loop_report report_in_blocks(int threads) const override {
        return report_of(within_pass(job_for(nullptr, nullptr), threads));
    }

    [[nodiscard, GATHERFUSE_COLD]] partition_plan owners_among(int threads, int64_t rows) const override {
        partition_plan owners = within_pass(job_for(nullptr, nullptr), threads).grouping;
        owners.chunk = owners.slab = setup_.entries() / rows;
        return owners.deals && setup_.entries() % rows == 0 ? owners : partition_plan();
    }

    [[GATHERFUSE_COLD]] void start_blocks(int64_t threads) override {
        in_pass_ = within_pass(job_for(nullptr, nullptr), static_cast<int>(threads));
        prepare(in_pass_);
    }

    [[GATHERFUSE_COLD]] void run_block(const void* kernel, std::byte* data, const any_box& part,
                                       int64_t /*task*/) const override {
        scatter_box(job_for(kernel, data), in_pass_, part);
    }

    [[GATHERFUSE_COLD]] void sort_block(const void* kernel, const partition& parts, int64_t block) const override {
        parts.sort_chunk(block, entry_reader{job_for(kernel, out.data)});
    }

    [[GATHERFUSE_COLD]] void run_bucket(const void* kernel, const partition& parts, int64_t bucket,
                                        interval blocks) const override {
        scatter_bucket(job_for(kernel, out.data), parts, bucket, blocks);
    }

    [[GATHERFUSE_COLD]] void mark_zones(interval rows, int64_t all_rows, std::uint8_t* marks) const override {
        mark_zones_of(job_for(shape.kernel.begin(), out.data), rows, all_rows, marks);
    }

    [[GATHERFUSE_COLD]] void run_zones(const void* kernel, const any_box& part, interval zones) const override {
        scatter_zones(job_for(kernel, out.data), part, zones);
    }

    [[nodiscard, GATHERFUSE_COLD]] copied_destination copied() const override {
        return {facts_.gapless ? monoid() : nullptr, displaced(out.data, -before_start_), facts_.destination_size,
                element_size};
    }

    [[nodiscard, GATHERFUSE_COLD]] int64_t updated_lines() const override {
        return detail::updated_lines(job_for(nullptr, nullptr));
    }

    [[GATHERFUSE_COLD]] bool starts_from(const void* element) override {
        const scatter_strategy chosen = choose_strategy(job_for(nullptr, nullptr), facts_);
        const bool keys_are_slabs =
            facts_.gapless && before_start_ == 0 && key_stride * setup_.keys == facts_.destination_size;
        if (chosen.how == how::planned && chosen.tasks == chosen.shares && keys_are_slabs &&
            planned_.grouped.entries() > 0)
            start_ = element;
        return start_ != nullptr;
    }

    [[nodiscard]] const monoid_functions* monoid() const override { return setup_.functions.monoid; }

private:
    [[nodiscard, gnu::noinline, GATHERFUSE_COLD]] scatter_job job_for(const void* kernel, std::byte* data) const {
        return {setup_, kernel, {data, out.strides}};
    }

    [[nodiscard, gnu::noinline, GATHERFUSE_COLD]] loop_report report_of(const scatter_strategy& chosen) const {
        static constexpr std::array names{"scatter",
                                          "scatter, by ranges of the destination",
                                          "scatter, split along another dimension",
                                          "scatter, into private copies",
                                          "scatter, grouped by destination",
                                          "scatter, by destination through a plan"};
        const scatter_job job = job_for(shape.kernel.begin(), out.data);
        const bool batched = job.functions.moves_rows && job.step() == 1 && job.columns() >= job.functions.simd_width;
        const bool planned = chosen.how == how::planned;
        const bool fused = planned ? !chosen.by_keys && (job.fuses_lists || job.fuses_sorted)
                                   : goes_directly(chosen) || (job.wide && job.fuses_lists);
        return {names[chosen.how == how::ranges && chosen.tasks == 1 ? 0 : static_cast<size_t>(chosen.how)],
                elements(),
                0,
                batched ? job.functions.simd_width : 1,
                shape.threads(chosen.grouping.slab > 0 && chosen.how == how::private_copies ? tuning::max_tasks
                                                                                            : chosen.tasks),
                !fused};
    }

    [[GATHERFUSE_COLD]] void study_counters() {
        const scatter_functions& functions = setup_.functions;
        const size_t inner = shape.inner();
        const int64_t step = out.strides[inner];
        const int64_t row_bytes = setup_.columns() * element_size;
        setup_.key_stride = key_stride;
        for (size_t v = 0; v < shape.counters; ++v)
            if (out.strides[v] == 0 && shape.loops[v] > 1 && (setup_.key_counters() >> v & 1U) != 0) setup_.entry = v;
        const bool has_entries = out.strides[setup_.entry] == 0 && shape.loops[setup_.entry] > 1;
        setup_.is_one_list = has_entries && setup_.entry == shape.lead();
        setup_.listed = setup_.entry;
        const auto varies_within_entry = [&](const leaf_entry& leaf) {
            for (size_t v = setup_.entry + 1; leaf.through.as_index && leaf.strides != nullptr && v < inner; ++v)
                if (shape.loops[v] > 1 && leaf.strides[v] != 0) return true;
            return false;
        };
        setup_.by_columns = functions.moves_rows && has_entries && shape.loops[inner] > 1 && setup_.keys > 1 &&
                            std::abs(step) > std::abs(key_stride);
        const leaf_entry* const source = shape.main_leaf(1);
        setup_.source_by_columns =
            source == nullptr || source->stride_along(inner, shape.counters) == 0 ||
            (source->stride_along(setup_.entry, shape.counters) != 0 &&
             source->stride_along(setup_.entry, shape.counters) < source->stride_along(inner, shape.counters));
        setup_.joins_planes = functions.moves_rows && setup_.entry + 2 <= inner && step == 1 &&
                              out.strides[inner - 1] == shape.loops[inner];
        const int64_t joined_bytes = row_bytes * (setup_.joins_planes ? shape.loops[inner - 1] : 1);
        setup_.wide = functions.moves_rows && has_entries && step == 1 &&
                      joined_bytes >= tuning::narrowest_fused_row_bytes && !any_leaf(shape.leaves, varies_within_entry);
        if (!setup_.wide && before_start_ == 0 && needs_places()) setup_.places = span_ / element_size;
        setup_.source_exceeds_cache = shape.looks_past_cache();
        setup_.source_is_in_memory = shape.looks_past_cache(tuning::kept_table_bytes());
        const auto parts_planes = [&](const leaf_entry& leaf) {
            return leaf.moves_along(inner) && leaf.strides[inner - 1] != shape.loops[inner];
        };
        const bool rows_adjoin = setup_.entry + 2 == inner && setup_.inner_planes() > 1 &&
                                 row_bytes < tuning::wide_row_bytes && !any_leaf(shape.leaves, parts_planes);
        const bool is_one_row = rows_adjoin && setup_.entry_bytes() <= 2 * tuning::wide_row_bytes;
        setup_.distance = shape.rows_ahead(is_one_row ? setup_.entry_elements() : setup_.columns());
        const int64_t key_bytes = setup_.by_columns ? element_size : setup_.wide ? setup_.entry_bytes() : joined_bytes;
        const int64_t bytes = setup_.keys * key_bytes;
        setup_.exceeds_cache = shape.points() > tuning::fewest_listed_updates &&
                               (key_bytes >= tuning::narrowest_fused_row_bytes
                                    ? bytes > tuning::private_cache_bytes
                                    : bytes > tuning::shared_cache_bytes && (functions.moves_rows || step == 0));
        setup_.groups_columns = setup_.by_columns && suits_column_groups();
        if (setup_.wide && setup_.exceeds_cache) facts_.source_order = order_of_source(shape, setup_.entry);
        const bool rows_fit = step == 1 && row_bytes >= tuning::narrowest_fused_row_bytes;
        const bool elements_fit = step == 0 && key_stride == 1 && shape.loops[inner] >= tuning::fewest_fused_picks;
        // Each half of a pair has 32 bits.
        if (!shape.fuses(functions.fits) ||
            (functions.lists_pairs && *std::max_element(shape.loops.begin(), shape.loops.end()) > INT32_MAX))
            return;
        setup_.fuses_planes = functions.joined_tile != nullptr && setup_.wide && setup_.joins_planes && rows_adjoin &&
                              setup_.columns() % functions.simd_width == 0 &&
                              2 * setup_.columns() <= most_batches * functions.simd_width;
        // Strips would pass over picked rows twice, so tiles take narrower ones of those.
        const bool picked_rows_fit = functions.picks_planned_rows && step == 1 &&
                                     (facts_.is_sorted ? facts_.index_size >= tuning::shortest_tiled_group * setup_.keys
                                                       : 2 * row_bytes > tuning::narrowest_fused_row_bytes);
        // They also take sorted rows that are too wide for strips to have a loop of that width.
        const bool sorted_rows_fit = facts_.is_sorted && step == 1 && setup_.columns() > narrow_columns &&
                                     setup_.inner_planes() == 1 &&
                                     facts_.index_size >= tuning::shortest_tiled_group * setup_.keys;
        setup_.fuses_lists =
            functions.moves_rows && (rows_fit || setup_.fuses_planes || picked_rows_fit || sorted_rows_fit);
        if (picked_rows_fit && rows_fit && facts_.is_sorted) panels_ = plan_row_panels(setup_);
        setup_.fuses_sorted = functions.sorted != nullptr && facts_.is_sorted && setup_.entry == inner;
        // Strips pass over a source that is picked and then computed several times, so there one batch is enough.
        const bool batch_fits = step == 1 && setup_.columns() >= functions.simd_width && setup_.inner_planes() == 1 &&
                                (shape.traits & has::arithmetic) != 0 && source != nullptr &&
                                source->through.picked_extent > 0 && !setup_.source_exceeds_cache;
        setup_.fuses_directly =
            functions.direct != nullptr && (functions.moves_rows ? rows_fit || batch_fits : elements_fit);
        // Strips keep a place in a register while its key repeats. The direct loop waits for each store to be read
        // back, which only integers do quickly.
        if (setup_.fuses_directly && !functions.moves_rows && !functions.is_integral)
            setup_.follows_runs = keys_come_in_runs(shape, shape.inner(), tuning::shortest_held_run);
        if (!setup_.wide || !setup_.fuses_lists || facts_.has_plan) return;
        setup_.follows_runs = keys_come_in_runs(
            shape, setup_.entry,
            setup_.source_exceeds_cache ? tuning::shortest_tiled_run : tuning::shortest_followed_group);
        if (!setup_.is_one_list) join_lists();
    }

    /// Columns that are taken together share the work on their keys, but what a strip reaches of them must stay cached.
    [[nodiscard, GATHERFUSE_COLD]] bool suits_column_groups() const {
        constexpr int64_t cached = tuning::grouped_column_bytes;
        const int64_t key_bytes = key_stride * element_size;
        if (setup_.exceeds_cache || shape.loops[setup_.entry] * setup_.columns() != shape.points()) return false;
        if (!setup_.source_by_columns || setup_.keys * std::abs(key_bytes) <= cached) return true;
        if (facts_.has_plan) return facts_.is_sorted;
        return order_of_picks(shape, {shape.leaves.begin(), shape.key_leaves}, setup_.entry, key_bytes, cached) ==
               pick_order::close;
    }

    /// Lets a list run on from one plane into the next, if one counter still tells where each entry's source is. It
    /// does in the gradient of a sum over bags, whose every member gets its bag's row. With weights it takes two.
    [[GATHERFUSE_COLD]] void join_lists() {
        size_t moving = max_rank;
        for (size_t v = 0; v <= setup_.entry; ++v) {
            if (shape.loops[v] == 1) continue;
            const bool moves = any_leaf(part_of_scatter(shape, false).leaves,
                                        [v](const leaf_entry& leaf) { return leaf.moves_along(v); });
            if (out.strides[v] != 0) return;
            if (!moves || std::exchange(moving, v) == max_rank) continue;
            if (setup_.entry != 1 || !setup_.functions.lists_pairs || setup_.fuses_planes) return;
            setup_.is_paired = true;
        }
        setup_.is_one_list = true;
        setup_.listed = std::min(moving, setup_.entry);
    }

    /// Whether the destination moves along some of the counters that keys span, and each point of those has its own
    /// key.
    [[nodiscard, GATHERFUSE_COLD]] bool needs_places() const {
        bool moves = false;
        for (size_t v = 0; v < shape.counters; ++v) {
            if (shape.loops[v] == 1 || out.strides[v] == 0 || (setup_.key_counters() >> v & 1U) == 0) continue;
            if (setup_.functions.moves_rows && v >= setup_.entry) return false;
            moves = true;
        }
        return moves;
    }

    [[nodiscard, GATHERFUSE_LEAN]] backup_plan backup_for(const scatter_strategy& chosen) const {
        return has_exceptions && is_in_place ? plan_backup(job_for(nullptr, nullptr), facts_, chosen) : backup_plan{};
    }

    /// The direct loops prefetch nothing, and take every key.
    [[nodiscard, GATHERFUSE_LEAN]] bool goes_directly(const scatter_strategy& chosen) const {
        const bool keeps_nans = !chosen.may_be_shared || (setup_.wide && setup_.fuses_lists);
        return setup_.fuses_directly && !setup_.follows_runs && keeps_nans && !chosen.shares_keys() &&
               !needs_prefetches();
    }

    /// Wide rows overlap their own misses as long as the last cache has them, if they are short. So do long ones that
    /// are not picked from a large table, on some processors.
    [[nodiscard]] bool needs_prefetches() const {
        if (!setup_.wide) return setup_.exceeds_cache;
        if (setup_.entry_bytes() > tuning::longest_overlapping_row_bytes &&
            (setup_.source_exceeds_cache || tuning::prefetches_cached_rows))
            return setup_.exceeds_cache || setup_.source_exceeds_cache;
        return setup_.keys * setup_.entry_bytes() > tuning::shared_cache_bytes ||
               shape.looks_past_cache(tuning::shared_cache_bytes);
    }

    /// Compiles the strip programs that a strategy needs.
    [[gnu::noinline, GATHERFUSE_COLD]] void prepare(const scatter_strategy& chosen, bool scans_keys = false) {
        using results = strip_program::results;
        const bool planned = chosen.how == how::planned && !chosen.by_keys;
        const bool lists = planned || (setup_.wide && !goes_directly(chosen));
        const strip_layout layout{
            .counters = shape.counters, .loops = shape.loops, .key_counters = setup_.key_counters()};
        if (!planned && planned_.plan != nullptr) point_leaf(shape.leaves[0], displaced(keys_of(*planned_.plan), 0));
        if (!planned && (lists || scans_keys || facts_.excludes_self || chosen.shares_keys()))
            setup_.key_strips = compile_strips(shape, layout, results::keys, [&](strip_layout& strip, int64_t points) {
                strip.cover(points, layout.key_counters);
            });
        if (!lists && !goes_directly(chosen)) {
            const auto whole_rows = [&](strip_layout& strip, int64_t points) {
                if (!setup_.by_columns)
                    return strip.cover(
                        std::max(points, std::min(setup_.columns(), tuning::narrowest_fused_row_bytes / element_size)));
                const int64_t together = !setup_.source_by_columns ? tuning::cache_line / element_size
                                         : setup_.groups_columns   ? narrow_columns
                                                                   : 1;
                strip.cover(std::min(points, together), ~layout.key_counters);
                strip.cover(points / strip.extents[shape.inner()], layout.key_counters);
                // A short index leaves room for more columns.
                const int64_t room = points / strip.points(layout.key_counters);
                strip.cover(std::max(strip.extents[shape.inner()], room - room % narrow_columns), ~layout.key_counters);
            };
            strip_layout pairs = layout;
            pairs.borrows_values = setup_.groups_columns;
            // One key serves all the rows of an entry, which then are one longer row wherever they adjoin.
            if (setup_.functions.moves_rows && !setup_.by_columns) pairs.key_counters &= (2U << setup_.entry) - 1;
            for (size_t v = 0; setup_.by_columns && v < shape.counters; ++v)
                pairs.order[v] = static_cast<std::uint8_t>((v + shape.inner()) % shape.counters);
            setup_.pair_strips = compile_strips(shape, pairs, results::keys_and_values, whole_rows);
        }
        if (lists && !setup_.fuses_lists && !(planned && setup_.fuses_sorted)) {
            const auto one_plane = [&](strip_layout& strip, int64_t points) {
                strip.cover(points, 1U << setup_.entry | (setup_.joins_planes ? 1U << (shape.inner() - 1) : 0) |
                                        (setup_.by_columns && setup_.source_by_columns ? 0 : ~layout.key_counters));
            };
            setup_.value_strips =
                compile_strips(shape, layout, results::values, one_plane,
                               planned && planned_.grouped.order == nullptr ? strip_program::no_counter : setup_.entry);
        }
    }

    /// Applies the points of `part` whose keys are one `owner`'s.
    [[GATHERFUSE_LEAN]] void scatter_box(const scatter_job& job, const scatter_strategy& chosen, const any_box& part,
                                         int64_t owner = 0, int64_t owners = 1) const {
        if (!goes_directly(chosen)) {
            if (!job.wide) return scatter_by_strips(job, part, share_of(job.keys, owners, owner), chosen.may_be_shared);
            const owned_keys owned = owned_keys::dealt(job.keys, owners, owner);
            return scatter_in_order(job, part, owners > 1 ? &owned : nullptr);
        }
        scatter_target target{job.out, key_stride, {}};
        if (!job.functions.moves_rows)
            target.sweep = sweep_of(job.out.data, element_size, out.strides.data(), shape.inner(), job.keys,
                                    part[shape.inner()].size());
        job.functions.direct(job.kernel, target, part);
    }

    [[GATHERFUSE_COLD]] void forget_self(const scatter_job& job) const {
        if (facts_.excludes_self) (marks_for(job) > 0 ? forget_marked : forget_in_order)(job);
    }

    /// A strategy allocates, and then calls `guard` or meets every index, before its first write.
    [[gnu::noinline, GATHERFUSE_COLD]] void run_job(const scatter_job& job, const scatter_strategy& chosen,
                                                    write_guard guard) const {
        const buffer scratch = chosen.scratch_bytes > 0 ? buffer(chosen.scratch_bytes, 1) : buffer();
        if (chosen.how == how::private_copies) return run_private_copies(job, chosen, scratch.as<std::byte>());
        if (chosen.how == how::planned) return run_planned(job, chosen, scratch.as<std::byte>(), guard);
        guard();
        forget_self(job);
        if (chosen.how == how::grouped)
            return scatter_grouped(job, {0, shape.loops[shape.lead()]}, chosen.grouping, static_cast<int>(chosen.tasks),
                                   scratch.as<std::byte>());
        if (const auto threads = static_cast<int>(chosen.tasks);
            chosen.how == how::ranges && leaves_crowds_unshared(job, threads) && has_crowded_keys(job, threads))
            return scatter_box(job, chosen, whole(shape.loops));
        const bool splits = chosen.how == how::split;
        parallel_for(chosen.tasks, shape.threads(chosen.tasks), [&](int64_t task, int /*slot*/) {
            any_box part = whole(shape.loops);
            if (splits) part[chosen.cut] = piece_of(part[chosen.cut], chosen.length, task);
            scatter_box(job, chosen, part, splits ? 0 : task, splits ? 1 : chosen.tasks);
        });
    }

    [[GATHERFUSE_COLD]] void run_planned(const scatter_job& job, const scatter_strategy& chosen, std::byte* spills,
                                         write_guard guard) const {
        const auto apply = [&](const scatter_job& own, interval columns) {
            group_scatter(own, chosen, planned_.grouped, spills, facts_.excludes_self, start_, columns).run();
        };
        const buffer panel = panels_.bytes > 0 ? buffer(panels_.bytes, 1) : buffer();
        guard();
        if (panels_.bytes > 0) return for_each_row_panel(job, panels_, panel.as<std::byte>(), apply);
        apply(job, {0, shape.loops[shape.inner()]});
    }

    [[nodiscard, GATHERFUSE_COLD]] bool has_crowded_keys(const scatter_job& job, int threads) const {
        const partition_plan ranges = partition_of(job, facts_, 1, threads);
        return ranges.slab > 0 && has_crowded_range(ranges, {0, job.entries()}, threads, entry_reader{job});
    }

    [[GATHERFUSE_COLD]] void run_private_copies(const scatter_job& job, const scatter_strategy& chosen,
                                                std::byte* scratch) const {
        const copied_destination own = copied();
        const private_copies copies({&own, 1}, chosen.copies, scratch);
        copies.fill([&](int64_t share, std::byte* copy, int /*slot*/) {
            any_box part = whole(shape.loops);
            part[chosen.cut] = share_of(shape.loops[chosen.cut], chosen.tasks, share);
            const scatter_job into_copy = job_for(job.kernel, copy + before_start_);
            if (chosen.grouping.slab == 0) return scatter_box(into_copy, chosen, part);
            scatter_grouped(into_copy, part[chosen.cut], chosen.grouping, shape.threads(tuning::max_tasks),
                            scratch + chosen.copies.scratch_bytes());
        });
        forget_self(job);
        copies.deliver();
    }

    scatter_setup setup_;
    scatter_facts facts_;
    planned_index planned_;
    scatter_strategy in_pass_;
    panel_plan panels_;
    /// Null unless it writes its own `self`, which is this everywhere.
    const void* start_ = nullptr;
    /// The bytes that the destination spans, and those of them that come before its first element.
    int64_t span_ = 0;
    int64_t before_start_ = 0;
};

}  // namespace gf::inline GATHERFUSE_BUILD::detail
