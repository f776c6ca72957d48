#pragma once

#include <tuple>
#include <utility>
#include <vector>

#include "gatherfuse/ops/custom.hpp"
#include "gatherfuse/ops/sparse_gradient.hpp"

namespace gf::inline GATHERFUSE_BUILD {
namespace detail {

/// `Trees` is a tree, or a vector of them.
template <class Trees>
struct sparse_argument {
    Trees trees;
};

template <class X>
inline constexpr bool is_sparse_argument = false;
template <class Trees>
inline constexpr bool is_sparse_argument<sparse_argument<Trees>> = true;

template <class X>
inline constexpr bool is_vector = false;
template <class T, class Allocator>
inline constexpr bool is_vector<std::vector<T, Allocator>> = true;

template <class X>
concept operand_vector = is_vector<std::remove_cvref_t<X>> && operand<typename std::remove_cvref_t<X>::value_type>;

/// `function` of `x`, or a vector with `function` of each element of a vector.
template <class X, class Function>
auto for_each_tensor(X& x, const Function& function) {
    if constexpr (is_vector<std::remove_const_t<X>>) {
        std::vector<decltype(function(x[0]))> results;
        results.reserve(x.size());
        for (auto& element : x) results.push_back(function(element));
        return results;
    } else {
        return function(x);
    }
}

/// What `f` is given for argument number `Number`: an expression, or a vector of them.
template <unsigned Number, class X>
auto make_variable(const X& argument) {
    const auto variable = []<class Tree>(Tree tree) {
        static_assert(
            std::floating_point<value_t<Tree>> || is_rejected<Tree>,
            "gatherfuse: only float and double arguments can be differentiated; capture the others in the lambda");
        constexpr dependence depends{std::floating_point<value_t<Tree>>, false, false,
                                     is_sparse_argument<X> ? Number + 1 : 0};
        return wrap_tree(make_handle<depends, separate_region<Tree>>(std::move(tree), fresh_id()));
    };
    if constexpr (is_sparse_argument<X>)
        return for_each_tensor(argument.trees, [&](const auto& tree) { return variable(refreshed_throughout(tree)); });
    else
        return for_each_tensor(argument, [&](const auto& tensor) { return variable(root_of(tensor)); });
}

/// The gradient for one tensor, while it is being computed.
template <class T, size_t N>
struct dense_gradient {
    const region* variable;
    row_major_tensor<T, N> result{};

    [[gnu::noinline, GATHERFUSE_COLD]] void deliver(tape& past) {
        const value_view& argument = past.plan.value_of(*variable);
        result = allocate_tensor<row_major_tensor<T, N>>(leading<N>(argument.tensor.shape));
        if (const value_view cotangent = past.cotangent_of(argument.value, argument.tensor.shape))
            past.plan.deliver(cotangent, erased(strided_of<N>(result)));
        else
            std::fill_n(result.data(), result.size(), T{});
    }

