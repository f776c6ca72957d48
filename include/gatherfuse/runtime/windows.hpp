#pragma once

// An index such as `unsqueeze<1>(starts) + arange(width)` picks *windows* of neighbouring elements, as crops, patches
// and the unknowns of a node are. Its `arange`s are turned into strides, so that only each start is checked and looked
// up. A start is in range if its whole window is.

#include "gatherfuse/expr/reindex.hpp"
#include "gatherfuse/runtime/linear_picks.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// One walk over the nodes of a nest, which finds the gathers with such an index.
class window_picks {
    using role = node_entry::role;

public:
    static constexpr int64_t no_terms = -1;

    /// Rewrites them, if one has windows whose elements share cache lines. The kernel may have a counter beyond the
    /// nest's, which runs over that many `terms`.
    [[gnu::noinline, GATHERFUSE_COLD]] static void fold_into_strides(nest& shape, int64_t terms) {
        size_t counters = shape.counters;
        any_extents extents = shape.loops;
        if (terms != no_terms) extents[counters++] = terms;
        if ((shape.traits & has::pointwise) == 0 && size_of(extents) >= tuning::fewest_points_for_windows &&
            shape.leaves.size() <= std::numeric_limits<uint64_t>::digits &&
            window_picks(shape, counters, extents, false).gains_)
            static_cast<void>(window_picks(shape, counters, extents, true));
    }

    /// Whether no index of a fold has an `arange` that still moves. The kernel `with_starts` then serves.
    [[gnu::noinline, GATHERFUSE_COLD]] static bool leave_only_starts(const nest& shape) {
        return !any_leaf(shape.leaves, [&](const leaf_entry& leaf) {
            const auto moves = [](int64_t stride) { return stride != 0; };
            return leaf.first_value != nullptr && leaf.through.as_index &&
                   std::any_of(leaf.strides, leaf.strides + shape.counters + 1, moves);
        });
    }

private:
    /// The result of a node: a ramp, plus a rest that need not be linear.
    struct result {
        /// The ramp's step along each counter, and then 0. Those of a constant are all its value.
        sample_list steps{};
        bool is_constant = false;
        /// A bit for each leaf that the ramp comes from.
        uint64_t sources = 0;
        /// The counters that the rest varies with.
        dimension_set rest = 0;
        /// For a position: by how much its window goes past it.
        int64_t reach = 0;
    };

    [[gnu::noinline, GATHERFUSE_COLD]] window_picks(nest& shape, size_t counters, const any_extents& extents,
                                                    bool rewrites)
        : shape_(shape), counters_(counters), extents_(extents), rewrites_(rewrites) {
        const span<result> stack = shape.memory->room_for<result>(shape.nodes.size());
        const span<node_entry> kept = shape.memory->room_for<node_entry>(shape.nodes.size());
        size_t depth = 0;
        for (size_t i = 0; i < kept.size(); ++i) {
            node_entry& node = kept[i] = shape.nodes[i];
            const result* const operands = &stack[depth -= node.arity];
            result made;
            if (node.does == role::constant) {
                made.is_constant = repeat_constant(node, made.steps);
            } else if (node.does == role::leaf) {
                made = fold_leaf(shape.leaves[shape.leaf_number(node)]);
            } else if (node.does == role::apply) {
                made = apply(node, operands);
            } else if (node.does == role::resolve) {
                // It stays on the stack for as long as the gather's body is walked.
                positions_[node.slot] = operands;
                made = resolve(node, operands[0]);
            } else {
                made = node.drops ? without_ramp(operands[1]) : operands[1];
                made.rest |= operands[0].rest;
            }
            stack[depth++] = made;
        }
        if (!rewrites) return;
        shape.nodes = {kept.begin(), kept.size()};
        shape.traits |= has::strips_only;
    }

    [[nodiscard, gnu::noinline, GATHERFUSE_COLD]] dimension_set ramp_counters(const result& given) const {
        dimension_set found = 0;
        for (size_t v = 0; v < counters_ && !given.is_constant; ++v) found |= given.steps[v] != 0 ? 1U << v : 0U;
        return found;
    }

