// Nested expressions, fused, against the reference evaluated node by node.

#include <vector>

#include "support/reference.hpp"

namespace {

/// Both sides give the same result, or both refuse an index.
void check_agree(const std::function<ref::array()>& fused, const std::function<ref::array()>& naive) {
    ref::array expected;
    try {
        expected = naive();
    } catch (const std::out_of_range&) {
        CHECK_THROWS_AS(fused(), gf::index_error);
        return;
    }
    CHECK(fused() == expected);
}

template <class Bounds>
void check_policy(Bounds bounds, const ref::policy& naive, double filler = 0) {
    ref::generator random(20);
    for (int trial = 0; trial < 150; ++trial) {
        const ref::position shape = random.shape(2);
        const int64_t count = random.between(0, 12);
        const int64_t slack = trial % 3;
        const auto index = random
                               .values({count}, slack == 0 ? 0 : -shape[0] * slack,
                                       std::max<int64_t>(shape[0] * std::max<int64_t>(slack, 1) - 1, 0))
                               .as<int64_t, 1>();
        const auto x = random.values(shape).as<double, 2>();
        const auto column = random.values({shape[0]}).as<double, 1>();
        const auto messages = [&] {
            return ref::map(ref::index_select(x, 0, index, naive, filler), [](double v) { return v + 1; });
        };
        check_agree([&] { return gf::gather<0>(column, index, bounds); },
                    [&] { return ref::gather(column, 0, index, naive, filler); });
        check_agree([&] { return gf::index_select<0>(x, gf::index_plan(index, shape[0], bounds)); },
                    [&] { return ref::index_select(x, 0, index, naive, filler); });
        check_agree(
            [&] {
                mat y = x;
                return gf::index_add_<0>(y, index, gf::index_select<0>(y, index, bounds) + 1, bounds);
            },
            [&] { return ref::index_put(x, 0, index, messages(), ref::reduction::sum, false, naive); });
    }
}

/// A random graph of operations on [rows, columns], built both lazily and node by node. Any node may feed several
/// others.
struct random_graph {
    static constexpr int64_t nodes = 12;
    ivec index;
    std::vector<std::array<size_t, 3>> steps;

    random_graph(ref::generator& random, int64_t rows) : index(random.indices({rows}, rows).as<int64_t, 1>()) {
        const auto draw = [&](int64_t high) { return static_cast<size_t>(random.between(0, high)); };
        for (int64_t node = 0; node < nodes; ++node) steps.push_back({draw(5), draw(node), draw(node)});
    }

    template <class E>
    [[nodiscard]] auto lazily(const E& x) const {
        std::vector values{gf::cache(x)};
        for (const auto [operation, left, right] : steps) {
            const auto a = values[left];
            const auto b = values[right];
            const auto mixed = gf::tanh(a - b * 0.5);
            if (operation == 0) values.emplace_back(mixed * mixed + a);
            if (operation == 1) values.emplace_back(gf::index_select<0>(a, index) * 0.5 + b);
            if (operation == 2) values.emplace_back(gf::index_add<0>(a, index, mixed));
            if (operation == 3) values.emplace_back(a - gf::unsqueeze<1>(gf::mean<1>(b)));
            if (operation == 4) values.emplace_back(a - gf::mean<0>(b));
            if (operation == 5)
                values.emplace_back(gf::index_add<0>(gf::index_add<0>(b, index, mixed), index, -mixed * 2));
        }
        return values;
    }

    [[nodiscard]] std::vector<ref::array> naively(const ref::array& x) const {
        using ref::reduction;
        std::vector values{x};
        for (const auto [operation, left, right] : steps) {
            const ref::array a = values[left];
            const ref::array b = values[right];
            const auto plus = [](const ref::array& p, const ref::array& q, double factor) {
                return ref::map(p, q, [&](double u, double v) { return u + factor * v; });
            };
            const ref::array mixed = ref::map(plus(a, b, -0.5), [](double v) { return std::tanh(v); });
            if (operation == 0) values.push_back(plus(a, ref::map(mixed, mixed, std::multiplies<>()), 1));
            if (operation == 1) values.push_back(plus(b, ref::index_select(a, 0, index), 0.5));
            if (operation == 2) values.push_back(ref::index_put(a, 0, index, mixed, reduction::sum));
            if (operation == 3) values.push_back(plus(a, ref::unsqueeze(ref::reduce(b, 1, reduction::mean), 1), -1));
            if (operation == 4) values.push_back(plus(a, ref::reduce(b, 0, reduction::mean), -1));
            if (operation == 5)
                values.push_back(ref::index_put(b, 0, index, ref::map(mixed, std::negate<>()), reduction::sum));
        }
        return values;
    }
};

}  // namespace

TEST_CASE("every bounds policy") {
    check_policy(gf::checked, ref::checked);
    check_policy(gf::wrap, [](int64_t k, int64_t size) { return ref::checked(k < 0 ? k + size : k, size); });
    check_policy(gf::periodic,
                 [](int64_t k, int64_t size) { return ref::checked(size == 0 ? k : (k % size + size) % size, size); });
    check_policy(gf::clamp, [](int64_t k, int64_t size) {
        return ref::checked(std::max<int64_t>(std::min(k, size - 1), 0), size);
    });
    check_policy(gf::skip, ref::skipping);
    check_policy(gf::fill(2.5), ref::skipping, 2.5);
    check_policy(gf::ignore(1), [](int64_t k, int64_t size) { return k == 1 ? std::nullopt : ref::checked(k, size); });
    CHECK_SAME(gf::gather<0>(vec{1, 2}, ivec{1}, gf::unchecked), vec{2});
}

