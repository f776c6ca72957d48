#pragma once

// Reverse mode as a rewrite. `pull(node, g)` takes a bound tree and the tree of its cotangent, and gives a Hana tuple
// of contributions: trees that the ordinary evaluator adds up, one for each way that an argument reaches the result.

#include <memory>
#include <vector>

#include "gatherfuse/autodiff/custom.hpp"
#include "gatherfuse/autodiff/dependence.hpp"
#include "gatherfuse/autodiff/nodes.hpp"
#include "gatherfuse/autodiff/slopes.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

template <size_t Number, class Tree>
struct contribution {
    static constexpr size_t number = Number;
    Tree gradient;
};

/// A gather from a `sparse_grad` argument, and the cotangent of what it picked.
template <size_t Number, class Addressing, class Index, class Tree>
struct sparse_contribution {
    static constexpr size_t number = Number;
    Addressing how;
    Index index;
    Tree gradient;
};

/// Outside functions cannot be rewritten: their adjoints run during the pass, and their results are kept here.
struct adjoint_context {
    workspace& space;
    std::vector<std::shared_ptr<const void>> results;
};

template <class... Tuples>
auto joined(const Tuples&... tuples) {
    return hana::flatten(hana::make_basic_tuple(tuples...));
}

template <class Node, class G>
auto pull(const Node& node, const G& g, adjoint_context& context) {
    if constexpr (varies<Node>)
        return adjoint(node, converted<value_t<Node>>(g), context);
    else
        return hana::make_basic_tuple();
}

/// `pull`, with a cotangent that is built only if it is needed.
template <class Node, class Build>
auto pull_if_varying(const Node& node, adjoint_context& context, const Build& build) {
    if constexpr (varies<Node>)
        return pull(node, build(algebra<value_t<Node>>{}), context);
    else
        return hana::make_basic_tuple();
}

/// `pull` from a node that was broadcast to the shape of `g`.
template <class Node, class G>
auto pull_broadcast(const Node& node, const G& g, adjoint_context& context) {
    if constexpr (Node::rank == 0 && G::rank > 0)
        return pull(node, make_total<sum_reducer>("gradient", g), context);
    else if constexpr (Node::rank < G::rank)
        return pull_broadcast(node, make_reduce<sum_reducer>("gradient", axis<0>{}, g), context);
    else if constexpr (requires {
                           requires std::same_as<decltype(node.op.rule), unsqueeze_rule<decltype(node.op.rule.axis)>>;
                       })
        return pull_broadcast(child<0>(node), make_reduce<sum_reducer>("gradient", node.op.rule.axis, g), context);
    else if constexpr (Node::rank == 0)
        return pull(node, g, context);
    else
        return pull(node, make_spread(expand_rule<Node::rank, Node::rank>{}, node.shape, g), context);
}

template <class Node, class G>
auto adjoint(const Node& /*node*/, const G& /*g*/, adjoint_context& /*context*/) {
    static_assert(
        never<Node>,
        "gatherfuse: part of this expression has no derivative; give map one as map(f, df, e...), use gf:: functions "
        "and built-in reductions, or wrap that part in gf::stop_gradient");
    return hana::make_basic_tuple();
}

template <size_t Number, bool Sparse, class T, size_t N, class Child, class G>
auto adjoint(const term<marker_op<variable_mark<Number, Sparse>, T, N>, Child>& /*node*/, const G& g,
             adjoint_context& /*context*/) {
    return hana::make_basic_tuple(contribution<Number, G>{g});
}

template <class... Children>
inline constexpr bool has_one_tensor = ((Children::rank > 0 ? 1 : 0) + ...) == 1;

template <class Function, class T, size_t N, class... Children, class G>
    requires has_derivative<Function>
