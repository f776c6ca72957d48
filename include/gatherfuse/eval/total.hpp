#pragma once

// The loop that reduces a whole expression to one value.

#include "gatherfuse/eval/check_indices.hpp"
#include "gatherfuse/eval/loops.hpp"
#include "gatherfuse/kernel/rows.hpp"
#include "gatherfuse/rewrite/lower.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

template <class Kernel, size_t V>
inline constexpr bool may_run_down = contains<Kernel>(has::costly) && contains<Kernel>(has::lookup) &&
                                     !contains<Kernel>(has::row_buffer) && depends_on<Kernel>(bit(V - 2));

template <class Reducer, size_t V, class Kernel>
[[gnu::noinline]] typename Reducer::state reduce_box(const Kernel& shared, const box<V> part,
                                                     const point<V> position_strides, bool prefetches) {
    constexpr size_t inner = V - 1;
    Kernel kernel = shared;
    const bool dense = is_dense<inner>(kernel);
    typename Reducer::state total = Reducer::start();
    for_each_row<Kernel>(part, [&](const point<V>& at, interval run) GATHERFUSE_INLINE_LAMBDA {
        if constexpr (contains<Kernel>(has::lookup))
            if (prefetches)
                look_ahead<Kernel>(at, part, [&](const point<V>& ahead) GATHERFUSE_INLINE_LAMBDA {
                    kernel.template prefetch<inner, wanted{}>(ahead, run);
                });
        total = Reducer::merge(total, reduce_row<Reducer>(read<inner>(kernel, at, run), run, dense,
                                                          dot<bit(inner) - 1>(at, position_strides)));
    });
    return total;
}

/// Rows of one element, such as picked labels, are read down the column, so that costly work on them gets SIMD.
template <class Reducer, size_t V, class Kernel>
[[gnu::noinline]] typename Reducer::state reduce_column(const Kernel& shared, box<V> part,
                                                        const point<V> position_strides) {
    constexpr size_t down = V - 2;
    Kernel kernel = shared;
    const interval run = std::exchange(part[down], {0, 1});
    const bool dense = is_dense<down>(kernel);
    typename Reducer::state total = Reducer::start();
    for_each_row<Kernel>(part, [&](const point<V>& at, interval /*across*/) GATHERFUSE_INLINE_LAMBDA {
        total = Reducer::merge(total, reduce_row<Reducer>(read<down>(kernel, at, run), run, dense,
                                                          dot<bit(down) - 1>(at, position_strides)));
    });
    return total;
}

template <class Reducer, class Node>
value_t<Reducer> evaluate_total(const char* name, const Node& node, workspace& space) {
    constexpr size_t V = counters<Node::rank>;
    typename Reducer::state total = Reducer::start();
    if (size_of(node.shape) == 0) {
        check_every_index(node, space);
        return Reducer::finish(total, 0);
    }
    auto kernel = lower_root(node, loop_scope<order::rows>(node.shape), space);
    point<V> loops = loop_extents<order::rows>(node.shape);
    const loop_facts facts = simplify(loops, kernel);
    const tiling<V> tasks(loops, is_small(loops, facts.work) ? 0 : facts.work);
    const int threads = threads_for_kernels<decltype(kernel)>(tasks.count());
    if (space.rehearsed({name, nullptr, size_of(loops), 0,
                         reduces_batches<Reducer> && is_dense<V - 1>(kernel) ? width<value_t<Reducer>> : 1, threads}))
        return {};
    std::array<typename Reducer::state, max_tasks> storage;
    auto* const partials = storage.data();
    naming_bad_index(node, space, [&] {
        parallel_for(tasks.count(), threads, [&](int64_t task, int /*worker*/) {
            if constexpr (may_run_down<decltype(kernel), V>) {
                if (loops[V - 1] == 1) {
                    partials[task] = reduce_column<Reducer>(kernel, tasks[task], row_major_strides(loops));
                    return;
                }
            }
            partials[task] = reduce_box<Reducer>(kernel, tasks[task], row_major_strides(loops), facts.exceeds_cache);
        });
    });
    for (int64_t task = 0; task < tasks.count(); ++task) total = Reducer::merge(total, partials[task]);
    return Reducer::finish(total, size_of(loops));
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
