#pragma once

// Bytes are promoted to `int` before they are computed with, but seldom need its 32 bits. This has each function of
// integers in *slim* lanes of any size, and the range of its results, which says what size will do.

#include "gatherfuse/core/bounds.hpp"
#include "gatherfuse/core/conversions.hpp"
#include "gatherfuse/core/functions.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// Types whose values all fit in a lane. A flag is 0 or 1 there.
template <class T>
concept slim_value = std::integral<T> && (sizeof(T) <= 2 || std::same_as<T, std::int32_t>);

inline constexpr int64_t register_bytes = width<float> * int64_t{sizeof(float)};
template <class Lane>
using slim_batch = vector_t<Lane, register_bytes / sizeof(Lane)>;

/// Some of the types of lane, as a bit for each.
using lane_set = unsigned;
template <class Lane>
inline constexpr lane_set lane_bit = sizeof(Lane) == 1        ? 1U
                                     : sizeof(Lane) == 4      ? 8U
                                     : std::is_signed_v<Lane> ? 2U
                                                              : 4U;
inline constexpr lane_set any_lanes = 15U;

struct value_range {
    int64_t low;
    int64_t high;

    template <class T>
    static constexpr value_range of() {
        return {std::numeric_limits<T>::lowest(), std::numeric_limits<T>::max()};
    }
    template <class T>
    [[nodiscard]] constexpr bool fits() const {
        return low >= of<T>().low && high <= of<T>().high;
    }
    template <class... Lane>
    [[nodiscard]] constexpr lane_set fitted() const {
        return ((fits<Lane>() ? lane_bit<Lane> : 0U) | ...);
    }
    [[nodiscard]] constexpr lane_set lanes() const {
        return fitted<std::uint8_t, std::int16_t, std::uint16_t, std::int32_t>();
    }
    constexpr value_range operator|(value_range other) const {
        return {std::min(low, other.low), std::max(high, other.high)};
    }
};

/// The range of a function that only rises or only falls with each operand.
template <class Function>
GATHERFUSE_INLINE value_range at_corners(const Function& function) {
    return {function(), function()};
}
template <class Function, class... Rest>
GATHERFUSE_INLINE value_range at_corners(const Function& function, value_range first, Rest... rest) {
    const auto from = [&](int64_t end) GATHERFUSE_INLINE_LAMBDA {
        return at_corners([&](auto... others) GATHERFUSE_INLINE_LAMBDA { return function(end, others...); }, rest...);
    };
    return from(first.low) | from(first.high);
}

/// The same bits in lanes without a sign, whose overflow wraps round.
template <class Values>
GATHERFUSE_INLINE auto wrapping_lanes(Values values) {
    return slim_batch<std::make_unsigned_t<std::remove_cvref_t<decltype(values[0])>>>(values);
}

/// `convert` of each lane.
template <class T, class Values>
GATHERFUSE_INLINE Values converted_lanes(Values values) {
    using Lane = std::remove_cvref_t<decltype(values[0])>;
    if constexpr (std::same_as<T, bool>)
        return values != 0 ? Values{} + 1 : Values{};
    else if constexpr (sizeof(T) >= sizeof(Lane))
        return values;
    else if constexpr (constexpr int spare = 8 * (sizeof(Lane) - sizeof(T)); std::is_signed_v<T>)
        return Values(wrapping_lanes(values) << spare) >> spare;
    else
        return values & Lane{std::numeric_limits<T>::max()};
}

/// What most functions have in common. Each adds `range(operands...)`, which need not wrap round, and `apply`.
struct slim_defaults {
    /// The lanes that it has a form for.
    static constexpr lane_set lanes = any_lanes;
    /// Its results may not fit its type.
    static constexpr bool wraps = false;
    /// Its second operand must be a constant.
    static constexpr bool wants_constant = false;

    /// The lanes in which it is right for operands of those ranges.
    static constexpr lane_set lanes_for(auto... /*operands*/) { return any_lanes; }
};

template <class Function>
struct slim_monotone : slim_defaults {
    GATHERFUSE_INLINE static value_range range(auto... operands) { return at_corners(Function{}, operands...); }
};

/// Processors neither multiply nor shift bytes.
inline constexpr lane_set wider_than_bytes = any_lanes & ~lane_bit<std::uint8_t>;

template <class Function>
struct slim_function : slim_defaults {
    static constexpr lane_set lanes = 0;
};

