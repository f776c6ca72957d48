#pragma once

// How a scatter or a reduction combines two values.

#include <limits>

#include "gatherfuse/core/bounds.hpp"
#include "gatherfuse/core/functions.hpp"

namespace gf::inline GATHERFUSE_BUILD {
namespace detail {

struct builtin_reduction {};

struct sum_reduction : builtin_reduction, fn::plus {
    // -0.0, because 0.0 + -0.0 would lose a sign.
    template <class T>
    static constexpr T identity = convert<T>(-0.0);
};

struct prod_reduction : builtin_reduction, fn::multiplies {
    template <class T>
    static constexpr T identity = convert<T>(1);
};

struct amax_reduction : builtin_reduction, fn::maximum {
    template <class T>
    static constexpr T identity =
        std::floating_point<T> ? static_cast<T>(-std::numeric_limits<T>::infinity()) : std::numeric_limits<T>::lowest();
};

struct amin_reduction : builtin_reduction, fn::minimum {
    template <class T>
    static constexpr T identity =
        std::floating_point<T> ? std::numeric_limits<T>::infinity() : std::numeric_limits<T>::max();
};

/// A sum, which the scatter then divides.
struct mean_reduction : builtin_reduction {};

/// A scatter with no reduction: the last value wins.
struct overwrite {
    template <class T>
    GATHERFUSE_INLINE T operator()(const T& /*old*/, const T& value) const {
        return value;
    }
    template <class T>
    GATHERFUSE_INLINE static batch<T> simd(const batch<T>& /*old*/, const batch<T>& values) {
        return values;
    }
};

template <class Reduction, class T>
concept has_identity = requires { Reduction::template identity<T>; };

template <class Reduction, class T>
concept combines_batches = simd_element<T> && requires(const batch<T>& values) { Reduction::simd(values, values); };

template <class T, class Reduction>
GATHERFUSE_INLINE T combine(const Reduction& reduction, const T& old, const T& value) {
    return convert<T>(reduction(old, value));
}

/// The same for a loop that takes one element at a time. Choosing a NaN without a branch would make each floating
/// extreme wait several times as long for the one before.
template <class T, class Reduction>
GATHERFUSE_INLINE T combine_one(const Reduction& reduction, const T& old, const T value) {
    if constexpr (std::floating_point<T> &&
                  (std::same_as<Reduction, amax_reduction> || std::same_as<Reduction, amin_reduction>))
        if (std::isnan(value)) [[unlikely]] {
            keep_scalar();
            return value;
        }
    return combine(reduction, old, value);
}

struct exclude_self_option {};

}  // namespace detail

namespace reduce {
inline constexpr detail::sum_reduction sum{};
inline constexpr detail::sum_reduction add{};
inline constexpr detail::prod_reduction prod{};
inline constexpr detail::prod_reduction multiply{};
inline constexpr detail::mean_reduction mean{};
inline constexpr detail::amax_reduction amax{};
inline constexpr detail::amin_reduction amin{};
}  // namespace reduce

/// PyTorch's `include_self=False`: a position that the index reaches does not count its old value.
inline constexpr detail::exclude_self_option exclude_self{};

}  // namespace gf::inline GATHERFUSE_BUILD
