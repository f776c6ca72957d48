#pragma once

// Finds the first bad index of a loop's tree: before an update in place, and after the loop has met one.

#include "gatherfuse/kernel/lower.hpp"
#include "gatherfuse/plan/run.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// What the runtime needs of a kernel's type.
struct kernel_type {
    size_t bytes;
    size_t leaves;
    size_t nodes;
    unsigned traits;
    void (*survey)(void* kernel, surveyor& found);
};

template <class Kernel>
[[GATHERFUSE_COLD, GATHERFUSE_FLAT]] void survey_kernel(void* kernel, surveyor& found) {
    static_assert(__is_trivially_copyable(Kernel) && alignof(Kernel) <= tuning::cache_line);
    static_cast<Kernel*>(kernel)->survey(found, {});
}

template <class Kernel>
inline constexpr kernel_type type_of_kernel{sizeof(Kernel), Kernel::leaves, Kernel::nodes, Kernel::traits,
                                            survey_kernel<Kernel>};

/// The nest of a copy of `kernel`, in `memory`.
[[gnu::noinline, GATHERFUSE_COLD]] inline nest nest_of(const void* kernel, const kernel_type& type,
                                                       span<const int64_t> loops, arena& memory) {
    auto* const copy =
        static_cast<std::byte*>(std::memcpy(memory.allocate(type.bytes, tuning::cache_line), kernel, type.bytes));
    auto* const leaves = memory.room_for<leaf_entry>(type.leaves).begin();
    auto* const nodes = memory.room_for<node_entry>(type.nodes).begin();
    surveyor found{leaves, nodes, type.traits};
    type.survey(copy, found);
    nest made{loops.size(),
              filled<max_rank>(1),
              {copy, type.bytes},
              {leaves, static_cast<size_t>(found.next_leaf - leaves)},
              found.traits,
              {nodes, static_cast<size_t>(found.next_node - nodes)},
              &memory,
              static_cast<size_t>(found.source_leaf - leaves),
              static_cast<size_t>(found.source_node - nodes)};
    std::copy(loops.begin(), loops.end(), made.loops.begin());
    return made;
}

/// What an error about an index says.
struct index_description {
    const char* operation;
    size_t dim;
    int64_t size;
    span<const int64_t> shape;
};

/// For a bad index at a row-major position.
[[GATHERFUSE_FAILS]] inline void fail_at(const index_description& about, const std::string& value, int64_t flat) {
    any_extents shape = filled<max_rank>(1);
    std::copy(about.shape.begin(), about.shape.end(), shape.begin());
    const any_extents position = unravel(flat, shape);
    fail<index_error>(about.operation, "index ", value, " at ",
                      span<const int64_t>(position.data(), about.shape.size()), " is out of range for dimension ",
                      about.dim, " of size ", about.size);
}

[[gnu::noinline, GATHERFUSE_COLD]] inline void scan_index(const void* kernel, const kernel_type& type,
                                                          span<const int64_t> loops, scan_function scan,
                                                          const void* bounds, const index_description& about) {
    std::array<std::byte, tuning::small_temporary_bytes> stack;
    arena memory(stack.data(), stack.size());
    nest indices = nest_of(kernel, type, loops, memory);
    resolve_leaves(indices.leaves);
    any_extents no_destination{};
    indices.merge_counters(no_destination);
    const strip_program& strips = *compile_strips(indices, {.counters = indices.counters, .loops = indices.loops},
                                                  strip_program::results::values, in_loop_order);
    // A plain scan is quicker than any loop that moves elements, and so needs more of them to be worth a thread.
    const tiling tasks(indices,
                       indices.work() == 1 && indices.points() < tuning::least_threaded_scan ? 0 : indices.work());
    parallel_for(tasks.count(), indices.threads(tasks.count()), [&](int64_t task, int /*slot*/) {
        evaluate_strips(
            strips, indices.kernel.begin(), tasks[task], [&](const strip_evaluator& values, const any_box& strip) {
                const bad_index found = scan(bounds, about.size, values.values(), values.count());
                if (found.position >= 0)
                    fail_at(about, found.value,
                            offset_at(first_point(strip), row_major_strides(indices.loops), indices.counters) +
                                found.position);
            });
    });
}

template <class Bounds, class Index>
[[gnu::noinline, GATHERFUSE_COLD]] void check_index(const char* name, size_t dim, int64_t size, const Bounds& bounds,
                                                    const Index& index) {
    if (size_of(index.shape) == 0 || (Bounds::accepts_any && size > 0)) return;
    // A few stored indices are checked sooner than a scan is set up.
    if constexpr (requires { requires Index::op_type::owned_by == owner::user; })
        if (size_of(index.shape) <= tuning::least_threaded_scan &&
            same(index.op.tensor.strides, row_major_strides(index.shape)) &&
            all_within(index.op.tensor.data, size_of(index.shape), {0, size}))
            return;
    const auto kernel = lower(index, loop_scope<order::rows, Index::rank>());
    scan_index(&kernel, type_of_kernel<std::remove_const_t<decltype(kernel)>>, loop_extents<order::rows>(index.shape),
               find_bad_index<Bounds, value_t<Index>>, &bounds, {name, dim, size, index.shape});
}

/// Checks every index of a tree, inner ones first.
/// @throws index_error for the first bad position of the first bad index.
template <class Op, class... Children>
void check_indices(const term<Op, Children...>& node) {
    using Node = term<Op, Children...>;
    if constexpr (node_of<Node, kind::choice>) {
        node.op.takes_second ? check_indices(child<1>(node)) : check_indices(child<0>(node));
    } else if constexpr ((has_kind<Children, kind::gather, kind::scatter> || ...)) {
        hana::unpack(node.children, [](const Children&... below) { (check_indices(below), ...); });
    }
    if constexpr (node_of<Node, kind::gather, kind::scatter>) {
        const auto& how = node.op.addressing;
        if constexpr (decltype(how.bounds)::fails && !is_plan<child_t<1, Node>>)
            check_index(how.name, how.named_dim, child<0>(node).shape[how.axis()], without_filler(how.bounds),
                        child<1>(node));
    }
}

template <class Tree>
[[GATHERFUSE_COLD, GATHERFUSE_FLAT]] void check_erased_tree(const void* tree) {
    check_indices(*static_cast<const Tree*>(tree));
}

template <class Tree>
index_check check_of(const Tree& tree) {
    if constexpr (has_kind<Tree, kind::gather, kind::scatter>)
        return {check_erased_tree<Tree>, &tree};
    else
        return {};
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
