#pragma once

// Combining a strip of values into a scatter's destination. These depend only on the element type and the reduction.

#include "gatherfuse/core/combiners.hpp"
#include "gatherfuse/kernel/rows.hpp"
#include "gatherfuse/kernel/strip_functions.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// `count` rows of `columns` adjacent values, each for the place that its key names. Steps are in bytes.
struct keyed_updates {
    std::byte* out;
    int64_t out_step;
    const int64_t* keys;
    /// In keys.
    int64_t key_step;
    int64_t key_bytes;
    const std::byte* values;
    int64_t value_step;
    int64_t count;
    int64_t columns;
    /// Other keys are left out.
    interval owned;
    bool prefetches;
    /// The elements between two columns of a place.
    int64_t step = 1;
    /// Every key is owned, and its place is likely to be cached.
    bool is_plain = false;
    /// Another number of threads may hand over the same updates in other pieces.
    bool may_be_shared = true;
    /// The bytes from each key, and from each row of values, to something that the next strip will read.
    int64_t key_lead = 0;
    int64_t value_lead = 0;

    /// Whether the keys are adjacent, and so are rows of that many bytes, and a place depends on its key alone.
    [[nodiscard]] bool are_adjacent(int64_t row_bytes) const {
        return out_step == 0 && key_step == 1 && value_step == row_bytes;
    }
};

/// Listed entries, up to `end`, that all go to one place.
struct update_run {
    std::byte* place;
    int64_t end;
};

/// Rows of `columns` adjacent values, for the listed `entries`, which start in the first of the `runs`.
struct run_updates {
    const update_run* runs;
    interval entries;
    const std::byte* values;
    int64_t columns;
    /// The bytes from a run's place to the first of these columns, and the elements between two of them.
    int64_t offset;
    int64_t step;
};

/// Narrow rows are combined this many columns at a time, which compilers make one short vector.
inline constexpr int64_t narrow_columns = 4;

/// Compilers would make a branch of each comparison in an extreme, and put the operands of a sum in either order.
template <class Reduction, class T>
concept combines_by_pieces = simd_float<T> && combines_in_order<Reduction, T> && !std::same_as<Reduction, overwrite>;

/// Combines the rows `values`, which are `stride` apart, into `Columns` elements that are `step` apart.
template <size_t Columns, class T, class Reduction>
GATHERFUSE_INLINE void combine_columns(const Reduction& reduction, T* out, int64_t step, const T* values, int64_t rows,
                                       int64_t stride) {
    if constexpr (combines_by_pieces<Reduction, T>) {
        constexpr size_t piece = std::min(std::bit_floor(Columns), batch<T>::size);
        if (Columns == 1 || step == 1) {
            batch<T> held = load_piece<piece>(out);
            for (int64_t row = 0; row < rows; ++row)
                held = combine_whole_batches<Reduction>(held, load_piece<piece>(values + row * stride));
            store_piece<piece>(out, held);
            if constexpr (Columns > piece)
                combine_columns<Columns - piece>(reduction, out + piece, 1, values + piece, rows, stride);
            return;
        }
    }
    std::array<T, Columns> held;
#pragma GCC unroll 8
    for (size_t c = 0; c < Columns; ++c) held[c] = out[static_cast<int64_t>(c) * step];
    do {
        keep_scalar();
#pragma GCC unroll 8
        for (size_t c = 0; c < Columns; ++c) held[c] = combine(reduction, held[c], values[c]);
        values += stride;
    } while (--rows > 0);
#pragma GCC unroll 8
    for (size_t c = 0; c < Columns; ++c) out[static_cast<int64_t>(c) * step] = held[c];
}

/// Elements so small that they have no batches, under a reduction that compilers can vectorise.
template <class Reduction, class T>
concept combines_small_elements =
    sizeof(T) <= 2 &&
    (std::same_as<Reduction, overwrite> || (std::integral<T> && std::derived_from<Reduction, builtin_reduction>));

