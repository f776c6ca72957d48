#pragma once

// Single elements into a destination far larger than the cache. Each thread reads all keys, and keeps those it owns.

#include "gatherfuse/kernel/leaves.hpp"
#include "gatherfuse/kernel/pick.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// The `keys` places of a destination, of which a thread writes those it owns.
template <class T>
struct far_target {
    T* data;
    int64_t stride;
    int64_t keys;
    interval owned;
};

/// Every update is made by this one loop, so that even a NaN's sign does not depend on how the keys were shared.
template <class Reduction, class T, class Index>
[[gnu::noinline]] void update_owned(const Reduction& reduction, const far_target<T> out, const Index* keys,
                                    const T* values, int64_t count, bool prefetches) {
    constexpr int64_t distance = 48;
    const int64_t last_looking = prefetches ? count - distance : 0;
#pragma GCC unroll 1
    for (int64_t i = 0; i < count; ++i) {
        // Unsigned, since that key is not checked yet.
        if (i < last_looking)
            prefetch_address(reinterpret_cast<std::uintptr_t>(out.data) +
                             static_cast<uint64_t>(keys[i + distance]) *
                                 (static_cast<uint64_t>(out.stride) * sizeof(T)));
        const auto key = static_cast<int64_t>(keys[i]);
        if (out.owned.holds(key)) [[likely]]
            out.data[key * out.stride] = combine(reduction, out.data[key * out.stride], values[i]);
        else
            checked_bounds::resolve(keys[i], out.keys);
    }
}

/// Whether keys and values are read from memory just as they are there.
template <class Keys, class Values>
inline constexpr bool reads_arrays = false;
template <class Index, class T, class KeyOffset, class Offset>
inline constexpr bool
    reads_arrays<pick_reader<checked_bounds, load_reader<Index, KeyOffset>, slot_reader>, load_reader<T, Offset>> =
        true;

template <class T, class Reduction, class Keys, class Values>
GATHERFUSE_INLINE void scatter_far_elements(const Reduction& reduction, const far_target<T>& out, const Keys& keys,
                                            const Values& values, interval run) {
    using Index =
        typename std::conditional_t<reads_arrays<Keys, Values>, decltype(keys.index), slot_reader>::value_type;
    constexpr int64_t block = 2048;
    std::array<Index, block> own_keys;
    std::array<T, block> own_values;
    std::array<std::uint16_t, block> positions;
    for (int64_t start = run.begin; start < run.end; start += block) {
        const int64_t stop = std::min(run.end, start + block);
        if constexpr (reads_arrays<Keys, Values>) {
            if (keys.index.offset.step == 1 && values.offset.step == 1) {
                const auto near_first = [&](int64_t j) {
                    return std::abs(keys.template at<true>(j) - keys.template at<true>(start)) < 8 * block;
                };
                const bool sorted = near_first(stop - 1) && near_first((start + stop) / 2);
                // Listing pays only when ownership is a coin toss.
                if (sorted || out.owned.size() == out.keys) {
                    update_owned(reduction, out, keys.index.data + start, values.data + start, stop - start, !sorted);
                    continue;
                }
            }
        }
        size_t count = 0;
        for (int64_t j = start; j < stop; ++j) {
            const int64_t key = keys.template at<false>(j);
            const int64_t mine = out.owned.holds(key) ? 1 : 0;
            own_keys[count] = static_cast<Index>(key);
            positions[count] = static_cast<std::uint16_t>(j - start);
            prefetch_line(out.data + (key * out.stride & -mine));
            count += static_cast<size_t>(mine);
        }
        for (size_t i = 0; i < count; ++i) own_values[i] = values.template at<false>(start + positions[i]);
        update_owned(reduction, out, own_keys.data(), own_values.data(), static_cast<int64_t>(count), true);
    }
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
