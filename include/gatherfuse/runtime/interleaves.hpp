#pragma once

// Two to four streams that take turns on one side of a move, and are apart on the other: planes and pixels, or arrays
// and structs. A few whole registers are loaded, and make as many. If only one of the streams is wanted, they make one.

#include <bit>

#include "gatherfuse/runtime/move_shape.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

#ifdef __AVX2__

/// Runs of less than a word are moved as bytes, which can change places only within this much of a register.
using byte_register = vector_t<std::int8_t, sizeof(__m128i)>;

GATHERFUSE_INLINE byte_register permuted(byte_register given, byte_register sources) {
    return byte_register(_mm_shuffle_epi8(__m128i(given), __m128i(sources)));
}

struct interleaving {
    /// The streams take turns in the destination of a `join`, and otherwise in the source.
    enum class kind : std::uint8_t { join, part, take_first } does;
    int64_t streams;
    /// The bytes of one turn, and its turns in one stream.
    int64_t run_bytes;
    int64_t turns;
    /// The bytes from one stream to the next, on the side where they are apart.
    int64_t apart;
    /// The source is prefetched this many bytes further on.
    int64_t lead;

    /// The last step overlaps the one before, so a stream must fill a register.
    [[nodiscard]] bool fits_registers() const {
        const int64_t size = run_bytes < word_bytes ? int64_t{sizeof(byte_register)} : int64_t{sizeof(word_register)};
        return streams >= 2 && streams <= 4 && std::has_single_bit(static_cast<uint64_t>(run_bytes)) &&
               turns * run_bytes >= size && (does == kind::take_first ? streams - 1 : 2) * run_bytes <= size;
    }
};

/// Taking one stream reads the others between its elements, and discards them. Another thread may be writing those.
template <class Unit, int Lanes, int Streams>
[[GATHERFUSE_LEAN, gnu::no_sanitize_thread]] void interleave(std::byte* to, const std::byte* from,
                                                             const interleaving& given) {
    using units = vector_t<Unit, Lanes>;
    using numbers = vector_t<std::conditional_t<sizeof(Unit) == 1, std::uint16_t, std::uint32_t>, Lanes>;
    constexpr int64_t size = sizeof(units);
    const interleaving move = given;
    const bool joins = move.does == interleaving::kind::join;
    const bool takes_one = move.does == interleaving::kind::take_first;
    // NOLINTBEGIN(*-avoid-c-arrays)
    // For each unit of each register that is made: the register that it comes from, and its lane there.
    units origins[Streams];
    units lanes[Streams];
    units loaded[Streams];
    // NOLINTEND(*-avoid-c-arrays)
    const int shift = std::countr_zero(static_cast<uint64_t>(move.run_bytes) / sizeof(Unit));
    // Nothing is read past the end of the wanted stream, so the last register then starts this much sooner.
    const int64_t sooner = takes_one ? (Streams - 1) * move.run_bytes : 0;
    const numbers lane = []<size_t... L>(dims<L...>) { return numbers{L...}; }(all_dims<Lanes>);
    const numbers in_run = lane - (lane >> shift << shift);
#pragma GCC unroll 4
    for (std::uint16_t j = 0; j < Streams; ++j) {
        const numbers run = (lane + static_cast<std::uint16_t>(j * Lanes)) >> shift;
        const numbers turn = run * ((256 + Streams - 1) / Streams) >> 8;
        const numbers source = joins ? (run - turn * Streams) * Lanes + (turn << shift) + in_run
                                     : (((lane >> shift) * Streams + j) << shift) + in_run;
        const numbers origin = source >> std::countr_zero(unsigned{Lanes});
        const numbers moved =
            numbers(origin == Streams - 1) & static_cast<std::uint16_t>(sooner / int64_t{sizeof(Unit)});
        origins[j] = __builtin_convertvector(origin, units);
        lanes[j] = __builtin_convertvector((source & (Lanes - 1)) + moved, units);
    }
    const int64_t from_apart = joins ? move.apart : size;
    const int64_t to_apart = joins ? size : move.apart;
    const int64_t from_step = joins ? size : Streams * size;
    const int64_t to_step = joins ? Streams * size : size;
    const int64_t bytes = move.turns * move.run_bytes;
    for (int64_t steps = bytes / size, ragged = bytes % size; steps > 0;) {
#pragma GCC unroll 1
        for (; steps > 0; --steps, from = displaced(from, from_step), to = displaced(to, to_step)) {
#pragma GCC unroll 4
            for (int s = 0; s < Streams; ++s) {
                const std::byte* const place = displaced(from, s * from_apart - (s == Streams - 1 ? sooner : 0));
                std::memcpy(&loaded[s], place, size);
                if (s == 0 || size > 16) prefetch_line(displaced(place, move.lead));
            }
#pragma GCC unroll 4
            for (int j = 0; j < Streams; ++j) {
                units made = permuted(loaded[0], lanes[j]);
#pragma GCC unroll 4
                for (Unit s = 1; s < Streams; ++s) made = origins[j] == s ? permuted(loaded[s], lanes[j]) : made;
                std::memcpy(displaced(to, j * to_apart), &made, size);
                if (takes_one) break;
            }
        }
        const int64_t overlap = size - ragged;
        from = displaced(from, -overlap * from_step / size), to = displaced(to, -overlap * to_step / size);
        steps = std::exchange(ragged, 0) > 0 ? 1 : 0;
    }
}

