#pragma once

// Functions of keys and counts: `unique`, `searchsorted` and `repeat_interleave`.

#include "gatherfuse/expr/whole.hpp"
#include "gatherfuse/ops/mask.hpp"
#include "gatherfuse/ops/sort.hpp"

namespace gf {

/// The result of `unique`.
template <class T, std::size_t N>
struct unique_result {
    xt::xtensor<T, 1> values;
    /// For each key, its position in `values`.
    xt::xtensor<std::int64_t, N, xt::layout_type::row_major> inverse;
    xt::xtensor<std::int64_t, 1> counts;
};

/// Which side of equal values `searchsorted` gives.
enum class search_side : std::uint8_t { left, right };
inline constexpr search_side right = search_side::right;

}  // namespace gf

namespace gf::inline GATHERFUSE_BUILD {

namespace detail {

/// Places as many of the first `count` values as fill registers, by counting the entries of a short list that they
/// pass. Gives how many that was.
template <ordered_in_lanes T>
[[GATHERFUSE_LEAN]] int64_t place_by_counting(const T* sorted, int64_t length, const T* values, int64_t count,
                                              search_side side, int64_t* places) {
    using lanes = ordered_lanes<T>;
    if (length > std::min<int64_t>(tuning::scanned_for_each_lane * lanes::count, INT8_MAX)) return 0;
    for (int64_t j = 0; j + lanes::count <= count; j += lanes::count) {
        const auto own = load_vector<typename lanes::values>(values + j);
        typename lanes::numbers passed{};
        for_each_scalar({0, length}, [&](int64_t i) GATHERFUSE_INLINE_LAMBDA {
            const auto met = sorted[i] - typename lanes::values{};
            passed -= side == search_side::right ? ~lanes::before(own, met) : lanes::before(met, own);
        });
        const auto widened = __builtin_convertvector(passed, vector_t<int64_t, lanes::count>);
        std::memcpy(places + j, &widened, sizeof widened);
    }
    return count & -lanes::count;
}

/// Children: the sorted values, and those to place among them.
template <class T, size_t N>
struct search_op : whole_op<int64_t, N> {
    static constexpr const char* name = "searchsorted";
    search_side side;

    [[nodiscard]] extents<N> shape(const auto& /*sorted*/, const auto& values) const { return values.shape; }

