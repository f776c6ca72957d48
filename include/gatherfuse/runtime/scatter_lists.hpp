#pragma once

// Scattering from lists of entries: those that one thread owns, or those of one bucket.

#include "gatherfuse/runtime/column_tiles.hpp"
#include "gatherfuse/runtime/grouping.hpp"
#include "gatherfuse/runtime/scatter_job.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// One task's way to apply lists: by the fused loop, or else by strips.
class list_applier {
public:
    /// Calls `use` with an applier for `part`, whose counters outside the entries' must each have one value whenever
    /// a list is applied, unless the job is one list.
    [[GATHERFUSE_LEAN]] static void with(const scatter_job& job, const any_box& part,
                                         cold_ref<void(const list_applier&)> use) {
        if (!job.fuses_lists)
            return strip_evaluator::with(*job.value_strips, job.kernel, [&](strip_evaluator& strips) {
                use(list_applier(job, part, nullptr, &strips));
            });
        kernel_copy::with(job.shape, job.kernel, [&](const kernel_copy& copy) {
            for (const leaf_entry& leaf : job.shape.leaves) {
                if (leaf.strides == nullptr) continue;
                int64_t* const strides = copy.own(leaf.strides);
                std::swap(strides[job.listed], strides[job.entry]);
                std::swap(strides[0], strides[job.entry]);
            }
            use(list_applier(job, part, &copy, nullptr));
        });
    }

    [[nodiscard]] update_list empty_list(const int64_t* entries, const update_run* runs) const {
        const interval columns = job_.functions.moves_rows ? part_[job_.shape.inner()] : interval{0, 1};
        return {entries,      0, 0, runs, 0, first(), columns, 0, job_.step(), job_.source_exceeds_cache, false,
                job_.distance};
    }

    [[nodiscard]] any_extents first() const { return first_point(part_); }
    /// The place of key 0.
    [[nodiscard]] std::byte* origin() const { return job_.place_of(first()); }

    /// Applies a list. If it `spills`, an entry's rows lie side by side at its place.
    [[GATHERFUSE_LEAN]] void apply(update_list list, bool spills = false) const {
        if (spills) list.step = 1;
        if (strips_ != nullptr) return for_each_plane(list, spills, [&] { apply_by_strips(list); });
        if (list.is_unsorted && job_.functions.listed != nullptr && !job_.fuses_planes)
            return for_each_plane(list, spills, [&] { job_.functions.listed(kernel_->kernel(), list); });
        apply_by_tiles(list, spills);
    }

private:
    list_applier(const scatter_job& job, const any_box& part, const kernel_copy* kernel, strip_evaluator* strips)
        : job_(job),
          part_(part),
          kernel_(kernel),
          strips_(strips),
          fits_in_order_(kernel != nullptr && job.functions.tiles_in_order.back() != nullptr &&
                         (job.functions.fits_in_order == nullptr || job.functions.fits_in_order(kernel->kernel()))) {}

    /// Aims the list at each of an entry's rows in turn, so that those are applied while what they share is cached.
    [[GATHERFUSE_LEAN]] void for_each_plane(update_list& list, bool spills, cold_ref<void()> visit) const {
        const size_t inner = job_.shape.inner();
        const int64_t start = offset_at(list.origin, job_.out.strides, inner);
        any_box planes = part_;
        for (size_t v = 0; v <= job_.entry; ++v) planes[v] = {list.origin[v], list.origin[v] + 1};
        const size_t first_counter = kernel_ != nullptr ? job_.entry : 0;
        int64_t plane = 0;
        do {
            list.offset = job_.element_size *
                          (spills ? plane++ * job_.columns() : offset_at(list.origin, job_.out.strides, inner) - start);
            std::swap(list.origin[0], list.origin[first_counter]);
            visit();
            std::swap(list.origin[0], list.origin[first_counter]);
        } while (advance(list.origin, planes, inner));
    }

    [[GATHERFUSE_APART]] static void count_from(int64_t first, int64_t* out, int64_t count) {
        for_each_independent({0, count}, [&](int64_t i) GATHERFUSE_INLINE_LAMBDA { out[i] = first + i; });
    }

