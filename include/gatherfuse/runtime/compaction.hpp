#pragma once

// Packing what a mask keeps.

#include "gatherfuse/kernel/strip_functions.hpp"
#include "gatherfuse/runtime/counted_shares.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

class compaction {
public:
    [[GATHERFUSE_APART]] compaction(const bool* mask, int64_t size)
        : mask_(reinterpret_cast<const std::uint8_t*>(mask)),
          shares_(size, [=](interval part) { return count_flags(mask + part.begin, part.size()); }) {}

    [[nodiscard]] int64_t count() const { return shares_.total(); }

    /// Copies the kept elements, of `Size` bytes each, to `out`.
    template <int64_t Size>
    void pack(const void* values, void* out) const {
        const auto* const from = static_cast<const std::byte*>(values);
        auto* const to = static_cast<std::byte*>(out);
        shares_.for_each([=, this](interval part, interval places) {
#if defined(__AVX512BW__) && defined(__AVX512VL__)
            for (; Size == 4 && places.size() >= 16; part.begin += 16) {
                const __m128i flags = _mm_loadu_si128(reinterpret_cast<const __m128i*>(mask_ + part.begin));
                const __mmask16 kept = _mm_test_epi8_mask(flags, flags);
                _mm512_storeu_si512(to + places.begin * Size,
                                    _mm512_maskz_compress_epi32(kept, _mm512_loadu_si512(from + part.begin * Size)));
                places.begin += std::popcount(kept);
            }
#elif defined(__AVX2__)
            for (; Size == 4 && places.size() >= 8; part.begin += 8) {
                // The product gathers the lowest bit of each byte in the highest byte.
                const auto kept =
                    static_cast<unsigned>(load_vector<uint64_t>(mask_ + part.begin) * 0x0102040810204080 >> 56U);
                const __m256i lanes = _mm256_srlv_epi32(_mm256_set1_epi32(static_cast<int>(kept_lanes[kept])),
                                                        _mm256_setr_epi32(0, 4, 8, 12, 16, 20, 24, 28));
                const __m256i packed =
                    _mm256_permutevar8x32_epi32(load_vector<__m256i>(from + part.begin * Size), lanes);
                std::memcpy(to + places.begin * Size, &packed, sizeof packed);
                places.begin += std::popcount(kept);
            }
#endif
            pack_one_by_one(part.begin, places,
                            [=](int64_t place, int64_t i) { std::memcpy(to + place * Size, from + i * Size, Size); });
        });
    }

    void pack_positions(int64_t* out) const {
        shares_.for_each([=, this](interval part, interval places) {
            pack_one_by_one(part.begin, places, [=](int64_t place, int64_t i) { out[place] = i; });
        });
    }

    /// Writes, for each kept element, its place among them; and `otherwise` for the rest. It takes no branch.
    void write_ranks(int64_t* out, int64_t otherwise) const {
        shares_.for_each([=, mask = mask_](interval part, interval places) {
            for (int64_t i = part.begin, place = places.begin; i < part.end; place += mask[i++])
                out[i] = otherwise + (place - otherwise) * mask[i];
        });
    }

private:
    /// For each set of eight lanes, their numbers in order, in four bits each.
    static constexpr std::array<std::uint32_t, 256> kept_lanes = [] {
        std::array<std::uint32_t, 256> table{};
        std::uint32_t* const entries = table.data();
        // A set is its lowest lane, and then the rest.
        for (unsigned set = 1; set < table.size(); ++set)
            entries[set] = entries[set & (set - 1)] << 4U | static_cast<unsigned>(__builtin_ctz(set));
        return table;
    }();

    /// Every value is written, and only those that are kept move the place on: a branch would be mispredicted.
    template <class Put>
    GATHERFUSE_INLINE void pack_one_by_one(int64_t i, interval places, Put put) const {
        for (const std::uint8_t* const mask = mask_; places.size() > 0; places.begin += mask[i++]) put(places.begin, i);
    }

    const std::uint8_t* mask_;
    counted_shares shares_;
};

/// Writes the coordinates of `count` row-major `positions` in a stored tensor of that `shape`. They are small enough
/// for a `double`, whose product with an inverse is far quicker than a quotient of integers.
template <size_t N>
void unravel_each(const int64_t* positions, int64_t count, const extents<N>& shape, int64_t* out) {
    if (count == 0) return;
    in_shares(count, [=](interval part) {
        const extents<N> own = shape;
        std::array<double, N> inverses;
        unrolled<N>([&](size_t d) { inverses[d] = 1 / static_cast<double>(own[d]); });
        for_each_scalar(part, [&](int64_t i) GATHERFUSE_INLINE_LAMBDA {
            int64_t* const coordinates = out + i * int64_t{N};
            int64_t rest = positions[i];
            unrolled<N - 1>([&](size_t turn) GATHERFUSE_INLINE_LAMBDA {
                const size_t d = N - 1 - turn;
                // The half keeps the exact quotient further from any whole number than rounding can move it.
                const auto outer = static_cast<int64_t>((static_cast<double>(rest) + 0.5) * inverses[d]);
                coordinates[d] = std::exchange(rest, outer) - outer * own[d];
            });
            coordinates[0] = rest;
        });
    });
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
