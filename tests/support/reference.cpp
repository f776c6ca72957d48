#include "reference.hpp"

#include <cmath>
#include <numeric>
#include <stdexcept>

namespace ref {
namespace {

size_t offset_in(const position& shape, const position& at) {
    int64_t offset = 0;
    for (size_t d = 0; d < shape.size(); ++d)
        offset = offset * shape[d] + (shape[d] == 1 ? 0 : at[at.size() - shape.size() + d]);
    return static_cast<size_t>(offset);
}

position replaced(position at, size_t dim, size_t count, const position& with) {
    const auto start = at.begin() + static_cast<std::ptrdiff_t>(dim);
    at.insert(at.erase(start, start + static_cast<std::ptrdiff_t>(count)), with.begin(), with.end());
    return at;
}

double total(const std::vector<double>& terms, reduction how) {
    const auto best = [&](double sign) {
        size_t found = 0;
        for (size_t i = 0; i < terms.size() && !std::isnan(terms[found]); ++i)
            if (std::isnan(terms[i]) || sign * terms[i] > sign * terms[found]) found = i;
        return found;
    };
    const double sum = std::accumulate(terms.begin(), terms.end(), 0.0);
    switch (how) {
        case reduction::none:
            return terms.back();
        case reduction::sum:
            return sum;
        case reduction::prod:
            return std::accumulate(terms.begin(), terms.end(), 1.0, std::multiplies<>());
        case reduction::mean:
            return sum / static_cast<double>(terms.size());
        case reduction::amax:
            return terms[best(1)];
        case reduction::amin:
            return terms[best(-1)];
        case reduction::argmax:
            return static_cast<double>(best(1));
        case reduction::argmin:
            return static_cast<double>(best(-1));
        default:
            return std::log(
                std::accumulate(terms.begin(), terms.end(), 0.0, [](double a, double b) { return a + std::exp(b); }));
    }
}

/// Calls `visit(picked position, position in the tensor or nothing)`, in row-major order.
position walk(const position& tensor, size_t dim, const array& index, bool slices, const policy& bounds,
              const std::function<void(const position&, const std::optional<position>&)>& visit) {
    for (const double entry : index.data) bounds(static_cast<int64_t>(entry), tensor[dim]);
    position picked = slices ? replaced(tensor, dim, 1, index.shape) : index.shape;
    const size_t count = slices ? index.shape.size() : 1;
    for_each_position(picked, [&](const position& at) {
        const position in_index =
            slices ? position(at.begin(), at.begin() + static_cast<std::ptrdiff_t>(dim + count)) : at;
        const auto key = bounds(static_cast<int64_t>(index[in_index]), tensor[dim]);
        visit(at, key ? std::optional(replaced(at, dim, count, {*key})) : std::nullopt);
    });
    return picked;
}

array pick(const array& input, size_t dim, const array& index, bool slices, const policy& bounds, double filler) {
    array result;
    result.shape =
        walk(input.shape, dim, index, slices, bounds, [&](const position& /*at*/, const std::optional<position>& from) {
            result.data.push_back(from ? input[*from] : filler);
        });
    return result;
}

array put(array self, size_t dim, const array& index, const array& src, bool slices, reduction how, bool exclude_self,
          const policy& bounds) {
    std::vector<std::vector<double>> terms(self.data.size());
    walk(self.shape, dim, index, slices, bounds, [&](const position& at, const std::optional<position>& to) {
        if (to) terms[offset_in(self.shape, *to)].push_back(src[at]);
    });
    for (size_t i = 0; i < terms.size(); ++i) {
        if (terms[i].empty()) continue;
        if (!exclude_self) terms[i].insert(terms[i].begin(), self.data[i]);
        self.data[i] = total(terms[i], how);
    }
    return self;
}

}  // namespace

array::array(position extents, double value)
    : shape(std::move(extents)),
      data(static_cast<size_t>(std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>())), value) {}

double& array::operator[](const position& at) { return data.at(offset_in(shape, at)); }
double array::operator[](const position& at) const { return data.at(offset_in(shape, at)); }

bool near(const array& a, const array& b, double tolerance) {
    return a.shape == b.shape && std::ranges::equal(a.data, b.data, [&](double x, double y) {
               return x == y || (std::isnan(x) && std::isnan(y)) ||
                      (std::isfinite(y) && std::abs(x - y) <= tolerance * (1 + std::abs(y)));
           });
}

