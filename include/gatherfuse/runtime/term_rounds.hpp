#pragma once

// A reduction whose terms each pick from a table of their own, as in a dot product with picked columns. If each strip
// of results took all its terms at once, every strip would pull all the tables through the cache. So many strips take a
// few terms each, and then the next few.

#include "gatherfuse/core/buffer.hpp"
#include "gatherfuse/runtime/strips.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

class term_rounds {
public:
    /// How many of a reduction's `terms` a round takes. It is 0 unless they pick from such tables, which do not all
    /// stay cached, and a round would want each line more than once.
    [[GATHERFUSE_COLD]] static int64_t terms_in_each(const nest& shape, int64_t terms, int64_t state_size) {
        int64_t bytes = 0;
        for (const leaf_entry& leaf : shape.leaves) {
            if (leaf.data == nullptr || leaf.through.picked_extent == 0) continue;
            const int64_t spanned = leaf.through.picked_extent * leaf.picked_stride();
            bool is_own_table = std::abs(leaf.strides[shape.counters]) >= spanned;
            for (size_t v = 0; v < shape.counters; ++v)
                is_own_table = is_own_table && (shape.loops[v] == 1 || leaf.strides[v] == 0);
            bytes += is_own_table ? spanned * leaf.element_size : 0;
        }
        const int64_t results = std::min(shape.points(), tuning::round_state_bytes / state_size);
        if (terms <= 1 || bytes <= tuning::private_cache_bytes / terms || bytes >= results * tuning::cache_line)
            return 0;
        return std::max<int64_t>(1, tuning::round_table_bytes / bytes);
    }

    /// The last counter of the `layout` is that of the terms. Each task reads all the tables, so they are as few as the
    /// threads allow. That changes no bits, since the strips and the rounds stay the same.
    [[GATHERFUSE_COLD]] term_rounds(const nest& shape, const strip_layout& layout, int64_t state_size)
        : layout_(layout), counts_(shape.loops), state_bytes_(layout.points((1U << shape.counters) - 1) * state_size) {
        for (size_t v = 0; v < shape.counters; ++v) counts_[v] = ceil_div(counts_[v], layout.extents[v]);
        strips_ = size_of(counts_);
        threads_ = shape.threads(strips_);
        const int64_t turns = ceil_div(strips_, tuning::round_state_bytes / state_bytes_ * threads_);
        strips_in_a_task_ = ceil_div(strips_, turns * threads_);
    }

    [[nodiscard]] int threads() const { return threads_; }
    [[nodiscard]] int64_t scratch_bytes() const { return threads_ * strips_in_a_task_ * state_bytes_; }

    /// Calls `fold` for each strip of results and each round of `length` terms, with room for that strip's states.
    [[GATHERFUSE_COLD]] void run(
        const strip_program& program, int64_t length, std::byte* scratch,
        cold_ref<void(strip_evaluator&, const any_box& strip, interval terms, std::byte* states)> fold) const {
        const int64_t terms = layout_.loops[layout_.counters - 1];
        parallel_for(ceil_div(strips_, strips_in_a_task_), threads_, [&](int64_t task, int slot) {
            const int64_t first_strip = task * strips_in_a_task_;
            strip_evaluator::with(program, program.shape.kernel.begin(), [&](strip_evaluator& strips) {
                for (int64_t first = 0; first < terms; first += length)
                    for (int64_t i = 0; i < std::min(strips_in_a_task_, strips_ - first_strip); ++i)
                        fold(strips, strip_at(first_strip + i), {first, std::min(terms, first + length)},
                             scratch + (slot * strips_in_a_task_ + i) * state_bytes_);
            });
        });
    }

private:
    [[nodiscard, GATHERFUSE_LEAN]] any_box strip_at(int64_t number) const {
        any_box strip = whole(layout_.loops);
        const any_extents at = unravel(number, counts_);
        for (size_t v = 0; v + 1 < layout_.counters; ++v) strip[v] = piece_of(strip[v], layout_.extents[v], at[v]);
        return strip;
    }

    const strip_layout& layout_;
    /// How many strips of results there are along each counter, and in all.
    any_extents counts_;
    int64_t strips_ = 1;
    /// Those of one strip.
    int64_t state_bytes_;
    int64_t strips_in_a_task_ = 1;
    int threads_ = 1;
};

}  // namespace gf::inline GATHERFUSE_BUILD::detail
