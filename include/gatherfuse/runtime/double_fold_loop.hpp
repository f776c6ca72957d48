#pragma once

// Runs a reduction along two short dimensions at once, so that no partial result is stored.

#include "gatherfuse/kernel/fold_twice.hpp"
#include "gatherfuse/kernel/reduce_strips.hpp"
#include "gatherfuse/runtime/column_tiles.hpp"
#include "gatherfuse/runtime/loop.hpp"
#include "gatherfuse/runtime/repeated_tables.hpp"
#include "gatherfuse/runtime/spaced_lanes.hpp"
#include "gatherfuse/runtime/strip_window.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// The nest's counters are those of the results, and its kernel has two more for the `terms`.
class double_fold_loop : public loop {
public:
    using typed_loops = double_fold_functions;

    [[gnu::noinline, GATHERFUSE_COLD]] double_fold_loop(const nest& counters, const reducer_functions& reducer,
                                                        const table_functions& tables,
                                                        const double_fold_functions& functions, const char* name,
                                                        const extents<2>& terms)
        : loop(counters, reducer.input_size),
          functions_(&functions),
          tables_(tables),
          lanes_(reducer.simd_width),
          name_(name),
          terms_(terms) {}

    [[GATHERFUSE_COLD]] void simplify() override {
        loop::simplify();
        layout_ = {.counters = shape.counters, .loops = shape.loops};
        layout_.cover(tuning::strip_points);
        spaced_lanes_ = spaced_lanes(shape, functions_->spaced, lanes_);
        if (spaced_lanes_ > 0) return;
        if (!shape.fuses(functions_->fits)) return plan_strips();
        const size_t inner = shape.inner();
        const int64_t row_bytes = shape.loops[inner] * element_size;
        const bool is_narrow = 2 * row_bytes < tuning::narrowest_fused_row_bytes;
        if (is_narrow && out.strides[inner] == 1 && out.strides[inner - 1] == shape.loops[inner])
            repeated_bytes_ = repeat_tables(shape, terms_);
        rows_run_on_ = !any_leaf(shape.leaves, [&](const leaf_entry& leaf) { return !shape.runs_on(leaf.strides); });
        if (!rows_run_on_ && is_narrow) return plan_strips();
        // The hardware does not follow reads that jump between short rows, nor masked ones.
        const auto is_large = [](const leaf_entry& leaf) {
            return leaf.origin.memory.size() > tuning::shared_cache_bytes;
        };
        if (!rows_run_on_ && row_bytes <= tuning::totalled_ahead_bytes && any_leaf(shape.leaves, is_large))
            rows_ahead_ = ceil_div(tuning::totalled_ahead_bytes, row_bytes * terms_[1]);
    }

    [[nodiscard]] int64_t elements() const override { return shape.points() * size_of(terms_); }

    [[nodiscard, GATHERFUSE_COLD]] loop_report report() const override {
        return {
            name_, elements(), repeated_bytes_, lanes_, shape.threads(cut_into_tasks().count()), strips_ != nullptr};
    }

    [[GATHERFUSE_COLD]] void run(write_guard guard) override {
        guard();
        run_tasks(cut_into_tasks());
    }

    [[nodiscard]] bool runs_in_blocks() const override { return true; }

    [[GATHERFUSE_COLD]] void run_block(const void* kernel, std::byte* data, const any_box& results,
                                       int64_t /*task*/) const override {
        any_box part = results;
        part[shape.counters] = {0, terms_[0]};
        part[shape.counters + 1] = {0, terms_[1]};
        if (strips_ == nullptr && out.strides[shape.inner()] == 1) return fold_fused(kernel, {data, out.strides}, part);
        if (strips_ == nullptr)
            return through_buffer(data, part, [&](const any_box& strip, std::byte* buffer) {
                fold_fused(kernel, layout_.packed(buffer, strip, ~0U, element_size), strip);
            });
        strip_evaluator::with(*strips_, kernel, [&](strip_evaluator& strips) {
            through_buffer(data, part,
                           [&](const any_box& strip, std::byte* buffer) { fold_strip(strips, strip, buffer); });
        });
    }

protected:
    [[nodiscard]] size_t all_counters() const { return shape.counters + 2; }
    [[nodiscard]] any_extents all_extents() const {
        any_extents all = shape.loops;
        all[shape.counters] = terms_[0];
        all[shape.counters + 1] = terms_[1];
        return all;
    }

