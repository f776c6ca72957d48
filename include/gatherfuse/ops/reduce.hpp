#pragma once

#include "gatherfuse/ops/elementwise.hpp"

namespace gf::inline GATHERFUSE_BUILD {
namespace detail {

/// Reduces dimensions that the types place, from the last to the first, so that the others keep their numbers.
template <template <class> class Reducer, dimension_set Dimensions, class Tree>
auto reduce_placed(const char* name, Tree tree) {
    if constexpr (Dimensions == 0) {
        return tree;
    } else {
        constexpr size_t last = std::bit_width(Dimensions) - 1;
        return reduce_placed<Reducer, Dimensions - (1U << last)>(
            name, make_reduce<Reducer>(name, axis<last>{}, std::move(tree)));
    }
}

/// The same for `Count` dimensions that are known only at run time.
template <template <class> class Reducer, size_t Count, class Tree>
auto reduce_given(const char* name, dimension_set dimensions, Tree tree) {
    if constexpr (Count == 0) {
        return tree;
    } else {
        const auto last = static_cast<size_t>(std::bit_width(dimensions)) - 1;
        return reduce_given<Reducer, Count - 1>(
            name, dimensions - (1U << last),
            make_reduce<Reducer>(name, axis<Count - 1, Tree::rank - 1>{last}, std::move(tree)));
    }
}

/// One reduction of `Count` dimensions, moved to the end and merged. Ties share a gradient evenly only if they meet in
/// one.
template <template <class> class Reducer, size_t Count>
struct merged_reduction_recipe {
    const char* name;
    dimension_set dimensions;

    template <class Source>
    [[GATHERFUSE_COLD]] auto operator()(node_id id, const Source& source) const {
        constexpr size_t kept = Source::rank - Count;
        permute_rule<Source::rank> rule{};
        extents<kept + 1> shape = filled<kept + 1>(1);
        for (size_t d = 0, next_kept = 0, next_reduced = kept; d != Source::rank; ++d) {
            rule.places[d] = (dimensions >> d & 1U) != 0 ? next_reduced++ : next_kept++;
            shape[std::min(rule.places[d], kept)] *= source.shape[d];
        }
        return make_reduce<Reducer>(name, axis<kept>{}, make_reshape(make_reindex(rule, source), shape), id);
    }
};

template <template <class> class Reducer, class Tree, class... Axis>
auto reduce_tree(const char* name, Tree tree, Axis... along) {
    if constexpr (sizeof...(Axis) == 0) {
        return make_total<Reducer>(name, std::move(tree));
    } else if constexpr (sizeof...(Axis) == 1) {
        return make_reduce<Reducer>(name, along..., std::move(tree));
    } else {
        constexpr size_t count = sizeof...(Axis);
        constexpr bool placed = ((Axis::first == Axis::last) && ...);
        constexpr dimension_set placed_dimensions = ((1U << Axis::first) | ...);
        constexpr bool distinct = count <= Tree::rank && (!placed || std::popcount(placed_dimensions) == count);
        static_assert(distinct, "gatherfuse: a dimension is given twice; name each once");
        const dimension_set dimensions = ((1U << along()) | ...);
        if (std::popcount(dimensions) != count) fail(name, "dimensions ", std::array{along()...}, " name one twice");
        if constexpr (!distinct)
            return rejected();
        else if constexpr (varies<Tree> && Reducer<value_t<Tree>>::needs_elements)
            return make_composite(merged_reduction_recipe<Reducer, count>{name, dimensions}, std::move(tree));
        else if constexpr (placed)
            return reduce_placed<Reducer, placed_dimensions>(name, std::move(tree));
        else
            return reduce_given<Reducer, count>(name, dimensions, std::move(tree));
    }
}

template <template <class> class Reducer, class E, class... Dim>
auto reduction(const char* name, E&& e, Dim... dim) {
    if constexpr (!are_numbers<E>() || is_rejected<tree_t<E>>) {
        return (root_of(e), wrap_tree(rejected()));
    } else if constexpr (sizeof...(Dim) > 1 && requires { typename Reducer<element_t<E>>::extreme; }) {
        static_assert(
            never<E>,
            "gatherfuse: argmax and argmin take one dimension or all; reshape to merge the ones that you want");
        return wrap_tree(rejected());
    } else {
        auto reduced = reduce_tree<Reducer>(name, tree_of(std::forward<E>(e)),
                                            make_axis<std::max<size_t>(tree_t<E>::rank, 1)>(name, dim)...);
        // 16-bit floats are rounded once, at the end.
        if constexpr (half_precision<element_t<E>> && std::same_as<value_t<decltype(reduced)>, float>)
            return wrap_tree(converted<element_t<E>>(std::move(reduced)));
        else
            return wrap_tree(std::move(reduced));
    }
}

/// `amax` that takes no elements too: what a softmax subtracts.
template <class T>
struct shift_reducer : amax_reducer<T> {
    static constexpr bool needs_elements = false;
};

/// A reduction of `source` that broadcasts back to it. It is given to `finish` first, so that a costly function of it
/// is stored, and not worked out for each use.
template <template <class> class Reducer, class Axis, class Source, class Finish = std::identity>
auto reduce_keeping(const char* name, Axis dim, const Source& source, node_id id = fresh_id(), Finish finish = {}) {
    if constexpr (Source::rank <= 1)
        return finish(make_total<Reducer>(name, source, id));
    else
        return make_unsqueeze(dim, finish(make_reduce<Reducer>(name, dim, source, id)));
}

/// One that `Keeps` its powers stores them, and any other computes them twice. Along an inner dimension, each line's
/// are still in the cache when its total is known.
template <bool Logarithm, class Axis, bool Keeps = (Axis::first > 0 && !Logarithm)>
struct softmax_recipe {
    Axis dim;

