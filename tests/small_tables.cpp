// The small vectors and matrices that each element of a mesh, or each particle, has.

#include "support/loops_run.hpp"
#include "support/reference.hpp"

TEMPLATE_TEST_CASE("small tables are reduced down their columns", "", float, double) {
    ref::generator random(120);
    for (int round = 0; round < 160; ++round) {
        const int64_t count = random.between(1, round % 16 == 0 ? 1500 : 120);
        const int64_t terms = round % 5 == 0 ? random.between(60, 66) : random.between(1, 9);
        const int64_t width = random.between(1, 13);
        INFO(count << " tables of " << terms << " by " << width);
        const auto x = random.values({40, width}).as<TestType, 2>();
        const auto nodes = random.indices({count, terms}, 40).as<int, 2>();
        const auto w = random.values({count, terms}).as<TestType, 2>();
        const auto terms_of = gf::index_select<0>(x, nodes) * gf::unsqueeze<2>(w);
        const ref::array products = ref::map(ref::index_select(x, 0, nodes), ref::unsqueeze(w, 2), std::multiplies<>{});
        tensor<TestType, 2> padded = gf::full(TestType{0.5}, count, width + 1);
        gf::assign(gf::slice<1>(padded, 0, width), gf::sum<1>(terms_of));
        CHECK_SAME(gf::slice<1>(padded, 0, width), ref::reduce(products, 1, ref::reduction::sum));
        CHECK(std::count(padded.begin(), padded.end(), TestType{0.5}) == count);
        CHECK_SAME(gf::amin<1>(terms_of), ref::reduce(products, 1, ref::reduction::amin));
        CHECK(ref::near(gf::mean<1>(terms_of), ref::reduce(products, 1, ref::reduction::mean), 1e-6));
    }
}

TEMPLATE_TEST_CASE("small matrices are multiplied, whichever is transposed", "", float, double) {
    ref::generator random(121);
    for (int round = 0; round < 100; ++round) {
        const int64_t count = random.between(1, 400);
        const int64_t rows = random.between(1, 5);
        const int64_t terms = random.between(1, 10);
        const int64_t columns = random.between(1, 9);
        INFO(count << " of " << rows << " by " << terms << " by " << columns);
        const auto a = random.values({count, rows, terms}).as<TestType, 3>();
        const auto b = random.values({round % 3 == 0 ? 1 : count, terms, columns}).template as<TestType, 3>();
        const tensor<TestType, 3> turned = gf::transpose<1, 2>(b);
        const ref::array expected = ref::reduce(
            ref::map(ref::unsqueeze(a, 3), ref::unsqueeze(b, 1), std::multiplies<>{}), 2, ref::reduction::sum);
        CHECK_SAME(gf::matmul(a, b), expected);
        CHECK_SAME(gf::matmul(a, gf::transpose<1, 2>(turned)), expected);
    }
}

TEMPLATE_TEST_CASE("many tables of a few rows are transposed, and outer products of such rows are summed", "", float,
                   double) {
    ref::generator random(253);
    for (const int64_t rows : {4, 6, 8, 13})
        for (const int64_t columns : {5, 6, 9, 15}) {
            INFO(rows << " by " << columns);
            const int64_t count = random.between(20, 900);
            const auto a = random.values({count, rows, 1}).as<TestType, 3>();
            const auto b = random.values({count, 1, columns}).as<TestType, 3>();
            const ref::array products = ref::map(a, b, std::multiplies<>{});
            CHECK_SAME(gf::sum<0>(gf::lazy(a) * b), ref::reduce(products, 0, ref::reduction::sum));
            ref::array turned({count, columns, rows});
            ref::for_each_position(products.shape,
                                   [&](const ref::position& at) { turned[{at[0], at[2], at[1]}] = products[at]; });
            const auto tables = products.as<TestType, 3>();
            CHECK_SAME((gf::transpose<1, 2>(tables)), turned);
        }
}

