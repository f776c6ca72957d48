#pragma once

// The inner loops: what is done with the reader of one row. `dense` allows SIMD, and means that `out` has step 1.

#include "gatherfuse/core/reducers.hpp"
#include "gatherfuse/kernel/kernel.hpp"

namespace gf::detail {

template <class T, class Reader>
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
    for (; j < run.end; ++j) {
        keep_scalar<T>();
        out[(j - run.begin) * step] = convert<T>(row.template at<false>(j));
    }
}

template <class T, class Reduction, class Reader>
GATHERFUSE_INLINE void update_scalars(const Reduction& reduction, T* out, int64_t step, const Reader& row,
                                      interval run) {
    for (int64_t j = run.begin; j < run.end; ++j, out += step) {
        keep_scalar<T>();
        *out = combine(reduction, *out, convert<T>(row.template at<false>(j)));
    }
}

template <class T, class Reduction, class Reader>
GATHERFUSE_INLINE void update_row(const Reduction& reduction, T* out, int64_t step, const Reader& row, interval run,
                                  bool dense) {
    if constexpr (combines_batches<Reduction, T>)
        for (const int64_t last = dense ? run.end - width<T> : -1; run.begin <= last;
             run.begin += width<T>, out += width<T>)
            Reduction::simd(batch<T>::load_unaligned(out), load_batch<T>(row, run.begin)).store_unaligned(out);
    update_scalars(reduction, out, step, row, run);
}

/// Combines rows `entries` into `out`, which stays in registers meanwhile, a tile of columns at a time.
/// `row_at(entry, columns)` gives a reader; `look_ahead(entry)` is called once for each entry.
template <class T, class Reduction, class RowAt, class LookAhead>
GATHERFUSE_INLINE void accumulate_rows(const Reduction& reduction, T* out, int64_t step, interval run, bool dense,
                                       interval entries, const RowAt& row_at, const LookAhead& look_ahead) {
    constexpr bool vectorised = combines_batches<Reduction, T>;
    constexpr size_t registers = 8;
    constexpr int64_t tile = int64_t{registers} * width<T>;
    for (interval columns{run.begin, run.begin}; columns.end < run.end;) {
        const bool first = columns.end == run.begin;
        const int64_t batches = vectorised && dense ? std::min(run.end - columns.end, tile) / width<T> : 0;
        const int64_t tail = columns.end + batches * width<T>;
        columns = {columns.end,
                   run.end - tail < width<T> || batches == 0 ? std::min(run.end, tail + buffered_run) : tail};
        T* const start = out + (columns.begin - run.begin) * step;
        const auto each_register = [&](const auto& action) GATHERFUSE_INLINE_LAMBDA {
            [&]<size_t... R>(std::index_sequence<R...>) GATHERFUSE_INLINE_LAMBDA {
                static_cast<void>(((int64_t{R} < batches && (action(R, int64_t{R} * width<T>), true)) && ...));
            }(std::make_index_sequence<registers>{});
        };
        [[maybe_unused]] std::array<batch<std::conditional_t<vectorised, T, float>>, registers> held{};
        if constexpr (vectorised)
            each_register([&](size_t r, int64_t offset)
                              GATHERFUSE_INLINE_LAMBDA { held[r] = batch<T>::load_unaligned(start + offset); });
        for (int64_t entry = entries.begin; entry < entries.end; ++entry) {
            if (first) look_ahead(entry);
            auto row = row_at(entry, columns);
            if constexpr (vectorised)
                each_register([&](size_t r, int64_t offset) GATHERFUSE_INLINE_LAMBDA {
                    held[r] = Reduction::simd(held[r], load_batch<T>(row, columns.begin + offset));
                });
            update_scalars(reduction, start + (tail - columns.begin), step, row, {tail, columns.end});
        }
        if constexpr (vectorised)
            each_register([&](size_t r, int64_t offset)
                              GATHERFUSE_INLINE_LAMBDA { held[r].store_unaligned(start + offset); });
    }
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
        for (int64_t j = run.begin + 1; j < run.end; ++j) {
            keep_scalar<lane>();
            total = typename Reducer::monoid{}(total, convert<lane>(row.template at<false>(j)));
        }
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
    for (; j < run.end; ++j) {
        keep_scalar<value_t<Reducer>>();
        total = Reducer::merge(total, Reducer::lift(row.template at<false>(j), origin + j));
    }
    return total;
}

/// `reduce_row` over a run of any length of variable `Inner`.
template <class Reducer, size_t Inner, class Kernel, size_t V>
GATHERFUSE_INLINE typename Reducer::state reduce_run(const Kernel& kernel, const point<V>& at, interval run, bool dense,
                                                     int64_t origin = 0) {
    if constexpr (contains<Kernel>(has::row_buffer)) {
        typename Reducer::state total = Reducer::start();
        for (int64_t j = run.begin; j < run.end; j += buffered_run) {
            const interval part{j, std::min(run.end, j + buffered_run)};
            total = Reducer::merge(total, reduce_row<Reducer>(read<Inner>(kernel, at, part), part, dense, origin));
        }
        return total;
    } else {
        return reduce_row<Reducer>(read<Inner>(kernel, at, run), run, dense, origin);
    }
}

}  // namespace gf::detail
