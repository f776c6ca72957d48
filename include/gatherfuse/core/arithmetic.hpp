#pragma once

// What an elementwise function is, and those of arithmetic. `operator()` takes scalars of one type; `simd`, where there
// is one, takes batches. The two give the same bits, so that an element's value does not depend on where it lies or on
// which loop computes it.

#include <cmath>
#include <functional>
#include <stdexcept>

#include "gatherfuse/core/element.hpp"
#include "gatherfuse/core/simd.hpp"
#include "gatherfuse/core/transcendental.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// Dear enough that computing it once and storing it can beat computing it at every lookup.
struct costly_function {};

/// A costly function that is nevertheless little code, and so is compiled into fused loops.
struct brief_function : costly_function {};

/// One that is more code, and so is compiled only into the plainest of them.
struct series_function : costly_function {};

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
    /// How many operands may vary linearly, with the result still doing so.
    static constexpr int linear_operands = 2;

    template <class T, class... Rest>
    GATHERFUSE_INLINE T operator()(T first, Rest... rest) const {
        if constexpr (std::same_as<T, bool> && std::same_as<Operator, std::plus<>>)
            return static_cast<bool>((first | ... | rest));
        else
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
    static constexpr int linear_operands = 1;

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
    template <simd_element T>
    GATHERFUSE_INLINE static batch<T> simd(const batch<T>& a, const batch<T>& b) {
        if constexpr (std::integral<T>)
            return wrapping_products(a, b);
        else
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

/// A division of integers by a positive one, rounded towards 0. Each function below has `of` such a division.
template <std::integral T>
struct division {
    T quotient;
    T rest;
    T divisor;
};

struct divides : observable_function {
    template <class T>
    GATHERFUSE_INLINE static T of(const division<T>& parts) {
        return parts.quotient;
    }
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
    GATHERFUSE_INLINE static T of(const division<T>& parts) {
        return parts.rest;
    }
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
    GATHERFUSE_INLINE static T of(const division<T>& parts) {
        return static_cast<T>(parts.rest + (widen(parts.rest) < 0 ? parts.divisor : 0));
    }
    template <class T>
    T operator()(T a, T b) const {
        const T rest = modulus{}(a, b);
        return rest != 0 && (rest > 0) != (b > 0) ? static_cast<T>(rest + b) : rest;
    }
};

struct floor_divide : observable_function {
    template <class T>
    GATHERFUSE_INLINE static T of(const division<T>& parts) {
        return static_cast<T>(parts.quotient - (widen(parts.rest) < 0 ? 1 : 0));
    }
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

}  // namespace fn
}  // namespace gf::inline GATHERFUSE_BUILD::detail
