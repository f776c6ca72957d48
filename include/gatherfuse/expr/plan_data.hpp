#pragma once

#include <array>
#include <complex>
#include <cstdint>

#include "gatherfuse/core/xtensor.hpp"

namespace gf::shared_detail {

/// The value that a plan yields for a dropped index. It is kept before the element type that will need it is known.
struct any_filler {
    std::complex<long double> number;
    /// An integer is kept as one too, in the member that its sign picks.
    bool is_integer = false;
    std::int64_t negative = 0;
    std::uint64_t positive = 0;
};

/// What an `index_plan` holds. It never changes once built.
template <std::size_t N>
struct plan_data {
    /// The index with its policy applied: in [0, size), or `dropped`.
    xt::xtensor<std::int64_t, N, xt::layout_type::row_major> keys;
    xt::xtensor<std::int64_t, 1> offsets;
    xt::xtensor<std::int64_t, 1> counts;
    xt::xtensor<std::int64_t, 1> order;
    std::array<std::int64_t, N> shape{};
    std::int64_t size = 0;
    bool sorted = false;
    any_filler filler;
};

}  // namespace gf::shared_detail
