#pragma once

// Which parts of a tree depend on the arguments being differentiated, and whether those parts have derivatives.

#include "gatherfuse/autodiff/slopes.hpp"
#include "gatherfuse/expr/handle.hpp"
#include "gatherfuse/rewrite/bind.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

template <class Node>
inline constexpr dependence dependence_of{};

/// Whether a gradient flows through a node. None flows through integers, `bool` or `stop_gradient`.
template <class Node>
inline constexpr bool varies = dependence_of<Node>.varies;

/// The bits that say how many dimensions the lookups of a `sparse_grad` argument list.
constexpr unsigned listed_shift(unsigned sparse_argument) { return 4 * ((sparse_argument - 1) % 16); }

/// The dependence of a node that computes from both.
constexpr dependence operator|(const dependence& a, const dependence& b) {
    dependence both{a.varies || b.varies, a.lacks_derivative || b.lacks_derivative,
                    a.misuses_sparse || b.misuses_sparse || a.sparse_argument != 0 || b.sparse_argument != 0};
    for (uint64_t mask = 15; mask != 0; mask <<= 4U)
        both.listed_dimensions |= std::max(a.listed_dimensions & mask, b.listed_dimensions & mask);
    return both;
}

/// The leading dimensions that a gather's lookups list. It is dense in the rest.
template <class Addressing, size_t N>
inline constexpr size_t listed_by = Addressing::slices ? Addressing::axis_type::last + 1 : N;

template <class Node>
constexpr bool has_own_derivative() {
    using Op = typename Node::op_type;
    if constexpr (node_of<Node, kind::map>)
        return has_derivative<decltype(Op::function)>;
    else if constexpr (node_of<Node, kind::reduce, kind::total>)
        return reducer_has_derivative<typename Op::reducer>;
    else if constexpr (node_of<Node, kind::scatter>)
        return combiner_has_derivative<decltype(Op::reduction)>;
    else if constexpr (node_of<Node, kind::whole>)
        return Op::has_derivative;
    else
        return node_of<Node, kind::reindex, kind::reshape, kind::gather, kind::marker, kind::choice>;
}

template <class T>
struct variable_test : deep_search<T>, std::false_type {};
template <class T>
    requires is_gatherfuse_expression<std::remove_cvref_t<T>>
struct variable_test<T> : deep_search<void>,
                          std::bool_constant<varies<std::remove_cvref_t<decltype(std::declval<T>().tree())>>> {};

template <class Node>
constexpr dependence leaf_dependence() {
    using Op = typename Node::op_type;
    if constexpr (node_of<Node, kind::handle>) {
        return Op::depends;
    } else if constexpr (node_of<Node, kind::memory>) {
        return {Op::owned_by == owner::gradient || Op::owned_by == owner::sparse_gradient};
    } else if constexpr (node_of<Node, kind::nested>) {
        return dependence{} | dependence_of<typename Op::tree_type>;
    } else if constexpr (node_of<Node, kind::opaque>) {
        constexpr bool reads_variable =
            any_part<variable_test, typename Op::source_type> && !std::integral<value_t<Node>>;
        return {reads_variable, reads_variable};
    } else if constexpr (requires {
                             requires node_of<Node, kind::operand> && reads_gatherfuse<held_t<decltype(Op::held)>>;
                         }) {
        return dependence_of<decltype(opened(std::declval<const Node&>()))>;
    } else {
        return {};
    }
}

template <class Op, class... Children>
constexpr dependence inner_dependence() {
    using Node = term<Op, Children...>;
    constexpr dependence below = (dependence{} | ... | dependence_of<Children>);
    if constexpr (!below.varies || std::integral<value_t<Node>> || marked_as<Node, constant_mark>) {
        return {false, false, below.misuses_sparse && !node_of<Node, kind::gather>};
    } else if constexpr (node_of<Node, kind::composite>) {
        return dependence_of<decltype(std::declval<const Op&>().recipe(
            node_id{}, term<handle_op<value_t<Children>, Children::rank, dependence_of<Children>>>{}...))>;
    } else if constexpr (constexpr unsigned argument = dependence_of<child_t<0, Node>>.sparse_argument;
                         node_of<Node, kind::gather> && argument != 0) {
        constexpr uint64_t listed = listed_by<decltype(Op::addressing), child_t<0, Node>::rank> - 1;
        return dependence{true, false, false, 0, listed << listed_shift(argument)} | dependence_of<child_t<1, Node>>;
    } else {
        return below | dependence{false, !has_own_derivative<Node>()};
    }
}

template <class Op>
inline constexpr dependence dependence_of<term<Op>> = leaf_dependence<term<Op>>();
template <class Op, class First, class... Rest>
inline constexpr dependence dependence_of<term<Op, First, Rest...>> = inner_dependence<Op, First, Rest...>();

}  // namespace gf::inline GATHERFUSE_BUILD::detail
