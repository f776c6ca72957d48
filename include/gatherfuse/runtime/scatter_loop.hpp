#pragma once

// Runs a scatter by the strategy that its sizes pick, into a destination that holds its `self` already.

#include "gatherfuse/core/buffer.hpp"
#include "gatherfuse/runtime/loop.hpp"
#include "gatherfuse/runtime/scatter_strategy.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

class scatter_loop final : public updating_loop {
    using how = scatter_strategy::kind;

public:
    scatter_loop(const nest& counters, int64_t element, const scatter_functions& functions, int64_t keys,
                 const scatter_facts& facts, const groups<int64_t>& planned, bool excludes_self)
        : updating_loop(counters, element),
          functions_(functions),
          keys_(keys),
          facts_(facts),
          planned_(planned),
          excludes_self_(excludes_self && functions.monoid != nullptr) {}

    [[gnu::cold]] void simplify() override {
        loop::simplify();
        // Lists run along the last outer counter, so that had better be an entry's. No update changes places with one
        // that it meets.
        if (const size_t last = shape.inner() - 1; functions_.moves_rows && out.strides[last] != 0) {
            size_t entry = last;
            for (size_t v = 0; v < last; ++v)
                if (out.strides[v] == 0 && shape.loops[v] > 1) entry = v;
            // Rows next to each other in memory are better walked together, unless a plan can group the entries.
            if (facts_.has_plan) shape.swap_counters(entry, last, out.strides);
        }
        const row_facts source = functions_.facts(shape.kernel.data());
        const bool adjacent = out.strides[shape.inner()] == 1;
        rows_ = {adjacent && source.dense, adjacent && source.unit};
        source_exceeds_cache_ = shape.looks_past_cache();
        facts_.destination_size = destination.size();
        any_tensor placed = destination;
        placed.data = displaced(nullptr, tuning::cache_line);
        span_ = placed.memory().size();
        before_start_ = tuning::cache_line - static_cast<int64_t>(placed.memory().begin);
        facts_.gapless = span_ == facts_.destination_size * element_size && !through_copy;
    }

    [[nodiscard, gnu::cold]] loop_report report() const override {
        static constexpr std::array names{"scatter",
                                          "scatter, by ranges of the destination",
                                          "scatter, split along another dimension",
                                          "scatter, into private copies",
                                          "scatter, grouped by destination",
                                          "scatter, by destination through a plan"};
        const scatter_job job = job_for(shape.kernel.data(), out.data);
        const scatter_strategy chosen = choose_strategy(job, facts_);
        const bool batched = rows_.dense && job.columns() >= functions_.simd_width;
        return {names[chosen.how == how::ranges && chosen.tasks == 1 ? 0 : static_cast<size_t>(chosen.how)], elements(),
                chosen.scratch_bytes, batched ? functions_.simd_width : 1, shape.threads(chosen.tasks)};
    }

    [[gnu::cold]] void run(write_guard guard) override {
        if (!through_copy) return run_job(job_for(shape.kernel.data(), out.data), guard);
        const buffer aside(span_, 1, buffer::pages::ordinary);
        const scatter_job job = job_for(shape.kernel.data(), aside.as<std::byte>() + before_start_);
        const auto copy_reached = [&](bool back) {
            for_each_reached(job, [&](std::byte* in_copy) {
                std::byte* const original = out.data + (in_copy - job.out.data);
                for (int64_t j = 0, at = 0; j < job.columns(); ++j, at += job.step() * element_size)
                    std::memcpy((back ? original : in_copy) + at, (back ? in_copy : original) + at,
                                static_cast<size_t>(element_size));
            });
        };
        guard();
        copy_reached(false);
        run_job(job, [] {});
        copy_reached(true);
    }

    [[nodiscard]] bool runs_in_blocks() const override { return !excludes_self_ && !through_copy; }

    [[nodiscard]] loop_report report_in_blocks() const override {
        const auto owners = static_cast<int>(in_index_order(job_for(shape.kernel.data(), out.data)).tasks);
        return {owners > 1 ? "scatter, by ranges of the destination" : "scatter", elements(), 0, report().simd_width,
                owners};
    }

