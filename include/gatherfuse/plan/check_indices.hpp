#pragma once

// Finds the first bad index of a loop's tree: before an update in place, and after the loop has met one.

#include "gatherfuse/kernel/lower.hpp"
#include "gatherfuse/kernel/scan_rows.hpp"
#include "gatherfuse/plan/run.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// A kernel, with room for the list of its leaves.
template <class Kernel>
struct surveyed {
    static_assert(std::is_trivially_copyable_v<Kernel> && alignof(Kernel) <= alignof(std::max_align_t));
    Kernel kernel;
    std::array<leaf_entry, Kernel::leaves> leaves;

    explicit surveyed(const Kernel& lowered) : kernel(lowered) {}

    template <size_t V>
    nest nest_for(const point<V>& loops) {
        surveyor found{leaves.data()};
        kernel.survey(found, {});
        return {V,
                padded(loops, 1),
                std::as_writable_bytes(std::span(&kernel, 1)),
                {leaves.data(), found.next},
                Kernel::traits};
    }
};

/// What an error about an index says.
struct index_description {
    const char* operation;
    size_t dim;
    int64_t size;
    std::span<const int64_t> shape;
};

[[gnu::noinline, gnu::cold]] inline void scan_index(nest indices, scan_function scan, const void* bounds,
                                                    const index_description& about) {
    resolve_leaves(indices.leaves);
    any_extents no_destination{};
    indices.merge_counters(no_destination);
    // A plain scan is quicker than any loop that moves elements, and so needs more of them to be worth a thread.
    const tiling tasks(indices,
                       indices.work() == 1 && indices.points() < tuning::least_threaded_scan ? 0 : indices.work());
    parallel_for(tasks.count(), indices.threads(tasks.count()), [&](int64_t task, int /*slot*/) {
        const std::optional<bad_index> found = scan(indices.kernel.data(), bounds, about.size, tasks[task]);
        if (!found) return;
        int64_t flat = offset_at(found->counters, row_major_strides(indices.loops), indices.counters);
        std::string position;
        for (size_t d = about.shape.size(); d-- > 0; flat /= about.shape[d])
            position.insert(0, message(d > 0 ? ", " : "", flat % about.shape[d]));
        fail<index_error>(about.operation, "index ", found->value, " at [", position,
                          "] is out of range for dimension ", about.dim, " of size ", about.size);
    });
}

template <class Bounds, class Index>
[[gnu::noinline, gnu::cold]] void check_index(const char* name, size_t dim, int64_t size, const Bounds& bounds,
                                              const Index& index) {
    if (size_of(index.shape) == 0) return;
    surveyed lowered(lower(index, loop_scope<order::rows>(index.shape)));
    scan_index(lowered.nest_for(loop_extents<order::rows>(index.shape)),
               scan_rows<counters<Index::rank>, Bounds, decltype(lowered.kernel)>, &bounds,
               {name, dim, size, index.shape});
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
