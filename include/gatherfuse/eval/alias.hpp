#pragma once

// Whether writing a destination could change what an expression has yet to read.

#include "gatherfuse/rewrite/lower.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

template <class E>
bool xtensor_may_read(const E& e, const byte_range& memory) {
    if constexpr (in_memory<E> && static_rank<E> >= 0)
        return strided_of<static_cast<size_t>(static_rank<E>)>(e).memory().overlaps(memory);
    else if constexpr (requires { e.expression(); })
        return xtensor_may_read(e.expression(), memory);
    else
        return true;
}

/// When the reads in question happen.
enum class reads : std::uint8_t {
    ever,
    /// Barriers are evaluated before the loop that writes, so theirs do not count.
    in_the_loop
};

template <reads When, class Node>
GATHERFUSE_INLINE bool may_read(const Node& node, const byte_range& memory) {
    if constexpr (When == reads::in_the_loop && is_barrier<Node>)
        return false;
    else if constexpr (requires { node.op.tensor; })
        return node.op.tensor.memory().overlaps(memory);
    else if constexpr (requires { node.op.source; })
        return xtensor_may_read(*node.op.source, memory);
    else
        return hana::unpack(node.children, [&](const auto&... below) GATHERFUSE_INLINE_LAMBDA {
            return (may_read<When>(below, memory) || ...);
        });
}

/// Whether `node` is the very elements of `destination`, each at its own position.
template <class Node, class T, size_t N>
bool is_same_tensor(const Node& node, const strided<T, N>& destination) {
    if constexpr (std::same_as<Node, term<storage_op<const T, N>>>) {
        bool equal = node.op.tensor.data == destination.data && same(node.shape, destination.shape);
        unrolled<N>([&](size_t d) {
            equal = equal && (node.shape[d] == 1 || node.op.tensor.strides[d] == destination.strides[d]);
        });
        return equal;
    } else {
        return false;
    }
}

/// Whether the loop reads each element of `destination` only just before it writes that element.
template <class Node, class T, size_t N>
bool reads_in_step(const Node& node, const strided<T, N>& destination) {
    if constexpr (requires { node.op.function; })
        return hana::unpack(node.children,
                            [&](const auto&... below) { return (reads_in_step(below, destination) && ...); });
    else
        return is_same_tensor(node, destination) || !may_read<reads::in_the_loop>(node, destination.memory());
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
