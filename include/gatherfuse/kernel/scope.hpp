#pragma once

// A scope says what each coordinate of a node is, in terms of a kernel's variables. Handing scopes down the
// tree is how shape functions vanish into strides and how gathers are pushed down to the leaves.

#include "gatherfuse/expr/reindex.hpp"
#include "gatherfuse/kernel/leaves.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// `offset + scale * variable`.
struct coordinate {
    size_t variable = 0;
    int64_t scale = 0;
    int64_t offset = 0;
};

/// `Uses`: for each dimension, the variables that its coordinate might be.
template <size_t V, variable_set... Uses>
struct scope {
    static constexpr size_t variables = V;
    static constexpr size_t rank = sizeof...(Uses);
    static constexpr variable_set uses = (variable_set{} | ... | Uses);

    std::array<coordinate, rank> at;

    static constexpr variable_set uses_of(dimension_set dimensions) {
        variable_set all = 0;
        size_t d = 0;
        ((all |= (dimensions >> d++ & 1U) != 0 ? Uses : 0), ...);
        return all;
    }
};

/// Stands in a rule for the variable that a gather or a reduction introduces.
inline constexpr size_t new_variable = 16;

enum class adds : std::uint8_t { nothing, variable };

/// The coordinate that a `step` leads to from a scope with that many `Variables`.
template <size_t Variables, size_t Rank>
inline coordinate linked(const std::array<coordinate, Rank>& outer, const link& step) {
    coordinate from{Variables, 1, 0};
    if (step.dim != new_variable) from = step.dim < Rank ? outer[step.dim] : coordinate{};
    return {from.variable, from.scale * step.scale, from.offset * step.scale + step.offset};
}

/// The scope of a child, whose dimensions `rule` links to those of its parent.
template <adds Adds = adds::nothing, class Scope, class Rule, size_t N>
inline auto follow(const Scope& outer, const Rule& rule, const extents<N>& shape) {
    constexpr size_t V = Scope::variables;
    return [&]<size_t... D>(dims<D...>) {
        return scope<V + (Adds == adds::nothing ? 0 : 1),
                     (Scope::uses_of(Rule::sources(D)) | (Rule::sources(D) >> new_variable != 0 ? bit(V) : 0))...>{
            {linked<V>(outer.at, rule.link_of(D, shape[D]))...}};
    }(all_dims<N>);
}

/// The child has a new variable at `axis`, where its parent has `Replaced` dimensions.
template <class Axis, size_t Replaced>
struct binder_rule {
    Axis axis;

    [[nodiscard]] link link_of(size_t dim, int64_t /*extent*/) const {
        if (dim == axis()) return {new_variable};
        return {dim < axis() ? dim : dim + Replaced - 1};
    }
    static constexpr dimension_set sources(size_t dim) {
        return (dim < Axis::last ? 1U << dim : 0U) | (dim > Axis::first ? 1U << (dim + Replaced - 1) : 0U) |
               (dim >= Axis::first && dim <= Axis::last ? 1U << new_variable : 0U);
    }
};

/// The child's dimensions are its parent's from `axis` on.
template <class Axis>
struct window_rule {
    Axis axis;

    [[nodiscard]] link link_of(size_t dim, int64_t /*extent*/) const { return {dim + axis()}; }
    static constexpr dimension_set sources(size_t dim) { return dimensions_in(Axis::first + dim, Axis::last + dim); }
};

/// The scopes of the index and of the indexed tensor, given that of the elements picked.
template <class Addressing, class Scope, size_t K>
inline auto index_scope(const Addressing& how, const Scope& picked, const extents<K>& shape) {
    if constexpr (Addressing::slices)
        return follow(picked, window_rule<typename Addressing::axis_type>{how.axis}, shape);
    else
        return picked;
}

template <size_t IndexRank, class Addressing, class Scope, size_t N>
inline auto indexed_scope(const Addressing& how, const Scope& picked, const extents<N>& shape) {
    using rule = binder_rule<typename Addressing::axis_type, Addressing::slices ? IndexRank : 1>;
    return follow<adds::variable>(picked, rule{how.axis}, shape);
}

/// The dot product of a scope's coordinates with `strides`.
template <class Scope>
inline affine_kernel<Scope::variables, Scope::uses> affine_in(const Scope& where, const extents<Scope::rank>& strides) {
    return [&]<size_t... D>(dims<D...>) {
        affine_kernel<Scope::variables, Scope::uses> sum{(int64_t{} + ... + (where.at[D].offset * strides[D])), {}};
        ((sum.strides[where.at[D].variable] += where.at[D].scale * strides[D]), ...);
        return sum;
    }(all_dims<Scope::rank>);
}

/// Which dimension the innermost loop runs along.
enum class order : std::uint8_t { rows, columns };

/// Loops have at least two counters, so that there is always a row and a next row.
template <size_t N>
inline constexpr size_t counters = std::max<size_t>(N, 2);

template <order Order, size_t N>
constexpr size_t counter_of(size_t dim) {
    return Order == order::rows ? counters<N> - N + dim : counters<N> - 1 - dim;
}

template <order Order, size_t N>
inline point<counters<N>> loop_extents(const extents<N>& shape) {
    point<counters<N>> loops = filled<counters<N>>(1);
    [&]<size_t... D>(dims<D...>) { ((loops[counter_of<Order, N>(D)] = shape[D]), ...); }(all_dims<N>);
    return loops;
}

/// The scope of a whole loop nest. The types do not tell outer counters apart, so they can be reordered later.
template <order Order, size_t N>
inline auto loop_scope() {
    constexpr size_t inner = counters<N> - 1;
    return []<size_t... D>(dims<D...>) {
        return scope<inner + 1, (counter_of<Order, N>(D) == inner ? bit(inner) : bit(inner) - 1)...>{
            {coordinate{counter_of<Order, N>(D), 1, 0}...}};
    }(all_dims<N>);
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
