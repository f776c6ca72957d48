#pragma once

// Folds whose SIMD lanes lie along the results: whole rows are combined.

#include "gatherfuse/kernel/tiles.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// The rows that follow a fold's present ones: the rest of its `extent`, then those of the point `next`.
template <size_t V>
struct coming_rows {
    int64_t extent;
    point<V> next;
    /// How many rows ahead to prefetch; at most `extent`.
    int64_t ahead;
};

/// Combines up to `tuning::terms_per_lane` rows into `block`.
template <class Monoid, size_t Inner, class Body, size_t V, class Lane>
GATHERFUSE_INLINE void fold_few_rows(const Body& body, const point<V>& at, interval run, interval terms,
                                     const coming_rows<V>& coming, Lane* block) {
    const bool dense = is_dense<Inner>(body);
    std::array<decltype(read<Inner>(body, with(at, 0), run)), tuning::terms_per_lane + tuning::prefetch_distance> rows;
    auto* last = rows.data();
    const auto list = [&](const point<V>& where, interval listed) {
        for (int64_t r = listed.begin; r < listed.end; ++r) list_row<Inner>(last++, body, with(where, r), run);
    };
    list(at, {terms.begin, std::min(coming.extent, terms.end + coming.ahead)});
    list(coming.next, {0, terms.end + coming.ahead - coming.extent});
    accumulate_rows<Body>(Monoid{}, block, 1, run, dense, rows.data(), terms.size(), coming.ahead);
}

/// Writes the state of `terms` for `run` of variable `Inner`.
template <class Reducer, size_t Inner, class Body, size_t V>
GATHERFUSE_INLINE void fold_across(const Body& body, const point<V>& at, interval run, interval terms,
                                   const coming_rows<V>& coming, typename Reducer::state* __restrict states) {
    std::fill_n(states, run.size(), Reducer::start());
    if constexpr (requires { typename Reducer::monoid; }) {
        using lane = typename Reducer::lane;
        using monoid = typename Reducer::monoid;
        std::array<lane, tuning::reduced_run> storage;
        lane* const block = storage.data();
        for (int64_t r = terms.begin; r < terms.end; r += tuning::terms_per_lane) {
            std::fill_n(block, run.size(), monoid::template identity<lane>);
            fold_few_rows<monoid, Inner>(body, at, run, {r, std::min(terms.end, r + tuning::terms_per_lane)}, coming,
                                         block);
            for (int64_t j = 0; j < run.size(); ++j) states[j] = Reducer::merge(states[j], Reducer::lift(block[j], 0));
        }
    } else {
        for (int64_t r = terms.begin; r < terms.end; ++r) {
            auto row = read<Inner>(body, with(at, r), run);
            for (int64_t j = 0; j < run.size(); ++j)
                states[j] = Reducer::merge(states[j], Reducer::lift(row.template at<false>(run.begin + j), r));
        }
    }
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