    /// Takes a few runs at a time, so that each tile finds the lines that it shares with the one before still cached.
    [[GATHERFUSE_LEAN]] void apply_by_tiles(update_list list, bool spills) const {
        const scatter_functions& functions = job_.functions;
        std::array<int64_t, tuning::listed_entries + 2 * tuning::grouped_lead * tuning::element_prefetch_distance>
            counted;
        const auto list_entries = [&] {
            if (list.entries != nullptr) return;
            count_from(list.origin[job_.entry], counted.data(), list.count + 2 * list.distance);
            list.entries = counted.data();
        };
        const bool in_order = list.entries == nullptr && fits_in_order_;
        if (!in_order) list_entries();
        if (in_order && job_.source_is_in_memory) prefetch_addresses(list);
        const int64_t entry_columns = job_.inner_planes() * list.columns.size();
        const column_tile first(list.columns, functions.simd_width, job_.shape.traits);
        const int64_t together = first.columns.size() == entry_columns
                                     ? list.count
                                     : ceil_div(tuning::tiled_bytes, entry_columns * job_.element_size);
        // The hardware follows rows in order, unless each is one masked load.
        list.prefetches_source |=
            first.kind == tile_kind::partial && job_.shape.points() * job_.element_size > tuning::shared_cache_bytes;
        const int64_t prefetched_until = list.prefetches_source ? list.listed - 2 * list.distance : 0;
        interval runs{0, 0};
        const auto apply_tile = [&](const void* kernel, const column_tile& tile) {
            const int64_t offset = list.offset + (tile.columns.begin - list.columns.begin) * job_.element_size;
            grouped_tile_loop loop = in_order ? tile.loop_among(functions.tiles_in_order) : nullptr;
            if (loop == nullptr) list_entries(), loop = tile.loop_among(functions.tiles);
            loop(kernel, list, {runs, tile.columns, offset, prefetched_until});
        };
        for (; runs.end < list.run_count; runs.begin = runs.end) {
            const int64_t enough = together + (runs.end > 0 ? list.runs[runs.end - 1].end : 0);
            runs.end = enough < list.count ? runs.end + 1 : list.run_count;
            while (runs.end < list.run_count && list.runs[runs.end - 1].end < enough) ++runs.end;
            if (job_.fuses_planes)
                apply_joined_tiles(list, runs, prefetched_until);
            else
                for_each_plane(list, spills, [&] {
                    for_each_tile(job_.shape, kernel_->kernel(), list.columns, functions.simd_width, full_tiles::one,
                                  apply_tile);
                });
        }
    }

    /// Asks for the indices and per-row values that the next list of entries in order will prefetch its rows by. Its
    /// counters are the entries and the columns.
    void prefetch_addresses(const update_list& list) const {
        const int64_t first = list.origin[0] + list.count + 2 * list.distance;
        for (size_t number = job_.shape.key_leaves; number < job_.shape.leaves.size(); ++number) {
            const leaf_entry& leaf = job_.shape.leaves[number];
            if (leaf.data == nullptr || leaf.strides[1] != 0) continue;
            if (const int64_t step = leaf.strides[0] * leaf.element_size; step > 0 && step <= tuning::cache_line)
                prefetch_bytes(displaced(kernel_->own(leaf).address(), first * step), list.count * step);
        }
    }

    void apply_joined_tiles(update_list list, interval runs, int64_t prefetched_until) const {
        std::swap(list.origin[0], list.origin[job_.entry]);
        const int64_t row = list.columns.size();
        const int64_t most = most_batches * job_.functions.simd_width / row * row;
        for (interval left{0, part_[job_.entry + 1].size() * row}; left.size() > 0; left.begin += most)
            job_.functions.joined_tile(kernel_->kernel(), list,
                                       {runs,
                                        {left.begin, std::min(left.end, left.begin + most)},
                                        left.begin * job_.element_size,
                                        prefetched_until});
    }

