#pragma once

#include "gatherfuse/ops/elementwise.hpp"

namespace gf::inline GATHERFUSE_BUILD {
namespace detail {

template <template <class> class Reducer, class E, class... Dim>
auto reduction(const char* name, E&& e, Dim... dim) {
    if constexpr (sizeof...(Dim) == 0)
        return wrap_tree(make_total<Reducer>(name, tree_of(std::forward<E>(e))));
    else
        return wrap_tree(make_reduce<Reducer>(name, make_axis<std::max<size_t>(tree_t<E>::rank, 1)>(name, dim...),
                                              tree_of(std::forward<E>(e))));
}

/// `amax` that takes no elements too: what a softmax subtracts.
template <class T>
struct shift_reducer : amax_reducer<T> {
    static constexpr bool needs_elements = false;
};

/// A reduction of `source` that broadcasts back to it.
template <template <class> class Reducer, class Axis, class Source>
auto reduce_keeping(const char* name, Axis dim, Source source, node_id id = fresh_id()) {
    if constexpr (Source::rank <= 1)
        return make_total<Reducer>(name, std::move(source), id);
    else
        return make_unsqueeze(dim, make_reduce<Reducer>(name, dim, std::move(source), id));
}

template <bool Logarithm, class Axis>
struct softmax_recipe {
    Axis dim;

    template <class Source>
    auto operator()(node_id id, const Source& operand) const {
        const auto source = make_named(operand, id + 2);
        using T = floating_t<value_t<Source>>;
        const char* name = Logarithm ? "log_softmax" : "softmax";
        const auto top = make_marker<constant_mark>(reduce_keeping<shift_reducer>(name, dim, source, id));
        const auto shifted = make_typed_map<fn::minus, T>(name, source, top);
        // Along an inner dimension each line's powers are still in the cache when its total is known, so they are kept.
        const auto powers = [&] {
            if constexpr (Axis::first > 0 && !Logarithm)
                return make_named(make_typed_map<fn::exp, T>(name, shifted), id + 3);
            else
                return make_typed_map<fn::exp, T>(name, shifted);
        }();
        const auto total = reduce_keeping<sum_reducer>(name, dim, powers, id + 1);
        if constexpr (Logarithm)
            return make_typed_map<fn::minus, T>(name, shifted, make_typed_map<fn::log, T>(name, total));
        else
            return make_typed_map<fn::divides, T>(name, powers, total);
    }
};

template <bool Logarithm, class E, class Dim>
auto softmax_along(E&& e, Dim dim) {
    const auto along = make_axis<std::max<size_t>(tree_t<E>::rank, 1)>(Logarithm ? "log_softmax" : "softmax", dim);
    return wrap_tree(make_composite(softmax_recipe<Logarithm, std::remove_const_t<decltype(along)>>{along},
                                    tree_of(std::forward<E>(e))));
}

}  // namespace detail

// Each reduces the whole of `e` to rank 0, or removes one dimension: `sum(e)`, `sum<1>(e)`, `sum(e, dim)`.
#define GATHERFUSE_REDUCTION(name)                                                                       \
    template <class E>                                                                                   \
        requires operand<E>                                                                              \
    [[nodiscard]] auto name(E&& e) {                                                                     \
        return detail::reduction<detail::name##_reducer>(#name, std::forward<E>(e));                     \
    }                                                                                                    \
    template <operand E, dimension Dim>                                                                  \
    [[nodiscard]] auto name(E&& e, Dim dim) {                                                            \
        return detail::reduction<detail::name##_reducer>(#name, std::forward<E>(e), dim);                \
    }                                                                                                    \
    template <int Dim, operand E>                                                                        \
    [[nodiscard]] auto name(E&& e) {                                                                     \
        return detail::reduction<detail::name##_reducer>(#name, std::forward<E>(e), detail::dim_c<Dim>); \
    }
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
template <operand E, dimension Dim>
[[nodiscard]] auto softmax(E&& e, Dim dim) {
    return detail::softmax_along<false>(std::forward<E>(e), dim);
}
template <int Dim, operand E>
[[nodiscard]] auto softmax(E&& e) {
    return detail::softmax_along<false>(std::forward<E>(e), detail::dim_c<Dim>);
}

/// `e - logsumexp(e)` along `dim`.
template <operand E, dimension Dim>
[[nodiscard]] auto log_softmax(E&& e, Dim dim) {
    return detail::softmax_along<true>(std::forward<E>(e), dim);
}
template <int Dim, operand E>
[[nodiscard]] auto log_softmax(E&& e) {
    return detail::softmax_along<true>(std::forward<E>(e), detail::dim_c<Dim>);
}

}  // namespace gf::inline GATHERFUSE_BUILD
