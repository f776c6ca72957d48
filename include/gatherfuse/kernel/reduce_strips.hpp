#pragma once

// What is done with a reducer's states, and with strips of its input, whatever those were made from.

#include "gatherfuse/kernel/group_totals.hpp"
#include "gatherfuse/kernel/reduce_states.hpp"
#include "gatherfuse/kernel/table_extremes.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// Adds up the flags of a strip in bytes, and widens only those sums.
inline void count_down_columns(int64_t* counts, const bool* flags, int64_t terms, int64_t step, int64_t columns) {
    std::array<std::uint8_t, tuning::strip_points> storage;
    std::uint8_t* const sums = storage.data();
    std::memcpy(sums, flags, static_cast<size_t>(columns));
    for (int64_t term = 1; term < terms; ++term) {
        const auto* const row = reinterpret_cast<const std::uint8_t*>(flags + term * step);
        for_each_independent({0, columns}, [&](int64_t j) GATHERFUSE_INLINE_LAMBDA { sums[j] += row[j]; });
    }
    for_each_independent({0, columns}, [&](int64_t j) GATHERFUSE_INLINE_LAMBDA { counts[j] += sums[j]; });
}

template <class Reducer>
[[GATHERFUSE_APART]] void reduce_across(void* erased_states, const void* erased, int64_t terms, int64_t step,
                                        int64_t columns, int64_t origin) {
    auto* const states = static_cast<typename Reducer::state*>(erased_states);
    const auto* values = static_cast<const typename Reducer::input*>(erased);
    if constexpr (finds_position<Reducer>) {
        for (int64_t j = 0; j < columns; j += tuning::searched_columns)
            merge_columns<Reducer>(states + j, values + j, terms, step, std::min(tuning::searched_columns, columns - j),
                                   origin);
    } else if constexpr (sums_powers<Reducer>) {
        constexpr int64_t count = width<typename Reducer::input>;
        for (int64_t first = 0; first < terms; first += tuning::terms_per_lane)
            for (int64_t j = 0; j < columns; j += count)
                merge_columns<Reducer>(states + j, values + first * step,
                                       std::min(tuning::terms_per_lane, terms - first), step,
                                       {j, std::min(count, columns - j)}, origin + first);
    } else {
        if constexpr (std::same_as<Reducer, count_reducer>)
            if (terms > 1 && terms <= UINT8_MAX && columns >= tuning::strip_alignment)
                return count_down_columns(states, values, terms, step, columns);
        for (int64_t term = origin; term < origin + terms; ++term, values += step)
            for_each_independent({0, columns}, [&](int64_t j) GATHERFUSE_INLINE_LAMBDA {
                states[j] = Reducer::merge(plain_value(states, j), Reducer::lift(plain_value(values, j), term));
            });
    }
}

template <class Reducer>
[[GATHERFUSE_APART]] void reduce_along(void* erased_states, const void* erased, int64_t rows, int64_t length,
                                       int64_t origin) {
    using T = typename Reducer::input;
    auto* const states = static_cast<typename Reducer::state*>(erased_states);
    const auto* const values = static_cast<const T*>(erased);
    if constexpr (reduces_batches<Reducer>) {
        using monoid = typename Reducer::monoid;
        lanes<T, batch<T>> held;
        std::array<T, tuning::reduced_run> totals;
        for (int64_t first = 0; first < rows; first += tuning::reduced_run) {
            const int64_t count = std::min(tuning::reduced_run, rows - first);
            for (int64_t j = 0; j < length; j += longest_totalled_row<T>) {
                const int64_t terms = std::min(longest_totalled_row<T>, length - j);
                for (int64_t row = 0; row < count; row += width<T>) {
                    const int64_t few = std::min(width<T>, count - row);
                    for (int64_t k = 0; k < few; ++k) {
                        const T* const next = values + (first + row + k) * length + j;
                        // The hardware does not follow a row that is one masked load.
                        prefetch_line(displaced(next, tuning::narrow_ahead_bytes));
                        held[static_cast<size_t>(k)] = lane_totals_of<monoid>(next, terms);
                    }
                    write_totals<monoid>(totals.data() + row, held.data(), few);
                }
                reduce_across<Reducer>(states + first, totals.data(), 1, 0, count, 0);
            }
        }
    } else {
        for (int64_t row = 0; row < rows; ++row)
            states[row] = Reducer::merge(states[row], state_of_row<Reducer>(values + row * length, length, origin));
    }
}

