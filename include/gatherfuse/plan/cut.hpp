#pragma once

// Cuts a bound tree into loops. This is where fusion is decided: a node is fused into its parent unless one pass cannot
// compute it or would repeat its work. Otherwise it becomes a step of its own, and its parent gets a leaf. Whether that
// leaf is then a whole temporary or only a block at a time is for `schedule` to say.

#include "gatherfuse/expr/reduce.hpp"
#include "gatherfuse/plan/counted_masks.hpp"
#include "gatherfuse/plan/double_folds.hpp"
#include "gatherfuse/plan/draws.hpp"
#include "gatherfuse/plan/merged_terms.hpp"
#include "gatherfuse/plan/row_values.hpp"
#include "gatherfuse/plan/small_integers.hpp"
#include "gatherfuse/plan/writable.hpp"
#include "gatherfuse/rewrite/reshapes.hpp"
#include "gatherfuse/rewrite/scatter_halves.hpp"
#include "gatherfuse/rewrite/scatter_recipes.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// How a node's elements are asked for.
enum class use : std::uint8_t { once, broadcast, gathered };

/// A *recorder* says which nodes a gradient flows through, and notes their steps. This one is for when none does.
struct no_gradients {
    template <class Node>
    static constexpr bool tracks = false;
    template <class Node>
    static constexpr bool compares = false;
    static void record(const auto& /*tree*/, planned_value* /*value*/, program& /*plan*/) {}
};

template <class Node>
concept read_once_node = node_of<Node, kind::opaque> && is_read_once<typename Node::op_type::source_type>;

template <class Node>
constexpr const char* reason_for(use how) {
    if constexpr (node_of<Node, kind::scatter>) return "a scatter must finish before it is read";
    if constexpr (node_of<Node, kind::whole>) return "it is computed whole";
    if constexpr (node_of<Node, kind::opaque>) return "each of its elements may cost a loop, or be a new random draw";
    if constexpr (node_of<Node, kind::marker>) return "it is used several times";
    if constexpr (!barrier_node<Node>) return "it is costly, and each element is read many times";
    if (how == use::gathered) return "a reduction is read through a gather";
    return how == use::broadcast ? "a reduction is broadcast, so each result is read many times"
                                 : "a reduction must finish before it is read";
}

template <class Node>
concept one_hot_node =
    node_of<Node, kind::map> && std::same_as<decltype(Node::op_type::function), fn::is_class<value_t<Node>>>;

/// Copies an xtensor expression that is to be read once.
template <class Node>
void copy_opaque(const void* erased, const any_tensor& out, span<const any_tensor> /*inputs*/) {
    const auto& op = static_cast<const Node*>(erased)->op;
    const auto copy_to = [&](void* place) {
        std::copy_n(op.source->template begin<xt::layout_type::row_major>(), out.size(),
                    static_cast<value_t<Node>*>(place));
    };
    if constexpr (is_random<typename Node::op_type::source_type>) {
        if (gradient_scope* const scope = gradient_scope::current) {
            const int64_t bytes = out.size() * out.element_size;
            std::copy_n(scope->drawn(op.id, bytes, copy_to), bytes, out.data);
            return;
        }
    }
    copy_to(out.data);
}

/// Whether a tree is fused whole, however it is used.
template <class Node>
inline constexpr bool needs_no_cut = false;
template <class Op, class... Children>
inline constexpr bool needs_no_cut<term<Op, Children...>> =
    (needs_no_cut<Children> && ...) && !barrier_node<term<Op, Children...>> && !read_once_node<term<Op, Children...>> &&
    !is_costly<term<Op, Children...>> && !node_of<term<Op, Children...>, kind::reshape> &&
    !marked_as<term<Op, Children...>, named_mark> && !one_hot_node<term<Op, Children...>>;

/// `Shared` lists the named parts that are to be computed once.
template <class Recorder = no_gradients, class Shared = part_list<>>
struct cutter {
    program& plan;

