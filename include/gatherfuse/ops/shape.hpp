#pragma once

// Shape functions and generators. All are lazy, and none copies an element.

#include <limits>

#include "gatherfuse/ops/operands.hpp"

namespace gf::inline GATHERFUSE_BUILD {
namespace detail {

template <std::integral... Extent>
extents<sizeof...(Extent)> extents_from([[maybe_unused]] const char* operation, Extent... extent) {
    return {to_extent(operation, extent)...};
}

}  // namespace detail

/// Inserts an extent of 1, which becomes dimension `dim`.
template <detail::argument E, dimension Dim>
[[nodiscard]] auto unsqueeze(E&& e, Dim dim) {
    return detail::wrap_made([&] {
        return detail::make_unsqueeze(detail::make_axis<detail::tree_t<E>::rank + 1>("unsqueeze", dim),
                                      detail::tree_of(std::forward<E>(e)));
    });
}
template <int Dim, detail::argument E>
[[nodiscard]] auto unsqueeze(E&& e) {
    return gf::unsqueeze(std::forward<E>(e), detail::dim_c<Dim>);
}

/// Removes dimension `dim`.
/// @throws shape_error if its extent is not 1.
template <class E, class Dim>
    requires operand<E> && dimension<std::remove_cvref_t<Dim>>
[[nodiscard]] auto squeeze(E&& e, Dim&& dim) {
    const auto axis = detail::make_axis<detail::tree_t<E>::rank>("squeeze", dim);
    return detail::wrap_tree(detail::make_reindex(
        detail::select_rule<std::remove_const_t<decltype(axis)>>{axis, 0, true}, detail::tree_of(std::forward<E>(e))));
}
template <int Dim, detail::argument E>
[[nodiscard]] auto squeeze(E&& e) {
    return gf::squeeze(std::forward<E>(e), detail::dim_c<Dim>);
}

/// Position `position` of dimension `dim`, which it removes. A negative one counts from the end.
/// @throws index_error if there is no such position.
template <detail::argument E, dimension Dim, std::integral Position>
[[nodiscard]] auto select(E&& e, Dim dim, Position position) {
    return detail::wrap_tree(detail::make_select(detail::make_axis<detail::tree_t<E>::rank>("select", dim),
                                                 detail::tree_of(std::forward<E>(e)),
                                                 detail::saturate<std::int64_t>(position)));
}
template <int Dim, detail::argument E, std::integral Position>
[[nodiscard]] auto select(E&& e, Position position) {
    return gf::select(std::forward<E>(e), detail::dim_c<Dim>, position);
}

/// Python's `start:stop:step` along `dim`: negative ends count from the end, and ends are clamped.
/// @throws shape_error if `step` is below 1.
template <detail::argument E, dimension Dim, std::integral Start, std::integral Stop>
[[nodiscard]] auto slice(E&& e, Dim dim, Start start, Stop stop, std::int64_t step = 1) {
    const auto axis = detail::make_axis<detail::tree_t<E>::rank>("slice", dim);
    const detail::slice_rule<std::remove_const_t<decltype(axis)>> rule{axis, detail::saturate<std::int64_t>(start),
                                                                       detail::saturate<std::int64_t>(stop), step};
    return detail::wrap_tree(detail::make_reindex(rule, detail::tree_of(std::forward<E>(e))));
}
template <int Dim, detail::argument E, std::integral Start, std::integral Stop>
[[nodiscard]] auto slice(E&& e, Start start, Stop stop, std::int64_t step = 1) {
    return gf::slice(std::forward<E>(e), detail::dim_c<Dim>, start, stop, step);
}

/// Swaps two dimensions.
template <detail::argument E, dimension First, dimension Second>
[[nodiscard]] auto transpose(E&& e, First first, Second second) {
    constexpr std::size_t rank = detail::tree_t<E>::rank;
    const auto a = detail::make_axis<rank>("transpose", first);
    const auto b = detail::make_axis<rank>("transpose", second);
    return detail::wrap_tree(detail::make_reindex(
        detail::transpose_rule<std::remove_const_t<decltype(a)>, std::remove_const_t<decltype(b)>>{a, b},
        detail::tree_of(std::forward<E>(e))));
}
template <int First, int Second, detail::argument E>
[[nodiscard]] auto transpose(E&& e) {
    return gf::transpose(std::forward<E>(e), detail::dim_c<First>, detail::dim_c<Second>);
}

/// Broadcasts to the given extents, of which -1 keeps the one there.
/// @throws shape_error if an extent other than 1 would change.
template <detail::argument E, std::integral... Extent>
[[nodiscard]] auto expand(E&& e, Extent... extent) {
    if constexpr (sizeof...(Extent) < detail::tree_t<E>::rank) {
        static_assert(detail::never<E>, "gatherfuse: expand cannot lower the rank; give an extent for every dimension");
        return detail::wrap_tree(detail::rejected());
    } else {
        return detail::wrap_tree(
            detail::make_expand(detail::tree_of(std::forward<E>(e)), detail::extents_from("expand", extent...)));
    }
}

/// The same elements in row-major order under other extents, one of which may be -1.
/// @throws shape_error if the number of elements would change.
template <detail::argument E, std::integral... Extent>
[[nodiscard]] auto reshape(E&& e, Extent... extent) {
    return detail::wrap_tree(
        detail::make_reshape(detail::tree_of(std::forward<E>(e)), detail::extents_from("reshape", extent...)));
}

template <element T, std::integral... Extent>
[[nodiscard]] auto full(T value, Extent... extent) {
    return detail::wrap_tree(
        detail::make_fill(value, detail::checked_shape("full", detail::extents_from("full", extent...))));
}

template <element T, std::integral... Extent>
[[nodiscard]] auto zeros(Extent... extent) {
    return detail::wrap_tree(
        detail::make_fill(T{}, detail::checked_shape("zeros", detail::extents_from("zeros", extent...))));
}

/// 0, 1, ..., `count` - 1, as `int64`.
template <class Count>
    requires std::integral<Count>
[[nodiscard]] auto arange(Count count) {
    return detail::wrap_tree(detail::make_iota(detail::checked_shape("arange", detail::extents_from("arange", count))));
}

}  // namespace gf::inline GATHERFUSE_BUILD