auto adjoint(const term<map_op<Function, T, N>, Children...>& node, const G& g, adjoint_context& context) {
    const auto through = [&]<size_t I>(hana::size_t<I> /*position*/) {
        using Child = child_t<I, term<map_op<Function, T, N>, Children...>>;
        if constexpr (!varies<Child>) {
            return hana::make_basic_tuple();
        } else {
            const auto cotangent = hana::unpack(node.children, [&](const Children&... arguments) {
                return pulled<I>(node.op.function, g, node, arguments...);
            });
            if constexpr (Child::rank == N && has_one_tensor<Children...>)
                return pull(child<I>(node), cotangent, context);
            else
                return pull_broadcast(child<I>(node), cotangent, context);
        }
    };
    return [&]<size_t... I>(std::index_sequence<I...>) {
        return joined(through(hana::size_c<I>)...);
    }(std::index_sequence_for<Children...>{});
}

template <class Rule, class T, size_t N, class Child, class G>
auto adjoint(const term<reindex_op<Rule, T, N>, Child>& node, const G& g, adjoint_context& context) {
    const Rule& rule = node.op.rule;
    const Child& source = child<0>(node);
    if constexpr (requires { rule.target; }) {
        return pull_broadcast(source, g, context);
    } else if constexpr (requires { rule.second; }) {
        return pull(source, make_reindex(rule, g), context);
    } else if constexpr (Child::rank < N) {
        return pull(source, make_select(rule.axis, g, 0), context);
    } else if constexpr (Child::rank > N) {
        const slice_rule<decltype(rule.axis)> kept{
            rule.axis, rule.position, rule.position == -1 ? source.shape[rule.axis()] : rule.position + 1, 1};
        return pull(source, make_spread(kept, source.shape, make_unsqueeze(rule.axis, g)), context);
    } else {
        return pull(source, make_spread(rule, source.shape, g), context);
    }
}

template <class T, size_t N, class Child, class G>
auto adjoint(const term<reshape_op<T, N>, Child>& node, const G& g, adjoint_context& context) {
    return pull(child<0>(node), make_reshape(g, child<0>(node).shape), context);
}

template <class T, size_t N, class Child, class G>
auto adjoint(const term<once_op<T, N>, Child>& node, const G& g, adjoint_context& context) {
    return pull(child<0>(node), g, context);
}

template <class Node>
inline constexpr bool maps_one_tensor = false;
template <class Function, class T, size_t N, class... Children>
inline constexpr bool maps_one_tensor<term<map_op<Function, T, N>, Children...>> = has_one_tensor<Children...>;

template <size_t Number, class T, size_t N>
constexpr size_t number_of(const marker_op<variable_mark<Number, true>, T, N>* /*op*/) {
    return Number;
}

template <class Addressing, class T, size_t N, class Input, class Index, class G>
auto adjoint(const term<gather_op<Addressing, T, N>, Input, Index>& node, const G& g, adjoint_context& context) {
    const Input& input = child<0>(node);
    const Index& index = child<1>(node);
    const auto how = node.op.addressing.with(without_filler(node.op.addressing.bounds));
    using How = std::remove_const_t<decltype(how)>;
    if constexpr (is_sparse_variable<Input>) {
        constexpr size_t number = number_of(static_cast<const typename Input::op_type*>(nullptr));
        return hana::make_basic_tuple(sparse_contribution<number, How, Index, G>{how, index, g});
    } else if constexpr (maps_one_tensor<Input> && N > 0 && !decltype(how.bounds)::drops && !is_plan<Index>) {
        // Gathering first leaves the slope to be worked out for the picked elements only.
        const auto picked = [&]<class Child>(const Child& below) {
            if constexpr (Child::rank == 0)
                return below;
            else
                return make_gather(how, below, index);
        };
        return pull(hana::unpack(input.children,
                                 [&](const auto&... below) {
                                     return make_map(input.op.name, input.op.function, picked(below)...);
                                 }),
                    g, context);
    } else {
        return pull(input, make_scatter(how, reduce::sum, make_fill(T{}, input.shape), index, g), context);
    }
}

/// 1 where `value` is the extreme `best`, else 0.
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