template <class Unit, int Lanes>
inline constexpr std::array interleavers{interleave<Unit, Lanes, 2>, interleave<Unit, Lanes, 3>,
                                         interleave<Unit, Lanes, 4>};

/// The loop for a move that `fits_registers`.
inline auto interleaver_for(const interleaving& move) {
    return (move.run_bytes < word_bytes
                ? interleavers<std::int8_t, sizeof(byte_register)>
                : interleavers<std::int32_t, register_words>)[static_cast<size_t>(move.streams - 2)];
}

/// A move that only closes the gaps between its runs, as the taking of one stream. It has no streams if it is not that.
GATHERFUSE_INLINE interleaving first_stream_of(const run_move& move) {
    const bool closes_gaps = move.list == nullptr && move.to_step == move.bytes &&
                             std::has_single_bit(static_cast<uint64_t>(move.bytes)) && move.from_step > 0 &&
                             (move.from_step & (move.bytes - 1)) == 0;
    return {interleaving::kind::take_first,
            closes_gaps ? quick_quotient(move.from_step, move.bytes) : 0,
            move.bytes,
            move.count,
            0,
            move.lead};
}

[[GATHERFUSE_LEAN]] inline void take_first_stream(std::byte* to, const std::byte* from, const run_move& move) {
    const interleaving taken = first_stream_of(move);
    interleaver_for(taken)(to, from, taken);
}

/// Makes a move inwards that has no list, if it joins or parts such streams.
[[GATHERFUSE_LEAN]] inline bool moved_by_interleaving(const move_shape& given, int64_t element_size, std::byte* to,
                                                      const std::byte* from) {
    const move_dimension row = given.row;
    const int64_t run_bytes = given.run * element_size;
    const bool joins = row.spread == run_bytes;
    if (joins == (row.buffered == run_bytes) || given.repeats || given.rows() == 1) return false;
    move_shape planes = given;
    const move_dimension streams = planes.take(0);
    const interleaving move{joins ? interleaving::kind::join : interleaving::kind::part,
                            streams.extent,
                            run_bytes,
                            row.extent,
                            joins ? streams.spread : streams.buffered,
                            tuning::permuted_ahead_bytes};
    if ((joins ? streams.buffered : streams.spread) != run_bytes ||
        (joins ? row.buffered : row.spread) != streams.extent * run_bytes || !move.fits_registers())
        return false;
    const auto move_row = interleaver_for(move);
    planes.for_each_row([&](int64_t buffered, int64_t spread, int64_t /*list*/) GATHERFUSE_INLINE_LAMBDA {
        move_row(displaced(to, buffered), displaced(from, spread), move);
    });
    return true;
}

#endif

}  // namespace gf::inline GATHERFUSE_BUILD::detail