    [[nodiscard]] auto as_result() const
        requires(!Logarithm && !Keeps)
    {
        return softmax_recipe<Logarithm, Axis, true>{dim};
    }

    template <class Source>
    [[GATHERFUSE_COLD]] auto operator()(node_id id, const Source& operand) const {
        const auto& source = make_named(operand, id + 2);
        using T = floating_t<value_t<Source>>;
        const char* name = Logarithm ? "log_softmax" : "softmax";
        const auto top = make_marker<constant_mark>(reduce_keeping<shift_reducer>(name, dim, source, id));
        const auto shifted = make_typed_map<fn::minus, T>(name, source, top);
        const auto powers = [&] {
            if constexpr (Keeps)
                return make_named(make_typed_map<fn::exp, T>(name, shifted), id + 3);
            else
                return make_typed_map<fn::exp, T>(name, shifted);
        }();
        if constexpr (Logarithm) {
            const auto log_of = [&](const auto& total) { return make_typed_map<fn::log, T>(name, total); };
            return make_typed_map<fn::minus, T>(name, shifted,
                                                reduce_keeping<sum_reducer>(name, dim, powers, id + 1, log_of));
        } else {
            const auto total = reduce_keeping<sum_reducer>(name, dim, powers, id + 1);
            return make_typed_map<fn::multiplies, T>(name, powers,
                                                     make_typed_map<fn::divides, T>(name, make_fill(T(1)), total));
        }
    }
};

template <bool Logarithm, class E, class Dim>
auto softmax_along(E&& e, Dim dim) {
    const auto along = make_axis<std::max<size_t>(tree_t<E>::rank, 1)>(Logarithm ? "log_softmax" : "softmax", dim);
    return wrap_tree(make_composite(softmax_recipe<Logarithm, std::remove_const_t<decltype(along)>>{along},
                                    tree_of(std::forward<E>(e))));
}

}  // namespace detail

// Each reduces the whole of `e` to rank 0, or removes dimensions: `sum(e)`, `sum<1>(e)`, `sum<0, 2>(e)`, `sum(e, dim)`.
#define GATHERFUSE_REDUCTION(name)                                                                      \
    template <class E>                                                                                  \
        requires operand<E>                                                                             \
    [[nodiscard]] auto name(E&& e) {                                                                    \
        return detail::reduction<detail::name##_reducer>(#name, std::forward<E>(e));                    \
    }                                                                                                   \
    template <detail::argument E, dimension Dim, dimension... More>                                     \
    [[nodiscard]] auto name(E&& e, Dim dim, More... more) {                                             \
        return detail::reduction<detail::name##_reducer>(#name, std::forward<E>(e), dim, more...);      \
    }                                                                                                   \
    template <int Dim, int... More, detail::argument E>                                                 \
    [[nodiscard]] auto name(E&& e) {                                                                    \
        return detail::reduction<detail::name##_reducer>(#name, std::forward<E>(e), detail::dim_c<Dim>, \
                                                         detail::dim_c<More>...);                       \
    }                                                                                                   \
    GATHERFUSE_REFUSE_MISPLACED(name)
/// Of integers and `bool`, an `int64` that wraps.
GATHERFUSE_REDUCTION(sum)
GATHERFUSE_REDUCTION(prod)
/// Of integers and `bool`, a `double`. NaN over no elements.
GATHERFUSE_REDUCTION(mean)
/// NaN if any element is. A `shape_error` over no elements.
GATHERFUSE_REDUCTION(amax)
GATHERFUSE_REDUCTION(amin)
/// The position of the first extreme or NaN; over the whole, in row-major order. A `shape_error` over no elements.
GATHERFUSE_REDUCTION(argmax)
GATHERFUSE_REDUCTION(argmin)
GATHERFUSE_REDUCTION(any)
GATHERFUSE_REDUCTION(all)
/// `log(sum(exp(e)))` without overflow. -inf over no elements.
GATHERFUSE_REDUCTION(logsumexp)
#undef GATHERFUSE_REDUCTION

/// `exp(e) / sum(exp(e))` along `dim`, without overflow.
template <detail::argument E, dimension Dim>
[[nodiscard]] auto softmax(E&& e, Dim dim) {
    return detail::softmax_along<false>(std::forward<E>(e), dim);
}
template <int Dim, detail::argument E>
[[nodiscard]] auto softmax(E&& e) {
    return detail::softmax_along<false>(std::forward<E>(e), detail::dim_c<Dim>);
}

/// Only so that the error says what to write.
template <operand E>
auto softmax(E&& /*e*/) {
    static_assert(detail::never<E>, "gatherfuse: softmax needs a dimension; write softmax<-1>(e) for the last");
    return detail::wrap_tree(detail::rejected());
}
template <operand E>
auto log_softmax(E&& /*e*/) {
    static_assert(detail::never<E>, "gatherfuse: log_softmax needs a dimension; write log_softmax<-1>(e) for the last");
    return detail::wrap_tree(detail::rejected());
}

/// `e - logsumexp(e)` along `dim`.
template <detail::argument E, dimension Dim>
[[nodiscard]] auto log_softmax(E&& e, Dim dim) {
    return detail::softmax_along<true>(std::forward<E>(e), dim);
}
template <int Dim, detail::argument E>
[[nodiscard]] auto log_softmax(E&& e) {
    return detail::softmax_along<true>(std::forward<E>(e), detail::dim_c<Dim>);
}

}  // namespace gf::inline GATHERFUSE_BUILD
