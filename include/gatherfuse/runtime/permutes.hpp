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

/// How the words of a few runs go from one register to another. The gaps between runs are never touched.
class run_permutation {
public:
    /// Each run is filled from `read_bytes` of the source, which are fewer than its own if it repeats an element.
    [[gnu::noinline]] run_permutation([[maybe_unused]] const run_move& move, [[maybe_unused]] int64_t read_bytes) {
#ifdef __AVX2__
        if (move.list != nullptr || move.count < tuning::fewest_permuted_runs ||
            ((move.bytes | move.to_step | move.from_step | read_bytes) & (word - 1)) != 0 ||
            move.to_step < move.bytes || move.from_step < read_bytes || (words < 16 && move.to_step != move.bytes))
            return;
        const auto step = static_cast<int>(std::min(std::max(move.to_step, move.from_step) / word, words));
        if (2 * step > words) return;
        runs_ = words / step;
        for (int64_t run = 0; run < runs_; ++run) {
            for (int64_t written = 0, read = 0; written < move.bytes;
                 written += word, read = read + word == read_bytes ? 0 : read + word) {
                const int64_t to = (run * move.to_step + written) / word;
                const int64_t from = (run * move.from_step + read) / word;
                sources_[static_cast<size_t>(to)] = static_cast<std::int32_t>(from);
                written_ |= 1U << to, read_ |= 1U << from;
            }
        }
#endif
    }

    /// Moves most of the runs, if it can. Leaves the pointers and the count at those that remain.
    GATHERFUSE_INLINE void apply([[maybe_unused]] std::byte*& to, [[maybe_unused]] const std::byte*& from,
                                 [[maybe_unused]] run_move& move) const {
#ifdef __AVX2__
        if (runs_ == 0) return;
        const int64_t runs = runs_;
        const auto sources = load_at(sources_.data(), 0);
#ifdef __AVX512F__
        const auto read = static_cast<__mmask16>(read_);
        const auto written = static_cast<__mmask16>(written_);
        for (; move.count >= runs;
             move.count -= runs, to = displaced(to, runs * move.to_step), from = displaced(from, runs * move.from_step))
            _mm512_mask_storeu_epi32(
                to, written, _mm512_maskz_permutexvar_epi32(written, sources, _mm512_maskz_loadu_epi32(read, from)));
#else
        // A masked store is slow here, so whole registers are written, each over the spare end of the one before.
        const __m256i read = _mm256_sllv_epi32(_mm256_set1_epi32(static_cast<int>(read_)),
                                               _mm256_setr_epi32(31, 30, 29, 28, 27, 26, 25, 24));
        for (; move.count * move.to_step >= words * word;
             move.count -= runs, to = displaced(to, runs * move.to_step), from = displaced(from, runs * move.from_step))
            _mm256_storeu_si256(
                reinterpret_cast<__m256i*>(to),
                _mm256_permutevar8x32_epi32(_mm256_maskload_epi32(reinterpret_cast<const int*>(from), read), sources));
#endif
#endif
    }

#ifdef __AVX2__
private:
    static constexpr int64_t word = 4;
    static constexpr int64_t words = width<std::int32_t>;

    int64_t runs_ = 0;
    lanes<std::int32_t> sources_{};
    unsigned read_ = 0;
    unsigned written_ = 0;
#endif
};

}  // namespace gf::inline GATHERFUSE_BUILD::detail
