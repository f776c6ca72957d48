#pragma once

// A stable partition of entries by their keys, into buckets. Each task first sorts one chunk of the entries
// by bucket, in a part of the scratch of its own. Each then takes one bucket from every chunk in turn, and so meets
// each key's entries in their first order. Neither stage is serial, and the work does not grow with the number of
// threads.

#include <bit>
#include "gatherfuse/core/cache_hints.hpp"
#include "gatherfuse/runtime/executor.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// Its multiples deal evenly, and in no pattern that would crowd some sets of a cache.
inline constexpr uint64_t golden_ratio = 0x9E3779B97F4A7C15;

struct partition_plan {
    /// The entries that the scratch holds at once, and those of a chunk.
    int64_t slab = 0;
    int64_t chunk = 0;
    /// Keys that are equal once shifted by this make a range. Each range is a bucket, unless the ranges are dealt out.
    int shift = 0;
    bool deals = false;
    int64_t buckets = 0;
    /// What each entry carries: that many bytes of values or, if 0, its position in its chunk.
    int64_t value_bytes = 0;
    /// Whoever reads a bucket is to sort it by key.
    bool sorts_buckets = false;
    /// Or is first to read all the places of its range, which arrive far sooner in order than one by one.
    bool sweeps_ranges = false;

    using position = std::uint16_t;
    using key_in_bucket = std::uint32_t;

    partition_plan() = default;
    [[GATHERFUSE_LEAN]] partition_plan(int64_t entries, int64_t keys, int64_t carried_bytes, int64_t budget_bytes,
                                       int threads)
        : value_bytes(carried_bytes) {
        while (shift < 32 && keys > tuning::most_buckets << shift) ++shift;
        buckets = ceil_div(keys, int64_t{1} << shift);
        // One more byte for each entry pays for the chunks' tables of starts.
        const int64_t fit =
            std::max(tuning::smallest_chunk, budget_bytes / (payload_bytes() + int64_t{sizeof(key_in_bucket)} + 1));
        slab = ceil_div(entries, std::max<int64_t>(1, ceil_div(entries, fit)));
        const int64_t chunks = std::min(tuning::max_tasks, threads * tuning::chunks_of_a_thread);
        chunk = std::clamp(ceil_div(slab, chunks * tuning::task_alignment) * tuning::task_alignment,
                           tuning::smallest_chunk, tuning::largest_chunk);
    }

    /// Deals short ranges to buckets whose number is a power of two above 1. Each then gets its share even of
    /// entries whose keys lie close together.
    void deal(int64_t count, int64_t dealt_keys) {
        deals = true;
        sweeps_ranges = false;
        buckets = count;
        shift = std::countr_zero(std::bit_floor(static_cast<uint64_t>(dealt_keys)));
    }

    [[nodiscard]] int64_t keys_in_a_range() const { return int64_t{1} << shift; }
    /// The keys in a bucket are counted from this.
    [[nodiscard]] int64_t first_key(int64_t bucket) const { return deals ? 0 : bucket << shift; }
    [[nodiscard]] int64_t payload_bytes() const { return value_bytes > 0 ? value_bytes : int64_t{sizeof(position)}; }
    [[nodiscard]] int64_t payloads_bytes() const { return ceil_div(slab * payload_bytes(), 8) * 8; }
    [[nodiscard]] int64_t scratch_bytes() const {
        return whole_lines(payloads_bytes() +
                           (slab + ceil_div(slab, chunk) * (buckets + 1)) * int64_t{sizeof(key_in_bucket)});
    }
};

/// One slab of entries, in a scratch. Every chunk must be sorted before any bucket is read.
class partition {
    using key_in_bucket = partition_plan::key_in_bucket;

public:
    /// Takes the keys of some entries, of which the negative are left out, and their values if those were asked for.
    using sink = function_ref<void(const int64_t* keys, const std::byte* values, int64_t count)>;
    /// Gives the sink some entries, in order and in any number of calls.
    using source = cold_ref<void(interval entries, bool with_values, sink)>;

    /// The entries of one chunk that are in one bucket.
    struct segment {
        int64_t first_entry;
        const key_in_bucket* keys;
        const std::byte* payloads;
        int64_t count;
        bool carries_values;

