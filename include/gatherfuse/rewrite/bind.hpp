#pragma once

// The first pass of every evaluation. It reads each operand's present address and shape, opens up xtensor's
// lazy expressions, expands compositions, and so checks every shape rule again. All containers and views of
// one element type and rank come out as one leaf type, and share their loops.

#include <tuple>

#include "gatherfuse/expr/composite.hpp"
#include "gatherfuse/expr/indexing.hpp"
#include "gatherfuse/expr/map.hpp"
#include "gatherfuse/expr/markers.hpp"
#include "gatherfuse/expr/operand.hpp"
#include "gatherfuse/expr/reindex.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// Our function for one of xtensor's, which brings SIMD and the check for division by zero.
template <class Functor>
struct native_function {};
// clang-format off
template <> struct native_function<xt::detail::plus> { using type = fn::plus; };
template <> struct native_function<xt::detail::minus> { using type = fn::minus; };
template <> struct native_function<xt::detail::multiplies> { using type = fn::multiplies; };
template <> struct native_function<xt::detail::divides> { using type = fn::divides; };
template <> struct native_function<xt::detail::modulus> { using type = fn::modulus; };
template <> struct native_function<xt::detail::negate> { using type = fn::negate; };
template <> struct native_function<xt::math::exp_fun> { using type = fn::exp; };
template <> struct native_function<xt::math::log_fun> { using type = fn::log; };
template <> struct native_function<xt::math::sqrt_fun> { using type = fn::sqrt; };
template <> struct native_function<xt::math::sin_fun> { using type = fn::sin; };
template <> struct native_function<xt::math::cos_fun> { using type = fn::cos; };
template <> struct native_function<xt::math::tanh_fun> { using type = fn::tanh; };
// clang-format on

template <class Functor, class T>
struct xtensor_function : observable_function {
    const Functor* functor;

    template <class... Values>
    T operator()(const Values&... values) const {
        return static_cast<T>((*functor)(values...));
    }
};

/// One of our expressions inside one of xtensor's.
template <class Tree>
struct nested_op : op_base<kind::nested, value_t<Tree>, Tree::rank> {
    using tree_type = Tree;
    const Tree* tree;
    node_id id;
};

/// An xtensor expression as a tree. An operand of dynamic rank is seen at rank `N`. `id` is that of the whole operand.
template <size_t N, class E>
inline auto opened(const E& e, [[maybe_unused]] node_id id) {
    constexpr size_t rank = static_rank<E> < 0 ? N : static_cast<size_t>(static_rank<E>);
    if constexpr (own_expression<E>)
        return term<nested_op<std::remove_cvref_t<decltype(e.tree())>>>{{{}, &e.tree(), e.id()}, {}, {}};
    else if constexpr (in_memory<E>)
        return make_memory(strided_of<rank>(e));
    else
        return checked_term(
            opaque_op<E, rank>{{}, std::addressof(e), id ^ reinterpret_cast<std::uintptr_t>(std::addressof(e)) << 20U});
}

template <size_t N, class T>
auto opened(const xt::xscalar<T>& e, node_id /*id*/) {
    return make_fill<std::remove_cvref_t<T>>(e());
}

template <size_t N, class Base, class Shape>
auto opened(const xt::xbroadcast<Base, Shape>& e, node_id id);

/// A node whose shape is yet to be worked out, by binding it: its children's may be stale.
template <class Op, class... Children>
term<Op, Children...> unchecked_term(Op op, Children... children) {
    return {std::move(op), {{std::move(children)}...}, {}};
}

template <size_t N, class Functor, class... Operands>
auto opened(const xt::xfunction<Functor, Operands...>& e, node_id id) {
    using T = typename xt::xfunction<Functor, Operands...>::value_type;
    const auto function = [&] {
        if constexpr (requires { typename native_function<Functor>::type; })
            return in_type<typename native_function<Functor>::type, T>{};
        else
            return xtensor_function<Functor, T>{{}, &e.functor()};
    }();
    const auto map_over = [&](const auto&... operands) {
        using op = typename decltype(make_map("", function, opened<N>(operands, id)...))::op_type;
        return unchecked_term(op{{}, "xtensor", function}, opened<N>(operands, id)...);
    };
    return std::apply(map_over, e.arguments());
}

