#pragma once

// Running a strip program.

#include "gatherfuse/kernel/strip_functions.hpp"
#include "gatherfuse/runtime/strip_program.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// Calls `visit` with each strip of `part`, in the layout's order. Counters that are not `among` are left whole.
[[GATHERFUSE_LEAN]] inline void for_each_strip(const strip_layout& layout, const any_box& part,
                                               cold_ref<void(const any_box&)> visit, dimension_set among = ~0U) {
    any_box strip = part;
    const auto start_at = [&](size_t v, int64_t first) {
        strip[v] = {first, std::min(part[v].end, first + layout.extents[v])};
    };
    for (size_t v = 0; v < layout.counters; ++v)
        if ((among >> v & 1U) != 0) start_at(v, part[v].begin);
    for (bool more = true; more;) {
        visit(strip);
        more = false;
        for (size_t i = layout.counters; !more && i-- > 0;) {
            const size_t v = layout.order[i];
            if ((among >> v & 1U) == 0) continue;
            more = strip[v].end < part[v].end;
            start_at(v, more ? strip[v].end : part[v].begin);
        }
    }
}

/// The move between values that span `buffered`, and memory with these `strides`, through keys that span `listed`.
/// If it `takes_inner_whole`, the innermost counter, which must have several values, is its run whatever its stride.
/// Each value is `width` adjacent elements.
[[GATHERFUSE_LEAN]] inline void shape_move(move_shape& shape, const strip_layout& layout, const any_box& strip,
                                           dimension_set buffered, const int64_t* strides, int64_t element_size,
                                           dimension_set listed = 0,
                                           move_shape::freedom allowed = move_shape::freedom::none,
                                           bool takes_inner_whole = false, int64_t width = 1) {
    shape.clear();
    shape.add({width, element_size, element_size, 0});
    int64_t buffered_step = width * element_size;
    int64_t list_step = 1;
    for (size_t i = layout.counters; i-- > 0;) {
        const size_t v = layout.order[i];
        if ((buffered >> v & 1U) == 0) continue;
        const bool in_list = (listed >> v & 1U) != 0;
        if (!takes_inner_whole || i + 1 < layout.counters)
            shape.add({strip[v].size(), buffered_step, strides[v] * element_size, in_list ? list_step : 0});
        buffered_step *= strip[v].size();
        list_step *= in_list ? strip[v].size() : 1;
    }
    shape.settle(element_size, allowed);
    if (takes_inner_whole) shape.run = strip[layout.order[layout.counters - 1]].size();
}

/// One task's buffers, and what they hold.
class strip_evaluator {
    using kind = strip_instruction::kind;

public:
    /// Calls `use` with an evaluator on the stack. `kernel` is the nest's own, or a copy of it.
    [[GATHERFUSE_LEAN]] static void with(const strip_program& program, const void* kernel,
                                         cold_ref<void(strip_evaluator&)> use) {
        const size_t bytes = static_cast<size_t>(program.buffer_bytes) +
                             program.code.size() * (sizeof(state) + sizeof(void*)) + max_variables * sizeof(void*);
        strip_evaluator evaluator(program, kernel,
                                  static_cast<std::byte*>(__builtin_alloca_with_align(bytes, 8 * tuning::cache_line)));
        use(evaluator);
    }

    /// `entries` are the values of the listed counter. If `out` is given, the values may be written there, side by
    /// side.
    [[GATHERFUSE_LEAN]] void evaluate(const any_box& strip, const int64_t* entries = nullptr,
                                      std::byte* out = nullptr) {
        dimension_set moved = 0;
        dimension_set resized = 0;
        for (size_t v = layout_.lead; v < layout_.counters; ++v) {
            // A wide copy of what was just written in narrow pieces would wait for every store before it.
            interval now = strip[v];
            hide_value(now.begin), hide_value(now.end);
            const interval before = std::exchange(strip_[v], now);
            moved |= now.begin != before.begin ? 1U << v : 0U;
            resized |= now.size() != before.size() ? 1U << v : 0U;
        }
        const bool first = std::exchange(fresh_, false);
        stream_count_ = 0;
        for (int i = 0; i < static_cast<int>(program_.code.size()); ++i) {
            const strip_instruction& next = program_[i];
            if (next.last_use == 0) continue;
            if (first || (next.spans & resized) != 0)
                measure(next, states_[i]);
            else if (next.kept && (next.sources & moved) == 0)
                continue;
            const bool direct = out != nullptr && i == program_.values && may_write_directly(next, states_[i]);
            run(next, states_[i], direct ? out : buffers_ + next.offset, entries);
        }
    }

