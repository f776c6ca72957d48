#pragma once

// Turns the tree of one loop into a step. This is where types are left behind: each function here lowers its tree, and
// hands the kernel to the runtime with a table of the few loops that were compiled for it.

#include "gatherfuse/kernel/converted_rows.hpp"
#include "gatherfuse/kernel/views.hpp"
#include "gatherfuse/kernel/window_starts.hpp"
#include "gatherfuse/plan/check_indices.hpp"
#include "gatherfuse/plan/nearby_columns.hpp"
#include "gatherfuse/rewrite/narrow.hpp"
#include "gatherfuse/rewrite/sharing.hpp"
#include "gatherfuse/runtime/kept_rows.hpp"
#include "gatherfuse/runtime/linear_pieces.hpp"
#include "gatherfuse/runtime/linear_scatter.hpp"
#include "gatherfuse/runtime/reduce_loop.hpp"
#include "gatherfuse/runtime/scatter_loop.hpp"
#include "gatherfuse/runtime/staged_picks.hpp"
#include "gatherfuse/runtime/stretch_finder.hpp"
#include "gatherfuse/runtime/total_loop.hpp"
#include "gatherfuse/runtime/whole_loop.hpp"
#include "gatherfuse/runtime/windows.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

template <class T, size_t N, owner Owner>
[[gnu::noinline, GATHERFUSE_COLD]] value_view view_of(const term<memory_op<T, N, Owner>>& leaf, program& plan) {
    return leaf.op.value != nullptr ? value_view{leaf.op.value, erased(leaf.op.tensor)}
                                    : plan.add_outside(erased(leaf.op.tensor));
}

template <class T, size_t N, owner Owner = owner::plan>
[[gnu::noinline, GATHERFUSE_COLD]] term<memory_op<T, N, Owner>> leaf_of(const value_view& view) {
    return make_memory<Owner>(view.tensor.as<const T, N>(), view.value);
}

template <size_t N>
[[gnu::noinline, GATHERFUSE_COLD]] value_view temporary_of(const extents<N>& shape, int64_t element_size, program& plan,
                                                           const char* name, const char* reason) {
    return plan.add_temporary(name, reason, element_size, padded(shape, 1));
}

template <class Node>
value_view temporary_for(const Node& node, program& plan, const char* name, const char* reason) {
    return temporary_of(node.shape, sizeof(value_t<Node>), plan, name, reason);
}

template <order Order, size_t N>
inline constexpr counter_map counters_of_dimensions = [] {
    counter_map map{};
    for (size_t d = 0; d != max_rank; ++d)
        map[d] = d < N ? static_cast<std::uint8_t>(counter_of<Order, N>(d)) : no_counter;
    return map;
}();

/// The kernel of a loop over all of `tree`.
template <order Order, class Tree>
inline auto lower_loop(const Tree& tree) {
    return lower(tree, loop_scope<Order, Tree::rank>());
}

/// Duplicates must be met in the index's row-major order.
template <class Scatter, order Preferred>
inline constexpr order scatter_order =
    decltype(Scatter::op_type::addressing)::slices && child_t<1, Scatter>::rank > 1 ? order::rows : Preferred;

/// The kernel of a scatter, in the scope of the elements that it moves.
template <class Scatter, class Scope>
auto lower_scatter(const Scatter& tree, const Scope& where) {
    constexpr size_t V = Scope::variables;
    const auto& how = tree.op.addressing;
    // The kernel points at the functions in the tree, so only a plan, which has none, may be copied.
    using Index = child_t<1, Scatter>;
    std::conditional_t<is_plan<Index>, Index, const Index&> index = child<1>(tree);
    if constexpr (is_plan<Index>) index.op.without_keys = true;
    const auto& source = child<2>(tree);
    auto key = make_pick<V>(without_filler(bounds_for(index, how.bounds)), tree.shape[how.axis()], dropped,
                            lower(index, index_scope(how, where, index.shape)), slot_kernel<V>{});
    const auto of_source = follow(where, window_rule<axis<0>>{}, source.shape);
    return scatter_kernel<V, decltype(tree.op.reduction), decltype(key), decltype(lower(source, of_source))>{
        key, lower(source, of_source), &tree.op.reduction};
}

template <class Kernel, size_t V>
GATHERFUSE_INLINE nest nest_of(const Kernel& kernel, const point<V>& loops, program& plan) {
    return nest_of(&kernel, type_of_kernel<Kernel>, loops, plan.memory());
}

/// Only a file that has an index made of `arange`s, or stores what a list of columns picks, compiles what looks for
/// linear picks.
template <class Loop, class Kernel>
concept may_pick_linearly =
    contains<Kernel>(has::generated_index | (std::same_as<Loop, store_loop> ? has::column_list : 0U));
