#pragma once

// A kernel is an expression with its shapes gone: a function of numbered variables. The loop counters come
// first; each gather adds a variable for the position it picked, and each reduction one for its counter.
//
// Every kernel node has
//   uses, traits     which variables it may depend on, and what it contains;
//   leaves, nodes    how many of each it has at most;
//   survey           a list of both for the runtime;
//   value(at)        its value at one point;
//   reader(at, run)  a function of the innermost counter and of the picked positions that vary with it,
//                    with everything else worked out already;
//   dense()          whether that reader may be asked for SIMD batches;
//   prefetch(at)     requests for the memory that a later point will read.
//
// A reader has at(j), simd(j) and prefetch(j, count). Readers must end up in registers. So they are plain aggregates,
// and are never declared const, which would stop GCC from taking them apart.

#include <bit>

#include "gatherfuse/core/any_tensor.hpp"
#include "gatherfuse/core/cache_hints.hpp"
#include "gatherfuse/core/conversions.hpp"
#include "gatherfuse/core/element.hpp"
#include "gatherfuse/expr/leaves.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

using variable_set = uint64_t;

inline constexpr size_t max_variables = 63;
/// As `Inner`: one point, not a row.
inline constexpr size_t no_variable = max_variables;

constexpr variable_set bit(size_t variable) { return variable_set{1} << variable; }

/// Added to `Varying`, it asks for a reader that takes every step in memory to be 1; `dense` says if that is so.
inline constexpr variable_set unit_steps = bit(no_variable);
/// As `Varying`: a row along `Inner` with unit steps.
template <size_t Inner>
inline constexpr variable_set unit_row = bit(Inner) | unit_steps;

template <size_t V>
using point = extents<V>;

template <size_t V, size_t... I>
GATHERFUSE_INLINE point<V + 1> with([[maybe_unused]] const point<V>& at, int64_t value,
                                    std::index_sequence<I...> /*all*/) {
    return {nth_of<I>(at)..., value};
}
template <size_t V>
GATHERFUSE_INLINE point<V + 1> with(const point<V>& at, int64_t value) {
    return with(at, value, std::make_index_sequence<V>{});
}

/// Calls `visit(j)` for what a SIMD loop left of a row.
template <class Visit>
GATHERFUSE_INLINE void for_each_scalar(interval run, const Visit& visit) {
#pragma GCC unroll 1
    for (int64_t j = run.begin; j < run.end; ++j) {
        keep_scalar();
        visit(j);
    }
}

/// Calls `visit(j)` for each `j` of `run`, in a form that compilers vectorise at -O2: with a fixed count, and the
/// promise that calls do not depend on each other. What pieces of `Count` leave goes by pieces of the `Smaller` counts.
template <int64_t Count = tuning::strip_alignment, int64_t... Smaller, class Visit>
GATHERFUSE_INLINE void for_each_independent(interval run, const Visit& visit) {
    for (; run.size() >= Count; run.begin += Count) {
#ifndef __clang__
#pragma GCC ivdep
#pragma GCC unroll 1
#endif
        for (int64_t j = 0; j < Count; ++j) visit(run.begin + j);
    }
    if constexpr (sizeof...(Smaller) > 0) {
        for_each_independent<Smaller...>(run, visit);
    } else {
#pragma GCC unroll 1
        for (int64_t j = run.begin; j < run.end; ++j) {
            asm volatile("");
            visit(j);
        }
    }
}

namespace has {
inline constexpr unsigned lookup = 1U << 0U;
inline constexpr unsigned observable = 1U << 1U;
/// Has a `costly_function`. A kernel's type does not count a power, whose exponent decides: its nest does.
inline constexpr unsigned costly = 1U << 2U;
/// Reads an xtensor expression that may not be safe to share between threads.
inline constexpr unsigned opaque = 1U << 3U;
/// Has work that a fused loop would do no faster than strips do, so that none is compiled.
inline constexpr unsigned strips_only = 1U << 4U;
/// A part is evaluated by its typed `value`, which relies on the innermost counter's staying where it is.
inline constexpr unsigned pointwise = 1U << 5U;
/// Computes its values, and does not only read them.
inline constexpr unsigned arithmetic = 1U << 6U;
/// The runtime has made another counter the innermost, so that `uses` does not hold.
inline constexpr unsigned reordered = 1U << 7U;
/// Has a `series_function`.
inline constexpr unsigned series = 1U << 8U;
/// Has a linear function of the variables, such as an `arange`.
inline constexpr unsigned affine = 1U << 9U;
/// Has a lookup that is safe only where its index is good.
inline constexpr unsigned risky_lookup = 1U << 10U;
/// Reads stored elements.
inline constexpr unsigned memory = 1U << 11U;
/// Its counters are those of a larger nest, and so are neither merged nor put in another order.
inline constexpr unsigned settled_counters = 1U << 12U;
/// Has a gather whose index is made of `arange`s alone.
inline constexpr unsigned generated_index = 1U << 13U;
/// Has one whose index is made of `arange`s and of stored values.
inline constexpr unsigned windowed_index = 1U << 14U;
/// Has an operand that a fused loop takes only if it turns out to be a column; and one that it loads in batches.
inline constexpr unsigned column = 1U << 15U, batches = 1U << 16U;
/// Has a gather of the same stored columns from every row.
inline constexpr unsigned column_list = 1U << 17U;
/// The same, where the rows may be picked too.
inline constexpr unsigned shared_columns = 1U << 18U;
}  // namespace has