    const double_fold_functions* functions_;

private:
    [[nodiscard]] tiling cut_into_tasks() const { return {shape, size_of(terms_) * shape.work()}; }

    /// A strip has all the terms of some results, term after term.
    [[GATHERFUSE_COLD]] void plan_strips() {
        strip_layout all{.counters = all_counters(), .loops = all_extents()};
        for (size_t v = 0; v < all.counters; ++v)
            all.order[v] = static_cast<std::uint8_t>((v + shape.counters) % all.counters);
        const dimension_set results = (1U << shape.counters) - 1;
        strips_ = compile_strips(shape, all, strip_program::results::values, [&](strip_layout& layout, int64_t points) {
            layout.cover(size_of(terms_), ~results);
            layout.cover(ceil_div(points, size_of(terms_)), results);
        });
        std::copy_n(strips_->layout.extents.data(), shape.counters, layout_.extents.data());
    }

    /// Has `compute` put each strip of results side by side, and moves them to their places.
    [[GATHERFUSE_COLD]] void through_buffer(std::byte* data, const any_box& part,
                                            cold_ref<void(const any_box& strip, std::byte* buffer)> compute) const {
        auto* const buffer =
            static_cast<std::byte*>(__builtin_alloca(static_cast<size_t>(layout_.points() * element_size)));
        strip_window writer(layout_, {data, out.strides}, element_size);
        for_each_strip(layout_, part, [&](const any_box& strip) {
            std::byte* const place = writer.aim(strip);
            compute(strip, place != nullptr ? place : buffer);
            if (place == nullptr) writer.write(buffer);
        });
    }

    [[GATHERFUSE_COLD]] void fold_strip(strip_evaluator& strips, const any_box& strip, std::byte* results) const {
        int64_t count = 1;
        for (size_t v = 0; v < shape.counters; ++v) count *= strip[v].size();
        auto* const totals = __builtin_alloca(static_cast<size_t>(count * element_size));
        strips.evaluate(strip);
        tables_.stored_rows(totals, strips.values(), size_of(terms_), count, count);
        tables_.finish_totals(totals, count, size_of(terms_), results);
    }

    /// The rows of `results` have no gaps.
    [[GATHERFUSE_COLD]] void fold_fused(const void* kernel, const any_target& results, any_box part) const {
        if (spaced_lanes_ > 0) return functions_->spaced.loop(kernel, results, part, spaced_lanes_);
        const size_t inner = shape.inner();
        interval& columns = part[inner];
        if (const int64_t row = shape.loops[inner];
            rows_run_on_ && columns.size() == row && results.strides[inner - 1] == row)
            columns = {part[inner - 1].begin * row, part[inner - 1].end * row}, part[inner - 1] = {0, 1};
        for_each_tile(shape, kernel, columns, lanes_, full_tiles::all, [&](const void* own, const column_tile& tile) {
            columns = {0, tile.columns.size()};
            tile.loop_among(functions_->tiles)(
                own, {displaced(results.data, tile.columns.begin * element_size), results.strides}, part, rows_ahead_);
        });
    }

    const table_functions& tables_;
    int64_t lanes_;
    const char* name_;
    extents<2> terms_;
    int64_t rows_ahead_ = 0;
    /// The size of its copies of shared tables.
    int64_t repeated_bytes_ = 0;
    /// Each row follows the last in every leaf, as the pixels of an image do. A piece could not merge those counters.
    bool rows_run_on_ = false;
    /// The results in one batch; 0 unless they are spaced.
    int64_t spaced_lanes_ = 0;
    /// Of the results alone.
    strip_layout layout_{};
    /// Null unless it runs by strips.
    const strip_program* strips_ = nullptr;
};

}  // namespace gf::inline GATHERFUSE_BUILD::detail