    [[nodiscard]] result without_ramp(const result& given) const { return {.rest = given.rest | ramp_counters(given)}; }

    /// A sum keeps the ramps of its operands, and a product that of the one which is no constant.
    [[GATHERFUSE_COLD]] result apply(const node_entry& node, const result* operands) const {
        result made;
        result rests;
        int varying = 0;
        std::array<const void*, 2> samples{};
        for (size_t i = 0; i < node.arity; ++i) {
            varying += operands[i].is_constant ? 0 : 1;
            made.sources |= operands[i].sources;
            made.rest |= operands[i].rest;
            rests.rest |= without_ramp(operands[i]).rest;
            if (i < samples.size()) samples[i] = operands[i].steps.data();
        }
        if (varying > node.linear_operands || node.arity > samples.size()) return rests;
        node.apply(node.state, made.steps.data(), samples.data(), static_cast<int64_t>(made.steps.size()));
        made.is_constant = varying == 0;
        if (const int64_t origin = made.steps.back(); !made.is_constant)
            for (int64_t& step : made.steps) step = static_cast<int64_t>(wrapping(step) - wrapping(origin));
        return made;
    }

    /// Takes the ramp out of an `index`, if it rises along other counters than the rest varies with.
    [[GATHERFUSE_COLD]] result resolve(node_entry& node, result index) {
        const dimension_set along = ramp_counters(index);
        if (node.passes != passing::only_in_range || along == 0 || (along & index.rest) != 0)
            return without_ramp(index);
        for (size_t v = 0; v < counters_; ++v) {
            const int64_t step = index.steps[v];
            if (step < 0 || (step > 0 && extents_[v] - 1 > (node.size - 1 - index.reach) / step))
                return without_ramp(index);
            index.reach += step * (extents_[v] - 1);
        }
        if (!rewrites_) return index;
        *node.size_in_kernel = node.size -= index.reach;
        for (size_t i = 0; i < shape_.leaves.size(); ++i)
            if ((index.sources >> i & 1U) != 0) std::fill_n(shape_.leaves[i].strides, counters_, 0);
        return index;
    }

    /// Adds to a leaf's strides the ramps that were taken out of the positions that it is read at.
    [[GATHERFUSE_COLD]] result fold_leaf(leaf_entry& leaf) {
        result made;
        std::copy_n(leaf.strides, counters_, made.steps.data());
        for (size_t slot = counters_; slot < leaf.variables; ++slot) {
            const int64_t scale = leaf.strides[slot];
            if (scale == 0) continue;
            const result& position = *positions_[slot];
            made.rest |= position.rest;
            for (size_t v = 0; v < counters_; ++v) {
                const int64_t step = scale * position.steps[v];
                made.steps[v] += step;
                gains_ |= leaf.data != nullptr && position.rest != 0 && step != 0 &&
                          extents_[v] >= tuning::shortest_window &&
                          std::abs(step) * leaf.element_size < tuning::cache_line;
            }
            if (!rewrites_ || slot + 1 < leaf.variables) continue;
            leaf.through.picked_extent -= position.reach;
            leaf.through.index_uses &= ~variable_set{ramp_counters(position)};
        }
        if (rewrites_) std::copy_n(made.steps.data(), counters_, leaf.strides);
        if (rewrites_ && leaf.uses >= bit(counters_)) leaf.uses = ~variable_set{};
        for (size_t v = 0; v < counters_; ++v)
            if (extents_[v] == 1) made.steps[v] = 0;
        if (leaf.data != nullptr) return without_ramp(made);
        made.sources = uint64_t{1} << (&leaf - shape_.leaves.begin());
        return made;
    }

    nest& shape_;
    size_t counters_;
    const any_extents& extents_;
    bool rewrites_;
    bool gains_ = false;
    /// For the variable of each gather above the present node, its position.
    std::array<const result*, max_variables> positions_;
};

}  // namespace gf::inline GATHERFUSE_BUILD::detail
