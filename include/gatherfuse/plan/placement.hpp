#pragma once

// Where each value lives. A plan starts with a temporary for every value, and a copy wherever one goes to a destination
// or starts a scatter. This spares the copies that it safely can, and so is where aliasing is settled.

#include "gatherfuse/plan/reach.hpp"
#include "gatherfuse/plan/stored_source.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// Whether a step that writes `out` reads each of its elements only just before it writes that element, if at all.
[[GATHERFUSE_COLD]] inline bool reads_in_step(const step& next, const any_tensor& out) {
    const nest& shape = next.work->shape;
    const any_extents strides = counter_strides(next, out).first;
    const auto is_safe = [&](const leaf_entry& leaf) {
        if (!reads_elements(shape, leaf, out)) return true;
        if (leaf.strides == nullptr || leaf.variables != shape.counters || leaf.address() != out.data ||
            leaf.element_size != out.element_size)
            return false;
        if (!shape.step_alike(leaf.strides, strides.data())) return false;
        // A whole reduction has the same counters, but reads every element for its one result.
        return shape.points() == out.size();
    };
    return !any_leaf(shape.leaves, [&](const leaf_entry& leaf) { return !is_safe(leaf); });
}

/// Lets the last step write straight over memory that the program also reads, if that is safe.
[[GATHERFUSE_COLD]] inline bool write_in_place(step& last, const any_tensor& out) {
    if (last.does == step::role::update) {
        if (last.start->source.value->where != planned_value::place::outside || !last.start->source.tensor.is(out) ||
            (!last.reads_own_rows && reads_elements(last.work->shape, out)))
            return false;
        last.start->ends_as = step::fate::spared;
        last.update().is_in_place = true;
    } else if (last.does == step::role::whole || !reads_in_step(last, out)) {
        return false;
    }
    return last.preserves = true;
}

/// Has every step that reads `out` finish before anything reads its result, and so before `out` is written.
[[GATHERFUSE_COLD]] inline void pin_readers(const program& plan, const any_tensor& out) {
    for (const step* next : plan.steps)
        if (reads_outside(*next, out.memory())) next->result->pinned = true;
}

/// Lets the `copy` of the last step's result share that step's pass, a block behind it, if that is safe and saves much.
[[GATHERFUSE_COLD]] inline void allow_lag(const program& plan, const step& last, step& copy, const any_tensor& out) {
    if (last.does == step::role::update || last.does == step::role::whole) return;
    const int64_t reach = reach_of(last.work->shape, out, counter_strides(last, out).first);
    if (std::max(reach, tuning::block_elements) > out.size() / tuning::fewest_lagging_blocks) return;
    // The results of earlier readers would have to be stored whole.
    int64_t stored = 0;
    for (const step* next : plan.steps)
        if (next != &last && reads_outside(*next, out.memory())) stored += next->result->tensor.size();
    if (stored >= out.size()) return;
    pin_readers(plan, out);
    last.result->pinned = false;
    copy.lag = reach;
    copy.preserves = copy.work->stays_cached = true;
}

[[gnu::noinline, GATHERFUSE_COLD]] inline void note_reading(program& plan, planned_value& value, step& reader,
                                                            const leaf_entry* leaf) {
    value.needed = true;
    value.readings = &plan.make<reading>(&reader, leaf, value.readings);
}

/// Adds the copies to the destinations. If the program reads any of those, no result is written before all is read.
/// Gives whether it does.
[[GATHERFUSE_COLD]] inline bool add_deliveries(program& plan) {
    bool aliased = false;
    for (const program::delivery* next : plan.deliveries) {
        const byte_range range = next->destination.memory();
        for (const step* earlier : plan.steps) aliased = aliased || reads_outside(*earlier, range);
        for (const program::delivery* other : plan.deliveries)
            aliased = aliased || other->result.tensor.memory().overlaps(range);
    }
    for (program::delivery* next : plan.deliveries)
        if (aliased && next->result.value->where == planned_value::place::outside)
            next->result = plan.copied(next->result, "the destination overlaps it");
    for (const program::delivery* next : plan.deliveries) {
        auto& out = plan.make<planned_value>("result", "", next->destination, planned_value::place::destination);
        out.needed = true;
        next->result.value->pinned |= aliased;
        plan.add_copy(next->result, &out);
    }
    return aliased;
}

/// Finds the steps that no result needs, and who reads each value. An unneeded step's indices are still checked.
[[GATHERFUSE_COLD]] inline void find_readings(program& plan) {
    for (size_t position = plan.steps.size(); position-- > 0;) {
        step& next = *plan.steps[position];
        if (!next.result->needed || next.result->tensor.size() == 0) next.ends_as = step::fate::only_checks;
        const bool reads_all = next.ends_as == step::fate::runs && next.work->elements() > 0;
        if (!reads_all && next.does == step::role::update) next.ends_as = step::fate::only_checks;
        for (const leaf_entry& leaf : next.work->shape.leaves)
            if (leaf.origin.value != nullptr && (reads_all || leaf.through.as_index))
                note_reading(plan, *leaf.origin.value, next, &leaf);
    }
}

/// Spares a copy by having its source written to its result's memory in the first place.
[[GATHERFUSE_COLD]] inline void spare_copy(program& plan, step& copy, bool aliased) {
    planned_value& source = *copy.source.value;
    planned_value& result = *copy.result;
    if (source.where != planned_value::place::temporary || source.home != &source) return;
    const auto placed = result.tensor.with_shape(source.tensor.shape);
    const bool only_reader = source.readings->next == nullptr;
    const bool is_updated = result.producer != &copy;
    // Other readers have row-major strides in their kernels, and must not see the value change.
    if (!placed || (!only_reader && is_updated)) return;
    if ((!only_reader || source.producer->does == step::role::whole) && !placed->is_row_major()) return;
    if (aliased && result.home->where == planned_value::place::destination) {
        step& last = *source.producer;
        if (plan.deliveries.size() > 1 || !only_reader || last.position + 1 != copy.position || last.checks_by_remaking)
            return;
        if (!write_in_place(last, *placed)) return allow_lag(plan, last, copy, *placed);
        pin_readers(plan, *placed);
    }
    source.tensor = *placed;
    source.home = result.home;
    copy.ends_as = step::fate::spared;
    for (reading* it = source.readings; it != nullptr; it = it->next)
        if (it->reader == &copy && is_updated) *it = {result.producer, nullptr, it->next};
}

/// Gives a step the strides of its result, and lets it settle its counters.
[[GATHERFUSE_COLD]] inline void aim(step& next) {
    loop& work = *next.work;
    const auto [strides, key_stride] = counter_strides(next, next.result->tensor);
    work.out = {next.result->tensor.data, strides};
    if (next.does == step::role::update) {
        next.update().destination = next.result->tensor;
        next.update().key_stride = key_stride;
    }
    work.simplify();
}

/// Gives whether the program reads any of its destinations.
[[GATHERFUSE_COLD]] inline bool place_values(program& plan) {
    store_overlapping_source(plan);
    const bool aliased = add_deliveries(plan);
    find_readings(plan);
    for (size_t position = plan.steps.size(); position-- > 0;) {
        step& next = *plan.steps[position];
        // Its indices cannot be checked beforehand, so it runs alone, before anything is overwritten.
        next.shares_no_pass |= aliased && next.checks_by_remaking;
        if (next.does == step::role::copy && next.ends_as == step::fate::runs) spare_copy(plan, next, aliased);
        if (next.ends_as == step::fate::runs) aim(next);
    }
    return aliased;
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