template <int64_t Count, class T, class Reduction>
GATHERFUSE_INLINE void combine_small_piece(const Reduction& reduction, T* out, const T* values) {
    if constexpr (std::same_as<Reduction, overwrite>)
        std::memcpy(static_cast<void*>(out), values, Count * sizeof(T));
    else
        for_each_independent<Count>({0, Count}, [&](int64_t j) GATHERFUSE_INLINE_LAMBDA {
            out[j] = combine<T>(reduction, plain_value(out, j), plain_value(values, j));
        });
}

/// Combines as many of a row's adjacent `columns` as fill whole registers. Gives how many that was.
template <class T, class Reduction>
GATHERFUSE_INLINE int64_t combine_small_elements(const Reduction& reduction, T* out, const T* values, int64_t columns) {
    constexpr int64_t count = tuning::cache_line / 2 / sizeof(T);
    for_each_scalar({0, columns / count}, [&](int64_t piece) GATHERFUSE_INLINE_LAMBDA {
        combine_small_piece<count>(reduction, out + piece * count, values + piece * count);
    });
    return columns & -count;
}

/// The same as `combine_columns`, for any number of them.
template <class T, class Reduction>
[[GATHERFUSE_APART]] void combine_rows(const Reduction& reduction, T* out, int64_t step, const T* values, int64_t rows,
                                       int64_t columns) {
    int64_t j = 0;
    if constexpr (combines_batches<Reduction, T>) {
        for (; step == 1 && j + width<T> <= columns; j += width<T>) {
            batch<T> held = load_at(out, j);
            for (int64_t row = 0; row < rows; ++row) held = Reduction::simd(held, load_at(values, row * columns + j));
            held.store_unaligned(out + j);
        }
    } else if constexpr (combines_small_elements<Reduction, T>) {
        for (int64_t row = 0; step == 1 && row < rows; ++row)
            j = combine_small_elements(reduction, out, values + row * columns, columns);
    }
    if constexpr (combines_by_pieces<Reduction, T> && width<T> > 2 * narrow_columns)
        if (step == 1 && j + 2 * narrow_columns <= columns) {
            combine_columns<2 * narrow_columns>(reduction, out + j, 1, values + j, rows, columns);
            j += 2 * narrow_columns;
        }
    for (; step == 1 && j + narrow_columns <= columns; j += narrow_columns)
        combine_columns<narrow_columns>(reduction, out + j, 1, values + j, rows, columns);
    for (; j + narrow_columns <= columns; j += narrow_columns)
        combine_columns<narrow_columns>(reduction, out + j * step, step, values + j, rows, columns);
    for (; j < columns; ++j) combine_columns<1>(reduction, out + j * step, 1, values + j, rows, columns);
}

/// The same for one row, which is too little work for a call.
template <class T, class Reduction>
GATHERFUSE_INLINE void combine_row(const Reduction& reduction, T* out, int64_t step, const T* values, int64_t columns) {
    const auto take = [&]<size_t Columns>(std::integral_constant<size_t, Columns> /*size*/) GATHERFUSE_INLINE_LAMBDA {
        combine_columns<Columns>(reduction, out, step, values, 1, 0);
        out += step * int64_t{Columns}, values += Columns, columns -= int64_t{Columns};
    };
    if constexpr (combines_batches<Reduction, T>)
        for (; step == 1 && columns >= width<T>; out += width<T>, values += width<T>, columns -= width<T>)
            Reduction::simd(load_at(out, 0), load_at(values, 0)).store_unaligned(out);
    if constexpr (combines_small_elements<Reduction, T>)
        for (constexpr int64_t count = 16 / sizeof(T); step == 1 && columns >= count;
             out += count, values += count, columns -= count, keep_scalar())
            combine_small_piece<count>(reduction, out, values);
#pragma GCC unroll 1
    while (columns >= narrow_columns) take(std::integral_constant<size_t, narrow_columns>{});
    if (columns >= 2) take(std::integral_constant<size_t, 2>{});
    if (columns >= 1) take(std::integral_constant<size_t, 1>{});
}

/// As `Columns`: rows of any width whose columns are adjacent, and those whose columns are not.
inline constexpr size_t any_columns = 0, spaced_columns = ~size_t{};

