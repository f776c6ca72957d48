#pragma once

// Nodes that equal their child, and matter only to differentiation.

#include "gatherfuse/expr/term.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

struct constant_mark {};

/// Argument number `Number` of the function being differentiated.
template <size_t Number, bool Sparse>
struct variable_mark {};

template <class Mark, class T, size_t N>
struct marker_op : op_base<T, N> {
    template <class Child>
    [[nodiscard]] extents<N> shape(const Child& source) const {
        return source.shape;
    }
};

template <class Mark, class Child>
auto make_marker(Child source) {
    return make_term(marker_op<Mark, value_t<Child>, Child::rank>{}, std::move(source));
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
