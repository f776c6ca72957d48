#pragma once

// Once the runtime has turned into strides the `arange`s of an index such as `arange(n) + offsets`, only the start of
// each window is looked up. The kernel's bytes can then be read as those of another, whose type says so.

#include "gatherfuse/kernel/retyped.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// A start is worked out by itself, so its functions need no batches.
template <class Index>
struct window_start : Index {
    static constexpr unsigned traits = Index::traits & ~has::strips_only;
};

/// That other kernel. What it picks may step along any of the `Counters`, and the `arange`s of its indices along none.
template <variable_set Counters, bool IsIndex>
struct with_starts;
template <class Kernel, variable_set Counters, bool IsIndex = false>
using with_starts_t = retyped_t<Kernel, with_starts<Counters, IsIndex>>;

template <class T, size_t V, variable_set Uses, variable_set Counters, bool IsIndex>
struct retyped<load_kernel<T, V, Uses>, with_starts<Counters, IsIndex>> {
    using type = load_kernel<T, V, (Uses > Counters ? Uses | Counters : Uses)>;
};
template <size_t V, variable_set Uses, variable_set Counters, bool IsIndex>
struct retyped<affine_kernel<V, Uses>, with_starts<Counters, IsIndex>> {
    using type = affine_kernel<V, IsIndex ? Uses & ~Counters : Uses | Counters>;
};
template <size_t Slot, class Bounds, class Index, class Body, variable_set Counters, bool IsIndex>
struct retyped<pick_kernel<Slot, Bounds, Index, Body>, with_starts<Counters, IsIndex>> {
    using type = pick_kernel<Slot, Bounds, window_start<with_starts_t<Index, Counters, true>>,
                             with_starts_t<Body, Counters, IsIndex>>;
};

}  // namespace gf::inline GATHERFUSE_BUILD::detail
