#pragma once

#include "gatherfuse/core/tuning.hpp"
#include "gatherfuse/runtime/executor.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// A row-major tensor as `count` lines along one dimension.
struct lines {
    int64_t count = 1;
    int64_t length = 1;
    int64_t stride = 1;

    template <size_t N>
    lines(const extents<N>& shape, size_t dim) : length(shape[dim]), stride(row_major_strides(shape)[dim]) {
        count = length == 0 ? 0 : size_of(splice<1>(shape, dim, extents<0>{}));
    }

    /// Where a line starts, in a tensor whose lines have `extent` elements.
    [[nodiscard]] int64_t start(int64_t line, int64_t extent) const {
        return line / stride * stride * extent + line % stride;
    }

    /// Calls `visit` with intervals of lines, on several threads: at least `fewest` lines to a task, where there are so
    /// many.
    void in_parallel(function_ref<void(interval)> visit, int64_t fewest = 1) const {
        in_shares(count, std::min(tasks_for(count * length), ceil_div(count, std::max<int64_t>(fewest, 1))), visit);
    }
};

}  // namespace gf::inline GATHERFUSE_BUILD::detail
