#pragma once

// A fused loop looks up each element of a list of columns by itself, and strips make a pass for each function. Where a
// load by rows can pick the columns, each strip of those alone is put in a buffer, and the fused loop of the kernel
// `with_views` reads that.

#include "gatherfuse/runtime/linear_pieces.hpp"
#include "gatherfuse/runtime/store_loop.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// A store that has a list of columns.
class store_with_staged_picks final : public loop_with_linear_picks<store_loop> {
public:
    using loop_with_linear_picks::loop_with_linear_picks;

    [[GATHERFUSE_COLD]] void simplify() override {
        // Packed rows take any list, and a view only one that counts up.
        if (rows_in_a_batch() > 1) return store_loop::simplify();  // NOLINT(bugprone-parent-virtual-call)
        loop_with_linear_picks::simplify();
        if (shape.add_row_loads == nullptr || !has_fused_rows() || is_in_pieces() ||
            (shape.traits & has::reordered) != 0 || view_functions->rows == nullptr)
            return;
        const span<const node_entry> gather = only_listed_gather();
        if (gather.size() == 0 ||
            gather[2].element_size * tuning::fewest_staged_columns > width<float> * int64_t{sizeof(float)})
            return;
        table_ = gather[2].leaf;
        const auto stage = [&](const kernel_copy& copy) { copy.own(table_->strides)[shape.inner()] = 1; };
        if (!would_fit(shape, view_functions->fits, stage)) return;
        nest& picks = shape.memory->keep(shape);
        picks.nodes = gather;
        const int64_t row = shape.loops[shape.inner()];
        const auto whole_rows = [row](strip_layout& layout, int64_t points) {
            layout.cover(points == tuning::strip_points ? std::max(points, row) : points);
        };
        const strip_program* const strips = compile_strips(picks, {.counters = shape.counters, .loops = shape.loops},
                                                           strip_program::results::values, whole_rows);
        if (strips->layout.loads_by_rows && strips->layout.extents[shape.inner()] == row) picks_ = strips;
    }

    [[nodiscard, GATHERFUSE_COLD]] loop_report report_in_blocks(int threads) const override {
        loop_report found = loop_with_linear_picks::report_in_blocks(threads);
        if (picks_ != nullptr) found.staged = found.loads_by_rows = true;
        return found;
    }

private:
    /// The nodes of the one gather that the kernel `with_views` lacks: its list, the resolving of that, its table, and
    /// its end. Empty if there are several, or it has more than those.
    [[nodiscard, GATHERFUSE_COLD]] span<const node_entry> only_listed_gather() const {
        const node_entry* found = nullptr;
        for (const node_entry& node : shape.nodes)
            if (node.may_be_view && std::exchange(found, &node) != nullptr) return {};
        if (found == nullptr || found->slot != shape.counters || found[-1].leaf == nullptr ||
            found[1].leaf == nullptr || found[2].does != node_entry::role::picked)
            return {};
        return {found - 1, 4};
    }

    [[GATHERFUSE_LEAN]] void store(const void* kernel, const any_target& destination, const any_box& part,
                                   store_mode mode) const override {
        if (picks_ == nullptr) return store_loop::store(kernel, destination, part, mode);
        kernel_copy::with(shape, kernel, [&](const kernel_copy& copy) {
            evaluate_strips(*picks_, kernel, part, [&](const strip_evaluator& strips, const any_box& strip) {
                const any_target staged = picks_->layout.packed(strips.values(), strip, ~0U, table_->element_size);
                copy.point(*table_, staged.data);
                copy.set_strides(*table_, staged.strides, shape.counters);
                view_functions->rows(copy.kernel(), destination, strip, {mode.prefetches});
            });
        });
    }

    const leaf_entry* table_ = nullptr;
    /// Null unless they are staged.
    const strip_program* picks_ = nullptr;
};

}  // namespace gf::inline GATHERFUSE_BUILD::detail
