#pragma once

// A long formula is cut into several stores, so that it compiles quickly. Each then repeats what they have in common,
// such as the lookups of a stencil. Strips compile nothing for a formula, so where they would run those stores anyway,
// this splices their nodes into one store again, in which equal instructions run once.
//
// The values between them are never stored, so no scan could name a bad index. A spliced store that may meet one is
// therefore a speculation: if it fails, the program is made again without it.

#include "gatherfuse/plan/run.hpp"
#include "gatherfuse/runtime/spliced_nest.hpp"
#include "gatherfuse/runtime/strip_program.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// Roughly the time of a store, in plain instructions of a strip.
[[gnu::noinline, GATHERFUSE_COLD]] inline double cost_of_store(const nest& shape, const fused_store& fused) {
    const strip_program& strips = *compile_strips(shape, {.counters = shape.counters, .loops = shape.loops},
                                                  strip_program::results::values, in_loop_order);
    double cost = 0;
    for (const strip_instruction& next : strips.code) {
        if (next.last_use == 0 || next.kept) continue;
        const bool loads =
            next.does == strip_instruction::kind::load || next.does == strip_instruction::kind::load_members;
        if (loads && next.operands.empty() && next.node->leaf->strides[shape.inner()] == 1) continue;
        const bool is_slow = loads || (next.does == strip_instruction::kind::apply && next.node->is_costly);
        cost += (is_slow ? tuning::slow_instruction_cost : 1) * static_cast<double>(strips.layout.points(next.spans));
    }
    cost /= static_cast<double>(strips.layout.points());
    if (fused.functions != nullptr && shape.fuses(fused.functions->fits) && !fused.functions->picks_elements) {
        const int64_t row = shape.loops[shape.inner()];
        if (row >= fused.shortest_row)
            cost /= tuning::fused_loop_gain;
        else if (fused.functions->narrow_rows != nullptr && row > 1 && row <= narrow_lanes)
            cost /= tuning::narrow_loop_gain;
    }
    return (1 + cost) * static_cast<double>(shape.points());
}

class splicer {
public:
    [[GATHERFUSE_COLD]] explicit splicer(program& plan)
        : plan_(plan), links_(plan.memory().room_for<link>(plan.steps.size())) {
        for (link& next : links_) ::new (&next) link{};
        for (const program::delivery* next : plan.deliveries) note_reader(next->result.value, alone);
        for (size_t position = links_.size(); position-- > 0;) find_formula(position);
    }

    [[GATHERFUSE_COLD]] void run() {
        for (size_t position = 0; position < links_.size(); ++position)
            if (links_[position].root == position && links_[position].first != position) splice_if_quicker(position);
        size_t kept = 0;
        for (size_t position = 0; position < links_.size(); ++position) {
            const size_t root = links_[position].root;
            if (root != position && root < links_.size() && links_[root].is_spliced) continue;
            plan_.steps[position]->position = kept;
            plan_.steps[kept++] = plan_.steps[position];
        }
        while (plan_.steps.size() > kept) plan_.steps.pop_back();
    }

private:
    /// For a step that no result needs, and for one that cannot be a part of a later step's formula.
    static constexpr size_t unneeded = SIZE_MAX, alone = SIZE_MAX - 1;

    /// What is known of the step at the same position.
    struct link {
        /// The position of the last store of its formula.
        size_t root = unneeded;
        /// Those of a formula's earliest store, for a root, and of its next one.
        size_t first = alone;
        size_t later = alone;
        /// How many stores of its formula come before it.
        int64_t number = 0;
        bool is_spliced = false;
    };

    /// A value's step belongs to a formula only if all its readers do.
    [[GATHERFUSE_COLD]] void note_reader(const planned_value* value, size_t root) const {
        if (value == nullptr || value->producer == nullptr) return;
        size_t& known = links_[value->producer->position].root;
        known = known == unneeded || known == root ? root : alone;
    }

    [[nodiscard, GATHERFUSE_COLD]] static bool may_splice(const step& next) {
        constexpr unsigned own_loop =
            has::observable | has::opaque | has::pointwise | has::generated_index | has::windowed_index;
        return next.does == step::role::compute && !next.speculative && (next.work->shape.traits & own_loop) == 0 &&
               next.work->as_fused_store().functions != nullptr;
    }

