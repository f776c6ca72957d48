#pragma once

// What the untyped runtime is told about a kernel. From the list of its leaves, with their addresses and strides, it
// can merge loops, find aliases and point a leaf at other memory. From the list of its nodes it can evaluate it by
// strips.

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
    /// For a linear function of the variables: its value where all are 0, inside the kernel.
    int64_t* first_value = nullptr;

    [[nodiscard]] const std::byte* address() const { return address_in(data); }

    /// What a leaf's `pointer` holds, in any copy of its kernel.
    [[nodiscard]] GATHERFUSE_INLINE static const std::byte* address_in(const void* pointer) {
        const std::byte* start = nullptr;
        std::memcpy(static_cast<void*>(&start), pointer, sizeof start);
        return start;
    }

    /// Whether both point at one element. A temporary may have no address yet, so it is known by its value.
    [[nodiscard]] bool starts_with(const leaf_entry& other) const {
        return origin.value == other.origin.value && address() == other.address() &&
               (origin.value == nullptr || origin.offset == other.origin.offset);
    }

    /// Whether its own strides follow variable `v`. An index or coordinates that move it are other leaves.
    [[nodiscard]] bool moves_along(size_t v) const { return strides != nullptr && strides[v] != 0; }

    /// How far apart two neighbouring positions lie that its index may pick.
    [[nodiscard]] int64_t picked_stride() const { return std::abs(strides[variables - 1]); }

    /// How far apart its elements are along one of a loop's `counters`. Where only an index moves it, that is the
    /// picked stride.
    [[nodiscard, gnu::noinline, GATHERFUSE_COLD]] int64_t stride_along(size_t v, size_t counters) const {
        const bool is_picked = strides[v] == 0 && variables > counters && (through.index_uses & bit(v)) != 0;
        return is_picked ? picked_stride() : std::abs(strides[v]);
    }
};

/// The keys of a strip of indices, which may be the indices themselves, and whether any may have been dropped.
struct resolved_strip {
    const int64_t* keys;
    bool drops;
};

// `strip_functions.hpp` has the functions of these three types.
using strip_function = void (*)(const void* state, void* out, const void* const* operands, int64_t count);
using resolve_function = resolved_strip (*)(const void* bounds, int64_t size, const void* indices, int64_t count,
                                            int64_t* keys);
using fill_function = void (*)(const void* filler, void* out, const void* values, const int64_t* keys, int64_t rows,
                               int64_t columns);

/// Which values of an `int64` operand a node gives back as they are, or less a constant, if its other operands are
/// constants.
enum class passing : std::uint8_t {
    nothing,
    /// Those that a gather picks among.
    in_range,
    /// The same, where any other is an error.
    only_in_range,
    /// The same, but for negative ones that count from the end.
    from_either_end,
    /// Those from one multiple of a gather's size, or of the second operand, to the next.
    one_period,
    /// Those between what it makes of the least and of the greatest.
    between_limits,
    from_zero
};

/// A node, whose operands are the `arity` results before it.
struct node_entry {
    enum class role : std::uint8_t {
        constant,
        leaf,
        apply,
        /// A whole kernel, as a function of its `arity` variables.
        points,
        /// A gather is its index, then `resolve`, which gives variable `slot` its values, then its body, then `picked`.
        resolve,
        picked,
        /// In a list of several whole kernels, the value of the one whose number is its `size`.
        again
    };

    role does;
    bool drops = false;
    std::uint8_t slot = 0;
    std::uint8_t arity = 0;
    std::uint32_t element_size = 0;
    /// A constant, an origin, a function, a policy or a filler. If it has a size, equal bytes mean the same thing.
    const void* state = nullptr;
    size_t state_size = 0;
    const leaf_entry* leaf = nullptr;
    strip_function apply = nullptr;
    resolve_function resolve = nullptr;
    fill_function fill = nullptr;
    /// What a gather picks among.
    int64_t size = 0;
    bool is_costly = false;
    /// Operands of its own size have its own type, so that its result may take the place of one.
    bool may_overwrite = false;
    /// Its result is a linear function of the counters if its operands are, and at most this many of them vary.
    /// Negative if it never is.
    int linear_operands = -1;
    /// A quicker `apply`, or null. It serves only strips that are the same on any number of threads.
    strip_function apply_to_fixed_strips = nullptr;
    passing passes = passing::nothing;
    /// For a `resolve`: its gather may be turned into strides.
    bool may_be_view = false;
    /// For a `resolve`: its `size`, inside the kernel.
    int64_t* size_in_kernel = nullptr;
};

