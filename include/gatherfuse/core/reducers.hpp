#pragma once

// Reducers turn a run of elements into one value: `lift` makes a state of an element and its position,
// `merge` joins an earlier state with a later one, and `finish` gives the result. Elements are converted to its
// `input` type first. One with a `monoid` can combine many of those before it lifts them.

#include "gatherfuse/core/combiners.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

template <class T>
using double_t = std::conditional_t<is_complex<T>, std::complex<common_t<real_t<T>, double>>, common_t<T, double>>;

template <class Monoid, class T>
struct monoid_reducer {
    /// The reducer whose loops it shares: one that may differ only in how it finishes.
    using before_finish = monoid_reducer;
    using monoid = Monoid;
    using input = T;
    using value_type = T;
    // Floating sums leave their lanes for a double every few terms, so the error does not grow with the count.
    using state = std::conditional_t<std::same_as<Monoid, sum_reduction> && !std::integral<T>, double_t<T>, T>;
    static constexpr bool needs_elements =
        !std::same_as<Monoid, sum_reduction> && !std::same_as<Monoid, prod_reduction>;

    static constexpr state start() {
        return std::same_as<Monoid, sum_reduction> ? state{} : Monoid::template identity<state>;
    }
    GATHERFUSE_INLINE static state lift(const auto& value, int64_t /*position*/) { return convert<state>(value); }
    GATHERFUSE_INLINE static state merge(state a, state b) { return Monoid{}(a, b); }
    GATHERFUSE_INLINE static T finish(state total, int64_t /*count*/) { return convert<T>(total); }
    /// The result of terms that were combined with no state. Adding to 0 turns a sum of -0.0 into 0.0, as a state
    /// would.
    GATHERFUSE_INLINE static T finish_alone(T total, int64_t /*count*/) {
        return std::same_as<Monoid, sum_reduction> ? Monoid{}(T{}, total) : total;
    }
    /// The same for a batch of totals that began from `start`.
    GATHERFUSE_INLINE static auto finish_lanes(const auto& totals, int64_t /*count*/) { return totals; }
};

/// A sum of flags, which it reads as they are: each would take eight times the room as a count.
struct count_reducer {
    using before_finish = count_reducer;
    using input = bool;
    using value_type = summed_t<bool>;
    using state = value_type;
    static constexpr bool needs_elements = false;

    static constexpr state start() { return 0; }
    GATHERFUSE_INLINE static state lift(bool flag, int64_t /*position*/) { return flag ? 1 : 0; }
    GATHERFUSE_INLINE static state merge(state a, state b) { return a + b; }
    GATHERFUSE_INLINE static value_type finish(state total, int64_t /*count*/) { return total; }
};

template <class T>
using sum_reducer =
    std::conditional_t<std::same_as<T, bool>, count_reducer, monoid_reducer<sum_reduction, summed_t<T>>>;
template <class T>
using prod_reducer = monoid_reducer<prod_reduction, summed_t<T>>;
template <class T>
using amax_reducer = monoid_reducer<amax_reduction, computed_t<T>>;
template <class T>
using amin_reducer = monoid_reducer<amin_reduction, computed_t<T>>;
template <class>
using any_reducer = monoid_reducer<sum_reduction, bool>;
template <class>
using all_reducer = monoid_reducer<prod_reduction, bool>;

template <class T>
struct mean_reducer : monoid_reducer<sum_reduction, floating_t<T>> {
    GATHERFUSE_INLINE static floating_t<T> finish(double_t<T> total, int64_t count) {
        return convert<floating_t<T>>(total / static_cast<real_t<double_t<T>>>(count));
    }
    GATHERFUSE_INLINE static floating_t<T> finish_alone(floating_t<T> total, int64_t count) {
        return (floating_t<T>{} + total) / static_cast<real_t<floating_t<T>>>(count);
    }
    template <class Batch>
    GATHERFUSE_INLINE static Batch finish_lanes(const Batch& totals, int64_t count) {
        return exact_quotient(totals, Batch(static_cast<floating_t<T>>(count)));
    }
};

template <>
struct mean_reducer<bool> : count_reducer {
    using value_type = floating_t<bool>;
    GATHERFUSE_INLINE static value_type finish(state total, int64_t count) {
        return static_cast<value_type>(total) / static_cast<value_type>(count);
    }
};

/// A `Reducer` of flags that adds them up in the floating lanes in which they were compared. No total that it keeps in
/// those is too large to be exact.
template <class Reducer, class Lane>
struct counted_in_lanes : monoid_reducer<sum_reduction, Lane> {
    using value_type = typename Reducer::value_type;

