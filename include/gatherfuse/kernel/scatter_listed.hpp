#pragma once

// The fused loops of a scatter that are told which entries to apply, and where. The runtime makes those lists, by
// destination or by owner, from the keys alone.

#include "gatherfuse/kernel/pick.hpp"
#include "gatherfuse/kernel/scatter_strips.hpp"
#include "gatherfuse/kernel/shared_lookup.hpp"
#include "gatherfuse/kernel/tiles.hpp"
#include "gatherfuse/kernel/walk.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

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

/// Where an index has several dimensions, an entry may be a *pair*. Its bits from this one on then count on from the
/// origin's second counter.
inline constexpr unsigned pair_shift = 32;

template <bool Pairs = false, size_t V>
GATHERFUSE_INLINE point<V> listed_point(point<V> origin, int64_t entry) {
    origin[0] = Pairs ? static_cast<std::uint32_t>(entry) : entry;
    if constexpr (Pairs) origin[1] += entry >> pair_shift;
    return origin;
}

/// The rows of an entry; and its indices and per-row values, which must arrive before those can be asked for.
inline constexpr prefetch_request listed_rows{.jumping = bit(0), .dense = true};
inline constexpr prefetch_request listed_addresses{.jumping = bit(0), .addresses = true};

/// For lists in which each entry is a run of its own.
template <class Kernel, bool Pairs>
void scatter_listed_rows(const void* erased, const update_list& erased_list) {
    using T = value_t<Kernel>;
    constexpr size_t V = Kernel::counters;
    auto source = static_cast<const Kernel*>(erased)->source;
    const update_list list = erased_list;
    const auto at = [&](int64_t i) GATHERFUSE_INLINE_LAMBDA {
        return listed_point<Pairs>(leading<V>(list.origin), list.entries[i]);
    };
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
            update_row<typename Kernel::row_reduction>(reinterpret_cast<T*>(list.runs[i].place + list.offset),
                                                       read_row<V - 1>(source, at(i), list.columns), list.columns);
    }
}

/// One tile of some of a list's `runs`.
struct listed_tile {
    interval runs;
    interval columns;
    /// The bytes from a run's place to the first of these columns.
    int64_t offset;
    /// The entries before this one prefetch a later one's rows and, unless they are in order, a still later one's
    /// indices.
    int64_t prefetched_until;
};

/// Where a tile of one run lies, and what it starts from.
template <class T>
struct tile_of_run {
    T* out;
    /// Null for the values at `out`.
    const T* start;
    int64_t end;

    /// For run `r`, whose entries begin at `first`.
    GATHERFUSE_INLINE tile_of_run(const update_list& list, const listed_tile& tile, int64_t r, int64_t first)
        : out(reinterpret_cast<T*>(list.runs[r].place + tile.offset)),
          start(static_cast<const T*>(r < list.first_whole       ? nullptr
                                      : list.runs[r].end > first ? list.start_if_reached
                                                                 : list.start)),
          end(list.runs[r].end) {}
};

/// Asks for the same tile of a run that comes after run `r`.
GATHERFUSE_INLINE void prefetch_later_place(const update_list& list, const listed_tile& tile, int64_t r,
                                            int64_t bytes) {
    if (list.prefetches_places)
        prefetch_bytes(list.runs[std::min(r + tuning::runs_ahead, list.run_count - 1)].place + tile.offset, bytes);
}

/// Whether a tile's results are to have the NaNs of the `row_reduction`. With a plan, no other loop may stand in for
/// it.
template <class Kernel, bool Planned>
concept settles_nans = !Planned && mixes_nans<typename Kernel::reduction_type, typename Kernel::source_type>;

/// Where a tile's list comes from.
enum class list_kind : std::uint8_t {
    bucket,
    bucket_of_pairs,
    /// A plan comes to every place in turn, so the hardware follows those, unless they are panels of wider rows.
    plan,
    /// Its entries also count up from the origin's.
    plan_in_order
};

/// For lists that are sorted by key. Each place's tile is finished in registers before the next is touched.
/// Even while it waits on memory, its speed follows its count of instructions. So entries that are in order have loops
/// of their own, which step through the indices. Those also take it that their gathers share one index, and
/// that the indices have been prefetched.
template <tile_kind Kind, list_kind List, class Kernel>
[[GATHERFUSE_LEAN]] void scatter_grouped_tile(const void* erased, const update_list& list, const listed_tile& given) {
    using T = value_t<Kernel>;
    constexpr size_t V = Kernel::counters;
    auto source = static_cast<const Kernel*>(erased)->source;
    if constexpr (List == list_kind::plan_in_order) share_lookup<V>(source);
    constexpr bool has_pairs = List == list_kind::bucket_of_pairs;
    constexpr bool has_buckets = List == list_kind::bucket || has_pairs;
    listed_tile tile = given;
    point<V> origin = leading<V>(list.origin);
    const int64_t* const entries = list.entries;
    const int64_t distance = list.distance;
    const auto at = [&](int64_t i) GATHERFUSE_INLINE_LAMBDA {
        return listed_point<has_pairs>(origin, List == list_kind::plan_in_order ? origin[0] + i : entries[i]);
    };
    using totals = held_tile<Kind, typename Kernel::reduction_type, T>;
    constexpr int64_t most_bytes = batches_of(Kind) * int64_t{sizeof(batch<T>)};
    const int64_t columns = tile.columns.size();
    const interval loaded = totals::loaded(columns);
    for (int64_t r = tile.runs.begin, i = r > 0 ? list.runs[r - 1].end : 0; r < tile.runs.end; ++r) {
        const tile_of_run<T> run(list, tile, r, i);
        if constexpr (has_buckets)
            prefetch_later_place(list, tile, r, columns * int64_t{sizeof(T)});
        else if constexpr (most_bytes >= tuning::row_panel_bytes)
            prefetch_tile<most_bytes>(run.out, columns * int64_t{sizeof(T)});
        totals held(run.out, run.start, columns);
#pragma GCC unroll 1
        for (; i < run.end; ++i) {
            if (i < tile.prefetched_until) [[likely]] {
                if constexpr (List != list_kind::plan_in_order)
                    source.template prefetch<V - 1, listed_addresses>(at(i + 2 * distance), loaded);
                source.template prefetch<V - 1, totals::rows_along(0)>(at(i + distance), loaded);
            }
            held.combine(read_row<V - 1>(source, at(i), loaded));
        }
        if constexpr (settles_nans<Kernel, !has_buckets>) held.settle_nans();
        held.store(run.out);
    }
}

