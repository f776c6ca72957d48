#pragma once

// Once the runtime has turned into strides the `arange`s of an index such as `arange(n) + offsets`, only the start of
// each window is looked up. The kernel's bytes can then be read as those of another, whose type says so.

#include "gatherfuse/kernel/apply.hpp"
#include "gatherfuse/kernel/pick.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// A start is worked out by itself, so its functions need no batches.
template <class Index>
struct window_start : Index {
    static constexpr unsigned traits = Index::traits & ~has::strips_only;
};

/// That other kernel. What it picks may step along any of the `Counters`, and the `arange`s of its indices along none.
template <class Kernel, variable_set Counters, bool IsIndex = false>
struct with_starts {
    using type = Kernel;
};
template <class Kernel, variable_set Counters, bool IsIndex = false>
using with_starts_t = typename with_starts<Kernel, Counters, IsIndex>::type;

template <class T, size_t V, variable_set Uses, variable_set Counters, bool IsIndex>
struct with_starts<load_kernel<T, V, Uses>, Counters, IsIndex> {
    using type = load_kernel<T, V, (Uses > Counters ? Uses | Counters : Uses)>;
};
template <size_t V, variable_set Uses, variable_set Counters, bool IsIndex>
struct with_starts<affine_kernel<V, Uses>, Counters, IsIndex> {
    using type = affine_kernel<V, IsIndex ? Uses & ~Counters : Uses | Counters>;
};
template <class Function, class T, class Positions, class... Children, variable_set Counters, bool IsIndex>
struct with_starts<apply_kernel<Function, T, Positions, Children...>, Counters, IsIndex> {
    using type = apply_kernel<Function, T, Positions, with_starts_t<Children, Counters, IsIndex>...>;
};
template <class First, class Second, variable_set Counters, bool IsIndex>
struct with_starts<either_kernel<First, Second>, Counters, IsIndex> {
    using type = either_kernel<First, with_starts_t<Second, Counters, IsIndex>>;
};
template <size_t Slot, class Bounds, class Index, class Body, variable_set Counters, bool IsIndex>
struct with_starts<pick_kernel<Slot, Bounds, Index, Body>, Counters, IsIndex> {
    using type = pick_kernel<Slot, Bounds, window_start<with_starts_t<Index, Counters, true>>,
                             with_starts_t<Body, Counters, IsIndex>>;
};

}  // namespace gf::inline GATHERFUSE_BUILD::detail
