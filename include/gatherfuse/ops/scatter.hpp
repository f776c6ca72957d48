#pragma once

// The functions that put. Each has a lazy form, which leaves `self` alone, and a form ending in `_`, which updates
// `self` at once and returns it. Options trail in any order.

#include "gatherfuse/ops/arguments.hpp"
#include "gatherfuse/ops/evaluation.hpp"

namespace gf::inline GATHERFUSE_BUILD {
namespace detail {

/// As a default: the caller must name a reduction.
struct reduction_required {};

/// Whether a fixed source has the shape that a fixed slice index picks from a fixed tensor.
template <class Dim, class Self, class Index, class Source>
constexpr bool fixed_slices_fit() {
    if constexpr (static_dimension<Dim> && in_range<Dim, Self::rank>() && Source::rank > 0) {
        constexpr size_t dim = decltype(make_axis<Self::rank>("", Dim{}))::first;
        return fixed_shapes_agree(splice<1>(fixed_shape<Self>, dim, fixed_shape<Index>), fixed_shape<Source>);
    }
    return true;
}

/// A scatter into a scatter stays one tree for longer than other nodes do, so that their sources can be seen to be
/// shared.
template <class S>
inline auto self_tree_of(S&& self) {
    if constexpr (node_of<root_t<S>, kind::scatter> && weight<root_t<S>> <= 2 * tuning::largest_fused_tree)
        return root_of(std::forward<S>(self));
    else
        return tree_of(std::forward<S>(self));
}

template <class Form, class Default, class S, class Dim, class I, class V, class... Options>
inline auto put(const char* name, S&& self, Dim dim, I&& index, V&& source, const Options&... options) {
    constexpr bool slices = std::same_as<Form, by_slice>;
    using Reduction = decltype(reduction_of(Default{}, options...));
    if constexpr (!usable<I, S, V>) {
        return refuse<I, S, V>();
    } else if constexpr (!slices && !(equal_ranks<S, I> && (single_value<V> || equal_ranks<I, V>))) {
        static_assert(never<S>,
                      "gatherfuse: scatter needs self, index and src of equal rank; unsqueeze and expand the index, or "
                      "use index_add or index_copy");
        return refuse<I>();
    } else if constexpr (slices && rank_of<V> != 0 && rank_v<V> + 1 != lifted_rank<S> + rank_v<I>) {
        static_assert(
            never<S>,
            "gatherfuse: src must have the rank that index_select would give: self's, less 1, plus the index's");
        return refuse<I>();
    } else if constexpr (!converts_up<V, S>() || !combines<Reduction, S>()) {
        return refuse<I>();
    } else if constexpr (std::same_as<Reduction, reduction_required>) {
        static_assert(never<S>, "gatherfuse: this function needs a reduction; pass one such as gf::reduce::sum");
        return refuse<I>();
    } else {
        if constexpr (slices)
            static_assert(
                fixed_slices_fit<Dim, tree_t<S>, tree_t<I>, tree_t<V>>(),
                "gatherfuse: the fixed src differs from the shape that the fixed index picks; make them equal");
        else
            static_assert(!in_range<Dim, lifted_rank<S>>() || (fixed_index_fits<Dim, tree_t<I>, tree_t<S>>() &&
                                                               fixed_index_fits<void, tree_t<I>, tree_t<V>>()),
                          "gatherfuse: the fixed index is larger than the fixed self or src; shrink the index");
        const auto lifted = []<class Tree>(Tree tree) {
            if constexpr (slices || (rank_v<I> == 0 && rank_v<V> == 0))
                return tree;
            else
                return at_least_rank_1(std::move(tree));
        };
        using form = std::conditional_t<rank_v<I> == 0 && rank_v<V> == 0, by_slice, Form>;
        auto values = [&] {
            if constexpr (single_value<V>)
                return source_as<element_t<S>>(name, source);
            else
                return lifted(source_as<element_t<S>>(name, std::forward<V>(source)));
        }();
        auto result = make_scatter(
            address<form>(name, make_axis<lifted_rank<S>>(name, dim), without_filler(bounds_of(options...))),
            reduction_of(Default{}, options...), at_least_rank_1(self_tree_of(std::forward<S>(self))),
            lifted(tree_of(std::forward<I>(index))), std::move(values),
            {excludes_self<Options...>, scalar<V> && std::same_as<Reduction, overwrite>});
        if constexpr (rank_v<S> == 0)
            return wrap_tree(make_reshape(std::move(result), extents<0>{}));
        else
            return wrap_tree(std::move(result));
    }
}

}  // namespace detail

// The four spellings of each: lazy and in place, with the dimension as an argument or as a template argument.
// NOLINTBEGIN(bugprone-macro-parentheses): the parameters are types and names.
#define GATHERFUSE_PUT(name, Form, Default, source_concept, option_concept)                                          \
    template <detail::argument S, dimension Dim, detail::index_like I, source_concept V, option_concept... Options>  \
    [[nodiscard]] auto name(S&& self, Dim dim, I&& index, V&& src, Options... options) {                             \
        return detail::put<detail::Form, detail::Default>(#name, std::forward<S>(self), dim, std::forward<I>(index), \
                                                          std::forward<V>(src), options...);                         \
    }                                                                                                                \
    template <int Dim, detail::argument S, detail::index_like I, source_concept V, option_concept... Options>        \
    [[nodiscard]] auto name(S&& self, I&& index, V&& src, Options... options) {                                      \
        return detail::put<detail::Form, detail::Default>(#name, std::forward<S>(self), detail::dim_c<Dim>,          \
                                                          std::forward<I>(index), std::forward<V>(src), options...); \
    }                                                                                                                \
    template <detail::argument S, dimension Dim, detail::index_like I, source_concept V, option_concept... Options>  \
    S name##_(S&& self, Dim dim, I&& index, V&& src, Options... options) {                                           \
        detail::write(#name, self,                                                                                   \
                      detail::put<detail::Form, detail::Default>(#name, self, dim, index, src, options...).tree());  \
        return std::forward<S>(self);                                                                                \
    }                                                                                                                \
    template <int Dim, detail::argument S, detail::index_like I, source_concept V, option_concept... Options>        \
    S name##_(S&& self, I&& index, V&& src, Options... options) {                                                    \
        detail::write(                                                                                               \
            #name, self,                                                                                             \
            detail::put<detail::Form, detail::Default>(#name, self, detail::dim_c<Dim>, index, src, options...)      \
                .tree());                                                                                            \
        return std::forward<S>(self);                                                                                \
    }
// NOLINTEND(bugprone-macro-parentheses)

/// `Tensor.scatter`: for `dim` = 1, `self(i, index(i, j)) = src(i, j)`. The last duplicate wins, unless a reduction is
/// given.
/// @throws shape_error if `index` is larger than `src`, or than `self` outside `dim`.
GATHERFUSE_PUT(scatter, by_element, overwrite, detail::source_like, scatter_option)
/// `scatter` with `reduce::sum`.
GATHERFUSE_PUT(scatter_add, by_element, sum_reduction, detail::source_like, bounds_policy)
/// `scatter` with a reduction, which must be given.
GATHERFUSE_PUT(scatter_reduce, by_element, reduction_required, detail::source_like, scatter_option)

/// Adds `src` to the slices that `index_select` would pick.
/// @throws shape_error unless `src` is a scalar or has the shape that `index_select` would give.
GATHERFUSE_PUT(index_add, by_slice, sum_reduction, detail::source_like, bounds_policy)
/// `index_add` with any reduction, which must be given.
GATHERFUSE_PUT(index_reduce, by_slice, reduction_required, detail::source_like, scatter_option)
/// Copies `src` into the slices that `index_select` would pick. The last duplicate wins.
GATHERFUSE_PUT(index_copy, by_slice, overwrite, detail::source_like, bounds_policy)
/// `index_copy` of one value.
GATHERFUSE_PUT(index_fill, by_slice, overwrite, detail::source_like, bounds_policy)
#undef GATHERFUSE_PUT

/// How often each of 0 to `size` - 1 occurs in `index`, as `int64`.
template <detail::index_like I, std::integral Count, bounds_policy Bounds = detail::checked_bounds>
[[nodiscard]] auto bincount(I&& index, Count size, Bounds bounds = {}) {
    const auto shape = detail::checked_shape("bincount", detail::extents<1>{detail::to_extent("bincount", size)});
    return detail::put<detail::by_slice, detail::sum_reduction>(
        "bincount", detail::wrap_tree(detail::make_fill(std::int64_t{0}, shape)), detail::dim_c<0>,
        std::forward<I>(index), 1, bounds);
}

}  // namespace gf::inline GATHERFUSE_BUILD
