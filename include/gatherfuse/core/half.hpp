#pragma once

// The 16-bit floating types. They are storage: every one converts to `float` to be computed with. Ours and other
// libraries' are told apart only by their format, and converted through their bits.

#include <bit>
#include <cmath>
#include <concepts>
#include <cstdint>
#include <exception>  // xtl uses it without including it.

#ifdef __cpp_exceptions
#include <xtl/xhalf_float.hpp>
#else
// xtl's header has a function that throws, which nothing here calls but GCC refuses to parse. The standard headers that
// it uses come first, so that only its own text is changed.
#include <algorithm>
#include <cfenv>
#include <climits>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <istream>
#include <limits>
#include <ostream>
#include <stdexcept>
#include <xsimd/xsimd.hpp>
#include <xtl/xtype_traits.hpp>
#pragma GCC diagnostic push
#ifdef __clang__
#pragma GCC diagnostic ignored "-Wkeyword-macro"
#endif
#define throw std::abort(),
#include <xtl/xhalf_float.hpp>
#undef throw
#pragma GCC diagnostic pop
#endif

#include "gatherfuse/core/build.hpp"
#include "gatherfuse/core/inline.hpp"

namespace Eigen {
struct half;
struct bfloat16;
}  // namespace Eigen

namespace gf {
class bfloat16;
}

namespace gf::inline GATHERFUSE_BUILD::detail {

enum class half_format : std::uint8_t { none, ieee, brain };

template <class T>
inline constexpr half_format format_of = half_format::none;
// clang-format off
template <> inline constexpr half_format format_of<xtl::half_float> = half_format::ieee;
template <> inline constexpr half_format format_of<Eigen::half> = half_format::ieee;
template <> inline constexpr half_format format_of<Eigen::bfloat16> = half_format::brain;
template <> inline constexpr half_format format_of<bfloat16> = half_format::brain;
// Before version 13, GCC describes `_Float16` on Arm too, but C++ has the type only on x86.
#if defined(__FLT16_MAX__) && (defined(__clang__) || __GNUC__ >= 13 || defined(__SSE2__))
template <> inline constexpr half_format format_of<_Float16> = half_format::ieee;
#endif
#ifdef __STDCPP_BFLOAT16_T__
template <> inline constexpr half_format format_of<decltype(0.0BF16)> = half_format::brain;
#endif
// clang-format on

template <class T>
concept half_precision = static_cast<bool>(format_of<std::remove_cv_t<T>>);

/// `value` cut short, with its last bit set if anything was cut. Rounding that to 16 bits gives what rounding `value`
/// would have, where two ordinary roundings might not.
inline float rounded_to_odd(long double value) {
    const auto nearest = static_cast<float>(value);
    if (nearest == value || std::isnan(value)) return nearest;
    const std::uint32_t towards_zero =
        std::bit_cast<std::uint32_t>(nearest) - (std::abs(nearest) > std::abs(value) ? 1 : 0);
    return std::bit_cast<float>(towards_zero | 1U);
}

/// The upper half of a float's bits, rounded to nearest even. `Bits` may be a vector of them.
template <class Bits>
GATHERFUSE_INLINE constexpr Bits brain_bits(Bits bits) {
    return (bits & 0x7FFF'FFFFU) > 0x7F80'0000U ? (bits >> 16U) | 0x40U
                                                : (bits + 0x7FFFU + ((bits >> 16U) & 1U)) >> 16U;
}

template <half_precision Half>
GATHERFUSE_INLINE float to_float(Half value) {
    if constexpr (format_of<Half> == half_format::brain)
        return std::bit_cast<float>(std::uint32_t{std::bit_cast<std::uint16_t>(value)} << 16U);
    else
        return std::bit_cast<xtl::half_float>(value);
}

template <half_precision Half, class Real>
GATHERFUSE_INLINE Half to_half(Real value) {
    if constexpr (!std::same_as<Real, float>)
        return to_half<Half>(rounded_to_odd(static_cast<long double>(value)));
    else if constexpr (format_of<Half> == half_format::brain)
        return std::bit_cast<Half>(static_cast<std::uint16_t>(brain_bits(std::bit_cast<std::uint32_t>(value))));
    else
        return std::bit_cast<Half>(half_float::half_cast<xtl::half_float, std::round_to_nearest>(value));
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail

namespace gf {

/// IEEE 754's binary16.
using half = xtl::half_float;

/// The upper 16 bits of a `float`: the same range, with 8 significant bits.
class bfloat16 {
public:
    constexpr bfloat16() = default;

    /// Rounds to nearest even.
    template <class Number, class Build = detail::this_build>
        requires std::is_arithmetic_v<Number>
    bfloat16(Number value) : bits_(detail::to_half<bfloat16>(value).bits_) {}

    constexpr operator float() const { return std::bit_cast<float>(std::uint32_t{bits_} << 16U); }

private:
    std::uint16_t bits_ = 0;
};

}  // namespace gf
