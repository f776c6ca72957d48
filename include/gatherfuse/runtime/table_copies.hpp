#pragma once

// A small table that a loop reads many times can be copied first, into a layout that suits the loop.

#include "gatherfuse/runtime/moves.hpp"
#include "gatherfuse/runtime/nest.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// Points a leaf at a row-major copy of a `table` of its elements, which have those `strides`. Gives the copy. The
/// leaf's own strides are left for the caller to set.
[[gnu::noinline, GATHERFUSE_COLD]] inline any_tensor point_at_copy(const nest& shape, leaf_entry& leaf,
                                                                   const any_extents& table,
                                                                   const any_extents& strides) {
    const auto bytes = static_cast<size_t>(size_of(table) * leaf.element_size);
    const any_tensor copy = packed(shape.memory->allocate(bytes, tuning::cache_line), leaf.element_size, table, false);
    copy_now({displaced(leaf.address(), 0), leaf.element_size, table, strides}, copy);
    point_leaf(leaf, copy.data);
    leaf.origin = {nullptr, 0, copy.memory()};
    return copy;
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