    [[nodiscard]] const std::byte* values() const { return states_[program_.values].data; }
    /// The bytes from one row of those to the next: `packed`, unless the layout lets them lie elsewhere.
    [[nodiscard]] int64_t row_step(int64_t packed) const {
        const state& own = states_[program_.values];
        return own.lends_rows ? own.move.row.spread : packed;
    }
    /// Whether those are an operand's own memory, and so outlast the next strip.
    [[nodiscard]] bool values_last() const {
        return program_[program_.values].does == kind::load && states_[program_.values].move.is_one_run();
    }
    [[nodiscard]] const int64_t* keys() const { return positions(program_.keys); }
    /// While a loop looks up or updates elements one by one, nothing else keeps the memory busy. So as it walks its own
    /// `operand`, it prefetches where one of the large operands goes on. This gives the bytes from the one to the
    /// other, or 0. `skipped` of those operands are left to other loops.
    [[nodiscard]] int64_t lead_from(const void* operand, size_t skipped = 0) const {
        if (skipped >= stream_count_) return 0;
        const auto wanted = reinterpret_cast<std::uintptr_t>(streams_[stream_count_ - 1 - skipped]);
        return static_cast<int64_t>(wanted - reinterpret_cast<std::uintptr_t>(operand));
    }
    /// Whether any key may be negative.
    [[nodiscard]] bool drops() const { return states_[program_.keys].drops; }
    [[nodiscard]] int64_t count() const {
        return states_[program_.values >= 0 ? program_.values : program_.keys].count;
    }

private:
    struct state {
        const std::byte* data;
        int64_t count;
        bool drops;
        /// Its values were left where they lie, in rows that are `move.row.spread` apart.
        bool lends_rows;
        move_shape move;
    };

    strip_evaluator(const strip_program& program, const void* kernel, std::byte* memory)
        : program_(program),
          layout_(program.layout),
          shift_(static_cast<int64_t>(reinterpret_cast<std::uintptr_t>(kernel) -
                                      reinterpret_cast<std::uintptr_t>(program.shape.kernel.begin()))),
          buffers_(memory),
          states_(reinterpret_cast<state*>(memory + program.buffer_bytes)),
          operands_(reinterpret_cast<const void**>(states_ + program.code.size())) {}

    /// Columns that are picked one after another would each pass over all the lines of the destination.
    [[nodiscard]] static bool may_write_directly(const strip_instruction& next, const state& own) {
        const bool picks_columns = next.does == kind::load && !next.operands.empty() && own.move.row.list == 0 &&
                                   own.move.row.buffered > own.move.run * next.element_size;
        return !next.kept && next.does != kind::load_members && next.does != kind::expand &&
               next.does != kind::shuffle && !picks_columns;
    }

    [[nodiscard]] const int64_t* positions(int number) const {
        return reinterpret_cast<const int64_t*>(states_[number].data);
    }
    [[nodiscard]] const int64_t* strides_of(const strip_instruction& next) const {
        return reinterpret_cast<const int64_t*>(displaced(next.node->leaf->strides, shift_));
    }
    [[nodiscard]] int64_t scale_of(const strip_instruction& next, size_t operand) const {
        return next.scales[operand] < 0 ? 1 : strides_of(next)[next.scales[operand]];
    }

