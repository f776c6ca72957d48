#pragma once

// The fused loop of a reduction of a whole tensor. It only shortens its input: what is left goes the way of any strip.

#include "gatherfuse/kernel/rows.hpp"
#include "gatherfuse/kernel/walk.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// Writes the `lane_totals` of each piece of each row of a box, and gives how many values that is.
template <class Monoid, size_t V, class Kernel>
[[GATHERFUSE_APART]] int64_t total_rows(const void* erased, const any_box& erased_part, void* totals) {
    using T = value_t<Kernel>;
    Kernel kernel = *static_cast<const Kernel*>(erased);
    T* out = static_cast<T*>(totals);
    for_each_row(leading<V>(erased_part), [&](const point<V>& at, interval run) GATHERFUSE_INLINE_LAMBDA {
        auto row = read_row<V - 1>(kernel, at, run);
        for (int64_t first = run.begin; first < run.end; first += longest_totalled_row<T>, out += width<T>) {
            const interval piece{first, std::min(run.end, first + longest_totalled_row<T>)};
            const batch<T> total = lane_totals<Monoid, T>(row, piece, [](int64_t /*j*/) {});
            total.store_unaligned(out);
        }
    });
    return out - static_cast<T*>(totals);
}

/// The typed parts of a total. The functions are null if it has no fused loop.
struct total_functions {
    fit_test fits = nullptr;
    int64_t (*rows)(const void* kernel, const any_box& part, void* totals) = nullptr;
};

template <class Reducer, size_t V, class Kernel>
inline constexpr total_functions total_functions_for = [] {
    // A lone leaf has nothing to fuse, and strips prefetch what they look up.
    if constexpr (reduces_batches<Reducer> && has_fused_loops<Kernel> && Kernel::nodes > 1 &&
                  !contains<Kernel>(has::lookup))
        return total_functions{fits_rows<V - 1, dense_row<Kernel, V - 1>, Kernel>,
                               total_rows<typename Reducer::monoid, V, Kernel>};
    else
        return total_functions{};
}();

}  // namespace gf::inline GATHERFUSE_BUILD::detail
