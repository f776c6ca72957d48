#pragma once

// `segment_argmax` and `segment_argmin` of rows, through a plan: one pass, in which each group's extremes and their
// positions stay in registers.

#include "gatherfuse/expr/whole.hpp"
#include "gatherfuse/kernel/group_searches.hpp"
#include "gatherfuse/plan/stored.hpp"
#include "gatherfuse/runtime/grouping.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// Tasks take equal shares of the entries in each of the `planes`. A group that began before a share has its best
/// rows there noted apart, and those are compared last.
template <class Reducer>
void search_groups(const typename Reducer::input* values, int64_t planes, int64_t rows, int64_t columns,
                   const plan_groups& plan, int64_t* out) {
    const groups grouped{plan.offsets.data(), plan.sorted ? nullptr : order_of_entries(plan).data(), plan.size};
    const int64_t entries = grouped.entries();
    const int64_t tasks = tasks_for(planes * (entries + plan.size) * columns);
    const int64_t shares = std::max({std::min(tasks / planes, entries), ceil_div(entries, INT32_MAX), int64_t{1}});
    const buffer spills(planes * (shares - 1) * columns, sizeof(int64_t));
    const auto first_key_of = [&](int64_t share) {
        const int64_t position = share_of(entries, shares, share).begin;
        return share == 0 ? 0 : share == shares ? plan.size : grouped.key_at(position - 1) + 1;
    };
    const auto spill_of = [&](int64_t plane, int64_t share) -> int64_t* {
        if (grouped.offsets[first_key_of(share)] == share_of(entries, shares, share).begin) return nullptr;
        return spills.as<int64_t>() + (plane * (shares - 1) + share - 1) * columns;
    };
    const auto rows_of = [&](int64_t plane) {
        return searched_rows<Reducer>{values + plane * rows * columns, columns, grouped.order, entries};
    };
    in_shares(planes * shares, std::min(tasks, planes * shares), [&](interval mine) {
        for (int64_t part = mine.begin; part < mine.end; ++part) {
            const int64_t plane = part / shares;
            const int64_t share = part % shares;
            const interval positions = share_of(entries, shares, share);
            const interval keys{first_key_of(share), first_key_of(share + 1)};
            if (int64_t* const spill = spill_of(plane, share))
                search_some_groups(rows_of(plane), grouped.offsets, {keys.begin - 1, keys.begin}, positions, spill);
            search_some_groups(rows_of(plane), grouped.offsets, keys, positions,
                               out + (plane * plan.size + keys.begin) * columns);
        }
    });
    for (int64_t plane = 0; plane < planes; ++plane)
        for (int64_t share = 1; share < shares; ++share) {
            const int64_t* const spill = spill_of(plane, share);
            int64_t* const best = out + (plane * plan.size + first_key_of(share) - 1) * columns;
            for (int64_t j = 0; spill != nullptr && j < columns; ++j)
                best[j] = rows_of(plane).better_of(best[j], spill[j], j);
        }
}

template <class Reducer, size_t N>
struct searched_groups_op : whole_op<int64_t, N> {
    static constexpr const char* name = "search of groups";
    const plan_groups* plan;
    size_t dim;

    [[nodiscard]] extents<N> shape(const auto& source) const {
        extents<N> result = source.shape;
        result[dim] = plan->size;
        return result;
    }

    void fill(const any_tensor& out, span<const any_tensor> inputs) const {
        if (out.size() == 0) return;
        buffer spare;
        const int64_t columns = row_major_strides(out.shape)[dim];
        search_groups<Reducer>(reinterpret_cast<const typename Reducer::input*>(in_row_major_order(inputs[0], spare)),
                               out.size() / columns / plan->size, inputs[0].shape[dim], columns, *plan,
                               reinterpret_cast<int64_t*>(out.data));
    }
};

}  // namespace gf::inline GATHERFUSE_BUILD::detail
