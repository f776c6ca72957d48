#pragma once

// A kernel as a list of instructions, each of which works on a whole *strip*: a box of up to a few thousand points.
//
// A fused loop needs long rows with unit steps, and is compiled for each expression. Strips need neither. Each
// instruction leaves its values side by side in a small buffer, so arithmetic runs on full batches however narrow or
// strided the rows are. A value spans only the counters that it depends on, so a lookup is made once for its row, and
// instructions that turn out to be equal are run once.

#include "gatherfuse/core/bounds.hpp"
#include "gatherfuse/expr/reindex.hpp"
#include "gatherfuse/runtime/moves.hpp"
#include "gatherfuse/runtime/nest.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

struct strip_instruction {
    enum class kind : std::uint8_t {
        constant,
        /// The list of values that stands in for a counter.
        entries,
        /// From memory, or the sum of strides times counters. An operand, if any, adds a list of positions. A load's
        /// element may be a short row of its leaf's.
        load,
        affine,
        /// A load that also reads the members beside its own, each into a plane of its buffer; and one of those planes.
        load_members,
        member,
        /// See `row_loads.hpp`.
        load_by_rows,
        /// The sum of two lists of positions, each times its stride.
        add_positions,
        /// The operand, repeated along more counters.
        expand,
        /// From each of the short rows that the first operand has, the columns that the second lists.
        shuffle,
        apply,
        apply_to_points,
        /// Indices as keys; keys with 0 for those that were dropped; and values with the filler for those.
        resolve,
        undrop,
        fill
    };

    kind does;
    /// Its values are kept from one strip to the next, if none of its `sources` moved.
    bool kept = false;
    /// The counters that its values span, and those that they change with.
    dimension_set spans = 0;
    dimension_set sources = 0;
    int64_t element_size = sizeof(int64_t);
    const node_entry* node = nullptr;
    span<const int> operands{};
    /// For a load or a sum of positions: which of the leaf's strides scale them. Negative for a scale of 1. For an
    /// `affine` with no leaf, the first is the counter that it gives.
    std::array<int, 2> scales{-1, -1};
    int last_use = 0;
    /// Negative if it has none.
    int buffer = -1;
    int64_t offset = 0;
    strip_function apply = nullptr;
    /// For an `apply` whose elements are short rows, the values in each.
    int64_t width = 1;
    /// For a load: its users can take its rows where they lie, one at a time.
    bool may_lend_rows = false;
    /// The members that it loads, or the one that it is, counted from the load's own.
    interval members{0, 1};
    /// For a `resolve`: a load by rows checks its indices.
    bool is_checked_later = false;

    /// Whether its result may be its first operand's own memory.
    [[nodiscard]] bool passes_through() const {
        return does == kind::member || does == kind::expand || does >= kind::resolve;
    }
};

/// What the function of a `load_by_rows` is given as its state.
struct strip_of_rows {
    const void* settings;
    const std::byte* table;
    int64_t row_length;
};

/// The counters of a strip, from the outermost in its buffers to the innermost.
struct strip_layout {
    size_t counters;
    std::array<std::uint8_t, max_rank> order{0, 1, 2, 3, 4, 5, 6, 7};
    /// Of the whole loop, and of one strip.
    any_extents loops{};
    any_extents extents = filled<max_rank>(1);
    /// A scatter's keys are given along these, even where they do not vary.
    dimension_set key_counters = 0;
    /// The rows of the values may be left where they lie.
    bool borrows_values = false;
    /// Its program has a `load_by_rows`.
    bool loads_by_rows = false;
    /// The counters before this one have a single value, so nothing need be done about them for each strip. A copy has
    /// up to six. It leaves at least two, so that a fold's results have one.
    size_t lead = 0;

    /// Gives a strip up to `points` points, in whole inner counters and a part of one more, out of those `among`.
    [[gnu::noinline, GATHERFUSE_COLD]] void cover(int64_t points, dimension_set among = ~0U) {
        while (lead + 2 < counters && loops[lead] == 1) ++lead;
        for (size_t i = counters; i-- > 0;) {
            const size_t v = order[i];
            if ((among >> v & 1U) == 0) continue;
            const int64_t whole_batches =
                points < tuning::strip_alignment ? points : points - points % tuning::strip_alignment;
            extents[v] = std::max<int64_t>(1, loops[v] <= points ? loops[v] : whole_batches);
            points = extents[v] < loops[v] ? 1 : points / extents[v];
        }
    }

