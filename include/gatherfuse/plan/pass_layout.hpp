#pragma once

// How a pass of several steps is cut into blocks, and shared between threads. The blocks follow from sizes alone.

#include "gatherfuse/plan/passes.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

struct pass_layout {
    /// What each task of a pass that lags holds: its first block, and its latest two.
    static constexpr int64_t lagging_blocks = 3;

    enum class kind : std::uint8_t {
        /// Each task runs all the steps on one of its blocks after another.
        by_blocks,
        /// The last step writes memory that the others read, and so runs a block behind them.
        lagging,
        /// Different blocks may scatter to one place. Threads compute a wave of blocks while the wave before is
        /// scattered, in order, by the owners of its keys.
        by_waves,
        /// The same, but the destinations are small, and each task has a private copy of them.
        by_copies
    };

    kind how = kind::by_blocks;
    int64_t block_rows = 1;
    int64_t block_bytes = 0;
    /// The rows whose blocks are held together: those of a block or of a wave.
    int64_t held_rows = 1;
    int64_t held_bytes = 0;
    /// By waves, the blocks of each.
    int64_t tasks = 1;
    int threads = 1;
    int owners = 1;
    bool scatters = false;
    /// Two scatters have one destination, and so must take turns on each block even in a wave.
    bool interleaves = false;
    /// By waves, unless the keys turn out to be local.
    bool surveys = false;
    copy_plan copies;

    pass_layout() = default;
    [[gnu::noinline, GATHERFUSE_COLD]] explicit pass_layout(const pass& steps) {
        int64_t row_elements = 1;
        int64_t row_work = 0;
        int64_t all_bytes = 0;
        int64_t lag_rows = 0;
        bool opaque = false;
        steps.for_each_step([&](const step& next) {
            row_elements = std::max(row_elements, next.work->elements() / steps.rows);
            row_work += next.work->elements() / steps.rows * next.work->shape.work();
            all_bytes += row_bytes(*next.result, steps);
            scatters = scatters || next.does == step::role::update;
            if (next.lag > 0) lag_rows = ceil_div(next.lag, next.work->elements() / steps.rows);
            opaque = opaque || (next.work->shape.traits & has::opaque) != 0;
        });
        const int64_t fewest = ceil_div(tuning::fewest_block_elements, row_elements);
        const int64_t on_stack = (tuning::block_stack_bytes - static_cast<int64_t>(steps.size) * tuning::cache_line) /
                                 std::max<int64_t>(all_bytes, 1);
        block_rows = std::clamp<int64_t>(tuning::block_elements / row_elements, 1, std::max(on_stack, fewest));
        const int64_t rows_for_a_task = ceil_div(tuning::task_work, row_work);
        if (scatters)
            block_rows = std::min(block_rows,
                                  std::max(ceil_div(rows_for_a_task, 2), steps.rows / tuning::fewest_scattered_blocks));
        // Whole batches, where a row is one element.
        if (block_rows > tuning::task_alignment) block_rows -= block_rows % tuning::task_alignment;
        block_rows = std::min(std::max(block_rows, lag_rows), steps.rows);
        const int64_t blocks = ceil_div(steps.rows, block_rows);
        tasks = std::clamp<int64_t>(steps.rows / rows_for_a_task, 1, std::min(blocks, tuning::max_tasks / 2));
        threads = opaque ? 1 : threads_for(tasks);
        if (lag_rows > 0) {
            how = kind::lagging;
            // Each task keeps blocks until all have finished. It sums nothing, so no bit depends on how many there are.
            tasks = threads =
                static_cast<int>(std::clamp<int64_t>(steps.rows / block_rows / lagging_blocks, 1, threads));
        } else if (scatters && tasks > 1 && rows_meet(steps) && !takes_copies(steps) && threads > 1) {
            share_scatters(steps, blocks);
        }
        held_rows = how == kind::by_waves ? tasks * block_rows : block_rows;
        steps.for_each_step([&](const step& next) {
            block_bytes += whole_lines(block_rows * row_bytes(*next.result, steps));
            held_bytes += bytes_for(*next.result, steps);
        });
    }

    [[nodiscard]] static int64_t row_bytes(const planned_value& value, const pass& steps) {
        return value.where == planned_value::place::blocks
                   ? quick_quotient(value.tensor.size(), steps.rows) * value.tensor.element_size
                   : 0;
    }
    [[nodiscard]] int64_t bytes_for(const planned_value& value, const pass& steps) const {
        return whole_lines(held_rows * row_bytes(value, steps));
    }

    /// The partition of a wave, for a scatter whose keys have several owners.
    [[nodiscard, gnu::noinline, GATHERFUSE_COLD]] partition_plan partition_for(const step& next,
                                                                               const pass& steps) const {
        partition_plan plan = next.update().owners_among(owners, steps.rows);
        plan.slab *= held_rows;
        plan.chunk *= block_rows;
        return plan;
    }

    /// The first of the scatters that write where this one does.
    [[nodiscard, gnu::noinline, GATHERFUSE_COLD]] static const step& first_to_update(const step& scatter,
                                                                                     const pass& steps) {
        const step* other = steps.first;
        while (other->does != step::role::update || other->result->home != scatter.result->home)
            other = other->next_in_pass;
        return *other;
    }

