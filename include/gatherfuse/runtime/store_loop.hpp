#pragma once

// Writing a kernel's values to a destination: the choice of loop, and its tasks.

#include "gatherfuse/core/buffer.hpp"
#include "gatherfuse/kernel/store_rows.hpp"
#include "gatherfuse/runtime/locality.hpp"
#include "gatherfuse/runtime/loop.hpp"
#include "gatherfuse/runtime/packing.hpp"
#include "gatherfuse/runtime/panels.hpp"
#include "gatherfuse/runtime/staging.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

class store_loop : public loop {
public:
    using typed_loops = store_functions;

    [[gnu::noinline, GATHERFUSE_COLD]] store_loop(const nest& counters, int64_t element,
                                                  const store_functions& functions, const char* name = "store")
        : loop(counters, element), functions_(&functions), name_(name) {}

    [[GATHERFUSE_COLD]] void simplify() override {
        shape.order_by(out.strides.data(), out.strides);
        loop::simplify();
        prefetches_ = shape.looks_past_cache(tuning::shared_cache_bytes) ||
                      (shape.looks_past_cache() && !picks_rows_in_order(shape));
        panels_ = plan_panels(shape);
        packed_rows_ = rows_in_a_batch();
        if (packed_rows_ > 1) {
            rows_ = functions_->packed_rows;
        } else if (out.strides[shape.inner()] == 1 && shape.fuses(functions_->fits)) {
            if (shape.loops[shape.inner()] >= shortest_fused_row() && !repeats_series())
                rows_ = functions_->rows;
            else if (suits_narrow_rows())
                rows_ = functions_->narrow_rows, quiet_rows_ = quiet_narrow_rows();
        } else if (suits_spaced_line()) {
            rows_ = functions_->spaced_line;
        }
        if (rows_ != nullptr) return;
        const auto shape_for = [&](strip_layout& layout, int64_t points) { shape_strips(layout, points); };
        if (suits_joined_rows()) {
            const auto whole_rows = [&](strip_layout& layout, int64_t points) {
                layout.cover(lengthened(points, element_size));
            };
            staging_ = staging::of(shape, functions_->fits, 0, whole_rows, true);
        } else if (suits_staging()) {
            staging_ =
                staging::of(shape, functions_->fits, out.strides[shape.inner()] == 1 ? 0 : element_size, shape_for);
        }
        if (staging_ != nullptr)
            rows_ = functions_->rows;
        else
            strips_ = compile_strips(shape, {.counters = shape.counters, .loops = shape.loops},
                                     strip_program::results::values, shape_for);
    }

    [[nodiscard]] const void* only_value() const override {
        return shape.nodes.size() == 1 && shape.nodes[0].does == node_entry::role::constant ? shape.nodes[0].state
                                                                                            : nullptr;
    }

    [[nodiscard, GATHERFUSE_COLD]] fused_store as_fused_store() const override {
        return {repeats_series() ? nullptr : functions_, shortest_fused_row()};
    }

    [[nodiscard, GATHERFUSE_COLD]] loop_report report() const override {
        loop_report found = report_in_blocks(1);
        if (panels_.columns > 0) {
            found.what = "store, by panels of columns";
            found.threads = shape.threads(size_of(panel_counts()));
            found.scratch_bytes = found.threads * panels_.bytes;
            return found;
        }
        const tiling tasks = cut_into_tasks();
        found.what = sweep(tasks[0]).bytes > 0      ? "store, sweeping each row into the cache"
                     : may_stream(stream_alignment) ? "store, streaming"
                                                    : name_;
        found.threads = shape.threads(tasks.count());
        return found;
    }

    [[GATHERFUSE_COLD]] void run(write_guard guard) override {
        if (panels_.columns > 0) return run_panels(guard);
        guard();
        const tiling tasks = cut_into_tasks();
        const swept_rows rows = sweep(tasks[0]);
        const store_mode mode{prefetches_ && rows.bytes == 0, may_stream(stream_alignment), false,
                              rows.bytes > 0 ? &rows : nullptr};
        parallel_for(tasks.count(), shape.threads(tasks.count()),
                     [&](int64_t task, int /*slot*/) { store(shape.kernel.begin(), out, tasks[task], mode); });
    }

    [[nodiscard]] bool runs_in_blocks() const override { return panels_.columns == 0; }

