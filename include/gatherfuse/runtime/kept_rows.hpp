#pragma once

// An update in place under a mask of whole rows, such as `masked_fill_` of padding, keeps the other rows as they are.
// It need neither read nor write those.

#include "gatherfuse/kernel/row_masks.hpp"
#include "gatherfuse/runtime/store_loop.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

class store_with_kept_rows final : public store_loop {
public:
    using store_loop::store_loop;

    const row_mask* mask = nullptr;

    [[GATHERFUSE_COLD]] void simplify() override {
        store_loop::simplify();
        const size_t inner = shape.inner();
        const int64_t row_bytes = shape.loops[inner] * element_size;
        const auto moves_along_row = [&](const leaf_entry& leaf) { return leaf.moves_along(inner); };
        const auto has_gaps = [&](const leaf_entry& leaf) { return leaf.strides[inner] != 1; };
        copies_ = mask->copy != nullptr && out.strides[inner] == 1 &&
                  !any_leaf({shape.leaves.begin() + mask->leaves, shape.leaves.size() - mask->leaves}, has_gaps);
        if (row_bytes < (copies_ ? tuning::shortest_copied_row_bytes : tuning::shortest_kept_row_bytes) ||
            row_bytes * shape.loops[inner - 1] < tuning::smallest_kept_plane_bytes ||
            (shape.traits & has::reordered) != 0 || any_leaf({shape.leaves.begin(), mask->leaves}, moves_along_row))
            return;
        // A copy reads half as much as a choice does.
        cost_of_row_ =
            copies_ ? row_bytes / 2 + tuning::bytes_to_start_a_copy
                    : row_bytes + (has_fused_rows() ? tuning::bytes_to_start_a_loop : tuning::bytes_to_start_strips);
    }

private:
    /// Whether a leaf reads each element of the `destination` just where it is written.
    [[nodiscard]] bool rereads(const leaf_entry& leaf, const void* kernel, const any_target& destination) const {
        const kernel_copy copy(shape, kernel);
        return copy.address_of(leaf) == destination.data &&
               shape.step_alike(copy.own(leaf.strides), destination.strides.data());
    }

    [[GATHERFUSE_LEAN]] void store(const void* kernel, const any_target& destination, const any_box& part,
                                   store_mode mode) const override {
        if (cost_of_row_ == 0) return store_loop::store(kernel, destination, part, mode);
        const bool keeps_true = mask->may_keep_true && rereads(shape.leaves[mask->leaves], kernel, destination);
        if (!keeps_true && !(mask->may_keep_false && rereads(shape.leaves.end()[-1], kernel, destination)))
            return store_loop::store(kernel, destination, part, mode);
        const size_t outer = shape.inner() - 1;
        flagged_rows changed;
        changed.at = first_point(part), changed.flag = !keeps_true;
        do {
            any_box plane = part;
            for (size_t v = 0; v < outer; ++v) plane[v] = {changed.at[v], changed.at[v] + 1};
            // Where listing spares nothing, it is tried again at ever longer intervals.
            int64_t length = tuning::listed_entries;
            for (interval left = part[outer]; left.size() > 0; left.begin += length) {
                mask->list(kernel, {left.begin, std::min(left.begin + tuning::listed_entries, left.end)}, changed);
                if (are_dense(changed.count, tuning::listed_entries)) {
                    length = std::min(2 * length, tuning::most_unlisted_rows);
                    plane[outer] = {left.begin, std::min(left.begin + length, left.end)};
                    store_loop::store(kernel, destination, plane, {});
                } else {
                    length = tuning::listed_entries;
                    if (changed.count > 0) store_rows_of(kernel, destination, plane, changed);
                }
            }
        } while (advance(changed.at, part, outer));
    }

    /// Whether that many rows take longer one by one than `all` those that they are among do together.
    [[nodiscard]] bool are_dense(int64_t rows, int64_t all) const {
        return rows * cost_of_row_ >= all * shape.loops[shape.inner()] * element_size;
    }

    /// Writes some `rows` of a `plane`, and those between them if that is quicker.
    [[GATHERFUSE_LEAN]] void store_rows_of(const void* kernel, const any_target& destination, any_box plane,
                                           const flagged_rows& rows) const {
        const span<const int64_t> numbers = rows.listed();
        const int64_t length = plane[shape.inner()].size();
        interval& written = plane[shape.inner() - 1];
        written = {numbers[0], numbers.end()[-1] + 1};
        if (are_dense(rows.count, written.size())) return store_loop::store(kernel, destination, plane, {});
        if (copies_) return mask->copy(kernel, destination, rows, length);
        for (const int64_t row : numbers) {
            written = {row, row + 1};
            store_loop::store(kernel, destination, plane, {});
        }
    }

    /// That of writing one row by itself, in bytes of many that are written together. It is 0 if all must be written.
    int64_t cost_of_row_ = 0;
    bool copies_ = false;
};

}  // namespace gf::inline GATHERFUSE_BUILD::detail