        /// Entries that carry values are numbered by where those lie in the scratch.
        [[nodiscard]] int64_t entry(int64_t i) const {
            return first_entry + (carries_values ? i : reinterpret_cast<const partition_plan::position*>(payloads)[i]);
        }
    };

    /// The payloads come first in the scratch.
    partition(const partition_plan& plan, interval entries, std::byte* scratch)
        : plan_(plan),
          entries_(entries),
          payloads_(scratch),
          keys_(reinterpret_cast<key_in_bucket*>(scratch + plan.payloads_bytes())),
          starts_(keys_ + plan.slab) {}

    [[nodiscard]] const partition_plan& plan() const { return plan_; }
    [[nodiscard]] int64_t chunks() const { return ceil_div(entries_.size(), plan_.chunk); }

    [[GATHERFUSE_LEAN]] void sort(int threads, source read) const {
        parallel_for(chunks(), threads, [&](int64_t chunk, int /*slot*/) { sort_chunk(chunk, read); });
    }

    [[GATHERFUSE_LEAN]] void sort_chunk(int64_t chunk, source read) const {
        const int64_t first = chunk * plan_.chunk;
        const interval mine = piece_of(entries_, plan_.chunk, chunk);
        key_in_bucket* const keys = keys_ + first;
        std::byte* const payloads = payloads_ + first * plan_.payload_bytes();
        const uint64_t factor = plan_.deals ? golden_ratio : 1;
        const int unused_bits = plan_.deals ? std::countl_zero(static_cast<uint64_t>(plan_.buckets - 1)) : 0;
        const auto bucket_of = [=, shift = plan_.shift](int64_t key) GATHERFUSE_INLINE_LAMBDA {
            return static_cast<uint64_t>(key >> shift) * factor >> unused_bits;
        };
        const int64_t kept_bits = plan_.deals ? -1 : plan_.keys_in_a_range() - 1;
        // The cursors are kept apart from other tasks', since they change at every entry.
        auto* const cursors =
            static_cast<key_in_bucket*>(__builtin_alloca(static_cast<size_t>(plan_.buckets) * sizeof(key_in_bucket)));
        std::fill_n(cursors, plan_.buckets, 0);
        read(mine, false, [=](const int64_t* given, const std::byte* /*values*/, int64_t count) {
            // Copies that the counts cannot alias, so that they stay in registers.
            const auto own_bucket_of = bucket_of;
            key_in_bucket* const counts = cursors;
            for (int64_t i = 0; i < count; ++i)
                if (given[i] >= 0) ++counts[own_bucket_of(given[i])];
        });
        for (key_in_bucket bucket = 0, total = 0; bucket < plan_.buckets; ++bucket)
            total += std::exchange(cursors[bucket], total);
        // Writing in order fetches the scratch far sooner than writes to many buckets would.
        if (!plan_.deals || plan_.buckets > tuning::most_owners) {
            std::fill_n(keys, mine.size(), 0);
            std::memset(payloads, 0, static_cast<size_t>(mine.size() * plan_.payload_bytes()));
        }
        int64_t done = 0;
        read(mine, plan_.value_bytes > 0, [&](const int64_t* given, const std::byte* values, int64_t count) {
            const auto place_all = [=](const auto& carry) GATHERFUSE_INLINE_LAMBDA {
                for (int64_t i = 0; i < count; ++i) {
                    const int64_t key = given[i];
                    if (key < 0) continue;
                    const int64_t place = cursors[bucket_of(key)]++;
                    keys[place] = static_cast<key_in_bucket>(key & kept_bits);
                    carry(place, i);
                }
            };
            const int64_t bytes = plan_.value_bytes;
            const int64_t before = std::exchange(done, done + count);
            if (bytes == 0)
                place_all([=](int64_t place, int64_t i) {
                    reinterpret_cast<partition_plan::position*>(payloads)[place] =
                        static_cast<partition_plan::position>(before + i);
                });
            else if (bytes == 4)
                place_all([=](int64_t place, int64_t i) { std::memcpy(payloads + place * 4, values + i * 4, 4); });
            else if (bytes >= 8 && bytes <= 32)
                place_all([=](int64_t place, int64_t i) {
                    // Up to four words, which may overlap, take less time than a call would.
                    const auto move_word = [&](int64_t at) GATHERFUSE_INLINE_LAMBDA {
                        std::memcpy(payloads + place * bytes + at, values + i * bytes + at, 8);
                    };
                    move_word(0);
                    if (bytes > 8) move_word(bytes - 8);
                    if (bytes > 16) move_word(8), move_word(bytes - 16);
                });
            else
                place_all([=](int64_t place, int64_t i) {
                    std::memcpy(payloads + place * bytes, values + i * bytes, static_cast<size_t>(bytes));
                });
        });
        // Each cursor has become the next bucket's start.
        *starts_of(chunk) = 0;
        std::copy_n(cursors, plan_.buckets, starts_of(chunk) + 1);
    }

