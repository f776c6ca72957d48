#pragma once

// The fused loop of a reduction with few terms and short rows of results, such as many vectors times one small matrix.
// Several rows are packed into each batch, end to end. Each operand is loaded once for all of them, and a permutation
// for each term brings its elements to the lanes that need them.

#include "gatherfuse/core/word_registers.hpp"
#include "gatherfuse/kernel/apply.hpp"
#include "gatherfuse/kernel/either.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// Each has a register of its own, for every leaf.
inline constexpr int64_t most_packed_terms = 4;

/// What one batch of results is made from.
struct packed_shape {
    int64_t rows;
    int64_t columns;
    int64_t terms;
};

/// The strides of a leaf.
struct packed_steps {
    int64_t row;
    int64_t column;
    int64_t term;

    /// The elements from the first that it reads to the last.
    [[nodiscard]] GATHERFUSE_INLINE int64_t span(const packed_shape& shape) const {
        return (shape.rows - 1) * row + (shape.columns - 1) * column + (shape.terms - 1) * term + 1;
    }
};

/// Takes `rows` at a time, or what is left of them.
using packed_fold_loop = void (*)(const void* kernel, const any_target& out, const any_box& part, int64_t rows,
                                  int64_t terms);

template <class Reducer, size_t V, class Kernel>
inline constexpr packed_fold_loop packed_fold_for = nullptr;

#ifdef __AVX2__

/// Whether a kernel is made of stored numbers that load as `T`s, and of functions that have batches of those.
template <class Kernel, class T>
inline constexpr bool can_be_packed = Kernel::uses == 0 && Kernel::leaves == 0;
template <class Stored, size_t V, variable_set Uses, class T>
inline constexpr bool can_be_packed<load_kernel<Stored, V, Uses>, T> = std::same_as<Stored, T> || widens_to<Stored, T>;
template <class First, class Second, class T>
inline constexpr bool can_be_packed<either_kernel<First, Second>, T> = can_be_packed<Second, T>;
template <class Function, class Result, class Positions, class First, class... Rest, class T>
inline constexpr bool can_be_packed<apply_kernel<Function, Result, Positions, First, Rest...>, T> =
    (std::same_as<Function, fn::where<T>> ? std::same_as<value_t<First>, bool>
                                          : applies_to_batches<Function, T, First, Rest...>) &&
    (can_be_packed<First, T> && ... && can_be_packed<Rest, T>);

/// The first row of a batch, counted from that of its reader, and a term.
struct packed_position {
    int64_t row;
    size_t term;
};

/// The word of a leaf that each word of a batch takes for the first term, if an element has that many `words`. Spare
/// lanes take the first element again.
[[GATHERFUSE_LEAN]] inline word_register packed_sources(const packed_shape& shape, const packed_steps& steps,
                                                        int words) {
    const auto columns = static_cast<int>(shape.columns);
    const word_register word = word_register(lane_numbers<std::int32_t>().data);
    const word_register lane = (word >> (words - 1)) & (word < static_cast<int>(shape.rows) * columns * words);
    const word_register row = lane * ((256 + columns - 1) / columns) >> 8;
    return (row * static_cast<int>(steps.row) + (lane - row * columns) * static_cast<int>(steps.column)) * words +
           (word & (words - 1));
}

/// The first `count` elements at `data`, as `T`s.
template <class T, class Stored>
GATHERFUSE_INLINE word_register words_as(const Stored* data, int64_t count) {
    return word_register(load_as<T>(data, partial_batch{0, count}).data);
}

/// `Moves` is false for a leaf that all rows share, whose batches are made beforehand.
template <class Stored, bool Moves>
struct packed_reader {
    using value_type = Stored;
    template <class Lane>
    static constexpr bool native = true;
    const Stored* data;
    int64_t row_step;
    int64_t span;
    /// The sources of a permutation, or else the batch itself.
    word_register of_term[most_packed_terms];  // NOLINT(*-avoid-c-arrays)

    template <class Lane>
    [[nodiscard]] GATHERFUSE_INLINE batch<Lane> simd(packed_position at) const {
        using whole = decltype(batch<Lane>::data);
        if constexpr (Moves)
            return whole(permuted(words_as<Lane>(data + at.row * row_step, span), of_term[at.term]));
        else
            return whole(of_term[at.term]);
    }
    /// The hardware does not follow masked loads.
    GATHERFUSE_INLINE void prefetch([[maybe_unused]] int64_t row, int64_t /*count*/) const {
        if constexpr (Moves) prefetch_line(displaced(data + row * row_step, tuning::permuted_ahead_bytes));
    }
};

/// The reader of a kernel that `can_be_packed` in lanes of `T`, for rows from `at` on.
template <class T, class Kernel, size_t V>
GATHERFUSE_INLINE auto read_packed(const Kernel& kernel, const point<V>& at, const packed_shape& /*shape*/) {
    return uniform_reader<value_t<Kernel>>{kernel.value(at)};
}

