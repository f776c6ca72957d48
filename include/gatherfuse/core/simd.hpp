#pragma once

#include <bit>
#include <cmath>
#include <concepts>
#include <cstring>
#include <utility>
#include <xsimd/xsimd.hpp>

#include "gatherfuse/core/element.hpp"
#include "gatherfuse/core/tuning.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

#ifdef XSIMD_NO_SUPPORTED_ARCHITECTURE
// xsimd then declares no batches. No SIMD code is instantiated either, but the names that it uses must exist.
namespace xsimd {
template <class T>
struct batch;
template <class T>
struct batch_bool;
template <class T>
struct has_simd_register : std::false_type {};
void abs(const auto&...);
void all(const auto&...);
void any(const auto&...);
void floor(const auto&...);
void fma(const auto&...);
void isnan(const auto&...);
void select(const auto&...);
}  // namespace xsimd
#endif

template <class T>
concept simd_float = (std::same_as<T, float> || std::same_as<T, double>) && xsimd::has_simd_register<T>::value;

/// Types that get explicit SIMD loops. The rest get scalar loops, which the compiler may vectorise.
template <class T>
concept simd_element = simd_float<T> || ((std::same_as<T, std::int32_t> || std::same_as<T, int64_t>) &&
                                         xsimd::has_simd_register<T>::value);

template <class T>
using batch = xsimd::batch<T>;

template <class T>
inline constexpr int64_t width = 1;
template <simd_element T>
inline constexpr int64_t width<T> = batch<T>::size;

/// One value for each lane of a batch of `T`.
template <class T, class Value = T>
using lanes = std::array<Value, static_cast<size_t>(width<T>)>;

template <class T, class Lane>
GATHERFUSE_INLINE batch<T> batch_from(Lane lane) {
    return [&]<size_t... L>(std::index_sequence<L...>)
               GATHERFUSE_INLINE_LAMBDA { return batch<T>{lane(L)...}; }(std::make_index_sequence<batch<T>::size>{});
}

template <class T>
GATHERFUSE_INLINE lanes<T> lanes_of(const batch<T>& values) {
    lanes<T> result;
    values.store_unaligned(result.data());
    return result;
}

#ifdef __AVX512F__
/// For an operand of a masked instruction. A compiler would load it under that mask, and the hardware does not fetch
/// ahead for masked loads.
template <class T>
GATHERFUSE_INLINE batch<T> loaded_whole(batch<T> values) {
    asm("" : "+v"(values.data));
    return values;
}
#endif

template <class T>
GATHERFUSE_INLINE batch<T> select_lanes(const xsimd::batch_bool<T>& condition, const batch<T>& chosen,
                                        const batch<T>& otherwise) {
#ifdef __AVX512F__
    // xsimd 8's own does not compile for integers unless GCC optimises.
    if constexpr (std::integral<T> && sizeof(T) == 4)
        return _mm512_mask_blend_epi32(condition.data, loaded_whole(otherwise).data, loaded_whole(chosen).data);
    else if constexpr (std::integral<T>)
        return _mm512_mask_blend_epi64(condition.data, loaded_whole(otherwise).data, loaded_whole(chosen).data);
    else
        return xsimd::select(condition, loaded_whole(chosen), loaded_whole(otherwise));
#else
    return xsimd::select(condition, chosen, otherwise);
#endif
}

/// The compiler's own vector, which unlike a batch may have any number of lanes.
template <class T, size_t Lanes>
struct vector_of {
    using type [[gnu::vector_size(Lanes * sizeof(T))]] = T;
};
template <class T, size_t Lanes>
using vector_t = typename vector_of<T, Lanes>::type;

/// How many elements come before the first that starts a cache line.
template <class T>
GATHERFUSE_INLINE int64_t elements_before_line(const T* data) {
    return static_cast<int64_t>(-reinterpret_cast<std::uintptr_t>(data) % tuning::cache_line / sizeof(T));
}

