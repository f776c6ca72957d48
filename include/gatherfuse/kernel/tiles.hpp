#pragma once

// Combines many rows into one, which stays in registers meanwhile, a tile of columns at a time. A tile's loop looks up
// a row, prefetches a later one and combines. Making the lookups beforehand would leave the memory idle for as long as
// they took.

#include "gatherfuse/kernel/rows.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

inline constexpr int64_t most_batches = 8;

/// Each kind of tile has a loop of its own. A `partial` one takes any part of one batch, and a `full` one takes
/// `most_batches` whole. In the others the last batch moves back to end where the columns do, and so may overlap the
/// one before. A column that both hold comes out the same in each.
enum class tile_kind : std::uint8_t { partial, two_batches, more_batches, full };

/// At most.
constexpr int64_t batches_of(tile_kind kind) {
    return kind == tile_kind::partial ? 1 : kind == tile_kind::two_batches ? 2 : most_batches;
}

/// Batches do not overlap in a kernel with `traits` by which computing a column twice would be noticed, or be slow.
constexpr bool may_overlap(unsigned traits) { return (traits & (has::observable | has::costly)) == 0; }

/// A loop for each kind of tile. Its kernel's column 0 is the tile's first.
template <class Loop>
using loops_of_tiles = std::array<Loop, static_cast<size_t>(tile_kind::full) + 1>;

/// The registers that hold one tile of a row. The compiler unrolls the loops over them late, and so compiles a reader
/// once until then.
template <tile_kind Kind, class Reduction, class T>
class held_tile {
    static constexpr int64_t lanes = width<T>;
    static constexpr int64_t batches = batches_of(Kind);
    static constexpr bool overlaps = Kind != tile_kind::partial && Kind != tile_kind::full;

public:
    /// For prefetching its part of a row.
    static constexpr prefetch_request rows_along(size_t counter) {
        return {.jumping = bit(counter), .dense = true, .tile_columns = batches * lanes};
    }

    /// What it reads of each row for that many `columns`, counting all the lanes of a partial batch.
    GATHERFUSE_INLINE static interval loaded(int64_t columns) { return {0, overlaps ? columns : batches * lanes}; }

    /// It starts from `start` in each of its `columns` or, if that is null, from what is at `out`.
    GATHERFUSE_INLINE held_tile(const T* out, const T* start, int64_t columns) : columns_(columns) {
        if (start != nullptr) {
#pragma GCC unroll 8
            for (int64_t b = 0; b < batches; ++b) held_[b] = batch<T>(*start);
        } else {
#pragma GCC unroll 8
            for (int64_t b = 0; b < batches; ++b) held_[b] = needs(b) ? load_at(out, position(b)) : held_[0];
        }
    }

    /// Its columns are those of the `row` from `first` on.
    template <class Reader>
    GATHERFUSE_INLINE void combine(const Reader& row, int64_t first = 0) {
        if constexpr (Kind == tile_kind::more_batches) hide_value(columns_);
#pragma GCC unroll 8
        for (int64_t b = 0; b < batches; ++b) {
            if (!needs(b)) break;
            held_[b] = combine_whole_batches<Reduction>(held_[b], load_batch<T>(row, position(b, first)));
        }
    }

    GATHERFUSE_INLINE void settle_nans() {
#pragma GCC unroll 8
        for (int64_t b = 0; b < batches; ++b) held_[b] = settled_nans(held_[b]);
    }

    /// Turns totals of that many `terms` into results.
    template <class Reducer>
    GATHERFUSE_INLINE void finish(int64_t terms) {
#pragma GCC unroll 8
        for (int64_t b = 0; b < batches; ++b) held_[b] = Reducer::finish_lanes(held_[b], terms);
    }

    GATHERFUSE_INLINE void store(T* out) const {
        if constexpr (Kind == tile_kind::partial) {
            columns_ == lanes ? held_[0].store_unaligned(out) : store_first(out, held_[0], columns_);
        } else {
#pragma GCC unroll 8
            for (int64_t b = 0; b < batches; ++b) {
                if (!needs(b)) break;
                held_[b].store_unaligned(out + position(b));
            }
        }
    }

private:
    [[nodiscard]] GATHERFUSE_INLINE bool needs(int64_t b) const { return !overlaps || b < 3 || b * lanes < columns_; }

    /// The batch that moves back is held second, so that all others have fixed positions.
    [[nodiscard]] GATHERFUSE_INLINE auto position([[maybe_unused]] int64_t b, int64_t first = 0) const {
        if constexpr (Kind == tile_kind::partial)
            return partial_batch{first, columns_};
        else
            return first + (!overlaps || b == 0 ? b * lanes : b == 1 ? columns_ - lanes : (b - 1) * lanes);
    }

    int64_t columns_;
    batch<T> held_[batches];  // NOLINT(*-avoid-c-arrays)
};

}  // namespace gf::inline GATHERFUSE_BUILD::detail
