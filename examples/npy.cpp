// gather and scatter on NumPy's files. Shapes follow PyTorch's rule, not numpy.take_along_axis's: the index may be
// smaller than the input in the other dimensions, and nothing broadcasts.

#include <gatherfuse/interop/pointer.hpp>

#include "support/npy_file.hpp"

using namespace example;

namespace {

/// The array at rank `N`, with trailing extents of 1 added.
template <class T, std::size_t N>
auto view_of(npy_array& array) {
    std::array<int64_t, N> shape{};
    std::array<int64_t, N> strides{};
    for (std::size_t d = 0; d < N; ++d) shape[d] = d < array.shape.size() ? array.shape[d] : 1;
    int64_t stride = 1;
    for (std::size_t i = 0; i < N; ++i) {
        const std::size_t d = array.fortran_order ? i : N - 1 - i;
        strides[d] = std::exchange(stride, stride * shape[d]);
    }
    return gf::view(reinterpret_cast<T*>(array.bytes.data()), shape, strides);
}

/// The index as `int64`. If it `wraps`, a negative one counts from the end of a dimension of that `size`.
npy_array as_int64(const npy_array& index, bool wraps, int64_t size) {
    if (index.type[1] != 'i' && index.type[1] != 'u')
        throw std::invalid_argument("the index has type " + index.type + ", not an integer type");
    const std::size_t width = index.element_size();
    npy_array wide{"<i8", index.shape, index.fortran_order, std::vector<char>(index.bytes.size() / width * 8)};
    for (std::size_t i = 0; i < index.bytes.size() / width; ++i) {
        const char* const bytes = &index.bytes[i * width];
        int64_t value = index.type[1] == 'i' && static_cast<signed char>(bytes[width - 1]) < 0 ? -1 : 0;
        std::memcpy(&value, bytes, width);
        if (value < 0 && index.type[1] == 'u')
            throw std::invalid_argument("index " + std::to_string(static_cast<std::uint64_t>(value)) +
                                        " is more than 2^63 - 1");
        if (wraps && value < 0 && value >= -size) value += size;
        std::memcpy(&wide.bytes[i * 8], &value, 8);
    }
    return wide;
}

/// `arrays` is input and index, or self, index and src. Elements are only moved, so `T` need only have their size.
template <class T, std::size_t N>
npy_array move_elements(int64_t dim, std::vector<npy_array>& arrays) {
    if (arrays.size() == 3)
        return gf::scatter_(view_of<T, N>(arrays[0]), dim, view_of<int64_t, N>(arrays[1]), view_of<T, N>(arrays[2])),
               std::move(arrays[0]);
    npy_array out{arrays[0].type, arrays[1].shape, false, std::vector<char>(arrays[1].bytes.size() / 8 * sizeof(T))};
    gf::assign(view_of<T, N>(out), gf::gather(view_of<T, N>(arrays[0]), dim, view_of<int64_t, N>(arrays[1])));
    return out;
}

template <class T>
npy_array at_rank(int64_t rank, int64_t dim, std::vector<npy_array>& arrays) {
    if (rank == 1) return move_elements<T, 1>(dim, arrays);
    if (rank == 2) return move_elements<T, 2>(dim, arrays);
    return rank == 3 ? move_elements<T, 3>(dim, arrays) : move_elements<T, 8>(dim, arrays);
}

npy_array compute(int64_t dim, std::vector<npy_array> arrays, bool wraps = false) {
    const auto rank_of = [](const npy_array& array) { return std::max<int64_t>(std::ssize(array.shape), 1); };
    const int64_t rank = rank_of(arrays[0]);
    for (const npy_array& array : arrays)
        if (rank_of(array) != rank)
            throw std::invalid_argument("the arrays must have one rank, not " + std::to_string(rank) + " and " +
                                        std::to_string(rank_of(array)));
    if (dim < -rank || dim >= rank)
        throw std::invalid_argument("dimension " + std::to_string(dim) + " is out of range for rank " +
                                    std::to_string(rank));
    if (arrays.size() == 3 && arrays[2].type != arrays[0].type)
        throw std::invalid_argument("src has type " + arrays[2].type + ", and self " + arrays[0].type);
    dim = (dim + rank) % rank;
    arrays[1] =
        as_int64(arrays[1], wraps, arrays[0].shape.empty() ? 1 : arrays[0].shape[static_cast<std::size_t>(dim)]);
    const std::array by_size{at_rank<std::int8_t>, at_rank<std::int16_t>, at_rank<std::int32_t>, at_rank<int64_t>};
    return by_size[static_cast<std::size_t>(std::countr_zero(arrays[0].element_size()))](rank, dim, arrays);
}

void demonstrate() {
    const auto packed = [](const integers<2>& values) {
        const auto* start = reinterpret_cast<const char*>(values.data());
        std::cout << values << "\n\n";
        return npy_array{"<i8", {2, std::ssize(values) / 2}, false, {start, start + values.size() * 8}};
    };
    std::cout << "With no files: an input, an index, and their gather along dimension 1.\n";
    npy_array out = compute(1, {packed({{10, 20, 30}, {40, 50, 60}}), packed({{2, 0}, {1, 1}})});
    std::cout << view_of<int64_t, 2>(out) << '\n';
}

}  // namespace

int main(int count, char** arguments) {
    return run("npy", count, arguments, [](std::vector<std::string> words) {
        const bool wraps = std::erase(words, "--wrap") > 0;
        if (words.empty()) return demonstrate();
        const auto dim = whole_number(words.size() > 1 ? words[1] : "");
        if (!dim || !((words[0] == "gather" && words.size() == 5) || (words[0] == "scatter" && words.size() == 6)))
            throw std::invalid_argument(
                "usage: npy gather DIM INPUT INDEX OUT, or npy scatter DIM SELF INDEX SRC OUT; --wrap takes negative "
                "indices. Shapes follow PyTorch's gather, not take_along_axis: nothing broadcasts");
        std::vector<npy_array> arrays;
        for (std::size_t i = 2; i + 1 < words.size(); ++i) arrays.push_back(read_npy(words[i]));
        write_npy(words.back(), compute(*dim, std::move(arrays), wraps));
    });
}
