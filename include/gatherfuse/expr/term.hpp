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

/// Functions that build trees take their parts by reference, and those that have nothing to add give that reference
/// back. Each copy of a subtree would be compiled anew, member by member.
template <class Given>
using node_t = std::remove_cvref_t<Given>;

/// Builds a node, checking its shape rule.
template <class Op, class... Children>
inline term<Op, node_t<Children>...> checked_term(Op op, Children&&... children) {
    const extents<Op::rank> shape = op.shape(children...);
    return {std::move(op), {{std::forward<Children>(children)}...}, shape};
}

/// Defined with handles.
template <class Node>
void find_shape(Node& node);

/// `checked_term`, for children as the user's trees have them, which may have handles.
template <class Op, class... Children>
inline term<Op, node_t<Children>...> make_term(Op op, Children&&... children) {
    if constexpr ((has_kind<node_t<Children>, kind::handle> || ...)) {
        term<Op, node_t<Children>...> node{std::move(op), {{std::forward<Children>(children)}...}, {}};
        find_shape(node);
        return node;
    } else {
        const extents<Op::rank> shape = op.shape(children...);
        return {std::move(op), {{std::forward<Children>(children)}...}, shape};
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

/// The node of `op` over `pass(child)` for each child, from left to right: the step that every rewrite shares.
template <class Op, size_t... I, class... Children, class Pass>
inline auto rebuild(const Op& op, [[maybe_unused]] const slot_row<std::index_sequence<I...>, Children...>& children,
                    [[maybe_unused]] const Pass& pass) {
    term<Op, decltype(pass(std::declval<const Children&>()))...> result{
        op, {{pass(in_slot<I, Children>(children).value)}...}, {}};
    result.shape =
        result.op.shape(in_slot<I, decltype(pass(std::declval<const Children&>()))>(result.children).value...);
    return result;
}

/// The same node over other children, which have the shapes of its own. No shape rule need then be checked again.
template <class Node, class... Children>
inline term<typename Node::op_type, Children...> with_children(const Node& node, const Children&... children) {
    return {node.op, {{children}...}, node.shape};
}

/// Copies of a node share its id, which lets one evaluation compute it once for them all.
using node_id = uint64_t;

/// Each thread takes ids from a shared counter this many at a time, since building a node must cost next to nothing.
inline constexpr node_id ids_in_a_batch = node_id{1} << 16U;

/// Spreads numbers that are close together over all ids.
constexpr node_id scrambled(node_id id) { return id * node_id{0x9E3779B97F4A7C15}; }

inline node_id fresh_batch() {
    static std::atomic<node_id> taken{0};
    // The scrambled address tells apart the counters of objects and shared libraries that each have their own.
    return scrambled(reinterpret_cast<std::uintptr_t>(&taken)) / ids_in_a_batch * ids_in_a_batch +
           taken.fetch_add(ids_in_a_batch, std::memory_order_relaxed);
}

/// The first of 16 unused ids.
[[GATHERFUSE_APART]] inline node_id fresh_id() noexcept {
    static thread_local node_id next = 0;
    const node_id id = next % ids_in_a_batch == 0 ? fresh_batch() : next;
    next = id + 16;
    return id;
}

/// The extents that a node's type fixes; -1 for the others.
template <class Node>
inline constexpr extents<Node::rank> fixed_shape = filled<Node::rank>(-1);

}  // namespace gf::inline GATHERFUSE_BUILD::detail
