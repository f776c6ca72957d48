#pragma once

// The fused loops of a scatter. A *direct* loop works out each key and applies its update at once. A *listed* loop is
// told which entries to apply, and where: the runtime makes those lists, by destination or by owner, from the keys
// alone.

#include "gatherfuse/kernel/pick.hpp"
#include "gatherfuse/kernel/scatter_strips.hpp"
#include "gatherfuse/kernel/tiles.hpp"
#include "gatherfuse/kernel/walk.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// At each point, `source` is combined into the destination at position `key`. A negative key is dropped.
template <size_t V, class Reduction, class Key, class Source>
struct scatter_kernel {
    using value_type = value_t<Source>;
    using reduction_type = Reduction;
    using key_type = Key;
    using source_type = Source;
    static constexpr size_t counters = V;
    static constexpr unsigned traits = Key::traits | Source::traits;
    static constexpr size_t leaves = Key::leaves + Source::leaves;
    static constexpr size_t nodes = Key::nodes + Source::nodes;
    /// One key serves a whole row.
    static constexpr bool moves_rows = !depends_on<Key>(bit(V - 1));

    Key key;
    Source source;
    const Reduction* reduction;

    void survey(surveyor& found, const reached& through) {
        key.survey_keys(found, through);
        source.survey(found, through);
    }
};

/// The destination of a direct loop.
struct scatter_target {
    any_target out;
    int64_t key_stride;
    swept_rows sweep;
};

/// For rows with unit steps.
template <class Kernel>
[[gnu::noinline]] void scatter_rows_directly(const void* erased, const scatter_target& destination,
                                             const any_box& erased_part) {
    using T = value_t<Kernel>;
    constexpr size_t V = Kernel::counters;
    Kernel kernel = *static_cast<const Kernel*>(erased);
    target<T, V> out(destination.out);
    const box<V> part = leading<V>(erased_part);
    const int64_t key_stride = destination.key_stride;
    for_each_row(part, [&](const point<V>& at, interval run) GATHERFUSE_INLINE_LAMBDA {
        const int64_t key = kernel.key.value(at);
        if (!decltype(kernel.key.bounds)::drops || key >= 0)
            update_row<typename Kernel::reduction_type>(out.row(at) + key * key_stride + run.begin,
                                                        read<V - 1, unit_row<V - 1>>(kernel.source, at, run), run);
    });
}

/// For dense keys and values, and a destination whose keys are adjacent.
template <class Kernel>
[[gnu::noinline]] void scatter_elements_directly(const void* erased, const scatter_target& destination,
                                                 const any_box& erased_part) {
    using T = value_t<Kernel>;
    constexpr size_t V = Kernel::counters;
    constexpr int64_t turns = 4;
    Kernel kernel = *static_cast<const Kernel*>(erased);
    target<T, V> rows(destination.out);
    const box<V> part = leading<V>(erased_part);
    for_each_row(part, [&](const point<V>& at, interval run) GATHERFUSE_INLINE_LAMBDA {
        auto keys = read<V - 1, unit_row<V - 1>>(kernel.key, at, run);
        auto values = read<V - 1, unit_row<V - 1>>(kernel.source, at, run);
        T* const out = rows.row(at);
        const auto put = [&](int64_t j) GATHERFUSE_INLINE_LAMBDA {
            const int64_t key = keys.template at<true>(j);
            if (!decltype(kernel.key.bounds)::drops || key >= 0)
                out[key] = combine(*kernel.reduction, out[key], values.template at<true>(j));
        };
        int64_t j = run.begin;
        row_sweep sweep(destination.sweep, at, part);
        for (const int64_t piece = destination.sweep.bytes == 0 ? run.size() : tuning::sweep_piece;
             j + turns <= run.end;) {
            sweep.step();
            for (const int64_t stop = std::min(run.end, j + piece); j + turns <= stop; j += turns)
                unrolled<turns>([&](size_t turn) GATHERFUSE_INLINE_LAMBDA { put(j + static_cast<int64_t>(turn)); });
        }
        for_each_scalar({j, run.end}, put);
    });
}

/// What a listed loop is to do.
struct update_list {
    /// Values of the entry counter. After the `count` to apply come some that are only prefetched, up to `listed`. Null
    /// if they count up from the `origin`'s.
    const int64_t* entries;
    int64_t count;
    int64_t listed;
    const update_run* runs;
    int64_t run_count;
    /// Which counter that is, and the values of the others.
    size_t counter;
    any_extents origin;
    /// The columns of each row; the bytes from a run's place to the first of them; and the elements between two.
    interval columns;
    int64_t offset;
    int64_t step;
    bool prefetches_source;
    bool prefetches_places;
};

