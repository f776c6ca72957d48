#pragma once

// How a scatter is shared between threads without atomics. The choice follows from sizes alone, never from the
// number of threads, so that sums round the same way on any number of them.

#include "gatherfuse/eval/scatter_grouped.hpp"
#include "gatherfuse/eval/scatter_loops.hpp"
#include "gatherfuse/rewrite/workspace.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// What a strategy needs to know besides the program.
template <class T>
struct scatter_facts {
    /// Scratch stays within this.
    int64_t index_bytes;
    int64_t destination_size;
    T* lowest_element;
    bool gapless;
    bool excludes_self;
    int64_t work;
};

/// `Validate()` throws if any index is bad. A strategy calls it, or meets every index, before its first write,
/// and allocates before that write too.
template <class Program, class Validate>
class scatter_strategy {
    using T = value_t<Program>;
    using Reduction = typename Program::reduction_type;
    static constexpr size_t V = Program::variables;
    static constexpr int64_t element = sizeof(T);

public:
    scatter_strategy(Program& program, const point<V>& loops, const scatter_facts<T>& facts, const Validate& validate,
                     workspace& space)
        : program_(program), loops_(loops), facts_(facts), validate_(validate), space_(space), work_(facts.work) {}

    void run() {
        // Single elements overlap their own misses well enough until they outgrow the shared cache too.
        program_.exceeds_cache = program_.keys * element * (Program::moves_rows ? loops_[V - 1] : 1) >
                                     (Program::moves_rows ? 1 : 8) * near_bytes &&
                                 (Program::moves_rows || program_.out.step() == 0);
        if (is_small(loops_, work_)) {
            program_.exceeds_cache = program_.exceeds_cache && size_of(loops_) > 256;
            return by_owners(1);
        }
        if (split() || by_private_copies()) return;
        if constexpr (Program::moves_rows)
            if (program_.exceeds_cache && by_grouping()) return;
        program_.by_ranges =
            program_.exceeds_cache ||
            (Program::moves_rows && loops_[V - 1] * element >= 4 * cache_line && size_of(loops_) >= 16 * task_work);
        by_owners(program_.by_ranges ? threads(program_.keys) : 1);
    }

    /// With an `index_plan`, which costs a step for each key: too much if most have no entry.
    void run(const groups<int64_t>& grouped, int64_t index_size) {
        const grouped_scatter<Program> scatter(program_, loops_, work_);
        const bool inner_fits = loops_[V - 1] == 1 || (program_.out.step() != 0) == Program::moves_rows;
        if (!inner_fits || scatter.counters().entries != index_size || index_size == 1 || 4 * index_size < grouped.keys)
            return run();
        if (rehearsed("scatter, by destination through a plan", scatter.spill_bytes(), scatter.threads())) return;
        const buffer spills = scatter.spill_bytes() > 0 ? buffer(scatter.spill_bytes(), 1) : buffer();
        validate_();
        scatter.run(grouped, 0, facts_.excludes_self, spills.as<T>());
    }

private:
    static int threads(int64_t tasks) {
        return threads_for_kernels<typename Program::key_type, typename Program::source_type>(tasks);
    }

    bool rehearsed(const char* what, int64_t scratch_bytes, int thread_count) const {
        const bool simd = Program::moves_rows && combines_batches<Reduction, T> && program_.dense();
        return space_.rehearsed({what, nullptr, size_of(loops_), scratch_bytes, simd ? width<T> : 1, thread_count});
    }

    void forget_self() const {
        if constexpr (has_identity<Reduction, T>)
            if (facts_.excludes_self)
                for_each_reached(program_.key, program_.out, program_.key_stride, loops_,
                                 fill_with<T>{Reduction::template identity<T>});
    }

    /// Each thread reads the whole index, and writes only the keys in its own range.
    void by_owners(int owners) const {
        if (rehearsed(owners > 1 ? "scatter, by ranges of the destination" : "scatter", 0, owners)) return;
        validate_();
        forget_self();
        parallel_for(owners, owners, [&](int64_t owner, int /*worker*/) {
            scatter_box(program_, whole(loops_), share_of(program_.keys, owners, owner));
        });
    }

