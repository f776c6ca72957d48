#pragma once

// The derivative of each elementwise function: `pulled<I>(function, g, out, arguments...)` is the cotangent of argument
// `I`, in the broadcast shape, given the cotangent `g` of the result `out`.

#include <tuple>

#include "gatherfuse/expr/map.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// Arithmetic on trees, in type `T`.
template <class T>
struct algebra {
    template <class Function, class... Trees>
    static auto of(const Trees&... trees) {
        return make_typed_map<Function, T>("gradient", trees...);
    }
    static auto number(double value) { return make_fill(static_cast<T>(value)); }
    static auto add(const auto& a, const auto& b) { return of<fn::plus>(a, b); }
    static auto sub(const auto& a, const auto& b) { return of<fn::minus>(a, b); }
    static auto mul(const auto& a, const auto& b) { return of<fn::multiplies>(a, b); }
    static auto div(const auto& a, const auto& b) { return of<fn::divides>(a, b); }
    static auto chain(const auto& g, const auto& slope) { return of<fn::chain>(g, slope); }
    static auto greater(const auto& a, const auto& b) { return of<fn::comparison<std::greater<>>>(a, b); }
    static auto equal(const auto& a, const auto& b) { return of<fn::comparison<std::equal_to<>>>(a, b); }
    static auto is_zero(const auto& a) { return equal(a, number(0)); }
    static auto where(const auto& condition, const auto& a, const auto& b) {
        return make_map("gradient", fn::where<T>{}, condition, a, b);
    }
    static auto only_if(const auto& condition, const auto& g) { return where(condition, g, number(0)); }
    static auto unless(const auto& condition, const auto& g) { return where(condition, number(0), g); }
};

template <size_t I, class Function, class T, class G, class Out, class A>
auto pulled(const in_type<Function, T>& /*function*/, const G& g, const Out& out, const A& a) {
    using m = algebra<T>;
    const auto one = m::number(1);
    // clang-format off
    if constexpr (std::same_as<Function, fn::identity>) return g;
    else if constexpr (std::same_as<Function, fn::negate>) return m::template of<fn::negate>(g);
    else if constexpr (std::same_as<Function, fn::exp>) return m::chain(g, out);
    else if constexpr (std::same_as<Function, fn::log>) return m::chain(g, m::div(one, a));
    else if constexpr (std::same_as<Function, fn::sqrt>) return m::chain(g, m::div(m::number(0.5), out));
    else if constexpr (std::same_as<Function, fn::rsqrt>) return m::chain(g, m::div(m::mul(m::number(-0.5), out), a));
    else if constexpr (std::same_as<Function, fn::sin>) return m::chain(g, m::template of<fn::cos>(a));
    else if constexpr (std::same_as<Function, fn::cos>) return m::chain(g, m::template of<fn::negate>(m::template of<fn::sin>(a)));
    else if constexpr (std::same_as<Function, fn::tanh>) return m::chain(g, m::sub(one, m::mul(out, out)));
    else if constexpr (std::same_as<Function, fn::sigmoid>) return m::chain(g, m::mul(out, m::sub(one, out)));
    else if constexpr (std::same_as<Function, fn::relu>) return m::only_if(m::greater(a, m::number(0)), g);
    else if constexpr (std::same_as<Function, fn::abs>) return m::chain(m::sub(m::greater(a, m::number(0)), m::greater(m::number(0), a)), g);
    else if constexpr (std::same_as<Function, fn::floor>) return make_fill(T{}, out.shape);
    // clang-format on
}

/// All of `g` if `mine` wins, and half of it in a tie.
template <class Extreme, class T, class G, class Mine, class Other>
auto share_of_extreme(const G& g, const Mine& mine, const Other& other) {
    using m = algebra<T>;
    const auto kept = m::where(m::equal(mine, other), m::mul(g, m::number(0.5)), g);
    if constexpr (std::same_as<Extreme, fn::maximum>)
        return m::unless(m::greater(other, mine), kept);
    else
        return m::unless(m::greater(mine, other), kept);
}

