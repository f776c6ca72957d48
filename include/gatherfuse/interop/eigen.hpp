#pragma once

#include <Eigen/Core>

#include "gatherfuse/interop/pointer.hpp"

namespace gf::inline GATHERFUSE_BUILD {

/// An Eigen matrix, array, map, block or other expression whose elements are in memory.
template <class Dense>
concept eigen_storage = requires(Dense& dense) {
    requires(std::remove_cvref_t<Dense>::Flags & Eigen::DirectAccessBit) != 0;
    dense.data();
};

namespace detail {

/// A `Ref<const T>` may have copied what it was made from, and then owns the elements.
template <class Dense>
inline constexpr bool owns_eigen_elements = std::derived_from<Dense, Eigen::PlainObjectBase<Dense>>;
template <class Plain, int Options, class Stride>
inline constexpr bool owns_eigen_elements<Eigen::Ref<const Plain, Options, Stride>> = true;

template <template <class...> class Template, class Dense>
inline constexpr bool is_instance = false;
template <template <class...> class Template, class... Arguments>
inline constexpr bool is_instance<Template, Template<Arguments...>> = true;

template <class Dense>
inline constexpr bool is_diagonal = false;
template <class Matrix, int Offset>
inline constexpr bool is_diagonal<Eigen::Diagonal<Matrix, Offset>> = true;

/// Where an element is. The strides that Eigen reports for slices and diagonals can be wrong, so views that it reads
/// through their operand are followed down to that operand.
template <class Dense>
const typename Dense::Scalar* eigen_address(const Dense& dense, Eigen::Index row, Eigen::Index column) {
    using pointer = const typename Dense::Scalar*;
    if constexpr (requires { dense.rowIndices(); }) {
        return eigen_address(dense.nestedExpression(), dense.rowIndices()[row], dense.colIndices()[column]);
    } else if constexpr (is_diagonal<Dense>) {
        return eigen_address(dense.nestedExpression(), row + std::max<Eigen::Index>(-dense.index(), 0),
                             row + std::max<Eigen::Index>(dense.index(), 0));
    } else if constexpr (is_instance<Eigen::Transpose, Dense>) {
        return eigen_address(dense.nestedExpression(), column, row);
    } else if constexpr (is_instance<Eigen::ArrayWrapper, Dense> || is_instance<Eigen::MatrixWrapper, Dense>) {
        return eigen_address(dense.nestedExpression(), row, column);
    } else if constexpr (is_instance<Eigen::CwiseUnaryView, Dense>) {
        const auto& whole = dense.nestedExpression();  // of which `dense` is the real or the imaginary part
        return reinterpret_cast<pointer>(eigen_address(whole, row, column)) +
               (dense.data() - reinterpret_cast<pointer>(whole.data()));
    } else {
        return dense.data() + row * dense.rowStride() + column * dense.colStride();
    }
}

}  // namespace detail

/// Rank 1 for what Eigen knows to be a vector at compile time, else rank 2.
template <eigen_storage Dense>
[[nodiscard]] auto view(Dense&& dense) {
    using plain = std::remove_cvref_t<Dense>;
    static_assert(std::is_lvalue_reference_v<Dense> || !detail::owns_eigen_elements<plain>,
                  "gatherfuse: a view would outlive this temporary matrix or Ref; give it a name");
    using pointer = decltype(dense.data());
    pointer first = nullptr;
    detail::extents<2> steps{1, 1};
    if (dense.size() > 0) {
        first = const_cast<pointer>(detail::eigen_address(dense, 0, 0));
        if (dense.rows() > 1) steps[0] = detail::eigen_address(dense, 1, 0) - first;
        if (dense.cols() > 1) steps[1] = detail::eigen_address(dense, 0, 1) - first;
    }
    if constexpr (plain::IsVectorAtCompileTime)
        return detail::make_view(first, detail::extents<1>{dense.size()},
                                 detail::extents<1>{steps[dense.rows() > 1 ? 0 : 1]});
    else
        return detail::make_view<!plain::IsRowMajor>(first, detail::extents<2>{dense.rows(), dense.cols()}, steps);
}

}  // namespace gf::inline GATHERFUSE_BUILD