    /// `node`, with each part that needs a loop of its own planned, and replaced by a leaf.
    template <use Use, class Node>
        requires needs_no_cut<Node>
    const Node& fused(const Node& node) const {
        return node;  // NOLINT(bugprone-return-const-ref-from-parameter): a part of a tree that outlives the cut
    }

    template <use Use, class Node>
    [[GATHERFUSE_COLD]] auto fused(const Node& node) const {
        if constexpr (!std::same_as<cutter_for<Node>, cutter>) {
            return cutter_for<Node>{plan}.template fused<Use>(node);
        } else if constexpr (Shared::template has<Node> && is_column<Node> && !Recorder::template tracks<Node>) {
            return leaf_in_place_of<Node>(add(node, reason_for<Node>(Use)));
        } else if constexpr (barrier_node<Node> || read_once_node<Node> || Shared::template has<Node>) {
            return stored(node, reason_for<Node>(Use));
        } else if constexpr (marked_as<Node, named_mark>) {
            return fused<Use>(child<0>(node));
        } else if constexpr (Use == use::broadcast && node_of<Node, kind::map> && is_costly<Node>) {
            return stored(node, reason_for<Node>(Use));
        } else if constexpr (Use != use::gathered && fuses_as_square<Node>()) {
            return fused_square<Use>(node);
        } else if constexpr (one_hot_node<Node> && simd_float<value_t<Node>>) {
            // As a comparison with a ramp it can join a fused loop.
            return converted<value_t<Node>>(make_map(node.op.name, fn::integer_comparison<std::equal_to<>>{},
                                                     fused<Use>(child<0>(node)), child<1>(node)));
        } else if constexpr (node_of<Node, kind::choice>) {
            return node;
        } else if constexpr (node_of<Node, kind::gather>) {
            const auto picked_from = speculated<Use>(fused<use::gathered>(child<0>(node)), node);
            return with_children(node, picked_from, fused<Use>(child<1>(node)));
        } else if constexpr (node_of<Node, kind::reshape>) {
            return fused_reshape<Use>(node, fused<Use>(child<0>(node)));
        } else {
            return fused_children<Use>(node, std::make_index_sequence<Node::arity>{});
        }
    }

    /// A leaf with the values of `node`.
    template <class Node>
    auto stored(const Node& node, const char* reason) const {
        return leaf_of<value_t<Node>, Node::rank, Recorder::template tracks<Node> ? owner::gradient : owner::plan>(
            add(node, reason));
    }

    /// Adds the steps that compute all of `node`.
    template <order Order = order::rows, class Node>
    [[GATHERFUSE_COLD]] value_view add(const Node& node, const char* reason) const {
        if constexpr (node_of<Node, kind::memory>) {
            return view_of(node, plan);
        } else if constexpr (!std::same_as<cutter_for<Node>, cutter>) {
            return cutter_for<Node>{plan}.template add<Order>(node, reason);
        } else if constexpr (marked_as<Node, named_mark>) {
            if (const value_view* const planned = known(node.op.mark.id)) return *planned;
            return plan.remember(node.op.mark.id, add<Order>(child<0>(node), reason));
        } else if constexpr (node_of<Node, kind::marker>) {
            return add<Order>(child<0>(node), reason);
        } else if constexpr (node_of<Node, kind::reshape>) {
            return plan.reshaped(add(child<0>(node), reason), padded(node.shape, 1));
        } else if constexpr (node_of<Node, kind::reindex> && has_kind<Node, kind::reshape> &&
                             std::same_as<rearranged_t<Node>,
                                          term<memory_op<value_t<Node>, rearranged_t<Node>::rank>>>) {
            // It stays where it lies, so that a scatter can update it in place.
            const auto below = leaf_of<value_t<Node>, child_t<0, Node>::rank>(add(child<0>(node), reason));
            if (below.op.value->where == planned_value::place::outside)
                return plan.add_outside(erased(reindexed(node.op.rule, below.op.tensor)));
            return add_fused<Order>(with_children(node, below), reason);
        } else if constexpr (one_hot_node<Node>) {
            // Where all of it is wanted, writing zeros and then the ones spares a comparison for each element.
            using T = value_t<Node>;
            // Its one column is hidden from the types, which spares compiling the loops that scatter whole rows.
            permute_rule<Node::rank> in_place{};
            for (size_t d = 0; d != Node::rank; ++d) in_place.places[d] = d;
            const auto labels = make_reindex(in_place, child<0>(node));
            return add<Order>(make_scatter(address<by_element>(node.op.name, axis<Node::rank - 1>{}, skip), overwrite{},
                                           make_fill(convert<T>(false), node.shape), labels,
                                           make_fill(convert<T>(true), labels.shape)),
                              reason);
        } else if constexpr (barrier_node<Node> || read_once_node<Node>) {
            if (const value_view* const planned = known(node.op.id)) return *planned;
            return plan.remember(node.op.id, add_barrier<Order>(node, reason));
        } else {
            return add_fused<Order>(fused<use::once>(node), reason);
        }
    }

