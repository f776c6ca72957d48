#pragma once

// Reductions, along one dimension and of a whole tensor: how they are cut into tasks, and how the parts are merged.

#include "gatherfuse/core/buffer.hpp"
#include "gatherfuse/kernel/reduce_rows.hpp"
#include "gatherfuse/runtime/loop.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// Along one dimension. The nest's counters are those of the results.
class fold_loop final : public loop {
public:
    /// `terms_are_inner`: whether the reduced dimension comes after the first one of the results that has several.
    fold_loop(const nest& counters, int64_t element, const fold_functions& functions, const char* name, int64_t terms,
              bool terms_are_inner)
        : loop(counters, element),
          functions_(functions),
          name_(name),
          terms_(terms),
          terms_are_inner_(terms_are_inner) {}

    [[gnu::cold]] void simplify() override {
        loop::simplify();
        prefetches_ = shape.looks_past_cache();
    }

    [[nodiscard]] int64_t elements() const override { return shape.points() * terms_; }

    [[nodiscard, gnu::cold]] loop_report report() const override {
        const int64_t count = parts();
        const bool batched = functions_.facts(shape.kernel.data()).dense &&
                             (functions_.direction == fold_direction::along ? terms_ : shape.loops[shape.inner()]) >=
                                 functions_.simd_width;
        return {name_, elements(), count > 1 ? count * state_bytes() : 0, batched ? functions_.simd_width : 1,
                shape.threads(count > 1 ? count : tiling(shape, work()).count())};
    }

    void run(write_guard guard) override {
        if (const int64_t count = parts(); count > 1) return run_by_terms(count, guard);
        guard();
        const tiling tasks(shape, work());
        parallel_for(tasks.count(), shape.threads(tasks.count()),
                     [&](int64_t task, int /*slot*/) { run_block(shape.kernel.data(), out.data, tasks[task], task); });
    }

    [[nodiscard]] bool runs_in_blocks() const override { return terms_are_inner_; }

    [[gnu::noinline]] void run_block(const void* kernel, std::byte* data, const any_box& part,
                                     int64_t /*task*/) const override {
        alignas(tuning::cache_line) std::array<std::byte, tuning::reduced_run * largest_state> states;
        for_each_run(part, {0, terms_}, [&](const fold_job& job) {
            fold(kernel, job, states.data());
            finish(states.data(), job, data);
        });
    }

private:
    [[nodiscard]] int64_t work() const { return std::clamp<int64_t>(terms_, 1, tuning::task_work) * shape.work(); }
    [[nodiscard]] int64_t state_bytes() const { return shape.points() * functions_.states->state_size; }

    /// Few results give the threads nothing to share but the terms. Each part of those then has states of its own.
    [[nodiscard, gnu::noinline]] int64_t parts() const {
        if (shape.points() >
            (functions_.direction == fold_direction::across ? 4 * tuning::reduced_run : tuning::fewest_pass_rows))
            return 1;
        const int64_t worthwhile =
            std::min(elements() / (tuning::reduction_part_work / shape.work()), terms_ / tuning::terms_per_lane);
        return std::clamp<int64_t>(worthwhile, 1, tuning::max_tasks / 2);
    }

    [[gnu::noinline]] void for_each_run(const any_box& part, interval terms,
                                        function_ref<void(const fold_job&)> visit) const {
        const size_t inner = shape.inner();
        fold_job job{first_point(part), {}, terms, terms_, first_point(part), prefetches_};
        for (bool more = true; more; job.at = job.next) {
            more = advance(job.next, part, inner);
            if (!more) job.next = job.at;
            for (int64_t j = part[inner].begin; j < part[inner].end; j += tuning::reduced_run) {
                job.run = {j, std::min(part[inner].end, j + tuning::reduced_run)};
                visit(job);
            }
        }
    }

    void fold(const void* kernel, const fold_job& job, std::byte* states) const {
        if (job.terms.size() == 0)
            functions_.states->start(states, job.run.size());
        else
            functions_.fold(kernel, job, states);
    }

