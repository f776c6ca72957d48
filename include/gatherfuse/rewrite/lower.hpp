#pragma once

// Turns a bound expression into a kernel. This is where fusion is decided: a node is fused unless one pass cannot
// compute it or would repeat its work, and is otherwise evaluated now, into the workspace.

#include "gatherfuse/expr/indexing.hpp"
#include "gatherfuse/expr/map.hpp"
#include "gatherfuse/expr/markers.hpp"
#include "gatherfuse/expr/once.hpp"
#include "gatherfuse/expr/operand.hpp"
#include "gatherfuse/expr/reduce.hpp"
#include "gatherfuse/kernel/apply.hpp"
#include "gatherfuse/kernel/either.hpp"
#include "gatherfuse/kernel/fold.hpp"
#include "gatherfuse/kernel/pick.hpp"
#include "gatherfuse/rewrite/scope.hpp"
#include "gatherfuse/rewrite/workspace.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

// Lowering and evaluation call each other. These two are defined in eval/.
template <order Order, class T, size_t N, class Node>
void evaluate_into(const strided<T, N>& out, const Node& node, workspace& space);
template <class Reducer, class Node>
value_t<Reducer> evaluate_total(const char* name, const Node& node, workspace& space);

/// An op with a `fill(out, space, children...)` of its own, which is always evaluated whole.
template <class Op>
concept self_filling = requires { Op::why_stored; };

/// A node that is evaluated before any loop over its parent starts.
template <class Node>
inline constexpr bool is_barrier = is_scatter<Node> || self_filling<typename Node::op_type>;
template <class Reducer, class Child>
inline constexpr bool is_barrier<term<total_op<Reducer>, Child>> = true;

/// Whether a costly function is evaluated for each element, short of any gather, which decides for itself.
template <class Node>
inline constexpr bool is_costly = false;
template <class Function, class T, size_t N, class... Children>
inline constexpr bool is_costly<term<map_op<Function, T, N>, Children...>> =
    std::derived_from<Function, costly_function> || (is_costly<Children> || ...);
template <class Rule, class T, size_t N, class Child>
inline constexpr bool is_costly<term<reindex_op<Rule, T, N>, Child>> = is_costly<Child>;
template <class T, size_t N, class Child>
inline constexpr bool is_costly<term<reshape_op<T, N>, Child>> = is_costly<Child>;
template <class Mark, class T, size_t N, class Child>
inline constexpr bool is_costly<term<marker_op<Mark, T, N>, Child>> = is_costly<Child>;

/// `node` in a temporary that `fill` writes, unless one with this id exists.
template <class Node, class Fill>
strided<const value_t<Node>, Node::rank> stored_by(const Node& node, node_id id, const char* what, const char* reason,
                                                   workspace& space, const Fill& fill) {
    using T = value_t<Node>;
    const buffer* kept = space.find(id);
    if (kept == nullptr) {
        buffer fresh = space.allocate(what, reason, size_of(node.shape), sizeof(T));
        fill(row_major(fresh.as<T>(), node.shape));
        kept = space.keep(id, std::move(fresh));
    }
    return row_major(kept->as<const T>(), node.shape);
}

template <class Node>
auto stored(const Node& node, node_id id, const char* what, const char* reason, workspace& space) {
    return stored_by(node, id, what, reason, space,
                     [&](const auto& out) { evaluate_into<order::rows>(out, node, space); });
}

template <class T, size_t N, class Scope>
GATHERFUSE_INLINE auto load_from(const strided<const T, N>& tensor, const Scope& where) {
    auto offset = ramp_in(where, tensor.strides);
    return load_kernel<T, Scope::variables, Scope::uses>{tensor.data == nullptr ? nullptr : tensor.data + offset.origin,
                                                         offset.strides, Scope::gathered ? tensor.memory().size() : 0};
}

/// `fuse(scope)`, or a read of `tensor` if there is one.
template <class Tensor, class Scope, class Fuse>
auto fused_unless(const std::optional<Tensor>& tensor, Scope where, const Fuse& fuse) {
    const auto load = load_from(tensor.value_or(Tensor{}), where);
    if (tensor) where.visits = 0;  // so that nothing below is stored for a loop that will not run
    return make_either(tensor.has_value(), fuse(where), load);
}

template <class T, size_t N, class Scope>
GATHERFUSE_INLINE auto lower(const term<storage_op<const T, N>>& node, const Scope& where, workspace& /*space*/) {
    return load_from(node.op.tensor, where);
}

template <size_t N, class Scope>
auto lower(const term<plan_op<N>>& node, const Scope& where, workspace& /*space*/) {
    return load_from(row_major(node.op.plan->keys.data(), node.shape), where);
}

template <class T, size_t N, class Scope>
GATHERFUSE_INLINE constant_kernel<T> lower(const term<fill_op<T, N>>& node, const Scope& /*where*/,
                                           workspace& /*space*/) {
    return {node.op.value};
}

