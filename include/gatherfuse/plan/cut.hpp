#pragma once

// Cuts a bound tree into loops. This is where fusion is decided: a node is fused into its parent unless one pass cannot
// compute it or would repeat its work. Otherwise it becomes a step of its own, and its parent gets a leaf. Whether that
// leaf is then a whole temporary or only a block at a time is for `schedule` to say.

#include "gatherfuse/expr/reduce.hpp"
#include "gatherfuse/plan/draws.hpp"
#include "gatherfuse/plan/steps.hpp"
#include "gatherfuse/plan/writable.hpp"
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

/// Shape functions of the user's memory, which strides express without a step.
template <class Node>
inline constexpr bool is_strided_operand = false;
template <class T, size_t N>
inline constexpr bool is_strided_operand<term<memory_op<T, N>>> = true;
template <class Rule, class T, size_t N, class Child>
inline constexpr bool is_strided_operand<term<reindex_op<Rule, T, N>, Child>> =
    rearranges<term<reindex_op<Rule, T, N>, Child>> && is_strided_operand<Child>;

template <class Node>
auto strides_of_operand(const Node& node) {
    if constexpr (node_of<Node, kind::memory>)
        return node.op.tensor;
    else
        return reindexed(node.op.rule, strides_of_operand(child<0>(node)));
}

template <class Node>
concept one_hot_node =
    node_of<Node, kind::map> && std::same_as<decltype(Node::op_type::function), fn::is_class<value_t<Node>>>;

