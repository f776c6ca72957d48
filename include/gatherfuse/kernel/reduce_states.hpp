#pragma once

// A reducer's state for one row of a strip, or for a batch of its columns, by the quickest way that the reducer has.

#include "gatherfuse/kernel/rows.hpp"
#include "gatherfuse/kernel/searches.hpp"
#include "gatherfuse/kernel/strip_functions.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// Adjacent values, as a row.
template <class T>
struct array_reader {
    using value_type = T;
    template <class Lane>
    static constexpr bool native = true;
    const T* values;

    template <class Lane>
    [[nodiscard]] GATHERFUSE_INLINE batch<T> simd(auto j) const {
        return load_at(values, j);
    }
};

template <class Monoid, class T>
GATHERFUSE_INLINE batch<T> lane_totals_of(const T* values, int64_t length) {
    return lane_totals<Monoid, T>(array_reader<T>{values}, {0, length}, [](int64_t /*j*/) {});
}

template <class Monoid, class T>
GATHERFUSE_INLINE T total_of(const T* values, int64_t length) {
    return combine_lanes<Monoid>(lane_totals_of<Monoid>(values, length));
}

/// A minimum of values that are not NaN.
struct lesser_lane {
    template <class T>
    GATHERFUSE_INLINE static batch<T> simd(const batch<T>& a, const batch<T>& b) {
        return select_lanes(a < b, a, b);
    }
};

/// The position of the first of `length` values that is `extreme`, or NaN.
template <simd_element T>
GATHERFUSE_INLINE int64_t position_of(const T* values, int64_t length, T extreme) {
    int64_t j = 0;
    if (std::isnan(extreme)) [[unlikely]] {
        while (j + 1 < length && !std::isnan(values[j])) ++j;
        return j;
    }
    while (j + width<T> < length && !xsimd::any(load_at(values, j) == batch<T>(extreme))) j += width<T>;
    // The lane is found without a branch, which would be mispredicted.
    const int64_t count = std::min(width<T>, length - j);
    const auto matches = load_at(values, partial_batch{j, count}) == batch<T>(extreme);
    const batch<T> numbers = select_lanes(matches, lane_numbers<T>(), batch<T>(static_cast<T>(count - 1)));
    return j + static_cast<int64_t>(combine_lanes<lesser_lane>(numbers));
}

/// Reducers whose states are more than one value, and which still work on batches.
template <class Reducer>
concept finds_position = requires { typename Reducer::extreme; } && simd_element<typename Reducer::input>;
template <class Reducer>
concept sums_powers = requires(typename Reducer::state total) { total.top; } && simd_float<typename Reducer::input>;

/// The state of `length` adjacent values, of which the first has position `origin`.
template <class Reducer, class T = typename Reducer::input>
GATHERFUSE_INLINE typename Reducer::state state_of_row(const T* values, int64_t length, int64_t origin) {
    typename Reducer::state total = Reducer::start();
    if constexpr (finds_position<Reducer>) {
        if (length >= tuning::fewest_batched_terms) {
            const int64_t best = position_of(values, length, total_of<typename Reducer::extreme>(values, length));
            return Reducer::lift(values[best], origin + best);
        }
    } else if constexpr (sums_powers<Reducer>) {
        // One exp for each value, where merging one by one would take a whole batch for each.
        total.top = total_of<amax_reduction>(values, length);
        if (!std::isfinite(total.top)) return total;
        batch<T> sums(0);
        for (int64_t j = 0; j < length; j += width<T>) {
            // The memory would be idle meanwhile, and the next row most often follows this one.
            prefetch_line(displaced(values, (length + j) * int64_t{sizeof(T)}));
            const int64_t count = std::min(width<T>, length - j);
            const batch<T> given = count == width<T> ? load_at(values, j)
                                                     : first_lanes(load_at(values, partial_batch{j, count}), count,
                                                                   batch<T>(amax_reduction::identity<T>));
            sums += exp_for_sum(given - batch<T>(total.top));
        }
        total.sum = combine_lanes<sum_reduction>(sums);
        return total;
    } else if constexpr (complex_in_batches<T> && std::same_as<Reducer, monoid_reducer<sum_reduction, T>>) {
        constexpr int64_t longest = longest_totalled_row<real_t<T>> / 2;
        for (; length >= 2 * width<real_t<T>>; values += longest, length -= longest) {
            const auto parts = lanes_of(lane_totals_of<sum_reduction>(parts_of(values), 2 * std::min(length, longest)));
            for (size_t lane = 0; lane < parts.size(); lane += 2)
                total = Reducer::merge(total, Reducer::lift(T(parts[lane], parts[lane + 1]), 0));
            if (length <= longest) return total;
        }
    } else if constexpr (std::same_as<Reducer, count_reducer>) {
        return count_flags(values, length);
    } else if constexpr (std::same_as<typename Reducer::state, bool>) {
        // All that matters is which of the two values occur.
        const int64_t count = count_flags(values, length);
        return length > 0 ? Reducer::merge(count > 0, count == length) : total;
    }
    for (int64_t j = 0; j < length; ++j) total = Reducer::merge(total, Reducer::lift(values[j], origin + j));
    return total;
}

/// Merges `terms` into the `states` of some `columns`. The terms are `step` apart, and the first has position `origin`.
template <finds_position Reducer, class T>
GATHERFUSE_INLINE void merge_columns(typename Reducer::state* states, const T* values, int64_t terms, int64_t step,
                                     int64_t columns, int64_t origin) {
    std::array<T, tuning::searched_columns> best;
    std::array<T, tuning::searched_columns> best_term;
    search_columns<typename Reducer::extreme>(best.data(), best_term.data(), values, terms, step, columns);
    for_each_scalar({0, columns}, [&](int64_t j) GATHERFUSE_INLINE_LAMBDA {
        states[j] = Reducer::merge(states[j], {best.data()[j], origin + static_cast<int64_t>(best_term.data()[j])});
    });
}

template <sums_powers Reducer, class T>
GATHERFUSE_INLINE void merge_columns(typename Reducer::state* states, const T* values, int64_t terms, int64_t step,
                                     partial_batch columns, int64_t /*origin*/) {
    batch<T> top(amax_reduction::identity<T>);
    batch<T> sum(0);
    for_each_scalar({0, terms}, [&](int64_t term) GATHERFUSE_INLINE_LAMBDA {
        top = amax_reduction::simd(top, load_at(values + term * step, columns));
    });
    for_each_scalar({0, terms}, [&](int64_t term) GATHERFUSE_INLINE_LAMBDA {
        sum += exp_for_sum(load_at(values + term * step, columns) - top);
    });
    const lanes<T> tops = lanes_of(top);
    const lanes<T> sums = lanes_of(sum);
    for_each_scalar({0, columns.count}, [&](int64_t j) GATHERFUSE_INLINE_LAMBDA {
        states[j] = Reducer::merge(states[j], {tops.data()[j], std::isfinite(tops.data()[j]) ? sums.data()[j] : 0});
    });
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