    [[nodiscard, GATHERFUSE_LEAN]] int64_t points(dimension_set among = ~0U) const {
        int64_t count = 1;
        for (size_t v = 0; v < counters; ++v) count *= (among >> v & 1U) != 0 ? extents[v] : 1;
        return count;
    }

    /// A `buffer` that has a strip's values in row-major order along the counters that it `spans`, as a tensor of the
    /// whole loop.
    [[nodiscard, GATHERFUSE_LEAN]] any_target packed(const std::byte* buffer, const any_box& strip, dimension_set spans,
                                                     int64_t element_size) const {
        any_target tensor{displaced(buffer, 0), {}};
        int64_t step = 1;
        for (size_t v = counters; v-- > 0;) {
            if ((spans >> v & 1U) == 0) continue;
            tensor.strides[v] = step;
            tensor.data = displaced(tensor.data, -strip[v].begin * step * element_size);
            step *= strip[v].size();
        }
        return tensor;
    }
};

class strip_program {
    using kind = strip_instruction::kind;
    friend class row_load_builder;

public:
    /// What a kernel leaves: its values, after its keys if it scatters.
    enum class results : std::uint8_t { values, keys, keys_and_values };
    static constexpr size_t no_counter = max_rank;

    /// `shape_for(layout, points)` sets the extents of a strip of at most that many points. Counter `listed`, if there
    /// is one, takes its values from a list.
    [[gnu::noinline, GATHERFUSE_COLD]] strip_program(const nest& kernel, const strip_layout& counters, results wanted,
                                                     cold_ref<void(strip_layout&, int64_t)> shape_for,
                                                     size_t listed = no_counter)
        : shape(kernel), layout(counters), listed_counter(listed), code(*kernel.memory, 2 * kernel.nodes.size() + 1) {
        for (size_t v = 0; v < layout.counters; ++v) all_ |= layout.loops[v] > 1 ? 1U << v : 0U;
        translate(wanted);
        for (size_t i = 0; i < code.size(); ++i) load_members_with(i);
        // The strips of a scatter may follow how its entries are shared between threads.
        const bool strips_are_fixed = wanted == results::values && listed == no_counter;
        for (strip_instruction& next : code)
            if (const node_entry* const node = next.node; node != nullptr)
                next.apply = strips_are_fixed && node->apply_to_fixed_strips != nullptr ? node->apply_to_fixed_strips
                                                                                        : node->apply;
        find_last_uses();
        for (int64_t points = tuning::strip_points;; points /= 2) {
            shape_for(layout, points);
            place(share_buffers());
            if (buffer_bytes <= tuning::strip_stack_bytes || points == 1) break;
        }
        find_lenders();
    }

    const nest& shape;
    strip_layout layout;
    size_t listed_counter;
    arena_list<strip_instruction> code;
    /// The instructions that give the results. The values span every counter.
    int keys = -1;
    int values = -1;
    int64_t buffer_bytes = 0;

    [[nodiscard]] const strip_instruction& operator[](int number) const { return code[static_cast<size_t>(number)]; }

private:
    [[nodiscard]] bool same_node(const strip_instruction& a, const strip_instruction& b) const {
        if (a.node == nullptr || b.node == nullptr) return a.node == b.node;
        const node_entry& x = *a.node;
        const node_entry& y = *b.node;
        if (x.apply != y.apply || x.resolve != y.resolve || x.size != y.size || x.state_size != y.state_size)
            return false;
        if (x.state_size > 0 ? std::memcmp(x.state, y.state, x.state_size) != 0
                             : x.apply != nullptr && x.state != y.state)
            return false;
        if (x.leaf == nullptr) return true;
        const leaf_entry& p = *x.leaf;
        const leaf_entry& q = *y.leaf;
        return p.variables == q.variables && std::equal(p.strides, p.strides + p.variables, q.strides) &&
               (p.data == nullptr || p.starts_with(q));
    }

