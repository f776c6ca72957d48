#pragma once

// Functions whose results depend on a whole line. They run at once, and give row-major xtensors. Values that depend on
// an argument of `grad` are the exception: they are a lazy gather by the indices, which carries the gradient.

#include <algorithm>
#include <vector>

#include "gatherfuse/ops/gather.hpp"
#include "gatherfuse/runtime/lines.hpp"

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

/// `topk_result`, for values that carry a gradient.
template <class Values, size_t N>
struct lazy_topk_result {
    Values values;
    row_major_tensor<int64_t, N> indices;
};

/// The first `k` of each line, or all.
template <class E, class Dim, class Count>
auto first_in_order(const char* name, E&& e, Dim dim, std::optional<Count> k, sort_order direction) {
    const size_t along = make_axis<root_t<E>::rank>(name, dim)();
    const auto values = evaluate(root_of(e));
    const size_t length = values.shape()[along];
    if (k && (std::cmp_less(*k, 0) || std::cmp_greater(*k, length)))
        fail(name, "k = ", *k, " is out of range for dimension ", along, " of size ", length);
    auto sorted = sort_lines(values, along, k ? static_cast<int64_t>(*k) : static_cast<int64_t>(length), direction);
    if constexpr (varies<root_t<E>>) {
        auto picked = gf::gather(std::forward<E>(e), dim, decltype(sorted.indices)(sorted.indices));
        return lazy_topk_result<decltype(picked), root_t<E>::rank>{std::move(picked), std::move(sorted.indices)};
    } else {
        return sorted;
    }
}

}  // namespace detail

/// The positions that sort each line along `dim`. Stable; NaN is the largest value.
template <class E, class Dim>
    requires operand<E> && dimension<Dim>
[[nodiscard]] auto argsort(E&& e, Dim dim, sort_order direction = ascending) {
    const std::size_t along = detail::make_axis<detail::root_t<E>::rank>("argsort", dim)();
    const auto values = detail::evaluate(detail::root_of(e));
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
    return detail::first_in_order("topk", std::forward<E>(e), dim, std::optional(k), direction);
}
template <int Dim, operand E, std::integral Count>
[[nodiscard]] auto topk(E&& e, Count k, sort_order direction = descending) {
    return gf::topk(std::forward<E>(e), detail::dim_c<Dim>, k, direction);
}

/// Each line along `dim` in order, and the positions that its values came from. Stable; NaN is the largest value.
template <class E, class Dim>
    requires operand<E> && dimension<Dim>
[[nodiscard]] auto sort(E&& e, Dim dim, sort_order direction = ascending) {
    return detail::first_in_order("sort", std::forward<E>(e), dim, std::optional<int>(), direction);
}
template <int Dim, operand E>
[[nodiscard]] auto sort(E&& e, sort_order direction = ascending) {
    return gf::sort(std::forward<E>(e), detail::dim_c<Dim>, direction);
}

}  // namespace gf::inline GATHERFUSE_BUILD
