#pragma once

// An index that is made of `arange`s, such as `unsqueeze<1>(arange(n) * hop) + arange(width)`, is a linear function of
// the counters. If its extremes are in range, the gather through it is only a view with other strides. It then needs
// no index, no checks and no lookups. That serves windows, patches, diagonals and reversals.

#include <optional>

#include "gatherfuse/runtime/nest.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// A position at the first point of a nest, and its step along each counter.
struct linear_position {
    int64_t first;
    any_extents steps;
};

/// One walk over the nodes of a nest, which finds the gathers with such an index.
class linear_picks {
    using role = node_entry::role;

public:
    /// Turns them into strides, if one picks elements that share cache lines. Fused loops pick whole rows as well as
    /// they read a view. `extents` are those of all the kernel's `counters`.
    [[gnu::noinline, GATHERFUSE_COLD]] static void fold_into_strides(nest& shape, size_t counters,
                                                                     const any_extents& extents) {
        const auto is_affine = [](const leaf_entry& leaf) { return leaf.data == nullptr && leaf.strides != nullptr; };
        if ((shape.traits & (has::lookup | has::pointwise)) != has::lookup || !any_leaf(shape.leaves, is_affine) ||
            size_of(extents) == 0)
            return;
        for (const bool rewrites : {false, true})
            if (!linear_picks(shape, counters, extents, rewrites).picks_neighbours_) return;
    }

    /// The keys that a scatter's `keys` give, if those are linear, in range and not all the same.
    [[GATHERFUSE_COLD]] static std::optional<linear_position> of_keys(nest keys) {
        if ((keys.traits & has::pointwise) != 0) return std::nullopt;
        const result& walked = *linear_picks(keys, keys.counters, keys.loops, false).positions_[keys.counters];
        linear_position found{walked.samples[0], {}};
        for (size_t v = 0; v < keys.counters; ++v) found.steps[v] = walked.step(v);
        return walked.is_linear && !same(found.steps, any_extents{}) ? std::optional(found) : std::nullopt;
    }

private:
    /// The result of a node.
    struct result {
        bool is_linear;
        /// The first of the kept nodes that compute it.
        size_t first_node;
        /// If it is linear: its value at the first point, and then one step on along each counter.
        std::array<int64_t, max_rank + 1> samples;

        [[nodiscard]] int64_t step(size_t v) const {
            return static_cast<int64_t>(wrapping(samples[v + 1]) - wrapping(samples[0]));
        }
    };

    [[gnu::noinline, GATHERFUSE_COLD]] linear_picks(nest& shape, size_t counters, const any_extents& extents,
                                                    bool rewrites)
        : shape_(shape), counters_(counters), extents_(extents), rewrites_(rewrites) {
        const span<result> stack = shape.memory->room_for<result>(shape.nodes.size());
        const span<node_entry> kept = shape.memory->room_for<node_entry>(shape.nodes.size());
        size_t depth = 0;
        size_t count = 0;
        for (const node_entry& node : shape.nodes) {
            const result* const operands = &stack[depth -= node.arity];
            result made{false, node.arity > 0 ? operands[0].first_node : count, {}};
            kept[count++] = node;
            if (node.does == role::constant) {
                made.is_linear = repeat_constant(node, made);
            } else if (node.does == role::leaf) {
                made.is_linear = fold_leaf(node, made);
            } else if (node.does == role::apply) {
                made.is_linear = apply(node, operands, made);
            } else if (node.does == role::resolve) {
                // It stays on the stack for as long as the gather's body is walked.
                positions_[node.slot] = operands;
                made.samples = operands[0].samples;
                made.is_linear = !node.drops && operands[0].is_linear &&
                                 kept[count - 2].element_size == sizeof(int64_t) && stays_within(made, node.size);
                while (made.is_linear && count > made.first_node) drop(kept[--count]);
            } else if (operands[0].is_linear) {
                made = operands[1];
                --count;
            }
            stack[depth++] = made;
        }
        if (!rewrites) return;
        shape.nodes = {kept.begin(), count};
        shape.traits |= has::strips_only;
    }