    /// Whether `next`, with those `operands`, differs from a `known` instruction in its node at most.
    [[nodiscard, gnu::noinline, GATHERFUSE_COLD]] static bool alike(const strip_instruction& known,
                                                                    const strip_instruction& next,
                                                                    span<const int> operands) {
        return known.does == next.does && known.spans == next.spans && known.element_size == next.element_size &&
               known.scales == next.scales &&
               std::equal(operands.begin(), operands.end(), known.operands.begin(), known.operands.end());
    }

    /// The number of an instruction like this, which is added unless there is one.
    [[gnu::noinline, GATHERFUSE_COLD]] int add(strip_instruction next, span<const int> operands = {}) {
        for (const int operand : operands)
            next.spans |= (*this)[operand].spans, next.sources |= (*this)[operand].sources;
        for (const strip_instruction& known : code)
            if (alike(known, next, operands) && same_node(known, next)) return static_cast<int>(&known - code.begin());
        const span<int> kept_operands = shape.memory->room_for<int>(operands.size());
        std::copy(operands.begin(), operands.end(), kept_operands.begin());
        next.operands = kept_operands;
        code.push_back(next);
        return static_cast<int>(code.size()) - 1;
    }

    [[gnu::noinline, GATHERFUSE_COLD]] int expanded(int value, dimension_set spans) {
        if ((*this)[value].spans == spans) return value;
        return add({kind::expand, false, spans, 0, (*this)[value].element_size}, {&value, 1});
    }

    /// The same, for an instruction whose operands must all span the same counters.
    [[gnu::noinline, GATHERFUSE_COLD]] int add_aligned(const strip_instruction& next, span<int> operands) {
        dimension_set spans = 0;
        for (const int operand : operands) spans |= (*this)[operand].spans;
        for (int& operand : operands) operand = expanded(operand, spans);
        return add(next, operands);
    }

    [[GATHERFUSE_COLD]] int variable(size_t v) {
        if (v >= layout.counters) return picked_[v];
        if (v == listed_counter) return add({kind::entries, false, 1U << v, 1U << v});
        return add({kind::affine,
                    false,
                    all_ & 1U << v,
                    all_ & 1U << v,
                    sizeof(int64_t),
                    nullptr,
                    {},
                    {static_cast<int>(v), -1}});
    }

    static constexpr size_t no_variable = max_variables;

    /// The variable of a gather that picks the same few columns of each short row that another gather picks.
    [[nodiscard, GATHERFUSE_COLD]] size_t shuffled_columns(const leaf_entry& leaf) const {
        const size_t inner = layout.order[layout.counters - 1];
        if (leaf.data == nullptr || leaf.strides[inner] != 0 || inner == listed_counter) return no_variable;
        size_t found = no_variable;
        bool picks_rows = false;
        for (size_t v = layout.counters; v < leaf.variables; ++v) {
            if (leaf.strides[v] == 0) continue;
            const dimension_set spans = (*this)[picked_[v]].spans;
            if (found == no_variable && spans == 1U << inner && leaf.strides[v] == 1)
                found = v;
            else if ((spans >> inner & 1U) == 0)
                picks_rows = true;
            else
                return no_variable;
        }
        if (found == no_variable || !picks_rows) return no_variable;
        const int64_t width = picked_sizes_[found];
        const bool pays =
            width > 1 && width <= 2 * layout.loops[inner] && width * leaf.element_size <= tuning::cache_line;
        return pays ? found : no_variable;
    }

    /// Gives a leaf's `next` instruction its counters and its scale, and returns its list of positions, if it has one.
    /// The variable that is `left_out` counts as 0.
    [[gnu::noinline, GATHERFUSE_COLD]] int add_positions_for(strip_instruction& next, size_t left_out) {
        const leaf_entry& leaf = *next.node->leaf;
        int positions = -1;
        for (size_t v = 0; v < leaf.variables; ++v) {
            if (leaf.strides[v] == 0 || v == left_out) continue;
            if (v < layout.counters && v != listed_counter) {
                next.sources = next.spans |= all_ & 1U << v;
            } else if (positions < 0) {
                positions = variable(v);
                next.scales[0] = static_cast<int>(v);
            } else {
                std::array both{positions, variable(v)};
                positions = add_aligned({kind::add_positions,
                                         false,
                                         0,
                                         0,
                                         sizeof(int64_t),
                                         next.node,
                                         {},
                                         {std::exchange(next.scales[0], -1), static_cast<int>(v)}},
                                        {both.data(), both.size()});
            }
        }
        return positions;
    }

