#pragma once

#include "gatherfuse/kernel/reduce_strips.hpp"
#include "gatherfuse/kernel/total_rows.hpp"
#include "gatherfuse/runtime/loop.hpp"
#include "gatherfuse/runtime/staging.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// A reduction of a whole tensor. Each task has a state, and they are merged in order.
class total_loop : public loop {
public:
    using typed_loops = total_functions;

    [[gnu::noinline, GATHERFUSE_COLD]] total_loop(const nest& counters, int64_t element,
                                                  const reducer_functions& reducer, const total_functions& functions,
                                                  const char* name)
        : loop(counters, element),
          functions_(&functions),
          reducer_(reducer),
          name_(name),
          states_(static_cast<std::byte*>(shape.memory->allocate(
              static_cast<size_t>(tuning::max_tasks * reducer_.state_size), alignof(std::max_align_t)))) {}

    [[GATHERFUSE_COLD]] void simplify() override {
        if (const leaf_entry* const most_read = shape.main_leaf(1); most_read != nullptr && !reducer_.positional)
            shape.order_by(most_read->strides, out.strides);
        loop::simplify();
        position_strides_ = row_major_strides(shape.loops);
        layout_ = {.counters = shape.counters, .loops = shape.loops};
        // A lone leaf is mostly read where it lies, so its strips need not fit in the first-level cache.
        const auto shape_for = [&](strip_layout& strip, int64_t points) {
            strip.cover(shape.nodes.size() == 1 ? tuning::longest_strip_factor * points : points);
        };
        if (shape.loops[shape.inner()] >= tuning::batches_for_a_fused_total * reducer_.simd_width) {
            layout_.cover(tuning::fused_total_points);
            if (shape.fuses(functions_->fits)) return;
            staging_ = staging::of(shape, functions_->fits, 0, shape_for);
        }
        if (staging_ == nullptr)
            strips_ = compile_strips(shape, {.counters = shape.counters, .loops = shape.loops},
                                     strip_program::results::values, shape_for);
    }

    [[nodiscard, GATHERFUSE_COLD]] loop_report report() const override {
        return {name_,
                elements(),
                0,
                reducer_.simd_width,
                shape.threads(tiling(shape, shape.work()).count()),
                strips_ != nullptr,
                staging_ != nullptr};
    }

    [[GATHERFUSE_COLD]] void run(write_guard guard) override {
        const tiling tasks(shape, shape.work());
        start_blocks(tasks.count());
        if (shape.points() > 0)
            parallel_for(tasks.count(), shape.threads(tasks.count()), [&](int64_t task, int /*slot*/) {
                run_block(shape.kernel.begin(), nullptr, tasks[task], task);
            });
        guard();
        finish_blocks(tasks.count());
    }

    [[nodiscard]] bool runs_in_blocks() const override { return true; }
    void start_blocks(int64_t tasks) override { reducer_.start(states_, tasks); }

    [[GATHERFUSE_LEAN]] void run_block(const void* kernel, std::byte* /*data*/, const any_box& part,
                                       int64_t task) const override {
        // The tasks' states share cache lines, so each is touched once.
        alignas(std::max_align_t) std::array<std::byte, largest_state> state;
        reducer_.start(state.data(), 1);
        if (strips_ == nullptr)
            add_fused(kernel, part, state.data());
        else
            evaluate_strips(*strips_, kernel, part, [&](const strip_evaluator& strips, const any_box& strip) {
                reducer_.along(state.data(), strips.values(), 1, strips.count(),
                               offset_at(first_point(strip), position_strides_, shape.counters));
            });
        reducer_.merge(state_of(task), state.data(), 1);
    }

    void finish_blocks(int64_t tasks) override {
        for (int64_t task = 1; task < tasks; ++task) reducer_.merge(states_, state_of(task), 1);
        reducer_.finish(states_, 1, shape.points(), out.data);
    }

protected:
    const total_functions* functions_;

private:
    void add_fused(const void* kernel, const any_box& part, std::byte* state) const {
        // A row leaves one batch for several, or for the few elements at its end.
        void* const totals = __builtin_alloca(static_cast<size_t>(
            (layout_.points() / tuning::batches_for_a_fused_total + reducer_.simd_width) * reducer_.input_size));
        const auto add = [&](const void* own, const any_box& strip, std::byte* /*spare*/) {
            reducer_.along(state, totals, 1, functions_->rows(own, strip, totals), 0);
        };
        if (staging_ != nullptr) return staging_->run(kernel, part, add);
        for_each_strip(layout_, part, [&](const any_box& strip) { add(kernel, strip, nullptr); });
    }

    [[nodiscard]] std::byte* state_of(int64_t task) const { return states_ + task * reducer_.state_size; }

    const reducer_functions& reducer_;
    const char* name_;
    /// A copy of the loop shares them.
    std::byte* states_;
    any_extents position_strides_{};
    strip_layout layout_{};
    /// Null if the fused loop is used.
    const strip_program* strips_ = nullptr;
    /// Null unless it takes strips of buffers, which are no larger than those of `layout_`.
    const staging* staging_ = nullptr;
};

}  // namespace gf::inline GATHERFUSE_BUILD::detail
