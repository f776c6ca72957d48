#pragma once

// A register as words of 4 bytes, or part of one as bytes, which one instruction can put in any order.

#include "gatherfuse/core/simd.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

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

/// Runs of less than a word are moved as bytes, which can change places only within this much of a register.
using byte_register = vector_t<std::int8_t, sizeof(__m128i)>;

GATHERFUSE_INLINE byte_register permuted(byte_register given, byte_register sources) {
    return byte_register(_mm_shuffle_epi8(__m128i(given), __m128i(sources)));
}

#endif

}  // namespace gf::inline GATHERFUSE_BUILD::detail