/// Collects the leaves and nodes of the branches that will run.
struct surveyor {
    leaf_entry* next_leaf;
    node_entry* next_node;
    /// What the kernel's type does not tell.
    unsigned traits = 0;
    /// Where a scatter's source begins.
    const leaf_entry* source_leaf = next_leaf;
    const node_entry* source_node = next_node;

    [[gnu::noinline, GATHERFUSE_COLD]] void add_memory(const byte_range& memory, const reached& through) {
        *next_leaf++ = {.origin = {nullptr, 0, memory}, .through = through};
    }
    [[gnu::noinline, GATHERFUSE_COLD]] void add_load(int64_t* strides, size_t variables, variable_set uses, void* data,
                                                     std::uint32_t element_size, const leaf_origin& origin,
                                                     const reached& through) {
        *next_node++ = {.does = node_entry::role::leaf, .element_size = element_size, .leaf = next_leaf};
        *next_leaf++ = {strides, variables, uses, data, element_size, origin, through};
    }
    [[gnu::noinline, GATHERFUSE_COLD]] void add_affine(int64_t* strides, size_t variables, variable_set uses,
                                                       int64_t* origin, const reached& through) {
        *next_node++ = {node_entry::role::leaf, false, 0, 0, sizeof *origin, origin, sizeof *origin, next_leaf};
        *next_leaf++ = {strides, variables, uses, nullptr, 0, {}, through, origin};
    }
    [[gnu::noinline, GATHERFUSE_COLD]] void add_constant(const void* value, std::uint32_t size) {
        *next_node++ = {node_entry::role::constant, false, 0, 0, size, value, size};
    }
    [[gnu::noinline, GATHERFUSE_COLD]] void add_apply(strip_function apply, const void* function, std::uint8_t arity,
                                                      std::uint32_t element_size,
                                                      node_entry::role does = node_entry::role::apply) {
        *next_node++ = {does, false, 0, arity, element_size, function, 0, nullptr, apply};
    }
    [[gnu::noinline, GATHERFUSE_COLD]] void add_function(strip_function apply, const void* function,
                                                         size_t function_size, std::uint8_t arity,
                                                         std::uint32_t element_size, bool is_costly, bool may_overwrite,
                                                         int linear_operands) {
        add_apply(apply, function, arity, element_size);
        next_node[-1].state_size = function_size;
        next_node[-1].is_costly = is_costly;
        if (is_costly) traits |= has::costly;
        next_node[-1].may_overwrite = may_overwrite;
        next_node[-1].linear_operands = linear_operands;
    }
    [[gnu::noinline, GATHERFUSE_COLD]] void add_resolve(resolve_function resolve, const void* bounds,
                                                        size_t bounds_size, int64_t size, std::uint8_t slot,
                                                        bool drops) {
        *next_node++ = {node_entry::role::resolve,
                        drops,
                        slot,
                        1,
                        0,
                        bounds,
                        bounds_size,
                        nullptr,
                        nullptr,
                        resolve,
                        nullptr,
                        size};
        next_node[-1].passes = passing::in_range;
    }
    /// `fill` is null if nothing is ever dropped.
    [[gnu::noinline, GATHERFUSE_COLD]] void add_picked(fill_function fill, const void* filler, std::uint32_t size) {
        *next_node++ = {
            node_entry::role::picked, fill != nullptr, 0, 2, size, filler, size, nullptr, nullptr, nullptr, fill};
    }
};

}  // namespace gf::inline GATHERFUSE_BUILD::detail
