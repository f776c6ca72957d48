#pragma once

// The inner loops: what is done with the reader of one row. `dense` allows SIMD, and means that `out` has step 1.

#include "gatherfuse/core/reducers.hpp"
#include "gatherfuse/kernel/kernel.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// Adjacent values, as a row.
template <class T>
struct array_reader {
    using value_type = T;
    template <class Lane>
    static constexpr bool native = std::same_as<Lane, T>;
    const T* values;

    template <bool Dense>
    [[nodiscard]] GATHERFUSE_INLINE T at(int64_t j) const {
        return values[j];
    }
    template <class Lane>
    [[nodiscard]] GATHERFUSE_INLINE batch<T> simd(auto j) const {
        return load_at(values, j);
    }
};

/// Calls `visit(j)` for what a SIMD loop left of a row. The first `Straight` calls need no jump between them.
template <class T, size_t Straight, class Visit>
GATHERFUSE_INLINE void for_each_scalar(interval run, const Visit& visit) {
    const int64_t count = run.size();
    if constexpr (Straight > 0) {
        if (count == 0) return;
        hide_value(run.begin);
        const bool more = [&]<int64_t... I>(std::integer_sequence<int64_t, I...>) GATHERFUSE_INLINE_LAMBDA {
            return ((visit(run.begin + I), count > I + 1) && ...);
        }(std::make_integer_sequence<int64_t, Straight>{});
        if (!more) return;
    }
#pragma GCC unroll 1
    for (int64_t j = run.begin + int64_t{Straight}; j < run.end; ++j) {
        keep_scalar<T>();
        visit(j);
    }
}

/// How a loop finishes the elements of a dense row that fill no batch.
enum class tail : std::uint8_t {
    scalar,
    /// The same, with no jump between the first few: for short rows of cheap work.
    unrolled,
    /// As one partial batch: for costly work, of which one element takes as long as a batch.
    batch
};

template <class Kernel, bool ShortRows = false>
inline constexpr tail tail_for = contains<Kernel>(has::costly) ? tail::batch
                                 : ShortRows                   ? tail::unrolled
                                                               : tail::scalar;

template <tail Tail>
inline constexpr size_t straight_calls = Tail == tail::unrolled ? 4 : 0;

template <tail Tail = tail::scalar, class T, class Reader>
GATHERFUSE_INLINE void write_row(T* out, int64_t step, const Reader& row, interval run, bool dense,
                                 bool streams = false) {
    int64_t j = run.begin;
    if constexpr (simd_element<T>) {
        for (const int64_t last = dense ? run.end - width<T> : -1; j <= last; j += width<T>) {
            const batch<T> values = load_batch<T>(row, j);
            if (streams)
                stream(out + (j - run.begin), values);
            else
                values.store_unaligned(out + (j - run.begin));
        }
        if constexpr (Tail == tail::batch && Reader::template native<T>)
            if (dense && j < run.end)
                return store_first(out + (j - run.begin), load_batch<T>(row, partial_batch{j, run.end - j}),
                                   run.end - j);
    }
    for_each_scalar<T, straight_calls<Tail>>({j, run.end}, [&](int64_t k) GATHERFUSE_INLINE_LAMBDA {
        out[(k - run.begin) * step] = convert<T>(row.template at<false>(k));
    });
}

template <tail Tail = tail::scalar, class T, class Reduction, class Reader>
GATHERFUSE_INLINE void update_row(const Reduction& reduction, T* out, int64_t step, const Reader& row, interval run,
                                  bool dense) {
    int64_t j = run.begin;
    if constexpr (combines_batches<Reduction, T>) {
        for (const int64_t last = dense ? run.end - width<T> : -1; j <= last; j += width<T>) {
            T* const place = out + (j - run.begin);
            Reduction::simd(batch<T>::load_unaligned(place), load_batch<T>(row, j)).store_unaligned(place);
        }
        if constexpr (Tail == tail::batch && Reader::template native<T>) {
            if (const int64_t count = run.end - j; dense && count > 0) {
                T* const place = out + (j - run.begin);
                return store_first(place,
                                   Reduction::simd(load_at(place, partial_batch{0, count}),
                                                   load_batch<T>(row, partial_batch{j, count})),
                                   count);
            }
        }
    }
    for_each_scalar<T, straight_calls<Tail>>({j, run.end}, [&](int64_t k) GATHERFUSE_INLINE_LAMBDA {
        T& element = out[(k - run.begin) * step];
        element = combine(reduction, element, convert<T>(row.template at<false>(k)));
    });
}

