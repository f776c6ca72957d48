#pragma once

// The derivative of each elementwise function. `pulled<I>(function, g, out, arguments...)` is the cotangent of argument
// `I`, in the broadcast shape, given the cotangent `g` of the result `out`. A function with no rule here has no
// derivative.

#include <tuple>

#include "gatherfuse/core/reducers.hpp"
#include "gatherfuse/expr/map.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// `1 - y * y` and `y * (1 - y)`: the slopes of tanh and sigmoid, from their results. One node reads `y` once.
template <bool Tanh>
struct saturating_slope {
    template <class V>
    GATHERFUSE_INLINE V operator()(const V& y) const {
        return Tanh ? V(1) - rounded(y * y) : rounded(y * (V(1) - y));
    }
    template <simd_float T>
    GATHERFUSE_INLINE static batch<T> simd(const batch<T>& y) {
        return saturating_slope{}(y);
    }
};

/// `b * pow(a, b - 1)`. As one node it still has the constant `b`, and so is fused wherever `pow(a, b)` is.
struct power_slope : brief_function {
    template <class T>
    T operator()(T a, T b) const {
        return fn::chain{}(b, fn::pow{}(a, fn::minus{}(b, T(1))));
    }
    template <simd_float T>
    GATHERFUSE_INLINE static batch<T> simd(const batch<T>& a, const batch<T>& b) {
        if (xsimd::all(b == batch<T>(2))) return fused_simd(a, b);
        return fn::chain::simd(b, fn::pow::simd(a, b - batch<T>(1)));
    }

    static bool fuses_with(double b) { return fn::pow::fuses_with(b); }
    template <simd_float T>
    GATHERFUSE_INLINE static batch<T> fused_simd(const batch<T>& a, const batch<T>& b) {
        return rounded(b * select_lanes(b == batch<T>(2), a, rounded(a * a)));
    }
};

/// Arithmetic on trees, in type `T`.
template <class T>
struct algebra {
    template <class Function, class... Trees>
    static auto of(Function /*function*/, const Trees&... trees) {
        return make_typed_map<Function, T>("gradient", trees...);
    }
    static auto number(double value) { return make_fill(static_cast<T>(value)); }
    static auto zeros_like(const auto& a) { return make_fill(T{}, a.shape); }
    static auto add(const auto& a, const auto& b) { return of(fn::plus{}, a, b); }
    static auto sub(const auto& a, const auto& b) { return of(fn::minus{}, a, b); }
    static auto mul(const auto& a, const auto& b) { return of(fn::multiplies{}, a, b); }
    static auto div(const auto& a, const auto& b) { return of(fn::divides{}, a, b); }
    static auto negate(const auto& a) { return of(fn::negate{}, a); }
    static auto chain(const auto& g, const auto& slope) { return of(fn::chain{}, g, slope); }
    static auto greater(const auto& a, const auto& b) { return of(fn::comparison<std::greater<>>{}, a, b); }
    static auto equal(const auto& a, const auto& b) { return of(fn::comparison<std::equal_to<>>{}, a, b); }
    static auto is_positive(const auto& a) { return greater(a, number(0)); }
    static auto is_zero(const auto& a) { return equal(a, number(0)); }
    static auto where(const auto& condition, const auto& a, const auto& b) {
        return make_map("gradient", fn::where<T>{}, condition, a, b);
    }
    static auto only_if(const auto& condition, const auto& g) { return where(condition, g, number(0)); }
    static auto unless(const auto& condition, const auto& g) { return where(condition, number(0), g); }
    /// All of `g`, or half of it in a tie.
    static auto shared(const auto& g, const auto& a, const auto& b) {
        return where(equal(a, b), mul(g, number(0.5)), g);
    }
};

/// The cotangent of argument `I` of `Function`, as a function of an `algebra`, `g`, `out` and the arguments.
template <class Function, size_t I>
struct slope;

// NOLINTBEGIN(bugprone-macro-parentheses): the first parameter is a type's name.
#define GATHERFUSE_SLOPE(function, argument, ...)                                                                 \
    template <>                                                                                                   \
    struct slope<fn::function, argument> {                                                                        \
        static auto of([[maybe_unused]] auto m, [[maybe_unused]] const auto& g, [[maybe_unused]] const auto& out, \
                       [[maybe_unused]] const auto& a, [[maybe_unused]] const auto& b,                            \
                       [[maybe_unused]] const auto& c) {                                                          \
            return __VA_ARGS__;                                                                                   \
        }                                                                                                         \
    }