TEST_CASE("any node nests in any other") {
    using ref::reduction;
    ref::generator random(21);
    for (int trial = 0; trial < 100; ++trial) {
        const int64_t rows = random.between(1, 9);
        const int64_t columns = trial % 10 == 0 ? 300 : random.between(1, 20);
        const int64_t count = random.between(0, 12);
        const ref::array x = random.values({rows, columns});
        const ref::array w = random.values({trial % 2 == 0 ? rows : 1, trial % 3 == 0 ? columns : 1});
        const ref::array i = random.indices({count}, rows);
        const ref::array j = random.indices({rows, random.between(0, 5)}, columns);
        ref::laid_out<double, 2> x_storage(x, random);
        ref::laid_out<double, 2> w_storage(w, random);
        const auto xs = x_storage.view();
        const auto ws = w_storage.view();
        const auto is = i.as<int64_t, 1>();
        const auto js = j.as<int64_t, 2>();
        const ref::array product = ref::map(x, w, std::multiplies<>());

        CHECK_SAME(gf::index_select<0>(gf::gather<1>(xs * ws, js), is),
                   ref::index_select(ref::gather(product, 1, j), 0, i));
        CHECK_SAME(gf::gather<1>(gf::index_add<0>(xs, is, gf::index_select<0>(xs * ws, is)), js),
                   ref::gather(ref::index_put(x, 0, i, ref::index_select(product, 0, i), reduction::sum), 1, j));
        CHECK_SAME(gf::sum<1>(xs * gf::unsqueeze<1>(gf::amax<1>(xs * ws))) + gf::sum<1>(gf::gather<1>(xs, js)),
                   ref::map(ref::reduce(ref::map(x, ref::unsqueeze(ref::reduce(product, 1, reduction::amax), 1),
                                                 std::multiplies<>()),
                                        1, reduction::sum),
                            ref::reduce(ref::gather(x, 1, j), 1, reduction::sum), std::plus<>()));
        CHECK_SAME(gf::gather<1>(xs, gf::unsqueeze<1>(gf::argmax<1>(xs * ws))),
                   ref::gather(x, 1, ref::unsqueeze(ref::reduce(product, 1, reduction::argmax), 1)));
        CHECK_SAME(gf::take(xs * ws, js), ref::index_select(ref::reshape(product, {rows * columns}), 0, j));

        const ref::array cube = ref::index_select(x, 1, j);
        CHECK_SAME(gf::sum<0>(gf::sum<2>(gf::index_select<1>(xs, js))),
                   ref::reduce(ref::reduce(cube, 2, reduction::sum), 0, reduction::sum));
        const ref::array order = random.indices({rows, rows}, rows);
        const auto orders = order.as<int64_t, 2>();
        gf::index_add_<0>(x_storage.view(), gf::select<0>(orders, 0), gf::sum<1>(gf::index_select<0>(xs, orders)));
        const ref::array first_row = ref::index_select(order, 0, ref::array(ref::position{}));
        CHECK(x_storage.read() == ref::index_put(x, 0, first_row,
                                                 ref::reduce(ref::index_select(x, 0, order), 1, reduction::sum),
                                                 reduction::sum));
    }
}

TEST_CASE("random graphs: shared nodes, several results, and gradients") {
    ref::generator random(22);
    for (int trial = 0; trial < 60; ++trial) {
        // Some are large enough for their loops to share passes, and threads.
        const ref::position shape{trial % 15 == 0 ? 2001 : random.between(1, 150), random.between(1, 9)};
        const random_graph graph(random, shape[0]);
        const auto x = random.reals(shape, -1, 1).as<double, 2>();
        const auto other = static_cast<size_t>(random.between(0, random_graph::nodes));
        const auto values = graph.lazily(x);
        const std::vector<ref::array> expected = graph.naively(x);
        INFO("trial " << trial);

        // Results overwrite the input in every other trial.
        mat last = x;
        mat earlier;
        const auto rebuilt = graph.lazily(trial % 2 == 0 ? x : std::as_const(last));
        gf::assign(std::tie(last, earlier), rebuilt.back(), rebuilt[other]);
        CHECK(ref::near(last, expected.back(), 1e-10));
        CHECK(ref::near(earlier, expected[other], 1e-10));
        CHECK(ref::near(values.back(), last, 1e-10));

        const auto loss = [&](auto v) {
            const auto all = graph.lazily(v);
            return gf::sum(all.back() * all[other]);
        };
        const auto direction = random.reals(shape, -1, 1).as<double, 2>();
        const auto moved = [&](double step) {
            const std::vector<ref::array> all = graph.naively(mat(x + step * direction));
            return std::inner_product(all.back().data.begin(), all.back().data.end(), all[other].data.begin(), 0.0);
        };
        const double slope = (moved(1e-6) - moved(-1e-6)) / 2e-6;
        CHECK(std::abs(gf::item(gf::sum(gf::lazy(gf::grad(loss, x)) * direction)) - slope) <
              1e-5 * (1 + std::abs(slope)));
    }
}