    [[nodiscard]] loop_report report_in_blocks(int /*threads*/) const override {
        if (rows_ != nullptr && rows_ == functions_->spaced_line) return {name_, elements()};
        const bool computes = (shape.traits & (has::arithmetic | has::observable)) == has::arithmetic;
        return {name_,
                elements(),
                0,
                strips_ == nullptr ? functions_->simd_width
                : computes         ? functions_->batch_width
                                   : 1,
                1,
                strips_ != nullptr,
                staging_ != nullptr,
                strips_ != nullptr && strips_->layout.loads_by_rows};
    }

    void start_blocks(int64_t /*tasks*/) override { streams_blocks_ = may_stream(stream_alignment); }

    void run_block(const void* kernel, std::byte* data, const any_box& part, int64_t /*task*/) const override {
        store(kernel, {data, out.strides}, part, {prefetches_, streams_blocks_});
    }

protected:
    /// How many it could pack.
    [[nodiscard, GATHERFUSE_COLD]] int64_t rows_in_a_batch() const {
        return functions_->packed_rows != nullptr && panels_.columns == 0
                   ? rows_to_pack(*this, functions_->batch_width, 1)
                   : 0;
    }

    /// Whether its fused loop takes long rows where they lie.
    [[nodiscard]] bool has_fused_rows() const {
        return rows_ != nullptr && rows_ == functions_->rows && staging_ == nullptr && panels_.columns == 0;
    }

    [[GATHERFUSE_LEAN]] virtual void store(const void* kernel, const any_target& destination, const any_box& part,
                                           store_mode mode) const {
        if (staging_ != nullptr) return store_staged(kernel, destination, part, {mode.prefetches});
        if (strips_ == nullptr) {
            mode.streams = mode.streams && part[shape.inner()].begin * element_size % stream_alignment == 0;
            mode.quiet_rows = quiet_rows_;
            mode.packed_rows = packed_rows_;
            return rows_(kernel, destination, part, mode);
        }
        strip_window writer(strips_->layout, destination, element_size);
        if (const void* const value = only_value(); value != nullptr && !mode.streams && writer.filled(part, value))
            return;
        strip_evaluator::with(*strips_, kernel, [&](strip_evaluator& strips) {
            for_each_strip(strips_->layout, part, [&](const any_box& strip) {
                std::byte* const place = writer.aim(strip);
                strips.evaluate(strip, nullptr, mode.streams ? nullptr : place);
                const std::byte* const values = strips.values();
                if (!mode.streams) return writer.write(values);
                writer.stream(values, {strips.lead_from(values), strips.lead_from(values, 1)});
            });
        });
        if (mode.streams) finish_streaming();
    }

    const store_functions* functions_;

private:
    [[nodiscard, GATHERFUSE_COLD]] int64_t shortest_fused_row() const {
        if (functions_->picks_elements) return std::max(tuning::fewest_fused_picks, functions_->batch_width);
        if (functions_->converts) return tuning::shortest_converted_row;
        const bool has_series = (shape.traits & has::series) != 0;
        return (has_series ? tuning::narrowest_series_row_bytes : tuning::narrowest_fused_row_bytes) / element_size;
    }

    /// Strips prefetch what they pick from a large table. And a narrow row's store, though masked, holds up a load from
    /// any of the lanes that it spans, such as that of an update in place from the next row.
    [[nodiscard, GATHERFUSE_COLD]] bool suits_narrow_rows() const {
        const size_t inner = shape.inner();
        const auto waits = [&](const leaf_entry& leaf) {
            return leaf.through.picked_extent == 0 && leaf.data != nullptr && leaf.address() == out.data &&
                   out.data != nullptr && out.strides[inner - 1] < narrow_lanes;
        };
        return shape.loops[inner] > 1 && shape.loops[inner] <= narrow_lanes &&
               shape.loops[inner - 1] >= tuning::fewest_fused_picks && panels_.columns == 0 && !strips_move_little() &&
               !any_leaf(shape.leaves, waits) && !waits_for_narrow_rows(shape, shape.lead());
    }

