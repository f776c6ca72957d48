#pragma once

// A scheduled program as text.

#include <string>

#include "gatherfuse/plan/pass_layout.hpp"
#include "gatherfuse/plan/schedule.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// A line for each temporary and each loop, in the order in which `run` would allocate and run them.
GATHERFUSE_ENTRANCE inline std::string describe(const program& plan) {
    std::string text;
    const auto threads = [](int count) { return message(count, count == 1 ? " thread" : " threads"); };
    for_each_pass(plan, [&](const pass& steps) {
        if (steps.first->ends_as != step::fate::runs) return;
        steps.for_each_step([&](const step& next) {
            const planned_value& home = *next.result->home;
            if (home.where == planned_value::place::temporary && &next == home.first_writer)
                text += message("temporary: ", home.name, ", ",
                                allocation_bytes(home.tensor.size(), static_cast<size_t>(home.tensor.element_size)),
                                " bytes, because ", home.reason, "\n");
        });
        const bool in_blocks = steps.size > 1;
        const pass_layout layout = in_blocks ? pass_layout(steps) : pass_layout();
        if (in_blocks)
            text += message("pass: ", steps.size, " loops take turns on ", layout.block_rows, " of ", steps.rows,
                            " rows at a time, ", layout.bytes_of_blocks(), " bytes of blocks",
                            layout.how == pass_layout::kind::lagging ? ", each written a turn late\n" : "\n");
        steps.for_each_step([&](const step& next) {
            const int sharing = in_blocks ? layout.threads_of(next) : 0;
            const bool copies = layout.how == pass_layout::kind::by_copies && next.does == step::role::update;
            loop_report loop = in_blocks ? next.work->report_in_blocks(copies ? 0 : sharing) : next.work->report();
            if (in_blocks) loop.threads = sharing, loop.scratch_bytes = 0;
            if (copies) loop.what = "scatter, into private copies";
            if (copies && pass_layout::starts_updates(next, steps))
                loop.scratch_bytes =
                    layout.copies.scratch_bytes() / layout.copies.bytes * next.update().copied().bytes();
            if (layout.owners > 1 && next.does == step::role::update)
                loop.scratch_bytes = 2 * layout.partition_for(next, steps).scratch_bytes();
            text += message(in_blocks ? "  loop: " : "loop: ", loop.what, ", ", loop.elements, " elements, SIMD width ",
                            loop.simd_width, ", ", threads(loop.threads));
            if (loop.by_strips) text += ", by strips";
            if (loop.loads_by_rows) text += ", picking a row at a time";
            if (loop.staged) text += ", through buffers";
            if (loop.in_pieces) text += ", with its edges apart";
            text += loop.scratch_bytes > 0 ? message(", ", loop.scratch_bytes, " bytes of scratch\n") : "\n";
        });
    });
    return text;
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
