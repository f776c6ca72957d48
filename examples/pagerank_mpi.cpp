// PageRank with the scores split between MPI ranks. Every rank reads the file, and works on its share of the edges.

#include <gatherfuse/mpi.hpp>

#include "support/ranking.hpp"

using namespace example;

namespace {

double sum_over_ranks(double value) {
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    return value;
}

void rank_pages(const std::vector<std::string>& words, int64_t rank, int64_t ranks) {
    const ranking_job job(words, std::cerr);
    const std::size_t nodes = job.ids.size();
    const int64_t edges = std::ssize(job.from);
    const auto mine = [&](const integers<1>& all) {
        return gf::slice<0>(all, edges * rank / ranks, edges * (rank + 1) / ranks);
    };

    gf::mpi::sharded<double, 1> score(MPI_COMM_WORLD, {nodes});
    const gf::mpi::exchange_plan from(score, mine(job.from));
    const gf::mpi::exchange_plan to(score, mine(job.to));
    const auto degree = gf::index_add<0>(score, from, 1);
    auto share = score;
    auto next = score;
    score.local().fill(1 / static_cast<double>(nodes));
    job.iterate(std::cerr, [&] {
        const double dangling =
            sum_over_ranks(gf::item(gf::sum(gf::where(gf::lazy(degree.local()) == 0, score.local(), 0))));
        gf::assign(share.local(), gf::lazy(score.local()) / degree.local());
        next.local().fill((1 - damping + damping * dangling) / static_cast<double>(nodes));
        gf::index_add_<0>(next, to, damping * gf::index_select<0>(share, from));
        std::swap(score, next);
        return sum_over_ranks(gf::item(gf::sum(gf::abs(gf::lazy(score.local()) - next.local()))));
    });
    const reals<1> all = gf::index_select<0>(score, gf::mpi::exchange_plan(score, gf::arange(rank == 0 ? nodes : 0)));
    if (rank == 0) job.print(all);
}

}  // namespace

int main(int count, char** arguments) {
    int provided = 0;
    int rank = 0;
    int ranks = 0;
    MPI_Init_thread(&count, &arguments, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (rank != 0) std::cerr.setstate(std::ios::badbit);  // the ranks would all say the same
    const int status = run("pagerank", count, arguments,
                           [&](const std::vector<std::string>& words) { rank_pages(words, rank, ranks); });
    MPI_Finalize();
    return status;
}
