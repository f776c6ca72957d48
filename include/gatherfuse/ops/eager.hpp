#pragma once

// Functions that cannot be lazy. They run at once and give row-major xtensors.

#include <algorithm>
#include <numeric>
#include <vector>

#include "gatherfuse/ops/elementwise.hpp"

namespace gf {

/// The result of `topk`.
template <class T, std::size_t N>
struct topk_result {
    xt::xtensor<T, N, xt::layout_type::row_major> values;
    xt::xtensor<std::int64_t, N, xt::layout_type::row_major> indices;
};

enum class sort_order : std::uint8_t { ascending, descending };
inline constexpr sort_order ascending = sort_order::ascending;
inline constexpr sort_order descending = sort_order::descending;

}  // namespace gf

namespace gf::inline GATHERFUSE_BUILD {
namespace detail {

/// A row-major tensor as `count` lines along one dimension.
struct lines {
    int64_t count = 1;
    int64_t length = 1;
    int64_t stride = 1;

    template <size_t N>
    lines(const extents<N>& shape, size_t dim) : length(shape[dim]), stride(row_major_strides(shape)[dim]) {
        count = length == 0 ? 0 : size_of(splice<1>(shape, dim, extents<0>{}));
    }

    /// Where a line starts, in a tensor whose lines have `extent` elements.
    [[nodiscard]] int64_t start(int64_t line, int64_t extent) const {
        return line / stride * stride * extent + line % stride;
    }

