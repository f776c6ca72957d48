#pragma once

// Finds the first bad index of an expression: before an update in place, and after a loop has met one.

#include "gatherfuse/eval/loops.hpp"
#include "gatherfuse/rewrite/lower.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// Whether `count` adjacent indices are all in [0, size).
template <integer Index>
[[gnu::noinline]] bool all_within(const Index* indices, int64_t count, int64_t size) {
    int64_t j = 0;
    if constexpr (simd_element<Index>) {
        // The sign bit of `k | (last - k)` is set just when k is outside [0, last].
        const batch<Index> last(saturate<Index>(size - 1));
        batch<Index> signs(0);
        const auto signs_at = [&](int64_t at) {
            const auto values = batch<Index>::load_unaligned(indices + at);
            return values | (last - values);
        };
        for (; j + 2 * width<Index> <= count; j += 2 * width<Index>) signs |= signs_at(j) | signs_at(j + width<Index>);
        if (xsimd::any(signs < batch<Index>(0))) return false;
    }
    bool all = true;
    for (; j < count; ++j) all &= within(indices[j], size);
    return all;
}

template <class Bounds, class Index>
[[gnu::noinline]] void check_index(const char* name, size_t dim, int64_t size, const Bounds& bounds, const Index& index,
                                   workspace& space) {
    if (size_of(index.shape) == 0) return;
    constexpr size_t V = counters<Index::rank>;
    auto loops = loop_extents<order::rows>(index.shape);
    auto kernel = lower(index, loop_scope<order::rows>(index.shape), space);
    using kernel_type = decltype(kernel);
    const int64_t work = simplify(loops, kernel).work;
    const auto check_box = [&](const box<V>& part) {
        const kernel_type own = kernel;
        for_each_row<kernel_type>(part, [&](point<V> at, interval run) {
            auto row = read<V - 1>(own, at, run);
            if constexpr (requires { row.data; })
                if (row.offset.step == 1 && !row.offset.picks && all_within(row.data + run.begin, run.size(), size))
                    return;
            for (at[V - 1] = run.begin; at[V - 1] < run.end; ++at[V - 1]) {
                const auto value = row.template at<false>(at[V - 1]);
                if (!bounds.accepts(value, size))
                    fail<index_error>(name, "index ", widen(value), " at ",
                                      unravel(dot<bit(V) - 1>(at, row_major_strides(loops)), index.shape),
                                      " is out of range for dimension ", dim, " of size ", size);
            }
        });
    };
    // A plain scan is quicker than any loop that moves elements.
    const tiling<V> tasks(loops, is_small(loops, work) || (work == 1 && size_of(loops) < 4 * task_work) ? 0 : work);
    parallel_for(tasks.count(), threads_for_kernels<kernel_type>(tasks.count()),
                 [&](int64_t task, int /*worker*/) { check_box(tasks[task]); });
}

template <class Node>
void check_own_index(const Node& node, workspace& space) {
    if constexpr (requires { node.op.addressing; }) {
        const auto& how = node.op.addressing;
        if constexpr (decltype(how.bounds)::fails && !is_plan<child_t<1, Node>>)
            if (!space.rehearsing())
                check_index(how.name, how.named_dim, child<0>(node).shape[how.axis()], without_filler(how.bounds),
                            child<1>(node), space);
    }
}

/// Checks `node`'s own index and those that are fused below it, inner ones first.
/// @throws index_error for the first bad position of the first bad index.
template <class Node>
void check_indices(const Node& node, workspace& space) {
    hana::for_each(node.children, [&]<class Child>(const Child& below) {
        if constexpr (!is_barrier<Child> && Child::arity > 0) check_indices(below, space);
    });
    check_own_index(node, space);
}

/// Checks every index of a tree whose value will not be computed.
template <class Node>
void check_every_index(const Node& node, workspace& space) {
    hana::for_each(node.children, [&](const auto& below) { check_every_index(below, space); });
    check_own_index(node, space);
}

/// Runs `loop`, and turns its signal into the error that names the index.
template <class Node, class Loop>
GATHERFUSE_INLINE void naming_bad_index(const Node& node, workspace& space, const Loop& loop) {
    try {
        loop();
    } catch (const bad_index_signal&) {
        check_indices(node, space);
        throw;
    }
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
