#pragma once

// Nodes that equal one of their children.

#include "gatherfuse/expr/term.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// No gradient flows into the child.
struct constant_mark {};

/// The child has a name, so it may be used again. All its uses have this id.
struct named_mark {
    node_id id;
};

template <class Mark, class T, size_t N>
struct marker_op : op_base<kind::marker, T, N> {
    [[no_unique_address]] Mark mark;

    template <class Child>
    [[nodiscard]] extents<N> shape(const Child& source) const {
        return source.shape;
    }
};

template <class Mark, class Child>
inline auto make_marker(Child&& source, Mark mark = {}) {
    return checked_term(marker_op<Mark, value_t<node_t<Child>>, node_t<Child>::rank>{{}, mark},
                        std::forward<Child>(source));
}

template <class Mark, class T, size_t N, class Child>
inline constexpr extents<N> fixed_shape<term<marker_op<Mark, T, N>, Child>> = fixed_shape<Child>;

template <class Node, class Mark>
concept marked_as = node_of<Node, kind::marker> && std::same_as<decltype(Node::op_type::mark), Mark>;

/// Whether reading a node does arithmetic, and does not only move values that are stored.
template <class Node>
inline constexpr bool computes = false;
template <class Op, class... Children>
inline constexpr bool computes<term<Op, Children...>> =
    !barrier_node<term<Op, Children...>> && (node_of<term<Op, Children...>, kind::map, kind::composite> ||
                                             requires { requires Op::is_computed; } || (computes<Children> || ...));

template <class Node>
concept needs_name = computes<Node> && !marked_as<Node, named_mark>;

/// `source`, for a node that may be used several times. If it is, and computes anything, that is done once.
template <class Child>
inline decltype(auto) make_named(Child&& source, node_id id) {
    if constexpr (needs_name<node_t<Child>>)
        return make_marker(std::forward<Child>(source), named_mark{id});
    else
        return std::forward<Child>(source);
}

/// Two ways to the same values, between which the sizes decide.
template <class T, size_t N>
struct choice_op : op_base<kind::choice, T, N> {
    bool takes_second;

    template <class First, class Second>
    [[nodiscard]] extents<N> shape(const First& first, const Second& /*second*/) const {
        return first.shape;
    }
};

template <class First, class Second>
auto make_choice(bool takes_second, const First& first, const Second& second) {
    return checked_term(choice_op<value_t<First>, First::rank>{{}, takes_second}, first, second);
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
