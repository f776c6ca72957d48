#pragma once

// The derivative of the tree of one step. `backpropagate(node, g, past)` takes the cotangent `g` of `node`, as a tree,
// down to the leaves that vary, and adds to theirs on the tape. There is an overload of `adjoint` for each kind of
// node.

#include "gatherfuse/autodiff/broadcasts.hpp"
#include "gatherfuse/autodiff/dependence.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// A cotangent as a value of the program, and so as a leaf.
template <class G>
auto kept(const G& g, tape& past) {
    return cutter<>{past.plan}.stored(g, "it is a cotangent");
}

template <class Node, class G>
[[GATHERFUSE_COLD]] void backpropagate(const Node& node, const G& g, tape& past) {
    if constexpr (!varies<Node>)
        return;
    else if constexpr (!std::same_as<value_t<Node>, value_t<G>>)
        backpropagate(node, converted<value_t<Node>>(g), past);
    else if constexpr (node_of<Node, kind::memory>)
        past.accumulate<value_t<Node>>(node.op.value, cutter<>{past.plan}.add(g, "it is a cotangent"));
    else if constexpr (weight<G> > tuning::largest_fused_cotangent)
        adjoint(node, kept(g, past), past);
    else
        adjoint(node, g, past);
}

template <class Node>
concept unsqueeze_node =
    node_of<Node, kind::reindex> &&
    std::same_as<decltype(Node::op_type::rule), unsqueeze_rule<decltype(Node::op_type::rule.axis)>>;

/// For a node that was broadcast to the shape of `g`.
template <class Node, class G>
void backpropagate_broadcast(const Node& node, const G& g, tape& past) {
    if constexpr (!varies<Node>) {
        return;
    } else if constexpr (Node::rank == 0 && G::rank == 0) {
        backpropagate(node, g, past);
    } else if constexpr (Node::rank == 0) {
        backpropagate(node, kept(make_total<sum_reducer>("gradient", g), past), past);
    } else if constexpr (Node::rank < G::rank) {
        backpropagate_broadcast(node, kept(make_reduce<sum_reducer>("gradient", axis<0>{}, g), past), past);
    } else if constexpr (unsqueeze_node<Node>) {
        backpropagate_broadcast(child<0>(node), kept(make_reduce<sum_reducer>("gradient", node.op.rule.axis, g), past),
                                past);
    } else {
        // Only the sizes tell whether an extent of 1 was broadcast. If none was, a gather's cotangent stays fused in
        // its scatter.
        if constexpr (node_of<Node, kind::gather>)
            if (same(node.shape, g.shape)) return backpropagate(node, g, past);
        const value_view summed =
            summed_to<value_t<G>>(padded(node.shape, 1), view_of(kept(g, past), past.plan), past.plan);
        backpropagate(node, leaf_of<value_t<G>, G::rank>(summed), past);
    }
}

template <class Node>
inline constexpr bool maps_one_tensor = false;
template <class Function, class T, size_t N, class... Children>
inline constexpr bool maps_one_tensor<term<map_op<Function, T, N>, Children...>> =
    ((Children::rank > 0 ? 1 : 0) + ...) == 1;

template <node_of<kind::map> Node, class G>
[[GATHERFUSE_COLD]] void adjoint(const Node& node, const G& g, tape& past) {
    const auto through = [&]<size_t I>(hana::size_t<I> /*position*/) {
        if constexpr (varies<child_t<I, Node>>) {
            const auto cotangent = hana::unpack(node.children, [&](const auto&... arguments) {
                return pulled<I>(node.op.function, g, node, arguments...);
            });
            if constexpr (child_t<I, Node>::rank == Node::rank && maps_one_tensor<Node>)
                backpropagate(child<I>(node), cotangent, past);
            else
                backpropagate_broadcast(child<I>(node), cotangent, past);
        }
    };
    [&]<size_t... I>(std::index_sequence<I...>) {
        (through(hana::size_c<I>), ...);
    }(std::make_index_sequence<Node::arity>{});
}

template <node_of<kind::marker, kind::choice> Node, class G>
[[GATHERFUSE_COLD]] void adjoint(const Node& node, const G& g, tape& past) {
    backpropagate(child<0>(node), g, past);
}

template <node_of<kind::reshape> Node, class G>
[[GATHERFUSE_COLD]] void adjoint(const Node& node, const G& g, tape& past) {
    backpropagate(child<0>(node), make_reshape(g, child<0>(node).shape), past);
}

template <node_of<kind::reindex> Node, class G>
[[GATHERFUSE_COLD]] void adjoint(const Node& node, const G& g, tape& past) {
    adjoint_of_rule(node.op.rule, child<0>(node), g, past);
}

template <size_t From, size_t N, class Source, class G>
void adjoint_of_rule(const expand_rule<From, N>& /*rule*/, const Source& source, const G& g, tape& past) {
    backpropagate_broadcast(source, g, past);
}

