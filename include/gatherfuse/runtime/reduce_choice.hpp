#pragma once

// Which loop a reduction along one dimension takes, and how much of it one call takes.

#include "gatherfuse/kernel/fold_rows.hpp"
#include "gatherfuse/kernel/reduce_strips.hpp"
#include "gatherfuse/runtime/loop.hpp"
#include "gatherfuse/runtime/packing.hpp"
#include "gatherfuse/runtime/short_rows.hpp"
#include "gatherfuse/runtime/spaced_lanes.hpp"
#include "gatherfuse/runtime/strips.hpp"
#include "gatherfuse/runtime/term_rounds.hpp"
#include "gatherfuse/runtime/turned_tables.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// The nest's counters are those of the results, and its kernel has one more for the terms.
class fold_choice : public loop {
public:
    using typed_loops = fold_functions;

    [[GATHERFUSE_COLD]] void simplify() override {
        const size_t term = shape.counters;
        const leaf_entry* const most_read = shape.main_leaf(terms_);
        const int64_t* const strides = most_read != nullptr ? most_read->strides : nullptr;
        if (strides != nullptr) shape.order_by(strides, out.strides);
        loop::simplify();
        if (!takes_packed_loop()) turn_shared_tables();

        layout_ = {.counters = all_counters(), .loops = all_extents()};
        size_t inner = shape.inner();
        while (inner > 0 && shape.loops[inner] == 1) --inner;
        bool reads_along = functions_->direction == fold_direction::along || shape.points() == 1;
        if (strides != nullptr && strides[term] != 0 && strides[inner] != 0 && shape.points() > 1 && terms_ > 1) {
            reads_along = std::abs(strides[term]) < std::abs(strides[inner]);
            terms_are_inner_ = std::abs(strides[term]) < std::abs(strides[shape.lead()]) ||
                               (terms_are_inner_ && strides[shape.lead()] == 0);
        }
        // Rows that are picked from a table that lies by columns are read a column at a time.
        if (reads_along && strides != nullptr && strides[inner] == 0 && most_read->through.picked_extent > 0 &&
            shape.loops[inner] >= tuning::strip_alignment)
            reads_along = std::abs(strides[term]) <= most_read->picked_stride();
        if (strides != nullptr && slides(*most_read)) reads_along = false;
        if (way_ == way::packed_rows) return layout_.cover(tuning::strip_points, results());
        if (takes_spaced_loop() || takes_narrow_loop(functions_) || takes_narrow_loop(functions_->turned)) return;
        if (const fold_functions* const turned = functions_->turned;
            turned != nullptr && !shape.fuses(functions_->fits) && shape.fuses(turned->fits)) {
            const bool turns_along = turned->direction == fold_direction::along;
            if ((turns_along ? terms_ : shape.loops[shape.inner()]) * reducer_.input_size >=
                tuning::narrowest_fused_row_bytes)
                functions_ = turned, reads_along = turns_along;
        }
        // Turning short rows into columns costs less than combining the lanes of each.
        if (tables_.wants_many_terms && terms_ <= tuning::longest_turned_row &&
            shape.points() >= tuning::strip_alignment && !(reads_along && turns_values(inner)))
            reads_along = false;
        // Searching down a few columns would leave most lanes idle.
        if (tables_.wants_many_terms && 2 * shape.points() <= reducer_.simd_width) reads_along = true;
        order_ = reads_along ? term_order::innermost : term_order::outermost;
        ahead_ = shape.looks_past_cache() ? shape.rows_ahead(along() ? terms_ : shape.loops[shape.inner()]) : 0;
        way_ = shaped_for_fused_loop() ? way::fused : shaped_for_stored_rows() ? way::stored_rows : way::strips;
        if (way_ != way::strips) return;
        const int64_t round = along() ? 0 : term_rounds::terms_in_each(shape, terms_, reducer_.state_size);
        terms_are_inner_ = terms_are_inner_ && round == 0;
        plan_strips(inner);
        if (layout_.points(results()) < shape.points()) terms_in_a_round_ = round;
    }