    /// As in a `store_mode`. A prefetch can cost as much as a narrow row does, so there is one for each cache line of
    /// the operand whose rows lie furthest apart, and none if all stay cached.
    [[nodiscard, GATHERFUSE_COLD]] int64_t quiet_narrow_rows() const {
        int64_t widest = 0;
        for (const leaf_entry& leaf : shape.leaves)
            if (leaf.data != nullptr && leaf.origin.memory.size() > tuning::private_cache_bytes)
                widest = std::max(widest, std::abs(leaf.strides[shape.inner() - 1]) * leaf.element_size);
        if (widest == 0) return -1;
        const int64_t rows_in_a_line = std::max<int64_t>(1, tuning::cache_line / widest);
        return static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(rows_in_a_line))) - 1;
    }

    /// Strips fill whole batches, so they are quicker on many narrow rows if they need not move anything first.
    [[nodiscard, GATHERFUSE_COLD]] bool strips_move_little() const {
        const size_t inner = shape.inner();
        const auto has_gaps = [&](const int64_t* strides) {
            return strides[inner - 1] != 0 && (strides[inner] != 1 || strides[inner - 1] != shape.loops[inner]);
        };
        // With so many idle lanes, it even pays to repeat a column, or to pick the rows first.
        const bool idles = shape.loops[inner] * element_size <=
                           (shape.leaves.size() > tuning::most_narrow_operands ? 2 : 1) * tuning::idle_narrow_row_bytes;
        const auto must_be_moved = [&](const leaf_entry& leaf) {
            if (leaf.strides == nullptr) return true;
            if (idles && leaf.strides[inner] == 0 && leaf.strides[inner - 1] == 1) return false;
            return (leaf.through.picked_extent > 0 && !idles) || has_gaps(leaf.strides);
        };
        return !has_gaps(out.strides.data()) && !any_leaf(shape.leaves, must_be_moved) &&
               shape.loops[inner - 1] * shape.loops[inner] >=
                   (idles ? tuning::smallest_idle_plane : tuning::strip_points);
    }

    /// Elements are then computed one by one, which pays if much of the work is to move them.
    [[nodiscard, GATHERFUSE_COLD]] bool suits_spaced_line() const {
        const size_t along = functions_->line_counter;
        if (functions_->spaced_line == nullptr || shape.loops[along] != shape.points() ||
            (shape.traits & (has::strips_only | has::reordered | has::costly)) != 0)
            return false;
        int64_t worth = out.strides[along] != 1 ? tuning::nodes_for_a_spaced_operand : 0;
        for (const leaf_entry& leaf : shape.leaves)
            if (leaf.data != nullptr &&
                std::abs(leaf.strides[along]) * leaf.element_size > tuning::widest_permuted_step)
                worth += cost_of_moving(leaf);
        return std::cmp_less_equal(shape.nodes.size(), worth);
    }

    /// In nodes that are computed one by one. It is less if an earlier leaf is moved from the same structs.
    [[nodiscard, GATHERFUSE_COLD]] int64_t cost_of_moving(const leaf_entry& leaf) const {
        const member_finder finder(shape.counters, shape.loops, leaf);
        int64_t cost = tuning::nodes_for_a_spaced_operand;
        for (const leaf_entry* earlier = shape.leaves.begin(); earlier != &leaf; ++earlier) {
            const int64_t distance = finder.distance(*earlier);
            if (distance == 0) return 0;
            if (std::abs(distance) < members_at_once) cost = leaf.element_size / tuning::member_bytes_for_a_node;
        }
        return cost;
    }

    [[nodiscard, gnu::noinline, GATHERFUSE_COLD]] bool has_several_functions() const {
        int64_t functions = 0;
        for (const node_entry& node : shape.nodes) functions += node.does == node_entry::role::apply ? 1 : 0;
        return functions > 1;
    }

    /// With just one function, staging spares too little to pay for starting the fused loop on short rows.
    [[nodiscard, GATHERFUSE_COLD]] bool suits_staging() const {
        if (panels_.columns > 0 || shape.loops[shape.inner()] < shortest_fused_row() || repeats_series()) return false;
        return has_several_functions() || shape.loops[shape.inner()] >= tuning::shortest_staged_row;
    }

    /// A leaf that changes from row to row must have a type that lets it change along one.
    [[nodiscard, GATHERFUSE_COLD]] bool suits_joined_rows() const {
        const size_t inner = shape.inner();
        const auto stays_apart = [&](const leaf_entry& leaf) {
            return leaf.data == nullptr || leaf.variables != shape.counters ||
                   ((leaf.uses & bit(inner)) == 0 && !shape.runs_on(leaf.strides));
        };
        return shape.loops[inner] < shortest_fused_row() &&
               shape.loops[inner - 1] * shape.loops[inner] >= tuning::strip_points &&
               (shape.traits & (has::lookup | has::reordered)) == 0 && out.strides[inner] == 1 &&
               shape.runs_on(out.strides.data()) && !repeats_series() && has_several_functions() &&
               !any_leaf(shape.leaves, stays_apart);
    }

    /// Whether a series may be taken of an operand that is broadcast. Strips would work it out once for all its uses.
    [[nodiscard, gnu::noinline, GATHERFUSE_COLD]] bool repeats_series() const {
        const auto is_broadcast = [&](const leaf_entry& leaf) {
            if ((leaf.uses & bit(shape.inner())) == 0) return false;
            for (size_t v = 0; v < shape.counters; ++v)
                if (shape.loops[v] > 1 && leaf.strides[v] == 0) return true;
            return false;
        };
        return (shape.traits & has::series) != 0 && any_leaf(shape.leaves, is_broadcast);
    }

    /// Strips that are tiles, and not stretches of the loop's order, must not be cut through.
    [[nodiscard, gnu::noinline, GATHERFUSE_COLD]] tiling cut_into_tasks() const {
        const size_t inner = shape.inner();
        const strip_layout* const layout = strips_ != nullptr    ? &strips_->layout
                                           : staging_ != nullptr ? &staging_->layout
                                                                 : nullptr;
        if (layout == nullptr || layout->extents[inner] == shape.loops[inner] ||
            layout->extents[inner] == layout->points())
            return {shape, shape.work()};
        const any_extents& strip = layout->extents;
        size_t most = inner;
        for (size_t v = 0; v < inner; ++v)
            if (shape.loops[v] / strip[v] >= std::min(tuning::max_tasks / 2, shape.loops[most] / strip[most])) most = v;
        return tiling::along(shape, shape.work(), most, strip[most]);
    }

    /// A strip uses whole cache lines of the destination, and also of an operand that lies the other way.
    [[GATHERFUSE_COLD]] void shape_strips(strip_layout& layout, int64_t points) const {
        const size_t inner = shape.inner();
        if (panels_.columns > 0) {
            layout.extents[inner] = std::min(points, panels_.columns);
            return layout.cover(points / layout.extents[inner], 1U << (inner - 1));
        }
        for (const leaf_entry& leaf : shape.leaves) {
            if (leaf.data == nullptr || std::abs(leaf.strides[inner]) <= 1 || points <= tuning::transposed_columns)
                continue;
            for (size_t v = 0; v < inner; ++v) {
                const int64_t step = std::abs(leaf.strides[v]);
                if (step == 0 ||
                    step >= std::min(std::abs(leaf.strides[inner]), tuning::cache_line / leaf.element_size) ||
                    shape.loops[v] == 1 || shape.loops[inner] <= tuning::transposed_columns)
                    continue;
                layout.cover(points / tuning::transposed_columns, 1U << v);
                return layout.cover(points / layout.extents[v], ~(1U << v));
            }
        }
        // Strips that only load by rows are as quick as bytes, since their other instructions have one value for each
        // row.
        const bool only_loads = layout.loads_by_rows && (shape.traits & has::arithmetic) == 0;
        points = lengthened(points, only_loads ? 1 : std::max(element_size, widest_value(shape)));
        // A strip of one row is computed straight into its place.
        const bool has_gaps = out.strides[inner] == 1 && out.strides[inner - 1] != shape.loops[inner];
        layout.cover(has_gaps && shape.loops[inner] >= tuning::shortest_lone_row ? std::min(points, shape.loops[inner])
                                                                                 : points);
    }

    [[GATHERFUSE_LEAN]] void store_staged(const void* kernel, const any_target& destination, const any_box& part,
                                          const store_mode& mode) const {
        strip_window writer(staging_->layout, destination, element_size);
        staging_->run(kernel, part, [&](const void* staged, const any_box& strip, std::byte* values) {
            if (destination.strides[shape.inner()] == 1) return rows_(staged, destination, strip, mode);
            rows_(staged, staging_->layout.packed(values, strip, ~0U, element_size), strip, mode);
            writer.aim(strip);
            writer.write(values);
        });
    }

    /// An update in place has the destination's lines in the cache already, so it does not stream. Nor do strips that
    /// only move elements, since they move them straight to their places.
    [[nodiscard, gnu::noinline, GATHERFUSE_COLD]] bool may_stream(int64_t alignment) const {
        const int64_t length = shape.loops[shape.inner()];
        const auto rereads = [&](const leaf_entry& leaf) {
            return leaf.data != nullptr && out.data != nullptr && leaf.address() == out.data;
        };
        if (stays_cached || elements() < tuning::streaming_bytes() / element_size || any_leaf(shape.leaves, rereads) ||
            shape.threads(tuning::max_tasks) < tuning::fewest_streaming_threads || leaves_lines_half_written())
            return false;
        // A fill has no inputs to push out, so it streams only if it would push out itself.
        if (only_value() != nullptr)
            return elements() >= 2 * tuning::streaming_bytes() / element_size && strips_ != nullptr;
        if (strips_ != nullptr)
            return (*strips_)[strips_->values].operands.empty() || (shape.traits & has::arithmetic) != 0;
        if (rows_ != functions_->rows || functions_->converts || staging_ != nullptr) return false;
        const int64_t shortest_ragged =
            functions_->picks_elements ? tuning::shortest_ragged_stream_bytes : tuning::shortest_aligned_stream_bytes;
        return (length % functions_->batch_width == 0 || length * element_size >= shortest_ragged) &&
               rows_aligned(alignment);
    }

    /// Whether the destination has gaps that often start or end inside a cache line.
    [[nodiscard, GATHERFUSE_COLD]] bool leaves_lines_half_written() const {
        int64_t adjacent = 1;
        for (size_t v = shape.counters; v-- > 0;) {
            if (shape.loops[v] != 1 && out.strides[v] != adjacent) break;
            adjacent *= shape.loops[v];
        }
        const int64_t bytes = adjacent * element_size;
        return bytes < tuning::shortest_lone_stream_bytes &&
               (bytes % tuning::cache_line != 0 || !rows_aligned(tuning::cache_line));
    }

    /// Whether every row starts on a multiple of `alignment` bytes.
    [[nodiscard, gnu::noinline, GATHERFUSE_COLD]] bool rows_aligned(int64_t alignment) const {
        auto bits = reinterpret_cast<std::uintptr_t>(out.data);
        for (size_t v = 0; v < shape.inner(); ++v)
            bits |= shape.loops[v] > 1 ? static_cast<std::uintptr_t>(out.strides[v] * element_size) : 0;
        return bits % static_cast<std::uintptr_t>(alignment) == 0;
    }

    /// The sweep of the first large table whose rows the kernel picks elements from.
    [[nodiscard, gnu::noinline, GATHERFUSE_COLD]] swept_rows sweep(const any_box& part) const {
        const size_t inner = shape.inner();
        for (const leaf_entry& leaf : shape.leaves) {
            if (strips_ != nullptr || staging_ != nullptr || !is_picked_by_element(shape, leaf) ||
                leaf.strides[inner + 1] != 1 || leaf.strides[inner] != 0 ||
                leaf.origin.memory.size() <= tuning::private_cache_bytes)
                continue;
            const swept_rows rows = sweep_of(leaf.address(), leaf.element_size, leaf.strides, inner,
                                             leaf.through.picked_extent, part[inner].size());
            if (rows.bytes > 0) return rows;
        }
        return {};
    }

    /// How many panels there are along each counter.
    [[nodiscard]] any_extents panel_counts() const {
        any_extents counts = shape.loops;
        counts[shape.inner() - 1] = 1;
        counts[shape.inner()] = ceil_div(counts[shape.inner()], panels_.columns);
        return counts;
    }

    [[GATHERFUSE_COLD]] void run_panels(write_guard guard) const {
        const size_t inner = shape.inner();
        const any_extents counts = panel_counts();
        const int threads = shape.threads(size_of(counts));
        const buffer scratch(threads * panels_.bytes, 1);
        guard();
        // Half-written lines stream slowly.
        const store_mode mode{true, may_stream(tuning::cache_line), true};
        parallel_for(size_of(counts), threads, [&](int64_t task, int slot) {
            any_box part = whole(shape.loops);
            const any_extents at = unravel(task, counts);
            part[inner] = piece_of(part[inner], panels_.columns, at[inner]);
            for (size_t v = 0; v + 1 < inner; ++v) part[v] = {at[v], at[v] + 1};
            kernel_copy::with(shape, shape.kernel.begin(), [&](const kernel_copy& copy) {
                pack_panels(shape, copy, part, panels_, scratch.as<std::byte>() + slot * panels_.bytes);
                store(copy.kernel(), out, part, mode);
            });
        });
    }

    const char* name_;
    bool prefetches_ = false;
    bool streams_blocks_ = false;
    int64_t quiet_rows_ = 0;
    int64_t packed_rows_ = 0;
    /// One of these is null.
    rows_loop rows_ = nullptr;
    const strip_program* strips_ = nullptr;
    /// Null unless the fused loop takes strips of buffers.
    const staging* staging_ = nullptr;
    panel_plan panels_;
};

/// The kernel of a plain copy, which needs no type but the size of an element.
struct copy_kernel {
    const std::byte* data;
    any_extents strides;
};

inline constexpr store_functions copy_functions{};

}  // namespace gf::inline GATHERFUSE_BUILD::detail
