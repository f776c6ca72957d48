#pragma once

// Functions over groups: `index` gives the group, from 0 to `groups` - 1, of each position along `dim`, in any order.

#include <limits>

#include "gatherfuse/ops/arguments.hpp"
#include "gatherfuse/plan/searched_groups.hpp"
#include "gatherfuse/rewrite/segment_searches.hpp"

namespace gf::inline GATHERFUSE_BUILD {
namespace detail {

/// The shape of `source` with one slice for each group.
template <size_t N>
[[GATHERFUSE_LEAN]] extents<N> shape_of_groups(const char* name, extents<N> source, size_t dim, extents<1> index,
                                               int64_t groups) {
    if (index[0] != source[dim])
        fail(name, "index ", index, " must have one entry for each of the ", source[dim], " positions along dimension ",
             dim, " of src ", source);
    source[dim] = groups;
    return checked_shape(name, source);
}

/// The scatter and the gather that every segment function is made of.
template <class Addressing>
struct segments {
    Addressing how;
    int64_t groups;

    template <class Reduction, class T, class Source, class Index>
    [[nodiscard]] auto reduce(node_id id, Reduction reduction, T start, const Source& source, const Index& index,
                              scatter_flags flags = {}) const {
        return make_scatter(how, reduction,
                            make_fill(start, shape_of_groups(how.name, source.shape, how.axis(), index.shape, groups)),
                            index, converted<T>(source), flags, id);
    }

    /// The first extremes of rows, through a plan.
    template <class Reducer, class Source, is_plan Index>
    [[nodiscard]] auto search(node_id id, const Source& source, const Index& index) const {
        static_cast<void>(shape_of_groups(how.name, source.shape, how.axis(), index.shape, groups));
        require_plan_size(how.name, index, how.named_dim, groups);
        return make_term(searched_groups_op<Reducer, Source::rank>{{{}, id}, &*index.op.plan, how.axis()},
                         make_marker<constant_mark>(converted<typename Reducer::input>(source)));
    }

    /// Each position's group's value, or `otherwise` for a dropped position.
    template <class Totals, class Index>
    [[nodiscard]] auto spread(const Totals& totals, const Index& index, value_t<Totals> otherwise) const {
        return make_gather(how.with(yield(how.bounds, otherwise)), totals, index);
    }
};

template <class Reduction, class Empty>
struct segment_reduce_recipe {
    using reduction_type = Reduction;
    Reduction reduction;
    Empty empty;

    template <class Groups, class Source, class Index>
    [[GATHERFUSE_COLD]] auto operator()(const Groups& groups, node_id id, const Source& source,
                                        const Index& index) const {
        constexpr bool sums = std::same_as<Reduction, sum_reduction>;
        using T =
            std::conditional_t<(sums || std::same_as<Reduction, prod_reduction>) && std::integral<value_t<Source>>,
                               summed_t<value_t<Source>>, value_t<Source>>;
        const T start = empty.template filler<T>();
        bool starts_from_zero = false;
        if constexpr (sums) starts_from_zero = !convert<bool>(start);
        return groups.reduce(id, reduction, start, source, index, {!starts_from_zero});
    }
};

enum class softmax_part : std::uint8_t { probability, logarithm, normaliser };

/// One that `Keeps` its exponentials stores them, and any other computes them twice.
template <softmax_part Part, bool Keeps = false>
struct segment_softmax_recipe {
    using reduction_type = sum_reduction;

    [[nodiscard]] static auto as_result()
        requires(Part == softmax_part::probability)
    {
        return segment_softmax_recipe<Part, true>{};
    }

    template <class Groups, class Source, class Index>
    [[GATHERFUSE_COLD]] auto operator()(const Groups& groups, node_id id, const Source& operand,
                                        const Index& index) const {
        const auto& source = make_named(operand, id + 2);
        using T = floating_t<value_t<Source>>;
        using limits = std::numeric_limits<T>;
        const char* name = groups.how.name;
        // Starting from a finite value spares a group of all -inf the NaN of -inf - -inf.
        const auto top = make_marker<constant_mark>(groups.reduce(id, reduce::amax, limits::lowest(), source, index));
        const auto shift_by = [&](const auto& shift) {
            return make_typed_map<fn::minus, T>(name, source, groups.spread(shift, index, limits::infinity()));
        };
        const auto powers_of = [&](const auto& shifted) {
            if constexpr (Keeps)
                return make_named(make_typed_map<fn::exp, T>(name, shifted), id + 3);
            else
                return make_typed_map<fn::exp, T>(name, shifted);
        };
        const auto total_of = [&](const auto& shifted, T start) {
            return groups.reduce(id + 1, reduce::sum, start, powers_of(shifted), index);
        };
        if constexpr (Part == softmax_part::normaliser) {
            const auto finite_top = make_typed_map<fn::minimum, T>(name, top, make_fill(limits::max()));
            return make_typed_map<fn::plus, T>(name, finite_top,
                                               make_typed_map<fn::log, T>(name, total_of(shift_by(finite_top), T{})));
        } else {
            // Any other group's total is at least 1, which absorbs this; one of all -inf gets 0 / tiny and not 0 / 0.
            const auto total = total_of(shift_by(top), limits::epsilon() * limits::epsilon());
            if constexpr (Part == softmax_part::probability)
                return make_typed_map<fn::divides, T>(name, powers_of(shift_by(top)), groups.spread(total, index, 1));
            else
                return make_typed_map<fn::minus, T>(name, shift_by(top),
                                                    groups.spread(make_typed_map<fn::log, T>(name, total), index, 0));
        }
    }
};

template <class Groups, class Recipe>
struct segment_recipe {
    Groups groups;
    Recipe recipe;

