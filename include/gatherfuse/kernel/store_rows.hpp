#pragma once

// The fused loop that writes a kernel's values to a destination.

#include "gatherfuse/kernel/rows.hpp"
#include "gatherfuse/kernel/walk.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

struct store_mode {
    bool prefetches = false;
    bool streams = false;
    /// Rows are short pieces, far apart in every operand.
    bool in_panel = false;
    const swept_rows* sweep = nullptr;
};

/// A row whose elements are looked up one by one saves a multiplication on each if its steps are known to be 1.
template <class Kernel, size_t V>
inline constexpr variable_set stored_row = picks_along<Kernel, V - 1, V> ? unit_row<V - 1> : bit(V - 1);

/// A long row is cut where its first whole cache line starts, since stores that straddle two lines are slow.
/// Costly values go by way of a buffer: a load that only seems to overlap a streaming store waits for that store, and
/// so each batch could wait for all the work of the one before.
template <bool Costly, class T, class Reader>
GATHERFUSE_INLINE void write_in_pieces(T* out, const Reader& row, interval run, bool streams) {
    constexpr int64_t size = sizeof(T);
    alignas(tuning::cache_line) std::array<T, Costly ? tuning::costly_piece : 1> held;
    const bool holds = Costly && streams;
    int64_t length = holds ? tuning::costly_piece : run.size();
    int64_t head = 0;
    if (run.size() * size >= tuning::shortest_aligned_stream_bytes) [[unlikely]]
        head = static_cast<int64_t>(-reinterpret_cast<std::uintptr_t>(out + run.begin) % tuning::cache_line) / size;
    interval piece{run.begin, std::min(run.end, run.begin + (head > 0 ? head : length))};
    for (;; piece = {piece.end, std::min(run.end, piece.end + length)}) {
        write_row<tail::batch, Costly>(holds ? held.data() : out + piece.begin, row, piece, streams && !Costly);
        if (holds) stream_bytes(displaced(out, piece.begin * size), displaced(held.data(), 0), piece.size() * size);
        if (piece.end == run.end) [[likely]]
            return;
    }
}

template <size_t V, class Kernel>
[[gnu::noinline]] void store_rows(const void* erased, const any_target& destination, const any_box& erased_part,
                                  const store_mode& how) {
    using T = value_t<Kernel>;
    constexpr size_t inner = V - 1;
    // Copies that the stores below cannot alias, so that they stay in registers.
    Kernel kernel = *static_cast<const Kernel*>(erased);
    target<T, V> out(destination);
    box<V> part = leading<V>(erased_part);
    store_mode mode = how;
    for_each_row(part, [&](const point<V>& at, interval run) GATHERFUSE_INLINE_LAMBDA {
        if constexpr (contains<Kernel>(has::lookup)) {
            if (mode.prefetches) {
                look_ahead(at, part, [&](const point<V>& ahead) GATHERFUSE_INLINE_LAMBDA {
                    if constexpr (picks_along<Kernel, inner, inner>) {
                        if (mode.in_panel) {
                            if (!mode.streams)
                                prefetch_bytes(out.row(ahead) + run.begin, run.size() * int64_t{sizeof(T)});
                            return kernel.template prefetch<inner, prefetch_request{bit(V - 2)}>(ahead, run);
                        }
                    }
                    kernel.template prefetch<inner, prefetch_request{}>(ahead, run);
                });
            }
        }
        auto row = read<inner, stored_row<Kernel, V>>(kernel, at, run);
        const auto write = [&](interval piece) GATHERFUSE_INLINE_LAMBDA {
            write_row<tail::scalar, false>(out.row(at) + piece.begin, row, piece, mode.streams);
        };
        if constexpr (picks_along<Kernel, inner, inner - 1>) {
            static constexpr swept_rows nothing{};
            row_sweep sweep(mode.sweep != nullptr ? *mode.sweep : nothing, at, part);
            const int64_t length = mode.sweep != nullptr ? tuning::sweep_piece : run.size();
            for (int64_t j = run.begin; j < run.end; j += length) {
                sweep.step();
                write({j, std::min(run.end, j + length)});
            }
        } else if constexpr (picks_along<Kernel, inner, V>) {
            write(run);
        } else {
            write_in_pieces<contains<Kernel>(has::series)>(out.row(at), row, run, mode.streams);
        }
    });
    if (mode.streams) finish_streaming();
}

/// The typed parts of a store. The functions are null if it has no fused loop.
struct store_functions {
    fit_test fits = nullptr;
    void (*rows)(const void* kernel, const any_target& out, const any_box& part, const store_mode& mode) = nullptr;
    /// The lanes that the fused loop computes at once, and those of a batch of the result's type.
    int64_t simd_width = 1;
    int64_t batch_width = 1;
    bool picks_elements = false;
};

template <size_t V, class Kernel, class T = value_t<Kernel>>
inline constexpr store_functions store_functions_for = [] {
    if constexpr (has_fused_store<Kernel>)
        return store_functions{fits_rows<V - 1, stored_row<Kernel, V>, Kernel>, store_rows<V, Kernel>,
                               simd_width_of<T, V - 1, Kernel, V>, width<T>, picks_along<Kernel, V - 1, V>};
    else
        return store_functions{.batch_width = width<T>};
}();

}  // namespace gf::inline GATHERFUSE_BUILD::detail
