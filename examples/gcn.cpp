// A two-layer graph convolutional network, set up as in Kipf and Welling (ICLR 2017).
// DIR holds edges.txt (a b), features.txt (node feature), labels.txt (node class), and train.txt and test.txt (node).

#include <Eigen/Core>
#include <iomanip>
#include <random>
#include <sstream>

#include "support/ranking.hpp"

using namespace example;

namespace {

using matrix = xt::xtensor<float, 2>;
using vector = xt::xtensor<float, 1>;

struct dataset {
    edge_list edges;
    edge_list features;
    edge_list labels;
    std::vector<int64_t> train;
    std::vector<int64_t> test;
};

std::vector<int64_t> read_nodes(const std::filesystem::path& path) {
    std::istringstream lines(plain_text(read_file(path)));
    std::vector<int64_t> nodes;
    int64_t number = 1;
    for (std::string line; std::getline(lines, line); ++number) {
        const std::string_view field = trimmed(line, " \t\r");
        if (field.empty() || field.starts_with('#')) continue;
        const auto node = node_id(field);
        if (!node)
            throw std::runtime_error(path.string() + ": line " + std::to_string(number) + ": '" + std::string(field) +
                                     "' is not a node id");
        nodes.push_back(*node);
    }
    if (nodes.empty()) throw std::runtime_error(path.string() + " lists no node");
    return nodes;
}

dataset read_dataset(const std::filesystem::path& folder) {
    return {read_edges(folder / "edges.txt"), read_edges(folder / "features.txt"), read_edges(folder / "labels.txt"),
            read_nodes(folder / "train.txt"), read_nodes(folder / "test.txt")};
}

/// Which leader each member of the karate club sided with, learnt from the two leaders alone.
dataset karate() {
    dataset club{parse_edges(std::string(karate_club)), {}, {}, {0, 33}, {}};
    for (auto* side : {&club.edges.from, &club.edges.to}) gf::view(*side) -= 1;
    const std::array instructors_side{1, 2, 3, 4, 5, 6, 7, 8, 9, 11, 12, 13, 14, 17, 18, 20, 22};
    for (int64_t member = 0; member < 34; ++member) {
        club.labels.from.push_back(member);
        club.labels.to.push_back(std::ranges::count(instructors_side, member + 1));
        if (member != 0 && member != 33) club.test.push_back(member);
    }
    club.features = {club.labels.from, club.labels.from, {}};
    return club;
}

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

/// Weights that Adam updates.
struct parameter {
    matrix value;
    matrix mean = gf::lazy(value) * 0;
    matrix square = mean;

    void step(const matrix& gradient, float count) {
        mean += 0.1F * (gf::lazy(gradient) - mean);
        square += 0.001F * (gf::pow(gradient, 2) - square);
        value -= 0.01F / (1 - std::pow(0.9F, count)) * gf::lazy(mean) /
                 (gf::sqrt(gf::lazy(square) / (1 - std::pow(0.999F, count))) + 1e-8F);
    }
};

void train(const dataset& data, int64_t seed) {
    constexpr std::size_t hidden = 16;
    const auto count_of = [](const std::vector<int64_t>& ids) {
        return static_cast<std::size_t>(std::ranges::max(ids)) + 1;
    };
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
    const auto glorot = [&](std::size_t rows, std::size_t columns) {
        matrix w = matrix::from_shape({rows, columns});
        const float limit = std::sqrt(6 / static_cast<float>(rows + columns));
        for (float& value : w) value = std::uniform_real_distribution(-limit, limit)(random);
        return parameter{w};
    };
    const auto dropout = [&](auto values) {
        for (float& value : values.storage()) value *= static_cast<float>(random() & 2U);
        return values;
    };
    parameter w1 = glorot(count_of(data.features.to), hidden);
    parameter w2 = glorot(hidden, count_of(data.labels.to));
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
        w1.step(std::get<0>(gradients), static_cast<float>(epoch));
        w2.step(std::get<1>(gradients), static_cast<float>(epoch));
        std::cout << "epoch " << epoch << " loss " << value << '\n';
    }
    const integers<1> guesses = gf::argmax<1>(network(w1.value, w2.value, feature_value, all_kept));
    std::cout << "test accuracy " << gf::item(gf::mean(gf::gather<0>(gf::lazy(guesses) == labels, gf::view(data.test))))
              << '\n';
}

}  // namespace

int main(int count, char** arguments) {
    return run("gcn", count, arguments, [](const std::vector<std::string>& words) {
        std::string folder;
        int64_t seed = 0;
        for (std::size_t i = 0; i < words.size(); ++i) {
            if (words[i] == "--seed")
                seed = count_after(words, i);
            else if (words[i].starts_with("--") || !folder.empty())
                throw std::invalid_argument("unexpected '" + words[i] + "'; usage: gcn [DIR] [--seed N]");
            else
                folder = words[i];
        }
        train(folder.empty() ? karate() : read_dataset(folder), seed);
    });
}
