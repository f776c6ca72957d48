#pragma once

// The derivatives of the nodes that are a loop of their own, and the recorder that puts each step on the tape.
// `out` is the leaf of the node's own value, and `g` that of its cotangent.

#include "gatherfuse/autodiff/adjoint.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// 1 where `value` is the extreme `best`, else 0. Both come from the same stored values.
struct attains {
    template <class T>
    T operator()(T value, T best) const {
        return value == best || std::isnan(value) ? 1 : 0;
    }
};

/// The product of all factors but `value`, from the product of those that are not 0 and the number that are.
struct product_without {
    template <class T>
    T operator()(T value, T product, T zeros) const {
        if (value == 0) return zeros == 1 ? product : 0;
        return zeros == 0 ? product / value : 0;
    }
};

template <class Tree>
auto ones_for_zeros(const Tree& tree) {
    using m = algebra<value_t<Tree>>;
    return m::where(m::is_zero(tree), m::number(1), tree);
}

template <class Tree>
auto zero_flags(const Tree& tree) {
    return converted<value_t<Tree>>(algebra<value_t<Tree>>::is_zero(tree));
}

template <class Reduction>
concept extreme_reduction = one_of<Reduction, amax_reduction, amin_reduction>;

template <node_of<kind::reduce, kind::total> Node, class Leaf>
[[GATHERFUSE_COLD]] void barrier_adjoint(const Node& node, const Leaf& out, const Leaf& g, tape& past) {
    using T = value_t<Node>;
    using m = algebra<T>;
    using Reducer = typename Node::op_type::reducer;
    const auto& source = child<0>(node);
    // A reduced tree in a shape that broadcasts to the source's, and another tree reduced as the source was.
    const auto spread = [&](const auto& tree) {
        if constexpr (node_of<Node, kind::total>)
            return tree;
        else
            return make_unsqueeze(node.op.axis, tree);
    };
    const auto reduced = [&]<class Other>(Other /*reducer*/, const auto& tree) {
        if constexpr (node_of<Node, kind::total>)
            return kept(checked_term(total_op<Other>{{}, "gradient", fresh_id()}, tree), past);
        else
            return kept(
                checked_term(
                    reduce_op<Other, decltype(node.op.axis), Node::rank>{{}, "gradient", node.op.axis, fresh_id()},
                    tree),
                past);
    };
    if constexpr (std::same_as<Reducer, sum_reducer<T>>) {
        backpropagate(source, make_expand(spread(g), source.shape), past);
    } else if constexpr (std::same_as<Reducer, mean_reducer<T>>) {
        const int64_t terms = size_of(source.shape) / std::max<int64_t>(size_of(out.shape), 1);
        backpropagate(source,
                      make_expand(spread(kept(m::div(g, m::number(static_cast<double>(terms))), past)), source.shape),
                      past);
    } else if constexpr (std::same_as<Reducer, logsumexp_reducer<T>>) {
        backpropagate(source, m::chain(spread(g), m::of(fn::exp{}, m::sub(source, spread(out)))), past);
    } else if constexpr (std::same_as<Reducer, prod_reducer<T>>) {
        const auto product = reduced(prod_reducer<T>{}, ones_for_zeros(source));
        const auto zeros = reduced(sum_reducer<T>{}, zero_flags(source));
        backpropagate(
            source,
            m::chain(spread(g), make_map("gradient", product_without{}, source, spread(product), spread(zeros))), past);
    } else {
        static_assert(extreme_reduction<typename Reducer::monoid>);
        const auto hits = make_map("gradient", attains{}, source, spread(out));
        backpropagate(source, m::chain(hits, spread(m::div(g, reduced(sum_reducer<T>{}, hits)))), past);
    }
}