// NOLINTEND(bugprone-macro-parentheses)
GATHERFUSE_SLOPE(identity, 0, g);
GATHERFUSE_SLOPE(negate, 0, m.negate(g));
GATHERFUSE_SLOPE(exp, 0, m.chain(g, out));
GATHERFUSE_SLOPE(log, 0, m.chain(g, m.div(m.number(1), a)));
GATHERFUSE_SLOPE(sqrt, 0, m.chain(g, m.div(m.number(0.5), out)));
GATHERFUSE_SLOPE(rsqrt, 0, m.chain(g, m.div(m.mul(m.number(-0.5), out), a)));
GATHERFUSE_SLOPE(sin, 0, m.chain(g, m.of(fn::cos{}, a)));
GATHERFUSE_SLOPE(cos, 0, m.chain(g, m.negate(m.of(fn::sin{}, a))));
GATHERFUSE_SLOPE(tanh, 0, m.chain(g, m.of(saturating_slope<true>{}, out)));
GATHERFUSE_SLOPE(sigmoid, 0, m.chain(g, m.of(saturating_slope<false>{}, out)));
GATHERFUSE_SLOPE(relu, 0, m.only_if(m.is_positive(a), g));
GATHERFUSE_SLOPE(abs, 0, m.chain(m.sub(m.is_positive(a), m.greater(m.number(0), a)), g));
GATHERFUSE_SLOPE(floor, 0, m.zeros_like(out));
GATHERFUSE_SLOPE(plus, 0, g);
GATHERFUSE_SLOPE(plus, 1, g);
GATHERFUSE_SLOPE(minus, 0, g);
GATHERFUSE_SLOPE(minus, 1, m.negate(g));
GATHERFUSE_SLOPE(multiplies, 0, m.chain(g, b));
GATHERFUSE_SLOPE(multiplies, 1, m.chain(g, a));
GATHERFUSE_SLOPE(divides, 0, m.chain(g, m.div(m.number(1), b)));
GATHERFUSE_SLOPE(divides, 1, m.chain(g, m.div(m.negate(out), b)));
GATHERFUSE_SLOPE(modulus, 0, g);
GATHERFUSE_SLOPE(modulus, 1, m.chain(g, m.div(m.sub(out, a), b)));
GATHERFUSE_SLOPE(remainder, 0, g);
GATHERFUSE_SLOPE(remainder, 1, m.chain(g, m.div(m.sub(out, a), b)));
GATHERFUSE_SLOPE(floor_divide, 0, m.zeros_like(out));
GATHERFUSE_SLOPE(floor_divide, 1, m.zeros_like(out));
GATHERFUSE_SLOPE(pow, 0, m.chain(g, m.of(power_slope{}, a, b)));
GATHERFUSE_SLOPE(pow, 1, m.chain(g, m.unless(m.is_zero(a), m.mul(out, m.of(fn::log{}, a)))));
GATHERFUSE_SLOPE(leaky_relu, 0, m.mul(g, m.where(m.is_positive(a), m.number(1), b)));
GATHERFUSE_SLOPE(maximum, 0, m.unless(m.greater(b, a), m.shared(g, a, b)));
GATHERFUSE_SLOPE(maximum, 1, m.unless(m.greater(a, b), m.shared(g, a, b)));
GATHERFUSE_SLOPE(minimum, 0, m.unless(m.greater(a, b), m.shared(g, a, b)));
GATHERFUSE_SLOPE(minimum, 1, m.unless(m.greater(b, a), m.shared(g, a, b)));
// At a limit itself, the value keeps its gradient.
GATHERFUSE_SLOPE(clip, 0, m.unless(m.greater(m.of(fn::maximum{}, a, b), c), m.unless(m.greater(b, a), g)));
GATHERFUSE_SLOPE(clip, 1, m.unless(m.greater(m.of(fn::maximum{}, a, b), c), m.only_if(m.greater(b, a), g)));
GATHERFUSE_SLOPE(clip, 2, m.only_if(m.greater(m.of(fn::maximum{}, a, b), c), g));
#undef GATHERFUSE_SLOPE

template <size_t I, class Function, class T, class G, class Out, class A, class B = int, class C = int>
auto pulled(const in_type<Function, T>& /*function*/, const G& g, const Out& out, const A& a, const B& b = {},
            const C& c = {}) {
    return slope<Function, I>::of(algebra<T>{}, g, out, a, b, c);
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
inline constexpr bool has_derivative<in_type<Function, T>> = requires { slope<Function, 0>{}; };
template <std::floating_point T>
inline constexpr bool has_derivative<fn::where<T>> = true;
template <class Function, class Derivative>
inline constexpr bool has_derivative<fn::user<Function, Derivative>> = !std::same_as<Derivative, fn::no_derivative>;

template <class Type, class... Types>
concept one_of = (std::same_as<Type, Types> || ...);

/// `adjoint.hpp` has an overload for each of these.
template <class Reducer, class T = typename Reducer::value_type>
concept reducer_has_derivative =
    std::floating_point<T> && one_of<Reducer, sum_reducer<T>, mean_reducer<T>, prod_reducer<T>, amax_reducer<T>,
                                     amin_reducer<T>, logsumexp_reducer<T>>;

template <class Reduction>
concept combiner_has_derivative =
    one_of<Reduction, overwrite, sum_reduction, mean_reduction, prod_reduction, amax_reduction, amin_reduction>;

}  // namespace gf::inline GATHERFUSE_BUILD::detail
