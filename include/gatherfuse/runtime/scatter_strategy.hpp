#pragma once

// How a scatter is shared between threads without atomics. Whatever changes the order of a sum follows from sizes
// alone, so that it rounds the same way on any number of threads. The ways that keep each key's updates in the index's
// order may follow the number of threads.

#include "gatherfuse/runtime/private_copies.hpp"
#include "gatherfuse/runtime/scatter_buckets.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// What the choice needs to know besides the job.
struct scatter_facts {
    /// Scratch stays within this, or within `tuning::scratch_bytes_of_a_thread` for each of many threads.
    int64_t index_bytes = 0;
    int64_t index_size = 0;
    /// Some keys are errors, and have yet to be looked for.
    bool checks_keys = false;
    int64_t destination_size = 0;
    /// The destination's elements fill the memory that they span.
    bool gapless = false;
    bool has_plan = false;
    /// Its plan has its entries in order; and it has their keys, and not only offsets.
    bool is_sorted = false;
    bool has_keys = false;
    bool excludes_self = false;
    bool has_distinct_keys = false;
    pick_order source_order = pick_order::unknown;
};

struct scatter_strategy {
    enum class kind : std::uint8_t {
        /// One loop in the index's order.
        plain,
        /// Each of a few threads reads the whole index, and writes only the keys in its own range.
        ranges,
        /// Points that differ in a dimension other than the indexed one never collide.
        split,
        /// Each share of the index has a copy of a small destination, and the copies are merged in order.
        private_copies,
        /// The entries are partitioned by ranges of the destination first.
        grouped,
        /// A plan has sorted them by key already.
        planned
    };

    kind how = kind::plain;
    int64_t tasks = 1;
    int64_t scratch_bytes = 0;
    /// For `split` and `private_copies`, the counter that is cut; for `split`, the length of each task's part of it.
    size_t cut = 0;
    int64_t length = 0;
    /// For `planned`, the shares of the entries in each plane.
    int64_t shares = 1;
    /// For `planned`: each share is scattered as if there were no plan, which only says where to cut.
    bool by_keys = false;
    /// For `grouped`, and for `private_copies` that are too few for the threads. It comes last in the scratch.
    partition_plan grouping{};
    copy_plan copies{};
    /// This strategy does not use the direct loops, or one that more threads would pick does not. NaNs must then come
    /// out the same, so neither uses them.
    bool may_be_shared = false;

    /// Whether threads may divide the keys between them.
    [[nodiscard]] bool shares_keys() const { return grouping.slab > 0 || (how == kind::ranges && tasks > 1); }
};

/// The counters outside the entries'.
[[gnu::noinline, GATHERFUSE_COLD]] inline any_extents planes_of(const scatter_job& job) {
    any_extents planes = filled<max_rank>(1);
    std::copy_n(job.shape.loops.begin(), job.entry, planes.begin());
    return planes;
}

/// Whether the keys of an unsorted plan are a quicker way than its groups. Following its order would miss the cache for
/// each stored value, where following the keys hits a small destination.
[[GATHERFUSE_COLD]] inline bool keys_beat_groups(const scatter_job& job, bool excludes_self, bool has_short_groups) {
    const int64_t bytes = job.keys * job.entry_bytes();
    // Without tiles, short groups would not make up for it even with a large destination.
    if (!job.fuses_lists && !excludes_self)
        return job.by_columns || has_short_groups || bytes <= tuning::shared_cache_bytes;
    // Tiled rows need a destination so small that threads can each have a copy of it.
    const auto has_uncached_rows = [&](const leaf_entry& leaf) {
        return leaf.moves_along(job.entry) && leaf.moves_along(job.shape.inner()) &&
               leaf.origin.memory.size() > tuning::shared_cache_bytes;
    };
    return job.wide && !job.source_exceeds_cache && bytes <= tuning::copied_bytes_of_a_thread &&
           any_leaf(job.shape.leaves, has_uncached_rows);
}