template <class Loop, class Kernel>
using loop_for = std::conditional_t<may_pick_linearly<Loop, Kernel>, loop_with_linear_picks<Loop>, Loop>;
template <size_t V, class Kernel>
using store_loop_for = std::conditional_t<
    contains<Kernel>(has::column_list), store_with_staged_picks,
    std::conditional_t<(row_mask_of<V, Kernel>.leaves > 0), store_with_kept_rows, loop_for<store_loop, Kernel>>>;

/// The nest of a store or a reduction. A fold's kernel has one more counter, which runs over its `terms`.
template <class Kernel, size_t V>
GATHERFUSE_INLINE nest reading_nest(const Kernel& kernel, const point<V>& loops, program& plan,
                                    [[maybe_unused]] int64_t terms = window_picks::no_terms) {
    nest made = nest_of(kernel, loops, plan);
    if constexpr (contains<Kernel>(has::windowed_index)) window_picks::fold_into_strides(made, terms);
    if constexpr (contains<Kernel>(has::windowed_index | has::generated_index)) stretch_finder::offer_to(made, terms);
    return made;
}

// A kernel may point into its tree, at a user's function, so each of these has the program keep the tree first.

template <order Order, class Tree>
[[gnu::noinline, GATHERFUSE_COLD, GATHERFUSE_FLAT]] step& add_store(const Tree& given, program& plan,
                                                                    planned_value* result) {
    const Tree& tree = plan.make<Tree>(given);
    auto kernel = stored_kernel<counters<Tree::rank>>(lower_loop<Order>(tree));
    using Loop = store_loop_for<counters<Tree::rank>, decltype(kernel)>;
    auto& work =
        plan.make<Loop>(reading_nest(kernel, loop_extents<Order>(tree.shape), plan), int64_t{sizeof(value_t<Tree>)},
                        store_functions_for<counters<Tree::rank>, decltype(kernel)>);
    if constexpr (has_slim_store<decltype(kernel), counters<Tree::rank>> &&
                  !contains<decltype(kernel)>(has::windowed_index | has::generated_index))
        work.shape.traits &= ~has::strips_only;
    if constexpr (std::same_as<Loop, store_with_kept_rows>)
        work.mask = &row_mask_of<counters<Tree::rank>, decltype(kernel)>;
    if constexpr (contains<decltype(kernel)>(has::shared_columns))
        nearby_columns::offer_to(work.shape,
                                 store_functions_for<counters<Tree::rank>, decltype(kernel)>.rows != nullptr);
    if constexpr (may_pick_linearly<store_loop, decltype(kernel)>)
        work.view_functions =
            &store_functions_for<counters<Tree::rank>, with_views_t<decltype(kernel), bit(counters<Tree::rank>) - 1>>;
    return plan.add_step(step::role::compute, work, result, counters_of_dimensions<Order, Tree::rank>, check_of(tree));
}

/// The kernel of what a reducer takes.
template <class Reducer, class Tree, class Scope>
inline auto lower_input(const Tree& tree, const Scope& where) {
    using T = typename Reducer::input;
    if constexpr (std::same_as<T, value_t<Tree>>)
        return lower(tree, where);
    else
        return make_apply<T>(in_type<fn::identity, T>{}, lower(tree, where));
}

template <class Reducer, class Tree>
[[gnu::noinline, GATHERFUSE_COLD, GATHERFUSE_FLAT]] void add_total(const char* name, const Tree& given, program& plan,
                                                                   planned_value* result) {
    const Tree& tree = plan.make<Tree>(given);
    const auto kernel = lower_input<Reducer>(tree, loop_scope<order::rows, Tree::rank>());
    using Kernel = std::remove_const_t<decltype(kernel)>;
    constexpr size_t V = counters<Tree::rank>;
    // A piece would count its positions from its own corner.
    using Loop = std::conditional_t<requires { typename Reducer::extreme; }, total_loop, loop_for<total_loop, Kernel>>;
    auto& work = plan.make<Loop>(reading_nest(kernel, loop_extents<order::rows>(tree.shape), plan),
                                 int64_t{sizeof(value_t<Reducer>)}, reducer_functions_for<Reducer>,
                                 total_functions_for<Reducer, V, Kernel>, name);
    if constexpr (!std::same_as<Loop, total_loop>)
        work.view_functions = &total_functions_for<Reducer, V, with_views_t<Kernel, bit(V) - 1>>;
    plan.add_step(step::role::compute, work, result, counters_of_dimensions<order::rows, 0>, check_of(tree));
}

