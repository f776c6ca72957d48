#pragma once

// The fused loop of a reduction with few terms, whose results read elements a short step apart: the columns of a small
// matrix, or windows with a stride. Two registers hold what a batch needs of each term, and a permutation closes the
// gaps.

#include "gatherfuse/kernel/views.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// Both functions are null if a fold has no such loop. The box has the counters of the terms too.
struct spaced_fold {
    /// Whether it would fit if every leaf had steps of 0 or 1.
    fit_test fits = nullptr;
    void (*loop)(const void* kernel, const any_target& out, const any_box& part, int64_t lanes) = nullptr;
};

/// For a kernel with the `V` counters of the results, and then those of one or two `Dimensions` of terms.
template <class Reducer, size_t V, size_t Dimensions, class Kernel>
inline constexpr spaced_fold spaced_fold_for{};

#ifdef __AVX2__

/// Whether all that varies along `Row` is stored numbers that load as `T`s, and functions that have batches of those.
template <class Kernel, class T, variable_set Row>
inline constexpr bool reads_spaced_itself = false;
template <class Kernel, class T, variable_set Row>
concept reads_spaced = !depends_on<Kernel>(Row) || reads_spaced_itself<Kernel, T, Row>;

template <class Stored, size_t V, variable_set Uses, class T, variable_set Row>
inline constexpr bool reads_spaced_itself<load_kernel<Stored, V, Uses>, T, Row> =
    std::same_as<Stored, T> || widens_to<Stored, T>;
template <class First, class Second, class T, variable_set Row>
inline constexpr bool reads_spaced_itself<either_kernel<First, Second>, T, Row> = reads_spaced<Second, T, Row>;
/// A lookup for each term is cheap only if all rows share it, as they do a list of columns.
template <size_t Slot, class Bounds, class Index, class Body, class T, variable_set Row>
inline constexpr bool reads_spaced_itself<pick_kernel<Slot, Bounds, Index, Body>, T, Row> =
    !depends_on<Index>(2 * Row - 1) && reads_spaced<Body, T, Row>;
template <size_t Slot, class Bounds, class Index, class Body, bool MayBeView, class T, variable_set Row>
inline constexpr bool reads_spaced_itself<view_kernel<Slot, Bounds, Index, Body, MayBeView>, T, Row> =
    reads_spaced<Body, T, Row>;
template <class Function, class Result, class Positions, class... Children, class T, variable_set Row>
inline constexpr bool reads_spaced_itself<apply_kernel<Function, Result, Positions, Children...>, T, Row> =
    computes_in_lanes<Function, T, Children...> && (reads_spaced<Children, T, Row> && ...);

/// It reads the gaps between a leaf's elements, and discards them. Another thread may be writing those.
template <class Reducer, size_t V, size_t Dimensions, class Kernel>
[[GATHERFUSE_LEAN, gnu::no_sanitize_thread]] void fold_spaced_rows(const void* erased, const any_target& destination,
                                                                   const any_box& part, int64_t lanes) {
    using T = value_t<Kernel>;
    constexpr size_t last = V + Dimensions - 1;
    auto kernel = *static_cast<const Kernel*>(erased);
    target<T, V> results(destination);
    box<V> rows = leading<V>(part);
    const int64_t outer_terms = Dimensions == 2 ? part[V].end : 1;
    const int64_t inner_terms = part[last].end;
    // The permutations follow from the size of a batch, so the columns that are left over come after all the others.
    for (interval left = rows[V - 1]; left.size() > 0; left.begin = rows[V - 1].end) {
        const int64_t count = std::min(lanes, left.size());
        rows[V - 1] = {left.begin, left.end - (count == left.size() ? 0 : left.size() % count)};
        for_each_row(rows, [&](const point<V>& at, interval run) GATHERFUSE_INLINE_LAMBDA {
            point<last + 1> here{};
            unrolled<V>([&](size_t v) GATHERFUSE_INLINE_LAMBDA { here[v] = at[v]; });
            int64_t first = run.begin;
            do {
                batch<T> total(convert<T>(Reducer::start()));
                here[V] = 0;
                do {
                    here[last] = 0;
                    kernel.template prefetch<V - 1, prefetch_request{.streams = true, .spaced = true}>(
                        here, {first, first + count});
                    do
                        total = Reducer::monoid::simd(
                            total, load_batch<T>(read<V - 1>(kernel, here, run), spaced_batch{{first, count}}));
                    while (++here[last] != inner_terms);
                } while (Dimensions == 2 && ++here[V] != outer_terms);
                total = Reducer::finish_lanes(total, outer_terms * inner_terms);
                T* const out = results.row(at) + first;
                count == width<T> ? total.store_unaligned(out) : store_first(out, total, count);
            } while ((first += count) != run.end);
        });
    }
}

/// Along one dimension, only for several operands, or where one is the same for a whole row of results. Strips do as
/// well on the rest.
template <class Reducer, size_t V, size_t Dimensions, class Kernel>
    requires((Dimensions == 2 || Kernel::leaves > 2 || leaves_along<Kernel, V - 1> < leaves_along<Kernel, V>) &&
             simd_float<value_t<Kernel>> && depends_on<Kernel>(bit(V - 1)) &&
             reads_spaced<Kernel, value_t<Kernel>, bit(V - 1)> && !contains<Kernel>(has::costly) &&
             finishes_lanes<Reducer>)
inline constexpr spaced_fold spaced_fold_for<Reducer, V, Dimensions, Kernel>{
    fits_rows<V - 1, bit(V - 1), Kernel>, fold_spaced_rows<Reducer, V, Dimensions, Kernel>};

#endif

}  // namespace gf::inline GATHERFUSE_BUILD::detail
