#pragma once

// Combines many rows into one, which stays in registers meanwhile, a tile of columns at a time. Each size of tile has a
// small loop of its own, which looks up a row, prefetches a later one and combines. Making the lookups beforehand would
// leave the memory idle for as long as they took.

#include "gatherfuse/kernel/rows.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// Tile number `n` has `2^n / 2` batches, and so tile 0 is the partial batch at the end of a row. Four registers of
/// AVX-512 hold as much as eight of AVX.
inline constexpr size_t tile_sizes = width<float> < 16 ? 5 : 4;

constexpr int64_t batches_in_tile(size_t tile) { return (int64_t{1} << tile) / 2; }

/// `make(tile)` for each size of tile, as a constant.
template <class Function, class Make>
consteval std::array<Function, tile_sizes> for_all_tiles(Make make) {
    return [&]<size_t... Tile>(std::index_sequence<Tile...>) {
        return std::array<Function, tile_sizes>{make(std::integral_constant<size_t, Tile>{})...};
    }(std::make_index_sequence<tile_sizes>{});
}

/// The widest tile that starts some `columns`, for batches of that many `lanes`.
struct column_tile {
    size_t number = tile_sizes - 1;
    interval columns;

    column_tile(interval left, int64_t lanes) : columns(left) {
        while (batches_in_tile(number) * lanes > left.size()) --number;
        if (number > 0) columns.end = left.begin + batches_in_tile(number) * lanes;
    }
};

/// Combines a tile's `columns` of some `rows` into `out`, in order, from `start` or, if that is null, from what
/// is there. `reader_of(row, loaded)` gives the reader of each, and may prefetch the `loaded` columns of a later one.
template <size_t Tile, class Reduction, class T, class ReaderOf>
GATHERFUSE_INLINE void accumulate_tile(T* out, const T* start, interval columns, interval rows,
                                       const ReaderOf& reader_of) {
    [&]<size_t... R>(std::index_sequence<R...>) GATHERFUSE_INLINE_LAMBDA {
        const auto place = [&](int64_t first) GATHERFUSE_INLINE_LAMBDA {
            if constexpr (Tile == 0)
                return partial_batch{first, columns.size()};
            else
                return first;
        };
        std::array<batch<T>, sizeof...(R)> held;
        if (start != nullptr)
            ((held[R] = batch<T>(*start)), ...);
        else
            ((held[R] = load_at(out, place(int64_t{R} * width<T>))), ...);
#pragma GCC unroll 1
        for (int64_t row = rows.begin, first = columns.begin; row < rows.end; ++row) {
            hide_value(first);
            auto reader = reader_of(row, interval{first, first + int64_t{sizeof...(R)} * width<T>});
            ((held[R] = Reduction::simd(held[R], load_batch<T>(reader, place(first + int64_t{R} * width<T>)))), ...);
        }
        if constexpr (Tile == 0)
            store_first(out, held[0], columns.size());
        else
            (held[R].store_unaligned(out + int64_t{R} * width<T>), ...);
    }(std::make_index_sequence<static_cast<size_t>(std::max<int64_t>(batches_in_tile(Tile), 1))>{});
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