template <class Function, class Operator, lane_set Lanes = any_lanes>
struct slim_ring : slim_monotone<Function> {
    static constexpr lane_set lanes = Lanes;
    static constexpr bool wraps = true;

    template <class Values>
    GATHERFUSE_INLINE static Values apply(Values first, auto... rest) {
        return Values(Operator{}(wrapping_lanes(first), wrapping_lanes(rest)...));
    }
};
template <integer T>
struct slim_function<in_type<fn::plus, T>> : slim_ring<fn::plus, std::plus<>> {};
template <integer T>
struct slim_function<in_type<fn::minus, T>> : slim_ring<fn::minus, std::minus<>> {};
template <integer T>
struct slim_function<in_type<fn::negate, T>> : slim_ring<fn::negate, std::negate<>> {};
template <integer T>
struct slim_function<in_type<fn::complement, T>> : slim_ring<fn::complement, std::bit_not<>> {};
template <integer T>
struct slim_function<in_type<fn::multiplies, T>> : slim_ring<fn::multiplies, std::multiplies<>, wider_than_bytes> {};

template <class T>
struct slim_function<in_type<fn::identity, T>> : slim_monotone<fn::identity> {
    GATHERFUSE_INLINE static auto apply(auto values) { return values; }
};

template <integer T>
struct slim_function<in_type<fn::abs, T>> : slim_defaults {
    static constexpr bool wraps = true;

    static value_range range(value_range given) { return {0, std::max(given.high, -given.low)}; }
    template <class Values>
    GATHERFUSE_INLINE static Values apply(Values values) {
        const auto negated = Values(-wrapping_lanes(values));
        if constexpr (std::is_signed_v<std::remove_cvref_t<decltype(values[0])>>)
            return values > negated ? values : negated;
        return values;
    }
};

template <class T>
struct slim_function<in_type<fn::maximum, T>> : slim_monotone<fn::maximum> {
    GATHERFUSE_INLINE static auto apply(auto a, auto b) { return a > b ? a : b; }
};
template <class T>
struct slim_function<in_type<fn::minimum, T>> : slim_monotone<fn::minimum> {
    GATHERFUSE_INLINE static auto apply(auto a, auto b) { return a < b ? a : b; }
};
template <class T>
struct slim_function<in_type<fn::relu, T>> : slim_monotone<fn::relu> {
    GATHERFUSE_INLINE static auto apply(auto values) { return values > 0 ? values : 0; }
};
template <class T>
struct slim_function<in_type<fn::clip, T>> : slim_monotone<fn::clip> {
    GATHERFUSE_INLINE static auto apply(auto values, auto low, auto high) {
        values = values > low ? values : low;
        return values < high ? values : high;
    }
};

template <integer T>
struct slim_function<fn::saturating_cast<T>> : slim_monotone<fn::saturating_cast<T>> {
    template <class Values>
    GATHERFUSE_INLINE static Values apply(Values values) {
        using Lane = std::remove_cvref_t<decltype(values[0])>;
        return slim_function<in_type<fn::clip, T>>::apply(values,
                                                          Values{} + saturate<Lane>(std::numeric_limits<T>::lowest()),
                                                          Values{} + saturate<Lane>(std::numeric_limits<T>::max()));
    }
};

template <class T>
struct slim_function<fn::where<T>> : slim_defaults {
    static value_range range(value_range /*condition*/, value_range a, value_range b) { return a | b; }
    GATHERFUSE_INLINE static auto apply(auto conditions, auto a, auto b) { return conditions != 0 ? a : b; }
};

template <class Relation>
struct slim_relation : slim_defaults {
    static value_range range(auto... /*operands*/) { return value_range::of<bool>(); }
    template <class Values>
    GATHERFUSE_INLINE static Values apply(Values first, auto... rest) {
        return Relation{}(first, rest...) ? Values{} + 1 : Values{};
    }
};
template <class Relation, class T>
struct slim_function<in_type<fn::comparison<Relation>, T>> : slim_relation<Relation> {};
template <class Relation>
struct slim_function<fn::integer_comparison<Relation>> : slim_relation<Relation> {};
template <>
struct slim_function<in_type<fn::logic<std::logical_not<>>, bool>> : slim_relation<std::logical_not<>> {};
template <>
struct slim_function<in_type<fn::complement, bool>> : slim_relation<std::logical_not<>> {};

