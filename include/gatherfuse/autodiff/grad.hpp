#pragma once

#include <tuple>
#include <utility>

#include "gatherfuse/autodiff/adjoint.hpp"
#include "gatherfuse/autodiff/sparse_tensor.hpp"

namespace gf::inline GATHERFUSE_BUILD {
namespace detail {

template <class Tree>
struct sparse_argument {
    Tree tree;
};

template <class X>
inline constexpr bool is_sparse_argument = false;
template <class Tree>
inline constexpr bool is_sparse_argument<sparse_argument<Tree>> = true;

template <size_t Number, class X>
auto make_variable(const X& argument) {
    const auto marked = [&] {
        if constexpr (is_sparse_argument<X>)
            return make_marker<variable_mark<Number, true>>(refreshed(argument.tree));
        else
            return make_marker<variable_mark<Number, false>>(tree_of(argument));
    }();
    static_assert(
        std::floating_point<value_t<decltype(marked)>> || is_rejected<std::remove_const_t<decltype(marked)>>,
        "gatherfuse: only float and double arguments can be differentiated; capture the others in the lambda");
    return marked;
}

template <class Tree>
concept sum_scatter = is_scatter<Tree> && std::same_as<decltype(Tree::op_type::reduction), sum_reduction>;

/// The sum of the contributions to argument `Number`.
template <size_t Number, class Variable, class Contributions>
tensor_t<Variable> dense_gradient(const Variable& variable, const Contributions& contributions, workspace& space) {
    using T = value_t<Variable>;
    auto gradient = allocate_tensor<tensor_t<Variable>>(variable.shape);
    const auto out = strided_of<Variable::rank>(gradient);
    bool started = false;
    hana::fold_left(contributions, hana::false_c, [&]<class Contribution>(auto any_before, const Contribution& next) {
        if constexpr (Contribution::number != Number) {
            return any_before;
        } else {
            using Tree = decltype(next.gradient);
            if constexpr (!any_before)
                evaluate_into<order::rows>(out, next.gradient, space);
            else if constexpr (sum_scatter<Tree>)
                scatter_into<order::rows>(out, next.gradient, contents::disposable,
                                          space);  // a gather's adjoint, into zeros
            else
                store<order::rows>(out, algebra<T>::add(make_storage(out), next.gradient), space);
            started = true;
            return hana::true_c;
        }
    });
    if (!started) std::fill_n(gradient.data(), gradient.size(), T{});
    return gradient;
}

/// The leading dimensions that a contribution must list; it is dense in the rest.
template <size_t Number, size_t N, class Contribution>
constexpr size_t sparse_dimensions() {
    if constexpr (Contribution::number != Number)
        return 1;
    else
        return decltype(Contribution::how)::slices ? decltype(Contribution::how)::axis_type::last + 1 : N;
}

template <size_t Number, class Variable, class... Contributions>
auto sparse_gradient(const Variable& variable, const hana::basic_tuple<Contributions...>& contributions,
                     workspace& space) {
    using T = value_t<Variable>;
    constexpr size_t N = Variable::rank;
    constexpr size_t S = std::max({size_t{1}, sparse_dimensions<Number, N, Contributions>()...});
    using result = sparse_tensor<T, N, S>;
    const extents<S> leading = splice<N - S>(variable.shape, S, extents<0>{});
    const auto for_each_use = [&](const auto& visit) {
        hana::for_each(contributions, [&]<class Use>(const Use& use) {
            if constexpr (Use::number == Number)
                visit(make_gather(use.how.with(yield(use.how.bounds, dropped)), make_iota(leading), use.index),
                      use.gradient);
        });
    };
    extents<N - S + 1> shape = splice<S>(variable.shape, 0, extents<1>{1});
    const int64_t row = size_of(shape);
    int64_t listed = 0;
    for_each_use([&](const auto& places, const auto& /*gradient*/) { listed += size_of(places.shape); });
    shape[0] = listed;
    auto flat = allocate_tensor<xt::xtensor<int64_t, 1>>(extents<1>{listed});
    auto values = allocate_tensor<typename result::values_type>(shape);
    listed = 0;
    for_each_use([&](const auto& places, const auto& gradient) {
        evaluate_into<order::rows>(row_major(flat.data() + listed, places.shape), places, space);
        evaluate_into<order::rows>(row_major(values.data() + listed * row, gradient.shape), gradient, space);
        listed += size_of(places.shape);
    });

    shape[0] = listed - std::count(flat.data(), flat.data() + listed, dropped);
    auto indices = allocate_tensor<typename result::indices_type>(extents<2>{S, shape[0]});
    auto kept = allocate_tensor<typename result::values_type>(shape[0] == listed ? extents<N - S + 1>{} : shape);
    for (int64_t i = 0, next = 0; i < listed; ++i) {
        if (flat(i) == dropped) continue;
        const extents<S> place = unravel(flat(i), leading);
        for (size_t d = 0; d < S; ++d) indices(d, next) = place[d];
        if (shape[0] != listed) std::copy_n(values.data() + i * row, row, kept.data() + next * row);
        ++next;
    }
    return result(to_sizes(variable.shape), std::move(indices), std::move(shape[0] == listed ? values : kept));
}

/// Runs `f` on the arguments, and `use(bound result, pull_back, workspace)`, where `pull_back(g)` gives the gradients.
template <class F, class Use, class... X>
auto differentiate(const F& f, const Use& use, const X&... arguments) {
    return [&]<size_t... I>(std::index_sequence<I...>) {
        const auto variables = hana::make_basic_tuple(make_variable<I>(arguments)...);
        const auto tree = tree_of(f(wrap_tree(hana::at_c<I>(variables))...));
        const auto bound = detail::bind(tree);
        constexpr bool misused = misuses_sparse<std::remove_const_t<decltype(bound)>>;
        static_assert(!misused,
                      "gatherfuse: a sparse_grad argument may only be gathered from; apply functions after the gather, "
                      "or drop sparse_grad");
        workspace space;
        const auto pull_back = [&](const auto& g) {
            adjoint_context context{space, {}};
            const auto contributions = [&] {
                if constexpr (misused)
                    return hana::make_basic_tuple();
                else
                    return pull(bound, g, context);
            }();
            const auto gradient_of = [&]<size_t Number, class Variable>(hana::size_t<Number> /*number*/,
                                                                        const Variable& variable) {
                if constexpr (is_sparse_variable<Variable>)
                    return sparse_gradient<Number>(variable, contributions, space);
                else
                    return dense_gradient<Number>(variable, contributions, space);
            };
            if constexpr (sizeof...(X) == 1)
                return gradient_of(hana::size_c<0>, hana::at_c<0>(variables));
            else
                return std::tuple{gradient_of(hana::size_c<I>, hana::at_c<I>(variables))...};
        };
        return use(bound, pull_back, space);
    }(std::index_sequence_for<X...>{});
}

template <class Bound>
auto unit_cotangent(const Bound& bound) {
    static_assert(Bound::rank == 0,
                  "gatherfuse: grad needs a function with a rank-0 result; reduce it with sum or mean, or use vjp");
    return make_fill(value_t<Bound>{1}, bound.shape);
}

}  // namespace detail

/// An operand, or `sparse_grad` of one.
template <class X>
concept differentiable = operand<X> || detail::is_sparse_argument<X>;

/// Asks for the gradient with respect to `x` as a `sparse_tensor`. `x` may then only be gathered from.
template <operand X>
[[nodiscard]] auto sparse_grad(X&& x) {
    return detail::sparse_argument<detail::tree_t<X>>{detail::tree_of(std::forward<X>(x))};
}

/// `e` as a constant.
template <operand E>
[[nodiscard]] auto stop_gradient(E&& e) {
    return detail::wrap_tree(detail::make_marker<detail::constant_mark>(detail::tree_of(std::forward<E>(e))));
}

/// The gradient of `f(x...)`, which has rank 0: an `xt::xtensor` for one `x`, and a tuple for several.
template <class F, differentiable... X>
    requires(sizeof...(X) > 0)
[[nodiscard]] auto grad(const F& f, const X&... x) {
    const auto use = [](const auto& bound, const auto& pull_back, detail::workspace& space) {
        detail::check_every_index(bound, space);
        return pull_back(detail::unit_cotangent(bound));
    };
    return detail::differentiate(f, use, x...);
}

/// A pair of `f(x...)` and what `grad` gives. The two share their temporaries.
template <class F, differentiable... X>
    requires(sizeof...(X) > 0)
[[nodiscard]] auto value_and_grad(const F& f, const X&... x) {
    const auto use = [](const auto& bound, const auto& pull_back, detail::workspace& space) {
        const auto value = detail::only_value(bound, space);
        return std::pair(value, pull_back(detail::unit_cotangent(bound)));
    };
    return detail::differentiate(f, use, x...);
}

/// The gradient of `sum(f(x...) * cotangent)`.
/// @throws shape_error if `cotangent` has another shape than `f(x...)`.
template <class F, operand Cotangent, differentiable... X>
    requires(sizeof...(X) > 0)
[[nodiscard]] auto vjp(const F& f, const Cotangent& cotangent, const X&... x) {
    const auto use = [&]<class Bound>(const Bound& bound, const auto& pull_back, detail::workspace& space) {
        const auto tree = detail::tree_of(cotangent);
        static_assert(Bound::rank == decltype(tree)::rank,
                      "gatherfuse: the cotangent has another rank than the function's result; make them equal");
        if (tree.shape != bound.shape)
            detail::fail("vjp", "the cotangent has shape ", tree.shape, ", and the result ", bound.shape);
        detail::check_every_index(bound, space);
        // Marked, so that a scatter in it is not taken for the adjoint of a gather.
        return pull_back(detail::make_marker<detail::constant_mark>(detail::bind(tree)));
    };
    return detail::differentiate(f, use, x...);
}

}  // namespace gf::inline GATHERFUSE_BUILD
