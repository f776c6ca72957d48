#pragma once

// A fused loop can compare only in the lanes of what it compares. So `sum`, `mean`, `any` and `all` of such a mask
// count it in those lanes too.

#include "gatherfuse/plan/loop_reducer.hpp"
#include "gatherfuse/plan/steps.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

template <class Mask, class Lane>
inline constexpr bool compares_in = false;
template <class Relation, class Lane, class Positions, class... Children>
inline constexpr bool
    compares_in<apply_kernel<in_type<fn::comparison<Relation>, Lane>, bool, Positions, Children...>, Lane> = true;
template <class Function, class Positions, class... Children, class Lane>
    requires joins_masks<Function, Children...>
inline constexpr bool compares_in<apply_kernel<Function, bool, Positions, Children...>, Lane> =
    (compares_in<Children, Lane> || ...);

/// A mask over `V` counters that picks single elements would take strips all the same.
template <class Mask, size_t V, class Lane>
concept is_counted_in =
    compares_in<Mask, Lane> && !picks_along<Mask, V - 1, V> && has_fused_loops<conversion_kernel<Lane, Mask>>;

template <class Reducer, class Tree, bool Across>
    requires std::same_as<value_t<Tree>, bool> &&
             (std::derived_from<Reducer, count_reducer> || std::same_as<Reducer, any_reducer<bool>> ||
              std::same_as<Reducer, all_reducer<bool>>)
struct loop_reducer<Reducer, Tree, Across> {
    using mask = decltype(lower_loop<order::rows>(std::declval<const Tree&>()));
    static constexpr bool in_doubles = is_counted_in<mask, counters<Tree::rank>, double>;
    // Down columns, any flags are counted so. Bytes would overflow, and the counts themselves are twice as wide.
    static constexpr bool in_floats = is_counted_in<mask, counters<Tree::rank>, float> ||
                                      (Across && !in_doubles && std::derived_from<Reducer, count_reducer>);
    using type = std::conditional_t<in_floats, counted_in_lanes<Reducer, float>,
                                    std::conditional_t<in_doubles, counted_in_lanes<Reducer, double>, Reducer>>;
};

}  // namespace gf::inline GATHERFUSE_BUILD::detail
