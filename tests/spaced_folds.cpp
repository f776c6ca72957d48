// A reduction whose results read elements a few steps apart loads them in batches, and closes the gaps.

#include <gatherfuse/interop/pointer.hpp>

#include "support/reference.hpp"

TEMPLATE_TEST_CASE("a filter takes windows that start any number of steps apart", "", float, double) {
    ref::generator random(230);
    for (const int64_t hop : {-2, 1, 2, 3, 4, 5, 16})
        for (const int64_t taps : {2, 3, 5, 32, 33, 70})
            for (const int64_t count : {random.between(2, 20), random.between(200, 217)}) {
                INFO(count << " windows of " << taps << ", " << hop << " apart");
                const int64_t first = hop < 0 ? (1 - count) * hop : 0;
                const auto signal = random.values({(count - 1) * std::abs(hop) + taps}, -9, 9).as<TestType, 1>();
                const auto weights = random.values({taps}).as<TestType, 1>();
                const auto positions = gf::unsqueeze<1>(gf::arange(count) * hop + first) + gf::arange(taps);
                const ref::array picked = ref::index_select(signal, 0, positions);
                CHECK_SAME(gf::sum<1>(gf::index_select<0>(signal, positions) * weights),
                           ref::reduce(ref::map(picked, weights, std::multiplies<>{}), 1, ref::reduction::sum));
                CHECK_SAME(gf::amax<1>(gf::index_select<0>(signal, positions) + weights),
                           ref::reduce(ref::map(picked, weights, std::plus<>{}), 1, ref::reduction::amax));
            }
}

TEMPLATE_TEST_CASE("short rows are weighted, and small matrices times vectors summed, however they lie", "", float,
                   double) {
    ref::generator random(231);
    for (const int64_t terms : {2, 3, 4, 6})
        for (const int64_t rows : {3, 4, 8, 41}) {
            INFO(rows << " by " << terms);
            const ref::array values = random.values({37, rows, terms}, 0, 9);
            const auto vectors = random.values({37, terms}, -9, 9).as<TestType, 2>();
            const auto products = [&](const auto& matrices) {
                return gf::sum<2>(gf::lazy(matrices) * gf::unsqueeze<1>(vectors));
            };
            const ref::array expected =
                ref::reduce(ref::map(values, ref::unsqueeze(vectors, 1), std::multiplies<>{}), 2, ref::reduction::sum);
            CHECK_SAME(products(values.as<TestType, 3>()), expected);
            CHECK_SAME(products(values.as<std::int16_t, 3>()), expected);
            for (int layout = 0; layout < 6; ++layout) {
                ref::laid_out<TestType, 3> any(values, random);
                CHECK_SAME(products(any.view()), expected);
            }
        }
}

TEST_CASE("spaced results are divided into tasks, and a NaN stays in its own") {
    ref::generator random(232);
    auto pixels = random.values({70'001, 3}, -9, 9).as<float, 2>();
    pixels(4321, 1) = std::numeric_limits<float>::quiet_NaN();
    const tensor<float, 1> weights = {3, 6, 9};
    CHECK_SAME(gf::mean<1>(gf::lazy(pixels) * weights),
               ref::reduce(ref::map(pixels, weights, std::multiplies<>{}), 1, ref::reduction::mean));
}
