#pragma once

#include <memory>
#include <numeric>

#include "gatherfuse/ops/arguments.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// Fills in the rest of a plan from its keys and its size.
template <size_t N>
void group_keys(plan_data<N>& plan) {
    const auto allocate = [](int64_t count) { return allocate_tensor<xt::xtensor<int64_t, 1>>(extents<1>{count}); };
    plan.shape = shape_of<N>(plan.keys);
    const int64_t* keys = plan.keys.data();
    const int64_t entries = size_of(plan.shape);
    plan.counts = allocate(plan.size);
    plan.offsets = allocate(plan.size + 1);
    plan.order = allocate(entries - std::count(keys, keys + entries, dropped));
    const int64_t parts = threads_for(entries / std::max(plan.size, tuning::task_work));
    const buffer cursors(parts * plan.size, sizeof(int64_t));
    const auto for_keys = [keys](interval part, int64_t* block) { std::copy_n(keys + part.begin, part.size(), block); };
    plan.sorted = group_entries(entries, plan.size, parts, cursors.as<int64_t>(), plan.offsets.data(),
                                plan.order.data(), for_keys)
                      .order == nullptr;
    if (plan.sorted) std::iota(plan.order.data(), plan.order.data() + plan.order.size(), int64_t{0});
    for (int64_t g = 0; g < plan.size; ++g) plan.counts.data()[g] = plan.offsets.data()[g + 1] - plan.offsets.data()[g];
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail

namespace gf {

/// An index of rank `N` that has been copied, checked and grouped by value, once. It is accepted wherever that index
/// is. Copies share one state that never changes, so threads may use a plan freely.
template <std::size_t N>
class index_plan {
public:
    using value_type = std::int64_t;
    using shape_type = std::array<std::size_t, N>;
    static constexpr std::size_t rank = N;

    /// For dimensions of extent `size`. Takes time linear in that and in the index's size.
    /// @throws index_error for an index that `bounds` does not accept.
    template <operand I, std::integral Count, bounds_policy Bounds = detail::checked_bounds,
              class Build = detail::this_build>
    index_plan(I&& index, Count size, Bounds bounds = {}) {
        if constexpr (!detail::usable<I>) {
            detail::refuse<I>();
        } else {
            auto data = std::make_shared<detail::plan_data<N>>();
            data->size = detail::to_extent("index_plan", size);
            data->filler = detail::filler_of(bounds);
            detail::assign_checked("index_plan", data->keys,
                                   detail::make_keys("index_plan", 0, data->size, bounds, detail::tree_of(index)));
            detail::group_keys(*data);
            data_ = std::move(data);
        }
    }

    // Copied even from an rvalue, so that no plan is ever left empty.
    index_plan(const index_plan&) = default;
    index_plan& operator=(const index_plan&) = default;
    ~index_plan() = default;

    /// From CSR offsets: group `g` holds the positions from `offsets(g)` up to `offsets(g + 1)`.
    /// @throws shape_error if they do not start at 0, or fall.
    template <operand Offsets, class Build = detail::this_build>
        requires(N == 1)
    [[nodiscard]] static index_plan from_offsets(Offsets&& offsets) {
        static_assert(detail::integer<detail::element_t<Offsets>> && detail::rank_of<Offsets> == 1,
                      "gatherfuse: CSR offsets must be integers of rank 1");
        const auto edges = detail::evaluate(detail::root_of(offsets));
        if (edges.size() == 0) detail::fail("from_offsets", "there are no offsets; the first must be 0");
        if (edges(0) != 0) detail::fail("from_offsets", "offsets start at ", detail::widen(edges(0)), ", not at 0");
        for (std::size_t g = 1; g < edges.size(); ++g)
            if (edges(g) < edges(g - 1))
                detail::fail("from_offsets", "offset ", detail::widen(edges(g)), " at [", g, "] is below the ",
                             detail::widen(edges(g - 1)), " before it");
        auto data = std::make_shared<detail::plan_data<N>>();
        data->size = static_cast<std::int64_t>(edges.size()) - 1;
        data->keys = detail::allocate_tensor<decltype(data->keys)>(
            detail::extents<1>{detail::to_extent("from_offsets", edges(edges.size() - 1))});
        for (std::size_t g = 0; g + 1 < edges.size(); ++g)
            std::fill(data->keys.data() + edges(g), data->keys.data() + edges(g + 1), static_cast<std::int64_t>(g));
        detail::group_keys(*data);
        index_plan plan;
        plan.data_ = std::move(data);
        return plan;
    }

    /// The extent that the plan was built for.
    [[nodiscard]] std::int64_t size() const { return data_->size; }
    /// The index's shape.
    [[nodiscard]] shape_type shape() const { return detail::to_sizes(data_->shape); }
    /// `size() + 1` values: group `g` is `order()` from `offsets()(g)` up to `offsets()(g + 1)`.
    [[nodiscard]] const xt::xtensor<std::int64_t, 1>& offsets() const { return data_->offsets; }
    /// The number of entries in each group.
    [[nodiscard]] const xt::xtensor<std::int64_t, 1>& counts() const { return data_->counts; }
    /// The row-major positions of the entries, by group and then by position. Dropped entries are left out.
    [[nodiscard]] const xt::xtensor<std::int64_t, 1>& order() const { return data_->order; }

    /// For gatherfuse's own use.
    [[nodiscard]] const std::shared_ptr<const shared_detail::plan_data<N>>& data() const { return data_; }

private:
    index_plan() = default;

    std::shared_ptr<const shared_detail::plan_data<N>> data_;
};

template <operand I, class... Rest>
index_plan(I&&, Rest...) -> index_plan<static_cast<std::size_t>(std::max<std::ptrdiff_t>(detail::rank_of<I>, 0))>;

}  // namespace gf
