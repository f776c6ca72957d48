#pragma once

// When a tree is put behind a handle, and the region that then holds it.

#include "gatherfuse/autodiff/barrier_adjoints.hpp"
#include "gatherfuse/plan/splicing.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

template <class Tree>
any_extents present_shape_of(const Tree& tree, const region_shapes& below) {
    const auto known = [&](const region& input) { return below.at(input.id()); };
    const region_shape_source source(known);
    Tree copy = tree;
    refresh_part(copy, &source);
    return padded(copy.shape, 1);
}

template <class Node>
concept ends_in_barrier = barrier_node<Node> || (node_of<Node, kind::composite> && Node::op_type::expands_to_barrier);

template <class Tree>
class tree_region final : public region {
public:
    tree_region(Tree tree, node_id id) : region(id), tree_(std::move(tree)) { add_inputs(tree_); }

    [[nodiscard, GATHERFUSE_COLD]] any_extents present_shape(const region_shapes& below) const override {
        return present_shape_of(tree_, below);
    }

    [[GATHERFUSE_COLD]] void add_to(program& plan, value_view& result) const override {
        using Recorder = recorder_for<Tree>;
        if constexpr (weight<Tree> > tuning::largest_fused_tree && !ends_in_barrier<Tree>)
            plan.splice = splice_formulas;
        const value_view* const planned = cutter<Recorder>{plan}.known(id());
        result =
            planned != nullptr ? *planned : plan.remember(id(), add_tree<order::rows, Recorder, true>(tree_, plan));
    }

private:
    Tree tree_;
};

/// A region whose value nothing else shares, and from which no gradient flows on: an argument of `grad`.
template <class Tree>
class separate_region final : public region {
public:
    separate_region(Tree tree, node_id id) : region(id), tree_(std::move(tree)) { add_inputs(tree_); }

    [[nodiscard, GATHERFUSE_COLD]] any_extents present_shape(const region_shapes& below) const override {
        return present_shape_of(tree_, below);
    }

    [[GATHERFUSE_COLD]] void add_to(program& plan, value_view& result) const override {
        result = add_tree<order::rows, no_gradients, true>(tree_, plan);
        result = result.value->where == planned_value::place::outside
                     ? plan.add_outside(result.tensor)
                     : plan.copied(result, "it is an argument of grad");
        result.value->recorded = true;
    }

private:
    Tree tree_;
};

template <class T, size_t N, dependence Dependence = dependence{}>
using handle_t = term<handle_op<T, N, Dependence>>;

template <dependence Dependence, class Region, class Tree>
GATHERFUSE_ENTRANCE handle_t<value_t<Tree>, Tree::rank, Dependence> make_handle(Tree tree, node_id id) {
    const extents<Tree::rank> shape = tree.shape;
    const region* const made = new Region(std::move(tree), id);
    return {{{}, {made, shared_detail::ownership(made)}, shape}, {}, shape};
}

/// `id` is that of the expression, so that the handles made from its copies are computed once.
template <class Tree, dependence Dependence = dependence{} | dependence_of<Tree>>
auto behind_handle(Tree tree, node_id id) {
    return make_handle<Dependence, tree_region<Tree>>(std::move(tree), id);
}

template <class Node>
inline constexpr bool has_loops_below = false;
template <class Op, class... Children>
inline constexpr bool has_loops_below<term<Op, Children...>> =
    (has_kind<Children, kind::reduce, kind::total, kind::scatter, kind::whole, kind::composite, kind::handle> || ...);

/// Whether a tree is put behind a handle when another expression uses it. A large one is, to bound compile time. So is
/// a loop of its own that follows other loops: that makes each layer of a network start afresh, with the types of the
/// last. A fixed shape would be hidden by the handle, and is not given up for that.
template <class Tree>
concept compiled_apart = weight<Tree> > tuning::largest_fused_tree || (ends_in_barrier<Tree> && has_loops_below<Tree> &&
                                                                       same(fixed_shape<Tree>, filled<Tree::rank>(-1)));

}  // namespace gf::inline GATHERFUSE_BUILD::detail