    [[gnu::cold]] void run_block(const void* kernel, std::byte* data, const any_box& part,
                                 int64_t /*task*/) const override {
        const scatter_job job = job_for(kernel, data);
        run_in_index_order(job, part, in_index_order(job));
    }

    [[nodiscard]] const monoid_functions* monoid() const override { return functions_.monoid; }
    [[nodiscard]] bool commutes_with(const updating_loop& other) const override {
        return monoid() != nullptr && monoid() == other.monoid() && monoid()->commutes;
    }

private:
    [[nodiscard, gnu::noinline, gnu::cold]] scatter_job job_for(const void* kernel, std::byte* data) const {
        scatter_job job{shape,      functions_, kernel, {data, out.strides},   element_size,
                        key_stride, keys_,      false,  source_exceeds_cache_, rows_};
        const int64_t bytes = keys_ * element_size * job.columns();
        job.exceeds_cache = shape.points() > tuning::fewest_listed_updates &&
                            (functions_.moves_rows ? bytes > tuning::private_cache_bytes
                                                   : bytes > tuning::shared_cache_bytes && job.step() == 0);
        return job;
    }

    /// Applies the points of `part` whose keys are `owned`. `shared_out` says that there may be other owners.
    [[gnu::noinline]] void scatter_box(const scatter_job& job, const any_box& part, interval owned,
                                       bool shared_out = false) const {
        // A direct loop branches on each key's owner. Listing costs less than that, unless rows are narrow.
        const bool direct = functions_.moves_rows
                                ? rows_.unit && (!shared_out || job.columns() * element_size < tuning::cache_line)
                                : !job.exceeds_cache;
        if (!direct && functions_.distant != nullptr) return scatter_distant(job, part, owned);
        if (!direct || functions_.direct == nullptr) return scatter_in_order(job, part, owned);
        scatter_target target{job.out, key_stride, owned, job.exceeds_cache || source_exceeds_cache_, {}};
        if (!functions_.moves_rows)
            target.sweep = sweep_of(job.out.data, element_size, out.strides.data(), shape.inner(), keys_,
                                    part[shape.inner()].size());
        functions_.direct(job.kernel, target, part);
    }

    void run_in_index_order(const scatter_job& job, const any_box& part, const scatter_strategy& chosen) const {
        parallel_for(chosen.tasks, static_cast<int>(chosen.tasks), [&](int64_t owner, int /*slot*/) {
            scatter_box(job, part, share_of(keys_, chosen.tasks, owner), chosen.how == how::ranges);
        });
    }

    [[gnu::noinline]] void forget_self(const scatter_job& job) const {
        if (excludes_self_)
            for_each_reached(job, [&](std::byte* row) { functions_.monoid->clear(row, job.step(), job.columns()); });
    }

    /// A strategy allocates, and then calls `guard` or meets every index, before its first write.
    [[gnu::noinline, gnu::cold]] void run_job(const scatter_job& job, write_guard guard) const {
        const scatter_strategy chosen = choose_strategy(job, facts_);
        const buffer scratch = chosen.scratch_bytes > 0 ? buffer(chosen.scratch_bytes, 1) : buffer();
        if (chosen.how == how::private_copies) return run_private_copies(job, chosen, scratch.as<std::byte>());
        guard();
        if (chosen.how == how::planned)
            return run_groups(job, chosen, {{}, planned_}, excludes_self_, scratch.as<std::byte>());
        if (chosen.how == how::grouped) return run_slabs(job, chosen, scratch.as<std::byte>());
        forget_self(job);
        if (chosen.how != how::split) return run_in_index_order(job, whole(shape.loops), chosen);
        parallel_for(chosen.tasks, shape.threads(chosen.tasks), [&](int64_t task, int /*slot*/) {
            any_box part = whole(shape.loops);
            part[chosen.cut] = {task * chosen.length, std::min(shape.loops[chosen.cut], (task + 1) * chosen.length)};
            scatter_box(job, part, {0, keys_});
        });
    }

