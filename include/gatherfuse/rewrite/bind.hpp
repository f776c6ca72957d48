#pragma once

// The first pass of every evaluation. It reads each operand's present address and shape, opens up xtensor's
// lazy expressions, expands compositions, and so checks every shape rule again. All containers and views of
// one element type and rank come out as one leaf type, and share their loops.

#include <tuple>

#include "gatherfuse/expr/indexing.hpp"
#include "gatherfuse/expr/map.hpp"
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
    GATHERFUSE_INLINE T operator()(const Values&... values) const {
        return static_cast<T>((*functor)(values...));
    }
};

template <class Node>
GATHERFUSE_INLINE auto bind(const Node& node);

/// An operand of dynamic rank is seen at rank `N`.
template <size_t N, class E>
GATHERFUSE_INLINE auto bind_xtensor(const E& e) {
    constexpr size_t rank = static_rank<E> < 0 ? N : static_cast<size_t>(static_rank<E>);
    if constexpr (own_expression<E>)
        return detail::bind(e.tree());
    else if constexpr (in_memory<E>)
        return make_storage(strided_of<rank>(e));
    else
        return make_term(opaque_op<E, rank>{{}, std::addressof(e)});
}

template <size_t N, class T>
auto bind_xtensor(const xt::xscalar<T>& e) {
    return make_fill<std::remove_cvref_t<T>>(e());
}

template <size_t N, class Base, class Shape>
auto bind_xtensor(const xt::xbroadcast<Base, Shape>& e);

template <size_t N, class Functor, class... Operands>
auto bind_xtensor(const xt::xfunction<Functor, Operands...>& e) {
    using T = typename xt::xfunction<Functor, Operands...>::value_type;
    const auto map_over = [&](const auto&... operands) {
        if constexpr (requires { typename native_function<Functor>::type; })
            return make_typed_map<typename native_function<Functor>::type, T>("xtensor", bind_xtensor<N>(operands)...);
        else
            return make_map("xtensor", xtensor_function<Functor, T>{{}, &e.functor()}, bind_xtensor<N>(operands)...);
    };
    return std::apply(map_over, e.arguments());
}

template <size_t N, class Base, class Shape>
auto bind_xtensor(const xt::xbroadcast<Base, Shape>& e) {
    using E = xt::xbroadcast<Base, Shape>;
    constexpr size_t rank = static_rank<E> < 0 ? N : static_cast<size_t>(static_rank<E>);
    return make_expand(bind_xtensor<rank>(e.expression()), shape_of<rank>(e));
}

template <class Node>
GATHERFUSE_INLINE auto bind_node(const Node& node) {
    return rebuild(node, [](const auto& below) GATHERFUSE_INLINE_LAMBDA { return detail::bind(below); });
}

template <class Holder, size_t N>
GATHERFUSE_INLINE auto bind_node(const term<operand_op<Holder, N>>& node) {
    if constexpr (static_rank<held_t<Holder>> < 0) static_cast<void>(node.op.shape());
    return bind_xtensor<N>(*node.op.held);
}

template <class T, size_t N, bool Columns>
GATHERFUSE_INLINE auto bind_node(const term<storage_op<T, N, Columns>>& node) {
    return make_storage(node.op.tensor);
}

/// The same tree with present shapes.
template <class Node>
Node refreshed(const Node& node) {
    return rebuild(node, [](const auto& below) { return refreshed(below); });
}

/// A recipe copies its children, and a bound tree may point into what it was bound from, so they are bound first.
/// One that is just memory stays as it is, for the sake of the rule for reshapes below.
template <class Node>
auto bind_ingredient(const Node& node) {
    if constexpr (requires { requires in_memory<held_t<decltype(node.op.held)>>; })
        return refreshed(node);
    else
        return detail::bind(node);
}

template <class Recipe, class T, size_t N, class... Children>
auto bind_node(const term<composite_op<Recipe, T, N>, Children...>& node) {
    return hana::unpack(node.children, [&](const Children&... children) {
        return detail::bind(node.op.recipe(node.op.id, bind_ingredient(children)...));
    });
}

/// Reshaping what is contiguous by type only changes strides.
template <class T, size_t N, class Holder, size_t From>
    requires in_memory<held_t<Holder>> &&
             (held_t<Holder>::contiguous_layout && held_t<Holder>::static_layout == xt::layout_type::row_major)
auto bind_node(const term<reshape_op<T, N>, term<operand_op<Holder, From>>>& node) {
    const auto source = bind_node(child<0>(node));
    return make_storage(row_major(source.op.tensor.data, node.op.shape(source)));
}

template <class Node>
GATHERFUSE_INLINE auto bind(const Node& node) {
    return bind_node(node);
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
