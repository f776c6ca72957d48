#pragma once

// The elementwise functions that compare, select and convert. With the three headers below, these are all of them.

#include <cmath>
#include <functional>

#include "gatherfuse/core/arithmetic.hpp"
#include "gatherfuse/core/costly_functions.hpp"
#include "gatherfuse/core/division.hpp"
#include "gatherfuse/core/powers.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

namespace fn {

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
        using common = decltype(a + b);
        if constexpr (std::is_signed_v<common> || (std::is_unsigned_v<A> && std::is_unsigned_v<B>))
            return Relation{}(static_cast<common>(a), static_cast<common>(b));
        else
            return Relation{}(int{std::cmp_greater(widen(a), widen(b))}, int{std::cmp_less(widen(a), widen(b))});
    }
};

template <class Operator>
struct logic {
    template <class T, class... Rest>
    GATHERFUSE_INLINE T operator()(T first, Rest... rest) const {
        return static_cast<T>(Operator{}(first, rest...));
    }
    template <integer T>
    GATHERFUSE_INLINE static batch<T> simd(const batch<T>& a, const batch<T>& b) {
        return Operator{}(a, b);
    }
};

/// A count that is negative, or is not less than the number of bits, shifts all of them out.
template <bool Left>
struct shift {
    template <integer T>
    GATHERFUSE_INLINE T operator()(T value, T count) const {
        return shifted<T, decltype(wrapping(value))>(value, count);
    }
    template <integer T, size_t Lanes = batch<T>::size>
    GATHERFUSE_INLINE static batch<T> simd(const batch<T>& values, const batch<T>& counts) {
        using words = vector_t<T, Lanes>;
        return decltype(values.data)(
            shifted<T, vector_t<std::make_unsigned_t<T>, Lanes>>(words(values.data), words(counts.data)));
    }

private:
    /// For one `T` or a vector of them. `Bits` is the same without a sign.
    template <class T, class Bits, class Words>
    GATHERFUSE_INLINE static Words shifted(Words values, Words counts) {
        const Bits last = Bits{} + unsigned{8 * sizeof(T) - 1};
        const Bits steps = Bits(counts) < last ? Bits(counts) : last;
        if constexpr (!Left && std::is_signed_v<T>)
            return values >> Words(steps);
        else
            return Words(Bits(counts) > last ? Bits{} : Left ? Bits(values) << steps : Bits(values) >> steps);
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
        if constexpr (std::same_as<T, bool>) return static_cast<bool>(Beats{}(true, false) ? a | b : a & b);
        const T best = Beats{}(b, a) ? b : a;
        if constexpr (std::floating_point<T>) return std::isnan(b) ? b : best;
        return best;
    }
    template <class T>
    GATHERFUSE_INLINE static batch<T> simd(const batch<T>& a, const batch<T>& b) {
        [[maybe_unused]] constexpr bool largest = std::same_as<Beats, std::greater<>>;
#ifdef __AVX512F__
        // These instructions give their last operand unless the other beats it.
        if constexpr (std::same_as<T, float>) {
            const __mmask16 numbers = _mm512_cmp_ps_mask(b.data, b.data, _CMP_ORD_Q);
            return largest ? _mm512_mask_max_ps(b.data, numbers, b.data, loaded_whole(a).data)
                           : _mm512_mask_min_ps(b.data, numbers, b.data, loaded_whole(a).data);
        } else if constexpr (std::same_as<T, double>) {
            const __mmask8 numbers = _mm512_cmp_pd_mask(b.data, b.data, _CMP_ORD_Q);
            return largest ? _mm512_mask_max_pd(b.data, numbers, b.data, loaded_whole(a).data)
                           : _mm512_mask_min_pd(b.data, numbers, b.data, loaded_whole(a).data);
        }
#endif
        if constexpr (simd_float<T>) {
            return select_lanes(xsimd::isnan(b), b, first_if_beyond<largest>(b, a));
        } else {
            // Compilers know this for one instruction.
            const auto first = vector_t<T, batch<T>::size>(a.data);
            const auto second = vector_t<T, batch<T>::size>(b.data);
            return decltype(a.data)(largest ? (second > first ? second : first) : (second < first ? second : first));
        }
    }
};
using maximum = extreme<std::greater<>>;
using minimum = extreme<std::less<>>;

/// One element of `one_hot`.
template <class T>
struct is_class {
    GATHERFUSE_INLINE T operator()(int64_t label, int64_t position) const { return convert<T>(label == position); }
};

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
    template <simd_element T>
    GATHERFUSE_INLINE static batch<T> simd(const batch<T>& values) {
        if constexpr (simd_float<T>)
            return xsimd::abs(values);
        else
            return maximum::simd(values, negate::simd(values));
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
