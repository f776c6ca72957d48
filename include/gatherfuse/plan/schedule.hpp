#pragma once

#include "gatherfuse/plan/lodging.hpp"
#include "gatherfuse/plan/placement.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// Calls `visit` with the home of each value that a step writes or reads.
[[gnu::noinline, GATHERFUSE_COLD]] inline void for_each_home(const step& next, cold_ref<void(planned_value&)> visit) {
    visit(*next.result->home);
    for (const leaf_entry& leaf : next.work->shape.leaves)
        if (leaf.origin.value != nullptr) visit(*leaf.origin.value->home);
}

/// Calls `visit` with each pass of a scheduled program, in the order in which they are run.
inline void for_each_pass(const program& plan, cold_ref<void(const pass&)> visit) {
    for (const step* next : plan.steps)
        if (next->in->position == next->position && next->ends_as != step::fate::spared) visit(*next->in);
}

/// Spares the step that fills a scatter's destination with one value, if the scatter can write that as it goes.
[[GATHERFUSE_COLD]] inline void spare_fill(const step& scatter) {
    if (scatter.ends_as != step::fate::runs || scatter.in->size > 1 || scatter.start->ends_as != step::fate::spared)
        return;
    step* const fill = scatter.start->source.value->producer;
    if (fill == nullptr || fill->does != step::role::compute || fill->ends_as != step::fate::runs || fill->in->size > 1)
        return;
    if (const void* const element = fill->work->only_value();
        element != nullptr && scatter.update().starts_from(element))
        fill->ends_as = step::fate::spared;
}

/// Makes every decision about a program that has all its steps and deliveries. It runs nothing.
[[gnu::noinline, GATHERFUSE_COLD]] inline void schedule(program& plan) {
    if (plan.splice != nullptr && plan.speculates) plan.splice(plan);
    const bool aliased = place_values(plan);
    form_passes(plan, aliased);
    for (const step* next : plan.steps)
        if (next->does == step::role::update) spare_fill(*next);
    for_each_pass(plan, [](const pass& steps) {
        steps.for_each_step([&](const step& next) {
            if (next.ends_as == step::fate::runs && next.result->home->first_writer == nullptr)
                next.result->home->first_writer = &next;
            for_each_home(next, [&](planned_value& home) { home.last_use = steps.position; });
        });
    });
    // The last steps are the copies to the destinations.
    for (size_t i = 1; !aliased && i <= plan.deliveries.size(); ++i)
        lodge_temporaries(*plan.steps[plan.steps.size() - i]->result);
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