/// For entries that have several short rows, as attention heads do, which lie side by side in the destination. Its tile
/// spans the rows of a few planes, each a whole number of batches, so that an entry is looked up once for all of them.
/// The tile's `columns` count on from one plane into the next.
template <class Kernel, bool Planned>
[[GATHERFUSE_APART]] void scatter_joined_tile(const void* erased, const update_list& list, const listed_tile& given) {
    using T = value_t<Kernel>;
    constexpr size_t V = Kernel::counters;
    auto source = static_cast<const Kernel*>(erased)->source;
    settle_indices<V - 2>(source);
    const listed_tile tile = given;
    const int64_t* const entries = list.entries;
    const int64_t distance = list.distance;
    const int64_t columns = tile.columns.size();
    const int64_t batches = columns / width<T>;
    const interval row = list.columns;
    point<V> origin = leading<V>(list.origin);
    origin[V - 2] += tile.columns.begin / row.end;
    std::array<int64_t, most_batches> plane_of{origin[V - 2]};
    std::array<int64_t, most_batches> column_of{0};
    for (size_t b = 1; b < most_batches; ++b, keep_scalar()) {
        const bool ends_row = column_of[b - 1] + width<T> == row.end;
        plane_of[b] = plane_of[b - 1] + (ends_row ? 1 : 0);
        column_of[b] = ends_row ? 0 : column_of[b - 1] + width<T>;
    }
    for (int64_t r = tile.runs.begin, i = r > 0 ? list.runs[r - 1].end : 0; r < tile.runs.end; ++r) {
        const tile_of_run<T> run(list, tile, r, i);
        prefetch_later_place(list, tile, r, columns * int64_t{sizeof(T)});
        batch<T> held[most_batches];  // NOLINT(*-avoid-c-arrays)
#pragma GCC unroll 8
        for (int64_t b = 0; b < most_batches; ++b)
            held[b] = run.start != nullptr ? batch<T>(*run.start)
                      : b < batches        ? load_at(run.out, b * width<T>)
                                           : batch<T>(T{});
#pragma GCC unroll 1
        for (; i < run.end; ++i) {
            if (i < tile.prefetched_until) [[likely]] {
                source.template prefetch<V - 1, listed_addresses>(listed_point(origin, entries[i + 2 * distance]), row);
                source.template prefetch<V - 1, listed_rows>(listed_point(origin, entries[i + distance]), {0, columns});
            }
            point<V> at = listed_point(origin, entries[i]);
#pragma GCC unroll 8
            for (int64_t b = 0; b < most_batches; ++b) {
                if (b == batches) break;
                at[V - 2] = plane_of.data()[b];
                held[b] = combine_whole_batches<typename Kernel::reduction_type>(
                    held[b], load_batch<T>(read_row<V - 1>(source, at, row), column_of.data()[b]));
            }
        }
#pragma GCC unroll 8
        for (int64_t b = 0; b < most_batches; ++b) {
            if (b == batches) break;
            if constexpr (settles_nans<Kernel, Planned>) held[b] = settled_nans(held[b]);
            held[b].store_unaligned(run.out + b * width<T>);
        }
    }
}

using grouped_tile_loop = void (*)(const void* kernel, const update_list& list, const listed_tile& tile);

/// Each loop costs compile time. An unsorted plan waits on memory, so there `more_batches` serves for a full tile too.
template <list_kind List, class Kernel,
          tile_kind Full = List == list_kind::plan ? tile_kind::more_batches : tile_kind::full>
inline constexpr loops_of_tiles<grouped_tile_loop> grouped_tiles{
    scatter_grouped_tile<tile_kind::partial, List, Kernel>, scatter_grouped_tile<tile_kind::two_batches, List, Kernel>,
    scatter_grouped_tile<tile_kind::more_batches, List, Kernel>, scatter_grouped_tile<Full, List, Kernel>};

/// Null where the entries are to be listed after all. Narrow tiles gain much from order only if they pick their rows.
template <class Kernel>
inline constexpr loops_of_tiles<grouped_tile_loop> tiles_in_order = [] {
    constexpr list_kind list = list_kind::plan_in_order;
    using loops = loops_of_tiles<grouped_tile_loop>;
    if constexpr (contains<typename Kernel::source_type>(has::lookup))
        return grouped_tiles<list, Kernel>;
    else
        return loops{nullptr, nullptr, nullptr, scatter_grouped_tile<tile_kind::full, list, Kernel>};
}();

}  // namespace gf::inline GATHERFUSE_BUILD::detail
