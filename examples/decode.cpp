// Decoding with a paged cache of keys and values in half precision, as a language model's server does it.

#include "support/print.hpp"

using namespace example;

int main(int count, char** arguments) {
    return run("decode", count, arguments, [](const std::vector<std::string>& /*words*/) {
        constexpr int64_t vocabulary = 50;
        constexpr int64_t heads = 2;
        constexpr int64_t width = 4;
        constexpr int64_t page = 4;
        const xt::xtensor<float, 2> embedding = wobbly(vocabulary, heads * width, 1);
        const xt::xtensor<float, 3> weights =
            gf::reshape(wobbly(3 * heads * width, heads * width, 2) / 2, 3, -1, heads * width);

        // The sequence's pages lie anywhere in a pool that other sequences would share.
        xt::xtensor<gf::half, 4> keys = gf::zeros<gf::half>(8, page, heads, width);
        xt::xtensor<gf::half, 4> values = keys;
        const integers<1> block_table = {5, 2, 7};

        int64_t token = 3;
        for (int64_t step = 0; step < page * std::ssize(block_table); ++step) {
            const xt::xtensor<float, 3> projected =
                gf::reshape(gf::matmul(gf::select<0>(embedding, token), weights), 3, heads, width);
            const auto slot = gf::at(block_table(step / page), step % page);
            gf::scatter_nd_(keys, slot, gf::select<0>(projected, 1));
            gf::scatter_nd_(values, slot, gf::select<0>(projected, 2));

            // Attention reads the cache where it lies, through the block table.
            const auto past = gf::arange(step + 1);
            const auto slots = gf::at(gf::gather<0>(block_table, past / page), past % page);
            const auto scores = gf::sum<2>(gf::gather_nd(keys, slots) * gf::select<0>(projected, 0)) / std::sqrt(width);
            const auto mixed = gf::sum<0>(gf::unsqueeze<2>(gf::softmax<0>(scores)) * gf::gather_nd(values, slots));

            // Top-k sampling, with a draw that any language can repeat.
            const auto [logits, candidates] = gf::topk<0>(gf::matmul(embedding, gf::reshape(mixed, -1)), 5);
            const xt::xtensor<float, 1> chances = gf::softmax<0>(logits);
            const int64_t drawn =
                gf::item(gf::searchsorted(gf::cumsum<0>(chances), std::fmod(0.618 * static_cast<double>(step + 1), 1)));
            token = candidates(drawn);
            std::cout << "step " << step << ' ' << token << ' ' << chances(drawn) << '\n';
        }
    });
}
