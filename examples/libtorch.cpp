// gatherfuse on libtorch's tensors, in place, through DLPack.

#include <ATen/DLConvertor.h>
#include <torch/types.h>

#include <gatherfuse/interop/dlpack.hpp>

#include "support/program.hpp"

namespace {

/// Valid while `tensor` keeps its storage.
template <class T, std::size_t N>
auto view_of(const torch::Tensor& tensor) {
    const auto release = [](DLManagedTensor* managed) { managed->deleter(managed); };
    const std::unique_ptr<DLManagedTensor, decltype(release)> managed(at::toDLPack(tensor));
    return gf::view<T, N>(*managed);
}

void compare(const std::vector<std::string>& /*arguments*/) {
    const torch::Tensor x = torch::rand({300, 200}).t();
    const torch::Tensor index = torch::randint(300, {200, 50}, torch::kInt64);
    const torch::Tensor out = torch::empty({200, 50});

    gf::assign(view_of<float, 2>(out),
               gf::gather<1>(view_of<const float, 2>(x), view_of<const std::int64_t, 2>(index)));
    if (!out.equal(torch::gather(x, 1, index))) throw std::runtime_error("gather differs from torch::gather");

    const torch::Tensor expected = x.scatter_add(1, index, out);
    gf::scatter_add_<1>(view_of<float, 2>(x), view_of<const std::int64_t, 2>(index), view_of<const float, 2>(out));
    if (!x.allclose(expected)) throw std::runtime_error("scatter_add_ differs from torch::scatter_add");
    std::cout << "gather and scatter_add_ agree with libtorch\n";
}

}  // namespace

int main(int count, char** arguments) { return example::run("libtorch", count, arguments, compare); }