TEMPLATE_TEST_CASE("terms that are each looked up are reduced in one loop", "", float, int64_t) {
    ref::generator random(122);
    const auto x = random.values({300}, -9, 9).as<TestType, 1>();
    for (const int64_t terms : {1, 2, 3, 4, 5, 6, 9, 27, 64, 65}) {
        INFO(terms << " terms");
        auto columns = random.indices({700, terms}, 300).as<int, 2>();
        const auto w = random.values({700, terms}).as<TestType, 2>();
        const auto products = gf::index_select<0>(x, columns) * w;
        const ref::array expected = ref::map(ref::index_select(x, 0, columns), w, std::multiplies<>{});
        tensor<TestType, 1> sums;
        const std::string loops = loops_run([&] { sums = gf::sum<1>(products); });
        CHECK_SAME(sums, ref::reduce(expected, 1, ref::reduction::sum));
        CHECK_SAME(gf::amax<1>(products), ref::reduce(expected, 1, ref::reduction::amax));
        if (terms > 1 && terms <= 64 && gf::detail::simd_element<TestType>) CHECK(!contains(loops, "by strips"));

        columns(699, terms - 1) = 300;
        const tensor<TestType, 1> before = sums;
        sums.fill(5);
        CHECK_THROWS_AS(sums += gf::sum<1>(products), gf::index_error);
        CHECK(std::count(sums.begin(), sums.end(), TestType{5}) == 700);
        CHECK_SAME(gf::slice<0>(gf::eval(gf::sum<1>(gf::index_select<0>(x, columns, gf::skip) * w)), 0, 699),
                   gf::slice<0>(before, 0, 699));
    }
}

TEST_CASE("small tables keep NaNs, and sum negative zeros to a positive one") {
    const tensor<float, 2> x = {{-0.0F, NAN, 1}, {-0.0F, 2, NAN}};
    const tensor<int, 2> nodes = gf::expand(gf::cast<int>(gf::arange(2)), 200, 2);
    const tensor<float, 2> sums = gf::sum<1>(gf::index_select<0>(x, nodes));
    const tensor<float, 2> tops = gf::amax<1>(gf::index_select<0>(x, nodes));
    CHECK((!std::signbit(sums(199, 0)) && std::isnan(tops(199, 1)) && std::isnan(tops(199, 2))));
    const auto along = [&](int column) { return gf::index_select<0>(gf::eval(gf::select<1>(x, column)), nodes); };
    CHECK(!std::signbit(gf::eval(gf::sum<1>(along(0)))(199)));
    CHECK((std::isnan(gf::eval(gf::amin<1>(along(1)))(199)) && std::isnan(gf::eval(gf::amin<1>(along(2)))(199))));
}

TEMPLATE_TEST_CASE("small integers are repeated along short rows", "", std::uint8_t, std::int16_t) {
    ref::generator random(124);
    for (const int64_t count : {255, 256, 1003}) {
        const auto x = random.values({count, 1}, 0, 127).as<TestType, 2>();
        for (int64_t width = 2; width <= 17; ++width) {
            INFO(count << " rows of " << width);
            const auto y = random.values({count, width}, 0, 127).as<TestType, 2>();
            CHECK_SAME(gf::maximum(x, y), ref::map(x, y, [](double a, double b) { return std::max(a, b); }));
        }
    }
}

TEMPLATE_TEST_CASE("components of vectors are computed on where they lie", "", float, double, std::int32_t) {
    ref::generator random(125);
    for (const int64_t count : {1, 300, 40001}) {
        INFO(count << " vectors");
        const ref::array first = random.values({count, 3}, -99, 99);
        const ref::array second = random.values({count, 3}, -99, 99);
        ref::array crossed({count, 3});
        ref::for_each_position(crossed.shape, [&](const ref::position& at) {
            const ref::position next{at[0], (at[1] + 1) % 3};
            const ref::position last{at[0], (at[1] + 2) % 3};
            crossed[at] = first[next] * second[last] - first[last] * second[next];
        });
        const auto check = [&](const auto& a, const auto& b) {
            const auto part = [&](int i, int j) {
                return gf::select<1>(a, i) * gf::select<1>(b, j) - gf::select<1>(a, j) * gf::select<1>(b, i);
            };
            CHECK_SAME(gf::stack<1>(part(1, 2), part(2, 0), part(0, 1)), crossed);
            tensor<TestType, 2> out = crossed.as<TestType, 2>();
            gf::select<1>(out, 1) -= part(2, 0);
            CHECK_SAME(gf::select<1>(out, 1), ref::array({count}));
            CHECK_SAME(gf::slice<1>(out, 0, 3, 2), gf::slice<1>(crossed.as<TestType, 2>(), 0, 3, 2));
        };
        auto a = first.as<TestType, 2>();
        auto b = second.as<TestType, 2>();
        check(gf::view(a.data(), count, 3), gf::view(b.data(), count, 3));
        check(ref::laid_out<TestType, 2>(first, random).view(), ref::laid_out<TestType, 2>(second, random).view());
    }
}