    /// What follows from the strip's extents.
    [[GATHERFUSE_LEAN]] void measure(const strip_instruction& next, state& own) const {
        own.count = 1;
        own.drops = own.lends_rows = false;
        any_extents strides{};
        const dimension_set operand = next.operands.empty() ? 0 : program_[next.operands[0]].spans;
        const bool shuffles = next.does == kind::shuffle;
        int64_t step = shuffles ? program_[next.operands[0]].element_size / next.element_size : 1;
        for (size_t i = layout_.counters; i-- > 0;) {
            const size_t v = layout_.order[i];
            own.count *= (next.spans >> v & 1U) != 0 ? strip_[v].size() : 1;
            if ((next.does != kind::expand && !shuffles) || (operand >> v & 1U) == 0) continue;
            strides[v] = step;
            step *= strip_[v].size();
        }
        if (shuffles) {
            shape_move(own.move, layout_, strip_, next.spans, strides.data(), next.element_size, next.spans & ~operand);
        } else if (next.does == kind::expand) {
            const bool repeats = repeater_for(next.element_size, 0) != nullptr;
            shape_move(own.move, layout_, strip_, next.spans, strides.data(), next.element_size, 0,
                       repeats ? move_shape::freedom::repeats : move_shape::freedom::none);
        } else if (next.does == kind::load || next.does == kind::affine || next.does == kind::load_members) {
            if (next.node != nullptr)
                std::copy_n(strides_of(next), layout_.counters, strides.data());
            else
                strides[static_cast<size_t>(next.scales[0])] = 1;
            if (program_.listed_counter != strip_program::no_counter) strides[program_.listed_counter] = 0;
            const int64_t size = next.does == kind::load ? next.node->leaf->element_size : next.element_size;
            shape_move(own.move, layout_, strip_, next.spans, strides.data(), size, operand, move_shape::freedom::none,
                       false, quick_quotient(next.element_size, size));
            own.lends_rows = next.may_lend_rows && own.move.run >= tuning::shortest_lent_row && own.move.rows() == 1 &&
                             own.move.row.extent > 1 &&
                             own.move.run == strip_[layout_.order[layout_.counters - 1]].size() &&
                             own.move.run * own.move.row.extent == own.count;
            if (next.does == kind::load_members) own.move.add_inside({next.members.size(), own.count * size, size, 0});
        }
    }

    /// A leaf's offset at the strip's first point, in elements.
    [[nodiscard]] int64_t first_offset(const strip_instruction& next) const {
        if (next.node == nullptr) return strip_[static_cast<size_t>(next.scales[0])].begin;
        const int64_t* const strides = strides_of(next);
        int64_t offset = 0;
        for (size_t v = layout_.lead; v < layout_.counters; ++v)
            offset += v == program_.listed_counter ? 0 : strip_[v].begin * strides[v];
        return offset;
    }

    [[nodiscard]] const std::byte* address_of(const leaf_entry& leaf) const {
        return leaf_entry::address_in(displaced(leaf.data, shift_));
    }

    [[GATHERFUSE_LEAN]] const std::byte* load(const strip_instruction& next, const state& own, std::byte* out) {
        const move_shape& move = own.move;
        const leaf_entry& leaf = *next.node->leaf;
        const std::byte* const start = displaced(address_of(leaf), first_offset(next) * leaf.element_size);
        if (own.lends_rows) return start;
        position_list list{.prefetches = leaf.origin.memory.size() > tuning::private_cache_bytes};
        if (!next.operands.empty())
            list = {positions(next.operands[0]), scale_of(next, 0) * leaf.element_size, states_[next.operands[0]].count,
                    list.prefetches};
        if (next.does == kind::load_members) {
            move_in(move, leaf.element_size, out, displaced(start, next.members.begin * leaf.element_size), list);
            return out - next.members.begin * own.count * leaf.element_size;
        }
        if (move.is_one_run() && list.positions != nullptr) return displaced(start, list.positions[0] * list.scale);
        if (move.is_one_run()) {
            if (list.prefetches && leaf.origin.value == nullptr && stream_count_ < streams_.size())
                streams_[stream_count_++] = displaced(start, move.run * leaf.element_size);
            return start;
        }
        // Only `pick_words` prefetches a stream, so longer rows leave it to a later loop.
        if (list.positions != nullptr && stream_count_ > 0 && move.run * leaf.element_size <= most_picked_bytes)
            list.lead = lead_from(list.positions), --stream_count_;
        move_in(move, leaf.element_size, out, start, list);
        return out;
    }

