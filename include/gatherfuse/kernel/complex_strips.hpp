#pragma once

// Arithmetic on adjacent complex numbers, in batches of their parts: real and imaginary ones take turns in the lanes.

#include "gatherfuse/core/functions.hpp"
#include "gatherfuse/kernel/kernel.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

template <class T>
concept complex_in_batches = is_complex<T> && simd_float<real_t<T>>;

/// The standard lets an array of complex numbers be read as one of their parts.
template <class Real>
GATHERFUSE_INLINE const Real* parts_of(const std::complex<Real>* numbers) {
    return reinterpret_cast<const Real*>(numbers);
}

/// Each pair of lanes takes its lanes `First` and `Second`. Those from 2 on are `other`'s.
template <size_t First, size_t Second, class Real>
GATHERFUSE_INLINE batch<Real> from_each_pair(const batch<Real>& own, const batch<Real>& other) {
    constexpr size_t size = batch<Real>::size;
    constexpr std::array<size_t, 2> from{First % 2 + First / 2 * size, Second % 2 + Second / 2 * size};
    return [&]<size_t... L>(std::index_sequence<L...>) GATHERFUSE_INLINE_LAMBDA {
        return batch<Real>(decltype(own.data)(__builtin_shufflevector(
            vector_t<Real, size>(own.data), vector_t<Real, size>(other.data), (L - L % 2 + from[L % 2])...)));
    }(std::make_index_sequence<size>{});
}

/// Gives the same bits as `fn::multiplies`, which takes any batch that has a NaN. `out` may be an operand.
template <class Real>
GATHERFUSE_INLINE void multiply_complex(std::complex<Real>* out, int64_t count, const std::complex<Real>* first,
                                        const std::complex<Real>* second) {
    constexpr int64_t at_once = width<Real> / 2;
    for (int64_t j = 0; j < count; j += at_once) {
        if (j + at_once <= count) [[likely]] {
            const batch<Real> a = load_at(parts_of(first), 2 * j);
            const batch<Real> b = load_at(parts_of(second), 2 * j);
            const batch<Real> of_real = rounded(from_each_pair<0, 0>(a, a) * b);
            const batch<Real> of_imaginary = rounded(from_each_pair<1, 1>(a, a) * from_each_pair<1, 0>(b, b));
            const batch<Real> products = from_each_pair<0, 3>(of_real - of_imaginary, of_real + of_imaginary);
            if (!xsimd::any(xsimd::isnan(products))) [[likely]] {
                products.store_unaligned(reinterpret_cast<Real*>(out + j));
                continue;
            }
        }
        for_each_scalar({j, std::min(count, j + at_once)},
                        [&](int64_t k) GATHERFUSE_INLINE_LAMBDA { out[k] = fn::multiplies{}(first[k], second[k]); });
    }
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
