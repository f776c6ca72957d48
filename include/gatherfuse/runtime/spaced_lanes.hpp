#pragma once

#include "gatherfuse/kernel/fold_spaced.hpp"
#include "gatherfuse/runtime/nest.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// How many results a batch of that `width` can take in the loop of a `fold`. It is 0 if they are too few, or if no
/// leaf has gaps between them.
[[gnu::noinline, GATHERFUSE_COLD]] inline int64_t spaced_lanes(const nest& shape, const spaced_fold& fold,
                                                               int64_t width) {
    const size_t inner = shape.inner();
    const int64_t row = shape.loops[inner];
    if (fold.loop == nullptr || (shape.traits & has::strips_only) != 0 || row < 2) return 0;
    int64_t widest = 0;
    for (const leaf_entry& leaf : shape.leaves) {
        if (leaf.strides == nullptr || leaf.strides[inner] < 0) return 0;
        widest = std::max(widest, leaf.strides[inner]);
    }
    if (widest < 2) return 0;
    const int64_t lanes = std::min(row, 1 + (2 * width - 1) / widest);
    const auto close_gaps = [&](const kernel_copy& copy) {
        for (const leaf_entry& leaf : shape.leaves)
            copy.own(leaf.strides)[inner] = std::min<int64_t>(leaf.strides[inner], 1);
    };
    return lanes >= std::min(row, width / 2) && would_fit(shape, fold.fits, close_gaps) ? lanes : 0;
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
