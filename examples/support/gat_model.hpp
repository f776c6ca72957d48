#pragma once

// A graph attention network, as in Velickovic et al. (ICLR 2018). The example trains it, and the benchmark times it.

#include <gatherfuse/gatherfuse.hpp>

namespace example {

struct attention_network {
    using floats = xt::xtensor<float, 2>;
    using ids = xt::xtensor<std::int64_t, 1>;

    /// The features are a sparse matrix: an entry's node, its word and its value.
    gf::index_plan<1> owner;
    ids word;
    /// The edges, with a loop on each node.
    ids from;
    gf::index_plan<1> to;

    /// What dropout leaves of the features' values, of each layer's attention, and of the hidden features.
    struct dropped {
        xt::xtensor<float, 1> features;
        floats first_attention, hidden, second_attention;
    };

    /// `features` is [nodes, heads * width], and `a` and `b` are [heads, width].
    [[nodiscard]] auto attend(const auto& features, const auto& a, const auto& b, const floats& kept) const {
        const auto h = gf::reshape(features, to.size(), a.shape()[0], -1);
        const auto score = gf::index_select<0>(gf::sum<2>(h * a), from) + gf::index_select<0>(gf::sum<2>(h * b), to);
        const auto weight = gf::segment_softmax<0>(gf::leaky_relu(score, 0.2), to, to.size()) * kept;
        const auto messages = gf::index_select<0>(h, from) * gf::unsqueeze<2>(weight);
        return gf::reshape(gf::segment_reduce<0>(messages, to, to.size(), gf::reduce::sum), to.size(), -1);
    }

    /// Each node's score for each class. `p` holds w, a and b for the first layer, and then for the second.
    [[nodiscard]] auto logits(const auto& p, const dropped& kept) const {
        const auto words = gf::index_select<0>(p[0], word) * gf::unsqueeze<1>(kept.features);
        const auto first =
            attend(gf::segment_reduce<0>(words, owner, to.size(), gf::reduce::sum), p[1], p[2], kept.first_attention);
        const auto hidden = gf::where(first > 0, first, gf::exp(first) - 1) * kept.hidden;
        return attend(gf::sum<1>(gf::unsqueeze<2>(hidden) * p[3]), p[4], p[5], kept.second_attention);
    }

    /// The cross-entropy of some `nodes`, whose `labels` are a column.
    [[nodiscard]] auto loss(const auto& p, const dropped& kept, const ids& nodes,
                            const xt::xtensor<std::int64_t, 2>& labels) const {
        return -gf::mean(gf::gather<1>(gf::log_softmax<1>(gf::index_select<0>(logits(p, kept), nodes)), labels));
    }
};

}  // namespace example