template <class T, class Stored, size_t V, variable_set Uses>
GATHERFUSE_INLINE auto read_packed(const load_kernel<Stored, V, Uses>& leaf, const point<V>& at,
                                   const packed_shape& shape) {
    constexpr bool moves = (Uses & bit(V - 3)) != 0;
    constexpr int words = sizeof(T) / word_bytes;
    const packed_steps steps{nth_of<V - 3>(leaf.strides), nth_of<V - 2>(leaf.strides), nth_of<V - 1>(leaf.strides)};
    const Stored* const data = leaf.data + dot<Uses>(at, leaf.strides);
    const int64_t span = steps.span({shape.rows, shape.columns, moves ? shape.terms : 1});
    const word_register sources = packed_sources(shape, steps, words);
    const auto of_term = [&](int64_t term) GATHERFUSE_INLINE_LAMBDA {
        const int64_t offset = std::min(term, shape.terms - 1) * steps.term;
        if constexpr (moves)
            return sources + static_cast<int>(offset) * words;
        else
            return permuted(words_as<T>(data + offset, span), sources);
    };
    return packed_reader<Stored, moves>{data, steps.row, span, {of_term(0), of_term(1), of_term(2), of_term(3)}};
}

template <class T, class First, class Second, size_t V>
GATHERFUSE_INLINE auto read_packed(const either_kernel<First, Second>& kernel, const point<V>& at,
                                   const packed_shape& shape) {
    return read_packed<T>(kernel.second, at, shape);
}

template <class T, class Function, class Result, size_t... I, class... Children, size_t V>
GATHERFUSE_INLINE auto read_packed(const apply_kernel<Function, Result, std::index_sequence<I...>, Children...>& kernel,
                                   const point<V>& at, const packed_shape& shape) {
    return apply_reader<Function, Result, std::index_sequence<I...>,
                        decltype(read_packed<T>(in_slot<I, Children>(kernel.children).value, at, shape))...>{
        kernel.function, list_of(read_packed<T>(in_slot<I, Children>(kernel.children).value, at, shape)...)};
}

/// It reads any short gaps between a leaf's elements, and discards them. Another thread may be writing those.
template <class Reducer, size_t V, class Kernel>
[[GATHERFUSE_LEAN, gnu::no_sanitize_thread]] void fold_packed_rows(const void* erased, const any_target& destination,
                                                                   const any_box& erased_part, int64_t most_rows,
                                                                   int64_t terms) {
    using T = value_t<Kernel>;
    const auto& kernel = *static_cast<const Kernel*>(erased);
    const target<T, V> results(destination);
    const box<V> part = leading<V>(erased_part);
    const interval rows = part[V - 2];
    point<V> at = corner_of(part);
    do {
        for (at[V - 2] = rows.begin; at[V - 2] < rows.end;) {
            const int64_t left = rows.end - at[V - 2];
            const packed_shape shape{std::min(most_rows, left), part[V - 1].size(), terms};
            const int64_t count = shape.rows * shape.columns;
            auto reader = read_packed<T>(kernel, with(at, 0), shape);
            T* out = results.row(at) + at[V - 1];
            int64_t row = 0;
            for (; row + shape.rows <= left; row += shape.rows, out += count) {
                batch<T> total(convert<T>(Reducer::start()));
                const auto add = [&](size_t term) GATHERFUSE_INLINE_LAMBDA {
                    total = Reducer::monoid::simd(total, load_batch<T>(reader, packed_position{row, term}));
                };
                reader.prefetch(row, 0);
                prefetch_line(displaced(out, tuning::permuted_ahead_bytes));
                add(0), add(1);
                if (terms > 2) add(2);
                if (terms > 3) add(3);
                total = Reducer::finish_lanes(total, terms);
                count == width<T> ? total.store_unaligned(out) : store_first(out, total, count);
            }
            at[V - 2] += row;
        }
    } while (next_plane(at, part));
}

/// Only where some operand is the same along a row of results, or else for every row.
template <class Reducer, size_t V, class Kernel>
    requires(simd_float<value_t<Kernel>> && can_be_packed<Kernel, value_t<Kernel>> && !contains<Kernel>(has::costly) &&
             depends_on<Kernel>(bit(V - 2)) && depends_on<Kernel>(bit(V - 1)) &&
             std::min(leaves_along<Kernel, V - 2>, leaves_along<Kernel, V - 1>) < leaves_along<Kernel, V> &&
             requires(batch<value_t<Kernel>> totals) { Reducer::finish_lanes(totals, 1); })
inline constexpr packed_fold_loop packed_fold_for<Reducer, V, Kernel> = fold_packed_rows<Reducer, V, Kernel>;

#endif

}  // namespace gf::inline GATHERFUSE_BUILD::detail
