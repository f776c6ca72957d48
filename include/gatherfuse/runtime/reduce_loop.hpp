#pragma once

// Runs a reduction along one dimension: how it is cut into tasks, and how their parts are merged.

#include "gatherfuse/core/buffer.hpp"
#include "gatherfuse/runtime/column_tiles.hpp"
#include "gatherfuse/runtime/reduce_choice.hpp"
#include "gatherfuse/runtime/strip_window.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

class fold_loop : public fold_choice {
public:
    /// `terms_are_inner`: whether the reduced dimension comes after the first one of the results that has several.
    [[gnu::noinline, GATHERFUSE_COLD]] fold_loop(const nest& counters, int64_t element,
                                                 const reducer_functions& reducer, const table_functions& tables,
                                                 const fold_functions& functions, const char* name, int64_t terms,
                                                 bool terms_are_inner)
        : fold_choice(counters, element, reducer, tables, functions, terms, terms_are_inner), name_(name) {}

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
                turned_bytes_ + (count > 1 ? count * tasks.count() * state_bytes(tasks[0]) : 0),
                way_ == way::small_tables && functions_->direction == fold_direction::along ? 1 : reducer_.simd_width,
                shape.threads(count * tasks.count()),
                strips_ != nullptr};
    }

    [[GATHERFUSE_COLD]] void run(write_guard guard) override {
        if (terms_in_a_round_ > 0) return run_by_rounds(guard);
        if (const int64_t count = parts(); count > 1) return run_by_terms(count, guard);
        guard();
        run_tasks(result_tasks(false));
    }

    [[nodiscard]] bool runs_in_blocks() const override { return terms_are_inner_; }

    [[GATHERFUSE_LEAN]] void run_block(const void* kernel, std::byte* data, const any_box& part,
                                       int64_t /*task*/) const override {
        if (way_ == way::packed_rows && functions_->packed_finishes)
            return packed_loop_(kernel, {data, out.strides}, part, packed_rows_, terms_);
        if (way_ == way::spaced)
            return functions_->spaced.loop(kernel, {data, out.strides}, with_all_terms(part), spaced_lanes_);
        if (way_ == way::small_tables) return fold_small_tables(kernel, {data, out.strides}, part);
        auto* const finished =
            static_cast<std::byte*>(__builtin_alloca(static_cast<size_t>(layout_.points(results()) * element_size)));
        strip_window writer(layout_, {data, out.strides}, element_size, results());
        if (way_ == way::packed_rows) return fold_packed_totals(kernel, part, writer, finished);
        if (reduces_short_rows()) {
            auto* const spare = static_cast<std::byte*>(__builtin_alloca_with_align(
                static_cast<size_t>(2 * (layout_.points() + reducer_.simd_width) * reducer_.input_size),
                8 * tuning::cache_line));
            return evaluate_strips(*strips_, kernel, with_all_terms(part),
                                   [&](const strip_evaluator& strips, const any_box& strip) {
                                       std::byte* const place = writer.aim(strip);
                                       reduce_short_rows(tables_, place != nullptr ? place : finished, strips.values(),
                                                         count_of(strip), terms_, reducer_.input_size, spare);
                                       if (place == nullptr) writer.write(finished);
                                   });
        }
        const bool has_states = needs_states();
        const bool in_registers = way_ == way::fused ? !along() : order_ == term_order::in_tables;
        const bool gives_results = !has_states && in_registers && tables_.totals_are_results;
        if (gives_results && way_ == way::fused && out.strides[shape.inner()] == 1)
            return fold_into_place(kernel, data, part);
        fold(kernel, part, {0, terms_}, has_states, gives_results ? &writer : nullptr,
             [&](const any_box& strip, const std::byte* folded) {
                 gives_results ? writer.write(folded) : finish(writer, strip, folded, has_states, finished);
             });
    }

