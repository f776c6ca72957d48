#pragma once

// Turns the tree of one loop into its kernel. Planning has taken out every node that one pass cannot compute.

#include "gatherfuse/expr/indexing.hpp"
#include "gatherfuse/expr/map.hpp"
#include "gatherfuse/expr/markers.hpp"
#include "gatherfuse/expr/operand.hpp"
#include "gatherfuse/kernel/apply.hpp"
#include "gatherfuse/kernel/either.hpp"
#include "gatherfuse/kernel/pick.hpp"
#include "gatherfuse/kernel/scope.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// Out of line, since every leaf has one; and pure, so that a loop with no plan can drop the call.
template <size_t N>
[[gnu::noinline, gnu::pure, GATHERFUSE_FEW_PASSES]] byte_range memory_of_leaf(const void* data, size_t element_size,
                                                                              const extents<N>& shape,
                                                                              const extents<N>& strides) {
    return bytes_spanned(data, element_size, shape, strides);
}

template <class T, size_t N, class Scope>
inline auto load_from(const strided<const T, N>& tensor, planned_value* value, const Scope& where) {
    auto offset = affine_in(where, tensor.strides);
    return load_kernel<T, Scope::variables, Scope::uses>{
        tensor.data == nullptr ? nullptr : tensor.data + offset.origin,
        offset.strides,
        {value, offset.origin, memory_of_leaf(tensor.data, sizeof(T), tensor.shape, tensor.strides)}};
}

template <class T, size_t N, owner Owner, class Scope>
inline auto lower(const term<memory_op<T, N, Owner>>& node, const Scope& where) {
    return load_from(node.op.tensor, node.op.value, where);
}

template <size_t N, class Pointer, class Scope>
auto lower(const term<plan_op<N, Pointer>>& node, const Scope& where) {
    return load_from(row_major(node.op.without_keys ? nullptr : keys_of(*node.op.plan), node.shape), nullptr, where);
}

template <class T, size_t N, class Scope>
inline constant_kernel<T> lower(const term<fill_op<T, N>>& node, const Scope& /*where*/) {
    return {node.op.value};
}

template <size_t N, class Scope>
auto lower(const term<iota_op<N>>& node, const Scope& where) {
    return affine_in(where, node.op.steps);
}

template <class E>
struct element_function : opaque_function {
    template <class... Coordinates>
    typename E::value_type operator()(const E* source, Coordinates... coordinates) const {
        const std::array<size_t, sizeof...(Coordinates)> position{static_cast<size_t>(coordinates)...};
        const auto skipped = static_cast<std::ptrdiff_t>(position.size() - source->dimension());
        return source->element(position.begin() + skipped, position.end());
    }
};

template <class E, size_t N, class Scope>
auto lower(const term<opaque_op<E, N>>& node, const Scope& where) {
    return [&]<size_t... D>(std::index_sequence<D...>) {
        return make_apply<value_t<E>>(element_function<E>{},
                                      opaque_kernel<E>{{node.op.source}, memory_read_by(*node.op.source)},
                                      affine_in(where, make_coordinate(node.shape, D).op.steps)...);
    }(std::make_index_sequence<N>{});
}

// A kernel's children are built in their places. Copying each up through every level above it would add to the time
// that an expression takes to compile, with the square of its depth.

template <class Node, class Scope, class Rule>
using lowered_t = decltype(lower(std::declval<const Node&>(),
                                 follow(std::declval<Scope>(), std::declval<Rule>(), extents<Node::rank>{})));

template <class Function, class T, size_t N, class... Children, class Scope, size_t... I>
inline auto lower_map(const term<map_op<Function, T, N>, Children...>& node, const Scope& where,
                      std::index_sequence<I...> /*children*/) {
    return apply_kernel<Function, T, std::index_sequence<I...>,
                        lowered_t<Children, Scope, expand_rule<Children::rank, N>>...>{
        address_of(node.op.function),
        {{lower(in_slot<I, Children>(node.children).value,
                follow(where, expand_rule<Children::rank, N>{}, in_slot<I, Children>(node.children).value.shape))}...}};
}

template <class Function, class T, size_t N, class... Children, class Scope>
inline auto lower(const term<map_op<Function, T, N>, Children...>& node, const Scope& where) {
    return lower_map(node, where, std::index_sequence_for<Children...>{});
}

