#pragma once

// A nest that is put together from the nodes of others. No fused loop was compiled for it, so it runs by strips. Its
// kernel holds nothing but each leaf's address and strides.

#include "gatherfuse/runtime/nest.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// For each counter of a `part`, the one of a `whole` that it stands for. Counters of one value are passed over, and
/// the others are paired from the outside inwards. It is `max_rank` for those that have no partner.
[[gnu::noinline, GATHERFUSE_COLD]] inline std::array<size_t, max_rank> paired_counters(const nest& part,
                                                                                       const nest& whole) {
    std::array<size_t, max_rank> partners{};
    for (size_t v = 0, next = 0; v < part.counters; ++v) {
        while (next < whole.counters && whole.loops[next] == 1) ++next;
        partners[v] = part.loops[v] > 1 && next < whole.counters ? next++ : max_rank;
    }
    return partners;
}

class spliced_nest {
public:
    /// It has the counters of `like`, and room for that many `nodes`. No leaf may be under more than that many
    /// `gathers`.
    [[gnu::noinline, GATHERFUSE_COLD]] spliced_nest(arena& memory, const nest& like, size_t nodes, size_t gathers)
        : words_(memory.room_for<int64_t>(nodes * (1 + like.counters + gathers)).begin()),
          nodes_(memory.room_for<node_entry>(nodes).begin()),
          shape{like.counters,
                like.loops,
                {reinterpret_cast<std::byte*>(words_), 0},
                {memory.room_for<leaf_entry>(nodes).begin(), 0},
                has::strips_only,
                {nodes_, 0},
                &memory} {}

    /// Adds a node of another nest, whose counters must all have partners.
    [[gnu::noinline, GATHERFUSE_COLD]] void add(node_entry node, const nest& from) {
        if (node.does == node_entry::role::resolve)
            node.slot = static_cast<std::uint8_t>(node.slot - from.counters + shape.counters);
        if (node.leaf != nullptr) node.leaf = &add_leaf(*node.leaf, from);
        shape.traits |= from.traits;
        ::new (nodes_++) node_entry(node);
        shape.nodes = {shape.nodes.begin(), shape.nodes.size() + 1};
    }

private:
    [[GATHERFUSE_COLD]] const leaf_entry& add_leaf(const leaf_entry& given, const nest& from) {
        leaf_entry& leaf = *::new (shape.leaves.end()) leaf_entry(given);
        shape.leaves = {shape.leaves.begin(), shape.leaves.size() + 1};
        if (given.data != nullptr) {
            leaf.data = words_;
            point_leaf(leaf, given.address());
        } else {
            leaf.first_value = words_;
            *words_ = *given.first_value;
        }
        leaf.strides = words_ + 1;
        leaf.variables = given.variables - from.counters + shape.counters;
        leaf.uses = ~variable_set{};
        leaf.through.index_uses = 0;
        std::fill_n(leaf.strides, shape.counters, 0);
        const std::array partners = paired_counters(from, shape);
        for (size_t v = 0; v < given.variables; ++v) {
            if (v < from.counters && partners[v] == max_rank) continue;
            const size_t own = v < from.counters ? partners[v] : v - from.counters + shape.counters;
            leaf.strides[own] = given.strides[v];
            if ((given.through.index_uses & bit(v)) != 0) leaf.through.index_uses |= bit(own);
        }
        words_ += 1 + leaf.variables;
        shape.kernel = {shape.kernel.begin(), shape.kernel.size() + (1 + leaf.variables) * sizeof *words_};
        return leaf;
    }

    /// Where the next ones go.
    int64_t* words_;
    node_entry* nodes_;

public:
    nest shape;
};

}  // namespace gf::inline GATHERFUSE_BUILD::detail
