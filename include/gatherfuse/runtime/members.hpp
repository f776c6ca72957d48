#pragma once

// Leaves that read neighbouring members of the same structs, as `select<1>(x, 0)` and `select<1>(x, 1)` do, are read
// together. Each struct is then looked up and loaded once, and a transposition gives every member a plane of its own.

#include <bit>

#include "gatherfuse/kernel/survey.hpp"
#include "gatherfuse/runtime/move_shape.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// Finds the leaves that lie side by side with one. Each is known by how many elements after that one it starts.
class member_finder {
public:
    static constexpr int64_t unrelated = INT32_MAX;

    [[gnu::noinline, GATHERFUSE_COLD]] member_finder(size_t counters, const any_extents& loops, const leaf_entry& first)
        : counters_(counters), loops_(loops), first_(first) {
        for (size_t v = 0; v < counters_; ++v)
            if (loops_[v] > 1 && first.strides[v] != 0) most_ = std::min(most_, std::abs(first.strides[v]));
    }

    [[nodiscard, gnu::noinline, GATHERFUSE_COLD]] int64_t distance(const leaf_entry& other) const {
        if (other.data == nullptr || other.element_size != first_.element_size || other.variables != first_.variables ||
            other.origin.value != first_.origin.value)
            return unrelated;
        for (size_t v = 0; v < first_.variables; ++v)
            if ((v >= counters_ || loops_[v] > 1) && other.strides[v] != first_.strides[v]) return unrelated;
        // A temporary may have no address yet.
        if (first_.address() == nullptr) return other.origin.offset - first_.origin.offset;
        const auto bytes = static_cast<int64_t>(reinterpret_cast<std::uintptr_t>(other.address()) -
                                                reinterpret_cast<std::uintptr_t>(first_.address()));
        return bytes % first_.element_size == 0 ? bytes / first_.element_size : unrelated;
    }

    void note(int64_t found) {
        if (found > -most_ && found < most_) seen_ |= uint64_t{1} << (middle + found);
    }

    /// Those of the noted ones that are to be read together. They have no gap, and 0 is among them.
    [[nodiscard]] interval members() const {
        const int64_t before = std::countl_one(seen_ << middle);
        return {-before, std::min<int64_t>(std::countr_one(seen_ >> middle), most_ - before)};
    }

private:
    static constexpr int middle = 32;
    static_assert(tuning::most_parted_members <= middle);

    size_t counters_;
    const any_extents& loops_;
    const leaf_entry& first_;
    /// A struct is no longer than any step from one to the next.
    int64_t most_ = tuning::most_parted_members;
    uint64_t seen_ = uint64_t{1} << middle;
};

/// One pass parts up to this many members.
#ifndef __AVX2__
inline constexpr int64_t members_at_once = 1;
#else
inline constexpr int64_t members_at_once = 4;

