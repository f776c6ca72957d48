#pragma once

// Combines many rows into one, which stays in registers meanwhile, a tile of columns at a time. The processor overlaps
// only as many cache misses as fit in its window of instructions. So lookups are done beforehand, into a list of
// readers, and each size of tile has a small loop of its own.

#include <new>

#include "gatherfuse/kernel/rows.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// Builds a reader in its place: a copy would go through the stack, and wait there for its own stores.
template <size_t Inner, variable_set Varying = bit(Inner), class Reader, class Kernel, size_t V>
GATHERFUSE_INLINE void list_row(Reader* place, const Kernel& kernel, const point<V>& at, interval run) {
    ::new (place) Reader(read<Inner, Varying>(kernel, at, run));
}

/// What a row starts from.
enum class row_start : std::uint8_t { present, identity };

template <row_start Start, class Reduction, class T>
GATHERFUSE_INLINE batch<T> start_of(const T* out, auto columns) {
    if constexpr (Start == row_start::identity)
        return batch<T>(Reduction::template identity<T>);
    else
        return load_at(out, columns);
}

template <row_start Start, class Reduction, class T, class Reader, size_t... R>
[[gnu::noinline]] void accumulate_tile(T* out, int64_t first, const Reader* row, const Reader* end, int64_t ahead,
                                       std::index_sequence<R...> /*registers*/) {
    std::array<batch<T>, sizeof...(R)> held{start_of<Start, Reduction>(out, int64_t{R} * width<T>)...};
    for (; row != end; ++row) {
        hide_value(first);
        if (ahead != 0) row[ahead].prefetch(first, int64_t{sizeof...(R)} * width<T>);
        ((held[R] = Reduction::simd(held[R], load_batch<T>(*row, first + int64_t{R} * width<T>))), ...);
    }
    (held[R].store_unaligned(out + int64_t{R} * width<T>), ...);
}

template <row_start Start, class Reduction, class T, class Reader>
[[gnu::noinline]] void accumulate_rest(T* out, partial_batch rest, const Reader* row, const Reader* end,
                                       int64_t ahead) {
    batch<T> held = start_of<Start, Reduction>(out, partial_batch{0, rest.count});
    for (; row != end; ++row) {
        if (ahead != 0) row[ahead].prefetch(rest.first + width<T> - 1, 1);
        held = Reduction::simd(held, load_batch<T>(*row, rest));
    }
    store_first(out, held, rest.count);
}

/// Combines columns `run` of `count` rows into `out`, in order. Unless `ahead` is 0, each prefetches the row that far
/// on.
template <row_start Start, class Reduction, class T, class Reader>
GATHERFUSE_INLINE void accumulate_rows(T* out, interval run, const Reader* rows, int64_t count, int64_t ahead) {
    const auto tiles_of = [&](auto registers) GATHERFUSE_INLINE_LAMBDA {
        constexpr int64_t size = int64_t{registers.size()} * width<T>;
        for (; run.size() >= size; run.begin += size, out += size)
            accumulate_tile<Start, Reduction>(out, run.begin, rows, rows + count, ahead, registers);
    };
    // Four registers of AVX-512 hold as much as eight of AVX.
    if constexpr (sizeof(batch<T>) < 64) tiles_of(std::make_index_sequence<8>{});
    tiles_of(std::make_index_sequence<4>{});
    tiles_of(std::make_index_sequence<2>{});
    tiles_of(std::make_index_sequence<1>{});
    if (run.size() > 0) accumulate_rest<Start, Reduction>(out, {run.begin, run.size()}, rows, rows + count, ahead);
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
