#pragma once

#include <memory>
#include <numeric>

#include "gatherfuse/ops/arguments.hpp"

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
    template <operand I, std::integral Count, bounds_policy Bounds = detail::checked_bounds>
    index_plan(I&& index, Count size, Bounds bounds = {}) {
        if constexpr (!detail::usable<I>) {
            detail::refuse<I>();
        } else {
            auto data = std::make_shared<detail::plan_data<N>>();
            data->size = detail::to_extent("index_plan", size);
            data->filler = bounds.template filler<std::complex<long double>>();
            detail::assign_checked("index_plan", data->keys,
                                   detail::make_keys("index_plan", 0, data->size, bounds, detail::tree_of(index)));
            adopt(std::move(data));
        }
    }

    // Copied even from an rvalue, so that no plan is ever left empty.
    index_plan(const index_plan&) = default;
    index_plan& operator=(const index_plan&) = default;
    ~index_plan() = default;

    /// From CSR offsets: group `g` holds the positions from `offsets(g)` up to `offsets(g + 1)`.
    /// @throws shape_error if they do not start at 0, or fall.
    template <operand Offsets>
        requires(N == 1)
    [[nodiscard]] static index_plan from_offsets(Offsets&& offsets) {
        static_assert(detail::integer<detail::element_t<Offsets>> && detail::rank_of<Offsets> == 1,
                      "gatherfuse: CSR offsets must be integers of rank 1");
        const auto edges = detail::evaluate(detail::tree_of(offsets));
        if (edges.size() == 0) detail::fail("from_offsets", "there are no offsets; the first must be 0");
        if (edges(0) != 0) detail::fail("from_offsets", "offsets start at ", detail::widen(edges(0)), ", not at 0");
        for (std::size_t g = 1; g < edges.size(); ++g)
            if (edges(g) < edges(g - 1))
                detail::fail("from_offsets", "offset ", detail::widen(edges(g)), " at [", g, "] is below the ",
                             detail::widen(edges(g - 1)), " before it");
        auto data = std::make_shared<detail::plan_data<N>>();
        data->size = static_cast<std::int64_t>(edges.size()) - 1;
        data->keys = allocate(detail::to_extent("from_offsets", edges(edges.size() - 1)));
        for (std::size_t g = 0; g + 1 < edges.size(); ++g)
            std::fill(data->keys.data() + edges(g), data->keys.data() + edges(g + 1), static_cast<std::int64_t>(g));
        index_plan plan;
        plan.adopt(std::move(data));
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
    [[nodiscard]] detail::term<detail::plan_op<N>> tree() const {
        return detail::make_term(detail::plan_op<N>{{}, data_});
    }

private:
    index_plan() = default;

    static xt::xtensor<std::int64_t, 1> allocate(std::int64_t count) {
        return detail::allocate_tensor<xt::xtensor<std::int64_t, 1>>(detail::extents<1>{count});
    }

    /// Groups `data`'s keys.
    void adopt(std::shared_ptr<detail::plan_data<N>> data) {
        data->shape = detail::shape_of<N>(data->keys);
        const std::int64_t* keys = data->keys.data();
        const std::int64_t entries = detail::size_of(data->shape);
        data->counts = allocate(data->size);
        data->offsets = allocate(data->size + 1);
        data->order = allocate(entries - std::count(keys, keys + entries, detail::dropped));
        const std::int64_t parts = detail::threads_for(entries / std::max(data->size, detail::task_work));
        const detail::buffer cursors(parts * data->size, sizeof(std::int64_t));
        const auto for_keys = [keys](detail::interval part, const auto& visit) {
            for (std::int64_t entry = part.begin; entry < part.end; ++entry) visit(entry, keys[entry]);
        };
        data->sorted = detail::group_entries(entries, data->size, parts, cursors.as<std::int64_t>(),
                                             data->offsets.data(), data->order.data(), for_keys)
                           .order == nullptr;
        if (data->sorted) std::iota(data->order.data(), data->order.data() + data->order.size(), std::int64_t{0});
        for (std::int64_t g = 0; g < data->size; ++g)
            data->counts.data()[g] = data->offsets.data()[g + 1] - data->offsets.data()[g];
        data_ = std::move(data);
    }

    std::shared_ptr<const detail::plan_data<N>> data_;
};

template <operand I, class... Rest>
index_plan(I&&, Rest...) -> index_plan<static_cast<std::size_t>(std::max<std::ptrdiff_t>(detail::rank_of<I>, 0))>;

}  // namespace gf