/// Makes the row of a `move` whose structs have that many `members`, for planes that are so many bytes `apart`. The
/// last step overlaps the one before, so a plane must fill a register.
template <class Word, bool Listed>
[[GATHERFUSE_LEAN]] void part_members(std::byte* to, const std::byte* from, const run_move& given, int64_t members,
                                      int64_t apart) {
    constexpr int64_t size = sizeof(Word);
    constexpr int64_t structs = sizeof(__m256i) / size;
    constexpr int64_t distance = tuning::element_prefetch_distance;
    const run_move move = given;
    const int64_t bytes = members * size;
    const int64_t prefetched_until = move.prefetches ? move.count - distance - structs : 0;
    const __m128i words = _mm_setr_epi32(0, 4, 8, 12);
    const __m128i first_words = _mm_cmpgt_epi32(_mm_set1_epi32(static_cast<int>(bytes)), words);
    const __m128i later_words = _mm_cmpgt_epi32(_mm_set1_epi32(static_cast<int>(bytes - 16)), words);
    const auto place = [&](int64_t i) GATHERFUSE_INLINE_LAMBDA {
        return displaced(from, Listed ? move.list[i] * move.scale : i * move.from_step);
    };
#pragma GCC unroll 1
    for (int64_t next = 0; next < move.count; next += structs) {
        const int64_t first = std::min(next, move.count - structs);
        if constexpr (Listed) {
            if (first < prefetched_until)
#pragma GCC unroll 1
                for (int64_t i = first + distance; i < first + distance + structs; ++i)
                    prefetch_line(place(i)), prefetch_line(displaced(place(i), bytes - 1));
        } else {
            // The hardware does not follow masked loads.
#pragma GCC unroll 4
            for (int64_t i = 0; i < structs; i += 2) prefetch_line(displaced(place(first + i), move.lead));
        }
        // Half a register from each of two structs.
        const auto load = [&](int64_t i, int64_t offset, __m128i wanted) GATHERFUSE_INLINE_LAMBDA {
            return _mm256_set_m128i(
                _mm_maskload_epi32(reinterpret_cast<const int*>(place(first + i + structs / 2) + offset), wanted),
                _mm_maskload_epi32(reinterpret_cast<const int*>(place(first + i) + offset), wanted));
        };
        const auto write = [&](int64_t member, __m256i values) GATHERFUSE_INLINE_LAMBDA {
            std::memcpy(to + member * apart + first * size, &values, sizeof values);
        };
        // Each register then has two members of half of the structs.
        __m256i a = load(0, 0, first_words);
        __m256i b = load(1, 0, first_words);
        __m256i c;
        __m256i d;
        if constexpr (size == 4) {
            const __m256i third = load(2, 0, first_words);
            const __m256i fourth = load(3, 0, first_words);
            c = _mm256_unpackhi_epi32(a, b), d = _mm256_unpackhi_epi32(third, fourth);
            a = _mm256_unpacklo_epi32(a, b), b = _mm256_unpacklo_epi32(third, fourth);
        } else {
            c = members > 2 ? load(0, 16, later_words) : a, d = members > 2 ? load(1, 16, later_words) : b;
        }
        write(0, _mm256_unpacklo_epi64(a, b));
        if (members > 1) write(1, _mm256_unpackhi_epi64(a, b));
        if (members > 2) write(2, _mm256_unpacklo_epi64(c, d));
        if (members > 3) write(3, _mm256_unpackhi_epi64(c, d));
    }
}

/// Makes a move inwards, if it parts the members of structs. `row` is the move of one member along one row.
[[GATHERFUSE_LEAN]] inline bool moved_by_parting(const move_shape& given, std::byte* to, const std::byte* from,
                                                 run_move row, const position_list& list) {
    const int64_t size = row.bytes;
    const move_dimension members = given.next_to_row();
    if ((size != 4 && size != 8) || given.repeats || row.to_step != size || row.count * size < 32 ||
        members.spread != size || members.list != 0 || members.extent > tuning::most_parted_members ||
        (row.list != nullptr ? row.list_step != 1 || row.from_step != 0 : list.positions != nullptr))
        return false;
    if (row.list == nullptr && members.extent <= tuning::most_permuted_members &&
        row.from_step == members.extent * size)
        return false;
    const auto part = row.list != nullptr
                          ? (size == 4 ? part_members<std::uint32_t, true> : part_members<uint64_t, true>)
                      : size == 4 ? part_members<std::uint32_t, false>
                                  : part_members<uint64_t, false>;
    move_shape planes = given;
    planes.take(0);
    planes.for_each_row([&](int64_t buffered, int64_t spread, int64_t listed) GATHERFUSE_INLINE_LAMBDA {
        if (row.list != nullptr) row.list = list.positions + listed;
        for (int64_t first = 0; first < members.extent; first += members_at_once)
            part(to + buffered + first * members.buffered, displaced(from, spread + first * size), row,
                 std::min(members_at_once, members.extent - first), members.buffered);
    });
    return true;
}

#endif

}  // namespace gf::inline GATHERFUSE_BUILD::detail
