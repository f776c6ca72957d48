#pragma once

// Operators apply when either side is a gatherfuse expression. Their signatures repeat xtensor's plus a constraint:
// any other form loses to xtensor's silently, or is ambiguous with it.

#include "gatherfuse/ops/elementwise.hpp"
#include "gatherfuse/ops/evaluation.hpp"

namespace gf::inline GATHERFUSE_BUILD {
namespace detail {

template <class L, class R>
concept operator_arguments = elementwise_arguments<L, R> && (own_expression<L> || own_expression<R>);

/// Between two `bool` operands the result is `bool`, as in NumPy.
template <class Operator, class L, class R>
auto bitwise(const char* name, L&& left, R&& right) {
    using T = std::conditional_t<std::same_as<joint_t<L, R>, bool>, bool, promoted_t<joint_t<L, R>>>;
    return elementwise<fn::logic<Operator>, T>(name, std::forward<L>(left), std::forward<R>(right));
}

/// The result has the left operand's type, promoted, as in C++.
template <bool Left, class L, class R>
auto shift(const char* name, L&& left, R&& right) {
    static_assert(std::integral<element_t<L>> && std::integral<element_t<R>>,
                  "gatherfuse: only integers can be shifted; cast the operands");
    using T = promoted_t<element_t<L>>;
    return wrap_broadcast([&] {
        const auto counts = [&] {
            // A count that is too wide for the type must not wrap round into range.
            if constexpr (scalar<R>)
                return make_fill(static_cast<T>(cast_value<std::make_signed_t<T>>(right)));
            else if constexpr (sizeof(element_t<R>) > sizeof(T))
                return cast_tree<std::make_signed_t<T>>(tree_of(std::forward<R>(right)));
            else
                return tree_of(std::forward<R>(right));
        };
        return make_typed_map<fn::shift<Left>, T>(name, tree_as<T>(name, std::forward<L>(left)), counts());
    });
}

/// `left = apply(left, right)`, in `left`'s own storage.
template <class L, class R, class Apply>
inline void update(const char* name, L& left, R& right, const Apply& apply) {
    if constexpr (rank_of<L> < 0)
        left = apply(left, evaluate(root_of(right)));
    else
        detail::write(name, left, apply(lazy(left), right).tree());
}

}  // namespace detail

#define GATHERFUSE_OPERATOR(symbol, make)                                                 \
    template <class L, class R>                                                           \
        requires detail::operator_arguments<L, R>                                         \
    [[nodiscard]] auto operator symbol(L&& left, R&& right) {                             \
        return (make)("operator" #symbol, std::forward<L>(left), std::forward<R>(right)); \
    }
#define GATHERFUSE_COMPOUND(compound, symbol)                                        \
    template <class L, class R>                                                      \
        requires operand<L> && detail::operator_arguments<L, R> &&                   \
                 (!requires { requires std::remove_cvref_t<R>::is_sparse; })         \
    L operator compound(L&& left, R&& right) {                                       \
        detail::update("operator" #compound, left, right, [](auto&& a, auto&& b) {   \
            return std::forward<decltype(a)>(a) symbol std::forward<decltype(b)>(b); \
        });                                                                          \
        return std::forward<L>(left);                                                \
    }

// clang-format off
GATHERFUSE_OPERATOR(+, (detail::arithmetic<detail::fn::plus, L, R>))
GATHERFUSE_OPERATOR(-, (detail::arithmetic<detail::fn::minus, L, R>))
GATHERFUSE_OPERATOR(*, (detail::arithmetic<detail::fn::multiplies, L, R>))
GATHERFUSE_OPERATOR(/, (detail::arithmetic<detail::fn::divides, L, R>))
GATHERFUSE_OPERATOR(%, (detail::arithmetic<detail::fn::modulus, L, R>))
GATHERFUSE_OPERATOR(==, (detail::compare<std::equal_to<>, L, R>))
GATHERFUSE_OPERATOR(!=, (detail::compare<std::not_equal_to<>, L, R>))
GATHERFUSE_OPERATOR(<, (detail::compare<std::less<>, L, R>))
GATHERFUSE_OPERATOR(<=, (detail::compare<std::less_equal<>, L, R>))
GATHERFUSE_OPERATOR(>, (detail::compare<std::greater<>, L, R>))
GATHERFUSE_OPERATOR(>=, (detail::compare<std::greater_equal<>, L, R>))
GATHERFUSE_OPERATOR(&, (detail::bitwise<std::bit_and<>, L, R>))
GATHERFUSE_OPERATOR(|, (detail::bitwise<std::bit_or<>, L, R>))
GATHERFUSE_OPERATOR(^, (detail::bitwise<std::bit_xor<>, L, R>))
GATHERFUSE_OPERATOR(<<, (detail::shift<true, L, R>))
GATHERFUSE_OPERATOR(>>, (detail::shift<false, L, R>))
// Operators that could skip an operand would be compiled to a branch for each element.
GATHERFUSE_OPERATOR(&&, (detail::elementwise<detail::fn::logic<std::bit_and<>>, bool, L, R>))
GATHERFUSE_OPERATOR(||, (detail::elementwise<detail::fn::logic<std::bit_or<>>, bool, L, R>))
GATHERFUSE_COMPOUND(+=, +)
GATHERFUSE_COMPOUND(-=, -)
GATHERFUSE_COMPOUND(*=, *)
GATHERFUSE_COMPOUND(/=, /)
GATHERFUSE_COMPOUND(%=, %)
GATHERFUSE_COMPOUND(&=, &)
GATHERFUSE_COMPOUND(|=, |)
GATHERFUSE_COMPOUND(^=, ^)
// clang-format on
#undef GATHERFUSE_COMPOUND
#undef GATHERFUSE_OPERATOR

template <class E>
    requires detail::own_expression<E>
[[nodiscard]] auto operator+(E&& e) {
    return detail::arithmetic<detail::fn::identity>("operator+", std::forward<E>(e));
}

template <class E>
    requires detail::own_expression<E>
[[nodiscard]] auto operator-(E&& e) {
    return detail::arithmetic<detail::fn::negate>("operator-", std::forward<E>(e));
}

template <class E>
    requires detail::own_expression<E>
[[nodiscard]] auto operator!(E&& e) {
    return detail::elementwise<detail::fn::logic<std::logical_not<>>, bool>("operator!", std::forward<E>(e));
}

template <class E>
    requires detail::own_expression<E>
[[nodiscard]] auto operator~(E&& e) {
    return detail::elementwise<detail::fn::complement, detail::element_t<E>>("operator~", std::forward<E>(e));
}

}  // namespace gf::inline GATHERFUSE_BUILD