/// Tasks take equal shares of the entries, whatever the groups' sizes, in each plane.
[[gnu::noinline, GATHERFUSE_COLD]] inline scatter_strategy through_plan(const scatter_job& job,
                                                                        const scatter_facts& facts) {
    const bool inner_fits = job.shape.loops[job.shape.inner()] == 1 || (job.step() != 0) == job.functions.moves_rows;
    if (!facts.has_plan || !inner_fits || job.out.strides[job.entry] != 0 ||
        job.shape.loops[job.entry] != facts.index_size || facts.index_size == 1 ||
        tuning::most_keys_for_an_entry * facts.index_size < job.keys)
        return {};
    const int64_t planes = size_of(planes_of(job));
    const int64_t smallest_plane = facts.excludes_self && !job.functions.moves_rows ? tuning::smallest_excluding_plane
                                                                                    : tuning::smallest_planned_plane;
    if (planes > 1 && !job.wide && job.shape.points() < planes * smallest_plane) return {};
    const int64_t spill = job.entry_bytes();
    const bool is_narrow = spill < tuning::narrowest_fused_row_bytes || job.by_columns || std::abs(job.step()) > 1;
    const bool has_short_groups = facts.index_size < tuning::shortest_followed_group * job.keys;
    if (facts.has_keys && !facts.is_sorted && keys_beat_groups(job, facts.excludes_self, has_short_groups)) return {};
    const int64_t affordable = std::max<int64_t>(2, tuning::spill_bytes / spill);
    const int64_t worthwhile = job.shape.points() / planes / ceil_div(tuning::task_work, job.shape.work());
    scatter_strategy chosen{scatter_strategy::kind::planned};
    chosen.shares = std::max<int64_t>(1, std::min({worthwhile, affordable, tuning::max_tasks / planes}));
    chosen.tasks = planes * chosen.shares;
    chosen.by_keys = is_narrow && facts.has_keys && !facts.excludes_self && facts.is_sorted && has_short_groups;
    // A group can be split between tasks only if each part can start from nothing.
    if (chosen.shares > 1 && !chosen.by_keys && job.functions.monoid != nullptr)
        chosen.scratch_bytes = chosen.tasks * spill;
    return chosen;
}

[[GATHERFUSE_COLD]] inline scatter_strategy by_splitting(const scatter_job& job) {
    const any_extents& loops = job.shape.loops;
    const size_t inner = job.shape.inner();
    const int64_t least_bytes = job.functions.moves_rows ? tuning::split_row_bytes : tuning::split_element_bytes;
    size_t cut = inner;
    for (size_t v = 0; v < inner; ++v) {
        // A short row of one entry is better kept with the entry's other rows.
        const bool within_entry = job.is_one_list && job.columns() * job.element_size < least_bytes;
        if (job.out.strides[v] != 0 && !within_entry && loops[v] >= tuning::fewest_split_positions &&
            (cut == inner || loops[v] > loops[cut]))
            cut = v;
    }
    int64_t length = std::max(ceil_div(loops[cut], tuning::max_tasks / 2),
                              tuning::task_work / job.shape.work() / (job.shape.points() / loops[cut]));
    if (cut == inner && !job.by_columns) {
        length =
            ceil_div(std::max(length, least_bytes / job.element_size), tuning::task_alignment) * tuning::task_alignment;
        if (job.step() == 0 || loops[cut] < 2 * length) return {};
    }
    length = std::max(length, cut == inner && !job.source_by_columns ? tuning::cache_line / job.element_size : 1);
    if (cut == inner && length >= loops[cut]) return {};
    // Whole groups of columns, unless that would leave a thread idle.
    if (const int64_t whole_groups = ceil_div(length, narrow_columns) * narrow_columns;
        cut == inner && job.groups_columns && job.functions.agree.on_elements &&
        ceil_div(loops[cut], whole_groups) >= job.shape.threads(ceil_div(loops[cut], length)))
        length = whole_groups;
    return scatter_strategy{scatter_strategy::kind::split, ceil_div(loops[cut], length), 0, cut, length};
}

