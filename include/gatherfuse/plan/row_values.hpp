#pragma once

// A *row value* serves many elements of a loop: the index of a slice, or a column or a row that is broadcast. If its
// arithmetic cannot be fused, as a quotient of integers or a cast cannot, it would put the whole loop on strips. In a
// large loop it gets a step of its own instead, and the loop is that of stored indices and weights. So does a computed
// list that is picked from many times, and a column of picked elements.

#include "gatherfuse/plan/steps.hpp"
#include "gatherfuse/rewrite/narrow.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// Whether the types say that a tree's last extent is 1.
template <class Node>
inline constexpr bool is_column = false;
template <class Axis, class T, size_t N, class Child>
inline constexpr bool is_column<term<reindex_op<unsqueeze_rule<Axis>, T, N>, Child>> = N > 1 && (Axis::first == N - 1 ||
                                                                                                 is_column<Child>);
template <class Op, class... Children>
    requires node_of<term<Op, Children...>, kind::map, kind::marker>
inline constexpr bool is_column<term<Op, Children...>> =
    (is_column<Children> || ...) && ((is_column<Children> || Children::rank == 0) && ...);

/// Whether all that a tree reads is picked element by element.
template <class Node>
inline constexpr bool is_picked = false;
template <class Addressing, class T, size_t N, class Input, class Index>
inline constexpr bool is_picked<term<gather_op<Addressing, T, N>, Input, Index>> =
    !Addressing::slices || Input::rank == 1;
template <class Op, class... Children>
    requires node_of<term<Op, Children...>, kind::map, kind::marker>
inline constexpr bool is_picked<term<Op, Children...>> =
    (is_picked<Children> || ...) && ((is_picked<Children> || Children::rank == 0) && ...);

/// Whether some operand of a function could be loaded in batches, and differ from row to row.
template <class Node>
inline constexpr bool has_whole_rows = false;
template <class Function, class T, size_t N, class... Children>
inline constexpr bool has_whole_rows<term<map_op<Function, T, N>, Children...>> =
    ((Children::rank == N && !is_picked<Children> && !is_column<Children>) || ...);

/// A leaf with the stored values of a tree. If that was a `Column` its type says so too, which spares a fused loop a
/// branch for each batch.
template <class Node, bool Column = is_column<Node>>
GATHERFUSE_INLINE auto leaf_in_place_of(const value_view& value) {
    if constexpr (Column)
        return make_reindex(unsqueeze_rule<axis<Node::rank - 1>>{}, leaf_of<value_t<Node>, Node::rank - 1>(value));
    else
        return leaf_of<value_t<Node>, Node::rank>(value);
}

template <class Node>
concept stops_fusing =
    has_kind<Node, kind::map> &&
    contains<decltype(lower_loop<order::rows>(std::declval<const Node&>()))>(has::strips_only | has::observable);

/// Whether the runtime could find a generated index to be linear, at least away from its ends.
template <class Node>
inline constexpr bool may_be_linear = true;
template <class Op, class... Children>
inline constexpr bool may_be_linear<term<Op, Children...>> = (may_be_linear<Children> && ...);
template <class Function, class T, size_t N, class... Children>
inline constexpr bool may_be_linear<term<map_op<Function, T, N>, Children...>> =
    (linear_operands_of<Function, T> >= 0 || passing_of<Function> != passing::nothing) &&
    (may_be_linear<Children> && ...);

template <class Node, size_t I>
concept picks_slices_by = node_of<Node, kind::gather, kind::scatter> && I == 1 && (child_t<0, Node>::rank > 1) &&
                          decltype(Node::op_type::addressing)::slices;

template <class Node, class Child>
concept spreads_column = is_column<Child> && !is_column<Node> &&
                         (node_of<Node, kind::map> || requires { requires decltype(Node::op_type::rule)::broadcasts; });

/// Stored values that vary along a row suit a fused loop only if they are floating.
template <class Node, class Child>
concept repeats_row = node_of<Node, kind::map> && Child::rank < Node::rank && simd_float<value_t<Child>>;

template <class Node, class Positions = std::make_index_sequence<Node::arity>>
inline constexpr bool has_row_values = false;

/// As in `z - gather<1>(z, labels)`. Only its shape can tell, and if it is no column, the loop stores no row value at
/// all. So one that has others within it is left to those.
template <class Node, class Child>
concept may_spread_picks = is_picked<Child> && has_whole_rows<Node> && (Child::rank > 1) &&
                           (Child::rank == Node::rank) && !has_row_values<Child>;

template <class Node>
inline constexpr int stored_operands = node_of<Node, kind::memory> && Node::rank > 0 ? 1 : 0;
template <class Op, class First, class... Rest>
inline constexpr int stored_operands<term<Op, First, Rest...>> = (stored_operands<First> + ... + stored_operands<Rest>);

/// A list that is computed from several costs a lookup in each for every pick.
template <class Node, size_t I, class Child = child_t<I, Node>>
concept is_computed_table = node_of<Node, kind::gather> && I == 0 && Child::rank == 1 && has_kind<Child, kind::map> &&
                            !has_kind<Child, kind::choice> && (stored_operands<Child> > 1);

