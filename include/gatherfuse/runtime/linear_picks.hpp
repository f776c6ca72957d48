#pragma once

// An index that is made of `arange`s, such as `unsqueeze<1>(arange(n) * hop) + arange(width)`, is a linear function of
// the counters. If its extremes are in range, the gather through it is only a view with other strides. It then needs
// no index, no checks and no lookups. That serves windows, patches, diagonals and reversals. A stored list of columns
// that all rows share is linear too, wherever it goes up or down in even steps.

#include <optional>

#include "gatherfuse/runtime/locality.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// A position at the first point of a nest, and its step along each counter.
struct linear_position {
    int64_t first;
    any_extents steps;
};

/// A few values of a node: as many as it takes to tell a linear function of the counters.
using sample_list = std::array<int64_t, max_rank + 1>;

/// Gives false if the constant is too large. Those of a narrower one lie side by side, as its conversion will read
/// them.
inline bool repeat_constant(const node_entry& node, sample_list& samples) {
    if (sizeof(int64_t) % node.element_size != 0) return false;
    for (size_t at = 0; at < sizeof samples; at += node.element_size)
        std::memcpy(&bytes_of(samples)[at], node.state, node.element_size);
    return true;
}

/// One walk over the nodes of a nest, which finds the gathers with such an index.
class linear_picks {
    using role = node_entry::role;

public:
    /// Turns them into strides, if one picks elements that share cache lines, or the kernel has no fused loop. Those
    /// pick whole rows as well as they read a view. `extents` are those of all the kernel's `counters`. Gives whether
    /// that was done, and left no gather that `may_be_view`.
    [[gnu::noinline, GATHERFUSE_COLD]] static bool fold_into_strides(nest& shape, size_t counters,
                                                                     const any_extents& extents) {
        return may_have_any(shape, extents) && linear_picks(shape, counters, extents, task::looks).gains_ &&
               !linear_picks(shape, counters, extents, task::rewrites).keeps_gathers_;
    }

    /// A large box of the nest's own counters in which that would serve more gathers, or else all of them.
    [[gnu::noinline, GATHERFUSE_COLD]] static any_box interior_of(nest& shape, size_t counters,
                                                                  const any_extents& extents) {
        if (!may_have_any(shape, extents)) return whole(extents);
        const linear_picks walked(shape, counters, extents, task::narrows);
        return walked.gains_ ? walked.interior_ : whole(extents);
    }

    /// The keys that a scatter's `keys` give, if those are linear, in range and not all the same.
    [[GATHERFUSE_COLD]] static std::optional<linear_position> of_keys(nest keys) {
        if ((keys.traits & has::pointwise) != 0) return std::nullopt;
        const result& walked = *linear_picks(keys, keys.counters, keys.loops, task::looks).positions_[keys.counters];
        linear_position found{walked.samples[0], {}};
        for (size_t v = 0; v < keys.counters; ++v) found.steps[v] = walked.step(v);
        return walked.is_linear && !same(found.steps, any_extents{}) ? std::optional(found) : std::nullopt;
    }

private:
    enum class task : std::uint8_t { looks, narrows, rewrites };
    /// Positions stay this close to 0, so that their differences cannot overflow.
    static constexpr int64_t farthest = int64_t{1} << 61;

    static bool may_have_any(const nest& shape, const any_extents& extents) {
        return (shape.traits & (has::lookup | has::pointwise)) == has::lookup && size_of(extents) > 0;
    }

    /// The result of a node.
    struct result {
        bool is_linear;
        /// The first of the kept nodes that compute it.
        size_t first_node;
        /// If it is linear: its value at the first point, and then one step on along each counter.
        sample_list samples;
        /// Where those hold.
        any_box part;

        [[nodiscard]] int64_t step(size_t v) const {
            return static_cast<int64_t>(wrapping(samples[v + 1]) - wrapping(samples[0]));
        }
    };

