#pragma once

// The fused loop that writes a kernel's values to a destination.

#include "gatherfuse/kernel/packed_rows.hpp"
#include "gatherfuse/kernel/rows.hpp"
#include "gatherfuse/kernel/walk.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

struct store_mode {
    bool prefetches = false;
    bool streams = false;
    /// Rows are short pieces, far apart in every operand.
    bool in_panel = false;
    const swept_rows* sweep = nullptr;
    /// A narrow row prefetches only if its number has none of these bits.
    int64_t quiet_rows = 0;
    /// The rows in one batch, if they are packed.
    int64_t packed_rows = 0;
};

/// A row whose elements are looked up one by one saves a multiplication on each if its steps are known to be 1.
template <class Kernel, size_t V>
inline constexpr variable_set stored_row = picks_along<Kernel, V - 1, V> ? unit_row<V - 1> : dense_row<Kernel, V - 1>;

/// A lone leaf has nothing to fuse, nor has a kernel that is the same all along a row.
template <class Kernel, size_t V>
concept has_fused_store = simd_element<value_t<Kernel>> && !needs_strips<Kernel> &&
                          (has_fused_loops<Kernel> || !contains<Kernel>(has::lookup)) && Kernel::nodes > 1 &&
                          depends_on<Kernel>(bit(V - 1));

/// Stores that straddle two cache lines are slow, so a long row starts with these elements, which come before its first
/// whole line.
template <class T>
GATHERFUSE_INLINE int64_t head_of(const T* out, interval run) {
    if (run.size() * int64_t{sizeof(T)} < tuning::shortest_aligned_stream_bytes) [[likely]]
        return 0;
    return elements_before_line(out + run.begin);
}

/// The speed of short rows follows the instructions spent on each, so the head has code of its own, and no loop.
template <class T, class Reader>
GATHERFUSE_INLINE void write_aligned(T* out, const Reader& row, interval run, bool streams) {
    if (const int64_t head = head_of(out, run) & (width<T> - 1); head > 0) [[unlikely]] {
        write_first(out + run.begin, load_batch<T>(row, partial_batch{run.begin, head}), head, streams);
        run.begin += head;
    }
    write_row<tail::batch, false>(out + run.begin, row, run, streams);
}

/// Costly values are streamed by way of a buffer: a load that only seems to overlap a streaming store waits for that
/// store, and so each batch could wait for all the work of the one before.
template <class T, class Reader>
GATHERFUSE_INLINE void write_in_pieces(T* out, const Reader& row, interval run, bool streams) {
    constexpr int64_t size = sizeof(T);
    alignas(tuning::cache_line) std::array<T, tuning::costly_piece> held;
    const int64_t length = streams ? tuning::costly_piece : run.size();
    const int64_t head = head_of(out, run);
    interval piece{run.begin, std::min(run.end, run.begin + (head > 0 ? head : length))};
    for (;; piece = {piece.end, std::min(run.end, piece.end + length)}) {
        write_row<tail::batch, true>(streams ? held.data() : out + piece.begin, row, piece, false);
        if (streams) stream_bytes(displaced(out, piece.begin * size), displaced(held.data(), 0), piece.size() * size);
        if (piece.end == run.end) [[likely]]
            return;
    }
}

/// Asks for what the row some way after `at` will need, if the box has that row.
template <class Kernel, class T, size_t V>
GATHERFUSE_INLINE void prefetch_later_row(const Kernel& kernel, [[maybe_unused]] const target<T, V>& out, point<V> at,
                                          const box<V>& part, [[maybe_unused]] const store_mode& mode) {
    constexpr size_t inner = V - 1;
    const interval run = part[inner];
    at[V - 2] += tuning::prefetch_distance;
    if (at[V - 2] >= part[V - 2].end) return;
    if constexpr (picks_along<Kernel, inner, inner>) {
        if (mode.in_panel) {
            if (!mode.streams) prefetch_bytes(out.row(at) + run.begin, run.size() * int64_t{sizeof(T)});
            return kernel.template prefetch<inner, prefetch_request{bit(V - 2)}>(at, run);
        }
    }
    kernel.template prefetch<inner, prefetch_request{}>(at, run);
}

