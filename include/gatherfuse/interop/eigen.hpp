#pragma once

#include <Eigen/Core>

#include "gatherfuse/interop/pointer.hpp"

namespace gf {

/// An Eigen matrix, array, map, block or other expression whose elements are in memory.
template <class Dense>
concept eigen_storage = requires(Dense& dense) {
    requires(std::remove_cvref_t<Dense>::Flags & Eigen::DirectAccessBit) != 0;
    dense.innerStride();
};

/// Rank 1 for what Eigen knows to be a vector at compile time, else rank 2.
template <eigen_storage Dense>
[[nodiscard]] auto view(Dense&& dense) {
    using plain = std::remove_cvref_t<Dense>;
    static_assert(std::is_lvalue_reference_v<Dense> || !std::derived_from<plain, Eigen::PlainObjectBase<plain>>,
                  "gatherfuse: a view would outlive this temporary matrix; give the matrix a name");
    if constexpr (plain::IsVectorAtCompileTime)
        return detail::make_view(dense.data(), detail::extents<1>{dense.size()},
                                 detail::extents<1>{dense.innerStride()});
    else
        return detail::make_view<!plain::IsRowMajor>(dense.data(), detail::extents<2>{dense.rows(), dense.cols()},
                                                     detail::extents<2>{dense.rowStride(), dense.colStride()});
}

}  // namespace gf