    [[gnu::noinline, GATHERFUSE_COLD]] linear_picks(nest& shape, size_t counters, const any_extents& extents,
                                                    task wanted)
        : shape_(shape), counters_(counters), extents_(extents), task_(wanted), interior_(whole(extents)) {
        const span<result> stack = shape.memory->room_for<result>(shape.nodes.size());
        const span<node_entry> kept = shape.memory->room_for<node_entry>(shape.nodes.size());
        size_t depth = 0;
        size_t count = 0;
        for (const node_entry& node : shape.nodes) {
            const result* const operands = &stack[depth -= node.arity];
            result made{false, node.arity > 0 ? operands[0].first_node : count, {}, interior_};
            kept[count++] = node;
            if (node.does == role::constant) {
                made.is_linear = repeat_constant(node, made.samples);
            } else if (node.does == role::leaf) {
                made.is_linear = fold_leaf(node, made);
            } else if (node.does == role::apply) {
                made.is_linear = apply(node, operands, made);
            } else if (node.does == role::resolve) {
                // It stays on the stack for as long as the gather's body is walked.
                positions_[node.slot] = operands;
                made = operands[0];
                const node_entry& index = kept[count - 2];
                made.is_linear = node.may_be_view &&
                                 (made.is_linear ? index.element_size == sizeof(int64_t)
                                                 : index.leaf != nullptr && sample_stored(*index.leaf, made)) &&
                                 resolve(node, made);
                keeps_gathers_ = keeps_gathers_ || (node.may_be_view && !made.is_linear);
                while (made.is_linear && count > made.first_node) drop(kept[--count]);
            } else if (operands[0].is_linear) {
                made = operands[1];
                --count;
            }
            stack[depth++] = made;
        }
        if (wanted != task::rewrites) return;
        shape.nodes = {kept.begin(), count};
        shape.traits |= has::strips_only;
    }

    /// The samples of a linear function of linear operands are that function of their samples. Some other functions
    /// are linear in a part of the nest.
    [[GATHERFUSE_COLD]] bool apply(const node_entry& node, const result* operands, result& made) const {
        if (node.linear_operands < 0 && node.passes == passing::nothing) return false;
        int varying = 0;
        size_t last_varying = 0;
        for (size_t i = 0; i < node.arity; ++i) {
            if (!operands[i].is_linear) return false;
            if (varies(operands[i])) ++varying, last_varying = i;
            intersect(made.part, operands[i].part);
        }
        if (varying > (node.passes == passing::nothing ? node.linear_operands : 1)) return false;
        // A function may be linear only in the part, so it is sampled at the corner of that.
        std::array<sample_list, 3> moved;
        std::array<const void*, 3> samples{};
        for (size_t i = 0; i < node.arity; ++i) samples[i] = (moved[i] = shifted(operands[i], made.part, 1)).data();
        if (node.passes == passing::nothing) {
            node.apply(node.state, made.samples.data(), samples.data(), static_cast<int64_t>(made.samples.size()));
            made.samples = shifted(made, made.part, -1);
            return true;
        }
        made.samples = operands[last_varying].samples;
        if (node.passes == passing::one_period)
            return last_varying == 0 && keep_to_one_period(made, operands[1].samples[0]);
        if (node.passes == passing::from_zero) return keep_within(made, 0, farthest);
        const std::array probes{-farthest, farthest};
        std::array<int64_t, 2> limits{};
        samples[last_varying] = probes.data();
        node.apply(node.state, limits.data(), samples.data(), 2);
        return keep_within(made, limits[0], limits[1]);
    }

