#pragma once

// Elementwise functions, and the rules for their types.

#include "gatherfuse/ops/operands.hpp"

namespace gf::inline GATHERFUSE_BUILD {
namespace detail {

template <class... E>
concept elementwise_arguments = ((argument<E> || scalar<E>) && ...) && (operand<E> || ...);

/// A scalar does not widen tensors of its own kind or a higher one.
template <class... E>
struct joint_element {
    static constexpr int tensor_kind = std::max({(scalar<E> ? -1 : kind_of<element_t<E>>)...});
    using type =
        common_t<std::conditional_t<(scalar<E> && kind_of<element_t<E>> <= tensor_kind), bool, element_t<E>>...>;
};

template <class... E>
using joint_t = typename joint_element<E...>::type;

/// A scalar is converted once, here. An integer that `T` cannot hold is refused, unless `Function` gives the right
/// value with the nearest one that it can: a limit that no element reaches.
template <class T, class Function = void, class E>
inline decltype(auto) tree_as(const char* name, E&& e) {
    if constexpr (!scalar<E>) {
        return tree_of(std::forward<E>(e));
    } else {
        if constexpr (integer<element_t<E>>)
            if (std::same_as<Function, fn::clip> ||
                (e > 0 ? std::same_as<Function, fn::minimum> : std::same_as<Function, fn::maximum>))
                return make_fill(cast_value<T>(e));
        return make_fill(fitted<T>(name, e));
    }
}

/// `wrap_made`, for a map.
template <class Make>
inline auto wrap_broadcast(const Make& make) {
    using Tree = decltype(make());
    static_assert(!has_conflict(fixed_shape<Tree>),
                  "gatherfuse: these fixed shapes do not broadcast; make each pair of extents equal, or one of them 1");
    return expression<Tree>(std::in_place, make);
}

template <class Function, class T, class... E>
inline auto elementwise(const char* name, E&&... e) {
    if constexpr (are_numbers<E...>())
        return wrap_broadcast([&] {
            return make_typed_map<Function, computed_t<T>>(
                name, tree_as<computed_t<T>, Function>(name, std::forward<E>(e))...);
        });
    else
        return (root_of(e), ..., wrap_tree(rejected()));
}

template <class Function, class... E>
inline auto arithmetic(const char* name, E&&... e) {
    return elementwise<Function, promoted_t<joint_t<E...>>>(name, std::forward<E>(e)...);
}

template <class Function, class E>
inline auto transcendental(const char* name, E&& e) {
    return elementwise<Function, floating_t<element_t<E>>>(name, std::forward<E>(e));
}

/// One side of a comparison of integers. Beside bytes, a scalar needs only 16 bits to compare as it did, and twice as
/// many fit in a register.
template <class Other, class E>
inline decltype(auto) compared_tree(E&& e) {
    if constexpr (scalar<E> && integer<element_t<E>> && sizeof(element_t<Other>) == 1)
        return make_fill(saturate<std::int16_t>(e));
    else
        return tree_of(std::forward<E>(e));
}

template <class Relation, class L, class R>
inline auto compare(const char* name, L&& left, R&& right) {
    if constexpr (std::integral<element_t<L>> && std::integral<element_t<R>> &&
                  !std::same_as<element_t<L>, element_t<R>>)
        return wrap_broadcast([&] {
            return make_map(name, fn::integer_comparison<Relation>{}, compared_tree<R>(std::forward<L>(left)),
                            compared_tree<L>(std::forward<R>(right)));
        });
    else
        return elementwise<fn::comparison<Relation>, joint_t<L, R>>(name, std::forward<L>(left),
                                                                    std::forward<R>(right));
}

/// It counts as named from the start, so that the function runs once for each element even if a copy is moved from.
template <class Function, class... E>
auto user_map(Function function, E&&... e) {
    return wrap_broadcast(
        [&] { return make_named(make_map("map", std::move(function), tree_of(std::forward<E>(e))...), fresh_id()); });
}

template <class To, class From>
concept holds_all_of = std::numeric_limits<To>::digits >= std::numeric_limits<From>::digits &&
                       (std::is_signed_v<To> || std::is_unsigned_v<From>);

template <class T, class Tree>
auto cast_tree(Tree tree) {
    if constexpr (integer<T> && integer<value_t<Tree>> && !holds_all_of<T, value_t<Tree>>)
        return make_map("cast", fn::saturating_cast<T>{}, std::move(tree));
    else
        return converted<T>(std::move(tree));
}

}  // namespace detail

// Each signature repeats that of xtensor's function of the same name, plus a constraint. That is what makes ours the
// better match when argument-dependent lookup finds both.

#define GATHERFUSE_TRANSCENDENTAL(name)                                             \
    template <class E>                                                              \
        requires operand<E>                                                         \
    [[nodiscard]] auto name(E&& e) {                                                \
        return detail::transcendental<detail::fn::name>(#name, std::forward<E>(e)); \
    }                                                                               \
    GATHERFUSE_REFUSE_MISPLACED(name)
/// Integers are taken as `double`.
GATHERFUSE_TRANSCENDENTAL(exp)
GATHERFUSE_TRANSCENDENTAL(log)
GATHERFUSE_TRANSCENDENTAL(sqrt)
GATHERFUSE_TRANSCENDENTAL(rsqrt)
GATHERFUSE_TRANSCENDENTAL(sin)
GATHERFUSE_TRANSCENDENTAL(cos)
GATHERFUSE_TRANSCENDENTAL(tanh)
GATHERFUSE_TRANSCENDENTAL(sigmoid)
#undef GATHERFUSE_TRANSCENDENTAL

template <class E>
    requires operand<E>
[[nodiscard]] auto abs(E&& e) {
    return detail::elementwise<detail::fn::abs, detail::element_t<E>>("abs", std::forward<E>(e));
}

template <class E>
    requires operand<E>
[[nodiscard]] auto floor(E&& e) {
    return detail::elementwise<detail::fn::floor, detail::element_t<E>>("floor", std::forward<E>(e));
}

template <operand E>
[[nodiscard]] auto relu(E&& e) {
    return detail::elementwise<detail::fn::relu, detail::element_t<E>>("relu", std::forward<E>(e));
}

GATHERFUSE_REFUSE_MISPLACED(abs)
GATHERFUSE_REFUSE_MISPLACED(floor)
GATHERFUSE_REFUSE_MISPLACED(relu)

template <operand E, scalar Slope = double>
[[nodiscard]] auto leaky_relu(E&& e, Slope slope = 0.01) {
    return detail::elementwise<detail::fn::leaky_relu, detail::floating_t<detail::element_t<E>>>(
        "leaky_relu", std::forward<E>(e), slope);
}

template <class L, class R>
    requires detail::elementwise_arguments<L, R>
[[nodiscard]] auto pow(L&& base, R&& exponent) {
    return detail::arithmetic<detail::fn::pow>("pow", std::forward<L>(base), std::forward<R>(exponent));
}

/// The quotient rounded down, as in PyTorch.
template <class L, class R>
    requires detail::elementwise_arguments<L, R>
[[nodiscard]] auto floor_divide(L&& left, R&& right) {
    return detail::arithmetic<detail::fn::floor_divide>("floor_divide", std::forward<L>(left), std::forward<R>(right));
}

/// The remainder with the divisor's sign, as in PyTorch.
template <class L, class R>
    requires detail::elementwise_arguments<L, R>
[[nodiscard]] auto remainder(L&& left, R&& right) {
    return detail::arithmetic<detail::fn::remainder>("remainder", std::forward<L>(left), std::forward<R>(right));
}

/// NaN if either is.
template <class L, class R>
    requires detail::elementwise_arguments<L, R>
[[nodiscard]] auto minimum(L&& left, R&& right) {
    return detail::elementwise<detail::fn::minimum, detail::joint_t<L, R>>("minimum", std::forward<L>(left),
                                                                           std::forward<R>(right));
}

/// NaN if either is.
template <class L, class R>
    requires detail::elementwise_arguments<L, R>
[[nodiscard]] auto maximum(L&& left, R&& right) {
    return detail::elementwise<detail::fn::maximum, detail::joint_t<L, R>>("maximum", std::forward<L>(left),
                                                                           std::forward<R>(right));
}

/// `minimum(maximum(e, low), high)`.
template <class E, class Low, class High>
    requires operand<E> && detail::elementwise_arguments<E, Low, High>
[[nodiscard]] auto clip(E&& e, Low&& low, High&& high) {
    return detail::elementwise<detail::fn::clip, detail::joint_t<E, Low, High>>(
        "clip", std::forward<E>(e), std::forward<Low>(low), std::forward<High>(high));
}

/// Selects between two values that are both computed: it does not guard an index or a division.
template <class Condition, class A, class B>
    requires detail::elementwise_arguments<Condition, A, B>
[[nodiscard]] auto where(Condition&& condition, A&& if_true, B&& if_false) {
    using T = detail::joint_t<A, B>;
    return detail::wrap_broadcast([&] {
        return detail::make_map("where", detail::fn::where<T>{}, detail::tree_of(std::forward<Condition>(condition)),
                                detail::tree_as<T>("where", std::forward<A>(if_true)),
                                detail::tree_as<T>("where", std::forward<B>(if_false)));
    });
}

/// To an integer type it saturates, and NaN gives the lowest value. From a complex type it takes the real part.
template <class T, class E>
    requires scalar<T> && detail::argument<E>
[[nodiscard]] auto cast(E&& e) {
    if constexpr (detail::are_numbers<E>())
        return detail::wrap_tree(detail::cast_tree<T>(detail::tree_of(std::forward<E>(e))));
    else
        return (detail::root_of(e), detail::wrap_tree(detail::rejected()));
}

/// `function` of each element. It must be pure: it runs any number of times, on any thread.
template <class Function, operand_or_scalar... E>
    requires detail::elementwise_arguments<E...>
[[nodiscard]] auto map(Function function, E&&... e) {
    return detail::user_map(detail::fn::user<Function>{{}, {}, std::move(function), {}}, std::forward<E>(e)...);
}

/// `map` that can be differentiated. `derivative` takes the same arguments, and returns the slope, or a tuple or array
/// with the partial derivative for each argument.
template <class Function, class Derivative, operand_or_scalar... E>
    requires(!operand_or_scalar<Derivative>) && detail::elementwise_arguments<E...>
[[nodiscard]] auto map(Function function, Derivative derivative, E&&... e) {
    return detail::user_map(detail::fn::user<Function, Derivative>{{}, {}, std::move(function), std::move(derivative)},
                            std::forward<E>(e)...);
}

}  // namespace gf::inline GATHERFUSE_BUILD
