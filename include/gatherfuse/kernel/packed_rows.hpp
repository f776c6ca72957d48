#pragma once

// Short rows are *packed* into a batch end to end. Each operand is loaded once for all of them, and a permutation
// brings its elements to the lanes that need them. A reduction has one permutation for each term, and may load two
// registers of an operand.

#include "gatherfuse/kernel/apply.hpp"
#include "gatherfuse/kernel/pick.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// Each has a register of its own, for every leaf.
inline constexpr int64_t most_packed_terms = 4;

/// What one batch is made from.
struct packed_shape {
    int64_t rows;
    int64_t columns;
    int64_t terms;
    /// Under a list of columns: how many there are to pick from.
    int64_t listed = 1;
};

/// The strides of a leaf.
struct packed_steps {
    int64_t row;
    int64_t column;
    int64_t term;
    int64_t listed;

    /// The elements from the first that it may read to the last.
    [[nodiscard]] GATHERFUSE_INLINE int64_t span(const packed_shape& shape) const {
        return (shape.rows - 1) * row + (shape.columns - 1) * column + (shape.terms - 1) * term +
               (shape.listed - 1) * listed + 1;
    }
};

#ifdef __AVX2__

/// Whether a kernel is made of stored numbers that load as `T`s, and of functions that have batches of those. It may
/// gather them by an index that is stored, and varies with just the variables `Picking`.
template <class Kernel, class T, variable_set Picking>
inline constexpr bool can_be_packed = Kernel::uses == 0 && Kernel::leaves == 0;
template <class Stored, size_t V, variable_set Uses, class T, variable_set Picking>
inline constexpr bool can_be_packed<load_kernel<Stored, V, Uses>, T, Picking> =
    std::same_as<Stored, T> || widens_to<Stored, T>;
template <class First, class Second, class T, variable_set Picking>
inline constexpr bool can_be_packed<either_kernel<First, Second>, T, Picking> = can_be_packed<Second, T, Picking>;
template <size_t Slot, class Bounds, class Position, variable_set Uses, class Body, class T, variable_set Picking>
inline constexpr bool can_be_packed<pick_kernel<Slot, Bounds, load_kernel<Position, Slot, Uses>, Body>, T, Picking> =
    Uses == Picking && !Bounds::drops && !contains<Body>(has::lookup) && can_be_packed<Body, T, Picking>;
template <class Function, class Result, class Positions, class... Children, class T, variable_set Picking>
inline constexpr bool can_be_packed<apply_kernel<Function, Result, Positions, Children...>, T, Picking> =
    computes_in_lanes<Function, T, Children...> && (can_be_packed<Children, T, Picking> && ...);

/// Which element of its batch each word belongs to. `Column` is the counter that runs along the rows, and a batch loads
/// up to that many `Registers` of a leaf that may vary along it.
template <class T, size_t Column, int Registers>
struct packed_lanes {
    static constexpr int words = sizeof(T) / word_bytes;
    packed_shape shape;
    word_register row;
    word_register column;
    /// Under a list of columns: the one that it names.
    word_register listed;

    /// Spare lanes take the first element again.
    GATHERFUSE_INLINE static packed_lanes of(const packed_shape& shape) {
        const auto columns = static_cast<int>(shape.columns);
        const word_register lane = (word() >> (words - 1)) & (word() < static_cast<int>(shape.rows) * columns * words);
        const word_register row = lane * ((256 + columns - 1) / columns) >> 8;
        return {shape, row, lane - row * columns, word_register{}};
    }

    /// The word of a leaf that each takes for the first term.
    [[nodiscard]] GATHERFUSE_INLINE word_register sources(const packed_steps& steps) const {
        return (row * static_cast<int>(steps.row) + column * static_cast<int>(steps.column) +
                listed * static_cast<int>(steps.listed)) *
                   words +
               (word() & (words - 1));
    }

private:
    GATHERFUSE_INLINE static word_register word() { return word_register(lane_numbers<std::int32_t>().data); }
};

/// One register for each term.
struct term_registers {
    word_register of[most_packed_terms];  // NOLINT(*-avoid-c-arrays)
};

/// A leaf that all rows share has its batches made beforehand. The position of a batch is the number of its term.
template <class Stored>
struct shared_terms {
    using value_type = Stored;
    template <class Lane>
    static constexpr bool native = true;
    const term_registers* batches;

    template <class Lane>
    [[nodiscard]] GATHERFUSE_INLINE batch<Lane> simd(size_t term) const {
        return decltype(batch<Lane>::data)(batches->of[term]);
    }
};

/// Any other has its `words` loaded for each batch of rows.
template <class Stored, int Registers>
struct permuted_terms {
    using value_type = Stored;
    template <class Lane>
    static constexpr bool native = true;
    word_register words;
    word_register later_words;
    const term_registers* sources;