/// The typed loops of a fold. If each term picks the start of a window, as by a table of offsets, it can take tiles.
template <class Reducer, fold_direction Direction, size_t V, class Kernel>
GATHERFUSE_INLINE const fold_functions& loops_of_fold([[maybe_unused]] nest& shape) {
    if constexpr (contains<Kernel>(has::windowed_index)) {
        using Starts = with_starts_t<Kernel, bit(V + 1) - 1>;
        if constexpr (picks_along<Kernel, V - 1, V + 1> && !picks_along<Starts, V - 1, V + 1>) {
            if (window_picks::leave_only_starts(shape)) {
                shape.traits &= ~has::strips_only;
                return fold_functions_for<Reducer, fold_direction::across, V, Starts>;
            }
        }
    }
    return fold_functions_for<Reducer, Direction, V, Kernel>;
}

template <class Reducer, class Axis, class Tree>
[[gnu::noinline, GATHERFUSE_COLD, GATHERFUSE_FLAT]] void add_fold(const char* name, Axis dim, const Tree& given,
                                                                  program& plan, planned_value* result) {
    constexpr size_t last = Tree::rank - 1;
    if constexpr (Axis::first < last && Axis::last == last) {
        // The last dimension takes another loop than the rest.
        if (dim() == last) return add_fold<Reducer>(name, axis<last>{}, given, plan, result);
        add_fold<Reducer>(name, axis<Axis::first, last - 1>{dim()}, given, plan, result);
    } else {
        const Tree& tree = plan.make<Tree>(given);
        const extents<last> shape = splice<1>(tree.shape, dim, extents<0>{});
        const auto kernel = lower_input<Reducer>(
            tree, follow<adds::variable>(loop_scope<order::rows, last>(), binder_rule<Axis, 0>{dim}, tree.shape));
        using Kernel = std::remove_const_t<decltype(kernel)>;
        constexpr fold_direction direction = Axis::first == last ? fold_direction::along : fold_direction::across;
        bool terms_are_inner = false;
        for (size_t d = 0; d < dim(); ++d) terms_are_inner = terms_are_inner || shape[d] > 1;
        nest counted = reading_nest(kernel, loop_extents<order::rows>(shape), plan, tree.shape[dim()]);
        const fold_functions& functions = loops_of_fold<Reducer, direction, counters<last>, Kernel>(counted);
        auto& work = plan.make<loop_for<fold_loop, Kernel>>(
            counted, int64_t{sizeof(value_t<Reducer>)}, reducer_functions_for<Reducer>, table_functions_for<Reducer>,
            functions, name, tree.shape[dim()], terms_are_inner);
        // Windows overlap, so a few terms of neighbouring results share their lines whichever dimension is reduced.
        if constexpr (may_pick_linearly<fold_loop, Kernel>)
            work.view_functions =
                &fold_functions_for<Reducer, fold_direction::across, counters<last>,
                                    with_views_t<Kernel, bit(counters<last> + 1) - 1, bit(counters<last>)>>;
        plan.add_step(step::role::compute, work, result, counters_of_dimensions<order::rows, last>, check_of(tree));
    }
}

/// What planning needs of a scatter, besides its kernel.
struct scatter_description {
    const scatter_functions& functions;
    const void* reduction;
    /// The counters of the elements that it moves. The index has `replaced` of their dimensions, where the destination
    /// has its one `axis`.
    const counter_map& moved;
    size_t axis;
    size_t replaced;
    int64_t entries;
    int64_t entry_size;
    bool checks_keys;
    /// Null unless the index is one.
    const plan_groups* plan;
    bool excludes_self;
};

[[gnu::noinline, GATHERFUSE_COLD]] inline updating_loop& loop_by_keys(const nest& counters,
                                                                      const scatter_description& about, program& plan,
                                                                      const any_tensor& result) {
    const int64_t keys = result.shape[about.axis];
    planned_index planned{{}, about.plan};
    if (about.plan != nullptr)
        planned.grouped = {about.plan->offsets.data(),
                           about.plan->sorted ? nullptr : order_of_entries(*about.plan).data(), keys};
    return plan.make<scatter_loop>(counters, result.element_size, about.functions, about.reduction, keys,
                                   scatter_facts{about.entries * about.entry_size, about.entries, about.checks_keys},
                                   planned, about.excludes_self);
}

