#pragma once

// A bad index must leave the destination of an update in place as it was. A backup can see to that sooner than a scan
// of a long index would.

#include "gatherfuse/core/buffer.hpp"
#include "gatherfuse/runtime/scatter_strategy.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

struct backup_plan {
    /// How much of the destination is saved, from its start.
    int64_t bytes = 0;
    /// Each piece is saved just before it is updated, so that nothing is read twice. The keys of the rest are scanned.
    bool rolls = false;
};

[[gnu::noinline, GATHERFUSE_COLD]] inline backup_plan plan_backup(const scatter_job& job, const scatter_facts& facts,
                                                                  const scatter_strategy& chosen) {
    using how = scatter_strategy::kind;
    if (!facts.checks_keys || !facts.gapless || chosen.how == how::private_copies ||
        facts.index_size < tuning::least_threaded_scan)
        return {};
    const int64_t bytes = facts.destination_size * job.element_size;
    const int64_t step = job.out.strides[chosen.cut] * job.element_size;
    const bool goes_by_stretches = chosen.how == how::split && !facts.excludes_self &&
                                   chosen.cut != job.shape.inner() && step * job.shape.loops[chosen.cut] == bytes &&
                                   job.key_stride >= 0 &&
                                   *std::min_element(job.out.strides.begin(), job.out.strides.end()) >= 0;
    // A scan of the keys alone would miss a failure in the source.
    const bool saves_enough = bytes <= tuning::largest_rolling_backup_bytes ||
                              !any_leaf(part_of_scatter(job.shape, false).leaves,
                                        [](const leaf_entry& leaf) { return leaf.through.as_index; });
    if (goes_by_stretches && saves_enough && step <= tuning::largest_rolling_backup_bytes &&
        facts.index_bytes >= 2 * std::max(bytes, tuning::streaming_bytes()))
        return {std::min(bytes, tuning::largest_rolling_backup_bytes / step * step), true};
    return {tuning::index_bytes_for_a_backup * bytes <= facts.index_bytes - chosen.scratch_bytes ? bytes : 0};
}

/// A copy of some memory, of which each task saves one stretch.
class backup {
public:
    backup(std::byte* values, int64_t bytes) : values_(values), bytes_(bytes), copy_(bytes, 1) {}

    [[nodiscard]] int64_t bytes() const { return bytes_; }

    [[GATHERFUSE_COLD]] void save_all(int64_t tasks) {
        parallel_for(tasks, [&](int64_t task, int /*slot*/) { save(task, share_of(bytes_, tasks, task)); });
    }

    /// Saves some `bytes`, which follow on from those that `task` has saved so far, if any.
    [[GATHERFUSE_LEAN]] void save(int64_t task, interval bytes) {
        std::byte* const to = copy_.as<std::byte>() + bytes.begin;
        // The copy is hardly ever read.
        if (bytes_ >= tuning::streaming_bytes()) {
            stream_bytes(to, values_ + bytes.begin, bytes.size());
            finish_streaming();
        } else {
            copy_bytes(to, values_ + bytes.begin, bytes.size());
        }
        interval& saved = saved_[static_cast<size_t>(task)];
        saved = {bytes.begin - saved.size(), bytes.end};
    }

    /// On this thread alone, since starting others could fail in turn.
    [[GATHERFUSE_COLD]] void restore() const {
        for (const interval saved : saved_)
            std::memcpy(values_ + saved.begin, copy_.as<std::byte>() + saved.begin, static_cast<size_t>(saved.size()));
    }

private:
    std::byte* values_;
    int64_t bytes_;
    buffer copy_;
    std::array<interval, tuning::max_tasks> saved_{};
};

/// Runs a split whose backup rolls. What is not saved is written only once every key has been seen.
[[GATHERFUSE_COLD]] inline void scatter_while_saving(const scatter_job& job, const scatter_strategy& chosen,
                                                     backup& saved, cold_ref<void(const any_box&)> scatter) {
    const int64_t step = job.out.strides[chosen.cut] * job.element_size;
    const auto in_parts = [&](interval positions, cold_ref<void(int64_t task, any_box part)> visit) {
        const int64_t tasks = std::min(positions.size(), chosen.tasks);
        if (tasks == 0) return;
        parallel_for(tasks, job.shape.threads(tasks), [&](int64_t task, int /*slot*/) {
            any_box part = whole(job.shape.loops);
            const interval mine = share_of(positions.size(), tasks, task);
            part[chosen.cut] = {positions.begin + mine.begin, positions.begin + mine.end};
            visit(task, part);
        });
    };
    const interval rest{saved.bytes() / step, job.shape.loops[chosen.cut]};
    in_parts({0, rest.begin}, [&](int64_t task, any_box part) {
        const interval mine = part[chosen.cut];
        const int64_t length = ceil_div(tuning::saved_piece_bytes, step);
        for (int64_t piece = 0; piece * length < mine.size(); ++piece) {
            const interval next = part[chosen.cut] = piece_of(mine, length, piece);
            saved.save(task, {next.begin * step, next.end * step});
            scatter(part);
        }
    });
    in_parts(rest, [&](int64_t /*task*/, any_box part) {
        if (job.functions.moves_rows) part[job.shape.inner()] = {0, 1};
        evaluate_strips(*job.key_strips, job.kernel, part,
                        [](const strip_evaluator& /*keys*/, const any_box& /*strip*/) {});
    });
    in_parts(rest, [&](int64_t /*task*/, any_box part) { scatter(part); });
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
