#pragma once

// The typed parts of a scatter. A *direct* loop works out each key and applies its update at once. A *listed* loop is
// told which entries to apply, and where: the runtime makes those lists, by destination or by owner, from the keys
// alone.

#include "gatherfuse/kernel/pick.hpp"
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
    /// One key serves a whole row.
    static constexpr bool moves_rows = !depends_on<Key>(bit(V - 1));

    /// First, so that the loops over keys alone can take the whole kernel's address.
    Key key;
    Source source;
    const Reduction* reduction;

    void survey(surveyor& found, const reached& through) {
        key.survey(found, through);
        source.survey(found, through);
    }
};

/// The destination of a scatter, of whose `keys` positions a task writes those that it owns.
struct scatter_target {
    any_target out;
    int64_t key_stride;
    interval owned;
    bool prefetches;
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
    const interval owned = destination.owned;
    const bool prefetches = destination.prefetches;
    for_each_row(part, [&](const point<V>& at, interval run) GATHERFUSE_INLINE_LAMBDA {
        if constexpr (!contains<typename Kernel::key_type>(has::observable))
            if (prefetches)
                look_ahead(at, part, [&](const point<V>& ahead) GATHERFUSE_INLINE_LAMBDA {
                    const int64_t key = kernel.key.value(ahead);
                    if (!owned.holds(key)) return;
                    prefetch_row(out.row(ahead) + key * key_stride + run.begin, run.size() * int64_t{sizeof(T)});
                    kernel.source.template prefetch<V - 1, prefetch_request{}>(ahead, run);
                });
        const int64_t key = kernel.key.value(at);
        if (owned.holds(key))
            update_row<tail_for<Kernel, true>>(*kernel.reduction, out.row(at) + key * key_stride + run.begin, 1,
                                               read<V - 1, unit_row<V - 1>>(kernel.source, at, run), run, true);
    });
}

/// For a task that owns every key.
template <class Kernel>
[[gnu::noinline]] void scatter_elements_directly(const void* erased, const scatter_target& destination,
                                                 const any_box& erased_part) {
    using T = value_t<Kernel>;
    constexpr size_t V = Kernel::counters;
    constexpr bool drops = decltype(Kernel::key_type::bounds)::drops;
    // A costly source is computed a batch at a time. Otherwise the loop is only unrolled.
    constexpr bool by_batch = simd_element<T> && contains<typename Kernel::source_type>(has::costly) && !drops;
    constexpr int64_t count = by_batch ? width<T> : 4;
    Kernel kernel = *static_cast<const Kernel*>(erased);
    target<T, V> rows(destination.out);
    const box<V> part = leading<V>(erased_part);
    const int64_t key_stride = destination.key_stride;
    const bool adjacent =
        is_dense<V - 1>(kernel.key) && is_dense<V - 1>(kernel.source) && rows.step() == 0 && key_stride == 1;
    for_each_row(part, [&](const point<V>& at, interval run) GATHERFUSE_INLINE_LAMBDA {
        auto keys = read<V - 1>(kernel.key, at, run);
        auto values = read<V - 1>(kernel.source, at, run);
        T* const out = rows.row(at);
        const auto put = [&](int64_t key, int64_t offset, const auto& value) GATHERFUSE_INLINE_LAMBDA {
            if (!drops || key >= 0) out[offset] = combine(*kernel.reduction, out[offset], value());
        };
        int64_t j = run.begin;
        if (adjacent && run.size() >= count) {
            row_sweep sweep(destination.sweep, at, part);
            for (const int64_t piece = destination.sweep.bytes == 0 ? run.size() : tuning::sweep_piece;
                 j + count <= run.end;) {
                sweep.step();
                for (const int64_t stop = std::min(run.end, j + piece); j + count <= stop; j += count) {
                    [[maybe_unused]] lanes<T> computed;
                    if constexpr (by_batch) computed = lanes_of(load_batch<T>(values, j));
                    unrolled<count>([&](size_t lane) GATHERFUSE_INLINE_LAMBDA {
                        const int64_t key = keys.template at<true>(j + static_cast<int64_t>(lane));
                        put(key, key, [&]() GATHERFUSE_INLINE_LAMBDA {
                            if constexpr (by_batch)
                                return computed[lane];
                            else
                                return values.template at<true>(j + static_cast<int64_t>(lane));
                        });
                    });
                }
            }
        }
        for_each_scalar<T, 0>({j, run.end}, [&](int64_t k) GATHERFUSE_INLINE_LAMBDA {
            const int64_t key = keys.template at<false>(k);
            put(key, k * rows.step() + key * key_stride,
                [&]() GATHERFUSE_INLINE_LAMBDA { return values.template at<false>(k); });
        });
    });
}

/// Writes the keys of a `run` of the entry counter, `Entry`.
template <size_t Entry, size_t V, class Key>
void list_keys(const void* erased, const any_extents& at, interval run, int64_t* __restrict keys) {
    auto row = read<Entry>(*static_cast<const Key*>(erased), leading<V>(at), run);
    for (int64_t j = run.begin; j < run.end; ++j) keys[j - run.begin] = row.template at<false>(j);
}