/// The position of a batch of which only the first `count` lanes exist: the end of a row.
struct partial_batch {
    int64_t first;
    int64_t count;
};

template <class T>
GATHERFUSE_INLINE batch<T> load_at(const T* data, int64_t first) {
    return batch<T>::load_unaligned(data + first);
}

/// The missing lanes are 0, and their memory is not touched.
template <class T>
GATHERFUSE_INLINE batch<T> load_at(const T* data, partial_batch at) {
    using whole = decltype(batch<T>::data);
#if defined(__AVX512F__)
    const unsigned mask = (1U << at.count) - 1;
    if constexpr (sizeof(T) == 4)
        return whole(_mm512_maskz_loadu_epi32(static_cast<__mmask16>(mask), data + at.first));
    else
        return whole(_mm512_maskz_loadu_epi64(static_cast<__mmask8>(mask), data + at.first));
#elif defined(__AVX2__)
    const __m256i mask = _mm256_cmpgt_epi32(_mm256_set1_epi32(static_cast<int>(at.count * (int64_t{sizeof(T)} / 4))),
                                            _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
    return whole(_mm256_maskload_epi32(reinterpret_cast<const int*>(data + at.first), mask));
#else
    lanes<T> values{};
    std::copy_n(data + at.first, at.count, values.data());
    return std::bit_cast<whole>(values);
#endif
}

#ifdef __AVX2__
/// Calls `visit(size, offset, piece)` with the pieces of 32, 16, 8 and 4 bytes that make up the first `count` lanes,
/// which are not all.
template <class T, class Visit>
GATHERFUSE_INLINE void for_each_piece(const batch<T>& values, int64_t count, const Visit& visit) {
    const int64_t bytes = count * int64_t{sizeof(T)};
#ifdef __AVX512F__
    __m256i rest = _mm512_maskz_extracti64x4_epi64(0xF, __m512i(values.data), 0);
    if ((bytes & 32) != 0) {
        visit(std::integral_constant<size_t, 32>{}, 0, rest);
        rest = _mm512_maskz_extracti64x4_epi64(0xF, __m512i(values.data), 1);
    }
#else
    const auto rest = __m256i(values.data);
#endif
    __m128i piece = _mm256_castsi256_si128(rest);
    if ((bytes & 16) != 0) {
        visit(std::integral_constant<size_t, 16>{}, bytes & 32, piece);
        piece = _mm256_extracti128_si256(rest, 1);
    }
    if ((bytes & 8) != 0) {
        visit(std::integral_constant<size_t, 8>{}, bytes & 48, piece);
        piece = _mm_unpackhi_epi64(piece, piece);
    }
    if constexpr (sizeof(T) == 4)
        if ((bytes & 4) != 0) visit(std::integral_constant<size_t, 4>{}, bytes & 56, piece);
}
#endif

/// Writes the first `count` lanes, which are not all.
template <class T>
GATHERFUSE_INLINE void store_first(T* out, const batch<T>& values, int64_t count) {
#if defined(__AVX512F__)
    _mm512_mask_storeu_epi32(out, static_cast<__mmask16>((1U << count * (int64_t{sizeof(T)} / 4)) - 1),
                             __m512i(values.data));
#elif defined(__AVX2__)
    // A masked store is slow on some of these processors.
    for_each_piece(values, count, [=](auto size, int64_t offset, __m128i piece) GATHERFUSE_INLINE_LAMBDA {
        std::memcpy(reinterpret_cast<std::byte*>(out) + offset, &piece, size);
    });
#else
    const lanes<T> all = lanes_of(values);
    unrolled<batch<T>::size - 1>([&](size_t lane) {
        if (std::cmp_less(lane, count)) out[lane] = all[lane];
    });
#endif
}

/// A whole row of up to `narrow_lanes` elements. It is read and written through a register no wider than that, which
/// seldom straddles two cache lines.
struct narrow_batch : partial_batch {};
inline constexpr int64_t narrow_lanes = 4;

#ifdef __AVX2__
inline constexpr bool has_narrow_batches = true;

template <class T>
GATHERFUSE_INLINE batch<T> load_at(const T* data, narrow_batch at) {
    using whole = decltype(batch<T>::data);
#ifdef __AVX512VL__
    const auto mask = static_cast<__mmask8>((1U << at.count) - 1);
    if constexpr (sizeof(T) == 4)
        return whole(_mm512_zextsi128_si512(_mm_maskz_loadu_epi32(mask, data + at.first)));
    else
        return whole(_mm512_zextsi256_si512(_mm256_maskz_loadu_epi64(mask, data + at.first)));
#else
    if constexpr (sizeof(T) == 4 && sizeof(whole) == 32)
        return whole(_mm256_zextsi128_si256(_mm_maskload_epi32(
            reinterpret_cast<const int*>(data + at.first),
            _mm_cmpgt_epi32(_mm_set1_epi32(static_cast<int>(at.count)), _mm_setr_epi32(0, 1, 2, 3)))));
    else
        return load_at(data, partial_batch{at});
#endif
}
#else
inline constexpr bool has_narrow_batches = false;
#endif

/// Writes the first `count` lanes, from 2 to `narrow_lanes`.
template <class T>
GATHERFUSE_INLINE void store_narrow(T* out, const batch<T>& values, int64_t count) {
#ifdef __AVX512VL__
    const auto mask = static_cast<__mmask8>((1U << count) - 1);
    // GCC would merge the narrowing and the store into one instruction, which faults on the lanes that it leaves out.
    if constexpr (sizeof(T) == 4) {
        __m128i row = _mm512_castsi512_si128(__m512i(values.data));
        asm("" : "+v"(row));
        _mm_mask_storeu_epi32(out, mask, row);
    } else {
        __m256i row = _mm512_castsi512_si256(__m512i(values.data));
        asm("" : "+v"(row));
        _mm256_mask_storeu_epi64(out, mask, row);
    }
#else
    const auto all = vector_t<T, batch<T>::size>(values.data);
    std::memcpy(out, &all, 2 * sizeof(T));
    if (count > 2) out[2] = all[2];
    if (count > 3) out[3] = all[3];
#endif
}

template <class T>
GATHERFUSE_INLINE batch<T> lane_numbers() {
    return batch_from<T>([](size_t lane) { return static_cast<T>(lane); });
}

/// Flags as numbers.
template <class Lane>
GATHERFUSE_INLINE batch<Lane> ones_where(const xsimd::batch_bool<Lane>& flags) {
    return select_lanes(flags, batch<Lane>(1), batch<Lane>(0));
}

/// The first `count` lanes of `values`, and the rest of `otherwise`.
template <class T>
GATHERFUSE_INLINE batch<T> first_lanes(const batch<T>& values, int64_t count, const batch<T>& otherwise) {
    return select_lanes(lane_numbers<T>() < batch<T>(static_cast<T>(count)), values, otherwise);
}

/// The first `Lanes` lanes of a batch, by one plain load. The rest are 0.
template <size_t Lanes, class T>
GATHERFUSE_INLINE batch<T> load_piece(const T* data) {
    if constexpr (Lanes * sizeof(T) < 16) {
        using word = std::conditional_t<Lanes * sizeof(T) == 4, std::uint32_t, uint64_t>;
        word bits = 0;
        std::memcpy(&bits, data, sizeof bits);
        return decltype(batch<T>::data)(vector_t<word, sizeof(batch<T>) / sizeof bits>{bits});
#ifdef __AVX__
        // GCC widens a vector by way of the stack, where the wide load must wait for the narrow store to finish.
    } else if constexpr (Lanes * sizeof(T) == 16 && sizeof(batch<T>) == 32) {
        return decltype(batch<T>::data)(_mm256_zextps128_ps256(_mm_loadu_ps(reinterpret_cast<const float*>(data))));
#endif
#ifdef __AVX512F__
    } else if constexpr (Lanes * sizeof(T) == 16 && sizeof(batch<T>) == 64) {
        return decltype(batch<T>::data)(_mm512_zextps128_ps512(_mm_loadu_ps(reinterpret_cast<const float*>(data))));
    } else if constexpr (Lanes * sizeof(T) == 32 && sizeof(batch<T>) == 64) {
        return decltype(batch<T>::data)(_mm512_zextpd256_pd512(_mm256_loadu_pd(reinterpret_cast<const double*>(data))));
#endif
    } else {
        vector_t<T, Lanes> piece;
        std::memcpy(&piece, data, sizeof piece);
        return [&]<size_t... L>(std::index_sequence<L...>) GATHERFUSE_INLINE_LAMBDA {
            return decltype(batch<T>::data)(
                __builtin_shufflevector(piece, vector_t<T, Lanes>{}, (L < Lanes ? L : Lanes + L % Lanes)...));
        }(std::make_index_sequence<batch<T>::size>{});
    }
}

/// Writes the first `Lanes` lanes. Copying part of the batch's own bytes could keep it on the stack all through a loop.
template <size_t Lanes, class T>
GATHERFUSE_INLINE void store_piece(T* out, const batch<T>& values) {
    const auto all = vector_t<T, batch<T>::size>(values.data);
    if constexpr (Lanes == 1) {
        *out = all[0];
    } else {
        const auto piece = [&]<size_t... L>(std::index_sequence<L...>) GATHERFUSE_INLINE_LAMBDA {
            return __builtin_shufflevector(all, all, L...);
        }(std::make_index_sequence<Lanes>{});
        std::memcpy(out, &piece, sizeof piece);
    }
}

/// The total of all lanes, by halves.
template <class Monoid, class T, size_t Distance = batch<T>::size / 2>
GATHERFUSE_INLINE T combine_lanes(const batch<T>& values) {
    const auto own = vector_t<T, batch<T>::size>(values.data);
    if constexpr (Distance == 0) {
        return own[0];
    } else {
        const batch<T> others = [&]<size_t... L>(std::index_sequence<L...>) GATHERFUSE_INLINE_LAMBDA {
            return decltype(batch<T>::data)(__builtin_shufflevector(own, own, (L ^ Distance)...));
        }(std::make_index_sequence<batch<T>::size>{});
        return combine_lanes<Monoid, T, Distance / 2>(Monoid::simd(values, others));
    }
}

/// The same for each of as many batches as there are lanes, with a third of the work. `rows` is used up.
template <class Monoid, class T, size_t Distance = batch<T>::size / 2>
GATHERFUSE_INLINE batch<T> combine_lanes_of_each(batch<T>* rows) {
    if constexpr (Distance == 0) {
        return rows[0];
    } else {
        constexpr size_t size = batch<T>::size;
#pragma GCC unroll 1
        for (size_t row = 0; row < Distance; ++row) {
            const auto a = vector_t<T, size>(rows[row].data);
            const auto b = vector_t<T, size>(rows[row + Distance].data);
            rows[row] = [&]<size_t... L>(std::index_sequence<L...>) GATHERFUSE_INLINE_LAMBDA {
                using whole = decltype(batch<T>::data);
                return Monoid::simd(
                    batch<T>(whole(__builtin_shufflevector(a, b, ((L & Distance) == 0 ? L : size + L - Distance)...))),
                    batch<T>(whole(__builtin_shufflevector(a, b, ((L & Distance) == 0 ? L + Distance : size + L)...))));
            }(std::make_index_sequence<size>{});
        }
        return combine_lanes_of_each<Monoid, T, Distance / 2>(rows);
    }
}

#ifdef __AVX512F__
/// A mask of all lanes that the compiler cannot see through. On Intel's Golden Lake, a permutation or a 64-bit product
/// waits for whatever its result's register held before. Merging into an operand makes that a wait that it has anyway.
GATHERFUSE_INLINE __mmask16 every_lane() {
    unsigned mask = 0xFFFF;
    asm("" : "+r"(mask));
    return static_cast<__mmask16>(mask);
}
#endif

/// `a` where it is `Above` `b`, or else below it; and `b` in the other lanes, those with a NaN included.
template <bool Above, std::floating_point T>
GATHERFUSE_INLINE batch<T> first_if_beyond(const batch<T>& a, const batch<T>& b) {
#if defined(__AVX__) && !defined(__AVX512F__)
    if constexpr (sizeof(T) == 4)
        return Above ? _mm256_max_ps(a.data, b.data) : _mm256_min_ps(a.data, b.data);
    else
        return Above ? _mm256_max_pd(a.data, b.data) : _mm256_min_pd(a.data, b.data);
#else
    return select_lanes(Above ? a > b : a < b, a, b);
#endif
}

template <std::integral T>
GATHERFUSE_INLINE batch<T> wrapping_products(const batch<T>& a, const batch<T>& b) {
#ifdef __AVX512DQ__
    if constexpr (sizeof(T) == 8)
        return _mm512_mask_mullo_epi64(a.data, static_cast<__mmask8>(every_lane()), a.data, b.data);
#endif
    using words = vector_t<std::make_unsigned_t<T>, batch<T>::size>;
    return decltype(a.data)(words(a.data) * words(b.data));
}

/// The same for 64-bit lanes whose values fit in 32 bits. On x86 that takes a third of the steps.
template <std::signed_integral T>
GATHERFUSE_INLINE batch<T> short_products(const batch<T>& a, const batch<T>& b) {
#if defined(__AVX512F__)
    return _mm512_maskz_mul_epi32(0xFF, a.data, b.data);
#elif defined(__AVX2__)
    return _mm256_mul_epi32(a.data, b.data);
#else
    return wrapping_products(a, b);
#endif
}

// With NEON, xsimd only estimates a float quotient or square root, and gets infinities wrong.
template <class V>
inline constexpr bool is_neon_float = XSIMD_WITH_NEON != 0 && std::same_as<V, batch<float>> && sizeof(V) == 16;

template <class V>
GATHERFUSE_INLINE V exact_quotient(const V& a, const V& b) {
    if constexpr (is_neon_float<V>)
        return V(a.data / b.data);
    else
        return a / b;
}

template <class V>
GATHERFUSE_INLINE V exact_root(const V& x) {
    using std::sqrt;
    if constexpr (is_neon_float<V>)
#ifdef __aarch64__
        return V(vsqrtq_f32(x.data));
#else
        return V(sqrt(x.get(0)), sqrt(x.get(1)), sqrt(x.get(2)), sqrt(x.get(3)));
#endif
    else
        return sqrt(x);
}

/// `value`, which the compiler may not fuse or regroup with what follows. Left alone, it turns `a * b + c` into one
/// instruction in some loops and two in others, and an element's last bit would depend on which loop computed it.
template <class V>
GATHERFUSE_INLINE V rounded(V value) {
#if defined(__FMA__) || defined(__FMA4__) || defined(__ARM_FEATURE_FMA) || defined(__FP_FAST_FMA) || \
    defined(__FAST_MATH__)
    if constexpr (requires { value.data; }) {
        value.data = rounded(value.data);
    } else if constexpr (is_complex<V>) {
        return {rounded(value.real()), rounded(value.imag())};
    } else if constexpr (!std::integral<V> && !std::same_as<V, long double>) {
#if defined(__SSE2__)
        asm("" : "+v"(value));
#elif defined(__aarch64__)
        asm("" : "+w"(value));
#else
        asm("" : "+m"(value));
#endif
    }
#endif
    return value;
}

/// Stops the compiler from vectorising again a loop that only finishes what a SIMD loop left.
GATHERFUSE_INLINE void keep_scalar() { asm volatile(""); }

/// Stops GCC from working out `position + 1`, `position + 2` and so on before a loop, and keeping them on the stack.
GATHERFUSE_INLINE void hide_value(int64_t& position) { asm volatile("" : "+r"(position)); }

}  // namespace gf::inline GATHERFUSE_BUILD::detail
