#pragma once

// Cuts the columns of a row into tiles.

#include "gatherfuse/kernel/tiles.hpp"
#include "gatherfuse/runtime/nest.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// How many full tiles one call of a loop takes.
enum class full_tiles : std::uint8_t { one, all };

/// The tile that starts the columns that are `left`.
struct column_tile {
    tile_kind kind = tile_kind::full;
    interval columns;

    /// For batches of that many `lanes`, and a kernel with those `traits`.
    column_tile(interval left, int64_t lanes, unsigned traits, full_tiles at_once = full_tiles::one) : columns(left) {
        int64_t taken = std::min(left.size(), most_batches * lanes);
        if (taken > lanes && !may_overlap(traits)) taken -= taken % lanes;
        if (taken <= 2 * lanes)
            kind = taken <= lanes ? tile_kind::partial : tile_kind::two_batches;
        else if (taken < most_batches * lanes)
            kind = tile_kind::more_batches;
        else if (at_once == full_tiles::all)
            taken = left.size() & -taken;  // Rounds down, since a full tile's width is a power of two.
        columns.end = left.begin + taken;
    }

    template <class Loop>
    [[nodiscard]] Loop loop_among(const loops_of_tiles<Loop>& loops) const {
        return loops[static_cast<size_t>(kind)];
    }
};

/// Visits each tile of some `columns`, with a version of `kernel` whose innermost counter starts at that tile.
[[GATHERFUSE_LEAN]] inline void for_each_tile(const nest& shape, const void* kernel, interval columns, int64_t lanes,
                                              full_tiles at_once,
                                              function_ref<void(const void* kernel, const column_tile&)> visit) {
    const auto take_tile = [&](const void* moved) GATHERFUSE_INLINE_LAMBDA {
        const column_tile tile(columns, lanes, shape.traits, at_once);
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
