#pragma once

// The loop that writes an expression's elements to a destination.

#include "gatherfuse/eval/check_indices.hpp"
#include "gatherfuse/eval/loops.hpp"
#include "gatherfuse/eval/panels.hpp"
#include "gatherfuse/eval/sweeps.hpp"
#include "gatherfuse/kernel/rows.hpp"
#include "gatherfuse/rewrite/lower.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

struct store_mode {
    bool dense = false;
    bool prefetches = false;
    bool streams = false;
    /// Rows are short pieces, far apart in every operand.
    bool in_panel = false;
};

/// Results this large would only push their own inputs out of the cache.
inline constexpr int64_t streaming_bytes = int64_t{16} << 20;

template <class T, size_t V, class Kernel>
[[gnu::noinline]] void store_unit_rows(const Kernel& shared, const target<T, V>& destination, const box<V>& part) {
    Kernel kernel = shared;
    target<T, V> out = destination;
    for_each_row<Kernel>(part, [&](const point<V>& at, interval run) GATHERFUSE_INLINE_LAMBDA {
        write_row<4>(out.row(at) + run.begin, 1, read_unit_steps(kernel, at, run), run, true);
    });
}

template <class T, size_t V, class Kernel>
[[gnu::noinline]] void store_register_rows(const Kernel& shared, const target<T, V>& destination, const box<V>& part,
                                           store_mode mode) {
    constexpr interval run{0, width<T>};
    Kernel kernel = shared;
    target<T, V> out = destination;
    for_each_row<Kernel>(part, [&](const point<V>& at, interval /*run*/) GATHERFUSE_INLINE_LAMBDA {
        if (mode.prefetches)
            look_ahead<Kernel>(at, part, [&](const point<V>& ahead) GATHERFUSE_INLINE_LAMBDA {
                kernel.template prefetch<V - 1, wanted{}>(ahead, run);
            });
        write_row(out.row(at), 1, read_unit_steps(kernel, at, run), run, true, mode.streams);
    });
    if (mode.streams) finish_streaming();
}

template <class T, size_t V, class Kernel>
[[gnu::noinline]] void store_sweeping(const Kernel& shared, const target<T, V>& destination, const box<V>& part,
                                      bool streams, row_sweep<V> sweep) {
    Kernel kernel = shared;
    target<T, V> out = destination;
    for_each_row<Kernel>(part, [&](const point<V>& at, interval run) GATHERFUSE_INLINE_LAMBDA {
        auto row = read_unit_steps(kernel, at, run);
        sweep.start(at, part);
        for (int64_t j = run.begin; j < run.end; j += sweep_piece) {
            sweep.step();
            write_row(out.row(at) + j, 1, row, {j, std::min(run.end, j + sweep_piece)}, true, streams);
        }
    });
    if (streams) finish_streaming();
}

template <class T, size_t V, class Kernel>
[[gnu::noinline]] void store_any_rows(const Kernel& shared, const target<T, V>& destination, const box<V>& part,
                                      store_mode mode) {
    target<T, V> out = destination;
    constexpr size_t inner = V - 1;
    Kernel kernel = shared;  // a copy that the stores below cannot alias, with row buffers of its own
    for_each_row<Kernel>(part, [&](const point<V>& at, interval run) GATHERFUSE_INLINE_LAMBDA {
        if constexpr (contains<Kernel>(has::lookup))
            if (mode.prefetches)
                look_ahead<Kernel>(at, part, [&](const point<V>& ahead) GATHERFUSE_INLINE_LAMBDA {
                    if constexpr (picks_columns<Kernel, inner>) {
                        if (mode.in_panel) {
                            if (!mode.streams)
                                prefetch_bytes(out.row(ahead) + run.begin * out.step(),
                                               run.size() * int64_t{sizeof(T)});
                            return kernel.template prefetch<inner, wanted{bit(V - 2)}>(ahead, run);
                        }
                    }
                    kernel.template prefetch<inner, wanted{}>(ahead, run);
                });
        write_row(out.row(at) + run.begin * out.step(), out.step(), read<inner>(kernel, at, run), run, mode.dense,
                  mode.streams);
    });
    if (mode.streams) finish_streaming();
}

template <class T, size_t V, class Kernel>
GATHERFUSE_INLINE void store_box(const Kernel& kernel, const target<T, V>& out, const box<V>& part,
                                 const store_mode& mode) {
    if constexpr (contains<Kernel>(has::lookup) && !contains<Kernel>(has::row_buffer)) {
        if (has_unit_steps(kernel, out)) {
            if constexpr (simd_float<T>)
                if (is_one_register<T>(part)) return store_register_rows(kernel, out, part, mode);
            if constexpr (!contains<Kernel>(has::costly))
                if (!mode.prefetches && !mode.streams) return store_unit_rows(kernel, out, part);
        }
    }
    store_any_rows(kernel, out, part, mode);
}

