// A stored list of columns goes through strides wherever it has even steps, and such views share a fused loop with
// picked rows. No result and no error may show that.

#include <numeric>

#include "support/loops_run.hpp"
#include "support/reference.hpp"

namespace {

/// `count` columns, in stretches that each start anywhere and go on in steps of their own.
template <class Index>
tensor<Index, 1> stretches(ref::generator& random, int64_t count, int64_t size) {
    auto list = tensor<Index, 1>::from_shape(std::array{count});
    for (int64_t k = 0; k < count;) {
        const int64_t end = std::min(count, k + random.between(1, count));
        const int64_t step = random.between(0, 1) == 0 ? 1 : random.between(-2, 2);
        for (int64_t next = random.between(0, size - 1); k < end && next >= 0 && next < size; next += step)
            list(k++) = static_cast<Index>(next);
    }
    return list;
}

}  // namespace

TEMPLATE_TEST_CASE("lists of columns with even stretches pick what they name", "", int, int64_t, std::uint16_t) {
    ref::generator random(170);
    for (int round = 0; round < 12; ++round) {
        const int64_t count = random.between(60, 200);
        const auto x = random.values({600, 210}).as<float, 2>();
        const auto first = stretches<TestType>(random, count, 210);
        const auto second = stretches<TestType>(random, count, 210);
        INFO("columns " << ref::array(first) << " and " << ref::array(second));
        const ref::array expected =
            ref::map(ref::index_select(x, 1, first), ref::index_select(x, 1, second), std::minus<>{});
        CHECK_SAME(gf::index_select<1>(x, first) - gf::index_select<1>(x, second), expected);
        const xt::xtensor<float, 2, xt::layout_type::column_major> by_columns = x;
        auto turned = xt::xtensor<float, 2, xt::layout_type::column_major>::from_shape(expected.shape);
        gf::assign(turned, gf::index_select<1>(by_columns, first) - gf::index_select<1>(x, second));
        CHECK_SAME(turned, expected);
    }
}

TEST_CASE("a list of columns keeps its policy, and a bad one is named") {
    auto x = ref::generator(171).values({700, 100}).as<float, 2>();
    const tensor<int, 1> next = xt::arange<int>(100) + 3;
    CHECK_SAME(gf::index_select<1>(x, next, gf::fill(5)), ref::index_select(x, 1, next, ref::skipping, 5));
    const tensor<int, 1> turned = next % 100;
    CHECK_SAME(gf::index_select<1>(x, next, gf::periodic), ref::index_select(x, 1, turned));

    // These would have other remainders if they were read with a sign.
    const tensor<std::uint32_t, 1> huge = xt::cast<std::uint32_t>(next - 200);
    CHECK_SAME(gf::index_select<1>(x, huge, gf::periodic), ref::index_select(x, 1, tensor<int, 1>(huge % 100U)));

    const tensor<float, 2> before = x;
    CHECK(contains(INDEX_ERROR(gf::assign(x, gf::index_select<1>(x, next) + 1)), "index 100 at [97]"));
    CHECK_SAME(x, before);
    CHECK(contains(loops_run([&] { gf::assign(x, gf::index_select<1>(x, turned)); }), "edges apart"));
    CHECK_SAME(x, ref::index_select(before, 1, turned));
}

TEST_CASE("a list of columns is read before it is overwritten") {
    const auto x = ref::generator(172).values({700, 100}).as<float, 2>();
    tensor<int, 1> list = (xt::arange<int>(100) + 1) % 100;
    const ref::array expected = ref::index_select(x, 1, list);
    tensor<float, 2> picked;
    gf::assign(std::tie(list, picked), 99 - gf::lazy(list), gf::index_select<1>(x, list));
    CHECK_SAME(picked, expected);
    CHECK(list(0) == 98);
}

TEST_CASE("rotated halves meet picked rows in a fused loop") {
    ref::generator random(173);
    const auto x = random.values({300, 4, 64}).as<float, 3>();
    const auto table = random.values({50, 64}).as<float, 2>();
    auto places = random.indices({300}, 50).as<int, 1>();
    const tensor<int, 1> list = (xt::arange<int>(64) + 32) % 64;
    const ref::array expected = ref::map(ref::index_select(x, 2, list),
                                         ref::unsqueeze(ref::index_select(table, 0, places), 1), std::multiplies<>{});
    const auto check = [&](const auto& columns) {
        const auto rotated = [&](const auto& of) {
            return gf::index_select<2>(of, columns, gf::periodic) *
                   gf::unsqueeze<1>(gf::index_select<0>(table, places));
        };
        const std::string plan = gf::explain(rotated(x));
        CHECK(contains(plan, "edges apart"));
        if (gf::detail::simd_element<float>) CHECK_FALSE(contains(plan, "strips"));
        CHECK_SAME(rotated(x), expected);
        CHECK_SAME(gf::sum<1>(rotated(x)), ref::reduce(expected, 1, ref::reduction::sum));
        CHECK_SAME(gf::sum<2>(rotated(x)), ref::reduce(expected, 2, ref::reduction::sum));
        CHECK(gf::item(gf::sum(rotated(x))) == std::reduce(expected.data.begin(), expected.data.end()));

        xt::xtensor<float, 3, xt::layout_type::column_major> by_columns = x;
        gf::assign(by_columns, rotated(by_columns));
        CHECK_SAME(by_columns, expected);
        auto turned = tensor<float, 3>::from_shape({64, 4, 300});
        gf::assign(gf::transpose<0, 2>(turned), rotated(x));
        CHECK_SAME((gf::transpose<0, 2>(turned)), expected);

        // Only the index tells these rows apart.
        const tensor<float, 1> row = xt::view(table, 0);
        const auto kept_rows =
            gf::unsqueeze<1>(gf::index_select<0>(gf::expand(gf::unsqueeze<0>(row), 25, 64), places, gf::fill(0)));
        const tensor<float, 3> stored_rows = kept_rows;
        by_columns = x;
        auto out_by_columns = by_columns;
        gf::assign(out_by_columns, gf::index_select<2>(by_columns, columns, gf::periodic) * kept_rows);
        CHECK_SAME(out_by_columns, ref::map(ref::index_select(x, 2, list), stored_rows, std::multiplies<>{}));

        const int kept = std::exchange(places(298), 50);
        CHECK(contains(INDEX_ERROR(gf::eval(rotated(x))), "index 50 at [298]"));
        places(298) = kept;
    };
    check(list);
    check(gf::arange(64) + 32);
}