template <node_of<kind::scatter> Node, class Leaf>
[[GATHERFUSE_COLD]] void barrier_adjoint(const Node& node, const Leaf& out, const Leaf& g, tape& past) {
    using T = value_t<Node>;
    using m = algebra<T>;
    using Reduction = decltype(node.op.reduction);
    const auto& how = node.op.addressing;
    const scatter_flags flags{node.op.flags.excludes_self};
    const auto& self = child<0>(node);
    const auto& index = child<1>(node);
    const auto shape = picked_shape_of(node);
    // The source as the index sees it. Going back through this pads or sums its cotangent.
    const auto source = [&] {
        if constexpr (child_t<2, Node>::rank == 0)
            return make_expand(child<2>(node), shape);
        else if constexpr (decltype(node.op.addressing)::slices)
            return child<2>(node);
        else
            return make_reindex(crop_rule<Node::rank>{shape}, child<2>(node));
    }();
    const auto picked = [&](const auto& tree) { return make_gather(how.with(yield(how.bounds, 0)), tree, index); };
    // Generic, so that nothing is compiled for a `self` that does not vary.
    const auto to_self = [&](const auto& cotangent, bool forgotten) {
        if constexpr (varies<child_t<0, Node>>) {
            auto whole = kept(cotangent, past);
            if (forgotten) whole = kept(make_scatter(how, overwrite{}, whole, index, m::number(0)), past);
            backpropagate(self, whole, past);
        }
    };

    if constexpr (std::same_as<Reduction, overwrite>) {
        to_self(g, true);
        if constexpr (varies<child_t<2, Node>>) {
            const auto winners =
                kept(make_scatter(how, overwrite{}, make_fill(int64_t{-1}, self.shape), index, make_iota(shape)), past);
            backpropagate(source, m::only_if(algebra<int64_t>::equal(picked(winners), make_iota(shape)), picked(g)),
                          past);
        }
    } else if constexpr (std::same_as<Reduction, sum_reduction>) {
        to_self(g, flags.excludes_self);
        backpropagate(source, picked(g), past);
    } else if constexpr (std::same_as<Reduction, mean_reduction>) {
        const auto terms =
            m::add(make_counts(how, self.shape, index, counts_id(node.op.id)), m::number(flags.excludes_self ? 0 : 1));
        const auto share = kept(m::div(g, m::of(fn::maximum{}, terms, m::number(1))), past);
        to_self(share, flags.excludes_self);
        backpropagate(source, picked(share), past);
    } else if constexpr (std::same_as<Reduction, prod_reduction>) {
        const auto product =
            kept(make_scatter(how, reduce::prod, ones_for_zeros(self), index, ones_for_zeros(source), flags), past);
        const auto zeros =
            kept(make_scatter(how, reduce::sum, zero_flags(self), index, zero_flags(source), flags), past);
        to_self(m::chain(g, make_map("gradient", product_without{}, self, product, zeros)), flags.excludes_self);
        backpropagate(
            source,
            m::chain(picked(g), make_map("gradient", product_without{}, source, picked(product), picked(zeros))), past);
    } else {
        static_assert(extreme_reduction<Reduction>);
        const auto self_hits = make_map("gradient", attains{}, self, out);
        const auto source_hits = make_map("gradient", attains{}, source, picked(out));
        const auto share = kept(m::div(g, make_scatter(how, reduce::sum, self_hits, index, source_hits, flags)), past);
        to_self(m::chain(self_hits, share), flags.excludes_self);
        backpropagate(source, m::chain(source_hits, picked(share)), past);
    }
}

/// A function of whole tensors gives the cotangent of each operand itself, as a tree.
template <node_of<kind::whole> Node, class Leaf>
[[GATHERFUSE_COLD]] void barrier_adjoint(const Node& node, const Leaf& /*out*/, const Leaf& g, tape& past) {
    const auto cotangents =
        hana::unpack(node.children, [&](const auto&... operands) { return node.op.cotangents(g, operands...); });
    [&]<size_t... I>(std::index_sequence<I...>) {
        (backpropagate(child<I>(node), std::get<I>(cotangents), past), ...);
    }(std::make_index_sequence<Node::arity>{});
}

template <class Tree>
[[GATHERFUSE_COLD]] void go_back_over(const void* erased, [[maybe_unused]] const value_view& out,
                                      const value_view& cotangent, tape& past) {
    const auto& node = *static_cast<const Tree*>(erased);
    const auto g = leaf_of<value_t<Tree>, Tree::rank>(cotangent);
    if constexpr (barrier_node<Tree>)
        barrier_adjoint(node, leaf_of<value_t<Tree>, Tree::rank>(out), g, past);
    else
        backpropagate(node, g, past);
}

/// The recorder for trees that a gradient flows through.
struct with_gradients {
    template <class Node>
    static constexpr bool tracks = varies<Node>;

    template <class Node>
    static constexpr bool compares = requires {
        requires extreme_reduction<typename Node::op_type::reducer::monoid>;
    } || requires { requires extreme_reduction<decltype(Node::op_type::reduction)>; };

    template <class Tree>
    static void record(const Tree& tree, planned_value* value, program& plan) {
        if (plan.recording != nullptr) plan.recording->record(value, &plan.make<Tree>(tree), go_back_over<Tree>);
    }
};

/// A part with no derivative is an error only if `grad` finds that a gradient flows through it.
template <class Tree>
using recorder_for =
    std::conditional_t<varies<Tree> && !dependence_of<Tree>.lacks_derivative && !dependence_of<Tree>.misuses_sparse,
                       with_gradients, no_gradients>;

}  // namespace gf::inline GATHERFUSE_BUILD::detail