/// Whether every row starts on a multiple of `alignment` bytes.
template <class T, size_t V>
bool rows_aligned(const target<T, V>& out, const point<V>& loops, int64_t alignment) {
    auto bits = reinterpret_cast<std::uintptr_t>(out.data);
    for (size_t v = 0; v + 1 < V; ++v)
        bits |= loops[v] > 1 ? static_cast<std::uintptr_t>(out.strides[v]) * sizeof(T) : 0;
    return bits % static_cast<std::uintptr_t>(alignment) == 0;
}

template <class T, size_t V, class Kernel>
void store_in_panels(const Kernel& kernel, const target<T, V>& out, const point<V>& loops, const panel_plan& plan,
                     store_mode mode, workspace& space) {
    point<V> panels = loops;
    panels[V - 2] = 1;
    panels[V - 1] = ceil_div(loops[V - 1], plan.columns);
    const int threads = threads_for_kernels<Kernel>(size_of(panels));
    if (space.rehearsed({"store, by panels of columns", nullptr, size_of(loops), threads * plan.bytes,
                         mode.dense ? width<T> : 1, threads}))
        return;
    const buffer scratch(threads * plan.bytes, 1);
    mode.in_panel = mode.prefetches = true;
    mode.streams = mode.streams && rows_aligned(out, loops, cache_line);  // half-written lines stream slowly
    parallel_for(size_of(panels), threads, [&](int64_t task, int worker) {
        const point<V> at = unravel(task, panels);
        box<V> part = whole(loops);
        for (size_t v = 0; v + 2 < V; ++v) part[v] = {at[v], at[v] + 1};
        part[V - 1] = {at[V - 1] * plan.columns, std::min(loops[V - 1], (at[V - 1] + 1) * plan.columns)};
        Kernel packed = kernel;
        pack_tables(packed, loops, part, plan, scratch.as<std::byte>() + worker * plan.bytes);
        store_box(packed, out, part, mode);
    });
}

template <class T, size_t V, class Kernel>
[[gnu::noinline]] void store_large(Kernel& kernel, target<T, V> out, point<V> loops, workspace& space) {
    const loop_facts facts = simplify(loops, out, kernel);
    store_mode mode{out.step() == 1 && is_dense<V - 1>(kernel), facts.exceeds_cache};
    const int64_t row_bytes = loops[V - 1] * int64_t{sizeof(T)};
    const tiling<V> tasks(loops, is_small(loops, facts.work) ? 0 : facts.work);
    // Ordinary stores into a line that is being streamed are slow, so rows must be long or leave no scalar tail.
    mode.streams = simd_element<T> && mode.dense && !facts.rereads_first &&
                   size_of(loops) * int64_t{sizeof(T)} >= streaming_bytes &&
                   rows_aligned(out, loops, stream_alignment) &&
                   (loops[V - 1] % width<T> == 0 || row_bytes >= 64 * cache_line);
    if constexpr (picks_columns<Kernel, V - 1>)
        if (const panel_plan plan = plan_panels(kernel, loops); plan.columns > 0)
            return store_in_panels(kernel, out, loops, plan, mode, space);
    const int threads = threads_for_kernels<Kernel>(tasks.count());
    constexpr bool may_sweep = picks_within_rows<Kernel, V - 1> && !contains<Kernel>(has::row_buffer);
    row_sweep<V> sweep;
    if constexpr (may_sweep)
        if (has_unit_steps(kernel, out)) sweep = find_sweep<V>(kernel, tasks[0][V - 1].size());
    const char* what = !sweep.idle()  ? "store, sweeping each row into the cache"
                       : mode.streams ? "store, streaming"
                                      : "store";
    if (space.rehearsed({what, nullptr, size_of(loops), 0, mode.dense ? width<T> : 1, threads})) return;
    parallel_for(tasks.count(), threads, [&](int64_t task, int /*worker*/) {
        const box<V> part = tasks[task];
        store_mode own = mode;
        own.streams = mode.streams && part[V - 1].begin * int64_t{sizeof(T)} % stream_alignment == 0;
        if constexpr (may_sweep)
            if (!sweep.idle()) return store_sweeping(kernel, out, part, own.streams, sweep);
        store_box(kernel, out, part, own);
    });
}

/// Writes `node` to `destination`, which it must not read, except each element at its own position.
template <order Order, class T, size_t N, class Node>
GATHERFUSE_INLINE void store(const strided<T, N>& destination, const Node& node, workspace& space) {
    constexpr size_t V = counters<N>;
    if (size_of(node.shape) == 0) return check_every_index(node, space);
    auto where = loop_scope<Order>(node.shape);
    auto kernel = lower_root(node, where, space);
    point<V> loops = loop_extents<Order>(node.shape);
    target<T, V> out{destination.data, ramp_in(where, destination.strides).strides};
    naming_bad_index(node, space, [&]() GATHERFUSE_INLINE_LAMBDA {
        if (size_of(loops) <= 256 && !contains<decltype(kernel)>(has::row_buffer) && !space.rehearsing())
            store_box(kernel, out, whole(loops), {out.step() == 1 && is_dense<V - 1>(kernel)});
        else
            store_large(kernel, out, loops, space);
    });
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
