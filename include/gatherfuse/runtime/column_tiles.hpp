#pragma once

// Cuts the columns of a row into tiles.

#include "gatherfuse/kernel/tiles.hpp"
#include "gatherfuse/runtime/nest.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// The tile that starts the columns that are `left`.
struct column_tile {
    tile_kind kind = tile_kind::full;
    interval columns;

    /// For batches of that many `lanes`, and a kernel with those `traits`.
    column_tile(interval left, int64_t lanes, unsigned traits) : columns(left) {
        if (left.size() < most_batches * lanes) {
            const int64_t most_lanes = may_overlap(traits) ? 2 * left.size() - 1 : left.size();
            kind = tile_kind::partial;
            for (int64_t next = 2 * lanes; next <= most_lanes; next *= 2)
                kind = static_cast<tile_kind>(static_cast<int>(kind) + 1);
        }
        columns.end = std::min(left.end, left.begin + batches_of(kind) * lanes);
    }

    template <class Loop>
    [[nodiscard]] Loop loop_among(const loops_of_tiles<Loop>& loops) const {
        return loops[static_cast<size_t>(kind)];
    }
};

/// Visits each tile of some `columns`, with a version of `kernel` whose innermost counter starts at that tile.
[[GATHERFUSE_APART]] inline void for_each_tile(const nest& shape, const void* kernel, interval columns, int64_t lanes,
                                               function_ref<void(const void* kernel, const column_tile&)> visit) {
    const auto take_tile = [&](const void* moved) GATHERFUSE_INLINE_LAMBDA {
        const column_tile tile(columns, lanes, shape.traits);
        visit(moved, tile);
        columns.begin = tile.columns.end;
    };
    if (columns.begin == 0) take_tile(kernel);
    if (columns.size() == 0) return;
    kernel_copy::with(shape, kernel, [&](const kernel_copy& copy) {
        for (int64_t start = 0; columns.size() > 0; take_tile(copy.kernel())) {
            copy.skip(shape.leaves, shape.inner(), columns.begin - start);
            start = columns.begin;
        }
    });
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
