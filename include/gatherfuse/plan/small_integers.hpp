#pragma once

// Integers are summed in 64 bits. Those that are made of bytes, as the products of quantised vectors are, are so small
// that a loop can first add up thousands of them in the 32-bit lanes in which they were computed.

#include "gatherfuse/plan/loop_reducer.hpp"
#include "gatherfuse/plan/steps.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// A bound that says only that the values may be large. A product of two still fits.
inline constexpr int64_t any_magnitude = int64_t{1} << 31;

template <class T>
inline constexpr int64_t magnitude_of_type = any_magnitude;
template <integer T>
    requires(sizeof(T) <= 2)
inline constexpr int64_t magnitude_of_type<T> =
    std::max(-int64_t{std::numeric_limits<T>::lowest()}, int64_t{std::numeric_limits<T>::max()});

/// That of a function's results, if its operands have those.
template <class Function>
constexpr int64_t magnitude_after(auto... operands) {
    if constexpr (std::same_as<Function, fn::multiplies>)
        return std::min((operands * ...), any_magnitude);
    else if constexpr (std::same_as<Function, fn::square>)
        return magnitude_after<fn::multiplies>(operands..., operands...);
    else if constexpr (std::same_as<Function, fn::plus> || std::same_as<Function, fn::minus> ||
                       std::same_as<Function, fn::identity> || std::same_as<Function, fn::abs>)
        return std::min((operands + ...), any_magnitude);
    else
        return any_magnitude;
}

/// No value of a tree lies further from 0, as far as its types tell.
template <class Node>
inline constexpr int64_t magnitude = magnitude_of_type<value_t<Node>>;
template <class Function, size_t N, class... Children>
inline constexpr int64_t magnitude<term<map_op<in_type<Function, std::int32_t>, std::int32_t, N>, Children...>> =
    magnitude_after<Function>(magnitude<Children>...);
template <class Op, class Child>
    requires node_of<term<Op, Child>, kind::marker, kind::reindex>
inline constexpr int64_t magnitude<term<Op, Child>> = magnitude<Child>;

template <class Tree, bool Across>
    requires(any_magnitude > summed_in_words::most_terms * magnitude<Tree>)
struct loop_reducer<sum_reducer<std::int32_t>, Tree, Across> {
    using type = summed_in_words;
};

/// A search keeps the number of a term in the lanes of its values, so it widens those that have no batches.
template <class Beats, std::integral T, class Tree, bool Across>
    requires(sizeof(T) < sizeof(std::int32_t) || std::same_as<T, std::uint32_t>)
struct loop_reducer<arg_reducer<Beats, T>, Tree, Across> {
    using type = arg_reducer<Beats, std::conditional_t<sizeof(T) < sizeof(std::int32_t), std::int32_t, int64_t>>;
};

}  // namespace gf::inline GATHERFUSE_BUILD::detail