/// `kept(tree)` is a reduced tree in a shape that broadcasts to `source`'s; `again<R>(tree)` reduces as the node did.
template <class Reducer, class Source, class Out, class G, class Kept, class Again>
auto reduction_cotangent(const Source& source, const Out& out, const G& g, const Kept& kept, const Again& again) {
    using T = value_t<Source>;
    using m = algebra<T>;
    if constexpr (std::same_as<Reducer, sum_reducer<T>>) {
        return make_expand(kept(g), source.shape);
    } else if constexpr (std::same_as<Reducer, mean_reducer<T>>) {
        const double count =
            static_cast<double>(size_of(source.shape)) / static_cast<double>(std::max<int64_t>(size_of(out.shape), 1));
        return make_expand(kept(m::div(g, m::number(count))), source.shape);
    } else if constexpr (std::same_as<Reducer, logsumexp_reducer<T>>) {
        const auto values = repeatable(source);
        if constexpr (folds<Source>)
            return m::chain(kept(g), m::template of<fn::exp>(m::sub(values, kept(again(Reducer{}, values)))));
        else
            return m::chain(kept(g), m::template of<fn::exp>(m::sub(values, kept(out))));
    } else if constexpr (std::same_as<Reducer, prod_reducer<T>>) {
        const auto values = repeatable(source);
        return m::chain(kept(g), make_map("gradient", product_without{}, values,
                                          kept(again(prod_reducer<T>{}, ones_for_zeros(values))),
                                          kept(again(sum_reducer<T>{}, zero_flags(values)))));
    } else {
        const auto values = comparable(source);
        const auto hits = make_map("gradient", attains{}, values, kept(again(Reducer{}, values)));
        return m::chain(hits, kept(m::div(g, again(sum_reducer<T>{}, hits))));
    }
}

template <class Reducer, class Child, class G>
auto adjoint(const term<total_op<Reducer>, Child>& node, const G& g, adjoint_context& context) {
    const auto again = []<class R>(R /*reducer*/, const auto& tree) {
        return make_term(total_op<R>{{}, "gradient", fresh_id()}, tree);
    };
    return pull(child<0>(node), reduction_cotangent<Reducer>(child<0>(node), node, g, std::identity{}, again), context);
}

template <class Reducer, class Axis, size_t N, class Child, class G>
auto adjoint(const term<reduce_op<Reducer, Axis, N>, Child>& node, const G& g, adjoint_context& context) {
    const Axis dim = node.op.axis;
    const auto kept = [&](const auto& tree) { return make_unsqueeze(dim, tree); };
    const auto again = [&]<class R>(R /*reducer*/, const auto& tree) {
        return make_term(reduce_op<R, Axis, N>{{}, "gradient", dim, fresh_id()}, tree);
    };
    return pull(child<0>(node), reduction_cotangent<Reducer>(child<0>(node), node, g, kept, again), context);
}

template <class Addressing, class Reduction, class T, size_t N, class Self, class Index, class Source, class G>
    requires std::derived_from<Reduction, builtin_reduction> || std::same_as<Reduction, overwrite>
