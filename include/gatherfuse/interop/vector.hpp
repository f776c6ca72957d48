#pragma once

#include <vector>

#include "gatherfuse/interop/span.hpp"

namespace gf::inline GATHERFUSE_BUILD {

/// A vector's elements, as for a span. Growing the vector invalidates the view.
template <element T, class Allocator, std::integral... Extent>
    requires(!std::same_as<T, bool>)
[[nodiscard]] auto view(std::vector<T, Allocator>& elements, Extent... extent) {
    return gf::view(std::span<T>(elements), extent...);
}

template <element T, class Allocator, std::integral... Extent>
    requires(!std::same_as<T, bool>)
[[nodiscard]] auto view(const std::vector<T, Allocator>& elements, Extent... extent) {
    return gf::view(std::span<const T>(elements), extent...);
}

/// A view would outlive a temporary vector.
template <class T, class Allocator, std::integral... Extent>
void view(const std::vector<T, Allocator>&&, Extent...) = delete;

}  // namespace gf::inline GATHERFUSE_BUILD
