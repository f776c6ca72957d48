#pragma once

// Destinations: containers, views and adaptors, with what each allows.

#include "gatherfuse/eval/evaluate.hpp"
#include "gatherfuse/rewrite/bind.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

template <class Destination>
inline constexpr order order_of =
    Destination::static_layout == xt::layout_type::column_major ? order::columns : order::rows;

template <size_t N, class Destination>
GATHERFUSE_INLINE bool has_shape(const Destination& out, const extents<N>& shape) {
    if constexpr (is_resizable<Destination>)
        if (static_cast<int64_t>(out.storage().size()) != size_of(shape)) return false;
    return out.dimension() == N && same(shape_of<N>(out), shape);
}

template <class Container, size_t N>
[[gnu::noinline]] Container allocate_tensor(const extents<N>& shape,
                                            xt::layout_type layout = xt::layout_type::row_major) {
    const size_t bytes = allocation_bytes(size_of(shape), sizeof(typename Container::value_type));
    Container fresh;
    if constexpr (Container::static_layout == xt::layout_type::dynamic)
        fresh.resize(to_sizes(shape), layout == xt::layout_type::column_major ? layout : xt::layout_type::row_major);
    else
        fresh.resize(to_sizes(shape), true);
    advise_huge_pages(fresh.data(), bytes);
    return fresh;
}

/// A bound tree in new storage.
template <class Container, class Node>
[[gnu::noinline]] Container evaluate_new(const Node& node, workspace& space,
                                         xt::layout_type layout = xt::layout_type::row_major) {
    auto fresh = allocate_tensor<Container>(node.shape, layout);
    evaluate_into<order_of<Container>>(strided_of<Node::rank>(fresh), node, space);
    return fresh;
}

template <class Node>
using tensor_t = xt::xtensor<value_t<Node>, Node::rank, xt::layout_type::row_major>;

/// Calls `use(bound tree, workspace)`.
template <class Node, class Use>
GATHERFUSE_INLINE auto with_bound(const Node& node, const Use& use) {
    workspace space;
    return with_narrowed(detail::bind(node),
                         [&](const auto& bound) GATHERFUSE_INLINE_LAMBDA { return use(bound, space); });
}

template <class Node>
tensor_t<Node> evaluate(const Node& node) {
    return with_bound(node,
                      [](const auto& bound, workspace& space) { return evaluate_new<tensor_t<Node>>(bound, space); });
}

template <class T, size_t N, class Node>
GATHERFUSE_INLINE void require_shape(const char* operation, const strided<T, N>& out, const Node& node) {
    if (!same(out.shape, node.shape))
        fail(operation, "the destination has shape ", out.shape, " and cannot be resized to the result's ", node.shape);
}

template <class Node, class Destination>
GATHERFUSE_INLINE void assign_bound(const char* operation, Destination& out, const Node& node, workspace& space) {
    constexpr size_t N = Node::rank;
    using T = typename Destination::value_type;
    if constexpr (own_expression<Destination>) {
        auto& op = out.tree().op;
        if constexpr (requires { op.tensor; }) {
            require_shape(operation, op.tensor, node);
            require_distinct_elements(operation, op.tensor);
            evaluate_safely<std::remove_reference_t<decltype(op)>::by_columns ? order::columns : order::rows>(
                op.tensor, node, space);
        } else {
            static_cast<void>(op.shape());
            assign_bound(operation, *op.held, node, space);
        }
    } else {
        if (!has_shape(out, node.shape)) [[unlikely]] {
            if constexpr (is_resizable<Destination>) {
                out = evaluate_new<Destination>(node, space, out.layout());
                return;
            } else {
                if (out.dimension() != N) fail(operation, "the destination has rank ", out.dimension(), ", not ", N);
                require_shape(operation, strided<T, N>{nullptr, shape_of<N>(out), {}}, node);
            }
        }
        if constexpr (in_memory<Destination>) {
            auto tensor = strided_of<N>(out);
            if constexpr (!Destination::contiguous_layout) require_distinct_elements(operation, tensor);
            evaluate_safely<order_of<Destination>>(tensor, node, space);
        } else {
            const auto element_at = [&](int64_t i) -> T& {
                const auto position = to_sizes(unravel(i, node.shape));
                return out.element(position.begin(), position.end());
            };
            require_distinct(operation, size_of(node.shape),
                             [&](int64_t i) { return reinterpret_cast<std::intptr_t>(&element_at(i)); });
            const auto values = evaluate_new<xt::xtensor<T, N, xt::layout_type::row_major>>(node, space);
            for (int64_t i = 0; i < size_of(node.shape); ++i) element_at(i) = values.data()[i];
        }
    }
}

template <class Destination, class Node>
GATHERFUSE_INLINE void assign_tree(const char* operation, Destination& out, const Node& node) {
    with_bound(node, [&](const auto& bound, workspace& space)
                         GATHERFUSE_INLINE_LAMBDA { assign_bound(operation, out, bound, space); });
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
