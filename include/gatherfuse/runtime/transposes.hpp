#pragma once

// Moving single elements whose two sides are contiguous along different dimensions.

#include "gatherfuse/runtime/permutes.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

inline constexpr int64_t transposed_lines = 4;

/// One square of `transposed_lines` elements a side, in registers.
template <class Word>
GATHERFUSE_INLINE void transpose_tile(std::byte* to, int64_t to_step, const std::byte* from, int64_t from_step) {
    using line = vector_t<Word, transposed_lines>;
    line a;
    line b;
    line c;
    line d;
    std::memcpy(&a, from, sizeof a);
    std::memcpy(&b, from + from_step, sizeof b);
    std::memcpy(&c, from + 2 * from_step, sizeof c);
    std::memcpy(&d, from + 3 * from_step, sizeof d);
    const line first_left = __builtin_shufflevector(a, b, 0, 4, 1, 5);
    const line first_right = __builtin_shufflevector(c, d, 0, 4, 1, 5);
    const line last_left = __builtin_shufflevector(a, b, 2, 6, 3, 7);
    const line last_right = __builtin_shufflevector(c, d, 2, 6, 3, 7);
    a = __builtin_shufflevector(first_left, first_right, 0, 1, 4, 5);
    b = __builtin_shufflevector(first_left, first_right, 2, 3, 6, 7);
    c = __builtin_shufflevector(last_left, last_right, 0, 1, 4, 5);
    d = __builtin_shufflevector(last_left, last_right, 2, 3, 6, 7);
    std::memcpy(to, &a, sizeof a);
    std::memcpy(to + to_step, &b, sizeof b);
    std::memcpy(to + 2 * to_step, &c, sizeof c);
    std::memcpy(to + 3 * to_step, &d, sizeof d);
}

/// A matrix whose source rows are `from_step` bytes apart, and become columns of a destination whose rows are `to_step`
/// apart.
struct transposition {
    int64_t rows;
    int64_t columns;
    int64_t to_step;
    int64_t from_step;
};

/// The last tile of each side overlaps the one before, so both must be at least a tile long.
template <class Word>
[[GATHERFUSE_LEAN]] void transpose_words(std::byte* to, const std::byte* from, const transposition& given) {
    const transposition matrix = given;
    constexpr int64_t size = sizeof(Word);
    for (int64_t left = 0; left < matrix.columns; left += transposed_lines) {
        const int64_t column = std::min(left, matrix.columns - transposed_lines);
#pragma GCC unroll 1
        for (int64_t top = 0; top < matrix.rows; top += transposed_lines) {
            const int64_t row = std::min(top, matrix.rows - transposed_lines);
            transpose_tile<Word>(to + column * matrix.to_step + row * size, matrix.to_step,
                                 from + row * matrix.from_step + column * size, matrix.from_step);
        }
    }
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