template <class First, class Second, class Source, class G>
void adjoint_of_rule(const transpose_rule<First, Second>& rule, const Source& source, const G& g, tape& past) {
    backpropagate(source, make_reindex(rule, g), past);
}

template <size_t N, class Source, class G>
void adjoint_of_rule(const permute_rule<N>& rule, const Source& source, const G& g, tape& past) {
    permute_rule<N> back{};
    for (size_t d = 0; d != N; ++d) back.places[rule.places[d]] = d;
    backpropagate(source, make_reindex(back, g), past);
}

template <class Axis, class Source, class G>
void adjoint_of_rule(const unsqueeze_rule<Axis>& rule, const Source& source, const G& g, tape& past) {
    backpropagate(source, make_select(rule.axis, g, 0), past);
}

/// For the rules that take a part of their source.
template <class Rule, class Source, class G>
    requires Rule::takes_part
void adjoint_of_rule(const Rule& rule, const Source& source, const G& g, tape& past) {
    any_extents starts{};
    any_extents steps{};
    any_extents part = filled<max_rank>(1);
    for (size_t d = 0; d != Source::rank; ++d) {
        const link taken = rule.link_of(d, source.shape[d]);
        starts[d] = taken.offset;
        steps[d] = taken.scale;
        part[d] = taken.scale == 0 && source.shape[d] > 0 ? 1 : padded(g.shape, 1)[taken.dim];
    }
    const value_view cotangent = past.plan.reshaped(view_of(kept(g, past), past.plan), part);
    backpropagate(
        source,
        leaf_of<value_t<G>, Source::rank>(padded_to(padded(source.shape, 1), starts, steps, cotangent, past.plan)),
        past);
}

/// Notes a gather from a `sparse_grad` argument, once for all its uses, and gives the value that takes its cotangent.
template <class Node>
planned_value* lookup_of(const Node& node, tape& past) {
    for (const sparse_lookup& known : past.lookups)
        if (known.id == node.op.id && known.table == child<0>(node).op.value) return known.picked;
    const auto& table = child<0>(node);
    constexpr size_t N = child_t<0, Node>::rank;
    constexpr size_t listed = listed_by<decltype(node.op.addressing), N>;
    const auto& how = node.op.addressing;
    const auto places = make_gather(how.with(yield(without_filler(how.bounds), dropped)),
                                    make_iota(splice<N - listed>(table.shape, listed, extents<0>{})), child<1>(node));
    past.lookups.push_back({node.op.id,
                            table.op.value,
                            listed,
                            cutter<>{past.plan}.add(places, "a sparse gradient lists it"),
                            temporary_for(node, past.plan, "lookup", "").value,
                            {past.position, static_cast<int64_t>(past.lookups.size())}});
    return past.lookups.back().picked;
}

template <node_of<kind::gather> Node, class G>
[[GATHERFUSE_COLD]] void adjoint(const Node& node, const G& g, tape& past) {
    using T = value_t<Node>;
    using Input = child_t<0, Node>;
    const Input& input = child<0>(node);
    const auto& index = child<1>(node);
    const auto how = node.op.addressing.with(without_filler(node.op.addressing.bounds));
    if constexpr (node_of<Input, kind::choice>) {
        adjoint(checked_term(node.op, child<0>(input), index), g, past);
    } else if constexpr (requires { requires Input::op_type::owned_by == owner::sparse_gradient; }) {
        past.accumulate<T>(lookup_of(node, past), view_of(kept(g, past), past.plan));
    } else if constexpr (node_of<Input, kind::memory>) {
        // Scattered straight into the cotangent so far, which then needs no sum.
        const auto scatter = [input, how, index, g, &past] {
            const value_view before = past.cotangent_of(input.op.value, padded(input.shape, 1));
            const auto self = before ? leaf_of<T, Input::rank>(before) : kept(make_fill(T{}, input.shape), past);
            past.replace_cotangent(
                input.op.value,
                cutter<>{past.plan}.add(make_scatter(how, reduce::sum, self, index, g), "it is a cotangent"));
        };
        if (size_of(g.shape) >= size_of(input.shape) / tuning::least_destination_for_a_partial_copy) return scatter();
        past.defer(input.op.value, past.plan.make<std::remove_const_t<decltype(scatter)>>(scatter));
    } else if constexpr (maps_one_tensor<Input> && Node::rank > 0 && !decltype(how.bounds)::drops &&
                         !is_plan<child_t<1, Node>>) {
        // Gathering first leaves the slope to be worked out for the picked elements only.
        const auto picked = [&]<class Child>(const Child& below) {
            if constexpr (Child::rank == 0)
                return below;
            else
                return make_gather(how, below, index);
        };
        backpropagate(hana::unpack(input.children,
                                   [&](const auto&... below) {
                                       return make_map(input.op.name, input.op.function, picked(below)...);
                                   }),
                      g, past);
    } else {
        backpropagate(input, kept(make_scatter(how, reduce::sum, make_fill(T{}, input.shape), index, g), past), past);
    }
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
