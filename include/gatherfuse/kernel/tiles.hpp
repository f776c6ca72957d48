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
/// that go the same way for every row.
enum class tile_kind : std::uint8_t { full, rest };

/// The tile that starts the columns that are `left`, for batches of that many `lanes`.
struct column_tile {
    bool is_full;
    interval columns;

    column_tile(interval left, int64_t lanes)
        : is_full(left.size() >= most_batches * lanes || left.size() == tile_batches * lanes),
          columns{left.begin, is_full ? left.begin + tile_batches * lanes : left.end} {}
};

/// Combines a tile's `columns` of some `rows` into `out`, in order, from `start` or, if that is null, from what
/// is there. `reader_of(row, loaded)` gives the reader of each, and may prefetch the `loaded` columns of a later one.
template <tile_kind Kind, class Reduction, class T, class ReaderOf>
GATHERFUSE_INLINE void accumulate_tile(T* out, const T* start, interval columns, interval rows,
                                       const ReaderOf& reader_of) {
    constexpr bool full = Kind == tile_kind::full;
    constexpr int64_t lanes = width<T>;
    const int64_t whole = full ? tile_batches * lanes : columns.size() & -lanes;
    const int64_t ragged = full ? 0 : columns.size() - whole;
    const int64_t loaded = full ? whole : (columns.size() + lanes - 1) & -lanes;
    [&]<int64_t... R>(std::integer_sequence<int64_t, R...>) GATHERFUSE_INLINE_LAMBDA {
        batch<T> last(start != nullptr ? *start : T{});
        std::array<batch<T>, sizeof...(R)> held{(void(R), last)...};
        if (start == nullptr) {
            void(((R * lanes < whole && (held[R] = load_at(out, R * lanes), true)) && ...));
            if constexpr (!full)
                if (ragged > 0) last = load_at(out, partial_batch{whole, ragged});
        }
#pragma GCC unroll 1
        for (int64_t row = rows.begin, first = columns.begin; row < rows.end; ++row) {
            hide_value(first);
            auto reader = reader_of(row, interval{first, first + loaded});
            void(((R * lanes < whole &&
                   (held[R] = Reduction::simd(held[R], load_batch<T>(reader, first + R * lanes)), true)) &&
                  ...));
            if constexpr (!full)
                if (ragged > 0)
                    last = Reduction::simd(last, load_batch<T>(reader, partial_batch{first + whole, ragged}));
        }
        void(((R * lanes < whole && (held[R].store_unaligned(out + R * lanes), true)) && ...));
        if constexpr (!full)
            if (ragged > 0) store_first(out + whole, last, ragged);
    }(std::make_integer_sequence<int64_t, full ? tile_batches : most_batches - 1>{});
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
