#pragma once

// Sorts adjacent rows of 2 to 4 words, several in each register. They stay end to end, and in each round every other
// pair of neighbours may change places, which keeps equal values in order.

#include "gatherfuse/core/word_registers.hpp"
#include "gatherfuse/kernel/kernel.hpp"
#include "gatherfuse/kernel/ordered_lanes.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

#ifdef __AVX2__

/// The order of one register's rows.
template <ordered_in_lanes T, int Length>
class packed_sorter {
public:
    GATHERFUSE_INLINE explicit packed_sorter(bool descends) : descends_(word_register{} - int{descends}) {}

    /// There are no `values` if that is null.
    GATHERFUSE_INLINE void operator()(const T* source, T* values, int64_t* indices) const {
        using lanes = ordered_lanes<T>;
        const auto lane = word_register(lane_numbers<std::int32_t>().data);
        const word_register column = lane % Length;
        auto held = load_vector<typename lanes::values>(source);
        word_register positions = column;
        // As many rounds as a row has elements are enough. A pair needs only the first.
        unrolled<(Length == 2 ? 1 : Length)>([&](size_t round) GATHERFUSE_INLINE_LAMBDA {
            const word_register looks_on = (column & 1) == static_cast<int>(round % 2);
            const word_register step = looks_on != 0 ? 1 : -1;
            const word_register partners = lane + (step & (column + step >= 0) & (column + step < Length));
            const auto others = typename lanes::values(permuted(word_register(held), partners));
            const word_register swaps =
                (looks_on ^ descends_) < 0 ? lanes::before(others, held) : lanes::before(held, others);
            held = swaps < 0 ? others : held;
            positions = swaps < 0 ? permuted(positions, partners) : positions;
        });
        if (values != nullptr) std::memcpy(values, &held, sizeof held);
        unrolled<2>([&](size_t half) GATHERFUSE_INLINE_LAMBDA {
            const auto first = static_cast<int>(half) * register_words / 2;
            const word_register widened = permuted(positions, first + lane / 2) & ((lane & 1) == 0);
            std::memcpy(indices + first, &widened, sizeof widened);
        });
    }

private:
    word_register descends_;
};

/// Sorts some `rows` of a `source`.
template <class T, int Length>
[[GATHERFUSE_LEAN]] void sort_packed_rows(const T* source, interval rows, bool descends, T* values, int64_t* indices) {
    const packed_sorter<T, Length> sort_register(descends);
    const int64_t end = rows.end * Length;
    // What a register has past its whole rows is written too, and then written over by the next.
    int64_t j = rows.begin * Length;
    for (; j + register_words <= end; j += register_words - register_words % Length)
        sort_register(source + j, values != nullptr ? values + j : nullptr, indices + j);
    std::array<T, register_words> rest{};
    std::array<int64_t, register_words> positions;
    std::copy(source + j, source + end, rest.data());
    sort_register(rest.data(), rest.data(), positions.data());
    if (values != nullptr) std::copy_n(rest.data(), end - j, values + j);
    std::copy_n(positions.data(), end - j, indices + j);
}

#endif

}  // namespace gf::inline GATHERFUSE_BUILD::detail
