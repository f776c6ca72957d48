#pragma once

// What the two PageRank programs share: the command line, the graph, the iteration and the output.

#include <chrono>
#include <gatherfuse/interop/vector.hpp>
#include <iomanip>

#include "edge_list.hpp"
#include "karate.hpp"

namespace example {

inline constexpr double damping = 0.85;

inline std::vector<std::string> columns_after(const std::vector<std::string>& arguments, std::size_t& position) {
    const std::string text = ++position < arguments.size() ? arguments[position] : "";
    const std::size_t comma = text.find(',');
    std::vector columns{text.substr(0, comma), comma == std::string::npos ? "" : text.substr(comma + 1)};
    const std::array numbers{whole_number(columns[0]), whole_number(columns[1])};
    if (columns[0].empty() || columns[1].empty() || columns[0] == columns[1] ||
        numbers[0].has_value() != numbers[1].has_value() || numbers[0].value_or(1) < 1 || numbers[1].value_or(1) < 1)
        throw std::invalid_argument("--columns needs two names, or two numbers from 1, as A,B; not '" + text + "'");
    return columns;
}

struct ranking_job {
    /// The ids in the file, rising. Nodes are numbered by their place here.
    integers<1> ids;
    /// Empty unless the file's nodes have names.
    std::vector<std::string> names;
    integers<1> from;
    integers<1> to;
    std::optional<int64_t> iterations;

    ranking_job(const std::vector<std::string>& arguments, std::ostream& log) {
        std::string path;
        edge_options options;
        for (std::size_t i = 0; i < arguments.size(); ++i) {
            if (arguments[i] == "--undirected")
                options.undirected = true;
            else if (arguments[i] == "--columns")
                options.columns = columns_after(arguments, i);
            else if (arguments[i] == "--iterations")
                iterations = count_after(arguments, i);
            else if (arguments[i].starts_with("--") || !path.empty())
                throw std::invalid_argument(
                    "unexpected '" + arguments[i] +
                    "'; usage: pagerank [FILE] [--undirected] [--columns A,B] [--iterations N] [--ranks N]");
            else
                path = arguments[i];
        }
        if (path.empty()) log << "PageRank of Zachary's karate club (1977)\n";
        edge_list edges = path.empty() ? parse_edges(std::string(karate_club), {true, {}}) : read_edges(path, options);
        for (const std::string& note : edges.notes) log << path << ": " << note << '\n';
        const std::size_t count = edges.from.size();
        auto nodes =
            gf::unique(gf::cat<0>(gf::view(edges.from), gf::view(edges.to), gf::arange(edges.declared_nodes) + 1));
        ids = std::move(nodes.values);
        names = std::move(edges.names);
        from = gf::slice<0>(nodes.inverse, 0, count);
        to = gf::slice<0>(nodes.inverse, count, 2 * count);
        log << ids.size() << " nodes, " << count << " directed edges\n";
    }

    /// Repeats `step`, which returns how much the scores changed in all.
    template <class Step>
    void iterate(std::ostream& log, const Step& step) const {
        const auto start = std::chrono::steady_clock::now();
        int64_t done = 0;
        // The change shrinks by the damping at least, so after 250 steps only rounding is left.
        for (double change = 1; done < iterations.value_or(250) && (iterations || change > 1e-14);) {
            change = step();
            if (++done % 20 == 0) log << "iteration " << done << ": change " << change << '\n';
        }
        log << done << " iterations in "
            << std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count()
            << " ms, with up to " << gf::num_threads() << " threads\n";
    }

    void print(const reals<1>& scores) const {
        std::cout << std::scientific << std::setprecision(12);
        for (const int64_t node : gf::argsort<0>(scores, gf::descending))
            std::cout << (names.empty() ? std::to_string(ids(node)) : names[static_cast<std::size_t>(node)]) << ' '
                      << scores(node) << '\n';
    }
};

}  // namespace example
