#pragma once

// A scatter in place whose source reads rows that other entries write must read all before it writes any. It can update
// a copy of the destination or, if that is the larger, store its source first.

#include "gatherfuse/plan/own_rows.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// A scatter's `keys`, with `source` for a source. No fused loop was compiled for that.
[[GATHERFUSE_COLD]] inline nest with_source(nest keys, const value_view& source, program& plan) {
    const span<leaf_entry> leaves = plan.memory().room_for<leaf_entry>(keys.leaves.size() + 1);
    const span<node_entry> nodes = plan.memory().room_for<node_entry>(keys.nodes.size() + 1);
    auto& read = plan.make<copy_kernel>(nullptr, source.tensor.strides);
    surveyor found{std::copy(keys.leaves.begin(), keys.leaves.end(), leaves.begin()),
                   std::copy(keys.nodes.begin(), keys.nodes.end(), nodes.begin())};
    found.add_load(read.strides.data(), keys.counters, ~variable_set{}, static_cast<void*>(&read.data),
                   static_cast<std::uint32_t>(source.tensor.element_size), {source.value, 0, {}}, {});
    keys.leaves = leaves;
    keys.nodes = {nodes.begin(), nodes.size()};
    keys.traits |= has::strips_only;
    return keys;
}

/// Gives the source of a program's last step a step of its own, if that is such a scatter.
[[GATHERFUSE_COLD]] inline void store_overlapping_source(program& plan) {
    if (plan.steps.empty() || plan.deliveries.size() != 1) return;
    step& scatter = *plan.steps.back();
    const any_tensor& out = plan.deliveries[0]->destination;
    nest& shape = scatter.work->shape;
    if (scatter.does != step::role::update || shape.points() == 0 || shape.points() > out.size() ||
        !reads_outside(*scatter.start, out.memory()))
        return;
    const nest keys = part_of_scatter(shape, true);
    const nest source = part_of_scatter(shape, false);
    if (!reads_elements(source, out) || reads_elements(keys, out)) return;
    scatter.reads_own_rows = updates_own_rows(scatter, out);
    if (scatter.reads_own_rows) return scatter.update().assume_distinct_keys();
    const int64_t element_size = scatter.work->element_size;
    const value_view stored = plan.add_temporary("source", "it reads the destination", element_size, shape.loops);
    plan.steps.pop_back();
    step& store = plan.add_step(step::role::compute, plan.make<store_loop>(source, element_size, copy_functions),
                                stored.value, {0, 1, 2, 3, 4, 5, 6, 7});
    scatter.position = plan.steps.size();
    plan.steps.push_back(&scatter);
    shape = with_source(keys, stored, plan);
    // The store checks all the indices first, so each must be finished by then. Some are freed just after it.
    std::swap(store.check, scatter.check);
    store.preserves = store.shares_no_pass = true;
    // A pass would copy the scatter's kernel, which does not hold the new leaf.
    scatter.shares_no_pass = true;
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
