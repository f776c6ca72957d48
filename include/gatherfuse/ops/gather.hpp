#pragma once

// The functions that pick. Each takes a bounds policy last, and throws `index_error` when it is evaluated.

#include "gatherfuse/ops/arguments.hpp"

namespace gf::inline GATHERFUSE_BUILD {
namespace detail {

template <class X>
inline node_id lookup_id() {
    return dependence_of<root_t<X>>.sparse_argument != 0 ? fresh_id() : 0;
}

template <class Addressing>
struct take_along_recipe {
    Addressing how;

    template <class Input, class Index>
    auto operator()(node_id /*id*/, const Input& input, const Index& index) const {
        const size_t dim = how.axis();
        extents<Input::rank> input_shape = input.shape;
        extents<Input::rank> index_shape = index.shape;
        input_shape[dim] = 1;
        if (!broadcast_into(index_shape, input_shape))
            fail(how.name, "input ", input.shape, " and index ", index.shape, " do not broadcast outside dimension ",
                 dim);
        input_shape = index_shape;
        input_shape[dim] = input.shape[dim];
        require_plan_size(how.name, index, dim, input.shape[dim]);
        if constexpr (is_plan<Index>)
            return make_gather(how.with(fill(filler_as<value_t<Input>>(index.op.plan->filler))),
                               make_expand(input, input_shape), make_expand(index, index_shape));
        else
            return make_gather(how, make_expand(input, input_shape), make_expand(index, index_shape));
    }
};

}  // namespace detail

/// `torch.gather`: for `dim` = 1, `out(i, j) = input(i, index(i, j))`.
/// @throws shape_error if `index` is larger than `input` outside `dim`.
template <detail::argument X, dimension Dim, detail::index_like I, bounds_policy Bounds = detail::checked_bounds>
[[nodiscard]] auto gather(X&& input, Dim dim, I&& index, Bounds bounds = {}) {
    if constexpr (!detail::usable<I, X>) {
        return detail::refuse<I, X>();
    } else if constexpr (!detail::equal_ranks<X, I>) {
        static_assert(detail::never<X>,
                      "gatherfuse: gather needs equal ranks; unsqueeze the index or use index_select");
        return detail::refuse<I>();
    } else {
        static_assert(!detail::in_range<Dim, detail::lifted_rank<X>>() ||
                          detail::fixed_index_fits<Dim, detail::tree_t<I>, detail::tree_t<X>>(),
                      "gatherfuse: the fixed index is larger than the fixed input outside the gathered dimension; "
                      "shrink the index");
        using form = std::conditional_t<rank_v<I> == 0, detail::by_slice, detail::by_element>;
        auto how = detail::address<form>("gather", detail::make_axis<detail::lifted_rank<X>>("gather", dim), bounds);
        return detail::wrap_made([&] {
            return detail::make_gather(how, detail::at_least_rank_1(detail::tree_of(std::forward<X>(input))),
                                       detail::tree_of(std::forward<I>(index)), detail::lookup_id<X>());
        });
    }
}
template <int Dim, detail::argument X, detail::index_like I, bounds_policy Bounds = detail::checked_bounds>
[[nodiscard]] auto gather(X&& input, I&& index, Bounds bounds = {}) {
    return gf::gather(std::forward<X>(input), detail::dim_c<Dim>, std::forward<I>(index), bounds);
}

/// `numpy.take` along `dim`: the index's dimensions, however many, replace that one.
template <detail::argument X, dimension Dim, detail::index_like I, bounds_policy Bounds = detail::checked_bounds>
[[nodiscard]] auto index_select(X&& input, Dim dim, I&& index, Bounds bounds = {}) {
    if constexpr (!detail::usable<I, X>) {
        return detail::refuse<I, X>();
    } else {
        auto how = detail::address<detail::by_slice>(
            "index_select", detail::make_axis<detail::lifted_rank<X>>("index_select", dim), bounds);
        return detail::wrap_made([&] {
            return detail::make_gather(how, detail::at_least_rank_1(detail::tree_of(std::forward<X>(input))),
                                       detail::tree_of(std::forward<I>(index)), detail::lookup_id<X>());
        });
    }
}
template <int Dim, detail::argument X, detail::index_like I, bounds_policy Bounds = detail::checked_bounds>
[[nodiscard]] auto index_select(X&& input, I&& index, Bounds bounds = {}) {
    return gf::index_select(std::forward<X>(input), detail::dim_c<Dim>, std::forward<I>(index), bounds);
}

/// The elements at row-major positions `index`, in the index's shape.
template <detail::argument X, detail::index_like I, bounds_policy Bounds = detail::checked_bounds>
[[nodiscard]] auto take(X&& input, I&& index, Bounds bounds = {}) {
    if constexpr (!detail::usable<I, X>)
        return detail::refuse<I, X>();
    else
        return detail::wrap_tree(
            detail::make_gather(detail::address<detail::by_slice>("take", detail::axis<0>{}, bounds),
                                detail::make_reshape(detail::tree_of(std::forward<X>(input)), detail::extents<1>{-1}),
                                detail::tree_of(std::forward<I>(index))));
}

/// `gather`, with `input` and `index` broadcast against each other outside `dim`.
/// @throws shape_error if they do not broadcast.
template <detail::argument X, dimension Dim, detail::index_like I, bounds_policy Bounds = detail::checked_bounds>
[[nodiscard]] auto take_along_dim(X&& input, Dim dim, I&& index, Bounds bounds = {}) {
    if constexpr (!detail::usable<I, X>) {
        return detail::refuse<I, X>();
    } else if constexpr (rank_v<X> != rank_v<I>) {
        static_assert(detail::never<X>, "gatherfuse: take_along_dim needs equal ranks; unsqueeze the index");
        return detail::refuse<I>();
    } else {
        auto how = detail::address<detail::by_element>("take_along_dim",
                                                       detail::make_axis<rank_v<X>>("take_along_dim", dim), bounds);
        return detail::wrap_tree(detail::make_composite(detail::take_along_recipe<decltype(how)>{how},
                                                        detail::tree_of(std::forward<X>(input)),
                                                        detail::tree_of(std::forward<I>(index))));
    }
}
template <int Dim, detail::argument X, detail::index_like I, bounds_policy Bounds = detail::checked_bounds>
[[nodiscard]] auto take_along_dim(X&& input, I&& index, Bounds bounds = {}) {
    return gf::take_along_dim(std::forward<X>(input), detail::dim_c<Dim>, std::forward<I>(index), bounds);
}

/// A new last dimension of extent `classes`, with 1 at each label and 0 elsewhere. A dropped label gives all 0.
template <scalar T = std::int64_t, detail::index_like I, std::integral Count,
          bounds_policy Bounds = detail::checked_bounds>
[[nodiscard]] auto one_hot(I&& labels, Count classes, Bounds bounds = {}) {
    if constexpr (!detail::usable<I>) {
        return detail::refuse<I>();
    } else {
        const std::int64_t size = detail::to_extent("one_hot", classes);
        auto keys = detail::make_keys("one_hot", rank_v<I>, size, bounds, detail::tree_of(std::forward<I>(labels)));
        return detail::wrap_tree(detail::make_map("one_hot", detail::fn::is_class<T>{},
                                                  detail::make_unsqueeze(detail::axis<rank_v<I>>{}, std::move(keys)),
                                                  detail::make_iota(detail::extents<1>{size})));
    }
}

}  // namespace gf::inline GATHERFUSE_BUILD
