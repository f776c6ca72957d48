#pragma once

#include "gatherfuse/interop/pointer.hpp"

namespace gf {

/// `std::mdspan`, Kokkos's, or any type with this much of their interface.
template <class Span>
concept strided_mdspan = requires(const Span& span, std::size_t dim) {
    typename std::integral_constant<std::size_t, Span::rank()>;
    requires std::is_pointer_v<std::remove_cvref_t<decltype(span.data_handle())>>;
    { span.extent(dim) } -> std::integral;
    { span.stride(dim) } -> std::integral;
};

template <strided_mdspan Span>
[[nodiscard]] auto view(const Span& span) {
    detail::extents<Span::rank()> shape{};
    detail::extents<Span::rank()> strides{};
    for (std::size_t d = 0; d != Span::rank(); ++d) {
        shape[d] = detail::to_extent("view", span.extent(d));
        strides[d] = detail::to_extent("view", span.stride(d));
    }
    return detail::make_view(span.data_handle(), shape, strides);
}

}  // namespace gf