    /// Every leaf must run on from the last term into the next value of the `counter`.
    [[GATHERFUSE_COLD]] bool absorbs(size_t counter) override {
        const auto jumps = [&](const leaf_entry& leaf) {
            return leaf.strides != nullptr && leaf.strides[counter] != leaf.strides[shape.counters] * terms_;
        };
        // The smallest tables are quicker as two sets of short rows. Across the results, more terms would need states.
        const bool gains = functions_->direction == fold_direction::along
                               ? std::max(terms_, shape.loops[counter]) > narrow_lanes
                               : terms_ * shape.loops[counter] <= tuning::terms_per_lane;
        if (!gains || (shape.traits & (has::generated_index | has::windowed_index)) != 0 ||
            shape.points() * terms_ == 0 || any_leaf(shape.leaves, jumps))
            return false;
        terms_ *= std::exchange(shape.loops[counter], 1);
        terms_are_inner_ = shape.lead() < counter;
        return true;
    }

protected:
    GATHERFUSE_INLINE fold_choice(const nest& counters, int64_t element, const reducer_functions& reducer,
                                  const table_functions& tables, const fold_functions& functions, int64_t terms,
                                  bool terms_are_inner)
        : loop(counters, element),
          reducer_(reducer),
          tables_(tables),
          functions_(&functions),
          terms_(terms),
          terms_are_inner_(terms_are_inner) {}
    fold_choice(const fold_choice&) = default;
    ~fold_choice() = default;

    [[nodiscard]] size_t all_counters() const { return shape.counters + 1; }
    [[nodiscard]] any_extents all_extents() const {
        any_extents all = shape.loops;
        all[shape.counters] = terms_;
        return all;
    }

    enum class way : std::uint8_t { packed_rows, spaced, small_tables, fused, stored_rows, strips };

    /// Where the terms come among the counters. `in_tables` is just outside the innermost, so that a strip has all the
    /// terms of each row of results together.
    enum class term_order : std::uint8_t { outermost, in_tables, innermost };
    [[nodiscard]] bool along() const { return order_ == term_order::innermost; }

    [[nodiscard]] dimension_set results() const { return (1U << shape.counters) - 1; }

    /// The loop for a leaf that is read where it lies, unless its reducer wants many terms.
    [[nodiscard]] stored_rows_loop stored_rows() const {
        return shape.nodes.size() == 1 ? tables_.stored_rows : functions_->widened_rows;
    }

    /// Such rows go from a strip straight to their results, with no states between.
    [[nodiscard]] bool reduces_short_rows() const {
        return strips_ != nullptr && (along() || terms_ == 1) && layout_.extents[shape.counters] == terms_ &&
               are_short_rows(tables_, terms_, reducer_.input_size);
    }

    /// For a lone leaf. The rows of a large table are long enough for the hardware to follow.
    [[nodiscard]] bool prefetches_tables() const {
        return shape.leaves[0].origin.memory.size() > tuning::private_cache_bytes &&
               shape.loops[shape.inner()] * terms_ * reducer_.input_size <= tuning::totalled_ahead_bytes;
    }

    /// Few terms are all combined in the input's own type, and those totals give the results.
    [[nodiscard]] bool needs_states() const {
        const int64_t in_one_total = strips_ == nullptr ? most_terms_
                                     : along()          ? 0
                                                        : strips_in_a_total_ * layout_.extents[shape.counters];
        return tables_.finish_totals == nullptr || terms_ == 0 || terms_ > in_one_total;
    }

