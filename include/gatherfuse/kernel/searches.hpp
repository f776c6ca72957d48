#pragma once

// Finds the first extreme, or the first NaN, of many columns or short rows at once. The number of a term is kept in the
// type of the values, so that it has the same lanes.

#include "gatherfuse/core/combiners.hpp"
#include "gatherfuse/kernel/kernel.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// Whether the `earlier` of two values keeps its place against the `later`.
template <class Extreme, class T>
GATHERFUSE_INLINE auto holds_against(const batch<T>& earlier, const batch<T>& later) {
    auto stays = std::same_as<Extreme, amax_reduction> ? later <= earlier : earlier <= later;
    if constexpr (simd_float<T>) stays = stays | xsimd::isnan(earlier);
    return stays;
}

/// Takes some `terms` into the extremes of `Batches` batches of columns, and their `numbers`.
template <class Extreme, int64_t Batches, class T, class Position>
GATHERFUSE_INLINE void search_batches(T* best, T* numbers, const T* values, interval terms, int64_t step,
                                      Position position) {
    // NOLINTBEGIN(*-avoid-c-arrays)
    batch<T> held[Batches];
    batch<T> found[Batches];
    // NOLINTEND(*-avoid-c-arrays)
    const bool starts = terms.begin == 0;
#pragma GCC unroll 4
    for (int64_t b = 0; b < Batches; ++b) {
        if (starts) prefetch_line(displaced(values + b * width<T>, tuning::searched_ahead_bytes));
        held[b] = load_at((starts ? values : best) + b * width<T>, position);
        found[b] = starts ? batch<T>(0) : load_at(numbers + b * width<T>, position);
    }
    for_each_scalar({std::max<int64_t>(terms.begin, 1), terms.end}, [&](int64_t term) GATHERFUSE_INLINE_LAMBDA {
        const batch<T> number(static_cast<T>(term));
#pragma GCC unroll 4
        for (int64_t b = 0; b < Batches; ++b) {
            const T* const row = values + term * step + b * width<T>;
            prefetch_line(displaced(row, tuning::searched_ahead_bytes));
            const batch<T> next = load_at(row, position);
            const auto stays = holds_against<Extreme>(held[b], next);
            held[b] = select_lanes(stays, held[b], next);
            found[b] = select_lanes(stays, found[b], number);
        }
    });
#pragma GCC unroll 4
    for (int64_t b = 0; b < Batches; ++b) {
        held[b].store_unaligned(best + b * width<T>);
        if constexpr (std::same_as<Position, partial_batch>)
            position.count == width<T> ? found[b].store_unaligned(numbers)
                                       : store_first(numbers, found[b], position.count);
        else
            found[b].store_unaligned(numbers + b * width<T>);
    }
}

/// Writes the extremes of some `columns`, whose terms are `step` apart, and their `numbers`. `best` has room for whole
/// batches. A few rows at a time are read along their length, so that the hardware can follow them.
template <class Extreme, class T>
[[GATHERFUSE_LEAN]] void search_columns(T* best, T* numbers, const T* values, int64_t terms, int64_t step,
                                        int64_t columns) {
    // Each term waits for the one before, so several batches go side by side.
    constexpr int64_t batches = 4;
    for (int64_t first = 0; first < terms; first += tuning::rows_searched_at_once) {
        const interval rows{first, std::min(terms, first + tuning::rows_searched_at_once)};
        int64_t j = 0;
        for (; j + batches * width<T> <= columns; j += batches * width<T>)
            search_batches<Extreme, batches>(best + j, numbers + j, values + j, rows, step, int64_t{0});
        for (; j < columns; j += width<T>)
            search_batches<Extreme, 1>(best + j, numbers + j, values + j, rows, step,
                                       partial_batch{0, std::min(width<T>, columns - j)});
    }
}

/// The same as a `stored_rows_loop`, whose totals are the numbers.
template <class Extreme, class T>
[[GATHERFUSE_LEAN]] void search_stored_rows(void* numbers, const void* values, int64_t terms, int64_t step,
                                            int64_t columns) {
    std::array<T, tuning::searched_columns> best;
    for (int64_t j = 0; j < columns; j += tuning::searched_columns)
        search_columns<Extreme>(best.data(), static_cast<T*>(numbers) + j, static_cast<const T*>(values) + j, terms,
                                step, std::min(tuning::searched_columns, columns - j));
}

/// The first and the second of each pair among some adjacent values.
template <class T>
struct parted_pairs {
    batch<T> left;
    batch<T> right;

    /// There are `count` values, which may be more than it takes.
    GATHERFUSE_INLINE parted_pairs(const T* values, int64_t count) {
        constexpr size_t size = batch<T>::size;
        batch<T> low;
        batch<T> high(0);
        if (count >= 2 * width<T>) [[likely]] {
            low = load_at(values, int64_t{0}), high = load_at(values, width<T>);
        } else {
            low = load_at(values, partial_batch{0, std::min(count, width<T>)});
            if (count > width<T>) high = load_at(values, partial_batch{width<T>, count - width<T>});
        }
        const auto a = vector_t<T, size>(low.data);
        const auto b = vector_t<T, size>(high.data);
        [&]<size_t... L>(std::index_sequence<L...>) GATHERFUSE_INLINE_LAMBDA {
            left = decltype(low.data)(__builtin_shufflevector(a, b, (2 * L)...));
            right = decltype(low.data)(__builtin_shufflevector(a, b, (2 * L + 1)...));
        }(std::make_index_sequence<size>{});
    }
};

/// For `rows` rows whose `length` is a power of two: each round keeps the better of two neighbours. `spare` has room
/// for the values and two more batches. Gives where in that the numbers lie.
template <class Extreme, class T>
[[GATHERFUSE_LEAN]] const void* search_by_pairs(void* spare, const void* erased, int64_t rows, int64_t length) {
    const auto* values = static_cast<const T*>(erased);
    T* const best = static_cast<T*>(spare);
    T* const numbers = best + rows * length / 2 + width<T>;
    for (int64_t span = 1, count = rows * length; span < length; span *= 2, count /= 2, values = best) {
        const batch<T> later(static_cast<T>(span));
        for (int64_t j = 0; 2 * j < count; j += width<T>) {
            const parted_pairs<T> pairs(values + 2 * j, count - 2 * j);
            const auto stays = holds_against<Extreme>(pairs.left, pairs.right);
            select_lanes(stays, pairs.left, pairs.right).store_unaligned(best + j);
            batch<T> found = select_lanes(stays, batch<T>(0), later);
            if (span > 1) {
                const parted_pairs<T> earlier(numbers + 2 * j, count - 2 * j);
                found += select_lanes(stays, earlier.left, earlier.right);
            }
            found.store_unaligned(numbers + j);
        }
    }
    return numbers;
}

/// Turns `numbers` into results.
template <class T>
[[GATHERFUSE_APART]] void finish_searches(const void* numbers, int64_t count, int64_t /*terms*/, void* out) {
    // Few processors convert batches of floats straight to 64 bits.
    for_each_independent({0, count}, [&](int64_t j) GATHERFUSE_INLINE_LAMBDA {
        static_cast<int64_t*>(out)[j] = static_cast<std::int32_t>(static_cast<const T*>(numbers)[j]);
    });
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
