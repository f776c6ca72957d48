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
        node.leaf = &shape.leaves[static_cast<size_t>(node.leaf - whole.leaves.begin())];
        node.state = node.leaf->first_value;
    }
    shape.nodes = {nodes.begin(), nodes.size()};
}

/// A store or a reduction that has an index made of `arange`s. In a pass it runs whole, as a plain `Loop` does.
template <class Loop>
class loop_with_linear_picks final : public Loop {
public:
    using Loop::Loop;
    using Loop::out;
    using Loop::shape;

    /// The loops of its kernel `with_views`.
    const typename Loop::typed_loops* view_functions = nullptr;

    [[GATHERFUSE_COLD]] void simplify() override {
        if (shape.points() >= tuning::fewest_points_for_pieces)
            cut_around(linear_picks::interior_of(shape, this->all_counters(), this->all_extents()));
        if (linear_picks::fold_into_strides(shape, this->all_counters(), this->all_extents())) {
            this->functions_ = view_functions;
            shape.traits &= ~(has::strips_only | has::lookup);
        }
        Loop::simplify();
    }

    [[nodiscard, GATHERFUSE_COLD]] loop_report report() const override {
        if (pieces_.size() == 0) return Loop::report();
        loop_report found = pieces_[0].work->report();
        found.elements = this->elements();
        found.in_pieces = true;
        for (const piece& next : pieces_)
            found.scratch_bytes = std::max(found.scratch_bytes, next.work->report().scratch_bytes);
        return found;
    }

    [[GATHERFUSE_COLD]] void run(write_guard guard) override {
        if (pieces_.size() == 0) return Loop::run(guard);
        guard();
        for (const piece& next : pieces_) {
            loop& work = *next.work;
            work.out.data = displaced(out.data, next.offset);
            work.stays_cached = this->stays_cached;
            for (size_t i = 0; i < shape.leaves.size(); ++i) {
                const leaf_entry& leaf = shape.leaves[i];
                const int64_t steps = work.shape.leaves[i].origin.offset - leaf.origin.offset;
                if (leaf.data != nullptr)
                    point_leaf(work.shape.leaves[i], displaced(leaf.address(), steps * leaf.element_size));
            }
            work.run([] {});
        }
    }

private:
    struct piece {
        loop* work;
        /// The bytes from the first result of the whole to its own.
        int64_t offset;
    };

    /// The interior comes first. Each piece may be cut again.
    [[GATHERFUSE_COLD]] void cut_around(const any_box& interior) {
        const span<piece> made = shape.memory->template room_for<piece>(2 * shape.counters + 1);
        size_t count = 1;
        any_box rest = whole(shape.loops);
        for (size_t v = 0; v < shape.counters; ++v) {
            for (const interval slab : {interval{0, interior[v].begin}, interval{interior[v].end, shape.loops[v]}}) {
                rest[v] = slab;
                if (slab.size() > 0) made[count++] = piece_for(rest);
            }
            rest[v] = interior[v];
        }
        if (count == 1) return;
        made[0] = piece_for(rest);
        // An update in place may not fail for lack of memory once a piece is written.
        for (size_t i = 0; i < count; ++i)
            if (this->all_counters() == shape.counters && made[i].work->report().scratch_bytes > 0) return;
        pieces_ = {made.begin(), count};
    }

    [[gnu::noinline, GATHERFUSE_COLD]] piece piece_for(const any_box& part) const {
        auto* const work = ::new (shape.memory->allocate(sizeof(*this), alignof(loop_with_linear_picks)))
            loop_with_linear_picks(*this);
        narrow_nest(work->shape, part);
        const int64_t offset = offset_at(first_point(part), out.strides, shape.counters) * this->element_size;
        if (out.data != nullptr) work->out.data = displaced(out.data, offset);
        work->simplify();
        return {work, offset};
    }

    span<const piece> pieces_{};
};

}  // namespace gf::inline GATHERFUSE_BUILD::detail
