#pragma once

// Functions whose results depend on a whole line. They run at once, and give row-major xtensors. Values that depend on
// an argument of `grad` are the exception: they are a lazy gather by the indices, which carries the gradient.

#include <algorithm>
#include <optional>
#include <vector>

#include "gatherfuse/ops/gather.hpp"
#include "gatherfuse/plan/stored.hpp"
#include "gatherfuse/runtime/lines.hpp"
#include "gatherfuse/runtime/short_sorts.hpp"
#include "gatherfuse/runtime/sorting.hpp"

namespace gf {

/// The result of `topk`.
template <class T, std::size_t N>
struct topk_result {
    xt::xtensor<T, N, xt::layout_type::row_major> values;
    xt::xtensor<std::int64_t, N, xt::layout_type::row_major> indices;
};

enum class sort_order : std::uint8_t { ascending, descending };
inline constexpr sort_order ascending = sort_order::ascending;
inline constexpr sort_order descending = sort_order::descending;

}  // namespace gf

namespace gf::inline GATHERFUSE_BUILD {
namespace detail {

template <class T>
inline constexpr bool is_ordered = scalar<T> && !is_complex<T>;

/// NaN is the largest value.
template <class T>
GATHERFUSE_INLINE bool comes_before(T left, T right_side) {
    const auto a = convert<computed_t<T>>(left);
    const auto b = convert<computed_t<T>>(right_side);
    if constexpr (std::integral<T>)
        return a < b;
    else
        return static_cast<bool>(int{a < b} | (int{std::isnan(b)} & int{!std::isnan(a)}));
}

/// A value that at least `kept` of a line reach, and usually few more: that many groups of its values each have one
/// that does. A group that has a NaN is not counted.
template <bool Largest, simd_element T>
[[GATHERFUSE_LEAN]] T value_reached_by(const T* line, int64_t length, int64_t kept) {
    using extreme = std::conditional_t<Largest, amax_reduction, amin_reduction>;
    const batch<T> nothing(extreme::template identity<T>);
    const int64_t groups = ceil_div(2 * kept, width<T>) * width<T>;
    std::array<T, 2 * tuning::most_inserted> storage;
    T* const best = storage.data();
    if (length < 4 * groups) return extreme::template identity<T>;
    for (int64_t g = 0; g < groups; g += width<T>) {
        batch<T> held = nothing;
        for (int64_t i = g; i + groups + width<T> <= length; i += 2 * groups)
            held = extreme::simd(held, extreme::simd(load_at(line, i), load_at(line, i + groups)));
        held.store_unaligned(best + g);
    }
    batch<T> reached = nothing;
    for (int64_t g = 0; g < groups; g += width<T>) {
        const batch<T> own = load_at(best, g);
        batch<T> count(0);
        for_each_scalar({0, groups}, [&](int64_t other) {
            count += ones_where<T>(Largest ? batch<T>(best[other]) >= own : batch<T>(best[other]) <= own);
        });
        reached = extreme::simd(reached, select_lanes(count >= batch<T>(static_cast<T>(kept)), own, nothing));
    }
    return combine_lanes<extreme>(reached);
}

/// `select_first` for a short line, with no branch on its values. Each gets a key that also holds its position, so that
/// no two are equal, and each round finds the least key after that of the round before.
template <class T>
    requires(sizeof(T) < sizeof(uint64_t))
[[GATHERFUSE_APART]] void select_by_rounds(const T* line, int64_t length, int64_t kept, bool largest,
                                           int64_t* positions) {
    constexpr int64_t longest = tuning::longest_line_for_rounds;
    std::array<uint64_t, longest> storage;
    uint64_t* const keys = storage.data();
    for_each_independent({0, length}, [&](int64_t i) GATHERFUSE_INLINE_LAMBDA {
        const uint64_t above_zero = sort_key(line[i]) - sort_key(T{});
        keys[i] = (largest ? -above_zero : above_zero) * longest + static_cast<uint64_t>(i);
    });
    // Distances wrap round, so the keys that were taken are the farthest.
    uint64_t next = uint64_t{1} << 63U;
    for (int64_t round = 0; round < kept; ++round) {
        uint64_t nearest = UINT64_MAX;
        for_each_independent({0, length},
                             [&](int64_t i) GATHERFUSE_INLINE_LAMBDA { nearest = std::min(nearest, keys[i] - next); });
        positions[round] = static_cast<int64_t>((next + nearest) % longest);
        next += nearest + 1;
    }
}

/// Writes the positions of the first `kept` of a line. Most values are passed over a batch at a time.
template <bool Largest, class T>
[[GATHERFUSE_LEAN]] void select_first(const T* line, int64_t length, int64_t step, int64_t kept, int64_t* positions) {
    if constexpr (sizeof(T) < sizeof(uint64_t))
        if (step == 1 && length <= tuning::longest_line_for_rounds)
            return select_by_rounds(line, length, kept, Largest, positions);
    const auto beats = [](T a, T b) { return Largest ? comes_before(b, a) : comes_before(a, b); };
    std::array<T, tuning::most_inserted> storage;
    T* const best = storage.data();
    [[maybe_unused]] T least{};
    if constexpr (simd_element<T>)
        if (step == 1) least = value_reached_by<Largest>(line, length, kept);
    for (int64_t i = 0, count = 0; i < length; ++i) {
        if constexpr (simd_element<T>) {
            const bool is_full = count == kept;
            for (const batch<T> bar(is_full ? best[kept - 1] : least); step == 1 && i + width<T> < length;
                 i += width<T>) {
                const batch<T> next = load_at(line, i);
                auto loses = Largest ? next < batch<T>(least) : next > batch<T>(least);
                if (is_full) loses = loses | (Largest ? next <= bar : next >= bar);
                if (xsimd::all(loses)) continue;
                i += static_cast<int64_t>(
                    combine_lanes<amin_reduction>(select_lanes(loses, batch<T>(width<T>), lane_numbers<T>())));
                break;
            }
        }
        const T value = line[i * step];
        if (count == kept && !beats(value, best[kept - 1])) continue;
        count = std::min(count + 1, kept);
        int64_t at = count - 1;
        for (; at > 0 && beats(value, best[at - 1]); --at) best[at] = best[at - 1], positions[at] = positions[at - 1];
        best[at] = value, positions[at] = i;
    }
}

/// The same by as many `tasks`, each of which selects from a stretch of the line. Equal values among their choices are
/// still in the line's order.
template <class T>
[[GATHERFUSE_APART]] void select_by_stretches(decltype(&select_first<true, T>) select, int64_t tasks, const T* line,
                                              int64_t length, int64_t step, int64_t kept, int64_t* positions) {
    const buffer chosen(tasks * kept, sizeof(int64_t));
    const buffer values(tasks * kept, sizeof(T));
    parallel_for(tasks, [&](int64_t task, int /*slot*/) {
        const interval mine = share_of(length, tasks, task);
        int64_t* const own = chosen.as<int64_t>() + task * kept;
        select(line + mine.begin * step, mine.size(), step, kept, own);
        for_each_scalar({0, kept},
                        [&](int64_t i) { values.as<T>()[task * kept + i] = line[(own[i] += mine.begin) * step]; });
    });
    select(values.as<T>(), tasks * kept, 1, kept, positions);
    for_each_scalar({0, kept}, [&](int64_t i) { positions[i] = chosen.as<int64_t>()[positions[i]]; });
}

/// The first `kept` of each line of a row-major tensor in stable order, with NaN as the largest value. There are no
/// values unless `WithValues`.
template <bool WithValues = true, class T, size_t N>
GATHERFUSE_ENTRANCE topk_result<T, N> sort_lines(const strided<const T, N>& source, size_t dim, int64_t kept,
                                                 sort_order direction) {
    static_assert(
        is_ordered<T>,
        "gatherfuse: only real numbers have an order; sort by one member or by abs, and pick with the indices");
    extents<N> shape = source.shape;
    const lines all(shape, dim);
    shape[dim] = kept;
    topk_result<T, N> result{{}, allocate_tensor<decltype(result.indices)>(shape)};
    if constexpr (WithValues) result.values = allocate_tensor<decltype(result.values)>(shape);
    if (kept == 0) return result;
    if constexpr (N > 1 && ordered_in_lanes<T>) {
        if (all.length <= tuning::longest_ranked_line && all.count >= tuning::fewest_turned_lines) {
            sort_short_lines(source.data, all, kept, direction == descending,
                             WithValues ? result.values.data() : nullptr, result.indices.data());
            return result;
        }
    }
    const int64_t step = all.stride;
    const auto sort_some = [&](interval part) {
        const bool selects = WithValues && kept <= tuning::most_inserted && kept < all.length / 2;
        std::optional<line_sorter> sorter;
        for (int64_t number = part.begin; number < part.end; ++number) {
            const T* const line = source.data + all.start(number, all.length);
            const auto take = [&, first = all.start(number, kept)](interval places, const auto* positions) {
                for (int64_t i = places.begin, end = std::min(places.end, kept); i < end; ++i) {
                    result.indices.data()[first + i * step] = static_cast<int64_t>(positions[i]);
                    if constexpr (WithValues)
                        result.values.data()[first + i * step] = line[static_cast<int64_t>(positions[i]) * step];
                }
            };
            if constexpr (WithValues && is_ordered<T>) {
                if (std::array<int64_t, tuning::most_inserted> positions; selects) {
                    const auto select = direction == descending ? select_first<true, T> : select_first<false, T>;
                    if (const int threads = threads_for_a_line(all.length); threads > 1)
                        select_by_stretches(select, threads, line, all.length, step, kept, positions.data());
                    else
                        select(line, all.length, step, kept, positions.data());
                    take({0, kept}, positions.data());
                    continue;
                }
            }
            if constexpr (is_ordered<T> && sizeof(T) <= sizeof(uint64_t)) {
                if (!sorter) sorter.emplace(all.length);
                const auto write_keys = [line, step, flip = direction == descending ? ~uint64_t{} : 0](interval places,
                                                                                                       uint64_t* keys) {
                    for (int64_t i = places.begin; i < places.end; ++i) keys[i] = sort_key(line[i * step]) ^ flip;
                };
                sorter->sort(write_keys, take);
            } else if constexpr (is_ordered<T>) {
                std::vector<int64_t> positions(static_cast<size_t>(all.length));
                std::iota(positions.begin(), positions.end(), 0);
                std::ranges::sort(positions, [&](int64_t a, int64_t b) {
                    const T first = line[(direction == descending ? b : a) * step];
                    const T second = line[(direction == descending ? a : b) * step];
                    return comes_before(first, second) || (a < b && !comes_before(second, first));
                });
                take({0, kept}, positions.data());
            }
        }
    };
    // A few long lines take turns, so that each has all the threads.
    all.in_parallel(sort_some, threads_for_a_line(all.length) > all.count ? all.count : 1);
    return result;
}

/// `topk_result`, for values that carry a gradient.
template <class Values, size_t N>
struct lazy_topk_result {
    Values values;
    row_major_tensor<int64_t, N> indices;
};

/// The first `k` of each line, or all.
template <class E, class Dim, class... Count>
auto first_in_order(const char* name, E&& e, Dim dim, sort_order direction, Count... k) {
    const size_t along = make_axis<root_t<E>::rank>(name, dim)();
    const stored_elements values(root_of(e));
    const int64_t length = values.tensor.shape[along];
    if (((std::cmp_less(k, 0) || std::cmp_greater(k, length)) || ...))
        fail(name, "k = ", k..., " is out of range for dimension ", along, " of size ", length);
    auto sorted = sort_lines(values.tensor, along, std::min({length, static_cast<int64_t>(k)...}), direction);
    if constexpr (varies<root_t<E>>) {
        auto picked = gf::gather(std::forward<E>(e), dim, decltype(sorted.indices)(sorted.indices));
        return lazy_topk_result<decltype(picked), root_t<E>::rank>{std::move(picked), std::move(sorted.indices)};
    } else {
        return sorted;
    }
}

}  // namespace detail

/// The positions that sort each line along `dim`. Stable; NaN is the largest value.
template <class E, class Dim>
    requires operand<E> && dimension<Dim>
[[nodiscard]] auto argsort(E&& e, Dim dim, sort_order direction = ascending) {
    const std::size_t along = detail::make_axis<detail::root_t<E>::rank>("argsort", dim)();
    const detail::stored_elements values(detail::root_of(e));
    return detail::sort_lines<false>(values.tensor, along, values.tensor.shape[along], direction).indices;
}
template <int Dim, detail::argument E>
[[nodiscard]] auto argsort(E&& e, sort_order direction = ascending) {
    return gf::argsort(e, detail::dim_c<Dim>, direction);
}

/// The `k` largest of each line along `dim`, largest first, and their positions; with `gf::ascending`, the smallest.
/// Stable; NaN is the largest value.
/// @throws shape_error unless `k` is from 0 to the extent of `dim`.
template <detail::argument E, dimension Dim, std::integral Count>
[[nodiscard]] auto topk(E&& e, Dim dim, Count k, sort_order direction = descending) {
    return detail::first_in_order("topk", std::forward<E>(e), dim, direction, k);
}
template <int Dim, detail::argument E, std::integral Count>
[[nodiscard]] auto topk(E&& e, Count k, sort_order direction = descending) {
    return gf::topk(std::forward<E>(e), detail::dim_c<Dim>, k, direction);
}

/// Each line along `dim` in order, and the positions that its values came from. Stable; NaN is the largest value.
template <class E, class Dim>
    requires operand<E> && dimension<Dim>
[[nodiscard]] auto sort(E&& e, Dim dim, sort_order direction = ascending) {
    return detail::first_in_order("sort", std::forward<E>(e), dim, direction);
}
template <int Dim, detail::argument E>
[[nodiscard]] auto sort(E&& e, sort_order direction = ascending) {
    return gf::sort(std::forward<E>(e), detail::dim_c<Dim>, direction);
}

}  // namespace gf::inline GATHERFUSE_BUILD
