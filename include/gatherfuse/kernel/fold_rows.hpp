#pragma once

// The fused loops of reductions along one dimension. A kernel has the `V` counters of the results, and then one for the
// terms.

#include "gatherfuse/kernel/apply.hpp"
#include "gatherfuse/kernel/fold_narrow.hpp"
#include "gatherfuse/kernel/fold_packed.hpp"
#include "gatherfuse/kernel/fold_spaced.hpp"
#include "gatherfuse/kernel/reduce_strips.hpp"
#include "gatherfuse/kernel/tiles.hpp"
#include "gatherfuse/kernel/walk.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// One call of a fold: a `run` of results in some `rows` from `at` on, over a few `terms`.
struct fold_job {
    any_extents at;
    int64_t rows;
    interval run;
    interval terms;
    /// For prefetching: all the terms there are, where the task's rows and their results end, and the row that comes
    /// after those.
    int64_t extent;
    int64_t rows_end;
    int64_t run_end;
    any_extents next;
    /// How many lookups ahead to prefetch; 0 for none.
    int64_t ahead;
    /// For a fold across: the rows that have that many terms, and those that have `tuning::index_lead`.
    int64_t rows_ahead;
    int64_t rows_of_index_lead;
    /// For a fold across: the elements from one row's totals to the next's.
    int64_t totals_step;
};

/// As `Varying`. An operand may turn out to be a column, as a stored mean of each row does. Products of matrices and of
/// picked rows hardly ever have one, and are spared the branch.
template <class Kernel, size_t V>
inline constexpr variable_set row_of_terms =
    contains<Kernel>(has::lookup) || leaves_along<Kernel, V - 1> < leaves_along<Kernel, V> ? unit_row<V>
                                                                                           : dense_row<Kernel, V>;

template <class Monoid, size_t V, class Kernel>
[[GATHERFUSE_APART]] void fold_along(const void* erased, const fold_job& job, void* totals) {
    using T = value_t<Kernel>;
    Kernel kernel = *static_cast<const Kernel*>(erased);
    const interval terms = job.terms;
    const interval run = job.run;
    // With few results to a row, the same result of a later row is prefetched.
    const int64_t ahead = contains<Kernel>(has::lookup) ? job.ahead : 0;
    const int64_t rows_ahead = job.run_end <= 2 * ahead ? ceil_div(ahead, job.run_end) : 0;
    const int64_t results_ahead = rows_ahead == 0 ? ahead : 0;
    T* out = static_cast<T*>(totals);
    lanes<T, batch<T>> held;
    batch<T>* next = held.data();
    point<V + 1> here = with(leading<V>(job.at), 0);
    for (int64_t row = 0; row < job.rows; ++row, ++here[V - 2]) {
        point<V + 1> later = here;
        later[V - 2] += rows_ahead;
        const int64_t prefetched_until = ahead != 0 && later[V - 2] < job.rows_end ? job.run_end - results_ahead : 0;
        for (here[V - 1] = run.begin; here[V - 1] < run.end; ++here[V - 1]) {
            later[V - 1] = here[V - 1] + results_ahead;
            // A burst of prefetches would mostly be dropped, so later terms are asked for as these are read.
            const auto prefetch = [&](int64_t j) GATHERFUSE_INLINE_LAMBDA {
                if (here[V - 1] < prefetched_until) [[likely]]
                    kernel.template prefetch<V, prefetch_request{.jumping = bit(V - 1), .dense = true}>(
                        later, {j, j + 2 * width<T>});
            };
            *next++ = lane_totals<Monoid, T>(read<V, row_of_terms<Kernel, V>>(kernel, here, terms), terms, prefetch);
            if (next != held.data() + width<T>) [[likely]]
                continue;
            write_totals<Monoid>(std::exchange(out, out + width<T>), next = held.data(), width<T>);
        }
    }
    write_totals<Monoid>(out, held.data(), next - held.data());
}

/// One tile of a fold across, which takes at most `tuning::terms_per_lane` terms for each row. Its totals begin as a
/// reducer's states do, and so may be its results. Full tiles come several at a time, since one that has few terms
/// takes less time than a call.
template <tile_kind Kind, class Monoid, size_t V, class Kernel>
[[GATHERFUSE_LEAN]] void fold_tile(const void* erased, const fold_job& job, int64_t columns, void* totals) {
    using T = value_t<Kernel>;
    using tile = held_tile<Kind, Monoid, T>;
    auto kernel = *static_cast<const Kernel*>(erased);
    const interval terms = job.terms;
    const int64_t ahead = contains<Kernel>(has::lookup) ? job.ahead : 0;
    // Rows with few terms prefetch the same terms of a later row. Others prefetch their own later terms while they can.
    const bool looks_along = ahead != 0 && terms.end + terms.size() <= job.extent;
    const int64_t terms_ahead = looks_along ? terms.size() : -terms.begin;
    static constexpr auto start = static_cast<T>(monoid_reducer<Monoid, T>::start());
    int64_t first = 0;
    do {
        const interval loaded{first, first + tile::loaded(columns).end};
        T* out = static_cast<T*>(totals) + first;
        point<V + 1> here = with(leading<V>(job.at), 0);
        for (int64_t row = 0; row < job.rows; ++row, ++here[V - 2], out += job.totals_step) {
            point<V + 1> later = here;
            later[V - 2] = std::min(here[V - 2] + job.rows_ahead + job.rows_of_index_lead, job.rows_end - 1);
            for (later[V] = terms.begin; ahead != 0 && later[V] < terms.end; later[V] += tuning::indices_in_a_line)
                kernel.template prefetch<V - 1, prefetch_request{.jumping = bit(V), .addresses = true}>(later, loaded);
            later[V - 2] = here[V - 2] + (looks_along ? 0 : job.rows_ahead);
            if (later[V - 2] >= job.rows_end) later = with(leading<V>(job.next), 0);
            tile held(out, &start, columns);
#pragma GCC unroll 1
            for (int64_t term = terms.begin; term < terms.end; ++term) {
                here[V] = term, later[V] = term + terms_ahead;
                if (ahead != 0) [[likely]]
                    kernel.template prefetch<V - 1, tile::rows_along(V)>(later, loaded);
                // The hardware does not follow masked loads.
                if constexpr (Kind == tile_kind::partial)
                    kernel.template prefetch<V - 1, prefetch_request{.streams = true}>(here, loaded);
                held.combine(read_row<V - 1>(kernel, here, loaded), first);
            }
            held.store(out);
        }
    } while (Kind == tile_kind::full && (first += most_batches * width<T>) < columns);
}

