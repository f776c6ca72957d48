#pragma once

// A form: one operation with a drawn element type, row width, layout, index order and size.

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <functional>
#include <gatherfuse/gatherfuse.hpp>
#include <gatherfuse/interop/pointer.hpp>
#include <random>
#include <stdexcept>
#include <vector>

namespace bench {

using std::int64_t;

enum class layout : std::uint8_t { rows, columns, padded, stepped };
enum class spread : std::uint8_t { uniform, sorted, power_law };

struct form {
    int64_t width;
    /// The rows of a table, and the entries of an index into it.
    int64_t rows;
    int64_t entries;
    layout strides;
    spread order;
};

/// A matrix with any of the layouts. Its values are small whole numbers, so that sums are exact in any order.
template <class T>
struct matrix {
    matrix(int64_t row_count, int64_t column_count, layout strides)
        : rows(row_count),
          columns(column_count),
          column_step(strides == layout::columns   ? rows
                      : strides == layout::stepped ? 2
                                                   : 1),
          row_step(strides == layout::columns ? 1 : columns * column_step + (strides == layout::padded ? 1 : 0)),
          storage(static_cast<std::size_t>(strides == layout::columns ? rows * columns : rows * row_step)) {
        std::minstd_rand bits(1);
        for (T& value : storage) value = static_cast<T>(bits() % 3);
    }

    [[nodiscard]] auto view() { return gf::view(storage.data(), {rows, columns}, {row_step, column_step}); }

    /// What a plain loop reads, by value so that it stays in registers.
    struct elements {
        T* data;
        int64_t row_step;
        int64_t column_step;
        T& operator()(int64_t row, int64_t column) const { return data[row * row_step + column * column_step]; }
    };
    [[nodiscard]] elements raw() { return {storage.data(), row_step, column_step}; }

    int64_t rows;
    int64_t columns;
    int64_t column_step;
    int64_t row_step;
    std::vector<T> storage;
};

template <class Index>
xt::xtensor<Index, 1> draw_index(const form& shape, spread order, unsigned seed) {
    std::mt19937_64 bits(seed);
    auto index = xt::xtensor<Index, 1>::from_shape({static_cast<std::size_t>(shape.entries)});
    for (Index& key : index) {
        const double share = static_cast<double>(bits() >> 11U) * 0x1p-53;
        const auto rows = static_cast<double>(shape.rows);
        key = static_cast<Index>(order == spread::power_law ? std::pow(rows, share) - 1 : rows * share);
    }
    if (order == spread::sorted) std::sort(index.begin(), index.end());
    return index;
}

using runner = std::function<void()>;

/// `body(row, column)` for every element, in each of the two loop orders.
template <class Body>
std::vector<runner> both_orders(int64_t rows, int64_t columns, Body body, const runner& before = [] {}) {
    const auto by_rows = [=] {
        before();
        const Body own = body;
        for (int64_t r = 0, height = rows, width = columns; r < height; ++r)
            for (int64_t c = 0; c < width; ++c) own(r, c);
    };
    const auto by_columns = [=] {
        before();
        const Body own = body;
        for (int64_t c = 0, height = rows, width = columns; c < width; ++c)
            for (int64_t r = 0; r < height; ++r) own(r, c);
    };
    return {by_rows, by_columns};
}

/// The time of `ours` over that of the fastest plain loop. All must leave the same values in `out`.
template <class T>
double race(std::vector<T>& out, const runner& ours, std::vector<runner> loops) {
    using clock = std::chrono::steady_clock;
    const std::vector<T> before = out;
    ours();
    const std::vector<T> result = out;
    loops.push_back(ours);
    std::vector<double> best(loops.size(), HUGE_VAL);
    for (int round = 0; round < 5; ++round) {
        const double fastest = *std::min_element(best.begin(), best.end() - 1);
        for (std::size_t k = 0; k < loops.size(); ++k) {
            if (k + 1 < loops.size() && best[k] > 3 * fastest) continue;
            out = before;
            const auto start = clock::now();
            do {
                const auto from = clock::now();
                loops[k]();
                best[k] = std::min(best[k], std::chrono::duration<double>(clock::now() - from).count());
            } while (round > 0 && clock::now() - start < std::chrono::milliseconds(2));
            if (round == 0 && out != result) throw std::runtime_error("the results differ");
        }
    }
    return best.back() / *std::min_element(best.begin(), best.end() - 1);
}

}  // namespace bench
