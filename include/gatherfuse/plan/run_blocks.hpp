#pragma once

// Runs one pass of several steps, as its layout says.

#include "gatherfuse/plan/pass_layout.hpp"
#include "gatherfuse/runtime/local_owners.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

class block_runner {
    using how = pass_layout::kind;

public:
    /// `rows` is all of them, or one.
    block_runner(const pass& steps, interval rows)
        : steps_(steps), layout_(steps), rows_(rows), blocks_(ceil_div(rows.size(), layout_.block_rows)) {}

    [[GATHERFUSE_COLD]] void run(write_guard guard) {
        if (layout_.surveys && ran_by_local_owners(guard)) return;
        start_steps(layout_.how == how::by_copies ? 0 : layout_.owners);
        int64_t scratch_bytes = 0;
        auto* plan = static_cast<partition_plan*>(__builtin_alloca(steps_.size * sizeof(partition_plan)));
        partitions_ = plan;
        steps_.for_each_step([&](const step& next) {
            if (layout_.owners == 1 || next.does != step::role::update) return;
            scratch_bytes += (new (plan++) partition_plan(layout_.partition_for(next, steps_)))->scratch_bytes();
        });
        const bool shares_blocks = layout_.how == how::by_waves || layout_.how == how::lagging;
        const int64_t heap_bytes = shares_blocks ? layout_.bytes_of_blocks() + 2 * scratch_bytes : 0;
        const buffer heap = shares_blocks ? buffer(heap_bytes, 1) : room_for_threads();
        const buffer copies = layout_.how == how::by_copies ? buffer(layout_.copies.scratch_bytes(), 1) : buffer();
        guard();
        if (layout_.how == how::by_waves)
            run_waves(heap.as<std::byte>(), heap_bytes / 2);
        else if (layout_.how == how::lagging)
            run_lagging(heap.as<std::byte>());
        else if (layout_.how == how::by_copies)
            run_copies(heap.as<std::byte>(), copies.as<std::byte>());
        else
            run_blocks(heap.as<std::byte>());
        steps_.for_each_step([&](const step& next) { next.work->finish_blocks(layout_.tasks); });
    }

private:
    /// Memory with the blocks of the rows from `first_row` on.
    struct held_blocks {
        std::byte* data;
        int64_t first_row;
    };

    /// Whom some blocks are run for.
    struct turn {
        int64_t task = 0;
        /// If this is not null, scatters write here and not to their destinations.
        std::byte* copy = nullptr;
        /// If this is not empty, they keep to the keys of these zones.
        interval zones{0, 0};
    };

    [[nodiscard]] interval rows_of(int64_t block) const { return piece_of(rows_, layout_.block_rows, block); }

    [[gnu::noinline, GATHERFUSE_COLD]] void start_steps(int64_t owners) const {
        steps_.for_each_step([&](const step& next) {
            next.work->start_blocks(next.does == step::role::update ? owners : layout_.tasks);
        });
    }

    /// For the block that each thread holds. It is empty if that fits on the stack.
    [[nodiscard, gnu::noinline, GATHERFUSE_COLD]] buffer room_for_threads() const {
        return layout_.block_bytes > tuning::block_stack_bytes ? buffer(layout_.threads * layout_.block_bytes, 1)
                                                               : buffer();
    }

    /// Runs all the steps on one of some `blocks` after another. With no `room`, the block is on the stack.
    [[gnu::noinline, GATHERFUSE_COLD]] void run_in_turn(interval blocks, std::byte* room, int slot,
                                                        const turn& mine) const {
        auto* const stack = static_cast<std::byte*>(__builtin_alloca_with_align(
            room != nullptr ? 1 : static_cast<size_t>(layout_.block_bytes), 8 * tuning::cache_line));
        for (int64_t block = blocks.begin; block < blocks.end; ++block) {
            const held_blocks held{room != nullptr ? room + slot * layout_.block_bytes : stack, rows_of(block).begin};
            run_steps(false, block, held, mine);
            if (layout_.scatters) run_steps(true, block, held, mine);
        }
    }

    [[GATHERFUSE_COLD]] void run_blocks(std::byte* room) const {
        const int64_t tasks = std::min(blocks_, layout_.tasks);
        parallel_for(tasks, layout_.threads,
                     [&](int64_t task, int slot) { run_in_turn(share_of(blocks_, tasks, task), room, slot, {task}); });
    }

