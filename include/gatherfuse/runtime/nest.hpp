#pragma once

// A loop nest with its types left behind: how it is simplified and cut into tasks.

#include "gatherfuse/core/arena.hpp"
#include "gatherfuse/kernel/walk.hpp"
#include "gatherfuse/runtime/executor.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

template <class Test>
[[GATHERFUSE_COLD, GATHERFUSE_FLAT]] bool any_leaf(span<const leaf_entry> leaves, const Test& test) {
    for (const leaf_entry& leaf : leaves)
        if (test(leaf)) return true;
    return false;
}

class strip_program;

/// Counters, and a kernel over them. The kernel's bytes and its list of leaves belong to whoever made the nest.
struct nest {
    size_t counters;
    any_extents loops;
    span<std::byte> kernel;
    span<leaf_entry> leaves;
    unsigned traits;
    span<const node_entry> nodes{};
    /// For what is worked out from the nest, and lives as long.
    arena* memory = nullptr;
    /// How many of a scatter's leaves and nodes are those of its keys. They come first.
    size_t key_leaves = 0;
    size_t key_nodes = 0;
    /// Null unless it loads by rows. Strips then ask this first for each node's instruction; negative means none.
    int (*add_row_loads)(strip_program& program, const node_entry& node, span<const int> operands) = nullptr;

    [[nodiscard]] size_t inner() const { return counters - 1; }
    [[nodiscard, GATHERFUSE_LEAN]] int64_t points() const { return size_of(loops); }
    /// Roughly how many plain elements' worth of work one point is.
    [[nodiscard]] int64_t work() const { return (traits & has::costly) != 0 ? tuning::costly_work : 1; }
    [[nodiscard]] int threads(int64_t tasks) const { return (traits & has::opaque) != 0 ? 1 : threads_for(tasks); }

    /// The place among its leaves of the one that a `node` reads.
    [[nodiscard]] size_t leaf_number(const node_entry& node) const {
        return static_cast<size_t>(node.leaf - leaves.begin());
    }

    /// Whether a fused loop, if there is one, can run it.
    [[nodiscard]] bool fuses(fit_test fits) const {
        return fits != nullptr && (traits & has::strips_only) == 0 && fits(kernel.begin());
    }

    /// The outermost counter that has more than one value.
    [[nodiscard, GATHERFUSE_LEAN]] size_t lead() const {
        size_t v = 0;
        while (v < inner() && loops[v] == 1) ++v;
        return v;
    }

    /// Whether, by those `strides`, the next row starts where the last one ends.
    [[nodiscard]] bool runs_on(const int64_t* strides) const {
        return strides[inner() - 1] == strides[inner()] * loops[inner()];
    }

    /// Whether two sets of strides agree along every counter that has more than one value.
    [[nodiscard, gnu::noinline, GATHERFUSE_COLD]] bool step_alike(const int64_t* a, const int64_t* b) const {
        for (size_t v = 0; v < counters; ++v)
            if (loops[v] > 1 && a[v] != b[v]) return false;
        return true;
    }

    /// How far ahead to prefetch rows of that many `columns`, if they come from the largest table that it looks things
    /// up in.
    [[nodiscard, gnu::noinline, GATHERFUSE_COLD]] int64_t rows_ahead(int64_t columns) const {
        const leaf_entry* largest = nullptr;
        for (const leaf_entry& leaf : leaves)
            if (leaf.through.picked_extent > 0 &&
                (largest == nullptr || leaf.origin.memory.size() > largest->origin.memory.size()))
                largest = &leaf;
        if (largest == nullptr) return tuning::rows_ahead(columns * int64_t{sizeof(float)});
        const int64_t ahead = tuning::rows_ahead(columns * largest->element_size);
        return looks_past_cache(tuning::kept_table_bytes()) ? ahead : std::min(ahead, tuning::most_cached_rows_ahead);
    }

    /// Whether it looks things up in a table that a cache of that size cannot hold.
    [[nodiscard, gnu::noinline, GATHERFUSE_COLD]] bool looks_past_cache(
        int64_t bytes = tuning::private_cache_bytes) const {
        return any_leaf(leaves, [bytes](const leaf_entry& leaf) {
            return leaf.through.picked_extent > 0 && leaf.origin.memory.size() > bytes;
        });
    }

