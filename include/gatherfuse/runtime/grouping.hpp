#pragma once

#include <algorithm>

#include "gatherfuse/core/simd.hpp"
#include "gatherfuse/runtime/executor.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// Entries by destination: those of key k are `order[offsets[k]]` to `order[offsets[k + 1] - 1]`, in rising order.
template <class Position>
struct groups {
    const Position* offsets = nullptr;
    /// Null when the entries are in that order already.
    const Position* order = nullptr;
    int64_t keys = 0;

    [[nodiscard]] int64_t start(int64_t key) const { return static_cast<int64_t>(offsets[key]); }
    [[nodiscard]] int64_t entries() const { return start(keys); }
    [[nodiscard]] int64_t entry(int64_t slot) const {
        return order == nullptr ? slot : static_cast<int64_t>(order[slot]);
    }
    [[nodiscard]] int64_t key_at(int64_t slot) const {
        return std::upper_bound(offsets, offsets + keys + 1, static_cast<Position>(slot)) - offsets - 1;
    }
};

/// A stable counting sort, whose result does not depend on `parts`.
/// `keys_of(entries, out)` writes the keys of at most `tuning::listed_entries` entries; a negative one is left out.
/// `cursors` holds `parts * keys` values. `order` is not written if the keys are sorted.
template <class Position>
groups<Position> group_entries(int64_t entries, int64_t keys, int64_t parts, Position* cursors, Position* offsets,
                               Position* order, function_ref<void(interval, int64_t*)> keys_of) {
    const auto for_keys = [&](interval part, const auto& visit) GATHERFUSE_INLINE_LAMBDA {
        std::array<int64_t, tuning::listed_entries> block;
        for (int64_t first = part.begin; first < part.end; first += tuning::listed_entries) {
            const int64_t count = std::min(tuning::listed_entries, part.end - first);
            keys_of({first, first + count}, block.data());
            for (int64_t i = 0; i < count; ++i) visit(first + i, block[static_cast<size_t>(i)]);
        }
    };
    std::atomic<bool> sorted{true};
    parallel_for(parts, [&](int64_t part, int /*worker*/) {
        const interval mine = share_of(entries, parts, part);
        Position* counts = cursors + part * keys;
        std::fill_n(counts, keys, Position{});
        int64_t previous = 0;
        int64_t falls = 0;
        if (mine.begin > 0) for_keys({mine.begin - 1, mine.begin}, [&](int64_t, int64_t key) { previous = key; });
        for_keys(mine, [&](int64_t /*entry*/, int64_t key) {
            falls |= (key - previous) | key;
            previous = key;
            if (key >= 0) ++counts[key];
        });
        if (falls < 0) sorted = false;
    });
    Position total = 0;
    for (int64_t key = 0; key < keys; ++key) {
        offsets[key] = total;
        for (int64_t part = 0; part < parts; ++part) total += std::exchange(cursors[part * keys + key], total);
    }
    offsets[keys] = total;
    if (sorted) return {offsets, nullptr, keys};

    parallel_for(parts, [&](int64_t part, int /*worker*/) {
        // Stores that miss the cache retire one by one, so each waits in a ring while its line is fetched.
        constexpr size_t delay = tuning::delayed_stores;
        std::array<Position*, delay> pending{};
        std::array<Position, delay> waiting{};
        Position unused{};
        pending.fill(&unused);
        size_t turn = 0;
        Position* next = cursors + part * keys;
        for_keys(share_of(entries, parts, part), [&](int64_t entry, int64_t key) {
            if (key < 0) return;
            *pending[turn] = waiting[turn];
            pending[turn] = order + next[key]++;
            waiting[turn] = static_cast<Position>(entry);
            prefetch_line(pending[turn]);
            turn = (turn + 1) % delay;
        });
        for (size_t i = 0; i < delay; ++i) *pending[i] = waiting[i];
    });
    return {offsets, order, keys};
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
