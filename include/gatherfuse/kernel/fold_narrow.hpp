#pragma once

// The fused loops of reductions over small tables, such as the vectors and matrices of a mesh's elements. Their speed
// follows the instructions spent on each table, so they keep no states and write each result straight to its place.

#include "gatherfuse/kernel/rows.hpp"
#include "gatherfuse/kernel/walk.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// Which way a fold's SIMD lanes lie.
enum class fold_direction : std::uint8_t {
    /// Along the reduced dimension: each result is one row's total.
    along,
    /// Along the results: whole rows are combined.
    across
};

/// Both functions are null if a fold has no such loop. It needs at least 2 terms.
struct narrow_fold {
    fit_test fits = nullptr;
    void (*loop)(const void* kernel, const any_target& out, const any_box& part, int64_t terms) = nullptr;
};

/// For rows of 2 to `narrow_lanes` adjacent results: one batch each.
template <class Reducer, size_t V, class Kernel>
[[GATHERFUSE_LEAN]] void fold_narrow_rows(const void* erased, const any_target& destination, const any_box& erased_part,
                                          int64_t terms) {
    using T = value_t<Kernel>;
    Kernel kernel = *static_cast<const Kernel*>(erased);
    target<T, V> out(destination);
    for_each_row(leading<V>(erased_part), [&](const point<V>& at, interval run) GATHERFUSE_INLINE_LAMBDA {
        batch<T> total(convert<T>(Reducer::start()));
        int64_t term = 0;
        do total = Reducer::monoid::simd(total, load_narrow_row<V - 1>(kernel, with(at, term), run));
        while (++term != terms);
        store_narrow(out.row(at) + run.begin, Reducer::finish_lanes(total, terms), run.size());
    });
}

/// The commonest numbers of terms need no loop, whose start would cost as much as they do.
template <class Total, class Reader, class Combine>
GATHERFUSE_INLINE Total combined_in_order(const Reader& row, int64_t terms, const Combine& combine) {
    Total total(row.at(0));
#pragma GCC unroll 3
    for (int64_t j = 1; j < 4; ++j) {
        total = combine(total, Total(row.at(j)));
        if (j + 1 == terms) return total;
    }
#pragma GCC unroll 2
    for (int64_t j = 4; j != terms; ++j) total = combine(total, Total(row.at(j)));
    return total;
}

/// A floating extreme is kept in a batch. Compilers would test a single value for NaN by way of an integer register.
template <class Monoid, class Reader, class T = value_t<Reader>>
GATHERFUSE_INLINE T total_in_order(const Reader& row, int64_t terms) {
    if constexpr (simd_float<T> && (std::same_as<Monoid, amax_reduction> || std::same_as<Monoid, amin_reduction>))
        return lanes_of(combined_in_order<batch<T>>(row, terms,
                                                    [](const batch<T>& a, const batch<T>& b)
                                                        GATHERFUSE_INLINE_LAMBDA { return Monoid::simd(a, b); }))[0];
    else
        return combined_in_order<T>(row, terms, Monoid{});
}

/// For terms that are too few to pay for combining the lanes of a batch, or that are looked up one by one anyway.
template <class Reducer, size_t V, class Kernel>
[[GATHERFUSE_LEAN]] void fold_few_terms(const void* erased, const any_target& destination, const any_box& erased_part,
                                        int64_t terms) {
    Kernel kernel = *static_cast<const Kernel*>(erased);
    target<value_t<Reducer>, V> out(destination);
    for_each_row(leading<V>(erased_part), [&](const point<V>& at, interval run) GATHERFUSE_INLINE_LAMBDA {
        point<V + 1> here = with(at, 0);
        auto* const results = out.row(at);
        for (here[V - 1] = run.begin; here[V - 1] != run.end; ++here[V - 1]) {
            auto row = read<V, unit_row<V>>(kernel, here, {0, terms});
            results[here[V - 1] * out.step()] =
                Reducer::finish_alone(total_in_order<typename Reducer::monoid>(row, terms), terms);
        }
    });
}

/// Costly work cannot afford idle lanes.
template <class Reducer, fold_direction Direction, size_t V, class Kernel>
inline constexpr narrow_fold narrow_fold_for = [] {
    if constexpr (contains<Kernel>(has::costly))
        return narrow_fold{};
    else if constexpr (Direction == fold_direction::along)
        return narrow_fold{fits_rows<V, unit_row<V>, Kernel>, fold_few_terms<Reducer, V, Kernel>};
    else if constexpr (Direction == fold_direction::across && has_narrow_batches &&
                       !picks_along<Kernel, V - 1, V + 1> && finishes_lanes<Reducer>)
        return narrow_fold{fits_rows<V - 1, dense_row<Kernel, V - 1>, Kernel>, fold_narrow_rows<Reducer, V, Kernel>};
    else
        return narrow_fold{};
}();

}  // namespace gf::inline GATHERFUSE_BUILD::detail
