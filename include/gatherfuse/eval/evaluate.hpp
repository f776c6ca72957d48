#pragma once

// The evaluator's entrances: where aliasing is settled and the root of a bound tree picks its loop.

#include "gatherfuse/eval/alias.hpp"
#include "gatherfuse/eval/scatter.hpp"
#include "gatherfuse/eval/store.hpp"
#include "gatherfuse/eval/total.hpp"
#include "gatherfuse/rewrite/narrow.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

template <class Node>
inline constexpr bool is_reshaped_scatter = false;
template <class T, size_t N, class Child>
inline constexpr bool is_reshaped_scatter<term<reshape_op<T, N>, Child>> = is_scatter<Child>;

/// Evaluates into storage that `node` does not read.
template <order Order, class T, size_t N, class Node>
void evaluate_into(const strided<T, N>& out, const Node& node, workspace& space) {
    if constexpr (is_scatter<Node> && std::same_as<T, value_t<Node>>) {
        if (space.find(node.op.id) != nullptr) return store<Order>(out, make_storage(stored(node, space)), space);
        evaluate_into<Order>(out, child<0>(node), space);
        scatter_into<Order>(out, node, contents::disposable, space);
    } else if constexpr (is_once<Node>) {
        evaluate_into<Order>(out, child<0>(node), space);
    } else if constexpr (self_filling<typename Node::op_type> && std::same_as<T, value_t<Node>>) {
        hana::unpack(node.children, [&](const auto&... children) { node.op.fill(out, space, children...); });
    } else {
        if constexpr (is_reshaped_scatter<Node> && std::same_as<T, value_t<Node>>)
            if (const auto flat = reshaped(out, child<0>(node).shape))
                return evaluate_into<order::rows>(*flat, child<0>(node), space);
        store<Order>(out, node, space);
    }
}

/// Whether `node` is `destination`, perhaps reshaped to `seen`.
template <class Node, class T, size_t N, size_t M>
bool is_view_of(const Node& node, const strided<T, N>& seen, const strided<T, M>& destination) {
    if constexpr (requires { node.op.target; })
        return is_same_tensor(child<0>(node), destination);
    else
        return is_same_tensor(node, seen);
}

/// Applies a scatter whose `self` is the destination, if that can be done without copying all of it.
template <order Order, class T, size_t N, size_t M, class Node>
bool scattered_in_place(const strided<T, N>& seen, const strided<T, M>& destination, const Node& node,
                        workspace& space) {
    const byte_range memory = destination.memory();
    if (!is_view_of(child<0>(node), seen, destination) || may_read<reads::in_the_loop>(child<1>(node), memory))
        return false;
    const bool source_reads = may_read<reads::in_the_loop>(child<2>(node), memory);
    if (source_reads && size_of(picked_shape_of(node)) >= size_of(seen.shape) / 4) return false;
    scatter_into<Order>(seen, node, source_reads ? contents::read_by_source : contents::precious, space);
    return true;
}

template <order Order, class T, size_t N, class Node>
[[gnu::noinline]] void evaluate_aliased(const strided<T, N>& out, const Node& node, workspace& space) {
    if constexpr (is_scatter<Node> && std::same_as<T, value_t<Node>>) {
        if (scattered_in_place<Order>(out, out, node, space)) return;
    } else if constexpr (is_reshaped_scatter<Node> && std::same_as<T, value_t<Node>>) {
        const auto flat = reshaped(out, child<0>(node).shape);
        if (flat && scattered_in_place<order::rows>(*flat, out, child<0>(node), space)) return;
    } else if constexpr (!self_filling<typename Node::op_type>) {
        if (reads_in_step(node, out)) {
            check_indices(node, space);
            return evaluate_into<Order>(out, node, space);
        }
    }
    const buffer storage(size_of(out.shape), sizeof(T));
    strided<T, N> copy = row_major(storage.as<T>(), out.shape);
    if constexpr (Order == order::columns) {
        std::ranges::reverse(copy.shape);
        copy = {copy.data, out.shape, row_major_strides(copy.shape)};
        std::ranges::reverse(copy.strides);
    }
    evaluate_into<Order>(copy, node, space);
    store<Order>(out, make_storage(copy), space);
}

/// Evaluates as if every operand were read before `out` is written.
template <order Order, class T, size_t N, class Node>
GATHERFUSE_INLINE void evaluate_safely(const strided<T, N>& out, const Node& node, workspace& space) {
    if (may_read<reads::ever>(node, out.memory()))
        evaluate_aliased<Order>(out, node, space);
    else if constexpr (!is_barrier<Node> && !is_reshaped_scatter<Node>)
        store<Order>(out, node, space);  // inlined, so that a small input pays for no call and no copy of the tree
    else
        evaluate_into<Order>(out, node, space);
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
