#pragma once

// What the graph networks share: their data, their optimiser and their command line.
// DIR holds edges.txt (a b), features.txt (node feature), labels.txt (node class), and train.txt and test.txt (node).

#include <random>
#include <sstream>

#include "ranking.hpp"

namespace example {

using matrix = xt::xtensor<float, 2>;
using vector = xt::xtensor<float, 1>;

struct dataset {
    edge_list edges;
    edge_list features;
    edge_list labels;
    std::vector<int64_t> train;
    std::vector<int64_t> test;
};

inline std::vector<int64_t> read_nodes(const std::filesystem::path& path) {
    const std::string text = plain_text(read_file(path));
    std::vector<int64_t> nodes;
    for (text_rows rows(text); rows.next_line();) {
        if (rows.is_comment()) continue;
        const auto node = node_id(rows.line.substr(0, rows.line.find_last_not_of('\t') + 1));
        if (!node)
            throw std::runtime_error(path.string() + ": " + rows.place() + excerpt(rows.line) + " is not a node id");
        nodes.push_back(*node);
    }
    if (nodes.empty()) throw std::runtime_error(path.string() + " lists no node");
    return nodes;
}

/// The files of a dataset refer to each other by number.
inline edge_list read_pairs(const std::filesystem::path& path) {
    edge_list pairs = read_edges(path);
    if (!pairs.names.empty()) throw std::runtime_error(path.string() + " has names where numbers are needed");
    return pairs;
}

inline dataset read_dataset(const std::filesystem::path& folder) {
    return {read_pairs(folder / "edges.txt"), read_pairs(folder / "features.txt"), read_pairs(folder / "labels.txt"),
            read_nodes(folder / "train.txt"), read_nodes(folder / "test.txt")};
}

/// Which leader each member of the karate club sided with, learnt from the two leaders alone.
inline dataset karate() {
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

inline std::size_t count_of(const std::vector<int64_t>& ids) {
    return static_cast<std::size_t>(std::ranges::max(ids)) + 1;
}

inline matrix glorot(std::size_t rows, std::size_t columns, std::mt19937_64& random) {
    matrix w = matrix::from_shape({rows, columns});
    const float limit = std::sqrt(6 / static_cast<float>(rows + columns));
    for (float& value : w) value = std::uniform_real_distribution(-limit, limit)(random);
    return w;
}

/// Weights that Adam updates.
struct parameter {
    matrix value;
    matrix mean = gf::lazy(value) * 0;
    matrix square = mean;

    void step(const matrix& gradient, float rate, float count) {
        mean += 0.1F * (gf::lazy(gradient) - mean);
        square += 0.001F * (gf::pow(gradient, 2) - square);
        value -= rate / (1 - std::pow(0.9F, count)) * gf::lazy(mean) /
                 (gf::sqrt(gf::lazy(square) / (1 - std::pow(0.999F, count))) + 1e-8F);
    }
};

inline int run_training(const char* name, int count, char** arguments,
                        void (*train)(const dataset& data, int64_t seed)) {
    return run(name, count, arguments, [&](const std::vector<std::string>& words) {
        std::string folder;
        int64_t seed = 0;
        for (std::size_t i = 0; i < words.size(); ++i) {
            if (words[i] == "--seed")
                seed = count_after(words, i);
            else if (words[i].starts_with("--") || !folder.empty())
                throw std::invalid_argument("unexpected '" + words[i] + "'; usage: " + name + " [DIR] [--seed N]");
            else
                folder = words[i];
        }
        train(folder.empty() ? karate() : read_dataset(folder), seed);
    });
}

}  // namespace example
