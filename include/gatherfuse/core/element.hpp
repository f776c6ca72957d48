#pragma once

#include <complex>
#include <concepts>
#include <limits>
#include <tuple>
#include <type_traits>
#include <utility>

#include "gatherfuse/core/half.hpp"
#include "gatherfuse/core/shape.hpp"

namespace gf::inline GATHERFUSE_BUILD {
namespace detail {

template <class T>
inline constexpr bool is_complex = false;
template <class T>
inline constexpr bool is_complex<std::complex<T>> = true;

template <class T>
concept integer = std::integral<T> && !std::same_as<T, bool>;

}  // namespace detail

/// A plain number: `bool`, an integer, a floating-point or a complex value.
template <class T>
concept scalar = std::is_arithmetic_v<std::remove_cvref_t<T>> || detail::is_complex<std::remove_cvref_t<T>> ||
                 detail::half_precision<std::remove_cvref_t<T>>;

/// What a tensor may hold: a number, or a struct that can be copied as bytes. A struct is only ever moved.
template <class T>
concept element = scalar<T> || (std::is_trivially_copyable_v<T> &&
                                std::is_default_constructible_v<std::remove_cv_t<T>> && !std::is_array_v<T>);

namespace detail {

/// bool, integer, floating, complex: values convert upwards by themselves, downwards only by `cast`.
template <class T>
inline constexpr int kind_of = is_complex<T>                                 ? 3
                               : std::floating_point<T> || half_precision<T> ? 2
                               : integer<T>                                  ? 1
                                                                             : 0;

template <class T>
struct real_part {
    using type = T;
};
template <class T>
struct real_part<std::complex<T>> {
    using type = T;
};
template <class T>
using real_t = typename real_part<T>::type;

/// The type that values of `T` are computed with.
template <class T>
using computed_t = std::conditional_t<half_precision<T>, float, T>;

template <class... T>
struct common_element {
    using real = std::common_type_t<real_t<computed_t<T>>...>;
    using type = std::conditional_t<(is_complex<T> || ...), std::complex<real>, real>;
};
/// A 16-bit float keeps its type beside its like, and beside the `bool` that stands in for a scalar.
template <half_precision Half, class... Rest>
    requires((std::same_as<Rest, Half> || std::same_as<Rest, bool>) && ...)
struct common_element<Half, Rest...> {
    using type = Half;
};
template <half_precision Half>
struct common_element<bool, Half> {
    using type = Half;
};
/// A struct has nothing in common with another type. Each function that takes several says so itself.
template <class First, class... Rest>
    requires(!scalar<First> || ... || !scalar<Rest>)
struct common_element<First, Rest...> {
    using type =
        std::conditional_t<scalar<First>, std::tuple_element_t<sizeof...(Rest), std::tuple<First, Rest...>>, First>;
};
template <class... T>
using common_t = typename common_element<T...>::type;

/// The type of `a + b` in C++.
template <class T>
using promoted_t =
    std::conditional_t<std::integral<T> && sizeof(T) <= sizeof(int),
                       decltype(+std::declval<std::conditional_t<std::integral<T>, T, int>>()), computed_t<T>>;

template <class T>
using floating_t = std::conditional_t<std::integral<T>, double, computed_t<T>>;

template <class T>
using summed_t = std::conditional_t<std::integral<T>, int64_t, computed_t<T>>;

/// The widest type of the same signedness, which std::cmp_less accepts even for `char`.
template <std::integral T>
GATHERFUSE_INLINE constexpr auto widen(T value) {
    return static_cast<std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t>>(value);
}

template <integer To, class From>
constexpr To saturate(From value) {
    constexpr To lowest = std::numeric_limits<To>::lowest();
    constexpr To highest = std::numeric_limits<To>::max();
    if constexpr (std::floating_point<From>) {
        if (!(value > static_cast<From>(lowest))) return lowest;
        if (value >= static_cast<From>(highest)) return highest;
    } else {
        // Compilers vectorise these, since they stay in the value's own type.
        if constexpr (std::cmp_less(widen(std::numeric_limits<From>::lowest()), widen(lowest)))
            value = value < static_cast<From>(lowest) ? static_cast<From>(lowest) : value;
        if constexpr (std::cmp_greater(widen(std::numeric_limits<From>::max()), widen(highest)))
            value = value > static_cast<From>(highest) ? static_cast<From>(highest) : value;
    }
    return static_cast<To>(value);
}

/// static_cast, but defined for every pair of element types and every value.
template <class To, class From>
GATHERFUSE_INLINE constexpr To convert(const From& value) {
    if constexpr (std::same_as<To, From>)
        return value;
    else if constexpr (half_precision<From>)
        return convert<To>(to_float(value));
    else if constexpr (half_precision<To> && !is_complex<From>)
        return to_half<To>(value);
    else if constexpr (std::same_as<To, bool>)
        return value != From{};
    else if constexpr (is_complex<To> && is_complex<From>)
        return {static_cast<real_t<To>>(value.real()), static_cast<real_t<To>>(value.imag())};
    else if constexpr (is_complex<To>)
        return To(static_cast<real_t<To>>(value));
    else if constexpr (is_complex<From>)
        return convert<To>(value.real());
    else if constexpr (integer<To> && std::floating_point<From>)
        return saturate<To>(value);
    else
        return static_cast<To>(value);
}

/// `convert`, except that integers saturate too.
template <class To, class From>
GATHERFUSE_INLINE constexpr To cast_value(const From& value) {
    if constexpr (integer<To> && integer<From>)
        return saturate<To>(value);
    else
        return convert<To>(value);
}

/// A scalar that the user gave, as an element of type `To`.
/// @throws std::overflow_error for an integer that `To` cannot hold.
template <class To, class From>
GATHERFUSE_INLINE constexpr To fitted(const char* operation, const From& value) {
    if constexpr (integer<To> && integer<From>)
        if (std::cmp_not_equal(widen(saturate<To>(value)), widen(value)))
            fail<std::overflow_error>(operation, "the scalar ", widen(value), " is outside the element type's range [",
                                      widen(std::numeric_limits<To>::lowest()), ", ",
                                      widen(std::numeric_limits<To>::max()), "]");
    return convert<To>(value);
}

/// Integers as unsigned ones, whose overflow wraps; other types as they are.
template <class T>
GATHERFUSE_INLINE constexpr auto wrapping(const T& value) {
    if constexpr (std::integral<T>)
        return static_cast<std::make_unsigned_t<promoted_t<T>>>(value);
    else
        return value;
}

}  // namespace detail
}  // namespace gf::inline GATHERFUSE_BUILD
