#pragma once

// Finding the stores whose list of columns is better taken by `column_steps`.

#include "gatherfuse/plan/program.hpp"
#include "gatherfuse/runtime/column_steps.hpp"
#include "gatherfuse/runtime/row_loads.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

#ifdef __AVX2__

class nearby_columns : row_load_builder {
public:
    /// Has a nest run by strips that load so, if it has a list that seems to suit them. If it `has_fused_loop`, that
    /// stays the quicker for any arithmetic, but may have its picks staged.
    [[gnu::noinline, GATHERFUSE_COLD]] static void offer_to(nest& shape, bool has_fused_loop) {
        const int64_t length = shape.loops[shape.inner()];
        if (length < register_words / 2 || length > tuning::longest_stepped_list ||
            shape.points() < std::max(tuning::fewest_points_for_row_loads, length * tuning::fewest_rows_for_steps))
            return;
        const auto has_long_rows = [](const leaf_entry& leaf) {
            return !leaf.through.as_index && leaf.data != nullptr &&
                   leaf.through.picked_extent > column_steps::columns_in_a_step(leaf.element_size);
        };
        const auto jumps_about = [&](const leaf_entry& leaf) {
            return leaf.through.as_index && leaf.data != nullptr && leaf.strides[shape.inner()] != 0 &&
                   !seems_nearby(leaf, shape);
        };
        // Any list suits rows that fit in one register.
        if (any_leaf(shape.leaves, has_long_rows) &&
            (length < tuning::shortest_stepped_list || any_leaf(shape.leaves, jumps_about)))
            return;
        if (has_fused_loop && (shape.traits & has::arithmetic) != 0)
            shape.add_row_loads = add_node;
        else
            try_on(shape, {.counters = shape.counters, .loops = shape.loops}, add_node);
    }

private:
    using row_load_builder::row_load_builder;

    /// Whether most of a sample of its columns are neighbours or nearly so. A list that is yet to be computed most
    /// often has such if it is made of `arange`s, and else seldom.
    [[GATHERFUSE_COLD]] static bool seems_nearby(const leaf_entry& index, const nest& shape) {
        if (const planned_value* const value = index.origin.value; value != nullptr)
            return value->producer != nullptr && value->producer->does == step::role::compute &&
                   (value->producer->work->shape.traits & (has::memory | has::affine)) == has::affine;
        if (!is_stored_index(shape, index)) return false;
        int64_t jumps = 0;
        for (int64_t j = 1; j < tuning::shortest_stepped_list; ++j) {
            const uint64_t gap = wrapping(stored_position(index, shape.inner(), j)) -
                                 wrapping(stored_position(index, shape.inner(), j - 1));
            jumps += gap + tuning::farthest_nearby_column > 2 * tuning::farthest_nearby_column ? 1 : 0;
        }
        return jumps * tuning::fewest_columns_in_a_step < tuning::shortest_stepped_list;
    }

    [[GATHERFUSE_COLD]] static int add_node(strip_program& program, const node_entry& node,
                                            span<const int> /*operands*/) {
        return node.does == node_entry::role::leaf ? nearby_columns(program).add_load(node) : -1;
    }

    [[gnu::noinline, GATHERFUSE_COLD]] int add_load(const node_entry& node) const {
        const size_t picked = picked_variable(*node.leaf);
        const int64_t size = node.element_size;
        if (picked == no_variable || program_[positions_of(picked)].spans != 1U << inner_ || size > 2 * word_bytes ||
            !std::has_single_bit(node.element_size) || size_along(picked) == 0 ||
            program_.layout.loops[inner_] < column_steps::columns_in_a_step(size) ||
            size_along(picked) > INT32_MAX / size || program_.layout.loops[inner_] > tuning::longest_stepped_list)
            return -1;
        const auto* const steps = ::new (memory().allocate(sizeof(column_steps), alignof(column_steps)))
            column_steps(memory(), program_.layout.loops[inner_], size_along(picked), size);
        return add_row_load(node, column_steps::load, steps, 0,
                            std::array{add_row_offsets(node, picked), positions_of(picked)});
    }
};

#else

struct nearby_columns {
    static void offer_to(nest& /*shape*/, bool /*has_fused_loop*/) {}
};

#endif

}  // namespace gf::inline GATHERFUSE_BUILD::detail
