#pragma once

// Scatters by destination: each element or row is finished in registers before the next is touched.

#include "gatherfuse/core/grouping.hpp"
#include "gatherfuse/eval/scatter_loops.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// The counters that run over the index's entries: those along which the destination does not move.
template <size_t V>
struct entry_counters {
    /// 1 for the other counters.
    point<V> loops;
    int64_t entries;

    template <class T>
    entry_counters(const point<V>& all, const target<T, V>& out) : loops(all) {
        for (size_t v = 0; v < V; ++v)
            if (out.strides[v] != 0) loops[v] = 1;
        entries = size_of(loops);
    }

    /// `at`, moved to an entry. `Usual` is the counter that has them all, unless they could not be merged.
    template <size_t Usual>
    [[nodiscard]] GATHERFUSE_INLINE point<V> locate(point<V> at, int64_t entry) const {
        if (V == 2 && Usual == 0 ? true : loops[Usual] == entries) [[likely]] {
            at[Usual] = entry;
        } else {
            const point<V> position = unravel(entry, loops);
            unrolled<V>([&](size_t v) { at[v] += position[v]; });
        }
        return at;
    }
};

template <class Program>
inline constexpr size_t entry_counter = Program::variables - (Program::moves_rows ? 2 : 1);

template <class Position, size_t V>
struct grouped_job {
    groups<Position> grouped;
    entry_counters<V> counters;
    /// The entry that `grouped` calls 0.
    int64_t first_entry;
    int64_t columns;
    bool excludes_self;
};

/// Combines the entries at some slots of the grouped order. A group that began before them goes to `spill` instead.
template <class Program, class Position>
class group_combiner {
    using T = value_t<Program>;
    using Reduction = typename Program::reduction_type;
    using Source = typename Program::source_type;
    static constexpr size_t V = Program::variables;
    static constexpr size_t usual = entry_counter<Program>;
    static constexpr size_t inner = Program::moves_rows ? V - 1 : no_variable;

public:
    [[gnu::noinline]] static void run(const Program& program, const grouped_job<Position, V>& job,
                                      const point<V>& origin, interval slot_range, T* spill) {
        const bool shuffled =
            job.grouped.order != nullptr && job.grouped.entries() * job.columns * int64_t{sizeof(T)} > near_bytes;
        group_combiner self{program,
                            job,
                            origin,
                            slot_range,
                            spill,
                            shuffled || program.source_exceeds_cache,
                            job.grouped.key_at(slot_range.begin)};
        if constexpr (!Program::moves_rows)
            self.combine_elements();
        else if constexpr (contains<Source>(has::row_buffer))
            self.combine_buffered_rows();
        else
            self.combine_rows();
    }

    Program program;
    grouped_job<Position, V> job;
    point<V> origin;
    interval slot_range;
    T* spill;
    bool exceeds_cache;
    int64_t key;

private:
    [[nodiscard]] GATHERFUSE_INLINE point<V> point_at(int64_t slot) const {
        return job.counters.template locate<usual>(origin, job.first_entry + job.grouped.entry(slot));
    }

    template <bool Addresses>
    GATHERFUSE_INLINE void request(int64_t slot) const {
        if (exceeds_cache && slot < slot_range.end)
            program.source.template prefetch<inner, wanted{bit(usual), 0, Addresses}>(point_at(slot), {0, job.columns});
    }

    /// Calls `add(out, step, part)` for each group's part of `block`. Blocks must come in order.
    template <class Add>
    GATHERFUSE_INLINE void for_each_group(interval block, const Add& add) {
        for (int64_t slot = block.begin; slot < block.end;) {
            while (job.grouped.start(key + 1) <= slot) ++key;
            const int64_t first = job.grouped.start(key);
            const bool spills = first < slot_range.begin;
            T* const out = spills ? spill : program.out.row(origin) + key * program.key_stride;
            const int64_t step = spills ? 1 : program.out.step();
            if constexpr (has_identity<Reduction, T>)
                if (spills ? slot == slot_range.begin : job.excludes_self && slot == first)
                    for (int64_t j = 0; j < job.columns; ++j) out[j * step] = Reduction::template identity<T>;
            const interval part{slot, std::min(block.end, job.grouped.start(key + 1))};
            add(out, step, part);
            slot = part.end;
        }
    }