/// Copies an xtensor expression that is to be read once.
template <class Node>
void copy_opaque(const void* erased, const any_tensor& out, std::span<const any_tensor> /*inputs*/) {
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

/// `Shared` lists the named parts that are to be computed once.
template <class Recorder = no_gradients, class Shared = part_list<>>
struct cutter {
    program& plan;

    /// `node`, with each part that needs a loop of its own planned, and replaced by a leaf.
    template <use Use, class Node>
    [[gnu::cold]] auto fused(const Node& node) const {
        if constexpr (Node::arity == 0 && !read_once_node<Node> && !barrier_node<Node>) {
            return node;
        } else if constexpr (!std::same_as<cutter_for<Node>, cutter>) {
            return cutter_for<Node>{plan}.template fused<Use>(node);
        } else if constexpr (barrier_node<Node> || read_once_node<Node> || Shared::template has<Node>) {
            return stored(node, reason_for<Node>(Use));
        } else if constexpr (marked_as<Node, named_mark>) {
            return fused<Use>(child<0>(node));
        } else if constexpr (Use == use::broadcast && node_of<Node, kind::map> && is_costly<Node>) {
            return stored(node, reason_for<Node>(Use));
        } else if constexpr (node_of<Node, kind::choice>) {
            return node;
        } else if constexpr (node_of<Node, kind::gather>) {
            const auto input = fused<use::gathered>(child<0>(node));
            const auto picked_from = speculated<Use>(input, node);
            return checked_term(node.op, picked_from, fused<Use>(child<1>(node)));
        } else if constexpr (node_of<Node, kind::reshape>) {
            return fused_reshape<Use>(node, fused<Use>(child<0>(node)));
        } else {
            return rebuild(node, [&]<class Child>(const Child& below) {
                return this->template fused < Use == use::once && repeats<Node, Child> ? use::broadcast : Use > (below);
            });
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
    [[gnu::cold]] value_view add(const Node& node, const char* reason) const {
        if constexpr (node_of<Node, kind::memory>) {
            return view_of(node, plan);
        } else if constexpr (!std::same_as<cutter_for<Node>, cutter>) {
            return cutter_for<Node>{plan}.template add<Order>(node, reason);
        } else if constexpr (marked_as<Node, named_mark>) {
            return once(node.op.mark.id, [&] { return add<Order>(child<0>(node), reason); });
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
            return add_fused<Order>(checked_term(node.op, below), reason);
        } else if constexpr (one_hot_node<Node>) {
            // Where all of it is wanted, writing zeros and then the ones spares a comparison for each element.
            using T = value_t<Node>;
            const auto& labels = child<0>(node);
            return add<Order>(make_scatter(address<by_element>(node.op.name, axis<Node::rank - 1>{}, skip), overwrite{},
                                           make_fill(convert<T>(false), node.shape), labels,
                                           make_fill(convert<T>(true), labels.shape)),
                              reason);
        } else if constexpr (barrier_node<Node> || read_once_node<Node>) {
            return once(node.op.id, [&] { return add_barrier<Order>(node, reason); });
        } else {
            return add_fused<Order>(fused<use::once>(node), reason);
        }
    }

    /// What `make` adds, unless that was done for this id. It is done again if a gradient is wanted that was not
    /// before.
    value_view once(node_id id, function_ref<value_view()> make) const {
        const value_view* known = plan.find(id);
        if (known != nullptr &&
            (known->value->original->recorded || std::same_as<Recorder, no_gradients> || plan.recording == nullptr))
            return *known;
        const value_view made = make();
        plan.remember(id, made);
        return made;
    }

private:
    /// What does not apply to a node is dropped, so that more expressions share the code for it.
    template <class Node>
    using cutter_for = cutter<std::conditional_t<Recorder::template tracks<Node>, Recorder, no_gradients>,
                              std::conditional_t<has_kind<Node, kind::marker>, Shared, part_list<>>>;

    /// Whether a node may read an element of its child many times, as far as the types tell.
    template <class Node, class Child>
    static constexpr bool repeats =
        Child::rank < Node::rank || requires { requires decltype(Node::op_type::rule)::broadcasts; };

    /// The input of a gather, stored if it is costly and picked many times over.
    template <use Use, class Input, class Node>
    [[gnu::cold]] auto speculated(const Input& input, const Node& node) const {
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
    /// only if few are picked.
    template <use Use, class Node, class Below>
    auto fused_reshape(const Node& node, const Below& below) const {
        if constexpr (is_strided_operand<Below> && Use == use::gathered) {
            const auto tensor = strides_of_operand(below);
            const auto seen = reshaped(tensor, node.shape);
            return make_choice(seen.has_value(), checked_term(node.op, below),
                               make_memory(seen.value_or(row_major(tensor.data, node.shape))));
        } else if constexpr (node_of<Below, kind::generated> && requires { below.op.value; }) {
            return make_fill(below.op.value, node.shape);
        } else if constexpr (!planned_leaf<Below> &&
                             (Use == use::gathered || node_of<Below, kind::generated, kind::plan, kind::opaque>)) {
            return checked_term(node.op, below);
        } else {
            constexpr owner owned_by = Recorder::template tracks<Node> ? owner::gradient : owner::plan;
            return leaf_of<value_t<Node>, Node::rank, owned_by>(
                plan.reshaped(add_fused<order::rows>(below, "it is reshaped"), padded(node.shape, 1)));
        }
    }

    template <order Order, class Tree>
    [[gnu::cold]] value_view add_fused(const Tree& tree, const char* reason) const {
        if constexpr (node_of<Tree, kind::memory>) {
            return view_of(tree, plan);
        } else if constexpr (is_strided_operand<Tree>) {
            return plan.add_outside(erased(strides_of_operand(tree)));
        } else {
            const value_view result = temporary_for(tree, plan, "expression", reason);
            with_narrowed(tree, [&](const auto& narrowed) { add_store<Order>(narrowed, plan, result.value); });
            Recorder::record(tree, result.value, plan);
            return result;
        }
    }

    /// An operand of a barrier. If the gradient will compare it with the result, both must come from the very same
    /// values.
    template <class Node, class Child>
    auto operand_of(const Child& below) const {
        if constexpr (Recorder::template compares<Node> && computes<Child>)
            return stored(below, "its gradient finds the extreme among these values");
        else
            return fused<use::once>(below);
    }

    template <order Order, node_of<kind::reduce, kind::total> Node>
    [[gnu::cold]] value_view add_barrier(const Node& node, const char* reason) const {
        using Reducer = typename Node::op_type::reducer;
        const auto tree = checked_term(node.op, operand_of<Node>(child<0>(node)));
        const value_view result = temporary_for(node, plan, node.op.name, reason);
        with_narrowed(child<0>(tree), [&](const auto& source) {
            if constexpr (node_of<Node, kind::total>)
                add_total<Reducer>(node.op.name, source, plan, result.value);
            else
                add_fold<Reducer>(node.op.name, node.op.axis, source, plan, result.value);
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
    [[gnu::cold]] value_view add_barrier(const Node& node, const char* reason) const {
        const auto index = fused<use::once>(child<1>(node));
        const auto source = operand_of<Node>(child<2>(node));
        const auto tree = checked_term(node.op, start_of<Order>(node), index, source);
        const value_view result = add_any_scatter<Order>(tree, reason);
        Recorder::record(tree, result.value, plan);
        return result;
    }

    template <order Order, class Tree>
    [[gnu::cold]] value_view add_any_scatter(const Tree& tree, const char* reason) const {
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
            if constexpr (lacks_identity<Tree>)
                if (tree.op.flags.excludes_self) return plain.add<Order>(expanded_without_self(tree), reason);
            const value_view result = temporary_for(tree, plan, tree.op.addressing.name, reason);
            with_narrowed(tree, [&](const auto& narrowed) { add_scatter<Order>(narrowed, plan, result.value); });
            return result;
        }
    }

    template <order Order, node_of<kind::whole> Node>
    [[gnu::cold]] value_view add_barrier(const Node& node, const char* reason) const {
        const auto tree =
            rebuild(node, [&](const auto& below) { return this->stored(below, "a function takes it whole"); });
        using Op = typename Node::op_type;
        value_view result;
        if (const std::optional<any_tensor> known = node.op.known_result()) {
            result = plan.add_outside(*known);
        } else {
            result = temporary_for(node, plan, Op::name, reason);
            const auto inputs = hana::unpack(tree.children, [&](const auto&... leaves) {
                return std::array<value_view, Node::arity>{view_of(leaves, plan)...};
            });
            const auto fill = [](const void* op, const any_tensor& out, std::span<const any_tensor> tensors) {
                static_cast<const Op*>(op)->fill(out, tensors);
            };
            add_whole(fill, &plan.make<Op>(node.op), inputs, plan, result.value);
        }
        Recorder::record(tree, result.value, plan);
        return result;
    }

    template <order Order, node_of<kind::opaque> Node>
    [[gnu::cold]] value_view add_barrier(const Node& node, const char* reason) const {
        const value_view result = temporary_for(node, plan, "xtensor expression", reason);
        add_whole(copy_opaque<Node>, &plan.make<Node>(node), {}, plan, result.value, memory_read_by(*node.op.source));
        return result;
    }
};

}  // namespace gf::inline GATHERFUSE_BUILD::detail
