#pragma once

// Loop nests: how they are simplified, cut into tasks and walked.

#include <span>

#include "gatherfuse/core/strided.hpp"
#include "gatherfuse/kernel/leaves.hpp"
#include "gatherfuse/rewrite/scope.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// Where a loop writes.
template <class T, size_t V>
struct target {
    static constexpr variable_set uses = bit(V) - 1;
    T* data;
    point<V> strides;

    [[nodiscard]] GATHERFUSE_INLINE T* row(const point<V>& at) const { return data + dot<bit(V - 1) - 1>(at, strides); }
    [[nodiscard]] int64_t step() const { return strides[V - 1]; }
};

/// Merges counters over which every leaf is evenly spaced, and moves those of extent 1 outwards, so that rows
/// are as long as they can be. The order in which points are visited stays the same.
[[gnu::noinline, gnu::cold]] inline void merge_counters(std::span<int64_t> loops, std::span<const leaf_entry> leaves) {
    size_t kept = loops.size() - 1;
    for (size_t outer = kept; outer-- > 0;) {
        if (loops[outer] == 1) continue;
        bool merges = true;
        for (const leaf_entry& leaf : leaves)
            merges = merges && (loops[kept] == 1 ? leaf.strides[outer] == 0 || (leaf.uses & bit(kept)) != 0
                                                 : leaf.strides[outer] == leaf.strides[kept] * loops[kept]);
        if (!merges) --kept;
        if (kept == outer) continue;
        if (loops[kept] == 1)
            for (const leaf_entry& leaf : leaves) leaf.strides[kept] = leaf.strides[outer];
        loops[kept] *= std::exchange(loops[outer], 1);
    }
}

struct loop_facts {
    int64_t work;
    bool exceeds_cache;
    /// Whether a leaf of the later kernels starts where the first kernel does.
    bool rereads_first;
};

/// Simplifies a loop nest and the kernels in it.
template <size_t V, class... Kernels>
loop_facts simplify(point<V>& loops, Kernels&... kernels) {
    std::array<leaf_entry, (leaf_count<Kernels> + ...)> leaves{};
    summary found{1, false, leaves.data()};
    surveyor{&found}(kernels...);
    merge_counters(loops, {leaves.data(), found.leaves});
    bool rereads = false;
    for (size_t i = 1; i < leaves.size(); ++i)
        rereads = rereads || (leaves[i].data != nullptr && leaves[i].data == leaves[0].data);
    return {found.work, found.exceeds_cache, rereads};
}

/// A range of each counter.
template <size_t V>
using box = std::array<interval, V>;

template <size_t V>
GATHERFUSE_INLINE box<V> whole(const point<V>& loops) {
    box<V> all;
    unrolled<V>([&](size_t v) { all[v] = {0, loops[v]}; });
    return all;
}

/// Below this much work, waking a thread costs more than it saves.
inline constexpr int64_t task_work = int64_t{1} << 14;
inline constexpr int64_t max_tasks = 128;

/// Cuts a loop nest into at most `max_tasks` boxes, in row-major order, by its sizes alone.
/// `work` is that of one point; 0 asks for a single box.
template <size_t V>
class tiling {
public:
    [[gnu::noinline]] tiling(const point<V>& loops, int64_t work) : loops_(loops) {
        const int64_t size = size_of(loops);
        const int64_t grain = work == 0 ? size : std::max(ceil_div(task_work, work), ceil_div(size, max_tasks / 2));
        int64_t below = 1;
        for (cut_ = V - 1; cut_ > 0 && below * loops[cut_] < grain; --cut_) below *= loops[cut_];
        length_ = ceil_div(grain, below);
        // Whole batches and cache lines, unless each element is a task's worth of work.
        if (cut_ == V - 1 && length_ > 64) length_ = ceil_div(length_, 64) * 64;
        pieces_ = ceil_div(loops[cut_], length_);
        count_ = size / below / loops[cut_] * pieces_;
    }

    [[nodiscard]] int64_t count() const { return count_; }

    [[nodiscard, gnu::noinline]] box<V> operator[](int64_t task) const {
        box<V> part = whole(loops_);
        const int64_t start = task % pieces_ * length_;
        part[cut_] = {start, std::min(loops_[cut_], start + length_)};
        task /= pieces_;
        for (size_t v = cut_; v-- > 0; task /= loops_[v]) part[v] = {task % loops_[v], task % loops_[v] + 1};
        return part;
    }

private:
    point<V> loops_;
    size_t cut_ = 0;
    int64_t length_ = 1;
    int64_t pieces_ = 1;
    int64_t count_ = 1;
};

template <size_t V>
GATHERFUSE_INLINE bool is_small(const point<V>& loops, int64_t work) {
    return size_of(loops) < 2 * task_work && size_of(loops) * work < 2 * task_work;
}

/// Calls `visit(at, run)` for each row of a box that is not empty; in pieces, if a kernel has a row buffer.
template <class... Kernels, size_t V, class Visit>
GATHERFUSE_INLINE void for_each_row(const box<V>& part, const Visit& visit) {
    point<V> at;
    unrolled<V>([&](size_t v) { at[v] = part[v].begin; });
    const interval run = part[V - 1];
    const interval rows = part[V - 2];
    for (bool finished = false; !finished;) {
        for (at[V - 2] = rows.begin; at[V - 2] < rows.end; ++at[V - 2])
            for_each_piece<Kernels...>(run, [&](interval piece) GATHERFUSE_INLINE_LAMBDA { visit(at, piece); });
        finished = true;
        unrolled<V - 2>([&](size_t i) {
            const size_t v = V - 3 - i;
            if (!finished) return;
            finished = ++at[v] == part[v].end;
            if (finished) at[v] = part[v].begin;
        });
    }
}

/// Such rows get leaner loops, for when the instructions between one row and the next are what counts.
template <class Kernel, class T, size_t V>
GATHERFUSE_INLINE bool has_unit_steps(const Kernel& kernel, const target<T, V>& out) {
    return out.step() == 1 && is_dense<V - 1, unit_row<V - 1>>(kernel);
}

template <class Kernel, size_t V>
GATHERFUSE_INLINE auto read_unit_steps(const Kernel& kernel, const point<V>& at, interval run) {
    return read<V - 1, unit_row<V - 1>>(kernel, at, run);
}

template <class T, size_t V>
GATHERFUSE_INLINE bool is_one_register(const box<V>& part) {
    return part[V - 1].begin == 0 && part[V - 1].end == width<T>;
}

/// Calls `visit` with the point some rows further on, if the box has one.
template <class Kernel, size_t V, class Visit>
GATHERFUSE_INLINE void look_ahead(point<V> at, const box<V>& part, const Visit& visit) {
    // A row of folds is many rows of memory.
    at[V - 2] += contains<Kernel>(has::row_buffer) ? 1 : prefetch_distance;
    if (at[V - 2] < part[V - 2].end) visit(at);
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
