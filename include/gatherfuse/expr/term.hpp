#pragma once

#include <atomic>
#include <type_traits>
#include <utility>

#include "gatherfuse/core/hana.hpp"
#include "gatherfuse/core/shape.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// What a node is. Every pass over a tree is written as cases of this.
enum class kind : std::uint8_t {
    /// Leaves. The first four are what the user's trees have; binding turns them into the others.
    operand,
    view,
    handle,
    nested,
    memory,
    opaque,
    generated,
    plan,
    /// Nodes that one loop can fuse.
    map,
    reindex,
    reshape,
    gather,
    marker,
    choice,
    /// Nodes that are a loop of their own.
    reduce,
    total,
    scatter,
    whole,
    /// A recipe over other kinds, which binding expands.
    composite
};

/// A node of the expression tree. `Op` gives its kind, its type, its rank and its shape rule; it holds no loop.
template <class Op, class... Children>
struct term {
    using op_type = Op;
    using value_type = typename Op::value_type;
    static constexpr size_t rank = Op::rank;
    static constexpr size_t arity = sizeof...(Children);

    Op op;
    sequence<Children...> children;
    extents<rank> shape;
};

template <kind Kind, class T, size_t Rank>
struct op_base {
    using value_type = T;
    static constexpr kind node_kind = Kind;
    static constexpr size_t rank = Rank;
    static_assert(Rank <= max_rank, "gatherfuse: ranks go up to 8; merge dimensions with reshape");
};

template <class Node, kind... Kinds>
concept node_of = ((Node::op_type::node_kind == Kinds) || ...);

/// A node that must be finished, at least in part, before a loop over its parent reads it.
template <class Node>
concept barrier_node = node_of<Node, kind::reduce, kind::total, kind::scatter, kind::whole>;

/// Whether a tree has a node of any of these kinds.
template <class Node, kind... Kinds>
inline constexpr bool has_kind = false;
template <class Op, class... Children, kind... Kinds>
inline constexpr bool has_kind<term<Op, Children...>, Kinds...> =
    ((Op::node_kind == Kinds) || ...) || (has_kind<Children, Kinds...> || ...);

/// Builds a node, checking its shape rule.
template <class Op, class... Children>
inline term<Op, std::remove_cvref_t<Children>...> checked_term(Op op, Children&&... children) {
    const extents<Op::rank> shape = op.shape(children...);
    return {std::move(op), {{std::forward<Children>(children)}...}, shape};
}

/// Defined with handles.
template <class Node>
void find_shape(Node& node);

/// `checked_term`, for children as the user's trees have them, which may have handles.
template <class Op, class... Children>
inline term<Op, std::remove_cvref_t<Children>...> make_term(Op op, Children&&... children) {
    if constexpr ((has_kind<std::remove_cvref_t<Children>, kind::handle> || ...)) {
        term<Op, std::remove_cvref_t<Children>...> node{std::move(op), {{std::forward<Children>(children)}...}, {}};
        find_shape(node);
        return node;
    } else {
        return checked_term(std::move(op), std::forward<Children>(children)...);
    }
}

template <size_t I, class Node>
using slot_t = decltype(slot_at<I>(std::declval<Node&>().children));

template <size_t I, class Node>
GATHERFUSE_INLINE constexpr auto& child(Node& node) {
    return static_cast<std::conditional_t<std::is_const_v<Node>, const slot_t<I, Node>, slot_t<I, Node>>&>(
               node.children)
        .value;
}

template <size_t I, class Node>
using child_t = decltype(slot_t<I, Node>::value);

template <class Node>
using value_t = typename Node::value_type;

/// The same node over `pass(child)` for each child, from left to right: the step that every rewrite shares.
template <class Op, class... Children, class Pass>
inline auto rebuild(const term<Op, Children...>& node, const Pass& pass) {
    return [&]<size_t... I>(std::index_sequence<I...>) {
        term<Op, decltype(pass(child<I>(node)))...> result{node.op, {{pass(child<I>(node))}...}, {}};
        result.shape = result.op.shape(child<I>(result)...);
        return result;
    }(std::index_sequence_for<Children...>{});
}

/// Copies of a node share its id, which lets one evaluation compute it once for them all.
using node_id = uint64_t;

/// The first of 16 unused ids.
inline node_id fresh_id() {
    // Each thread takes ids from the shared counter a batch at a time, since building a node must cost next to nothing.
    constexpr node_id batch = node_id{1} << 16U;
    static std::atomic<node_id> taken{0};
    static thread_local node_id next = 0;
    if (next % batch == 0) [[unlikely]] {
        // The scrambled address tells apart the counters of objects and shared libraries that each have their own.
        next = (reinterpret_cast<std::uintptr_t>(&taken) * node_id{0x9E3779B97F4A7C15}) / batch * batch +
               taken.fetch_add(batch, std::memory_order_relaxed);
    }
    return std::exchange(next, next + 16);
}

/// The extents that a node's type fixes; -1 for the others.
template <class Node>
inline constexpr extents<Node::rank> fixed_shape = filled<Node::rank>(-1);

}  // namespace gf::inline GATHERFUSE_BUILD::detail
