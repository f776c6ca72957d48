#pragma once

// Packing what a mask keeps. Each task counts its share of the mask first, and so knows where its values go.

#include <numeric>
#include "gatherfuse/kernel/strip_functions.hpp"
#include "gatherfuse/runtime/executor.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

class compaction {
public:
    [[GATHERFUSE_APART]] compaction(const bool* mask, int64_t size)
        : mask_(reinterpret_cast<const std::uint8_t*>(mask)), size_(size), tasks_(tasks_for(size)) {
        for_each_share(
            [&](interval part, size_t task) { starts_[task + 1] = count_flags(mask + part.begin, part.size()); });
        std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
    }

    [[nodiscard]] int64_t count() const { return starts_.back(); }

    /// Copies the kept elements, of `Size` bytes each, to `out`.
    template <int64_t Size>
    void pack(const void* values, void* out) const {
        const auto* const from = static_cast<const std::byte*>(values);
        auto* const to = static_cast<std::byte*>(out);
        for_each_share([=, this](interval part, size_t task) {
            interval places{starts_[task], starts_[task + 1]};
#if defined(__AVX512BW__) && defined(__AVX512VL__)
            for (; Size == 4 && places.size() >= 16; part.begin += 16) {
                const __m128i flags = _mm_loadu_si128(reinterpret_cast<const __m128i*>(mask_ + part.begin));
                const __mmask16 kept = _mm_test_epi8_mask(flags, flags);
                _mm512_storeu_si512(to + places.begin * Size,
                                    _mm512_maskz_compress_epi32(kept, _mm512_loadu_si512(from + part.begin * Size)));
                places.begin += std::popcount(kept);
            }
#endif
            pack_one_by_one(part.begin, places,
                            [=](int64_t place, int64_t i) { std::memcpy(to + place * Size, from + i * Size, Size); });
        });
    }

    void pack_positions(int64_t* out) const {
        for_each_share([=, this](interval part, size_t task) {
            pack_one_by_one(part.begin, {starts_[task], starts_[task + 1]},
                            [=](int64_t place, int64_t i) { out[place] = i; });
        });
    }

    /// Writes, for each kept element, its place among them; and `otherwise` for the rest. It takes no branch.
    void write_ranks(int64_t* out, int64_t otherwise) const {
        for_each_share([=, this, mask = mask_](interval part, size_t task) {
            for (int64_t i = part.begin, place = starts_[task]; i < part.end; place += mask[i++])
                out[i] = otherwise + (place - otherwise) * mask[i];
        });
    }

private:
    [[GATHERFUSE_APART]] void for_each_share(function_ref<void(interval, size_t)> visit) const {
        parallel_for(tasks_, [&](int64_t task, int /*slot*/) {
            visit(share_of(size_, tasks_, task), static_cast<size_t>(task));
        });
    }

    /// Every value is written, and only those that are kept move the place on: a branch would be mispredicted.
    template <class Put>
    GATHERFUSE_INLINE void pack_one_by_one(int64_t i, interval places, Put put) const {
        for (const std::uint8_t* const mask = mask_; places.size() > 0; places.begin += mask[i++]) put(places.begin, i);
    }

    const std::uint8_t* mask_;
    int64_t size_;
    int64_t tasks_;
    std::array<int64_t, tuning::max_tasks + 1> starts_{};
};

}  // namespace gf::inline GATHERFUSE_BUILD::detail