    const reducer_functions& reducer_;
    const table_functions& tables_;
    const fold_functions* functions_;
    int64_t terms_;
    bool terms_are_inner_;
    /// A call takes several rows of results, which share the terms of a large operand while those are cached.
    bool shares_terms_ = false;
    way way_ = way::strips;
    term_order order_ = term_order::outermost;
    /// The terms that one call of a loop takes, unless it runs by strips.
    int64_t most_terms_ = 0;
    /// How many strips of terms are combined across the results before they reach the states.
    int64_t strips_in_a_total_ = 0;
    /// As in a `fold_job`.
    int64_t ahead_ = 0;
    int64_t rows_ahead_ = 0;
    int64_t rows_of_index_lead_ = 0;
    /// 0 unless it runs by `term_rounds`.
    int64_t terms_in_a_round_ = 0;
    /// What one batch takes, by the way that each is named after.
    int64_t packed_rows_ = 0;
    int64_t spaced_lanes_ = 0;
    packed_fold_loop packed_loop_ = nullptr;
    /// The size of its copies of shared tables.
    int64_t turned_bytes_ = 0;
    strip_layout layout_{};
    /// Null unless it runs by strips.
    const strip_program* strips_ = nullptr;

private:
    [[GATHERFUSE_COLD]] bool takes_packed_loop() {
        if (functions_->packed.from_one == nullptr || terms_ < 2 || terms_ > most_packed_terms) return false;
        const int64_t from_one = rows_to_pack(*this, reducer_.simd_width, terms_);
        const int64_t from_two = rows_to_pack(*this, reducer_.simd_width, terms_, 2);
        // A lone row that lies along its results needs no permutations: the loop for small tables has it in one load.
        const bool takes_two = from_two == 1 ? from_one == 0 && functions_->direction == fold_direction::along
                                             : from_two >= 2 * from_one && tuning::permutes_two_registers;
        packed_rows_ = takes_two ? from_two : from_one;
        packed_loop_ = takes_two ? functions_->packed.from_two : functions_->packed.from_one;
        if (packed_rows_ == 0 || waits_for_picks()) return false;
        way_ = way::packed_rows;
        return true;
    }

    /// Lanes along the results are quicker, unless many would be idle while there are terms enough to fill them.
    [[GATHERFUSE_COLD]] void turn_shared_tables() {
        const int64_t row = shape.loops[shape.inner()];
        if (row < 2 || terms_ < 2 || shape.points() / row < tuning::fewest_rows_to_turn ||
            shape.points() * terms_ < tuning::strip_points ||
            row * terms_ > tuning::largest_turned_table / reducer_.input_size)
            return;
        const bool across = terms_ <= std::min(tuning::terms_per_lane, tuning::terms_across_each_result * row) ||
                            row >= tuning::batches_across_many_terms * reducer_.simd_width;
        const fold_functions* const wanted =
            across == (functions_->direction == fold_direction::across) ? functions_ : functions_->turned;
        if (wanted != nullptr) turned_bytes_ = turn_tables(shape, terms_, *wanted);
        if (turned_bytes_ > 0) functions_ = wanted;
    }

    /// The smallest tables are quicker one term at a time, and rows that all lie end to end are by strips.
    [[GATHERFUSE_COLD]] bool takes_spaced_loop() {
        const size_t inner = shape.inner();
        const auto lies_apart = [&](const leaf_entry& leaf) {
            return leaf.strides != nullptr && (leaf.strides[inner] != terms_ || leaf.strides[inner + 1] != 1);
        };
        if (!any_leaf(shape.leaves, lies_apart) || terms_ < 2 || terms_ > tuning::terms_per_lane ||
            out.strides[inner] != 1 || shape.points() == 0 ||
            shape.loops[inner] * terms_ < tuning::smallest_spaced_table)
            return false;
        spaced_lanes_ = spaced_lanes(shape, functions_->spaced, reducer_.simd_width);
        if (spaced_lanes_ == 0 || waits_for_picks()) return false;
        way_ = way::spaced;
        return true;
    }

    /// Whether the values of short rows are less to turn than the operands that they are made from.
    [[nodiscard, GATHERFUSE_COLD]] bool turns_values(size_t inner) const {
        if (!tables_.searches()) return false;
        int64_t bytes = 0;
        for (const leaf_entry& leaf : shape.leaves)
            if (leaf.data != nullptr && leaf.strides[shape.counters] != 0 &&
                std::abs(leaf.strides[shape.counters]) < std::abs(leaf.strides[inner]))
                bytes += leaf.element_size;
        return bytes > (searches_by_pairs(tables_, terms_) ? 0 : reducer_.input_size);
    }

    [[nodiscard, GATHERFUSE_COLD]] bool waits_for_picks() const {
        nest with_terms = shape;
        with_terms.counters = all_counters();
        return waits_for_narrow_rows(with_terms, shape.lead());
    }