    /// Points that differ in a dimension other than the indexed one never collide.
    bool split() {
        size_t cut = V - 1;
        for (size_t v = 0; v + 1 < V; ++v)
            if (program_.out.strides[v] != 0 && loops_[v] >= 4 && (cut == V - 1 || loops_[v] > loops_[cut])) cut = v;
        int64_t length =
            std::max(ceil_div(loops_[cut], max_tasks / 2), task_work / work_ / (size_of(loops_) / loops_[cut]));
        if (cut == V - 1) {
            // Wide enough to use whole cache lines of the index and the source.
            length = ceil_div(std::max(length, (Program::moves_rows ? 32 : 4) * cache_line / element), 64) * 64;
            if (program_.out.step() == 0 || loops_[cut] < 2 * length) return false;
        }
        const int64_t tasks = ceil_div(loops_[cut], length);
        if (rehearsed("scatter, split along another dimension", 0, threads(tasks))) return true;
        validate_();
        forget_self();
        parallel_for(tasks, threads(tasks), [&](int64_t task, int /*worker*/) {
            box<V> part = whole(loops_);
            part[cut] = {task * length, std::min(loops_[cut], (task + 1) * length)};
            scatter_box(program_, part, {0, program_.keys});
        });
        return true;
    }

    /// A small destination: each share of the index has a copy of its own, and the copies are merged in order.
    bool by_private_copies() const {
        if constexpr (has_identity<Reduction, T> && !is_complex<T>) {
            const int64_t size = facts_.destination_size;
            const auto cut = static_cast<size_t>(std::max_element(loops_.begin(), loops_.end()) - loops_.begin());
            const int64_t worthwhile =
                std::max(std::min<int64_t>(2, size_of(loops_) / size / 8), size_of(loops_) / size / 64);
            const int64_t most = std::min({worthwhile, (facts_.index_bytes - cache_line) / (size * element),
                                           size_of(loops_) * work_ / task_work, loops_[cut], int64_t{16}});
            if (most < 2 || !facts_.gapless) return false;
            const auto copies = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(most)));
            if (rehearsed("scatter, into private copies", copies * size * element, threads(copies))) return true;
            const buffer scratch(copies * size, sizeof(T));
            parallel_for(copies, threads(copies), [&](int64_t copy, int /*worker*/) {
                T* const mine = scratch.as<T>() + copy * size;
                std::fill_n(mine, size, Reduction::template identity<T>);
                Program redirected = program_;
                redirected.out.data = mine + (program_.out.data - facts_.lowest_element);
                box<V> part = whole(loops_);
                part[cut] = share_of(loops_[cut], copies, copy);
                scatter_box(redirected, part, {0, program_.keys});
            });
            forget_self();
            merge_copies<Reduction>(facts_.lowest_element, scratch.as<T>(), size, copies);
            return true;
        }
        return false;
    }

    /// Rows into a large destination: sorting the entries first turns random updates into random reads.
    bool by_grouping() const {
        const grouped_scatter<Program> scatter(program_, loops_, work_);
        const int64_t entries = scatter.counters().entries;
        const grouping_plan plan(entries, program_.keys, facts_.index_bytes - scatter.spill_bytes() - 2 * cache_line);
        if (plan.slab == 0 || entries * loops_[V - 1] != size_of(loops_) || program_.out.step() != 1 ||
            loops_[V - 1] * element < cache_line)
            return false;
        if (rehearsed("scatter, grouped by destination", plan.positions * 4 + scatter.spill_bytes(), scatter.threads()))
            return true;
        const buffer scratch(plan.positions, sizeof(grouping_plan::position));
        const buffer spills(scatter.spill_bytes(), 1);
        validate_();
        if (plan.slab < entries) forget_self();
        for (int64_t first = 0; first < entries; first += plan.slab) {
            const interval slab{first, std::min(entries, first + plan.slab)};
            scatter.run(group_slab(program_.key, program_.keys, scatter.counters(), slab, plan,
                                   scratch.as<grouping_plan::position>()),
                        first, facts_.excludes_self && plan.slab == entries, spills.as<T>());
        }
        return true;
    }

    Program& program_;
    point<V> loops_;
    scatter_facts<T> facts_;
    const Validate& validate_;
    workspace& space_;
    int64_t work_;
};

}  // namespace gf::inline GATHERFUSE_BUILD::detail
