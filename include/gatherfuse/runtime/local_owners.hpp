#pragma once

// Sharing a scatter whose neighbouring entries have nearby keys, as those of a mesh, of sorted particles or of sorted
// edges do. Each thread owns a range of the keys, and goes through just the stretches of entries that reach it, in
// order. Nothing passes between threads, and only a stretch that straddles two ranges is worked on twice.

#include <bit>
#include <cstring>
#include <numeric>

#include "gatherfuse/core/inline.hpp"
#include "gatherfuse/runtime/executor.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// Equal parts of a scatter's keys. Several scatters are cut into as many, so that their owners can agree.
class key_zones {
public:
    static constexpr int64_t count = 256;

    explicit key_zones(int64_t keys) : keys_(keys), scale_((count << fraction_bits) / keys) {}

    /// Marks the zone of each of some keys. Negative ones are dropped.
    [[GATHERFUSE_LEAN]] void mark(const int64_t* keys, int64_t size, std::uint8_t* marks) const {
        const int64_t scale = scale_;
        for (int64_t i = 0; i < size; ++i)
            if (keys[i] >= 0) marks[keys[i] * scale >> fraction_bits] = 1;
    }

    [[nodiscard]] interval keys_in(interval zones) const { return {first_key(zones.begin), first_key(zones.end)}; }

private:
    static constexpr int fraction_bits = 48;

    [[nodiscard]] int64_t first_key(int64_t zone) const {
        return std::min(keys_, ceil_div(zone << fraction_bits, scale_));
    }

    int64_t keys_;
    int64_t scale_;
};

class local_owners {
    static constexpr int64_t word_bits = 64;
    /// A bit for each zone.
    using zone_set = std::array<uint64_t, key_zones::count / word_bits>;

public:
    /// Marks the zones that some blocks reach.
    using survey = cold_ref<void(interval blocks, std::uint8_t* marks)>;
    /// Applies the entries of some blocks whose keys are in those zones.
    using update = cold_ref<void(interval blocks, interval zones, int slot)>;

    /// For entries that come in that many `blocks`.
    local_owners(int64_t blocks, int threads)
        : blocks_(blocks),
          stretches_(std::min(blocks, tuning::most_surveyed_stretches)),
          owners_(std::min({int64_t{threads}, word_bits, stretches_ / tuning::fewest_stretches_of_an_owner})) {}

    /// Looks at the keys, and gives whether the owners would get even shares that hardly overlap.
    [[GATHERFUSE_COLD]] bool settle(survey read) {
        if (owners_ < 2) return false;
        // The longest share that pays, in quarters of an even one. Other ways lose more as threads are added.
        const auto quarters = static_cast<int64_t>(3 + std::bit_width(static_cast<uint64_t>(owners_)));
        const auto too_wide = [&](int64_t zones) {
            return 4 * (zones - 1) * owners_ > (quarters - 4) * key_zones::count;
        };
        const auto sample = [&](int64_t block) { return note_reach(read, {block, block + 1}, 0); };
        if (too_wide(sample(blocks_ / 3)) && too_wide(sample(2 * blocks_ / 3))) return false;
        parallel_for(stretches_, [&](int64_t stretch, int /*slot*/) { note_reach(read, blocks_of(stretch), stretch); });
        const int64_t reached = std::accumulate(sizes_.data(), sizes_.data() + stretches_, int64_t{0});
        return !too_wide(reached / stretches_) && 4 * longest_share() * owners_ <= quarters * stretches_;
    }

    /// Only if they were settled.
    [[GATHERFUSE_COLD]] void run(update apply) const {
        parallel_for(owners_, static_cast<int>(owners_), [&](int64_t owner, int slot) {
            const interval zones{edges_.data()[owner], edges_.data()[owner + 1]};
            for (int64_t stretch = 0; stretch < stretches_; ++stretch)
                if (const uint64_t met = met_.data()[stretch]; (met >> owner & 1U) != 0)
                    apply(blocks_of(stretch), std::has_single_bit(met) ? interval{0, key_zones::count} : zones, slot);
        });
    }

private:
    [[nodiscard]] interval blocks_of(int64_t stretch) const { return share_of(blocks_, stretches_, stretch); }

    /// Notes the zones of some `blocks` as those of a `stretch`, and gives how many they are.
    [[gnu::noinline, GATHERFUSE_COLD]] int64_t note_reach(survey read, interval blocks, int64_t stretch) {
        std::array<std::uint8_t, key_zones::count> marks{};
        read(blocks, marks.data());
        // Even if all its keys are dropped, someone must run it: it may hold a bad index of its source.
        if (std::memchr(marks.data(), 1, marks.size()) == nullptr) marks[0] = 1;
        zone_set reached{};
        int64_t count = 0;
        for (size_t zone = 0; zone < marks.size(); ++zone) {
            reached[zone / word_bits] |= uint64_t{marks[zone]} << zone % word_bits;
            count += marks[zone];
        }
        reached_.data()[stretch] = reached;
        return sizes_.data()[stretch] = count;
    }

    [[gnu::noinline, GATHERFUSE_COLD]] void for_each_reached(cold_ref<void(int64_t stretch, size_t zone)> visit) const {
        for (int64_t stretch = 0; stretch < stretches_; ++stretch)
            for (size_t word = 0; word < zone_set().size(); ++word)
                for (uint64_t left = reached_.data()[stretch][word]; left != 0; left &= left - 1)
                    visit(stretch, word * word_bits + static_cast<size_t>(std::countr_zero(left)));
    }

    /// Deals the zones by how many entries they seem to get, and gives the most stretches that any owner then meets.
    [[GATHERFUSE_COLD]] int64_t longest_share() {
        constexpr int64_t stretch_weight = key_zones::count * key_zones::count;
        std::array<int64_t, key_zones::count> dealt{};
        for_each_reached([&](int64_t stretch, size_t zone) { dealt[zone] += stretch_weight / sizes_.data()[stretch]; });
        int64_t before = 0;
        edges_.fill(0);
        for (size_t zone = 0; zone < dealt.size(); ++zone) {
            const int64_t weight = dealt[zone];
            dealt[zone] = std::min(owners_ - 1, (before + weight / 2) * owners_ / (stretches_ * stretch_weight));
            before += weight;
            std::fill(edges_.begin() + dealt[zone] + 1, edges_.end(), static_cast<int64_t>(zone) + 1);
        }
        std::array<int64_t, word_bits> shares{};
        met_.fill(0);
        for_each_reached([&](int64_t stretch, size_t zone) {
            uint64_t& met = met_.data()[stretch];
            const uint64_t bit = uint64_t{1} << dealt[zone];
            if ((met & bit) == 0) met |= bit, ++shares.data()[dealt[zone]];
        });
        return *std::max_element(shares.begin(), shares.end());
    }

    int64_t blocks_;
    int64_t stretches_;
    int64_t owners_;
    /// For each stretch: its zones, how many they are, and a bit for each of their owners.
    std::array<zone_set, tuning::most_surveyed_stretches> reached_;
    std::array<int64_t, tuning::most_surveyed_stretches> sizes_;
    std::array<uint64_t, tuning::most_surveyed_stretches> met_;
    /// The first zone of each owner, and then the end.
    std::array<int64_t, word_bits + 1> edges_;
};

}  // namespace gf::inline GATHERFUSE_BUILD::detail
