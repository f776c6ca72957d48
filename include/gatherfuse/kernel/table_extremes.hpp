#pragma once

// The extremes down the columns of narrow tables of bytes, 16-bit integers or flags, such as the channels of pixels. A
// term that is taken twice changes nothing, so a register may take several rows at once, and overlap the one before.

#include "gatherfuse/core/reducers.hpp"
#include "gatherfuse/kernel/strip_functions.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

template <class Reducer, class T = typename Reducer::input>
concept keeps_small_extremes =
    simd_float<float> && std::integral<T> && sizeof(T) <= 2 && std::same_as<typename Reducer::state, T> &&
    (std::same_as<T, bool> || std::same_as<typename Reducer::monoid, amax_reduction> ||
     std::same_as<typename Reducer::monoid, amin_reduction>);

inline constexpr int64_t widest_extreme_row_bytes = 16;

/// Writes the extremes of `rows` tables, each of which has `terms` rows of `columns` values.
template <bool Largest, class T>
[[GATHERFUSE_LEAN]] void extremes_of_tables(void* totals, const void* erased, int64_t rows, int64_t terms,
                                            int64_t columns, bool /*prefetches*/) {
    constexpr int64_t count = widest_extreme_row_bytes / sizeof(T);
    using values = vector_t<T, count>;
    const auto better = [](auto a, auto b) GATHERFUSE_INLINE_LAMBDA { return (Largest ? a > b : a < b) ? a : b; };
    const auto one_by_one = [=](T* out, const T* first, const T* rest, int64_t height) GATHERFUSE_INLINE_LAMBDA {
        for_each_scalar({0, columns}, [&](int64_t j) GATHERFUSE_INLINE_LAMBDA {
            T best = first[j];
            for_each_scalar({0, height}, [&](int64_t term) GATHERFUSE_INLINE_LAMBDA {
                best = better(best, rest[term * columns + j]);
            });
            out[j] = best;
        });
    };
    // The rows that a register takes at once are left to be compared one by one, so short tables have few.
    int64_t together = 1;
    while ((together + 1) * columns <= count && (together + 1) * (together + 1) * columns * 2 <= terms) ++together;
    const auto in_lanes = [=](const T* table, int64_t height) GATHERFUSE_INLINE_LAMBDA {
        const int64_t last = (height - together) * columns;
        auto best = load_vector<values>(table + last);
#pragma GCC unroll 2
        for (int64_t j = 0; j < last; j += together * columns) best = better(best, load_vector<values>(table + j));
        return best;
    };
    // A register reaches this many rows past its own, and past its results. The last tables leave those out.
    const int64_t reach = ceil_div(count, columns) - together;
    const auto* table = static_cast<const T*>(erased);
    T* out = static_cast<T*>(totals);
    for (; together == 1 && rows > reach; --rows, out += columns, table += terms * columns) {
        const values best = in_lanes(table, terms);
        std::memcpy(out, &best, sizeof best);
    }
    for (; rows > 0; --rows, out += columns, table += terms * columns) {
        const int64_t height = std::min(terms, rows * terms - reach);
        if (height < together) {
            one_by_one(out, table, table, terms);
            continue;
        }
        std::array<T, count> lanes;
        const values best = in_lanes(table, height);
        std::memcpy(lanes.data(), &best, sizeof best);
        one_by_one(out, lanes.data(), lanes.data() + columns, together - 1);
        if (height < terms) one_by_one(out, out, table + height * columns, terms - height);
    }
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