template <class Kernel>
constexpr bool contains(unsigned trait) {
    return (Kernel::traits & trait) != 0;
}

/// What may be a column hardly ever is one, unless another operand varies along the row.
template <class Kernel>
concept needs_strips =
    contains<Kernel>(has::strips_only) || (contains<Kernel>(has::column) && !contains<Kernel>(has::batches));

template <class Kernel>
inline constexpr bool has_fused_loops =
    simd_element<value_t<Kernel>> && !needs_strips<Kernel> && !contains<Kernel>(has::series);

template <class Kernel>
constexpr bool depends_on(variable_set variables) {
    return (Kernel::uses & variables) != 0;
}

/// Which leaves a prefetch is for.
struct prefetch_request {
    /// Variables that jump from one row to the next, so that the hardware cannot follow.
    variable_set jumping = 0;
    /// Variables that hold a looked-up position.
    variable_set picked = 0;
    /// Only indices and per-row values: they must arrive before the rows' addresses can be known.
    bool addresses = false;
    /// The row will be read in no order, so all of it is wanted.
    bool shuffled = false;
    /// Each row is known to have unit steps, or to repeat one value.
    bool dense = false;
    /// If this is not 0, the run is a tile of at most this many columns.
    int64_t tile_columns = 0;
    /// Only what lies some way after each row that is not picked.
    bool streams = false;
    /// With `streams`: what lies some way after the run, which is a `spaced_batch`.
    bool spaced = false;
};

template <class T>
struct uniform_reader {
    using value_type = T;
    template <class Lane>
    static constexpr bool native = true;
    T value;

    template <class... Picked>
    [[nodiscard]] GATHERFUSE_INLINE T at(int64_t /*j*/, Picked... /*picked*/) const {
        return value;
    }
    template <class Lane, class... Picked>
    [[nodiscard]] GATHERFUSE_INLINE auto simd(auto /*j*/, const Picked&... /*picked*/) const {
        return repeated<Lane>(value);
    }
    static void prefetch(int64_t /*j*/, int64_t /*count*/) {}
};

/// The reader of `kernel` for `run` of variable `Inner`. `Varying` is `Inner` and the picked positions that change with
/// it.
template <size_t Inner, variable_set Varying = bit(Inner), class Kernel, size_t V>
GATHERFUSE_INLINE auto read(const Kernel& kernel, const point<V>& at, interval run) {
    if constexpr (depends_on<Kernel>(Varying))
        return kernel.template reader<Inner, Varying>(at, run);
    else
        return uniform_reader<value_t<Kernel>>{kernel.value(at)};
}

template <size_t Inner, variable_set Varying = bit(Inner), class Kernel>
GATHERFUSE_INLINE bool is_dense(const Kernel& kernel) {
    if constexpr (depends_on<Kernel>(Varying))
        return kernel.template dense<Inner, Varying>();
    else
        return true;
}

/// A batch of `value(j, lane)` for each lane that exists. The others are 0.
template <class Lane, class Value>
GATHERFUSE_INLINE batch<Lane> lane_by_lane(int64_t first, const Value& value) {
    return batch_from<Lane>([&](size_t lane)
                                GATHERFUSE_INLINE_LAMBDA { return value(first + static_cast<int64_t>(lane), lane); });
}

