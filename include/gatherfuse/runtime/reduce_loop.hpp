#pragma once

// A reduction along one dimension: the choice of loop, how it is cut into tasks, and how their parts are merged.

#include "gatherfuse/core/buffer.hpp"
#include "gatherfuse/kernel/fold_rows.hpp"
#include "gatherfuse/kernel/reduce_strips.hpp"
#include "gatherfuse/runtime/column_tiles.hpp"
#include "gatherfuse/runtime/linear_picks.hpp"
#include "gatherfuse/runtime/loop.hpp"
#include "gatherfuse/runtime/strips.hpp"
#include "gatherfuse/runtime/term_rounds.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// The nest's counters are those of the results, and its kernel has one more for the terms.
class fold_loop final : public loop {
public:
    /// `terms_are_inner`: whether the reduced dimension comes after the first one of the results that has several.
    [[gnu::noinline, GATHERFUSE_COLD]] fold_loop(const nest& counters, int64_t element,
                                                 const reducer_functions& reducer, const table_functions& tables,
                                                 const fold_functions& functions, const char* name, int64_t terms,
                                                 bool terms_are_inner)
        : loop(counters, element),
          reducer_(reducer),
          tables_(tables),
          functions_(functions),
          name_(name),
          terms_(terms),
          terms_are_inner_(terms_are_inner) {}

    [[GATHERFUSE_COLD]] void simplify() override {
        const size_t term = shape.counters;
        any_extents all_counters = shape.loops;
        all_counters[term] = terms_;
        linear_picks::fold_into_strides(shape, term + 1, all_counters);
        const leaf_entry* const most_read = shape.main_leaf(terms_);
        const int64_t* const strides = most_read != nullptr ? most_read->strides : nullptr;
        if (strides != nullptr) shape.order_by(strides, out.strides);
        loop::simplify();

        layout_ = {.counters = term + 1, .loops = shape.loops};
        layout_.loops[term] = terms_;
        size_t inner = shape.inner();
        while (inner > 0 && shape.loops[inner] == 1) --inner;
        bool reads_along = functions_.direction == fold_direction::along || shape.points() == 1;
        if (strides != nullptr && strides[term] != 0 && strides[inner] != 0 && shape.points() > 1 && terms_ > 1) {
            reads_along = std::abs(strides[term]) < std::abs(strides[inner]);
            terms_are_inner_ = std::abs(strides[term]) < std::abs(strides[shape.lead()]) ||
                               (terms_are_inner_ && strides[shape.lead()] == 0);
        }
        // Rows that are picked from a table that lies by columns are read a column at a time.
        if (reads_along && strides != nullptr && strides[inner] == 0 && most_read->through.picked_extent > 0 &&
            shape.loops[inner] >= tuning::strip_alignment)
            reads_along = std::abs(strides[term]) <= most_read->picked_stride();
        // Turning short rows into columns costs less than combining the lanes of each.
        if (tables_.wants_many_terms && terms_ <= tuning::longest_turned_row &&
            shape.points() >= tuning::strip_alignment)
            reads_along = false;
        order_ = reads_along ? term_order::innermost : term_order::outermost;
        ahead_ = shape.looks_past_cache() ? shape.rows_ahead(along() ? terms_ : shape.loops[shape.inner()]) : 0;
        if (shaped_for_fused_loop() || shaped_for_stored_rows()) return;
        const int64_t round = along() ? 0 : term_rounds::terms_in_each(shape, terms_, reducer_.state_size);
        terms_are_inner_ = terms_are_inner_ && round == 0;
        plan_strips(inner);
        if (layout_.points(results()) < shape.points()) terms_in_a_round_ = round;
    }

    [[nodiscard]] int64_t elements() const override { return shape.points() * terms_; }

