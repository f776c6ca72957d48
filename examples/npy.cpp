// gather and scatter on NumPy's files, to compare with numpy.take_along_axis and numpy.put_along_axis.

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

npy_array as_int64(npy_array index) {
    if (index.type == "<i8") return index;
    if (index.type != "<i4") throw std::invalid_argument("the index has type " + index.type + ", not int32 or int64");
    npy_array wide{"<i8", index.shape, index.fortran_order, std::vector<char>(2 * index.bytes.size())};
    std::copy_n(reinterpret_cast<const std::int32_t*>(index.bytes.data()), index.bytes.size() / 4,
                reinterpret_cast<int64_t*>(wide.bytes.data()));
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

npy_array compute(int64_t dim, std::vector<npy_array> arrays) {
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
    arrays[1] = as_int64(std::move(arrays[1]));
    dim = (dim + rank) % rank;
    return arrays[0].element_size() == 4 ? at_rank<std::int32_t>(rank, dim, arrays)
                                         : at_rank<int64_t>(rank, dim, arrays);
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
    return run("npy", count, arguments, [](const std::vector<std::string>& words) {
        if (words.empty()) return demonstrate();
        const auto dim = whole_number(words.size() > 1 ? words[1] : "");
        if (!dim || !((words[0] == "gather" && words.size() == 5) || (words[0] == "scatter" && words.size() == 6)))
            throw std::invalid_argument("usage: npy gather DIM INPUT INDEX OUT, or npy scatter DIM SELF INDEX SRC OUT");
        std::vector<npy_array> arrays;
        for (std::size_t i = 2; i + 1 < words.size(); ++i) arrays.push_back(read_npy(words[i]));
        write_npy(words.back(), compute(*dim, std::move(arrays)));
    });
}
