#pragma once

// Converting many elements at once. Each gives the bits that `convert` gives for one.

#include "gatherfuse/core/simd.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

template <class Vector>
GATHERFUSE_INLINE Vector load_vector(const void* data) {
    Vector values;
    std::memcpy(&values, data, sizeof values);
    return values;
}

#if defined(__F16C__) || defined(__aarch64__)
inline constexpr bool converts_ieee_halves = true;
#else
inline constexpr bool converts_ieee_halves = false;
#endif

/// Types of up to 32 bits that load straight into `float` lanes.
template <class T, class Lane>
concept widens_to_float =
    std::same_as<Lane, float> && simd_float<Lane> &&
    ((integer<T> && sizeof(T) <= 2) || std::same_as<T, std::int32_t> || format_of<T> == half_format::brain ||
     (format_of<T> == half_format::ieee && converts_ieee_halves));

/// Those; and shorter integers in 32-bit lanes, and 32-bit types in 64-bit ones, that hold all their values.
template <class T, class Lane>
concept widens_to = widens_to_float<T, Lane> ||
                    (simd_element<Lane> && std::same_as<Lane, std::int32_t> && integer<T> && sizeof(T) <= 2) ||
                    (simd_element<Lane> && sizeof(Lane) == 8 &&
                     (std::same_as<T, std::int32_t> || (std::same_as<T, float> && simd_float<Lane>)));

/// One integer for each lane of a batch of `float`, as 32 bits. GCC 12 takes several steps over what is one
/// instruction.
template <std::integral T, size_t Lanes>
GATHERFUSE_INLINE vector_t<std::int32_t, Lanes> load_words(const void* data) {
    using words = vector_t<std::int32_t, Lanes>;
    [[maybe_unused]] constexpr bool is_signed = std::is_signed_v<T>;
#if defined(__AVX512F__)
    if constexpr (sizeof(T) == 1)
        return words(is_signed ? _mm512_cvtepi8_epi32(load_vector<__m128i>(data))
                               : _mm512_cvtepu8_epi32(load_vector<__m128i>(data)));
    if constexpr (sizeof(T) == 2)
        return words(is_signed ? _mm512_cvtepi16_epi32(load_vector<__m256i>(data))
                               : _mm512_cvtepu16_epi32(load_vector<__m256i>(data)));
#elif defined(__AVX2__)
    if constexpr (sizeof(T) == 1) {
        const __m128i bytes = _mm_loadl_epi64(static_cast<const __m128i*>(data));
        return words(is_signed ? _mm256_cvtepi8_epi32(bytes) : _mm256_cvtepu8_epi32(bytes));
    }
    if constexpr (sizeof(T) == 2)
        return words(is_signed ? _mm256_cvtepi16_epi32(load_vector<__m128i>(data))
                               : _mm256_cvtepu16_epi32(load_vector<__m128i>(data)));
#endif
    using stored = std::conditional_t<std::same_as<T, bool>, std::uint8_t, T>;
    return __builtin_convertvector(load_vector<vector_t<stored, Lanes>>(data), words);
}

/// One 32-bit value for each of a batch's 64-bit lanes. GCC 12 takes several steps over this too.
template <class Lane, class T>
GATHERFUSE_INLINE batch<Lane> load_doubled(const T* data) {
    constexpr size_t count = batch<Lane>::size;
#if defined(__AVX512F__)
    if constexpr (std::integral<Lane>)
        return _mm512_maskz_cvtepi32_epi64(0xFF, load_vector<__m256i>(data));
    else if constexpr (std::floating_point<T>)
        return _mm512_maskz_cvtps_pd(0xFF, load_vector<__m256>(data));
#elif defined(__AVX2__)
    if constexpr (std::integral<Lane>)
        return _mm256_cvtepi32_epi64(load_vector<__m128i>(data));
    else if constexpr (std::floating_point<T>)
        return _mm256_cvtps_pd(load_vector<__m128>(data));
#endif
    return decltype(batch<Lane>::data)(
        __builtin_convertvector(load_vector<vector_t<T, count>>(data), vector_t<Lane, count>));
}

