#pragma once

#include <concepts>
#include <type_traits>

#include "gatherfuse/core/hana.hpp"
#include "gatherfuse/core/shape.hpp"

namespace gf::inline GATHERFUSE_BUILD {

/// A dimension known at compile time: `1_c`, or any integral constant.
template <class D>
concept static_dimension = std::is_empty_v<D> && std::integral<std::remove_cv_t<decltype(D::value)>>;

/// A dimension as an argument; negative ones count from the end.
template <class D>
concept dimension = static_dimension<D> || (std::integral<D> && !std::same_as<D, bool>);

namespace detail {

/// A dimension that the type places in [First, Last]. Loops are specialised on what the type tells.
template <size_t First, size_t Last = First>
struct axis {
    static constexpr size_t first = First;
    static constexpr size_t last = Last;
    size_t value = First;

    [[nodiscard]] constexpr size_t operator()() const { return First == Last ? First : value; }
};

/// `splice` at an axis.
template <size_t Removed, size_t N, size_t K, size_t First, size_t Last>
constexpr extents<N + K - Removed> splice(const extents<N>& shape, axis<First, Last> at, const extents<K>& inserted) {
    if constexpr (First != Last)
        return splice<Removed>(shape, at(), inserted);
    else
        return [&]<size_t... Before, size_t... New, size_t... After>(dims<Before...>, dims<New...>, dims<After...>) {
            return extents<N + K - Removed>{shape[Before]..., inserted[New]..., shape[First + Removed + After]...};
        }(all_dims<First>, all_dims<K>, all_dims<N - Removed - First>);
}

template <int D>
inline constexpr hana::int_<D> dim_c{};

template <class D, size_t Rank>
constexpr bool in_range() {
    if constexpr (static_dimension<D>)
        return std::cmp_less(D::value, Rank) && std::cmp_greater_equal(D::value, -static_cast<int>(Rank));
    else
        return Rank > 0;
}

template <size_t Rank, dimension D>
inline auto make_axis(const char* operation, D dim) {
    constexpr auto rank = static_cast<int64_t>(Rank);
    if constexpr (!in_range<D, Rank>()) {
        static_assert(in_range<D, Rank>(), "gatherfuse: the dimension is out of range; use one in [-rank, rank)");
        return axis<0>{};
    } else if constexpr (static_dimension<D>) {
        return axis<static_cast<size_t>((static_cast<int64_t>(D::value) + rank) % rank)>{};
    } else {
        const int64_t value = to_extent(operation, dim);
        if (value < -rank || value >= rank)
            fail(operation, "dimension ", value, " is out of range [", -rank, ", ", rank - 1, "]");
        return axis<0, Rank - 1>{static_cast<size_t>(value < 0 ? value + rank : value)};
    }
}

}  // namespace detail
}  // namespace gf::inline GATHERFUSE_BUILD