/// Entries whose keys all differ never collide, so each task takes a stretch of them.
[[GATHERFUSE_COLD]] inline scatter_strategy by_entries(const scatter_job& job) {
    const int64_t entries = job.shape.loops[job.entry];
    const int64_t length =
        ceil_div(entries, std::min(tasks_for(job.shape.points() * job.shape.work()), tuning::max_tasks / 2));
    return {scatter_strategy::kind::split, ceil_div(entries, length), 0, job.entry, length};
}

inline int64_t scratch_budget(const scatter_facts& facts, int threads) {
    return std::max(facts.index_bytes,
                    threads >= tuning::fewest_partitioning_threads ? threads * tuning::scratch_bytes_of_a_thread : 0);
}

/// A partition of one of `shares` equal parts of the entries. It has no slab if the scatter cannot be partitioned.
[[gnu::noinline, GATHERFUSE_COLD]] inline partition_plan partition_of(const scatter_job& job,
                                                                      const scatter_facts& facts, int64_t shares,
                                                                      int threads) {
    const int64_t budget = scratch_budget(facts, threads);
    if (!has_sortable_entries(job)) return {};
    partition_plan plan(ceil_div(job.entries(), shares), job.sorted_keys(),
                        job.wide ? entry_records(job).bytes() : job.columns() * job.element_size, budget, threads);
    const int64_t bytes = job.sorted_bytes();
    plan.sweeps_ranges = !job.wide && facts.gapless && bytes > tuning::shared_cache_bytes &&
                         plan.slab * tuning::most_swept_bytes_for_an_entry >= bytes;
    return plan;
}

inline scatter_strategy by_partition(const partition_plan& grouping, int threads) {
    return {.how = scatter_strategy::kind::grouped,
            .tasks = threads,
            .scratch_bytes = grouping.scratch_bytes(),
            .grouping = grouping};
}

/// A split into few parts leaves a large machine idle, which partitions the entries instead. Both keep their order.
[[GATHERFUSE_COLD]] inline scatter_strategy split_or_partition(scatter_strategy split, const scatter_job& job,
                                                               const scatter_facts& facts) {
    if (split.tasks > tuning::most_partitioned_parts || job.shape.points() < split.tasks * tuning::least_ranged_work)
        return split;
    // A few threads would lose more by giving up the direct loop of single elements than many would gain.
    if (job.fuses_directly && !job.functions.moves_rows) return split;
    const int threads = job.shape.threads(job.shape.points() / tuning::task_work);
    const partition_plan grouping = partition_of(job, facts, 1, threads);
    split.may_be_shared = grouping.slab > 0 && !job.functions.agree.everywhere;
    return grouping.slab > 0 && threads >= tuning::fewest_partitioning_threads * split.tasks
               ? by_partition(grouping, threads)
               : split;
}

/// How many cache lines its entries update, counting each time.
[[gnu::noinline, GATHERFUSE_COLD]] inline int64_t updated_lines(const scatter_job& job) {
    const int64_t together = job.step() == 1 ? std::max<int64_t>(1, tuning::cache_line / job.element_size) : 1;
    return job.shape.points() / std::min(job.columns(), together);
}

