#pragma once

// Finding the loads of a strip program whose rows come in stretches.

#include "gatherfuse/runtime/linear_picks.hpp"
#include "gatherfuse/runtime/row_loads.hpp"
#include "gatherfuse/runtime/stretches.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// Follows the position that one leaf is read at back to an `arange` along the innermost counter.
class stretch_finder : row_load_builder {
    using rule = stretch_rule;

public:
    /// Has a nest load by stretches where it can, and so run by strips. The kernel may have a counter beyond the
    /// nest's, which runs over that many `terms`, unless that is negative.
    [[gnu::noinline, GATHERFUSE_COLD]] static void offer_to(nest& shape, int64_t terms) {
        size_t counters = shape.counters;
        any_extents extents = shape.loops;
        if (terms >= 0) extents[counters++] = terms;
        if (size_of(extents) < tuning::fewest_points_for_row_loads) return;
        strip_layout layout{.counters = counters, .loops = extents};
        for (size_t inner = counters; inner-- > shape.inner();) {
            std::swap(layout.order[inner], layout.order[counters - 1]);
            if (extents[inner] >= tuning::shortest_stretched_row) try_on(shape, layout, add_node);
        }
    }

private:
    static constexpr std::array<int64_t, 3> probes{0, INT64_MIN, INT64_MAX};

    using row_load_builder::row_load_builder;

    [[GATHERFUSE_COLD]] static int add_node(strip_program& program, const node_entry& node, span<const int> operands) {
        if (node.does == node_entry::role::leaf) return stretch_finder(program).add_load(node);
        if (node.does != node_entry::role::picked || !node.drops) return -1;
        return stretch_finder(program).with_filler(operands[1], operands[0], node);
    }

    /// The instruction that loads a leaf by stretches. Negative if it has none.
    [[gnu::noinline, GATHERFUSE_COLD]] int add_load(const node_entry& node) {
        const size_t picked = picked_variable(*node.leaf);
        if (picked == no_variable || program_.layout.loops[inner_] < tuning::shortest_stretched_row) return -1;
        int keys = positions_of(picked);
        if (program_[keys].does == kind::undrop) keys = program_[keys].operands[0];
        if (!follow(keys, true)) return -1;
        rules_.element_size = node.element_size;
        rules_.keys = keys;
        // Until a filler takes its place, what is dropped may be anything.
        operands_[0] =
            constant(std::memset(memory().allocate(node.element_size, alignof(int64_t)), 0, node.element_size),
                     node.element_size);
        operands_[1] = add_row_offsets(node, picked);
        dimension_set rows = 0;
        for (size_t i = 1; i < operand_count_; ++i) rows |= program_[operands_[i]].spans;
        for (size_t i = 1; i < operand_count_; ++i) operands_[i] = expanded(operands_[i], rows);
        for (size_t i = 0; i < resolve_count_; ++i)
            program_.code[static_cast<size_t>(resolves_[i])].is_checked_later = true;
        return add_instruction(node);
    }

    [[gnu::noinline, GATHERFUSE_COLD]] int add_instruction(const node_entry& of_leaf) const {
        return add_row_load(of_leaf, load_stretches, &memory().keep(rules_), sizeof rules_,
                            {operands_.data(), operand_count_});
    }

    /// The `values` with the filler of a `gather` where its `keys` drop them, if their load can write that. Else
    /// negative.
    [[gnu::noinline, GATHERFUSE_COLD]] int with_filler(int values, int keys, const node_entry& gather) {
        const strip_instruction load = program_[values];
        if (load.does != kind::load_by_rows) return -1;
        rules_ = *static_cast<const stretch_rules*>(load.node->state);
        std::copy(load.operands.begin(), load.operands.end(), operands_.begin());
        operand_count_ = load.operands.size();
        operands_[0] = constant(gather.state, gather.element_size);
        if (std::exchange(rules_.has_filler, 1) != 0 && operands_[0] != load.operands[0]) return -1;
        if (keys != rules_.keys) {
            const dimension_set rows = program_[operands_[1]].spans;
            if ((program_[keys].spans & ~rows) != 0 || rules_.count == rules_.capacity) return -1;
            operands_[operand_count_++] = expanded(keys, rows);
            add_rule(rule::skip_row, 0);
        }
        return add_instruction(*load.node);
    }

    [[nodiscard, GATHERFUSE_COLD]] int unexpanded(int number) const {
        while (program_[number].does == kind::expand) number = program_[number].operands[0];
        return number;
    }

    /// Lists the rules that make an instruction's values of an `arange`. Gives false if there are no such rules. Only
    /// the last may drop.
    [[gnu::noinline, GATHERFUSE_COLD]] bool follow(int number, bool is_last = false) {
        number = unexpanded(number);
        // Adding instructions moves them.
        strip_instruction next = program_[number];
        if (next.node == nullptr || next.element_size != sizeof(int64_t)) return false;
        if (next.does == kind::affine) {
            rules_.step = next.node->leaf->strides[inner_];
            if (!next.operands.empty() || (rules_.step != 1 && rules_.step != -1)) return false;
            next.spans &= ~(1U << inner_);
            operands_[2] = add(next);
            return true;
        }
        if (next.does != kind::apply && next.does != kind::resolve) return false;
        size_t varying = next.operands.size();
        for (size_t i = 0; i < next.operands.size(); ++i)
            if (varies(unexpanded(next.operands[i])) && std::exchange(varying, i) != next.operands.size()) return false;
        if (varying == next.operands.size() || !follow(next.operands[varying]) || rules_.count == rules_.capacity)
            return false;
        if (next.does == kind::apply) return add_function(next, varying);
        resolves_[resolve_count_++] = number;
        return (is_last || !next.node->drops) && add_policy(*next.node);
    }

