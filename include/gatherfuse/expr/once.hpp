#pragma once

// A function that reads its operand several times must see one value for each element. Elementwise work repeats
// exactly, but a fused reduction may add in another order in another loop. Such operands are computed once and stored.

#include "gatherfuse/expr/map.hpp"
#include "gatherfuse/expr/reduce.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

template <class T, size_t N>
struct once_op : op_base<T, N> {
    static constexpr const char* name = "operand";
    static constexpr const char* why_stored = "it is read several times, and each reading must see the same value";
    node_id id;

    template <class Child>
    [[nodiscard]] extents<N> shape(const Child& source) const {
        return source.shape;
    }
};

template <class Node>
inline constexpr bool is_once = false;
template <class T, size_t N, class Child>
inline constexpr bool is_once<term<once_op<T, N>, Child>> = true;

/// Whether reading a node runs a reduction along a dimension. A node with an id is stored anyway, or is that reduction.
template <class Node>
inline constexpr bool folds = false;
template <class Op, class... Children>
inline constexpr bool folds<term<Op, Children...>> = !requires(Op op) { op.id; } && (folds<Children> || ...);
template <class Reducer, class Axis, size_t N, class Child>
inline constexpr bool folds<term<reduce_op<Reducer, Axis, N>, Child>> = true;

/// Whether reading a node computes floating values, and does not only move stored ones.
template <class Node>
inline constexpr bool computes = false;
template <class Op, class... Children>
inline constexpr bool computes<term<Op, Children...>> = !requires(Op op) { op.id; } && (computes<Children> || ...);
template <class Function, class T, size_t N, class... Children>
inline constexpr bool computes<term<map_op<Function, T, N>, Children...>> = !std::integral<T>;

template <bool Stored, class Node>
auto once_if(Node node, node_id id = fresh_id()) {
    if constexpr (Stored)
        return make_term(once_op<value_t<Node>, Node::rank>{{}, id}, std::move(node));
    else
        return node;
}

/// `node`, for a function that reads it several times.
template <class Node>
auto repeatable(Node node, node_id id = fresh_id()) {
    return once_if<folds<Node>>(std::move(node), id);
}

/// `node`, for a function that compares its elements with an extreme of them. That is never left to arithmetic.
template <class Node>
auto comparable(Node node) {
    return once_if < folds<Node> || computes < Node >> (std::move(node));
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
