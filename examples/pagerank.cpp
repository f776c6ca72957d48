// PageRank of an edge list. Each iteration's propagation is one fused gather and scatter.

#include "support/ranking.hpp"

using namespace example;

int main(int count, char** arguments) {
    return run("pagerank", count, arguments, [](const std::vector<std::string>& words) {
        const ranking_job job(words, std::cerr);
        const std::size_t nodes = job.ids.size();
        const reals<1> degree = gf::bincount(job.from, nodes);
        const gf::index_plan to(job.to, nodes);

        reals<1> score = gf::full(1 / static_cast<double>(nodes), nodes);
        reals<1> share;
        reals<1> next;
        job.iterate(std::cerr, [&] {
            const double dangling = gf::item(gf::sum(gf::where(gf::lazy(degree) == 0, score, 0)));
            const double base = (1 - damping + damping * dangling) / static_cast<double>(nodes);
            gf::assign(share, gf::lazy(score) / degree);
            gf::assign(next, gf::index_add<0>(gf::full(base, nodes), to, damping * gf::gather<0>(share, job.from)));
            std::swap(score, next);
            return gf::item(gf::sum(gf::abs(gf::lazy(score) - next)));
        });
        job.print(score);
    });
}