/// Null unless the keys are linear. Wide rows are scattered as quickly by their keys.
[[gnu::noinline, GATHERFUSE_COLD]] inline updating_loop* loop_by_strides(const nest& counters,
                                                                         const scatter_description& about,
                                                                         program& plan, const any_tensor& result) {
    const scatter_functions& functions = about.functions;
    const int64_t row_bytes = functions.moves_rows ? counters.loops[counters.inner()] * result.element_size : 0;
    if (functions.monoid == nullptr || !functions.monoid->commutes || about.excludes_self ||
        counters.points() <= tuning::unplanned_elements || row_bytes >= tuning::narrowest_fused_row_bytes)
        return nullptr;
    const std::optional<linear_position> keys = linear_picks::of_keys(part_of_scatter(counters, true));
    if (!keys) return nullptr;
    return &plan.make<linear_scatter_loop>(part_of_scatter(counters, false), result.element_size, *keys,
                                           *functions.monoid, functions.simd_width);
}

/// The result starts as a copy of `self`, and is then updated by `work`.
[[gnu::noinline, GATHERFUSE_COLD]] inline void add_update(const value_view& self, updating_loop& work,
                                                          const scatter_description& about, index_check check,
                                                          program& plan, planned_value* result) {
    counter_map map = about.moved;
    map[about.axis] = key_counter;
    for (size_t d = about.axis + 1; d != max_rank; ++d)
        map[d] = d + about.replaced - 1 < max_rank ? about.moved[d + about.replaced - 1] : no_counter;
    step& start = plan.add_copy(self, result);
    plan.add_step(step::role::update, work, result, map, check).start = &start;
}

/// `given` is a scatter whose `self` is a leaf.
template <order Preferred, class Tree>
[[gnu::noinline, GATHERFUSE_COLD, GATHERFUSE_FLAT]] void add_scatter(const Tree& given, program& plan,
                                                                     planned_value* result) {
    using Index = child_t<1, Tree>;
    constexpr order Order = scatter_order<Tree, Preferred>;
    const Tree& tree = plan.make<Tree>(given);
    const Index& index = child<1>(tree);
    const auto picked = picked_shape_of(tree);
    constexpr size_t rank = std::tuple_size_v<decltype(picked)>;
    auto kernel = lower_scatter(tree, loop_scope<Order, rank>());
    const plan_groups* groups = nullptr;
    if constexpr (is_plan<Index>) groups = index.op.plan;
    const value_view self = view_of(child<0>(tree), plan);
    const nest counters = nest_of(kernel, loop_extents<Order>(picked), plan);
    const scatter_description about{scatter_functions_for<decltype(kernel), is_plan<Index>,
                                                          (!is_plan<Index> && Index::rank > 1 && rank > Index::rank)>,
                                    &tree.op.reduction,
                                    counters_of_dimensions<Order, rank>,
                                    tree.op.addressing.axis(),
                                    rank + 1 - Tree::rank,
                                    size_of(index.shape),
                                    sizeof(value_t<Index>),
                                    decltype(kernel.key.bounds)::fails,
                                    groups,
                                    tree.op.flags.excludes_self};
    // Only an index that reads no memory can be linear. Other files need not compile that loop.
    if constexpr (!has_kind<Index, kind::memory, kind::plan, kind::opaque>)
        if (updating_loop* const work = loop_by_strides(counters, about, plan, result->tensor))
            return add_update(self, *work, about, check_of(child<2>(tree)), plan, result);
    add_update(self, loop_by_keys(counters, about, plan, result->tensor), about, check_of(tree), plan, result);
}

/// A step that calls `fill(state, out, inputs)` once, with whole tensors.
[[gnu::noinline, GATHERFUSE_COLD]] inline void add_whole(whole_loop::function fill, const void* state,
                                                         span<const value_view> inputs, program& plan,
                                                         planned_value* result, byte_range also_read = {}) {
    const span<any_tensor> tensors = plan.memory().room_for<any_tensor>(inputs.size());
    const span<leaf_entry> leaves = plan.memory().room_for<leaf_entry>(inputs.size() + 1);
    leaves[inputs.size()] = {.origin = {nullptr, 0, also_read}};
    for (size_t i = 0; i < inputs.size(); ++i) {
        tensors[i] = inputs[i].tensor;
        leaves[i] = {nullptr,
                     0,
                     0,
                     static_cast<void*>(&tensors[i].data),
                     tensors[i].element_size,
                     {inputs[i].value, 0, tensors[i].memory()},
                     {}};
    }
    plan.add_step(step::role::whole, plan.make<whole_loop>(result->name, fill, state, result->tensor, tensors, leaves),
                  result, counters_of_dimensions<order::rows, 0>);
}

/// A temporary whose elements have no values yet.
[[GATHERFUSE_COLD]] inline value_view add_unwritten(int64_t element_size, const any_extents& shape, program& plan) {
    const value_view result = plan.add_temporary("scratch", "", element_size, shape);
    add_whole([](const void* /*state*/, const any_tensor& /*out*/, span<const any_tensor> /*inputs*/) {}, nullptr, {},
              plan, result.value);
    return result;
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