    [[nodiscard]] static bool starts_updates(const step& next, const pass& steps) {
        return next.does == step::role::update && &first_to_update(next, steps) == &next;
    }

    [[nodiscard]] int threads_of(const step& next) const {
        return how == kind::by_waves && next.does == step::role::update ? owners : threads;
    }

    /// Those that are held at once, or by each thread if they are not shared.
    [[nodiscard]] int64_t bytes_of_blocks() const {
        return held_bytes * (how == kind::lagging ? tasks * lagging_blocks : how == kind::by_waves ? 2 : 1);
    }

private:
    /// Whether different blocks may scatter to one place.
    [[GATHERFUSE_COLD]] static bool rows_meet(const pass& steps) {
        bool meet = false;
        steps.for_each_step([&](const step& next) {
            if (next.does != step::role::update) return;
            const updating_loop& scatter = next.update();
            meet = meet || !scatter.destination.is_row_major() ||
                   rows_in_step(scatter, scatter.out.strides.data(), *next.result) % steps.rows != 0 ||
                   !first_to_update(next, steps).update().destination.is(scatter.destination);
        });
        return meet;
    }

    /// Copies change the order of a sum, so this follows from sizes alone. Too few would cap a large machine.
    [[GATHERFUSE_COLD]] bool takes_copies(const pass& steps) {
        int64_t bytes = 0;
        int64_t lines = 0;
        for (const step* next = steps.first; next != nullptr; next = next->next_in_pass) {
            if (next->does != step::role::update) continue;
            const updating_loop& scatter = next->update();
            const updating_loop& first = first_to_update(*next, steps).update();
            const copied_destination own = scatter.copied();
            if (own.monoid == nullptr || own.size == 0 || !first.destination.is(scatter.destination)) return false;
            bytes += &first == &scatter ? own.bytes() : 0;
            lines += scatter.updated_lines();
        }
        const int64_t most = std::min(tasks, cached_copies_for(lines, bytes));
        if (most < std::min(tasks, tuning::most_partitioned_parts)) return false;
        how = kind::by_copies;
        tasks = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(most)));
        threads = static_cast<int>(std::min<int64_t>(threads, tasks));
        copies = {tasks, bytes, threads, std::numeric_limits<int64_t>::max()};
        return true;
    }

    /// A block that several owners share is computed by each, so it must leave nothing behind, and call nothing that
    /// could tell. The keys are surveyed before any block is computed.
    [[GATHERFUSE_COLD]] static bool may_be_surveyed(const step& next) {
        const nest& shape = next.work->shape;
        if ((shape.traits & has::observable) != 0) return false;
        if (next.does != step::role::update) return next.result->where == planned_value::place::blocks;
        return !any_leaf({shape.leaves.begin(), shape.key_leaves}, [](const leaf_entry& leaf) {
            return leaf.origin.value != nullptr && leaf.origin.value->in_pass;
        });
    }

    [[GATHERFUSE_COLD]] void share_scatters(const pass& steps, int64_t blocks) {
        const auto sharing = static_cast<int>(std::clamp<int64_t>(blocks / tuning::fewest_waves, 1, threads));
        int64_t most = sharing;
        surveys = sharing > 1;
        steps.for_each_step([&](const step& next) {
            surveys = surveys && may_be_surveyed(next);
            if (next.does != step::role::update) return;
            const updating_loop& scatter = next.update();
            const updating_loop& first = first_to_update(next, steps).update();
            const partition_plan own = scatter.owners_among(sharing, steps.rows);
            interleaves = interleaves || &first != &scatter;
            // Each place must have one owner, whichever scatter reaches it.
            const bool agree = first.destination.is(scatter.destination) && first.key_stride == scatter.key_stride;
            const bool deals = agree && own.deals && own.chunk * block_rows <= tuning::largest_chunk &&
                               first.owners_among(sharing, steps.rows).shift == own.shift;
            most = deals ? std::min(most, own.buckets) : 1;
            surveys = surveys && agree && scatter.owners_among(tuning::most_owners, steps.rows).deals;
        });
        threads = 1;
        if (sharing == 1) return;
        how = kind::by_waves;
        owners = static_cast<int>(most);
        // A scatter may decline fewer owners than it offered.
        steps.for_each_step([&](const step& next) {
            if (next.does == step::role::update && !next.update().owners_among(owners, steps.rows).deals) owners = 1;
        });
        tasks = std::clamp<int64_t>(blocks / tuning::most_waves_to_lengthen, sharing, 2 * int64_t{sharing});
        // If no threads are spare, several owners count among a wave's tasks, so that those still fit in whole rounds.
        if (owners > 1 && 2 * owners <= sharing && threads_for(sharing + 1) == sharing)
            tasks -= tasks % sharing + owners;
        tasks -= tasks % owners;
        threads = threads_for(tasks + owners);
    }
};

}  // namespace gf::inline GATHERFUSE_BUILD::detail
