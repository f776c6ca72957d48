#pragma once

// What the two PageRank programs share: the command line, the graph, the iteration and the output.

#include <chrono>
#include <gatherfuse/interop/vector.hpp>
#include <iomanip>

#include "edge_list.hpp"
#include "karate.hpp"

namespace example {

inline constexpr double damping = 0.85;

struct ranking_job {
    /// The ids in the file, rising. Nodes are numbered by their place here.
    std::vector<int64_t> ids;
    integers<1> from;
    integers<1> to;
    std::optional<int64_t> iterations;

    ranking_job(const std::vector<std::string>& arguments, std::ostream& log) {
        std::string path;
        bool undirected = false;
        for (std::size_t i = 0; i < arguments.size(); ++i) {
            if (arguments[i] == "--undirected")
                undirected = true;
            else if (arguments[i] == "--iterations")
                iterations = count_after(arguments, i);
            else if (arguments[i].starts_with("--") || !path.empty())
                throw std::invalid_argument("unexpected '" + arguments[i] +
                                            "'; usage: pagerank [FILE] [--undirected] [--iterations N] [--ranks N]");
            else
                path = arguments[i];
        }
        if (path.empty()) log << "PageRank of Zachary's karate club (1977)\n";
        edge_list edges = path.empty() ? parse_edges(std::string(karate_club)) : read_edges(path);
        for (const std::string& note : edges.notes) log << path << ": " << note << '\n';
        ids = edges.from;
        ids.insert(ids.end(), edges.to.begin(), edges.to.end());
        std::ranges::sort(ids);
        ids.erase(std::unique(ids.begin(), ids.end()), ids.end());
        for (auto* side : {&edges.from, &edges.to})
            for (int64_t& id : *side) id = std::ranges::lower_bound(ids, id) - ids.begin();
        const auto back = [&](const std::vector<int64_t>& side) {
            return gf::view(side.data(), undirected || path.empty() ? side.size() : 0);
        };
        from = gf::cat<0>(gf::view(edges.from), back(edges.to));
        to = gf::cat<0>(gf::view(edges.to), back(edges.from));
        log << ids.size() << " nodes, " << from.size() << " directed edges\n";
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
            std::cout << ids[static_cast<std::size_t>(node)] << ' ' << scores(node) << '\n';
    }
};

}  // namespace example