using fold_tile_loop = void (*)(const void* kernel, const fold_job& job, int64_t columns, void* totals);

template <class Monoid, size_t V, class Kernel>
inline constexpr loops_of_tiles<fold_tile_loop> fold_tiles{
    fold_tile<tile_kind::partial, Monoid, V, Kernel>, fold_tile<tile_kind::two_batches, Monoid, V, Kernel>,
    fold_tile<tile_kind::more_batches, Monoid, V, Kernel>, fold_tile<tile_kind::full, Monoid, V, Kernel>};

/// The typed parts of a fold. The functions are null if it has no fused loop.
struct fold_functions {
    fold_direction direction;
    fit_test fits = nullptr;
    int64_t most_terms = 0;
    /// Each writes the total of the job's terms for its results.
    void (*along)(const void* kernel, const fold_job& job, void* totals) = nullptr;
    loops_of_tiles<fold_tile_loop> across{};
    /// Those of the other direction, for operands that turn out to lie that way. Null if they are not compiled.
    const fold_functions* turned = nullptr;
    /// For a kernel that only widens a leaf, if that turns out to lie across the results.
    stored_rows_loop widened_rows = nullptr;
    narrow_fold narrow{};
    packed_fold packed{};
    bool packed_finishes = false;
    spaced_fold spaced{};
};

template <class Monoid, class Kernel>
inline constexpr stored_rows_loop widened_rows_of = nullptr;
template <class Monoid, class T, widens_to<T> Stored, size_t V, variable_set Uses>
inline constexpr stored_rows_loop widened_rows_of<
    Monoid, apply_kernel<in_type<fn::identity, T>, T, std::index_sequence<0>, load_kernel<Stored, V, Uses>>> =
    total_stored_rows<Monoid, T, Stored>;

template <class Reducer, fold_direction Direction, size_t V, class Kernel>
constexpr fold_functions fused_folds(const fold_functions* turned) {
    using monoid = typename Reducer::monoid;
    fold_functions functions{.direction = Direction,
                             .turned = turned,
                             .narrow = narrow_fold_for<Reducer, Direction, V, Kernel>,
                             .packed = packed_fold_for<Reducer, V, Kernel>,
                             .packed_finishes = finishes_lanes<Reducer>,
                             .spaced = spaced_fold_for<Reducer, V, 1, Kernel>};
    if constexpr (Direction == fold_direction::along && !picks_along<Kernel, V, V + 1>) {
        functions.fits = fits_rows<V, row_of_terms<Kernel, V>, Kernel>;
        functions.most_terms = longest_totalled_row<value_t<Kernel>>;
        functions.along = fold_along<monoid, V, Kernel>;
        functions.widened_rows = widened_rows_of<monoid, Kernel>;
    } else if constexpr (Direction == fold_direction::across && !picks_along<Kernel, V - 1, V + 1>) {
        functions.fits = fits_rows<V - 1, dense_row<Kernel, V - 1>, Kernel>;
        functions.most_terms = tuning::terms_per_lane;
        functions.across = fold_tiles<monoid, V, Kernel>;
    }
    return functions;
}

template <class Reducer, fold_direction Direction, size_t V, class Kernel>
inline constexpr fold_functions turned_folds =
    fused_folds<Reducer, Direction == fold_direction::along ? fold_direction::across : fold_direction::along, V,
                Kernel>(nullptr);

/// In a product of matrices, one factor is the same for a whole row of results, and the other is often transposed.
/// Tiles are much code, and picked rows hardly ever lie by columns.
template <class Kernel, fold_direction Direction, size_t V>
concept may_be_turned = leaves_along<Kernel, V - 1> < leaves_along<Kernel, V> &&
                        (Direction == fold_direction::across || !contains<Kernel>(has::lookup));

/// A lone leaf has nothing to fuse: strips read its long rows where they lie.
template <class Reducer, fold_direction Direction, size_t V, class Kernel>
inline constexpr fold_functions fold_functions_for = [] {
    if constexpr (!reduces_batches<Reducer> || !has_fused_loops<Kernel> ||
                  (Kernel::nodes == 1 && Direction == fold_direction::along))
        return fold_functions{Direction};
    else if constexpr (Kernel::nodes == 1)
        return fold_functions{.direction = Direction, .narrow = narrow_fold_for<Reducer, Direction, V, Kernel>};
    else if constexpr (may_be_turned<Kernel, Direction, V>)
        return fused_folds<Reducer, Direction, V, Kernel>(&turned_folds<Reducer, Direction, V, Kernel>);
    else
        return fused_folds<Reducer, Direction, V, Kernel>(nullptr);
}();

}  // namespace gf::inline GATHERFUSE_BUILD::detail
