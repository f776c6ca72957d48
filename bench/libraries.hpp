#pragma once

// xtensor's and Eigen's own indexing, for the cases that they can spell.

#include <Eigen/Core>

#if __has_include(<xtensor/views/xview.hpp>)
#include <xtensor/misc/xmanipulation.hpp>
#include <xtensor/views/xindex_view.hpp>
#include <xtensor/views/xview.hpp>
#else
#include <xtensor/xindex_view.hpp>
#include <xtensor/xmanipulation.hpp>
#include <xtensor/xview.hpp>
#endif

#include "harness.hpp"

namespace bench {

template <class T>
auto as_eigen(tensor<T, 1>& vector) {
    return Eigen::Map<Eigen::Array<T, Eigen::Dynamic, 1>>(vector.data(), static_cast<Eigen::Index>(vector.size()));
}

template <class T>
auto as_eigen(tensor<T, 2>& matrix) {
    return Eigen::Map<Eigen::Array<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>>(
        matrix.data(), static_cast<Eigen::Index>(matrix.shape(0)), static_cast<Eigen::Index>(matrix.shape(1)));
}

/// An index list that Eigen does not copy.
struct eigen_indices {
    const int64_t* first;
    Eigen::Index count;

    template <std::size_t N>
    explicit eigen_indices(const tensor<int64_t, N>& index)
        : first(index.data()), count(static_cast<Eigen::Index>(index.size())) {}
    eigen_indices(const int64_t* start, Eigen::Index length) : first(start), count(length) {}

    [[nodiscard]] Eigen::Index size() const { return count; }
    Eigen::Index operator[](Eigen::Index i) const { return first[i]; }
};

}  // namespace bench