private:
    using state_visitor = cold_ref<void(const any_box& strip, const std::byte* states)>;

    [[nodiscard]] any_box with_all_terms(any_box part) const {
        part[shape.counters] = {0, terms_};
        return part;
    }

    [[nodiscard, GATHERFUSE_LEAN]] int64_t count_of(const any_box& part) const {
        int64_t count = 1;
        for (size_t v = layout_.lead; v < shape.counters; ++v) count *= part[v].size();
        return count;
    }
    [[nodiscard]] int64_t state_bytes(const any_box& part) const { return count_of(part) * reducer_.state_size; }

    /// A task that reads a piece of every term needs a long piece.
    [[nodiscard, gnu::noinline, GATHERFUSE_COLD]] tiling result_tasks(bool by_terms) const {
        const int64_t work = std::clamp<int64_t>(terms_, 1, tuning::task_work) * shape.work();
        if (!shares_terms_) return {shape, work, by_terms || !terms_are_inner_ ? tuning::strip_points : 1};
        // Each task needs the rows of a whole call.
        const size_t inner = shape.inner();
        const tiling by_rows(shape, work, layout_.extents[inner - 1] * shape.loops[inner]);
        const tiling by_columns = tiling::along(shape, work, inner, layout_.extents[inner]);
        return by_rows.count() >= by_columns.count() ? by_rows : by_columns;
    }

    /// Few results give the threads nothing to share but the terms. Each part of those then has states of its own.
    [[nodiscard, gnu::noinline, GATHERFUSE_COLD]] int64_t parts() const {
        if (terms_are_inner_ && shape.points() > (along() ? tuning::fewest_pass_rows : 4 * tuning::reduced_run))
            return 1;
        const int64_t worthwhile =
            std::min(elements() / (tuning::reduction_part_work / shape.work()), terms_ / (2 * tuning::terms_per_lane));
        return std::max<int64_t>(1, std::min(worthwhile, tuning::max_tasks / 2 / result_tasks(true).count()));
    }

    /// Rows of results that are too long for the loop go by halves, a strip at a time so that their terms stay cached.
    void fold_small_tables(const void* kernel, const any_target& results_at, const any_box& part) const {
        const size_t inner = shape.inner();
        if (functions_->direction == fold_direction::along || part[inner].size() <= narrow_lanes)
            return functions_->narrow.loop(kernel, results_at, part, terms_);
        for_each_strip(
            layout_, part,
            [&](any_box strip) {
                for (const int64_t half : {0, 1}) {
                    strip[inner] = share_of(shape.loops[inner], 2, half);
                    functions_->narrow.loop(kernel, results_at, strip, terms_);
                }
            },
            results());
    }

    /// For packed rows whose results have another type than their totals, as counts do.
    [[GATHERFUSE_LEAN]] void fold_packed_totals(const void* kernel, const any_box& part, strip_window& writer,
                                                std::byte* finished) const {
        alignas(tuning::cache_line) std::array<std::byte, tuning::strip_points * sizeof(double)> totals;
        const auto fold_strip = [&](const any_box& strip) {
            packed_loop_(kernel, layout_.packed(totals.data(), strip, results(), reducer_.input_size), strip,
                         packed_rows_, terms_);
            finish(writer, strip, totals.data(), false, finished);
        };
        for_each_strip(layout_, part, fold_strip, results());
    }

    /// For tiles that finish their results, if the rows of those have no gaps.
    [[GATHERFUSE_LEAN]] void fold_into_place(const void* kernel, std::byte* data, const any_box& part) const {
        for_each_strip(
            layout_, part,
            [&](const any_box& strip) {
                const int64_t offset = offset_at(first_point(strip), out.strides, shape.counters);
                fold_fused(kernel, part, strip, {0, terms_}, nullptr, displaced(data, offset * element_size),
                           out.strides[shape.inner() - 1]);
            },
            results());
    }

    /// Calls `visit` with the states, or else the totals, of each strip of the results in `part`, over these `terms`.
    /// If there is a `writer`, it is aimed at each strip, and the totals go straight to their place where they can.
    [[GATHERFUSE_LEAN]] void fold(const void* kernel, const any_box& part, interval terms, bool has_states,
                                  strip_window* writer, state_visitor visit) const {
        constexpr size_t line_bits = 8 * tuning::cache_line;
        auto* const room = static_cast<std::byte*>(__builtin_alloca_with_align(
            static_cast<size_t>(has_states ? layout_.points(results()) * reducer_.state_size : 1), line_bits));
        std::byte* const states = has_states ? room : nullptr;
        auto* const scratch = static_cast<std::byte*>(
            __builtin_alloca_with_align(static_cast<size_t>(layout_.points() * reducer_.input_size), line_bits));
        const auto fold_with = [&](strip_evaluator* strips) {
            for_each_strip(
                layout_, part,
                [&](const any_box& strip) {
                    std::byte* const place = writer != nullptr ? writer->aim(strip) : nullptr;
                    std::byte* const totals = place != nullptr ? place : scratch;
                    if (has_states) reducer_.start(states, count_of(strip));
                    if (strips != nullptr)
                        fold_strips(*strips, strip, terms, states, totals);
                    else if (way_ == way::stored_rows)
                        fold_stored_rows(kernel, strip, terms, states, totals);
                    else
                        fold_fused(kernel, part, strip, terms, states, totals, strip[shape.inner()].size());
                    visit(strip, has_states ? states : totals);
                },
                results());
        };
        if (strips_ == nullptr) return fold_with(nullptr);
        strip_evaluator::with(*strips_, kernel, [&](strip_evaluator& strips) { fold_with(&strips); });
    }

    [[GATHERFUSE_LEAN]] void fold_fused(const void* kernel, const any_box& part, const any_box& strip, interval terms,
                                        std::byte* states, std::byte* totals, int64_t totals_step) const {
        const size_t outer = shape.inner() - 1;
        fold_job job{first_point(strip),
                     strip[outer].size(),
                     strip[shape.inner()],
                     {},
                     terms_,
                     part[outer].end,
                     part[shape.inner()].end,
                     first_point(strip),
                     ahead_,
                     rows_ahead_,
                     rows_of_index_lead_,
                     totals_step};
        job.next[outer] = part[outer].begin;
        if (!advance(job.next, part, outer)) job.next = job.at;
        for (int64_t first = terms.begin; first < terms.end; first += most_terms_) {
            job.terms = {first, std::min(terms.end, first + most_terms_)};
            if (along())
                functions_->along(kernel, job, totals);
            else
                for_each_tile(shape, kernel, job.run, reducer_.simd_width, full_tiles::all,
                              [&](const void* own, const column_tile& tile) {
                                  tile.loop_among(functions_->across)(
                                      own, job, tile.columns.size(),
                                      totals + (tile.columns.begin - job.run.begin) * reducer_.input_size);
                              });
            if (states != nullptr) tables_.across(states, totals, 1, 0, job.rows * job.run.size(), 0);
        }
    }

    [[GATHERFUSE_LEAN]] void fold_stored_rows(const void* kernel, const any_box& strip, interval terms,
                                              std::byte* states, std::byte* totals) const {
        const leaf_entry leaf = kernel_copy(shape, kernel).own(shape.leaves[0]);
        const int64_t columns = strip[shape.inner()].size();
        const int64_t step = leaf.strides[shape.counters];
        any_extents strides;
        std::copy_n(leaf.strides, shape.counters, strides.data());
        const int64_t start = offset_at(first_point(strip), strides, shape.counters);
        if (along()) {
            const int64_t apart = strides[shape.inner()];
            const int64_t at_once = terms.size() == apart ? columns : 1;
            for (int64_t row = 0; row < columns; row += at_once)
                reducer_.along(states + row * reducer_.state_size,
                               displaced(leaf.address(), (start + row * apart + terms.begin) * leaf.element_size),
                               at_once, terms.size(), terms.begin);
            return;
        }
        for (int64_t first = terms.begin; first < terms.end; first += most_terms_) {
            const std::byte* const rows = displaced(leaf.address(), (start + first * step) * leaf.element_size);
            const int64_t count = std::min(most_terms_, terms.end - first);
            if (tables_.wants_many_terms && states != nullptr) {
                tables_.across(states, rows, count, step, columns, first);
                continue;
            }
            stored_rows()(totals, rows, count, step, columns);
            if (states != nullptr) tables_.across(states, totals, 1, 0, columns, 0);
        }
    }

    /// Across results, whole strips are combined in `totals`, in the input's own type, and reach the states only now
    /// and then.
    [[GATHERFUSE_LEAN]] void fold_strips(strip_evaluator& strips, any_box strip, interval terms, std::byte* states,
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
                if (states != nullptr) tables_.across(states, totals, 1, 0, columns, 0);
                continue;
            }
            const bool starts = !along() && tables_.combine != nullptr && held == 0;
            strips.evaluate(strip, nullptr, starts ? totals : nullptr);
            if (tables_.combine == nullptr && states == nullptr)
                return tables_.stored_rows(totals, strips.values(), count, columns, columns);
            if (along() || tables_.combine == nullptr) {
                along() ? reducer_.along(states, strips.values(), columns, count, first)
                        : tables_.across(states, strips.values(), count, columns, columns, first);
                continue;
            }
            if (!starts)
                combine(strips.values(), count);
            else if (rows = count; strips.values_last() && first + 2 * length <= terms.end)
                so_far = strips.values();
            else if (strips.values() != totals)
                std::memcpy(totals, strips.values(), static_cast<size_t>(count * columns * reducer_.input_size));
            if (++held < strips_in_a_total_ && first + count < terms.end) continue;
            for (held = 0; rows > 1; rows -= rows / 2)
                combine(totals + (rows - rows / 2) * columns * reducer_.input_size, rows / 2);
            if (states != nullptr) tables_.across(states, totals, 1, 0, columns, 0);
        }
    }

    [[GATHERFUSE_LEAN]] void finish(strip_window& writer, const any_box& strip, const std::byte* folded,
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
            fold(shape.kernel.begin(), tasks[task / count], share_of(terms_, count, task % count), true, nullptr,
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
            strip_window writer(layout_, out, element_size, results());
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
                       strip_window writer(layout_, out, element_size, results());
                       finish(writer, strip, states, true, values);
                   });
    }

    const char* name_;
};

}  // namespace gf::inline GATHERFUSE_BUILD::detail