    [[nodiscard, GATHERFUSE_COLD]] loop_report report() const override {
        if (terms_in_a_round_ > 0) {
            const term_rounds rounds(shape, layout_, reducer_.state_size);
            return {name_, elements(), rounds.scratch_bytes(), reducer_.simd_width, rounds.threads(), true};
        }
        const int64_t count = parts();
        const tiling tasks = result_tasks(count > 1);
        return {name_,
                elements(),
                count > 1 ? count * tasks.count() * state_bytes(tasks[0]) : 0,
                reducer_.simd_width,
                shape.threads(count * tasks.count()),
                strips_ != nullptr};
    }

    [[GATHERFUSE_COLD]] void run(write_guard guard) override {
        if (terms_in_a_round_ > 0) return run_by_rounds(guard);
        if (const int64_t count = parts(); count > 1) return run_by_terms(count, guard);
        guard();
        const tiling tasks = result_tasks(false);
        parallel_for(tasks.count(), shape.threads(tasks.count()),
                     [&](int64_t task, int /*slot*/) { run_block(shape.kernel.begin(), out.data, tasks[task], task); });
    }

    [[nodiscard]] bool runs_in_blocks() const override { return terms_are_inner_; }

    [[GATHERFUSE_APART]] void run_block(const void* kernel, std::byte* data, const any_box& part,
                                        int64_t /*task*/) const override {
        auto* const finished =
            static_cast<std::byte*>(__builtin_alloca(static_cast<size_t>(layout_.points(results()) * element_size)));
        strip_writer writer(layout_, {data, out.strides}, element_size, results());
        if (reduces_short_rows())
            return evaluate_strips(
                *strips_, kernel, with_all_terms(part), [&](const strip_evaluator& strips, const any_box& strip) {
                    std::byte* const place = writer.aim(strip);
                    tables_.short_rows(place != nullptr ? place : finished, strips.values(), count_of(strip), terms_);
                    if (place == nullptr) writer.write(finished);
                });
        const bool has_states = needs_states();
        fold(kernel, part, {0, terms_}, has_states, [&](const any_box& strip, const std::byte* folded) {
            finish(writer, strip, folded, has_states, finished);
        });
    }

private:
    /// Where the terms come among the counters. `in_tables` is just outside the innermost, so that a strip has all the
    /// terms of each row of results together.
    enum class term_order : std::uint8_t { outermost, in_tables, innermost };
    [[nodiscard]] bool along() const { return order_ == term_order::innermost; }

    using state_visitor = function_ref<void(const any_box& strip, const std::byte* states)>;

    /// Sets the results that one call of the fused loop takes, if that loop suits.
    [[GATHERFUSE_COLD]] bool shaped_for_fused_loop() {
        const int64_t row = shape.loops[shape.inner()];
        const size_t outer = shape.inner() - 1;
        const bool one_call = terms_ > 1 && terms_ <= functions_.most_terms;
        const bool reads_few_rows = !one_call && outruns_hardware(row);
        const int64_t longest_run = one_call || reads_few_rows ? tuning::strip_points : tuning::reduced_run;
        const int64_t rows = one_call && row <= longest_run
                                 ? std::min(shape.loops[outer], tuning::strip_points / std::max<int64_t>(row, 1))
                                 : 1;
        const bool is_wide = (along() ? terms_ : row) * reducer_.input_size >= tuning::narrowest_fused_row_bytes;
        // Strips would pass over picked rows twice, so tiles take narrower ones of those.
        const bool picks_enough = !along() && (shape.traits & has::lookup) != 0 &&
                                  row >= tuning::fewest_tiled_columns && row * terms_ >= tuning::smallest_tiled_table;
        if (along() != (functions_.direction == fold_direction::along) || !shape.fuses(functions_.fits) ||
            !(is_wide || picks_enough) || rows * row * terms_ < tuning::fewest_fused_terms)
            return false;
        layout_.extents[shape.inner()] = std::min(row, longest_run);
        layout_.extents[outer] = rows;
        most_terms_ = reads_few_rows ? tuning::rows_read_side_by_side : functions_.most_terms;
        rows_ahead_ = ceil_div(ahead_, terms_);
        rows_of_index_lead_ = ceil_div(tuning::index_lead, terms_);
        return true;
    }