    /// Calls `visit` with intervals of lines, on several threads.
    template <class Visit>
    void in_parallel(const Visit& visit) const {
        const int64_t tasks = std::min(std::clamp<int64_t>(count * length / task_work, 1, max_tasks), count);
        parallel_for(tasks, [&](int64_t task, int /*worker*/) { visit(share_of(count, tasks, task)); });
    }
};

/// The first `kept` of each line in stable order, with NaN as the largest value.
template <class T, size_t N>
topk_result<T, N> sort_lines(const xt::xtensor<T, N, xt::layout_type::row_major>& source, size_t dim, int64_t kept,
                             sort_order direction) {
    extents<N> shape = shape_of<N>(source);
    const lines all(shape, dim);
    shape[dim] = kept;
    topk_result<T, N> result{allocate_tensor<decltype(result.values)>(shape),
                             allocate_tensor<decltype(result.indices)>(shape)};
    using entry = std::pair<T, int64_t>;
    const auto less = [](T a, T b) { return a < b || (std::isnan(b) && !std::isnan(a)); };
    const auto before = [&](const entry& a, const entry& b) {
        if (less(a.first, b.first)) return direction == ascending;
        return less(b.first, a.first) ? direction == descending : a.second < b.second;
    };
    all.in_parallel([&](interval part) {
        std::vector<entry> entries(static_cast<size_t>(all.length));
        const auto line_of = entries.begin();
        for (int64_t line = part.begin; line < part.end; ++line) {
            for (int64_t i = 0; i < all.length; ++i)
                line_of[i] = {source.data()[all.start(line, all.length) + i * all.stride], i};
            std::nth_element(line_of, line_of + kept, entries.end(), before);
            std::sort(line_of, line_of + kept, before);
            for (int64_t i = 0, at = all.start(line, kept); i < kept; ++i, at += all.stride)
                std::tie(result.values.data()[at], result.indices.data()[at]) = line_of[i];
        }
    });
    return result;
}

template <class Axis, class First, class... Rest>
auto concatenate(Axis along, const First& first, const Rest&... rest) {
    constexpr size_t N = First::rank;
    const size_t dim = along();
    extents<N> shape = first.shape;
    [[maybe_unused]] const auto extend = [&](const extents<N>& next) {
        if (!same(splice<1>(next, dim, extents<0>{}), splice<1>(shape, dim, extents<0>{})))
            fail("cat", "shapes ", first.shape, " and ", next, " differ outside dimension ", dim);
        if (__builtin_add_overflow(shape[dim], next[dim], &shape[dim]))
            fail("cat", "dimension ", dim, " would exceed 2^63 - 1");
    };
    (extend(rest.shape), ...);
    auto result =
        allocate_tensor<xt::xtensor<common_t<value_t<First>, value_t<Rest>...>, N, xt::layout_type::row_major>>(
            checked_shape("cat", shape));
    auto window = row_major(result.data(), shape);
    const auto append_part = [&](const auto& part) {
        window.shape = part.shape;
        with_bound(part,
                   [&](const auto& bound, workspace& space) { evaluate_into<order::rows>(window, bound, space); });
        window.data += part.shape[dim] * window.strides[dim];
    };
    (append_part(first), ..., append_part(rest));
    return result;
}

}  // namespace detail

/// The positions that sort each line along `dim`. Stable; NaN is the largest value.
template <class E, class Dim>
    requires operand<E> && dimension<Dim>
[[nodiscard]] auto argsort(E&& e, Dim dim, sort_order direction = ascending) {
    const std::size_t along = detail::make_axis<detail::tree_t<E>::rank>("argsort", dim)();
    const auto values = detail::evaluate(detail::tree_of(e));
    return detail::sort_lines(values, along, static_cast<std::int64_t>(values.shape()[along]), direction).indices;
}
template <int Dim, operand E>
[[nodiscard]] auto argsort(E&& e, sort_order direction = ascending) {
    return gf::argsort(e, detail::dim_c<Dim>, direction);
}

/// The `k` largest of each line along `dim`, largest first, and their positions; with `gf::ascending`, the smallest.
/// Stable; NaN is the largest value.
/// @throws shape_error unless `k` is from 0 to the extent of `dim`.
template <operand E, dimension Dim, std::integral Count>
[[nodiscard]] auto topk(E&& e, Dim dim, Count k, sort_order direction = descending) {
    const auto tree = detail::tree_of(e);
    const std::size_t along = detail::make_axis<detail::tree_t<E>::rank>("topk", dim)();
    if (std::cmp_less(k, 0) || std::cmp_greater(k, tree.shape[along]))
        detail::fail("topk", "k = ", k, " is out of range for dimension ", along, " of size ", tree.shape[along]);
    return detail::sort_lines(detail::evaluate(tree), along, static_cast<std::int64_t>(k), direction);
}
template <int Dim, operand E, std::integral Count>
[[nodiscard]] auto topk(E&& e, Count k, sort_order direction = descending) {
    return gf::topk(e, detail::dim_c<Dim>, k, direction);
}

/// Running sums along `dim`: `int64` for integers and `bool`. Floating ones are accumulated in `double`.
template <operand E, dimension Dim>
[[nodiscard]] auto cumsum(E&& e, Dim dim) {
    using reducer = detail::sum_reducer<detail::element_t<E>>;
    const std::size_t along = detail::make_axis<detail::tree_t<E>::rank>("cumsum", dim)();
    auto sums = detail::evaluate(detail::converted<typename reducer::value_type>(detail::tree_of(e)));
    const detail::lines all(detail::shape_of<detail::tree_t<E>::rank>(sums), along);
    all.in_parallel([&](detail::interval part) {
        for (std::int64_t line = part.begin; line < part.end; ++line) {
            auto total = reducer::start();
            for (std::int64_t i = 0, at = all.start(line, all.length); i < all.length; ++i, at += all.stride) {
                total = reducer::merge(total, reducer::lift(sums.data()[at], i));
                sums.data()[at] = reducer::finish(total, i);
            }
        }
    });
    return sums;
}
template <int Dim, operand E>
[[nodiscard]] auto cumsum(E&& e) {
    return gf::cumsum(e, detail::dim_c<Dim>);
}

/// Joins operands of equal rank along `dim`, which comes second as in every other function.
/// @throws shape_error if they differ in another dimension.
template <operand First, dimension Dim, operand... Rest>
[[nodiscard]] auto cat(First&& first, Dim dim, Rest&&... rest) {
    constexpr std::size_t rank = detail::tree_t<First>::rank;
    if constexpr (((detail::tree_t<Rest>::rank == rank) && ...)) {
        return detail::concatenate(detail::make_axis<rank>("cat", dim), detail::tree_of(first),
                                   detail::tree_of(rest)...);
    } else {
        static_assert(detail::never<First>, "gatherfuse: cat needs equal ranks; unsqueeze the lower ones");
        return detail::wrap_tree(detail::rejected());
    }
}
template <int Dim, operand First, operand... Rest>
[[nodiscard]] auto cat(First&& first, Rest&&... rest) {
    return gf::cat(first, detail::dim_c<Dim>, rest...);
}

/// The coordinates of the elements that are not 0, in row-major order: shape [count, rank].
template <class E>
    requires operand<E>
[[nodiscard]] xt::xtensor<std::int64_t, 2, xt::layout_type::row_major> nonzero(const E& e) {
    constexpr std::size_t rank = detail::tree_t<const E&>::rank;
    const auto mask = detail::evaluate(detail::converted<bool>(detail::tree_of(e)));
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
