#pragma once

#include "gatherfuse/ops/operands.hpp"

namespace gf::inline GATHERFUSE_BUILD {

/// The type of `cache(e)` outside `grad`. Any operand of that element type and rank converts to it, and a
/// default-constructed one is empty, or 0 at rank 0.
template <class T, std::size_t N>
using cached = expression<detail::handle_t<T, N>>;

/// `e`, lazily, under a type that depends only on its element type, its rank and whether it depends on an argument of
/// `grad`. It is computed once in each evaluation that needs it.
template <operand E>
[[nodiscard]] auto cache(E&& e) {
    constexpr detail::dependence found = detail::dependence{} | detail::dependence_of<detail::root_t<E>>;
    return expression<detail::handle_t<detail::element_t<E>, detail::root_t<E>::rank,
                                       detail::dependence{found.varies, found.lacks_derivative, found.misuses_sparse}>>(
        std::forward<E>(e));
}

namespace detail {

template <class Handle, class E>
Handle handle_for(E&& e) {
    constexpr dependence wanted = Handle::op_type::depends;
    constexpr dependence found = dependence{} | dependence_of<root_t<E>>;
    static_assert(!found.varies || wanted.varies,
                  "gatherfuse: this depends on an argument of grad, and the cache that takes it does not; start from "
                  "gf::cache of something that does, or use gf::stop_gradient");
    static_assert(!found.varies || !wanted.varies || found.lacks_derivative <= wanted.lacks_derivative,
                  "gatherfuse: part of this expression has no derivative; give map one as map(f, df, e...), use gf:: "
                  "functions and built-in reductions, or wrap that part in gf::stop_gradient");
    static_assert(found.misuses_sparse <= wanted.misuses_sparse && found.listed_dimensions == 0,
                  "gatherfuse: under a cache, a sparse_grad argument may only be the input of index_select<0>; drop "
                  "the cache or sparse_grad");
    node_id id = fresh_id();
    if constexpr (own_expression<E>) id = e.id() != 0 ? e.id() : id;
    // A constant in a handle that varies gets a value of its own, or the gradient would flow into what it is made of.
    if constexpr (wanted.varies && !found.varies)
        return make_handle<wanted, separate_region<root_t<E>>>(root_of(std::forward<E>(e)), fresh_id());
    else
        return make_handle<wanted, tree_region<root_t<E>>>(root_of(std::forward<E>(e)), id);
}

}  // namespace detail
}  // namespace gf::inline GATHERFUSE_BUILD