    [[GATHERFUSE_LEAN]] void for_each_segment(int64_t bucket, interval some_chunks,
                                              function_ref<void(const segment&)> visit) const {
        constexpr int64_t ahead = 2;
        for (int64_t chunk = some_chunks.begin, count = chunks(); chunk < some_chunks.end; ++chunk) {
            if (chunk + 2 * ahead < count) prefetch_line(starts_of(chunk + 2 * ahead) + bucket);
            if (const segment next = segment_of(std::min(count - 1, chunk + ahead), bucket); next.count > 0) {
                prefetch_row(next.keys, next.count * int64_t{sizeof(key_in_bucket)});
                prefetch_row(next.payloads, next.count * plan_.payload_bytes());
            }
            visit(segment_of(chunk, bucket));
        }
    }

    /// How many entries are in the buckets before this one.
    [[nodiscard]] int64_t entries_before(int64_t bucket) const {
        int64_t count = 0;
        for (int64_t chunk = chunks(); chunk-- > 0;) count += starts_of(chunk)[bucket];
        return count;
    }

private:
    [[nodiscard]] key_in_bucket* starts_of(int64_t chunk) const { return starts_ + chunk * (plan_.buckets + 1); }

    [[nodiscard]] segment segment_of(int64_t chunk, int64_t bucket) const {
        const key_in_bucket* const edges = starts_of(chunk) + bucket;
        const int64_t first = chunk * plan_.chunk + edges[0];
        const bool carries = plan_.value_bytes > 0;
        return {carries ? first : entries_.begin + chunk * plan_.chunk, keys_ + first,
                payloads_ + first * plan_.payload_bytes(), edges[1] - edges[0], carries};
    }

    const partition_plan& plan_;
    interval entries_;
    std::byte* payloads_;
    key_in_bucket* keys_;
    key_in_bucket* starts_;
};

/// Whether one range has more than a thread's share of the `entries`, as that of the lowest keys does under a power
/// law. It is judged by two samples, since neighbouring entries may well keep to one range.
[[gnu::noinline, GATHERFUSE_COLD]] inline bool has_crowded_range(const partition_plan& plan, interval entries,
                                                                 int threads, partition::source read) {
    constexpr int64_t sampled = tuning::sampled_for_crowding;
    if (threads < 2 || plan.buckets > tuning::most_buckets || entries.size() < 4 * sampled) return false;
    std::array<std::array<std::uint16_t, tuning::most_buckets>, 2> counts{};
    for (size_t turn = 0; turn < counts.size(); ++turn) {
        const int64_t first = entries.begin + entries.size() / 3 * static_cast<int64_t>(turn + 1);
        read({first, first + sampled}, false, [&](const int64_t* keys, const std::byte* /*values*/, int64_t count) {
            for (int64_t i = 0; i < count; ++i)
                if (keys[i] >= 0) ++counts[turn].data()[keys[i] >> plan.shift];
        });
    }
    const int64_t fair = sampled / std::min<int64_t>(threads, tuning::most_judged_threads);
    for (size_t bucket = 0; bucket < counts[0].size(); ++bucket)
        if (std::min(counts[0][bucket], counts[1][bucket]) > fair) return true;
    return false;
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