    /// Whether tiles that went down many rows this long would wait on memory. A widened tile reads too little to pay
    /// for more calls.
    [[nodiscard, GATHERFUSE_COLD]] bool outruns_hardware(int64_t row) const {
        const leaf_entry* const most_read = shape.main_leaf(terms_);
        return !along() && (shape.traits & has::lookup) == 0 && row > tuning::most_columns_read_down &&
               most_read != nullptr && most_read->element_size >= reducer_.input_size &&
               most_read->origin.memory.size() > tuning::shared_cache_bytes;
    }

    /// Sets the results that one call takes, if it suits to total the rows of a lone leaf where they lie.
    [[GATHERFUSE_COLD]] bool shaped_for_stored_rows() {
        const int64_t row = shape.loops[shape.inner()];
        if (along() || tables_.stored_rows == nullptr || shape.nodes.size() != 1 ||
            shape.nodes[0].does != node_entry::role::leaf || shape.leaves[0].data == nullptr ||
            has_small_tables(shape.inner()))
            return false;
        const int64_t* const strides = shape.leaves[0].strides;
        const bool has_gaps = strides[shape.counters] != row;
        if (strides[shape.inner()] != 1 || terms_ < tuning::rows_totalled_at_once || 2 * row < reducer_.simd_width ||
            row * terms_ < tuning::strip_points ||
            (!has_gaps && row * reducer_.input_size < tuning::narrowest_totalled_row_bytes))
            return false;
        layout_.extents[shape.inner()] = std::min(row, tuning::strip_points);
        most_terms_ = tuning::rows_totalled_at_once * tuning::terms_per_lane;
        return reads_stored_rows_ = true;
    }

    /// Whether a strip can have all the terms of several rows of results. Putting the terms outermost would move each
    /// row by itself. A lone leaf is mostly read where it lies, so its tables may be larger than a strip.
    [[nodiscard, GATHERFUSE_COLD]] bool has_small_tables(size_t inner) const {
        const int64_t width = shape.loops[inner];
        const int64_t largest_table =
            shape.nodes.size() == 1 ? tuning::first_cache_bytes / reducer_.input_size : tuning::strip_points / 2;
        return !along() && terms_are_inner_ && tables_.small_tables != nullptr && inner == shape.inner() && width > 1 &&
               terms_ > 0 && terms_ <= 2 * tuning::terms_per_lane && width * terms_ <= largest_table;
    }

    /// `inner` is the innermost counter that has several values.
    [[GATHERFUSE_COLD]] void plan_strips(size_t inner) {
        const size_t term = shape.counters;
        const int64_t width = shape.loops[inner];
        if (has_small_tables(inner)) order_ = term_order::in_tables;
        for (size_t v = 0; v <= term; ++v)
            layout_.order[v] = static_cast<std::uint8_t>(order_ == term_order::outermost ? (v + term) % (term + 1) : v);
        if (order_ == term_order::in_tables) std::swap(layout_.order[inner], layout_.order[term]);
        const auto shape_for = [&](strip_layout& layout, int64_t points) {
            if (order_ == term_order::in_tables) return layout.cover(std::max(points, width * terms_));
            if (along()) return layout.cover(points);
            // If the terms of one row of results fill a strip, they are read in the order in which they lie.
            const int64_t columns = tables_.wants_many_terms
                                        ? ceil_div(points, std::clamp<int64_t>(terms_, 1, tuning::terms_per_lane))
                                        : points;
            layout.cover(terms_are_inner_ && width * terms_ >= points / 4 ? std::min(width, columns) : columns,
                         results());
            layout.cover(points / layout.points(results()), ~results());
        };
        strips_ = compile_strips(shape, layout_, strip_program::results::values, shape_for);
        layout_ = strips_->layout;
    }

