#pragma once

// Which steps share a pass. If every reader of a value walks it in the order in which it is written, the steps can take
// turns on blocks of rows. The value then never leaves the cache, and needs no temporary. That one mechanism serves a
// reduction under other work, a subexpression that is used twice, several results, and the lines of a softmax.

#include <numeric>

#include "gatherfuse/plan/overlaps.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// Steps that are run together, when the last of them is reached. Most passes have one.
struct pass {
    /// In the order of the program.
    step* first;
    size_t position;
    /// Each step's points, and each value, are cut into this many equal rows.
    int64_t rows;
    size_t size = 1;
    bool joining = false;

    template <class Visit>
    void for_each_step(const Visit& visit) const {
        for (step* next = first; next != nullptr; next = next->next_in_pass) visit(*next);
    }
};

/// The rows that a loop can be cut into: the points of its outer counters, as far as `walks(v, rows)` allows, or until
/// a row is short.
[[gnu::noinline, GATHERFUSE_COLD]] inline int64_t rows_of(const loop& work, cold_ref<bool(size_t, int64_t)> walks) {
    int64_t rows = 1;
    for (size_t v = work.shape.lead(); v < work.shape.counters && (rows < tuning::fewest_pass_rows ||
                                                                   work.elements() / rows > tuning::longest_pass_row);
         ++v) {
        if (work.shape.loops[v] > 1 && !walks(v, rows * work.shape.loops[v])) break;
        rows *= work.shape.loops[v];
    }
    return rows;
}

/// The rows in which `strides` step through all of a row-major `value`, once and in order: 1 if they do not.
[[gnu::noinline, GATHERFUSE_COLD]] inline int64_t rows_in_step(const loop& work, const int64_t* strides,
                                                               const planned_value& value) {
    return rows_of(
        work, [&](size_t v, int64_t rows) { return strides != nullptr && strides[v] * rows == value.tensor.size(); });
}

[[gnu::noinline, GATHERFUSE_COLD]] inline bool can_share_pass(const step& next) {
    return next.ends_as == step::fate::runs && !next.speculative && !next.shares_no_pass &&
           next.work->runs_in_blocks() && next.work->elements() > 0;
}

[[GATHERFUSE_COLD]] inline bool can_read_in_blocks(const reading& use, const planned_value& value) {
    const step& reader = *use.reader;
    if (use.leaf == nullptr || !can_share_pass(reader)) return false;
    // Taking blocks rules out a scatter's better strategies, which is worth it only to save a temporary as large as its
    // source, or if it takes them already.
    if (reader.does == step::role::update && reader.in->size == 1 && value.tensor.size() < reader.work->elements())
        return false;
    // The indices of a pass that preserves are checked before any of it runs.
    // Nor can a pass be run again to name one, if there are no exceptions.
    bool preserves = !has_exceptions;
    reader.in->for_each_step([&](const step& next) { preserves = preserves || next.preserves; });
    return !preserves || !use.leaf->through.as_index;
}

/// Whether a step of a joining pass can wait until `position`: nothing outside those passes needs its result before.
[[GATHERFUSE_COLD]] inline bool can_wait(const step& next, size_t position, const planned_value* joined_by) {
    if (next.result->in_pass || next.result == joined_by) return true;
    // The copy that starts a scatter is needed by that scatter.
    if (next.result->producer != &next) return next.result->producer->in->position > position;
    for (const reading* use = next.result->readings; use != nullptr; use = use->next) {
        const step& reader = *use->reader;
        if (reader.ends_as == step::fate::spared || reader.in->position > position) continue;
        const bool interleaves = use->leaf == nullptr && reader.in->joining && next.does == step::role::update &&
                                 next.update().commutes_with(reader.update());
        if (!interleaves) return false;
    }
    return true;
}

/// Makes one of several passes, unless that would be wrong or slow. `joined_by` is the value that they have in common,
/// and `rows` those in which they all walk it.
[[gnu::noinline, GATHERFUSE_COLD]] inline bool join_passes(span<pass* const> passes,
                                                           const planned_value* joined_by = nullptr, int64_t rows = 0) {
    pass* last = passes[0];
    size_t size = 0;
    for (pass* next : passes) {
        next->joining = true;
        if (next->position > last->position) last = next;
        rows = std::gcd(rows, next->rows);
        size += next->size;
    }
    bool fits = size <= tuning::max_pass_loops && rows >= tuning::fewest_pass_rows;
    bool updates = false;
    bool totals = false;
    int64_t bytes = 0;
    std::array<step*, tuning::max_pass_loops> members{};
    step** end = members.data();
    for (const pass* joining : passes) {
        for (step* next = joining->first; fits && next != nullptr; next = next->next_in_pass) {
            fits = can_wait(*next, last->position, joined_by);
            updates = updates || next->does == step::role::update;
            totals = totals || next->result->tensor.size() == 1;
            if (next->result->in_pass || next->result == joined_by)
                bytes += next->result->tensor.size() / rows * next->result->tensor.element_size;
            // Insertion keeps the program's order.
            step** place = end++;
            for (; place != members.data() && place[-1]->position > next->position; --place) *place = place[-1];
            *place = next;
        }
    }
    for (pass* next : passes) next->joining = false;
    // A total's tasks must be runs of rows, which the slabs of a scatter's pass would break up.
    if (!fits || (updates && totals) || bytes > tuning::largest_pass_row_bytes) return false;
    *last = {members[0], last->position, rows, size};
    for (step** it = members.data(); it != end; ++it) {
        (*it)->in = last;
        (*it)->next_in_pass = it + 1 != end ? it[1] : nullptr;
    }
    return true;
}

