// A two-layer graph convolutional network, set up as in Kipf and Welling (ICLR 2017).

#include <Eigen/Core>
#include <iomanip>
#include <random>

#include "support/training.hpp"

using namespace example;

namespace {

matrix product(const matrix& a, const matrix& b) {
    using rows = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
    const auto extent = [](const matrix& m, std::size_t d) { return static_cast<Eigen::Index>(m.shape(d)); };
    matrix c = matrix::from_shape({a.shape(0), b.shape(1)});
    Eigen::Map<rows>(c.data(), extent(c, 0), extent(c, 1)).noalias() =
        Eigen::Map<const rows>(a.data(), extent(a, 0), extent(a, 1)) *
        Eigen::Map<const rows>(b.data(), extent(b, 0), extent(b, 1));
    return c;
}

std::tuple<matrix, matrix> product_adjoint(const matrix& g, const matrix& a, const matrix& b) {
    return {product(g, gf::transpose<0, 1>(b)), product(gf::transpose<0, 1>(a), g)};
}

void train(const dataset& data, int64_t seed) {
    constexpr std::size_t hidden = 16;
    const std::size_t nodes = count_of(data.labels.from);
    const integers<1> labels =
        gf::index_copy<0>(gf::full(int64_t{-1}, nodes), gf::view(data.labels.from), gf::view(data.labels.to));
    const auto train_nodes = gf::view(data.train);
    const integers<2> train_labels = gf::unsqueeze<1>(gf::gather<0>(labels, train_nodes));

    // Both directions and self-loops, normalised symmetrically; features as a sparse matrix whose rows sum to 1.
    const integers<1> from = gf::cat<0>(gf::view(data.edges.from), gf::view(data.edges.to), gf::arange(nodes));
    const gf::index_plan to(gf::cat<0>(gf::view(data.edges.to), gf::view(data.edges.from), gf::arange(nodes)), nodes);
    const vector weight = gf::rsqrt(gf::gather<0>(to.counts(), from) * gf::gather<0>(to.counts(), to));
    const gf::index_plan owner(gf::view(data.features.from), nodes);
    const vector feature_value = 1.0 / gf::gather<0>(owner.counts(), owner);
    const auto sparse_product = [&](const auto& rows, const auto& columns, const vector& values, const auto& dense) {
        return gf::segment_reduce<0>(gf::index_select<0>(dense, columns) * gf::unsqueeze<1>(values), rows, nodes,
                                     gf::reduce::sum);
    };
    const auto network = [&](const auto& w1, const auto& w2, const vector& inputs, const matrix& kept) {
        const auto h =
            gf::relu(sparse_product(to, from, weight, sparse_product(owner, gf::view(data.features.to), inputs, w1)));
        return sparse_product(to, from, weight, gf::custom(product, product_adjoint, h * kept, w2));
    };

    std::mt19937_64 random(static_cast<std::uint64_t>(seed));
    const auto dropout = [&](auto values) {
        for (float& value : values.storage()) value *= static_cast<float>(random() & 2U);
        return values;
    };
    parameter w1{glorot(count_of(data.features.to), hidden, random)};
    parameter w2{glorot(hidden, count_of(data.labels.to), random)};
    const matrix all_kept = gf::full(1.0F, nodes, hidden);

    std::cout << std::fixed << std::setprecision(3);
    for (int epoch = 1; epoch <= 200; ++epoch) {
        const vector inputs = dropout(feature_value);
        const matrix kept = dropout(all_kept);
        const auto loss = [&](auto first, auto second) {
            const auto logits = gf::index_select<0>(network(first, second, inputs, kept), train_nodes);
            return gf::mean(gf::logsumexp<1>(logits)) - gf::mean(gf::gather<1>(logits, train_labels)) +
                   2.5e-4F * gf::sum(gf::pow(first, 2));
        };
        const auto [value, gradients] = gf::value_and_grad(loss, w1.value, w2.value);
        w1.step(std::get<0>(gradients), 0.01F, static_cast<float>(epoch));
        w2.step(std::get<1>(gradients), 0.01F, static_cast<float>(epoch));
        std::cout << "epoch " << epoch << " loss " << value << '\n';
    }
    const integers<1> guesses = gf::argmax<1>(network(w1.value, w2.value, feature_value, all_kept));
    std::cout << "test accuracy " << gf::item(gf::mean(gf::gather<0>(gf::lazy(guesses) == labels, gf::view(data.test))))
              << '\n';
}

}  // namespace

int main(int count, char** arguments) { return run_training("gcn", count, arguments, train); }
