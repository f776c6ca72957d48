#pragma once

// Runs a scheduled program: allocates each temporary before its first write, frees it after its last reading, and turns
// a loop's signal into the error that names the index.

#include "gatherfuse/plan/schedule.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// Points the leaves that read a temporary at its memory.
[[GATHERFUSE_APART]] inline void resolve_leaves(span<const leaf_entry> leaves) {
    for (const leaf_entry& leaf : leaves)
        if (const planned_value* value = leaf.origin.value;
            value != nullptr && value->where != planned_value::place::outside)
            point_leaf(leaf, displaced(value->home->tensor.data, leaf.origin.offset * leaf.element_size));
}

/// Runs one pass of several steps.
class block_runner {
public:
    explicit block_runner(const pass& steps) : steps_(steps), layout_(steps) {}

    /// `rows` is all of them, or one.
    [[GATHERFUSE_COLD]] void run(interval rows, write_guard guard) const {
        const buffer heap = layout_.heap_bytes() > 0 ? buffer(layout_.heap_bytes(), 1) : buffer();
        steps_.for_each_step([&](const step& next) { next.work->start_blocks(layout_.tasks); });
        guard();
        if (layout_.scatters) {
            for (int64_t first = rows.begin; first < rows.end; first += layout_.held_rows) {
                const interval slab{first, std::min(rows.end, first + layout_.held_rows)};
                for_each_block(slab, [&](interval block, int64_t task, int /*slot*/) {
                    run_steps(false, block, first, heap.as<std::byte>(), task);
                });
                run_steps(true, slab, first, heap.as<std::byte>(), 0);
            }
        } else if (layout_.lags) {
            run_lagging(heap.as<std::byte>());
        } else {
            for_each_block(rows, [&](interval block, int64_t task, int slot) {
                std::byte* const held = displaced(heap.as<std::byte>(), slot * layout_.held_bytes);
                void* const stack = __builtin_alloca_with_align(
                    layout_.heap_bytes() > 0 ? 1 : static_cast<size_t>(layout_.held_bytes), 8 * tuning::cache_line);
                run_steps(false, block, block.begin, layout_.heap_bytes() > 0 ? held : static_cast<std::byte*>(stack),
                          task);
            });
        }
        steps_.for_each_step([&](const step& next) { next.work->finish_blocks(layout_.tasks); });
    }

private:
    /// A block reads no further than its neighbours, and so is written once both have been computed. The blocks at the
    /// ends of a task have a neighbour in another, and wait for all the tasks.
    [[GATHERFUSE_COLD]] void run_lagging(std::byte* heap) const {
        const int64_t blocks = ceil_div(steps_.rows, layout_.block_rows);
        for (const bool ends : {false, true}) {
            parallel_for(layout_.tasks, layout_.threads, [&](int64_t task, int /*slot*/) {
                const interval mine = share_of(blocks, layout_.tasks, task);
                const auto run_block = [&](bool late, int64_t block) {
                    const int64_t place = task * pass_layout::lagging_blocks + (block == mine.begin ? 2 : block % 2);
                    const int64_t first = block * layout_.block_rows;
                    run_steps(late, {first, std::min(steps_.rows, first + layout_.block_rows)}, first,
                              heap + place * layout_.held_bytes, task);
                };
                if (ends) return run_block(true, mine.begin), run_block(true, mine.end - 1);
                for (int64_t block = mine.begin; block < mine.end; ++block) {
                    run_block(false, block);
                    if (block > mine.begin + 1) run_block(true, block - 1);
                }
            });
        }
    }

    [[GATHERFUSE_APART]] void for_each_block(interval rows,
                                             function_ref<void(interval block, int64_t task, int slot)> visit) const {
        const int64_t blocks = ceil_div(rows.size(), layout_.block_rows);
        const int64_t tasks = std::min(blocks, layout_.tasks);
        parallel_for(tasks, static_cast<int>(std::min<int64_t>(tasks, layout_.threads)), [&](int64_t task, int slot) {
            const interval mine = share_of(blocks, tasks, task);
            for (int64_t block = mine.begin; block < mine.end; ++block) {
                const int64_t first = rows.begin + block * layout_.block_rows;
                visit({first, std::min(rows.end, first + layout_.block_rows)}, task, slot);
            }
        });
    }

    /// Runs the steps that are `late`, or the others, on `rows`. `held` has the blocks of the rows from `first_held`
    /// on.
    [[GATHERFUSE_APART]] void run_steps(bool late, interval rows, int64_t first_held, std::byte* held,
                                        int64_t task) const {
        // For each step whose result is in blocks, where row 0 would be.
        std::array<std::pair<const planned_value*, std::byte*>, tuning::max_pass_loops> origins;
        auto* end = origins.data();
        for (const step* next = steps_.first; next != nullptr; next = next->next_in_pass) {
            const loop& work = *next->work;
            std::byte* out = work.out.data;
            if (next->result->where == planned_value::place::blocks) {
                out = displaced(held, -first_held * pass_layout::row_bytes(*next->result, steps_));
                held += layout_.bytes_for(*next->result, steps_);
                *end++ = {next->result, out};
            }
            if (next->runs_late() != late) continue;
            const int64_t scale = quick_quotient(work.shape.points(), steps_.rows);
            kernel_copy::with(work.shape, work.shape.kernel.begin(), [&](const kernel_copy& copy) {
                for (const leaf_entry& leaf : work.shape.leaves)
                    for (const auto* it = origins.data(); it != end; ++it)
                        if (it->first == leaf.origin.value)
                            point_leaf(copy.own(leaf), displaced(it->second, leaf.origin.offset * leaf.element_size));
                for_each_box(work.shape.loops, {rows.begin * scale, rows.end * scale},
                             [&](any_box part) { work.run_block(copy.kernel(), out, part, task); });
            });
        }
    }

    const pass& steps_;
    pass_layout layout_;
};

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
            [&] { steps.size == 1 ? first.work->run(guard) : block_runner(steps).run(wanted_rows(steps), guard); },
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
