// Mixture of experts: each token goes to its two best experts, and their answers are mixed by the router's weights.

#include <gatherfuse/interop/pointer.hpp>

#include "support/print.hpp"

using namespace example;

int main(int count, char** arguments) {
    return run("experts", count, arguments, [](const std::vector<std::string>& /*words*/) {
        constexpr int64_t tokens = 10;
        constexpr int64_t features = 4;
        constexpr int64_t experts = 5;
        constexpr int64_t k = 2;
        const reals<2> x = wobbly(tokens, features, 1);
        const reals<2> router = wobbly(experts, features, 2);
        const reals<3> weights = gf::reshape(wobbly(experts * features, features, 3), experts, features, features);

        const auto [scores, chosen] = gf::topk<1>(gf::sum<2>(gf::unsqueeze<1>(x) * router), k);
        const reals<2> gates = gf::softmax<1>(scores);

        // Dispatch: the plan's order lines the tokens up by expert.
        const gf::index_plan route(chosen, experts);
        const integers<1> token = route.order() / k;
        reals<2> rows = gf::index_select<0>(x, token);
        for (int64_t e = 0; e < experts; ++e) {
            const int64_t first = route.offsets()(e);
            auto batch = gf::view(rows.data() + first * features, route.counts()(e), features);
            batch = gf::tanh(gf::sum<2>(gf::unsqueeze<1>(batch) * gf::select<0>(weights, e)));
        }

        // Combine.
        print_rows("token", gf::index_add<0>(gf::zeros<double>(tokens, features), token,
                                             rows * gf::unsqueeze<1>(gf::take(gates, route.order()))));
    });
}
