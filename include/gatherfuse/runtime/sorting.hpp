#pragma once

// Stable sorting of one line. Values become unsigned keys in the same order, so one sort serves every element type.

#include <array>
#include <bit>

#include "gatherfuse/core/buffer.hpp"
#include "gatherfuse/core/element.hpp"
#include "gatherfuse/runtime/executor.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// Rises with `value`. Every NaN is largest, and the two zeros are equal.
template <class T>
    requires(sizeof(T) <= sizeof(uint64_t))
GATHERFUSE_INLINE uint64_t sort_key(T value) {
    if constexpr (half_precision<T>) {
        return sort_key(to_float(value));
    } else if constexpr (std::floating_point<T>) {
        using word = std::conditional_t<sizeof(T) == 4, std::uint32_t, uint64_t>;
        constexpr word sign = word{1} << (8 * sizeof(T) - 1);
        const word size = std::bit_cast<word>(value) & ~sign;
        if (size > std::bit_cast<word>(std::numeric_limits<T>::infinity())) return ~word{};
        return (std::bit_cast<word>(value) & sign) != 0 ? sign - size : sign + size;
    } else {
        return static_cast<uint64_t>(widen(value)) ^ (std::is_signed_v<T> ? uint64_t{1} << 63U : 0);
    }
}

/// The threads that can share the sorting of one line.
inline int threads_for_a_line(int64_t length) { return threads_for(length / tuning::sorted_task_length); }

/// Sorts lines of one length, by a radix sort over only the bits in which their keys differ.
class line_sorter {
public:
    [[gnu::noinline, GATHERFUSE_COLD]] explicit line_sorter(int64_t length)
        : length_(length),
          position_bits_(static_cast<int>(std::bit_width(static_cast<uint64_t>(length)))),
          widest_digit_(std::clamp(position_bits_ - 1, 1, tuning::widest_digit_bits)),
          tasks_(threads_for_a_line(length)),
          storage_(3 * length + (tasks_ << widest_digit_), sizeof(uint64_t)) {}

    /// Sorts the keys that `write(part, keys)` gives, and calls `read(part, positions)` with where each came from.
    [[GATHERFUSE_APART]] void sort(function_ref<void(interval, uint64_t*)> write,
                                   function_ref<void(interval, const uint64_t*)> read) {
        auto* const keys = storage_.as<uint64_t>();
        uint64_t* words = keys + length_;
        uint64_t* spare = words + length_;
        if (length_ <= tuning::longest_ranked_line) {
            write({0, length_}, keys);
            sort_by_ranks(keys, words);
            return read({0, length_}, words);
        }
        std::atomic<uint64_t> any_set{0};
        std::atomic<uint64_t> all_set{~uint64_t{}};
        in_parts([&](interval part, int64_t /*task*/) {
            write(part, keys);
            uint64_t any = 0;
            uint64_t all = ~uint64_t{};
            for (int64_t i = part.begin; i < part.end; ++i)
                any |= keys[i], all &= keys[i], words[i] = static_cast<uint64_t>(i);
            any_set |= any, all_set &= all;
        });
        // A word is a position, under as many bits of its key as fit. Keys that need more take several rounds.
        const uint64_t positions = (uint64_t{1} << position_bits_) - 1;
        const uint64_t differing = any_set & ~all_set;
        const auto top = static_cast<int>(std::bit_width(differing));
        for (int low = std::countr_zero(differing); low < top; low += 64 - position_bits_) {
            in_parts([&, low](interval part, int64_t /*task*/) {
                for (int64_t i = part.begin; i < part.end; ++i)
                    words[i] = keys[words[i] & positions] >> low << position_bits_ | (words[i] & positions);
            });
            const int bits = std::min(top - low, 64 - position_bits_);
            const auto digit = static_cast<int>(ceil_div(bits, ceil_div(bits, widest_digit_)));
            for (int done = 0; done < bits; done += digit, std::swap(words, spare))
                sort_by_digit(words, spare, position_bits_ + done, std::min(digit, bits - done));
        }
        in_parts([&](interval part, int64_t /*task*/) {
            for (int64_t i = part.begin; i < part.end; ++i) words[i] &= positions;
            read(part, words);
        });
    }

private:
    [[GATHERFUSE_APART]] void in_parts(function_ref<void(interval, int64_t)> visit) const {
        parallel_for(tasks_, static_cast<int>(tasks_),
                     [&](int64_t task, int /*slot*/) { visit(share_of(length_, tasks_, task), task); });
    }

    /// Counts the keys that go before each, with no branch on their values.
    void sort_by_ranks(const uint64_t* keys, uint64_t* positions) const {
        std::array<int64_t, tuning::longest_ranked_line> storage;
        int64_t* const ranks = storage.data();
        const int64_t length = length_;
        for (int64_t i = 0; i < length; ++i) {
            int64_t rank = i;
            for (int64_t earlier = 0; earlier < i; ++earlier) {
                const int64_t passes = keys[i] < keys[earlier] ? 1 : 0;
                ranks[earlier] += passes, rank -= passes;
            }
            ranks[i] = rank;
        }
        for (int64_t i = 0; i < length; ++i) positions[ranks[i]] = static_cast<uint64_t>(i);
    }

    void sort_by_digit(const uint64_t* from, uint64_t* to, int shift, int bits) const {
        const int64_t digits = int64_t{1} << bits;
        int64_t* const cursors = storage_.as<int64_t>() + 3 * length_;
        const auto digit_of = [=](uint64_t word) { return static_cast<int64_t>(word >> shift) & (digits - 1); };
        in_parts([=](interval part, int64_t task) {
            int64_t* const counts = cursors + task * digits;
            std::fill_n(counts, digits, 0);
            for (int64_t i = part.begin; i < part.end; ++i) ++counts[digit_of(from[i])];
        });
        for (int64_t digit = 0, total = 0; digit < digits; ++digit)
            for (int64_t task = 0; task < tasks_; ++task) total += std::exchange(cursors[task * digits + digit], total);
        in_parts([=](interval part, int64_t task) {
            int64_t* const next = cursors + task * digits;
            const auto own_digit = digit_of;
            for (int64_t i = part.begin; i < part.end; ++i) {
                uint64_t* const place = to + next[own_digit(from[i])]++;
                // There are too many streams for the hardware to follow.
                __builtin_prefetch(displaced(place, tuning::cache_line));
                *place = from[i];
            }
        });
    }

    int64_t length_;
    int position_bits_;
    int widest_digit_;
    int64_t tasks_;
    buffer storage_;
};

}  // namespace gf::inline GATHERFUSE_BUILD::detail