    /// Whether a leaf is read through a window that moves on by one element with each result. Its terms are neighbours,
    /// or are picked by a table of offsets. Each term then fills whole batches of results.
    [[nodiscard, GATHERFUSE_COLD]] bool slides(const leaf_entry& leaf) const {
        const size_t inner = shape.inner();
        const bool has_offsets = (leaf.through.index_uses & (bit(inner) | bit(inner + 1))) == bit(inner + 1);
        return leaf.data != nullptr && shape.loops[inner] >= reducer_.simd_width && leaf.strides[inner] == 1 &&
               leaf.strides[inner + 1] == (has_offsets ? 0 : 1);
    }

    /// Chooses the loop for small tables among some `functions`, if there is one that suits. Unlike the others, it does
    /// not prefetch what it picks.
    [[GATHERFUSE_COLD]] bool takes_narrow_loop(const fold_functions* functions) {
        if (functions == nullptr || terms_ < 2 || shape.points() == 0 || !has_small_tables_for(*functions) ||
            !shape.fuses(functions->narrow.fits) || waits_for_picks())
            return false;
        functions_ = functions;
        layout_.cover(std::max(tuning::strip_points / terms_, 2 * narrow_lanes), results());
        way_ = way::small_tables;
        return true;
    }

    [[nodiscard, GATHERFUSE_COLD]] bool has_small_tables_for(const fold_functions& functions) const {
        const size_t inner = shape.inner();
        if (functions.direction == fold_direction::across) {
            const int64_t row = shape.loops[inner];
            // Longer rows go by halves. Tiles are quicker over a table that all rows share, if they can take it.
            const bool halves =
                shape.nodes.size() > 1 &&
                (row * terms_ < tuning::smallest_tiled_table || terms_ > tuning::terms_per_lane ||
                 !any_leaf(shape.leaves, [&](const leaf_entry& leaf) { return is_shared_table(shape, leaf); }));
            // The loop needs whole rows, and a pass would cut through them if there were only a few.
            return terms_ <= tuning::most_narrow_terms && out.strides[inner] == 1 && row > 1 &&
                   shape.points() >= tuning::fewest_pass_rows * row && row <= (halves ? 2 : 1) * narrow_lanes &&
                   row * reducer_.input_size < tuning::narrowest_fused_row_bytes;
        }
        if (any_leaf(shape.leaves, [&](const leaf_entry& leaf) { return slides(leaf); })) return false;
        return terms_ <= (functions.along != nullptr ? tuning::few_terms : tuning::most_narrow_terms) &&
               !suits_groups();
    }

    /// Whether strips are quicker on its short rows of terms, which they take several at a time. They must not have to
    /// move much first. Only many rows of single words, which halve evenly, gain if they are longer than narrow ones.
    [[nodiscard, GATHERFUSE_COLD]] bool suits_groups() const {
        const size_t inner = shape.inner();
        const bool has_many = shape.loops[inner] >= tuning::strip_points;
        const auto must_be_moved = [&](const leaf_entry& leaf) {
            if (leaf.strides == nullptr || leaf.through.picked_extent > 0) return true;
            // Weights that all results share are repeated once, and then kept from strip to strip.
            if (leaf.strides[inner] == 0 && has_many) return false;
            if (leaf.strides[inner] == 1 && leaf.strides[inner + 1] == 0) return terms_ < tuning::few_terms;
            return leaf.strides[inner] != terms_ || leaf.strides[inner + 1] != 1;
        };
        return (terms_ <= narrow_lanes || (has_many && reducer_.input_size == sizeof(float) && terms_ % 2 == 0 &&
                                           terms_ <= reducer_.simd_width)) &&
               !any_leaf(shape.leaves, must_be_moved);
    }

