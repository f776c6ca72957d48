#pragma once

// An index such as `(unsqueeze<1>(shifts) + arange(n)) % n` has no strides, since each row wraps round at another
// place. But each row of it has only a few *stretches*, in which it counts up, counts down or stands still. Those are
// worked out one at a time and moved whole, so that no position is made for any element.

#include "gatherfuse/runtime/strip_program.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// `length` values from `first` on, with a `step` of 1, 0 or -1.
struct index_stretch {
    int64_t first;
    int64_t step;
    int64_t length;

    /// Ends it where it enters or leaves [low, high]. Gives -1 if it then lies below that, 1 if above, and else 0.
    GATHERFUSE_INLINE int cut_at(int64_t low, int64_t high) {
        const int side = first < low ? -1 : first > high ? 1 : 0;
        const int64_t top = side < 0 ? low - 1 : side > 0 ? INT64_MAX : high;
        const int64_t bottom = side > 0 ? high + 1 : side < 0 ? INT64_MIN : low;
        const uint64_t room = step > 0 ? wrapping(top) - wrapping(first) : wrapping(first) - wrapping(bottom);
        if (step != 0 && room < wrapping(length)) length = static_cast<int64_t>(room) + 1;
        return side;
    }

    /// Multiplies its values by a `sign`, and adds an `offset`. They may wrap round, as those of an `int64` index do.
    GATHERFUSE_INLINE void shift(int64_t sign, int64_t offset) {
        first = static_cast<int64_t>(wrapping(first) * wrapping(sign) + wrapping(offset));
        step *= sign;
    }
};

/// What one function of the index, or a bounds policy, does to a stretch.
enum class stretch_rule : std::uint8_t {
    /// Its constant is a sign, and it takes an offset for each row.
    shift,
    /// It takes a least and a greatest value for each row.
    limits,
    magnitude,
    /// The constant of these is a period. The first has the sign of the value, and the second is never negative.
    modulus,
    remainder,
    /// That of these is the size of a dimension, as for the policies of the same names.
    checked,
    wrap,
    clamp,
    skip,
    /// It takes the key that another gather has for each row, which is negative if the row is dropped.
    skip_row
};

/// The settings of a load by stretches. Its operands are the filler; for each row, its offset in the table and the
/// first value of its `arange`; and then what the rules take.
struct stretch_rules {
    static constexpr size_t capacity = 8;
    int64_t element_size;
    /// That of the `arange`.
    int64_t step;
    /// The instruction that would give the positions.
    int64_t keys;
    /// Not 0 once the filler is a gather's.
    int64_t has_filler;
    uint64_t count;
    std::array<stretch_rule, capacity> rules;
    std::array<int64_t, capacity> constants;

    /// Makes positions of as much of a stretch of the `arange` as stays one. Gives false if they are dropped.
    GATHERFUSE_INLINE bool apply(index_stretch& values, const void* const* taken, int64_t row) const {
        using rule = stretch_rule;
        const auto take = [&]() GATHERFUSE_INLINE_LAMBDA { return static_cast<const int64_t*>(*taken++)[row]; };
        const auto limit = [&](int64_t low, int64_t high) GATHERFUSE_INLINE_LAMBDA {
            if (const int side = values.cut_at(low, high); side != 0)
                values = {side < 0 ? low : high, 0, values.length};
        };
        const int64_t* next_constant = constants.data();
        for (const rule does : span<const rule>(rules.data(), static_cast<size_t>(count))) {
            const int64_t constant = *next_constant++;
            switch (does) {
                case rule::shift:
                    values.shift(constant, take());
                    break;
                case rule::limits: {
                    const int64_t low = take();
                    limit(low, take());
                    break;
                }
                case rule::magnitude:
                    if (values.cut_at(0, INT64_MAX) < 0) values.shift(-1, 0);
                    break;
                case rule::modulus:
                case rule::remainder: {
                    const bool stays_negative = values.cut_at(0, INT64_MAX) < 0 && does == rule::modulus;
                    if (values.first <= -constant || values.first > constant) values.first %= constant;
                    values.first += values.first == constant              ? -constant
                                    : values.first < 0 && !stays_negative ? constant
                                                                          : 0;
                    values.cut_at(stays_negative ? 1 - constant : 0, stays_negative ? 0 : constant - 1);
                    break;
                }
                case rule::wrap:
                    if (values.cut_at(0, INT64_MAX) < 0) values.shift(1, constant);
                    [[fallthrough]];
                case rule::checked:
                    if (values.cut_at(0, constant - 1) != 0) signal_bad_index();
                    break;
                case rule::clamp:
                    limit(0, constant - 1);
                    break;
                case rule::skip:
                    if (values.cut_at(0, constant - 1) != 0) return false;
                    break;
                case rule::skip_row:
                    if (take() < 0) return false;
            }
        }
        return true;
    }
};

static_assert(std::has_unique_object_representations_v<stretch_rules>, "strips compare these as bytes");

/// The `strip_function` of such a load.
[[GATHERFUSE_LEAN]] inline void load_stretches(const void* erased, void* out, const void* const* operands,
                                               int64_t count) {
    const auto& strip = *static_cast<const strip_of_rows*>(erased);
    const auto& rules = *static_cast<const stretch_rules*>(strip.settings);
    const int64_t size = rules.element_size;
    auto* to = static_cast<std::byte*>(out);
    for (int64_t row = 0; count > 0; ++row, count -= strip.row_length) {
        const std::byte* const table = displaced(strip.table, static_cast<const int64_t*>(operands[1])[row] * size);
        for (index_stretch left{static_cast<const int64_t*>(operands[2])[row], rules.step, strip.row_length};
             left.length > 0;) {
            index_stretch positions = left;
            const bool is_present = rules.apply(positions, operands + 3, row);
            const int64_t length = positions.length;
            const std::byte* const from =
                is_present ? displaced(table, positions.first * size) : static_cast<const std::byte*>(operands[0]);
            if (is_present && positions.step == 1) {
                copy_bytes(to, from, length * size);
            } else {
                const run_move move{length, size, size, is_present ? positions.step * size : 0};
                mover_for<false>(move)(to, from, move);
            }
            to += length * size;
            left.shift(1, left.step * length);
            left.length -= length;
        }
    }
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
