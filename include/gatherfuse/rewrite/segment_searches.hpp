#pragma once

// `segment_argmax` and `segment_argmin`, written in terms of scatters, unless they search rows through a plan.

#include "gatherfuse/core/reducers.hpp"
#include "gatherfuse/expr/map.hpp"
#include "gatherfuse/expr/markers.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// A reducer's way of merging its states, as the reduction of a scatter.
template <class Reducer>
struct merge_states {
    using state = typename Reducer::state;
    template <std::same_as<state>>
    static constexpr state identity = Reducer::start();

    static state after_first(const state& earlier, const state& later) { return Reducer::merge_found(earlier, later); }
    state operator()(const state& earlier, const state& later) const { return Reducer::merge(earlier, later); }
};

/// For two values, or two batches.
struct equal_or_nan {
    GATHERFUSE_INLINE auto operator()(const auto& value, const auto& other) const {
        // NOLINTNEXTLINE(misc-redundant-expression): only a NaN differs from itself
        return (value == other) | (value != value);
    }
};

/// Gives -1 for the least position of a group that has none.
struct least_position {
    template <class Position>
    int64_t operator()(Position least) const {
        return static_cast<int64_t>(least == amin_reduction::identity<Position> ? -1 : least);
    }
};

template <template <class> class Reducer>
struct segment_arg_recipe {
    using reduction_type = amax_reduction;

    template <class T>
    struct with_position : pairing_function {
        auto operator()(T value, int64_t position) const { return Reducer<T>::lift(value, position); }
    };
    struct position_of {
        int64_t operator()(const auto& best) const { return best.position; }
    };

    template <class Groups, class Source, class Index>
    [[GATHERFUSE_COLD]] auto operator()(const Groups& groups, node_id id, const Source& source,
                                        const Index& index) const {
        using T = computed_t<value_t<Source>>;
        constexpr bool has_rows = decltype(groups.how.axis)::first + 1 < Source::rank;
        if constexpr (has_rows && is_plan<Index> && simd_element<T>)
            return groups.template search<Reducer<T>>(id, source, index);
        else if constexpr (has_rows)
            return in_rows<T>(groups, id, make_named(source, id + 2), index);
        else
            return in_elements<T>(groups, id, source, index);
    }

private:
    /// One scatter of each value with its position.
    template <class T, class Groups, class Source, class Index>
    static auto in_elements(const Groups& groups, node_id id, const Source& source, const Index& index) {
        const char* name = groups.how.name;
        const auto candidates =
            make_map(name, with_position<T>{}, converted<T>(source), make_coordinate(source.shape, groups.how.axis()));
        return make_map(name, position_of{},
                        groups.reduce(id, merge_states<Reducer<T>>{}, Reducer<T>::start(), candidates, index));
    }

    /// Such pairs have no batches. So rows take one scatter to find the extremes, and another for the least position
    /// that has each. The positions of floats are doubles, in whose lanes the values can be compared too.
    template <class T, class Groups, class Source, class Index>
    static auto in_rows(const Groups& groups, node_id id, const Source& source, const Index& index) {
        using extreme = typename Reducer<T>::extreme;
        using Position = std::conditional_t<std::floating_point<T>, double, int64_t>;
        using Compared = std::conditional_t<std::floating_point<T>, double_t<T>, summed_t<T>>;
        constexpr Position none = amin_reduction::identity<Position>;
        const char* name = groups.how.name;
        const auto best =
            make_marker<constant_mark>(groups.reduce(id, extreme{}, extreme::template identity<T>, source, index));
        extents<Source::rank> along = filled<Source::rank>(1);
        along[groups.how.axis()] = source.shape[groups.how.axis()];
        const auto found =
            make_typed_map<fn::comparison<equal_or_nan>, Compared>(name, source, groups.spread(best, index, T{}));
        const auto positions =
            make_map(name, fn::where<Position>{}, found, make_coordinate(along, groups.how.axis()), make_fill(none));
        return make_map(name, least_position{}, groups.reduce(id + 1, reduce::amin, none, positions, index));
    }
};

}  // namespace gf::inline GATHERFUSE_BUILD::detail