    [[GATHERFUSE_COLD]] void run_copies(std::byte* room, std::byte* scratch) const {
        std::array<copied_destination, tuning::max_pass_loops> destinations;
        size_t count = 0;
        steps_.for_each_step([&](const step& next) {
            if (pass_layout::starts_updates(next, steps_)) destinations[count++] = next.update().copied();
        });
        const private_copies copies({destinations.data(), count}, layout_.copies, scratch);
        copies.fill([&](int64_t task, std::byte* copy, int slot) {
            run_in_turn(share_of(blocks_, layout_.tasks, task), room, slot, {task, copy});
        });
        copies.deliver();
    }

    /// Where a scatter's first element lies in a copy of all the destinations.
    [[nodiscard, GATHERFUSE_COLD]] int64_t offset_in_copy(const step& scatter) const {
        int64_t offset = scatter.work->out.data - scatter.update().copied().start;
        const step* const first = &pass_layout::first_to_update(scatter, steps_);
        for (const step* other = steps_.first; other != first; other = other->next_in_pass)
            if (pass_layout::starts_updates(*other, steps_)) offset += other->update().copied().bytes();
        return offset;
    }

    /// Gives false, having written nothing, unless the keys are local.
    [[gnu::noinline, GATHERFUSE_COLD]] bool ran_by_local_owners(write_guard guard) {
        start_steps(tuning::most_owners);
        local_owners owners(blocks_, layout_.threads);
        const bool are_local = owners.settle([&](interval blocks, std::uint8_t* marks) {
            const interval rows{rows_of(blocks.begin).begin, rows_of(blocks.end - 1).end};
            steps_.for_each_step([&](const step& next) {
                if (next.does == step::role::update) next.update().mark_zones(rows, steps_.rows, marks);
            });
        });
        if (!are_local) return false;
        // An owner holds one block at a time, and not a wave of them.
        layout_.held_rows = layout_.block_rows;
        const buffer room = room_for_threads();
        guard();
        owners.run([&](interval blocks, interval zones, int slot) {
            run_in_turn(blocks, room.as<std::byte>(), slot, {.zones = zones});
        });
        return true;
    }

    /// A block reads no further than its neighbours, and so is written once both have been computed. The blocks at the
    /// ends of a task have a neighbour in another, and wait for all the tasks.
    [[GATHERFUSE_COLD]] void run_lagging(std::byte* heap) const {
        for (const bool ends : {false, true}) {
            parallel_for(layout_.tasks, layout_.threads, [&](int64_t task, int /*slot*/) {
                const interval mine = share_of(blocks_, layout_.tasks, task);
                const auto run_block = [&](bool late, int64_t block) {
                    const int64_t place = task * pass_layout::lagging_blocks + (block == mine.begin ? 2 : block % 2);
                    run_steps(late, block, {heap + place * layout_.held_bytes, rows_of(block).begin}, {task});
                };
                if (ends) return run_block(true, mine.begin), run_block(true, mine.end - 1);
                for (int64_t block = mine.begin; block < mine.end; ++block) {
                    run_block(false, block);
                    if (block > mine.begin + 1) run_block(true, block - 1);
                }
            });
        }
    }

    /// Waves take turns in the two halves of the `heap`. The owners' tasks are the longest, so they are spread among
    /// the others, where each is the first of a thread's share.
    [[GATHERFUSE_COLD]] void run_waves(std::byte* heap, int64_t half_bytes) const {
        const int64_t waves = ceil_div(blocks_, layout_.tasks);
        const int64_t spacing = layout_.tasks / layout_.owners + 1;
        for (int64_t wave = 0; wave <= waves; ++wave) {
            parallel_for(layout_.tasks + layout_.owners, layout_.threads, [&](int64_t task, int /*slot*/) {
                const int64_t owner = task / spacing;
                const bool owns = task % spacing == 0;
                const int64_t number = owns ? wave - 1 : wave;
                if (number < 0 || number == waves) return;
                const interval blocks = piece_of({0, blocks_}, layout_.tasks, number);
                const held_blocks held{heap + number % 2 * half_bytes, rows_of(blocks.begin).begin};
                if (owns) return scatter_wave(blocks, held, owner);
                if (const int64_t place = task - owner - 1; place < blocks.size()) compute_block(blocks, place, held);
            });
        }
    }