/// A reduction that gives one of its operands. It is quicker `after_first`, when neither can be its identity.
template <class Reduction, class T>
concept selects = requires(const T& value) { Reduction::after_first(value, value); };

template <class T, class Reduction>
GATHERFUSE_INLINE void update_element(const Reduction& reduction, T& place, const T& value) {
    if constexpr (adds_in_order<Reduction, T>) {
#ifdef __AVX__
        T sum = place;
        if constexpr (sizeof(T) == 4)
            asm("vaddss {%1, %0, %0|%0, %0, %1}" : "+x"(sum) : "x"(value));
        else
            asm("vaddsd {%1, %0, %0|%0, %0, %1}" : "+x"(sum) : "x"(value));
        place = sum;
#endif
    } else {
        combine_columns<1>(reduction, &place, 1, &value, 1, 0);
    }
}

/// Whether `update_element` keeps the same NaN in every loop.
template <class Reduction, class T>
concept updates_in_order = std::integral<T> || combines_in_order<Reduction, T> || selects<Reduction, T>;

/// Whether few of the first keys differ from the one before, as in a sorted index with large groups.
[[GATHERFUSE_APART]] inline bool starts_with_runs(const int64_t* keys, int64_t count) {
    if (count <= tuning::sampled_keys) return false;
    int64_t changes = 0;
    for (int64_t i = 0; i < tuning::sampled_keys; ++i) changes += keys[i] != keys[i + 1] ? 1 : 0;
    return changes * tuning::shortest_held_run <= tuning::sampled_keys;
}

/// For adjacent keys and single values. A place stays in a register for as long as its key repeats, where each update
/// would otherwise wait for the store of the one before.
template <class T, class Reduction>
GATHERFUSE_INLINE void update_runs_of_keys(const Reduction& reduction, const keyed_updates& rows) {
    const auto* const values = reinterpret_cast<const T*>(rows.values);
    for (int64_t i = 0; i < rows.count;) {
        const int64_t key = rows.keys[i];
        T& place = *reinterpret_cast<T*>(rows.out + key * rows.key_bytes);
        T held = place;
        if constexpr (selects<Reduction, T>) held = reduction(held, values[i++]);
        for (; i < rows.count && rows.keys[i] == key; ++i, keep_scalar())
            if constexpr (selects<Reduction, T>)
                held = Reduction::after_first(held, values[i]);
            else
                update_element(reduction, held, values[i]);
        place = held;
    }
}

/// The same for narrow rows, each of which is one batch.
template <size_t Columns, class T, class Reduction>
GATHERFUSE_INLINE void update_runs_of_rows(const keyed_updates& rows) {
    constexpr narrow_batch row{{0, Columns}};
    const auto* const values = reinterpret_cast<const T*>(rows.values);
    for (int64_t i = 0; i < rows.count;) {
        const int64_t key = rows.keys[i];
        T* const place = reinterpret_cast<T*>(rows.out + key * rows.key_bytes);
        batch<T> held = load_at(place, row);
        do held = combine_whole_batches<Reduction>(held, load_at(values + i++ * int64_t{Columns}, row));
        while (i < rows.count && rows.keys[i] == key);
        store_narrow(place, held, Columns);
    }
}

/// For plain updates of single elements.
template <class T, class Reduction>
GATHERFUSE_INLINE void update_plain_elements(const Reduction& reduction, const keyed_updates& rows) {
    const int64_t* key = rows.keys;
    if (!rows.are_adjacent(sizeof(T))) {
        const std::byte* next = rows.values;
        std::byte* out = rows.out;
#pragma GCC unroll 2
        for (int64_t left = rows.count; left > 0;
             --left, key += rows.key_step, next += rows.value_step, out += rows.out_step)
            update_element(reduction, *reinterpret_cast<T*>(out + *key * rows.key_bytes),
                           *reinterpret_cast<const T*>(next));
        return;
    }
    if constexpr (!std::same_as<Reduction, overwrite>)
        if (starts_with_runs(key, rows.count)) return update_runs_of_keys<T>(reduction, rows);
    const auto* const values = reinterpret_cast<const T*>(rows.values);
    const auto update = [&](int64_t i) GATHERFUSE_INLINE_LAMBDA {
        update_element(reduction, *reinterpret_cast<T*>(rows.out + key[i] * rows.key_bytes), values[i]);
    };
    int64_t i = 0;
    for (; i + 4 <= rows.count; i += 4) {
        prefetch_line<tuning::next_strip_level>(displaced(key + i, rows.key_lead));
        prefetch_line<tuning::next_strip_level>(displaced(values + i, rows.value_lead));
#pragma GCC unroll 4
        for (int64_t turn = 0; turn < 4; ++turn) update(i + turn);
    }
    for_each_scalar({i, rows.count}, update);
}

