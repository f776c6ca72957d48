#pragma once

// A shift that wraps round, or a padding, has an index that is linear except near its ends. Such a loop is cut into
// *pieces*: an interior, in which the gather is only a view, and the slabs around that, which keep their lookups.

#include "gatherfuse/runtime/linear_picks.hpp"
#include "gatherfuse/runtime/loop.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// Moves a nest to a kernel, leaves and nodes of its own, whose counters start at the corner of `part` and cover it.
[[gnu::noinline, GATHERFUSE_COLD]] inline void narrow_nest(nest& shape, const any_box& part) {
    const nest whole = shape;
    arena& memory = *shape.memory;
    shape.kernel = {static_cast<std::byte*>(memory.allocate(whole.kernel.size(), tuning::cache_line)),
                    whole.kernel.size()};
    std::memcpy(shape.kernel.begin(), whole.kernel.begin(), whole.kernel.size());
    const kernel_copy copy(whole, shape.kernel.begin());
    for (size_t v = 0; v < shape.counters; ++v) {
        copy.skip(whole.leaves, v, part[v].begin);
        shape.loops[v] = part[v].size();
    }
    shape.leaves = memory.room_for<leaf_entry>(whole.leaves.size());
    for (size_t i = 0; i < whole.leaves.size(); ++i) {
        leaf_entry& leaf = shape.leaves[i] = copy.own(whole.leaves[i]);
        for (size_t v = 0; leaf.data != nullptr && v < shape.counters; ++v)
            leaf.origin.offset += part[v].begin * leaf.strides[v];
    }
    const span<node_entry> nodes = memory.room_for<node_entry>(whole.nodes.size());
    for (size_t i = 0; i < nodes.size(); ++i) {
        node_entry& node = nodes[i] = whole.nodes[i];
        if (node.leaf == nullptr) continue;
        node.leaf = &shape.leaves[whole.leaf_number(node)];
        node.state = node.leaf->first_value;
    }
    shape.nodes = {nodes.begin(), nodes.size()};
    shape.traits |= has::settled_counters;
}

/// Points the leaves of a `copy` of a `narrowed` nest's kernel into the tensors that a `given` kernel of the `whole`
/// reads.
[[GATHERFUSE_LEAN]] inline void follow_leaves(const nest& narrowed, const kernel_copy& copy, const nest& whole,
                                              const kernel_copy& given) {
    for (size_t i = 0; i < whole.leaves.size(); ++i) {
        const leaf_entry& leaf = narrowed.leaves[i];
        const int64_t steps = leaf.origin.offset - whole.leaves[i].origin.offset;
        if (leaf.data != nullptr)
            copy.point(leaf, displaced(given.address_of(whole.leaves[i]), steps * leaf.element_size));
    }
}

/// A store or a reduction that has an index made of `arange`s, or a store that has a list of columns.
template <class Loop>
class loop_with_linear_picks : public Loop {
public:
    using Loop::Loop;
    using Loop::out;
    using Loop::shape;

    /// The loops of its kernel `with_views`.
    const typename Loop::typed_loops* view_functions = nullptr;

    [[GATHERFUSE_COLD]] void simplify() override {
        if ((shape.traits & (has::generated_index | has::settled_counters)) == 0 &&
            this->elements() < tuning::fewest_points_for_pieces)
            return Loop::simplify();
        const loop_with_linear_picks unsettled(*this);
        const bool has_views = linear_picks::fold_into_strides(shape, this->all_counters(), this->all_extents());
        bool looks_up = false;
        for (const node_entry& node : shape.nodes) looks_up = looks_up || node.does == node_entry::role::resolve;
        // The type of a gather that stays one holds only for the order of counters that it was made for.
        if (has_views && !(looks_up && (shape.traits & has::reordered) != 0)) {
            this->functions_ = view_functions;
            shape.traits &= ~(has::strips_only | (looks_up ? 0U : has::lookup));
        }
        Loop::simplify();
        if (!has_views && this->elements() >= tuning::fewest_points_for_pieces)
            cut_around(linear_picks::interior_of(shape, this->all_counters(), this->all_extents()), unsettled);
    }

    [[nodiscard, GATHERFUSE_COLD]] loop_report report() const override {
        if (pieces_.size() == 0) return Loop::report();
        loop_report found = report_in_blocks(1);
        found.threads = shape.threads(tasks().count());
        return found;
    }

