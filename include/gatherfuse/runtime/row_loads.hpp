#pragma once

// Some picks along the innermost counter have a quicker way than a lookup for each element. A strip then loads them
// *by rows*: it works out where each row of the table starts, and leaves the rest to a function that knows that way.
// Only a file that may need such a function compiles it.

#include "gatherfuse/runtime/strip_program.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// Adds such loads to a program that is being translated.
class row_load_builder {
protected:
    using kind = strip_instruction::kind;

    [[GATHERFUSE_COLD]] explicit row_load_builder(strip_program& program)
        : program_(program), inner_(program.layout.order[program.layout.counters - 1]) {}

    /// Has a nest run by strips whose loads `add_node` may make, if it does make one for that `layout`.
    [[gnu::noinline, GATHERFUSE_COLD]] static void try_on(nest& shape, const strip_layout& layout,
                                                          decltype(nest::add_row_loads) add_node) {
        if (shape.add_row_loads != nullptr || (shape.traits & has::pointwise) != 0) return;
        shape.add_row_loads = add_node;
        if (compile_strips(shape, layout, strip_program::results::values, in_loop_order)->layout.loads_by_rows)
            shape.traits |= has::strips_only;
        else
            shape.add_row_loads = nullptr;
    }

    /// Whether an instruction's values differ along a row.
    [[nodiscard]] bool varies(int number) const { return (program_[number].spans >> inner_ & 1U) != 0; }

    /// The variable of the one gather that moves a leaf along a row, if that picks among adjacent elements.
    [[nodiscard, gnu::noinline, GATHERFUSE_COLD]] size_t picked_variable(const leaf_entry& leaf) const {
        if (leaf.data == nullptr || leaf.strides[inner_] != 0) return no_variable;
        size_t found = no_variable;
        for (size_t v = program_.layout.counters; v < leaf.variables; ++v) {
            if (leaf.strides[v] == 0 || !varies(positions_of(v))) continue;
            if (found != no_variable || leaf.strides[v] != 1) return no_variable;
            found = v;
        }
        return found;
    }

    /// The instruction that gives such a variable its values, and how many it picks among.
    [[nodiscard]] int positions_of(size_t picked) const { return program_.picked_[picked]; }
    [[nodiscard]] int64_t size_along(size_t picked) const { return program_.picked_sizes_[picked]; }

    /// For each row, a leaf's offset in elements if the `picked` variable were 0.
    [[gnu::noinline, GATHERFUSE_COLD]] int add_row_offsets(const node_entry& of_leaf, size_t picked) const {
        static constexpr int64_t origin = 0;
        node_entry& node = memory().keep(of_leaf);
        node.state = &origin;
        strip_instruction offsets{kind::affine, false, 0, 0, sizeof origin, &node};
        const int positions = program_.add_positions_for(offsets, picked);
        return add(offsets, {&positions, positions < 0 ? 0U : 1U});
    }

    /// A load whose `function` is given a `strip_of_rows`. Loads with equal operands are one if that many bytes of
    /// their `settings` are equal too.
    [[gnu::noinline, GATHERFUSE_COLD]] int add_row_load(const node_entry& of_leaf, strip_function function,
                                                        const void* settings, size_t bytes,
                                                        span<const int> operands) const {
        node_entry& node = memory().keep(of_leaf);
        node.state = settings;
        node.state_size = bytes;
        node.apply = function;
        program_.layout.loads_by_rows = true;
        return add({kind::load_by_rows, false, 1U << inner_, 1U << inner_, node.element_size, &node}, operands);
    }

    [[nodiscard]] arena& memory() const { return *program_.shape.memory; }
    [[nodiscard]] int add(const strip_instruction& next, span<const int> operands = {}) const {
        return program_.add(next, operands);
    }
    [[nodiscard]] int add_aligned(const strip_instruction& next, span<int> operands) const {
        return program_.add_aligned(next, operands);
    }
    [[nodiscard]] int expanded(int value, dimension_set spans) const { return program_.expanded(value, spans); }

    strip_program& program_;
    size_t inner_;
};

}  // namespace gf::inline GATHERFUSE_BUILD::detail
