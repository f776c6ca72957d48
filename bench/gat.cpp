// The loss and gradients of the example's attention network, on a random graph with the sizes of Cora.
// Nobody would derive these by hand, so there is no plain loop: the peers' results are checked against ours.

#include "../examples/support/gat_model.hpp"
#include "harness.hpp"

namespace bench {
namespace {

const add_case gat("gat_step", [](const contest& timer) {
    const int64_t nodes = scaled(2708);
    const int64_t edges = 5 * nodes;
    const int64_t entries = 18 * nodes;
    const auto centred = [](int64_t rows, int64_t columns) {
        return tensor<float, 2>((values(rows, columns) - 1.0F) / 2.0F);
    };
    const std::vector p{centred(1433, 64), centred(8, 8), centred(8, 8), centred(64, 7), centred(1, 7), centred(1, 7)};
    const tensor<int64_t, 1> starts = gf::arange(nodes + 1) * 18;
    const auto to = indices(nodes, edges);
    const example::attention_network network{gf::index_plan<1>::from_offsets(starts), indices(1433, entries),
                                             indices(nodes, edges), gf::index_plan(to, nodes)};
    const example::attention_network::dropped kept{values(entries) / 18.0F, values(edges, 8), values(nodes, 64),
                                                   values(edges, 1)};
    const auto train = indices(nodes, 140);
    const auto labels = indices(7, 140, 1);
    const auto loss = [&](const auto& weights) { return network.loss(weights, kept, train, labels); };
    auto first = p[0];
    contest::share(p[0], p[1], p[2], p[3], p[4], p[5], starts, network.word, kept.features, network.from, to,
                   kept.first_attention, kept.hidden, kept.second_attention, train, labels);
    timer.run(first, 0, 0, {{"gatherfuse", [&] { first = std::move(gf::value_and_grad(loss, p).second[0]); }}});
});

}  // namespace
}  // namespace bench
