#pragma once

// The inner loops of fused kernels: what is done with the reader of one dense row. `out` has step 1.

#include "gatherfuse/core/reducers.hpp"
#include "gatherfuse/kernel/kernel.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// Calls `visit(j)` for what a SIMD loop left of a row.
template <class Visit>
GATHERFUSE_INLINE void for_each_scalar(interval run, const Visit& visit) {
#pragma GCC unroll 1
    for (int64_t j = run.begin; j < run.end; ++j) {
        keep_scalar();
        visit(j);
    }
}

/// How a loop finishes the elements of a row that fill no batch.
enum class tail : std::uint8_t {
    /// As one partial batch.
    batch,
    /// One by one: for elements that are looked up one by one anyway.
    scalar
};

template <tail Tail, class T, class Reader>
GATHERFUSE_INLINE void write_row(T* out, const Reader& row, interval run, bool streams) {
    int64_t j = run.begin;
    for (const int64_t last = run.end - width<T>; j <= last; j += width<T>) {
        const batch<T> values = load_batch<T>(row, j);
        if (streams)
            stream(out + (j - run.begin), values);
        else
            values.store_unaligned(out + (j - run.begin));
    }
    if constexpr (Tail == tail::scalar)
        for_each_scalar({j, run.end},
                        [&](int64_t k) GATHERFUSE_INLINE_LAMBDA { out[k - run.begin] = row.template at<true>(k); });
    else if (j < run.end)
        store_first(out + (j - run.begin), load_batch<T>(row, partial_batch{j, run.end - j}), run.end - j);
}

template <class Reduction, class T, class Reader>
GATHERFUSE_INLINE void update_row(T* out, const Reader& row, interval run) {
    int64_t j = run.begin;
    for (const int64_t last = run.end - width<T>; j <= last; j += width<T>, out += width<T>)
        Reduction::simd(batch<T>::load_unaligned(out), load_batch<T>(row, j)).store_unaligned(out);
    if (const int64_t count = run.end - j; count > 0)
        store_first(out,
                    Reduction::simd(load_at(out, partial_batch{0, count}), load_batch<T>(row, partial_batch{j, count})),
                    count);
}

/// The most elements that `total_of_row` takes, which bounds its rounding error.
template <class Lane>
inline constexpr int64_t longest_totalled_row = 2 * tuning::terms_per_lane * width<Lane>;

/// The total of a row. `before(j)` is called ahead of the two batches from `j` on.
template <class Monoid, class Lane, class Reader, class Before>
GATHERFUSE_INLINE Lane total_of_row(const Reader& row, interval run, const Before& before) {
    // Two totals take turns, so that an addition need not wait for the one before.
    const batch<Lane> nothing(Monoid::template identity<Lane>);
    batch<Lane> even = nothing;
    batch<Lane> odd = nothing;
    int64_t j = run.begin;
    for (; j + 2 * width<Lane> <= run.end; j += 2 * width<Lane>) {
        before(j);
        even = Monoid::simd(even, load_batch<Lane>(row, j));
        odd = Monoid::simd(odd, load_batch<Lane>(row, j + width<Lane>));
    }
    if (j < run.end) before(j);
#pragma GCC unroll 1
    for (; j < run.end; j += width<Lane>) {
        const int64_t count = std::min(width<Lane>, run.end - j);
        even = Monoid::simd(even, first_lanes(load_batch<Lane>(row, partial_batch{j, count}), count, nothing));
    }
    return combine_lanes<Monoid>(Monoid::simd(even, odd));
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
