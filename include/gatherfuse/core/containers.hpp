#pragma once

// Giving xtensor's containers their shape and memory.

#include "gatherfuse/core/buffer.hpp"
#include "gatherfuse/core/xtensor.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// `layout` counts only if the container's type leaves that open.
template <class Container, size_t N>
GATHERFUSE_ENTRANCE void give_shape(Container& out, const extents<N>& shape, [[maybe_unused]] xt::layout_type layout) {
    if constexpr (Container::static_layout == xt::layout_type::dynamic)
        out.resize(to_sizes(shape), layout);
    else
        out.resize(to_sizes(shape), true);
}

/// Gives an empty container its shape and memory.
template <class Container, size_t N>
void allocate(Container& fresh, const extents<N>& shape) {
    const size_t bytes = allocation_bytes(size_of(shape), sizeof(typename Container::value_type));
    give_shape(fresh, shape, xt::layout_type::row_major);
    advise_huge_pages(fresh.data(), bytes);
}

template <class Container, size_t N>
Container allocate_tensor(const extents<N>& shape) {
    Container fresh;
    allocate(fresh, shape);
    return fresh;
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
