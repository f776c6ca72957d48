#pragma once

// A bucket meets its entries far apart, so each small operand that it read for them, such as the index of a gather or a
// weight, would cost a cache miss. Those are instead read in order, and go through the partition in a *record*.

#include "gatherfuse/runtime/scatter_job.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// Where the operands of a wide scatter's source lie in the record of an entry.
class entry_records {
public:
    /// There are none unless the entries are wide and have one counter, and every operand that moves with it fits in
    /// one.
    [[gnu::noinline, GATHERFUSE_COLD]] explicit entry_records(const scatter_job& job) : job_(job) {
        if (!job.wide || job.entry != job.shape.lead()) return;
        int64_t alignment = sizeof(float);
        for (const leaf_entry& leaf : part_of_scatter(job.shape, false).leaves) {
            if (!moves(leaf) || field_of(leaf) != nullptr) continue;
            const int64_t size = bytes_of(leaf);
            const int64_t offset = size > 0 ? ceil_div(bytes_, leaf.element_size) * leaf.element_size : 0;
            if (size == 0 || count_ == fields_.size() || offset + size > tuning::largest_record_bytes) {
                bytes_ = 0;
                return;
            }
            fields_[count_++] = {&leaf, offset, size};
            bytes_ = offset + size;
            alignment = std::max(alignment, leaf.element_size);
        }
        bytes_ = ceil_div(bytes_, alignment) * alignment;
    }

    /// The size of each, or 0 if there are none.
    [[nodiscard]] int64_t bytes() const { return bytes_; }

    /// Writes those of some entries, side by side.
    [[GATHERFUSE_LEAN]] void write(interval entries, std::byte* records) const {
        for (const field& next : span(fields_.data(), count_)) {
            const run_move move{entries.size(), next.bytes, bytes_,
                                next.leaf->strides[job_.entry] * next.leaf->element_size};
            mover_for<false>(move)(records + next.offset, next.leaf->address() + entries.begin * move.from_step, move);
        }
    }

    /// Makes a kernel read `records`. Its entry counter then numbers those.
    [[gnu::noinline, GATHERFUSE_COLD]] void substitute(const kernel_copy& copy, const std::byte* records) const {
        for (const leaf_entry& leaf : part_of_scatter(job_.shape, false).leaves) {
            if (!moves(leaf)) continue;
            const leaf_entry own = copy.own(leaf);
            point_leaf(own, records + field_of(leaf)->offset);
            own.strides[job_.entry] = bytes_ / leaf.element_size;
        }
    }

private:
    struct field {
        const leaf_entry* leaf;
        int64_t offset;
        int64_t bytes;
    };

    [[nodiscard]] bool moves(const leaf_entry& leaf) const { return leaf.moves_along(job_.entry); }

    /// What an entry spans of it, or 0 if that cannot be carried.
    [[nodiscard, GATHERFUSE_COLD]] int64_t bytes_of(const leaf_entry& leaf) const {
        if (leaf.data == nullptr || leaf.variables != job_.shape.counters ||
            leaf.element_size > int64_t{sizeof(double)} ||
            !std::has_single_bit(static_cast<uint64_t>(leaf.element_size)))
            return 0;
        int64_t elements = 1;
        for (size_t v = job_.entry + 1; v < job_.shape.counters; ++v) {
            if (leaf.strides[v] < 0) return 0;
            elements += (job_.shape.loops[v] - 1) * leaf.strides[v];
        }
        return elements * leaf.element_size;
    }

    /// Leaves that read the same share one.
    [[nodiscard, gnu::noinline, GATHERFUSE_COLD]] const field* field_of(const leaf_entry& leaf) const {
        for (const field& next : span(fields_.data(), count_)) {
            const leaf_entry& other = *next.leaf;
            if (next.bytes == bytes_of(leaf) && other.element_size == leaf.element_size &&
                other.strides[job_.entry] == leaf.strides[job_.entry] && other.starts_with(leaf))
                return &next;
        }
        return nullptr;
    }

    const scatter_job& job_;
    std::array<field, tuning::largest_record_bytes / sizeof(float)> fields_;
    size_t count_ = 0;
    int64_t bytes_ = 0;
};

}  // namespace gf::inline GATHERFUSE_BUILD::detail
