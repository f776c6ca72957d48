// Trains a two-layer graph attention network with eight heads. Each step is one value_and_grad.

#include <iomanip>

#include "support/gat_model.hpp"
#include "support/training.hpp"

using namespace example;

namespace {

void train(const dataset& data, int64_t seed) {
    constexpr std::size_t heads = 8;
    constexpr std::size_t width = 8;
    constexpr float keep = 0.4F;
    const std::size_t nodes = count_of(data.labels.from);
    const std::size_t classes = count_of(data.labels.to);
    const integers<1> labels =
        gf::index_copy<0>(gf::full(int64_t{-1}, nodes), gf::view(data.labels.from), gf::view(data.labels.to));
    const integers<1> train_nodes = gf::view(data.train);
    const integers<2> train_labels = gf::unsqueeze<1>(gf::gather<0>(labels, train_nodes));
    const auto a = gf::view(data.edges.from);
    const auto b = gf::view(data.edges.to);
    const attention_network network{gf::index_plan(gf::view(data.features.from), nodes), gf::view(data.features.to),
                                    gf::cat<0>(a, b, gf::arange(nodes)),
                                    gf::index_plan(gf::cat<0>(b, a, gf::arange(nodes)), nodes)};
    // Each node's features sum to 1.
    const attention_network::dropped whole{
        1.0 / gf::gather<0>(network.owner.counts(), network.owner), gf::full(1.0F, network.from.size(), heads),
        gf::full(1.0F, nodes, heads * width), gf::full(1.0F, network.from.size(), 1)};

    std::mt19937_64 random(static_cast<std::uint64_t>(seed));
    const auto dropout = [&](auto values) {
        for (float& value : values.storage())
            value *= std::uniform_real_distribution<float>()(random) < keep ? 1 / keep : 0;
        return values;
    };
    const std::array<std::array<std::size_t, 2>, 6> shapes{{{count_of(data.features.to), heads * width},
                                                            {heads, width},
                                                            {heads, width},
                                                            {heads * width, classes},
                                                            {1, classes},
                                                            {1, classes}}};
    std::vector<parameter> parameters;
    parameters.reserve(shapes.size());
    for (const auto [rows, columns] : shapes) parameters.push_back({glorot(rows, columns, random)});
    std::vector<decltype(gf::lazy(parameters[0].value))> weights;
    weights.reserve(shapes.size());
    for (parameter& next : parameters) weights.push_back(gf::lazy(next.value));

    std::cout << std::fixed << std::setprecision(3);
    for (int epoch = 1; epoch <= 200; ++epoch) {
        const attention_network::dropped kept{dropout(whole.features), dropout(whole.first_attention),
                                              dropout(whole.hidden), dropout(whole.second_attention)};
        const auto [loss, gradients] = gf::value_and_grad(
            [&](const auto& p) { return network.loss(p, kept, train_nodes, train_labels); }, weights);
        for (std::size_t i = 0; i < parameters.size(); ++i)
            parameters[i].step(gradients[i] + 5e-4F * weights[i], 0.005F, static_cast<float>(epoch));
        std::cout << "epoch " << epoch << " loss " << loss << '\n';
    }
    const integers<1> guesses = gf::argmax<1>(network.logits(weights, whole));
    std::cout << "test accuracy " << gf::item(gf::mean(gf::gather<0>(gf::lazy(guesses) == labels, gf::view(data.test))))
              << '\n';
}

}  // namespace

int main(int count, char** arguments) { return run_training("gat", count, arguments, train); }
