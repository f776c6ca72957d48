#pragma once

// The fused loops of a scatter. A *direct* loop works out each key and applies its update at once. A *listed* loop is
// told which entries to apply, and where: the runtime makes those lists, by destination or by owner, from the keys
// alone.

#include "gatherfuse/kernel/pick.hpp"
#include "gatherfuse/kernel/scatter_strips.hpp"
#include "gatherfuse/kernel/shared_lookup.hpp"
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
            update_row<typename Kernel::reduction_type>(out.row(at) + key * key_stride + run.begin,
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
#pragma GCC unroll 4
                for (int64_t turn = 0; turn < turns; ++turn) put(j + turn);
        }
        for_each_scalar({j, run.end}, put);
    });
}

/// What a listed loop is to do. Its kernel has the entries as its first counter.
struct update_list {
    /// Values of the entry counter. After the `count` to apply come some that are only prefetched, up to `listed`. Null
    /// if they count up from the `origin`'s.
    const int64_t* entries;
    int64_t count;
    int64_t listed;
    const update_run* runs;
    int64_t run_count;
    /// The values of the other counters.
    any_extents origin;
    /// The columns of each row; the bytes from a run's place to the first of them; and the elements between two.
    interval columns;
    int64_t offset;
    int64_t step;
    bool prefetches_source;
    bool prefetches_places;
    /// How many entries ahead.
    int64_t distance;
    /// Each entry is a run of its own.
    bool is_unsorted = false;
    /// For tiles: what each run from number `first_whole` on starts from, and what those with entries do. Null for the
    /// values in its place.
    int64_t first_whole = 0;
    const void* start = nullptr;
    const void* start_if_reached = nullptr;
};

template <size_t V>
GATHERFUSE_INLINE point<V> listed_point(point<V> origin, int64_t entry) {
    origin[0] = entry;
    return origin;
}

/// The rows of an entry; and its indices and per-row values, which must arrive before those can be asked for.
inline constexpr prefetch_request listed_rows{.jumping = bit(0), .dense = true};
inline constexpr prefetch_request listed_addresses{.jumping = bit(0), .addresses = true};

/// For lists in which each entry is a run of its own.
template <class Kernel>
void scatter_listed_rows(const void* erased, const update_list& erased_list) {
    using T = value_t<Kernel>;
    constexpr size_t V = Kernel::counters;
    auto source = static_cast<const Kernel*>(erased)->source;
    const update_list list = erased_list;
    const auto at = [&](int64_t i)
                        GATHERFUSE_INLINE_LAMBDA { return listed_point(leading<V>(list.origin), list.entries[i]); };
    // The first turns only prefetch.
    const int64_t lead = list.prefetches_source || list.prefetches_places ? std::min(list.distance, list.count) : 0;
    for (int64_t ahead = 0, i = -lead; i < list.count; ++ahead, ++i) {
        if (list.prefetches_source && ahead < list.count) {
            if (const int64_t later = ahead + 2 * list.distance; later < list.listed)
                source.template prefetch<V - 1, listed_addresses>(at(later), list.columns);
            source.template prefetch<V - 1, listed_rows>(at(ahead), list.columns);
        }
        if (list.prefetches_places && ahead < list.count)
            prefetch_row(list.runs[ahead].place + list.offset, list.columns.size() * int64_t{sizeof(T)});
        if (i >= 0)
            update_row<typename Kernel::reduction_type>(reinterpret_cast<T*>(list.runs[i].place + list.offset),
                                                        read_row<V - 1>(source, at(i), list.columns), list.columns);
    }
}

/// One tile of some of a list's `runs`.
struct listed_tile {
    interval runs;
    interval columns;
    /// The bytes from a run's place to the first of these columns.
    int64_t offset;
    /// The entries before this one prefetch a later one's rows, and a still later one's indices.
    int64_t prefetched_until;
    /// How many columns they ask for, unless the tile is full, and so asks for its own.
    int64_t prefetched_columns;
};

/// For lists that are sorted by key. Each place's tile is finished in registers before the next is touched.
/// Even while it waits on memory, its speed follows its count of instructions. So a full tile of entries that are
/// `InOrder` has a loop of its own, which steps through the indices. If its gathers may have one index, a loop that
/// `Shares` it is tried first.
template <tile_kind Kind, bool InOrder, class Kernel, bool Shares = false>
[[GATHERFUSE_APART]] void scatter_grouped_tile(const void* erased, const update_list& list, const listed_tile& given) {
    using T = value_t<Kernel>;
    constexpr size_t V = Kernel::counters;
    auto source = static_cast<const Kernel*>(erased)->source;
    if constexpr (Shares) {
        auto trial = source;
        if (!share_lookup<V>(trial)) return scatter_grouped_tile<Kind, InOrder, Kernel>(erased, list, given);
        share_lookup<V>(source);
    }
    listed_tile tile = given;
    point<V> origin = leading<V>(list.origin);
    const int64_t* const entries = list.entries;
    const int64_t distance = list.distance;
    const auto at = [&](int64_t i)
                        GATHERFUSE_INLINE_LAMBDA { return listed_point(origin, InOrder ? origin[0] + i : entries[i]); };
    using totals = held_tile<Kind, typename Kernel::reduction_type, T>;
    const int64_t loaded = totals::loaded(tile.columns.size());
    const int64_t wanted = Kind == tile_kind::rest ? tile.prefetched_columns : loaded;
    for (int64_t r = tile.runs.begin, i = r > 0 ? list.runs[r - 1].end : 0; r < tile.runs.end; ++r) {
        const update_run run = list.runs[r];
        const void* const start = r < list.first_whole ? nullptr : run.end > i ? list.start_if_reached : list.start;
        T* const out = reinterpret_cast<T*>(run.place + tile.offset);
        if (!InOrder && list.prefetches_places)
            prefetch_row(list.runs[std::min(r + tuning::runs_ahead, list.run_count - 1)].place + tile.offset,
                         loaded * int64_t{sizeof(T)});
        totals held(out, static_cast<const T*>(start), tile.columns.size());
#pragma GCC unroll 1
        for (int64_t first = tile.columns.begin; i < run.end; ++i) {
            hide_value(first);
            if (i < tile.prefetched_until) [[likely]] {
                source.template prefetch<V - 1, listed_addresses>(at(i + 2 * distance), {first, first + loaded});
                source.template prefetch<V - 1, listed_rows>(at(i + distance), {first, first + wanted});
            }
            held.combine(read_row<V - 1>(source, at(i), {first, first + loaded}), first);
        }
        held.store(out);
    }
}

