#pragma once

// Short runs that lie close together are moved several at a time, by one permutation of a register. That serves
// stepped slices, members of structs, and values that are repeated along a narrow row.

#include "gatherfuse/core/word_registers.hpp"
#include "gatherfuse/kernel/kernel.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// `count` runs of `bytes`. If there is a `list`, each comes from `scale` times its entry further on.
struct run_move {
    int64_t count;
    int64_t bytes;
    int64_t to_step;
    int64_t from_step;
    const int64_t* list = nullptr;
    int64_t list_step = 0;
    int64_t scale = 0;
    bool prefetches = false;
    /// A permutation prefetches the source this many bytes further on; 0 for not at all.
    int64_t lead = 0;
    /// See `position_list::lead`.
    int64_t list_lead = 0;
};

using run_mover = void (*)(std::byte* to, const std::byte* from, const run_move& move);

#ifdef __AVX2__

/// How the words of a few runs go from one register to another. The gaps between runs are never touched.
class run_permutation {
public:
    /// For that many `rows` of such a `move`. Each run is filled from `read_bytes` of the source, which are fewer than
    /// its own if it repeats an element. A register must hold two runs, or four single words, which are quick to move
    /// without it.
    static bool pays(const run_move& move, int64_t read_bytes, int64_t rows) {
        return move.list == nullptr && move.count * rows >= tuning::fewest_permuted_runs &&
               ((move.bytes | move.to_step | move.from_step | read_bytes) & (word_bytes - 1)) == 0 &&
               move.to_step >= move.bytes && move.from_step >= read_bytes &&
               (register_words == 16 || move.to_step == move.bytes) &&
               (move.bytes == word_bytes ? 4 : 2) * std::max(move.to_step, move.from_step) <=
                   register_words * word_bytes;
    }

    run_permutation() = default;
    GATHERFUSE_INLINE run_permutation(const run_move& move, int64_t read_bytes) {
        const auto to_words = static_cast<int>(move.to_step / word_bytes);
        const auto from_words = static_cast<int>(move.from_step / word_bytes);
        const int runs = register_words / std::max(to_words, from_words);
        const auto run_words = static_cast<int>(move.bytes / word_bytes);
        // An element that repeats has one word or two.
        const int within = read_bytes < move.bytes ? static_cast<int>(read_bytes / word_bytes) - 1 : register_words - 1;
        const word_register lane = word_register(lane_numbers<std::int32_t>().data);
        const word_register run = lane * ((256 + to_words - 1) / to_words) >> 8;
        sources_ = run * from_words + ((lane - run * to_words) & within);
        for (int next = 0; next < runs; ++next) {
            written_ |= ((1U << run_words) - 1) << (next * to_words);
            read_ |= ((1U << (read_bytes / word_bytes)) - 1) << (next * from_words);
        }
        to_step_ = runs * move.to_step;
        from_step_ = runs * move.from_step;
        // Without masked stores, each register is written over the spare end of the one before, and the last runs
        // singly.
        steps_ =
            register_words == 16
                ? quick_quotient(move.count, runs)
                : quick_quotient(std::max<int64_t>(0, move.count * to_words - register_words + to_step_ / word_bytes),
                                 to_step_ / word_bytes);
        rest_ = move.count - steps_ * runs;
        last_written_ = register_words == 16 ? written_ & ((1U << (rest_ * to_words)) - 1) : 0;
        last_read_ = register_words == 16 ? read_ & ((1U << (rest_ * from_words)) - 1) : 0;
    }

    /// Moves one row. `mover` takes any runs that are left.
    GATHERFUSE_INLINE void apply(std::byte* to, const std::byte* from, [[maybe_unused]] run_mover mover,
                                 run_move& move) const {
        const int64_t lead = move.lead;
#pragma GCC unroll 1
        for (int64_t left = steps_; left > 0;
             --left, to = displaced(to, to_step_), from = displaced(from, from_step_)) {
            if (lead != 0) prefetch_line(displaced(from, lead));
            prefetch_destination(to);
            permute(to, written_, from, read_);
        }
        if (rest_ == 0) return;
        if constexpr (register_words == 16) return permute(to, last_written_, from, last_read_);
        move.count = rest_;
        mover(to, from, move);
    }

private:
    GATHERFUSE_INLINE void permute(std::byte* to, [[maybe_unused]] unsigned written, const std::byte* from,
                                   unsigned read) const {
        const word_register made = permuted(load_words(from, read), sources_);
#ifdef __AVX512F__
        _mm512_mask_storeu_epi32(to, static_cast<__mmask16>(written), __m512i(made));
#else
        std::memcpy(to, &made, sizeof made);
#endif
    }

