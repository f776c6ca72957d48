// Fusion is shown by counting allocations and calls.

#include <atomic>

#include "support/allocations.hpp"
#include "support/reference.hpp"

namespace {
struct counter {
    std::atomic<int64_t>* calls;
    double operator()(double value) const {
        ++*calls;
        return value;
    }
};
}  // namespace

TEST_CASE("nested gathers are one loop over the picked elements") {
    ref::generator random(4);
    const auto a = random.values({200, 300}).as<double, 2>();
    const auto i = random.indices({200, 50}, 300).as<int64_t, 2>();
    const auto j = random.indices({200, 5}, 49).as<int64_t, 2>();
    std::atomic<int64_t> calls{0};
    mat y = gf::zeros<double>(200, 5);
    const auto nest = [&] {
        return gf::gather<1>(gf::gather<1>(gf::map(counter{&calls}, a * a), i), gf::lazy(j) + 1) - 1;
    };

    CHECK(allocations_of([&] { static_cast<void>(nest()); }).count == 0);
    CHECK(calls == 0);
    CHECK(allocations_of([&] { gf::assign(y, nest()); }).count == 0);
    CHECK(calls.exchange(0) == 1000);
    CHECK_SAME(y, ref::map(ref::gather(ref::gather(a, 1, i), 1, imat(j + 1)), [](double v) { return v * v - 1; }));
    CHECK(allocations_of([&] { y = nest(); }).bytes <= 8000);
    calls = 0;
    mat z = a;
    CHECK(allocations_of([&] { gf::scatter_add_<1>(z, gf::gather<1>(i, j), nest()); }).count == 0);
    CHECK(calls == 1000);
}

TEST_CASE("small evaluations allocate nothing, planned or not") {
    const mat x = gf::reshape(gf::cast<double>(gf::arange(64)), 8, 8);
    const imat index = gf::reshape(gf::arange(64) * 5 % 8, 8, 8);
    mat y = x;
    CHECK(allocations_of([&] { gf::assign(y, gf::gather<1>(x, index)); }).count == 0);
    CHECK_SAME(y, ref::gather(x, 1, index));
    CHECK(allocations_of([&] { gf::assign(y, gf::scatter_add<0>(x, index, gf::softmax<1>(x))); }).count == 0);
}

TEST_CASE("fused lines allocate nothing that grows with the lookups, beyond one index") {
    constexpr int64_t count = 60'000;
    constexpr int64_t index_bytes = count * 8;
    ref::generator random(5);
    const auto x = random.values({9000, 16}).as<double, 2>();
    const auto a = random.indices({count}, 9000).as<int64_t, 1>();
    const auto b = random.indices({count}, 9000).as<int64_t, 1>();
    const auto w = random.values({count}).as<double, 1>();
    const auto ids = ref::reshape(a, {600, 100}).as<int64_t, 2>();
    const auto labels = random.indices({9000, 1}, 16).as<int64_t, 2>();
    const auto centres = random.reals({5, 16}, -3, 3).as<double, 2>();
    const auto extra_bytes = [](auto& out, const auto& e) {
        out = gf::eval(e);
        return allocations_of([&] { gf::assign(out, e); }).bytes;
    };
    mat rows;
    vec column;
    ivec nearest;
    tensor<double, 0> loss;

    CHECK(extra_bytes(rows, gf::sum<1>(gf::index_select<0>(x, ids))) == 0);
    CHECK_SAME(rows, ref::reduce(ref::index_select(x, 0, ids), 1, ref::reduction::sum));
    CHECK(extra_bytes(column, gf::sum<1>(gf::index_select<0>(x, a) * gf::index_select<0>(x, b))) == 0);
    CHECK_SAME(column,
               ref::reduce(ref::map(ref::index_select(x, 0, a), ref::index_select(x, 0, b), std::multiplies<>()), 1,
                           ref::reduction::sum));
    CHECK(extra_bytes(loss, gf::mean(gf::logsumexp<1>(x) - gf::squeeze<1>(gf::gather<1>(x, labels)))) == 0);
    CHECK_SAME(loss, ref::reduce(ref::map(ref::reduce(x, 1, ref::reduction::logsumexp),
                                          ref::reshape(ref::gather(x, 1, labels), {9000}), std::minus<>()),
                                 0, ref::reduction::mean));
    CHECK(extra_bytes(nearest,
                      gf::argmin<1>(gf::sum<2>(gf::pow(gf::unsqueeze<1>(x) - gf::unsqueeze<0>(centres), 2)))) == 0);
    const auto squares = ref::map(ref::unsqueeze(x, 1), centres, [](double p, double c) { return (p - c) * (p - c); });
    CHECK_SAME(nearest, ref::reduce(ref::reduce(squares, 2, ref::reduction::sum), 1, ref::reduction::argmin));
    CHECK(extra_bytes(column, gf::segment_reduce<0>(w * gf::gather<0>(w, a), b, 9000, gf::reduce::sum)) <= index_bytes);
    CHECK_SAME(column, ref::index_put(ref::array({9000}), 0, b, ref::map(w, ref::gather(w, 0, a), std::multiplies<>()),
                                      ref::reduction::sum));
    CHECK(extra_bytes(rows, gf::index_add<0>(x, b, gf::index_select<0>(x, a) * gf::unsqueeze<1>(w))) <= index_bytes);
}

TEST_CASE("what would be repeated is stored once, and explain says why") {
    const mat x = gf::reshape(gf::cast<double>(gf::arange(600)), 20, 30);
    const ivec many = gf::arange(1000) % 20;
    std::atomic<int64_t> calls{0};
    const auto counted = gf::map(counter{&calls}, x);
    const auto check = [&](const auto& e, const std::string& line) {
        CHECK(contains(gf::explain(e), line));
        CHECK(calls == 0);
        static_cast<void>(gf::eval(e));
        CHECK(calls.exchange(0) == 600);
    };
    check(gf::index_select<0>(counted, many), "temporary: input of a gather, 4800 bytes, because it is costly");
    check(x / gf::sum<0>(counted), "temporary: sum, 240 bytes, because a reduction is broadcast");
    check(gf::gather<0>(gf::sum<1>(counted), many),
          "temporary: sum, 160 bytes, because a reduction is read through a gather");
    const auto scattered = gf::index_add<0>(x, ivec(gf::arange(20)), counted);
    check(gf::index_select<0>(scattered * scattered, many),
          "temporary: index_add, 4800 bytes, because a scatter must finish");
    CHECK(xt::sum(scattered)() == 599 * 600);
    CHECK(calls == 600);
    CHECK(gf::explain(gf::lazy(x) + 1) == "result: shape [20, 30]\nloop: store, 600 elements, SIMD width " +
                                              std::to_string(gf::detail::width<double>) + ", 1 thread\n");
}