    [[gnu::cold]] void run_private_copies(const scatter_job& job, const scatter_strategy& chosen,
                                          std::byte* copies) const {
        const int64_t size = facts_.destination_size;
        parallel_for(chosen.tasks, shape.threads(chosen.tasks), [&](int64_t copy, int /*slot*/) {
            functions_.monoid->clear(copies + copy * span_, 1, size);
            any_box part = whole(shape.loops);
            part[chosen.cut] = share_of(shape.loops[chosen.cut], chosen.tasks, copy);
            scatter_box(job_for(job.kernel, copies + copy * span_ + before_start_), part, {0, keys_});
        });
        forget_self(job);
        parallel_for(ceil_div(size, tuning::task_work), [&](int64_t task, int /*slot*/) {
            const int64_t first = task * tuning::task_work;
            for (int64_t copy = 0; copy < chosen.tasks; ++copy)
                functions_.monoid->merge(job.out.data - before_start_ + first * element_size, 1,
                                         copies + copy * span_ + first * element_size,
                                         std::min(tuning::task_work, size - first));
        });
    }

    [[gnu::cold]] void run_slabs(const scatter_job& job, const scatter_strategy& chosen, std::byte* scratch) const {
        const int64_t entries = size_of(job.entry_extents());
        const int64_t slab = chosen.grouping.slab;
        // The spills come first, since their elements may need more alignment than positions do.
        auto* const positions = reinterpret_cast<grouping_plan::position*>(scratch + chosen.spill_bytes);
        if (slab < entries) forget_self(job);
        for (int64_t first = 0; first < entries; first += slab)
            run_groups(job, chosen,
                       group_slab(job, {first, std::min(entries, first + slab)}, chosen.grouping, positions),
                       excludes_self_ && slab == entries, scratch);
    }

    [[gnu::noinline, gnu::cold]] void run_groups(const scatter_job& job, const scatter_strategy& chosen,
                                                 const any_groups& grouped, bool clears, std::byte* spills) const {
        const any_extents planes = planes_of(job);
        const int64_t row_bytes = job.columns() * element_size;
        const auto edge = [&](int64_t share) {
            const int64_t position = share_of(grouped.entries(), chosen.shares, share).begin;
            return chosen.spill_bytes > 0 || position == grouped.entries() ? position
                                                                           : grouped.start(grouped.key_at(position));
        };
        const auto for_task = [&](int64_t task, function_ref<void(const any_extents&, interval, std::byte*)> visit) {
            const interval positions{edge(task % chosen.shares), edge(task % chosen.shares + 1)};
            if (positions.size() > 0)
                visit(unravel(task / chosen.shares, planes), positions, displaced(spills, task * row_bytes));
        };
        parallel_for(chosen.tasks, shape.threads(chosen.tasks), [&](int64_t task, int /*slot*/) {
            for_task(task, [&](const any_extents& origin, interval positions, std::byte* spill) {
                scatter_by_groups(job, grouped, origin, positions, spill, clears);
            });
        });
        for (int64_t task = 0; chosen.spill_bytes > 0 && task < chosen.tasks; ++task) {
            for_task(task, [&](const any_extents& origin, interval positions, std::byte* spill) {
                const int64_t key = grouped.key_at(positions.begin);
                if (grouped.start(key) == positions.begin) return;
                const int64_t offset = offset_at(origin, out.strides, shape.counters) + key * key_stride;
                functions_.monoid->merge(job.out.data + offset * element_size, job.step(), spill, job.columns());
            });
        }
    }

    const scatter_functions& functions_;
    int64_t keys_;
    scatter_facts facts_;
    groups<int64_t> planned_;
    bool excludes_self_;
    row_facts rows_;
    bool source_exceeds_cache_ = false;
    /// The bytes that the destination spans, and those of them that come before its first element.
    int64_t span_ = 0;
    int64_t before_start_ = 0;
};

}  // namespace gf::inline GATHERFUSE_BUILD::detail
