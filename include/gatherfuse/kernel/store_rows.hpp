#pragma once

// The loop that writes a kernel's values to a destination.

#include "gatherfuse/kernel/rows.hpp"
#include "gatherfuse/kernel/walk.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

struct store_mode {
    bool dense = false;
    bool unit = false;
    bool prefetches = false;
    bool streams = false;
    /// Rows are short pieces, far apart in every operand.
    bool in_panel = false;
    const swept_rows* sweep = nullptr;
};

/// With `Steps` as `unit_steps`, the loop is leaner: for when the instructions between one row and the next are what
/// counts.
template <class T, size_t V, class Kernel, variable_set Steps = 0>
[[gnu::noinline]] void store_rows(const void* erased, const any_target& destination, const any_box& erased_part,
                                  const store_mode& how) {
    constexpr size_t inner = V - 1;
    constexpr bool unit = Steps == unit_steps;
    constexpr bool picks_elements = picks_along<Kernel, inner, V>;
    // Copies that the stores below cannot alias, so that they stay in registers.
    Kernel kernel = *static_cast<const Kernel*>(erased);
    target<T, V> out(destination);
    box<V> part = leading<V>(erased_part);
    store_mode mode = how;
    for_each_row(part, [&](const point<V>& at, interval run) GATHERFUSE_INLINE_LAMBDA {
        if constexpr (contains<Kernel>(has::lookup)) {
            if (mode.prefetches) {
                look_ahead(at, part, [&](const point<V>& ahead) GATHERFUSE_INLINE_LAMBDA {
                    if constexpr (!unit && picks_along<Kernel, inner, inner>) {
                        if (mode.in_panel) {
                            if (!mode.streams)
                                prefetch_bytes(out.row(ahead) + run.begin * out.step(),
                                               run.size() * int64_t{sizeof(T)});
                            return kernel.template prefetch<inner, prefetch_request{bit(V - 2)}>(ahead, run);
                        }
                    }
                    kernel.template prefetch<inner, prefetch_request{}>(ahead, run);
                });
            }
        }
        auto row = read < inner, bit(inner) | Steps > (kernel, at, run);
        const int64_t step = unit ? 1 : out.step();
        const auto write = [&](interval piece) GATHERFUSE_INLINE_LAMBDA {
            write_row<tail_for<Kernel, unit && !picks_elements>>(out.row(at) + piece.begin * step, step, row, piece,
                                                                 unit || mode.dense, mode.streams);
        };
        if constexpr (picks_along<Kernel, inner, inner - 1>) {
            static constexpr swept_rows nothing{};
            row_sweep sweep(mode.sweep != nullptr ? *mode.sweep : nothing, at, part);
            const int64_t length = mode.sweep != nullptr ? tuning::sweep_piece : run.size();
            for (int64_t j = run.begin; j < run.end; j += length) {
                sweep.step();
                write({j, std::min(run.end, j + length)});
            }
        } else {
            write(run);
        }
    });
    if (mode.streams) finish_streaming();
}

/// Lookups are what makes the work between two rows count. Next to a costly function it is lost, and so is not
/// compiled.
template <class Kernel>
inline constexpr bool has_lean_loop = contains<Kernel>(has::lookup) && !contains<Kernel>(has::costly);

/// The typed parts of a store.
struct store_functions {
    using loop = void (*)(const void* kernel, const any_target& out, const any_box& part, const store_mode& mode);
    row_facts (*facts)(const void* kernel);
    loop any_rows;
    loop unit_rows;
    /// The lanes that are stored at once, and those that are computed at once.
    int64_t store_width;
    int64_t simd_width;
};

template <class T, size_t V, class Kernel>
inline constexpr store_functions store_functions_for{facts_of<V - 1, Kernel>, store_rows<T, V, Kernel>,
                                                     store_rows<T, V, Kernel, has_lean_loop<Kernel> ? unit_steps : 0>,
                                                     width<T>, simd_width_of<T, V - 1, Kernel, V>};

}  // namespace gf::inline GATHERFUSE_BUILD::detail