    template <class Source, class Index>
    [[GATHERFUSE_COLD]] auto operator()(node_id id, const Source& source, const Index& index) const {
        return recipe(groups, id, source, index);
    }

    [[nodiscard]] auto as_result() const
        requires requires { Recipe::as_result(); }
    {
        return segment_recipe<Groups, decltype(Recipe::as_result())>{groups, {}};
    }
};

template <class Recipe, class V, class Dim, class I, class Count, class Bounds>
GATHERFUSE_ENTRANCE auto over_segments(const char* name, Recipe recipe, V&& source, Dim dim, I&& index, Count count,
                                       const Bounds& bounds) {
    if constexpr (!usable<I, V>) {
        return refuse<I, V>();
    } else if constexpr (rank_v<I> != 1 || rank_v<V> == 0) {
        static_assert(never<I>,
                      "gatherfuse: segment functions need an index of rank 1 and a src of rank 1 or more; reshape "
                      "them, or use index_reduce");
        return refuse<I>();
    } else if constexpr (!combines<typename Recipe::reduction_type, V>()) {
        return refuse<I>();
    } else {
        auto how = address<by_slice>(name, make_axis<rank_v<V>>(name, dim), without_filler(bounds));
        const segments<decltype(how)> groups{how, to_extent(name, count)};
        return wrap_made([&] {
            return make_composite(segment_recipe<segments<decltype(how)>, Recipe>{groups, recipe},
                                  tree_of(std::forward<V>(source)), tree_of(std::forward<I>(index)));
        });
    }
}

}  // namespace detail

/// Reduces each group. An empty one gives 0, or `v` if `gf::fill(v)` is among the options.
/// @throws shape_error if `index` is not as long as dimension `dim`.
template <detail::argument V, dimension Dim, detail::index_like I, std::integral Count, scatter_option... Options>
[[nodiscard]] auto segment_reduce(V&& src, Dim dim, I&& index, Count groups, Options... options) {
    static_assert((detail::reduction_option<Options> || ...),
                  "gatherfuse: this function needs a reduction; pass one such as gf::reduce::sum");
    auto reduction = detail::reduction_of(reduce::sum, options...);
    auto empty = detail::find_option<detail::is_fill<Options>...>(skip, options...);
    return detail::over_segments(
        "segment_reduce", detail::segment_reduce_recipe<decltype(reduction), decltype(empty)>{reduction, empty},
        std::forward<V>(src), dim, std::forward<I>(index), groups,
        detail::find_option<(bounds_policy<Options> && !detail::is_fill<Options>)...>(checked, options...));
}
template <int Dim, detail::argument V, detail::index_like I, std::integral Count, scatter_option... Options>
[[nodiscard]] auto segment_reduce(V&& src, I&& index, Count groups, Options... options) {
    return gf::segment_reduce(std::forward<V>(src), detail::dim_c<Dim>, std::forward<I>(index), groups, options...);
}

#define GATHERFUSE_SEGMENT(name, ...)                                                                                 \
    template <detail::argument V, dimension Dim, detail::index_like I, std::integral Count,                           \
              bounds_policy Bounds = detail::checked_bounds>                                                          \
    [[nodiscard]] auto name(V&& src, Dim dim, I&& index, Count groups, Bounds bounds = {}) {                          \
        return detail::over_segments(#name, __VA_ARGS__{}, std::forward<V>(src), dim, std::forward<I>(index), groups, \
                                     bounds);                                                                         \
    }                                                                                                                 \
    template <int Dim, detail::argument V, detail::index_like I, std::integral Count,                                 \
              bounds_policy Bounds = detail::checked_bounds>                                                          \
    [[nodiscard]] auto name(V&& src, I&& index, Count groups, Bounds bounds = {}) {                                   \
        return gf::name(std::forward<V>(src), detail::dim_c<Dim>, std::forward<I>(index), groups, bounds);            \
    }
/// The softmax within each group, in `src`'s shape. A group of all -inf, and a dropped position, get 0.
GATHERFUSE_SEGMENT(segment_softmax, detail::segment_softmax_recipe<detail::softmax_part::probability>)
/// The logarithm of `segment_softmax`.
GATHERFUSE_SEGMENT(segment_log_softmax, detail::segment_softmax_recipe<detail::softmax_part::logarithm>)
/// `log(sum(exp(src)))` of each group, without overflow; -inf for an empty one.
GATHERFUSE_SEGMENT(segment_logsumexp, detail::segment_softmax_recipe<detail::softmax_part::normaliser>)
/// The position along `dim` of each group's first extreme or NaN; -1 for an empty one.
GATHERFUSE_SEGMENT(segment_argmax, detail::segment_arg_recipe<detail::argmax_reducer>)
GATHERFUSE_SEGMENT(segment_argmin, detail::segment_arg_recipe<detail::argmin_reducer>)
#undef GATHERFUSE_SEGMENT

}  // namespace gf::inline GATHERFUSE_BUILD
