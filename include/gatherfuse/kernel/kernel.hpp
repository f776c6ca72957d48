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

#include <bit>

#include "gatherfuse/core/element.hpp"
#include "gatherfuse/core/simd.hpp"
#include "gatherfuse/core/threads.hpp"
#include "gatherfuse/expr/term.hpp"

namespace gf::detail {

using variable_set = uint64_t;

inline constexpr size_t max_variables = 63;
/// As `Inner`: one point, not a row.
inline constexpr size_t no_variable = max_variables;

constexpr variable_set bit(size_t variable) { return variable_set{1} << variable; }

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

/// Rows ahead of the current one whose memory is requested.
inline constexpr int64_t prefetch_distance = 8;

/// Which leaves a prefetch is for.
struct wanted {
    /// Variables that jump from one row to the next, so that the hardware cannot follow.
    variable_set jumping = 0;
    /// Variables that hold a looked-up position.
    variable_set picked = 0;
    /// Only indices and per-row values: they must arrive before the rows' addresses can be known.
    bool addresses = false;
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
};

/// The reader of `kernel` for `run` of variable `Inner`. `Varying` is `Inner` and the picked positions that change with it.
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
                   return convert<Lane>(convert<bool>(reader.template at<true>(j + static_cast<int64_t>(lane), picked[lane]...)));
               });
}

/// Calls `visit` on every node, parents first.
template <class Kernel, class Visit>
GATHERFUSE_INLINE void visit_nodes(Kernel& kernel, const Visit& visit) {
    visit(kernel);
    if constexpr (requires { kernel.children; })
        hana::for_each(kernel.children, [&](auto& below) { visit_nodes(below, visit); });
}

/// Calls `visit` on every node that has strides.
template <class Kernel, class Visit>
GATHERFUSE_INLINE void visit_leaves(Kernel& kernel, const Visit& visit) {
    visit_nodes(kernel, [&](auto& node) {
        if constexpr (requires { node.strides; }) visit(node);
    });
}

/// Roughly how many plain elements' worth of work one value is.
template <class Kernel>
GATHERFUSE_INLINE int64_t work_of(const Kernel& kernel) {
    int64_t work = contains<Kernel>(has::costly) ? 4 : 1;
    visit_nodes(kernel, [&](const auto& node) {
        if constexpr (requires { node.work; }) work = std::max(work, node.work);
    });
    return work;
}

/// Tables up to this size stay in the private caches, where prefetching only costs time.
inline constexpr int64_t near_bytes = int64_t{1} << 20;

template <class Kernel>
GATHERFUSE_INLINE bool looks_far(const Kernel& kernel) {
    bool far = false;
    visit_nodes(kernel, [&](const auto& node) {
        if constexpr (requires { node.table_bytes; }) far = far || node.table_bytes > near_bytes;
    });
    return far;
}

}  // namespace gf::detail
