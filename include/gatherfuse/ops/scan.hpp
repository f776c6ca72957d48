#pragma once

#include "gatherfuse/expr/whole.hpp"
#include "gatherfuse/ops/operands.hpp"
#include "gatherfuse/plan/stored.hpp"
#include "gatherfuse/runtime/lines.hpp"

namespace gf::inline GATHERFUSE_BUILD {
namespace detail {

/// The running sums of `count` lines at once, which start `apart` elements from each other. If that is fewer than
/// `Turns`, the last line takes the spare turns.
template <size_t Turns, class From, class T>
void sum_few_lines(const From* from, T* to, int64_t count, int64_t apart, int64_t length, int64_t step) {
    using reducer = sum_reducer<From>;
    std::array<typename reducer::state, Turns> totals{};
    const auto start = [&](size_t turn)
                           GATHERFUSE_INLINE_LAMBDA { return std::min(static_cast<int64_t>(turn), count - 1) * apart; };
    for (int64_t i = 0, at = 0; i < length; ++i, at += step, keep_scalar()) {
        // The hardware starts afresh on each line, so the lines that follow these are requested meanwhile.
        if (const int64_t later = int64_t{Turns} * (apart + i); Turns > 1 && apart > 1) {
            prefetch_line(displaced(from, later * int64_t{sizeof(From)}));
            prefetch_line(displaced(to, later * int64_t{sizeof(T)}));
        }
        unrolled<Turns>([&](size_t turn) GATHERFUSE_INLINE_LAMBDA {
            totals[turn] = reducer::merge(totals[turn], reducer::lift(from[at + start(turn)], 0));
        });
        unrolled<Turns>([&](size_t turn) GATHERFUSE_INLINE_LAMBDA { to[at + start(turn)] = convert<T>(totals[turn]); });
    }
}

/// The same for up to `tuning::strip_points` lines that lie side by side.
template <class From, class T>
void sum_adjacent_lines(const From* from, T* to, int64_t count, int64_t length, int64_t step) {
    using reducer = sum_reducer<From>;
    std::array<typename reducer::state, tuning::strip_points> storage;
    auto* const totals = storage.data();
    std::fill_n(totals, count, reducer::start());
    for (int64_t i = 0, at = 0; i < length; ++i, at += step) {
        for_each_independent({0, count}, [&](int64_t j) GATHERFUSE_INLINE_LAMBDA {
            totals[j] = reducer::merge(totals[j], reducer::lift(plain_value(from, at + j), 0));
            to[at + j] = convert<T>(totals[j]);
        });
    }
}

/// Writes the running sums of each line of a row-major tensor, taken from the end if `backwards`.
template <class From, class T, size_t N>
void sum_lines(const strided<const From, N>& source, T* out, size_t dim, bool backwards) {
    constexpr auto few = static_cast<int64_t>(tuning::lines_summed_at_once);
    const lines all(source.shape, dim);
    const int64_t step = backwards ? -all.stride : all.stride;
    const auto sum_some = [&](interval part) {
        for (int64_t line = part.begin, count = 0; line < part.end; line += count) {
            const int64_t at = all.start(line, all.length) + (backwards ? (all.length - 1) * all.stride : 0);
            count = std::min(part.end - line,
                             all.stride == 1 ? few : std::min(all.stride - line % all.stride, tuning::strip_points));
            if (count > few)
                sum_adjacent_lines(source.data + at, out + at, count, all.length, step);
            else
                (count > 1 ? sum_few_lines<few, From, T> : sum_few_lines<1, From, T>)(source.data + at, out + at, count,
                                                                                      all.stride == 1 ? all.length : 1,
                                                                                      all.length, step);
        }
    };
    all.in_parallel(sum_some, std::min(all.stride, tuning::strip_points / 2));
}

/// Running sums as a node. Their adjoint is the running sums from the other end.
template <class T, size_t N>
struct cumsum_op : whole_op<T, N> {
    static constexpr const char* name = "cumsum";
    static constexpr bool has_derivative = true;
    size_t dim;
    bool backwards;

    [[nodiscard]] extents<N> shape(const auto& source) const { return source.shape; }

    void fill(const any_tensor& out, span<const any_tensor> inputs) const {
        buffer spare;
        sum_lines(row_major(reinterpret_cast<const T*>(in_row_major_order(inputs[0], spare)), leading<N>(out.shape)),
                  reinterpret_cast<T*>(out.data), dim, backwards);
    }

    [[nodiscard]] auto cotangents(const auto& g, const auto& /*source*/) const {
        return std::tuple{checked_term(cumsum_op{{}, dim, !backwards}, g)};
    }
};

}  // namespace detail

/// Running sums along `dim`: `int64` for integers and `bool`. Floating ones are accumulated in `double`. It runs at
/// once and gives an xtensor, unless `e` depends on an argument of `grad`.
template <detail::argument E, dimension Dim>
[[nodiscard]] auto cumsum(E&& e, Dim dim) {
    using T = std::conditional_t<std::integral<detail::element_t<E>>, std::int64_t, detail::element_t<E>>;
    constexpr std::size_t rank = detail::root_t<E>::rank;
    const std::size_t along = detail::make_axis<rank>("cumsum", dim)();
    if constexpr (detail::varies<detail::root_t<E>>) {
        return detail::wrap_tree(
            detail::make_term(detail::cumsum_op<T, rank>{{}, along, false}, detail::tree_of(std::forward<E>(e))));
    } else {
        detail::stored_elements values(detail::root_of(e));
        auto sums = values.template take_storage<T>();
        if constexpr (detail::are_numbers<E>()) detail::sum_lines(values.tensor, sums.data(), along, false);
        return sums;
    }
}
template <int Dim, detail::argument E>
[[nodiscard]] auto cumsum(E&& e) {
    return gf::cumsum(std::forward<E>(e), detail::dim_c<Dim>);
}

}  // namespace gf::inline GATHERFUSE_BUILD
