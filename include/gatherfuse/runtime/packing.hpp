#pragma once

#include "gatherfuse/kernel/packed_rows.hpp"
#include "gatherfuse/runtime/loop.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// How many rows of a loop's results a batch of that `width` can take, or 0 if none. What they read of each leaf must
/// lie within one register, and so must each term's part of a leaf that they all share. A leaf that may vary both along
/// the rows and between them may fill that many `registers`. A store has one term.
[[gnu::noinline, GATHERFUSE_COLD]] inline int64_t rows_to_pack(const loop& work, int64_t width, int64_t terms,
                                                               int64_t registers = 1) {
    const nest& shape = work.shape;
    const size_t inner = shape.inner();
    const size_t slot = shape.counters + (terms > 1 ? 1 : 0);
    const int64_t columns = shape.loops[inner];
    if ((shape.traits & (has::strips_only | has::costly)) != 0 || columns < 2 ||
        shape.points() / columns < tuning::fewest_packed_rows || work.out.strides[inner] != 1 ||
        work.out.strides[inner - 1] != columns)
        return 0;
    int64_t rows = width / columns;
    for (const leaf_entry& leaf : shape.leaves) {
        // A reduction looks up one row at a time. A store picks the same columns from all of them.
        if (leaf.through.as_index) {
            if (terms > 1) rows = std::min<int64_t>(rows, 1);
            continue;
        }
        const bool is_picked = leaf.through.picked_extent > 0;
        // A pick that has become a view leaves its variable behind.
        if (leaf.variables != slot + (is_picked ? 1 : 0)) return 0;
        const packed_steps steps{leaf.strides[inner - 1], leaf.strides[inner], terms > 1 ? leaf.strides[inner + 1] : 0,
                                 is_picked && terms == 1 ? leaf.strides[slot] : 0};
        const bool is_shared = (leaf.uses & (bit(inner - 1) | bit(slot))) == 0;
        const int64_t room = !is_shared && (leaf.uses & bit(inner)) != 0 ? registers * width : width;
        const int64_t spare = room - steps.span({1, columns, is_shared ? 1 : terms, leaf.through.picked_extent});
        if (std::min({steps.row, steps.column, steps.term, steps.listed, spare}) < 0 || (is_shared && steps.row != 0))
            return 0;
        if (steps.row > 0) rows = std::min(rows, 1 + spare / steps.row);
    }
    return rows;
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