    [[nodiscard]] dimension_set results() const { return (1U << shape.counters) - 1; }
    /// Such rows go from a strip straight to their results, with no states between.
    [[nodiscard]] bool reduces_short_rows() const {
        return strips_ != nullptr && tables_.short_rows != nullptr && (along() || terms_ == 1) && terms_ > 0 &&
               terms_ < tuning::fewest_batched_terms && layout_.extents[shape.counters] == terms_;
    }

    /// For a lone leaf. The rows of a large table are long enough for the hardware to follow.
    [[nodiscard]] bool prefetches_tables() const {
        return shape.leaves[0].origin.memory.size() > tuning::private_cache_bytes &&
               shape.loops[shape.inner()] * terms_ * reducer_.input_size <= tuning::totalled_ahead_bytes;
    }

    /// Few terms are all combined in the input's own type, and those totals give the results.
    [[nodiscard]] bool needs_states() const {
        const int64_t in_one_total = strips_ == nullptr ? most_terms_
                                     : along()          ? 0
                                                        : tuning::terms_per_lane * layout_.extents[shape.counters];
        return tables_.finish_totals == nullptr || terms_ == 0 || terms_ > in_one_total;
    }

    [[nodiscard]] any_box with_all_terms(any_box part) const {
        part[shape.counters] = {0, terms_};
        return part;
    }

    [[nodiscard, GATHERFUSE_APART]] int64_t count_of(const any_box& part) const {
        int64_t count = 1;
        for (size_t v = 0; v < shape.counters; ++v) count *= part[v].size();
        return count;
    }
    [[nodiscard]] int64_t state_bytes(const any_box& part) const { return count_of(part) * reducer_.state_size; }

    /// A task that reads a piece of every term needs a long piece.
    [[nodiscard, gnu::noinline, GATHERFUSE_COLD]] tiling result_tasks(bool by_terms) const {
        return {shape, std::clamp<int64_t>(terms_, 1, tuning::task_work) * shape.work(),
                by_terms || !terms_are_inner_ ? tuning::strip_points : 1};
    }

    /// Few results give the threads nothing to share but the terms. Each part of those then has states of its own.
    [[nodiscard, gnu::noinline, GATHERFUSE_COLD]] int64_t parts() const {
        if (terms_are_inner_ && shape.points() > (along() ? tuning::fewest_pass_rows : 4 * tuning::reduced_run))
            return 1;
        const int64_t worthwhile =
            std::min(elements() / (tuning::reduction_part_work / shape.work()), terms_ / (2 * tuning::terms_per_lane));
        return std::max<int64_t>(1, std::min(worthwhile, tuning::max_tasks / 2 / result_tasks(true).count()));
    }

    /// Calls `visit` with the states, or else the totals, of each strip of the results in `part`, over these `terms`.
    [[GATHERFUSE_APART]] void fold(const void* kernel, const any_box& part, interval terms, bool has_states,
                                   state_visitor visit) const {
        constexpr size_t line_bits = 8 * tuning::cache_line;
        auto* const room = static_cast<std::byte*>(__builtin_alloca_with_align(
            static_cast<size_t>(has_states ? layout_.points(results()) * reducer_.state_size : 1), line_bits));
        std::byte* const states = has_states ? room : nullptr;
        auto* const totals = static_cast<std::byte*>(
            __builtin_alloca_with_align(static_cast<size_t>(layout_.points() * reducer_.input_size), line_bits));
        const auto fold_with = [&](strip_evaluator* strips) {
            for_each_strip(
                layout_, part,
                [&](const any_box& strip) {
                    if (has_states) reducer_.start(states, count_of(strip));
                    if (strips != nullptr)
                        fold_strips(*strips, strip, terms, states, totals);
                    else if (reads_stored_rows_)
                        fold_stored_rows(kernel, strip, terms, states, totals);
                    else
                        fold_fused(kernel, part, strip, terms, states, totals);
                    visit(strip, has_states ? states : totals);
                },
                results());
        };
        if (strips_ == nullptr) return fold_with(nullptr);
        strip_evaluator::with(*strips_, kernel, [&](strip_evaluator& strips) { fold_with(&strips); });
    }

