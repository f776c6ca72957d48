#pragma once

// The loops that scatter whole rows in the index's own order.

#include "gatherfuse/eval/scatter_program.hpp"
#include "gatherfuse/kernel/rows.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

template <class T, size_t V>
struct row_update {
    point<V> at;
    T* out;
};

/// Makes the first `count` updates, and prefetches for those up to `listed`.
template <class Program, class T, size_t V>
[[gnu::noinline]] void update_listed_rows(const Program& shared, const row_update<T, V>* updates, int64_t count,
                                          int64_t listed, const interval columns) {
    using Source = typename Program::source_type;
    Source source = shared.source;
    const auto& reduction = *shared.reduction;
    const bool dense = shared.dense();
    const int64_t step = shared.out.step();
    constexpr int64_t distance = contains<Source>(has::row_buffer) ? 1 : prefetch_distance;
    const int64_t last_looking = shared.exceeds_cache || shared.source_exceeds_cache ? listed - distance : 0;
    for (int64_t i = 0; i < count; ++i) {
        if (i < last_looking) {
            const row_update<T, V>& ahead = updates[i + distance];
            prefetch_row(ahead.out + columns.begin * step, (step == 1 ? columns.size() : 1) * int64_t{sizeof(T)});
            source.template prefetch<V - 1, wanted{}>(ahead.at, columns);
        }
        for_each_piece<Source>(columns, [&](interval run) GATHERFUSE_INLINE_LAMBDA {
            update_row(reduction, updates[i].out + run.begin * step, step, read<V - 1>(source, updates[i].at, run), run,
                       dense);
        });
    }
}

/// Lists the owned rows without a branch, a block at a time, then updates them.
template <class Program, size_t V>
GATHERFUSE_INLINE void scatter_rows(const Program& shared, const box<V>& part, interval owned) {
    constexpr int64_t block = 256;
    std::array<row_update<value_t<Program>, V>, block + prefetch_distance> storage;
    auto* const updates = storage.data();
    int64_t listed = 0;
    auto keys = shared.key;
    auto out = shared.out;
    for_each_row<>(part, [&](const point<V>& at, interval run) GATHERFUSE_INLINE_LAMBDA {
        const int64_t key = keys.value(at);
        const int64_t mine = owned.holds(key) ? 1 : 0;
        unrolled<V>([&](size_t v) { updates[listed].at[v] = at[v]; });
        updates[listed].out = out.row(at) + (key * shared.key_stride & -mine);
        listed += mine;
        if (listed < block + prefetch_distance) return;
        update_listed_rows(shared, updates, block, listed, run);
        listed = std::copy_n(updates + block, prefetch_distance, updates) - updates;
    });
    update_listed_rows(shared, updates, listed, listed, part[V - 1]);
}

template <class Program, size_t V>
[[gnu::noinline]] void scatter_unit_rows(const Program& shared, const box<V>& part) {
    Program program = shared;
    for_each_row<typename Program::source_type>(part, [&](const point<V>& at, interval run) GATHERFUSE_INLINE_LAMBDA {
        run.begin = 0;
        const int64_t key = program.key.value(at);
        if (!decltype(program.key.bounds)::drops || key >= 0)
            update_row<4>(*program.reduction, program.out.row(at) + key * program.key_stride, 1,
                          read_unit_steps(program.source, at, run), run, true);
    });
}

template <class Program, size_t V>
[[gnu::noinline]] void scatter_register_rows(const Program& shared, const box<V>& part, interval owned) {
    using Source = typename Program::source_type;
    constexpr interval run{0, width<value_t<Program>>};
    Program program = shared;
    const bool prefetches = program.exceeds_cache || program.source_exceeds_cache;
    for_each_row<Source>(part, [&](const point<V>& at, interval /*run*/) GATHERFUSE_INLINE_LAMBDA {
        if constexpr (!contains<typename Program::key_type>(has::observable | has::row_buffer))
            if (prefetches)
                look_ahead<Source>(at, part, [&](const point<V>& ahead) GATHERFUSE_INLINE_LAMBDA {
                    const int64_t key = program.key.value(ahead);
                    if (!owned.holds(key)) return;
                    prefetch_line(program.out.row(ahead) + key * program.key_stride);
                    program.source.template prefetch<V - 1, wanted{}>(ahead, run);
                });
        const int64_t key = program.key.value(at);
        if (owned.holds(key))
            update_row(*program.reduction, program.out.row(at) + key * program.key_stride, 1,
                       read_unit_steps(program.source, at, run), run, true);
    });
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
