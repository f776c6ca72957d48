#pragma once

// How a scatter is shared between threads without atomics. The choice follows from sizes alone, never from the
// number of threads, so that sums round the same way on any number of them.

#include "gatherfuse/runtime/scatter_lists.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// What the choice needs to know besides the job.
struct scatter_facts {
    /// Scratch stays within this.
    int64_t index_bytes = 0;
    int64_t index_size = 0;
    int64_t destination_size = 0;
    /// The destination's elements fill the memory that they span.
    bool gapless = false;
    bool has_plan = false;
};

struct scatter_strategy {
    enum class kind : std::uint8_t {
        /// One loop in the index's order.
        plain,
        /// Each thread reads the whole index, and writes only the keys in its own range.
        ranges,
        /// Points that differ in a dimension other than the indexed one never collide.
        split,
        /// Each share of the index has a copy of a small destination, and the copies are merged in order.
        private_copies,
        /// Sorting the entries first turns random updates of a large destination into random reads.
        grouped,
        /// The same, with the sorting done already.
        planned
    };

    kind how = kind::plain;
    int64_t tasks = 1;
    int64_t scratch_bytes = 0;
    /// For `split` and `private_copies`, the counter that is cut; for `split`, the length of each task's part of it.
    size_t cut = 0;
    int64_t length = 0;
    /// For `grouped` and `planned`, the shares of the entries in each plane, and the part of the scratch that they
    /// spill into.
    int64_t shares = 1;
    int64_t spill_bytes = 0;
    grouping_plan grouping{};
};

/// The counters that are neither an entry's nor a column's.
[[gnu::noinline, gnu::cold]] inline any_extents planes_of(const scatter_job& job) {
    any_extents planes = job.shape.loops;
    for (size_t v = 0; v < job.shape.counters; ++v)
        if (job.out.strides[v] == 0 || v == job.shape.inner()) planes[v] = 1;
    return planes;
}

/// Tasks take equal shares of the entries, whatever the groups' sizes, in each plane.
[[gnu::noinline, gnu::cold]] inline scatter_strategy by_groups(const scatter_job& job, scatter_strategy::kind how) {
    const int64_t planes = size_of(planes_of(job));
    const int64_t row_bytes = job.columns() * job.element_size;
    const int64_t affordable = std::max<int64_t>(2, tuning::spill_bytes / row_bytes);
    const int64_t worthwhile = job.shape.points() / planes / ceil_div(tuning::task_work, job.shape.work());
    scatter_strategy chosen{how};
    if (planes < tuning::enough_planes)
        chosen.shares = std::clamp<int64_t>(worthwhile, 1, std::min(affordable, tuning::max_group_shares));
    chosen.tasks = planes * chosen.shares;
    // A group can be split between tasks only if each part can start from nothing.
    if (chosen.shares > 1 && job.functions.monoid != nullptr)
        chosen.scratch_bytes = chosen.spill_bytes =
            ceil_div(chosen.tasks * row_bytes, sizeof(int64_t)) * int64_t{sizeof(int64_t)};
    return chosen;
}

[[gnu::cold]] inline std::optional<scatter_strategy> through_plan(const scatter_job& job, const scatter_facts& facts) {
    const bool inner_fits = job.shape.loops[job.shape.inner()] == 1 || (job.step() != 0) == job.functions.moves_rows;
    if (!facts.has_plan || !inner_fits || size_of(job.entry_extents()) != facts.index_size || facts.index_size == 1 ||
        tuning::most_keys_for_an_entry * facts.index_size < job.keys)
        return std::nullopt;
    return by_groups(job, scatter_strategy::kind::planned);
}

