#pragma once

// A scatter that reduces into 16-bit floats is done in `float`, and rounded once.

#include "gatherfuse/core/combiners.hpp"
#include "gatherfuse/expr/indexing.hpp"
#include "gatherfuse/expr/map.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

template <class Node, class Reduction = decltype(Node::op_type::reduction)>
concept reduces_into_halves = half_precision<value_t<Node>> && std::derived_from<Reduction, builtin_reduction>;

/// The scatter into `start`, which has `self`'s values as `float` wherever the index reaches.
template <node_of<kind::scatter> Node, class Start>
auto scattered_in_float(const Node& node, const Start& start) {
    return make_scatter(node.op.addressing, node.op.reduction, start, child<1>(node), converted<float>(child<2>(node)),
                        node.op.flags);
}

/// `to`, with the elements of `from` that the index reaches. Nothing else of either is touched.
template <node_of<kind::scatter> Node, class To, class From>
auto with_reached(const Node& node, const To& to, const From& from) {
    return make_scatter(node.op.addressing, overwrite{}, to, child<1>(node),
                        converted<value_t<To>>(make_gather(node.op.addressing, from, child<1>(node))));
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
