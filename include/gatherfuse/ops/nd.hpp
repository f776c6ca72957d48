#pragma once

// Indexing with several indices at once, as NumPy's `x[i0, i1]`: one index into the merged leading dimensions.

#include "gatherfuse/ops/arguments.hpp"
#include "gatherfuse/ops/evaluation.hpp"

namespace gf::inline GATHERFUSE_BUILD {
namespace detail {

template <class... Indices>
struct index_list {
    hana::basic_tuple<Indices...> indices;
};

struct append_key {
    int64_t operator()(int64_t flat, int64_t key, int64_t size) const {
        return (flat | key) < 0 ? dropped : flat * size + key;
    }
};

template <size_t Dim, class Bounds, size_t N, class Flat, class... Rest>
auto append_keys(const char* name, const Bounds& bounds, const extents<N>& shape, const Flat& flat,
                 const Rest&... rest) {
    if constexpr (sizeof...(Rest) == 0) {
        return flat;
    } else {
        return [&](const auto& next, const auto&... later) {
            const auto keys = make_keys(name, Dim, shape[Dim], bounds, next);
            return append_keys<Dim + 1>(name, bounds, shape,
                                        make_map(name, append_key{}, flat, keys, make_fill(shape[Dim])), later...);
        }(rest...);
    }
}

/// `shape` with its first `K` dimensions merged.
template <size_t K, size_t N>
extents<N - K + 1> merged_shape(const extents<N>& shape) {
    int64_t leading = 1;
    for (size_t d = 0; d < K; ++d) leading *= shape[d];
    return splice<K>(shape, 0, extents<1>{leading});
}

/// The merged index is in range or `dropped` already.
template <bool Drops, class Bounds>
auto merged_addressing(const char* name, const Bounds& bounds) {
    if constexpr (is_fill<Bounds>)
        return address<by_slice>(name, axis<0>{}, bounds);
    else
        return address<by_slice>(name, axis<0>{}, std::conditional_t < Drops || Bounds::drops, skip_bounds,
                                 unchecked_bounds > {});
}

template <class Bounds>
struct gather_nd_recipe {
    static constexpr bool reshapes = true;
    Bounds bounds;

    template <class Input, class... Indices>
    auto operator()(node_id /*id*/, const Input& input, const Indices&... indices) const {
        return make_gather(merged_addressing<(is_plan<Indices> || ...)>("gather_nd", bounds),
                           make_reshape(input, merged_shape<sizeof...(Indices)>(input.shape)),
                           append_keys<0>("gather_nd", bounds, input.shape, make_fill(int64_t{0}), indices...));
    }
};

template <class Bounds, class Reduction>
struct scatter_nd_recipe {
    static constexpr bool reshapes = true;
    Bounds bounds;
    Reduction reduction;
    scatter_flags flags;

    template <class Self, class Source, class... Indices>
    auto operator()(node_id id, const Self& self, const Source& source, const Indices&... indices) const {
        return make_reshape(
            make_scatter(merged_addressing<(is_plan<Indices> || ...)>("scatter_nd", bounds), reduction,
                         make_reshape(self, merged_shape<sizeof...(Indices)>(self.shape)),
                         append_keys<0>("scatter_nd", bounds, self.shape, make_fill(int64_t{0}), indices...), source,
                         flags, id),
            self.shape);
    }
};

}  // namespace detail

/// The indices of `gather_nd` or `scatter_nd`, one for each leading dimension. They broadcast together.
template <class... I>
    requires(sizeof...(I) > 0) && ((index_argument<I> || detail::integer<std::remove_cvref_t<I>>) && ...)
[[nodiscard]] auto at(I&&... indices) {
    static_assert((detail::integer<detail::element_t<I>> && ...),
                  "gatherfuse: an index must hold integers, not bool or floating values; use gf::cast<std::int64_t>");
    return detail::index_list<detail::tree_t<I>...>{
        detail::hana::basic_tuple<detail::tree_t<I>...>(detail::tree_of(std::forward<I>(indices))...)};
}

/// NumPy's `input[i0, i1, ...]`: the indices' common shape, then `input`'s remaining dimensions.
/// @throws shape_error if the indices do not broadcast.
template <operand X, class... Indices, bounds_policy Bounds = detail::checked_bounds>
[[nodiscard]] auto gather_nd(X&& input, const detail::index_list<Indices...>& where, Bounds bounds = {}) {
    if constexpr (sizeof...(Indices) > detail::tree_t<X>::rank) {
        static_assert(detail::rank_of<X> < 0,
                      "gatherfuse: gather_nd was given more indices than the input has dimensions; drop some");
        return detail::wrap_tree(detail::rejected());
    } else {
        return detail::hana::unpack(where.indices, [&](const Indices&... indices) {
            return detail::wrap_tree(detail::make_composite(detail::gather_nd_recipe<Bounds>{bounds},
                                                            detail::tree_of(std::forward<X>(input)), indices...));
        });
    }
}

/// NumPy's `self[i0, i1, ...] = src`, lazily. The last duplicate wins, unless a reduction is given.
/// @throws shape_error unless `src` is a scalar or has the shape that `gather_nd` would give.
template <operand S, class... Indices, source_argument V, scatter_option... Options>
[[nodiscard]] auto scatter_nd(S&& self, const detail::index_list<Indices...>& where, V&& src, Options... options) {
    constexpr std::size_t rank = detail::tree_t<S>::rank;
    constexpr std::size_t source_rank = detail::tree_t<V>::rank;
    if constexpr (sizeof...(Indices) > rank ||
                  (source_rank != 0 && source_rank + sizeof...(Indices) != rank + std::max({Indices::rank...}))) {
        static_assert(!detail::static_ranks<S, V>,
                      "gatherfuse: scatter_nd needs at most one index for each dimension of self, and src of the rank "
                      "that gather_nd would give");
        return detail::wrap_tree(detail::rejected());
    } else {
        static_assert(detail::kind_of<detail::element_t<V>> <= detail::kind_of<detail::element_t<S>>,
                      "gatherfuse: src is of a higher kind than self (bool, integer, floating, complex); convert it "
                      "with gf::cast");
        auto bounds = detail::without_filler(detail::bounds_of(options...));
        auto reduction = detail::reduction_of(detail::overwrite{}, options...);
        const detail::scatter_nd_recipe<decltype(bounds), decltype(reduction)> recipe{
            bounds, reduction, {detail::excludes_self<Options...>}};
        return detail::hana::unpack(where.indices, [&](const Indices&... indices) {
            return detail::wrap_tree(detail::make_composite(
                recipe, detail::tree_of(std::forward<S>(self)),
                detail::source_as<detail::element_t<S>>("scatter_nd", std::forward<V>(src)), indices...));
        });
    }
}

/// `scatter_nd` in place.
template <operand S, class... Indices, source_argument V, scatter_option... Options>
S scatter_nd_(S&& self, const detail::index_list<Indices...>& where, V&& src, Options... options) {
    detail::write("scatter_nd", self, gf::scatter_nd(self, where, src, options...).tree());
    return std::forward<S>(self);
}

}  // namespace gf::inline GATHERFUSE_BUILD
