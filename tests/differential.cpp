// Nested expressions, fused, against the reference evaluated node by node.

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

std::optional<int64_t> skipping(int64_t k, int64_t size) {
    return k < 0 || k >= size ? std::nullopt : std::optional(k);
}

}  // namespace

TEST_CASE("every bounds policy") {
    check_policy(gf::checked, ref::checked);
    check_policy(gf::wrap, [](int64_t k, int64_t size) { return ref::checked(k < 0 ? k + size : k, size); });
    check_policy(gf::periodic,
                 [](int64_t k, int64_t size) { return ref::checked(size == 0 ? k : (k % size + size) % size, size); });
    check_policy(gf::clamp, [](int64_t k, int64_t size) {
        return ref::checked(std::max<int64_t>(std::min(k, size - 1), 0), size);
    });
    check_policy(gf::skip, skipping);
    check_policy(gf::fill(2.5), skipping, 2.5);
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
