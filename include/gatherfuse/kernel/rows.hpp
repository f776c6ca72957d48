#pragma once

// The inner loops of fused kernels: what is done with the reader of one dense row. `out` has step 1.

#include "gatherfuse/core/combiners.hpp"
#include "gatherfuse/core/reducers.hpp"
#include "gatherfuse/kernel/kernel.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// How a loop finishes the elements of a row that fill no batch.
enum class tail : std::uint8_t {
    /// As one partial batch.
    batch,
    /// One by one: for elements that are looked up one by one anyway.
    scalar
};

template <class T>
GATHERFUSE_INLINE void write_first(T* out, const batch<T>& values, int64_t count, bool streams) {
    if (!streams) return store_first(out, values, count);
    const lanes<T> all = lanes_of(values);
    stream_bytes(reinterpret_cast<std::byte*>(out), reinterpret_cast<const std::byte*>(all.data()),
                 count * int64_t{sizeof(T)});
}

/// The hardware fetches ahead only while it is kept busy with loads, so a `Costly` row asks for its operands itself.
template <tail Tail, bool Costly, class T, class Reader>
GATHERFUSE_INLINE void write_row(T* out, const Reader& row, interval run, bool streams) {
    int64_t j = run.begin;
    for (const int64_t last = run.end - width<T>; j <= last; j += width<T>) {
        if constexpr (Costly) row.prefetch(j + tuning::streamed_ahead_bytes / int64_t{sizeof(T)}, 1);
        const batch<T> values = load_batch<T>(row, j);
        if (streams) {
            stream(out + (j - run.begin), values);
        } else {
            prefetch_destination(out + (j - run.begin));
            values.store_unaligned(out + (j - run.begin));
        }
    }
    if constexpr (Tail == tail::scalar)
        for_each_scalar({j, run.end}, [&](int64_t k) GATHERFUSE_INLINE_LAMBDA { out[k - run.begin] = row.at(k); });
    else if (j < run.end)
        write_first(out + (j - run.begin), load_batch<T>(row, partial_batch{j, run.end - j}), run.end - j, streams);
}

/// Where two NaNs meet, x86 keeps the first, and a compiler may put either first in each copy of a loop. So these sums
/// name their instruction.
template <class Reduction, class T>
concept adds_in_order =
#ifdef __AVX__
    simd_float<T> && std::same_as<Reduction, sum_reduction>;
#else
    false;
#endif

/// Whether `combine_whole_batches` keeps the same NaN in every loop.
template <class Reduction, class T>
concept combines_in_order = adds_in_order<Reduction, T> || std::same_as<Reduction, overwrite> ||
                            std::same_as<Reduction, amax_reduction> || std::same_as<Reduction, amin_reduction>;

/// The same `values`, with the standard quiet NaN in place of any other.
template <class T>
GATHERFUSE_INLINE batch<T> settled_nans(const batch<T>& values) {
    return select_lanes(xsimd::isnan(values), batch<T>(std::numeric_limits<T>::quiet_NaN()), values);
}

/// The same `Reduction`, but every NaN that it gives is the same one.
template <class Reduction>
struct with_one_nan : Reduction {
    template <class T>
    GATHERFUSE_INLINE T operator()(T old, T value) const {
        const T result = Reduction::operator()(old, value);
        return std::isnan(result) ? std::numeric_limits<T>::quiet_NaN() : result;
    }
    template <class T>
    GATHERFUSE_INLINE static batch<T> simd(const batch<T>& old, const batch<T>& values) {
        return settled_nans(Reduction::simd(old, values));
    }
};

/// Whether the fused loops that update rows from `Source` would keep different NaNs, if left to themselves. Without
/// AVX2, a sum ends its rows by other instructions.
template <class Reduction, class Source>
concept mixes_nans = std::floating_point<value_t<Source>> &&
                     (contains<Source>(has::arithmetic) || !combines_in_order<Reduction, value_t<Source>> ||
                      (std::same_as<Reduction, sum_reduction> && !has_narrow_batches));

// Where an added batch may be. Given the choice of memory, Clang would put it there.
#ifdef __clang__
#define GATHERFUSE_ADDED "v"
#else
#define GATHERFUSE_ADDED "vm"
#endif
// Unless it is told which encoding to use, Clang's assembler swaps the operands if that gives a shorter one.
#if defined(__clang__) && !defined(__AVX512F__)
#define GATHERFUSE_UNSWAPPED "%{vex3%} "
#else
#define GATHERFUSE_UNSWAPPED
#endif

template <class Reduction, class T>
GATHERFUSE_INLINE batch<T> combine_whole_batches(batch<T> held, const batch<T>& values) {
    if constexpr (adds_in_order<Reduction, T>) {
#ifdef __AVX__
        if constexpr (sizeof(T) == 4)
            asm(GATHERFUSE_UNSWAPPED "vaddps {%1, %0, %0|%0, %0, %1}"
                : "+v"(held.data)
                : GATHERFUSE_ADDED(values.data));
        else
            asm(GATHERFUSE_UNSWAPPED "vaddpd {%1, %0, %0|%0, %0, %1}"
                : "+v"(held.data)
                : GATHERFUSE_ADDED(values.data));
#endif
        return held;
    } else {
        return Reduction::simd(held, values);
    }
}
#undef GATHERFUSE_ADDED
#undef GATHERFUSE_UNSWAPPED

