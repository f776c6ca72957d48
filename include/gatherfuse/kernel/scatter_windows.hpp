#pragma once

// An index of stored starts plus an `arange`, as in overlap-add or the gradient of crops, gives keys that count up. A
// batch of those is one update.

#include "gatherfuse/kernel/scatter_strips.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// Its batches must keep the same NaNs as single updates do, since threads may cut the keys anywhere.
template <class Reduction, class T>
concept updates_windows = simd_float<T> && simd_element<int64_t> && combines_in_order<Reduction, T>;

/// Whether each of the keys of a batch of `T` is one more than the last.
template <class T, simd_element Key>
GATHERFUSE_INLINE bool count_up(const Key* keys) {
    batch<Key> differences(0);
    for (int64_t j = 0; j < width<T>; j += width<Key>)
        differences |= load_at(keys, j) ^ (lane_numbers<Key>() + batch<Key>(keys[0] + j));
    return xsimd::all(differences == batch<Key>(0));
}

/// In place of `update_by_keys` for single elements.
template <class T, class Reduction>
[[GATHERFUSE_APART]] void update_by_windows(const void* reduction, const keyed_updates& given) {
    const keyed_updates rows = given;
    if (!rows.are_adjacent(sizeof(T)) || rows.key_bytes != sizeof(T) || rows.count < 2 * width<T> ||
        !(count_up<T>(rows.keys) || count_up<T>(rows.keys + width<T>)))
        return update_by_keys<1, T, Reduction>(reduction, rows);
    T* const out = reinterpret_cast<T*>(rows.out);
    const auto* const values = reinterpret_cast<const T*>(rows.values);
    for (int64_t i = 0; i < rows.count;) {
        const int64_t key = rows.keys[i];
        if (!rows.owned.holds(key)) {
            ++i;
        } else if (i + width<T> <= rows.count && rows.owned.holds(key + width<T> - 1) && count_up<T>(rows.keys + i)) {
            const int64_t later = rows.keys[std::min(i + tuning::element_prefetch_distance * width<T>, rows.count - 1)];
            prefetch_line(displaced(out, later * int64_t{sizeof(T)}));
            prefetch_line<tuning::next_strip_level>(displaced(values + i, rows.value_lead));
            combine_whole_batches<Reduction>(load_at(out, key), load_at(values, i)).store_unaligned(out + key);
            i += width<T>;
        } else {
            update_element(*static_cast<const Reduction*>(reduction), out[key], values[i++]);
        }
    }
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