    /// Whether a stored `index` serves many rows. It is then linear in the stretch of even steps about its middle.
    [[GATHERFUSE_COLD]] bool sample_stored(const leaf_entry& index, result& made) const {
        if (!is_stored_index(shape_, index)) return false;
        unsigned moving = 0;
        for (size_t v = 0; v < counters_; ++v) moving |= index.strides[v] != 0 && extents_[v] > 1 ? 1U << v : 0U;
        const auto v = static_cast<size_t>(moving != 0 ? std::countr_zero(moving) : 0);
        if (moving >> v > 1 || (moving != 0 && size_of(extents_) / extents_[v] < tuning::fewest_rows_for_a_list))
            return false;
        const auto at = [&](int64_t k) { return wrapping(stored_position(index, v, k)); };
        const interval all = made.part[v];
        interval& even = made.part[v] = {all.begin + all.size() / 2, all.begin + all.size() / 2 + 1};
        const uint64_t step = even.end < all.end ? at(even.end) - at(even.begin) : 0;
        while (even.end < all.end && at(even.end) - at(even.end - 1) == step) ++even.end;
        while (even.begin > all.begin && at(even.begin) - at(even.begin - 1) == step) --even.begin;
        const uint64_t first = at(even.begin) - step * wrapping(even.begin);
        made.samples.fill(static_cast<int64_t>(first));
        made.samples[v + 1] = static_cast<int64_t>(first + step);
        return true;
    }

    /// Whether a linear `index` gives linear positions in all of the interior, which may shrink to make that so.
    [[GATHERFUSE_COLD]] bool resolve(const node_entry& node, result& index) {
        intersect(index.part, interior_);
        if (node.passes == passing::nothing ||
            !(node.passes == passing::one_period ? keep_to_one_period(index, node.size)
                                                 : keep_within(index, 0, node.size - 1)))
            return false;
        int64_t points = 1;
        for (size_t v = 0; v < counters_; ++v) {
            const int64_t size = index.part[v].size();
            if (size < extents_[v] &&
                (task_ != task::narrows || v >= shape_.counters || size < tuning::thinnest_interior))
                return false;
            points *= size;
        }
        if (points < size_of(extents_) / tuning::points_for_each_of_an_interior) return false;
        interior_ = index.part;
        return true;
    }

    /// The samples at the corner of `part`, or as far the other way.
    [[nodiscard, gnu::noinline, GATHERFUSE_COLD]] sample_list shifted(const result& given, const any_box& part,
                                                                      int64_t direction) const {
        uint64_t change = 0;
        for (size_t v = 0; v < counters_; ++v) change += wrapping(given.step(v)) * wrapping(direction * part[v].begin);
        sample_list samples = given.samples;
        for (int64_t& sample : samples) sample = static_cast<int64_t>(wrapping(sample) + change);
        return samples;
    }

    [[nodiscard]] bool varies(const result& given) const {
        for (size_t v = 0; v < counters_; ++v)
            if (given.step(v) != 0) return true;
        return false;
    }

    /// The least and the greatest value in its part. Nothing if that is empty, or they are too far out.
    [[nodiscard, gnu::noinline, GATHERFUSE_COLD]] std::optional<std::array<int64_t, 2>> extremes_of(
        const result& given) const {
        std::array extremes{given.samples[0], given.samples[0]};
        for (size_t side = 0; side < 2; ++side) {
            for (size_t v = 0; v < counters_; ++v) {
                const interval along = given.part[v];
                int64_t reach = 0;
                if (along.size() <= 0 ||
                    __builtin_mul_overflow(given.step(v),
                                           (given.step(v) < 0) == (side == 0) ? along.end - 1 : along.begin, &reach) ||
                    __builtin_add_overflow(extremes[side], reach, &extremes[side]))
                    return std::nullopt;
            }
        }
        return extremes[0] > -farthest && extremes[1] < farthest ? std::optional(extremes) : std::nullopt;
    }

    /// Shrinks the part of `given`, along the counter that moves it most, until its values are from `low` to `high`.
    /// Gives whether any of it is left.
    [[gnu::noinline, GATHERFUSE_COLD]] bool keep_within(result& given, int64_t low, int64_t high) const {
        const auto extremes = extremes_of(given);
        if (!extremes || low > high || low > farthest || high < -farthest) return false;
        const int64_t below = std::max(low, (*extremes)[0]) - (*extremes)[0];
        const int64_t above = (*extremes)[1] - std::min(high, (*extremes)[1]);
        if (below == 0 && above == 0) return true;
        size_t most = 0;
        const auto reach = [&](size_t v) { return std::abs(given.step(v) * (given.part[v].size() - 1)); };
        for (size_t v = 1; v < counters_; ++v)
            if (reach(v) > reach(most)) most = v;
        if (reach(most) == 0) return false;
        const int64_t step = given.step(most);
        given.part[most].begin += ceil_div(step > 0 ? below : above, std::abs(step));
        given.part[most].end -= ceil_div(step > 0 ? above : below, std::abs(step));
        return given.part[most].size() > 0;
    }