/// Writes the results of `count` totals, each of that many `terms`.
template <class Reducer>
[[GATHERFUSE_APART]] void finish_totals(const void* erased, int64_t count, int64_t terms, void* out) {
    using T = typename Reducer::input;
    const auto finish_each = [&](const auto& finish) GATHERFUSE_INLINE_LAMBDA {
        for_each_value<value_t<Reducer>>({0, count}, [&](int64_t j) GATHERFUSE_INLINE_LAMBDA {
            static_cast<value_t<Reducer>*>(out)[j] = finish(plain_value(static_cast<const T*>(erased), j));
        });
    };
    if constexpr (std::same_as<Reducer, mean_reducer<T>>) {
        // Converting the count inside the loop would keep it scalar, but for AVX-512.
        const auto divisor = static_cast<T>(terms);
        // A product is quicker than a quotient, and for a power of two it is the same.
        if (std::has_single_bit(static_cast<uint64_t>(terms)))
            return finish_each([share = 1 / divisor](T total)
                                   GATHERFUSE_INLINE_LAMBDA { return Reducer::finish_alone(total, 1) * share; });
        finish_each([=](T total) GATHERFUSE_INLINE_LAMBDA { return Reducer::finish_alone(total, 1) / divisor; });
    } else {
        finish_each([&](T total) GATHERFUSE_INLINE_LAMBDA { return Reducer::finish_alone(total, terms); });
    }
}

/// Writes the totals of `rows` tables, each of which has `terms` rows of `columns` values. Each total stays in a
/// register. The hardware does not follow reads that go down the columns, so it `prefetches` later tables in order.
template <class Monoid, class T>
[[GATHERFUSE_APART]] void total_tables(void* totals, const void* erased, int64_t rows, int64_t terms, int64_t columns,
                                       bool prefetches) {
    const auto* table = static_cast<const T*>(erased);
    const int64_t whole = columns & -width<T>;
    for (T* out = static_cast<T*>(totals); rows > 0; --rows, out += columns, table += terms * columns) {
        const std::byte* later = displaced(table, tuning::totalled_ahead_bytes);
        const auto total_at = [&](auto place) GATHERFUSE_INLINE_LAMBDA {
            const auto load = [&](int64_t term) GATHERFUSE_INLINE_LAMBDA {
                const int64_t read = std::integral<decltype(place)> ? width<T> : columns - whole;
                if (prefetches) prefetch_line(std::exchange(later, displaced(later, read * int64_t{sizeof(T)})));
                return load_at(table + term * columns, place);
            };
            batch<T> total = load(0);
            // A sum starts from 0, as a state does, and so is never -0.0.
            if constexpr (std::same_as<Monoid, sum_reduction>) total += batch<T>(0);
            if (terms == 1) return total;
            // Two terms are the commonest, and need no loop.
            total = Monoid::simd(total, load(1));
#pragma GCC unroll 1
            for (int64_t term = 2; term < terms; ++term) total = Monoid::simd(total, load(term));
            return total;
        };
#pragma GCC unroll 1
        for (int64_t j = 0; j < whole; j += width<T>) {
            total_at(j).store_unaligned(out + j);
        }
        if (whole < columns) store_first(out + whole, total_at(partial_batch{whole, columns - whole}), columns - whole);
    }
}

inline constexpr int64_t rows_totalled_at_once = 4;