[[gnu::cold]] inline std::optional<scatter_strategy> by_splitting(const scatter_job& job) {
    const any_extents& loops = job.shape.loops;
    const size_t inner = job.shape.inner();
    size_t cut = inner;
    for (size_t v = 0; v < inner; ++v)
        if (job.out.strides[v] != 0 && loops[v] >= tuning::fewest_split_positions &&
            (cut == inner || loops[v] > loops[cut]))
            cut = v;
    int64_t length = std::max(ceil_div(loops[cut], tuning::max_tasks / 2),
                              tuning::task_work / job.shape.work() / (job.shape.points() / loops[cut]));
    if (cut == inner) {
        const int64_t least =
            (job.functions.moves_rows ? tuning::split_row_bytes : tuning::split_element_bytes) / job.element_size;
        length = ceil_div(std::max(length, least), tuning::task_alignment) * tuning::task_alignment;
        if (job.step() == 0 || loops[cut] < 2 * length) return std::nullopt;
    }
    return scatter_strategy{scatter_strategy::kind::split, ceil_div(loops[cut], length), 0, cut, length};
}

[[gnu::cold]] inline std::optional<scatter_strategy> by_private_copies(const scatter_job& job,
                                                                       const scatter_facts& facts) {
    if (job.functions.monoid == nullptr || !facts.gapless) return std::nullopt;
    const any_extents& loops = job.shape.loops;
    const auto cut = static_cast<size_t>(std::max_element(loops.begin(), loops.end()) - loops.begin());
    const int64_t bytes = facts.destination_size * job.element_size;
    const int64_t updates = job.shape.points() / facts.destination_size;
    const int64_t worthwhile = std::max(std::min<int64_t>(2, updates / tuning::updates_for_two_copies),
                                        updates / tuning::updates_for_more_copies);
    const int64_t most =
        std::min({worthwhile, (facts.index_bytes - tuning::cache_line) / bytes,
                  job.shape.points() / (tuning::task_work / job.shape.work()), loops[cut], tuning::max_private_copies});
    if (most < 2) return std::nullopt;
    const auto copies = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(most)));
    return scatter_strategy{scatter_strategy::kind::private_copies, copies, copies * bytes, cut};
}

[[gnu::cold]] inline std::optional<scatter_strategy> by_grouping(const scatter_job& job, const scatter_facts& facts) {
    const int64_t entries = size_of(job.entry_extents());
    if (!job.functions.moves_rows || !job.exceeds_cache || entries * job.columns() != job.shape.points() ||
        job.step() != 1 || job.columns() * job.element_size < tuning::cache_line)
        return std::nullopt;
    scatter_strategy chosen = by_groups(job, scatter_strategy::kind::grouped);
    chosen.grouping =
        grouping_plan(job.shape, entries, job.keys, facts.index_bytes - chosen.spill_bytes - 2 * tuning::cache_line);
    if (chosen.grouping.slab == 0) return std::nullopt;
    chosen.scratch_bytes += chosen.grouping.positions * int64_t{sizeof(grouping_plan::position)};
    return chosen;
}

/// The number of ranges follows the thread count. Each key still gets its updates in order, from one loop.
[[gnu::noinline, gnu::cold]] inline scatter_strategy in_index_order(const scatter_job& job) {
    const bool wide = job.functions.moves_rows && job.columns() * job.element_size >= tuning::wide_row_bytes &&
                      job.shape.points() >= tuning::least_ranged_work;
    if (!job.exceeds_cache && !wide) return {};
    return {scatter_strategy::kind::ranges,
            is_small(job.shape.points(), job.shape.work()) ? 1 : job.shape.threads(job.keys)};
}

/// The first strategy that applies.
[[gnu::noinline, gnu::cold]] inline scatter_strategy choose_strategy(const scatter_job& job,
                                                                     const scatter_facts& facts) {
    if (const auto chosen = through_plan(job, facts)) return *chosen;
    if (is_small(job.shape.points(), job.shape.work())) return in_index_order(job);
    if (const auto chosen = by_splitting(job)) return *chosen;
    if (const auto chosen = by_private_copies(job, facts)) return *chosen;
    if (const auto chosen = by_grouping(job, facts)) return *chosen;
    return in_index_order(job);
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
