#pragma once

// The fused loop of a reduction along two short dimensions, such as those of a window. A kernel has the `V` counters of
// the results, and then one for each of those dimensions.

#include "gatherfuse/kernel/fold_spaced.hpp"
#include "gatherfuse/kernel/tiles.hpp"
#include "gatherfuse/kernel/walk.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// Writes one tile of each row of results in a box, which has all the kernel's counters. Its columns count from 0.
/// Unless `rows_ahead` is 0, it prefetches the terms of the row that comes so many later.
using twice_folded_loop = void (*)(const void* kernel, const any_target& out, const any_box& part, int64_t rows_ahead);

template <tile_kind Kind, class Reducer, size_t V, class Kernel>
[[GATHERFUSE_LEAN]] void fold_tile_twice(const void* erased, const any_target& destination, const any_box& part,
                                         int64_t rows_ahead) {
    using T = value_t<Kernel>;
    using tile = held_tile<Kind, typename Reducer::monoid, T>;
    static constexpr auto start = static_cast<T>(Reducer::start());
    auto kernel = *static_cast<const Kernel*>(erased);
    target<T, V> out(destination);
    const int64_t outer_terms = part[V].end;
    const int64_t inner_terms = part[V + 1].end;
    for_each_row(leading<V>(part), [&](const point<V>& at, interval columns) GATHERFUSE_INLINE_LAMBDA {
        int64_t first = 0;
        do {
            const interval loaded{first, first + tile::loaded(columns.end).end};
            tile held(nullptr, &start, columns.end);
#pragma GCC unroll 1
            for (int64_t outer = 0; outer != outer_terms; ++outer) {
#pragma GCC unroll 1
                for (int64_t inner = 0; inner != inner_terms; ++inner) {
                    point<V + 2> here = with(with(at, outer), inner);
                    point<V + 2> later = here;
                    later[V - 2] += rows_ahead;
                    if (rows_ahead != 0) kernel.template prefetch<V - 1, tile::rows_along(V - 2)>(later, loaded);
                    held.combine(read_row<V - 1>(kernel, here, loaded), first);
                }
            }
            held.template finish<Reducer>(outer_terms * inner_terms);
            held.store(out.row(at) + first);
        } while (Kind == tile_kind::full && (first += most_batches * width<T>) < columns.end);
    });
}

/// Its typed parts. The functions are null if it has no fused loop.
struct double_fold_functions {
    fit_test fits = nullptr;
    loops_of_tiles<twice_folded_loop> tiles{};
    spaced_fold spaced{};
};

inline constexpr double_fold_functions no_double_fold{};

template <class Reducer, size_t V, class Kernel>
inline constexpr double_fold_functions double_fold_functions_for{
    fits_rows<V - 1, dense_row<Kernel, V - 1>, Kernel>,
    {fold_tile_twice<tile_kind::partial, Reducer, V, Kernel>,
     fold_tile_twice<tile_kind::two_batches, Reducer, V, Kernel>,
     fold_tile_twice<tile_kind::more_batches, Reducer, V, Kernel>,
     fold_tile_twice<tile_kind::full, Reducer, V, Kernel>},
    spaced_fold_for<Reducer, V, 2, Kernel>};

}  // namespace gf::inline GATHERFUSE_BUILD::detail