    void finish(const std::byte* states, const fold_job& job, std::byte* data) const {
        const int64_t step = out.strides[shape.inner()];
        const int64_t offset = offset_at(job.at, out.strides, shape.inner()) + job.run.begin * step;
        functions_.states->finish(states, job.run.size(), terms_, displaced(data, offset * element_size), step);
    }

    [[gnu::cold]] void run_by_terms(int64_t count, write_guard guard) const {
        const int64_t state_size = functions_.states->state_size;
        const buffer scratch(count * state_bytes(), 1);
        const auto over_results = [&](int64_t part, function_ref<void(const fold_job&, std::byte*)> visit) {
            std::byte* states = scratch.as<std::byte>() + part * state_bytes();
            for_each_run(whole(shape.loops), share_of(terms_, count, part), [&](const fold_job& job) {
                visit(job, states);
                states += job.run.size() * state_size;
            });
        };
        guard();
        parallel_for(count, shape.threads(count), [&](int64_t part, int /*slot*/) {
            over_results(part, [&](const fold_job& job, std::byte* states) { fold(shape.kernel.data(), job, states); });
        });
        for (int64_t part = 1; part < count; ++part)
            functions_.states->merge(scratch.as<std::byte>(), scratch.as<std::byte>() + part * state_bytes(),
                                     shape.points());
        over_results(0, [&](const fold_job& job, std::byte* states) { finish(states, job, out.data); });
    }

    const fold_functions& functions_;
    const char* name_;
    int64_t terms_;
    bool terms_are_inner_;
    bool prefetches_ = false;
};

/// Of a whole tensor. Each task has a state, and they are merged in order.
class total_loop final : public loop {
public:
    /// `states` has room for `tuning::max_tasks` states.
    total_loop(const nest& counters, int64_t element, const total_functions& functions, const char* name,
               std::byte* states)
        : loop(counters, element), functions_(functions), name_(name), states_(states) {}

    [[gnu::cold]] void simplify() override {
        loop::simplify();
        prefetches_ = shape.looks_past_cache();
        position_strides_ = row_major_strides(shape.loops);
    }

    [[nodiscard, gnu::cold]] loop_report report() const override {
        const bool batched =
            functions_.facts(shape.kernel.data()).dense && shape.loops[shape.inner()] >= functions_.simd_width;
        return {name_, elements(), 0, batched ? functions_.simd_width : 1,
                shape.threads(tiling(shape, shape.work()).count())};
    }

    void run(write_guard guard) override {
        const tiling tasks(shape, shape.work());
        start_blocks(tasks.count());
        if (shape.points() > 0)
            parallel_for(tasks.count(), shape.threads(tasks.count()), [&](int64_t task, int /*slot*/) {
                run_block(shape.kernel.data(), nullptr, tasks[task], task);
            });
        guard();
        finish_blocks(tasks.count());
    }

    [[nodiscard]] bool runs_in_blocks() const override { return true; }
    void start_blocks(int64_t tasks) override { functions_.states->start(states_, tasks); }

    [[gnu::noinline]] void run_block(const void* kernel, std::byte* /*data*/, const any_box& part,
                                     int64_t task) const override {
        alignas(std::max_align_t) std::array<std::byte, largest_state> state;
        functions_.reduce(kernel, part, position_strides_, prefetches_, state.data());
        functions_.states->merge(state_of(task), state.data(), 1);
    }

    void finish_blocks(int64_t tasks) override {
        for (int64_t task = 1; task < tasks; ++task) functions_.states->merge(states_, state_of(task), 1);
        functions_.states->finish(states_, 1, shape.points(), out.data, 0);
    }

private:
    [[nodiscard]] std::byte* state_of(int64_t task) const { return states_ + task * functions_.states->state_size; }

    const total_functions& functions_;
    const char* name_;
    std::byte* states_;
    any_extents position_strides_{};
    bool prefetches_ = false;
};

}  // namespace gf::inline GATHERFUSE_BUILD::detail
