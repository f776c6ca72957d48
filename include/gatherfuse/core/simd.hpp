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

template <class T>
GATHERFUSE_INLINE batch<T> select_lanes(const xsimd::batch_bool<T>& condition, const batch<T>& chosen,
                                        const batch<T>& otherwise) {
#ifdef __AVX512F__
    // xsimd 8's own does not compile for integers unless GCC optimises.
    if constexpr (std::integral<T> && sizeof(T) == 4)
        return _mm512_mask_blend_epi32(condition.data, otherwise.data, chosen.data);
    else if constexpr (std::integral<T>)
        return _mm512_mask_blend_epi64(condition.data, otherwise.data, chosen.data);
    else
#endif
        return xsimd::select(condition, chosen, otherwise);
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

/// Writes the first `count` lanes.
template <class T>
GATHERFUSE_INLINE void store_first(T* out, const batch<T>& values, int64_t count) {
#if defined(__AVX512F__)
    _mm512_mask_storeu_epi32(out, static_cast<__mmask16>((1U << count * (int64_t{sizeof(T)} / 4)) - 1),
                             __m512i(values.data));
#else
    // A masked store is slow on some processors that have one.
    const lanes<T> all = lanes_of(values);
    unrolled<batch<T>::size - 1>([&](size_t lane) {
        if (std::cmp_less(lane, count)) out[lane] = all[lane];
    });
#endif
}

template <class T>
GATHERFUSE_INLINE batch<T> lane_numbers() {
    return batch_from<T>([](size_t lane) { return static_cast<T>(lane); });
}

/// The first `count` lanes of `values`, and the rest of `otherwise`.
template <class T>
GATHERFUSE_INLINE batch<T> first_lanes(const batch<T>& values, int64_t count, const batch<T>& otherwise) {
    return select_lanes(lane_numbers<T>() < batch<T>(static_cast<T>(count)), values, otherwise);
}

/// The compiler's own vector, which unlike a batch may have any number of lanes.
template <class T, size_t Lanes>
struct vector_of {
    using type [[gnu::vector_size(Lanes * sizeof(T))]] = T;
};
template <class T, size_t Lanes>
using vector_t = typename vector_of<T, Lanes>::type;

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

GATHERFUSE_INLINE void prefetch_line(const void* address) {
    __builtin_prefetch(address, /*for writing*/ 0, tuning::prefetch_locality);
    asm volatile("");  // GCC deletes loops and functions whose only effect is a prefetch.
}

GATHERFUSE_INLINE void prefetch_address(std::uintptr_t address) { prefetch_line(std::bit_cast<const void*>(address)); }

GATHERFUSE_INLINE void prefetch_bytes(const void* start, int64_t bytes) {
    const auto* first = static_cast<const char*>(start);
    for (int64_t offset = 0; offset < bytes - 1; offset += tuning::cache_line) prefetch_line(first + offset);
    prefetch_line(first + bytes - 1);
}

/// The elements that batches cover in reading a row of `count`. The masked load of the last one waits for every cache
/// line that it spans, even one that it takes nothing from, so all of those must be prefetched.
template <class T>
constexpr int64_t loaded_count(int64_t count) {
    constexpr int64_t lanes = sizeof(T) <= sizeof(float) ? width<float> : width<double>;
    return (count + lanes - 1) & -lanes;
}

/// Asks for the start of a row that will be read in order; the hardware follows a longer one by itself.
GATHERFUSE_INLINE void prefetch_row(const void* start, int64_t bytes) {
    using tuning::cache_line;
    // Short rows get no loop, which measures about a tenth faster on rows of four lines.
    const auto* first = static_cast<const char*>(start);
    if (bytes > 4 * cache_line) return prefetch_bytes(start, std::min(bytes, tuning::longest_prefetch_bytes));
    prefetch_line(first);
    if (bytes > cache_line) prefetch_line(first + cache_line);
    if (bytes > 2 * cache_line) prefetch_line(first + 2 * cache_line);
    if (bytes > 3 * cache_line) prefetch_line(first + 3 * cache_line);
    if (bytes > int64_t{sizeof(double)}) prefetch_line(first + bytes - 1);
}

inline constexpr int64_t stream_alignment = 16;

/// Stores past the cache. Needs only the 16 bytes of alignment that malloc gives.
template <class T>
GATHERFUSE_INLINE void stream(T* destination, const batch<T>& values) {
#ifdef __SSE2__
    auto* out = reinterpret_cast<__m128i*>(destination);
    if constexpr (sizeof(values) == 16) {
        _mm_stream_si128(out, __m128i(values.data));
    } else if constexpr (sizeof(values) == 32) {
#ifdef __AVX__
        if (reinterpret_cast<std::uintptr_t>(out) % 32 == 0)
            return _mm256_stream_si256(reinterpret_cast<__m256i*>(out), __m256i(values.data));
        _mm_stream_si128(out, _mm256_castsi256_si128(__m256i(values.data)));
        _mm_stream_si128(out + 1, _mm256_extractf128_si256(__m256i(values.data), 1));
#endif
    } else {
#ifdef __AVX512F__
        if (reinterpret_cast<std::uintptr_t>(out) % 64 == 0)
            return _mm512_stream_si512(reinterpret_cast<__m512i*>(out), __m512i(values.data));
#endif
        unrolled<sizeof(values) / 16>([&](size_t part) {
            __m128i bits;
            std::memcpy(&bits, reinterpret_cast<const char*>(&values) + 16 * part, 16);
            _mm_stream_si128(out + part, bits);
        });
    }
#else
    values.store_unaligned(destination);
#endif
}

/// `memcpy`, past the cache.
[[gnu::noinline]] inline void stream_bytes(std::byte* to, const std::byte* from, int64_t bytes) {
    int64_t done = 0;
#ifdef __SSE2__
    done = std::min(bytes, static_cast<int64_t>(-reinterpret_cast<std::uintptr_t>(to) % stream_alignment));
    if (done > 0) std::memcpy(to, from, static_cast<size_t>(done));
    const auto stream_until = [&](int64_t end) GATHERFUSE_INLINE_LAMBDA {
        for (; done + stream_alignment <= end; done += stream_alignment)
            _mm_stream_si128(reinterpret_cast<__m128i*>(to + done),
                             _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + done)));
    };
    stream_until(std::min(bytes, static_cast<int64_t>(-reinterpret_cast<std::uintptr_t>(to) % tuning::cache_line)));
    for (constexpr int64_t size = sizeof(batch<float>); done + size <= bytes; done += size)
        stream(reinterpret_cast<float*>(to + done), load_at(reinterpret_cast<const float*>(from + done), 0));
    stream_until(bytes);
#endif
    if (done < bytes) std::memcpy(to + done, from + done, static_cast<size_t>(bytes - done));
}

inline void finish_streaming() {
#ifdef __SSE2__
    _mm_sfence();
#endif
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