    row_major_tensor<T, N> finish() { return std::move(result); }
};

/// `Found` is the dependence of the function's result, which says how a sparse argument was looked up.
template <dependence Found, class T, size_t N, dependence Own>
auto gradient_for(const expression<handle_t<T, N, Own>>& variable) {
    const region* const target = variable.tree().op.target.pointer;
    if constexpr (Own.sparse_argument == 0)
        return dense_gradient<T, N>{target};
    else
        return sparse_gradient<
            T, N, std::min<size_t>(N, 1 + (Found.listed_dimensions >> listed_shift(Own.sparse_argument) & 15U))>{
            target};
}

/// Runs `f` on the arguments, and gives the gradients. `seed(result, plan)` gives the cotangent of its result, and may
/// ask the program for more.
template <class F, class Seed, class... X, unsigned... I>
auto differentiate(const F& f, const Seed& seed, std::integer_sequence<unsigned, I...> /*numbers*/,
                   const X&... arguments) {
    const gradient_scope scope;
    sequence<decltype(make_variable<I>(arguments))...> variables{{make_variable<I>(arguments)}...};
    // `f` gets copies, which it may move from, and which live as long as a result that refers to them.
    auto given = variables;
    const auto tree = root_of(f(std::move(element_at<I>(given))...));
    using Tree = std::remove_const_t<decltype(tree)>;
    constexpr dependence found = dependence{} | dependence_of<Tree>;
    static_assert(!found.misuses_sparse,
                  "gatherfuse: a sparse_grad argument may only be gathered from; apply functions after the gather, or "
                  "drop sparse_grad");
    static_assert(!found.lacks_derivative || found.misuses_sparse,
                  "gatherfuse: part of this expression has no derivative; give map one as map(f, df, e...), use gf:: "
                  "functions and built-in reductions, or wrap that part in gf::stop_gradient");
    const auto start = [](const auto& variable) { return gradient_for<dependence_of<Tree>>(variable); };
    sequence<decltype(for_each_tensor(element_at<I>(variables), start))...> gradients{
        {for_each_tensor(element_at<I>(variables), start)}...};
    run_program([&](program& plan) {
        tape past(plan);
        const value_view result = add_tree<order::rows, recorder_for<Tree>>(tree, plan);
        const value_view cotangent = seed(leaf_of<value_t<Tree>, Tree::rank>(result), plan);
        if (found.varies) past.replace_cotangent(result.value, cotangent);
        past.backpropagate();
        (for_each_tensor(element_at<I>(gradients), [&](auto& gradient) { return gradient.deliver(past), true; }), ...);
    });
    const auto finish = [](auto& gradient) { return gradient.finish(); };
    if constexpr (sizeof...(X) == 1)
        return for_each_tensor(element_at<0>(gradients), finish);
    else
        return std::tuple{for_each_tensor(element_at<I>(gradients), finish)...};
}

template <class Result>
value_view unit_cotangent(const Result& result, program& plan) {
    static_assert(Result::rank == 0,
                  "gatherfuse: grad needs a function with a rank-0 result; reduce it with sum or mean, or use vjp");
    return plan.add_outside(erased(
        strided<value_t<Result>, Result::rank>{&plan.make<value_t<Result>>(value_t<Result>{1}), result.shape, {}}));
}

template <class F, class... X, unsigned... I>
auto result_of(std::integer_sequence<unsigned, I...>)
    -> std::invoke_result_t<const F&, decltype(make_variable<I>(std::declval<const X&>()))...>;

template <class F, class... X>
using result_element_t = element_t<decltype(result_of<F, X...>(std::make_integer_sequence<unsigned, sizeof...(X)>{}))>;

template <class... X>
inline constexpr std::make_integer_sequence<unsigned, sizeof...(X)> numbers_of{};

}  // namespace detail

/// An operand, a `std::vector` of operands, or `sparse_grad` of either.
template <class X>
concept differentiable = operand<X> || detail::operand_vector<X> || detail::is_sparse_argument<X>;

/// Asks for the gradient with respect to `x` as a `sparse_tensor`. `x` may then only be gathered from.
template <operand X>
[[nodiscard]] auto sparse_grad(X&& x) {
    return detail::sparse_argument<detail::root_t<X>>{detail::root_of(std::forward<X>(x))};
}

/// The same for each tensor of a vector. It refers to those of a named vector, and takes over those of a temporary one.
template <detail::operand_vector X>
[[nodiscard]] auto sparse_grad(X&& tensors) {
    auto trees = detail::for_each_tensor(tensors, [](auto& tensor) {
        if constexpr (std::is_lvalue_reference_v<X>)
            return detail::root_of(tensor);
        else
            return detail::root_of(std::move(tensor));
    });
    return detail::sparse_argument<decltype(trees)>{std::move(trees)};
}

/// `e` as a constant.
template <operand E>
[[nodiscard]] auto stop_gradient(E&& e) {
    return detail::wrap_tree(detail::make_marker<detail::constant_mark>(detail::tree_of(std::forward<E>(e))));
}

/// The gradient of `f(x...)`, which has rank 0: an `xt::xtensor` for one `x`, and a tuple for several. For a vector of
/// tensors, `f` gets a vector of expressions, and the gradient is a vector.
template <class F, differentiable... X>
    requires(sizeof...(X) > 0)
[[nodiscard]] auto grad(const F& f, const X&... x) {
    const auto seed = [](const auto& result, detail::program& plan) { return detail::unit_cotangent(result, plan); };
    return detail::differentiate(f, seed, detail::numbers_of<X...>, x...);
}

/// A pair of `f(x...)` and what `grad` gives, from one evaluation.
template <class F, differentiable... X>
    requires(sizeof...(X) > 0)
[[nodiscard]] auto value_and_grad(const F& f, const X&... x) {
    detail::result_element_t<F, X...> value{};
    const auto seed = [&](const auto& result, detail::program& plan) {
        plan.deliver(detail::view_of(result, plan), detail::erased(detail::row_major(&value, detail::extents<0>{})));
        return detail::unit_cotangent(result, plan);
    };
    auto gradients = detail::differentiate(f, seed, detail::numbers_of<X...>, x...);
    return std::pair(value, std::move(gradients));
}

/// The gradient of `sum(f(x...) * cotangent)`.
/// @throws shape_error if `cotangent` has another shape than `f(x...)`.
template <class F, operand Cotangent, differentiable... X>
    requires(sizeof...(X) > 0)
[[nodiscard]] auto vjp(const F& f, const Cotangent& cotangent, const X&... x) {
    const auto tree = detail::root_of(cotangent);
    const auto seed = [&]<class Result>(const Result& result, detail::program& plan) {
        static_assert(Result::rank == decltype(tree)::rank,
                      "gatherfuse: the cotangent has another rank than the function's result; make them equal");
        const detail::value_view given =
            detail::add_tree(plan.make<detail::converted_t<detail::value_t<Result>, decltype(tree)>>(
                                 detail::converted<detail::value_t<Result>>(tree)),
                             plan);
        if (const auto shape = detail::leading<Result::rank>(given.tensor.shape); shape != result.shape)
            detail::fail("vjp", "the cotangent has shape ", shape, ", and the result ", result.shape);
        return given;
    };
    return detail::differentiate(f, seed, detail::numbers_of<X...>, x...);
}

}  // namespace gf::inline GATHERFUSE_BUILD
