#pragma once

// Small tables, such as 3 by 3 matrices, that are each made from a few nearby words in the same way: a row that is
// repeated, a transposition, a slice, or a short list of columns. One load and a few permutations make several.

#include "gatherfuse/kernel/kernel.hpp"
#include "gatherfuse/runtime/move_shape.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

#ifdef __AVX2__

/// Where each word of a few adjacent tables comes from.
class word_pattern {
public:
    /// Makes a move inwards, if it has such a pattern.
    [[GATHERFUSE_LEAN]] static bool moved(const move_shape& given, int64_t element_size, std::byte* to,
                                          const std::byte* from, const position_list& list) {
        const move_dimension row = given.row;
        const int64_t run_bytes = given.run * element_size;
        if (given.repeats || row.list != 0 || row.extent < tuning::fewest_permuted_runs || run_bytes <= 0 ||
            row.buffered <= run_bytes || row.buffered > most_words * word_bytes ||
            ((run_bytes | row.spread | list.scale) & (word_bytes - 1)) != 0)
            return false;
        move_shape planes = given;
        word_pattern pattern;
        pattern.repeat({run_bytes / word_bytes, word_bytes, word_bytes, 0});
        while (pattern.count_ * word_bytes < row.buffered) {
            if (planes.rows() == 1) return false;
            const move_dimension next = planes.take(0);
            if (next.buffered != pattern.count_ * word_bytes || next.extent * next.buffered > row.buffered ||
                next.spread % word_bytes != 0)
                return false;
            pattern.repeat(next);
        }
        if (planes.has_outer_list() || !pattern.settle(row, list)) return false;
        planes.for_each_row([&](int64_t buffered, int64_t spread, int64_t /*list*/) GATHERFUSE_INLINE_LAMBDA {
            pattern.apply(displaced(to, buffered), displaced(from, spread), row, list.prefetches);
        });
        return true;
    }

private:
    static constexpr int64_t most_words = 64;

    word_pattern() { sources_[0] = listed_[0] = 0; }

    /// Adds a dimension outside those so far.
    [[GATHERFUSE_LEAN]] void repeat(const move_dimension& next) {
        for_each_scalar({count_, count_ * next.extent}, [&](int64_t j) GATHERFUSE_INLINE_LAMBDA {
            sources_[j] = sources_[j - count_] + next.spread / word_bytes;
            listed_[j] = listed_[j - count_] + next.list;
        });
        count_ *= next.extent;
    }

    /// Takes as many tables at once as one register of the source fills. Gives whether it fills any.
    [[GATHERFUSE_LEAN]] bool settle(const move_dimension& row, const position_list& list) {
        int64_t highest = INT64_MIN;
        for_each_scalar({0, count_}, [&](int64_t j) GATHERFUSE_INLINE_LAMBDA {
            int64_t& source = sources_[j];
            if (list.positions != nullptr) source += list.positions[listed_[j]] * (list.scale / word_bytes);
            first_ = std::min(first_, source), highest = std::max(highest, source);
        });
        const int64_t spare = register_words - 1 - (highest - first_);
        if (spare < 0) return false;
        if (row.spread > 0)
            tables_ = std::min(quick_quotient(most_words, count_), 1 + quick_quotient(spare, row.spread / word_bytes));
        unsigned read = 0;
        std::int32_t* next = lanes_;
        for_each_scalar({0, tables_}, [&](int64_t table) GATHERFUSE_INLINE_LAMBDA {
            const int64_t shift = table * (row.spread / word_bytes) - first_;
            for_each_scalar({0, count_}, [&](int64_t j) GATHERFUSE_INLINE_LAMBDA {
                *next = static_cast<std::int32_t>(sources_[j] + shift);
                read |= 1U << static_cast<unsigned>(*next++);
            });
        });
        read_ = read;
        count_ *= tables_;
        return true;
    }

    /// Each step writes over the spare end of the one before, so the last tables are moved word by word.
    GATHERFUSE_INLINE void apply(std::byte* to, const std::byte* from, const move_dimension row,
                                 bool prefetches) const {
        const int64_t count = count_;
        const int64_t bytes = count * word_bytes;
        const int64_t from_step = tables_ * row.spread;
        const unsigned read = read_;
        const std::byte* const end = to + row.extent * row.buffered;
        from = displaced(from, first_ * word_bytes);
        const auto first_lanes = word_register(load_at(lanes_, 0).data);
        for (const int64_t written = ceil_div(count_, register_words) * register_words * word_bytes;
             end - to >= written; to += bytes, from = displaced(from, from_step)) {
            if (prefetches) prefetch_line(displaced(from, tuning::permuted_ahead_bytes));
            const word_register given = load_words(from, read);
            const auto write = [&](int64_t word, word_register lanes) GATHERFUSE_INLINE_LAMBDA {
                const word_register made = permuted(given, lanes);
                std::memcpy(to + word * word_bytes, &made, sizeof made);
            };
            write(0, first_lanes);
            if (count <= register_words) [[likely]]
                continue;
#pragma GCC unroll 1
            for (int64_t j = register_words; j < count; j += register_words)
                write(j, word_register(load_at(lanes_, j).data));
        }
        for (; to < end; to += std::min(bytes, end - to), from = displaced(from, from_step))
            for_each_scalar({0, std::min(bytes, end - to) / word_bytes}, [&](int64_t j) GATHERFUSE_INLINE_LAMBDA {
                std::memcpy(to + j * word_bytes, from + lanes_[j] * word_bytes, word_bytes);
            });
    }

    // NOLINTBEGIN(*-avoid-c-arrays)
    /// For each word of one table: its offset in the source, and its entry in the list of positions.
    int64_t sources_[most_words];
    int64_t listed_[most_words];
    /// The words and the tables that one step makes.
    int64_t count_ = 1;
    int64_t tables_ = 1;
    /// The lowest of the sources. Then, counted from there, the lane of each word of a step, and the set of those.
    int64_t first_ = INT64_MAX;
    std::int32_t lanes_[most_words]{};
    unsigned read_ = 0;
    // NOLINTEND(*-avoid-c-arrays)
};

#endif

}  // namespace gf::inline GATHERFUSE_BUILD::detail