/// The values of two batches, in one of a type that is half as wide.
template <class Lane, class T>
GATHERFUSE_INLINE batch<Lane> joined_as(const batch<T>& low, const batch<T>& high) {
    constexpr size_t half = batch<T>::size;
    const auto first = __builtin_convertvector(vector_t<T, half>(low.data), vector_t<Lane, half>);
    const auto second = __builtin_convertvector(vector_t<T, half>(high.data), vector_t<Lane, half>);
    return [&]<size_t... L>(std::index_sequence<L...>) GATHERFUSE_INLINE_LAMBDA {
        return decltype(batch<Lane>::data)(__builtin_shufflevector(first, second, L...));
    }(std::make_index_sequence<2 * half>{});
}

/// One `bool` for each lane of a batch.
template <simd_element Lane>
GATHERFUSE_INLINE xsimd::batch_bool<Lane> load_flags(const bool* data, int64_t first) {
    constexpr size_t count = batch<Lane>::size;
    const bool* const flags = data + first;
    using word = std::conditional_t<sizeof(Lane) == 4, std::int32_t, int64_t>;
    vector_t<word, count> words;
    if constexpr (sizeof(Lane) == 4) {
        words = load_words<bool, count>(flags);
    } else {
        // Each lane picks its own byte from a copy of them all.
        word all = 0;
        std::memcpy(&all, flags, count);
        words = all & (vector_t<word, count>{} + 1) << 8 * vector_t<word, count>(lane_numbers<word>().data);
    }
    const auto set = batch<word>(decltype(batch<word>::data)(words)) != batch<word>(0);
    return decltype(xsimd::batch_bool<Lane>::data)(set.data);
}

template <class Lane, widens_to<Lane> T>
GATHERFUSE_INLINE batch<Lane> load_widened(const T* data, int64_t first) {
    constexpr size_t count = batch<Lane>::size;
    using whole = decltype(batch<Lane>::data);
    const T* const start = data + first;
    if constexpr (sizeof(Lane) == 8) {
        return load_doubled<Lane>(start);
    } else if constexpr (std::integral<T>) {
        return whole(__builtin_convertvector(load_words<T, count>(start), vector_t<Lane, count>));
    } else if constexpr (format_of<T> == half_format::brain) {
        return whole(vector_t<std::uint32_t, count>(load_words<std::uint16_t, count>(start)) << 16U);
    } else {
#if defined(__AVX512F__)
        return _mm512_cvtph_ps(load_vector<__m256i>(start));
#elif defined(__F16C__)
        return _mm256_cvtph_ps(load_vector<__m128i>(start));
#elif defined(__aarch64__)
        return vcvt_f32_f16(load_vector<float16x4_t>(start));
#endif
    }
}

/// From 1 to 16 bytes, and then zeros. They are put together in registers, since a wide load of what was just stored in
/// pieces would wait for those stores. It is a template so that a processor without vectors never compiles it.
template <class T>
GATHERFUSE_INLINE vector_t<uint64_t, 2> load_first_bytes(const T* data, int64_t count) {
    const auto* const bytes = reinterpret_cast<const std::uint8_t*>(data);
    const auto word = [=](int64_t at) GATHERFUSE_INLINE_LAMBDA {
        return uint64_t{load_vector<std::uint32_t>(bytes + at)} << 8 * at;
    };
    const auto byte = [=](int64_t at) GATHERFUSE_INLINE_LAMBDA { return uint64_t{bytes[at]} << 8 * at; };
    if (count > 8)
        return vector_t<uint64_t, 2>{load_vector<uint64_t>(bytes),
                                     load_vector<uint64_t>(bytes + count - 8) >> 8 * (16 - count)};
    return vector_t<uint64_t, 2>{count >= 4 ? word(0) | word(count - 4) : byte(0) | byte(count / 2) | byte(count - 1),
                                 0};
}

/// Stored flags serve a loop of floating lanes as its masks.
template <class T, class Lane>
concept loads_flags = std::same_as<T, bool> && simd_float<Lane>;

template <simd_element Lane>
GATHERFUSE_INLINE xsimd::batch_bool<Lane> load_flags(const bool* flags, partial_batch at) {
    const auto bytes = load_first_bytes(flags + at.first, at.count);
    return load_flags<Lane>(reinterpret_cast<const bool*>(&bytes), 0);
}