template <class Reducer>
concept reduces_blocks = requires { Reducer::of_block(nullptr, 0); };

template <class Reducer>
concept reduces_batches = combines_batches<typename Reducer::monoid, typename Reducer::lane>;

template <class Reducer, class Lane>
GATHERFUSE_INLINE typename Reducer::state state_of_lanes(const batch<Lane>& values) {
    if constexpr (std::same_as<typename Reducer::monoid, sum_reduction> && simd_float<Lane>) {
        return sum_lanes(values);
    } else {
        typename Reducer::state total = Reducer::start();
        for (const Lane value : lanes_of(values)) total = Reducer::merge(total, value);
        return total;
    }
}

/// The state of a row of 1 to 7 elements.
template <class Reducer, class Reader>
GATHERFUSE_INLINE typename Reducer::state reduce_few(const Reader& row, interval run) {
    if constexpr (requires { typename Reducer::monoid; }) {
        using lane = typename Reducer::lane;
        lane total = convert<lane>(row.template at<false>(run.begin));
        for_each_scalar<lane, 0>({run.begin + 1, run.end}, [&](int64_t j) GATHERFUSE_INLINE_LAMBDA {
            total = typename Reducer::monoid{}(total, convert<lane>(row.template at<false>(j)));
        });
        return Reducer::merge(Reducer::start(), Reducer::lift(total, 0));
    } else {
        typename Reducer::state total = Reducer::start();
        for (int64_t j = run.begin; j < run.end; ++j)
            total = Reducer::merge(total, Reducer::lift(row.template at<false>(j), j));
        return total;
    }
}

/// The state of one row. Element `j` has position `origin + j`.
template <class Reducer, class Reader>
GATHERFUSE_INLINE typename Reducer::state reduce_row(const Reader& row, interval run, bool dense, int64_t origin) {
    typename Reducer::state total = Reducer::start();
    int64_t j = run.begin;
    if constexpr (reduces_batches<Reducer>) {
        using lane = typename Reducer::lane;
        using monoid = typename Reducer::monoid;
        while (dense && run.end - j >= width<lane>) {
            // Two sums take turns, so that an addition need not wait for the one before.
            batch<lane> even(monoid::template identity<lane>);
            batch<lane> odd = even;
            for (const int64_t last = std::min(run.end, j + 2 * tuning::terms_per_lane * width<lane>) - width<lane>;
                 j <= last; j += width<lane>)
                even = std::exchange(odd, monoid::simd(even, load_batch<lane>(row, j)));
            total = Reducer::merge(total, state_of_lanes<Reducer>(monoid::simd(even, odd)));
        }
    } else if constexpr (reduces_blocks<Reducer>) {
        constexpr int64_t block_size = tuning::logsumexp_block;
        std::array<value_t<Reducer>, block_size> block;
        for (; j < run.end; j += block_size) {
            const interval part{j, std::min(run.end, j + block_size)};
            write_row(block.data(), 1, row, part, dense);
            total = Reducer::merge(total, Reducer::of_block(block.data(), part.size()));
        }
    }
    for_each_scalar<value_t<Reducer>, 0>({j, run.end}, [&](int64_t k) GATHERFUSE_INLINE_LAMBDA {
        total = Reducer::merge(total, Reducer::lift(row.template at<false>(k), origin + k));
    });
    return total;
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
