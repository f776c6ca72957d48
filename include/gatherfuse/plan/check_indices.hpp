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
[[gnu::cold]] void survey_kernel(void* kernel, surveyor& found) {
    static_assert(std::is_trivially_copyable_v<Kernel> && alignof(Kernel) <= tuning::cache_line);
    static_cast<Kernel*>(kernel)->survey(found, {});
}

template <class Kernel>
inline constexpr kernel_type type_of_kernel{sizeof(Kernel), Kernel::leaves, Kernel::nodes, Kernel::traits,
                                            survey_kernel<Kernel>};

/// The nest of a copy of `kernel`, in `memory`.
[[gnu::noinline, gnu::cold]] inline nest nest_of(const void* kernel, const kernel_type& type,
                                                 std::span<const int64_t> loops, std::pmr::memory_resource& memory) {
    auto* const copy =
        static_cast<std::byte*>(std::memcpy(memory.allocate(type.bytes, tuning::cache_line), kernel, type.bytes));
    auto* const leaves = static_cast<leaf_entry*>(memory.allocate(type.leaves * sizeof(leaf_entry)));
    auto* const nodes = static_cast<node_entry*>(memory.allocate(type.nodes * sizeof(node_entry)));
    surveyor found{leaves, nodes, type.traits};
    type.survey(copy, found);
    nest made{loops.size(),
              filled<max_rank>(1),
              {copy, type.bytes},
              {leaves, found.next_leaf},
              found.traits,
              {nodes, found.next_node},
              &memory};
    std::copy(loops.begin(), loops.end(), made.loops.begin());
    return made;
}

/// What an error about an index says.
struct index_description {
    const char* operation;
    size_t dim;
    int64_t size;
    std::span<const int64_t> shape;
};

[[gnu::noinline, gnu::cold]] inline void scan_index(const void* kernel, const kernel_type& type,
                                                    std::span<const int64_t> loops, scan_function scan,
                                                    const void* bounds, const index_description& about) {
    std::array<std::byte, tuning::small_temporary_bytes> stack;
    std::pmr::monotonic_buffer_resource memory(stack.data(), stack.size(), std::pmr::new_delete_resource());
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
            strips, indices.kernel.data(), tasks[task], [&](const strip_evaluator& values, const any_box& strip) {
                const std::optional<bad_index> found = scan(bounds, about.size, values.values(), values.count());
                if (!found) return;
                int64_t flat =
                    offset_at(first_point(strip), row_major_strides(indices.loops), indices.counters) + found->position;
                std::string position;
                for (size_t d = about.shape.size(); d-- > 0; flat /= about.shape[d])
                    position.insert(0, message(d > 0 ? ", " : "", flat % about.shape[d]));
                fail<index_error>(about.operation, "index ", found->value, " at [", position,
                                  "] is out of range for dimension ", about.dim, " of size ", about.size);
            });
    });
}

template <class Bounds, class Index>
[[gnu::noinline, gnu::cold]] void check_index(const char* name, size_t dim, int64_t size, const Bounds& bounds,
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
template <class Node>
void check_indices(const Node& node) {
    if constexpr (node_of<Node, kind::choice>) {
        if (!node.op.takes_second) check_indices(child<0>(node));
    } else if constexpr (has_kind<Node, kind::gather, kind::scatter>) {
        hana::for_each(node.children, [](const auto& below) { check_indices(below); });
    }
    if constexpr (node_of<Node, kind::gather, kind::scatter>) {
        const auto& how = node.op.addressing;
        if constexpr (decltype(how.bounds)::fails && !is_plan<child_t<1, Node>>)
            check_index(how.name, how.named_dim, child<0>(node).shape[how.axis()], without_filler(how.bounds),
                        child<1>(node));
    }
}

template <class Tree>
index_check check_of(const Tree& tree) {
    if constexpr (has_kind<Tree, kind::gather, kind::scatter>)
        return {[](const void* erased) { check_indices(*static_cast<const Tree*>(erased)); }, &tree};
    else
        return {};
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