    /// The same, for the `period` in which its middle value lies. It then becomes the remainder. Negative values are
    /// left out, since not every remainder treats them alike.
    [[gnu::noinline, GATHERFUSE_COLD]] bool keep_to_one_period(result& given, int64_t period) const {
        const auto extremes = extremes_of(given);
        if (!extremes || period <= 0) return false;
        const int64_t start = std::max<int64_t>(0, ((*extremes)[0] + (*extremes)[1]) / 2) / period * period;
        for (int64_t& sample : given.samples) sample = static_cast<int64_t>(wrapping(sample) - wrapping(start));
        return keep_within(given, 0, period - 1);
    }

    /// Adds the steps of each linear position that a leaf is read at to its own. Gives whether it is itself linear.
    [[GATHERFUSE_COLD]] bool fold_leaf(const node_entry& node, result& made) {
        leaf_entry& leaf = shape_.leaves[shape_.leaf_number(node)];
        any_extents strides{};
        std::copy_n(leaf.strides, counters_, strides.data());
        int64_t offset = 0;
        bool is_picked = false;
        // The kernel `with_views` has the same types for the leaves of a gather that stays one.
        bool keeps_type = leaf.through.as_index && leaf.data != nullptr;
        for (size_t slot = counters_; slot < leaf.variables; ++slot) {
            keeps_type = keeps_type || (positions_[slot] != nullptr && !positions_[slot]->is_linear);
            const int64_t scale = leaf.strides[slot];
            if (scale == 0) continue;
            if (const result& position = *positions_[slot]; position.is_linear) {
                gains_ |= leaf.data != nullptr && (std::abs(scale) * leaf.element_size < tuning::cache_line ||
                                                   (shape_.traits & has::strips_only) != 0);
                offset += scale * position.samples[0];
                for (size_t v = 0; v < counters_; ++v) strides[v] += scale * position.step(v);
                if (task_ == task::rewrites) leaf.strides[slot] = 0;
            } else {
                is_picked = true;
            }
        }
        auto* const origin = static_cast<int64_t*>(const_cast<void*>(node.state));
        made.samples[0] = leaf.data == nullptr ? *origin + offset : 0;
        for (size_t v = 0; v < max_rank; ++v)
            made.samples[v + 1] = made.samples[0] + (extents_[v] > 1 ? strides[v] : 0);
        if (task_ == task::rewrites) {
            std::copy_n(strides.data(), counters_, leaf.strides);
            if (!keeps_type) leaf.uses = ~variable_set{};
            leaf.origin.offset += offset;
            if (!is_picked) leaf.through = {leaf.through.as_index};
            if (leaf.data == nullptr)
                *origin += offset;
            else
                point_leaf(leaf, displaced(leaf.address(), offset * leaf.element_size));
        }
        return leaf.data == nullptr && !is_picked;
    }

    /// The strides of a leaf that is no longer read must not keep counters from merging.
    void drop(const node_entry& node) const {
        if (task_ != task::rewrites || node.leaf == nullptr) return;
        leaf_entry& leaf = shape_.leaves[shape_.leaf_number(node)];
        std::fill_n(leaf.strides, leaf.variables, 0);
        leaf.uses = ~variable_set{};
    }

    nest& shape_;
    size_t counters_;
    const any_extents& extents_;
    task task_;
    /// Where all the gathers that have been found so far are linear.
    any_box interior_;
    bool gains_ = false;
    bool keeps_gathers_ = false;
    /// For the variable of each gather above the present node, its position.
    std::array<const result*, max_variables> positions_{};
};

}  // namespace gf::inline GATHERFUSE_BUILD::detail
