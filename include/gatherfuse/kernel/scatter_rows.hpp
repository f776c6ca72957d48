#pragma once

// The kernel of a scatter, the table of its loops, and those of them that go through the entries in their own order. A
// *direct* loop works out each key and applies its update at once.

#include "gatherfuse/kernel/scatter_listed.hpp"
#include "gatherfuse/kernel/scatter_monoids.hpp"
#include "gatherfuse/kernel/scatter_windows.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// At each point, `source` is combined into the destination at position `key`. A negative key is dropped.
template <size_t V, class Reduction, class Key, class Source>
struct scatter_kernel {
    using value_type = value_t<Source>;
    using reduction_type = Reduction;
    /// For the loops among which the number of threads may choose.
    using row_reduction = std::conditional_t<mixes_nans<Reduction, Source>, with_one_nan<Reduction>, Reduction>;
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
        found.source_leaf = found.next_leaf, found.source_node = found.next_node;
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
[[GATHERFUSE_APART]] void scatter_rows_directly(const void* erased, const scatter_target& destination,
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
            update_row<typename Kernel::row_reduction>(out.row(at) + key * key_stride + run.begin,
                                                       read_row<V - 1>(kernel.source, at, run), run);
    });
}

/// For dense keys and values, and a destination whose keys are adjacent.
template <class Kernel>
[[GATHERFUSE_APART]] void scatter_elements_directly(const void* erased, const scatter_target& destination,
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
            const int64_t key = keys.at(j);
            if (!decltype(kernel.key.bounds)::drops || key >= 0)
                out[key] = combine_one(*kernel.reduction, out[key], values.at(j));
        };
        int64_t j = run.begin;
        row_sweep sweep(destination.sweep, at, part);
        for (const int64_t piece = destination.sweep.bytes == 0 ? run.size() : tuning::sweep_piece;
             j + turns <= run.end;) {
            sweep.step();
            for (const int64_t stop = std::min(run.end, j + piece); j + turns <= stop; j += turns)
#pragma GCC unroll 4
                for (int64_t turn = 0; turn < turns; ++turn) put(j + turn);
        }
        for_each_scalar({j, run.end}, put);
    });
}

/// The groups of some `keys`, as far as they lie at some `positions` of the row `at`.
struct sorted_groups {
    any_extents at;
    const int64_t* offsets;
    interval keys;
    interval positions;
    /// The place of key 0, and the elements between two keys.
    std::byte* out;
    int64_t key_stride;
    /// What every group starts from, and what those with entries do. Null for the value in its place.
    const void* start;
    const void* start_if_reached;
};

/// Combines the values of a `row` into a `total`, and moves `j` on to their `end`. Integers give the same total in any
/// order, so they go by batches, unless they are `Picked` one by one.
template <bool Picked, class T, class Reduction, class Reader>
GATHERFUSE_INLINE T combine_run(const Reduction& reduction, T total, const Reader& row, int64_t& j, int64_t end) {
    if constexpr (!Picked && std::integral<T> && std::derived_from<Reduction, builtin_reduction>) {
        if (end - j >= tuning::fewest_batched_integers) {
            const interval run{std::exchange(j, end), end};
            return reduction(total,
                             combine_lanes<Reduction>(lane_totals<Reduction, T>(row, run, [](int64_t /*j*/) {})));
        }
    } else if constexpr (selects<Reduction, T>) {
        if (j < end) total = reduction(total, row.at(j++));
    }
#pragma GCC unroll 1
    for (; j < end; ++j, keep_scalar())
        if constexpr (selects<Reduction, T>)
            total = Reduction::after_first(total, row.at(j));
        else
            total = combine_one(reduction, total, row.at(j));
    return total;
}

/// For single elements whose groups are in order: the loop of a CSR product.
template <class Kernel>
[[GATHERFUSE_APART]] void scatter_sorted_elements(const void* erased, const sorted_groups& erased_groups) {
    using T = value_t<Kernel>;
    constexpr size_t V = Kernel::counters;
    const auto& kernel = *static_cast<const Kernel*>(erased);
    const sorted_groups job = erased_groups;
    auto values = read<V - 1, unit_row<V - 1>>(kernel.source, leading<V>(job.at), job.positions);
    T* out = reinterpret_cast<T*>(job.out) + job.keys.begin * job.key_stride;
    int64_t j = std::max(job.positions.begin, job.offsets[job.keys.begin]);
    for (int64_t key = job.keys.begin; key < job.keys.end; ++key, out += job.key_stride) {
        const int64_t end = std::min(job.offsets[key + 1], job.positions.end);
        const void* const start = job.start_if_reached != nullptr && j < end ? job.start_if_reached : job.start;
        values.prefetch(j + tuning::sequential_prefetch_distance, 1);
        const T total = start != nullptr ? *static_cast<const T*>(start) : *out;
        *out =
            combine_run<picks_along<typename Kernel::source_type, V - 1, V>>(*kernel.reduction, total, values, j, end);
    }
}

/// Where two NaNs meet, loops may keep different ones. The number of threads may choose only among loops that agree, as
/// the fused loops of wide rows always do.
struct nan_agreement {
    /// No value is NaN.
    bool everywhere;
    /// Those that update single elements by their keys do.
    bool on_elements;
};

