// One graph attention layer on the karate club: each member averages its friends' features, weighted by a softmax.

#include "support/print.hpp"
#include "support/ranking.hpp"

using namespace example;

int main(int count, char** arguments) {
    return run("attention", count, arguments, [](const std::vector<std::string>& /*words*/) {
        std::ostream quiet(nullptr);
        const ranking_job club({}, quiet);
        const int64_t nodes = std::ssize(club.ids);
        const reals<2> h = wobbly(nodes, 4, 1);
        const reals<2> a = wobbly(2, 4, 2);
        const gf::index_plan to(club.to, nodes);

        const reals<1> as_sender = gf::sum<1>(h * gf::select<0>(a, 0));
        const reals<1> as_receiver = gf::sum<1>(h * gf::select<0>(a, 1));
        const auto scores = gf::leaky_relu(gf::gather<0>(as_sender, club.from) + gf::gather<0>(as_receiver, to), 0.2);
        const auto weights = gf::segment_softmax<0>(scores, to, nodes);
        print_rows("node", gf::segment_reduce<0>(gf::unsqueeze<1>(weights) * gf::index_select<0>(h, club.from), to,
                                                 nodes, gf::reduce::sum));
    });
}
