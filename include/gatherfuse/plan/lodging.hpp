#pragma once

// A temporary that a result is computed from, element for element, can *lodge* in that result's destination until then.
// That spares its memory, and the result finds the lines that it writes cached.

#include "gatherfuse/plan/passes.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// Whether the `writer` of `out` is the last to read `value`, and reads each element just before it writes that of
/// `out`.
[[GATHERFUSE_COLD]] inline bool can_lodge(const planned_value& value, const step& writer, const any_tensor& out) {
    if (value.where != planned_value::place::temporary || value.last_use != writer.in->position ||
        value.first_writer == nullptr || value.tensor.element_size != out.element_size ||
        value.tensor.size() != out.size())
        return false;
    bool fits = true;
    writer.in->for_each_step([&](const step& next) {
        const nest& shape = next.work->shape;
        fits = fits && next.result->home != &value;
        for (const leaf_entry& leaf : shape.leaves) {
            if (leaf.origin.value == nullptr || leaf.origin.value->home != &value) continue;
            // An index is read again to name a bad one.
            fits = fits && &next == &writer && !leaf.through.as_index && leaf.variables == shape.counters &&
                   leaf.origin.offset == 0 && shape.step_alike(leaf.strides, next.work->out.strides.data());
        }
    });
    return fits;
}

/// Lodges a temporary in a `destination` whose old values nothing reads; and then one that it is computed from, and so
/// on.
[[GATHERFUSE_COLD]] inline void lodge_temporaries(const planned_value& destination) {
    const any_tensor& out = destination.tensor;
    if (out.size() * out.element_size <= tuning::small_temporary_bytes || !out.is_row_major()) return;
    const step* next = destination.first_writer;
    while (next != nullptr && next->does == step::role::compute && next->work->shape.points() == out.size()) {
        const step& writer = *std::exchange(next, nullptr);
        for (const leaf_entry& leaf : writer.work->shape.leaves) {
            if (leaf.origin.value == nullptr || !can_lodge(*leaf.origin.value->home, writer, out)) continue;
            planned_value& lodger = *leaf.origin.value->home;
            lodger.where = planned_value::place::destination;
            lodger.tensor.data = out.data;
            writer.work->stays_cached = true;
            next = lodger.first_writer;
            break;
        }
    }
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
