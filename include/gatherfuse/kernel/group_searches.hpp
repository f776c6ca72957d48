#pragma once

// Finds the first extreme, or the first NaN, of each column in each of a plan's groups of stored rows.

#include "gatherfuse/core/reducers.hpp"
#include "gatherfuse/kernel/kernel.hpp"
#include "gatherfuse/kernel/ordered_lanes.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// Rows that lie one after another, and a plan's `order` of them, which has `entries`. That is null if it counts up.
template <class Reducer, class T = typename Reducer::input>
struct searched_rows {
    const T* values;
    int64_t columns;
    const int64_t* order;
    int64_t entries;

    [[nodiscard]] GATHERFUSE_INLINE int64_t row_at(int64_t position) const {
        return order != nullptr ? order[position] : position;
    }

    /// Which of two rows has the first extreme of a `column`.
    [[nodiscard]] int64_t better_of(int64_t earlier, int64_t later, int64_t column) const {
        return Reducer::merge(Reducer::lift(values[earlier * columns + column], earlier),
                              Reducer::lift(values[later * columns + column], later))
            .position;
    }

    /// Writes the row that each column has it in, among under 2^31 `positions` of the order.
    GATHERFUSE_INLINE void search(interval positions, int64_t* out) const {
        // Each row waits for the one before, so several batches go side by side.
        constexpr int64_t batches = 4;
        if (positions.size() == 0) [[unlikely]]
            return for_each_scalar({0, columns}, [=](int64_t j) GATHERFUSE_INLINE_LAMBDA { out[j] = -1; });
        int64_t j = 0;
        for (; j + batches * width<T> <= columns; j += batches * width<T>)
            search_tile<batches>(positions, j, batches * width<T>, out, int64_t{0});
        for (; j < columns; j += width<T>) {
            const int64_t count = std::min(width<T>, columns - j);
            search_tile<1>(positions, j, count, out, partial_batch{0, count});
        }
    }

private:
    [[GATHERFUSE_LEAN]] void search_among_nans(interval positions, interval some, int64_t* out) const {
        for_each_scalar(some, [&](int64_t j) GATHERFUSE_INLINE_LAMBDA { out[j] = row_at(positions.begin); });
        for (int64_t position = positions.begin + 1; position < positions.end; ++position)
            for (int64_t j = some.begin; j < some.end; ++j) out[j] = better_of(out[j], row_at(position), j);
    }

    /// For `count` columns from the `first` on. NaNs are only noticed here, which keeps them out of what each row waits
    /// for.
    template <int64_t Batches, class Lanes>
    GATHERFUSE_INLINE void search_tile(interval positions, int64_t first, int64_t count, int64_t* out,
                                       Lanes present) const {
        using in_lanes = ordered_lanes<T>;
        constexpr bool largest = std::same_as<typename Reducer::extreme, amax_reduction>;
        const auto load = [&](int64_t position, int64_t b) GATHERFUSE_INLINE_LAMBDA {
            return typename in_lanes::values(
                load_at(values + row_at(position) * columns + first + b * width<T>, present).data);
        };
        // NOLINTBEGIN(*-avoid-c-arrays, misc-redundant-expression): only a NaN differs from itself
        typename in_lanes::values best[Batches];
        typename in_lanes::numbers found[Batches]{};
        typename in_lanes::numbers number{};
        typename in_lanes::numbers nans{};
#pragma GCC unroll 4
        for (int64_t b = 0; b < Batches; ++b) best[b] = load(positions.begin, b), nans |= best[b] != best[b];
        for_each_scalar({positions.begin + 1, positions.end}, [&](int64_t position) GATHERFUSE_INLINE_LAMBDA {
            number += 1;
            if (const int64_t later = position + tuning::prefetch_distance; order != nullptr && later < entries)
                prefetch_bytes(displaced(values + order[later] * columns + first, 0), count * int64_t{sizeof(T)});
#pragma GCC unroll 4
            for (int64_t b = 0; b < Batches; ++b) {
                const auto next = load(position, b);
                const auto wins = largest ? next > best[b] : next < best[b];
                found[b] = wins ? number : found[b];
                best[b] = wins ? next : best[b];
                nans |= next != next;
            }
        });
        // NOLINTEND(*-avoid-c-arrays, misc-redundant-expression)
        if constexpr (simd_float<T>) {
            using words = batch<same_size_t<T>>;
            if (xsimd::any(words(decltype(words::data)(nans)) != words(0))) [[unlikely]]
                return search_among_nans(positions, {first, first + count}, out);
        }
        std::array<same_size_t<T>, Batches * width<T>> numbers;
        std::memcpy(numbers.data(), found, sizeof numbers);
        const auto write = [&](int64_t j) GATHERFUSE_INLINE_LAMBDA {
            out[first + j] = row_at(positions.begin + numbers.data()[j]);
        };
        if (order == nullptr && count == Batches * width<T>)
            for_each_independent<Batches * width<T>>({0, Batches * width<T>}, write);
        else
            for_each_scalar({0, count}, write);
    }
};

/// Writes a row of `out` for each of some `keys`, from what its group has at those `positions`.
template <class Reducer>
[[GATHERFUSE_APART]] void search_some_groups(const searched_rows<Reducer>& given, const int64_t* offsets, interval keys,
                                             interval positions, int64_t* out) {
    const searched_rows<Reducer> rows = given;
    for (int64_t key = keys.begin; key < keys.end; ++key, out += rows.columns)
        rows.search({std::max(offsets[key], positions.begin), std::min(offsets[key + 1], positions.end)}, out);
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