    void fill(const any_tensor& out, span<const any_tensor> inputs) const {
        std::array<buffer, 2> spare;
        const auto* const sorted = reinterpret_cast<const T*>(in_row_major_order(inputs[0], spare[0]));
        const auto* const values = reinterpret_cast<const T*>(in_row_major_order(inputs[1], spare[1]));
        auto* const places = reinterpret_cast<int64_t*>(out.data);
        const int64_t length = inputs[0].size();
        in_shares(out.size(), tasks_for(out.size() * tuning::costly_work), [&](interval part) {
            if constexpr (ordered_in_lanes<T>)
                part.begin +=
                    place_by_counting(sorted, length, values + part.begin, part.size(), side, places + part.begin);
            // Several searches take each step together, with no branch, so that their cache misses overlap.
            for (; part.size() > 0; part.begin += tuning::searches_at_once) {
                const interval some{part.begin, std::min(part.end, part.begin + tuning::searches_at_once)};
                std::fill(places + some.begin, places + some.end, 0);
                for (int64_t left = length; left > 0; left /= 2) {
                    const int64_t step = left - left / 2;
                    for (int64_t i = some.begin; i < some.end; ++i) {
                        const T met = sorted[places[i] + step - 1];
                        const bool goes_on =
                            side == search_side::right ? !comes_before(values[i], met) : comes_before(met, values[i]);
                        places[i] += step & -int64_t{goes_on};
                    }
                }
            }
        });
    }
};

/// Each position from 0 on, as many times as its count says. One count serves for all.
[[GATHERFUSE_APART]] inline xt::xtensor<int64_t, 1> repeated_positions(const int64_t* counts, int64_t given,
                                                                       int64_t positions) {
    constexpr const char* name = "repeat_interleave";
    if (given != 1 && given != positions)
        fail(name, "there are ", given, " counts for ", positions, " positions; give one, or one for each");
    const counted_shares shares(given, [=](interval part) {
        int64_t sum = 0;
        for (int64_t i = part.begin; i < part.end; ++i) {
            if (counts[i] < 0) fail(name, "count ", counts[i], " at [", i, "] is below 0");
            sum = capped_sum(sum, counts[i]);
        }
        return sum;
    });
    int64_t total = shares.total();
    if (given == 1 ? __builtin_mul_overflow(counts[0], positions, &total) : total == INT64_MAX)
        fail(name, "the counts add up to more than a tensor can hold");
    auto result = allocate_tensor<xt::xtensor<int64_t, 1>>(extents<1>{total});
    int64_t* const out = result.data();
    if (given == 1)
        in_shares(total, [=, each = counts[0]](interval places) {
            for (int64_t i = places.size() > 0 ? places.begin / each : 0; places.size() > 0; ++i)
                for (const int64_t end = std::min(places.end, (i + 1) * each); places.begin < end;)
                    out[places.begin++] = i;
        });
    else
        shares.for_each([=](interval part, interval places) {
            int64_t* next = out + places.begin;
            for (int64_t i = part.begin; i < part.end; ++i) next = std::fill_n(next, counts[i], i);
        });
    return result;
}

}  // namespace detail

/// The distinct values of `keys` in rising order, where each key is among them, and how often each occurs. All NaNs
/// count as one value, the last.
template <class E>
    requires operand<E>
[[nodiscard]] auto unique(E&& keys) {
    using namespace detail;
    using T = value_t<root_t<E>>;
    const stored_elements all(root_of(keys));
    const int64_t size = size_of(all.tensor.shape);
    const auto [sorted, from] = sort_lines(row_major(all.tensor.data, extents<1>{size}), 0, size, ascending);
    const auto starts_group = [values = sorted.data()](int64_t i) {
        return i == 0 || comes_before(values[i - 1], values[i]);
    };
    const counted_shares shares(size, [&](interval part) {
        int64_t starts = 0;
        for (int64_t i = part.begin; i < part.end; ++i) starts += starts_group(i) ? 1 : 0;
        return starts;
    });
    const int64_t groups = shares.total();
    unique_result<T, root_t<E>::rank> result{allocate_tensor<xt::xtensor<T, 1>>(extents<1>{groups}),
                                             allocate_tensor<decltype(result.inverse)>(all.tensor.shape),
                                             allocate_tensor<xt::xtensor<int64_t, 1>>(extents<1>{groups})};
    shares.for_each([&, values = sorted.data(), positions = from.data()](interval part, interval own) {
        int64_t* const counts = result.counts.data();
        int64_t group = own.begin - 1;
        for (int64_t i = part.begin; i < part.end; ++i) {
            if (starts_group(i)) result.values.data()[++group] = values[i], counts[group] = 0;
            if (group >= own.begin) ++counts[group];
            result.inverse.data()[positions[i]] = group;
        }
        // The last group that starts in this share may go on in others.
        const T* const rest = values + part.end;
        if (own.size() > 0) counts[group] += std::upper_bound(rest, values + size, rest[-1], comes_before<T>) - rest;
    });
    return result;
}
GATHERFUSE_REFUSE_MISPLACED(unique)

/// For each of `values`, lazily, how many of `sorted` are below it; with `gf::right`, how many are not above it.
/// `sorted` has rank 1 and rises, with any NaNs last.
template <detail::argument Sorted, detail::source_like V>
[[nodiscard]] auto searchsorted(Sorted&& sorted, V&& values, search_side side = search_side::left) {
    using namespace detail;
    if constexpr (!static_ranks<Sorted, V>) {
        return refuse<int, Sorted, V>();
    } else if constexpr (rank_v<Sorted> != 1 || !is_ordered<element_t<Sorted>> || !is_ordered<element_t<V>>) {
        static_assert(never<V>,
                      "gatherfuse: searchsorted needs real numbers, and a sorted sequence of rank 1; select one line, "
                      "or one member");
        return refuse<int>();
    } else {
        using joint = computed_t<joint_t<Sorted, V>>;
        // Integers of different types are compared by value.
        using wide =
            std::conditional_t<std::same_as<element_t<Sorted>, uint64_t> || std::same_as<element_t<V>, uint64_t>,
                               long double, int64_t>;
        using T =
            std::conditional_t<std::integral<joint> && !std::same_as<element_t<Sorted>, element_t<V>>, wide, joint>;
        return wrap_tree(make_term(search_op<T, tree_t<V>::rank>{{}, side},
                                   converted<T>(tree_of(std::forward<Sorted>(sorted))),
                                   converted<T>(tree_of(std::forward<V>(values)))));
    }
}

/// Each slice along `dim`, as many times in a row as its count says. `counts` is an integer, or has one or one for each
/// slice. It runs at once and gives an xtensor, unless `e` depends on an argument of `grad`.
/// @throws shape_error for a negative count, or another number of them.
template <detail::argument E, dimension Dim, detail::source_like Counts>
[[nodiscard]] auto repeat_interleave(E&& e, Dim dim, const Counts& counts) {
    using namespace detail;
    if constexpr (!static_ranks<E, Counts>) {
        return refuse<int, E, Counts>();
    } else if constexpr (rank_of<Counts> > 1 || !integer<element_t<Counts>> || rank_v<E> == 0) {
        static_assert(never<E>,
                      "gatherfuse: repeat_interleave needs slices to repeat, and integer counts of rank 0 or 1; "
                      "reshape or cast them");
        return refuse<int>();
    } else {
        const int64_t slices = refreshed_throughout(root_of(e)).shape[make_axis<rank_v<E>>("repeat_interleave", dim)()];
        const stored_elements given(cast_tree<int64_t>(root_of(counts)));
        return slices_at(std::forward<E>(e), dim,
                         repeated_positions(given.tensor.data, size_of(given.tensor.shape), slices));
    }
}
template <int Dim, detail::argument E, detail::source_like Counts>
[[nodiscard]] auto repeat_interleave(E&& e, const Counts& counts) {
    return gf::repeat_interleave(std::forward<E>(e), detail::dim_c<Dim>, counts);
}

}  // namespace gf::inline GATHERFUSE_BUILD