    GATHERFUSE_INLINE void combine_elements() {
        for_each_group(slot_range, [&](T* out, int64_t /*step*/, interval part) GATHERFUSE_INLINE_LAMBDA {
            T total = *out;
            for (int64_t slot = part.begin; slot < part.end; ++slot) {
                keep_scalar<T>();
                request<true>(slot + 3 * prefetch_distance);
                request<false>(slot + prefetch_distance);
                total = combine(*program.reduction, total, program.source.value(point_at(slot)));
            }
            *out = total;
        });
    }

    /// Such readers share one buffer, so they cannot be listed.
    GATHERFUSE_INLINE void combine_buffered_rows() {
        const bool dense = program.dense();
        for_each_group(slot_range, [&](T* out, int64_t step, interval part) GATHERFUSE_INLINE_LAMBDA {
            for (int64_t slot = part.begin; slot < part.end; ++slot)
                for_each_piece<Source>({0, job.columns}, [&](interval run) GATHERFUSE_INLINE_LAMBDA {
                    update_row(*program.reduction, out + run.begin * step, step,
                               read<inner>(program.source, point_at(slot), run), run, dense);
                });
        });
    }

    GATHERFUSE_INLINE void combine_rows() {
        constexpr int64_t block_size = 256;
        const interval run{0, job.columns};
        const bool dense = program.dense();
        const int64_t ahead = exceeds_cache ? prefetch_distance : 0;
        std::array<decltype(read<inner>(program.source, origin, run)), block_size + prefetch_distance> storage;
        auto* const rows = storage.data();
        for (int64_t first = slot_range.begin, listed = first; first < slot_range.end; first += block_size) {
            const interval block{first, std::min(slot_range.end, first + block_size)};
            std::copy_n(rows + block_size, listed - first, rows);
            for (const int64_t stop = std::min(slot_range.end, block.end + ahead); listed < stop; ++listed) {
                request<true>(listed + 3 * prefetch_distance);
                list_row<inner>(rows + (listed - first), program.source, point_at(listed), run);
            }
            std::fill(rows + (listed - first), rows + block.size() + ahead, rows[0]);
            for_each_group(block, [&](T* out, int64_t step, interval part) GATHERFUSE_INLINE_LAMBDA {
                accumulate_rows(*program.reduction, out, step, run, dense, rows + (part.begin - first), part.size(),
                                ahead);
            });
        }
    }
};

/// Tasks take equal shares of the entries, whatever the groups' sizes, for each position of the other counters.
template <class Program>
class grouped_scatter {
    using T = value_t<Program>;
    static constexpr size_t V = Program::variables;
    /// A group can be split between tasks only if each part can start from nothing.
    static constexpr bool splits_groups = has_identity<typename Program::reduction_type, T>;

public:
    grouped_scatter(const Program& program, const point<V>& loops, int64_t work)
        : program_(program),
          counters_(loops, program.out),
          planes_(loops),
          columns_(Program::moves_rows ? loops[V - 1] : 1) {
        for (size_t v = 0; v < V; ++v)
            if (counters_.loops[v] > 1 || v == V - 1) planes_[v] = 1;
        const int64_t affordable = std::max<int64_t>(2, near_bytes / 16 / (columns_ * int64_t{sizeof(T)}));
        const int64_t worthwhile = size_of(loops) / size_of(planes_) / ceil_div(task_work, work);
        shares_ = size_of(planes_) >= 8 ? 1 : std::clamp<int64_t>(worthwhile, 1, std::min<int64_t>(affordable, 32));
    }

