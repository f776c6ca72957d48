#pragma once

// Combines a few neighbours at a time, in many groups at once. A few such passes reduce short rows.

#include "gatherfuse/core/reducers.hpp"
#include "gatherfuse/kernel/strip_functions.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// Larger groups are quicker turned into columns. So are floating extremes, unless they go by batches. Elements that
/// have no batches are slow to turn.
template <class Monoid, class T>
inline constexpr int64_t largest_group =
    !simd_element<T>                                             ? tuning::longest_grouped_row
    : simd_float<T> && monoid_reducer<Monoid, T>::needs_elements ? 4
                                                                 : tuning::fewest_batched_terms - 1;

/// Writes the totals of `count` groups, each of 2 to `largest_group` neighbours. Its loops are left for the compiler to
/// shape, and are slower as `GATHERFUSE_APART`.
template <class Monoid, class T>
void total_groups(void* totals, const void* erased, int64_t count, int64_t size) {
    const auto* const values = static_cast<const T*>(erased);
    const auto reduce = [&](int64_t group, auto terms) GATHERFUSE_INLINE_LAMBDA {
        T total = values[group * terms];
        // No sum could be contracted with these products, and guarding against that would keep them scalar.
        using combine = std::conditional_t<std::same_as<Monoid, prod_reduction> && std::floating_point<T>,
                                           std::multiplies<>, Monoid>;
        for (int64_t j = 1; j < terms; ++j) total = combine{}(total, values[group * terms + j]);
        static_cast<T*>(totals)[group] = monoid_reducer<Monoid, T>::finish_alone(total, terms);
    };
    // With a fixed size, the compiler works on several groups at once.
    const auto fixed = [&](auto terms) GATHERFUSE_INLINE_LAMBDA {
        for_each_value<T>({0, count}, [&](int64_t group) GATHERFUSE_INLINE_LAMBDA { reduce(group, terms); });
    };
    if (size == 2) return fixed(std::integral_constant<int64_t, 2>{});
    if (size == 3) return fixed(std::integral_constant<int64_t, 3>{});
    if (size == 4) return fixed(std::integral_constant<int64_t, 4>{});
    if constexpr (largest_group<Monoid, T> > 4)
        for_each_scalar({0, count}, [&](int64_t group) GATHERFUSE_INLINE_LAMBDA {
            reduce(group, std::min(size, largest_group<Monoid, T>));
        });
}

/// Flags are counted in bytes. This gives the results of such counts, each of that many `terms`.
template <class Reducer>
[[GATHERFUSE_APART]] void finish_counts(const void* erased, int64_t count, int64_t terms, void* out) {
    const auto* const counts = static_cast<const std::uint8_t*>(erased);
    const auto every = static_cast<std::uint8_t>(terms);
    for_each_value<std::uint8_t>({0, count}, [=](int64_t j) GATHERFUSE_INLINE_LAMBDA {
        auto& result = static_cast<value_t<Reducer>*>(out)[j];
        if constexpr (std::derived_from<Reducer, count_reducer>)
            result = Reducer::finish(counts[j], every);
        else
            result = Reducer::start() ? counts[j] == every : counts[j] != 0;
    });
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
