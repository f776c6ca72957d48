#pragma once

// Runs a scheduled program: allocates each temporary before its first write, frees it after its last reading, and turns
// a loop's signal into the error that names the index.

#include "gatherfuse/plan/run_blocks.hpp"
#include "gatherfuse/plan/schedule.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// Points the leaves that read a temporary at its memory.
[[GATHERFUSE_LEAN]] inline void resolve_leaves(span<const leaf_entry> leaves) {
    for (const leaf_entry& leaf : leaves)
        if (const planned_value* value = leaf.origin.value;
            value != nullptr && value->where != planned_value::place::outside)
            point_leaf(leaf, displaced(value->home->tensor.data, leaf.origin.offset * leaf.element_size));
}

/// What a speculative step throws in place of its own error.
struct failed_speculation {};

class runner {
public:
    explicit runner(program& plan) : plan_(plan) {}

    [[GATHERFUSE_COLD]] void run() {
        for_each_pass(plan_, [&](const pass& steps) {
            GATHERFUSE_TRY { run_pass(steps); }
            GATHERFUSE_CATCH(...) {
                std::rethrow_exception(steps.first->speculative ? std::make_exception_ptr(failed_speculation{})
                                                                : std::current_exception());
            }
            steps.for_each_step([&](const step& next) {
                for_each_home(next, [&](const planned_value& home) {
                    if (home.memory != nullptr && home.last_use == steps.position) *home.memory = {};
                });
            });
        });
    }

private:
    /// Gives a step's result its memory, and its leaves their addresses.
    [[gnu::noinline, GATHERFUSE_COLD]] void prepare(const step& next) {
        planned_value& home = *next.result->home;
        if (home.where == planned_value::place::temporary && home.tensor.data == nullptr) {
            const size_t bytes = allocation_bytes(home.tensor.size(), static_cast<size_t>(home.tensor.element_size));
            if (bytes <= small_room_) {
                small_room_ -= bytes;
                home.tensor.data = static_cast<std::byte*>(plan_.memory().allocate(bytes, alignof(std::max_align_t)));
            } else {
                home.memory = &plan_.make<buffer>(static_cast<int64_t>(bytes), size_t{1},
                                                  home.sparse ? buffer::pages::ordinary : buffer::pages::huge);
                home.tensor.data = home.memory->as<std::byte>();
            }
        }
        next.work->out.data = home.tensor.data;
        resolve_leaves(next.work->shape.leaves);
    }

    [[GATHERFUSE_COLD]] void run_pass(const pass& steps) {
        const step& first = *steps.first;
        if (first.ends_as == step::fate::only_checks || first.work->elements() == 0) first.check();
        if (first.ends_as == step::fate::only_checks) return;
        bool preserves = false;
        steps.for_each_step([&](const step& next) {
            prepare(next);
            preserves = preserves || next.preserves;
        });
        const auto guard = [&] {
            if (preserves) steps.for_each_step([](const step& next) { next.check(); });
        };
        naming_bad_index(
            [&] { steps.size == 1 ? first.work->run(guard) : block_runner(steps, wanted_rows(steps)).run(guard); },
            [&] { name_bad_index(steps); });
    }

    [[nodiscard]] interval wanted_rows(const pass& steps) const {
        if (plan_.only_position < 0 || steps.position + 1 != plan_.steps.size()) return {0, steps.rows};
        const int64_t row = plan_.only_position / (plan_.steps.back()->work->elements() / steps.rows);
        return {row, row + 1};
    }

    /// An index that was computed in blocks is gone. The steps are then run again one by one, with whole temporaries.
    [[GATHERFUSE_COLD]] void name_bad_index(const pass& steps) {
        bool indices_gone = false;
        steps.for_each_step([&](const step& next) {
            for (const leaf_entry& leaf : next.work->shape.leaves)
                indices_gone = indices_gone ||
                               (leaf.through.as_index && leaf.origin.value != nullptr && leaf.origin.value->in_pass);
        });
        steps.for_each_step([&](const step& next) {
            next.check();
            if (!indices_gone || !next.result->in_pass) return;
            next.result->where = planned_value::place::temporary;
            prepare(next);
            next.work->run([] {});
        });
    }

    program& plan_;
    /// What is left of the plan's own space for temporaries.
    size_t small_room_ = tuning::small_temporary_bytes;
};

/// If set, it is shown each program that this thread is about to run. Tests use it to see which loops their inputs
/// reach.
inline thread_local void (*program_observer)(const program& plan) = nullptr;

/// Makes a program with `build`, and runs it.
GATHERFUSE_ENTRANCE inline void run_program(function_ref<void(program&)> build) {
    for (const bool speculates : {has_exceptions, false}) {
        GATHERFUSE_TRY {
            program plan(speculates);
            build(plan);
            schedule(plan);
            if (program_observer != nullptr) program_observer(plan);
            return runner(plan).run();
        }
        GATHERFUSE_CATCH(const failed_speculation&) {
            continue;  // the fused loops will tell if it mattered
        }
    }
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
