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

/// Pairs values up for a scatter that `selects` among them. Its fused loops take one element at a time.
struct pairing_function {};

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

struct square {
    template <class T>
    GATHERFUSE_INLINE T operator()(T value) const {
        return multiplies{}(value, value);
    }
    template <simd_element T>
    GATHERFUSE_INLINE static batch<T> simd(const batch<T>& values) {
        return multiplies::simd(values, values);
    }
};

}  // namespace fn
}  // namespace gf::inline GATHERFUSE_BUILD::detail