/// Listed entries, up to `end`, that all go to one place.
struct update_run {
    std::byte* place;
    int64_t end;
};

/// What a listed loop is to do.
struct update_list {
    /// Values of the entry counter. After the `count` to apply come some that are only prefetched, up to `listed`.
    const int64_t* entries;
    int64_t count;
    int64_t listed;
    const update_run* runs;
    int64_t run_count;
    /// The other counters.
    any_extents origin;
    /// If entries are numbered across several counters, in row-major order: their extents, and 1 for the others.
    const any_extents* entry_extents;
    /// For rows: their columns, the destination's step between them, and whether they may be moved in batches.
    interval columns;
    int64_t step;
    bool dense;
    bool prefetches_source;
    bool prefetches_places;
};

template <size_t V>
[[gnu::noinline]] point<V> spread_entry(const update_list& list, int64_t entry) {
    point<V> at = unravel(entry, leading<V>(*list.entry_extents));
    unrolled<V>([&](size_t v) { at[v] += list.origin[v]; });
    return at;
}

template <size_t Entry, size_t V>
GATHERFUSE_INLINE point<V> point_of(const update_list& list, point<V> at, int64_t position) {
    if constexpr (Entry > 0)
        if (list.entry_extents != nullptr) [[unlikely]]
            return spread_entry<V>(list, list.entries[position]);
    at[Entry] = list.entries[position];
    return at;
}

/// Each place's row is finished in registers before the next is touched.
template <class Kernel>
void scatter_listed_rows(const void* erased, const update_list& erased_list) {
    using T = value_t<Kernel>;
    constexpr size_t V = Kernel::counters;
    constexpr int64_t distance = tuning::prefetch_distance;
    const auto& kernel = *static_cast<const Kernel*>(erased);
    auto source = kernel.source;
    const update_list list = erased_list;
    const point<V> origin = leading<V>(list.origin);
    const int64_t ahead = list.prefetches_source ? distance : 0;
    std::array<reader_t<V - 1, decltype(source), V>, tuning::listed_entries + distance> storage;
    auto* const rows = storage.data();
    const int64_t readable = std::min(list.listed, list.count + ahead);
    for (int64_t i = 0; i < readable; ++i) {
        if (ahead != 0 && i + 3 * distance < list.listed)
            source.template prefetch<V - 1, prefetch_request{bit(V - 2), 0, true}>(
                point_of<V - 2>(list, origin, i + 3 * distance), list.columns);
        list_row<V - 1>(rows + i, source, point_of<V - 2>(list, origin, i), list.columns);
    }
    std::fill(rows + readable, rows + list.count + ahead, rows[0]);
    for (int64_t r = 0, first = 0; r < list.run_count; first = list.runs[r++].end) {
        if (list.prefetches_places && r + distance < list.run_count)
            prefetch_row(list.runs[r + distance].place,
                         (list.step == 1 ? list.columns.size() : 1) * int64_t{sizeof(T)});
        accumulate_rows<decltype(source)>(*kernel.reduction, reinterpret_cast<T*>(list.runs[r].place), list.step,
                                          list.columns, list.dense, rows + first, list.runs[r].end - first, ahead);
    }
}

/// Each place's total is finished in a register.
template <class Kernel>
void scatter_listed_elements(const void* erased, const update_list& erased_list) {
    using T = value_t<Kernel>;
    constexpr size_t V = Kernel::counters;
    constexpr int64_t distance = tuning::prefetch_distance;
    Kernel kernel = *static_cast<const Kernel*>(erased);
    const update_list list = erased_list;
    const point<V> origin = leading<V>(list.origin);
    const int64_t last_source = list.prefetches_source ? list.listed - 3 * distance : 0;
    for (int64_t r = 0, i = 0; r < list.run_count; ++r) {
        T* const place = reinterpret_cast<T*>(list.runs[r].place);
        T total = *place;
        const int64_t end = list.runs[r].end;
        do {
            keep_scalar<T>();
            if (i < last_source) {
                kernel.source.template prefetch<no_variable, prefetch_request{bit(V - 1), 0, true}>(
                    point_of<V - 1>(list, origin, i + 3 * distance), {0, 1});
                if constexpr (contains<typename Kernel::source_type>(has::lookup))
                    kernel.source.template prefetch<no_variable, prefetch_request{bit(V - 1)}>(
                        point_of<V - 1>(list, origin, i + distance), {0, 1});
            }
            total = combine(*kernel.reduction, total, kernel.source.value(point_of<V - 1>(list, origin, i)));
        } while (++i < end);
        *place = total;
    }
}

/// Single elements for a destination far larger than the cache: `count` of them from `first` on in the row `at`, or
/// those at some `positions` after `first`. Key `i` is for the `i`th of them.
struct distant_updates {
    const any_extents& at;
    int64_t first;
    int64_t count;
    const std::uint16_t* positions;
    const int64_t* keys;
    std::byte* out;
    int64_t key_stride;
};