    /// Sets the results that one call of the fused loop takes, if that loop suits.
    [[GATHERFUSE_COLD]] bool shaped_for_fused_loop() {
        if (along() != (functions_->direction == fold_direction::along) || !shape.fuses(functions_->fits)) return false;
        const int64_t row = shape.loops[shape.inner()];
        const size_t outer = shape.inner() - 1;
        const bool one_call = terms_ > 1 && terms_ <= functions_->most_terms;
        const int64_t shared = shared_bytes();
        const bool reads_few_rows = !one_call && shared == 0 && outruns_hardware(row);
        const int64_t longest_run = shared > 0                   ? shared_run()
                                    : one_call || reads_few_rows ? tuning::strip_points
                                                                 : tuning::reduced_run;
        const int64_t rows =
            shared > 0 || (one_call && row <= longest_run)
                ? std::min(shape.loops[outer], tuning::strip_points / std::clamp<int64_t>(row, 1, longest_run))
                : 1;
        const bool is_wide = (along() ? terms_ : row) * reducer_.input_size >= tuning::narrowest_fused_row_bytes;
        // Strips would pass over picked rows twice, and over small tables, and would repeat both factors of an outer
        // product. So tiles take narrower rows of those.
        const bool multiplies_out =
            row > narrow_lanes && shape.loops[outer] > 1 &&
            any_leaf(shape.leaves, [&](const leaf_entry& leaf) { return is_shared_table(shape, leaf); });
        const bool tiles_gain =
            !along() && ((shape.traits & has::lookup) != 0 || (one_call && terms_are_inner_) || multiplies_out) &&
            row >= tuning::fewest_tiled_columns && row * terms_ >= tuning::smallest_tiled_table;
        if (!(is_wide || tiles_gain) || (along() && terms_ <= reducer_.simd_width && suits_groups()) ||
            rows * row * terms_ < tuning::fewest_fused_terms)
            return false;
        layout_.extents[shape.inner()] = std::min(row, longest_run);
        layout_.extents[outer] = rows;
        most_terms_ = reads_few_rows ? tuning::rows_read_side_by_side : functions_->most_terms;
        shares_terms_ = shared > 0;
        // A pass would take a few rows at a time, to save a temporary that is smaller than what they each read.
        terms_are_inner_ = terms_are_inner_ && shared < std::max<int64_t>(1, shape.points() * element_size);
        rows_ahead_ = ceil_div(ahead_, terms_);
        rows_of_index_lead_ = ceil_div(tuning::index_lead, terms_);
        return true;
    }

    /// The size of an operand that every row of results reads whole, as it does the second factor of a product of
    /// matrices. It is 0 if there is none, or if that stays cached.
    [[nodiscard, GATHERFUSE_COLD]] int64_t shared_bytes() const {
        const size_t inner = shape.inner();
        const int64_t bytes = terms_ * shape.loops[inner] * reducer_.input_size;
        const auto is_shared = [&](const leaf_entry& leaf) {
            return leaf.strides != nullptr && leaf.strides[inner - 1] == 0 && leaf.strides[inner] != 0 &&
                   leaf.strides[shape.counters] != 0;
        };
        const bool pays = shape.loops[inner - 1] > 1 && bytes > tuning::shared_terms_bytes;
        return pays && (shape.traits & has::lookup) == 0 && any_leaf(shape.leaves, is_shared) ? bytes : 0;
    }

    /// The results of each row that one call then takes.
    [[nodiscard]] int64_t shared_run() const {
        const int64_t fit = tuning::shared_terms_bytes / reducer_.input_size / std::min(terms_, functions_->most_terms);
        return std::clamp(fit - fit % tuning::strip_alignment, tuning::strip_alignment, tuning::reduced_run);
    }

    /// Whether tiles that went down many rows this long would wait on memory. A widened tile reads too little to pay
    /// for more calls.
    [[nodiscard, GATHERFUSE_COLD]] bool outruns_hardware(int64_t row) const {
        const leaf_entry* const most_read = shape.main_leaf(terms_);
        return !along() && (shape.traits & has::lookup) == 0 && row > tuning::most_columns_read_down &&
               most_read != nullptr && most_read->element_size >= reducer_.input_size &&
               most_read->origin.memory.size() > tuning::shared_cache_bytes;
    }

    /// Sets the results that one call takes, if it suits to reduce the rows of a lone leaf where they lie.
    [[GATHERFUSE_COLD]] bool shaped_for_stored_rows() {
        const int64_t row = shape.loops[shape.inner()];
        if (along()) return shaped_for_stored_terms();
        if ((stored_rows() == nullptr && !(tables_.wants_many_terms && shape.nodes.size() == 1)) ||
            shape.nodes[0].does != node_entry::role::leaf || shape.leaves[0].data == nullptr ||
            has_small_tables(shape.inner()))
            return false;
        const int64_t* const strides = shape.leaves[0].strides;
        const bool has_gaps = strides[shape.counters] != row;
        if (strides[shape.inner()] != 1 || terms_ < rows_totalled_at_once || 2 * row < reducer_.simd_width ||
            row * terms_ < tuning::strip_points ||
            (!has_gaps && row * reducer_.input_size < tuning::narrowest_totalled_row_bytes))
            return false;
        layout_.extents[shape.inner()] = std::min(row, tuning::strip_points);
        most_terms_ = tables_.wants_many_terms ? tuning::strip_points : rows_totalled_at_once * tuning::terms_per_lane;
        return true;
    }

