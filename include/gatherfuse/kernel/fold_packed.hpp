#pragma once

// The fused loop of a reduction with few terms and short rows of results, such as many vectors times one small matrix.

#include "gatherfuse/kernel/packed_rows.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// Takes `rows` at a time, or what is left of them. It writes only totals, unless its reducer `finishes_lanes`.
using packed_fold_loop = void (*)(const void* kernel, const any_target& out, const any_box& part, int64_t rows,
                                  int64_t terms);

/// The loops that load one register of each leaf, and two. Both are null if a fold has neither.
struct packed_fold {
    packed_fold_loop from_one = nullptr;
    packed_fold_loop from_two = nullptr;
};

template <class Reducer, size_t V, class Kernel>
inline constexpr packed_fold packed_fold_for{};

#ifdef __AVX2__

/// It reads any short gaps between a leaf's elements, and discards them. Another thread may be writing those.
template <class Reducer, size_t V, class Kernel, int Registers>
[[GATHERFUSE_LEAN, gnu::no_sanitize_thread]] void fold_packed_rows(const void* kernel, const any_target& out,
                                                                   const any_box& part, int64_t rows, int64_t terms) {
    using T = value_t<Kernel>;
    const auto total_of = [terms](const auto& reader) GATHERFUSE_INLINE_LAMBDA {
        batch<T> total(convert<T>(Reducer::start()));
        const auto add = [&](size_t term) GATHERFUSE_INLINE_LAMBDA {
            total = Reducer::monoid::simd(total, load_batch<T>(reader, term));
        };
        add(0), add(1);
        if (terms > 2) add(2);
        if (terms > 3) add(3);
        if constexpr (finishes_lanes<Reducer>) total = Reducer::finish_lanes(total, terms);
        return total;
    };
    write_packed_rows<V, V + 1, Registers>(*static_cast<const Kernel*>(kernel), out, part, rows, terms, total_of);
}

/// Only where each row picks its table, or some operand is the same along a row of results, or else for every row.
template <class Reducer, size_t V, class Kernel>
    requires(simd_float<value_t<Kernel>> && can_be_packed<Kernel, value_t<Kernel>, bit(V - 1) - 1> &&
             !contains<Kernel>(has::costly) && depends_on<Kernel>(bit(V - 2)) && depends_on<Kernel>(bit(V - 1)) &&
             (contains<Kernel>(has::lookup) ||
              std::cmp_less(std::min(leaves_along<Kernel, V - 2>, leaves_along<Kernel, V - 1>), Kernel::leaves)))
inline constexpr packed_fold packed_fold_for<Reducer, V, Kernel> = {fold_packed_rows<Reducer, V, Kernel, 1>,
                                                                    fold_packed_rows<Reducer, V, Kernel, 2>};

#endif

}  // namespace gf::inline GATHERFUSE_BUILD::detail
