// Forward plus backward, and a sparse SGD step. The plain loops are the derivatives worked out by hand.

#include <numeric>

#include "harness.hpp"
#include "plain.hpp"

namespace bench {
namespace {

float inner_product(const tensor<float, 2>& a, const tensor<float, 2>& b) {
    return std::transform_reduce(a.data(), a.data() + a.size(), b.data(), 0.0F);
}

const add_case gnn("gnn_grad", [](const contest& timer) {
    const int64_t nodes = scaled(100'000);
    const int64_t edges = scaled(2 * million);
    const auto x = values(nodes, 64);
    const auto w = values(edges);
    const auto src = indices(nodes, edges);
    const auto dst = indices(nodes, edges);
    const auto c = values(nodes, 64);
    auto y = x;
    auto dx = x;
    auto dw = w;
    const auto by_hand = [&] {
        y.fill(0);
        dx.fill(0);
        plain::gnn(y.data(), x.data(), src.data(), dst.data(), w.data(), edges, 64);
        benchmark::DoNotOptimize(inner_product(y, c));
        plain::gnn(dx.data(), c.data(), dst.data(), src.data(), w.data(), edges, 64);
        for (int64_t e = 0; e < edges; ++e)
            dw(e) = std::transform_reduce(&x(src(e), 0), &x(src(e), 0) + 64, &c(dst(e), 0), 0.0F);
    };
    const auto loss = [&](auto h, auto weights) {
        return gf::sum(gf::index_add<0>(gf::zeros<float>(nodes, 64), dst,
                                        gf::index_select<0>(h, src) * gf::unsqueeze<1>(weights)) *
                       c);
    };
    contest::share(x, w, src, dst, c);
    timer.run(dx, 0, 0,
              {{"plain", by_hand}, {"gatherfuse", [&] { std::tie(dx, dw) = gf::value_and_grad(loss, x, w).second; }}});
});

const add_case bag("bag_grad", [](const contest& timer) {
    const int64_t bags = scaled(32768);
    const auto table = values(scaled(million), 64);
    const auto ids = indices(scaled(million), bags, 32);
    const auto c = values(bags, 64);
    auto y = c;
    auto gradient = table;
    const auto by_hand = [&] {
        plain::bag(y.data(), table.data(), ids.data(), bags, 32, 64);
        benchmark::DoNotOptimize(inner_product(y, c));
        gradient.fill(0);
        for (int64_t e = 0; e < bags * 32; ++e) plain::add_rows(gradient.data(), ids.data() + e, &c(e / 32, 0), 1, 64);
    };
    const auto loss = [&](auto t) { return gf::sum(gf::sum<1>(gf::index_select<0>(t, ids)) * c); };
    contest::share(table, ids, c);
    timer.run(gradient, 0, 0,
              {{"plain", by_hand}, {"gatherfuse", [&] { gradient = gf::value_and_grad(loss, table).second; }}});
});

const add_case nll("nll_grad", [](const contest& timer) {
    const int64_t rows = scaled(16384);
    const auto p = values(rows, 1000);
    const auto labels = indices(1000, rows, 1);
    auto gradient = p;
    const auto by_hand = [&] {
        benchmark::DoNotOptimize(plain::nll(p.data(), labels.data(), rows, 1000));
        gradient.fill(0);
        for (int64_t i = 0; i < rows; ++i)
            gradient(i, labels(i, 0)) = -1 / (static_cast<float>(rows) * p(i, labels(i, 0)));
    };
    const auto loss = [&](auto q) { return -gf::mean(gf::gather<1>(gf::log(q), labels)); };
    contest::share(p, labels);
    timer.run(gradient, 0, 0,
              {{"plain", by_hand}, {"gatherfuse", [&] { gradient = gf::value_and_grad(loss, p).second; }}});
});

const add_case broadcast("broadcast_grad", [](const contest& timer) {
    const int64_t rows = scaled(4096);
    const auto scale = values(1, 1024);
    const auto shift = values(rows, 1);
    const auto x = values(rows, 1024);
    auto gradient = scale;
    const auto loss = [&](auto a, auto b) { return gf::sum(gf::tanh(a * x + b)); };
    contest::share(scale, shift, x);
    timer.run(gradient, 0, 0,
              {{"gatherfuse", [&] { gradient = std::get<0>(gf::value_and_grad(loss, scale, shift).second); }}});
});

const add_case bilinear("bilinear_grad", [](const contest& timer) {
    const int64_t count = scaled(million / 4);
    const auto image = values(512, 512, 3);
    const tensor<float, 1> y = xt::linspace<float>(0, 510, static_cast<std::size_t>(count));
    const tensor<float, 1> x = xt::fmod(y * 500, 510.0F);
    const auto c = values(count, 3);
    auto gradient = image;
    const auto down = gf::unsqueeze<1>(y - gf::floor(y));
    const auto along = gf::unsqueeze<1>(x - gf::floor(x));
    const auto loss = [&](auto pixels) {
        const auto pixel = [&](int row, int column) {
            return gf::gather_nd(pixels, gf::at(gf::cast<int>(y) + row, gf::cast<int>(x) + column));
        };
        const auto line = [&](int row) { return (1 - along) * pixel(row, 0) + along * pixel(row, 1); };
        return gf::sum(((1 - down) * line(0) + down * line(1)) * c);
    };
    contest::share(image, y, x, c);
    timer.run(gradient, 0, 0, {{"gatherfuse", [&] { gradient = gf::value_and_grad(loss, image).second; }}});
});

/// Each step looks up other rows, as in training, so that a large table cannot hide in the cache.
void sparse_step(const contest& timer, int64_t rows) {
    constexpr int64_t lookups = 4096;
    constexpr int64_t batches = 512;
    auto table = values(rows, 32);
    const auto all_ids = indices(rows, batches, lookups);
    const auto c = values(lookups, 32);
    const tensor<float, 2> descent = -0.5F * c;
    auto change = values(1);
    const auto timed = [&](auto step) {
        return [&, step, batch = int64_t{0}]() mutable {
            const float& watched = table(all_ids(batch, 0), 0);
            const float before = watched;
            step(batch);
            change(0) = watched - before;
            batch = (batch + 1) % batches;
        };
    };
    const auto with_gradient = [&](int64_t batch) {
        table -= 0.5F * gf::value_and_grad(
                            [&](auto t) { return gf::sum(gf::index_select<0>(t, gf::select<0>(all_ids, batch)) * c); },
                            gf::sparse_grad(table))
                            .second;
    };
    timer.run(change, 0, 0,
              {{"plain", timed([&](int64_t batch) {
                    plain::add_rows(table.data(), &all_ids(batch, 0), descent.data(), lookups, 32);
                })},
               {"gatherfuse", timed(with_gradient)}});
}

const add_case small_table("sparse_step_1m", [](const contest& timer) { sparse_step(timer, scaled(1'000'000)); });
const add_case large_table("sparse_step_10m", [](const contest& timer) { sparse_step(timer, scaled(10'000'000)); });

}  // namespace
}  // namespace bench
