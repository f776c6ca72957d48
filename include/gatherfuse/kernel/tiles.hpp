#pragma once

// Combines many rows into one, which stays in registers meanwhile, a tile of columns at a time. A tile's loop looks up
// a row, prefetches a later one and combines. Making the lookups beforehand would leave the memory idle for as long as
// they took.

#include "gatherfuse/kernel/rows.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// Four registers of AVX-512 hold as much as eight of AVX.
inline constexpr int64_t tile_batches = width<float> < 16 ? 8 : 4;
/// The rest of a row has fewer whole batches than this.
inline constexpr int64_t most_batches = 8;

/// A row is some `full` tiles, and then the `rest`, if there is any. One loop serves a rest of any width, by branches
/// that go the same way for every row. `whole_batches` is any number of those up to `most_batches`.
enum class tile_kind : std::uint8_t { full, rest, whole_batches };

/// The tile that starts the columns that are `left`, for batches of that many `lanes`.
struct column_tile {
    bool is_full;
    interval columns;

    column_tile(interval left, int64_t lanes)
        : is_full(left.size() >= most_batches * lanes || left.size() == tile_batches * lanes),
          columns{left.begin, is_full ? left.begin + tile_batches * lanes : left.end} {}
};

/// The registers that hold one tile of a row. The compiler unrolls the loops over them late, and so compiles a reader
/// once until then.
template <tile_kind Kind, class Reduction, class T>
class held_tile {
    static constexpr bool full = Kind == tile_kind::full;
    static constexpr bool has_ragged_end = Kind == tile_kind::rest;
    static constexpr int64_t lanes = width<T>;
    static constexpr int64_t batches = full ? tile_batches : has_ragged_end ? most_batches - 1 : most_batches;

public:
    /// How many columns it reads of each row, counting all the lanes of a last, partial batch.
    GATHERFUSE_INLINE static int64_t loaded(int64_t columns) {
        return full ? batches * lanes : (columns + lanes - 1) & -lanes;
    }

    /// It starts from `start` in each of its `columns` or, if that is null, from what is at `out`.
    GATHERFUSE_INLINE held_tile(const T* out, const T* start, int64_t columns)
        : whole_(columns & -lanes), ragged_(columns - whole_), last_(start != nullptr ? *start : T{}) {
#pragma GCC unroll 8
        for (int64_t b = 0; b < batches; ++b) held_[b] = start == nullptr && has(b) ? load_at(out, b * lanes) : last_;
        if constexpr (has_ragged_end)
            if (start == nullptr && ragged_ > 0) last_ = load_at(out, partial_batch{whole_, ragged_});
    }

    /// Combines a row's columns from `first` on.
    template <class Reader>
    GATHERFUSE_INLINE void combine(const Reader& row, int64_t first) {
        combine_each([&](int64_t b) GATHERFUSE_INLINE_LAMBDA { return load_batch<T>(row, first + b * lanes); });
        if constexpr (has_ragged_end)
            if (ragged_ > 0) last_ = Reduction::simd(last_, load_batch<T>(row, partial_batch{first + whole_, ragged_}));
    }

    /// Combines `batch_at(b)` into each whole batch `b`.
    GATHERFUSE_INLINE void combine_each(const auto& batch_at) {
#pragma GCC unroll 8
        for (int64_t b = 0; b < batches; ++b) {
            if (!has(b)) break;
            held_[b] = combine_whole_batches<Reduction>(held_[b], batch_at(b));
        }
    }

    GATHERFUSE_INLINE void store(T* out) const {
#pragma GCC unroll 8
        for (int64_t b = 0; b < batches; ++b) {
            if (!has(b)) break;
            held_[b].store_unaligned(out + b * lanes);
        }
        if constexpr (has_ragged_end)
            if (ragged_ > 0) store_first(out + whole_, last_, ragged_);
    }

private:
    [[nodiscard]] GATHERFUSE_INLINE bool has(int64_t whole_batch) const { return full || whole_batch * lanes < whole_; }

    /// The columns that fill batches, and those that are left.
    int64_t whole_;
    int64_t ragged_;
    batch<T> last_;
    batch<T> held_[batches];  // NOLINT(*-avoid-c-arrays)
};

}  // namespace gf::inline GATHERFUSE_BUILD::detail