    [[nodiscard, GATHERFUSE_COLD]] loop_report report_in_blocks(int threads) const override {
        if (pieces_.size() == 0) return Loop::report_in_blocks(threads);
        loop_report found = pieces_[0].work->report_in_blocks(threads);
        found.elements = this->elements();
        found.scratch_bytes = 0;
        found.in_pieces = true;
        return found;
    }

    [[GATHERFUSE_COLD]] void run(write_guard guard) override {
        if (pieces_.size() == 0) return Loop::run(guard);
        const tiling parts = tasks();
        guard();
        start_blocks(parts.count());
        this->run_tasks(parts);
        this->finish_blocks(parts.count());
    }

    [[GATHERFUSE_COLD]] void start_blocks(int64_t count) override {
        Loop::start_blocks(count);
        for (const piece& next : pieces_) {
            next.work->out.data = out.data != nullptr ? displaced(out.data, next.offset) : nullptr;
            next.work->stays_cached = this->stays_cached;
            next.work->start_blocks(count);
        }
    }

    [[GATHERFUSE_LEAN]] void run_block(const void* kernel, std::byte* data, const any_box& part,
                                       int64_t task) const override {
        if (pieces_.size() == 0) return Loop::run_block(kernel, data, part, task);
        for (const piece& next : pieces_) {
            any_box own = part;
            intersect(own, next.part);
            bool is_empty = false;
            for (size_t v = 0; v < shape.counters; ++v) {
                own[v] = {own[v].begin - next.part[v].begin, own[v].end - next.part[v].begin};
                is_empty = is_empty || own[v].size() <= 0;
            }
            if (is_empty) continue;
            const nest& inside = next.work->shape;
            kernel_copy::with(inside, inside.kernel.begin(), [&](const kernel_copy& copy) {
                follow_leaves(inside, copy, shape, kernel_copy(shape, kernel));
                next.work->run_block(copy.kernel(), displaced(data, next.offset), own, task);
            });
        }
    }

protected:
    [[nodiscard]] bool is_in_pieces() const { return pieces_.size() > 0; }

private:
    struct piece {
        loop* work;
        any_box part;
        /// The bytes from the first result of the whole to its own.
        int64_t offset;
    };

    /// A task starts the loop of every piece, so it is long. Many terms make up for few results.
    [[nodiscard]] tiling tasks() const {
        const int64_t terms = std::clamp<int64_t>(this->elements() / shape.points(), 1, tuning::task_work);
        return {shape, terms * shape.work(),
                tuning::fewest_points_for_pieces / ceil_div(terms, tuning::terms_per_lane)};
    }

    /// Each piece starts as the loop that was `unsettled`, and may be cut again. The interior comes first.
    [[GATHERFUSE_COLD]] void cut_around(const any_box& interior, const loop_with_linear_picks& unsettled) {
        const span<piece> made = shape.memory->template room_for<piece>(2 * shape.counters + 1);
        size_t count = 1;
        any_box rest = whole(shape.loops);
        for (size_t v = 0; v < shape.counters; ++v) {
            for (const interval slab : {interval{0, interior[v].begin}, interval{interior[v].end, shape.loops[v]}}) {
                rest[v] = slab;
                if (slab.size() > 0) made[count++] = piece_for(rest, unsettled);
            }
            rest[v] = interior[v];
        }
        if (count == 1) return;
        made[0] = piece_for(rest, unsettled);
        pieces_ = {made.begin(), count};
    }

    [[nodiscard, gnu::noinline, GATHERFUSE_COLD]] piece piece_for(const any_box& part,
                                                                  const loop_with_linear_picks& unsettled) const {
        auto* const work = ::new (shape.memory->allocate(sizeof(*this), alignof(loop_with_linear_picks)))
            loop_with_linear_picks(unsettled);
        work->shape = shape;
        narrow_nest(work->shape, part);
        const int64_t offset = offset_at(first_point(part), out.strides, shape.counters) * this->element_size;
        work->out = {out.data != nullptr ? displaced(out.data, offset) : nullptr, out.strides};
        work->simplify();
        return {work, part, offset};
    }

    span<const piece> pieces_{};
};

}  // namespace gf::inline GATHERFUSE_BUILD::detail