std::ostream& operator<<(std::ostream& out, const array& values) {
    out << "shape";
    for (const int64_t extent : values.shape) out << ' ' << extent;
    out << ':';
    for (size_t i = 0; i < std::min<size_t>(values.data.size(), 40); ++i) out << ' ' << values.data[i];
    return out;
}

void for_each_position(const position& shape, const std::function<void(const position&)>& visit) {
    if (std::ranges::count(shape, 0) > 0) return;
    position at(shape.size());
    for (size_t d = 1; d > 0;) {
        visit(at);
        for (d = shape.size(); d > 0 && ++at[d - 1] == shape[d - 1]; --d) at[d - 1] = 0;
    }
}

std::optional<int64_t> checked(int64_t index, int64_t size) {
    if (index < 0 || index >= size) throw std::out_of_range("reference");
    return index;
}

array gather(const array& input, size_t dim, const array& index, const policy& bounds, double filler) {
    return pick(input, dim, index, false, bounds, filler);
}

array index_select(const array& input, size_t dim, const array& index, const policy& bounds, double filler) {
    return pick(input, dim, index, true, bounds, filler);
}

array scatter(const array& self, size_t dim, const array& index, const array& src, reduction how, bool exclude_self,
              const policy& bounds) {
    return put(self, dim, index, src, false, how, exclude_self, bounds);
}

array index_put(const array& self, size_t dim, const array& index, const array& src, reduction how, bool exclude_self,
                const policy& bounds) {
    return put(self, dim, index, src, true, how, exclude_self, bounds);
}

array reduce(const array& input, size_t dim, reduction how) {
    array result(replaced(input.shape, dim, 1, {}));
    for_each_position(result.shape, [&](const position& at) {
        std::vector<double> terms;
        position from = replaced(at, dim, 0, {0});
        for (; from[dim] < input.shape[dim]; ++from[dim]) terms.push_back(input[from]);
        result[at] = total(terms, how);
    });
    return result;
}

array map(const array& a, const array& b, const std::function<double(double, double)>& function) {
    const bool a_longer = a.shape.size() >= b.shape.size();
    position shape = a_longer ? a.shape : b.shape;
    const position& other = a_longer ? b.shape : a.shape;
    for (size_t d = 0; d < other.size(); ++d)
        if (other[d] != 1) shape[shape.size() - other.size() + d] = other[d];
    array result(shape);
    for_each_position(shape, [&](const position& at) { result[at] = function(a[at], b[at]); });
    return result;
}

array map(const array& a, const std::function<double(double)>& function) {
    array result = a;
    std::ranges::transform(a.data, result.data.begin(), function);
    return result;
}

array reshape(array input, position shape) {
    input.shape = std::move(shape);
    return input;
}

array unsqueeze(array input, size_t dim) {
    input.shape = replaced(input.shape, dim, 0, {1});
    return input;
}

position generator::shape(size_t rank) {
    position extents(rank);
    for (int64_t& extent : extents) extent = between(0, 24) == 0 ? 0 : between(1, rank > 4 ? 2 : 4);
    if (rank >= 1 && rank <= 3 && between(0, 1) == 0)
        extents[static_cast<size_t>(between(0, static_cast<int64_t>(rank) - 1))] = between(5, 70);
    return extents;
}

array generator::values(const position& shape, int64_t low, int64_t high) {
    array result(shape);
    for (double& value : result.data) value = static_cast<double>(between(low, high));
    return result;
}

array generator::reals(const position& shape, double low, double high) {
    return map(values(shape, 0, 1 << 30), [&](double bits) { return low + (high - low) * bits / (1 << 30); });
}

std::pair<position, int64_t> generator::layout(const position& shape, size_t& storage) {
    std::vector<size_t> order(shape.size());
    std::iota(order.rbegin(), order.rend(), 0);
    const bool plain = between(0, 1) == 0;
    if (!plain) std::shuffle(order.begin(), order.end(), bits_);
    position strides(shape.size());
    int64_t origin = 0;
    int64_t span = 1;
    for (const size_t d : order) {
        strides[d] = span * (plain || between(0, 3) > 0 ? 1 : 2);
        span = strides[d] * std::max<int64_t>(shape[d], 1);
        if (plain || between(0, 3) > 0) continue;
        origin += span - strides[d];
        strides[d] = -strides[d];
    }
    storage = static_cast<size_t>(span);
    return {strides, origin};
}

}  // namespace ref
