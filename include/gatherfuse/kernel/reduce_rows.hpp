#pragma once

// The typed parts of reductions: along one dimension, and over a whole box.

#include "gatherfuse/kernel/fold_across.hpp"
#include "gatherfuse/kernel/fold_along.hpp"
#include "gatherfuse/kernel/walk.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// What is done with a reducer's states, whatever they were made from.
struct state_functions {
    int64_t state_size;
    void (*start)(void* states, int64_t count);
    void (*merge)(void* states, const void* later, int64_t count);
    /// Writes results, `step` elements apart, of states that have each seen `terms` elements.
    void (*finish)(const void* states, int64_t count, int64_t terms, void* out, int64_t step);
};

/// The largest state: a `complex<long double>`, or a `long double` and its position.
inline constexpr size_t largest_state = 32;

template <class Reducer, class State = typename Reducer::state>
    requires(sizeof(State) <= largest_state)
inline constexpr state_functions state_functions_for{
    sizeof(State),
    [](void* states, int64_t count) { std::fill_n(static_cast<State*>(states), count, Reducer::start()); },
    [](void* states, const void* later, int64_t count) {
        auto* const earlier = static_cast<State*>(states);
        for (int64_t i = 0; i < count; ++i)
            earlier[i] = Reducer::merge(earlier[i], static_cast<const State*>(later)[i]);
    },
    [](const void* states, int64_t count, int64_t terms, void* out, int64_t step) {
        for (int64_t i = 0; i < count; ++i)
            static_cast<value_t<Reducer>*>(out)[i * step] =
                Reducer::finish(static_cast<const State*>(states)[i], terms);
    }};

/// Which way a fold's SIMD lanes lie.
enum class fold_direction : std::uint8_t {
    /// Along the reduced dimension: each result is one row's total.
    along,
    /// Along the results: whole rows are combined.
    across
};

/// One call of a fold: the states of a `run` of at most `tuning::reduced_run` results in the row `at`, over some
/// `terms`.
struct fold_job {
    any_extents at;
    interval run;
    interval terms;
    /// All the terms there are, and the row of results that comes next, for prefetching.
    int64_t extent;
    any_extents next;
    bool prefetches;
};

/// `Body` has the `V` counters of the results, and then one for the terms.
template <class Reducer, fold_direction Direction, size_t V, class Body>
void fold_rows(const void* erased, const fold_job& job, void* erased_states) {
    const auto& body = *static_cast<const Body*>(erased);
    auto* const states = static_cast<typename Reducer::state*>(erased_states);
    if constexpr (Direction == fold_direction::along)
        fold_along<Reducer, V - 1>(body, with(leading<V>(job.at), 0), job.run, job.terms, job.prefetches, states);
    else
        fold_across<Reducer, V - 1>(
            body, leading<V>(job.at), job.run, job.terms,
            {job.extent, leading<V>(job.next), job.prefetches ? std::min(tuning::prefetch_distance, job.extent) : 0},
            states);
}

/// The state of all of `part`. An element's position is the dot product of its counters with `position_strides`.
template <class Reducer, size_t V, class Kernel>
[[gnu::noinline]] void reduce_box(const void* erased, const any_box& erased_part, const any_extents& position_strides,
                                  bool prefetches, void* state) {
    constexpr size_t inner = V - 1;
    Kernel kernel = *static_cast<const Kernel*>(erased);
    const box<V> part = leading<V>(erased_part);
    const bool dense = is_dense<inner>(kernel);
    typename Reducer::state total = Reducer::start();
    for_each_row(part, [&](const point<V>& at, interval run) GATHERFUSE_INLINE_LAMBDA {
        if constexpr (contains<Kernel>(has::lookup))
            if (prefetches)
                look_ahead(at, part, [&](const point<V>& ahead) GATHERFUSE_INLINE_LAMBDA {
                    kernel.template prefetch<inner, prefetch_request{}>(ahead, run);
                });
        total = Reducer::merge(total, reduce_row<Reducer>(read<inner>(kernel, at, run), run, dense,
                                                          dot<bit(inner) - 1>(at, leading<V>(position_strides))));
    });
    *static_cast<typename Reducer::state*>(state) = total;
}

/// The lanes that a reducer takes at once from a dense kernel.
template <class Reducer, size_t Inner, class Kernel, size_t V>
constexpr int64_t reduced_width() {
    if constexpr (reduces_batches<Reducer>)
        return simd_width_of<typename Reducer::lane, Inner, Kernel, V>;
    else if constexpr (reduces_blocks<Reducer>)
        return simd_width_of<value_t<Reducer>, Inner, Kernel, V>;
    else
        return 1;
}

struct fold_functions {
    row_facts (*facts)(const void* kernel);
    void (*fold)(const void* kernel, const fold_job& job, void* states);
    const state_functions* states;
    fold_direction direction;
    int64_t simd_width;
};

template <class Reducer, fold_direction Direction, size_t V, class Body,
          size_t Lanes = Direction == fold_direction::along ? V : V - 1>
inline constexpr fold_functions fold_functions_for{
    facts_of<Lanes, Body>, fold_rows<Reducer, Direction, V, Body>, &state_functions_for<Reducer>, Direction,
    Direction == fold_direction::along || reduces_batches<Reducer> ? reduced_width<Reducer, Lanes, Body, V + 1>() : 1};

struct total_functions {
    row_facts (*facts)(const void* kernel);
    void (*reduce)(const void* kernel, const any_box& part, const any_extents& position_strides, bool prefetches,
                   void* state);
    const state_functions* states;
    int64_t simd_width;
};

template <class Reducer, size_t V, class Kernel>
inline constexpr total_functions total_functions_for{facts_of<V - 1, Kernel>, reduce_box<Reducer, V, Kernel>,
                                                     &state_functions_for<Reducer>,
                                                     reduced_width<Reducer, V - 1, Kernel, V>()};

}  // namespace gf::inline GATHERFUSE_BUILD::detail
