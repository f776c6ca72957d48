#pragma once

// Once the runtime has turned into strides all the picks that `may_be_view`, a kernel's bytes can be read as those of
// another, which does not look those up. That one's fused loops then serve shifts and windows as they do slices.

#include "gatherfuse/kernel/retyped.hpp"
#include "gatherfuse/kernel/walk.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// A `pick_kernel` whose position is in the strides of its body's leaves. Its members must be the same.
template <size_t Slot, class Bounds, class Index, class Body, bool MayBeView>
struct view_kernel {
    using value_type = value_t<Body>;
    static constexpr variable_set uses = Body::uses & ~bit(Slot);
    /// No fused loop is compiled for a gather that stays one, and is nested with another or has windows.
    static constexpr unsigned traits =
        Body::traits | (MayBeView && !contains<Body>(has::lookup) ? 0U : has::strips_only);
    static constexpr size_t nodes = Body::nodes;
    static constexpr size_t leaves = Body::leaves;
    Bounds bounds;
    int64_t size;
    value_type filler;
    Index index;
    Body body;

    [[nodiscard]] GATHERFUSE_INLINE value_type value(const point<Slot>& at) const { return body.value(with(at, 0)); }

    template <size_t Inner, variable_set Varying>
    [[nodiscard]] GATHERFUSE_INLINE auto reader(const point<Slot>& at, interval run) const {
        return read<Inner, Varying>(body, with(at, 0), run);
    }
    template <size_t Inner, variable_set Varying>
    [[nodiscard]] GATHERFUSE_INLINE bool dense() const {
        return is_dense<Inner, Varying>(body);
    }
    template <size_t Inner, prefetch_request Request>
    void prefetch(const point<Slot>& /*at*/, interval /*run*/) const {}
};

template <size_t Slot, class Bounds, class Index, class Body, bool MayBeView, size_t Inner>
inline constexpr int leaves_along<view_kernel<Slot, Bounds, Index, Body, MayBeView>, Inner> = leaves_along<Body, Inner>;

/// That other kernel. Each of its leaves may step along any of the `Counters`, but for those of a gather that stays
/// one, and for those that follow only a reduction's `Terms`, as the weights of a filter do.
template <variable_set Counters, variable_set Terms>
struct with_views;
template <class Kernel, variable_set Counters, variable_set Terms = 0>
using with_views_t = retyped_t<Kernel, with_views<Counters, Terms>>;

template <class T, size_t V, variable_set Uses, variable_set Counters, variable_set Terms>
struct retyped<load_kernel<T, V, Uses>, with_views<Counters, Terms>> {
    using type = load_kernel<T, V, (Uses & ~Terms) == 0 ? Uses : Counters>;
};
template <size_t V, variable_set Uses, variable_set Counters, variable_set Terms>
struct retyped<affine_kernel<V, Uses>, with_views<Counters, Terms>> {
    using type = affine_kernel<V, Counters>;
};
template <size_t Slot, class Bounds, class Index, class Body, variable_set Counters, variable_set Terms>
    requires(pick_kernel<Slot, Bounds, Index, Body>::may_be_view || contains<Index>(has::affine | has::lookup) ||
             contains<Body>(has::lookup))
struct retyped<pick_kernel<Slot, Bounds, Index, Body>, with_views<Counters, Terms>> {
    using type = view_kernel<Slot, Bounds, Index, with_views_t<Body, Counters, Terms>,
                             pick_kernel<Slot, Bounds, Index, Body>::may_be_view>;
    static_assert(sizeof(type) == sizeof(pick_kernel<Slot, Bounds, Index, Body>));
};

}  // namespace gf::inline GATHERFUSE_BUILD::detail
