// usage: layers SCALE. The gradient of LAYERS attention layers, written with no cache. Prints its time and peak memory.

#include <chrono>
#include <iostream>

#include "../../examples/support/gat_model.hpp"
#include "../memory.hpp"

#ifndef LAYERS
#define LAYERS 2
#endif

namespace {

using floats = example::attention_network::floats;

template <int Layers>
auto stacked(const example::attention_network& graph, const auto& h, const auto& p, const floats& kept) {
    if constexpr (Layers == 0) {
        return h;
    } else {
        const auto mixed = gf::sum<1>(gf::unsqueeze<2>(h) * p[0]);
        return stacked<Layers - 1>(graph, gf::tanh(graph.attend(mixed, p[1], p[2], kept)), p, kept);
    }
}

floats wavy(std::int64_t rows, std::int64_t columns) {
    return gf::reshape(gf::sin(gf::cast<float>(gf::arange(rows * columns))) / 4, rows, columns);
}

}  // namespace

int main(int count, char** arguments) {
    const auto nodes = static_cast<std::int64_t>(20'000 * (count > 1 ? std::stod(arguments[1]) : 1)) + 1;
    const auto edge = gf::arange(10 * nodes);
    const gf::index_plan to(edge * 7919 % nodes, nodes);
    const example::attention_network graph{to, {}, edge * edge % nodes, to};
    const floats x = wavy(nodes, 32);
    const floats kept = {{1}};
    const std::vector p{wavy(32, 32), wavy(4, 8), wavy(4, 8)};
    const auto loss = [&](const auto& weights) { return gf::mean(stacked<LAYERS>(graph, gf::lazy(x), weights, kept)); };
    const auto step = [&] { static_cast<void>(gf::value_and_grad(loss, p)); };
    const double peak_bytes = bench::peak_bytes_of(step);
    std::chrono::duration<double, std::milli> best = std::chrono::hours(1);
    for (int round = 0; round < 5; ++round) {
        const auto start = std::chrono::steady_clock::now();
        step();
        best = std::min<decltype(best)>(best, std::chrono::steady_clock::now() - start);
    }
    std::cout << R"({"ms": )" << best.count() << R"(, "peak_bytes": )" << peak_bytes << "}\n";
    return 0;
}
