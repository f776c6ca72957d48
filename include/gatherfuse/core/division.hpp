#pragma once

// Quotients and remainders, of integers and of floating values.

#include "gatherfuse/core/arithmetic.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail::fn {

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
template <class T>
struct division {
    T quotient;
    T rest;
    T divisor;
};

/// That of one `T`, or of a vector of them, by a power of two.
template <class T, class Values>
GATHERFUSE_INLINE division<Values> by_power_of_two(Values dividends, T divisor) {
    // A shift rounds down, so a negative dividend is first moved towards 0.
    const auto moved = Values(dividends + (dividends < 0 ? Values(Values{} + divisor - 1) : Values{}));
    return {Values(moved >> std::countr_zero(wrapping(divisor))), Values(dividends - (moved & ~(divisor - 1))),
            Values(Values{} + divisor)};
}

template <class T>
constexpr bool is_power_of_two(T value) {
    return value > 0 && std::has_single_bit(wrapping(value));
}

struct divides : observable_function {
    template <class T>
    GATHERFUSE_INLINE static T of(const division<T>& parts) {
        return parts.quotient;
    }
    template <class T>
    GATHERFUSE_INLINE T operator()(T a, T b) const {
        if constexpr (std::integral<T>) {
            if (is_power_of_two(b)) return by_power_of_two(a, b).quotient;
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

/// `Function` of each lane by itself.
template <class Function, simd_float T>
[[gnu::noinline]] batch<T> of_each_lane(const batch<T> a, const batch<T> b) {
    const lanes<T> dividends = lanes_of(a);
    const lanes<T> divisors = lanes_of(b);
    return batch_from<T>([&](size_t lane) { return Function{}(dividends[lane], divisors[lane]); });
}

/// `Function` of a batch, by `finish(rest, crosses)`. `rest` is `fmod`'s, and `crosses` says where its sign is not the
/// divisor's. A small whole quotient is exact or 1 too large, and a fused product then gives the rest with no rounding.
template <class Function, simd_float T, class Finish>
GATHERFUSE_INLINE batch<T> from_rests(const batch<T>& a, const batch<T>& b, const Finish& finish) {
    const batch<T> zero(0);
    const batch<T> size = xsimd::abs(b);
    const batch<T> quotient = xsimd::floor(exact_quotient(xsimd::abs(a), size));
    const batch<T> largest(static_cast<T>(word_t<T>{1} << (fraction_bits<T> - 3)));
    if (!multiplies_and_adds_at_once ||
        !xsimd::all((quotient < largest) & (size <= batch<T>(std::numeric_limits<T>::max()))))
        return of_each_lane<Function>(a, b);
    const batch<T> left = multiply_add(zero - quotient, size, xsimd::abs(a));
    const batch<T> rest = xsimd::abs(select_lanes(left < zero, left + size, left));
    // With AVX-512, xsimd 13's exclusive or of two comparisons is an inclusive one.
    return finish(rest | sign_of(a), (rest > zero) & ((size | sign_of(a)) != b));
}

struct modulus : observable_function {
    template <class T>
    GATHERFUSE_INLINE static T of(const division<T>& parts) {
        return parts.rest;
    }
    template <class T>
    T operator()(T a, T b) const {
        if constexpr (std::integral<T>) {
            if (is_power_of_two(b)) return by_power_of_two(a, b).rest;
            require_divisor("remainder", a, b);
            return is_minus_one(b) ? T{} : static_cast<T>(a % b);
        } else {
            return std::fmod(a, b);
        }
    }
    template <simd_float T>
    GATHERFUSE_INLINE static batch<T> simd(const batch<T>& a, const batch<T>& b) {
        return from_rests<modulus>(
            a, b, [](const batch<T>& rest, auto /*crosses*/) GATHERFUSE_INLINE_LAMBDA { return rest; });
    }
};

struct remainder : observable_function {
    template <class T>
    GATHERFUSE_INLINE static T of(const division<T>& parts) {
        return T(parts.rest + (parts.rest < 0 ? parts.divisor : T{}));
    }
    template <class T>
    T operator()(T a, T b) const {
        const T rest = modulus{}(a, b);
        return rest != 0 && (rest > 0) != (b > 0) ? static_cast<T>(rest + b) : rest;
    }
    template <simd_float T>
    GATHERFUSE_INLINE static batch<T> simd(const batch<T>& a, const batch<T>& b) {
        return from_rests<remainder>(a, b, [&](const batch<T>& rest, auto crosses) GATHERFUSE_INLINE_LAMBDA {
            return select_lanes(crosses, rest + b, rest);
        });
    }
};

struct floor_divide : observable_function {
    template <class T>
    GATHERFUSE_INLINE static T of(const division<T>& parts) {
        return T(parts.rest < 0 ? T(parts.quotient - 1) : parts.quotient);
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
    template <simd_float T>
    GATHERFUSE_INLINE static batch<T> simd(const batch<T>& a, const batch<T>& b) {
        return from_rests<floor_divide>(a, b, [&](const batch<T>& rest, auto crosses) GATHERFUSE_INLINE_LAMBDA {
            const batch<T> nearly_whole = exact_quotient(a - rest, b);
            const batch<T> whole =
                xsimd::abs(xsimd::floor(xsimd::abs(nearly_whole) + batch<T>(T{0.5}))) | sign_of(nearly_whole);
            return whole - ones_where<T>(crosses);
        });
    }
};

}  // namespace gf::inline GATHERFUSE_BUILD::detail::fn