    word_register sources_;
    unsigned read_ = 0;
    unsigned written_ = 0;
    unsigned last_read_;
    unsigned last_written_;
    int64_t to_step_;
    int64_t from_step_;
    int64_t steps_;
    int64_t rest_;
};

/// Whether a move repeats each of many adjacent elements a few times, into adjacent places. Runs of whole
/// registers need no permutation.
inline bool spreads_adjacent(const run_move& move, int64_t element_size) {
    const bool is_short = element_size < word_bytes
                              ? move.bytes < int64_t{sizeof(__m128i)} && move.count >= tuning::fewest_permuted_byte_runs
                              : move.bytes < tuning::cache_line && move.bytes % int64_t{sizeof(batch<float>)} != 0;
    return is_short && move.from_step == element_size && move.to_step == move.bytes &&
           move.count >= tuning::fewest_permuted_runs;
}

/// Makes such a move. One register of elements fills several whole ones, so no store straddles two cache lines. It may
/// write up to a register past the end.
[[GATHERFUSE_LEAN]] inline void spread_adjacent(std::byte* to, const std::byte* from, const run_move& move) {
    const auto element_words = static_cast<int>(move.from_step / 4);
    const auto run_words = static_cast<int>(move.bytes / 4);
    const int copies = run_words / element_words;
    word_register sources[tuning::cache_line / word_bytes];  // NOLINT(*-avoid-c-arrays)
    word_register lane = word_register(lane_numbers<std::int32_t>().data);
    for (int copy = 0, inverse = (65536 + run_words - 1) / run_words; copy < copies; ++copy, lane += register_words)
        sources[copy] = (lane * inverse >> 16) * element_words + (lane & (element_words - 1));
    const auto* const values = reinterpret_cast<const std::int32_t*>(from);
    const int64_t count = move.count * element_words;
    const int64_t whole = count & -int64_t{register_words};
    const auto write = [&](word_register given, word_register lanes) GATHERFUSE_INLINE_LAMBDA {
        const word_register made = permuted(given, lanes);
        std::memcpy(std::exchange(to, to + sizeof made), &made, sizeof made);
    };
    const word_register first_lanes = sources[0];
    const word_register second_lanes = sources[1];
    for (int64_t first = 0; first < whole; first += register_words) {
        const auto given = word_register(load_at(values, first).data);
        write(given, first_lanes), write(given, second_lanes);
        if (copies > 2) write(given, sources[2]);
        if (copies > 3) write(given, sources[3]);
#pragma GCC unroll 1
        for (int copy = 4; copy < copies; ++copy) write(given, sources[copy]);
    }
    const auto rest = word_register(load_at(values, partial_batch{whole, count - whole}).data);
    for_each_scalar({0, ceil_div((count - whole) * copies, register_words)},
                    [&](int64_t copy) GATHERFUSE_INLINE_LAMBDA { write(rest, sources[copy]); });
}

/// The same for elements of one or two bytes, which move only within half a register.
[[GATHERFUSE_LEAN]] inline void spread_adjacent_bytes(std::byte* to, const std::byte* from, const run_move& move) {
    constexpr int64_t size = sizeof(__m128i);
    const int64_t copies = move.bytes / move.from_step;
    alignas(size) std::array<std::uint8_t, size * size> sources;
    std::uint8_t* next = sources.data();
    for (int64_t first = 0; first < size; first += move.from_step)
        for_each_scalar({0, move.bytes}, [&](int64_t j) GATHERFUSE_INLINE_LAMBDA {
            *next++ = static_cast<std::uint8_t>(first + (j & (move.from_step - 1)));
        });
    const std::byte* const end = to + move.count * move.bytes;
    for (int64_t first = 0, count = move.count * move.from_step; first < count; first += size) {
        const __m128i given = first + size <= count ? load_vector<__m128i>(from + first)
                                                    : __m128i(load_first_bytes(from + first, count - first));
        for (int64_t copy = 0; copy < copies && to < end; ++copy, to += size, keep_scalar())
            _mm_storeu_si128(reinterpret_cast<__m128i*>(to),
                             _mm_shuffle_epi8(given, load_vector<__m128i>(sources.data() + copy * size)));
    }
}

#endif

}  // namespace gf::inline GATHERFUSE_BUILD::detail
