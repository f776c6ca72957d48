#pragma once

// Types may leave open what sizes then settle. A slice index along a run-time dimension might vary within a row, which
// rules out moving whole rows; and a reshape may or may not keep the rows that a gather picks. This pass gives the tree
// in which the types say that the rows are whole, for use when that turns out to be so.

#include "gatherfuse/rewrite/reshapes.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

template <class Op>
concept open_slice_op =
    (Op::node_kind == kind::gather || Op::node_kind == kind::scatter) && decltype(Op::addressing)::slices &&
    decltype(Op::addressing)::axis_type::first != decltype(Op::addressing)::axis_type::last;

template <class Node>
inline constexpr bool can_narrow = false;
template <class Op, class... Children>
inline constexpr bool can_narrow<term<Op, Children...>> =
    open_slice_op<Op> || reshaped_rows_choice<term<Op, Children...>> || (can_narrow<Children> || ...);

template <class Node>
bool keeps_rows_whole(const Node& node) {
    bool keeps = true;
    if constexpr (open_slice_op<typename Node::op_type>)
        keeps = node.op.addressing.axis() != node.op.addressing.axis.last;
    if constexpr (reshaped_rows_choice<Node>) keeps = !node.op.takes_second;
    hana::for_each(node.children, [&](const auto& below) { keeps = keeps && keeps_rows_whole(below); });
    return keeps;
}

template <size_t First, size_t Last, class Bounds>
addressing<by_slice, axis<First, Last - 1>, Bounds> narrowed(
    const addressing<by_slice, axis<First, Last>, Bounds>& how) {
    return {how.name, {how.axis()}, how.bounds, how.named_dim};
}

template <class Node>
auto narrow(const Node& node) {
    if constexpr (!can_narrow<Node>)
        return node;
    else if constexpr (reshaped_rows_choice<Node>)
        return child<0>(node);
    else if constexpr (!open_slice_op<typename Node::op_type>)
        return rebuild(node.op, node.children, [](const auto& below) { return narrow(below); });
    else if constexpr (node_of<Node, kind::scatter>)
        return make_scatter(narrowed(node.op.addressing), node.op.reduction, narrow(child<0>(node)),
                            narrow(child<1>(node)), narrow(child<2>(node)), node.op.flags, node.op.id);
    else
        return make_gather(narrowed(node.op.addressing), narrow(child<0>(node)), narrow(child<1>(node)));
}

/// Calls `use` with the narrowed tree if that is valid, else with `node`.
template <class Node, class Use>
inline auto with_narrowed(const Node& node, const Use& use) {
    if constexpr (can_narrow<Node>)
        if (keeps_rows_whole(node)) return use(narrow(node));
    return use(node);
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