template <size_t V, class Kernel>
[[GATHERFUSE_APART]] void store_rows(const void* erased, const any_target& destination, const any_box& erased_part,
                                     const store_mode& how) {
    using T = value_t<Kernel>;
    constexpr size_t inner = V - 1;
    // Copies that the stores below cannot alias, so that they stay in registers.
    Kernel kernel = *static_cast<const Kernel*>(erased);
    target<T, V> out(destination);
    box<V> part = leading<V>(erased_part);
    store_mode mode = how;
    // `for_each_row` would have the compiler go over all of this twice more, for every expression that is stored.
    point<V> at = corner_of(part);
    const interval run = part[inner];
    do {
        for (at[V - 2] = part[V - 2].begin; at[V - 2] < part[V - 2].end; ++at[V - 2]) {
            if constexpr (contains<Kernel>(has::lookup))
                if (mode.prefetches) prefetch_later_row(kernel, out, at, part, mode);
            auto row = read<inner, stored_row<Kernel, V>>(kernel, at, run);
            if constexpr (picks_along<Kernel, inner, inner - 1>) {
                static constexpr swept_rows nothing{};
                row_sweep sweep(mode.sweep != nullptr ? *mode.sweep : nothing, at, part);
                const int64_t length = mode.sweep != nullptr ? tuning::sweep_piece : run.size();
                for (int64_t j = run.begin; j < run.end; j += length) {
                    sweep.step();
                    write_row<tail::scalar, false>(out.row(at) + j, row, {j, std::min(run.end, j + length)},
                                                   mode.streams);
                }
            } else if constexpr (picks_along<Kernel, inner, V>) {
                write_row<tail::scalar, false>(out.row(at) + run.begin, row, run, mode.streams);
            } else if constexpr (contains<Kernel>(has::series)) {
                write_in_pieces(out.row(at), row, run, mode.streams);
            } else {
                write_aligned(out.row(at), row, run, mode.streams);
            }
        }
    } while (next_plane(at, part));
    if (mode.streams) finish_streaming();
}

/// For rows of up to `narrow_lanes` elements: one batch each.
template <size_t V, class Kernel>
[[GATHERFUSE_APART]] void store_narrow_rows(const void* erased, const any_target& destination,
                                            const any_box& erased_part, const store_mode& how) {
    using T = value_t<Kernel>;
    const int64_t quiet_rows = how.quiet_rows;
    Kernel kernel = *static_cast<const Kernel*>(erased);
    target<T, V> out(destination);
    for_each_row(leading<V>(erased_part), [&](const point<V>& at, interval run) GATHERFUSE_INLINE_LAMBDA {
        store_narrow(out.row(at) + run.begin, load_narrow_row<V - 1>(kernel, at, run, (at[V - 2] & quiet_rows) == 0),
                     run.size());
    });
}

/// For a loop along one counter, whose elements have gaps between them, as the members of structs and the components of
/// vectors do. Strips would pass over the same cache lines once for each operand.
template <size_t Along, size_t V, class Kernel>
[[GATHERFUSE_LEAN]] void store_spaced_line(const void* erased, const any_target& destination, const any_box& part,
                                           const store_mode& /*how*/) {
    const interval run = part[Along];
    auto line = read<Along>(*static_cast<const Kernel*>(erased), point<V>{}, run);
    auto* const out = reinterpret_cast<value_t<Kernel>*>(destination.data);
    const int64_t step = destination.strides[Along];
    for_each_scalar(run, [&](int64_t j) GATHERFUSE_INLINE_LAMBDA { out[j * step] = line.at(j); });
}

