#pragma once

#include "gatherfuse/expr/leaves.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// A leaf that has only a type and a shape. A recipe's shape is found over these, so that it is compiled once for all
/// operands of one type and rank, and copies none of them.
template <class T, size_t Rank>
struct stand_in_op : op_base<kind::generated, T, Rank> {};

template <class Node>
auto stand_in_for(const Node& node) {
    if constexpr (node_of<Node, kind::plan>)
        return borrowed_plan(node);
    else
        return term<stand_in_op<value_t<Node>, Node::rank>>{{}, {}, node.shape};
}

template <size_t Rank, class Recipe, class... StandIns>
GATHERFUSE_ENTRANCE extents<Rank> shape_of_recipe(const Recipe& recipe, const StandIns&... children) {
    return recipe(node_id{}, children...).shape;
}

/// A node that is defined as `recipe(id, children...)`. It is expanded at each evaluation, so the recipe may
/// read its children's shapes without their going stale.
template <class Recipe, class T, size_t Rank, bool Barrier>
struct composite_op : op_base<kind::composite, T, Rank> {
    static constexpr bool expands_to_barrier = Barrier;
    Recipe recipe;
    node_id id;

    template <class... Children>
    [[nodiscard]] extents<Rank> shape(const Children&... children) const {
        return shape_of_recipe<Rank>(recipe, stand_in_for(children)...);
    }
};

template <class Recipe, class... Children>
auto make_composite(Recipe recipe, Children&&... children) {
    using expansion = decltype(recipe(node_id{}, stand_in_for(children)...));
    return make_term(
        composite_op<Recipe, value_t<expansion>, expansion::rank, barrier_node<expansion>>{
            {}, std::move(recipe), fresh_id()},
        std::forward<Children>(children)...);
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