    [[GATHERFUSE_COLD]] int add_leaf(const node_entry& node) {
        const leaf_entry& leaf = *node.leaf;
        const size_t columns = shuffled_columns(leaf);
        strip_instruction next{leaf.data != nullptr ? kind::load : kind::affine, false, 0, 0, node.element_size, &node};
        const int positions = add_positions_for(next, columns);
        // A gather from `arange` is its own positions.
        if (leaf.data == nullptr && next.spans == 0 && next.scales[0] >= 0 && leaf.strides[next.scales[0]] == 1 &&
            *static_cast<const int64_t*>(node.state) == 0)
            return positions;
        if (columns == no_variable) return add(next, {&positions, positions < 0 ? 0U : 1U});
        next.element_size *= picked_sizes_[columns];
        const int loaded = add(next, {&positions, 1});
        return add({kind::shuffle, false, 0, 0, node.element_size}, std::array{loaded, picked_[columns]});
    }

    /// How many columns a shuffle picks among.
    [[nodiscard]] int64_t width_of(const strip_instruction& shuffle) const {
        return (*this)[shuffle.operands[0]].element_size / shuffle.element_size;
    }

    /// A function of rows that are all shuffled alike is applied to the rows, and its result is shuffled. That takes
    /// fewer shuffles, and another order of the same columns finds the result made.
    [[GATHERFUSE_COLD]] int add_apply(const node_entry& node, span<int> operands) {
        strip_instruction next{kind::apply, false, 0, 0, node.element_size, &node};
        bool shuffled_alike = operands.size() > 1 && !node.is_costly && (shape.traits & has::observable) == 0;
        for (const int operand : operands) {
            const strip_instruction& first = (*this)[operands[0]];
            const strip_instruction& other = (*this)[operand];
            shuffled_alike = shuffled_alike && other.does == kind::shuffle && other.operands[1] == first.operands[1] &&
                             width_of(other) == width_of(first) &&
                             width_of(other) <= layout.loops[layout.order[layout.counters - 1]] &&
                             other.spans == first.spans;
        }
        if (!shuffled_alike) return add_aligned(next, operands);
        const int columns = (*this)[operands[0]].operands[1];
        next.width = width_of((*this)[operands[0]]);
        next.element_size *= next.width;
        for (int& operand : operands) operand = (*this)[operand].operands[0];
        return add({kind::shuffle, false, 0, 0, node.element_size}, std::array{add(next, operands), columns});
    }

    [[GATHERFUSE_COLD]] int add_fill(const node_entry& node, int dropping, int filled_values) {
        // Keys that were picked from `arange`, with their marks put back, are the keys themselves.
        if (const strip_instruction& picked = (*this)[filled_values];
            picked.does == kind::undrop && picked.operands[0] == dropping &&
            *static_cast<const int64_t*>(node.state) == dropped)
            return dropping;
        const dimension_set spans = (*this)[dropping].spans | (*this)[filled_values].spans;
        // The keys must span the outer counters, so that each stands for one run of values.
        dimension_set outer = 0;
        for (size_t i = 0; ((*this)[dropping].spans & ~outer) != 0; ++i) outer |= spans & 1U << layout.order[i];
        return add({kind::fill, false, 0, 0, node.element_size, &node},
                   std::array{expanded(filled_values, spans), expanded(dropping, outer)});
    }