template <size_t N, class Scope>
auto lower(const term<iota_op<N>>& node, const Scope& where, workspace& /*space*/) {
    return ramp_in(where, node.op.steps);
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
auto lower(const term<opaque_op<E, N>>& node, const Scope& where, workspace& space) {
    const E& source = *node.op.source;
    if constexpr (is_read_once<E>) {
        const auto copy = [&](const auto& out) {
            if (!space.rehearsing())
                std::copy_n(source.template begin<xt::layout_type::row_major>(), size_of(out.shape), out.data);
        };
        return load_from(stored_by(node, reinterpret_cast<std::uintptr_t>(std::addressof(source)), "xtensor expression",
                                   "each of its elements may cost a loop, or be a new random draw", space, copy),
                         where);
    } else {
        return [&]<size_t... D>(std::index_sequence<D...>) {
            return make_apply<value_t<E>>(element_function<E>{}, constant_kernel<const E*>{std::addressof(source)},
                                          ramp_in(where, make_coordinate(node.shape, D).op.steps)...);
        }(std::make_index_sequence<N>{});
    }
}

template <class Function, class T, size_t N, class... Children, class Scope>
GATHERFUSE_INLINE auto lower(const term<map_op<Function, T, N>, Children...>& node, const Scope& where,
                             workspace& space) {
    auto lowered = hana::transform(node.children, [&]<class Child>(const Child& below) {
        return lower(below, follow(where, expand_rule<Child::rank, N>{}, below.shape), space);
    });
    return hana::unpack(lowered, [&](const auto&... kernels) { return make_apply<T>(node.op.function, kernels...); });
}

template <class Rule, class T, size_t N, class Child, class Scope>
GATHERFUSE_INLINE auto lower(const term<reindex_op<Rule, T, N>, Child>& node, const Scope& where, workspace& space) {
    return lower(child<0>(node), follow(where, node.op.rule, child<0>(node).shape), space);
}

template <class Mark, class T, size_t N, class Child, class Scope>
auto lower(const term<marker_op<Mark, T, N>, Child>& node, const Scope& where, workspace& space) {
    return lower(child<0>(node), where, space);
}

template <class Node>
    requires is_barrier<Node>
auto stored(const Node& node, workspace& space) {
    if constexpr (is_scatter<Node>)
        return stored(node, node.op.id, node.op.addressing.name, "a scatter must finish before it is read", space);
    else
        return stored(node, node.op.id, node.op.name, node.op.why_stored, space);
}

template <class Node, class Scope>
    requires is_barrier<Node>
auto lower(const Node& node, const Scope& where, workspace& space) {
    return load_from(stored(node, space), where);
}

template <class Reducer, class Child, class Scope>
constant_kernel<value_t<Reducer>> lower(const term<total_op<Reducer>, Child>& node, const Scope& /*where*/,
                                        workspace& space) {
    return {space.total<value_t<Reducer>>(
        node.op.id, [&] { return evaluate_total<Reducer>(node.op.name, child<0>(node), space); })};
}

struct coordinate_function {
    int64_t operator()(int64_t flat, int64_t stride, int64_t extent) const { return flat / stride % extent; }
};

/// Binds one variable for each coordinate of `source`, worked out from the row-major position in variable `Flat`.
template <size_t Flat, size_t Bound, class Child>
auto lower_unravelled(const Child& source, double visits, workspace& space) {
    constexpr size_t V = Flat + 1 + Bound;
    if constexpr (Bound == Child::rank) {
        return [&]<size_t... D>(std::index_sequence<D...>) {
            return lower(source, scope<V, true, bit(Flat + 1 + D)...>{{coordinate{Flat + 1 + D, 1, 0}...}, visits},
                         space);
        }(std::make_index_sequence<Child::rank>{});
    } else {
        ramp_kernel<V, bit(Flat)> flat{0, {}};
        flat.strides[Flat] = 1;
        const auto position = make_apply<int64_t>(coordinate_function{}, flat,
                                                  constant_kernel<int64_t>{row_major_strides(source.shape)[Bound]},
                                                  constant_kernel<int64_t>{source.shape[Bound]});
        return make_pick<V>(unchecked, source.shape[Bound], {}, position,
                            lower_unravelled<Flat, Bound + 1>(source, visits, space));
    }
}

template <class T, size_t N, class Child, class Scope>
auto lower(const term<reshape_op<T, N>, Child>& node, const Scope& where, workspace& space) {
    constexpr size_t V = Scope::variables;
    const Child& source = child<0>(node);
    const auto flat = ramp_in(where, row_major_strides(node.shape));
    if constexpr (Child::rank == 0)
        return lower(source, scope<V, Scope::gathered>{{}, where.visits}, space);
    else if constexpr (is_barrier<Child>)
        return load_from(row_major(stored(source, space).data, node.shape), where);
    else if constexpr (Child::rank == 1)
        return make_pick<V>(unchecked, source.shape[0], {}, flat,
                            lower(source, scope<V + 1, true, bit(V)>{{coordinate{V, 1, 0}}, where.visits}, space));
    else
        return make_pick<V>(unchecked, size_of(source.shape), {}, flat,
                            lower_unravelled<V, 0>(source, where.visits, space));
}

/// The input of a gather, stored if it is costly and picked many times over.
template <class Input, class Scope>
GATHERFUSE_INLINE auto lower_gathered(const Input& input, const Scope& where, workspace& space) {
    if constexpr (is_costly<Input>) {
        std::optional<strided<const value_t<Input>, Input::rank>> tensor;
        if (where.visits >= std::max(4096.0, 4 * static_cast<double>(size_of(input.shape)))) {
            try {
                tensor = stored(input, fresh_id(), "input of a gather",
                                "it is costly, and each element is picked many times", space);
            } catch (...) {  // NOLINT(bugprone-empty-catch): what failed may never be picked; the fused loop will tell.
            }
        }
        return fused_unless(tensor, where, [&](const Scope& inner) { return lower(input, inner, space); });
    } else {
        return lower(input, where, space);
    }
}

/// A plan has applied its policy already, and marked what it drops.
template <class Index, class Bounds>
GATHERFUSE_INLINE auto bounds_for(const Index& /*index*/, const Bounds& bounds) {
    if constexpr (is_plan<Index>)
        return skip;
    else
        return bounds;
}

template <class Addressing, class T, size_t N, class Input, class Index, class Scope>
GATHERFUSE_INLINE auto lower(const term<gather_op<Addressing, T, N>, Input, Index>& node, const Scope& where,
                             workspace& space) {
    const Addressing& how = node.op.addressing;
    const Input& input = child<0>(node);
    const Index& index = child<1>(node);
    T filler = how.bounds.template filler<T>();
    if constexpr (is_plan<Index> && std::same_as<typename Addressing::bounds_type, checked_bounds>)
        filler = filler_as<T>(index.op.plan->filler);
    auto values = lower_gathered(input, indexed_scope<Index::rank>(how, where, input.shape), space);
    return make_pick<Scope::variables>(without_filler(bounds_for(index, how.bounds)), input.shape[how.axis()], filler,
                                       lower(index, index_scope(how, where, index.shape), space), values);
}

template <class Reducer, class Axis, class Child, class Scope>
auto lower_fold(Axis dim, const Child& source, Scope where, workspace& space) {
    constexpr size_t last = Child::rank - 1;
    if constexpr (Axis::first < last && Axis::last == last) {
        const bool is_last = dim() == last;
        Scope unused = where;
        unused.visits = 0;
        return make_either(is_last,
                           lower_fold<Reducer>(axis<Axis::first, last - 1>{std::min(dim(), last - 1)}, source,
                                               is_last ? unused : where, space),
                           lower_fold<Reducer>(axis<last>{}, source, is_last ? where : unused, space));
    } else {
        const int64_t extent = source.shape[dim()];
        where.visits *= static_cast<double>(extent);
        return make_fold < Scope::variables, Reducer,
               Axis::first == last
                   ? fold_direction::along
                   : fold_direction::across >
                         (extent,
                          lower(source, follow<adds::counter>(where, binder_rule<Axis, 0>{dim}, source.shape), space));
    }
}

template <class Reducer, class Axis, size_t N, class Child, class Scope>
auto lower(const term<reduce_op<Reducer, Axis, N>, Child>& node, const Scope& where, workspace& space) {
    if constexpr (Scope::gathered) {
        return load_from(
            stored(node, node.op.id, node.op.name, "a reduction is read through a gather or a reshape", space), where);
    } else {
        std::optional<strided<const value_t<Reducer>, N>> tensor;
        if (where.visits > static_cast<double>(size_of(node.shape)) || space.find(node.op.id) != nullptr)
            tensor = stored(node, node.op.id, node.op.name,
                            "a reduction is broadcast, so each result is read many times", space);
        return fused_unless(tensor, where, [&](const Scope& inner) {
            return lower_fold<Reducer>(node.op.axis, child<0>(node), inner, space);
        });
    }
}

/// The node at the top of a loop, which is never stored first.
template <class Node, class Scope>
GATHERFUSE_INLINE auto lower_root(const Node& node, const Scope& where, workspace& space) {
    return lower(node, where, space);
}

template <class Reducer, class Axis, size_t N, class Child, class Scope>
auto lower_root(const term<reduce_op<Reducer, Axis, N>, Child>& node, const Scope& where, workspace& space) {
    return lower_fold<Reducer>(node.op.axis, child<0>(node), where, space);
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
