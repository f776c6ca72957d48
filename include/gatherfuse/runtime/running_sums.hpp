#pragma once

// The running sums of the lines of a tensor.

#include "gatherfuse/core/buffer.hpp"
#include "gatherfuse/core/reducers.hpp"
#include "gatherfuse/kernel/strip_functions.hpp"
#include "gatherfuse/runtime/lines.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

template <class From>
using running_sum = typename sum_reducer<From>::state;

/// What a line carries on with after a stretch. Which of two NaNs a sum keeps may differ between copies of a loop, so
/// neither is carried.
template <class From>
running_sum<From> carried_past(running_sum<From> before, running_sum<From> total) {
    const running_sum<From> sum = sum_reducer<From>::merge(before, total);
    if constexpr (std::floating_point<running_sum<From>>)
        return std::isnan(sum) ? std::numeric_limits<running_sum<From>>::quiet_NaN() : sum;
    else
        return sum;
}

/// A stretch of `length` elements, `step` apart, of each of `count` lines. It is summed from 0, and each result is
/// added to what its line has `carried` so far, which then moves on. With no place `to` write, it only does the last.
template <class From, class T>
struct stretch {
    const From* from;
    T* to;
    running_sum<From>* carried;
    int64_t count;
    int64_t length;
    int64_t step;
};

/// For lines that start `apart` elements from each other. If there are fewer than `Turns`, the last takes the spare
/// turns.
template <size_t Turns, class From, class T>
[[GATHERFUSE_APART]] void sum_few_lines(const stretch<From, T> lines, int64_t apart) {
    using reducer = sum_reducer<From>;
    const auto line = [&](size_t turn)
                          GATHERFUSE_INLINE_LAMBDA { return std::min(static_cast<int64_t>(turn), lines.count - 1); };
    std::array<running_sum<From>, Turns> totals{};
    std::array<running_sum<From>, Turns> before;
    unrolled<Turns>([&](size_t turn) GATHERFUSE_INLINE_LAMBDA { before[turn] = lines.carried[line(turn)]; });
    for (int64_t i = 0, at = 0; i < lines.length; ++i, at += lines.step, keep_scalar()) {
        // The hardware starts afresh on each line, so the lines that follow these are requested meanwhile.
        if (const int64_t later = int64_t{Turns} * (apart + i); Turns > 1 && apart > 1) {
            prefetch_line(displaced(lines.from, later * int64_t{sizeof(From)}));
            prefetch_line(displaced(lines.to, later * int64_t{sizeof(T)}));
        }
        unrolled<Turns>([&](size_t turn) GATHERFUSE_INLINE_LAMBDA {
            totals[turn] = reducer::merge(totals[turn], reducer::lift(lines.from[at + line(turn) * apart], 0));
        });
        if (lines.to == nullptr) continue;
        unrolled<Turns>([&](size_t turn) GATHERFUSE_INLINE_LAMBDA {
            lines.to[at + line(turn) * apart] = convert<T>(reducer::merge(before[turn], totals[turn]));
        });
    }
    unrolled<Turns>([&](size_t turn) GATHERFUSE_INLINE_LAMBDA {
        lines.carried[line(turn)] = carried_past<From>(before[turn], totals[turn]);
    });
}

/// For whole lines that are too short to wait for their additions: the processor is into the next line by then.
template <class From, class T>
[[GATHERFUSE_APART]] void sum_short_lines(const From* from, T* to, interval numbers, int64_t length, bool backwards) {
    using reducer = sum_reducer<From>;
    const int64_t step = backwards ? -1 : 1;
    for (int64_t line = numbers.begin; line < numbers.end; ++line) {
        running_sum<From> total{};
        for (int64_t i = 0, at = line * length + (backwards ? length - 1 : 0); i < length;
             ++i, at += step, keep_scalar())
            to[at] = convert<T>(total = reducer::merge(total, reducer::lift(from[at], 0)));
    }
}

/// For whole lines, of which `Columns` lie side by side at the start of each of some `planes`.
template <size_t Columns, class From, class T>
[[GATHERFUSE_APART]] void sum_narrow_planes(const From* from, T* to, interval planes, const lines all, bool backwards) {
    using reducer = sum_reducer<From>;
    const int64_t step = backwards ? -all.stride : all.stride;
    for (int64_t plane = planes.begin; plane < planes.end; ++plane) {
        std::array<running_sum<From>, Columns> totals{};
        int64_t at = (plane * all.length + (backwards ? all.length - 1 : 0)) * all.stride;
        for (int64_t i = 0; i < all.length; ++i, at += step, keep_scalar()) {
            unrolled<Columns>([&](size_t c) GATHERFUSE_INLINE_LAMBDA {
                totals[c] = reducer::merge(totals[c], reducer::lift((from + at)[c], 0));
            });
            unrolled<Columns>([&](size_t c) GATHERFUSE_INLINE_LAMBDA { (to + at)[c] = convert<T>(totals[c]); });
        }
    }
}

/// The same for all their lines, a few at a time, and in as many planes as stay cached meanwhile.
template <class From, class T>
[[GATHERFUSE_LEAN]] void sum_planes(const From* from, T* to, interval planes, const lines& all, bool backwards) {
    static constexpr std::array loops{sum_narrow_planes<1, From, T>, sum_narrow_planes<2, From, T>,
                                      sum_narrow_planes<3, From, T>, sum_narrow_planes<4, From, T>};
    const int64_t together = ceil_div(tuning::strip_points, all.length * all.stride);
    for (int64_t first = planes.begin; first < planes.end; first += together)
        for (int64_t column = 0; column < all.stride; column += std::ssize(loops))
            loops.data()[std::min(all.stride - column, std::ssize(loops)) - 1](
                from + column, to + column, {first, std::min(first + together, planes.end)}, all, backwards);
}

