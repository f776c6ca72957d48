#pragma once

// A *ramp* is an integer that goes along a row in equal steps, as an `arange` does, or the difference of two. A batch
// of one is made from a single value, so position masks and biases can join a fused loop of floating lanes.

#include "gatherfuse/core/functions.hpp"
#include "gatherfuse/kernel/leaves.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

template <class Function, class T, class Positions, class... Children>
struct apply_kernel;

/// 0 for an integer that is the same all along `Variables`, 1 for a ramp, and more for anything else.
template <class Kernel, variable_set Variables, class T = value_t<Kernel>>
inline constexpr int degree_along =
    integer<T> && (std::is_signed_v<T> || sizeof(T) < sizeof(int64_t)) && !depends_on<Kernel>(Variables) ? 0 : 3;
template <size_t V, variable_set Uses, variable_set Variables>
inline constexpr int degree_along<affine_kernel<V, Uses>, Variables, int64_t> = (Uses & Variables) != 0 ? 1 : 0;
template <class Function, class Positions, class... Children, variable_set Variables>
    requires(requires { Function::linear_operands; } && (depends_on<Children>(Variables) || ...))
inline constexpr int
    degree_along<apply_kernel<in_type<Function, int64_t>, int64_t, Positions, Children...>, Variables, int64_t> =
        (degree_along<Children, Variables> + ...) <= Function::linear_operands ? 1 : 3;

/// The relation by which a function compares two integers, or `void`.
template <class Function>
struct integer_relation {
    using type = void;
};
template <class Relation>
struct integer_relation<fn::integer_comparison<Relation>> {
    using type = Relation;
};
template <class Relation>
struct integer_relation<in_type<fn::comparison<Relation>, int64_t>> {
    using type = Relation;
};

template <variable_set Variables, class Function, class... Children>
concept compares_ramps = !std::is_void_v<typename integer_relation<Function>::type> &&
                         (depends_on<Children>(Variables) || ...) && ((degree_along<Children, Variables> <= 1) && ...);

/// Whether a kernel is a ramp, or compares one.
template <class Kernel, variable_set Variables>
inline constexpr bool has_ramp_form = degree_along<Kernel, Variables> == 1;
template <class Function, class Positions, class... Children, variable_set Variables>
inline constexpr bool has_ramp_form<apply_kernel<Function, bool, Positions, Children...>, Variables> =
    compares_ramps<Variables, Function, Children...>;

/// The same, for a loop that wants lanes of this type.
template <class Kernel, class Lane, variable_set Variables>
concept gives_ramp = contains<Kernel>(has::affine) && simd_float<Lane> && std::has_single_bit(Variables) &&
                     has_ramp_form<Kernel, Variables>;

/// A ramp along one run of a row.
struct ramp {
    /// The values of 32 bits that are used leave this much room for a batch that goes past the end of its run.
    static constexpr int64_t farthest = int64_t{1} << 29;
    static constexpr int64_t steepest = farthest / 64;
    int64_t first;
    int64_t step;

    GATHERFUSE_INLINE static ramp of(const auto& reader, int64_t start) {
        const int64_t first = reader.at(start);
        const int64_t second = reader.at(start + 1);
        return {first, static_cast<int64_t>(wrapping(second) - wrapping(first))};
    }

    /// Whether it starts nearer to 0 than `limit`, and goes less than the `farthest` in that many elements.
    [[nodiscard]] GATHERFUSE_INLINE bool stays_near(int64_t limit, int64_t count) const {
        return first > -limit && first < limit && step > -steepest && step < steepest && count < farthest &&
               std::abs(step) * count < farthest;
    }
};

/// Gives batches of a ramp or, if it has a `Relation`, of a comparison of two.
template <class Reader, class Relation>
struct ramp_reader {
    using value_type = value_t<Reader>;
    template <class Lane>
    static constexpr bool native = simd_float<Lane>;
    Reader row;
    /// Whether the next two give it in 32 bits, from column 0 on. For a comparison they only have the sign of the
    /// difference.
    bool is_short;
    std::uint32_t origin;
    std::uint32_t step;

    GATHERFUSE_INLINE static ramp_reader of(Reader row, interval run) {
        ramp line{};
        bool is_short = false;
        if constexpr (std::is_void_v<Relation>) {
            line = ramp::of(row, run.begin);
            is_short = line.stays_near(2 * ramp::farthest, run.size());
        } else {
            const ramp left = ramp::of(row.children.first, run.begin);
            const ramp right = ramp::of(row.children.rest.first, run.begin);
            is_short =
                left.stays_near(INT64_MAX / 2, 2 * run.size()) && right.stays_near(INT64_MAX / 2, 2 * run.size());
            if (is_short)
                line = {std::clamp(left.first - right.first, -2 * ramp::farthest, 2 * ramp::farthest),
                        left.step - right.step};
        }
        return {row, is_short,
                static_cast<std::uint32_t>(wrapping(line.first) - wrapping(line.step) * wrapping(run.begin)),
                static_cast<std::uint32_t>(line.step)};
    }

    [[nodiscard]] GATHERFUSE_INLINE value_type at(int64_t j) const { return row.at(j); }
    template <class Lane>
    [[nodiscard]] GATHERFUSE_INLINE auto simd(partial_batch j) const {
        return simd<Lane>(j.first);
    }
    template <class Lane>
    [[nodiscard]] GATHERFUSE_INLINE auto simd(int64_t j) const {
        if constexpr (std::is_void_v<Relation>) {
            if (is_short) [[likely]]
                return from_words<Lane>(j);
            return one_by_one<Lane>(j);
        } else {
            if (is_short) [[likely]]
                return Relation{}(from_words<Lane>(j), batch<Lane>(0));
            return one_by_one<Lane>(j) != batch<Lane>(0);
        }
    }
    static void prefetch(int64_t /*j*/, int64_t /*count*/) {}

private:
    template <class Lane, size_t Count = batch<Lane>::size>
    [[nodiscard]] GATHERFUSE_INLINE batch<Lane> from_words(int64_t j) const {
        const auto offsets = [&]<size_t... I>(std::index_sequence<I...>) GATHERFUSE_INLINE_LAMBDA {
            return vector_t<std::uint32_t, Count>{std::uint32_t{I}...} * step;
        }(std::make_index_sequence<Count>{});
        const auto words = vector_t<std::int32_t, Count>(offsets + (origin + static_cast<std::uint32_t>(j) * step));
        return decltype(batch<Lane>::data)(__builtin_convertvector(words, vector_t<Lane, Count>));
    }

    template <class Lane>
    [[nodiscard]] GATHERFUSE_INLINE batch<Lane> one_by_one(int64_t j) const {
        return lane_by_lane<Lane>(partial_batch{j, width<Lane>},
                                  [&](int64_t k, size_t /*lane*/)
                                      GATHERFUSE_INLINE_LAMBDA { return convert<Lane>(row.at(k)); });
    }
};

template <class Kernel>
struct relation_of_kernel : integer_relation<void> {};
template <class Function, class Positions, class... Children>
struct relation_of_kernel<apply_kernel<Function, bool, Positions, Children...>> : integer_relation<Function> {};

}  // namespace gf::inline GATHERFUSE_BUILD::detail