    [[GATHERFUSE_LEAN]] void apply_by_strips(const update_list& list) const {
        const strip_layout& layout = job_.value_strips->layout;
        const size_t inner = job_.shape.inner();
        const int64_t width = job_.functions.moves_rows ? layout.extents[inner] : 1;
        any_box strip;
        for (size_t v = 0; v < max_rank; ++v) strip[v] = {list.origin[v], list.origin[v] + 1};
        int64_t planes = 1;
        if (job_.joins_planes) {
            // The strip of an earlier plane may have taken this one too.
            interval& joined = strip[inner - 1];
            if ((joined.begin - part_[inner - 1].begin) % layout.extents[inner - 1] != 0) return;
            joined.end = std::min(part_[inner - 1].end, joined.begin + layout.extents[inner - 1]);
            planes = joined.size();
        }
        const update_run* run = list.runs;
        for (int64_t first = 0; first < list.count; first += layout.extents[job_.entry]) {
            const interval entries{first, std::min(list.count, first + layout.extents[job_.entry])};
            while (run->end <= first) ++run;
            for (int64_t column = list.columns.begin; column < list.columns.end; column += width) {
                const int64_t columns = std::min(width, list.columns.end - column);
                if (job_.functions.moves_rows) strip[inner] = {column, column + columns};
                strip[job_.entry] = {list.origin[job_.entry] + entries.begin, list.origin[job_.entry] + entries.end};
                strips_->evaluate(strip, list.entries != nullptr ? list.entries + first : nullptr);
                job_.functions.by_runs(
                    job_.reduction,
                    {run, entries, strips_->values(), planes * columns,
                     list.offset + (column - list.columns.begin) * list.step * job_.element_size, list.step});
            }
        }
    }

    const scatter_job& job_;
    const any_box& part_;
    /// One of these is null. The kernel is a copy, in which the entries have changed places with the first counter.
    const kernel_copy* kernel_;
    strip_evaluator* strips_;
    bool fits_in_order_;
};

/// In a tile, an entry prefetches only if it has some listed after it. The list's `entries` must have room for those.
inline void pad_for_tiles(update_list& list, int64_t* entries) {
    std::fill_n(entries + list.count, 2 * list.distance, entries[list.count - 1]);
    list.listed = list.count + 2 * list.distance;
}

inline constexpr auto is_kept = [](int64_t key) { return key >= 0; };

/// Collects entries that each have a place of their own, and applies them a list at a time.
class entry_collector {
public:
    entry_collector(const scatter_job& job, const list_applier& lists)
        : lists_(lists),
          list_(lists.empty_list(entries_.data(), runs_.data())),
          origin_(lists.origin()),
          key_bytes_(job.key_bytes()),
          exceeds_cache_(job.exceeds_cache) {
        list_.is_unsorted = !job.follows_runs;
    }

    void prefetch_sources() { list_.prefetches_source = true; }

    /// For when the applier's part has moved to another plane, and nothing is left of the last.
    void start_plane() {
        list_.origin = lists_.first();
        origin_ = lists_.origin();
    }

    /// Adds `count` entries, but leaves out, without a branch, those whose key it does not own.
    template <class Entry, class Key, class Owns>
    GATHERFUSE_INLINE void add(int64_t count, const Entry entry_at, const Key key_at, const Owns owns) {
        for (int64_t i = 0; i < count;) {
            size_t next = count_;
            std::byte* const origin = origin_;
            const int64_t key_bytes = key_bytes_;
            for (; i < count && next < runs_.size(); ++i) {
                const int64_t key = key_at(i);
                entries_[next] = entry_at(i);
                runs_[next] = {displaced(origin, key * key_bytes), static_cast<int64_t>(next) + 1};
                next += owns(key) ? 1U : 0U;
            }
            count_ = next;
            if (next == runs_.size()) flush();
        }
    }

    [[GATHERFUSE_LEAN]] void flush() {
        list_.count = list_.listed = list_.run_count = static_cast<int64_t>(std::exchange(count_, 0));
        if (list_.count == 0) return;
        update_list list = list_;
        list.prefetches_places = exceeds_cache_ && !goes_in_order();
        // The hardware stops following a source in order while the memory is busy with those.
        list.prefetches_source |= list.prefetches_places;
        if (!list.is_unsorted) join_runs(list);
        lists_.apply(list);
    }

private:
    /// Makes one run of neighbours that have the same place.
    void join_runs(update_list& list) {
        update_run* const runs = runs_.data();
        int64_t last = 0;
        for (int64_t i = 1; i < list.count; ++i, keep_scalar()) {
            const update_run next = runs[i];
            last += next.place != runs[i - 1].place ? 1 : 0;
            runs[last] = next;
        }
        list.run_count = last + 1;
        pad_for_tiles(list, entries_.data());
    }

