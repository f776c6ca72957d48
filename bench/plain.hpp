#pragma once

// The loops that a user would write: fused, on one thread, with no checks. Sizes are run-time values for them as
// for every other contender.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>
#include <vector>

namespace bench::plain {

using std::int64_t;

template <class T, class I>
[[gnu::noinline]] void gather_last(T* y, const T* x, const I* index, int64_t rows, int64_t columns, int64_t size) {
    for (int64_t i = 0; i < rows; ++i)
        for (int64_t j = 0; j < columns; ++j) y[i * columns + j] = x[i * size + index[i * columns + j]];
}

template <class T, class I>
[[gnu::noinline]] void gather_first(T* y, const T* x, const I* index, int64_t rows, int64_t columns) {
    for (int64_t i = 0; i < rows; ++i)
        for (int64_t j = 0; j < columns; ++j) y[i * columns + j] = x[index[i * columns + j] * columns + j];
}

template <class T, class I>
[[gnu::noinline]] void select_rows(T* y, const T* x, const I* index, int64_t count, int64_t width) {
    for (int64_t e = 0; e < count; ++e)
        for (int64_t j = 0; j < width; ++j) y[e * width + j] = x[index[e] * width + j];
}

template <class T, class I>
[[gnu::noinline]] void scatter_last(T* y, const I* index, const T* source, int64_t rows, int64_t columns) {
    for (int64_t i = 0; i < rows; ++i)
        for (int64_t j = 0; j < columns; ++j) y[i * columns + index[i * columns + j]] = source[i * columns + j];
}

template <class T, class I>
[[gnu::noinline]] void add_elements(T* y, const I* index, const T* source, int64_t count) {
    for (int64_t e = 0; e < count; ++e) y[index[e]] += source[e];
}

template <class T, class I>
[[gnu::noinline]] void add_rows(T* y, const I* index, const T* source, int64_t count, int64_t width) {
    for (int64_t e = 0; e < count; ++e)
        for (int64_t j = 0; j < width; ++j) y[index[e] * width + j] += source[e * width + j];
}

template <class T, class I>
[[gnu::noinline]] void max_rows(T* y, const I* index, const T* source, int64_t count, int64_t width) {
    for (int64_t e = 0; e < count; ++e)
        for (int64_t j = 0; j < width; ++j)
            y[index[e] * width + j] = std::max(y[index[e] * width + j], source[e * width + j]);
}

template <class T, class I>
[[gnu::noinline]] void gnn(T* y, const T* x, const I* from, const I* to, const T* weights, int64_t count,
                           int64_t width) {
    for (int64_t e = 0; e < count; ++e) {
        const T weight = weights[e];
        for (int64_t j = 0; j < width; ++j) y[to[e] * width + j] += x[from[e] * width + j] * weight;
    }
}

template <class T, class I>
[[gnu::noinline]] void bag(T* y, const T* table, const I* ids, int64_t bags, int64_t length, int64_t width) {
    for (int64_t b = 0; b < bags; ++b) {
        // A tile of fixed width stays in registers. Sums in memory take several times as long on some processors.
        constexpr int64_t tile = 64;
        const auto add_rows = [&](T* sums, int64_t first, auto count) {
            for (int64_t k = 0; k < length; ++k) {
                const T* const row = table + ids[b * length + k] * width + first;
                asm volatile("");  // GCC would otherwise jam two rows into one scalar loop
                for (int64_t j = 0; j < int64_t{count}; ++j) sums[j] += row[j];
            }
        };
        int64_t first = 0;
        for (; first + tile <= width; first += tile) {
            std::array<T, tile> sums{};
            add_rows(sums.data(), first, std::integral_constant<int64_t, tile>{});
            std::copy_n(sums.data(), tile, y + b * width + first);
        }
        std::fill_n(y + b * width + first, width - first, T{});
        if (first < width) add_rows(y + b * width + first, first, width - first);
    }
}

template <class T, class I>
[[gnu::noinline]] void edge_dot(T* y, const T* x, const I* a, const I* b, int64_t count, int64_t width) {
    for (int64_t e = 0; e < count; ++e) {
        T sum = 0;
        const T* const left = x + a[e] * width;
        const T* const right = x + b[e] * width;
        if (width < 8) {
            for (int64_t j = 0; j < width; ++j) sum += left[j] * right[j];
        } else {
#pragma omp simd reduction(+ : sum)
            for (int64_t j = 0; j < width; ++j) sum += left[j] * right[j];
        }
        y[e] = sum;
    }
}

template <class T, class I>
[[gnu::noinline]] T nll(const T* p, const I* labels, int64_t rows, int64_t classes) {
    double sum = 0;
    for (int64_t i = 0; i < rows; ++i) sum += std::log(p[i * classes + labels[i]]);
    return static_cast<T>(-sum / static_cast<double>(rows));
}

template <class T, class I>
[[gnu::noinline]] void lerp(T* y, const T* table, const I* index, const T* f, int64_t count) {
    for (int64_t e = 0; e < count; ++e) y[e] = table[index[e]] * (1 - f[e]) + table[index[e] + 1] * f[e];
}

template <class T, class I>
[[gnu::noinline]] void edge_softmax(T* y, const T* scores, const I* index, int64_t count, int64_t width,
                                    int64_t groups) {
    std::vector<T> tops(static_cast<std::size_t>(groups * width), -std::numeric_limits<T>::infinity());
    std::vector<T> totals(tops.size());
    T* top = tops.data();
    T* total = totals.data();
    max_rows(top, index, scores, count, width);
    for (int64_t e = 0; e < count; ++e)
        for (int64_t j = 0; j < width; ++j)
            total[index[e] * width + j] += y[e * width + j] =
                std::exp(scores[e * width + j] - top[index[e] * width + j]);
    for (int64_t e = 0; e < count; ++e)
        for (int64_t j = 0; j < width; ++j) y[e * width + j] /= total[index[e] * width + j];
}

}  // namespace bench::plain
