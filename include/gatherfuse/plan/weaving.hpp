#pragma once

// Joins values that take turns in their result, by one `weave_loop`. That takes over the stores that compute them, if
// it can. Their own steps are then needed by no result, and so only check their indices. If it cannot, strips weave the
// values, and those stores may be spliced into them.

#include "gatherfuse/kernel/scope.hpp"
#include "gatherfuse/plan/overlaps.hpp"
#include "gatherfuse/plan/splicing.hpp"
#include "gatherfuse/runtime/weave_loop.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// Whether it reads down the columns of an operand, which its own loop would do by tiles.
[[GATHERFUSE_COLD]] inline bool reads_transposed(const nest& shape) {
    return any_leaf(shape.leaves, [&](const leaf_entry& leaf) {
        if (leaf.strides == nullptr) return false;
        for (size_t v = 0; v < shape.inner(); ++v)
            if (shape.loops[v] > 1 && leaf.strides[v] != 0 &&
                std::abs(leaf.strides[v]) < std::abs(leaf.strides[shape.inner()]) && leaf.data != nullptr)
                return true;
        return false;
    });
}

/// The fused loop of the store that computes just these elements, if nothing else reads them and a weave may run it.
[[GATHERFUSE_COLD]] inline fused_store store_to_take_over(const program& plan, const value_view& part,
                                                          const nest& counters) {
    const step* const producer = part.value->producer;
    if (producer == nullptr || producer->speculative || !part.tensor.is(part.value->tensor)) return {};
    const nest& shape = producer->work->shape;
    const fused_store found = producer->work->as_fused_store();
    constexpr unsigned best_alone =
        has::strips_only | has::observable | has::opaque | has::generated_index | has::windowed_index;
    if (found.functions == nullptr || found.functions->fits == nullptr || found.functions->picks_elements ||
        (shape.traits & best_alone) != 0 || shape.counters != counters.counters || shape.loops != counters.loops ||
        !shape.step_alike(counter_strides(*producer, part.tensor).first.data(),
                          row_major_strides(shape.loops).data()) ||
        reads_transposed(shape))
        return {};
    for (const step* other : plan.steps)
        if (any_leaf(other->work->shape.leaves,
                     [&](const leaf_entry& leaf) { return leaf.origin.value == part.value; }))
            return {};
    return found;
}

/// One that reads a part where it lies.
[[GATHERFUSE_COLD]] inline nest nest_of_part(program& plan, const value_view& part, const nest& counters) {
    nest shape = plan.nest_that_reads({part.value, *part.tensor.with_shape(counters.loops)});
    shape.leaves[0].variables = shape.counters = counters.counters;
    return shape;
}

/// Whether they have one shape, and are large enough. A scatter would need a temporary, so it writes to its own column.
[[GATHERFUSE_COLD]] inline bool suit_weaving(span<const value_view> parts) {
    for (const value_view& part : parts) {
        const step* const producer = part.value->producer;
        if (part.tensor.shape != parts[0].tensor.shape || (producer != nullptr && producer->does == step::role::update))
            return false;
    }
    return parts[0].tensor.size() >= tuning::unplanned_elements;
}

/// A nest with no kernel.
template <size_t N>
nest counters_of_store(const extents<N>& shape) {
    return {counters<N>, padded(loop_extents<order::rows>(shape), 1), {}, {}, 0};
}

/// Null unless it can read or compute every part, and leaves no store to run by itself.
[[GATHERFUSE_COLD]] inline loop* fused_weave(program& plan, span<const value_view> parts, const nest& counters,
                                             strip_function function) {
    const span<woven_part> woven = plan.memory().room_for<woven_part>(parts.size());
    int64_t shortest_row = 1;
    for (size_t i = 0; i < parts.size(); ++i) {
        const step* const producer = parts[i].value->producer;
        const fused_store store = store_to_take_over(plan, parts[i], counters);
        if (store.functions != nullptr)
            ::new (&woven[i]) woven_part{producer->work->shape, store.functions};
        else if (parts[i].tensor.is_row_major() &&
                 (producer == nullptr || producer->work->as_fused_store().functions == nullptr))
            ::new (&woven[i]) woven_part{nest_of_part(plan, parts[i], counters)};
        else
            return nullptr;
        shortest_row = std::max(shortest_row, store.shortest_row);
    }
    auto& work = plan.make<weave_loop>(woven, parts[0].tensor.element_size, function);
    return work.serves(shortest_row) ? &work : nullptr;
}

[[GATHERFUSE_COLD]] inline loop& weave_by_strips(program& plan, span<const value_view> parts, const nest& counters,
                                                 strip_function function) {
    spliced_nest whole(plan.memory(), counters, parts.size() + 1, 0);
    for (const value_view& part : parts) {
        const nest shape = nest_of_part(plan, part, counters);
        whole.add(shape.nodes[0], shape);
    }
    const int64_t size = parts[0].tensor.element_size * std::ssize(parts);
    whole.add({.does = node_entry::role::apply,
               .arity = static_cast<std::uint8_t>(parts.size()),
               .element_size = static_cast<std::uint32_t>(size),
               .apply = function},
              counters);
    plan.splice = splice_formulas;
    return plan.make<store_loop>(whole.shape, size, copy_functions, "weave");
}

/// Delivers `parts` of one shape to `out`, an element of each in turn. A store of one would have these `counters`.
[[gnu::noinline, GATHERFUSE_COLD]] inline void deliver_woven(program& plan, span<const value_view> parts,
                                                             const nest& counters, strip_function function,
                                                             std::byte* out) {
    loop* work = fused_weave(plan, parts, counters, function);
    if (work == nullptr) work = &weave_by_strips(plan, parts, counters, function);
    const value_view result = plan.add_temporary("weave", "", work->element_size, work->shape.loops);
    plan.add_step(step::role::compute, *work, result.value, {0, 1, 2, 3, 4, 5, 6, 7});
    any_tensor destination = result.tensor;
    destination.data = out;
    plan.deliver(result, destination);
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