    [[GATHERFUSE_APART]] void count_up(const strip_instruction& next, const move_shape& move, int64_t* out) const {
        constexpr int64_t size = sizeof(int64_t);
        const int64_t origin =
            first_offset(next) + (next.node != nullptr ? *static_cast<const int64_t*>(next.node->state) : 0);
        const int64_t* const list = next.operands.empty() ? nullptr : positions(next.operands[0]);
        const int64_t scale = list != nullptr ? scale_of(next, 0) : 0;
        const move_dimension row{move.row.extent, move.row.buffered / size, move.row.spread / size, move.row.list};
        const int64_t length = move.run;
        move.for_each_row([&](int64_t buffered, int64_t spread, int64_t listed) {
            if (length == 1 && row.buffered == 1 && list == nullptr)
                return for_each_independent({0, row.extent}, [=](int64_t i) GATHERFUSE_INLINE_LAMBDA {
                    out[buffered / size + i] = origin + spread / size + i * row.spread;
                });
            for (int64_t i = 0; i < row.extent; ++i) {
                const int64_t first = origin + spread / size + i * row.spread +
                                      (list != nullptr ? list[listed + i * row.list] * scale : 0);
                int64_t* const place = out + buffered / size + i * row.buffered;
                for_each_independent({0, length}, [&](int64_t j) GATHERFUSE_INLINE_LAMBDA { place[j] = first + j; });
            }
        });
    }

    [[GATHERFUSE_APART]] void add_positions(const strip_instruction& next, int64_t* out, int64_t count) const {
        apply_to_values(position_sum{scale_of(next, 0), scale_of(next, 1)}, out, count, positions(next.operands[0]),
                        positions(next.operands[1]));
    }

    [[GATHERFUSE_APART]] static void undrop(const int64_t* given, int64_t* out, int64_t count) {
        for_each_independent({0, count},
                             [&](int64_t j) GATHERFUSE_INLINE_LAMBDA { out[j] = given[j] & ~(given[j] >> 63); });
    }

    /// The hardware fetches ahead only while a large operand is being read. So costly work is done in pieces, between
    /// which a later part of that operand is asked for.
    [[GATHERFUSE_LEAN]] void apply_while_fetching(const strip_instruction& next, std::byte* out, int64_t count) {
        const int64_t wanted = std::exchange(upcoming_bytes_, 0);
        const int64_t share = ceil_div(wanted, ceil_div(count, tuning::costly_piece));
        for (int64_t first = 0, fetched = 0; first < count; first += tuning::costly_piece) {
            for (const int64_t stop = std::min(wanted, fetched + share); fetched < stop; fetched += tuning::cache_line)
                prefetch_line(displaced(upcoming_, fetched));
            for (size_t i = 0; i < next.operands.size(); ++i)
                operands_[i] = states_[next.operands[i]].data + first * program_[next.operands[i]].element_size;
            next.apply(next.node->state, out + first * next.element_size, operands_,
                       std::min(tuning::costly_piece, count - first));
        }
    }

    [[GATHERFUSE_LEAN]] void apply_by_rows(const strip_instruction& next, std::byte* out, const move_shape& rows) {
        for (int64_t row = 0; row < rows.row.extent; ++row, out += rows.run * next.element_size) {
            for (size_t i = 0; i < next.operands.size(); ++i) {
                const state& operand = states_[next.operands[i]];
                const int64_t step =
                    operand.lends_rows ? operand.move.row.spread : rows.run * program_[next.operands[i]].element_size;
                operands_[i] = operand.data + row * step;
            }
            next.apply(next.node->state, out, operands_, rows.run);
        }
    }

