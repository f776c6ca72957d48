#pragma once

// What counts as an operand, and how each kind becomes a tree.

#include "gatherfuse/ops/expression.hpp"

namespace gf {
template <std::size_t N>
class index_plan;
}

namespace gf::inline GATHERFUSE_BUILD {

/// A gatherfuse expression or an xtensor one.
template <class E>
concept operand = detail::own_expression<E> || detail::xtensor_expression<E>;

template <class E>
concept operand_or_scalar = operand<E> || scalar<E>;

namespace detail {

template <class E>
inline constexpr bool is_index_plan = false;
template <size_t N>
inline constexpr bool is_index_plan<index_plan<N>> = true;

/// What is often passed as an operand, but is none. Functions take it only to say what to write.
template <class E>
inline constexpr bool is_misplaced = requires { requires E::is_sparse; };
template <class T, class Allocator>
inline constexpr bool is_misplaced<std::vector<T, Allocator>> = !operand<T>;

template <class E>
concept argument = operand<E> || is_misplaced<std::remove_cvref_t<E>>;

template <element T>
struct splat_value {
    using value_type = T;
    T value;
};

template <class E>
inline constexpr bool is_splat = false;
template <class T>
inline constexpr bool is_splat<splat_value<T>> = true;

/// One struct, as a value to write.
template <class E, class T = std::remove_cvref_t<E>>
concept record = !operand<T> && !scalar<T> && !is_splat<T> && element<T>;

template <class E>
concept single_value = scalar<E> || is_splat<std::remove_cvref_t<E>> || record<E>;

template <class V>
concept source_like = argument<V> || single_value<V>;

template <class I>
concept index_like = argument<I> || is_index_plan<std::remove_cvref_t<I>>;

/// -1 for a dynamic rank.
template <class E>
inline constexpr std::ptrdiff_t rank_of = 0;
template <class E>
    requires operand<E> || is_index_plan<std::remove_cvref_t<E>>
inline constexpr std::ptrdiff_t rank_of<E> = static_rank<std::remove_cvref_t<E>>;
template <class E>
    requires is_misplaced<std::remove_cvref_t<E>>
inline constexpr std::ptrdiff_t rank_of<E> = -1;

template <class E>
struct element_of {
    using type = typename E::value_type;
};
template <class E>
    requires scalar<E> || record<E>
struct element_of<E> {
    using type = E;
};
template <class E>
using element_t = typename element_of<std::remove_cvref_t<E>>::type;

template <class...>
inline constexpr bool never = false;

inline rejected_tree rejected() { return make_marker<rejected_mark>(make_fill(0)); }

/// The error for an argument that has no static rank.
template <class E, class T = std::remove_cvref_t<E>>
constexpr void refuse_rankless() {
    if constexpr (requires { requires T::is_sparse; })
        static_assert(never<E>,
                      "gatherfuse: a sparse gradient can only be scaled, added with += or subtracted with -=; compute "
                      "on its values(), or on to_dense()");
    else if constexpr (is_misplaced<T>)
        static_assert(never<E>,
                      "gatherfuse: a std::vector is no operand; include <gatherfuse/interop/vector.hpp> and pass "
                      "gf::view(vector)");
    else
        static_assert(never<E>,
                      "gatherfuse: an operand's rank is not known at compile time; wrap it in gf::ranked<N>(...)");
}

/// As a parameter, it takes what is misplaced, but only if no other function of that name does.
struct misplaced_argument {
    template <class E>
        requires is_misplaced<E>
    misplaced_argument(const E& /*e*/) {
        refuse_rankless<E>();
    }
};

/// Whether these all hold numbers, with the error if not.
template <class... E>
constexpr bool are_numbers() {
    static_assert(((scalar<element_t<E>> || !element<element_t<E>> || rank_of<E> < 0) && ...),
                  "gatherfuse: a struct can be moved, but not computed with; take one member with gf::view(range, "
                  "&S::member), or use gf::map");
    return (scalar<element_t<E>> && ...);
}

/// The tree of anything that may be evaluated, as it stands. That of a temporary expression is a reference into it.
template <class E>
inline decltype(auto) root_of(E&& e) {
    if constexpr (scalar<E> || record<E>) {
        return make_fill<element_t<E>>(e);
    } else if constexpr (single_value<E>) {
        return make_fill(e.value);
    } else if constexpr (own_expression<E> && std::is_lvalue_reference_v<E>) {
        return refreshed_operands(std::as_const(e).tree());
    } else if constexpr (is_index_plan<std::remove_cvref_t<E>>) {
        return make_term(plan_op<std::remove_cvref_t<E>::rank>{{}, e.data()});
    } else if constexpr (own_expression<E>) {
        return std::forward<E>(e).tree();
    } else if constexpr (rank_of<E> < 0) {
        refuse_rankless<E>();
        return rejected();
    } else if constexpr (!element<element_t<E>>) {
        static_assert(never<E>,
                      "gatherfuse: this element type is not supported; use bool, an integer, a floating or complex "
                      "type, or a trivially copyable struct");
        return rejected();
    } else {
        return make_operand<static_cast<size_t>(rank_of<E>)>(std::forward<E>(e));
    }
}

template <class E>
using root_t = node_t<decltype(root_of(std::declval<E>()))>;

/// The tree of `e` as part of a larger one. It is put behind a handle, or marked as named, if it needs to be.
template <class E>
inline decltype(auto) tree_of(E&& e) {
    if constexpr (!own_expression<E> || is_rejected<root_t<E>>) {
        return root_of(std::forward<E>(e));
    } else {
        const node_id id = e.id();
        if constexpr (compiled_apart<root_t<E>>)
            return behind_handle(root_of(std::forward<E>(e)), id);
        else if constexpr (std::is_lvalue_reference_v<E> && needs_name<root_t<E>>)
            return make_named(root_of(e), id);
        else
            return root_of(std::forward<E>(e));
    }
}

template <class E>
using tree_t = node_t<decltype(tree_of(std::declval<E>()))>;

template <class Tree>
inline expression<node_t<Tree>> wrap_tree(Tree&& tree) {
    return expression<node_t<Tree>>(std::forward<Tree>(tree));
}

/// `wrap_tree(make())` without the copy, for the functions that programs use most.
template <class Make>
inline auto wrap_made(const Make& make) {
    return expression<decltype(make())>(std::in_place, make);
}

}  // namespace detail

/// The rank of an operand or a plan.
template <class E>
    requires(detail::rank_of<E> >= 0)
inline constexpr std::size_t rank_v = static_cast<std::size_t>(detail::rank_of<E>);

/// What may be passed as an index: an operand, or an `index_plan`.
template <class I>
concept index_argument = operand<I> || detail::is_index_plan<std::remove_cvref_t<I>>;

/// What may be passed as a scatter's source: an operand, a scalar or a `splat`.
template <class V>
concept source_argument = operand<V> || detail::single_value<V>;

/// Any operand as a gatherfuse expression, so that operators on it are gatherfuse's.
template <operand E>
[[nodiscard]] auto lazy(E&& e) {
    return detail::wrap_tree(detail::tree_of(std::forward<E>(e)));
}

/// For a function of one operand, whose name a user's own function of a vector may share.
#define GATHERFUSE_REFUSE_MISPLACED(name)                         \
    template <class Rejected = expression<detail::rejected_tree>> \
    Rejected name(detail::misplaced_argument /*e*/) {             \
        return Rejected(detail::rejected());                      \
    }
GATHERFUSE_REFUSE_MISPLACED(lazy)

/// Gives an operand of dynamic rank the rank `N`.
/// @throws shape_error if it has another, now or at evaluation.
template <std::size_t N, operand E>
[[nodiscard]] auto ranked(E&& e) {
    if constexpr (detail::rank_of<E> < 0) {
        return detail::wrap_tree(detail::make_operand<N>(std::forward<E>(e)));
    } else {
        static_assert(rank_v<E> == N, "gatherfuse: this operand has another static rank; drop gf::ranked or correct N");
        return lazy(std::forward<E>(e));
    }
}

namespace detail {

template <class E, class F, size_t... N>
auto visit_ranks(E&& e, F& f, std::index_sequence<N...> /*ranks*/) {
    constexpr bool agree = requires { typename std::common_type_t<decltype(f(ranked<N>(std::forward<E>(e))))...>; };
    static_assert(agree,
                  "gatherfuse: visit_rank needs one result type for every rank; return an xt::xarray, or nothing");
    if constexpr (agree) {
        using result = std::common_type_t<decltype(f(ranked<N>(std::forward<E>(e))))...>;
        constexpr std::array<result (*)(E&&, F&), sizeof...(N)> visitors{
            [](E&& given, F& visit) -> result { return visit(ranked<N>(std::forward<E>(given))); }...};
        const size_t rank = e.dimension();
        return visitors[rank](std::forward<E>(e), f);
    }
}

}  // namespace detail

/// Calls `f(ranked<N>(e))` for the rank `N` that `e` has, and gives its result. If that rank is dynamic, `f` is
/// compiled for each from 0 to `Max`.
/// @throws shape_error if it is above `Max`.
template <std::size_t Max, operand E, class F>
auto visit_rank(E&& e, F&& f) {
    if (e.dimension() > Max)
        detail::fail("visit_rank", "the operand has rank ", e.dimension(), ", which is above ", Max);
    if constexpr (detail::rank_of<E> >= 0)
        return f(lazy(std::forward<E>(e)));
    else
        return detail::visit_ranks(std::forward<E>(e), f, std::make_index_sequence<Max + 1>{});
}

/// A scatter's source that has `value` at every position of the index.
template <element T>
[[nodiscard]] constexpr detail::splat_value<T> splat(T value) {
    return {value};
}

}  // namespace gf::inline GATHERFUSE_BUILD