    /// The samples of a narrower constant lie side by side, as its conversion will read them.
    static bool repeat_constant(const node_entry& node, result& made) {
        if (sizeof(int64_t) % node.element_size != 0) return false;
        for (size_t at = 0; at < sizeof made.samples; at += node.element_size)
            std::memcpy(&bytes_of(made.samples)[at], node.state, node.element_size);
        return true;
    }

    /// The samples of a linear function of linear operands are that function of their samples.
    bool apply(const node_entry& node, const result* operands, result& made) const {
        std::array<const void*, 2> samples{};
        if (node.linear_operands < 0) return false;
        int varying = 0;
        for (size_t i = 0; i < node.arity; ++i) {
            if (!operands[i].is_linear) return false;
            samples[i] = operands[i].samples.data();
            bool varies = false;
            for (size_t v = 0; v < counters_; ++v) varies = varies || operands[i].step(v) != 0;
            varying += varies ? 1 : 0;
        }
        if (varying > node.linear_operands) return false;
        node.apply(node.state, made.samples.data(), samples.data(), static_cast<int64_t>(made.samples.size()));
        return true;
    }

    [[nodiscard]] bool stays_within(const result& index, int64_t size) const {
        int64_t lowest = index.samples[0];
        int64_t highest = lowest;
        for (size_t v = 0; v < counters_; ++v) {
            int64_t reach = 0;
            int64_t& extreme = index.step(v) < 0 ? lowest : highest;
            if (__builtin_mul_overflow(index.step(v), extents_[v] - 1, &reach) ||
                __builtin_add_overflow(extreme, reach, &extreme))
                return false;
        }
        return lowest >= 0 && highest < size;
    }

    /// Adds the steps of each linear position that a leaf is read at to its own. Gives whether it is itself linear.
    [[GATHERFUSE_COLD]] bool fold_leaf(const node_entry& node, result& made) {
        leaf_entry& leaf = shape_.leaves[static_cast<size_t>(node.leaf - shape_.leaves.begin())];
        any_extents strides{};
        std::copy_n(leaf.strides, counters_, strides.data());
        int64_t offset = 0;
        bool is_picked = false;
        for (size_t slot = counters_; slot < leaf.variables; ++slot) {
            const int64_t scale = leaf.strides[slot];
            if (const result& position = *positions_[slot]; scale != 0 && position.is_linear) {
                picks_neighbours_ |= leaf.data != nullptr && std::abs(scale) * leaf.element_size < tuning::cache_line;
                offset += scale * position.samples[0];
                for (size_t v = 0; v < counters_; ++v) strides[v] += scale * position.step(v);
                if (rewrites_) leaf.strides[slot] = 0;
            } else {
                is_picked = is_picked || scale != 0;
            }
        }
        auto* const origin = static_cast<int64_t*>(const_cast<void*>(node.state));
        made.samples[0] = leaf.data == nullptr ? *origin + offset : 0;
        for (size_t v = 0; v < max_rank; ++v)
            made.samples[v + 1] = made.samples[0] + (extents_[v] > 1 ? strides[v] : 0);
        if (rewrites_) {
            std::copy_n(strides.data(), counters_, leaf.strides);
            leaf.uses = ~variable_set{};
            leaf.origin.offset += offset;
            if (!is_picked) leaf.through = {leaf.through.as_index};
            if (leaf.data == nullptr)
                *origin += offset;
            else if (leaf.address() != nullptr)
                point_leaf(leaf, leaf.address() + offset * leaf.element_size);
        }
        return leaf.data == nullptr && !is_picked;
    }

    /// The strides of a leaf that is no longer read must not keep counters from merging.
    void drop(const node_entry& node) const {
        if (rewrites_ && node.leaf != nullptr) std::fill_n(node.leaf->strides, node.leaf->variables, 0);
    }

    nest& shape_;
    size_t counters_;
    const any_extents& extents_;
    /// If not, it only looks.
    bool rewrites_;
    bool picks_neighbours_ = false;
    /// For the variable of each gather above the present node, its position.
    std::array<const result*, max_variables> positions_;
};

}  // namespace gf::inline GATHERFUSE_BUILD::detail