/// Writes the totals down the columns of a stored table that has a row every `step` elements. A few rows are read side
/// by side, so that the totals are loaded and stored once for them all. They are widened if they are `Stored` narrower.
template <class Monoid, class T, class Stored = T>
[[GATHERFUSE_APART]] void total_stored_rows(void* totals, const void* erased, int64_t terms, int64_t step,
                                            int64_t columns) {
    const auto* const table = static_cast<const Stored*>(erased);
    auto* const out = static_cast<T*>(totals);
    const partial_batch rest{columns & -width<T>, columns % width<T>};
    batch<T> total_of_rest(Monoid::template identity<T>);
    for (int64_t j = 0; j < rest.first; j += width<T>, keep_scalar()) total_of_rest.store_unaligned(out + j);
    const auto take = [&](const auto& values_at) GATHERFUSE_INLINE_LAMBDA {
#pragma GCC unroll 1
        for (int64_t j = 0; j < rest.first; j += width<T>)
            Monoid::simd(load_at(out, j), values_at(j)).store_unaligned(out + j);
        if (rest.count > 0) total_of_rest = Monoid::simd(total_of_rest, values_at(rest));
    };
    int64_t term = 0;
    for (; term + rows_totalled_at_once <= terms; term += rows_totalled_at_once)
        take([&, row = table + term * step](auto place) GATHERFUSE_INLINE_LAMBDA {
            return Monoid::simd(Monoid::simd(load_as<T>(row, place), load_as<T>(row + step, place)),
                                Monoid::simd(load_as<T>(row + 2 * step, place), load_as<T>(row + 3 * step, place)));
        });
    for (; term < terms; ++term, keep_scalar())
        take([&](auto place) GATHERFUSE_INLINE_LAMBDA { return load_as<T>(table + term * step, place); });
    if (rest.count > 0) store_first(out + rest.first, total_of_rest, rest.count);
}

using stored_rows_loop = void (*)(void* totals, const void* values, int64_t terms, int64_t step, int64_t columns);

template <class Monoid, class T>
[[GATHERFUSE_APART]] void combine_strips(const void* /*state*/, void* out, const void* const* operands, int64_t count) {
    apply_to_values(Monoid{}, static_cast<T*>(out), count, static_cast<const T*>(operands[0]),
                    static_cast<const T*>(operands[1]));
}

template <class Reducer>
[[GATHERFUSE_APART]] void start_states(void* states, int64_t count) {
    for_each_independent({0, count}, [&](int64_t i) GATHERFUSE_INLINE_LAMBDA {
        static_cast<typename Reducer::state*>(states)[i] = Reducer::start();
    });
}

template <class Reducer>
[[GATHERFUSE_LEAN]] void merge_each_state(void* states, const void* later, int64_t count) {
    auto* const earlier = static_cast<typename Reducer::state*>(states);
    for_each_scalar({0, count}, [&](int64_t i) GATHERFUSE_INLINE_LAMBDA {
        earlier[i] = Reducer::merge(earlier[i], static_cast<const typename Reducer::state*>(later)[i]);
    });
}

template <class Reducer>
[[GATHERFUSE_APART]] void finish_states(const void* states, int64_t count, int64_t terms, void* out) {
    for_each_independent({0, count}, [&](int64_t i) GATHERFUSE_INLINE_LAMBDA {
        static_cast<value_t<Reducer>*>(out)[i] =
            Reducer::finish(static_cast<const typename Reducer::state*>(states)[i], terms);
    });
}

struct reducer_functions {
    int64_t state_size;
    int64_t input_size;
    int64_t simd_width;
    /// Whether a result depends on where its terms lie.
    bool positional;
    void (*start)(void* states, int64_t count);
    void (*merge)(void* states, const void* later, int64_t count);
    /// Writes the results of states that have each seen `terms` elements.
    void (*finish)(const void* states, int64_t count, int64_t terms, void* out);
    /// Adds a row of values to each of some states. The first term has position `origin`.
    void (*along)(void* states, const void* values, int64_t rows, int64_t length, int64_t origin);
};

/// The largest state: a `complex<long double>`, or a `long double` and its position.
inline constexpr size_t largest_state = 32;

template <class Reducer, class State = typename Reducer::state, class T = typename Reducer::input>
    requires(sizeof(State) <= largest_state)
constexpr reducer_functions make_reducer_functions() {
    reducer_functions functions{};
    functions.state_size = sizeof(State);
    functions.input_size = sizeof(T);
    functions.simd_width = width<T>;
    functions.positional = requires { typename Reducer::extreme; };
    functions.start = start_states<typename Reducer::before_finish>;
    functions.merge = merge_each_state<typename Reducer::before_finish>;
    functions.finish = finish_states<Reducer>;
    functions.along = reduce_along<typename Reducer::before_finish>;
    return functions;
}

template <class Reducer>
inline constexpr reducer_functions reducer_functions_for = make_reducer_functions<Reducer>();

