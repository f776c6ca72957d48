#pragma once

// A fused loop computes in the lanes of one type. If only its result has another, as when it is quantised or stored as
// 16-bit floats, the loop still runs, and its values are converted a piece at a time on their way out.

#include "gatherfuse/kernel/apply.hpp"
#include "gatherfuse/kernel/slim_rows.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

template <class T, class Source>
using conversion_kernel = apply_kernel<in_type<fn::identity, T>, T, std::index_sequence<0>, Source>;

template <class Kernel, size_t V>
inline constexpr bool converts_fused_rows = false;
template <class T, class Source, size_t V>
    requires(contains<Source>(has::arithmetic) && !conversion_kernel<T, Source>::fuses)
inline constexpr bool converts_fused_rows<conversion_kernel<T, Source>, V> =
    has_fused_store<Source, V> && !picks_along<Source, V - 1, V>;

/// The same kernel, whose type no longer says that it needs strips.
template <class T, class Source>
struct converted_rows : conversion_kernel<T, Source> {
    static constexpr unsigned traits = Source::traits;

    [[nodiscard]] GATHERFUSE_INLINE const Source& source() const { return child<0>(*this); }
};

template <size_t V, class T, class Source>
[[GATHERFUSE_APART]] void store_converted_rows(const void* erased, const any_target& destination,
                                               const any_box& erased_part, const store_mode& mode) {
    constexpr size_t inner = V - 1;
    Source kernel = static_cast<const converted_rows<T, Source>*>(erased)->source();
    target<T, V> out(destination);
    box<V> part = leading<V>(erased_part);
    alignas(tuning::cache_line) std::array<value_t<Source>, tuning::converted_piece> held;
    const void* const operand = held.data();
    for_each_row(part, [&](const point<V>& at, interval run) GATHERFUSE_INLINE_LAMBDA {
        if constexpr (contains<Source>(has::lookup))
            if (mode.prefetches) prefetch_later_row(kernel, out, at, part, mode);
        auto row = read_row<inner>(kernel, at, run);
        for (int64_t j = run.begin; j < run.end; j += tuning::converted_piece) {
            const interval piece{j, std::min(run.end, j + tuning::converted_piece)};
            write_row<tail::batch, contains<Source>(has::series)>(held.data(), row, piece, false);
            convert_strip<T, value_t<Source>>(nullptr, out.row(at) + j, &operand, piece.size());
        }
    });
}

template <size_t V, class T, class Source>
inline constexpr store_functions store_functions_for<V, converted_rows<T, Source>, T> = {
    .fits =
        [](const void* kernel) {
            return is_dense<V - 1, dense_row<Source, V - 1>>(
                static_cast<const converted_rows<T, Source>*>(kernel)->source());
        },
    .rows = store_converted_rows<V, T, Source>,
    .simd_width = width<value_t<Source>>,
    .batch_width = width<T>,
    .converts = true};

/// The kernel that a store over `V` counters should run in place of `kernel`.
template <size_t V, class Kernel>
GATHERFUSE_INLINE const Kernel& stored_kernel(const Kernel& kernel) {
    return kernel;  // NOLINT(bugprone-return-const-ref-from-parameter): the caller copies it at once
}
template <size_t V, class T, class Source>
    requires converts_fused_rows<conversion_kernel<T, Source>, V> &&
             (!has_slim_store<conversion_kernel<T, Source>, V>) &&
             (!contains<Source>(has::generated_index | has::column_list))
GATHERFUSE_INLINE converted_rows<T, Source> stored_kernel(const conversion_kernel<T, Source>& kernel) {
    return {kernel};
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
