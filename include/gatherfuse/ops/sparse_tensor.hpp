#pragma once

#include <algorithm>
#include <numeric>

#include "gatherfuse/ops/gather.hpp"
#include "gatherfuse/ops/nd.hpp"
#include "gatherfuse/ops/operators.hpp"
#include "gatherfuse/ops/scatter.hpp"
#include "gatherfuse/ops/shape.hpp"
#include "gatherfuse/ops/sort.hpp"

namespace gf::inline GATHERFUSE_BUILD {

/// A tensor of rank `N` that is 0 but for a list of entries, laid out as PyTorch's COO tensors are: the first `Sparse`
/// dimensions are listed, and each entry is dense in the others. Entries at the same place add up.
template <std::floating_point T, std::size_t N, std::size_t Sparse = N>
    requires(Sparse >= 1 && Sparse <= N)
class sparse_tensor {
public:
    using value_type = T;
    static constexpr bool is_sparse = true;
    // Made to depend on a parameter, or else every file that includes this would compile the evaluations below.
    using indices_type = std::enable_if_t<(N > 0), xt::xtensor<std::int64_t, 2, xt::layout_type::row_major>>;
    using values_type = xt::xtensor<T, N - Sparse + 1, xt::layout_type::row_major>;

    /// @throws shape_error unless `indices` is [Sparse, entries] and `values` is [entries, the dense extents...].
    sparse_tensor(const std::array<std::size_t, N>& shape, indices_type indices, values_type values)
        : shape_(shape), indices_(std::move(indices)), values_(std::move(values)) {
        if (indices_.shape()[0] != Sparse || indices_.shape()[1] != entries() ||
            !std::equal(shape.begin() + Sparse, shape.end(), values_.shape().begin() + 1))
            detail::fail("sparse_tensor", "indices ", indices_.shape(), " and values ", values_.shape(),
                         " do not describe shape ", shape, " with ", Sparse, " sparse dimensions");
    }

    [[nodiscard]] const std::array<std::size_t, N>& shape() const { return shape_; }
    /// [Sparse, entries].
    [[nodiscard]] const indices_type& indices() const { return indices_; }
    /// [entries, the dense extents...].
    [[nodiscard]] const values_type& values() const { return values_; }
    [[nodiscard]] std::size_t entries() const { return values_.shape()[0]; }

    /// The same tensor with one entry for each place, in row-major order.
    [[nodiscard]] sparse_tensor coalesce() const {
        // A stable sort by each listed dimension in turn, from the last to the first.
        xt::xtensor<std::int64_t, 1> sorted = gf::argsort<0>(gf::select<0>(indices_, Sparse - 1));
        if constexpr (Sparse > 1)
            for (std::size_t d = Sparse - 1; d-- > 0;)
                sorted = gf::gather<0>(sorted, gf::argsort<0>(gf::gather<0>(gf::select<0>(indices_, d), sorted)));
        const auto differ = [&](std::int64_t a, std::int64_t b) {
            for (std::size_t d = 0; d < Sparse; ++d)
                if (indices_(d, a) != indices_(d, b)) return true;
            return false;
        };
        xt::xtensor<std::int64_t, 1> place = sorted;
        std::int64_t places = 0;
        for (std::size_t i = 0; i < entries(); ++i) {
            if (i == 0 || differ(sorted(places - 1), sorted(i))) ++places;
            place(sorted(i)) = places - 1;
            sorted(places - 1) = sorted(i);
        }
        auto shape = detail::shape_of<N - Sparse + 1>(values_);
        shape[0] = places;
        return {shape_, gf::index_select<1>(indices_, gf::slice<0>(sorted, 0, places)),
                gf::index_add<0>(detail::wrap_tree(detail::make_fill(T{}, shape)), place, values_)};
    }

    [[nodiscard]] xt::xtensor<T, N, xt::layout_type::row_major> to_dense() const {
        auto dense = std::apply([](auto... extent) { return gf::eval(gf::zeros<T>(extent...)); }, shape_);
        add_to(dense, 1);
        return dense;
    }

    /// Touches only the listed entries.
    /// @throws shape_error if the shapes differ.
    template <operand X>
    friend X operator+=(X&& dense, const sparse_tensor& sparse) {
        sparse.add_to(dense, 1);
        return std::forward<X>(dense);
    }
    template <operand X>
    friend X operator-=(X&& dense, const sparse_tensor& sparse) {
        sparse.add_to(dense, -1);
        return std::forward<X>(dense);
    }

    template <scalar Factor>
    friend sparse_tensor operator*(sparse_tensor sparse, Factor factor) {
        gf::assign(sparse.values_, gf::lazy(sparse.values_) * factor);
        return sparse;
    }
    template <scalar Factor>
    friend sparse_tensor operator*(Factor factor, sparse_tensor sparse) {
        return std::move(sparse) * factor;
    }
    template <scalar Divisor>
    friend sparse_tensor operator/(sparse_tensor sparse, Divisor divisor) {
        gf::assign(sparse.values_, gf::lazy(sparse.values_) / divisor);
        return sparse;
    }

private:
    template <class X>
    void add_to(X& dense, T sign) const {
        static_assert(detail::rank_of<X> == std::ptrdiff_t{N},
                      "gatherfuse: the destination has another rank than the sparse tensor; change it");
        if (const auto shape = detail::to_sizes(detail::root_of(dense).shape); shape != shape_)
            detail::fail("sparse update", "the destination has shape ", shape, ", and the sparse tensor ", shape_);
        if constexpr (Sparse == 1) {
            gf::index_add_<0>(dense, gf::select<0>(indices_, 0), gf::lazy(values_) * sign);
        } else {
            [&]<std::size_t... D>(std::index_sequence<D...>) {
                gf::scatter_nd_(dense, gf::at(gf::select<0>(indices_, D)...), gf::lazy(values_) * sign, reduce::sum);
            }(std::make_index_sequence<Sparse>{});
        }
    }

    std::array<std::size_t, N> shape_;
    indices_type indices_;
    values_type values_;
};

namespace detail {

template <class E>
concept sparse_operand = requires { requires std::remove_cvref_t<E>::is_sparse; };

}  // namespace detail

// Any other arithmetic is taken only so that the error says what to write.
#define GATHERFUSE_REFUSE_SPARSE(symbol, unless)                                           \
    template <class L, class R>                                                            \
        requires(detail::sparse_operand<L> || detail::sparse_operand<R>) && (!(unless)) && \
                (!detail::operator_arguments<L, R>)                                        \
    auto operator symbol(L&& /*left*/, R&& /*right*/) {                                    \
        detail::refuse_rankless<std::conditional_t<detail::sparse_operand<L>, L, R>>();    \
        return detail::wrap_tree(detail::rejected());                                      \
    }
GATHERFUSE_REFUSE_SPARSE(+, false)
GATHERFUSE_REFUSE_SPARSE(-, false)
GATHERFUSE_REFUSE_SPARSE(*, scalar<L> || scalar<R>)
GATHERFUSE_REFUSE_SPARSE(/, scalar<R>)
#undef GATHERFUSE_REFUSE_SPARSE

}  // namespace gf::inline GATHERFUSE_BUILD
