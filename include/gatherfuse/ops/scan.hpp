#pragma once

#include "gatherfuse/expr/whole.hpp"
#include "gatherfuse/ops/operands.hpp"
#include "gatherfuse/plan/stored.hpp"
#include "gatherfuse/runtime/running_sums.hpp"

namespace gf::inline GATHERFUSE_BUILD {
namespace detail {

/// Running sums as a node. Their adjoint is the running sums from the other end.
template <class T, size_t N>
struct cumsum_op : whole_op<T, N> {
    static constexpr const char* name = "cumsum";
    static constexpr bool has_derivative = true;
    size_t dim;
    bool backwards;

    [[nodiscard]] extents<N> shape(const auto& source) const { return source.shape; }

    void fill(const any_tensor& out, span<const any_tensor> inputs) const {
        buffer spare;
        sum_lines(row_major(reinterpret_cast<const T*>(in_row_major_order(inputs[0], spare)), leading<N>(out.shape)),
                  reinterpret_cast<T*>(out.data), dim, backwards);
    }

    [[nodiscard]] auto cotangents(const auto& g, const auto& /*source*/) const {
        return std::tuple{checked_term(cumsum_op{{}, dim, !backwards}, g)};
    }
};

}  // namespace detail

/// Running sums along `dim`: `int64` for integers and `bool`. Floating ones are accumulated in `double`. It runs at
/// once and gives an xtensor, unless `e` depends on an argument of `grad`.
template <detail::argument E, dimension Dim>
[[nodiscard]] auto cumsum(E&& e, Dim dim) {
    using T = std::conditional_t<std::integral<detail::element_t<E>>, std::int64_t, detail::element_t<E>>;
    constexpr std::size_t rank = detail::root_t<E>::rank;
    const auto axis = detail::make_axis<rank>("cumsum", dim);
    const std::size_t along = axis();
    if constexpr (detail::varies<detail::root_t<E>>) {
        return detail::wrap_tree(
            detail::make_term(detail::cumsum_op<T, rank>{{}, along, false}, detail::tree_of(std::forward<E>(e))));
    } else {
        detail::stored_elements values(detail::root_of(e));
        auto sums = values.template take_storage<T>();
        if constexpr (detail::are_numbers<E>())
            detail::sum_lines<decltype(axis)::first + 1 == rank>(values.tensor, sums.data(), along, false);
        return sums;
    }
}
template <int Dim, detail::argument E>
[[nodiscard]] auto cumsum(E&& e) {
    return gf::cumsum(std::forward<E>(e), detail::dim_c<Dim>);
}

}  // namespace gf::inline GATHERFUSE_BUILD