    /// The nodes come in postfix order, and so are read with a stack.
    [[GATHERFUSE_COLD]] void translate(results wanted) {
        using role = node_entry::role;
        const span<int> stack = shape.memory->room_for<int>(shape.nodes.size() + max_variables);
        size_t depth = 0;
        for (const node_entry& node : shape.nodes) {
            if (node.does == role::points)
                for (size_t v = 0; v < node.arity; ++v) stack[depth++] = variable(v);
            const span<int> operands(&stack[depth -= node.arity], node.arity);
            int made = shape.add_row_loads != nullptr ? shape.add_row_loads(*this, node, operands) : -1;
            if (made >= 0) {
                stack[depth++] = made;
                continue;
            }
            switch (node.does) {
                case role::constant:
                    made = add({kind::constant, false, 0, 0, node.element_size, &node});
                    break;
                case role::leaf:
                    made = add_leaf(node);
                    break;
                case role::apply:
                    made = add_apply(node, operands);
                    break;
                case role::points:
                    made = add_aligned({kind::apply_to_points, false, 0, 0, node.element_size, &node}, operands);
                    break;
                case role::resolve:
                    made = add({kind::resolve, false, 0, 0, sizeof(int64_t), &node}, operands);
                    picked_sizes_[node.slot] = node.size;
                    picked_[node.slot] = node.drops ? add({kind::undrop}, {&made, 1}) : made;
                    break;
                case role::again:
                    made = stack[static_cast<size_t>(node.size)];
                    break;
                case role::picked:
                    made = node.drops ? add_fill(node, operands[0], operands[1]) : operands[1];
                    break;
            }
            stack[depth++] = made;
        }
        if (wanted != results::values)
            keys = expanded(stack[0], (all_ & layout.key_counters) | (*this)[stack[0]].spans);
        if (wanted == results::keys) return;
        values = expanded(stack[depth - 1], all_);
        // An index is checked even if what it picks from is the same everywhere.
        for (size_t i = depth > 1 && shape.key_nodes > 0 ? static_cast<size_t>(stack[0]) + 1 : 0; i < code.size(); ++i)
            if (code[i].does == kind::resolve && !code[i].is_checked_later) code[i].last_use = static_cast<int>(i);
    }

    /// Has a load take over the later ones that read the members beside its own.
    [[GATHERFUSE_COLD]] void load_members_with(size_t number) {
        strip_instruction& first = code[number];
        if (first.does != kind::load || first.spans == 0) return;
        const leaf_entry& leaf = *first.node->leaf;
        // What moves with a list may have been packed into records by the time that it is read.
        if (first.element_size != leaf.element_size ||
            (listed_counter != no_counter && leaf.strides[listed_counter] != 0))
            return;
        member_finder finder(layout.counters, layout.loops, leaf);
        const auto distance = [&](const strip_instruction& other) {
            return alike(first, other, other.operands) ? finder.distance(*other.node->leaf) : member_finder::unrelated;
        };
        const span<strip_instruction> later(&first + 1, code.size() - number - 1);
        for (const strip_instruction& other : later) finder.note(distance(other));
        first.members = finder.members();
        if (first.members.size() == 1) return;
        const span<int> source = shape.memory->room_for<int>(1);
        source[0] = static_cast<int>(number);
        for (strip_instruction& other : later)
            if (const int64_t found = distance(other); first.members.holds(found))
                other.does = kind::member, other.operands = source, other.members = {found, found + 1};
        first.does = kind::load_members;
    }

    /// The last use is 0 for an instruction that has none.
    [[GATHERFUSE_COLD]] void find_last_uses() {
        const auto end = static_cast<int>(code.size());
        for (const int result : {keys, values})
            if (result >= 0) code[static_cast<size_t>(result)].last_use = end;
        for (int i = end; i-- > 0;) {
            const strip_instruction& next = (*this)[i];
            // A load may hand on the memory that it reads, but that is no buffer.
            for (const int& operand : next.operands) {
                int& last = code[static_cast<size_t>(operand)].last_use;
                if (next.last_use > 0)
                    last =
                        std::max(last, next.passes_through() && &operand == next.operands.begin() ? next.last_use : i);
            }
        }
    }

    [[GATHERFUSE_COLD]] void find_lenders() {
        for (int i = 0; i < static_cast<int>(code.size()); ++i) {
            strip_instruction& next = code[static_cast<size_t>(i)];
            next.may_lend_rows = next.does == kind::load && next.operands.empty() && !next.kept && i != keys &&
                                 (i != values || layout.borrows_values);
            if (next.does == kind::apply && next.width == 1 && !next.node->is_costly) continue;
            for (const int operand : next.operands) code[static_cast<size_t>(operand)].may_lend_rows = false;
        }
    }

    /// Whether an instruction's values may serve several strips in a row.
    [[nodiscard, GATHERFUSE_COLD]] bool is_worth_keeping(const strip_instruction& next) const {
        const auto changes_with = [&](size_t v) { return (next.sources >> v & 1U) != 0; };
        size_t outermost = 0;
        while (outermost + 1 < layout.counters && layout.loops[layout.order[outermost]] == 1) ++outermost;
        size_t innermost_cut = layout.counters - 1;
        while (innermost_cut > outermost &&
               layout.extents[layout.order[innermost_cut]] >= layout.loops[layout.order[innermost_cut]])
            --innermost_cut;
        return !changes_with(listed_counter) &&
               !(changes_with(layout.order[outermost]) && changes_with(layout.order[innermost_cut]));
    }