template <class Operator, class T>
struct slim_function<in_type<fn::logic<Operator>, T>> : slim_defaults {
    static value_range range(value_range a, value_range b) {
        if (std::same_as<Operator, std::bit_and<>> && (a.low >= 0 || b.low >= 0))
            return {0, std::min(a.low >= 0 ? a.high : b.high, b.low >= 0 ? b.high : a.high)};
        const value_range both = a | b;
        const auto size = static_cast<int64_t>(std::bit_ceil(wrapping(std::max(both.high + 1, -both.low))));
        return {both.low < 0 ? -size : 0, size - 1};
    }
    GATHERFUSE_INLINE static auto apply(auto a, auto b) { return Operator{}(a, b); }
};

template <bool Left>
struct slim_function<in_type<fn::shift<Left>, std::int32_t>> : slim_monotone<fn::shift<Left>> {
    static constexpr lane_set lanes = wider_than_bytes;
    static constexpr bool wants_constant = true;

    static lane_set lanes_for(value_range /*values*/, value_range count) {
        return !within(count.low, 32) ? 0U : count.low < 16 ? any_lanes : lane_bit<std::int32_t>;
    }
    template <class Values>
    GATHERFUSE_INLINE static Values apply(Values values, Values counts) {
        return Left ? Values(wrapping_lanes(values) << counts[0]) : values >> counts[0];
    }
};

/// The upper 16 bits of each product.
template <class Words>
GATHERFUSE_INLINE Words upper_products(Words a, Words b) {
#if defined(__AVX512BW__)
    return Words(_mm512_mulhi_epu16(__m512i(a), __m512i(b)));
#elif defined(__AVX2__) && !defined(__AVX512F__)
    return Words(_mm256_mulhi_epu16(__m256i(a), __m256i(b)));
#else
    using wide = vector_t<std::uint32_t, sizeof a / sizeof a[0]>;
    return __builtin_convertvector(__builtin_convertvector(a, wide) * __builtin_convertvector(b, wide) >> 16U, Words);
#endif
}

/// A quotient or a remainder, by a product with the inverse of a positive divisor.
template <class Function>
    requires requires(const fn::division<std::int32_t>& parts) { Function::of(parts); }
struct slim_function<in_type<Function, std::int32_t>> : slim_defaults {
    static constexpr lane_set lanes = wider_than_bytes;
    static constexpr bool wants_constant = true;

    static lane_set lanes_for(value_range dividends, value_range divisor) {
        const int64_t size = std::max(dividends.high, -dividends.low);
        if (divisor.low < 1 || size >= int64_t{1} << 21U) return 0;
        return std::max(size, divisor.low) <= INT16_MAX ? any_lanes : lane_bit<std::int32_t>;
    }
    static value_range range(value_range dividends, value_range divisors) {
        const int64_t divisor = std::max<int64_t>(divisors.low, 1);
        const auto of = [=](int64_t dividend, int64_t rest) {
            return Function::of(fn::division<int64_t>{dividend / divisor, rest, divisor});
        };
        return {std::min<int64_t>(0, of(dividends.low, dividends.low < 0 ? 1 - divisor : 0)),
                of(dividends.high, divisor - 1)};
    }
    template <class Values>
    GATHERFUSE_INLINE static Values apply(Values dividends, Values divisors) {
        Values quotients;
        const auto signs = Values(dividends < 0);
        if constexpr (sizeof dividends[0] == 2) {
            // An inverse of 16 bits that is rounded up is exact for dividends of 15.
            const auto divisor = static_cast<unsigned>(divisors[0]);
            const auto bits = std::bit_width(divisor - 1);
            const auto inverse = static_cast<std::uint16_t>(((1U << (15 + bits)) + divisor - 1) / divisor);
            const auto doubled = wrapping_lanes((dividends ^ signs) - signs) << 1U;
            quotients = Values(upper_products(doubled, decltype(doubled){} + inverse) >> bits);
        } else {
            // Below 2^21, the half keeps the exact quotient further from any whole number than rounding can move it.
            using reals = vector_t<float, sizeof dividends / sizeof(float)>;
            const reals raised = __builtin_convertvector((dividends ^ signs) - signs, reals) + 0.5F;
            quotients = __builtin_convertvector(raised * (1 / static_cast<float>(divisors[0])), Values);
        }
        quotients = (quotients ^ signs) - signs;
        return Function::of(fn::division<Values>{quotients, dividends - quotients * divisors, divisors});
    }
};

}  // namespace gf::inline GATHERFUSE_BUILD::detail