/// A small loop gains nothing for itself. But it may stand between two that are large, as the logarithm of each row's
/// total does, and those can share a pass only with it.
[[GATHERFUSE_COLD]] inline bool gains_from_a_pass(const step& producer) {
    const auto is_large = [](const step& next) { return next.work->elements() > tuning::unplanned_elements; };
    return is_large(producer) || any_leaf(producer.work->shape.leaves, [&](const leaf_entry& leaf) {
               const planned_value* const read = leaf.origin.value;
               return read != nullptr && read->producer != nullptr && read->producer->does == step::role::compute &&
                      is_large(*read->producer) && can_share_pass(*read->producer) &&
                      rows_in_step(*producer.work, leaf.strides, *read) >= tuning::fewest_pass_rows;
           });
}

/// Moves the step that computes a temporary into the pass of its readers, if all of them can take it in blocks.
[[GATHERFUSE_COLD]] inline void join_readers(step& producer) {
    planned_value& value = *producer.result;
    if (producer.does == step::role::update || value.producer != &producer ||
        value.where != planned_value::place::temporary || value.home != &value || value.pinned ||
        !gains_from_a_pass(producer))
        return;
    int64_t rows = rows_in_step(*producer.work, producer.work->out.strides.data(), value);
    std::array<pass*, tuning::max_pass_loops> passes{producer.in};
    size_t count = 1;
    for (const reading* use = value.readings; use != nullptr; use = use->next) {
        if (count == passes.size() || !can_read_in_blocks(*use, value)) return;
        rows = std::gcd(rows, rows_in_step(*use->reader->work, use->leaf->strides, value));
        if (std::count(passes.data(), passes.data() + count, use->reader->in) == 0) passes[count++] = use->reader->in;
    }
    producer.work->stays_cached = value.in_pass = join_passes({passes.data(), count}, &value, rows);
    if (value.in_pass && value.tensor.size() * value.tensor.element_size > tuning::small_temporary_bytes)
        value.where = planned_value::place::blocks;
}

/// Results whose loops agree read what they have in common while it is cached. Those that take turns in one tensor, as
/// the parts of a `cat` do, finish each of its lines while that is.
[[GATHERFUSE_COLD]] inline bool suit_one_pass(const step& a, const step& b) {
    return (a.does == step::role::compute && b.does == step::role::compute &&
            a.work->shape.loops == b.work->shape.loops) ||
           a.result->tensor.memory().overlaps(b.result->tensor.memory());
}

/// Whether a step reads any element of a row-major `out` at another point than the one that has its number.
[[GATHERFUSE_COLD]] inline bool reads_out_of_turn(const nest& shape, const any_tensor& out) {
    return any_leaf(shape.leaves, [&](const leaf_entry& leaf) {
        return reads_outside(leaf, out.memory()) &&
               (leaf.strides == nullptr || leaf.variables != shape.counters || leaf.address() != out.data ||
                leaf.element_size != out.element_size || shape.points() != out.size() ||
                !shape.step_alike(leaf.strides, row_major_strides(shape.loops).data()));
    });
}

/// Several results that overwrite their operands, as an optimiser's do, are otherwise held whole. If one pass makes all
/// their `copies`, it may also compute them: each block is written once every step has read it.
[[GATHERFUSE_COLD]] inline void deliver_by_blocks(const program& plan, span<step* const> copies) {
    std::array<pass*, tuning::max_pass_loops> passes{};
    if (copies.size() < 2 || copies.size() > passes.size()) return;
    for (size_t i = 0; i < copies.size(); ++i) {
        const any_tensor& out = copies[i]->result->tensor;
        if (!can_share_pass(*copies[i]) || !out.is_row_major() || out.size() != copies[0]->result->tensor.size())
            return;
        passes[i] = copies[i]->in;
    }
    // A function that throws must find every destination as it was.
    for (const step* next : plan.steps)
        if ((next->work->shape.traits & has::observable) != 0) return;
    if (!join_passes({passes.data(), copies.size()})) return;
    for (step* copy : copies) {
        copy->source.value->pinned = false;
        copy->preserves = copy->work->stays_cached = true;
    }
    for (const step* next : plan.steps)
        for (const step* copy : copies)
            next->result->pinned |= reads_out_of_turn(next->work->shape, copy->result->tensor);
}

/// Goes from the last step to the first, so that each finds its readers' passes made. The program is `aliased` if it
/// reads any of its destinations.
[[GATHERFUSE_COLD]] inline void form_passes(program& plan, bool aliased) {
    const step* later_result = nullptr;
    for (size_t position = plan.steps.size(); position-- > 0;) {
        step& next = *plan.steps[position];
        next.in = &plan.make<pass>(
            &next, position,
            next.work->elements() > 0 ? rows_of(*next.work, [](size_t /*v*/, int64_t /*rows*/) { return true; }) : 1);
        if (aliased && position + plan.deliveries.size() == plan.steps.size())
            deliver_by_blocks(plan, {&plan.steps[position], plan.deliveries.size()});
        if (!can_share_pass(next)) continue;
        if (next.result->home->where != planned_value::place::destination) {
            join_readers(next);
        } else if (next.does != step::role::update && !next.preserves) {
            if (later_result != nullptr && suit_one_pass(next, *later_result))
                join_passes(std::array{later_result->in, next.in});
            later_result = &next;
        }
    }
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