/// A column is most often a part of a `stack`, whose result has gaps. Any other line needs several operands to gain.
template <class Kernel, size_t V>
concept has_spaced_store =
    std::has_single_bit(Kernel::uses) && simd_element<value_t<Kernel>> && !needs_strips<Kernel> &&
    !contains<Kernel>(has::lookup | has::costly | has::affine) && Kernel::nodes > 1 && leaves_along<Kernel, V - 1> != 1;

using rows_loop = void (*)(const void* kernel, const any_target& out, const any_box& part, const store_mode& mode);

template <size_t V, class Kernel>
inline constexpr rows_loop packed_store_for = nullptr;

#ifdef __AVX2__
/// It reads any short gaps between a leaf's elements, and discards them. Another thread may be writing those.
template <size_t V, class Kernel>
[[GATHERFUSE_LEAN, gnu::no_sanitize_thread]] void store_packed_rows(const void* kernel, const any_target& out,
                                                                    const any_box& part, const store_mode& mode) {
    write_packed_rows<V, V>(*static_cast<const Kernel*>(kernel), out, part, mode.packed_rows, 1,
                            [](const auto& reader)
                                GATHERFUSE_INLINE_LAMBDA { return load_batch<value_t<Kernel>>(reader, size_t{0}); });
}

/// Only for arithmetic on lists of columns, or with an operand that is broadcast. Other short rows mostly merge into
/// long ones.
template <size_t V, class Kernel>
    requires(simd_float<value_t<Kernel>> && can_be_packed<Kernel, value_t<Kernel>, bit(V - 1)> &&
             contains<Kernel>(has::arithmetic) && !contains<Kernel>(has::costly) && depends_on<Kernel>(bit(V - 2)) &&
             (contains<Kernel>(has::column_list) ||
              std::cmp_less(std::min(leaves_along<Kernel, V - 2>, leaves_along<Kernel, V - 1>), Kernel::leaves)))
inline constexpr rows_loop packed_store_for<V, Kernel> = store_packed_rows<V, Kernel>;
#endif

/// The typed parts of a store. The functions are null if it has no fused loop.
struct store_functions {
    fit_test fits = nullptr;
    rows_loop rows = nullptr;
    rows_loop narrow_rows = nullptr;
    rows_loop packed_rows = nullptr;
    rows_loop spaced_line = nullptr;
    /// The counter that it runs along.
    size_t line_counter = 0;
    /// The lanes that the fused loop computes at once, and those of a batch of the result's type.
    int64_t simd_width = 1;
    int64_t batch_width = 1;
    bool picks_elements = false;
    /// The fused loop computes in another type, and writes past no cache.
    bool converts = false;
};

template <size_t V, class Kernel, class T = value_t<Kernel>>
inline constexpr store_functions store_functions_for = [] {
    store_functions functions{.batch_width = width<T>};
    if constexpr (has_fused_store<Kernel, V>) {
        functions.fits = fits_rows<V - 1, stored_row<Kernel, V>, Kernel>;
        functions.rows = store_rows<V, Kernel>;
        functions.packed_rows = packed_store_for<V, Kernel>;
        functions.simd_width = simd_width_of<T, V - 1, Kernel, V>;
        functions.picks_elements = picks_along<Kernel, V - 1, V>;
        // Most lanes of a narrow row are idle, which costly work cannot afford.
        if constexpr (has_narrow_batches && simd_width_of<T, V - 1, Kernel, V> > 1 && !contains<Kernel>(has::costly) &&
                      depends_on<Kernel>(bit(V - 2)) && !picks_along<Kernel, V - 1, V>)
            functions.narrow_rows = store_narrow_rows<V, Kernel>;
    }
    if constexpr (has_spaced_store<Kernel, V>) {
        functions.line_counter = nth_variable<Kernel::uses, 0>;
        functions.spaced_line = store_spaced_line<nth_variable<Kernel::uses, 0>, V, Kernel>;
    }
    return functions;
}();

}  // namespace gf::inline GATHERFUSE_BUILD::detail
