#pragma once

#include <memory>

#include "gatherfuse/expr/leaves.hpp"
#include "gatherfuse/expr/xtensor_traits.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// A copy of a view or of one of xtensor's lazy expressions, used like a pointer.
template <class E>
struct by_value {
    E value;
    const E& operator*() const { return value; }
    E& operator*() { return value; }
};

/// Named containers are referred to. Everything else is copied or moved, and shared between the node's copies unless it
/// is small. What is read once is always shared, because an evaluation knows it by its address.
template <class E>
inline auto hold(E&& e) {
    using plain = std::remove_cvref_t<E>;
    if constexpr (std::is_lvalue_reference_v<E> && (!lazy_xtensor<plain> || owns_elements<plain>))
        return std::addressof(e);
    else if constexpr (borrows<plain> && !is_read_once<plain>)
        return by_value<std::remove_reference_t<E>>{std::forward<E>(e)};
    else
        return shared_detail::share<std::remove_reference_t<E>>(std::forward<E>(e));
}

template <class Holder>
using held_t = std::remove_cvref_t<decltype(*std::declval<Holder&>())>;

template <size_t N, class E>
inline extents<N> present_shape(const E& e) {
    return shape_of<N>(e);
}

/// xtensor remembers the first shape that a lazy expression had, and has an error of its own for a bad one.
template <size_t N, class Functor, class... Operands>
extents<N> present_shape(const xt::xfunction<Functor, Operands...>& e) {
    return std::apply([](const auto&... operands) { return broadcast_of<N>("xtensor", present_shape<N>(operands)...); },
                      e.arguments());
}

/// An xtensor expression of rank `N`, as the user gave it. Its address and shape are read at each evaluation.
template <class Holder, size_t N>
struct operand_op : op_base<kind::operand, typename held_t<Holder>::value_type, N> {
    static constexpr bool is_computed = !in_memory<held_t<Holder>>;
    Holder held;
    /// Only for what is read once.
    node_id id = is_read_once<held_t<Holder>> ? fresh_id() : 0;

    [[nodiscard]] extents<N> shape() const {
        if constexpr (static_rank<held_t<Holder>> < 0)
            if ((*held).dimension() != N) fail("ranked", "the operand has rank ", (*held).dimension(), ", not ", N);
        return present_shape<N>(*held);
    }
};

template <size_t N, class E>
inline auto make_operand(E&& e) {
    return make_term(operand_op<decltype(hold(std::forward<E>(e))), N>{{}, hold(std::forward<E>(e))});
}

template <class Holder, size_t N>
    requires has_fixed_shape<held_t<Holder>>
inline constexpr extents<N> fixed_shape<term<operand_op<Holder, N>>> =
    fixed_extents<std::remove_const_t<typename held_t<Holder>::shape_type>>::value;

/// An xtensor expression with no data pointer: a `keep` view, a generator, a reducer.
template <class E, size_t N>
struct opaque_op : op_base<kind::opaque, typename E::value_type, N> {
    using source_type = E;
    const E* source;
    node_id id;

    [[nodiscard]] extents<N> shape() const { return shape_of<N>(*source); }
};

}  // namespace gf::inline GATHERFUSE_BUILD::detail
