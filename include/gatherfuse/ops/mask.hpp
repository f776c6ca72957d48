#pragma once

// Functions whose result has as many elements as a mask keeps. They run at once, and give row-major xtensors. Values
// that depend on an argument of `grad` are the exception: they are a lazy gather, which carries the gradient.

#include "gatherfuse/ops/gather.hpp"
#include "gatherfuse/ops/shape.hpp"

namespace gf::inline GATHERFUSE_BUILD {
namespace detail {

/// `value_at(position)` for each position that a row-major mask keeps, in order.
template <class T, size_t N, class ValueAt>
xt::xtensor<T, 1> compacted(const row_major_tensor<bool, N>& mask, const ValueAt& value_at) {
    const bool* const kept = mask.data();
    const auto size = static_cast<int64_t>(mask.size());
    const int64_t tasks = std::clamp<int64_t>(size / tuning::task_work, 1, tuning::max_tasks);
    std::array<int64_t, tuning::max_tasks + 1> storage{};
    int64_t* const starts = storage.data();
    parallel_for(tasks, [&](int64_t task, int /*slot*/) {
        const interval part = share_of(size, tasks, task);
        starts[task + 1] = std::count(kept + part.begin, kept + part.end, true);
    });
    std::partial_sum(starts, starts + tasks + 1, starts);
    auto result = allocate_tensor<xt::xtensor<T, 1>>(extents<1>{starts[tasks]});
    parallel_for(tasks, [&](int64_t task, int /*slot*/) {
        // Every value is written, and only those that are kept move the place on: a branch would be mispredicted.
        T* place = result.data() + starts[task];
        const T* const end = result.data() + starts[task + 1];
        for (int64_t i = share_of(size, tasks, task).begin; place != end; place += kept[i++] ? 1 : 0)
            *place = value_at(i);
    });
    return result;
}

}  // namespace detail

/// The elements of `e` where `mask` is true, in row-major order. The two broadcast.
/// @throws shape_error if they do not.
template <operand E, operand Mask>
[[nodiscard]] auto masked_select(E&& e, const Mask& mask) {
    using namespace detail;
    static_assert(std::same_as<element_t<Mask>, bool>,
                  "gatherfuse: a mask must hold bool; compare it with something, as in mask != 0");
    constexpr size_t rank = std::max(root_t<E>::rank, root_t<const Mask&>::rank);
    extents<rank> shape = filled<rank>(1);
    broadcast_or_fail("masked_select", shape, refreshed_throughout(root_of(e)).shape);
    broadcast_or_fail("masked_select", shape, refreshed_throughout(root_of(mask)).shape);
    if constexpr (varies<root_t<E>>) {
        auto positions = compacted<int64_t>(evaluate(make_expand(root_of(mask), shape)), std::identity{});
        return gf::take(wrap_tree(make_expand(tree_of(std::forward<E>(e)), shape)), std::move(positions));
    } else {
        row_major_tensor<bool, rank> kept;
        row_major_tensor<element_t<E>, rank> values;
        assign_trees("masked_select", std::tie(kept, values), make_expand(tree_of(mask), shape),
                     make_expand(tree_of(e), shape));
        return compacted<element_t<E>>(kept, [all = values.data()](int64_t i) { return all[i]; });
    }
}

/// The coordinates of the elements that are not 0, in row-major order: shape [count, rank].
template <class E>
    requires operand<E>
[[nodiscard]] xt::xtensor<std::int64_t, 2, xt::layout_type::row_major> nonzero(const E& e) {
    constexpr std::size_t rank = detail::root_t<const E&>::rank;
    const auto mask = detail::evaluate(detail::converted<bool>(detail::root_of(e)));
    const auto shape = detail::shape_of<rank>(mask);
    auto result = detail::allocate_tensor<xt::xtensor<std::int64_t, 2, xt::layout_type::row_major>>(
        detail::extents<2>{std::count(mask.data(), mask.data() + mask.size(), true), rank});
    std::int64_t* next = result.data();
    for (std::int64_t i = 0; i < detail::size_of(shape); ++i)
        if (mask.data()[i])
            for (const std::int64_t coordinate : detail::unravel(i, shape)) *next++ = coordinate;
    return result;
}

}  // namespace gf::inline GATHERFUSE_BUILD