    /// What was planned for this id, or null. It is null too if a gradient is wanted that was not before.
    [[nodiscard]] const value_view* known(node_id id) const {
        const value_view* const found = plan.find(id);
        const bool wants_gradient = !std::same_as<Recorder, no_gradients> && plan.recording != nullptr;
        return found == nullptr || (wants_gradient && !found->value->original->recorded) ? nullptr : found;
    }

private:
    /// What does not apply to a node is dropped, so that more expressions share the code for it.
    template <class Node>
    using cutter_for = cutter<std::conditional_t<Recorder::template tracks<Node>, Recorder, no_gradients>,
                              std::conditional_t<has_kind<Node, kind::marker>, Shared, part_list<>>>;

    /// A node may read an element of its child many times, as far as the types tell.
    template <use Use, class Node, class Child>
    static constexpr use use_of_child = Use == use::once && (Child::rank < Node::rank || requires {
                                            requires decltype(Node::op_type::rule)::broadcasts;
                                        }) ? use::broadcast : Use;

    /// The braces plan the children from left to right.
    template <use Use, class Op, class... Children, size_t... I>
    auto fused_children(const term<Op, Children...>& node, std::index_sequence<I...> /*positions*/) const {
        using Node = term<Op, Children...>;
        return term<Op, node_t<decltype(fused<use_of_child<Use, Node, Children>>(std::declval<const Children&>()))>...>{
            node.op,
            {{fused<use_of_child<Use, Node, Children>>(in_slot<I, Children>(node.children).value)}...},
            node.shape};
    }

    template <class Node>
    static constexpr bool fuses_as_square() {
        if constexpr (may_be_square<Node>)
            return !Shared::template has<child_t<0, Node>> && !Recorder::template tracks<Node>;
        return false;
    }

    /// A function of one operand, if the ids say that both factors are the same.
    template <use Use, class Node>
    [[GATHERFUSE_COLD]] auto fused_square(const Node& node) const {
        const bool is_square = child<0>(node).op.mark.id == child<1>(node).op.mark.id;
        const auto first = fused<Use>(child<0>(node));
        return make_choice(is_square, with_children(node, first, is_square ? first : fused<Use>(child<1>(node))),
                           make_typed_map<fn::square, value_t<Node>>(node.op.name, first));
    }