    /// Merges counters over which every leaf and `out` are evenly spaced, and moves those of extent 1 outwards, so that
    /// rows are as long as they can be. The order in which points are visited stays the same.
    [[gnu::noinline, GATHERFUSE_COLD]] void merge_counters(any_extents& out) {
        if ((traits & has::settled_counters) != 0) return;
        const auto for_each_strides = [&](cold_ref<void(int64_t*, variable_set)> visit) {
            visit(out.data(), ~variable_set{});
            for (const leaf_entry& leaf : leaves)
                if (leaf.strides != nullptr) visit(leaf.strides, leaf.uses);
        };
        size_t kept = inner();
        for (size_t outer = kept; outer-- > 0;) {
            if (loops[outer] == 1) continue;
            bool merges = true;
            for_each_strides([&](const int64_t* strides, variable_set uses) {
                merges = merges && (loops[kept] == 1 ? strides[outer] == 0 || (uses & bit(kept)) != 0
                                                     : strides[outer] == strides[kept] * loops[kept]);
            });
            if (!merges) --kept;
            if (kept == outer) continue;
            if (loops[kept] == 1)
                for_each_strides([&](int64_t* strides, variable_set /*uses*/) { strides[kept] = strides[outer]; });
            loops[kept] *= std::exchange(loops[outer], 1);
        }
    }

    /// The leaf that reads the most memory, or null. A reduction's `terms` are one more counter.
    [[nodiscard, gnu::noinline, GATHERFUSE_COLD]] const leaf_entry* main_leaf(int64_t terms) const {
        const leaf_entry* found = nullptr;
        int64_t most = 0;
        for (const leaf_entry& leaf : leaves) {
            if (leaf.data == nullptr || leaf.strides == nullptr) continue;
            int64_t reads = terms > 1 && leaf.strides[counters] != 0 ? terms : 1;
            for (size_t v = 0; v < counters; ++v) reads *= leaf.strides[v] != 0 ? loops[v] : 1;
            if (reads > 1 && leaf.through.picked_extent > 0) reads = points() * terms;
            if (reads > most) found = &leaf, most = reads;
        }
        return found;
    }

    /// Orders the counters so that `strides`, which are a leaf's or `out`'s, fall. Those of 0 stay where they are.
    [[gnu::noinline, GATHERFUSE_COLD]] void order_by(const int64_t* strides, any_extents& out) {
        if ((traits & has::settled_counters) != 0) return;
        // A kernel's type tells the innermost counter apart from the others.
        const size_t end = (traits & has::pointwise) != 0 ? inner() : counters;
        const auto moves = [&](size_t v) { return loops[v] > 1 && strides[v] != 0; };
        for (size_t a = 0; a < end; ++a) {
            for (size_t b = a + 1; b < end; ++b) {
                if (!moves(a) || !moves(b) || std::abs(strides[a]) >= std::abs(strides[b])) continue;
                std::swap(loops[a], loops[b]);
                std::swap(out[a], out[b]);
                for (const leaf_entry& leaf : leaves)
                    if (leaf.strides != nullptr) std::swap(leaf.strides[a], leaf.strides[b]);
                if (b != inner()) continue;
                traits |= has::reordered;
                // A fused loop still serves if each leaf's type lets it step along both counters, or along neither.
                const auto tells_apart = [&](const leaf_entry& leaf) {
                    return ((leaf.uses & bit(a)) != 0) != ((leaf.uses & bit(b)) != 0);
                };
                if (any_leaf(leaves, tells_apart)) traits |= has::strips_only;
            }
        }
    }
};

/// The part of a scatter's nest that gives its keys, or else its source.
[[gnu::noinline, GATHERFUSE_COLD]] inline nest part_of_scatter(nest scatter, bool keys) {
    const size_t leaves = scatter.key_leaves;
    const size_t nodes = scatter.key_nodes;
    scatter.leaves = {scatter.leaves.begin() + (keys ? 0 : leaves), keys ? leaves : scatter.leaves.size() - leaves};
    scatter.nodes = {scatter.nodes.begin() + (keys ? 0 : nodes), keys ? nodes : scatter.nodes.size() - nodes};
    if (!keys) scatter.key_leaves = scatter.key_nodes = 0;
    return scatter;
}

/// Makes a leaf read `address`.
inline void point_leaf(const leaf_entry& leaf, const std::byte* address) {
    std::memcpy(leaf.data, static_cast<const void*>(&address), sizeof address);
}

