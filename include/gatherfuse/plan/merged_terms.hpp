#pragma once

// A reshape that merges dimensions which do not follow each other in memory, as those of a pooling window, needs a
// copy. A reduction along the merged dimension does not: it can reduce the first of them where it lies, and then the
// rest.

#include "gatherfuse/plan/steps.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// A reducer that gives the same when it is applied to its own results for equal parts of the terms.
template <class Reducer, class T>
concept reduces_in_stages =
    reduces_batches<Reducer> && std::same_as<typename Reducer::input, T> && std::same_as<value_t<Reducer>, T>;

/// Whether the fused `Source` of a reduction may be such a copy.
template <class Node, class Source>
concept reduces_reshaped_copy = node_of<Node, kind::reduce> && has_kind<Node, kind::reshape> && planned_leaf<Source> &&
                                reduces_in_stages<typename Node::op_type::reducer, value_t<Source>>;

inline constexpr fold_functions lone_leaf_functions{fold_direction::across};

/// If `merged` is such a copy, a value that is shorter along `dim` and has the same reduction. Otherwise `merged`.
[[gnu::noinline, GATHERFUSE_COLD]] inline value_view with_fewer_terms(const value_view& merged, size_t dim,
                                                                      const char* name,
                                                                      const reducer_functions& reducer,
                                                                      const table_functions& tables, program& plan) {
    const step* const copy = merged.value->producer;
    if (copy == nullptr || copy->does != step::role::copy || merged.tensor.size() == 0) return merged;
    const any_tensor& source = copy->source.tensor;
    int64_t rows = 1;
    for (size_t d = 0; d < dim; ++d) rows *= merged.tensor.shape[d];
    size_t first = 0;
    int64_t source_rows = 1;
    while (first + 1 < max_rank && source_rows * source.shape[first] <= rows) source_rows *= source.shape[first++];
    const int64_t terms = source.shape[first];
    if (source_rows != rows || merged.tensor.shape[dim] % terms != 0) return merged;

    // The terms become the last counter.
    value_view read = copy->source;
    for (size_t d = first; d + 1 < max_rank; ++d) {
        std::swap(read.tensor.shape[d], read.tensor.shape[d + 1]);
        std::swap(read.tensor.strides[d], read.tensor.strides[d + 1]);
    }
    nest counters = plan.nest_that_reads(read);
    counters.loops[--counters.counters] = 1;
    const value_view partial =
        plan.add_temporary(name, "its terms are reduced in two stages", source.element_size, counters.loops);
    plan.add_step(step::role::compute,
                  plan.make<fold_loop>(counters, source.element_size, reducer, tables, lone_leaf_functions, name, terms,
                                       rows > 1),
                  partial.value, counters_of_dimensions<order::rows, max_rank - 1>);
    any_extents shape = merged.tensor.shape;
    shape[dim] /= terms;
    return plan.reshaped(partial, shape);
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