TEMPLATE_TEST_CASE("one flag chooses each whole row", "", float, double, std::int32_t) {
    ref::generator random(126);
    const auto flags = random.values({500}, 0, 1).as<bool, 1>();
    for (const int64_t width : {2, 3, 4, 19, 32}) {
        INFO("rows of " << width);
        const auto x = random.values({500, width}).as<TestType, 2>();
        CHECK_SAME(
            gf::where(gf::unsqueeze<1>(flags), 7, x),
            ref::map(ref::unsqueeze(flags, 1), x, [](double flag, double value) { return flag != 0 ? 7 : value; }));
        CHECK_SAME(gf::unsqueeze<1>(flags) * x, ref::map(ref::unsqueeze(flags, 1), x, std::multiplies<>{}));
    }
}

TEST_CASE("narrow rows of a large table are the same whether or not they are picked in order") {
    constexpr int64_t nodes = 400000;
    const tensor<float, 2> x = gf::cast<float>(gf::reshape(gf::arange(3 * nodes) % 1009, nodes, 3));
    for (const int64_t step : {1, 7919}) {
        const tensor<int64_t, 2> corners = gf::reshape(gf::arange(9000) * step % nodes, 3000, 3);
        const ref::array picked = ref::index_select(x, 0, corners);
        CHECK_SAME(gf::sum<1>(gf::index_select<0>(x, corners)), ref::reduce(picked, 1, ref::reduction::sum));
        CHECK_SAME(gf::sum<2>(gf::index_select<0>(x, corners)), ref::reduce(picked, 2, ref::reduction::sum));
        CHECK_SAME(-gf::index_select<0>(x, corners), ref::map(picked, std::negate<>{}));
    }
}

TEMPLATE_TEST_CASE("narrow rows whose keys come in runs are combined in order", "", float, double) {
    ref::generator random(127);
    const tensor<int, 1> keys = gf::cast<int>(gf::arange(3001) / 37 % 50);
    for (const int64_t width : {2, 3, 4, 5}) {
        INFO("rows of " << width);
        const auto rows = random.reals({3001, width}, -1, 1).template as<TestType, 2>();
        const auto self = random.reals({50, width}).template as<TestType, 2>();
        auto sums = self;
        for (int64_t entry = 0; entry < 3001; ++entry)
            for (int64_t column = 0; column < width; ++column) sums(keys(entry), column) += rows(entry, column);
        CHECK((gf::eval(gf::index_add<0>(self, keys, rows)) == sums));
        CHECK_SAME(gf::index_reduce<0>(self, keys, rows, gf::reduce::amin),
                   ref::index_put(self, 0, keys, rows, ref::reduction::amin));
    }
}

TEST_CASE("a few small tables are reduced in a pass that takes one result at a time") {
    ref::generator random(128);
    const auto x = random.values({4, 64, 3}).as<float, 3>();
    const auto wide = random.values({4, 3, 40000}).as<float, 3>();
    const ref::array expected = ref::reduce(x, 1, ref::reduction::sum);
    const auto moved = gf::unsqueeze<2>(gf::sum<1>(x)) + wide;
    CHECK_SAME(moved, ref::map(ref::unsqueeze(expected, 2), wide, std::plus<>{}));
    // The loop for narrow rows would write over the next result, which another thread may be reading.
    const std::string plan = gf::explain(moved);
    CHECK(contains(plan, "1 of 12 rows"));
    CHECK(contains(plan.substr(0, plan.find("loop: store")), "by strips"));
}