/// For adjacent keys, values and places, past the cache. The fewer instructions an update takes, the more misses
/// overlap.
template <class T, class Reduction>
GATHERFUSE_INLINE void update_uncached_elements(const Reduction& reduction, const keyed_updates& rows) {
    constexpr int64_t distance = tuning::element_prefetch_distance;
    const auto* const values = reinterpret_cast<const T*>(rows.values);
    for_each_scalar({0, rows.count}, [&](int64_t i) GATHERFUSE_INLINE_LAMBDA {
        if (i < rows.count - distance) prefetch_line(displaced(rows.out, rows.keys[i + distance] * int64_t{sizeof(T)}));
        if (const int64_t key = rows.keys[i]; rows.owned.holds(key)) [[likely]]
            update_element(reduction, reinterpret_cast<T*>(rows.out)[key], values[i]);
    });
}

/// Not even a NaN's sign may depend on how threads share a scatter. Unless all loops agree on that, one makes every
/// update.
template <size_t Columns, class T, class Reduction>
[[GATHERFUSE_APART]] void update_by_keys(const void* erased, const keyed_updates& given) {
    constexpr bool is_fixed = Columns != any_columns && Columns != spaced_columns;
    constexpr int64_t distance = is_fixed ? tuning::element_prefetch_distance : tuning::prefetch_distance;
    const auto& reduction = *static_cast<const Reduction*>(erased);
    const keyed_updates rows = given;
    const int64_t* key = rows.keys;
    const std::byte* next = rows.values;
    std::byte* out = rows.out;
    if constexpr (Columns == 1)
        if (updates_in_order<Reduction, T> || !rows.may_be_shared) {
            if (rows.is_plain) return update_plain_elements<T>(reduction, rows);
            if (!tuning::prefetches_next_updates && rows.prefetches && rows.are_adjacent(sizeof(T)) &&
                rows.key_bytes == sizeof(T))
                return update_uncached_elements<T>(reduction, rows);
        }
    if constexpr (Columns > 1 && Columns <= narrow_lanes && has_narrow_batches && combines_by_pieces<Reduction, T>)
        if (rows.is_plain && rows.are_adjacent(Columns * sizeof(T)) && starts_with_runs(key, rows.count))
            return update_runs_of_rows<Columns, T, Reduction>(rows);
    const int64_t last_to_prefetch = rows.prefetches ? distance : rows.count;
#pragma GCC unroll 1
    for (int64_t left = rows.count; left > 0;
         --left, key += rows.key_step, next += rows.value_step, out += rows.out_step) {
        if (left > last_to_prefetch)
            prefetch_line(displaced(out, distance * rows.out_step + key[distance * rows.key_step] * rows.key_bytes));
        if constexpr (is_fixed) {
            prefetch_line<tuning::next_strip_level>(displaced(key, rows.key_lead));
            prefetch_line<tuning::next_strip_level>(displaced(next, rows.value_lead));
        }
        if (!rows.owned.holds(*key)) [[unlikely]]
            continue;
        T* const place = reinterpret_cast<T*>(out + *key * rows.key_bytes);
        const auto* const values = reinterpret_cast<const T*>(next);
        if constexpr (Columns == 1)
            update_element(reduction, *place, *values);
        else if constexpr (is_fixed && Columns > narrow_columns && combines_small_elements<Reduction, T>)
            combine_small_piece<Columns>(reduction, place, values);
        else if constexpr (is_fixed)
            combine_columns<Columns>(reduction, place, 1, values, 1, 0);
        else
            combine_row(reduction, place, Columns == any_columns ? 1 : rows.step, values, rows.columns);
    }
}

