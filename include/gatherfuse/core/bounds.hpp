#pragma once

// Bounds policies. `resolve` gives the position that an index means, or `dropped`; `accepts` says whether it would.

#include <complex>

#include "gatherfuse/core/element.hpp"

namespace gf::inline GATHERFUSE_BUILD {
namespace detail {

inline constexpr int64_t dropped = -1;

template <integer Index>
GATHERFUSE_INLINE constexpr bool within(Index index, int64_t size) {
    return static_cast<uint64_t>(widen(index)) < static_cast<uint64_t>(size);
}

struct bounds_base {
    static constexpr bool drops = false;
    static constexpr bool fails = true;
    /// It fails only for a dimension of size 0.
    static constexpr bool accepts_any = false;

    /// What a gather yields for a dropped index.
    template <class T>
    [[nodiscard]] static constexpr T filler() {
        return T{};
    }
};

struct checked_bounds : bounds_base {
    GATHERFUSE_INLINE static bool accepts(integer auto index, int64_t size) { return within(index, size); }
    GATHERFUSE_INLINE static int64_t resolve(integer auto index, int64_t size) {
        if (!within(index, size)) [[unlikely]]
            signal_bad_index();
        return static_cast<int64_t>(index);
    }
};

struct wrap_bounds : bounds_base {
    GATHERFUSE_INLINE static bool accepts(integer auto index, int64_t size) {
        return within(wrapped(index, size), size);
    }
    GATHERFUSE_INLINE static int64_t resolve(integer auto index, int64_t size) {
        return checked_bounds::resolve(wrapped(index, size), size);
    }

private:
    template <integer Index>
    GATHERFUSE_INLINE static auto wrapped(Index index, int64_t size) {
        if constexpr (std::is_signed_v<Index>)
            return index < 0 ? index + size : int64_t{index};
        else
            return index;
    }
};

struct periodic_bounds : bounds_base {
    static constexpr bool accepts_any = true;
    static bool accepts(integer auto /*index*/, int64_t size) { return size > 0; }
    GATHERFUSE_INLINE static int64_t resolve(integer auto index, int64_t size) {
        if (within(index, size)) return static_cast<int64_t>(index);
        if (size == 0) signal_bad_index();
        const auto rest = static_cast<int64_t>(widen(index) % static_cast<decltype(widen(index))>(size));
        return rest < 0 ? rest + size : rest;
    }
};

struct clamp_bounds : bounds_base {
    static constexpr bool accepts_any = true;
    static bool accepts(integer auto /*index*/, int64_t size) { return size > 0; }
    GATHERFUSE_INLINE static int64_t resolve(integer auto index, int64_t size) {
        if (size == 0) signal_bad_index();
        return std::clamp<int64_t>(saturate<int64_t>(index), 0, size - 1);
    }
};

struct unchecked_bounds : bounds_base {
    static constexpr bool fails = false;
    GATHERFUSE_INLINE static int64_t resolve(integer auto index, int64_t /*size*/) {
        return static_cast<int64_t>(index);
    }
};

struct skip_bounds : bounds_base {
    static constexpr bool drops = true;
    static constexpr bool fails = false;
    GATHERFUSE_INLINE static int64_t resolve(integer auto index, int64_t size) {
        return within(index, size) ? static_cast<int64_t>(index) : dropped;
    }
};

template <class Value>
struct fill_bounds : skip_bounds {
    Value value;

    template <class T>
    [[nodiscard]] constexpr T filler() const {
        return fitted<T>("fill", value);
    }
};

template <class Bounds>
inline constexpr bool is_fill = false;
template <class Value>
inline constexpr bool is_fill<fill_bounds<Value>> = true;

template <integer Ignored>
struct ignore_bounds : bounds_base {
    static constexpr bool drops = true;
    Ignored ignored;

    [[nodiscard]] GATHERFUSE_INLINE bool accepts(integer auto index, int64_t size) const {
        return std::cmp_equal(widen(index), ignored) || within(index, size);
    }
    [[nodiscard]] GATHERFUSE_INLINE int64_t resolve(integer auto index, int64_t size) const {
        return std::cmp_equal(widen(index), ignored) ? dropped : checked_bounds::resolve(index, size);
    }
};

/// `Bounds`, but a dropped index yields `value`.
template <class Bounds, class Value>
struct yielding : Bounds {
    Value yielded;

    template <class T>
    [[nodiscard]] constexpr T filler() const {
        return convert<T>(yielded);
    }
};

template <class Bounds, class Value>
constexpr yielding<Bounds, Value> yield(const Bounds& bounds, Value value) {
    return {bounds, value};
}

/// The policy that keeps and drops the same indices as `bounds`, but yields 0 for the dropped.
template <class Bounds>
constexpr auto without_filler(const Bounds& bounds) {
    if constexpr (is_fill<Bounds>)
        return skip_bounds{};
    else
        return bounds;
}

template <class Bounds, class Value>
constexpr auto without_filler(const yielding<Bounds, Value>& bounds) {
    return without_filler(static_cast<const Bounds&>(bounds));
}

}  // namespace detail

template <class Policy>
concept bounds_policy = std::derived_from<Policy, detail::bounds_base>;

/// An index outside [0, size) is an error. The default.
inline constexpr detail::checked_bounds checked{};
/// An index in [-size, 0) counts from the end; any other outside [0, size) is an error.
inline constexpr detail::wrap_bounds wrap{};
/// An index is taken modulo the size.
inline constexpr detail::periodic_bounds periodic{};
/// An index outside [0, size) moves to the nearest end.
inline constexpr detail::clamp_bounds clamp{};
/// An index outside [0, size) is dropped by a scatter, and yields 0 in a gather.
inline constexpr detail::skip_bounds skip{};
/// The caller's promise that every index is in [0, size).
inline constexpr detail::unchecked_bounds unchecked{};

/// An index outside [0, size) yields `value` in a gather, and is dropped by a scatter.
template <element Value>
[[nodiscard]] constexpr detail::fill_bounds<Value> fill(Value value) {
    return {{}, value};
}

/// An index equal to `index` yields 0 or is dropped; any other outside [0, size) is an error.
template <detail::integer Index>
[[nodiscard]] constexpr auto ignore(Index index) {
    return detail::ignore_bounds<decltype(detail::widen(index))>{{}, detail::widen(index)};
}

}  // namespace gf::inline GATHERFUSE_BUILD