/// For up to `tuning::strip_points` lines that lie side by side.
template <class From, class T>
[[GATHERFUSE_APART]] void sum_adjacent_lines(const stretch<From, T> lines) {
    using reducer = sum_reducer<From>;
    std::array<running_sum<From>, tuning::strip_points> storage;
    auto* const totals = storage.data();
    const auto for_each_line = [&](const auto& body) GATHERFUSE_INLINE_LAMBDA {
        for_each_independent<tuning::strip_alignment, narrow_lanes>({0, lines.count}, body);
    };
    std::fill_n(totals, lines.count, reducer::start());
    for (int64_t i = 0, at = 0; i < lines.length; ++i, at += lines.step) {
        const auto add = [&](int64_t j) GATHERFUSE_INLINE_LAMBDA {
            return totals[j] = reducer::merge(totals[j], reducer::lift(plain_value(lines.from, at + j), 0));
        };
        if (lines.to == nullptr)
            for_each_line(add);
        else
            for_each_line([&](int64_t j) GATHERFUSE_INLINE_LAMBDA {
                lines.to[at + j] = convert<T>(reducer::merge(lines.carried[j], add(j)));
            });
    }
    for_each_scalar({0, lines.count}, [&](int64_t j) GATHERFUSE_INLINE_LAMBDA {
        lines.carried[j] = carried_past<From>(lines.carried[j], totals[j]);
    });
}

/// Writes the running sums of each line of a row-major tensor, taken from the end if `backwards`. Lines that are too
/// few to share out are cut into stretches, by their sizes alone. Many threads then total each stretch first. Less is
/// compiled if `dim` is known to be the `Last`.
template <bool Last = false, class From, class T, size_t N>
[[GATHERFUSE_APART]] void sum_lines(const strided<const From, N>& source, T* out, size_t dim, bool backwards) {
    using state = running_sum<From>;
    constexpr auto few = static_cast<int64_t>(tuning::lines_summed_at_once);
    const lines all(source.shape, dim);
    if (all.count == 0) return;
    if (all.stride == 1 && all.length <= tuning::longest_unshared_sum)
        return all.in_parallel([&](interval part) { sum_short_lines(source.data, out, part, all.length, backwards); });
    const int64_t step = backwards ? -all.stride : all.stride;
    const int64_t lines_of_a_task = std::min(all.stride, tuning::strip_points / 2);
    const int64_t length = all.count >= tuning::fewest_whole_lines * lines_of_a_task
                               ? all.length
                               : std::max(tuning::shortest_stretch, 2 * tuning::task_work / lines_of_a_task);
    const int64_t stretches = ceil_div(all.length, length);
    if constexpr (!Last) {
        const bool is_narrow =
            all.stride <= tuning::widest_narrow_sum ||
            (all.length <= tuning::widest_narrow_sum && all.length * all.stride <= tuning::strip_points);
        if (stretches == 1 && all.stride > 1 && is_narrow) {
            const int64_t planes = all.count / all.stride;
            return in_shares(planes, std::min(planes, tasks_for(all.count * all.length)),
                             [&](interval mine) { sum_planes(source.data, out, mine, all, backwards); });
        }
    }
    // With no `carried` sums, the stretches must start at the first.
    const auto sum_some = [&](interval part, interval numbers, state* carried, bool writes) {
        std::array<state, tuning::strip_points> own;
        for (int64_t line = part.begin, count = 0; line < part.end; line += count) {
            count = std::min(part.end - line,
                             all.stride == 1 ? few : std::min(all.stride - line % all.stride, tuning::strip_points));
            if (carried == nullptr) std::fill_n(own.data(), count, state{});
            for (int64_t number = numbers.begin; number < numbers.end; ++number) {
                const interval along = piece_of({0, all.length}, length, number);
                const int64_t at =
                    all.start(line, all.length) + (backwards ? all.length - 1 - along.begin : along.begin) * all.stride;
                const stretch<From, T> some{source.data + at,
                                            writes ? out + at : nullptr,
                                            carried != nullptr ? carried + line : own.data(),
                                            count,
                                            along.size(),
                                            step};
                if (count <= few)
                    (count > 1 ? sum_few_lines<few, From, T>
                               : sum_few_lines<1, From, T>)(some, all.stride == 1 ? all.length : 1);
                else if constexpr (!Last)
                    sum_adjacent_lines(some);
            }
        }
    };
    if (threads_for(stretches) < tuning::threads_for_each_line * ceil_div(all.count, lines_of_a_task))
        return all.in_parallel([&](interval part) { sum_some(part, {0, stretches}, nullptr, true); }, lines_of_a_task);
    const buffer sums((stretches + 1) * all.count, sizeof(state));
    auto* const carried = sums.as<state>();
    std::fill_n(carried, (stretches + 1) * all.count, state{});
    for (const bool writes : {false, true}) {
        in_shares(stretches, stretches, [&](interval one) {
            sum_some({0, all.count}, one, carried + (writes ? one.begin : one.end) * all.count, writes);
        });
        for (int64_t i = 0; !writes && i < stretches * all.count; ++i, keep_scalar())
            carried[i + all.count] = carried_past<From>(carried[i], carried[i + all.count]);
    }
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