/// Every such update is made by this one loop, so that even a NaN's sign does not depend on how the keys were shared
/// out.
template <class T, class Reduction>
[[gnu::noinline]] void update_distant(const Reduction& reduction, const distant_updates& updates, const T* values) {
    constexpr int64_t distance = tuning::element_prefetch_distance;
    T* const out = reinterpret_cast<T*>(updates.out);
    const int64_t* const keys = updates.keys;
    const int64_t count = updates.count;
    const int64_t stride = updates.key_stride;
    for (int64_t i = 0; i < count; ++i) {
        keep_scalar<T>();
        if (i + distance < count) prefetch_line(out + keys[i + distance] * stride);
        out[keys[i] * stride] = combine(reduction, out[keys[i] * stride], values[i]);
    }
}

template <class Kernel>
void scatter_distant_elements(const void* erased, const distant_updates& updates) {
    constexpr size_t V = Kernel::counters;
    const auto& kernel = *static_cast<const Kernel*>(erased);
    auto row = read<V - 1>(kernel.source, leading<V>(updates.at), {});
    // Values that lie side by side in memory need no list.
    if constexpr (requires { row.data; })
        if (updates.positions == nullptr && row.offset.step == 1)
            return update_distant(*kernel.reduction, updates, row.data + updates.first);
    std::array<value_t<Kernel>, tuning::listed_keys> storage;
    auto* const values = storage.data();
    const int64_t first = updates.first;
    const std::uint16_t* const positions = updates.positions;
    for_each_scalar<value_t<Kernel>, 0>({0, updates.count}, [&](int64_t i) GATHERFUSE_INLINE_LAMBDA {
        values[i] = row.template at<false>(first + (positions != nullptr ? positions[i] : i));
    });
    update_distant(*kernel.reduction, updates, values);
}

/// What is done with a reduction that has an identity, whatever its values were made from.
struct monoid_functions {
    /// Sets `count` elements, `step` apart, to the identity.
    void (*clear)(void* out, int64_t step, int64_t count);
    /// Combines adjacent values into them.
    void (*merge)(void* out, int64_t step, const void* values, int64_t count);
    /// Updates may be reordered freely, as those of a sum may.
    bool commutes;
};

template <class T, class Reduction>
inline constexpr monoid_functions monoid_functions_for{
    [](void* out, int64_t step, int64_t count) {
        for (int64_t j = 0; j < count; ++j) static_cast<T*>(out)[j * step] = Reduction::template identity<T>;
    },
    [](void* out, int64_t step, const void* values, int64_t count) {
        update_row(Reduction{}, static_cast<T*>(out), step, array_reader<T>{static_cast<const T*>(values)}, {0, count},
                   step == 1);
    },
    std::derived_from<Reduction, builtin_reduction>};

struct scatter_functions {
    row_facts (*facts)(const void* kernel);
    void (*keys)(const void* kernel, const any_extents& at, interval run, int64_t* keys);
    /// Null for a plan, whose scatters are nearly always listed.
    void (*direct)(const void* kernel, const scatter_target& destination, const any_box& part);
    /// Rows have this. Elements have it through a plan, and otherwise the next.
    void (*listed)(const void* kernel, const update_list& list);
    void (*distant)(const void* kernel, const distant_updates& updates);
    /// Null if the reduction has no identity.
    const monoid_functions* monoid;
    bool moves_rows;
    int64_t simd_width;
};

template <class Kernel, bool Planned>
inline constexpr scatter_functions scatter_functions_for = [] {
    using T = value_t<Kernel>;
    using Reduction = typename Kernel::reduction_type;
    using Source = typename Kernel::source_type;
    constexpr size_t V = Kernel::counters;
    scatter_functions functions{};
    functions.facts = [](const void* kernel) {
        return facts_of<V - 1, Source>(&static_cast<const Kernel*>(kernel)->source);
    };
    functions.keys = list_keys<V - (Kernel::moves_rows ? 2 : 1), V, typename Kernel::key_type>;
    functions.moves_rows = Kernel::moves_rows;
    functions.simd_width =
        Kernel::moves_rows && combines_batches<Reduction, T> ? simd_width_of<T, V - 1, Source, V> : 1;
    if constexpr (has_identity<Reduction, T>) functions.monoid = &monoid_functions_for<T, Reduction>;
    if constexpr (Kernel::moves_rows) {
        functions.listed = scatter_listed_rows<Kernel>;
        if constexpr (!Planned) functions.direct = scatter_rows_directly<Kernel>;
    } else if constexpr (Planned) {
        functions.listed = scatter_listed_elements<Kernel>;
    } else {
        functions.direct = scatter_elements_directly<Kernel>;
        functions.distant = scatter_distant_elements<Kernel>;
    }
    return functions;
}();

}  // namespace gf::inline GATHERFUSE_BUILD::detail