    /// How one instruction can take over another's buffer. The later ways keep more of a strip cached.
    enum class reuse : std::uint8_t { none, resized, as_it_is, over_its_operand };

    [[nodiscard, GATHERFUSE_COLD]] reuse reuse_of(const strip_instruction& holder, int number) const {
        const strip_instruction& next = (*this)[number];
        if (next.kept || holder.kept || holder.spans != next.spans || holder.last_use > number) return reuse::none;
        const bool same_size = holder.element_size == next.element_size;
        if (holder.last_use < number) return same_size ? reuse::as_it_is : reuse::resized;
        return same_size && next.does == kind::apply && next.node->may_overwrite ? reuse::over_its_operand
                                                                                 : reuse::none;
    }

    /// Lets instructions that are not needed at the same time take turns in one buffer. Gives an instruction for each
    /// buffer.
    [[GATHERFUSE_COLD]] span<const int> share_buffers() {
        const span<int> holders = shape.memory->room_for<int>(code.size());
        size_t count = 0;
        for (int i = 0; i < static_cast<int>(code.size()); ++i) {
            strip_instruction& next = code[static_cast<size_t>(i)];
            if (next.last_use == 0) continue;
            next.kept = is_worth_keeping(next);
            if (next.does == kind::member) continue;
            size_t buffer = count;
            reuse best = reuse::none;
            for (size_t other = 0; other < count; ++other)
                if (const reuse found = reuse_of((*this)[holders[other]], i); found > best)
                    best = found, buffer = other;
            count = std::max(count, buffer + 1);
            holders[buffer] = i;
            next.buffer = static_cast<int>(buffer);
        }
        return {holders.begin(), count};
    }

    [[GATHERFUSE_COLD]] void place(span<const int> buffers) {
        buffer_bytes = 0;
        for (const int holder : buffers) {
            const strip_instruction& last = (*this)[holder];
            int64_t widest = 0;
            for (strip_instruction& next : code)
                if (next.buffer == last.buffer)
                    next.offset = buffer_bytes, widest = std::max(widest, next.element_size * next.members.size());
            buffer_bytes += whole_lines(layout.points(last.spans) * widest + repeat_overrun);
        }
    }

    /// The counters that have more than one value.
    dimension_set all_ = 0;
    /// For each gather's variable, the instruction that gives its values, and how many positions it picks among.
    std::array<int, max_variables> picked_{};
    std::array<int64_t, max_variables> picked_sizes_;
};

/// A program that lives as long as the nest's memory.
[[gnu::noinline, GATHERFUSE_COLD]] inline const strip_program* compile_strips(
    const nest& kernel, const strip_layout& layout, strip_program::results wanted,
    cold_ref<void(strip_layout&, int64_t)> shape_for, size_t listed = strip_program::no_counter) {
    return ::new (kernel.memory->allocate(sizeof(strip_program), alignof(strip_program)))
        strip_program(kernel, layout, wanted, shape_for, listed);
}

/// The size of the widest element that any instruction makes. A lookup makes keys.
[[gnu::noinline, GATHERFUSE_COLD]] inline int64_t widest_value(const nest& shape) {
    int64_t widest = 1;
    for (const node_entry& node : shape.nodes)
        widest = std::max(
            widest, node.does == node_entry::role::resolve ? int64_t{sizeof(int64_t)} : int64_t{node.element_size});
    return widest;
}

/// For a `shape_for` that was offered that many `points`, of elements up to that `size`. Each instruction takes as long
/// to start as a strip of bytes takes to work through, so those are longer.
constexpr int64_t lengthened(int64_t points, int64_t size) {
    return points == tuning::strip_points ? points * std::max<int64_t>(1, tuning::longest_strip_factor / size) : points;
}

/// As `shape_for`: each strip is a stretch of the loop's own order.
inline constexpr auto in_loop_order = [](strip_layout& layout, int64_t points) { layout.cover(points); };

}  // namespace gf::inline GATHERFUSE_BUILD::detail
