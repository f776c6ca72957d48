#pragma once

// A scatter whose keys are a linear function of the counters, and in range, combines its source into a view of the
// destination whose rows may overlap. It needs no keys and no checks. That serves overlap-add, and the gradient of
// windows and patches.

#include "gatherfuse/runtime/linear_picks.hpp"
#include "gatherfuse/runtime/loop.hpp"
#include "gatherfuse/runtime/strips.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// Its nest is that of the source alone. The reduction must commute, since updates come in an order of its own, which
/// follows from sizes and strides.
class linear_scatter_loop final : public updating_loop {
public:
    /// The `keys` must vary along some counter.
    [[gnu::noinline, GATHERFUSE_COLD]] linear_scatter_loop(const nest& source, int64_t element,
                                                           const linear_position& keys, const monoid_functions& monoid,
                                                           int64_t simd_width)
        : updating_loop(source, element), keys_(keys), monoid_(monoid), simd_width_(simd_width) {}

    [[GATHERFUSE_COLD]] void simplify() override {
        linear_picks::fold_into_strides(shape, shape.counters, shape.loops);
        for (size_t v = 0; v < shape.counters; ++v) out.strides[v] += keys_.steps[v] * key_stride;
        loop::simplify();
        plan_strips();
        plan_tasks();
    }

    [[nodiscard, GATHERFUSE_COLD]] loop_report report() const override {
        loop_report found = report_in_blocks(1);
        found.threads = shape.threads(tasks_in(0));
        return found;
    }

    [[GATHERFUSE_COLD]] void run(write_guard guard) override {
        guard();
        for (int64_t round = 0; round < rounds_; ++round) {
            parallel_for(tasks_in(round), shape.threads(tasks_in(round)), [&](int64_t task, int /*slot*/) {
                any_box part = whole(shape.loops);
                part[cut_] = piece_of(part[cut_], length_, task * rounds_ + round);
                run_block(shape.kernel.begin(), out.data, part, task);
            });
        }
    }

    [[nodiscard]] bool runs_in_blocks() const override { return true; }

    [[nodiscard, GATHERFUSE_COLD]] loop_report report_in_blocks(int /*threads*/) const override {
        return {"scatter, through strides", elements(), 0, out.strides[along_] == 1 ? simd_width_ : 1, 1, true};
    }

    [[GATHERFUSE_LEAN]] void run_block(const void* kernel, std::byte* data, const any_box& part,
                                       int64_t /*task*/) const override {
        evaluate_strips(*strips_, kernel, part, [&](const strip_evaluator& strips, const any_box& strip) {
            const int64_t length = strip[along_].size();
            move_shape rows;
            rows.clear();
            int64_t row_step = length * element_size;
            for (size_t i = shape.inner(); i-- > 0;) {
                const size_t v = strips_->layout.order[i];
                rows.add({strip[v].size(), row_step, out.strides[v] * element_size, 0});
                row_step *= strip[v].size();
            }
            const int64_t first = keys_.first * key_stride + offset_at(first_point(strip), out.strides, shape.counters);
            rows.for_each_row([&](int64_t buffered, int64_t spread, int64_t /*list*/) {
                monoid_.merge(data + first * element_size + spread, out.strides[along_], strips.values() + buffered,
                              length);
            });
        });
    }

    bool starts_from(const void* /*element*/) override { return false; }
    [[nodiscard]] const monoid_functions* monoid() const override { return &monoid_; }

private:
    /// A strip's rows lie along a counter that moves in the destination: a long one, with short steps.
    [[GATHERFUSE_COLD]] void plan_strips() {
        const auto merit = [&](size_t v) {
            return std::array{out.strides[v] != 0 ? std::min(shape.loops[v], tuning::strip_alignment) : 0,
                              -std::abs(out.strides[v]), shape.loops[v]};
        };
        for (size_t v = 1; v < shape.counters; ++v)
            if (merit(v) >= merit(along_)) along_ = v;
        strip_layout layout{.counters = shape.counters, .loops = shape.loops};
        for (size_t v = along_; v < shape.inner(); ++v) std::swap(layout.order[v], layout.order[v + 1]);
        strips_ =
            compile_strips(shape, layout, strip_program::results::values, [&](strip_layout& strip, int64_t points) {
                // The counters that lie inside it share cache lines of the source, and so go in the same strip.
                const dimension_set inside = ~0U << (along_ + 1);
                strip.cover(points / tuning::strip_alignment, inside);
                strip.cover(points / strip.points(inside), ~inside);
            });
    }

    /// Tasks take pieces of the counter that reaches furthest. Those are so long that only neighbours can meet, which
    /// are then run in different rounds.
    [[GATHERFUSE_COLD]] void plan_tasks() {
        const auto reach = [&](size_t v) { return std::abs(out.strides[v]) * (shape.loops[v] - 1); };
        int64_t all = 0;
        for (size_t v = 0; v < shape.counters; ++v) {
            all += reach(v);
            if (reach(v) > reach(cut_)) cut_ = v;
        }
        const int64_t shared = (all - reach(cut_)) / std::abs(out.strides[cut_]);
        const int64_t worthwhile = tuning::task_work / shape.work() / (shape.points() / shape.loops[cut_]);
        length_ = std::max({shared, worthwhile, ceil_div(shape.loops[cut_], tuning::max_tasks)});
        rounds_ = shared > 0 ? 2 : 1;
    }

    [[nodiscard]] int64_t tasks_in(int64_t round) const {
        return ceil_div(ceil_div(shape.loops[cut_], length_) - round, rounds_);
    }

    linear_position keys_;
    const monoid_functions& monoid_;
    int64_t simd_width_;
    const strip_program* strips_ = nullptr;
    size_t along_ = 0;
    size_t cut_ = 0;
    int64_t length_ = 1;
    int64_t rounds_ = 1;
};

}  // namespace gf::inline GATHERFUSE_BUILD::detail
