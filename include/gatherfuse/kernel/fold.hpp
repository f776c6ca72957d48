#pragma once

#include "gatherfuse/core/buffer.hpp"
#include "gatherfuse/kernel/fold_across.hpp"
#include "gatherfuse/kernel/fold_along.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

template <class T>
struct buffer_reader {
    using value_type = T;
    template <class Lane>
    static constexpr bool native = std::same_as<Lane, T>;
    const T* values;
    int64_t first;

    template <bool Dense, class... Picked>
    [[nodiscard]] GATHERFUSE_INLINE T at(int64_t j, Picked... /*picked*/) const {
        return values[j - first];
    }
    template <class Lane, class... Picked>
    [[nodiscard]] GATHERFUSE_INLINE batch<T> simd(int64_t j, const Picked&... /*picked*/) const {
        return batch<T>::load_unaligned(values + (j - first));
    }
};

/// Which way a fold's SIMD lanes lie.
enum class fold_direction : std::uint8_t {
    /// Along the reduced dimension: each result is one row's total.
    along,
    /// Along the results: whole rows are combined.
    across
};

/// A reduction of `Body` over `extent` values of variable `Counter`. It is never under a gather, so a run of its
/// results can be worked out at once, into a small buffer.
template <size_t Counter, class Reducer, fold_direction Direction, class Body>
struct fold_kernel {
    using value_type = value_t<Reducer>;
    using state = typename Reducer::state;
    static constexpr variable_set uses = Body::uses & ~bit(Counter);
    static constexpr unsigned traits = Body::traits | has::row_buffer;
    int64_t extent;
    int64_t work;
    bool exceeds_cache;
    hana::basic_tuple<Body> children;
    local_scratch<value_type, buffered_run> results;
    /// The point that the loop above last asked to have prefetched.
    mutable point<Counter> upcoming{};
    mutable bool has_upcoming = false;

    [[nodiscard]] GATHERFUSE_INLINE value_type value(const point<Counter>& at) const {
        value_type result;
        compute<0, fold_direction::along>(at, {at[0], at[0] + 1}, &result);
        return result;
    }

    template <size_t Inner, variable_set Varying>
    [[nodiscard]] GATHERFUSE_INLINE buffer_reader<value_type> reader(const point<Counter>& at, interval run) const {
        compute<Inner, Direction>(at, run, results.values.data());
        return {results.values.data(), run.begin};
    }

    template <size_t Inner, variable_set Varying>
    [[nodiscard]] static bool dense() {
        return true;
    }

    /// Only noted: requests made in a burst are slow, so the fold spreads them over its last rows.
    template <size_t Inner, wanted Wanted>
    GATHERFUSE_INLINE void prefetch(const point<Counter>& at, interval /*run*/) const {
        if constexpr (Direction == fold_direction::across && !Wanted.addresses) {
            upcoming = at;
            has_upcoming = true;
        }
    }

private:
    template <size_t Inner, fold_direction Way>
    [[gnu::noinline]] void compute(const point<Counter>& at, interval run, value_type* out) const {
        constexpr int64_t capacity = 4 * buffered_run;
        std::array<state, capacity> storage;
        state* const states = storage.data();
        // A long reduction with few results gives the threads nothing to share but its own length.
        const int64_t count = run.size();
        const int64_t parts = work * count < (int64_t{1} << 18)
                                  ? 1
                                  : std::clamp<int64_t>(extent / 1024, 1, std::min<int64_t>(capacity / count, 64));
        if (parts == 1) {
            partial<Inner, Way>(child<0>(*this), at, run, {0, extent}, states);
        } else {
            parallel_for(parts, threads_for_kernels<Body>(parts), [&](int64_t part, int /*worker*/) {
                partial<Inner, Way>(Body(child<0>(*this)), at, run, share_of(extent, parts, part),
                                    states + part * count);
            });
            for (int64_t i = count; i < parts * count; ++i)
                states[i % count] = Reducer::merge(states[i % count], states[i]);
        }
        for (int64_t j = 0; j < count; ++j) out[j] = Reducer::finish(states[j], extent);
    }

    template <size_t Inner, fold_direction Way>
    GATHERFUSE_INLINE void partial(const Body& body, const point<Counter>& at, interval run, interval terms,
                                   state* states) const {
        if (terms.size() == 0)
            std::fill_n(states, run.size(), Reducer::start());
        else if constexpr (Way == fold_direction::along)
            fold_along<Reducer, Inner>(body, with(at, 0), run, terms, exceeds_cache, states);
        else
            fold_across<Reducer, Inner>(
                body, at, run, terms,
                {extent, has_upcoming ? upcoming : at, exceeds_cache ? std::min(prefetch_distance, extent) : 0},
                states);
    }
};

template <size_t Counter, class Reducer, fold_direction Direction, class Body>
fold_kernel<Counter, Reducer, Direction, Body> make_fold(int64_t extent, Body body) {
    summary found;
    surveyor{&found}(body);
    constexpr int64_t plenty = int64_t{1} << 24;
    const int64_t work = std::min(std::min(extent, plenty) * found.work, plenty);
    return {extent, work, found.exceeds_cache, hana::basic_tuple<Body>(body), {}};
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
