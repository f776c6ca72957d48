#pragma once

// The two nodes that only derivatives need.

#include "gatherfuse/eval/evaluate.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// The kernel of a node that will not be run: nothing under it is evaluated.
template <class Node, class Scope>
auto lower_unused(const Node& node, const Scope& where) {
    workspace silent([](void* /*context*/, const step& /*next*/) {}, nullptr);
    return lower(node, where, silent);
}

/// The first child or the second, by a flag that the types do not carry.
template <class T, size_t N>
struct switch_op : op_base<T, N> {
    bool takes_second;

    template <class First, class Second>
    [[nodiscard]] extents<N> shape(const First& first, const Second& /*second*/) const {
        return first.shape;
    }
};

template <class First, class Second>
auto make_switch(bool takes_second, const First& first, const Second& second) {
    return make_term(switch_op<value_t<First>, First::rank>{{}, takes_second}, first, second);
}

template <class T, size_t N, class First, class Second, class Scope>
auto lower(const term<switch_op<T, N>, First, Second>& node, const Scope& where, workspace& space) {
    const bool second = node.op.takes_second;
    return make_either(second, second ? lower_unused(child<0>(node), where) : lower(child<0>(node), where, space),
                       second ? lower(child<1>(node), where, space) : lower_unused(child<1>(node), where));
}

/// The adjoint of a shape function: each element of the child is added where `rule` would have read it from.
template <class Rule, class T, size_t N>
struct spread_op : op_base<T, N> {
    static constexpr const char* name = "gradient";
    static constexpr const char* why_stored = "it is padded or summed to its argument's shape";
    Rule rule;
    extents<N> extent;
    node_id id;

    template <class Child>
    [[nodiscard]] extents<N> shape(const Child& /*source*/) const {
        return extent;
    }

    template <class Child>
    void fill(const strided<T, N>& destination, workspace& space, const Child& source) const {
        constexpr size_t V = counters<Child::rank>;
        evaluate_into<order::rows>(destination, make_fill(T{}, extent), space);
        if (space.rehearsing() || size_of(source.shape) == 0) return;
        const auto where = loop_scope<order::rows>(source.shape);
        const auto offsets = ramp_in(follow(where, rule, extent), destination.strides);
        const target<T, V> out{destination.data + offsets.origin, offsets.strides};
        const auto kernel = lower(source, where, space);
        naming_bad_index(source, space, [&] {
            for_each_row<std::remove_const_t<decltype(kernel)>>(
                whole(loop_extents<order::rows>(source.shape)), [&](const point<V>& at, interval run) {
                    update_row(reduce::sum, out.row(at) + run.begin * out.step(), out.step(),
                               read<V - 1>(kernel, at, run), run, false);
                });
        });
    }
};

/// `cotangent` has the shape that `rule` gives a tensor of shape `shape`. Where that is `shape` again, it stays fused.
template <class Rule, size_t N, class Cotangent>
auto make_spread(const Rule& rule, const extents<N>& shape, const Cotangent& cotangent) {
    const auto spread = make_term(spread_op<Rule, value_t<Cotangent>, N>{{}, rule, shape, fresh_id()}, cotangent);
    if constexpr (Cotangent::rank == N)
        return make_switch(same(shape, cotangent.shape), spread, cotangent);
    else
        return spread;
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