    template <class Lane>
    [[nodiscard]] GATHERFUSE_INLINE batch<Lane> simd(size_t term) const {
        return decltype(batch<Lane>::data)(Registers == 1 ? permuted(words, sources->of[term])
                                                          : permuted(words, later_words, sources->of[term]));
    }
};

// A kernel is first *packed*, once for all its rows. Each batch of those is then *loaded*, which gives a reader of
// terms.

template <class Stored, size_t V, variable_set Uses, class T, int Registers>
struct packed_leaf {
    using value_type = Stored;
    const Stored* data;
    point<V> strides;
    int64_t span;
    term_registers sources;
};

template <class Stored>
struct packed_table {
    using value_type = Stored;
    term_registers batches;
};

template <class Bounds, class Index, class Body>
struct packed_pick {
    using value_type = value_t<Body>;
    [[no_unique_address]] Bounds bounds;
    int64_t size;
    Index index;
    Body body;
};

template <class T, size_t N>
GATHERFUSE_INLINE uniform_reader<T> load_packed(const uniform_reader<T>& constant, const point<N>& /*at*/) {
    return constant;
}

template <class Stored, size_t N>
GATHERFUSE_INLINE shared_terms<Stored> load_packed(const packed_table<Stored>& table, const point<N>& /*at*/) {
    return {&table.batches};
}

template <class Stored, size_t V, variable_set Uses, class T, int Registers>
GATHERFUSE_INLINE permuted_terms<Stored, Registers> load_packed(const packed_leaf<Stored, V, Uses, T, Registers>& leaf,
                                                                const point<V>& at) {
    const Stored* const first = leaf.data + dot<Uses>(at, leaf.strides);
    // The hardware does not follow masked loads.
    prefetch_line(displaced(first, tuning::permuted_ahead_bytes));
    if (Registers == 1 || leaf.span <= width<T>) return {words_as<T>(first, leaf.span), word_register{}, &leaf.sources};
    prefetch_line(displaced(first + width<T>, tuning::permuted_ahead_bytes));
    return {words_as<T>(first, width<T>), words_as<T>(first + width<T>, leaf.span - width<T>), &leaf.sources};
}

template <class Bounds, class Index, class Body, size_t N>
GATHERFUSE_INLINE auto load_packed(const packed_pick<Bounds, Index, Body>& pick, const point<N>& at) {
    return load_packed(pick.body, with(at, pick.bounds.resolve(pick.index.value(at), pick.size)));
}

template <class Function, class Result, size_t... I, class... Children, size_t N>
GATHERFUSE_INLINE auto load_packed(const apply_reader<Function, Result, std::index_sequence<I...>, Children...>& packed,
                                   const point<N>& at) {
    return apply_reader<Function, Result, std::index_sequence<I...>,
                        decltype(load_packed(nth<I>(packed.children), at))...>{
        packed.function, list_of(load_packed(nth<I>(packed.children), at)...)};
}

/// Packs a kernel that `can_be_packed`, for rows that start where that of the `corner` does.
template <class Kernel, size_t N, class T, size_t Column, int Registers>
GATHERFUSE_INLINE auto pack_kernel(const Kernel& kernel, const point<N>& corner,
                                   const packed_lanes<T, Column, Registers>& /*lanes*/) {
    return uniform_reader<value_t<Kernel>>{kernel.value(corner)};
}

template <class Stored, size_t V, variable_set Uses, size_t N, class T, size_t Column, int Registers>
GATHERFUSE_INLINE auto pack_kernel(const load_kernel<Stored, V, Uses>& leaf, const point<N>& corner,
                                   const packed_lanes<T, Column, Registers>& lanes) {
    constexpr bool has_terms = N > Column + 1;
    constexpr bool moves = (Uses & (bit(Column - 1) | bit(N))) != 0;
    packed_steps steps{nth_of<Column - 1>(leaf.strides), nth_of<Column>(leaf.strides), 0, 0};
    if constexpr (has_terms) steps.term = nth_of<Column + 1>(leaf.strides);
    if constexpr (!has_terms && V > N) steps.listed = nth_of<N>(leaf.strides);
    const packed_shape& shape = lanes.shape;
    const int64_t span = steps.span({shape.rows, shape.columns, moves ? shape.terms : 1, shape.listed});
    const word_register sources = lanes.sources(steps);
    const auto of_term = [&](int64_t term) GATHERFUSE_INLINE_LAMBDA {
        const int64_t offset = std::min(term, shape.terms - 1) * steps.term;
        if constexpr (moves)
            return sources + static_cast<int>(offset) * lanes.words;
        else
            return permuted(words_as<T>(leaf.data + nth_of<Column>(corner) * steps.column + offset, span), sources);
    };
    term_registers terms{{of_term(0)}};
    if constexpr (has_terms) terms = {{of_term(0), of_term(1), of_term(2), of_term(3)}};
    if constexpr (moves)
        return packed_leaf<Stored, V, Uses, T, (Uses & bit(Column)) != 0 ? Registers : 1>{leaf.data, leaf.strides, span,
                                                                                          terms};
    else
        return packed_table<Stored>{terms};
}

