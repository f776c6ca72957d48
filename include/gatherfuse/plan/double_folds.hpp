#pragma once

// A reduction of several dimensions is one node for each. Where two of them are short, and the results have long rows,
// as in a convolution or a pooling, one loop takes both. So does the first one's own loop, if its terms run on into the
// second dimension, as the pixels of a plane do.

#include "gatherfuse/expr/reduce.hpp"
#include "gatherfuse/plan/merged_terms.hpp"
#include "gatherfuse/runtime/double_fold_loop.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// Whether a node repeats the reduction of its child. In a longer chain, only the first two reduce as much.
template <class Node>
inline constexpr bool reduces_twice = false;
template <class Reducer, class Outer, class Inner, size_t N, class Source>
inline constexpr bool
    reduces_twice<term<reduce_op<Reducer, Outer, N>, term<reduce_op<Reducer, Inner, N + 1>, Source>>> =
        reduces_in_stages<Reducer, value_t<Reducer>> && !reduces_twice<term<reduce_op<Reducer, Inner, N + 1>, Source>>;

/// The extents of the two dimensions.
template <class Node>
extents<2> terms_of_both(const Node& node) {
    const auto& inner = child<0>(node);
    return {inner.shape[node.op.axis()], child<0>(inner).shape[inner.op.axis()]};
}

/// Whether a node's terms are few, and there are results enough to fill batches.
template <class Node>
[[GATHERFUSE_COLD]] bool has_shape_of_double_fold(const Node& node) {
    const int64_t terms = size_of(terms_of_both(node));
    return terms > 0 && terms <= tuning::most_narrow_terms && size_of(node.shape) >= tuning::strip_alignment;
}

/// Whether stored operands are reduced more quickly so than in two steps. That takes long rows, and full batches.
[[gnu::noinline, GATHERFUSE_COLD]] inline bool suits_double_fold(const nest& shape,
                                                                 const double_fold_functions& functions,
                                                                 int64_t element_size, int64_t lanes) {
    return shape.loops[shape.inner()] * element_size >= tuning::narrowest_fused_row_bytes &&
           (shape.fuses(functions.fits) || 2 * spaced_lanes(shape, functions.spaced, lanes) > lanes);
}

/// Adds one step for `node` and its child, whose own child has been fused to `source`. Gives nothing if that does not
/// suit the loop.
template <class Node, class Source>
[[gnu::noinline, GATHERFUSE_COLD, GATHERFUSE_FLAT]] value_view add_double_fold([[maybe_unused]] const Node& node,
                                                                               [[maybe_unused]] const Source& source,
                                                                               [[maybe_unused]] program& plan,
                                                                               [[maybe_unused]] const char* reason) {
    using Reducer = typename Node::op_type::reducer;
    using Outer = decltype(node.op.axis);
    using Inner = decltype(child<0>(node).op.axis);
    constexpr size_t V = counters<Node::rank>;
    const auto of_inner = follow<adds::variable>(loop_scope<order::rows, Node::rank>(),
                                                 binder_rule<Outer, 0>{node.op.axis}, child<0>(node).shape);
    const auto of_source =
        follow<adds::variable>(of_inner, binder_rule<Inner, 0>{child<0>(node).op.axis}, source.shape);
    using Kernel = decltype(lower_input<Reducer>(source, of_source));
    constexpr bool has_windows = contains<Kernel>(has::generated_index);
    using Fused = std::conditional_t<has_windows, with_views_t<Kernel, bit(V + 2) - 1, bit(V) | bit(V + 1)>, Kernel>;
    // If the last dimension is reduced, only windows and the pooling of one tensor are likely to suit.
    constexpr bool keeps_last = Outer::last < Node::rank && Inner::last <= Node::rank;
    if constexpr ((has_windows || keeps_last || Kernel::nodes == 1) && has_fused_loops<Fused> &&
                  !contains<Fused>(has::lookup | has::costly | has::observable)) {
        const Source& tree = plan.make<Source>(source);
        const double_fold_functions& functions = double_fold_functions_for<Reducer, V, Fused>;
        nest shape = nest_of(lower_input<Reducer>(tree, of_source), loop_extents<order::rows>(node.shape), plan);
        // No loop is compiled that looks windows up, so even those of whole rows gain by becoming views.
        if constexpr (has_windows)
            shape.traits |= has::strips_only;
        else if (!suits_double_fold(shape, functions, sizeof(value_t<Node>), width<value_t<Node>>))
            return {};
        auto& work = plan.make<loop_for<double_fold_loop, Kernel>>(
            shape, reducer_functions_for<Reducer>, table_functions_for<Reducer>,
            has_windows ? no_double_fold : functions, node.op.name, terms_of_both(node));
        if constexpr (has_windows) work.view_functions = &functions;
        const value_view result = temporary_for(node, plan, node.op.name, reason);
        plan.add_step(step::role::compute, work, result.value, counters_of_dimensions<order::rows, Node::rank>,
                      check_of(tree));
        return result;
    }
    return {};
}

/// If `merged` is a copy in which two dimensions became `dim`, the original, with those two last. Otherwise nothing.
[[gnu::noinline, GATHERFUSE_COLD]] inline value_view before_merging(const value_view& merged, size_t dim, size_t rank) {
    const step* const copy = merged.value->producer;
    if (copy == nullptr || copy->does != step::role::copy) return {};
    value_view source = copy->source;
    any_tensor& tensor = source.tensor;
    any_extents shape = tensor.shape;
    shape[dim] *= shape[dim + 1];
    for (size_t d = dim + 1; d < max_rank; ++d) shape[d] = d + 1 < max_rank ? shape[d + 1] : 1;
    if (!same(shape, merged.tensor.shape)) return {};
    for (size_t d = dim; d + 1 < rank; ++d) {
        std::swap(tensor.shape[d], tensor.shape[d + 2]);
        std::swap(tensor.strides[d], tensor.strides[d + 2]);
    }
    return source;
}

/// The same as `add_double_fold`, for a `node` that reduces a reshape's copy along a dimension that was two.
template <class Node>
[[GATHERFUSE_COLD]] value_view add_merged_fold(const Node& node, const value_view& merged, program& plan,
                                               const char* reason) {
    constexpr size_t N = Node::rank;
    using Reducer = typename Node::op_type::reducer;
    const value_view source = before_merging(merged, node.op.axis(), N + 1);
    if (!source || source.tensor.size() == 0) return {};
    const auto leaf = leaf_of<value_t<Node>, N + 2>(source);
    const auto both =
        make_term(reduce_op<Reducer, axis<N>, N>{{}, node.op.name, {}, node.op.id},
                  make_term(reduce_op<Reducer, axis<N + 1>, N + 1>{{}, node.op.name, {}, node.op.id}, leaf));
    return has_shape_of_double_fold(both) ? add_double_fold(both, leaf, plan, reason) : value_view{};
}

/// Has the loop that computes `partial` reduce its dimension `dim` too, if it can. That then has an extent of 1.
[[gnu::noinline, GATHERFUSE_COLD]] inline bool absorb_dimension(value_view& partial, size_t dim) {
    const step& producer = *partial.value->producer;
    if (!producer.work->absorbs(producer.counters[dim])) return false;
    partial.tensor.shape[dim] = 1;
    partial.tensor.strides = row_major_strides(partial.tensor.shape);
    partial.value->tensor = partial.tensor;
    return true;
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
