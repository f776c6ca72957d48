#pragma once

// Joins values that take turns in their result, by one `weave_loop`. That takes over the stores that compute them, if
// it can. Their own steps are then needed by no result, and so only check their indices.

#include "gatherfuse/plan/overlaps.hpp"
#include "gatherfuse/plan/program.hpp"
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

/// A row-major part, read where it lies.
[[GATHERFUSE_COLD]] inline woven_part stored_part(program& plan, const value_view& part, const nest& counters) {
    nest shape = plan.nest_that_reads({part.value, *part.tensor.with_shape(counters.loops)});
    shape.leaves[0].variables = shape.counters = counters.counters;
    return {shape};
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

/// Delivers `parts` of one shape to `out`, an element of each in turn. A store of one would have these `counters`.
[[gnu::noinline, GATHERFUSE_COLD]] inline void deliver_woven(program& plan, span<value_view> parts,
                                                             const nest& counters, weave_function function,
                                                             std::byte* out) {
    for (value_view& part : parts)
        if (!part.tensor.is_row_major()) part = plan.copied(part, "its elements are not side by side");
    const span<woven_part> woven = plan.memory().room_for<woven_part>(parts.size());
    weave_loop* work = nullptr;
    for (const bool takes_over : {true, false}) {
        int64_t shortest_row = 1;
        for (size_t i = 0; i < parts.size(); ++i) {
            const fused_store store = takes_over ? store_to_take_over(plan, parts[i], counters) : fused_store{};
            ::new (&woven[i]) woven_part(store.functions != nullptr
                                             ? woven_part{parts[i].value->producer->work->shape, store.functions}
                                             : stored_part(plan, parts[i], counters));
            shortest_row = std::max(shortest_row, store.shortest_row);
        }
        work = &plan.make<weave_loop>(woven, parts[0].tensor.element_size, function);
        if (work->serves(shortest_row)) break;
    }
    const value_view result = plan.add_temporary("weave", "", work->element_size, work->shape.loops);
    plan.add_step(step::role::compute, *work, result.value, {0, 1, 2, 3, 4, 5, 6, 7});
    any_tensor destination = result.tensor;
    destination.data = out;
    plan.deliver(result, destination);
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
