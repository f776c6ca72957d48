#pragma once

// Which parts of a tree depend on the arguments being differentiated.

#include "gatherfuse/expr/indexing.hpp"
#include "gatherfuse/expr/markers.hpp"
#include "gatherfuse/expr/operand.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// Whether an argument occurs anywhere in a tree, or in one of xtensor's expressions.
template <class E>
inline constexpr bool mentions_variable = false;
template <class Op, class... Children>
inline constexpr bool mentions_variable<term<Op, Children...>> =
    mentions_variable<Op> || (mentions_variable<Children> || ...);
template <size_t Number, bool Sparse, class T, size_t N>
inline constexpr bool mentions_variable<marker_op<variable_mark<Number, Sparse>, T, N>> = true;

template <class T>
struct variable_test : deep_search<T>, std::false_type {};
template <class T>
    requires is_gatherfuse_expression<std::remove_cvref_t<T>>
struct variable_test<T>
    : deep_search<void>,
      std::bool_constant<mentions_variable<std::remove_cvref_t<decltype(std::declval<T>().tree())>>> {};

template <class E, size_t N>
inline constexpr bool mentions_variable<opaque_op<E, N>> = any_part<variable_test, E>;

/// Whether a gradient flows through a node. None flows through integers, `bool` or `stop_gradient`.
template <class Node>
inline constexpr bool varies = false;
template <class Op, class... Children>
inline constexpr bool varies<term<Op, Children...>> =
    !std::integral<typename Op::value_type> && (mentions_variable<Op> || (varies<Children> || ...));
template <class T, size_t N, class Child>
inline constexpr bool varies<term<marker_op<constant_mark, T, N>, Child>> = false;

template <class Node>
inline constexpr bool is_sparse_variable = false;
template <size_t Number, class T, size_t N, class Child>
inline constexpr bool is_sparse_variable<term<marker_op<variable_mark<Number, true>, T, N>, Child>> = true;

/// Whether a `sparse_grad` argument is used other than as the input of a gather.
template <class Node>
inline constexpr bool misuses_sparse = false;
template <class Op, class... Children>
inline constexpr bool misuses_sparse<term<Op, Children...>> =
    is_sparse_variable<term<Op, Children...>> || (misuses_sparse<Children> || ...);
template <class Addressing, class T, size_t N, class Input, class Index>
inline constexpr bool misuses_sparse<term<gather_op<Addressing, T, N>, Input, Index>> =
    (!is_sparse_variable<Input> && misuses_sparse<Input>) || misuses_sparse<Index>;

}  // namespace gf::inline GATHERFUSE_BUILD::detail