    /// The input of a gather, stored if it is costly and picked many times over.
    template <use Use, class Input, class Node>
    [[GATHERFUSE_COLD]] auto speculated(const Input& input, const Node& node) const {
        if constexpr (Use != use::gathered && is_costly<Input>) {
            const int64_t picks = size_of(node.shape);
            const bool stores = plan.speculates && picks >= tuning::fewest_picks_to_store &&
                                picks / tuning::picks_of_each_to_store >= size_of(input.shape);
            value_view kept{nullptr, {nullptr, sizeof(value_t<Input>), padded(input.shape, 1), {}}};
            if (stores) {
                kept = temporary_for(input, plan, "input of a gather",
                                     "it is costly, and each element is picked many times");
                with_narrowed(input, [&](const auto& tree) {
                    add_store<order::rows>(tree, plan, kept.value).speculative = true;
                });
            }
            return make_choice(stores, input, leaf_of<value_t<Input>, Input::rank>(kept));
        } else {
            return input;
        }
    }

    /// A reshape of a value only changes strides. Fusing any other costs a division for each element, which is worth it
    /// only if few are picked. A list of positions needs none, and may yet become strides.
    template <use Use, class Node, class Below>
    auto fused_reshape(const Node& node, const Below& below) const {
        if constexpr (is_strided_operand<Below> && Use == use::gathered) {
            const auto tensor = strides_of_operand(below);
            const auto seen = reshaped(tensor, node.shape);
            return make_choice(seen.has_value(), with_children(node, below),
                               make_memory(seen.value_or(row_major(tensor.data, node.shape))));
        } else if constexpr (node_of<Below, kind::generated> && requires { below.op.value; }) {
            return make_fill(below.op.value, node.shape);
        } else if constexpr (!planned_leaf<Below> &&
                             (Use == use::gathered || node_of<Below, kind::generated, kind::plan, kind::opaque> ||
                              (is_short_position<Below> && Below::rank == 1))) {
            return with_children(node, below);
        } else if constexpr (picks_whole_rows<Below> && Node::rank > 1 && !Recorder::template tracks<Node>) {
            return reshaped_rows(below, node.shape);
        } else {
            constexpr owner owned_by = Recorder::template tracks<Node> ? owner::gradient : owner::plan;
            return leaf_of<value_t<Node>, Node::rank, owned_by>(stored_as(below, node.shape));
        }
    }

    template <class Tree, size_t N>
    value_view stored_as(const Tree& tree, const extents<N>& shape) const {
        return plan.reshaped(add_fused<order::rows>(tree, "it is reshaped"), padded(shape, 1));
    }

    /// Where it can, only the numbers of the picked rows are stored and reshaped.
    template <class Gather, size_t N>
    [[GATHERFUSE_COLD]] auto reshaped_rows(const Gather& gather, const extents<N>& shape) const {
        using T = value_t<Gather>;
        const extents<N - 1> outer = splice<1>(shape, N - 1, extents<0>{});
        const auto table = table_of_rows(gather, shape.back());
        value_view numbers{nullptr, {nullptr, sizeof(int64_t), padded(outer, 1), {}}};
        value_view copy{nullptr, {nullptr, sizeof(T), padded(shape, 1), {}}};
        if (table)
            numbers = stored_as(row_numbers(gather, shape.back()), outer);
        else
            copy = stored_as(gather, shape);
        const auto rows = table.value_or(strided<const T, 2>{nullptr, {0, shape.back()}, {}});
        return make_choice(!table,
                           make_gather(address<by_slice>(gather.op.addressing.name, axis<0>{}, unchecked),
                                       make_memory(rows), leaf_of<int64_t, N - 1>(numbers)),
                           leaf_of<T, N>(copy));
    }

    template <order Order, class Tree>
    [[GATHERFUSE_COLD]] value_view add_fused(const Tree& tree, const char* reason) const {
        if constexpr (node_of<Tree, kind::memory>) {
            return view_of(tree, plan);
        } else if constexpr (is_strided_operand<Tree>) {
            return plan.add_outside(erased(strides_of_operand(tree)));
        } else {
            const value_view result = temporary_for(tree, plan, "expression", reason);
            with_loop_tree(tree, plan, [&](const auto& own) { add_store<Order>(own, plan, result.value); });
            Recorder::record(tree, result.value, plan);
            return result;
        }
    }