    [[GATHERFUSE_COLD]] void compute_block(interval wave, int64_t place, held_blocks held) const {
        run_steps(false, wave.begin + place, held, {});
        if (layout_.owners == 1) return;
        for_each_partition(held, [&](const updating_loop& scatter, const void* kernel, const partition& parts) {
            scatter.sort_block(kernel, parts, place);
        });
    }

    [[GATHERFUSE_COLD]] void scatter_wave(interval wave, held_blocks held, int64_t owner) const {
        const int64_t together = layout_.owners == 1 || layout_.interleaves ? 1 : wave.size();
        for (int64_t first = 0; first < wave.size(); first += together) {
            if (layout_.owners == 1)
                run_steps(true, wave.begin + first, held, {});
            else
                for_each_partition(held, [&](const updating_loop& scatter, const void* kernel, const partition& parts) {
                    scatter.run_bucket(kernel, parts, owner, {first, first + together});
                });
        }
    }

    /// Visits each scatter of a wave. Their partitions lie after its blocks.
    [[GATHERFUSE_COLD]] void for_each_partition(
        held_blocks held, cold_ref<void(const updating_loop&, const void* kernel, const partition&)> visit) const {
        std::byte* scratch = held.data + layout_.held_bytes;
        const int64_t end_row = std::min(rows_.end, held.first_row + layout_.held_rows);
        const partition_plan* plan = partitions_;
        for_each_kernel(true, held, [&](const step& next, const void* kernel, std::byte* /*out*/) {
            const int64_t scale = plan->chunk / layout_.block_rows;
            visit(next.update(), kernel, partition(*plan, {held.first_row * scale, end_row * scale}, scratch));
            scratch += plan++->scratch_bytes();
        });
    }

    /// Runs the steps that are `late`, or the others, on one block.
    [[GATHERFUSE_LEAN]] void run_steps(bool late, int64_t block, held_blocks held, const turn& mine) const {
        const interval rows = rows_of(block);
        for_each_kernel(late, held, [&](const step& next, const void* kernel, std::byte* out) {
            const loop& work = *next.work;
            const int64_t scale = quick_quotient(work.shape.points(), steps_.rows);
            if (late && mine.copy != nullptr) out = mine.copy + offset_in_copy(next);
            for_each_box(work.shape.loops, {rows.begin * scale, rows.end * scale}, [&](any_box part) {
                if (late && mine.zones.size() > 0) return next.update().run_zones(kernel, part, mine.zones);
                work.run_block(kernel, out, part, mine.task);
            });
        });
    }

    /// Visits those steps, each with a kernel that reads the `held` blocks, and with where its row 0 would be written.
    [[GATHERFUSE_LEAN]] void for_each_kernel(
        bool late, held_blocks held, cold_ref<void(const step&, const void* kernel, std::byte* out)> visit) const {
        std::array<std::pair<const planned_value*, std::byte*>, tuning::max_pass_loops> origins;
        auto* end = origins.data();
        for (const step* next = steps_.first; next != nullptr; next = next->next_in_pass) {
            const loop& work = *next->work;
            std::byte* out = work.out.data;
            if (next->result->where == planned_value::place::blocks) {
                out = displaced(held.data, -held.first_row * pass_layout::row_bytes(*next->result, steps_));
                held.data += layout_.bytes_for(*next->result, steps_);
                *end++ = {next->result, out};
            }
            if (next->runs_late() != late) continue;
            kernel_copy::with(work.shape, work.shape.kernel.begin(), [&](const kernel_copy& copy) {
                for (const leaf_entry& leaf : work.shape.leaves)
                    for (const auto* it = origins.data(); it != end; ++it)
                        if (it->first == leaf.origin.value)
                            copy.point(leaf, displaced(it->second, leaf.origin.offset * leaf.element_size));
                visit(*next, copy.kernel(), out);
            });
        }
    }

    const pass& steps_;
    pass_layout layout_;
    interval rows_;
    int64_t blocks_;
    /// One for each scatter, if their keys have several owners.
    const partition_plan* partitions_ = nullptr;
};

}  // namespace gf::inline GATHERFUSE_BUILD::detail
