// A click model over ragged, weighted bags from two tables. Adagrad updates only the rows that were looked up.

#include "support/print.hpp"

using namespace example;

int main(int count, char** arguments) {
    return run("recommender", count, arguments, [](const std::vector<std::string>& /*words*/) {
        constexpr int64_t samples = 6;
        std::vector<reals<2>> tables{wobbly(100, 4, 1), wobbly(30, 4, 2)};
        std::vector<reals<2>> squares{gf::zeros<double>(100, 4), gf::zeros<double>(30, 4)};

        // For each table: the ids of every sample in a row, where each sample's start, and their weights.
        const std::vector<integers<1>> ids{{7, 42, 7, 99, 3, 42, 15, 8, 3, 61}, {0, 29, 4, 4, 11, 0, 29}};
        const std::vector bags{gf::index_plan<1>::from_offsets(integers<1>{0, 2, 3, 3, 6, 9, 10}),
                               gf::index_plan<1>::from_offsets(integers<1>{0, 1, 3, 4, 5, 6, 7})};
        const std::vector<reals<2>> weights{1 + wobbly(10, 1, 3) / 2, 1 + wobbly(7, 1, 4) / 2};
        const reals<1> clicked = {1, -1, 1, 1, -1, -1};

        const auto loss = [&](const auto& table) {
            const auto pooled = [&](std::size_t k) {
                return gf::segment_reduce<0>(gf::index_select<0>(table[k], ids[k]) * weights[k], bags[k], samples,
                                             gf::reduce::sum);
            };
            return gf::mean(gf::log(1 + gf::exp(-gf::sum<1>(pooled(0) * pooled(1)) * clicked)));
        };
        for (int step = 0; step < 20; ++step) {
            const auto [value, gradients] = gf::value_and_grad(loss, gf::sparse_grad(tables));
            for (std::size_t k = 0; k < tables.size(); ++k) {
                const auto merged = gradients[k].coalesce();
                const auto rows = gf::select<0>(merged.indices(), 0);
                const auto g = gf::lazy(merged.values());
                gf::index_add_<0>(squares[k], rows, g * g);
                gf::index_add_<0>(tables[k], rows,
                                  -0.1 * g / (gf::sqrt(gf::index_select<0>(squares[k], rows)) + 1e-10));
            }
            std::cout << "step " << step << ' ' << std::setprecision(10) << value << '\n';
        }
    });
}
