#pragma once

// A register as words of 4 bytes, or part of one as bytes, which one instruction can put in any order.

#include "gatherfuse/core/conversions.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// The position of a batch whose elements may be some steps apart, as long as all lie within two batches' worth.
struct spaced_batch : partial_batch {};

#ifdef __AVX2__

/// Permutations move words of this many bytes.
inline constexpr int64_t word_bytes = 4;
inline constexpr int register_words = width<std::int32_t>;
using word_register = vector_t<std::int32_t, register_words>;

/// The words whose bits are set in `wanted`. The others are not touched.
GATHERFUSE_INLINE word_register load_words(const std::byte* from, unsigned wanted) {
#ifdef __AVX512F__
    return word_register(_mm512_maskz_loadu_epi32(static_cast<__mmask16>(wanted), from));
#else
    const __m256i mask = _mm256_sllv_epi32(_mm256_set1_epi32(static_cast<int>(wanted)),
                                           _mm256_setr_epi32(31, 30, 29, 28, 27, 26, 25, 24));
    return word_register(_mm256_maskload_epi32(reinterpret_cast<const int*>(from), mask));
#endif
}

/// In each lane, the word of `given` that `sources` names.
GATHERFUSE_INLINE word_register permuted(word_register given, word_register sources) {
#ifdef __AVX512F__
    return word_register(_mm512_mask_permutexvar_epi32(__m512i(given), every_lane(), __m512i(sources), __m512i(given)));
#else
    return word_register(_mm256_permutevar8x32_epi32(__m256i(given), __m256i(sources)));
#endif
}

/// The same, where the words of `high` are numbered on from those of `low`.
GATHERFUSE_INLINE word_register permuted(word_register low, word_register high, word_register sources) {
#ifdef __AVX512F__
    return word_register(_mm512_permutex2var_epi32(__m512i(low), __m512i(sources), __m512i(high)));
#else
    return sources < register_words ? permuted(low, sources) : permuted(high, sources);
#endif
}

/// The first `count` elements at `data`, as `T`s.
template <class T, class Stored>
GATHERFUSE_INLINE word_register words_as(const Stored* data, int64_t count) {
    return word_register(load_as<T>(data, partial_batch{0, count}).data);
}

/// The elements of a row that has one at every `step`, as `T`s. It reads nothing before the first or after the last.
template <class T, class Stored>
GATHERFUSE_INLINE batch<T> load_spaced(const Stored* row, int64_t step, spaced_batch at) {
    constexpr int words = sizeof(T) / word_bytes;
    const Stored* const data = row + at.first * step;
    const int64_t span = (at.count - 1) * step + 1;
    const auto word = word_register(lane_numbers<std::int32_t>().data);
    const word_register wanted = (word & -words) * static_cast<int>(step) + (word & (words - 1));
    // The second register ends where the span does, and so overlaps the first.
    const word_register sources = wanted + ((wanted >= register_words) & static_cast<int>(2 * width<T> - span) * words);
    using whole = decltype(batch<T>::data);
    // The hardware fetches ahead only for loads that have no mask.
    if (span < width<T>) return whole(permuted(words_as<T>(data, span), wanted));
    return whole(permuted(word_register(load_as<T>(data, int64_t{0}).data),
                          word_register(load_as<T>(data, span - width<T>).data), sources));
}

/// Runs of less than a word are moved as bytes, which can change places only within this much of a register.
using byte_register = vector_t<std::int8_t, sizeof(__m128i)>;

GATHERFUSE_INLINE byte_register permuted(byte_register given, byte_register sources) {
    return byte_register(_mm_shuffle_epi8(__m128i(given), __m128i(sources)));
}

/// One of those two registers, from fewer `bytes` than it holds. No others are touched.
template <class Register>
GATHERFUSE_INLINE Register load_first(const std::byte* from, int64_t bytes) {
    if constexpr (std::same_as<Register, word_register>) {
        return load_words(from, (1U << bytes / word_bytes) - 1);
    } else {
#if defined(__AVX512BW__) && defined(__AVX512VL__)
        return Register(_mm_maskz_loadu_epi8(static_cast<__mmask16>((1U << bytes) - 1), from));
#else
        const int64_t whole = bytes / word_bytes;
        const __m128i word = _mm_setr_epi32(0, 1, 2, 3);
        const __m128i last = _mm_set1_epi32(static_cast<int>(whole));
        std::uint32_t rest = 0;
        for (int64_t j = bytes; j-- > whole * word_bytes; keep_scalar())
            rest = rest << 8U | std::to_integer<std::uint32_t>(from[j]);
        return Register(_mm_maskload_epi32(reinterpret_cast<const int*>(from), _mm_cmpgt_epi32(last, word)) |
                        (_mm_set1_epi32(static_cast<int>(rest)) & _mm_cmpeq_epi32(last, word)));
#endif
    }
}

#endif

}  // namespace gf::inline GATHERFUSE_BUILD::detail