    [[nodiscard]] const entry_counters<V>& counters() const { return counters_; }
    [[nodiscard]] int threads() const { return threads_for_kernels<typename Program::source_type>(tasks()); }
    [[nodiscard]] int64_t spill_bytes() const {
        return shares_ > 1 && splits_groups ? tasks() * columns_ * int64_t{sizeof(T)} : 0;
    }

    template <class Position>
    void run(const groups<Position>& grouped, int64_t first_entry, bool excludes_self, T* spills) const {
        const grouped_job<Position, V> job{grouped, counters_, first_entry, columns_, excludes_self};
        const auto edge = [&](int64_t share) {
            const int64_t slot = share_of(grouped.entries(), shares_, share).begin;
            return splits_groups || slot == grouped.entries() ? slot : grouped.start(grouped.key_at(slot));
        };
        parallel_for(tasks(), threads(), [&](int64_t task, int /*worker*/) {
            const interval slot_range{edge(task % shares_), edge(task % shares_ + 1)};
            if (slot_range.size() > 0)
                group_combiner<Program, Position>::run(program_, job, unravel(task / shares_, planes_), slot_range,
                                                       spills == nullptr ? nullptr : spills + task * columns_);
        });
        for (int64_t task = 0; splits_groups && shares_ > 1 && task < tasks(); ++task) {
            const int64_t slot = edge(task % shares_);
            if (slot == edge(task % shares_ + 1) || grouped.start(grouped.key_at(slot)) == slot) continue;
            T* out = program_.out.row(unravel(task / shares_, planes_)) + grouped.key_at(slot) * program_.key_stride;
            for (int64_t j = 0; j < columns_; ++j, out += program_.out.step()) {
                keep_scalar<T>();
                *out = combine(*program_.reduction, *out, spills[task * columns_ + j]);
            }
        }
    }

private:
    [[nodiscard]] int64_t tasks() const { return size_of(planes_) * shares_; }

    const Program& program_;
    entry_counters<V> counters_;
    point<V> planes_;
    int64_t columns_;
    int64_t shares_ = 1;
};

/// Scratch for grouping an index that has no plan: a slab of entries at a time, to stay within the index's own size.
struct grouping_plan {
    using position = std::uint32_t;
    /// 0 if the budget is too small.
    int64_t slab = 0;
    int64_t parts = 0;
    int64_t positions = 0;

    grouping_plan(int64_t entries, int64_t keys, int64_t budget_bytes) {
        const int64_t budget = budget_bytes / int64_t{sizeof(position)} - 1;
        for (int64_t slabs = 1; slabs <= 2 && slab == 0; ++slabs)
            if (ceil_div(entries, slabs) + 2 * keys <= budget && entries / slabs < std::numeric_limits<position>::max())
                slab = ceil_div(entries, slabs);
        if (slab == 0) return;
        // The only figure here that follows the thread count; the order that comes out does not.
        parts = std::min<int64_t>(threads_for(slab / task_work), (budget - slab) / keys - 1);
        positions = slab + (parts + 1) * keys + 1;
    }
};

template <size_t V, class Key>
[[gnu::noinline]] groups<grouping_plan::position> group_slab(const Key& shared, int64_t keys,
                                                             const entry_counters<V>& counters, interval slab,
                                                             const grouping_plan& plan,
                                                             grouping_plan::position* scratch) {
    const auto for_keys = [&](interval entries, const auto& visit) GATHERFUSE_INLINE_LAMBDA {
        Key key = shared;
        for (int64_t entry = entries.begin; entry < entries.end; ++entry)
            visit(entry, key.value(counters.template locate<V - 2>({}, slab.begin + entry)));
    };
    const int64_t parts = contains<Key>(has::opaque) ? 1 : plan.parts;
    return group_entries(slab.size(), keys, parts, scratch + plan.slab + keys + 1, scratch + plan.slab, scratch,
                         for_keys);
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