    /// An operand of a barrier. If the gradient will compare it with the result, both must come from the very same
    /// values.
    template <class Node, class Child>
    decltype(auto) operand_of(const Child& below) const {
        if constexpr (Recorder::template compares<Node> && computes<Child>)
            return stored(below, "its gradient finds the extreme among these values");
        else
            return fused<use::once>(below);
    }

    /// What the loop of the reduction `node` reads, given its fused `source`.
    template <class Node, class Source>
    decltype(auto) terms_for(const Node& node, const Source& source) const {
        using Reducer = typename Node::op_type::reducer;
        if constexpr (reduces_reshaped_copy<Node, Source>)
            return leaf_of<value_t<Source>, Source::rank>(with_fewer_terms(view_of(source, plan), node.op.axis(),
                                                                           node.op.name, reducer_functions_for<Reducer>,
                                                                           table_functions_for<Reducer>, plan));
        else
            return source;
    }

    template <order Order, node_of<kind::reduce, kind::total> Node>
    [[GATHERFUSE_COLD]] value_view add_barrier(const Node& node, const char* reason) const {
        if constexpr (reduces_twice<Node> && !Recorder::template tracks<Node>)
            if (known(child<0>(node).op.id) == nullptr) return add_both_reductions(node, reason);
        const auto& operand = operand_of<Node>(child<0>(node));
        if constexpr (reduces_reshaped_copy<Node, node_t<decltype(operand)>> && Node::rank + 2 <= max_rank &&
                      !Recorder::template tracks<Node>)
            if (const value_view both = add_merged_fold(node, view_of(operand, plan), plan, reason)) return both;
        return add_reduction(node, operand, reason);
    }

    /// For a node whose child is not planned yet.
    template <class Node>
    [[GATHERFUSE_COLD]] value_view add_both_reductions(const Node& node, const char* reason) const {
        using Inner = child_t<0, Node>;
        const Inner& inner = child<0>(node);
        const auto& source = fused<use::once>(child<0>(inner));
        if (has_shape_of_double_fold(node))
            if (const value_view both = add_double_fold(node, source, plan, reason)) return both;
        value_view partial = add_reduction(inner, source, reason_for<Inner>(use::once));
        if (!absorb_dimension(partial, node.op.axis())) plan.remember(inner.op.id, partial);
        return add_reduction(node, leaf_of<value_t<Inner>, Inner::rank>(partial), reason);
    }

    /// `operand` is its child, fused.
    template <class Node, class Operand>
    [[GATHERFUSE_COLD]] value_view add_reduction(const Node& node, const Operand& operand, const char* reason) const {
        const auto tree = with_children(node, operand);
        const value_view result = temporary_for(node, plan, node.op.name, reason);
        with_loop_tree(child<0>(tree), plan, [&]<class Source>(const Source& source) {
            constexpr bool keeps_last = requires { requires decltype(Node::op_type::axis)::last < Node::rank; };
            using Reducer = typename loop_reducer<typename Node::op_type::reducer, Source, keeps_last>::type;
            if constexpr (node_of<Node, kind::total>)
                add_total<Reducer>(node.op.name, source, plan, result.value);
            else
                add_fold<Reducer>(node.op.name, node.op.axis, terms_for(node, source), plan, result.value);
        });
        Recorder::record(tree, result.value, plan);
        return result;
    }

    /// What a scatter starts from. A mean only reads it, so there a generated one need not be stored.
    template <order Order, class Node>
    auto start_of(const Node& node) const {
        using Self = child_t<0, Node>;
        if constexpr (std::same_as<decltype(node.op.reduction), mean_reduction> && node_of<Self, kind::generated> &&
                      !Recorder::template tracks<Node>)
            return child<0>(node);
        else
            return leaf_of<value_t<Node>, Node::rank, Recorder::template tracks<Self> ? owner::gradient : owner::plan>(
                add<Order>(child<0>(node), "a scatter starts from it"));
    }