/// Each place's row is finished in registers before the next is touched.
template <class Kernel>
void scatter_listed_rows(const void* erased, const update_list& erased_list) {
    using T = value_t<Kernel>;
    constexpr size_t V = Kernel::counters;
    constexpr int64_t distance = tuning::prefetch_distance;
    auto source = static_cast<const Kernel*>(erased)->source;
    const update_list list = erased_list;
    const auto point_of = [&, origin = leading<V>(list.origin)](int64_t i) GATHERFUSE_INLINE_LAMBDA {
        point<V> at = origin;
        const int64_t entry = list.entries != nullptr ? list.entries[i] : list.origin[V == 2 ? 0 : list.counter] + i;
        unrolled<V - 1>([&](size_t v) { at[v] = V == 2 || v == list.counter ? entry : at[v]; });
        return at;
    };
    const int64_t ahead = list.prefetches_source ? distance : 0;
    std::array<reader_t<V - 1, decltype(source), V>, tuning::listed_entries + distance> storage;
    auto* const rows = storage.data();
    const int64_t readable = std::min(list.listed, list.count + ahead);
    const int64_t last_to_prefetch = ahead != 0 && list.entries != nullptr ? list.listed - 3 * distance : 0;
#pragma GCC unroll 1
    for (int64_t i = 0; i < readable; ++i, keep_scalar()) {
        if (i < last_to_prefetch)
            source.template prefetch<V - 1, prefetch_request{bit(V - 1) - 1, 0, true}>(point_of(i + 3 * distance),
                                                                                       list.columns);
        list_row<V - 1>(rows + i, source, point_of(i), list.columns);
    }
    for (int64_t i = readable; i < list.count + ahead; ++i, keep_scalar()) rows[i] = rows[0];
    for (int64_t r = 0, first = 0; r < list.run_count; first = list.runs[r++].end) {
        if (list.prefetches_places && r + distance < list.run_count)
            prefetch_row(list.runs[r + distance].place + list.offset, list.columns.size() * int64_t{sizeof(T)});
        accumulate_rows<typename Kernel::reduction_type>(reinterpret_cast<T*>(list.runs[r].place + list.offset),
                                                         list.columns, rows + first, list.runs[r].end - first, ahead);
    }
}

/// The typed parts of a scatter.
struct scatter_functions {
    void (*by_keys)(const void* reduction, const keyed_updates& updates);
    void (*by_runs)(const void* reduction, const run_updates& updates);
    /// Null if the reduction has no identity.
    const monoid_functions* monoid;
    /// Each fused loop is null if there is none, and has a test of whether the strides fit it.
    fit_test fits_direct;
    void (*direct)(const void* kernel, const scatter_target& destination, const any_box& part);
    fit_test fits_listed;
    void (*listed)(const void* kernel, const update_list& list);
    bool moves_rows;
    int64_t simd_width;
};

/// A plan's scatters are nearly always listed, and so get no direct loop.
template <class Kernel, bool Planned>
inline constexpr scatter_functions scatter_functions_for = [] {
    using T = value_t<Kernel>;
    using Reduction = typename Kernel::reduction_type;
    using Source = typename Kernel::source_type;
    constexpr size_t inner = Kernel::counters - 1;
    constexpr bool fuses = has_fused_loops<Source> && !contains<Kernel>(has::strips_only);
    scatter_functions functions{};
    functions.by_keys = update_by_keys<T, Reduction>;
    if constexpr (Planned || Kernel::moves_rows) functions.by_runs = update_by_runs<T, Reduction>;
    if constexpr (has_identity<Reduction, T>) functions.monoid = &monoid_functions_for<T, Reduction>;
    functions.moves_rows = Kernel::moves_rows;
    functions.simd_width = Kernel::moves_rows && combines_batches<Reduction, T> ? width<T> : 1;
    if constexpr (fuses && Kernel::moves_rows && combines_batches<Reduction, T> &&
                  !picks_along<Source, inner, inner + 1>) {
        functions.listed = scatter_listed_rows<Kernel>;
        functions.fits_listed = [](const void* kernel) {
            return is_dense<inner>(static_cast<const Kernel*>(kernel)->source);
        };
        if constexpr (!Planned) functions.direct = scatter_rows_directly<Kernel>;
    } else if constexpr (fuses && !Kernel::moves_rows && !Planned) {
        functions.direct = scatter_elements_directly<Kernel>;
    }
    if constexpr (fuses && !Planned)
        functions.fits_direct = [](const void* erased) {
            const auto& kernel = *static_cast<const Kernel*>(erased);
            return is_dense<inner, unit_row<inner>>(kernel.key) && is_dense<inner, unit_row<inner>>(kernel.source);
        };
    return functions;
}();

}  // namespace gf::inline GATHERFUSE_BUILD::detail