template <class Lane, widens_to<Lane> T>
GATHERFUSE_INLINE batch<Lane> load_widened(const T* data, partial_batch at) {
#if defined(__AVX512BW__) && defined(__AVX512VL__)
    // The load spans no more than the batch needs: see `loaded_count`.
    const uint64_t mask = ~uint64_t{0} >> (64 - at.count * int64_t{sizeof(T)});
    const auto widen = [](const auto& bytes) { return load_widened<Lane>(reinterpret_cast<const T*>(&bytes), 0); };
    constexpr size_t span = batch<Lane>::size * sizeof(T);
    if constexpr (span == 16)
        return widen(_mm_maskz_loadu_epi8(static_cast<__mmask16>(mask), data + at.first));
    else if constexpr (span == 32)
        return widen(_mm256_maskz_loadu_epi8(static_cast<__mmask32>(mask), data + at.first));
    else
        return widen(_mm512_maskz_loadu_epi8(mask, data + at.first));
#else
    if constexpr (sizeof(lanes<Lane, T>) <= 16) {
        const auto bytes = load_first_bytes(data + at.first, at.count * int64_t{sizeof(T)});
        return load_widened<Lane>(reinterpret_cast<const T*>(&bytes), 0);
    }
    lanes<Lane, T> values{};
    std::copy_n(data + at.first, at.count, values.data());
    return load_widened<Lane>(values.data(), 0);
#endif
}

/// A whole or a partial batch, widened if need be. Flags give a mask.
template <class Lane, class T, class Position>
GATHERFUSE_INLINE auto load_as(const T* data, Position at) {
    if constexpr (std::same_as<Lane, T>)
        return load_at(data, at);
    else if constexpr (loads_flags<T, Lane>)
        return load_flags<Lane>(data, at);
    else
        return load_widened<Lane>(data, at);
}

/// The same for one value in every lane.
template <class Lane, class T>
GATHERFUSE_INLINE auto repeated(T value) {
    if constexpr (std::same_as<T, bool>)
        return batch<Lane>(convert<Lane>(value)) != batch<Lane>(0);
    else
        return batch<Lane>(convert<Lane>(value));
}

template <half_precision Half, class Lane>
GATHERFUSE_INLINE void store_narrowed(Half* out, const batch<Lane>& values) {
    constexpr size_t count = batch<Lane>::size;
    const auto put = [&](const auto& halves) { std::memcpy(static_cast<void*>(out), &halves, count * sizeof(Half)); };
    if constexpr (format_of<Half> == half_format::brain) {
        put(__builtin_convertvector(brain_bits(vector_t<std::uint32_t, count>(values.data)),
                                    vector_t<std::uint16_t, count>));
    } else {
#if defined(__AVX512F__)
        put(_mm512_maskz_cvtps_ph(0xFFFF, values.data, _MM_FROUND_TO_NEAREST_INT));
#elif defined(__F16C__)
        put(_mm256_cvtps_ph(values.data, _MM_FROUND_TO_NEAREST_INT));
#elif defined(__aarch64__)
        put(vcvt_f16_f32(values.data));
#endif
    }
}

/// Stores a vector of integers that `To` can hold. GCC 12 would narrow AVX2's one by one.
template <integer To, class Vector>
GATHERFUSE_INLINE void store_in_range(To* out, const Vector& values) {
    constexpr size_t count = sizeof values / sizeof values[0];
#if defined(__AVX2__) && !defined(__AVX512F__)
    if constexpr (sizeof(To) < 4 && sizeof values[0] == 4) {
        __m128i low;
        __m128i high{};
        if constexpr (count == 8)
            low = _mm256_castsi256_si128(__m256i(values)), high = _mm256_extracti128_si256(__m256i(values), 1);
        else
            low = __m128i(values);
        __m128i packed = std::is_signed_v<To> ? _mm_packs_epi32(low, high) : _mm_packus_epi32(low, high);
        if constexpr (sizeof(To) == 1)
            packed = std::is_signed_v<To> ? _mm_packs_epi16(packed, packed) : _mm_packus_epi16(packed, packed);
        std::memcpy(out, &packed, count * sizeof(To));
        return;
    }
#endif
    const auto narrowed = __builtin_convertvector(values, vector_t<To, count>);
    std::memcpy(out, &narrowed, sizeof narrowed);
}

