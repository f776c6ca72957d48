#pragma once

// Planning a program takes longer than a loop over a few elements does. So a small evaluation that is one plain loop is
// run on the spot, by the loop that a plan would have picked. Each function here gives whether it could do that.

#include "gatherfuse/plan/destination.hpp"
#include "gatherfuse/plan/evaluate.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

template <class Out>
inline constexpr order order_of = is_column_major<Out> ? order::columns : order::rows;

/// Whether a tree of one loop reads any of `range`.
template <class Node>
inline bool may_read(const Node& node, const byte_range& range) {
    if constexpr (node_of<Node, kind::memory>)
        return node.op.tensor.memory().overlaps(range);
    else if constexpr (node_of<Node, kind::opaque>)
        return memory_read_by(*node.op.source).overlaps(range);
    else
        return hana::unpack(node.children, [&](const auto&... below) { return (may_read(below, range) || ...); });
}

/// Whether a leaf is the very elements of `out`, each at its own position.
template <class Node, class T, size_t N>
bool is_same_tensor(const Node& node, const strided<T, N>& out) {
    if constexpr (std::same_as<Node, term<memory_op<T, N>>>)
        return node.op.tensor.data == out.data && same(node.shape, out.shape) &&
               same(node.op.tensor.strides, out.strides);
    else
        return false;
}

/// Whether a store reads each element of `out` only just before it writes that element, if at all.
template <class Node, class T, size_t N>
bool reads_own_positions(const Node& node, const strided<T, N>& out) {
    if constexpr (node_of<Node, kind::map, kind::marker>)
        return hana::unpack(node.children,
                            [&](const auto&... below) { return (reads_own_positions(below, out) && ...); });
    else
        return is_same_tensor(node, out) || !may_read(node, out.memory());
}

/// A bound tree that planning would leave as it is.
template <class Bound>
concept stays_fused = !can_narrow<Bound> && !has_kind<Bound, kind::reshape> && shared_parts<Bound, false>::empty &&
                      !(has_costly_part<Bound> && has_kind<Bound, kind::gather, kind::reindex>);

template <class Tree>
concept is_plain_store = needs_no_program<Tree> && !node_of<bound_t<Tree>, kind::memory> && stays_fused<bound_t<Tree>>;

template <class Tree>
concept is_plain_scatter =
    node_of<Tree, kind::scatter> && !is_plan<child_t<1, Tree>> &&
    !std::same_as<decltype(Tree::op_type::reduction), mean_reduction> && needs_no_program<child_t<0, Tree>> &&
    node_of<bound_t<child_t<0, Tree>>, kind::memory> && needs_no_program<child_t<1, Tree>> &&
    needs_no_program<child_t<2, Tree>> && stays_fused<bound_t<Tree>>;

template <class Tree>
concept is_plain_total =
    node_of<Tree, kind::total> && needs_no_program<child_t<0, Tree>> && stays_fused<bound_t<child_t<0, Tree>>>;

constexpr bool is_unplanned_size(int64_t size) { return size > 0 && size <= tuning::unplanned_elements; }

template <class Tree>
[[gnu::noinline, gnu::cold]] void check_unplanned(const Tree& tree) {
    check_indices(detail::bind(tree));
}

/// Runs `loop`, and turns its signal into the error that names the index.
template <class Tree, class Loop>
void naming_bad_index(const Tree& tree, const Loop& loop) {
    try {
        loop();
    } catch (const bad_index_signal&) {
        check_unplanned(tree);
        throw;
    }
}

template <class Out, is_plain_store Tree>
[[gnu::flatten]] inline bool ran_unplanned(const char* operation, Out& written, const Tree& tree) {
    constexpr order Order = order_of<Out>;
    constexpr size_t V = counters<Tree::rank>;
    const auto bound = detail::bind(tree);
    if (!is_unplanned_size(size_of(bound.shape))) return false;
    const auto out = memory_of(operation, written, bound.shape);
    if (!out) return false;
    if (may_read(bound, out->memory())) {
        if (!reads_own_positions(bound, *out)) return false;
        if constexpr (has_kind<Tree, kind::gather>) check_unplanned(tree);
    }
    auto kernel = lower_loop<Order>(bound);
    constexpr const store_functions& functions = store_functions_for<value_t<Tree>, V, decltype(kernel)>;
    const point<V> strides = affine_in(loop_scope<Order>(out->shape), out->strides).strides;
    const bool adjacent = strides[V - 1] == 1;
    const auto loop = adjacent && is_dense<V - 1, unit_row<V - 1>>(kernel) ? functions.unit_rows : functions.any_rows;
    naming_bad_index(tree, [&] {
        loop(&kernel, target_at(out->data, strides), whole(loop_extents<Order>(out->shape)),
             {adjacent && is_dense<V - 1>(kernel)});
    });
    return true;
}

/// Only in place.
template <class Out, is_plain_scatter Tree>
[[gnu::flatten]] inline bool ran_unplanned(const char* operation, Out& written, const Tree& tree) {
    constexpr order Order = scatter_order<Tree, order_of<Out>>;
    const auto bound = detail::bind(tree);
    const auto picked = picked_shape_of(bound);
    if (!is_unplanned_size(size_of(picked)) || tree.op.flags.excludes_self) return false;
    const auto out = memory_of(operation, written, bound.shape);
    if (!out || !is_same_tensor(child<0>(bound), *out) || may_read(child<1>(bound), out->memory()) ||
        may_read(child<2>(bound), out->memory()))
        return false;
    const auto where = loop_scope<Order>(picked);
    constexpr size_t V = decltype(where)::variables;
    auto kernel = lower_scatter(bound, where);
    const auto strides =
        affine_in(indexed_scope<child_t<1, Tree>::rank>(tree.op.addressing, where, out->shape), out->strides).strides;
    if (kernel.moves_rows && (strides[V - 1] != 1 || !is_dense<V - 1, unit_row<V - 1>>(kernel.source))) return false;
    check_unplanned(tree);
    const scatter_target target{target_at(out->data, splice<1>(strides, V, extents<0>{})),
                                strides[V],
                                {0, out->shape[tree.op.addressing.axis()]},
                                false,
                                {}};
    scatter_functions_for<decltype(kernel), false>.direct(&kernel, target, whole(loop_extents<Order>(picked)));
    return true;
}

template <is_plain_total Tree>
[[gnu::flatten]] inline std::optional<value_t<Tree>> unplanned_total(const Tree& tree) {
    using Reducer = typename Tree::op_type::reducer;
    const auto source = detail::bind(child<0>(tree));
    if (!is_unplanned_size(size_of(source.shape))) return std::nullopt;
    const auto loops = loop_extents<order::rows>(source.shape);
    // Several rows would be merged first by a plan, and so be summed in another order.
    if (size_of(source.shape) != loops.back()) return std::nullopt;
    auto kernel = lower_loop<order::rows>(source);
    typename Reducer::state total{};
    naming_bad_index(child<0>(tree), [&] {
        reduce_box<Reducer, counters<child_t<0, Tree>::rank>, decltype(kernel)>(&kernel, whole(loops), {}, false,
                                                                                &total);
    });
    return Reducer::finish(Reducer::merge(Reducer::start(), total), loops.back());
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