template <size_t I, class Function, class T, class G, class Out, class A, class B>
auto pulled(const in_type<Function, T>& /*function*/, const G& g, const Out& out, const A& a, const B& b) {
    using m = algebra<T>;
    const auto& mine = std::get<I>(std::tie(a, b));
    const auto& other = std::get<1 - I>(std::tie(a, b));
    const auto zero = m::number(0);
    constexpr bool leaves_rest = std::same_as<Function, fn::modulus> || std::same_as<Function, fn::remainder>;
    // clang-format off
    if constexpr (std::same_as<Function, fn::plus> || (I == 0 && (std::same_as<Function, fn::minus> || leaves_rest))) return g;
    else if constexpr (std::same_as<Function, fn::minus>) return m::template of<fn::negate>(g);
    else if constexpr (std::same_as<Function, fn::multiplies>) return m::chain(g, other);
    else if constexpr (std::same_as<Function, fn::divides> && I == 0) return m::chain(g, m::div(m::number(1), b));
    else if constexpr (std::same_as<Function, fn::divides>) return m::chain(g, m::div(m::template of<fn::negate>(out), b));
    else if constexpr (leaves_rest) return m::chain(g, m::div(m::sub(out, a), b));
    else if constexpr (std::same_as<Function, fn::floor_divide>) return make_fill(T{}, out.shape);
    else if constexpr (std::same_as<Function, fn::pow> && I == 0) return m::chain(g, m::chain(b, m::template of<fn::pow>(a, m::sub(b, m::number(1)))));
    else if constexpr (std::same_as<Function, fn::pow>) return m::chain(g, m::unless(m::is_zero(a), m::mul(out, m::template of<fn::log>(a))));
    else if constexpr (std::same_as<Function, fn::leaky_relu>) return m::where(m::greater(a, zero), g, m::mul(g, b));
    else return share_of_extreme<Function, T>(g, mine, other);
    // clang-format on
}

/// At a limit itself the value keeps its gradient, as in PyTorch.
template <size_t I, class T, class G, class Out, class A, class Low, class High>
auto pulled(const in_type<fn::clip, T>& /*function*/, const G& g, const Out& /*out*/, const A& a, const Low& low,
            const High& high) {
    using m = algebra<T>;
    const auto cut = m::greater(m::template of<fn::maximum>(a, low), high);
    if constexpr (I == 0)
        return m::unless(cut, m::unless(m::greater(low, a), g));
    else if constexpr (I == 1)
        return m::unless(cut, m::only_if(m::greater(low, a), g));
    else
        return m::only_if(cut, g);
}

template <size_t I, class T, class G, class Out, class Condition, class A, class B>
auto pulled(const fn::where<T>& /*function*/, const G& g, const Out& out, const Condition& condition, const A& /*a*/,
            const B& /*b*/) {
    if constexpr (I == 0)
        return make_fill(T{}, out.shape);
    else if constexpr (I == 1)
        return algebra<T>::only_if(condition, g);
    else
        return algebra<T>::unless(condition, g);
}

/// `g` times one partial derivative. Where `g` is 0, the user's function is not called.
template <size_t I, class Derivative>
struct partial_derivative : costly_function, observable_function {
    Derivative derivative;

    template <class T, class... Values>
    T operator()(T g, const Values&... values) const {
        if (g == T{}) return T{};
        if constexpr (scalar<decltype(derivative(values...))>)
            return g * static_cast<T>(derivative(values...));
        else
            return g * static_cast<T>(std::get<I>(derivative(values...)));
    }
};

template <size_t I, class Function, class Derivative, class G, class Out, class... Arguments>
    requires(!std::same_as<Derivative, fn::no_derivative>)
auto pulled(const fn::user<Function, Derivative>& function, const G& g, const Out& /*out*/,
            const Arguments&... arguments) {
    static_assert(sizeof...(Arguments) == 1 || !scalar<std::invoke_result_t<Derivative, value_t<Arguments>...>>,
                  "gatherfuse: the derivative of a map of several operands must return a tuple with one partial "
                  "derivative for each");
    return make_map("gradient", partial_derivative<I, Derivative>{{}, {}, function.derivative}, g, arguments...);
}

template <class Function>
inline constexpr bool has_derivative = false;
template <class Function, std::floating_point T>
inline constexpr bool has_derivative<in_type<Function, T>> = true;
template <std::floating_point T>
inline constexpr bool has_derivative<fn::where<T>> = true;
template <class Function, class Derivative>
inline constexpr bool has_derivative<fn::user<Function, Derivative>> = !std::same_as<Derivative, fn::no_derivative>;

}  // namespace gf::inline GATHERFUSE_BUILD::detail
