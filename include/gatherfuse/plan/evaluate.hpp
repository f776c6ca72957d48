#pragma once

// The evaluator's entrances: from a user's tree to the steps of a program.

#include "gatherfuse/plan/cut.hpp"
#include "gatherfuse/rewrite/bind.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// Gives `bind` the leaf for each handle, planning its region first if need be.
struct planned_handles {
    program& plan;

    template <class T, size_t N, dependence Dependence>
    auto operator()(const term<handle_op<T, N, Dependence>>& node) const {
        constexpr owner owned_by = Dependence.sparse_argument != 0 ? owner::sparse_gradient
                                   : Dependence.varies             ? owner::gradient
                                                                   : owner::plan;
        return leaf_of<T, N, owned_by>(plan.value_of(*node.op.target));
    }
};

template <bool IsResult = false, class Tree>
auto bind_in(program& plan, const Tree& tree) {
    if constexpr (has_handles<Tree>)
        return detail::bind<IsResult>(tree, planned_handles{plan});
    else
        return detail::bind<IsResult>(tree);
}

template <order Order, class Recorder, bool Partial, bool IsResult, class Tree>
[[gnu::noinline, GATHERFUSE_COLD]] value_view add_erased_tree(const void* tree, program& plan) {
    const auto bound = bind_in<IsResult>(plan, *static_cast<const Tree*>(tree));
    using shared = shared_parts<std::remove_const_t<decltype(bound)>, Partial || has_handles<Tree>,
                                std::same_as<Recorder, no_gradients>>;
    return cutter<Recorder, shared>{plan}.template add<Order>(bound,
                                                              "it is compiled by itself, or overlaps the destination");
}

/// Adds the steps of `tree`. If it is `Partial`, other trees of the program may use its named parts.
template <order Order = order::rows, class Recorder = no_gradients, bool Partial = false, class Tree>
value_view add_tree(const Tree& tree, program& plan) {
    return add_erased_tree<Order, Recorder, Partial, false, Tree>(&tree, plan);
}

/// Adds the steps of a tree whose type was left behind.
using tree_adder = value_view (*)(const void* tree, program& plan);

/// For a tree that is to be delivered whole.
template <class Tree, order Order = order::rows>
inline constexpr tree_adder result_adder =
    add_erased_tree<Order, no_gradients, false, (Order == order::rows && has_result_form<Tree>), Tree>;

/// Whether a bound tree is one loop as it stands.
template <class Node>
inline constexpr bool is_one_loop = false;
template <class Op, class... Children>
inline constexpr bool is_one_loop<term<Op, Children...>> =
    !barrier_node<term<Op, Children...>> && !read_once_node<term<Op, Children...>> && (is_one_loop<Children> && ...);

template <class Tree>
using bound_t = decltype(detail::bind(std::declval<const Tree&>()));

/// Whether a user's tree can be lowered without a program.
template <class Tree>
concept needs_no_program =
    !has_handles<Tree> && !has_kind<Tree, kind::reduce, kind::total, kind::scatter, kind::whole> &&
    is_one_loop<bound_t<Tree>>;

/// The value of a `tree`.
/// @throws shape_error unless it has one element.
template <class T, size_t N>
GATHERFUSE_ENTRANCE T only_value(const void* tree, tree_adder add, const char* operation) {
    T value{};
    run_program([&](program& plan) {
        const value_view result = add(tree, plan);
        if (result.tensor.size() != 1)
            fail(operation, "shape ", leading<N>(result.tensor.shape), " has ", result.tensor.size(),
                 " elements, not 1");
        plan.deliver(result, erased(strided<T, 0>{&value, {}, {}}));
    });
    return value;
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