    [[GATHERFUSE_APART]] void fold_fused(const void* kernel, const any_box& part, const any_box& strip, interval terms,
                                         std::byte* states, std::byte* totals) const {
        const size_t outer = shape.inner() - 1;
        fold_job job{first_point(strip), strip[outer].size(),     strip[shape.inner()], {},     terms_,
                     part[outer].end,    part[shape.inner()].end, first_point(strip),   ahead_, rows_ahead_,
                     rows_of_index_lead_};
        job.next[outer] = part[outer].begin;
        if (!advance(job.next, part, outer)) job.next = job.at;
        for (int64_t first = terms.begin; first < terms.end; first += most_terms_) {
            job.terms = {first, std::min(terms.end, first + most_terms_)};
            if (along())
                functions_.along(kernel, job, totals);
            else
                for_each_tile(shape, kernel, job.run, reducer_.simd_width,
                              [&](const void* own, const column_tile& tile) {
                                  tile.loop_among(functions_.across)(
                                      own, job, tile.columns.size(),
                                      totals + (tile.columns.begin - job.run.begin) * reducer_.input_size);
                              });
            if (states != nullptr) tables_.across(states, totals, 1, job.rows * job.run.size(), 0);
        }
    }

    [[GATHERFUSE_APART]] void fold_stored_rows(const void* kernel, const any_box& strip, interval terms,
                                               std::byte* states, std::byte* totals) const {
        const leaf_entry leaf = shape.leaf_in(kernel, 0);
        const int64_t columns = strip[shape.inner()].size();
        const int64_t step = leaf.strides[shape.counters];
        int64_t start = 0;
        for (size_t v = 0; v < shape.counters; ++v, keep_scalar()) start += strip[v].begin * leaf.strides[v];
        for (int64_t first = terms.begin; first < terms.end; first += most_terms_) {
            tables_.stored_rows(totals, displaced(leaf.address(), (start + first * step) * leaf.element_size),
                                std::min(most_terms_, terms.end - first), step, columns);
            if (states != nullptr) tables_.across(states, totals, 1, columns, 0);
        }
    }

    /// Across results, whole strips are combined in `totals`, in the input's own type, and reach the states only now
    /// and then.
    [[GATHERFUSE_APART]] void fold_strips(strip_evaluator& strips, any_box strip, interval terms, std::byte* states,
                                          std::byte* totals) const {
        const int64_t columns = count_of(strip);
        const int64_t length = layout_.extents[shape.counters];
        const std::byte* so_far = totals;
        const auto combine = [&](const std::byte* values, int64_t rows) {
            const std::array<const void*, 2> both{std::exchange(so_far, totals), values};
            tables_.combine(nullptr, totals, both.data(), rows * columns);
        };
        for (int64_t first = terms.begin, held = 0, rows = 0; first < terms.end; first += length) {
            const int64_t count = std::min(length, terms.end - first);
            strip[shape.counters] = {first, first + count};
            if (order_ == term_order::in_tables) {
                const int64_t width = strip[shape.inner()].size();
                strips.evaluate(strip);
                tables_.small_tables(totals, strips.values(), columns / width, count, width,
                                     strips.values_last() && prefetches_tables());
                if (states != nullptr) tables_.across(states, totals, 1, columns, 0);
                continue;
            }
            const bool starts = !along() && tables_.combine != nullptr && held == 0;
            strips.evaluate(strip, nullptr, starts ? totals : nullptr);
            if (along() || tables_.combine == nullptr) {
                along() ? reducer_.along(states, strips.values(), columns, count, first)
                        : tables_.across(states, strips.values(), count, columns, first);
                continue;
            }
            if (!starts)
                combine(strips.values(), count);
            else if (rows = count; strips.values_last() && first + 2 * length <= terms.end)
                so_far = strips.values();
            else if (strips.values() != totals)
                std::memcpy(totals, strips.values(), static_cast<size_t>(count * columns * reducer_.input_size));
            if (++held < tuning::terms_per_lane && first + count < terms.end) continue;
            for (held = 0; rows > 1; rows -= rows / 2)
                combine(totals + (rows - rows / 2) * columns * reducer_.input_size, rows / 2);
            if (states != nullptr) tables_.across(states, totals, 1, columns, 0);
        }
    }