    /// Whether a few of the places suggest that all go up by small steps, which the hardware follows by itself.
    [[nodiscard]] bool goes_in_order() const {
        const int64_t gap = list_.count / tuning::sampled_positions;
        for (int64_t i = 1; i < tuning::sampled_positions; ++i) {
            const int64_t step = runs_.data()[i * gap].place - runs_.data()[(i - 1) * gap].place;
            if (step < 0 || step >= 2 * gap * key_bytes_) return false;
        }
        return true;
    }

    std::array<int64_t, tuning::listed_entries + 2 * tuning::element_prefetch_distance> entries_;
    std::array<update_run, tuning::listed_entries> runs_;
    size_t count_ = 0;
    const list_applier& lists_;
    update_list list_;
    std::byte* origin_;
    int64_t key_bytes_;
    bool exceeds_cache_;
};

/// Visits the strips of a wide scatter's keys in `part`: one key for each entry of each plane.
[[GATHERFUSE_LEAN]] inline void read_listed_keys(const scatter_job& job, any_box part,
                                                 function_ref<void(const strip_evaluator&, const any_box&)> visit) {
    for (size_t v = job.entry + 1; v < job.shape.counters; ++v) part[v].end = part[v].begin + 1;
    evaluate_strips(*job.key_strips, job.kernel, part, visit);
}

/// The keys that one thread applies: a range of them, or a hand of many short ranges.
struct owned_keys {
    interval range;
    /// Unless it is the range itself that they must be in, keys lose this many bits and are hashed to 32.
    unsigned shift = 0;
    uint64_t factor = uint64_t{1} << 32U;

    /// Dealing evens out the `owners`' shares where low keys are the commonest.
    static owned_keys dealt(int64_t keys, int64_t owners, int64_t owner) {
        const auto length = static_cast<uint64_t>(keys / (tuning::ranges_of_an_owner * owners));
        return {share_of(int64_t{1} << 32, owners, owner), static_cast<unsigned>(std::bit_width(length)), golden_ratio};
    }

    GATHERFUSE_INLINE bool operator()(int64_t key) const {
        return range.holds(static_cast<int64_t>(static_cast<uint64_t>(key >> shift) * factor >> 32U) | key >> 63);
    }
};

/// Applies the entries of `part` in order: all, or those whose keys are `owned`. A list ends where its plane does,
/// unless all are one.
[[GATHERFUSE_LEAN]] inline void scatter_in_order(const scatter_job& job, const any_box& part, const owned_keys* owned) {
    any_box plane = part;
    list_applier::with(job, plane, [&](const list_applier& lists) {
        entry_collector collected(job, lists);
        read_listed_keys(job, part, [&](const strip_evaluator& strips, const any_box& strip) {
            const interval entries = strip[job.entry];
            const int64_t* keys = strips.keys();
            any_extents at = first_point(strip);
            do {
                for (size_t v = 0; v < job.entry; ++v) plane[v] = {at[v], at[v] + 1};
                if (entries.begin == part[job.entry].begin && !job.is_one_list) collected.start_plane();
                const auto entry_at = [first =
                                           at[job.listed] + (job.is_paired ? (at[0] - part[0].begin) << pair_shift : 0),
                                       step = job.listed == job.entry ? 1 : 0](int64_t i) { return first + i * step; };
                const auto key_at = [=](int64_t i) { return keys[i]; };
                if (owned != nullptr)
                    collected.add(entries.size(), entry_at, key_at, *owned);
                else
                    collected.add(entries.size(), entry_at, key_at, is_kept);
                if (entries.end == part[job.entry].end && !job.is_one_list) collected.flush();
                keys += entries.size();
            } while (advance(at, strip, job.entry));
        });
        collected.flush();
    });
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
