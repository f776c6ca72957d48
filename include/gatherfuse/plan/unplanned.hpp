#pragma once

// Planning a program takes longer than a loop over a few elements does. So a small evaluation that is one plain loop is
// run on the spot. Each function here gives whether it could do that.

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
concept stays_fused =
    !can_narrow<Bound> && !has_kind<Bound, kind::reshape> && shared_parts<Bound, false, false>::empty &&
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

template <class Bound>
constexpr bool is_unplanned_size(int64_t size) {
    return size > 0 && size <= tuning::unplanned_elements / (has_costly_part<Bound> ? tuning::costly_work : 1);
}

template <class Tree>
GATHERFUSE_ENTRANCE void check_unplanned(const Tree& tree) {
    check_indices(detail::bind(tree));
}

template <size_t V>
GATHERFUSE_INLINE box<V> box_of(const point<V>& loops) {
    box<V> all;
    unrolled<V>([&](size_t v) { all[v] = {0, loops[v]}; });
    return all;
}

/// Calls `visit` with each point of a loop nest.
template <size_t V, class Visit>
GATHERFUSE_INLINE void for_each_point(const point<V>& loops, const Visit& visit) {
    for_each_row(box_of(loops), [&](point<V> at, interval run) GATHERFUSE_INLINE_LAMBDA {
        for (at[V - 1] = 0; at[V - 1] < run.end; ++at[V - 1], keep_scalar()) visit(at);
    });
}

/// Elements that are looked up one by one gain too little from SIMD to pay for starting the fused loop.
template <class Kernel, class T, size_t V>
GATHERFUSE_INLINE void store_few_rows(const Kernel& kernel, T* out, const point<V>& strides, const point<V>& loops) {
    if constexpr (picks_along<Kernel, V - 1, V>) {
        for_each_row(box_of(loops), [&](const point<V>& at, interval run) GATHERFUSE_INLINE_LAMBDA {
            auto row = read<V - 1, unit_row<V - 1>>(kernel, at, run);
            T* const first = out + dot<bit(V - 1) - 1>(at, strides);
#pragma GCC unroll 2
            for (int64_t j = 0; j < run.end; ++j) first[j] = row.at(j);
        });
    } else {
        store_rows<V, Kernel>(&kernel, target_at(out, strides), whole(loops), {});
    }
}

template <evenly_spaced Out, is_plain_store Tree>
[[gnu::flatten]] inline bool ran_unplanned(const char* operation, Out& written, const Tree& tree) {
    constexpr order Order = order_of<Out>;
    constexpr size_t V = counters<Tree::rank>;
    const auto bound = detail::bind(tree);
    if (!is_unplanned_size<bound_t<Tree>>(size_of(bound.shape))) return false;
    if (!has_memory_for(operation, written, bound.shape)) return false;
    const auto out = memory_of<Tree::rank>(written);
    if (may_read(bound, out.memory())) {
        if (!reads_own_positions(bound, out)) return false;
        if constexpr (has_kind<Tree, kind::gather>) check_unplanned(tree);
    }
    auto kernel = lower_loop<Order>(bound);
    const point<V> strides = affine_in(loop_scope<Order, Tree::rank>(), out.strides).strides;
    const point<V> loops = loop_extents<Order>(out.shape);
    naming_bad_index(
        [&] {
            if constexpr (has_fused_loops<decltype(kernel)>)
                if (strides[V - 1] == 1 && is_dense<V - 1, stored_row<decltype(kernel), V>>(kernel))
                    return store_few_rows(kernel, out.data, strides, loops);
            for_each_point(loops,
                           [&](const point<V>& at) { out.data[dot<bit(V) - 1>(at, strides)] = kernel.value(at); });
        },
        [&] { check_unplanned(tree); });
    return true;
}

/// Only in place.
template <evenly_spaced Out, is_plain_scatter Tree>
[[gnu::flatten]] inline bool ran_unplanned(const char* operation, Out& written, const Tree& tree) {
    constexpr order Order = scatter_order<Tree, order_of<Out>>;
    const auto bound = detail::bind(tree);
    const auto picked = picked_shape_of(bound);
    if (!is_unplanned_size<bound_t<Tree>>(size_of(picked)) || tree.op.flags.excludes_self) return false;
    if (!has_memory_for(operation, written, bound.shape)) return false;
    const auto out = memory_of<Tree::rank>(written);
    if (!is_same_tensor(child<0>(bound), out) || may_read(child<1>(bound), out.memory()) ||
        may_read(child<2>(bound), out.memory()))
        return false;
    const auto where = loop_scope<Order, std::tuple_size_v<decltype(picked)>>();
    constexpr size_t V = decltype(where)::variables;
    const auto kernel = lower_scatter(bound, where);
    const auto strides =
        affine_in(indexed_scope<child_t<1, Tree>::rank>(tree.op.addressing, where, out.shape), out.strides).strides;
    check_unplanned(tree);
    for_each_point(loop_extents<Order>(picked), [&](const point<V>& at) {
        if (const int64_t key = kernel.key.value(at); key >= 0) {
            auto& element = out.data[dot<bit(V + 1) - 1>(with(at, key), strides)];
            element = combine(*kernel.reduction, element, kernel.source.value(at));
        }
    });
    return true;
}

template <is_plain_total Tree>
[[gnu::flatten]] inline std::optional<value_t<Tree>> unplanned_total(const Tree& tree) {
    using Reducer = typename Tree::op_type::reducer;
    using Source = child_t<0, Tree>;
    const auto source = detail::bind(child<0>(tree));
    const int64_t count = size_of(source.shape);
    if (!is_unplanned_size<bound_t<Source>>(count)) return std::nullopt;
    const auto loops = loop_extents<order::rows>(source.shape);
    // A plan might put several rows in another order, and so round their sum differently.
    if (count != loops.back()) return std::nullopt;
    const auto kernel = lower_input<Reducer>(source, loop_scope<order::rows, Source::rank>());
    std::array<typename Reducer::input, tuning::unplanned_elements> values;
    naming_bad_index(
        [&] {
            for_each_point(loops, [&](const auto& at) { values[static_cast<size_t>(at.back())] = kernel.value(at); });
        },
        [&] { check_unplanned(child<0>(tree)); });
    typename Reducer::state total = Reducer::start();
    reduce_along<Reducer>(&total, values.data(), 1, count, 0);
    return Reducer::finish(Reducer::merge(Reducer::start(), total), count);
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
