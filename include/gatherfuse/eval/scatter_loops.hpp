#pragma once

// The loops that scatter in the index's own order.

#include "gatherfuse/eval/scatter_far.hpp"
#include "gatherfuse/eval/scatter_rows.hpp"
#include "gatherfuse/eval/sweeps.hpp"
#include "gatherfuse/kernel/fold.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

template <class Program, size_t V>
GATHERFUSE_INLINE void scatter_elements(const Program& program, const box<V>& part, interval owned) {
    using T = value_t<Program>;
    using Key = typename Program::key_type;
    using Source = typename Program::source_type;
    const int64_t step = program.out.step();
    const bool dense = is_dense<V - 1>(program.key) && is_dense<V - 1>(program.source);
    const bool adjacent = dense && step == 0 && program.key_stride == 1;
    row_sweep<V> sweep(program.out.data, program.out.strides, program.keys,
                       contains<Key>(has::row_buffer) || contains<Source>(has::row_buffer) ? 0 : part[V - 1].size());
    for_each_row<Key, Source>(part, [&](const point<V>& at, interval run) GATHERFUSE_INLINE_LAMBDA {
        auto keys = read<V - 1>(program.key, at, run);
        auto values = read<V - 1>(program.source, at, run);
        T* const out = program.out.row(at);
        const auto put = [&](int64_t key, int64_t offset, const auto& value) GATHERFUSE_INLINE_LAMBDA {
            if (!decltype(program.key.bounds)::drops || key >= 0)
                out[offset] = combine(*program.reduction, out[offset], value());
        };
        if (program.exceeds_cache)
            return scatter_far_elements(*program.reduction, far_target<T>{out, program.key_stride, program.keys, owned},
                                        keys, values, run);
        int64_t j = run.begin;
        constexpr bool by_batch =
            simd_element<T> && contains<Source>(has::costly) && !decltype(program.key.bounds)::drops;
        constexpr int64_t count = by_batch ? width<T> : 4;
        if (adjacent && run.size() >= count) {
            sweep.start(at, part);
            for (const int64_t piece = sweep.idle() ? run.size() : sweep_piece; j + count <= run.end;) {
                sweep.step();
                for (const int64_t stop = std::min(run.end, j + piece); j + count <= stop; j += count) {
                    [[maybe_unused]] lanes<T> computed;
                    if constexpr (by_batch) computed = lanes_of(load_batch<T>(values, j));
                    unrolled<count>([&](size_t lane) GATHERFUSE_INLINE_LAMBDA {
                        const int64_t key = keys.template at<true>(j + static_cast<int64_t>(lane));
                        put(key, key, [&]() GATHERFUSE_INLINE_LAMBDA {
                            return by_batch ? computed[lane] : values.template at<true>(j + static_cast<int64_t>(lane));
                        });
                    });
                }
            }
        }
        for (; j < run.end; ++j) {
            const int64_t key = keys.template at<false>(j);
            put(key, j * step + key * program.key_stride,
                [&]() GATHERFUSE_INLINE_LAMBDA { return values.template at<false>(j); });
        }
    });
}

/// Scatters the points of `part` whose keys are `owned`. Only programs that move rows, or are far, may own less than
/// all.
template <class Program, size_t V>
[[gnu::noinline]] void scatter_box(const Program& shared, const box<V> part, const interval owned) {
    using Source = typename Program::source_type;
    if constexpr (Program::moves_rows && !contains<Source>(has::row_buffer)) {
        if (has_unit_steps(shared.source, shared.out)) {
            if constexpr (simd_float<value_t<Program>>)
                if (is_one_register<value_t<Program>>(part)) return scatter_register_rows(shared, part, owned);
            if constexpr (!contains<Source>(has::costly))
                if (!shared.exceeds_cache && !shared.source_exceeds_cache && !shared.by_ranges &&
                    part[V - 1].begin == 0)
                    return scatter_unit_rows(shared, part);
        }
    }
    if constexpr (Program::moves_rows) {
        scatter_rows(shared, part, owned);
    } else {
        Program program = shared;
        scatter_elements(program, part, owned);
    }
}

/// Calls `visit(element)` on every element that `key` reaches, once for each time that it does.
template <class T, size_t V, class Key, class Visit>
[[gnu::noinline]] void for_each_reached(const Key& key, const target<T, V>& out, int64_t key_stride,
                                        const point<V>& loops, Visit visit) {
    for_each_row<Key>(whole(loops), [&](const point<V>& at, interval run) {
        auto keys = read<V - 1>(key, at, run);
        T* const row = out.row(at);
        for (int64_t j = run.begin; j < run.end; ++j) {
            keep_scalar<T>();
            if (const int64_t k = keys.template at<false>(j); k >= 0) visit(row[j * out.step() + k * key_stride]);
        }
    });
}

template <class T>
struct fill_with {
    T value;
    void operator()(T& element) const { element = value; }
};

/// Combines `copies` arrays of `size` elements into `out`, in order.
template <class Reduction, class T>
[[gnu::noinline]] void merge_copies(T* out, const T* first, int64_t size, int64_t copies) {
    parallel_for(ceil_div(size, task_work), [=](int64_t task, int /*worker*/) {
        const interval run{task * task_work, std::min(size, (task + 1) * task_work)};
        for (int64_t copy = 0; copy < copies; ++copy)
            update_row(Reduction{}, out + run.begin, 1, buffer_reader<T>{first + copy * size, 0}, run, true);
    });
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
