#pragma once

// Scattering without meeting: each share of the entries goes into a copy of the destination that starts from the
// reduction's identity. The copies are merged in the shares' order, so the result does not depend on how many of them
// are held at once.

#include "gatherfuse/core/inline.hpp"
#include "gatherfuse/kernel/scatter_monoids.hpp"
#include "gatherfuse/runtime/executor.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// Memory that a destination fills with no gaps.
struct copied_destination {
    /// Null if it cannot be copied.
    const monoid_functions* monoid = nullptr;
    std::byte* start = nullptr;
    int64_t size = 0;
    int64_t element_size = 0;

    [[nodiscard]] int64_t bytes() const { return whole_lines(size * element_size); }
};

/// How many copies of that size pay by staying cached, for entries that update that many `lines` in all.
constexpr int64_t cached_copies_for(int64_t lines, int64_t bytes) {
    constexpr int64_t many = tuning::most_partitioned_parts;
    const int64_t for_each = bytes <= tuning::private_cache_bytes ? lines / ceil_div(bytes, tuning::cache_line) : 0;
    const int64_t at_a_stretch = std::min(many, for_each / tuning::fewest_entries_for_a_copied_line);
    return std::max(for_each / tuning::entries_for_a_copied_line, 2 * at_a_stretch >= many ? at_a_stretch : 0);
}

struct copy_plan {
    int64_t shares = 0;
    /// Of one copy, of all the destinations.
    int64_t bytes = 0;
    int threads = 1;
    /// The shares that are scattered between two merges. One thread merges each while it is still cached.
    int64_t round = 1;

    copy_plan() = default;
    /// The `budget` must hold two copies.
    [[gnu::noinline, GATHERFUSE_COLD]] copy_plan(int64_t count, int64_t copy_bytes, int most_threads, int64_t budget)
        : shares(count), bytes(copy_bytes), threads(most_threads) {
        if (threads > 1) round = threads * std::max<int64_t>(1, tuning::copied_bytes_of_a_thread / bytes);
        if (scratch_bytes() > budget) round = std::max<int64_t>(1, budget / bytes - 1);
        if (round > threads) round -= round % threads;
    }

    /// After the first round, one more copy holds the total so far.
    [[nodiscard]] int64_t scratch_bytes() const { return std::min(shares, round + 1) * bytes; }
};

class private_copies {
public:
    private_copies(span<const copied_destination> destinations, const copy_plan& plan, std::byte* scratch)
        : destinations_(destinations), plan_(plan), scratch_(scratch) {}

    /// Has each share scattered into a `copy`, where the destinations lie one after another, and totals those in the
    /// first. It writes to no destination.
    [[GATHERFUSE_COLD]] void fill(cold_ref<void(int64_t share, std::byte* copy, int slot)> scatter) const {
        for (int64_t first = 0; first < plan_.shares; first += plan_.round) {
            const int64_t count = std::min(plan_.round, plan_.shares - first);
            const int64_t taken = first > 0 ? 1 : 0;
            parallel_for(count, plan_.threads, [&](int64_t task, int slot) {
                std::byte* const copy = scratch_ + (taken + task) * plan_.bytes;
                for_each_piece(1, [&](const copied_destination& piece, int64_t offset) {
                    piece.monoid->clear(copy + offset, 1, piece.size);
                });
                scatter(first + task, copy, slot);
            });
            for_each_piece(count, [&](const copied_destination& piece, int64_t offset) {
                for (int64_t copy = 1; copy < taken + count; ++copy)
                    piece.monoid->merge(scratch_ + offset, 1, scratch_ + copy * plan_.bytes + offset, piece.size);
            });
        }
    }

    /// Merges that total into the destinations.
    [[GATHERFUSE_COLD]] void deliver() const {
        for_each_piece(1, [&](const copied_destination& piece, int64_t offset) {
            piece.monoid->merge(piece.start, 1, scratch_ + offset, piece.size);
        });
    }

private:
    /// Shares out work on that many `copies`, by pieces of the destinations. Each comes with its offset in a copy.
    [[gnu::noinline, GATHERFUSE_COLD]] void for_each_piece(
        int64_t copies, cold_ref<void(const copied_destination& piece, int64_t offset)> visit) const {
        int64_t before = 0;
        for (const copied_destination& whole : destinations_) {
            // Whole batches, so that the same instruction merges an element wherever the cuts fall.
            const int64_t length =
                ceil_div(whole.size, tasks_for(whole.size * copies) * tuning::task_alignment) * tuning::task_alignment;
            parallel_for(ceil_div(whole.size, length), [&](int64_t task, int /*slot*/) {
                const interval mine = piece_of({0, whole.size}, length, task);
                const int64_t offset = mine.begin * whole.element_size;
                visit({whole.monoid, whole.start + offset, mine.size(), whole.element_size}, before + offset);
            });
            before += whole.bytes();
        }
    }

    span<const copied_destination> destinations_;
    copy_plan plan_;
    std::byte* scratch_;
};

}  // namespace gf::inline GATHERFUSE_BUILD::detail
