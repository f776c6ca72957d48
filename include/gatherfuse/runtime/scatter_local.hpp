#pragma once

// A scatter's part in `local_owners`. Its entries must be sortable, and its keys and values have their strips.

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

/// Applies the entries at some `positions` of the lead counter, by local owners or else through a partition.
[[gnu::noinline, GATHERFUSE_COLD]] inline void scatter_grouped(const scatter_job& job, interval positions,
                                                               const partition_plan& plan, int threads,
                                                               std::byte* scratch) {
    const size_t lead = job.shape.lead();
    const int64_t length = ceil_div(tuning::shortest_surveyed_stretch, job.shape.points() / job.shape.loops[lead]);
    const auto positions_of = [&](interval blocks) {
        return interval{positions.begin + blocks.begin * length,
                        std::min(positions.end, positions.begin + blocks.end * length)};
    };
    // Sorted buckets may keep other NaNs than an owner's lists would.
    const bool surveys = job.places == 0 && job.keys <= std::numeric_limits<std::uint32_t>::max() &&
                         (job.shape.traits & has::observable) == 0 &&
                         (!plan.sorts_buckets || job.fuses_planes || job.loops_agree());
    local_owners owners(ceil_div(positions.size(), length), threads);
    if (!surveys || !owners.settle([&](interval blocks, std::uint8_t* marks) {
            mark_zones_of(job, positions_of(blocks), job.shape.loops[lead], marks);
        }))
        return scatter_by_partition(job, positions, plan, threads, scratch);
    owners.run([&](interval blocks, interval zones, int /*slot*/) {
        any_box part = whole(job.shape.loops);
        part[lead] = positions_of(blocks);
        scatter_zones(job, part, zones);
    });
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
