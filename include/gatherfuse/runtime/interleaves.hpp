#pragma once

// Two to four streams that take turns in the destination: planes that become pixels, or the rows of a pooling window.
// One load from each stream makes as many whole registers.

#include <bit>

#include "gatherfuse/runtime/move_shape.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

#ifdef __AVX2__

/// Takes runs of `run_words`, a power of two, from each of `Streams` streams in turn. Those are `words` long and start
/// `apart` bytes from each other. The last step overlaps the one before, so a stream must fill a register.
template <int Streams>
[[gnu::noinline]] void interleave(std::byte* to, const std::byte* from, int64_t apart, int64_t words, int run_words) {
    // NOLINTBEGIN(*-avoid-c-arrays)
    word_register sources[Streams];
    word_register streams[Streams];
    word_register given[Streams];
    // NOLINTEND(*-avoid-c-arrays)
#pragma GCC unroll 4
    for (int j = 0; j < Streams; ++j) {
        const word_register word = word_register(lane_numbers<std::int32_t>().data) + j * register_words;
        const word_register run = word >> std::countr_zero(static_cast<unsigned>(run_words));
        const word_register turn = run * ((256 + Streams - 1) / Streams) >> 8;
        sources[j] = turn * run_words + (word & (run_words - 1));
        streams[j] = run - turn * Streams;
    }
    for (int64_t next = 0; next < words; next += register_words) {
        const int64_t at = std::min(next, words - register_words) * word_bytes;
#pragma GCC unroll 4
        for (int s = 0; s < Streams; ++s) {
            std::memcpy(&given[s], displaced(from, s * apart + at), sizeof(word_register));
            prefetch_line(displaced(from, s * apart + at + tuning::permuted_ahead_bytes));
        }
#pragma GCC unroll 4
        for (int j = 0; j < Streams; ++j) {
            word_register made = permuted(given[0], sources[j]);
#pragma GCC unroll 4
            for (int s = 1; s < Streams; ++s) {
                made = streams[j] == s ? permuted(given[s], sources[j]) : made;
            }
            std::memcpy(to + Streams * at + j * int64_t{sizeof made}, &made, sizeof made);
        }
    }
}

/// Makes a move inwards that has no list, if it interleaves streams.
inline bool moved_by_interleaving(const move_shape& given, int64_t element_size, std::byte* to, const std::byte* from) {
    const move_dimension row = given.row;
    const int64_t run_bytes = given.run * element_size;
    const int64_t words = row.extent * run_bytes / word_bytes;
    if (row.spread != run_bytes || given.repeats || !std::has_single_bit(static_cast<uint64_t>(run_bytes)) ||
        run_bytes < word_bytes || run_bytes >= register_words * word_bytes || words < register_words ||
        given.rows() == 1)
        return false;
    move_shape planes = given;
    const move_dimension streams = planes.take(0);
    if (streams.buffered != run_bytes || streams.extent * run_bytes != row.buffered || streams.extent > 4) return false;
    const auto move_row = streams.extent == 2 ? interleave<2> : streams.extent == 3 ? interleave<3> : interleave<4>;
    planes.for_each_row([&](int64_t buffered, int64_t spread, int64_t /*list*/) GATHERFUSE_INLINE_LAMBDA {
        move_row(displaced(to, buffered), displaced(from, spread), streams.spread, words,
                 static_cast<int>(run_bytes / word_bytes));
    });
    return true;
}

#endif

}  // namespace gf::inline GATHERFUSE_BUILD::detail