    /// Whether each point reads just what the same point of the value's store wrote. That may lack the inner counters
    /// of a narrow row, as a weight for each particle does.
    [[nodiscard, GATHERFUSE_COLD]] static bool reads_same_point(const nest& shape, const leaf_entry& leaf) {
        const planned_value* const value = leaf.origin.value;
        if (value == nullptr || value->producer == nullptr || leaf.variables != shape.counters ||
            leaf.origin.offset != 0 || leaf.element_size != value->tensor.element_size)
            return false;
        const nest& written = value->producer->work->shape;
        const any_extents strides = counter_strides(*value->producer, value->tensor).first;
        const std::array partners = paired_counters(written, shape);
        any_extents expected{};
        for (size_t v = 0; v < written.counters; ++v) {
            if (written.loops[v] == 1) continue;
            if (partners[v] == max_rank || shape.loops[partners[v]] != written.loops[v]) return false;
            expected[partners[v]] = strides[v];
        }
        return shape.step_alike(leaf.strides, expected.data()) &&
               shape.points() <= written.points() * tuning::widest_spliced_broadcast;
    }

    /// All later steps have been seen.
    [[GATHERFUSE_COLD]] void find_formula(size_t position) const {
        const step& next = *plan_.steps[position];
        link& own = links_[position];
        if (next.result->needed || next.result->producer != &next) own.root = alone;
        const bool splices = own.root != unneeded && may_splice(next);
        if (own.root != unneeded && (own.root == alone || !splices)) own.root = position;
        if (own.root != unneeded) own.later = std::exchange(links_[own.root].first, position);
        for (const leaf_entry& leaf : next.work->shape.leaves)
            if (own.root != unneeded || leaf.through.as_index)
                note_reader(leaf.origin.value, splices && reads_same_point(next.work->shape, leaf) ? own.root : alone);
    }

    [[GATHERFUSE_COLD]] void splice_if_quicker(size_t root) {
        step& last = *plan_.steps[root];
        size_t nodes = 0;
        size_t gathers = 0;
        bool may_gain = false;
        int64_t stores = 0;
        for (size_t part = links_[root].first; part != alone; part = links_[part].later) {
            const loop& work = *plan_.steps[part]->work;
            for (const leaf_entry& leaf : work.shape.leaves)
                gathers = std::max(gathers, leaf.variables - work.shape.counters);
            nodes += work.shape.nodes.size();
            may_gain = may_gain || (work.shape.traits & has::lookup) != 0 ||
                       !work.shape.fuses(work.as_fused_store().functions->fits);
            links_[part].number = stores++;
        }
        const nest& counters = last.work->shape;
        if (!may_gain || nodes > tuning::most_spliced_nodes || counters.points() < tuning::fewest_spliced_points)
            return;
        spliced_nest whole(plan_.memory(), counters, nodes, gathers);
        double cost_apart = 0;
        for (size_t part = links_[root].first; part != alone; part = links_[part].later) {
            const loop& work = *plan_.steps[part]->work;
            cost_apart += cost_of_store(work.shape, work.as_fused_store());
            append(part, whole);
        }
        if (cost_of_store(whole.shape, {}) > tuning::most_spliced_cost * cost_apart) return;
        auto& by_strips = plan_.make<store_functions>();
        by_strips.batch_width = last.work->as_fused_store().functions->batch_width;
        last.work =
            &plan_.make<store_loop>(whole.shape, last.work->element_size, by_strips, "store of a spliced formula");
        links_[root].is_spliced = true;
        last.check = {};
        last.checks_by_remaking = (whole.shape.traits & has::risky_lookup) != 0;
        if (last.checks_by_remaking)
            last.check.check = [](const void* /*tree*/) {
                std::rethrow_exception(std::make_exception_ptr(failed_speculation{}));
            };
    }

    /// Adds a store's nodes. Its leaves that read earlier stores refer to their results instead.
    [[GATHERFUSE_COLD]] void append(size_t position, spliced_nest& whole) const {
        const nest& shape = plan_.steps[position]->work->shape;
        for (node_entry node : shape.nodes) {
            const planned_value* const read = node.leaf != nullptr ? node.leaf->origin.value : nullptr;
            if (read != nullptr && read->producer != nullptr)
                if (const link& earlier = links_[read->producer->position]; earlier.root == links_[position].root)
                    node = {.does = node_entry::role::again, .size = earlier.number};
            whole.add(node, shape);
        }
    }

    program& plan_;
    span<link> links_;
};

[[gnu::noinline, GATHERFUSE_COLD]] inline void splice_formulas(program& plan) { splicer(plan).run(); }

}  // namespace gf::inline GATHERFUSE_BUILD::detail
