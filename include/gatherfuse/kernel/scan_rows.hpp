#pragma once

// The loop that looks for a bad index.

#include <optional>

#include "gatherfuse/core/bounds.hpp"
#include "gatherfuse/kernel/rows.hpp"
#include "gatherfuse/kernel/walk.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// Whether `count` adjacent indices are all in `range`.
template <integer Index>
[[gnu::noinline]] bool all_within(const Index* indices, int64_t count, interval range) {
    int64_t j = 0;
    if constexpr (simd_element<Index>) {
        // The sign bit of `k | (k - first) | (last - k)` is set just when k is outside [first, last].
        const batch<Index> first(saturate<Index>(range.begin));
        const batch<Index> last(saturate<Index>(range.end - 1));
        batch<Index> signs(0);
        const auto signs_at = [&](int64_t at) {
            const auto values = batch<Index>::load_unaligned(indices + at);
            return values | (values - first) | (last - values);
        };
        for (; j + 2 * width<Index> <= count; j += 2 * width<Index>) signs |= signs_at(j) | signs_at(j + width<Index>);
        if (xsimd::any(signs < batch<Index>(0))) return false;
    }
    bool all = true;
    for_each_scalar<Index, 0>({j, count}, [&](int64_t k) { all &= range.holds(saturate<int64_t>(indices[k])); });
    return all;
}

struct bad_index {
    any_extents counters;
    std::string value;
};

/// The first point of `part` whose index the policy does not accept for a dimension of this `size`.
template <size_t V, class Bounds, class Kernel>
std::optional<bad_index> scan_rows(const void* erased, const void* bounds, int64_t size, const any_box& part) {
    const Kernel kernel = *static_cast<const Kernel*>(erased);
    std::optional<bad_index> found;
    for_each_row(leading<V>(part), [&](point<V> at, interval run) {
        if (found) return;
        auto row = read<V - 1>(kernel, at, run);
        if constexpr (requires { row.data; })
            if (row.offset.step == 1 && !row.offset.picks && all_within(row.data + run.begin, run.size(), {0, size}))
                return;
        for (at[V - 1] = run.begin; at[V - 1] < run.end; ++at[V - 1]) {
            const auto value = row.template at<false>(at[V - 1]);
            if (static_cast<const Bounds*>(bounds)->accepts(value, size)) continue;
            found = {padded(at, 0), message(widen(value))};
            return;
        }
    });
    return found;
}

using scan_function = std::optional<bad_index> (*)(const void* kernel, const void* bounds, int64_t size,
                                                   const any_box& part);

}  // namespace gf::inline GATHERFUSE_BUILD::detail