template <class Rule, class T, size_t N, class Child, class Scope>
inline auto lower(const term<reindex_op<Rule, T, N>, Child>& node, const Scope& where) {
    return lower(child<0>(node), follow(where, node.op.rule, child<0>(node).shape));
}

template <class Mark, class T, size_t N, class Child, class Scope>
auto lower(const term<marker_op<Mark, T, N>, Child>& node, const Scope& where) {
    return lower(child<0>(node), where);
}

template <class T, size_t N, class First, class Second, class Scope>
auto lower(const term<choice_op<T, N>, First, Second>& node, const Scope& where) {
    return make_either(node.op.takes_second, lower(child<0>(node), where), lower(child<1>(node), where));
}

/// Neighbouring coordinates share a quotient, which strips then work out once.
struct position_quotient {
    static int64_t of(const fn::division<int64_t>& parts) { return parts.quotient; }
    int64_t operator()(int64_t flat, int64_t stride) const { return quick_quotient(flat, stride); }
};

struct position_remainder {
    int64_t operator()(int64_t position, int64_t quotient, int64_t extent) const {
        return position - quotient * extent;
    }
};

/// Binds one variable for each coordinate of `source`, worked out from the row-major position in variable `Flat`.
template <size_t Flat, size_t Bound, class Child>
auto lower_unravelled(const Child& source) {
    constexpr size_t V = Flat + 1 + Bound;
    if constexpr (Bound == Child::rank) {
        return [&]<size_t... D>(std::index_sequence<D...>) {
            return lower(source, scope<V, bit(Flat + 1 + D)...>{{coordinate{Flat + 1 + D, 1, 0}...}});
        }(std::make_index_sequence<Child::rank>{});
    } else {
        affine_kernel<V, bit(Flat)> flat{0, {}};
        flat.strides[Flat] = 1;
        const auto divided = [&](size_t d) {
            return make_apply<int64_t>(position_quotient{}, flat,
                                       constant_kernel<int64_t>{row_major_strides(source.shape)[d]});
        };
        const auto position = [&] {
            const constant_kernel<int64_t> extent{source.shape[Bound]};
            if constexpr (Bound == 0)
                return divided(0);
            else if constexpr (Bound + 1 == Child::rank)
                return make_apply<int64_t>(position_remainder{}, flat, divided(Bound - 1), extent);
            else
                return make_apply<int64_t>(position_remainder{}, divided(Bound), divided(Bound - 1), extent);
        }();
        return make_pick<V>(unchecked, source.shape[Bound], {}, position, lower_unravelled<Flat, Bound + 1>(source));
    }
}

template <class T, size_t N, class Child, class Scope>
auto lower(const term<reshape_op<T, N>, Child>& node, const Scope& where) {
    constexpr size_t V = Scope::variables;
    const Child& source = child<0>(node);
    const auto flat = affine_in(where, row_major_strides(node.shape));
    if constexpr (Child::rank == 0)
        return lower(source, scope<V>{});
    else if constexpr (Child::rank == 1)
        return make_pick<V>(unchecked, source.shape[0], {}, flat,
                            lower(source, scope<V + 1, bit(V)>{{coordinate{V, 1, 0}}}));
    else
        return make_pick<V>(unchecked, size_of(source.shape), {}, flat, lower_unravelled<V, 0>(source));
}

/// A plan has applied its policy already, and marked what it drops.
template <class Index, class Bounds>
inline auto bounds_for(const Index& /*index*/, const Bounds& bounds) {
    if constexpr (is_plan<Index>)
        return skip;
    else
        return bounds;
}

template <class Addressing, class T, size_t N, class Input, class Index, class Scope>
inline auto lower(const term<gather_op<Addressing, T, N>, Input, Index>& node, const Scope& where) {
    const Addressing& how = node.op.addressing;
    const Input& input = child<0>(node);
    const Index& index = child<1>(node);
    T filler = how.bounds.template filler<T>();
    if constexpr (is_plan<Index> && std::same_as<typename Addressing::bounds_type, checked_bounds>)
        filler = filler_as<T>(index.op.plan->filler);
    const auto bounds = without_filler(bounds_for(index, how.bounds));
    const auto of_index = index_scope(how, where, index.shape);
    const auto of_input = indexed_scope<Index::rank>(how, where, input.shape);
    return pick_kernel<Scope::variables, std::remove_const_t<decltype(bounds)>, decltype(lower(index, of_index)),
                       decltype(lower(input, of_input))>{bounds, input.shape[how.axis()], filler,
                                                         lower(index, of_index), lower(input, of_input)};
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