template <class Lane, class Value>
GATHERFUSE_INLINE batch<Lane> lane_by_lane(partial_batch at, const Value& value) {
    lanes<Lane> values{};
#pragma GCC unroll 1
    for (int64_t lane = 0; lane < at.count; ++lane)
        values[static_cast<size_t>(lane)] = value(at.first + lane, static_cast<size_t>(lane));
    return batch<Lane>::load_unaligned(values.data());
}

/// Integers that are computed in lanes of their own can join a loop whose lanes are as many.
template <class T, class Lane>
concept is_word_in_float =
    std::same_as<T, std::int32_t> && std::same_as<Lane, float> && simd_element<T> && simd_float<Lane>;

/// So can `float`s in a loop of `double`s, in half of their lanes, and `double`s in a loop of `float`s, two batches at
/// a time. Part of a batch must then be quick to load.
template <class T, class Lane>
concept is_other_float = simd_float<T> && simd_float<Lane> && !std::same_as<T, Lane> && has_narrow_batches;

/// The lanes of a batch of `Lane` that exist.
template <class Lane, class Position>
GATHERFUSE_INLINE auto as_partial(Position at) {
    if constexpr (std::integral<Position>)
        return partial_batch{at, width<Lane>};
    else
        return at;
}

/// A batch of `float`s from `doubles_at` each of its halves.
template <class Lane, class Load>
GATHERFUSE_INLINE batch<Lane> narrowed_halves(const Load& doubles_at, int64_t first) {
    return joined_as<Lane>(doubles_at(first), doubles_at(first + width<Lane> / 2));
}
template <class Lane, class Load>
GATHERFUSE_INLINE batch<Lane> narrowed_halves(const Load& doubles_at, partial_batch at) {
    constexpr int64_t half = width<Lane> / 2;
    const auto low = doubles_at(partial_batch{at.first, std::min(at.count, half)});
    return joined_as<Lane>(low, at.count > half ? doubles_at(partial_batch{at.first + half, at.count - half}) : low);
}

/// A batch of `Lane` from what `others_at` gives for the other floating type.
template <class Lane, class Load, class Position>
GATHERFUSE_INLINE batch<Lane> from_other_float(const Load& others_at, Position j) {
    if constexpr (std::same_as<Lane, float>)
        return narrowed_halves<Lane>(others_at, j);
    else
        return load_widened<Lane>(lanes_of(others_at(as_partial<Lane>(j))).data(), 0);
}

/// Elements `j` onwards as a batch of `Lane`: by SIMD where the reader can, else lane by lane. `j` may be a
/// `partial_batch`.
template <class Lane, class Reader, class Position, class... Picked>
GATHERFUSE_INLINE batch<Lane> load_batch(const Reader& reader, Position j, const Picked&... picked) {
    if constexpr (!Reader::template native<Lane> && is_word_in_float<value_t<Reader>, Lane>)
        return decltype(batch<Lane>::data)(__builtin_convertvector(
            vector_t<value_t<Reader>, batch<Lane>::size>(load_batch<value_t<Reader>>(reader, j, picked...).data),
            vector_t<Lane, batch<Lane>::size>));
    else if constexpr (!Reader::template native<Lane> && is_other_float<value_t<Reader>, Lane> &&
                       Reader::template native<value_t<Reader>> && sizeof...(Picked) == 0)
        return from_other_float<Lane>(
            [&](auto at) GATHERFUSE_INLINE_LAMBDA { return load_batch<value_t<Reader>>(reader, at); }, j);
    else if constexpr (!Reader::template native<Lane>)
        return lane_by_lane<Lane>(j, [&](int64_t k, [[maybe_unused]] size_t lane) GATHERFUSE_INLINE_LAMBDA {
            return convert<Lane>(reader.at(k, picked[lane]...));
        });
    else if constexpr (std::same_as<value_t<Reader>, bool>)
        return ones_where<Lane>(reader.template simd<Lane>(j, picked...));
    else
        return reader.template simd<Lane>(j, picked...);
}

template <class Lane, class Reader, class Position, class... Picked>
GATHERFUSE_INLINE xsimd::batch_bool<Lane> load_mask(const Reader& reader, Position j, const Picked&... picked) {
    if constexpr (Reader::template native<Lane> && std::same_as<value_t<Reader>, bool>)
        return reader.template simd<Lane>(j, picked...);
    else
        return batch<Lane>(0) !=
               lane_by_lane<Lane>(j, [&](int64_t k, [[maybe_unused]] size_t lane) GATHERFUSE_INLINE_LAMBDA {
                   return convert<Lane>(convert<bool>(reader.at(k, picked[lane]...)));
               });
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
