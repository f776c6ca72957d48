#pragma once

// Sharing a scatter in the way that suits its keys, which may be local or crowded. Its entries must be sortable, and
// its keys and values have their strips.

#include "gatherfuse/runtime/local_owners.hpp"
#include "gatherfuse/runtime/scatter_buckets.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// Marks the zones that are reached from some `rows`, if all the entries make `all_rows` equal ones.
[[gnu::noinline, GATHERFUSE_COLD]] inline void mark_zones_of(const scatter_job& job, interval rows, int64_t all_rows,
                                                             std::uint8_t* marks) {
    const key_zones zones(job.keys);
    const int64_t scale = job.entries() / all_rows;
    entry_reader{job}(
        {rows.begin * scale, rows.end * scale}, false,
        [&](const int64_t* keys, const std::byte* /*values*/, int64_t count) { zones.mark(keys, count, marks); });
}

/// Applies the entries of `part` whose keys are in those `zones`.
[[gnu::noinline, GATHERFUSE_COLD]] inline void scatter_zones(const scatter_job& job, const any_box& part,
                                                             interval zones) {
    const owned_keys owned{key_zones(job.keys).keys_in(zones)};
    if (!job.wide) return scatter_by_strips(job, part, owned.range, true);
    scatter_in_order(job, part, owned.range.size() < job.keys ? &owned : nullptr);
}

/// Applies the entries at some `positions` of the lead counter, and gives true, if their keys are local.
[[gnu::noinline, GATHERFUSE_COLD]] inline bool scattered_locally(const scatter_job& job, interval positions,
                                                                 int threads) {
    if (job.places > 0 || (job.shape.traits & has::observable) != 0) return false;
    const size_t lead = job.shape.lead();
    const int64_t length = ceil_div(tuning::shortest_surveyed_stretch, job.shape.points() / job.shape.loops[lead]);
    const auto positions_of = [&](interval blocks) {
        return interval{positions.begin + blocks.begin * length,
                        std::min(positions.end, positions.begin + blocks.end * length)};
    };
    local_owners owners(ceil_div(positions.size(), length), threads);
    const bool are_local = owners.settle([&](interval blocks, std::uint8_t* marks) {
        mark_zones_of(job, positions_of(blocks), job.shape.loops[lead], marks);
    });
    if (!are_local) return false;
    owners.run([&](interval blocks, interval zones, int /*slot*/) {
        any_box part = whole(job.shape.loops);
        part[lead] = positions_of(blocks);
        scatter_zones(job, part, zones);
    });
    return true;
}

/// Crowded elements are mostly cached, and one of a few threads would get most of them. One plain loop is then quicker.
inline bool leaves_crowds_unshared(const scatter_job& job, int threads) {
    return !job.wide && job.places == 0 && threads < tuning::fewest_narrow_owners;
}

/// Applies the entries at some `positions` of the lead counter, in the way that suits their keys: by local owners, or
/// through a partition into ranges, or through one that deals out single lines.
[[gnu::noinline, GATHERFUSE_COLD]] inline void scatter_grouped(const scatter_job& job, interval positions,
                                                               partition_plan plan, int threads, std::byte* scratch) {
    const int64_t scale = job.entries() / job.shape.loops[job.shape.lead()];
    const interval entries{positions.begin * scale, positions.end * scale};
    if (job.sorted_keys() > std::numeric_limits<partition_plan::key_in_bucket>::max())
        return scatter_by_partition(job, entries, plan, threads, scratch);
    if (scattered_locally(job, positions, threads)) return;
    const int64_t keys_in_a_line = ceil_div(tuning::cache_line, std::abs(job.sorted_key_bytes()));
    if (plan.buckets < 2 || plan.keys_in_a_range() <= keys_in_a_line ||
        !has_crowded_range(plan, entries, threads, entry_reader{job}))
        return scatter_by_partition(job, entries, plan, threads, scratch);
    if (leaves_crowds_unshared(job, threads)) {
        any_box part = whole(job.shape.loops);
        part[job.shape.lead()] = positions;
        return scatter_zones(job, part, {0, key_zones::count});
    }
    // Each bucket skips about in the source, which costs a few threads more than uneven shares do.
    const auto buckets = std::bit_floor(static_cast<uint64_t>(plan.buckets));
    const auto few = std::min(buckets, std::bit_ceil(static_cast<uint64_t>(threads)));
    plan.deal(static_cast<int64_t>(threads < tuning::fewest_partitioning_threads ? few : buckets), keys_in_a_line);
    plan.sorts_buckets = false;
    scatter_by_partition(job, entries, plan, threads, scratch);
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