    [[GATHERFUSE_APART]] void finish(strip_writer& writer, const any_box& strip, const std::byte* folded,
                                     bool has_states, std::byte* scratch) const {
        std::byte* const place = writer.aim(strip);
        (has_states ? reducer_.finish : tables_.finish_totals)(folded, count_of(strip), terms_,
                                                               place != nullptr ? place : scratch);
        if (place == nullptr) writer.write(scratch);
    }

    [[GATHERFUSE_COLD]] void run_by_terms(int64_t count, write_guard guard) const {
        const tiling tasks = result_tasks(true);
        const int64_t bytes = state_bytes(tasks[0]);
        const buffer scratch(tasks.count() * count * bytes, 1);
        guard();
        parallel_for(tasks.count() * count, shape.threads(tasks.count() * count), [&](int64_t task, int /*slot*/) {
            std::byte* kept = scratch.as<std::byte>() + task * bytes;
            fold(shape.kernel.begin(), tasks[task / count], share_of(terms_, count, task % count), true,
                 [&](const any_box& strip, const std::byte* states) {
                     kept = std::copy_n(states, state_bytes(strip), kept);
                 });
        });
        parallel_for(tasks.count(), [&](int64_t task, int /*slot*/) {
            std::byte* states = scratch.as<std::byte>() + task * count * bytes;
            for (int64_t part = 1; part < count; ++part)
                reducer_.merge(states, states + part * bytes, count_of(tasks[task]));
            auto* const finished = static_cast<std::byte*>(
                __builtin_alloca(static_cast<size_t>(layout_.points(results()) * element_size)));
            strip_writer writer(layout_, out, element_size, results());
            for_each_strip(
                layout_, tasks[task],
                [&](const any_box& strip) {
                    finish(writer, strip, std::exchange(states, states + state_bytes(strip)), true, finished);
                },
                results());
        });
    }

    [[GATHERFUSE_COLD]] void run_by_rounds(write_guard guard) const {
        const term_rounds rounds(shape, layout_, reducer_.state_size);
        const buffer scratch(rounds.scratch_bytes(), 1);
        const auto room = static_cast<size_t>(layout_.points() * std::max(reducer_.input_size, element_size));
        guard();
        rounds.run(*strips_, terms_in_a_round_, scratch.as<std::byte>(),
                   [&](strip_evaluator& strips, const any_box& strip, interval terms, std::byte* states) {
                       auto* const values =
                           static_cast<std::byte*>(__builtin_alloca_with_align(room, 8 * tuning::cache_line));
                       if (terms.begin == 0) reducer_.start(states, count_of(strip));
                       fold_strips(strips, strip, terms, states, values);
                       if (terms.end < terms_) return;
                       strip_writer writer(layout_, out, element_size, results());
                       finish(writer, strip, states, true, values);
                   });
    }

    const reducer_functions& reducer_;
    const table_functions& tables_;
    const fold_functions& functions_;
    const char* name_;
    int64_t terms_;
    bool terms_are_inner_;
    term_order order_ = term_order::outermost;
    /// The terms that one call of a loop takes, unless it runs by strips.
    int64_t most_terms_ = 0;
    bool reads_stored_rows_ = false;
    /// As in a `fold_job`.
    int64_t ahead_ = 0;
    int64_t rows_ahead_ = 0;
    int64_t rows_of_index_lead_ = 0;
    /// 0 unless it runs by `term_rounds`.
    int64_t terms_in_a_round_ = 0;
    strip_layout layout_{};
    /// Null if the fused loop is used.
    const strip_program* strips_ = nullptr;
};

}  // namespace gf::inline GATHERFUSE_BUILD::detail