template <size_t N, class Base, class Shape>
auto opened(const xt::xbroadcast<Base, Shape>& e, node_id id) {
    using E = xt::xbroadcast<Base, Shape>;
    constexpr size_t rank = static_rank<E> < 0 ? N : static_cast<size_t>(static_rank<E>);
    using op = typename decltype(make_expand(opened<rank>(e.expression(), id), extents<rank>{}))::op_type;
    return unchecked_term(op{{}, {shape_of<rank>(e)}}, opened<rank>(e.expression(), id));
}

template <node_of<kind::operand> Node>
inline auto opened(const Node& node) {
    if constexpr (static_rank<held_t<decltype(node.op.held)>> < 0) static_cast<void>(node.op.shape());
    return opened<Node::rank>(*node.op.held, node.op.id);
}

/// An operand that is row-major and contiguous by its type, so that reshaping it only changes strides.
template <class Node>
concept packed_operand = node_of<Node, kind::operand> && in_memory<held_t<decltype(Node::op_type::held)>> &&
                         held_t<decltype(Node::op_type::held)>::contiguous_layout &&
                         held_t<decltype(Node::op_type::held)>::static_layout == xt::layout_type::row_major;

template <class Node>
concept reshapes_packed_operand = node_of<Node, kind::reshape> && packed_operand<child_t<0, Node>>;

template <class Node>
concept has_result_form = requires(const Node& node) { node.op.recipe.as_result(); };

/// For trees that have no handle.
struct no_handles {};

/// `leaf_of_handle(node)` gives the memory leaf for a handle, from the plan that is being made. A recipe
/// may have another form for when all of it `IsResult`, and so has a destination to keep a temporary in.
template <bool IsResult = false, class Node, class Handles = no_handles>
inline auto bind(const Node& node, const Handles& leaf_of_handle = {}) {
    if constexpr (node_of<Node, kind::operand>) {
        if constexpr (in_memory<held_t<decltype(node.op.held)>>)
            return opened(node);
        else
            return detail::bind(opened(node), leaf_of_handle);
    } else if constexpr (node_of<Node, kind::nested>) {
        return make_named(detail::bind(*node.op.tree, leaf_of_handle), node.op.id);
    } else if constexpr (node_of<Node, kind::plan>) {
        return borrowed_plan(node);
    } else if constexpr (node_of<Node, kind::memory>) {
        return node;
    } else if constexpr (node_of<Node, kind::view>) {
        return make_memory(node.op.tensor);
    } else if constexpr (node_of<Node, kind::handle>) {
        return leaf_of_handle(node);
    } else if constexpr (node_of<Node, kind::composite>) {
        // A recipe copies its children, and a bound tree may point into what it was bound from, so they are bound
        // first.
        const auto ingredient = [&]<class Child>(const Child& below) {
            if constexpr (packed_operand<Child> && requires { requires decltype(node.op.recipe)::reshapes; })
                return checked_term(below.op);  // for the sake of the rule for reshapes below
            else
                return detail::bind(below, leaf_of_handle);
        };
        return hana::unpack(node.children, [&](const auto&... children) {
            if constexpr (requires { requires decltype(node.op.recipe)::reshapes; })
                return detail::bind(node.op.recipe(node.op.id, ingredient(children)...));
            else if constexpr (IsResult)
                return node.op.recipe.as_result()(node.op.id, ingredient(children)...);
            else
                return node.op.recipe(node.op.id, ingredient(children)...);
        });
    } else if constexpr (reshapes_packed_operand<Node>) {
        const auto source = opened(child<0>(node));
        return make_memory(row_major(source.op.tensor.data, node.op.shape(source)));
    } else {
        return rebuild(node.op, node.children, [&](const auto& below) { return detail::bind(below, leaf_of_handle); });
    }
}

/// Whether a tree has a handle, perhaps inside one of xtensor's expressions.
template <class Node>
inline constexpr bool has_handles = false;
template <class Op, class... Children>
inline constexpr bool has_handles<term<Op, Children...>> =
    Op::node_kind == kind::handle || (has_handles<Children> || ...);
template <class Tree>
inline constexpr bool has_handles<term<nested_op<Tree>>> = has_handles<Tree>;
template <class Holder, size_t N>
    requires reads_gatherfuse<held_t<Holder>>
inline constexpr bool has_handles<term<operand_op<Holder, N>>> =
    has_handles<decltype(opened(std::declval<term<operand_op<Holder, N>>>()))>;

}  // namespace gf::inline GATHERFUSE_BUILD::detail
