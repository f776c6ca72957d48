#pragma once

// Roots and the transcendental functions, as elementwise functions.

#include <cmath>

#include "gatherfuse/core/division.hpp"
#include "gatherfuse/core/transcendental.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {
namespace fn {

/// A function that `Derived::simd` defines. A scalar is one lane of that, so the two cannot disagree. Types that have
/// no batches get `Derived::portable`.
template <class Derived>
struct by_batches : series_function {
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

struct sqrt : brief_function {
    template <class T>
    GATHERFUSE_INLINE T operator()(T value) const {
        return std::sqrt(value);
    }
    template <simd_float T>
    GATHERFUSE_INLINE static batch<T> simd(const batch<T>& values) {
        return exact_root(values);
    }
};
struct rsqrt : brief_function {
    template <class T>
    GATHERFUSE_INLINE T operator()(T value) const {
        return T(1) / std::sqrt(value);
    }
    template <simd_float T>
    GATHERFUSE_INLINE static batch<T> simd(const batch<T>& values) {
        return exact_quotient(batch<T>(1), exact_root(values));
    }
};

}  // namespace fn
}  // namespace gf::inline GATHERFUSE_BUILD::detail
