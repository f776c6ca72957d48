#pragma once

// The inner loops: what is done with the reader of one row. `dense` allows SIMD, and means that `out` has step 1.

#include "gatherfuse/core/reducers.hpp"
#include "gatherfuse/kernel/kernel.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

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

template <size_t Straight = 0, class T, class Reader>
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
    }
    for_each_scalar<T, Straight>({j, run.end}, [&](int64_t k) GATHERFUSE_INLINE_LAMBDA {
        out[(k - run.begin) * step] = convert<T>(row.template at<false>(k));
    });
}

template <size_t Straight = 0, class T, class Reduction, class Reader>
GATHERFUSE_INLINE void update_row(const Reduction& reduction, T* out, int64_t step, const Reader& row, interval run,
                                  bool dense) {
    int64_t j = run.begin;
    if constexpr (combines_batches<Reduction, T>) {
        for (const int64_t last = dense ? run.end - width<T> : -1; j <= last; j += width<T>) {
            T* const place = out + (j - run.begin);
            Reduction::simd(batch<T>::load_unaligned(place), load_batch<T>(row, j)).store_unaligned(place);
        }
    }
    for_each_scalar<T, Straight>({j, run.end}, [&](int64_t k) GATHERFUSE_INLINE_LAMBDA {
        T& element = out[(k - run.begin) * step];
        element = combine(reduction, element, convert<T>(row.template at<false>(k)));
    });
}

/// Terms that one floating lane sums before it is added to a double.
inline constexpr int64_t terms_per_lane = 32;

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
            for (const int64_t last = std::min(run.end, j + 2 * terms_per_lane * width<lane>) - width<lane>; j <= last;
                 j += width<lane>)
                even = std::exchange(odd, monoid::simd(even, load_batch<lane>(row, j)));
            total = Reducer::merge(total, state_of_lanes<Reducer>(monoid::simd(even, odd)));
        }
    } else if constexpr (requires { Reducer::of_block(nullptr, 0); }) {
        constexpr int64_t block_size = 1024;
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

/// `reduce_row` over a run of any length of variable `Inner`.
template <class Reducer, size_t Inner, class Kernel, size_t V>
GATHERFUSE_INLINE typename Reducer::state reduce_run(const Kernel& kernel, const point<V>& at, interval run, bool dense,
                                                     int64_t origin = 0) {
    if constexpr (contains<Kernel>(has::row_buffer)) {
        typename Reducer::state total = Reducer::start();
        for_each_piece<Kernel>(run, [&](interval part) GATHERFUSE_INLINE_LAMBDA {
            total = Reducer::merge(total, reduce_row<Reducer>(read<Inner>(kernel, at, part), part, dense, origin));
        });
        return total;
    } else {
        return reduce_row<Reducer>(read<Inner>(kernel, at, run), run, dense, origin);
    }
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