/// A task's own copy of a kernel, whose leaves it may point elsewhere.
class kernel_copy {
public:
    /// Calls `use` with a copy on the stack. `kernel` is the nest's own, or another copy.
    [[GATHERFUSE_LEAN]] static void with(const nest& original, const void* kernel,
                                         cold_ref<void(const kernel_copy&)> use) {
        auto* bytes =
            static_cast<std::byte*>(__builtin_alloca_with_align(original.kernel.size(), 8 * tuning::cache_line));
        std::memcpy(bytes, kernel, original.kernel.size());
        use(kernel_copy(original, bytes));
    }

    /// For a `copy` that exists already.
    kernel_copy(const nest& original, const void* copy)
        : original_(original.kernel.begin()), copy_(const_cast<std::byte*>(static_cast<const std::byte*>(copy))) {}

    [[nodiscard]] const void* kernel() const { return copy_; }

    /// The copy's version of one of the original's leaves.
    [[nodiscard]] leaf_entry own(leaf_entry leaf) const {
        if (leaf.data != nullptr) leaf.data = own(leaf.data);
        if (leaf.strides != nullptr) leaf.strides = own(leaf.strides);
        if (leaf.first_value != nullptr) leaf.first_value = own(leaf.first_value);
        return leaf;
    }

    /// Leaves out the first `count` values of a counter, which then starts from 0 again.
    void skip(span<const leaf_entry> leaves, size_t counter, int64_t count) const {
        for (const leaf_entry& leaf : leaves) {
            if (leaf.strides == nullptr) continue;
            const int64_t steps = count * own(leaf.strides)[counter];
            if (leaf.data == nullptr)
                *own(leaf.first_value) += steps;
            else
                point(leaf, displaced(address_of(leaf), steps * leaf.element_size));
        }
    }

    /// What the copy's version of a leaf reads. Loops use this and the next two, since a whole `leaf_entry` is slow to
    /// make.
    [[nodiscard]] GATHERFUSE_INLINE const std::byte* address_of(const leaf_entry& leaf) const {
        return leaf_entry::address_in(own(leaf.data));
    }
    GATHERFUSE_INLINE void point(const leaf_entry& leaf, const std::byte* address) const {
        std::memcpy(own(leaf.data), static_cast<const void*>(&address), sizeof address);
    }
    GATHERFUSE_INLINE void set_strides(const leaf_entry& leaf, const any_extents& strides, size_t counters) const {
        int64_t* const mine = own(leaf.strides);
        for (size_t v = 0; v < counters; ++v, keep_scalar()) mine[v] = strides[v];
    }

    /// The copy's version of a `part` of the original.
    template <class Part>
    [[nodiscard]] GATHERFUSE_INLINE Part* own(Part* part) const {
        return reinterpret_cast<Part*>(copy_ + (reinterpret_cast<std::byte*>(part) - original_));
    }

private:
    const std::byte* original_;
    std::byte* copy_;
};

/// Whether a fused loop `fits` a nest's kernel after a `change`, which is tried on a copy.
[[gnu::noinline, GATHERFUSE_COLD]] inline bool would_fit(const nest& shape, fit_test fits,
                                                         cold_ref<void(const kernel_copy&)> change) {
    bool fitted = false;
    kernel_copy::with(shape, shape.kernel.begin(), [&](const kernel_copy& copy) {
        change(copy);
        fitted = fits(copy.kernel());
    });
    return fitted;
}

/// Whether that many points, of that much work each, are too few for a second thread.
constexpr bool is_small(int64_t points, int64_t work) {
    return points < 2 * tuning::task_work && points * work < 2 * tuning::task_work;
}

/// Cuts a loop nest into at most `tuning::max_tasks` boxes, in row-major order, by its sizes alone.
class tiling {
public:
    /// `work` is that of one point; 0 asks for a single box. All but the last of a row have at least `least` points.
    [[GATHERFUSE_LEAN]] tiling(const nest& shape, int64_t work, int64_t least = 1)
        : loops_(shape.loops), cut_(shape.inner()) {
        const int64_t size = shape.points();
        if (work == 0 || size <= least || is_small(size, work)) return;
        const int64_t grain =
            std::max({least, ceil_div(tuning::task_work, work), ceil_div(size, tuning::max_tasks / 2)});
        int64_t below = 1;
        for (; cut_ > 0 && below * loops_[cut_] < grain; --cut_) below *= loops_[cut_];
        length_ = ceil_div(grain, below);
        // Whole batches and cache lines, unless each element is a task's worth of work.
        if (cut_ == shape.inner() && length_ > tuning::task_alignment)
            length_ = ceil_div(length_, tuning::task_alignment) * tuning::task_alignment;
        pieces_ = ceil_div(loops_[cut_], length_);
        count_ = size / below / loops_[cut_] * pieces_;
    }

