#pragma once

#include <algorithm>

#include "gatherfuse/core/functions.hpp"
#include "gatherfuse/expr/leaves.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// `function` of the children's elements, which broadcast as in NumPy.
template <class Function, class T, size_t N>
struct map_op : op_base<kind::map, T, N> {
    const char* name;
    Function function;

    template <class... Children>
    [[nodiscard]] extents<N> shape(const Children&... children) const {
        if constexpr (((Children::rank > 0 ? 1 : 0) + ...) > 1) {
            return broadcast_of<N>(name, children.shape...);
        } else {
            extents<N> result = filled<N>(1);
            (broadcast_into(result, children.shape), ...);
            return result;
        }
    }
};

template <class Function, class... Children>
using map_op_for =
    map_op<Function,
           std::remove_cvref_t<decltype(std::declval<const Function&>()(std::declval<value_t<Children>>()...))>,
           std::max({Children::rank...})>;

template <class Function, class... Children>
inline auto make_map(const char* name, Function function, Children&&... children) {
    return make_term(map_op_for<Function, node_t<Children>...>{{}, name, std::move(function)},
                     std::forward<Children>(children)...);
}

/// `Function` computed in type `T`.
template <class Function, class T, class... Children>
inline auto make_typed_map(const char* name, Children&&... children) {
    return make_term(map_op_for<in_type<Function, T>, node_t<Children>...>{{}, name, {}},
                     std::forward<Children>(children)...);
}

template <class T, class Node>
inline decltype(auto) converted(Node&& node) {
    if constexpr (std::same_as<T, value_t<node_t<Node>>>)
        return std::forward<Node>(node);
    else
        return make_typed_map<fn::identity, T>("cast", std::forward<Node>(node));
}

template <class T, class Node>
using converted_t = node_t<decltype(converted<T>(std::declval<Node>()))>;

/// The broadcast of fixed shapes, or -2 in a dimension where they conflict.
template <size_t N, class... Children>
constexpr extents<N> fixed_broadcast() {
    extents<N> result = filled<N>(1);
    const auto widen_to = [&]<size_t K>(const extents<K>& shape) {
        for (size_t d = 0; d != K; ++d) {
            int64_t& extent = result[N - K + d];
            if (extent > 1 && shape[d] > 1 && extent != shape[d]) extent = -2;
            if (extent == 1 || (extent == -1 && shape[d] > 1)) extent = shape[d];
        }
    };
    (widen_to(fixed_shape<Children>), ...);
    return result;
}

template <size_t N>
constexpr bool has_conflict(const extents<N>& broadcast) {
    for (size_t d = 0; d != N; ++d)
        if (broadcast[d] == -2) return true;
    return false;
}

template <class Function, class T, size_t N, class... Children>
inline constexpr extents<N> fixed_shape<term<map_op<Function, T, N>, Children...>> = fixed_broadcast<N, Children...>();

}  // namespace gf::inline GATHERFUSE_BUILD::detail
