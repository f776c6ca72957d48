#pragma once

#include <span>

#include "gatherfuse/interop/members.hpp"

namespace gf::inline GATHERFUSE_BUILD {

/// A span as rank 1, or in row-major order under the given extents, one of which may be -1.
/// @throws shape_error if the extents do not give the span's size.
template <element T, std::size_t Size, std::integral... Extent>
[[nodiscard]] auto view(std::span<T, Size> elements, Extent... extent) {
    if constexpr (sizeof...(Extent) == 0) {
        return gf::view(elements.data(), elements.size());
    } else {
        const auto shape = gf::reshape(gf::view(elements), extent...).tree().shape;
        return detail::make_view(elements.data(), shape, detail::row_major_strides(shape));
    }
}

}  // namespace gf::inline GATHERFUSE_BUILD