/// `saturate` of a batch. Compilers do not vectorise the scalar version, whose conversion is under a branch.
template <integer To, simd_float From>
GATHERFUSE_INLINE void store_saturated(To* out, const batch<From>& values) {
    constexpr size_t count = batch<From>::size;
    using reals = vector_t<From, count>;
    using wide = vector_t<std::conditional_t<(sizeof(To) < 4), std::int32_t, To>, count>;
#ifdef __SSE2__
    if constexpr (std::same_as<To, std::int32_t> && std::same_as<From, float>) {
        // GCC would load the values once for each use, which is slow where they straddle two cache lines.
        batch<From> held = values;
        asm("" : "+v"(held.data));
        // x86 gives the lowest integer for whatever does not fit, and the highest is its complement.
        const wide result = wide(xsimd::to_int(held).data) ^ (reals(held.data) >= 0x1p31F);
        std::memcpy(out, &result, sizeof result);
        return;
    }
#endif
#if defined(__AVX2__) && !defined(__AVX512F__)
    // AVX2 converts batches only to 32 bits, which are enough for most positions.
    if constexpr (std::same_as<To, int64_t>) {
        if (xsimd::all(xsimd::abs(values) < batch<From>(0x1p31F))) [[likely]] {
            const auto store = [out](int64_t first, __m128i words) GATHERFUSE_INLINE_LAMBDA {
                batch<To>(_mm256_cvtepi32_epi64(words)).store_unaligned(out + first);
            };
            if constexpr (std::same_as<From, float>) {
                const __m256i words = _mm256_cvttps_epi32(values.data);
                store(0, _mm256_castsi256_si128(words)), store(width<To>, _mm256_extracti128_si256(words, 1));
            } else {
                store(0, _mm256_cvttpd_epi32(values.data));
            }
            return;
        }
    }
#endif
    const reals lowest = reals{} + static_cast<From>(std::numeric_limits<To>::lowest());
    const auto given = reals(values.data);
    if constexpr (std::numeric_limits<To>::digits <= std::numeric_limits<From>::digits) {
        const reals highest = reals{} + static_cast<From>(std::numeric_limits<To>::max());
        const reals above = given > lowest ? given : lowest;
        return store_in_range(out, __builtin_convertvector(above < highest ? above : highest, wide));
    }
    // The highest integer has no equal among the reals.
    const auto too_high = given >= static_cast<From>(std::numeric_limits<To>::max());
    const reals in_range = too_high ? reals{} : given > lowest ? given : lowest;
    const wide whole = __builtin_convertvector(in_range, wide) |
                       (__builtin_convertvector(too_high, wide) & std::numeric_limits<To>::max());
    store_in_range(out, whole);
}

template <class To, class From>
concept converts_in_batches = widens_to<From, To> || loads_flags<From, To> ||
                              (half_precision<To> && widens_to<To, From>) || (integer<To> && simd_float<From>);

/// Converts `count` values, unless they are too few for a batch. Gives whether it did.
template <class To, class From>
    requires converts_in_batches<To, From>
GATHERFUSE_INLINE bool convert_batches(To* out, const From* values, int64_t count) {
    constexpr bool widens = widens_to<From, To> || loads_flags<From, To>;
    using Lane = std::conditional_t<widens, To, From>;
    const auto load = [values](int64_t j) GATHERFUSE_INLINE_LAMBDA {
        if constexpr (widens_to<From, To>)
            return load_widened<To>(values, j);
        else if constexpr (widens)
            return ones_where<To>(load_flags<To>(values, j));
        else
            return load_at(values, j);
    };
    const auto store = [out](int64_t j, const batch<Lane>& loaded) GATHERFUSE_INLINE_LAMBDA {
        if constexpr (widens)
            loaded.store_unaligned(out + j);
        else if constexpr (half_precision<To>)
            store_narrowed<To, From>(out + j, loaded);
        else
            store_saturated<To, From>(out + j, loaded);
    };
    const int64_t last = count - width<Lane>;
    if (last < 0) return false;
    // The last batch may overlap the one before. It is read first, in case the values are converted where they lie.
    const batch<Lane> at_end = load(last);
    for (int64_t j = 0; j < last; j += width<Lane>) store(j, load(j));
    store(last, at_end);
    return true;
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
