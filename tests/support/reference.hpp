#pragma once

// A naive implementation to compare with: doubles, run-time ranks, one node and one element at a time.

#include <algorithm>
#include <cstdint>
#include <functional>
#include <optional>
#include <ostream>
#include <random>
#include <vector>

#include "catch.hpp"

namespace ref {

using position = std::vector<int64_t>;

struct array {
    position shape;
    std::vector<double> data;

    array() = default;
    explicit array(position extents, double value = 0);

    /// Any xtensor in memory, or a gatherfuse expression, which is evaluated.
    template <gf::operand E>
    array(const E& e) : shape(e.shape().begin(), e.shape().end()) {  // NOLINT(google-explicit-constructor)
        if constexpr (gf::detail::own_expression<E>)
            *this = gf::eval(e);
        else if constexpr (E::contiguous_layout && E::static_layout == xt::layout_type::row_major)
            data.assign(e.data(), e.data() + e.size());
        else
            data.assign(e.template begin<xt::layout_type::row_major>(), e.template end<xt::layout_type::row_major>());
    }

    double& operator[](const position& at);
    /// Broadcasts.
    double operator[](const position& at) const;

    template <class T, size_t N>
    [[nodiscard]] tensor<T, N> as() const {
        std::array<size_t, N> sizes{};
        std::copy(shape.begin(), shape.end(), sizes.begin());
        auto result = tensor<T, N>::from_shape(sizes);
        std::transform(data.begin(), data.end(), result.data(), [](double value) { return static_cast<T>(value); });
        return result;
    }
};

/// Equal shapes, and values within `tolerance * (1 + |b|)`; NaN matches NaN.
bool near(const array& a, const array& b, double tolerance);
inline bool operator==(const array& a, const array& b) { return near(a, b, 1e-12); }
std::ostream& operator<<(std::ostream& out, const array& values);

void for_each_position(const position& shape, const std::function<void(const position&)>& visit);

enum class reduction : std::uint8_t { none, sum, prod, mean, amax, amin, argmax, argmin, logsumexp };

/// Gives the position that an index means, or nothing if it is dropped; throws std::out_of_range if it is bad.
using policy = std::function<std::optional<int64_t>(int64_t index, int64_t size)>;
std::optional<int64_t> checked(int64_t index, int64_t size);
inline std::optional<int64_t> skipping(int64_t index, int64_t size) {
    return index < 0 || index >= size ? std::nullopt : std::optional(index);
}

array gather(const array& input, size_t dim, const array& index, const policy& bounds = checked, double filler = 0);
array index_select(const array& input, size_t dim, const array& index, const policy& bounds = checked,
                   double filler = 0);
array scatter(const array& self, size_t dim, const array& index, const array& src, reduction how = reduction::none,
              bool exclude_self = false, const policy& bounds = checked);
array index_put(const array& self, size_t dim, const array& index, const array& src, reduction how = reduction::none,
                bool exclude_self = false, const policy& bounds = checked);
array reduce(const array& input, size_t dim, reduction how);
array map(const array& a, const array& b, const std::function<double(double, double)>& function);
array map(const array& a, const std::function<double(double)>& function);
array reshape(array input, position shape);
array unsqueeze(array input, size_t dim);

/// Seeded inputs. Values are small whole numbers, so that sums are exact in any order.
class generator {
public:
    explicit generator(unsigned seed) : bits_(seed) {}

    int64_t between(int64_t low, int64_t high) {
        return low + static_cast<int64_t>(bits_() % static_cast<std::uint64_t>(high - low + 1));
    }
    /// Mostly small; sometimes 0, and for low ranks sometimes past a SIMD width.
    position shape(size_t rank);
    array values(const position& shape, int64_t low = -3, int64_t high = 3);
    array indices(const position& shape, int64_t size) { return values(shape, 0, std::max<int64_t>(size - 1, 0)); }
    array reals(const position& shape, double low = 0.5, double high = 1.5);
    /// Strides in a random order of dimensions, with gaps and reversals, and the offset of the first element.
    std::pair<position, int64_t> layout(const position& shape, size_t& storage);

private:
    std::mt19937_64 bits_;
};

/// `values` in storage with a random layout.
template <class T, size_t N>
struct laid_out {
    std::vector<T> storage;
    std::array<int64_t, N> shape{};
    std::array<int64_t, N> strides{};
    int64_t origin = 0;

    laid_out(const array& values, generator& random) {
        size_t size = 0;
        const auto [steps, first] = random.layout(values.shape, size);
        storage.assign(size, T{77});
        origin = first;
        std::copy(steps.begin(), steps.end(), strides.begin());
        std::copy(values.shape.begin(), values.shape.end(), shape.begin());
        for_each_position(values.shape, [&](const position& at) { element(at) = static_cast<T>(values[at]); });
    }

    auto view() { return gf::view(storage.data() + origin, shape, strides); }
    T& element(const position& at) {
        return storage[static_cast<size_t>(std::inner_product(at.begin(), at.end(), strides.begin(), origin))];
    }

    array read() {
        array result(position(shape.begin(), shape.end()));
        for_each_position(result.shape, [&](const position& at) { result[at] = static_cast<double>(element(at)); });
        return result;
    }
};

}  // namespace ref

/// Compares shapes and values, and prints both if they differ.
#define CHECK_SAME(actual, ...) CHECK(ref::array(actual) == ref::array(__VA_ARGS__))
