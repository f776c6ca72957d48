#pragma once

// Elementwise functions. `operator()` takes scalars of one type; `simd`, where there is one, takes batches. The two
// give the same bits, so that an element's value does not depend on where it lies or on which loop computes it.

#include <cmath>
#include <functional>
#include <stdexcept>

#include "gatherfuse/core/element.hpp"
#include "gatherfuse/core/simd.hpp"
#include "gatherfuse/core/transcendental.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// Dear enough that computing it once and storing it can beat computing it at every lookup.
struct costly_function {};

/// May throw or be observed, so it is never run only to find an address to prefetch.
struct observable_function {};

/// `Function` on operands converted to `T`.
template <class Function, class T>
struct in_type : Function {
    using operand_type = T;

    template <class... Values>
    GATHERFUSE_INLINE auto operator()(const Values&... values) const {
        return Function::operator()(convert<T>(values)...);
    }
};

namespace fn {

template <class Operator>
struct ring_operator {
    template <class T, class... Rest>
    GATHERFUSE_INLINE T operator()(T first, Rest... rest) const {
        return static_cast<T>(Operator{}(wrapping(first), wrapping(rest)...));
    }
    template <class T, class... Rest>
    GATHERFUSE_INLINE static batch<T> simd(const batch<T>& first, const Rest&... rest) {
        return Operator{}(first, rest...);
    }
};
using plus = ring_operator<std::plus<>>;
using minus = ring_operator<std::minus<>>;

struct negate : ring_operator<std::negate<>> {
    template <class T>
    GATHERFUSE_INLINE static batch<T> simd(const batch<T>& values) {
        // xsimd subtracts from 0, which gives the wrong sign at 0.
        if constexpr (simd_float<T>)
            return from_bits<T>(bits_of(values) ^ batch<word_t<T>>(sign_bit<T>));
        else
            return -values;
    }
};

struct multiplies {
    template <class T>
    GATHERFUSE_INLINE T operator()(T a, T b) const {
        if constexpr (is_complex<T>) {
            // The language's own product recovers infinities from NaNs, but leaves its rounding to the compiler.
            const T product(rounded(a.real() * b.real()) - rounded(a.imag() * b.imag()),
                            rounded(a.real() * b.imag()) + rounded(a.imag() * b.real()));
            return std::isnan(product.real()) && std::isnan(product.imag()) ? a * b : product;
        } else {
            return rounded(static_cast<T>(wrapping(a) * wrapping(b)));
        }
    }
    template <simd_float T>
    GATHERFUSE_INLINE static batch<T> simd(const batch<T>& a, const batch<T>& b) {
        return rounded(a * b);
    }
};

template <class T>
GATHERFUSE_INLINE void require_divisor(const char* operation, T dividend, T divisor) {
    if (divisor == 0) fail<std::domain_error>(operation, "integer division of ", widen(dividend), " by zero");
}

/// The one divisor by which the lowest integer overflows.
template <class T>
constexpr bool is_minus_one(T value) {
    return std::is_signed_v<T> && value == static_cast<T>(-1);
}

struct divides : observable_function {
    template <class T>
    GATHERFUSE_INLINE T operator()(T a, T b) const {
        if constexpr (std::integral<T>) {
            require_divisor("divide", a, b);
            if (is_minus_one(b)) return negate{}(a);
        }
        return rounded(static_cast<T>(a / b));  // a quotient by a power of two may become a product
    }
    template <simd_float T>
    GATHERFUSE_INLINE static batch<T> simd(const batch<T>& a, const batch<T>& b) {
        return rounded(exact_quotient(a, b));
    }
};

struct modulus : observable_function {
    template <class T>
    T operator()(T a, T b) const {
        if constexpr (std::integral<T>) {
            require_divisor("remainder", a, b);
            return is_minus_one(b) ? T{} : static_cast<T>(a % b);
        } else {
            return std::fmod(a, b);
        }
    }
};

struct remainder : observable_function {
    template <class T>
    T operator()(T a, T b) const {
        const T rest = modulus{}(a, b);
        return rest != 0 && (rest > 0) != (b > 0) ? static_cast<T>(rest + b) : rest;
    }
};

struct floor_divide : observable_function {
    template <class T>
    T operator()(T a, T b) const {
        const T quotient = divides{}(a, b);
        const T rest = modulus{}(a, b);
        const T excess = rest != 0 && (rest > 0) != (b > 0) ? 1 : 0;
        if constexpr (std::integral<T>)
            return static_cast<T>(quotient - excess);
        else  // a / b may have rounded up to a whole number; (a - rest) / b is one already.
            return b == 0 ? quotient : std::round((a - rest) / b) - excess;
    }
};

template <class Relation>
struct comparison {
    template <class T>
    GATHERFUSE_INLINE bool operator()(T a, T b) const {
        return Relation{}(a, b);
    }
    template <class T>
    GATHERFUSE_INLINE static xsimd::batch_bool<T> simd(const batch<T>& a, const batch<T>& b) {
        return Relation{}(a, b);
    }
};

/// Compares integers of different types by value, so that -1 is less than any unsigned number.
template <class Relation>
struct integer_comparison {
    template <class A, class B>
    GATHERFUSE_INLINE bool operator()(A a, B b) const {
        return Relation{}(int{std::cmp_greater(widen(a), widen(b))}, int{std::cmp_less(widen(a), widen(b))});
    }
};

template <class Operator>
struct logic {
    template <class T, class... Rest>
    GATHERFUSE_INLINE T operator()(T first, Rest... rest) const {
        return static_cast<T>(Operator{}(first, rest...));
    }
};

struct complement {
    template <class T>
    T operator()(T value) const {
        if constexpr (std::same_as<T, bool>)
            return !value;
        else
            return static_cast<T>(~value);
    }
};

/// The first operand, unless the second beats it or is NaN.
template <class Beats>
struct extreme {
    template <class T>
    GATHERFUSE_INLINE T operator()(T a, T b) const {
        const T best = Beats{}(b, a) ? b : a;
        if constexpr (std::floating_point<T>) return std::isnan(b) ? b : best;
        return best;
    }
    template <class T>
    GATHERFUSE_INLINE static batch<T> simd(const batch<T>& a, const batch<T>& b) {
        if constexpr (simd_float<T>)
            return select_lanes(Beats{}(b, a) | xsimd::isnan(b), b, a);
        else
            return select_lanes(Beats{}(b, a), b, a);
    }
};
using maximum = extreme<std::greater<>>;
using minimum = extreme<std::less<>>;

struct clip {
    template <class T>
    GATHERFUSE_INLINE T operator()(T value, T low, T high) const {
        return minimum{}(maximum{}(value, low), high);
    }
    template <class T>
    GATHERFUSE_INLINE static batch<T> simd(const batch<T>& values, const batch<T>& low, const batch<T>& high) {
        return minimum::simd(maximum::simd(values, low), high);
    }
};

struct abs {
    template <class T>
    GATHERFUSE_INLINE real_t<T> operator()(T value) const {
        if constexpr (std::integral<T>)
            return value > T{} ? value : negate{}(value);
        else
            return std::abs(value);
    }
    template <simd_float T>
    GATHERFUSE_INLINE static batch<T> simd(const batch<T>& values) {
        return xsimd::abs(values);
    }
};

struct floor {
    template <class T>
    GATHERFUSE_INLINE T operator()(T value) const {
        if constexpr (std::integral<T>)
            return value;
        else
            return std::floor(value);
    }
    template <simd_float T>
    GATHERFUSE_INLINE static batch<T> simd(const batch<T>& values) {
        return xsimd::floor(values) | sign_of(values);  // without SSE4, xsimd drops the sign of -0.0
    }
};

/// A function that `Derived::simd` defines. A scalar is one lane of that, so the two cannot disagree. Types that have
/// no batches get `Derived::portable`.
template <class Derived>
struct by_batches : costly_function {
    template <class T>
    T operator()(T value) const {
        if constexpr (simd_float<T>)
            return lanes_of(Derived::simd(batch<T>(value)))[0];
        else
            return Derived::portable(value);
    }
};

struct exp : by_batches<exp> {
    static auto portable(auto x) { return std::exp(x); }
    template <simd_float T>
    GATHERFUSE_INLINE static batch<T> simd(const batch<T>& x) {
        return exp_of(x);
    }
};
struct log : by_batches<log> {
    static auto portable(auto x) { return std::log(x); }
    template <simd_float T>
    GATHERFUSE_INLINE static batch<T> simd(const batch<T>& x) {
        return log_of(x);
    }
};
struct sin : by_batches<sin> {
    static auto portable(auto x) { return std::sin(x); }
    template <simd_float T>
    GATHERFUSE_INLINE static batch<T> simd(const batch<T>& x) {
        return wave_of<wave::sine>(x);
    }
};
struct cos : by_batches<cos> {
    static auto portable(auto x) { return std::cos(x); }
    template <simd_float T>
    GATHERFUSE_INLINE static batch<T> simd(const batch<T>& x) {
        return wave_of<wave::cosine>(x);
    }
};
struct tanh : by_batches<tanh> {
    static auto portable(auto x) { return std::tanh(x); }
    template <simd_float T>
    GATHERFUSE_INLINE static batch<T> simd(const batch<T>& x) {
        return tanh_of(x);
    }
};
struct sigmoid : by_batches<sigmoid> {
    template <class T>
    static T portable(T x) {
        return std::real(x) < 0 ? std::exp(x) / (T(1) + std::exp(x)) : T(1) / (T(1) + std::exp(-x));
    }
    template <simd_float T>
    GATHERFUSE_INLINE static batch<T> simd(const batch<T>& x) {
        return sigmoid_of(x);
    }
};

struct sqrt : costly_function {
    template <class T>
    GATHERFUSE_INLINE T operator()(T value) const {
        return std::sqrt(value);
    }
    template <simd_float T>
    GATHERFUSE_INLINE static batch<T> simd(const batch<T>& values) {
        return exact_root(values);
    }
};
struct rsqrt : costly_function {
    template <class T>
    GATHERFUSE_INLINE T operator()(T value) const {
        return T(1) / std::sqrt(value);
    }
    template <simd_float T>
    GATHERFUSE_INLINE static batch<T> simd(const batch<T>& values) {
        return exact_quotient(batch<T>(1), exact_root(values));
    }
};

struct pow : costly_function, observable_function {
    template <class T>
    GATHERFUSE_INLINE T operator()(T base, T exponent) const {
        if (exponent == T(2)) return multiplies{}(base, base);
        if constexpr (std::integral<T>)
            return of_integers(base, exponent);
        else
            return std::pow(base, exponent);
    }
    template <simd_float T>
    GATHERFUSE_INLINE static batch<T> simd(const batch<T>& base, const batch<T>& exponent) {
        if (xsimd::all(exponent == batch<T>(2))) return rounded(base * base);
        return by_lane(lanes_of(base), lanes_of(exponent));
    }

private:
    template <class T, size_t N>
    [[gnu::noinline]] static batch<T> by_lane(std::array<T, N> base, const std::array<T, N>& exponent) {
        for (size_t lane = 0; lane < N; ++lane) base[lane] = pow{}(base[lane], exponent[lane]);
        return batch<T>::load_unaligned(base.data());
    }
    template <class T>
    static T of_integers(T base, T exponent) {
        T result = 1;
        for (T rest = exponent; rest != 0; rest /= 2) {
            if (rest % 2 != 0) result = multiplies{}(result, base);
            if (std::cmp_less(widen(exponent), 0) && base != 1 && !is_minus_one(base)) return divides{}(T{}, base);
            base = multiplies{}(base, base);
        }
        return result;
    }
};

/// `a * b`, but exactly 0 where `a` is, even if `b` is infinite or NaN. The chain rule uses it.
struct chain {
    template <class T>
    GATHERFUSE_INLINE T operator()(T a, T b) const {
        return a == T{} ? T{} : rounded(a * b);
    }
    template <simd_float T>
    GATHERFUSE_INLINE static batch<T> simd(const batch<T>& a, const batch<T>& b) {
        return select_lanes(a == batch<T>(0), batch<T>(0), rounded(a * b));
    }
};

struct relu {
    template <class T>
    GATHERFUSE_INLINE T operator()(T value) const {
        return maximum{}(value, T{});
    }
    template <class T>
    GATHERFUSE_INLINE static batch<T> simd(const batch<T>& values) {
        return select_lanes(values < batch<T>(0), batch<T>(0), values);
    }
};

struct leaky_relu {
    template <class T>
    GATHERFUSE_INLINE T operator()(T value, T slope) const {
        return value > 0 ? value : rounded(value * slope);
    }
    template <simd_float T>
    GATHERFUSE_INLINE static batch<T> simd(const batch<T>& values, const batch<T>& slope) {
        return select_lanes(values > batch<T>(0), values, rounded(values * slope));
    }
};

/// With `in_type`, a conversion.
struct identity {
    template <class T>
    GATHERFUSE_INLINE T operator()(T value) const {
        return value;
    }
    template <class T>
    GATHERFUSE_INLINE static batch<T> simd(const batch<T>& values) {
        return values;
    }
};

template <integer T>
struct saturating_cast {
    template <class From>
    GATHERFUSE_INLINE T operator()(const From& value) const {
        return cast_value<T>(value);
    }
};

template <class T>
struct where {
    template <class Condition, class A, class B>
    GATHERFUSE_INLINE T operator()(const Condition& condition, const A& a, const B& b) const {
        return convert<bool>(condition) ? convert<T>(a) : convert<T>(b);
    }
};

struct no_derivative {};

/// The function given to `map`.
template <class Function, class Derivative = no_derivative>
struct user : costly_function, observable_function {
    Function function;
    [[no_unique_address]] Derivative derivative;

    template <class... Values>
    GATHERFUSE_INLINE auto operator()(const Values&... values) const {
        auto result = function(values...);
        if constexpr (scalar<decltype(result)> && !half_precision<decltype(result)>) result = rounded(result);
        return result;
    }
};

}  // namespace fn
}  // namespace gf::inline GATHERFUSE_BUILD::detail