[[GATHERFUSE_COLD]] inline scatter_strategy by_private_copies(const scatter_job& job, const scatter_facts& facts) {
    if (job.functions.monoid == nullptr || !facts.gapless) return {};
    const any_extents& loops = job.shape.loops;
    const auto cut = static_cast<size_t>(std::max_element(loops.begin(), loops.end()) - loops.begin());
    const int64_t bytes = facts.destination_size * job.element_size;
    const int64_t updates = job.shape.points() / facts.destination_size;
    const int64_t worthwhile =
        std::max({std::min<int64_t>(2, updates / tuning::updates_for_two_copies),
                  updates / tuning::updates_for_more_copies, cached_copies_for(updated_lines(job), bytes)});
    // Small copies need not all be held at once: two threads hold three.
    const int64_t held = (facts.index_bytes - tuning::cache_line) / whole_lines(bytes);
    const int64_t affordable = held >= 3 && bytes <= tuning::copied_bytes_of_a_thread ? worthwhile : held;
    const int64_t most = std::min({worthwhile, affordable, job.shape.points() / (tuning::task_work / job.shape.work()),
                                   loops[cut], tuning::max_private_copies});
    if (most < 2) return {};
    const auto copies = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(most)));
    scatter_strategy chosen{scatter_strategy::kind::private_copies, copies, 0, cut};
    const int sharing = job.shape.threads(copies);
    chosen.copies = {copies, whole_lines(bytes), sharing, scratch_budget(facts, sharing) - tuning::cache_line};
    chosen.scratch_bytes = chosen.copies.scratch_bytes();
    if (copies > tuning::most_partitioned_parts || cut != job.shape.lead() ||
        job.shape.points() < copies * tuning::least_ranged_work)
        return chosen;
    const int threads = job.shape.threads(tuning::max_tasks);
    const partition_plan grouping = partition_of(job, facts, copies, threads);
    const bool partitions = grouping.slab > 0 && threads >= tuning::fewest_partitioning_threads * copies;
    chosen.may_be_shared = partitions || (grouping.slab > 0 && !job.functions.agree.everywhere);
    if (partitions) {
        chosen.grouping = grouping;
        chosen.copies.round = 1;
        chosen.scratch_bytes = chosen.copies.scratch_bytes() + grouping.scratch_bytes();
    }
    return chosen;
}

/// Needs no scratch. Each owner reads every key, so there are only a few, unless each key moves much.
[[gnu::noinline, GATHERFUSE_COLD]] inline scatter_strategy by_ranges(const scatter_job& job) {
    const bool pays = job.exceeds_cache || (job.wide && job.entry_bytes() >= tuning::wide_row_bytes &&
                                            job.shape.points() >= tuning::least_ranged_work);
    if (!pays || is_small(job.shape.points(), job.shape.work())) return {};
    const int64_t most = std::clamp(job.columns() * job.element_size / tuning::row_bytes_for_a_range,
                                    tuning::few_ranges, tuning::most_owners);
    return {.how = scatter_strategy::kind::ranges,
            .tasks = job.shape.threads(std::min(job.keys, most)),
            .may_be_shared = true};
}

/// Whether wide rows meet often enough, in each slab of a partition, to be worth keeping together.
[[gnu::noinline, GATHERFUSE_COLD]] inline bool rows_meet_often(const scatter_job& job, const scatter_facts& facts) {
    return job.wide && job.entries() >= 2 * job.keys && 2 * partition_of(job, facts, 1, 1).slab >= job.keys;
}

/// Those gain from being grouped even on one thread, since a bucket's rows stay in the cache. The price is that the
/// source is read out of order. That is nothing if it was already, and too much if neighbouring entries pick the same
/// rows of a large table. If the scatter is `shared`, so is a source in order: each range would skip about in it.
/// Keys that come in runs are grouped already.
[[gnu::noinline, GATHERFUSE_COLD]] inline bool grouping_saves_misses(const scatter_job& job, const scatter_facts& facts,
                                                                     bool shared) {
    const int64_t row_bytes = job.entry_bytes();
    const bool is_scattered = facts.source_order == pick_order::scattered;
    if (job.follows_runs || facts.source_order == pick_order::close ||
        row_bytes < tuning::wide_row_bytes / (is_scattered ? 2 : 1))
        return false;
    return job.keys * row_bytes > (is_scattered || shared ? tuning::shared_cache_bytes : tuning::least_grouped_bytes());
}