    [[GATHERFUSE_LEAN]] void run(const strip_instruction& next, state& own, std::byte* out, const int64_t* entries) {
        auto* const numbers = reinterpret_cast<int64_t*>(out);
        const state& first = states_[next.operands.empty() ? 0 : next.operands[0]];
        const int64_t count = own.count;
        own.data = out;
        switch (next.does) {
            case kind::constant:
                own.data = static_cast<const std::byte*>(next.node->state);
                return;
            case kind::entries:
                own.data = reinterpret_cast<const std::byte*>(entries);
                return;
            case kind::load:
                own.data = load(next, own, out);
                if (own.data != out && next.operands.empty() && next.node->leaf->origin.value == nullptr &&
                    next.node->leaf->origin.memory.size() > tuning::shared_cache_bytes &&
                    count * next.element_size > upcoming_bytes_) {
                    upcoming_ = displaced(own.data, tuning::streamed_ahead_bytes);
                    upcoming_bytes_ = count * next.element_size;
                }
                return;
            case kind::load_members:
                own.data = load(next, own, out);
                return;
            case kind::member:
                own.data = first.data + next.members.begin * count * next.element_size;
                return;
            case kind::load_by_rows: {
                for (size_t i = 0; i < next.operands.size(); ++i) operands_[i] = states_[next.operands[i]].data;
                const strip_of_rows strip{next.node->state, address_of(*next.node->leaf),
                                          strip_[layout_.order[layout_.counters - 1]].size()};
                return next.apply(&strip, out, operands_, count);
            }
            case kind::affine:
                return count_up(next, own.move, numbers);
            case kind::add_positions:
                return add_positions(next, numbers, count);
            case kind::expand:
                own.drops = first.drops;
                if (!own.move.is_one_run()) return move_in(own.move, next.element_size, out, first.data);
                own.data = first.data;
                return;
            case kind::shuffle:
                return move_in(own.move, next.element_size, out, first.data,
                               {positions(next.operands[1]), next.element_size, states_[next.operands[1]].count});
            case kind::apply:
            case kind::apply_to_points:
                if (next.node->is_costly && upcoming_bytes_ > 0) return apply_while_fetching(next, out, count);
                for (size_t i = 0; i < next.operands.size(); ++i) {
                    const state& operand = states_[next.operands[i]];
                    if (operand.lends_rows) return apply_by_rows(next, out, operand.move);
                    operands_[i] = operand.data;
                }
                return next.apply(displaced(next.node->state, next.does == kind::apply ? 0 : shift_), out, operands_,
                                  count * next.width);
            case kind::resolve: {
                const resolved_strip found =
                    next.node->resolve(next.node->state, next.node->size, first.data, count, numbers);
                own.data = reinterpret_cast<const std::byte*>(found.keys);
                own.drops = found.drops;
                return;
            }
            case kind::undrop:
                if (first.drops) return undrop(positions(next.operands[0]), numbers, count);
                own.data = first.data;
                return;
            case kind::fill:
                if (const state& dropping = states_[next.operands[1]]; dropping.drops)
                    return next.node->fill(next.node->state, out, first.data, positions(next.operands[1]),
                                           dropping.count, count / dropping.count);
                own.data = first.data;
                return;
        }
    }

    const strip_program& program_;
    const strip_layout& layout_;
    /// From the nest's kernel to the one that is read.
    int64_t shift_;
    std::byte* buffers_;
    state* states_;
    const void** operands_;
    any_box strip_ = whole(filled<max_rank>(1));
    /// Only to be prefetched: it may lie past the end of its tensor.
    const std::byte* upcoming_ = nullptr;
    int64_t upcoming_bytes_ = 0;
    /// Where the large operands that this strip has read go on, of those that no loop has yet prefetched.
    std::array<const std::byte*, 4> streams_;
    size_t stream_count_ = 0;
    bool fresh_ = true;
};

/// Evaluates each strip of `part`, and calls `visit` with it.
[[GATHERFUSE_LEAN]] inline void evaluate_strips(const strip_program& program, const void* kernel, const any_box& part,
                                                function_ref<void(const strip_evaluator&, const any_box&)> visit) {
    strip_evaluator::with(program, kernel, [&](strip_evaluator& strips) {
        for_each_strip(program.layout, part, [&](const any_box& strip) {
            strips.evaluate(strip);
            visit(strips, strip);
        });
    });
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