/// Whether child `I` is such a value.
template <class Node, size_t I, class Child = child_t<I, Node>>
concept is_row_value = is_computed_table<Node, I> || may_spread_picks<Node, Child> ||
                       ((picks_slices_by<Node, I> || spreads_column<Node, Child> || repeats_row<Node, Child>) &&
                        (Child::rank > 0) && stops_fusing<Child>);

/// Whether some elements of child `I` may never be asked for, so that an error in those is none.
template <class Node, size_t I>
concept reads_in_part =
    (node_of<Node, kind::gather> && I == 0) || requires { requires decltype(Node::op_type::rule)::takes_part; };

template <class Node, size_t... I>
    requires has_kind<Node, kind::map> && (!node_of<Node, kind::choice>)
inline constexpr bool has_row_values<Node, std::index_sequence<I...>> =
    ((is_row_value<Node, I> || has_row_values<child_t<I, Node>>) || ...);

/// Those of one loop. Either all are stored or none is.
struct row_values {
    program& plan;
    int64_t points;

    template <bool InPart = false, class Node>
    [[nodiscard, GATHERFUSE_COLD]] bool are_worth_storing([[maybe_unused]] const Node& node) const {
        if constexpr (!has_row_values<Node>)
            return true;
        else
            return [&]<size_t... I>(std::index_sequence<I...>) GATHERFUSE_INLINE_LAMBDA {
                return (is_worth_storing<InPart, I>(node) && ...);
            }(std::make_index_sequence<Node::arity>{});
    }

    /// `node`, with a leaf for each.
    template <bool InPart = false, class Node>
    [[nodiscard, GATHERFUSE_COLD]] decltype(auto) stored(const Node& node) const {
        if constexpr (!has_row_values<Node>)
            return node;  // NOLINT(bugprone-return-const-ref-from-parameter): a part of a tree that outlives this
        else
            return [&]<size_t... I>(std::index_sequence<I...>) GATHERFUSE_INLINE_LAMBDA {
                // The braces plan the children from left to right.
                return term<typename Node::op_type, node_t<decltype(stored_child<InPart, I>(node))>...>{
                    node.op, {{stored_child<InPart, I>(node)}...}, node.shape};
            }(std::make_index_sequence<Node::arity>{});
    }

private:
    template <bool InPart, size_t I, class Node>
    [[nodiscard]] GATHERFUSE_INLINE bool is_worth_storing(const Node& node) const {
        if constexpr (is_row_value<Node, I>) {
            const int64_t size = size_of(child<I>(node).shape);
            // An index that may be a shift or a padding is better left to become strides.
            if constexpr (picks_slices_by<Node, I> && is_position<child_t<I, Node>>)
                if (may_be_linear<child_t<I, Node>> && size / 2 < child<0>(node).shape[node.op.addressing.axis()])
                    return false;
            if constexpr (may_spread_picks<Node, child_t<I, Node>>)
                if (child<I>(node).shape.back() != 1) return false;
            if constexpr (is_computed_table<Node, I>)
                return size <= size_of(child<1>(node).shape) / tuning::picks_of_each_to_store &&
                       size_of(child<1>(node).shape) <= points && plan.speculates;
            else
                return size <= points / tuning::fewest_reads_of_a_row_value && (!InPart || plan.speculates);
        } else {
            return are_worth_storing<(InPart || reads_in_part<Node, I>)>(child<I>(node));
        }
    }

    template <bool InPart, size_t I, class Node>
    [[nodiscard]] GATHERFUSE_INLINE decltype(auto) stored_child(const Node& node) const {
        if constexpr (is_row_value<Node, I>)
            return leaf_for<(is_column<child_t<I, Node>> || may_spread_picks<Node, child_t<I, Node>>)>(
                child<I>(node), InPart || reads_in_part<Node, I>);
        else
            return stored<(InPart || reads_in_part<Node, I>)>(child<I>(node));
    }

    template <bool Column, class Tree>
    [[nodiscard, GATHERFUSE_COLD]] auto leaf_for(const Tree& tree, bool speculative) const {
        const value_view value = temporary_for(tree, plan, "expression", "each element is read many times");
        add_store<order::rows>(tree, plan, value.value).speculative = speculative;
        return leaf_in_place_of<Tree, Column>(value);
    }
};

/// Calls `use` with the tree that a loop should run in place of `tree`.
template <class Tree, class Use>
GATHERFUSE_INLINE void with_loop_tree(const Tree& tree, [[maybe_unused]] program& plan, const Use& use) {
    if constexpr (has_row_values<Tree>) {
        row_values found{plan, size_of(tree.shape)};
        if constexpr (node_of<Tree, kind::scatter>) found.points = size_of(picked_shape_of(tree));
        if (found.points >= tuning::fewest_points_for_row_values && found.are_worth_storing(tree))
            return with_narrowed(found.stored(tree), use);
    }
    with_narrowed(tree, use);
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
