#pragma once

// Indexing with several indices at once, as NumPy's `x[i0, i1]`: one index into the merged dimensions.

#include "gatherfuse/ops/arguments.hpp"
#include "gatherfuse/ops/evaluation.hpp"

namespace gf::inline GATHERFUSE_BUILD {
namespace detail {

template <class... Indices>
struct index_list {
    sequence<Indices...> indices;
};

/// Goes on from a position among some dimensions to that among one more, of this `size`.
template <bool Drops>
struct append_key {
    /// A key that is linear is never dropped.
    static constexpr int linear_operands = 2;
    int64_t size;
    /// That of all those dimensions together, which no position reaches.
    int64_t merged_size;

    int64_t operator()(int64_t flat, int64_t key) const {
        return Drops && (flat | key) < 0 ? dropped : flat * size + key;
    }
    template <simd_element T>
    [[nodiscard]] GATHERFUSE_INLINE batch<T> simd(const batch<T>& flat, const batch<T>& key) const {
        using keys = vector_t<T, batch<T>::size>;
        static_assert(dropped == -1);
        const batch<T> sum = key + (merged_size <= INT32_MAX ? short_products(flat, batch<T>(size))
                                                             : wrapping_products(flat, batch<T>(size)));
        if constexpr (!Drops) return sum;
        return decltype(flat.data)(keys(sum.data) | ((keys(flat.data) | keys(key.data)) < 0));
    }
};

/// The row-major position, among the dimensions from `dim` on, that these indices name.
template <class Bounds, size_t N, class First, class... Rest>
auto merged_keys(const char* name, const Bounds& bounds, const extents<N>& shape, size_t dim, const First& first,
                 const Rest&... rest) {
    constexpr bool drops = (Bounds::drops || is_plan<First>) || (is_plan<Rest> || ...);
    int64_t merged_size = shape[dim];
    const auto append = [&](const auto& self, const auto& flat, size_t d, const auto& next, const auto&... later) {
        merged_size *= shape[d];
        auto longer =
            make_map(name, append_key<drops>{shape[d], merged_size}, flat, make_keys(name, d, shape[d], bounds, next));
        if constexpr (sizeof...(later) == 0)
            return longer;
        else
            return self(self, longer, d + 1, later...);
    };
    const auto keys = make_keys(name, dim, shape[dim], bounds, first);
    if constexpr (sizeof...(Rest) == 0)
        return keys;
    else
        return append(append, keys, dim + 1, rest...);
}

/// `shape` with `K` dimensions merged, from `dim` on.
template <size_t K, size_t N>
extents<N - K + 1> merged_shape(const extents<N>& shape, size_t dim) {
    int64_t merged = 1;
    for (size_t d = 0; d < K; ++d) merged *= shape[dim + d];
    return splice<K>(shape, dim, extents<1>{merged});
}

/// The first of `K` dimensions of `N`.
template <size_t K, size_t N, class Dim>
auto first_indexed(const char* name, Dim dim) {
    const auto along = make_axis<N>(name, dim);
    if constexpr (static_dimension<Dim>) {
        static_assert(
            along.first + K <= N,
            "gatherfuse: there are more indices than dimensions from this one on; drop some, or start earlier");
        return axis<std::min(along.first, N - K)>{};
    } else {
        if (along() + K > N)
            fail(name, K, " indices from dimension ", along(), " on need rank ", along() + K,
                 ", but the tensor has rank ", N);
        return axis<0, N - K>{along()};
    }
}

/// The merged index is in range or `dropped` already.
template <bool Drops, class Axis, class Bounds>
auto merged_addressing(const char* name, Axis along, const Bounds& bounds) {
    if constexpr (is_fill<Bounds>)
        return address<by_slice>(name, along, bounds);
    else
        return address<by_slice>(name, along, std::conditional_t < Drops || Bounds::drops, skip_bounds,
                                 unchecked_bounds > {});
}

template <class Axis, class Bounds>
struct gather_nd_recipe {
    static constexpr bool reshapes = true;
    Axis along;
    Bounds bounds;

    template <class Input, class... Indices>
    auto operator()(node_id /*id*/, const Input& input, const Indices&... indices) const {
        return make_gather(merged_addressing<(is_plan<Indices> || ...)>("gather_nd", along, bounds),
                           make_reshape(input, merged_shape<sizeof...(Indices)>(input.shape, along())),
                           merged_keys("gather_nd", bounds, input.shape, along(), indices...));
    }
};

template <class Axis, class Bounds, class Reduction>
struct scatter_nd_recipe {
    static constexpr bool reshapes = true;
    Axis along;
    Bounds bounds;
    Reduction reduction;
    scatter_flags flags;

