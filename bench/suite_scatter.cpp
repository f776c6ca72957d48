// The suite's cases that write, and the machine's memory bandwidth.

#include <numeric>

#include "libraries.hpp"
#include "plain.hpp"

namespace bench {
namespace {

const add_case scatter_last("scatter_last", [](const contest& timer) {
    const int64_t rows = scaled(4096);
    auto y = values(rows, 4096);
    auto s = values(rows, 4096);
    auto i = indices(1, rows, 4096);
    for (int64_t* row = i.data(); row != i.data() + i.size(); row += 4096) {
        std::iota(row, row + 4096, 0);
        std::shuffle(row, row + 4096, random_bits());
    }
    contest::share(y, i, s);
    timer.run(y, bytes_of(y, i, s), bytes_of(i),
              {{"plain", [&] { plain::scatter_last(y.data(), i.data(), s.data(), rows, 4096); }},
               {"gatherfuse", [&] { gf::scatter_<1>(y, i, s); }},
               {"eigen", [&] {
                    for (int64_t r = 0; r < rows; ++r)
                        as_eigen(y)(r, eigen_indices(i.data() + r * 4096, 4096)) = as_eigen(s).row(r);
                }}});
});

void add_into(const contest& timer, int64_t size) {
    const int64_t count = scaled(16 * million);
    auto y = values(size);
    const auto i = indices(size, count);
    auto s = values(count);
    contest::share(y, i, s);
    timer.run(y, bytes_of(y, y, i, s), bytes_of(i),
              {{"plain", [&] { plain::add_elements(y.data(), i.data(), s.data(), count); }},
               {"gatherfuse", [&] { gf::scatter_add_<0>(y, i, s); }},
               {"eigen", [&] { as_eigen(y)(eigen_indices(i)) += as_eigen(s); }}});
}

const add_case add_hist("add_hist", [](const contest& timer) { add_into(timer, 4096); });
const add_case add_table("add_table", [](const contest& timer) { add_into(timer, scaled(16 * million)); });

struct rows_inputs {
    int64_t count = scaled(million);
    tensor<float, 2> y = values(scaled(100'000), 64);
    tensor<int64_t, 1> i = indices(scaled(100'000), count);
    tensor<float, 2> s = values(count, 64);
};

const add_case add_rows("add_rows", [](const contest& timer) {
    rows_inputs in;
    contest::share(in.y, in.i, in.s);
    timer.run(in.y, bytes_of(in.y, in.y, in.i, in.s), bytes_of(in.i),
              {{"plain", [&] { plain::add_rows(in.y.data(), in.i.data(), in.s.data(), in.count, 64); }},
               {"gatherfuse", [&] { gf::index_add_<0>(in.y, in.i, in.s); }},
               {"eigen", [&] {
                    for (int64_t e = 0; e < in.count; ++e) as_eigen(in.y).row(in.i(e)) += as_eigen(in.s).row(e);
                }}});
});

const add_case max_rows("max_rows", [](const contest& timer) {
    rows_inputs in;
    contest::share(in.y, in.i, in.s);
    timer.run(in.y, bytes_of(in.y, in.y, in.i, in.s), bytes_of(in.i),
              {{"plain", [&] { plain::max_rows(in.y.data(), in.i.data(), in.s.data(), in.count, 64); }},
               {"gatherfuse", [&] { gf::index_reduce_<0>(in.y, in.i, in.s, gf::reduce::amax); }},
               {"eigen", [&] {
                    for (int64_t e = 0; e < in.count; ++e)
                        as_eigen(in.y).row(in.i(e)) = as_eigen(in.y).row(in.i(e)).max(as_eigen(in.s).row(e));
                }}});
});

template <class Prepare>
void gnn_with(const contest& timer, Prepare prepare) {
    const int64_t nodes = scaled(100'000);
    const int64_t edges = scaled(2 * million);
    auto y = values(nodes, 64);
    auto x = values(nodes, 64);
    const auto src = indices(nodes, edges);
    auto dst = indices(nodes, edges);
    const auto w = values(edges);
    const auto prepared = prepare(dst, nodes);
    contest::share(y, x, src, dst, w);
    timer.run(
        y, bytes_of(y, y, x, src, dst, w), bytes_of(dst),
        {{"plain", [&] { plain::gnn(y.data(), x.data(), src.data(), dst.data(), w.data(), edges, 64); }},
         {"gatherfuse", [&] { gf::index_add_<0>(y, prepared, gf::index_select<0>(x, src) * gf::unsqueeze<1>(w)); }},
         {"eigen", [&] {
              for (int64_t e = 0; e < edges; ++e) as_eigen(y).row(dst(e)) += as_eigen(x).row(src(e)) * w(e);
          }}});
}

const add_case gnn("gnn", [](const contest& timer) {
    gnn_with(timer, [](const auto& dst, int64_t /*nodes*/) { return gf::lazy(dst); });
});
const add_case gnn_plan("gnn_plan", [](const contest& timer) {
    gnn_with(timer, [](auto& dst, int64_t nodes) {
        // In order, as the CSR that the peers get is.
        std::sort(dst.begin(), dst.end());
        return gf::index_plan(dst, nodes);
    });
});

const add_case edge_softmax("edge_softmax", [](const contest& timer) {
    const int64_t groups = scaled(100'000);
    const int64_t edges = scaled(2 * million);
    const auto scores = values(edges, 8);
    const auto i = indices(groups, edges);
    auto y = values(edges, 8);
    contest::share(values(groups, 8), i, scores);
    timer.run(y, bytes_of(scores, i, y), bytes_of(i) + static_cast<double>(groups) * 8 * 2 * sizeof(float),
              {{"plain", [&] { plain::edge_softmax(y.data(), scores.data(), i.data(), edges, 8, groups); }},
               {"gatherfuse", [&] { gf::assign(y, gf::segment_softmax<0>(scores, i, groups)); }}});
});

/// Reads an array far larger than the cache, on all threads.
const add_case bandwidth("bandwidth", [](const contest& timer) {
    const int64_t count = scaled(64 * million);
    const auto x = indices(2, count);
    auto total = values<double>(1);
    const auto read_all = [&] {
        int64_t sum = 0;
#pragma omp parallel for simd reduction(+ : sum) num_threads(gf::num_threads())
        for (int64_t i = 0; i < count; ++i) sum += x.data()[i];
        total(0) = static_cast<double>(sum);
    };
    timer.run(total, bytes_of(x), 0, {{"plain", read_all}});
});

}  // namespace
}  // namespace bench
