#pragma once

#include "gatherfuse/core/element.hpp"
#include "gatherfuse/core/shared.hpp"
#include "gatherfuse/core/strided.hpp"
#include "gatherfuse/core/xtensor.hpp"
#include "gatherfuse/expr/plan_data.hpp"
#include "gatherfuse/expr/term.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// A `gf::view`. `T` is const unless it may be written through.
template <class T, size_t N, bool Columns = false>
struct view_op : op_base<kind::view, std::remove_const_t<T>, N> {
    /// As a destination, it is best written down its first dimension.
    static constexpr bool by_columns = Columns;
    strided<T, N> tensor;

    [[nodiscard]] extents<N> shape() const { return tensor.shape; }
};

struct planned_value;

/// Whose elements a memory leaf reads.
enum class owner : std::uint8_t {
    /// The user's: a container, an adaptor or a view.
    user,
    /// The plan's, which may have no address until the plan runs.
    plan,
    /// The plan's, and a gradient flows into them...
    gradient,
    /// ...as a list of entries.
    sparse_gradient
};

/// Elements in memory: what binding makes of every operand that has them, and planning of every node that it stores.
template <class T, size_t N, owner Owner = owner::user>
struct memory_op : op_base<kind::memory, T, N> {
    static constexpr owner owned_by = Owner;
    strided<const T, N> tensor;
    planned_value* value;

    [[nodiscard]] extents<N> shape() const { return tensor.shape; }
};

template <owner Owner = owner::user, class T, size_t N>
inline term<memory_op<std::remove_const_t<T>, N, Owner>> make_memory(const strided<T, N>& tensor,
                                                                     planned_value* value = nullptr) {
    return {{{}, tensor.as_const(), value}, {}, tensor.shape};
}

template <class Node>
concept planned_leaf = node_of<Node, kind::memory> && Node::op_type::owned_by != owner::user;

/// One value everywhere.
template <class T, size_t N>
struct fill_op : op_base<kind::generated, T, N> {
    T value;
    extents<N> extent;

    [[nodiscard]] extents<N> shape() const { return extent; }
};

template <class T, size_t N = 0>
inline term<fill_op<T, N>> make_fill(T value, const extents<N>& shape = {}) {
    return {{{}, value, shape}, {}, shape};
}

/// The dot product of each position with `steps`.
template <size_t N>
struct iota_op : op_base<kind::generated, int64_t, N> {
    extents<N> extent;
    extents<N> steps;

    [[nodiscard]] extents<N> shape() const { return extent; }
};

/// Each position's number in row-major order.
template <size_t N>
term<iota_op<N>> make_iota(const extents<N>& shape) {
    return make_term(iota_op<N>{{}, shape, row_major_strides(shape)});
}

/// Each position's coordinate along `dim`.
template <size_t N>
term<iota_op<N>> make_coordinate(const extents<N>& shape, size_t dim) {
    extents<N> steps{};
    steps[dim] = 1;
    return make_term(iota_op<N>{{}, shape, steps});
}

using shared_detail::any_filler;
using shared_detail::plan_data;

template <class Bounds>
any_filler filler_of(const Bounds& bounds) {
    any_filler filler{bounds.template filler<std::complex<long double>>()};
    if constexpr (requires { requires integer<decltype(bounds.value)>; }) {
        filler.is_integer = true;
        filler.negative = std::min<int64_t>(saturate<int64_t>(bounds.value), 0);
        filler.positive = saturate<uint64_t>(bounds.value);
    }
    return filler;
}

template <class T>
T filler_as(const any_filler& filler) {
    if constexpr (scalar<T>) {
        if (!filler.is_integer) return convert<T>(filler.number);
        return filler.negative < 0 ? fitted<T>("fill", filler.negative) : fitted<T>("fill", filler.positive);
    } else {
        return T{};
    }
}

/// A user's tree shares the plan. A bound one only points to it, and so can be copied as plain bytes.
template <size_t N, class Pointer = shared_detail::shared<const plan_data<N>>>
struct plan_op : op_base<kind::plan, int64_t, N> {
    Pointer plan;
    /// It is lowered for a loop that fetches the keys itself, if it needs them.
    bool without_keys = false;

    [[nodiscard]] extents<N> shape() const { return plan->shape; }
};

template <class Node>
concept is_plan = node_of<Node, kind::plan>;

template <is_plan Node>
inline auto borrowed_plan(const Node& node) {
    return term<plan_op<Node::rank, const plan_data<Node::rank>*>>{{{}, &*node.op.plan}, {}, node.shape};
}

[[GATHERFUSE_FAILS]] inline void fail_plan_size(const char* operation, int64_t planned, size_t dim, int64_t size) {
    fail(operation, "the plan was built for size ", planned, ", but dimension ", dim, " has size ", size);
}

template <class Index>
inline void require_plan_size(const char* operation, const Index& index, size_t dim, int64_t size) {
    if constexpr (is_plan<Index>)
        if (index.op.plan->size != size) fail_plan_size(operation, index.op.plan->size, dim, size);
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