    /// The same for long rows of terms. A strip would have only a few, and take as long to start.
    [[GATHERFUSE_COLD]] bool shaped_for_stored_terms() {
        const size_t inner = shape.inner();
        if (tables_.stored_rows == nullptr || tables_.wants_many_terms || shape.nodes.size() != 1 ||
            shape.nodes[0].does != node_entry::role::leaf || shape.leaves[0].data == nullptr ||
            terms_ < tuning::fewest_stored_terms || shape.leaves[0].strides[inner + 1] != 1 ||
            (shape.leaves[0].strides[inner] != terms_ && terms_ < tuning::fewest_lone_terms))
            return false;
        layout_.extents[inner] = std::min(shape.loops[inner], ceil_div(tuning::stored_terms_in_a_call, terms_));
        return true;
    }

    /// Whether a strip can have all the terms of several rows of results. Putting the terms outermost would move each
    /// row by itself. A lone leaf is mostly read where it lies, so its tables may be larger than a strip.
    [[nodiscard, GATHERFUSE_COLD]] bool has_small_tables(size_t inner) const {
        const int64_t width = shape.loops[inner];
        const int64_t largest_table =
            shape.nodes.size() == 1 ? tuning::first_cache_bytes / reducer_.input_size : tuning::strip_points / 2;
        // What has no batches takes only narrow rows, but any number of them.
        const int64_t row_bytes = width * reducer_.input_size;
        const bool suits_loop =
            reducer_.simd_width == 1
                ? row_bytes <= widest_extreme_row_bytes && row_bytes * terms_ >= tuning::smallest_extreme_table_bytes
                : terms_ <= 2 * tuning::terms_per_lane;
        return !along() && terms_are_inner_ && tables_.small_tables != nullptr && inner == shape.inner() && width > 1 &&
               terms_ > 0 && suits_loop && width * terms_ <= largest_table;
    }

    /// `inner` is the innermost counter that has several values.
    [[GATHERFUSE_COLD]] void plan_strips(size_t inner) {
        const size_t term = shape.counters;
        const int64_t width = shape.loops[inner];
        if (has_small_tables(inner)) order_ = term_order::in_tables;
        for (size_t v = 0; v <= term; ++v)
            layout_.order[v] = static_cast<std::uint8_t>(order_ == term_order::outermost ? (v + term) % (term + 1) : v);
        if (order_ == term_order::in_tables) std::swap(layout_.order[inner], layout_.order[term]);
        const auto shape_for = [&](strip_layout& layout, int64_t points) {
            if (order_ == term_order::in_tables)
                return layout.cover(std::max(
                    reducer_.simd_width == 1 ? lengthened(points, widest_value(shape)) : points, width * terms_));
            if (along() ? are_short_rows(tables_, terms_, reducer_.input_size) : tables_.combine != nullptr)
                points = lengthened(points, widest_value(shape));
            if (along()) return layout.cover(points);
            // If the terms of one row of results fill a strip, they are read in the order in which they lie.
            const int64_t columns = tables_.wants_many_terms
                                        ? ceil_div(points, std::clamp<int64_t>(terms_, 1, tuning::terms_per_lane))
                                        : points;
            layout.cover(terms_are_inner_ && width * terms_ >= points / 4 ? std::min(width, columns) : columns,
                         results());
            layout.cover(points / layout.points(results()), ~results());
        };
        strips_ = compile_strips(shape, layout_, strip_program::results::values, shape_for);
        layout_ = strips_->layout;
        strips_in_a_total_ = tables_.combine == nullptr
                                 ? 1
                                 : std::min(tuning::terms_per_lane, tables_.most_terms / layout_.extents[term]);
    }
};

}  // namespace gf::inline GATHERFUSE_BUILD::detail