    /// Cuts only `counter`, which need not be the first, at multiples of `unit`.
    [[gnu::noinline, GATHERFUSE_COLD]] static tiling along(const nest& shape, int64_t work, size_t counter,
                                                           int64_t unit) {
        tiling tasks(shape, work);
        if (tasks.count_ == 1) return tasks;
        tasks.cut_ = counter;
        tasks.length_ = ceil_div(shape.loops[counter], tasks.count_ * unit) * unit;
        tasks.count_ = tasks.pieces_ = ceil_div(shape.loops[counter], tasks.length_);
        tasks.cuts_outer_ = false;
        return tasks;
    }

    [[nodiscard]] int64_t count() const { return count_; }

    [[nodiscard, GATHERFUSE_LEAN]] any_box operator[](int64_t task) const {
        any_box part = whole(loops_);
        if (count_ == 1) return part;
        part[cut_] = piece_of(part[cut_], length_, task % pieces_);
        task /= pieces_;
        for (size_t v = cut_; cuts_outer_ && v-- > 0; task /= loops_[v])
            part[v] = {task % loops_[v], task % loops_[v] + 1};
        return part;
    }

private:
    any_extents loops_;
    size_t cut_;
    int64_t length_ = 1;
    int64_t pieces_ = 1;
    int64_t count_ = 1;
    bool cuts_outer_ = true;
};

inline void intersect(any_box& part, const any_box& other) {
    for (size_t v = 0; v < max_rank; ++v, keep_scalar())
        part[v] = {std::max(part[v].begin, other[v].begin), std::min(part[v].end, other[v].end)};
}

/// The first point of a box.
[[GATHERFUSE_LEAN]] inline any_extents first_point(const any_box& part) {
    any_extents at{};
    for (size_t v = 0; v < max_rank; ++v) at[v] = part[v].begin;
    return at;
}

/// Moves `at` to the next point of the first `counters` counters of `part`. False, and back at the first, after the
/// last.
[[GATHERFUSE_LEAN]] inline bool advance(any_extents& at, const any_box& part, size_t counters) {
    for (size_t v = counters; v-- > 0;) {
        if (++at[v] < part[v].end) return true;
        at[v] = part[v].begin;
    }
    return false;
}

/// Calls `visit` with the few boxes that make up a range of the points of `loops`, in row-major order.
[[GATHERFUSE_LEAN]] inline void for_each_box(const any_extents& loops, interval points, cold_ref<void(any_box)> visit) {
    const any_extents below = row_major_strides(loops);
    while (points.size() > 0) {
        any_box part = whole(loops);
        int64_t rest = points.begin;
        for (size_t v = 0;; ++v) {
            const int64_t first = quick_quotient(rest, below[v]);
            rest -= first * below[v];
            const int64_t count = rest == 0 ? std::min(quick_quotient(points.size(), below[v]), loops[v] - first) : 0;
            part[v] = {first, first + std::max<int64_t>(count, 1)};
            points.begin += count * below[v];
            if (count > 0) break;
        }
        visit(part);
    }
}

[[GATHERFUSE_LEAN]] inline int64_t offset_at(const any_extents& at, const any_extents& strides, size_t counters) {
    int64_t offset = 0;
    for (size_t v = 0; v < counters; ++v) offset += at[v] * strides[v];
    return offset;
}

/// The sweep of a tensor's rows of `size` elements, for a loop that makes `lookups` in each. Idle unless it pays.
[[gnu::noinline, GATHERFUSE_COLD]] inline swept_rows sweep_of(const std::byte* data, int64_t element_size,
                                                              const int64_t* strides, size_t inner, int64_t size,
                                                              int64_t lookups) {
    swept_rows rows;
    if (strides[inner - 1] == 0 || lookups < tuning::few_lookups * tuning::sweep_piece ||
        tuning::sparsest_whole_fetch * lookups < size || size * element_size > tuning::longest_sweep_bytes)
        return rows;
    rows.data = data;
    for (size_t v = 0; v < inner; ++v) rows.strides[v] = strides[v] * element_size;
    rows.bytes = size * element_size;
    rows.step = ceil_div(rows.bytes, lookups / tuning::sweep_piece * tuning::cache_line) * tuning::cache_line;
    return rows;
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
