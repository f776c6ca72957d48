#pragma once

#include "gatherfuse/expr/whole.hpp"
#include "gatherfuse/ops/operands.hpp"
#include "gatherfuse/runtime/lines.hpp"

namespace gf::inline GATHERFUSE_BUILD {
namespace detail {

/// Replaces each line of a row-major tensor by its running sums, taken from the end if `backwards`.
template <class T, size_t N>
void sum_lines(const strided<T, N>& tensor, size_t dim, bool backwards) {
    using reducer = sum_reducer<T>;
    const lines all(tensor.shape, dim);
    const int64_t step = backwards ? -all.stride : all.stride;
    all.in_parallel([&](interval part) {
        for (int64_t line = part.begin; line < part.end; ++line) {
            auto total = reducer::start();
            int64_t at = all.start(line, all.length) + (backwards ? (all.length - 1) * all.stride : 0);
            for (int64_t i = 0; i < all.length; ++i, at += step) {
                total = reducer::merge(total, reducer::lift(tensor.data[at], i));
                tensor.data[at] = reducer::finish(total, i);
            }
        }
    });
}

/// Running sums as a node. Their adjoint is the running sums from the other end.
template <class T, size_t N>
struct cumsum_op : whole_op<T, N> {
    static constexpr const char* name = "cumsum";
    static constexpr bool has_derivative = true;
    size_t dim;
    bool backwards;

    [[nodiscard]] extents<N> shape(const auto& source) const { return source.shape; }

    void fill(const any_tensor& out, std::span<const any_tensor> inputs) const {
        copy_now(inputs[0], out);
        sum_lines(out.as<T, N>(), dim, backwards);
    }

    [[nodiscard]] auto cotangents(const auto& g, const auto& /*source*/) const {
        return std::tuple{checked_term(cumsum_op{{}, dim, !backwards}, g)};
    }
};

}  // namespace detail

/// Running sums along `dim`: `int64` for integers and `bool`. Floating ones are accumulated in `double`. It runs at
/// once and gives an xtensor, unless `e` depends on an argument of `grad`.
template <operand E, dimension Dim>
[[nodiscard]] auto cumsum(E&& e, Dim dim) {
    using T = detail::summed_t<detail::element_t<E>>;
    constexpr std::size_t rank = detail::root_t<E>::rank;
    const std::size_t along = detail::make_axis<rank>("cumsum", dim)();
    if constexpr (detail::varies<detail::root_t<E>>) {
        return detail::wrap_tree(
            detail::make_term(detail::cumsum_op<T, rank>{{}, along, false}, detail::tree_of(std::forward<E>(e))));
    } else {
        auto sums = detail::evaluate(detail::converted<T>(detail::root_of(e)));
        detail::sum_lines(detail::row_major(sums.data(), detail::shape_of<rank>(sums)), along, false);
        return sums;
    }
}
template <int Dim, operand E>
[[nodiscard]] auto cumsum(E&& e) {
    return gf::cumsum(std::forward<E>(e), detail::dim_c<Dim>);
}

}  // namespace gf::inline GATHERFUSE_BUILD