/// The typed parts of a scatter.
struct scatter_functions {
    void (*by_keys)(const void* reduction, const keyed_updates& updates);
    /// Null unless it moves rows. It takes `narrow_columns` columns.
    void (*columns_by_keys)(const void* reduction, const keyed_updates& updates);
    void (*by_runs)(const void* reduction, const run_updates& updates);
    /// Null if the reduction has no identity.
    const monoid_functions* monoid;
    /// Each fused loop is null if there is none. The test is of whether the strides fit those that there are.
    fit_test fits;
    void (*direct)(const void* kernel, const scatter_target& destination, const any_box& part);
    void (*listed)(const void* kernel, const update_list& list);
    loops_of_tiles<grouped_tile_loop> tiles;
    loops_of_tiles<grouped_tile_loop> tiles_in_order;
    /// Whether those for entries in order can run a kernel. Null if they can run any.
    fit_test fits_in_order;
    grouped_tile_loop joined_tile;
    void (*sorted)(const void* kernel, const sorted_groups& job);
    bool moves_rows;
    bool is_integral;
    /// It has a plan and tiles, and each entry is one row that it looks up.
    bool picks_planned_rows;
    /// Its listed loops, other than the joined tile, take pairs.
    bool lists_pairs;
    nan_agreement agree;
    /// The lanes that are combined at once, in a row of the destination.
    int64_t simd_width;
};

/// The `fit_test` of a scatter's source, and perhaps of its keys too.
template <variable_set Varying, bool WithKeys, class Kernel>
[[GATHERFUSE_COLD]] bool fits_scatter(const void* erased) {
    constexpr size_t inner = Kernel::counters - 1;
    const auto& kernel = *static_cast<const Kernel*>(erased);
    if constexpr (WithKeys)
        if (!is_dense<inner, Varying>(kernel.key)) return false;
    return is_dense<inner, Varying>(kernel.source);
}

template <class Kernel>
[[GATHERFUSE_COLD]] bool shares_lookup(const void* kernel) {
    auto trial = static_cast<const Kernel*>(kernel)->source;
    return share_lookup<Kernel::counters>(trial);
}

/// A plan's scatters get the loops that follow its groups, and no direct one. Others list `Pairs` if their index has
/// several dimensions.
template <class Kernel, bool Planned, bool Pairs>
inline constexpr scatter_functions scatter_functions_for = [] {
    using T = value_t<Kernel>;
    using Reduction = typename Kernel::reduction_type;
    using Source = typename Kernel::source_type;
    constexpr size_t inner = Kernel::counters - 1;
    constexpr bool fuses = (has_fused_loops<Source> || (selects<Reduction, T> && !needs_strips<Source>)) &&
                           !contains<Kernel>(has::strips_only | has::series);
    scatter_functions functions{};
    if constexpr (Kernel::moves_rows) {
        functions.by_keys = update_rows_by_keys<T, Reduction>;
        functions.columns_by_keys = update_columns_by_keys<T, Reduction>;
        functions.by_runs = update_rows_by_runs<T, Reduction>;
    } else {
        if constexpr (contains<typename Kernel::key_type>(has::windowed_index) && updates_windows<Reduction, T>)
            functions.by_keys = update_by_windows<T, Reduction>;
        else
            functions.by_keys = update_by_keys<1, T, Reduction>;
        if constexpr (Planned) functions.by_runs = update_by_runs<1, T, Reduction>;
    }
    if constexpr (has_identity<Reduction, T>) functions.monoid = &monoid_functions_for<T, Reduction>;
    functions.moves_rows = Kernel::moves_rows;
    functions.is_integral = std::integral<T>;
    functions.agree = {std::integral<T>, updates_in_order<Reduction, T>};
    functions.simd_width = combines_batches<Reduction, T> ? width<T> : 1;
    if constexpr (fuses && Kernel::moves_rows && combines_batches<Reduction, T> &&
                  !picks_along<Source, inner, inner + 1>) {
        constexpr list_kind lists = Planned ? list_kind::plan : Pairs ? list_kind::bucket_of_pairs : list_kind::bucket;
        functions.tiles = grouped_tiles<lists, Kernel>;
        if constexpr (inner >= 2) functions.joined_tile = scatter_joined_tile<Kernel, Planned>;
        if constexpr (Planned && inner == 1) {
            functions.tiles_in_order = tiles_in_order<Kernel>;
            functions.picks_planned_rows = contains<Source>(has::lookup);
            if constexpr (!std::is_void_v<shared_index_t<Source, Kernel::counters>>)
                functions.fits_in_order = shares_lookup<Kernel>;
        } else if constexpr (!Planned) {
            functions.listed = scatter_listed_rows<Kernel, Pairs>;
            functions.lists_pairs = Pairs;
            functions.direct = scatter_rows_directly<Kernel>;
        }
        functions.fits = fits_scatter<dense_row<Source, inner>, false, Kernel>;
    } else if constexpr (fuses && !Kernel::moves_rows && !Planned) {
        functions.direct = scatter_elements_directly<Kernel>;
        functions.fits = fits_scatter<unit_row<inner>, true, Kernel>;
    } else if constexpr (fuses && !Kernel::moves_rows) {
        functions.sorted = scatter_sorted_elements<Kernel>;
        functions.fits = fits_scatter<unit_row<inner>, false, Kernel>;
    }
    return functions;
}();

}  // namespace gf::inline GATHERFUSE_BUILD::detail