/// Narrow entries gain from it on a few threads if they come to each line of an uncached destination several times. One
/// thread would lose too much if a small share of the keys turned out to have most of the entries.
[[GATHERFUSE_COLD]] inline bool sweeping_saves_misses(const scatter_job& job, const partition_plan& plan, int threads) {
    const int64_t bytes = job.sorted_bytes();
    return threads > 1 && plan.sweeps_ranges && bytes > tuning::kept_table_bytes() &&
           plan.slab * tuning::swept_bytes_for_few_threads >= bytes;
}

[[GATHERFUSE_COLD]] inline scatter_strategy in_index_order(const scatter_job& job, const scatter_facts& facts) {
    scatter_strategy chosen = by_ranges(job);
    if (job.shape.points() < tuning::least_ranged_work) return chosen;
    const int threads = job.shape.threads(job.shape.points() / tuning::task_work);
    partition_plan grouping = partition_of(job, facts, 1, threads);
    if (grouping.slab == 0) return chosen;
    chosen.may_be_shared = chosen.may_be_shared || !job.functions.agree.everywhere;
    const bool meet = rows_meet_often(job, facts);
    grouping.sorts_buckets = meet && job.fuses_lists && grouping.keys_in_a_range() <= tuning::most_sorted_keys;
    const bool groups = threads >= tuning::fewest_partitioning_threads ||
                        sweeping_saves_misses(job, grouping, threads) ||
                        (meet && grouping_saves_misses(job, facts, grouping.sorts_buckets && threads > 1));
    return groups ? by_partition(grouping, threads) : chosen;
}

/// For a scatter in a pass, whose keys that many threads share out. The pass sets the slab and the chunk of its
/// grouping.
[[gnu::noinline, GATHERFUSE_COLD]] inline scatter_strategy within_pass(const scatter_job& job, int threads) {
    if (threads == 0 || job.shape.points() < tuning::least_ranged_work || job.places > 0 ||
        job.keys > std::numeric_limits<partition_plan::key_in_bucket>::max())
        return {};
    const int64_t key_bytes = job.wide ? job.entry_bytes() : job.columns() * job.element_size;
    const int64_t most = std::min(tuning::most_owners, job.keys * key_bytes / tuning::least_owned_bytes);
    scatter_strategy chosen{.grouping = partition_of(job, {}, 1, 1)};
    if (std::min(most, job.keys) < 2 || chosen.grouping.slab == 0) return {};
    // A block's operands are still cached when its buckets are read, so they need no records.
    if (job.wide) chosen.grouping.value_bytes = 0;
    chosen.may_be_shared = !job.functions.agree.everywhere;
    if (threads < (job.wide || job.exceeds_cache ? 2 : tuning::fewest_narrow_owners))
        return {.may_be_shared = chosen.may_be_shared};
    chosen.how = scatter_strategy::kind::grouped;
    chosen.tasks = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(std::min<int64_t>(most, threads))));
    chosen.grouping.deal(chosen.tasks, ceil_div(tuning::dealt_bytes, key_bytes));
    return chosen;
}

/// The first strategy that applies. Each gives `plain` if it does not.
[[gnu::noinline, GATHERFUSE_COLD]] inline scatter_strategy choose_strategy(const scatter_job& job,
                                                                           const scatter_facts& facts) {
    constexpr auto plain = scatter_strategy::kind::plain;
    scatter_strategy chosen = through_plan(job, facts);
    if (is_small(job.shape.points(), job.shape.work())) return chosen;
    if (facts.has_distinct_keys && job.wide && job.is_one_list) return by_entries(job);
    if (chosen.how == plain) chosen = by_splitting(job);
    if (chosen.how == scatter_strategy::kind::split) return split_or_partition(chosen, job, facts);
    if (chosen.how == plain) chosen = by_private_copies(job, facts);
    return chosen.how == plain ? in_index_order(job, facts) : chosen;
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
