#pragma once

// Shape functions that need neither a copy nor a division for each element.

#include "gatherfuse/expr/indexing.hpp"
#include "gatherfuse/expr/markers.hpp"
#include "gatherfuse/expr/reindex.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// A node that gives each element of its child at most once.
template <class Node>
concept rearranges =
    node_of<Node, kind::reshape> || marked_as<Node, named_mark> ||
    (node_of<Node, kind::reindex> && !requires { requires decltype(Node::op_type::rule)::broadcasts; });

/// The leaf under a chain of such nodes.
template <class Node>
constexpr auto& rearranged_leaf(Node& node) {
    if constexpr (rearranges<std::remove_const_t<Node>>)
        return rearranged_leaf(child<0>(node));
    else
        return node;
}

template <class Node>
using rearranged_t = std::remove_cvref_t<decltype(rearranged_leaf(std::declval<Node&>()))>;

/// The elements that a shape `rule` takes of a tensor.
template <class Rule, class T, size_t N>
auto reindexed(const Rule& rule, const strided<T, N>& tensor) {
    const auto shape = rule.shape(tensor.shape);
    strided<T, std::tuple_size_v<decltype(shape)>> result{tensor.data, shape, {}};
    for (size_t d = 0; d != N && size_of(shape) > 0; ++d) {
        const link step = rule.link_of(d, tensor.shape[d]);
        result.data += step.offset * tensor.strides[d];
        if (step.dim < result.rank) result.strides[step.dim] += step.scale * tensor.strides[d];
    }
    return result;
}

/// Shape functions of the user's memory, which strides express without a step.
template <class Node>
inline constexpr bool is_strided_operand = false;
template <class T, size_t N>
inline constexpr bool is_strided_operand<term<memory_op<T, N>>> = true;
template <class Rule, class T, size_t N, class Child>
inline constexpr bool is_strided_operand<term<reindex_op<Rule, T, N>, Child>> =
    rearranges<term<reindex_op<Rule, T, N>, Child>> && is_strided_operand<Child>;

template <class Node>
auto strides_of_operand(const Node& node) {
    if constexpr (node_of<Node, kind::memory>)
        return node.op.tensor;
    else
        return reindexed(node.op.rule, strides_of_operand(child<0>(node)));
}

/// A gather of whole rows of the user's memory, which drops none.
template <class Node>
concept picks_whole_rows =
    node_of<Node, kind::gather> && is_strided_operand<child_t<0, Node>> && !is_plan<child_t<1, Node>> &&
    decltype(Node::op_type::addressing)::slices && !decltype(Node::op_type::addressing)::bounds_type::drops &&
    decltype(Node::op_type::addressing)::axis_type::last + 1 < child_t<0, Node>::rank;

/// Such a gather's input as a table of rows that are `width` long, if it divides into those and they are worth a lookup
/// each. A reshape to that width is then a gather from the table, by a reshape of `row_numbers`.
template <picks_whole_rows Node>
std::optional<strided<const value_t<Node>, 2>> table_of_rows(const Node& gather, int64_t width) {
    const auto input = strides_of_operand(child<0>(gather));
    if (width * int64_t{sizeof(value_t<Node>)} < tuning::narrowest_reshaped_row_bytes || size_of(gather.shape) == 0 ||
        size_of(input.shape) == 0 || input.shape.back() % width != 0)
        return std::nullopt;
    return reshaped(input, extents<2>{size_of(input.shape) / width, width});
}

/// Which rows of that table the gather picks.
template <picks_whole_rows Node>
auto row_numbers(const Node& gather, int64_t width) {
    auto shape = child<0>(gather).shape;
    shape.back() /= width;
    return make_gather(gather.op.addressing, make_iota(shape), child<1>(gather));
}

/// A choice between such a gather and a stored copy. Both are worth a fused loop.
template <class Node>
concept reshaped_rows_choice = node_of<Node, kind::choice> && picks_whole_rows<child_t<0, Node>>;

}  // namespace gf::inline GATHERFUSE_BUILD::detail
