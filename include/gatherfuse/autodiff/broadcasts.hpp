#pragma once

// The adjoints of broadcasting and of slicing, for a cotangent that is a value already. They depend on its element type
// alone, and so are compiled once.

#include "gatherfuse/autodiff/tape.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// `cotangent` summed over each dimension in which `shape` has 1 and it has more.
template <class T>
[[gnu::noinline, GATHERFUSE_COLD]] value_view summed_to(const any_extents& shape, value_view cotangent, program& plan) {
    for (size_t d = 0; d != max_rank; ++d) {
        any_extents present = cotangent.tensor.shape;
        if (present[d] == shape[d]) continue;
        extents<3> around{1, present[d], 1};
        for (size_t other = 0; other != max_rank; ++other)
            if (other != d) around[other < d ? 0 : 2] *= present[other];
        const value_view seen = plan.reshaped(cotangent, padded(around, 1));
        present[d] = 1;
        cotangent = plan.add_temporary("gradient", "it is summed to its argument's shape", sizeof(T),
                                       padded(extents<2>{around[0], around[2]}, 1));
        if (around[2] == 1)
            add_fold<sum_reducer<T>>("gradient", axis<1>{}, leaf_of<T, 2>(seen), plan, cotangent.value);
        else
            add_fold<sum_reducer<T>>("gradient", axis<1>{}, leaf_of<T, 3>(seen), plan, cotangent.value);
        cotangent = plan.reshaped(cotangent, present);
    }
    return cotangent;
}

/// Zeros of this `shape`, with `cotangent` in the places that a slice read: in each dimension, from `starts` on by
/// `steps`.
[[gnu::noinline, GATHERFUSE_COLD]] inline value_view padded_to(const any_extents& shape, const any_extents& starts,
                                                               const any_extents& steps, const value_view& cotangent,
                                                               program& plan) {
    if (shape == cotangent.tensor.shape) return cotangent;
    using window = std::pair<any_extents, any_extents>;
    const auto fill = [](const void* erased, const any_tensor& out, span<const any_tensor> inputs) {
        const auto& [first, step] = *static_cast<const window*>(erased);
        std::memset(out.data, 0, static_cast<size_t>(out.size() * out.element_size));
        if (inputs[0].size() == 0) return;
        any_tensor places{out.data + offset_at(first, out.strides, max_rank) * out.element_size,
                          out.element_size,
                          inputs[0].shape,
                          {}};
        for (size_t d = 0; d != max_rank; ++d) places.strides[d] = out.strides[d] * step[d];
        copy_now(inputs[0], places);
    };
    const value_view result =
        plan.add_temporary("gradient", "it is padded to its argument's shape", cotangent.tensor.element_size, shape);
    add_whole(fill, &plan.make<window>(starts, steps), {&cotangent, 1}, plan, result.value);
    return result;
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
