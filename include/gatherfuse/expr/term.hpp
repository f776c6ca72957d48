#pragma once

#include <atomic>
#include <type_traits>
#include <utility>

#include "gatherfuse/core/hana.hpp"
#include "gatherfuse/core/shape.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// A node of the expression tree. `Op` gives its type, its rank and its shape rule; it holds no loop.
template <class Op, class... Children>
struct term {
    using op_type = Op;
    using value_type = typename Op::value_type;
    static constexpr size_t rank = Op::rank;
    static constexpr size_t arity = sizeof...(Children);

    Op op;
    hana::basic_tuple<Children...> children;
    extents<rank> shape;
};

template <class T, size_t Rank>
struct op_base {
    using value_type = T;
    static constexpr size_t rank = Rank;
    static_assert(Rank <= max_rank, "gatherfuse: ranks go up to 8; merge dimensions with reshape");
};

/// Builds a node, checking its shape rule.
template <class Op, class... Children>
GATHERFUSE_INLINE term<Op, Children...> make_term(Op op, Children... children) {
    extents<Op::rank> shape = op.shape(children...);
    return {std::move(op), hana::basic_tuple<Children...>(std::move(children)...), shape};
}

template <size_t I, class Node>
GATHERFUSE_INLINE constexpr auto& child(Node& node) {
    return hana::at_c<I>(node.children);
}

template <size_t I, class Node>
using child_t = std::remove_cvref_t<decltype(child<I>(std::declval<Node&>()))>;

template <class Node>
using value_t = typename Node::value_type;

/// The same node over `pass(child)` for each child: the step that every rewrite shares.
template <class Op, class... Children, class Pass>
GATHERFUSE_INLINE auto rebuild(const term<Op, Children...>& node, const Pass& pass) {
    return [&]<size_t... I>(std::index_sequence<I...>) GATHERFUSE_INLINE_LAMBDA {
        return make_term(node.op, pass(hana::at_c<I>(node.children))...);
    }(std::index_sequence_for<Children...>{});
}

/// Copies of a node share its id, which lets one evaluation materialise it once for them all.
using node_id = uint64_t;

/// The first of 16 unused ids.
inline node_id fresh_id() {
    static std::atomic<node_id> next{0};
    // The address tells apart the counters of shared libraries that each have their own.
    return (reinterpret_cast<std::uintptr_t>(&next) << 28U) + next.fetch_add(16, std::memory_order_relaxed);
}

/// A node that is defined as `recipe(id, children...)`. It is expanded at each evaluation, so the recipe may
/// read its children's shapes without their going stale.
template <class Recipe, class T, size_t Rank>
struct composite_op : op_base<T, Rank> {
    Recipe recipe;
    node_id id;

    template <class... Children>
    [[nodiscard]] extents<Rank> shape(const Children&... children) const {
        return recipe(id, children...).shape;
    }
};

template <class Recipe, class... Children>
auto make_composite(Recipe recipe, Children... children) {
    using expansion = decltype(recipe(node_id{}, children...));
    return make_term(composite_op<Recipe, value_t<expansion>, expansion::rank>{{}, std::move(recipe), fresh_id()},
                     std::move(children)...);
}

/// The extents that a node's type fixes; -1 for the others.
template <class Node>
inline constexpr extents<Node::rank> fixed_shape = filled<Node::rank>(-1);

}  // namespace gf::inline GATHERFUSE_BUILD::detail