/// Combines the first `count` lanes of `values` into `out`, in pieces of 1, 2, 4 and 8 lanes. A masked store would hold
/// up the next load of that row, or of its neighbour, until it had reached the cache.
#ifdef __AVX2__
template <class Reduction, class T>
GATHERFUSE_INLINE void update_first(T* out, const batch<T>& values, int64_t count) {
    for_each_piece(values, count, [=](auto size, int64_t offset, const auto piece) GATHERFUSE_INLINE_LAMBDA {
        constexpr size_t lanes = size / sizeof(T);
        T* const place = reinterpret_cast<T*>(reinterpret_cast<std::byte*>(out) + offset);
        store_piece<lanes>(place, combine_whole_batches<Reduction>(
                                      load_piece<lanes>(place),
                                      load_piece<sizeof piece / sizeof(T)>(reinterpret_cast<const T*>(&piece))));
    });
}
#else
template <class Reduction, class T>
[[GATHERFUSE_APART]] void update_first(T* out, const batch<T> values, int64_t count) {
    const lanes<T> all = lanes_of(values);
    const T* next = all.data();
    const auto update_piece =
        [&]<size_t Lanes>(std::integral_constant<size_t, Lanes> /*size*/) GATHERFUSE_INLINE_LAMBDA {
            if constexpr (Lanes < batch<T>::size) {
                if ((count & int64_t{Lanes}) == 0) return;
                std::array<T, Lanes> held;
                unrolled<Lanes>([&](size_t lane)
                                    GATHERFUSE_INLINE_LAMBDA { held[lane] = Reduction{}(out[lane], next[lane]); });
                unrolled<Lanes>([&](size_t lane) GATHERFUSE_INLINE_LAMBDA { out[lane] = held[lane]; });
                out += Lanes, next += Lanes;
            }
        };
    if constexpr (std::floating_point<T> && !std::derived_from<Reduction, sum_reduction>) {
        // Compilers would not vectorise the pieces of these.
        store_first(out, Reduction::simd(load_at(out, partial_batch{0, count}), values), count);
    } else {
        [&]<size_t... Shift>(std::index_sequence<Shift...>) GATHERFUSE_INLINE_LAMBDA {
            (update_piece(std::integral_constant<size_t, (4U >> Shift)>{}), ...);
        }(std::make_index_sequence<3>{});
    }
}
#endif

template <class Reduction, class T, class Reader>
GATHERFUSE_INLINE void update_row(T* out, const Reader& row, interval run) {
    int64_t j = run.begin;
    for (const int64_t last = run.end - width<T>; j <= last; j += width<T>, out += width<T>)
        combine_whole_batches<Reduction>(batch<T>::load_unaligned(out), load_batch<T>(row, j)).store_unaligned(out);
    if (const int64_t count = run.end - j; count > 0) {
        const batch<T> values = load_batch<T>(row, partial_batch{j, count});
        if constexpr (std::derived_from<Reduction, overwrite>)
            store_first(out, Reduction::simd(values, values), count);
        else
            update_first<Reduction>(out, values, count);
    }
}

/// The most elements that `lane_totals` takes, which bounds its rounding error.
template <class Lane>
inline constexpr int64_t longest_totalled_row = 2 * tuning::terms_per_lane * width<Lane>;

/// A batch whose lanes, combined, are the total of a row. `before(j)` is called ahead of the two batches from `j` on.
template <class Monoid, class Lane, class Reader, class Before>
GATHERFUSE_INLINE batch<Lane> lane_totals(const Reader& row, interval run, const Before& before) {
    // Two totals take turns, so that an addition need not wait for the one before.
    const batch<Lane> nothing(Monoid::template identity<Lane>);
    batch<Lane> even = nothing;
    batch<Lane> odd = nothing;
    const int64_t ragged = run.size() & (width<Lane> - 1);
    int64_t j = run.begin;
    for (; j + 2 * width<Lane> <= run.end; j += 2 * width<Lane>) {
        before(j);
        even = Monoid::simd(even, load_batch<Lane>(row, j));
        odd = Monoid::simd(odd, load_batch<Lane>(row, j + width<Lane>));
    }
    if (j < run.end) before(j);
    if ((run.size() & width<Lane>) != 0) even = Monoid::simd(even, load_batch<Lane>(row, j));
    if (ragged > 0)
        odd = Monoid::simd(
            odd, first_lanes(load_batch<Lane>(row, partial_batch{run.end - ragged, ragged}), ragged, nothing));
    return Monoid::simd(even, odd);
}

/// Writes the totals of up to a batch's worth of rows, from their `lane_totals`.
template <class Monoid, class T>
[[GATHERFUSE_APART]] void write_totals(T* out, batch<T>* rows, int64_t count) {
    if (count == width<T>) return combine_lanes_of_each<Monoid, T>(rows).store_unaligned(out);
    for_each_scalar({0, count},
                    [&](int64_t row) GATHERFUSE_INLINE_LAMBDA { out[row] = combine_lanes<Monoid>(rows[row]); });
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
