#pragma once

#include <memory>

#include "gatherfuse/core/element.hpp"
#include "gatherfuse/core/grouping.hpp"
#include "gatherfuse/core/strided.hpp"
#include "gatherfuse/core/xtensor.hpp"
#include "gatherfuse/expr/plan_data.hpp"
#include "gatherfuse/expr/term.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// Elements in memory. `T` is const unless the node is a view that may be written through.
template <class T, size_t N, bool Columns = false>
struct storage_op : op_base<std::remove_const_t<T>, N> {
    /// As a destination, it is best written down its first dimension.
    static constexpr bool by_columns = Columns;
    strided<T, N> tensor;

    [[nodiscard]] extents<N> shape() const { return tensor.shape; }
};

template <class T, size_t N>
GATHERFUSE_INLINE term<storage_op<const T, N>> make_storage(const strided<T, N>& tensor) {
    return {{{}, tensor.as_const()}, {}, tensor.shape};
}

/// One value everywhere.
template <class T, size_t N>
struct fill_op : op_base<T, N> {
    T value;
    extents<N> extent;

    [[nodiscard]] extents<N> shape() const { return extent; }
};

template <class T, size_t N = 0>
GATHERFUSE_INLINE term<fill_op<T, N>> make_fill(T value, const extents<N>& shape = {}) {
    return {{{}, value, shape}, {}, shape};
}

/// The dot product of each position with `steps`.
template <size_t N>
struct iota_op : op_base<int64_t, N> {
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
    if (!filler.is_integer) return convert<T>(filler.number);
    return filler.negative < 0 ? fitted<T>("fill", filler.negative) : fitted<T>("fill", filler.positive);
}

template <size_t N>
groups<int64_t> groups_of(const plan_data<N>& plan) {
    return {plan.offsets.data(), plan.sorted ? nullptr : plan.order.data(), plan.size};
}

template <size_t N>
struct plan_op : op_base<int64_t, N> {
    std::shared_ptr<const plan_data<N>> plan;

    [[nodiscard]] extents<N> shape() const { return plan->shape; }
};

template <class Node>
inline constexpr bool is_plan = false;
template <size_t N>
inline constexpr bool is_plan<term<plan_op<N>>> = true;

template <class Index>
GATHERFUSE_INLINE void require_plan_size(const char* operation, const Index& index, size_t dim, int64_t size) {
    if constexpr (is_plan<Index>)
        if (index.op.plan->size != size)
            fail(operation, "the plan was built for size ", index.op.plan->size, ", but dimension ", dim, " has size ",
                 size);
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