template <class T, class Reduction>
[[GATHERFUSE_LEAN]] void update_rows_by_keys(const void* reduction, const keyed_updates& rows) {
    if (rows.columns == 1) return update_by_keys<1, T, Reduction>(reduction, rows);
    if (rows.step != 1) return update_by_keys<spaced_columns, T, Reduction>(reduction, rows);
    if (rows.columns == 2) return update_by_keys<2, T, Reduction>(reduction, rows);
    if (rows.columns == 3) return update_by_keys<3, T, Reduction>(reduction, rows);
    if (rows.columns == 4) return update_by_keys<4, T, Reduction>(reduction, rows);
    if constexpr (simd_element<T> || combines_small_elements<Reduction, T>)
        if (rows.columns == 8) return update_by_keys<8, T, Reduction>(reduction, rows);
    if constexpr (combines_small_elements<Reduction, T>)
        if (rows.columns == 16) return update_by_keys<16, T, Reduction>(reduction, rows);
    update_by_keys<any_columns, T, Reduction>(reduction, rows);
}

/// For a destination that lies by columns, and plain updates whose values do: `value_step` is from one column of those
/// to the next. Updates of one place wait for each other, so `narrow_columns` columns go at once.
template <class T, class Reduction>
[[GATHERFUSE_APART]] void update_columns_by_keys(const void* erased, const keyed_updates& given) {
    const auto& reduction = *static_cast<const Reduction*>(erased);
    const keyed_updates rows = given;
    const std::byte* values = rows.values;
    for_each_scalar({0, rows.count}, [&](int64_t i) GATHERFUSE_INLINE_LAMBDA {
        T* const place = reinterpret_cast<T*>(rows.out + rows.keys[i] * rows.key_bytes);
#pragma GCC unroll 4
        for (int64_t c = 0; c < narrow_columns; ++c)
            update_element(reduction, place[c * rows.step], *reinterpret_cast<const T*>(values + c * rows.value_step));
        values += sizeof(T);
    });
}

/// Each place is finished in registers before the next is touched.
template <size_t Columns, class T, class Reduction>
[[GATHERFUSE_APART]] void update_by_runs(const void* erased, const run_updates& given) {
    const auto& reduction = *static_cast<const Reduction*>(erased);
    const run_updates rows = given;
    const auto* values = reinterpret_cast<const T*>(rows.values);
    const update_run* run = rows.runs;
    for (int64_t first = rows.entries.begin; first < rows.entries.end; ++run) {
        const int64_t count = std::min(run->end, rows.entries.end) - first;
        T* const place = reinterpret_cast<T*>(run->place + rows.offset);
        if constexpr (Columns != any_columns)
            combine_columns<Columns>(reduction, place, 1, values, count, Columns);
        else if (count == 1 && rows.step == 1 &&
                 (!combines_small_elements<Reduction, T> ||
                  rows.columns * int64_t{sizeof(T)} <= 2 * tuning::cache_line))
            combine_row(reduction, place, 1, values, rows.columns);
        else
            combine_rows(reduction, place, rows.step, values, count, rows.columns);
        values += count * rows.columns;
        first += count;
    }
}

template <class T, class Reduction>
[[GATHERFUSE_LEAN]] void update_rows_by_runs(const void* reduction, const run_updates& rows) {
    if (rows.columns == 1) return update_by_runs<1, T, Reduction>(reduction, rows);
    if (rows.step == 1 && rows.columns == 2) return update_by_runs<2, T, Reduction>(reduction, rows);
    if (rows.step == 1 && rows.columns == 3) return update_by_runs<3, T, Reduction>(reduction, rows);
    if (rows.step == 1 && rows.columns == 4) return update_by_runs<4, T, Reduction>(reduction, rows);
    update_by_runs<any_columns, T, Reduction>(reduction, rows);
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
