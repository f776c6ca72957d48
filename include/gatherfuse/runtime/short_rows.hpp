#pragma once

// Reduces the short rows of a strip. One batch for each would leave lanes idle, and take long to combine the rest, so
// each lane takes a row of its own.

#include "gatherfuse/kernel/reduce_strips.hpp"
#include "gatherfuse/runtime/moves.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// How many neighbours the next pass combines in rows of that `length`, or 1 if they must be turned.
[[GATHERFUSE_LEAN]] inline int64_t group_within(const table_functions& tables, int64_t length) {
    const int64_t group = length % 4 == 0 ? 4 : length % 3 == 0 ? 3 : length % 2 == 0 ? 2 : length;
    return group <= tables.short_rows.largest_group ? group : 1;
}

inline bool searches_by_pairs(const table_functions& tables, int64_t length) {
    return tables.searches() && std::has_single_bit(static_cast<uint64_t>(length));
}

/// Whether rows of that `length` are short, for elements of that `size`. Small ones may fill a cache line, if one
/// pass shortens them.
inline bool are_short_rows(const table_functions& tables, int64_t length, int64_t size) {
    const int64_t rest = length * size <= tuning::cache_line && length % 4 == 0 ? length / 4 : length;
    return length > (tables.wants_many_terms ? 1 : 0) && rest <= tables.short_rows.longest;
}

/// Writes the results of `rows` rows of that many `terms`, each of `size` bytes. They are first shortened by combining
/// neighbours, and what is left of them is turned into columns. `spare` has room for twice the `values`, and two more
/// batches.
[[GATHERFUSE_LEAN]] inline void reduce_short_rows(const table_functions& tables, std::byte* out,
                                                  const std::byte* values, int64_t rows, int64_t terms, int64_t size,
                                                  std::byte* spare) {
    if (searches_by_pairs(tables, terms))
        return tables.short_rows.finish(tables.short_rows.search_by_pairs(spare, values, rows, terms), rows, terms,
                                        out);
    const auto room_for = [&](int64_t each) { return std::exchange(spare, spare + rows * each * size); };
    int64_t left = terms;
    for (int64_t group = 0; left > 1 && (group = group_within(tables, left)) > 1;) {
        left = quick_quotient(left, group);
        if (left == 1 && tables.totals_are_results) return tables.short_rows.total_groups(out, values, rows, group);
        std::byte* const totals = room_for(left);
        tables.short_rows.total_groups(totals, std::exchange(values, totals), rows * left, group);
    }
    if (left > 1) {
        std::byte* const columns = room_for(left);
        turn_rows(columns, std::exchange(values, spare), rows, left, size);
        tables.stored_rows(spare, columns, left, rows, rows);
    }
    tables.short_rows.finish(values, rows, terms, out);
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
