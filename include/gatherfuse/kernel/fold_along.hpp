#pragma once

// Folds whose SIMD lanes lie along the reduced dimension, variable `V - 1`: each result is one row's total.
// Each loop writes the state of `terms` for `run` of variable `Inner`.

#include "gatherfuse/kernel/tiles.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// Too short for SIMD, and for the rounding of a narrow sum to matter.
template <class Reducer, size_t Inner, class Body, size_t V>
GATHERFUSE_INLINE void fold_short_rows(Body body, point<V> here, interval run, interval terms,
                                       typename Reducer::state* __restrict states) {
    for (here[Inner] = run.begin; here[Inner] < run.end; ++here[Inner]) {
        auto row = read<V - 1>(body, here, terms);
        *states++ = reduce_few<Reducer>(row, terms);
    }
}

template <class Lane>
inline constexpr int64_t longest_listed_row = 2 * tuning::terms_per_lane * width<Lane>;

/// Rows with unit steps that are looked up. As in tiles.hpp, the lookups are done first.
template <class Reducer, size_t Inner, class Body, size_t V>
[[gnu::noinline]] void fold_listed_rows(Body body, point<V> here, interval run, int64_t length, bool prefetches,
                                        typename Reducer::state* __restrict states) {
    using lane = typename Reducer::lane;
    using monoid = typename Reducer::monoid;
    constexpr int64_t pair = 2 * width<lane>;
    std::array<decltype(read<V - 1, unit_row<V - 1>>(body, here, run)), tuning::reduced_run + tuning::prefetch_distance>
        storage;
    auto* const rows = storage.data();
    for (here[Inner] = run.begin; here[Inner] < run.end; ++here[Inner])
        list_row<V - 1, unit_row<V - 1>>(rows + (here[Inner] - run.begin), body, here, {0, length});
    std::fill_n(rows + run.size(), tuning::prefetch_distance, rows[0]);

    for (const auto* row = rows; row != rows + run.size(); ++row) {
        batch<lane> even(monoid::template identity<lane>);
        batch<lane> odd = even;
        int64_t j = 0;
        for (; j + pair <= length; j += pair) {
            for (int64_t line = 0; prefetches && line < pair; line += tuning::cache_line / int64_t{sizeof(lane)})
                row[tuning::prefetch_distance].prefetch(j + line, 1);
            even = monoid::simd(even, load_batch<lane>(*row, j));
            odd = monoid::simd(odd, load_batch<lane>(*row, j + width<lane>));
        }
        if (prefetches && j < length) row[tuning::prefetch_distance].prefetch(j, 1);
        if (prefetches) row[tuning::prefetch_distance].prefetch(length - 1, 1);
        if (j + width<lane> <= length) {
            even = monoid::simd(even, load_batch<lane>(*row, j));
            j += width<lane>;
        }
        typename Reducer::state total = state_of_lanes<Reducer>(monoid::simd(even, odd));
        for_each_scalar<lane, 0>({j, length}, [&](int64_t k) GATHERFUSE_INLINE_LAMBDA {
            total = Reducer::merge(total, Reducer::lift(row->template at<false>(k), k));
        });
        *states++ = Reducer::merge(Reducer::start(), total);
    }
}

template <class Reducer, size_t Inner, class Body, size_t V>
GATHERFUSE_INLINE void fold_along(const Body& body, point<V> here, interval run, interval terms, bool prefetches,
                                  typename Reducer::state* __restrict states) {
    constexpr size_t counter = V - 1;
    if constexpr (!contains<Body>(has::costly)) {
        if (terms.size() < tuning::fewest_batched_terms && !prefetches)
            return fold_short_rows<Reducer, Inner>(body, here, run, terms, states);
        if constexpr (contains<Body>(has::lookup) && reduces_batches<Reducer>) {
            if (terms.begin == 0 && terms.end >= tuning::fewest_batched_terms &&
                terms.end <= longest_listed_row<typename Reducer::lane> && is_dense<counter, unit_row<counter>>(body))
                return fold_listed_rows<Reducer, Inner>(body, here, run, terms.end, prefetches, states);
        }
    }
    const bool dense = is_dense<counter>(body);
    for (here[Inner] = run.begin; here[Inner] < run.end; ++here[Inner]) {
        if constexpr (contains<Body>(has::lookup)) {
            point<V> ahead = here;
            ahead[Inner] += tuning::prefetch_distance;
            if (prefetches && ahead[Inner] < run.end) body.template prefetch<counter, prefetch_request{}>(ahead, terms);
        }
        *states++ = reduce_row<Reducer>(read<counter>(body, here, terms), terms, dense, 0);
    }
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