using grouped_tile_loop = void (*)(const void* kernel, const update_list& list, const listed_tile& tile);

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
        T total = start != nullptr ? *static_cast<const T*>(start) : *out;
#pragma GCC unroll 1
        for (; j < end; ++j, keep_scalar()) total = combine(*kernel.reduction, total, values.template at<true>(j));
        *out = total;
    }
}

/// The typed parts of a scatter.
struct scatter_functions {
    void (*by_keys)(const void* reduction, const keyed_updates& updates);
    /// Null unless it moves rows. It takes a multiple of `narrow_columns`.
    void (*columns_by_keys)(const void* reduction, const keyed_updates& updates);
    void (*by_runs)(const void* reduction, const run_updates& updates);
    /// Null if the reduction has no identity.
    const monoid_functions* monoid;
    /// Each fused loop is null if there is none. The test is of whether the strides fit those that there are.
    fit_test fits;
    void (*direct)(const void* kernel, const scatter_target& destination, const any_box& part);
    void (*listed)(const void* kernel, const update_list& list);
    grouped_tile_loop full_tile;
    grouped_tile_loop full_tile_in_order;
    grouped_tile_loop rest_tile;
    void (*sorted)(const void* kernel, const sorted_groups& job);
    bool moves_rows;
    /// No value is NaN, whose sign may differ from one loop to another.
    bool is_integral;
    /// In whole batches, the tiles and the listed loop keep the same NaNs.
    bool lists_agree;
    /// The lanes that are combined at once, in a row of the destination.
    int64_t simd_width;
};

/// A plan's scatters get the loops that follow its groups, and no direct one.
template <class Kernel, bool Planned>
inline constexpr scatter_functions scatter_functions_for = [] {
    using T = value_t<Kernel>;
    using Reduction = typename Kernel::reduction_type;
    using Source = typename Kernel::source_type;
    constexpr size_t inner = Kernel::counters - 1;
    constexpr bool fuses = has_fused_loops<Source> && !contains<Kernel>(has::strips_only | has::series);
    scatter_functions functions{};
    if constexpr (Kernel::moves_rows) {
        functions.by_keys = update_rows_by_keys<T, Reduction>;
        functions.columns_by_keys = update_columns_by_keys<T, Reduction>;
        functions.by_runs = update_rows_by_runs<T, Reduction>;
    } else {
        functions.by_keys = update_by_keys<1, T, Reduction>;
        if constexpr (Planned) functions.by_runs = update_by_runs<1, T, Reduction>;
    }
    if constexpr (has_identity<Reduction, T>) functions.monoid = &monoid_functions_for<T, Reduction>;
    functions.moves_rows = Kernel::moves_rows;
    functions.is_integral = std::integral<T>;
    functions.lists_agree = std::integral<T> || (combines_in_order<Reduction, T> && !contains<Source>(has::arithmetic));
    functions.simd_width = combines_batches<Reduction, T> ? width<T> : 1;
    if constexpr (fuses && Kernel::moves_rows && combines_batches<Reduction, T> &&
                  !picks_along<Source, inner, inner + 1>) {
        functions.full_tile = scatter_grouped_tile<tile_kind::full, false, Kernel>;
        functions.rest_tile = scatter_grouped_tile<tile_kind::rest, false, Kernel>;
        if constexpr (Planned) {
            functions.full_tile_in_order =
                scatter_grouped_tile<tile_kind::full, true, Kernel,
                                     !std::is_void_v<shared_index_t<Source, Kernel::counters>>>;
        } else {
            functions.listed = scatter_listed_rows<Kernel>;
            functions.direct = scatter_rows_directly<Kernel>;
        }
        functions.fits = [](const void* kernel) {
            return is_dense<inner, dense_row<Source, inner>>(static_cast<const Kernel*>(kernel)->source);
        };
    } else if constexpr (fuses && !Kernel::moves_rows && !Planned) {
        functions.direct = scatter_elements_directly<Kernel>;
        functions.fits = [](const void* erased) {
            const auto& kernel = *static_cast<const Kernel*>(erased);
            return is_dense<inner, unit_row<inner>>(kernel.key) && is_dense<inner, unit_row<inner>>(kernel.source);
        };
    } else if constexpr (fuses && !Kernel::moves_rows) {
        functions.sorted = scatter_sorted_elements<Kernel>;
        functions.fits = [](const void* kernel) {
            return is_dense<inner, unit_row<inner>>(static_cast<const Kernel*>(kernel)->source);
        };
    }
    return functions;
}();

}  // namespace gf::inline GATHERFUSE_BUILD::detail
