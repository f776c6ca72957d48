#pragma once

// Evaluating trees into destinations.

#include <tuple>

#include "gatherfuse/plan/unplanned.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

[[gnu::noinline, GATHERFUSE_COLD]] inline void deliver_tree(const void* tree, tree_adder add,
                                                            cold_ref<any_tensor(const any_extents&)> memory_for) {
    run_program([&](program& plan) {
        const value_view result = add(tree, plan);
        plan.deliver(result, memory_for(result.tensor.shape));
    });
}

template <class Out, size_t N>
GATHERFUSE_ENTRANCE void assign_planned(const char* operation, Out& out, const void* tree, tree_adder add) {
    destination<Out, N> target(operation, out);
    deliver_tree(tree, add, [&](const any_extents& shape) { return target.memory_for(shape); });
    target.commit();
}

/// A function that allocates and does much else besides calls this itself, and so compiles no loop for small sizes.
template <class Out, class Tree>
inline void assign_by_plan(const char* operation, Out& out, const Tree& tree) {
    assign_planned<Out, Tree::rank>(operation, out, &tree, result_adder<Tree, order_of<Out>>);
}

template <class Out, class Tree>
inline void assign_converted(const char* operation, Out& out, const Tree& tree) {
    if constexpr (evenly_spaced<Out> && (is_plain_store<Tree> || is_plain_scatter<Tree>))
        if (ran_unplanned(operation, out, tree)) return;
    assign_by_plan(operation, out, tree);
}

/// Evaluates as if every operand were read before `destination` is written.
template <class Destination, class Tree>
inline void assign_tree(const char* operation, Destination& destination, const Tree& tree) {
    auto&& out = written_part(destination);
    assign_converted(operation, out, converted<typename std::remove_reference_t<decltype(out)>::value_type>(tree));
}

/// `result` must be empty.
template <class Tree>
inline void evaluate_into(tensor_t<Tree>& result, const Tree& tree) {
    // A small result gets its memory at once, so that it need not be planned.
    if (needs_no_program<Tree> && size_of(tree.shape) <= tuning::unplanned_elements) allocate(result, tree.shape);
    assign_converted("eval", result, tree);
}

template <class Tree>
tensor_t<Tree> evaluate(const Tree& tree) {
    tensor_t<Tree> result;
    evaluate_into(result, tree);
    return result;
}

/// Several trees into as many destinations, as one program.
template <class... Outs, class... Trees>
void assign_trees(const char* operation, const std::tuple<Outs&...>& outs, const Trees&... trees) {
    [&]<size_t... I>(std::index_sequence<I...>) {
        std::tuple targets{destination<Outs, Trees::rank>(operation, std::get<I>(outs))...};
        const std::array<footprint, sizeof...(I)> footprints{std::get<I>(targets).present_elements()...};
        for (size_t a = 0; a < footprints.size(); ++a)
            for (size_t b = 0; b < a; ++b) require_apart(operation, footprints[a], footprints[b]);
        run_program([&](program& plan) {
            using bound_trees = std::tuple<converted_t<typename Outs::value_type, decltype(bind_in(plan, trees))>...>;
            const bound_trees bound{converted<typename Outs::value_type>(bind_in(plan, trees))...};
            using shared = shared_parts<forest<std::remove_cvref_t<decltype(std::get<I>(bound))>...>,
                                        (has_handles<Trees> || ...), true>;
            const std::array results{cutter<no_gradients, shared>{plan}.template add<order_of<Outs>>(
                std::get<I>(bound), "it is a result that cannot be written in place")...};
            (plan.deliver(results[I], std::get<I>(targets).memory_for(results[I].tensor.shape)), ...);
        });
        (std::get<I>(targets).commit(), ...);
    }(std::index_sequence_for<Outs...>{});
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