/// What reduces short rows with no states.
struct short_row_functions {
    /// The longest that it takes, of any length. It is 0 if it takes none.
    int64_t longest = 0;
    void (*finish)(const void* totals, int64_t count, int64_t terms, void* out) = nullptr;
    int64_t largest_group = 0;
    void (*total_groups)(void* totals, const void* values, int64_t count, int64_t size) = nullptr;
    /// Null unless it is a search.
    const void* (*search_by_pairs)(void* spare, const void* values, int64_t rows, int64_t length) = nullptr;
};

template <class Monoid, class T>
constexpr short_row_functions by_groups(decltype(short_row_functions::finish) finish) {
    return {tuning::longest_grouped_row, finish, largest_group<Monoid, T>, total_groups<Monoid, T>};
}

/// What a reduction along one dimension needs besides.
struct table_functions {
    /// Adds a column of values, which are `step` apart, to each of some states.
    void (*across)(void* states, const void* values, int64_t terms, int64_t step, int64_t columns, int64_t origin);
    /// That merges the states one by one, and so wants many terms at a time.
    bool wants_many_terms = false;
    /// How many may be combined in the input's own type.
    int64_t most_terms = INT64_MAX;
    /// Combines two strips of input. Null unless the reducer has a monoid.
    strip_function combine = nullptr;
    /// These make results with no states, for integers and for what has batches. The total of a search is the number of
    /// a term, and so cannot be combined with another.
    void (*finish_totals)(const void* totals, int64_t count, int64_t terms, void* out) = nullptr;
    stored_rows_loop stored_rows = nullptr;
    /// Null unless it combines batches, or `keeps_small_extremes`.
    void (*small_tables)(void* totals, const void* values, int64_t rows, int64_t terms, int64_t columns,
                         bool prefetches) = nullptr;
    /// The totals of tiles and of small tables need no finishing, as those of a mean do.
    bool totals_are_results = false;
    short_row_functions short_rows{};

    [[nodiscard]] bool searches() const { return short_rows.search_by_pairs != nullptr; }
};

template <class Reducer, class T = typename Reducer::input>
inline constexpr table_functions table_functions_for = [] {
    table_functions functions{reduce_across<typename Reducer::before_finish>,
                              finds_position<Reducer> || sums_powers<Reducer>};
    if constexpr (requires { Reducer::most_terms; }) functions.most_terms = Reducer::most_terms;
    if constexpr (requires { typename Reducer::monoid; }) {
        functions.combine = combine_strips<typename Reducer::monoid, T>;
        if constexpr (reduces_batches<Reducer> || std::integral<T>) {
            functions.finish_totals = finish_totals<Reducer>;
            if constexpr (!std::same_as<T, bool>) {
                functions.short_rows = by_groups<typename Reducer::monoid, T>(finish_totals<Reducer>);
                functions.totals_are_results = std::same_as<Reducer, monoid_reducer<typename Reducer::monoid, T>>;
            }
        }
    }
    if constexpr (reduces_batches<Reducer>) {
        functions.stored_rows = total_stored_rows<typename Reducer::monoid, T>;
        if constexpr (has_narrow_batches) functions.small_tables = total_tables<typename Reducer::monoid, T>;
    } else if constexpr (finds_position<Reducer>) {
        functions.finish_totals = finish_searches<T>;
        functions.short_rows = {.longest = tuning::longest_turned_row,
                                .finish = finish_searches<T>,
                                .search_by_pairs = search_by_pairs<typename Reducer::extreme, T>};
        functions.stored_rows = search_stored_rows<typename Reducer::extreme, T>;
    } else if constexpr (std::same_as<T, bool> && !requires { typename Reducer::extreme; }) {
        functions.short_rows = by_groups<sum_reduction, std::uint8_t>(finish_counts<Reducer>);
    }
    if constexpr (keeps_small_extremes<Reducer>) {
        using stored = std::conditional_t<std::same_as<T, bool>, std::uint8_t, T>;
        constexpr bool largest = Reducer::start() == std::numeric_limits<T>::lowest();
        functions.small_tables = extremes_of_tables<largest, stored>;
    }
    return functions;
}();

}  // namespace gf::inline GATHERFUSE_BUILD::detail
