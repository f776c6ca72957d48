#pragma once

// What the untyped runtime is told about a kernel: where each of its leaves keeps its address and its strides. With
// that list it can merge loops, find aliases and point a leaf at other memory, and is compiled only once.

#include "gatherfuse/kernel/kernel.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// Where a leaf's elements come from.
struct leaf_origin {
    /// Null if the plan does not know them: they are the user's.
    planned_value* value;
    /// The elements from the start of the tensor to the leaf's `data`.
    int64_t offset;
    /// The bytes that the tensor spans; from address 0 for a temporary, which has no address yet.
    byte_range memory;
};

/// How a part of a kernel is reached.
struct reached {
    /// It computes an index.
    bool as_index = false;
    /// For the innermost gather above it, if any: how many positions it picks among, and what its index varies with.
    int64_t picked_extent = 0;
    variable_set index_uses = 0;
};

/// A leaf that has strides or memory.
struct leaf_entry {
    /// One for each variable, inside the kernel. Null for an opaque operand, which is read through coordinates.
    int64_t* strides = nullptr;
    size_t variables = 0;
    variable_set uses = 0;
    /// The leaf's pointer, inside the kernel. Null if it has none.
    void* data = nullptr;
    int64_t element_size = 0;
    leaf_origin origin{};
    reached through{};

    [[nodiscard]] const std::byte* address() const {
        const std::byte* start = nullptr;
        std::memcpy(static_cast<void*>(&start), data, sizeof start);
        return start;
    }
};

/// Collects the leaves of the branches that will run.
struct surveyor {
    leaf_entry* next;

    [[gnu::noinline]] void add(int64_t* strides, size_t variables, variable_set uses, void* data, int64_t element_size,
                               const leaf_origin& origin, const reached& through) {
        *next++ = {strides, variables, uses, data, element_size, origin, through};
    }
};

}  // namespace gf::inline GATHERFUSE_BUILD::detail