    template <order Order, node_of<kind::scatter> Node>
    [[GATHERFUSE_COLD]] value_view add_barrier(const Node& node, const char* reason) const {
        const auto& index = fused<use::once>(child<1>(node));
        const auto& source = operand_of<Node>(child<2>(node));
        const auto tree = with_children(node, start_of<Order>(node), index, source);
        const value_view result = add_any_scatter<Order>(tree, reason);
        Recorder::record(tree, result.value, plan);
        return result;
    }

    template <order Order, class Tree>
    [[GATHERFUSE_COLD]] value_view add_any_scatter(const Tree& tree, const char* reason) const {
        const cutter<> plain{plan};
        if constexpr (std::same_as<decltype(tree.op.reduction), mean_reduction>) {
            return plain.add<Order>(expanded_mean(tree), reason);
        } else if constexpr (reduces_into_halves<Tree>) {
            const auto& self = child<0>(tree);
            if (size_of(picked_shape_of(tree)) >= size_of(tree.shape) / tuning::least_destination_for_a_partial_copy)
                return plain.add<Order>(converted<value_t<Tree>>(scattered_in_float(tree, converted<float>(self))),
                                        reason);
            const auto start = with_reached(
                tree, leaf_of<float, Tree::rank>(add_unwritten(sizeof(float), padded(tree.shape, 1), plan)), self);
            const auto sums =
                plain.stored(scattered_in_float(tree, start),
                             "16-bit floats are combined as float; only what the index reaches is touched");
            sums.op.value->sparse = true;
            return plain.add<Order>(with_reached(tree, self, sums), reason);
        } else {
            if constexpr (lacks_identity<Tree>) {
                if constexpr (scatters_slices<Tree>)
                    if (tree.op.flags.excludes_self && has_large_slices(tree))
                        return plain.add<Order>(expanded_from_firsts(tree), reason);
                if (tree.op.flags.excludes_self) return plain.add<Order>(expanded_without_self(tree), reason);
            }
            const value_view result = temporary_for(tree, plan, tree.op.addressing.name, reason);
            with_loop_tree(tree, plan, [&](const auto& own) { add_scatter<Order>(own, plan, result.value); });
            return result;
        }
    }

    template <order Order, node_of<kind::whole> Node>
    [[GATHERFUSE_COLD]] value_view add_barrier(const Node& node, const char* reason) const {
        const auto tree = rebuild(node.op, node.children,
                                  [&](const auto& below) { return this->stored(below, "a function takes it whole"); });
        using Op = typename Node::op_type;
        value_view result;
        if (const std::optional<any_tensor> known = node.op.known_result()) {
            result = plan.add_outside(*known);
        } else {
            result = temporary_for(node, plan, Op::name, reason);
            const auto inputs = hana::unpack(tree.children, [&](const auto&... leaves) {
                return std::array<value_view, Node::arity>{view_of(leaves, plan)...};
            });
            const auto fill = [](const void* op, const any_tensor& out, span<const any_tensor> tensors) {
                static_cast<const Op*>(op)->fill(out, tensors);
            };
            add_whole(fill, &plan.make<Op>(node.op), inputs, plan, result.value);
        }
        Recorder::record(tree, result.value, plan);
        return result;
    }

    template <order Order, node_of<kind::opaque> Node>
    [[GATHERFUSE_COLD]] value_view add_barrier(const Node& node, const char* reason) const {
        const value_view result = temporary_for(node, plan, "xtensor expression", reason);
        add_whole(copy_opaque<Node>, &plan.make<Node>(node), {}, plan, result.value, memory_read_by(*node.op.source));
        return result;
    }
};

}  // namespace gf::inline GATHERFUSE_BUILD::detail
