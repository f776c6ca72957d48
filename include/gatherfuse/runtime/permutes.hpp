#pragma once

// Short runs that lie close together are moved several at a time, by one permutation of a register. That serves
// stepped slices, members of structs, and values that are repeated along a narrow row.

#include "gatherfuse/core/any_tensor.hpp"
#include "gatherfuse/core/simd.hpp"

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
};

using run_mover = void (*)(std::byte* to, const std::byte* from, const run_move& move);

#ifdef __AVX2__

/// How the words of a few runs go from one register to another. The gaps between runs are never touched.
class run_permutation {
public:
    /// For that many `rows` of such a `move`. Each run is filled from `read_bytes` of the source, which are fewer than
    /// its own if it repeats an element.
    static bool pays(const run_move& move, int64_t read_bytes, int64_t rows) {
        return move.list == nullptr && move.count * rows >= tuning::fewest_permuted_runs &&
               ((move.bytes | move.to_step | move.from_step | read_bytes) & (word - 1)) == 0 &&
               move.to_step >= move.bytes && move.from_step >= read_bytes &&
               (words == 16 || move.to_step == move.bytes) &&
               2 * std::max(move.to_step, move.from_step) <= words * word;
    }

    GATHERFUSE_INLINE run_permutation(const run_move& move, int64_t read_bytes) {
        const auto to_words = static_cast<int>(move.to_step / word);
        const auto from_words = static_cast<int>(move.from_step / word);
        const int runs = words / std::max(to_words, from_words);
        const auto run_words = static_cast<int>(move.bytes / word);
        // An element that repeats has one word or two.
        const int within = read_bytes < move.bytes ? static_cast<int>(read_bytes / word) - 1 : words - 1;
        const words_vector lane = words_vector(lane_numbers<std::int32_t>().data);
        const words_vector run = lane * ((256 + to_words - 1) / to_words) >> 8;
        sources_ = run * from_words + ((lane - run * to_words) & within);
        for (int next = 0; next < runs; ++next) {
            written_ |= ((1U << run_words) - 1) << (next * to_words);
            read_ |= ((1U << (read_bytes / word)) - 1) << (next * from_words);
        }
        to_step_ = runs * move.to_step;
        from_step_ = runs * move.from_step;
        // Without masked stores, each register is written over the spare end of the one before, and the last runs
        // singly.
        steps_ = words == 16
                     ? move.count / runs
                     : std::max<int64_t>(0, move.count * to_words - words + to_step_ / word) / (to_step_ / word);
        rest_ = move.count - steps_ * runs;
        last_written_ = words == 16 ? written_ & ((1U << (rest_ * to_words)) - 1) : 0;
        last_read_ = words == 16 ? read_ & ((1U << (rest_ * from_words)) - 1) : 0;
    }

    /// Moves one row. `mover` takes any runs that are left.
    GATHERFUSE_INLINE void apply(std::byte* to, const std::byte* from, [[maybe_unused]] run_mover mover,
                                 [[maybe_unused]] run_move& move) const {
#pragma GCC unroll 1
        for (int64_t left = steps_; left > 0; --left, to = displaced(to, to_step_), from = displaced(from, from_step_))
            permute(to, written_, from, read_);
        if (rest_ == 0) return;
        if constexpr (words == 16) return permute(to, last_written_, from, last_read_);
        move.count = rest_;
        mover(to, from, move);
    }

private:
    static constexpr int64_t word = 4;
    static constexpr int words = width<std::int32_t>;
    using words_vector = vector_t<std::int32_t, words>;

    GATHERFUSE_INLINE void permute(std::byte* to, [[maybe_unused]] unsigned written, const std::byte* from,
                                   unsigned read) const {
#ifdef __AVX512F__
        const auto mask = static_cast<__mmask16>(written);
        _mm512_mask_storeu_epi32(
            to, mask,
            _mm512_maskz_permutexvar_epi32(mask, __m512i(sources_),
                                           _mm512_maskz_loadu_epi32(static_cast<__mmask16>(read), from)));
#else
        const __m256i mask = _mm256_sllv_epi32(_mm256_set1_epi32(static_cast<int>(read)),
                                               _mm256_setr_epi32(31, 30, 29, 28, 27, 26, 25, 24));
        _mm256_storeu_si256(reinterpret_cast<__m256i*>(to),
                            _mm256_permutevar8x32_epi32(_mm256_maskload_epi32(reinterpret_cast<const int*>(from), mask),
                                                        __m256i(sources_)));
#endif
    }

    words_vector sources_;
    unsigned read_ = 0;
    unsigned written_ = 0;
    unsigned last_read_;
    unsigned last_written_;
    int64_t to_step_;
    int64_t from_step_;
    int64_t steps_;
    int64_t rest_;
};

#endif

/// Calls `for_each_row` with the quickest way to make one row of `move`: a permutation, or else `mover`.
template <class ForEachRow>
GATHERFUSE_INLINE void with_row_mover(run_mover mover, run_move& move, [[maybe_unused]] int64_t read_bytes,
                                      [[maybe_unused]] int64_t rows, const ForEachRow& for_each_row) {
#ifdef __AVX2__
    if (run_permutation::pays(move, read_bytes, rows)) {
        run_permutation permutation(move, read_bytes);
        return for_each_row([&](std::byte* to, const std::byte* from)
                                GATHERFUSE_INLINE_LAMBDA { permutation.apply(to, from, mover, move); });
    }
#endif
    for_each_row([&](std::byte* to, const std::byte* from) GATHERFUSE_INLINE_LAMBDA { mover(to, from, move); });
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