template <class First, class Second, size_t N, class T, size_t Column, int Registers>
GATHERFUSE_INLINE auto pack_kernel(const either_kernel<First, Second>& kernel, const point<N>& corner,
                                   const packed_lanes<T, Column, Registers>& lanes) {
    return pack_kernel(kernel.second, corner, lanes);
}

template <size_t N, class Bounds, class Index, class Body, class T, size_t Column, int Registers>
GATHERFUSE_INLINE auto pack_kernel(const pick_kernel<N, Bounds, Index, Body>& kernel, const point<N>& corner,
                                   packed_lanes<T, Column, Registers> lanes) {
    if constexpr (depends_on<Index>(bit(Column))) {
        lanes.shape.listed = kernel.size;
        point<N> at = corner;
#pragma GCC unroll 1
        for (int column = 0; column < lanes.shape.columns; ++column, ++at[Column])
            lanes.listed |=
                (lanes.column == column) & static_cast<int>(kernel.bounds.resolve(kernel.index.value(at), kernel.size));
        // The permutations do the picking, so each row is loaded from its first column.
        return packed_pick<unchecked_bounds, constant_kernel<int64_t>,
                           decltype(pack_kernel(kernel.body, corner, lanes))>{
            {}, kernel.size, {0}, pack_kernel(kernel.body, corner, lanes)};
    } else {
        return packed_pick<Bounds, Index, decltype(pack_kernel(kernel.body, corner, lanes))>{
            kernel.bounds, kernel.size, kernel.index, pack_kernel(kernel.body, corner, lanes)};
    }
}

template <class Function, class Result, size_t... I, class... Children, size_t N, class T, size_t Column, int Registers>
GATHERFUSE_INLINE auto pack_kernel(const apply_kernel<Function, Result, std::index_sequence<I...>, Children...>& kernel,
                                   const point<N>& corner, const packed_lanes<T, Column, Registers>& lanes) {
    return apply_reader<Function, Result, std::index_sequence<I...>,
                        decltype(pack_kernel(in_slot<I, Children>(kernel.children).value, corner, lanes))...>{
        kernel.function, list_of(pack_kernel(in_slot<I, Children>(kernel.children).value, corner, lanes)...)};
}

/// Writes the rows of a box, `most_rows` at a time. `compute` makes a batch from a reader of terms, and the kernel has
/// one more counter if it has several `terms`.
template <size_t V, size_t N, int Registers = 1, class Kernel, class Compute>
GATHERFUSE_INLINE void write_packed_rows(const Kernel& kernel, const any_target& destination,
                                         const any_box& erased_part, int64_t most_rows, int64_t terms,
                                         const Compute& compute) {
    using T = value_t<Kernel>;
    target<T, V> results(destination);
    box<V> part = leading<V>(erased_part);
    // The permutations follow from the size of a batch, so the rows that are left over come after all the others.
    for (interval left = part[V - 2]; left.size() > 0; left.begin = part[V - 2].end) {
        const packed_shape shape{std::min(most_rows, left.size()), part[V - 1].size(), terms};
        const int64_t count = shape.rows * shape.columns;
        part[V - 2] = {left.begin, left.end - left.size() % shape.rows};
        point<V> at = corner_of(part);
        const auto counters = [&]() GATHERFUSE_INLINE_LAMBDA {
            if constexpr (N == V)
                return at;
            else
                return with(at, 0);
        };
        auto packed = pack_kernel(kernel, counters(), packed_lanes<T, V - 1, Registers>::of(shape));
        const auto write = [&](T* out, const batch<T>& values) GATHERFUSE_INLINE_LAMBDA {
            prefetch_line(displaced(out, tuning::permuted_ahead_bytes));
            count == width<T> ? values.store_unaligned(out) : store_first(out, values, count);
        };
        do {
            // A masked store holds up a load from any lane that it spans, as an update in place would make next. So
            // each batch is written after the next has been read.
            at[V - 2] = part[V - 2].begin;
            T* out = results.row(at) + at[V - 1];
            batch<T> held{};
            for (; at[V - 2] != part[V - 2].end; at[V - 2] += shape.rows) {
                const batch<T> next = compute(load_packed(packed, counters()));
                if (at[V - 2] != part[V - 2].begin) write(std::exchange(out, out + count), held);
                held = next;
            }
            write(out, held);
        } while (next_plane(at, part));
    }
}

#endif

}  // namespace gf::inline GATHERFUSE_BUILD::detail