    GATHERFUSE_INLINE static value_type finish(double total, int64_t count) {
        return from_count(static_cast<int64_t>(total), count);
    }
    GATHERFUSE_INLINE static value_type finish_alone(Lane total, int64_t count) {
        return from_count(static_cast<std::int32_t>(total), count);
    }
    static void finish_lanes() = delete;

private:
    GATHERFUSE_INLINE static value_type from_count(int64_t flags, int64_t count) {
        if constexpr (std::derived_from<Reducer, count_reducer>)
            return Reducer::finish(flags, count);
        else
            return std::same_as<Reducer, all_reducer<bool>> ? flags == count : flags > 0;
    }
};

/// A sum of integers that are so small that `most_terms` of them fit in 32 bits.
struct summed_in_words : monoid_reducer<sum_reduction, int64_t> {
    using before_finish = summed_in_words;
    using input = std::int32_t;
    /// No loop but a fold by strips would take more, and that one is told.
    static constexpr int64_t most_terms = tuning::fused_total_points;

    static void finish_lanes() = delete;
};

/// The position of the first extreme, or of the first NaN.
template <class Beats, class T>
struct arg_reducer {
    using before_finish = arg_reducer;
    using input = T;
    using extreme = std::conditional_t<std::same_as<Beats, std::greater<>>, amax_reduction, amin_reduction>;
    using value_type = int64_t;
    struct state {
        T value;
        int64_t position;
    };
    static constexpr bool needs_elements = true;

    static constexpr state start() { return {extreme::template identity<T>, -1}; }
    GATHERFUSE_INLINE static state lift(T value, int64_t position) { return {value, position}; }
    /// It has no branch, which short groups would mispredict. An empty state has a value that beats none.
    GATHERFUSE_INLINE static state merge(state a, state b) {
        int64_t later_wins = int64_t{Beats{}(b.value, a.value)} | int64_t{a.position < 0};
        T best = Beats{}(b.value, a.value) ? b.value : a.value;
        if constexpr (std::floating_point<T>)
            if (std::isnan(b.value)) [[unlikely]]
                later_wins = int64_t{!std::isnan(a.value)}, best = b.value;
        return {best, a.position ^ ((a.position ^ b.position) & -later_wins)};
    }
    /// The same for two that are not empty, in fewer steps.
    GATHERFUSE_INLINE static state merge_found(state a, state b) {
        if constexpr (std::floating_point<T>)
            if (std::isnan(b.value)) [[unlikely]] {
                keep_scalar();
                return {b.value, std::isnan(a.value) ? a.position : b.position};
            }
        const int64_t position = Beats{}(b.value, a.value) ? b.position : a.position;
        return {combine_one(extreme{}, a.value, b.value), position};
    }
    static int64_t finish(state best, int64_t /*count*/) { return best.position; }
};

template <class T>
using argmax_reducer = arg_reducer<std::greater<>, computed_t<T>>;
template <class T>
using argmin_reducer = arg_reducer<std::less<>, computed_t<T>>;

/// Keeps the largest element so far, and the sum of exp(element - largest).
template <class Element>
struct logsumexp_reducer {
    using before_finish = logsumexp_reducer;
    using value_type = floating_t<Element>;
    using input = value_type;
    struct state {
        value_type top;
        double sum;
    };
    static constexpr bool needs_elements = false;

    static constexpr state start() { return {amax_reduction::identity<value_type>, 0}; }
    static state lift(input value, int64_t /*position*/) { return {value, 1}; }
    static state merge(state a, state b) {
        if (b.top > a.top || std::isnan(b.top)) std::swap(a, b);
        if (b.sum != 0 && std::isfinite(a.top)) a.sum += rounded(b.sum * static_cast<double>(fn::exp{}(b.top - a.top)));
        return a;
    }
    static value_type finish(state total, int64_t /*count*/) {
        return std::isfinite(total.top) ? total.top + static_cast<value_type>(std::log(total.sum)) : total.top;
    }
};

/// Whether its results have the type of its input, and can be made a batch at a time.
template <class Reducer>
concept finishes_lanes = requires(batch<typename Reducer::input> totals) { Reducer::finish_lanes(totals, 1); };

template <class Reducer>
concept reduces_batches = combines_batches<typename Reducer::monoid, typename Reducer::input>;

}  // namespace gf::inline GATHERFUSE_BUILD::detail