    template <class Self, class Source, class... Indices>
    auto operator()(node_id id, const Self& self, const Source& source, const Indices&... indices) const {
        return make_reshape(
            make_scatter(merged_addressing<(is_plan<Indices> || ...)>("scatter_nd", along, bounds), reduction,
                         make_reshape(self, merged_shape<sizeof...(Indices)>(self.shape, along())),
                         merged_keys("scatter_nd", bounds, self.shape, along(), indices...), source, flags, id),
            self.shape);
    }
};

}  // namespace detail

/// The indices of `gather_nd` or `scatter_nd`, one for each dimension that they replace. They broadcast together.
template <class... I>
    requires(sizeof...(I) > 0) && ((detail::index_like<I> || detail::integer<std::remove_cvref_t<I>>) && ...)
[[nodiscard]] auto at(I&&... indices) {
    (detail::require_index<I>(), ...);
    return detail::index_list<detail::tree_t<I>...>{{{detail::tree_of(std::forward<I>(indices))}...}};
}

/// NumPy's `input[:, i0, i1]`: the indices' common shape replaces as many dimensions, from `dim` on. With no `dim`, it
/// replaces the first.
/// @throws shape_error if the indices do not broadcast.
template <detail::argument X, dimension Dim, class... Indices, bounds_policy Bounds = detail::checked_bounds>
[[nodiscard]] auto gather_nd(X&& input, Dim dim, const detail::index_list<Indices...>& where, Bounds bounds = {}) {
    if constexpr (sizeof...(Indices) > detail::tree_t<X>::rank) {
        static_assert(detail::is_rejected<detail::tree_t<X>>,
                      "gatherfuse: gather_nd was given more indices than the input has dimensions; drop some");
        return detail::wrap_tree(detail::rejected());
    } else if constexpr (!((detail::integer<detail::value_t<Indices>> && !detail::is_rejected<Indices>) && ...)) {
        return detail::wrap_tree(detail::rejected());
    } else {
        auto along = detail::first_indexed<sizeof...(Indices), rank_v<X>>("gather_nd", dim);
        return detail::hana::unpack(where.indices, [&](const Indices&... indices) {
            return detail::wrap_tree(
                detail::make_composite(detail::gather_nd_recipe<decltype(along), Bounds>{along, bounds},
                                       detail::tree_of(std::forward<X>(input)), indices...));
        });
    }
}
template <int Dim = 0, detail::argument X, class... Indices, bounds_policy Bounds = detail::checked_bounds>
[[nodiscard]] auto gather_nd(X&& input, const detail::index_list<Indices...>& where, Bounds bounds = {}) {
    return gf::gather_nd(std::forward<X>(input), detail::dim_c<Dim>, where, bounds);
}

/// NumPy's `self[:, i0, i1] = src`, lazily. The last duplicate wins, unless a reduction is given.
/// @throws shape_error unless `src` is a scalar or has the shape that `gather_nd` would give.
template <detail::argument S, dimension Dim, class... Indices, detail::source_like V, scatter_option... Options>
[[nodiscard]] auto scatter_nd(S&& self, Dim dim, const detail::index_list<Indices...>& where, V&& src,
                              Options... options) {
    constexpr std::size_t rank = detail::tree_t<S>::rank;
    constexpr std::size_t source_rank = detail::tree_t<V>::rank;
    auto reduction = detail::reduction_of(detail::overwrite{}, options...);
    if constexpr (sizeof...(Indices) > rank ||
                  (source_rank != 0 && source_rank + sizeof...(Indices) != rank + std::max({Indices::rank...}))) {
        static_assert(!detail::static_ranks<S, V>,
                      "gatherfuse: scatter_nd needs at most one index for each dimension of self, and src of the rank "
                      "that gather_nd would give");
        return detail::wrap_tree(detail::rejected());
    } else if constexpr (!detail::converts_up<V, S>() || !detail::combines<decltype(reduction), S>() ||
                         !(detail::integer<detail::value_t<Indices>> && ...)) {
        return detail::wrap_tree(detail::rejected());
    } else {
        auto along = detail::first_indexed<sizeof...(Indices), rank>("scatter_nd", dim);
        auto bounds = detail::without_filler(detail::bounds_of(options...));
        const detail::scatter_nd_recipe<decltype(along), decltype(bounds), decltype(reduction)> recipe{
            along, bounds, reduction, {detail::excludes_self<Options...>}};
        return detail::hana::unpack(where.indices, [&](const Indices&... indices) {
            return detail::wrap_tree(detail::make_composite(
                recipe, detail::tree_of(std::forward<S>(self)),
                detail::source_as<detail::element_t<S>>("scatter_nd", std::forward<V>(src)), indices...));
        });
    }
}
template <int Dim = 0, detail::argument S, class... Indices, detail::source_like V, scatter_option... Options>
[[nodiscard]] auto scatter_nd(S&& self, const detail::index_list<Indices...>& where, V&& src, Options... options) {
    return gf::scatter_nd(std::forward<S>(self), detail::dim_c<Dim>, where, std::forward<V>(src), options...);
}

/// `scatter_nd` in place.
template <detail::argument S, dimension Dim, class... Indices, detail::source_like V, scatter_option... Options>
S scatter_nd_(S&& self, Dim dim, const detail::index_list<Indices...>& where, V&& src, Options... options) {
    detail::write("scatter_nd", self, gf::scatter_nd(self, dim, where, src, options...).tree());
    return std::forward<S>(self);
}
template <int Dim = 0, detail::argument S, class... Indices, detail::source_like V, scatter_option... Options>
S scatter_nd_(S&& self, const detail::index_list<Indices...>& where, V&& src, Options... options) {
    return gf::scatter_nd_(std::forward<S>(self), detail::dim_c<Dim>, where, std::forward<V>(src), options...);
}

}  // namespace gf::inline GATHERFUSE_BUILD
