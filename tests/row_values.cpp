// Indices, columns and lists that are stored for a loop give what they would if they were computed in it.

#include "support/reference.hpp"

namespace {

template <class E>
bool is_fused(const E& e) {
    const std::string plan = gf::explain(e);
    return !contains(plan.substr(plan.rfind("loop: ")), "strips");
}

}  // namespace

TEST_CASE("a computed index leaves a loop of long rows fused") {
    ref::generator random(151);
    for (const int64_t width : {3, 16, 70}) {
        INFO(width);
        const auto x = random.values({50, width}).as<float, 2>();
        const auto ids = random.values({2100}, 0, 100'000).as<int64_t, 1>();
        const auto hashed = gf::lazy(ids) % 50;
        const ivec stored = hashed;
        const auto picked = gf::index_select<0>(x, hashed) * 2;
        const ref::array expected = gf::index_select<0>(x, stored) * 2;
        CHECK_SAME(picked, expected);
        CHECK_SAME(gf::sum<1>(picked), ref::reduce(expected, 1, ref::reduction::sum));
        CHECK_SAME(gf::gather<0>(x, gf::expand(gf::unsqueeze<1>(hashed), -1, width)) * 2, expected);
        const auto rows = expected.as<float, 2>();
        const auto added = gf::index_add<0>(x, hashed, rows);
        CHECK_SAME(added, ref::index_put(x, 0, stored, rows, ref::reduction::sum));
        CHECK(is_fused(picked) == (width >= 16));
        CHECK(is_fused(added) == (width >= 16));

        const auto repeated = gf::index_select<0>(x, gf::arange(2100) / 42) + 1;
        CHECK_SAME(repeated, gf::index_select<0>(x, gf::eval(gf::arange(2100) / 42)) + 1);
        CHECK(is_fused(repeated) == (width >= 16));
    }
}

TEST_CASE("a computed column or row leaves a loop of long rows fused") {
    ref::generator random(152);
    const auto x = random.values({900, 40}).as<float, 2>();
    const auto counts = random.values({900}, 0, 3).as<int64_t, 1>();
    const auto e =
        gf::where(gf::unsqueeze<1>(gf::lazy(counts) != 0), x * gf::cast<float>(gf::unsqueeze<1>(counts)), -1);
    CHECK_SAME(e, ref::map(x, ref::array(gf::expand(gf::unsqueeze<1>(counts), -1, 40)),
                           [](double value, double count) { return count != 0 ? value * count : -1; }));
    CHECK(is_fused(e));

    const ivec sizes = gf::arange(40) + 1;
    const auto averages = gf::lazy(x) / gf::cast<float>(sizes) + x;
    CHECK_SAME(averages, gf::lazy(x) / gf::eval(gf::cast<float>(sizes)) + x);
    CHECK(is_fused(averages));

    const auto share = gf::unsqueeze<1>(gf::select<1>(x, 0) / 4);
    const tensor<float, 2> stored = share;
    CHECK_SAME(x * share + (1 - share), gf::lazy(x) * stored + (1 - gf::lazy(stored)));
}

TEMPLATE_TEST_CASE("a stored column of any type leaves a loop of long rows fused", "", std::uint8_t, std::int32_t,
                   int64_t, double, gf::half) {
    ref::generator random(155);
    const auto x = random.values({30, 43}).as<float, 2>();
    auto ids = random.indices({70}, 30).as<int64_t, 1>();
    for (const int64_t width : {1, 43}) {
        INFO(width);
        const tensor<float, 2> floats = random.values({30, width}, 1, 9).as<float, 2>();
        const tensor<TestType, 2> scales = gf::cast<TestType>(floats);
        const auto rows = gf::index_select<0>(x, ids) * gf::cast<float>(gf::index_select<0>(scales, ids));
        const tensor<float, 2> products = gf::lazy(x) * floats;
        const tensor<float, 2> expected = gf::index_select<0>(products, ids);
        CHECK_SAME(gf::lazy(x) * gf::cast<float>(scales), products);
        CHECK_SAME(rows, expected);
        CHECK_SAME(gf::sum<0>(rows), gf::sum<0>(expected));
        CHECK_SAME(gf::sum<1>(rows), gf::sum<1>(expected));
        CHECK_SAME(gf::index_add<0>(x, ids, rows), gf::index_add<0>(x, ids, expected));
        // Each element of a row then comes from another row of the scales.
        const auto columns = random.indices({30, 43}, 30).as<int64_t, 2>();
        CHECK_SAME(gf::gather<0>(gf::lazy(x) * gf::cast<float>(scales), columns), gf::gather<0>(products, columns));
        if (width == 1 && (gf::detail::converts_ieee_halves || !std::same_as<TestType, gf::half>))
            CHECK((is_fused(rows) && is_fused(gf::index_add<0>(x, ids, rows))));
    }
    const tensor<TestType, 2> few = gf::cast<TestType>(gf::full(1, 20, 1));
    ids(50) = 25;
    CHECK(contains(INDEX_ERROR(gf::eval(gf::index_select<0>(x, ids) * gf::cast<float>(gf::index_select<0>(few, ids)))),
                   "of size 20"));
}

TEMPLATE_TEST_CASE("stored masks leave a loop of long rows fused", "", float, double) {
    using numbers = tensor<TestType, 2>;
    ref::generator random(156);
    const auto ids = random.indices({70}, 33).as<int64_t, 1>();
    for (const int64_t width : {2, 3, 16, 17, 19, 31, 70}) {
        for (const int64_t flags : {int64_t{1}, width}) {
            INFO(flags << " flags for " << width << " columns");
            const numbers x = random.values({30, width}).as<TestType, 2>();
            const auto keep = random.indices({30, flags}, 2).as<bool, 2>();
            const auto other = random.indices({30, width}, 2).as<bool, 2>();
            const numbers factors = keep;
            const numbers kept = gf::lazy(x) * factors;
            CHECK_SAME(gf::where(keep, x, 0), kept);
            CHECK_SAME(gf::where(gf::lazy(keep) && !gf::lazy(other), x, 0),
                       gf::lazy(kept) * (1 - gf::lazy(numbers(other))));
            CHECK_SAME(gf::sum<0>(gf::lazy(x) * keep), gf::sum<0>(kept));
            CHECK_SAME(gf::sum<1>(gf::lazy(x) * keep), gf::sum<1>(kept));
            // A dropped row of the mask is all true.
            const auto rows =
                gf::where(gf::index_select<0>(keep, ids, gf::fill(true)), gf::index_select<0>(x, ids, gf::fill(5)), 0);
            const numbers picked = gf::index_select<0>(kept, ids, gf::fill(5));
            CHECK_SAME(rows, picked);
            CHECK_SAME(gf::index_add<0>(x, ids, rows, gf::skip), gf::index_add<0>(x, ids, picked, gf::skip));
            if (width >= 16) CHECK((is_fused(gf::where(keep, x, 0)) && is_fused(rows)));
        }
    }
}

TEST_CASE("products of floats are rounded as floats in a loop of doubles") {
    for (const int64_t width : {3, 8, 21, 70}) {
        INFO(width);
        const tensor<float, 2> x = gf::cast<float>(gf::reshape(gf::arange(40 * width), 40, width)) / 7 + 1;
        const tensor<float, 1> w = 1 / gf::cast<float>(gf::arange(300) + 3);
        const ivec ids = gf::arange(300) * 7 % 40;
        const auto rows = gf::index_select<0>(x, ids) * gf::unsqueeze<1>(w);
        const tensor<double, 2> stored = gf::eval(rows);
        const tensor<double, 2> self = gf::full(1.0, 40, width);
        CHECK((gf::eval(rows + stored) == gf::eval(gf::lazy(stored) * 2)));
        CHECK((gf::eval(gf::index_add<0>(self, ids, rows)) == gf::eval(gf::index_add<0>(self, ids, stored))));
        CHECK(ref::near(gf::sum<1>(rows * stored), gf::sum<1>(gf::lazy(stored) * stored), 1e-13));
        const gf::index_plan plan(ids, 40);
        CHECK((gf::eval(gf::index_add<0>(self, plan, rows)) == gf::eval(gf::index_add<0>(self, plan, stored))));
        if (gf::detail::has_narrow_batches && width >= 8) CHECK(is_fused(gf::index_add<0>(self, ids, rows)));
    }
}

TEST_CASE("products of doubles are rounded once in a loop of floats") {
    for (const int64_t width : {3, 8, 17, 21, 28, 70}) {
        INFO(width);
        const tensor<float, 2> x = gf::cast<float>(gf::reshape(gf::arange(40 * width), 40, width)) / 7 + 1;
        const tensor<double, 1> w = 1 / gf::cast<double>(gf::arange(300) + 3);
        const ivec ids = gf::arange(300) * 7 % 40;
        const auto rows = gf::index_select<0>(x, ids) * gf::unsqueeze<1>(w);
        const tensor<double, 2> exact = rows;
        const tensor<float, 2> stored = xt::cast<float>(exact);
        CHECK((gf::eval(gf::cast<float>(rows) * stored) == gf::eval(gf::lazy(stored) * stored)));
        CHECK((gf::eval(gf::index_add<0>(x, ids, rows)) == gf::eval(gf::index_add<0>(x, ids, stored))));
        CHECK((gf::eval(gf::amax<0>(gf::cast<float>(exact))) == gf::eval(gf::amax<0>(stored))));
        CHECK((gf::eval(gf::amax<1>(gf::cast<float>(exact))) == gf::eval(gf::amax<1>(stored))));
        if (gf::detail::has_narrow_batches && width >= 16) CHECK(is_fused(gf::index_add<0>(x, ids, rows)));
    }
}

TEST_CASE("floats that are picked one by one join doubles, and doubles floats") {
    const tensor<double, 1> doubles = 1 / gf::cast<double>(gf::arange(50) + 3);
    const tensor<float, 1> floats = xt::cast<float>(doubles);
    const ivec ids = gf::arange(1003) * 7 % 50;
    const tensor<float, 1> picked = gf::gather<0>(floats, ids);
    const tensor<double, 1> widened = xt::cast<double>(picked);
    CHECK((gf::eval(gf::gather<0>(floats, ids) * 2 + widened) == gf::eval(gf::lazy(widened) * 3)));
    CHECK((gf::eval(gf::cast<float>(gf::gather<0>(doubles, ids)) + picked) == gf::eval(gf::lazy(picked) * 2)));
}

TEST_CASE("a stored row value keeps its errors, and adds none") {
    const tensor<float, 2> x = gf::full(1.0F, 50, 32);
    ivec ids = gf::arange(3000) % 100;
    ids(1700) = ids(2900) = 100;
    const auto halves = gf::lazy(ids) / 2;
    const ivec stored = halves;
    CHECK(INDEX_ERROR(gf::eval(gf::index_select<0>(x, halves) + 1)) ==
          INDEX_ERROR(gf::eval(gf::index_select<0>(x, stored) + 1)));
    tensor<float, 2> kept = x;
    const tensor<float, 2> rows = gf::full(1.0F, 3000, 32);
    CHECK(contains(INDEX_ERROR(gf::index_add_<0>(kept, halves, rows)), "index 50 at [1700]"));
    CHECK((kept == x));

    // Row 0 would be divided by zero, but it is never read.
    const ivec divisors = gf::arange(3000);
    const auto scaled = rows * gf::unsqueeze<1>(gf::cast<float>(3000 / gf::lazy(divisors)));
    CHECK_THROWS_AS(gf::eval(scaled), std::domain_error);
    CHECK(gf::eval(gf::slice<0>(scaled, 1, 3000) + 1)(0, 0) == 3001);
    CHECK(gf::eval(gf::index_select<0>(scaled, ivec(gf::arange(2999) + 1)))(1, 0) == 1500);
}

TEST_CASE("a stored index is read before its source is overwritten") {
    imat table = gf::reshape(gf::arange(2000 * 16), 2000, 16);
    const auto e = gf::index_select<0>(table, (gf::select<1>(table, 0) + 7) % 2000) + 1;
    const imat expected = gf::index_select<0>(table, gf::eval((gf::select<1>(table, 0) + 7) % 2000)) + 1;
    gf::assign(table, e);
    CHECK((table == expected));
}

TEST_CASE("a list that is computed from several is stored if it is picked from many times") {
    ref::generator random(153);
    const auto rank = random.values({500}).as<int, 1>();
    auto degree = random.values({500}, 1, 3).as<int, 1>();
    degree(499) = 0;
    for (const int64_t picks : {300, 20'000}) {
        const auto from = random.indices({picks}, 499).as<int, 1>();
        const auto products = gf::gather<0>(gf::lazy(rank) * degree, from);
        CHECK_SAME(products, gf::gather<0>(rank, from) * gf::gather<0>(degree, from));
        CHECK(contains(gf::explain(products), "temporary") == (picks > 300));
        CHECK_SAME(gf::gather<0>(gf::lazy(rank) / degree, from),
                   gf::gather<0>(rank, from) / gf::gather<0>(degree, from));
    }
}

TEST_CASE("a gradient flows past a stored index and a stored column") {
    ref::generator random(154);
    const auto x = random.values({50, 24}).as<double, 2>();
    const auto ids = random.values({1500}, 0, 100'000).as<int64_t, 1>();
    const auto gradient_by = [&](const auto& index, const auto& weights) {
        return gf::grad([&](auto v) { return gf::sum(gf::index_select<0>(v, index) * gf::unsqueeze<1>(weights)); }, x);
    };
    const auto weights = gf::cast<double>(gf::lazy(ids) % 3);
    CHECK_SAME(gradient_by(gf::lazy(ids) % 50, weights), gradient_by(gf::eval(gf::lazy(ids) % 50), gf::eval(weights)));
}

TEST_CASE("a column of picks leaves a loop of long rows fused") {
    ref::generator random(156);
    const auto z = random.values({500, 40}).as<float, 2>();
    auto labels = random.indices({500, 1}, 40).as<int64_t, 2>();
    const auto margins = gf::relu(z - (gf::gather<1>(z, labels) - 1));
    const ref::array expected =
        ref::map(z, gf::gather<1>(z, labels), [](double a, double b) { return std::max(0.0, a - b + 1); });
    CHECK_SAME(margins, expected);
    CHECK_SAME(gf::sum<1>(margins), ref::reduce(expected, 1, ref::reduction::sum));
    CHECK(is_fused(margins));
    CHECK(is_fused(gf::sum<1>(margins)));

    // The same types, with picks that are a row, and with picks that are not broadcast.
    for (const int64_t rows : {1, 500}) {
        const auto others = random.indices({rows, 40}, 40).as<int64_t, 2>();
        CHECK_SAME(z - gf::gather<1>(z, others), ref::map(z, gf::gather<1>(z, others), std::minus<>{}));
    }
    labels(321, 0) = 40;
    CHECK(contains(INDEX_ERROR(gf::eval(margins)), "index 40 at [321, 0]"));
}

TEST_CASE("a computed list is stored though its picks might have been a column") {
    ref::generator random(157);
    const auto x = random.values({100}).as<float, 1>();
    const auto w = random.values({100}).as<float, 1>();
    const auto weights = random.values({500, 40}).as<float, 2>();
    const auto columns = random.indices({500, 40}, 100).as<int, 2>();
    const auto e = gf::index_select<0>(gf::lazy(x) * w, columns) * weights;
    CHECK(contains(gf::explain(e), "each element is read many times"));
    CHECK_SAME(e, gf::index_select<0>(gf::eval(gf::lazy(x) * w), columns) * weights);
}
