#pragma once

// A kernel is an expression with its shapes gone: a function of numbered variables. The loop counters come
// first; each gather adds a variable for the position it picked, and each reduction one for its counter.
//
// Every kernel node has
//   uses, traits     which variables it may depend on, and what it contains;
//   value(at)        its value at one point;
//   reader(at, run)  a function of the innermost counter and of the picked positions that vary with it,
//                    with everything else worked out already;
//   dense()          whether that reader may be asked for SIMD batches;
//   prefetch(at)     requests for the memory that a later point will read.
//
// A reader has at(j), simd(j) and prefetch(j, count). Readers must end up in registers. So they are plain aggregates,
// and are never declared const, which would stop GCC from taking them apart.

#include <bit>

#include "gatherfuse/core/element.hpp"
#include "gatherfuse/core/simd.hpp"
#include "gatherfuse/core/threads.hpp"
#include "gatherfuse/expr/term.hpp"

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

template <size_t V>
GATHERFUSE_INLINE point<V + 1> with(const point<V>& at, int64_t value) {
    point<V + 1> longer;
    unrolled<V>([&](size_t v) { longer[v] = at[v]; });
    longer[V] = value;
    return longer;
}

namespace has {
inline constexpr unsigned lookup = 1U << 0U;
inline constexpr unsigned row_buffer = 1U << 1U;
inline constexpr unsigned observable = 1U << 2U;
inline constexpr unsigned costly = 1U << 3U;
/// Reads an xtensor expression that may not be safe to share between threads.
inline constexpr unsigned opaque = 1U << 4U;
}  // namespace has

template <class Kernel>
constexpr bool contains(unsigned trait) {
    return (Kernel::traits & trait) != 0;
}

template <class Kernel>
constexpr bool depends_on(variable_set variables) {
    return (Kernel::uses & variables) != 0;
}

/// The longest run that a kernel with a row buffer may be asked for.
inline constexpr int64_t buffered_run = 256;

/// Calls `visit(run)`; in pieces, if a kernel has a row buffer.
template <class... Kernels, class Visit>
GATHERFUSE_INLINE void for_each_piece(interval run, const Visit& visit) {
    if constexpr ((contains<Kernels>(has::row_buffer) || ...))
        for (int64_t j = run.begin; j < run.end; j += buffered_run)
            visit(interval{j, std::min(run.end, j + buffered_run)});
    else
        visit(run);
}

template <class... Kernels>
int threads_for_kernels(int64_t tasks) {
    return (contains<Kernels>(has::opaque) || ...) ? 1 : threads_for(tasks);
}

/// Whether a row of `size` elements that gets `lookups` of them is best fetched whole, beforehand.
constexpr bool worth_fetching_whole(int64_t size, int64_t lookups) { return size <= 8192 && 8 * lookups >= size; }

/// Rows ahead of the current one whose memory is requested.
inline constexpr int64_t prefetch_distance = 12;

/// Which leaves a prefetch is for.
struct wanted {
    /// Variables that jump from one row to the next, so that the hardware cannot follow.
    variable_set jumping = 0;
    /// Variables that hold a looked-up position.
    variable_set picked = 0;
    /// Only indices and per-row values: they must arrive before the rows' addresses can be known.
    bool addresses = false;
    /// The row will be read in no order, so all of it is wanted.
    bool shuffled = false;
};

template <class T>
struct uniform_reader {
    using value_type = T;
    template <class Lane>
    static constexpr bool native = std::same_as<Lane, T>;
    T value;

    template <bool Dense, class... Picked>
    [[nodiscard]] GATHERFUSE_INLINE T at(int64_t /*j*/, Picked... /*picked*/) const {
        return value;
    }
    template <class Lane, class... Picked>
    [[nodiscard]] GATHERFUSE_INLINE batch<Lane> simd(int64_t /*j*/, const Picked&... /*picked*/) const {
        return batch<Lane>(value);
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

/// Elements `j` onwards as a batch of `Lane`: by SIMD where the reader can, else lane by lane.
template <class Lane, class Reader, class... Picked>
GATHERFUSE_INLINE batch<Lane> load_batch(const Reader& reader, int64_t j, const Picked&... picked) {
    if constexpr (!Reader::template native<Lane>)
        return batch_from<Lane>([&](size_t lane) GATHERFUSE_INLINE_LAMBDA {
            return convert<Lane>(reader.template at<true>(j + static_cast<int64_t>(lane), picked[lane]...));
        });
    else if constexpr (std::same_as<value_t<Reader>, bool>)
        return xsimd::select(reader.template simd<Lane>(j, picked...), batch<Lane>(1), batch<Lane>(0));
    else
        return reader.template simd<Lane>(j, picked...);
}

template <class Lane, class Reader, class... Picked>
GATHERFUSE_INLINE xsimd::batch_bool<Lane> load_mask(const Reader& reader, int64_t j, const Picked&... picked) {
    if constexpr (Reader::template native<Lane> && std::same_as<value_t<Reader>, bool>)
        return reader.template simd<Lane>(j, picked...);
    else
        return batch<Lane>(0) != batch_from<Lane>([&](size_t lane) GATHERFUSE_INLINE_LAMBDA {
                   return convert<Lane>(
                       convert<bool>(reader.template at<true>(j + static_cast<int64_t>(lane), picked[lane]...)));
               });
}

/// Tables up to this size stay in the private caches, where prefetching only costs time.
inline constexpr int64_t near_bytes = int64_t{1} << 20;

/// A leaf that has strides, with its type left behind.
struct leaf_entry {
    int64_t* strides;
    variable_set uses;
    const void* data;
};

/// What the choice of a loop needs to know about a kernel.
struct summary {
    /// Roughly how many plain elements' worth of work one value is.
    int64_t work = 1;
    /// Whether it looks things up in a large table.
    bool exceeds_cache = false;
    /// If set, the leaves are listed here, and it is left past the last one.
    leaf_entry* leaves = nullptr;
};

template <class Kernel>
inline constexpr size_t leaf_count = [] {
    if constexpr (requires { Kernel::children; })
        return []<class... Children>(hana::basic_tuple<Children...>*) {
            return (size_t{} + ... + leaf_count<Children>);
        }(static_cast<decltype(Kernel::children)*>(nullptr));
    else
        return size_t{1};
}();

/// The one walk that every loop needs. Others work on its results, and so are not compiled again for each kernel.
struct surveyor {
    summary* found;

    template <class... Kernels>
    GATHERFUSE_INLINE void operator()(Kernels&... kernels) const {
        (add(kernels), ...);
    }

    template <class Kernel>
    GATHERFUSE_INLINE void add(Kernel& kernel) const {
        if constexpr (requires { kernel.work; }) found->work = std::max(found->work, kernel.work);
        if constexpr (requires { kernel.table_bytes; })
            found->exceeds_cache = found->exceeds_cache || kernel.table_bytes > near_bytes;
        if constexpr (requires { kernel.children; }) {
            if constexpr (contains<Kernel>(has::costly)) found->work = std::max<int64_t>(found->work, 4);
            hana::unpack(kernel.children, *this);
        } else if constexpr (requires { kernel.strides; }) {
            if (found->leaves == nullptr) return;
            *found->leaves = {kernel.strides.data(), Kernel::uses, nullptr};
            if constexpr (requires { kernel.data; }) found->leaves->data = kernel.data;
            ++found->leaves;
        }
    }
};

}  // namespace gf::inline GATHERFUSE_BUILD::detail
