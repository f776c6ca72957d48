#pragma once

#include "gatherfuse/interop/pointer.hpp"

namespace gf::inline GATHERFUSE_BUILD {

/// `std::mdspan`, Kokkos's, or any type with this much of their interface.
template <class Span>
concept strided_mdspan = requires(const Span& span, std::size_t dim) {
    typename std::integral_constant<std::size_t, Span::rank()>;
    requires std::is_pointer_v<std::remove_cvref_t<decltype(span.data_handle())>>;
    requires Span::rank() == 0 || requires {
        { span.extent(dim) } -> std::integral;
        { span.stride(dim) } -> std::integral;
    };
};

namespace detail {

/// Whether the accessor, if there is one, gives references to the elements that the handle points to.
template <class Span>
constexpr bool accesses_plainly() {
    using pointer = std::remove_cvref_t<decltype(std::declval<const Span&>().data_handle())>;
    if constexpr (requires { typename Span::reference; })
        return std::is_lvalue_reference_v<typename Span::reference> &&
               std::convertible_to<pointer, std::remove_reference_t<typename Span::reference>*>;
    return true;
}

/// The address of the element whose coordinates are all 0 but one, which is `position`.
template <class Span, size_t... D>
auto element_address(const Span& span, [[maybe_unused]] size_t dim, [[maybe_unused]] int position,
                     std::index_sequence<D...> /*dimensions*/) {
    const auto offset = span.mapping()((D == dim ? position : 0)...);
    if constexpr (requires { span.accessor(); })
        return &span.accessor().access(span.data_handle(), static_cast<size_t>(offset));
    else
        return span.data_handle() + offset;
}

}  // namespace detail

/// @throws shape_error if the mapping is not strided, or the accessor moves elements.
template <strided_mdspan Span>
[[nodiscard]] auto view(const Span& span) {
    constexpr std::size_t rank = Span::rank();
    constexpr bool plain = detail::accesses_plainly<Span>();
    static_assert(plain,
                  "gatherfuse: this mdspan's accessor computes its values; view one with the default accessor, and "
                  "apply the function with gatherfuse");
    if constexpr (requires { span.is_strided(); })
        if (!span.is_strided()) detail::fail("view", "the mdspan's mapping is not strided; copy it to one that is");
    detail::extents<rank> shape{};
    detail::extents<rank> strides{};
    if constexpr (rank > 0) {
        for (std::size_t d = 0; d != rank; ++d) {
            shape[d] = detail::to_extent("view", span.extent(d));
            strides[d] = detail::to_extent("view", span.stride(d));
        }
    }
    auto* first = span.data_handle();
    if constexpr (plain && requires { span.mapping(); }) {
        if (first != nullptr && std::ranges::count(shape, 0) == 0) {
            const auto address = [&](std::size_t dim, int position) {
                return detail::element_address(span, dim, position, std::make_index_sequence<rank>{});
            };
            first += address(0, 0) - first;
            for (std::size_t d = 0; d != rank; ++d)
                if (shape[d] > 1 && address(d, 1) - first != strides[d])
                    detail::fail("view", "the mdspan's elements are ", address(d, 1) - first, " apart in dimension ", d,
                                 ", but its stride is ", strides[d]);
        }
    }
    return detail::make_view(first, shape, strides);
}

}  // namespace gf::inline GATHERFUSE_BUILD