auto adjoint(const term<scatter_op<Addressing, Reduction, T, N>, Self, Index, Source>& node, const G& g,
             adjoint_context& context) {
    using m = algebra<T>;
    const Addressing& how = node.op.addressing;
    const scatter_flags flags{node.op.flags.excludes_self};
    const Self& self = child<0>(node);
    const Index& index = child<1>(node);
    const auto shape = picked_shape_of(node);
    // The source as the index sees it; pulling through this pads or sums the gradient.
    const auto source = [&] {
        if constexpr (Source::rank == 0)
            return make_expand(child<2>(node), shape);
        else if constexpr (Addressing::slices)
            return child<2>(node);
        else
            return make_reindex(crop_rule<N>{shape}, child<2>(node));
    }();
    const auto picked = [&](const auto& tree) { return make_gather(how.with(yield(how.bounds, 0)), tree, index); };
    const auto unreached = [&](const auto& tree) { return make_scatter(how, overwrite{}, tree, index, m::number(0)); };
    const auto if_included = [&](const auto& tree) { return make_switch(flags.excludes_self, tree, unreached(tree)); };
    const auto both = [&](const auto& for_self, const auto& for_source) {
        return joined(pull_if_varying(self, context, for_self), pull_if_varying(source, context, for_source));
    };
    // The cotangents are generic lambdas, so that one which is not needed is not compiled.
    const auto g_of = [&](auto /*deferred*/) { return g; };

    if constexpr (std::same_as<Reduction, overwrite>) {
        const auto winners =
            make_scatter(how, overwrite{}, make_fill(int64_t{-1}, self.shape), index, make_iota(shape));
        const auto wins = algebra<int64_t>::equal(picked(winners), make_iota(shape));
        return both([&](auto later) { return unreached(g_of(later)); },
                    [&](auto later) { return m::only_if(wins, picked(g_of(later))); });
    } else if constexpr (std::same_as<Reduction, sum_reduction>) {
        return both([&](auto later) { return if_included(g_of(later)); },
                    [&](auto later) { return picked(g_of(later)); });
    } else if constexpr (std::same_as<Reduction, mean_reduction>) {
        const auto terms = m::add(make_counts(how, self.shape, index), m::number(flags.excludes_self ? 0 : 1));
        const auto share = m::div(g, m::template of<fn::maximum>(terms, m::number(1)));
        return both([&](auto /*later*/) { return if_included(share); }, [&](auto /*later*/) { return picked(share); });
    } else if constexpr (std::same_as<Reduction, prod_reduction>) {
        const auto product =
            make_scatter(how, reduce::prod, ones_for_zeros(self), index, ones_for_zeros(source), flags);
        const auto zeros = make_scatter(how, reduce::sum, zero_flags(self), index, zero_flags(source), flags);
        return both(
            [&](auto later) {
                return if_included(
                    m::chain(g_of(later), make_map("gradient", product_without{}, self, product, zeros)));
            },
            [&](auto later) {
                return m::chain(picked(g_of(later)),
                                make_map("gradient", product_without{}, source, picked(product), picked(zeros)));
            });
    } else {
        const auto old_values = comparable(self);
        const auto values = comparable(source);
        const auto best = make_scatter(how, node.op.reduction, old_values, index, values, flags);
        const auto self_hits = make_map("gradient", attains{}, old_values, best);
        const auto source_hits = make_map("gradient", attains{}, values, picked(best));
        const auto share = m::div(g, make_scatter(how, reduce::sum, self_hits, index, source_hits, flags));
        return both([&](auto /*later*/) { return if_included(m::chain(self_hits, share)); },
                    [&](auto /*later*/) { return m::chain(source_hits, picked(share)); });
    }
}

template <class Forward, class Backward, class Call, class T, size_t N, class... Children, class G>
auto adjoint(const term<custom_op<Forward, Backward, Call, T, N>, Children...>& node, const G& g,
             adjoint_context& context) {
    const auto cotangent = evaluate_new<tensor_t<G>>(g, context.space);
    const auto gradients = std::make_shared<std::tuple<tensor_t<Children>...>>(std::apply(
        [&](const auto&... inputs) { return node.op.backward(cotangent, inputs...); }, node.op.first_call->inputs));
    context.results.push_back(gradients);
    const auto through = [&]<class Child>(size_t position, const Child& below, const auto& gradient) {
        const auto tree = make_storage(strided_of<Child::rank>(gradient));
        if (varies<Child> && !same(tree.shape, below.shape))
            fail("custom", "backward gave shape ", tree.shape, " for operand ", position, ", which has shape ",
                 below.shape);
        return pull(below, tree, context);
    };
    return [&]<size_t... I>(std::index_sequence<I...>) {
        return joined(through(I, child<I>(node), std::get<I>(*gradients))...);
    }(std::index_sequence_for<Children...>{});
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
