#pragma once

// Two to four streams that take turns on one side of a move, and are apart on the other: planes and pixels, or arrays
// and structs. A few whole registers are loaded, and make as many.

#include <bit>

#include "gatherfuse/runtime/move_shape.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

#ifdef __AVX2__

struct interleaving {
    /// Whether the streams take turns in the destination, or else in the source.
    bool joins;
    /// The words of one turn, which are a power of two.
    int run_words;
    /// The words of one stream. The last step overlaps the one before, so they must fill a register.
    int64_t words;
    /// The bytes from one stream to the next, on the other side.
    int64_t apart;
};

template <int Streams>
[[GATHERFUSE_LEAN]] void interleave(std::byte* to, const std::byte* from, const interleaving& given) {
    const interleaving move = given;
    constexpr int64_t size = sizeof(word_register);
    // NOLINTBEGIN(*-avoid-c-arrays)
    // For each word of each register that is made: the register that it comes from, and its lane there.
    word_register origins[Streams];
    word_register lanes[Streams];
    word_register loaded[Streams];
    // NOLINTEND(*-avoid-c-arrays)
    const int shift = std::countr_zero(static_cast<unsigned>(move.run_words));
    const auto lane = word_register(lane_numbers<std::int32_t>().data);
    const word_register in_run = lane & (move.run_words - 1);
#pragma GCC unroll 4
    for (int j = 0; j < Streams; ++j) {
        const word_register run = (lane + j * register_words) >> shift;
        const word_register turn = run * ((256 + Streams - 1) / Streams) >> 8;
        const word_register source = move.joins ? (run - turn * Streams) * register_words + (turn << shift) + in_run
                                                : (((lane >> shift) * Streams + j) << shift) + in_run;
        origins[j] = source >> std::countr_zero(unsigned{register_words});
        lanes[j] = source & (register_words - 1);
    }
    const int64_t from_apart = move.joins ? move.apart : size;
    const int64_t to_apart = move.joins ? size : move.apart;
    const int64_t from_scale = move.joins ? word_bytes : Streams * word_bytes;
    const int64_t to_scale = move.joins ? Streams * word_bytes : word_bytes;
    for (int64_t next = 0; next < move.words; next += register_words) {
        const int64_t at = std::min(next, move.words - register_words);
#pragma GCC unroll 4
        for (int s = 0; s < Streams; ++s) {
            const std::byte* const place = displaced(from, s * from_apart + at * from_scale);
            std::memcpy(&loaded[s], place, size);
            prefetch_line(displaced(place, tuning::permuted_ahead_bytes));
        }
#pragma GCC unroll 4
        for (int j = 0; j < Streams; ++j) {
            word_register made = permuted(loaded[0], lanes[j]);
#pragma GCC unroll 4
            for (int s = 1; s < Streams; ++s) {
                made = origins[j] == s ? permuted(loaded[s], lanes[j]) : made;
            }
            std::memcpy(displaced(to, j * to_apart + at * to_scale), &made, size);
        }
    }
}

/// Makes a move inwards that has no list, if it joins or parts such streams.
[[GATHERFUSE_LEAN]] inline bool moved_by_interleaving(const move_shape& given, int64_t element_size, std::byte* to,
                                                      const std::byte* from) {
    const move_dimension row = given.row;
    const int64_t run_bytes = given.run * element_size;
    const int64_t words = row.extent * run_bytes / word_bytes;
    const bool joins = row.spread == run_bytes;
    if (joins == (row.buffered == run_bytes) || given.repeats ||
        !std::has_single_bit(static_cast<uint64_t>(run_bytes)) || run_bytes < word_bytes ||
        run_bytes >= register_words * word_bytes || words < register_words || given.rows() == 1)
        return false;
    move_shape planes = given;
    const move_dimension streams = planes.take(0);
    if ((joins ? streams.buffered : streams.spread) != run_bytes ||
        (joins ? row.buffered : row.spread) != streams.extent * run_bytes || streams.extent > 4)
        return false;
    const interleaving move{joins, static_cast<int>(run_bytes / word_bytes), words,
                            joins ? streams.spread : streams.buffered};
    const auto move_row = streams.extent == 2 ? interleave<2> : streams.extent == 3 ? interleave<3> : interleave<4>;
    planes.for_each_row([&](int64_t buffered, int64_t spread, int64_t /*list*/) GATHERFUSE_INLINE_LAMBDA {
        move_row(displaced(to, buffered), displaced(from, spread), move);
    });
    return true;
}

#endif

}  // namespace gf::inline GATHERFUSE_BUILD::detail