    [[GATHERFUSE_COLD]] bool add_policy(const node_entry& node) {
        if (node.passes == passing::one_period) return add_period(rule::remainder, node.size);
        if (node.passes == passing::nothing || node.size == 0) return false;
        if (node.drops) return add_rule(rule::skip, node.size);
        if (node.passes == passing::between_limits) return add_rule(rule::clamp, node.size);
        if (node.passes == passing::from_either_end) return add_rule(rule::wrap, node.size);
        return node.passes == passing::only_in_range && add_rule(rule::checked, node.size);
    }

    /// For a function whose operand of that number is the one that is `varying`.
    [[GATHERFUSE_COLD]] bool add_function(const strip_instruction& next, size_t varying) {
        const node_entry& node = *next.node;
        if (node.passes == passing::from_zero) return add_rule(rule::magnitude, 0);
        if (node.passes == passing::between_limits) {
            take(next, varying, probes[1]);
            take(next, varying, probes[2]);
            return add_rule(rule::limits, 0);
        }
        if (node.passes == passing::one_period) {
            sample_list period{};
            return varying == 0 && find_constant(next.operands[1], period) && period[0] > 0 &&
                   add_period(applied(node, 0, -1, period[0]) < 0 ? rule::modulus : rule::remainder, period[0]);
        }
        if (std::cmp_less(node.linear_operands, node.arity)) return false;
        // The merged key of several dimensions is linear only while no other is dropped.
        const auto slope = [&](int64_t others) {
            return applied(node, varying, 1, others) - applied(node, varying, 0, others);
        };
        const int64_t sign = slope(0);
        if (std::abs(sign) != 1 || slope(dropped) != sign) return false;
        if (rules_.count == 0) {
            // A shifted `arange` is just another one.
            operands_[2] = for_each_row(next, varying, operands_[2]);
            rules_.step *= sign;
            return true;
        }
        take(next, varying, probes[0]);
        return add_rule(rule::shift, sign);
    }

    /// What a function of up to two operands makes of a `value` as the `varying` one.
    [[gnu::noinline, GATHERFUSE_COLD]] static int64_t applied(const node_entry& node, size_t varying, int64_t value,
                                                              int64_t others) {
        std::array<const void*, 2> operands{&others, &others};
        operands[varying] = &value;
        int64_t result = 0;
        node.apply(node.state, &result, operands.data(), 1);
        return result;
    }

    /// Whether an instruction is a constant, or the conversion of one.
    [[gnu::noinline, GATHERFUSE_COLD]] bool find_constant(int number, sample_list& found) const {
        const strip_instruction& next = program_[unexpanded(number)];
        if (next.does == kind::constant) return repeat_constant(*next.node, found);
        sample_list narrow{};
        if (next.does != kind::apply || next.node->linear_operands != 0 || !find_constant(next.operands[0], narrow))
            return false;
        const void* const operand = narrow.data();
        next.node->apply(next.node->state, found.data(), &operand, 1);
        return true;
    }

    /// A function with other `values`, one for each row, in place of its `varying` operand.
    [[gnu::noinline, GATHERFUSE_COLD]] int for_each_row(const strip_instruction& next, size_t varying,
                                                        int values) const {
        std::array<int, 3> operands{};
        for (size_t i = 0; i < next.operands.size(); ++i)
            operands[i] = i == varying ? values : unexpanded(next.operands[i]);
        return add_aligned({kind::apply, false, 0, 0, sizeof(int64_t), next.node},
                           {operands.data(), next.operands.size()});
    }

    /// Adds an operand for the next rule: what the function makes of a `value`, which must last.
    void take(const strip_instruction& next, size_t varying, const int64_t& value) {
        operands_[operand_count_++] = for_each_row(next, varying, constant(&value, sizeof value));
    }

    [[gnu::noinline, GATHERFUSE_COLD]] int constant(const void* value, std::uint32_t size) const {
        const node_entry& node = memory().keep(
            node_entry{.does = node_entry::role::constant, .element_size = size, .state = value, .state_size = size});
        return add({kind::constant, false, 0, 0, size, &node});
    }

    bool add_period(rule does, int64_t period) {
        return period >= tuning::shortest_stretched_row && add_rule(does, period);
    }

    bool add_rule(rule does, int64_t constant) {
        const auto number = static_cast<size_t>(rules_.count++);
        rules_.rules[number] = does;
        rules_.constants[number] = constant;
        return true;
    }

    stretch_rules rules_{};
    std::array<int, 3 + 2 * stretch_rules::capacity> operands_{};
    size_t operand_count_ = 3;
    /// The instructions whose policies have become rules.
    std::array<int, stretch_rules::capacity> resolves_{};
    size_t resolve_count_ = 0;
};

}  // namespace gf::inline GATHERFUSE_BUILD::detail
