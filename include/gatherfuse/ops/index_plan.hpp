#pragma once

#include <numeric>

#include "gatherfuse/ops/arguments.hpp"
#include "gatherfuse/ops/elementwise.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// Fills in the rest of a plan from its size and its keys.
inline void group_keys(plan_groups& plan, const int64_t* keys, int64_t entries) {
    allocate(plan.offsets, extents<1>{plan.size + 1});
    std::atomic<bool> sorted{true};
    in_shares(entries, [&](interval mine) {
        if (mine.size() > 0 &&
            (keys[mine.begin] < 0 || !std::is_sorted(keys + mine.begin, keys + std::min(entries, mine.end + 1))))
            sorted = false;
    });
    plan.sorted = sorted;
    plan.has_keys = true;
    if (plan.sorted) return offsets_of_sorted(keys, entries, plan.size, plan.offsets.data());
    group_entries(keys, entries, plan.size, plan.offsets.data(), [&](int64_t kept) { return plan.order.start(kept); });
}

/// @throws shape_error if `offsets` do not start at 0, or fall.
inline void require_offsets(const xt::xtensor<int64_t, 1>& offsets) {
    const int64_t* const first = offsets.data();
    if (offsets.size() == 0) fail("from_offsets", "there are no offsets; the first must be 0");
    if (*first != 0) fail("from_offsets", "offsets start at ", *first, ", not at 0");
    if (const int64_t* const fallen = std::is_sorted_until(first, first + offsets.size());
        fallen != first + offsets.size())
        fail("from_offsets", "offset ", *fallen, " at [", fallen - first, "] is below the ", fallen[-1], " before it");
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

    /// A plan of no groups and no entries, to be assigned later.
    index_plan()
        requires(N > 0)
    {
        data_->offsets = {0};
        data_->sorted = true;
    }

    /// For dimensions of extent `size`. Takes time linear in that and in the index's size.
    /// @throws index_error for an index that `bounds` does not accept.
    template <detail::argument I, std::integral Count, bounds_policy Bounds = detail::checked_bounds,
              class Build = detail::this_build>
    GATHERFUSE_ENTRANCE index_plan(I&& index, Count size, Bounds bounds = {}) {
        if constexpr (!detail::usable<I>) {
            detail::refuse<I>();
        } else {
            data_->size = detail::to_extent("index_plan", size);
            data_->filler = detail::filler_of(bounds);
            static_assert(rank_v<I> == N,
                          "gatherfuse: the plan has another rank than its index; write gf::index_plan without <N>");
            const auto keys = detail::refreshed_throughout(
                detail::make_keys("index_plan", 0, data_->size, bounds, detail::tree_of(index)));
            data_->shape = keys.shape;
            std::int64_t* const flat = data_->keys.start(detail::size_of(keys.shape));
            detail::view_op<std::int64_t, N> shaped{{}, detail::row_major(flat, keys.shape)};
            detail::assign_by_plan("index_plan", shaped, keys);
            detail::group_keys(*data_, flat, detail::size_of(keys.shape));
        }
    }

    // Copied even from an rvalue, so that no plan is ever left empty.
    index_plan(const index_plan&) = default;
    index_plan& operator=(const index_plan&) = default;
    ~index_plan() = default;

    /// From CSR offsets: group `g` holds the positions from `offsets(g)` up to `offsets(g + 1)`. It takes time and
    /// memory for each group, and none for each entry.
    /// @throws shape_error if they do not start at 0, or fall.
    template <detail::argument Offsets, class Build = detail::this_build>
        requires(N == 1)
    [[nodiscard]] GATHERFUSE_ENTRANCE static index_plan from_offsets(Offsets&& offsets) {
        static_assert(detail::rank_of<Offsets> < 0 ||
                          (detail::integer<detail::element_t<Offsets>> && detail::rank_of<Offsets> == 1),
                      "gatherfuse: CSR offsets must be integers of rank 1");
        auto data = shared_detail::share<detail::plan_data<N>>();
        detail::assign_tree("from_offsets", data->offsets, detail::cast_tree<std::int64_t>(detail::root_of(offsets)));
        detail::require_offsets(data->offsets);
        data->size = static_cast<std::int64_t>(data->offsets.size()) - 1;
        data->shape = {data->offsets(data->size)};
        if constexpr (std::same_as<detail::element_t<Offsets>, std::uint64_t>)
            if (data->shape[0] == std::numeric_limits<std::int64_t>::max())
                detail::fail("from_offsets", "the last offset is not below 2^63 - 1");
        data->sorted = true;
        return index_plan(std::move(data));
    }

    /// The extent that the plan was built for.
    [[nodiscard]] std::int64_t size() const { return data_->size; }
    /// The index's shape.
    [[nodiscard]] shape_type shape() const { return detail::to_sizes(data_->shape); }
    /// `size() + 1` values: group `g` is `order()` from `offsets()(g)` up to `offsets()(g + 1)`.
    [[nodiscard]] const xt::xtensor<std::int64_t, 1>& offsets() const { return data_->offsets; }
    /// The number of entries in each group.
    template <class Build = detail::this_build>
    [[nodiscard]] const xt::xtensor<std::int64_t, 1>& counts() const {
        return data_->counts.get(size(), [&](std::int64_t* lengths) {
            std::transform(offsets().data() + 1, offsets().data() + 1 + size(), offsets().data(), lengths,
                           std::minus<>());
        });
    }
    /// The row-major positions of the entries, by group and then by position. Dropped entries are left out.
    template <class Build = detail::this_build>
    [[nodiscard]] const xt::xtensor<std::int64_t, 1>& order() const {
        return detail::order_of_entries(*data_);
    }

    /// For gatherfuse's own use.
    [[nodiscard]] shared_detail::shared<const shared_detail::plan_data<N>> data() const {
        return {data_.pointer, data_.owner};
    }

private:
    explicit index_plan(shared_detail::shared<shared_detail::plan_data<N>> data) : data_(std::move(data)) {}

    shared_detail::shared<shared_detail::plan_data<N>> data_ = shared_detail::share<shared_detail::plan_data<N>>();
};

template <detail::argument I, class... Rest>
index_plan(I&&, Rest...) -> index_plan<static_cast<std::size_t>(std::max<std::ptrdiff_t>(detail::rank_of<I>, 0))>;

}  // namespace gf
