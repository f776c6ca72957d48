#pragma once

// The fused loops of reductions along one dimension. A kernel has the `V` counters of the results, and then one for the
// terms.

#include "gatherfuse/kernel/tiles.hpp"
#include "gatherfuse/kernel/walk.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// Which way a fold's SIMD lanes lie.
enum class fold_direction : std::uint8_t {
    /// Along the reduced dimension: each result is one row's total.
    along,
    /// Along the results: whole rows are combined.
    across
};

/// One call of a fold: a `run` of at most `tuning::reduced_run` results in some `rows` from `at` on, over a few
/// `terms`. Only a fold across that takes all its terms at once has several rows.
struct fold_job {
    any_extents at;
    int64_t rows;
    interval run;
    interval terms;
    /// For prefetching: all the terms there are, where the task's rows end, and the row that comes after those.
    int64_t extent;
    int64_t rows_end;
    any_extents next;
    /// How many lookups ahead to prefetch; 0 for none.
    int64_t ahead;
};

/// As in tiles.hpp, the lookups are done first.
template <class Monoid, size_t V, class Kernel>
void fold_along(const void* erased, const fold_job& job, void* totals) {
    using T = value_t<Kernel>;
    const int64_t distance = job.ahead;
    Kernel kernel = *static_cast<const Kernel*>(erased);
    const interval terms = job.terms;
    const int64_t count = job.run.size();
    const bool prefetches = contains<Kernel>(has::lookup) && distance != 0;
    point<V + 1> here = with(leading<V>(job.at), 0);
    std::array<decltype(read<V, unit_row<V>>(kernel, here, terms)),
               tuning::reduced_run + tuning::element_prefetch_distance>
        storage;
    auto* const rows = storage.data();
    for (int64_t i = 0; i < count; ++i) {
        here[V - 1] = job.run.begin + i;
        list_row<V, unit_row<V>>(rows + i, kernel, here, terms);
    }
    if (prefetches) std::fill_n(rows + count, distance, rows[0]);
    for (int64_t i = 0; i < count; ++i) {
        if (prefetches) rows[i + distance].prefetch(terms.begin + loaded_count<T>(terms.size()) - 1, 1);
        static_cast<T*>(totals)[i] = total_of_row<Monoid, T>(rows[i], terms, [&](int64_t j) GATHERFUSE_INLINE_LAMBDA {
            for (int64_t line = 0; prefetches && line < 2 * width<T>; line += tuning::cache_line / int64_t{sizeof(T)})
                rows[i + distance].prefetch(j + line, 1);
        });
    }
}

/// Takes at most `tuning::terms_per_lane` terms for each row, and `tuning::listed_entries` in all.
template <class Monoid, size_t V, class Kernel>
void fold_across(const void* erased, const fold_job& job, void* totals) {
    using T = value_t<Kernel>;
    auto kernel = *static_cast<const Kernel*>(erased);
    const int64_t count = job.terms.size();
    const int64_t extent = job.extent;
    const int64_t ahead = job.ahead;
    const int64_t lead = ahead == 0 ? 0 : ceil_div(tuning::index_lead, extent);
    const interval run = job.run;
    std::array<reader_t<V - 1, Kernel, V + 1>, tuning::listed_entries + tuning::element_prefetch_distance> storage;
    auto* const rows = storage.data();
    T* const out = static_cast<T*>(totals);
    point<V + 1> here = with(leading<V>(job.at), job.terms.begin);
    for (int64_t row = 0, ready = 0; row < job.rows; ++row) {
        point<V + 1> later = here;
        later[V - 2] = std::min(here[V - 2] + lead, job.rows_end - 1);
        for (later[V] = job.terms.begin; ahead != 0 && later[V] < job.terms.end; later[V] += tuning::indices_in_a_line)
            kernel.template prefetch<V - 1, prefetch_request{.jumping = bit(V), .addresses = true}>(later, run);
        // The lookups to prefetch are the rest of this result's, and then those of the next ones.
        for (; ready < (row + 1) * count + ahead; ++ready) {
            list_row<V - 1>(rows + ready, kernel, here, run);
            if (++here[V] < extent) continue;
            here[V] = 0;
            if (++here[V - 2] == job.rows_end) here = with(leading<V>(job.next), 0);
        }
        accumulate_rows<row_start::identity, Monoid>(out + row * run.size(), run, rows + row * count, count, ahead);
    }
}

/// The typed parts of a fold. The functions are null if it has no fused loop.
struct fold_functions {
    fold_direction direction;
    fit_test fits = nullptr;
    /// Writes the total of the job's terms for each of its results.
    void (*fold)(const void* kernel, const fold_job& job, void* totals) = nullptr;
    int64_t most_terms = 0;
};

template <class Reducer, fold_direction Direction, size_t V, class Kernel>
inline constexpr fold_functions fold_functions_for = [] {
    // A lone leaf has nothing to fuse: strips read it where it lies.
    if constexpr (!reduces_batches<Reducer> || !has_fused_loops<Kernel> || Kernel::nodes == 1)
        return fold_functions{Direction};
    else if constexpr (Direction == fold_direction::across && !picks_along<Kernel, V - 1, V + 1>)
        return fold_functions{Direction, fits_rows<V - 1, bit(V - 1), Kernel>,
                              fold_across<typename Reducer::monoid, V, Kernel>, tuning::terms_per_lane};
    else if constexpr (Direction == fold_direction::along && !picks_along<Kernel, V, V + 1>)
        return fold_functions{Direction, fits_rows<V, unit_row<V>, Kernel>,
                              fold_along<typename Reducer::monoid, V, Kernel>, longest_totalled_row<value_t<Kernel>>};
    else
        return fold_functions{Direction};
}();

}  // namespace gf::inline GATHERFUSE_BUILD::detail
