#pragma once

// Asking for memory before it is needed, and writing past the cache.

#include "gatherfuse/core/any_tensor.hpp"
#include "gatherfuse/core/simd.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// Asks for a line to be brought as near as the cache of that `Level`.
template <int Level = tuning::prefetch_level>
GATHERFUSE_INLINE void prefetch_line(const void* address) {
    __builtin_prefetch(address, /*for writing*/ 0, /*locality*/ 4 - Level);
    asm volatile("");  // GCC deletes loops and functions whose only effect is a prefetch.
}

/// For a loop that is about to write to `place`, and goes on in order.
GATHERFUSE_INLINE void prefetch_destination([[maybe_unused]] const void* place) {
    if constexpr (tuning::stored_ahead_bytes > 0) prefetch_line(displaced(place, tuning::stored_ahead_bytes));
}

GATHERFUSE_INLINE void prefetch_bytes(const void* start, int64_t bytes) {
    const auto* first = static_cast<const char*>(start);
    for (int64_t offset = 0; offset < bytes - 1; offset += tuning::cache_line) prefetch_line(first + offset);
    prefetch_line(first + bytes - 1);
}

/// Waits for all of a long stretch, of whose prefetches most would be dropped. It reads a byte of each line.
GATHERFUSE_INLINE void fetch_bytes(const volatile std::byte* start, int64_t bytes) {
    for (int64_t offset = 0; offset < bytes; offset += tuning::cache_line) static_cast<void>(std::byte{start[offset]});
}

/// The elements that batches cover in reading a row of `count`. The masked load of the last one waits for every cache
/// line that it spans, even one that it takes nothing from, so all of those must be prefetched.
template <class T>
GATHERFUSE_INLINE constexpr int64_t loaded_count(int64_t count) {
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

/// Asks for up to `Most` bytes, with no loop.
template <int64_t Most>
GATHERFUSE_INLINE void prefetch_tile(const void* start, int64_t bytes) {
    const auto* first = static_cast<const char*>(start);
#pragma GCC unroll 32
    for (int64_t offset = 0; offset < Most; offset += tuning::cache_line) {
        if (offset > 0 && offset >= bytes) break;
        prefetch_line(first + offset);
    }
    prefetch_line(first + bytes - 1);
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

/// `memcpy` between tensors. That of glibc 2.36, on Zen 3, is ten times slower if the destination lies just a little
/// further into its page than the source does, as the second of two like allocations often will.
[[GATHERFUSE_LEAN]] inline void copy_bytes(std::byte* to, const std::byte* from, int64_t bytes) {
    constexpr int64_t piece = 32;
    constexpr std::uintptr_t page = 4096;
    const std::uintptr_t lead = (reinterpret_cast<std::uintptr_t>(to) - reinterpret_cast<std::uintptr_t>(from)) % page;
    int64_t done = 0;
    if (lead > 0 && lead < piece)
        for (; done + piece <= bytes; done += piece, keep_scalar()) std::memcpy(to + done, from + done, piece);
    std::memcpy(to + done, from + done, static_cast<size_t>(bytes - done));
}

/// `memcpy`, past the cache. Nothing else would be read meanwhile, so it asks for what lies each of some `leads` on
/// from its source.
[[GATHERFUSE_LEAN]] inline void stream_bytes(std::byte* to, const std::byte* from, int64_t bytes,
                                             [[maybe_unused]] std::array<int64_t, 2> leads = {}) {
    int64_t done = 0;
#ifdef __SSE2__
    done = std::min(bytes, static_cast<int64_t>(-reinterpret_cast<std::uintptr_t>(to) % stream_alignment));
    if (done > 0) std::memcpy(to, from, static_cast<size_t>(done));
    const auto stream_until = [&](int64_t end) GATHERFUSE_INLINE_LAMBDA {
        for (; done + stream_alignment <= end; done += stream_alignment)
            _mm_stream_si128(reinterpret_cast<__m128i*>(to + done),
                             _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + done)));
    };
    stream_until(std::min(bytes, elements_before_line(to)));
    for (constexpr int64_t size = sizeof(batch<float>); done + size <= bytes; done += size) {
        for (const int64_t lead : leads) prefetch_line<tuning::next_strip_level>(displaced(from + done, lead));
        stream(reinterpret_cast<float*>(to + done), load_at(reinterpret_cast<const float*>(from + done), 0));
    }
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
