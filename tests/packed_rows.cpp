// Stores, and reductions with few terms, take several short rows in each batch. No result may show that.

#include <gatherfuse/interop/pointer.hpp>

#include "support/loops_run.hpp"
#include "support/reference.hpp"

namespace {

/// For each row of `x`: its `terms` against each column of `table`, along the second last dimension.
ref::array pairs_of(const ref::array& x, const ref::array& table, const std::function<double(double, double)>& term) {
    return ref::map(ref::unsqueeze(x, x.shape.size()), ref::unsqueeze(table, table.shape.size() - 2), term);
}

ref::array matrix_product(const ref::array& x, const ref::array& table) {
    return ref::reduce(pairs_of(x, table, std::multiplies<>{}), x.shape.size() - 1, ref::reduction::sum);
}

}  // namespace

TEMPLATE_TEST_CASE("short vectors are multiplied by one small matrix, however both lie", "", float, double) {
    ref::generator random(210);
    for (const int64_t terms : {2, 3, 4, 5})
        for (int64_t columns = 2; columns <= 9; ++columns)
            for (const int64_t rows : {random.between(16, 23), random.between(700, 707)}) {
                INFO(rows << " by " << terms << " by " << columns);
                const auto padded = random.values({rows, terms + 2}, -9, 9).as<TestType, 2>();
                const auto inside = gf::view(&padded(0, 1), {rows, terms}, {terms + 2, 1});
                const tensor<TestType, 2> x = inside;
                const auto w = random.values({terms, columns}, -9, 9).as<TestType, 2>();
                const tensor<TestType, 2> turned = gf::transpose<0, 1>(w);
                const tensor<TestType, 2> upside_down = xt::flip(x, 0);
                const tensor<TestType, 2> by_columns = gf::transpose<0, 1>(x);
                const ref::array expected = matrix_product(x, w);
                CHECK_SAME(gf::matmul(x, w), expected);
                CHECK_SAME(gf::matmul(inside, gf::transpose<0, 1>(turned)), expected);
                CHECK_SAME(gf::matmul(gf::transpose<0, 1>(by_columns), w), expected);
                CHECK_SAME(gf::matmul(gf::view(&upside_down(rows - 1, 0), {rows, terms}, {-terms, 1}), w), expected);

                tensor<TestType, 2> wider = gf::full(TestType{7}, rows, columns + 1);
                auto place = gf::view(wider.data(), {rows, columns}, {columns + 1, 1});
                gf::assign(place, gf::matmul(x, w));
                CHECK_SAME(place, expected);
                CHECK(gf::item(gf::all(gf::select<1>(wider, columns) == 7)));
            }
}

TEMPLATE_TEST_CASE("packed rows take other functions and reductions", "", float, double) {
    ref::generator random(211);
    for (const int64_t terms : {2, 3, 4})
        for (const int64_t columns : {2, 3, 4}) {
            INFO(terms << " by " << columns);
            const auto x = random.values({503, terms}, -9, 9).as<TestType, 2>();
            const auto w = random.values({terms, columns}, -9, 9).as<TestType, 2>();
            const auto gaps = [&] { return gf::unsqueeze<2>(x) - w; };
            const ref::array differences = pairs_of(x, w, std::minus<>{});
            CHECK_SAME(gf::amin<1>(gaps()), ref::reduce(differences, 1, ref::reduction::amin));
            CHECK_SAME(gf::prod<1>(gaps()), ref::reduce(differences, 1, ref::reduction::prod));
            CHECK_SAME(gf::mean<1>(gaps() * 12),
                       ref::reduce(ref::map(differences, [](double d) { return d * 12; }), 1, ref::reduction::mean));
            CHECK_SAME(
                gf::sum<1>(gf::where(gaps() > 0, gf::unsqueeze<2>(x), 1)),
                ref::reduce(pairs_of(x, w, [](double a, double b) { return a > b ? a : 1; }), 1, ref::reduction::sum));
            CHECK_SAME(
                gf::sum<1>(gf::where(gaps(), w, 1)),
                ref::reduce(pairs_of(x, w, [](double a, double b) { return a != b ? b : 1; }), 1, ref::reduction::sum));
        }
}

TEMPLATE_TEST_CASE("packed rows are widened as they are loaded", "", std::uint8_t, std::int16_t, int) {
    ref::generator random(214);
    for (const int64_t channels : {2, 3, 4}) {
        const auto image = random.values({9, 31, channels}, 0, 100).as<TestType, 3>();
        const auto mix = random.values({channels, 3}, -9, 9).as<float, 2>();
        const ref::array expected = matrix_product(image, ref::unsqueeze(mix, 0));
        CHECK_SAME(gf::matmul(gf::cast<float>(image), mix), expected);
        CHECK_SAME(gf::matmul(gf::cast<float>(image), gf::eval(gf::cast<double>(mix))), expected);
    }
}

TEST_CASE("packed rows may have a matrix for each batch, or for each row") {
    ref::generator random(212);
    const auto clouds = random.values({5, 37, 3}, -9, 9).as<float, 3>();
    const auto rotations = random.values({5, 3, 3}, -9, 9).as<float, 3>();
    CHECK_SAME(gf::matmul(clouds, rotations), matrix_product(clouds, rotations));

    const auto points = random.values({301, 2}, -9, 9).as<float, 2>();
    const auto own = random.values({301, 2, 2}, -9, 9).as<float, 3>();
    CHECK_SAME(gf::sum<1>(gf::unsqueeze<2>(points) * own),
               ref::reduce(ref::map(ref::unsqueeze(points, 2), own, std::multiplies<>{}), 1, ref::reduction::sum));
}

TEST_CASE("packed rows are divided into tasks and blocks, and may replace their own operand") {
    ref::generator random(213);
    const auto x = random.values({70'001, 3}, -9, 9).as<float, 2>();
    const auto w = random.values({3, 3}, -9, 9).as<float, 2>();
    const ref::array expected = matrix_product(x, w);
    CHECK_SAME(gf::matmul(x, w), expected);
    CHECK_SAME(gf::matmul(x, w) + x, ref::map(expected, x, std::plus<>{}));
    tensor<float, 2> moved = x;
    gf::assign(moved, gf::matmul(moved, w));
    CHECK_SAME(moved, expected);
}

TEST_CASE("a packed row keeps its NaNs to itself, and sums negative zeros to zero") {
    tensor<float, 2> x = gf::full(-0.0F, 100, 3);
    x(41, 1) = std::numeric_limits<float>::quiet_NaN();
    const tensor<float, 2> w = gf::full(2.0F, 3, 3);
    const tensor<float, 2> y = gf::matmul(x, w);
    CHECK(std::count_if(y.begin(), y.end(), [](float sum) { return sum == 0 && !std::signbit(sum); }) == 297);
    CHECK(std::all_of(&y(41, 0), &y(42, 0), [](float sum) { return std::isnan(sum); }));
}

TEMPLATE_TEST_CASE("each row of a reduction may pick its own small matrix", "", float, double) {
    ref::generator random(215);
    for (const int64_t terms : {2, 3, 4})
        for (const int64_t columns : {2, 3, 4}) {
            INFO(columns << " by " << terms);
            const auto bones = random.values({11, columns, terms}, -9, 9).as<TestType, 3>();
            const auto x = random.values({101, 1, 1, terms}, -9, 9).as<TestType, 4>();
            auto ids = random.indices({101, 3}, 11).as<int, 2>();
            const auto moved = [&] { return gf::sum<3>(gf::index_select<0>(bones, ids) * x); };
            CHECK_SAME(moved(), ref::reduce(ref::map(ref::index_select(bones, 0, ids), x, std::multiplies<>{}), 3,
                                            ref::reduction::sum));
            ids(57, 1) = 11;
            CHECK_THROWS_AS(gf::eval(moved()), gf::index_error);
            CHECK_THROWS_AS(
                gf::eval(gf::sum<3>(gf::index_select<0>(gf::full(TestType{1}, 11, columns, terms), ids) * x)),
                gf::index_error);
        }
}

TEMPLATE_TEST_CASE("each row may have a matrix that fills two registers", "", float, double) {
    ref::generator random(219);
    for (const int64_t terms : {2, 3, 4})
        for (int64_t columns = 2; columns <= 9; ++columns) {
            INFO(columns << " by " << terms);
            const int64_t rows = random.between(40, 47);
            const auto blocks = random.values({rows, columns, terms}, -9, 9).as<TestType, 3>();
            const tensor<TestType, 3> turned = gf::transpose<1, 2>(blocks);
            const tensor<std::int8_t, 3> bytes = blocks;
            const auto nodes = random.values({7, 1, terms}, -9, 9).as<TestType, 3>();
            const auto ids = random.indices({rows}, 7).as<int, 1>();
            const tensor<TestType, 3> x = gf::index_select<0>(nodes, ids);
            const ref::array expected = ref::reduce(ref::map(blocks, x, std::multiplies<>{}), 2, ref::reduction::sum);
            CHECK_SAME(gf::sum<2>(gf::lazy(blocks) * x), expected);
            CHECK_SAME(gf::sum<2>(gf::lazy(bytes) * x), expected);
            CHECK_SAME(gf::sum<2>(blocks * gf::index_select<0>(nodes, ids)), expected);
            CHECK_SAME(gf::sum<1>(turned * gf::transpose<1, 2>(x)), expected);
        }
}

TEMPLATE_TEST_CASE("a store of short rows takes a broadcast row and column, however they lie", "", float, double) {
    ref::generator random(216);
    for (int64_t columns = 2; columns <= 9; ++columns)
        for (const int64_t rows : {random.between(150, 157), random.between(40'000, 40'007)}) {
            INFO(rows << " by " << columns);
            const ref::array values = random.values({rows, columns}, -9, 9);
            const auto bias = random.values({columns}, -9, 9).as<TestType, 1>();
            const auto mass = random.values({rows}, -9, 9).as<std::int16_t, 1>();
            const auto formula = [&](const auto& x) { return (gf::lazy(x) - bias) * gf::unsqueeze<1>(mass); };
            const ref::array expected =
                ref::map(ref::map(values, bias, std::minus<>{}), ref::unsqueeze(mass, 1), std::multiplies<>{});
            auto x = values.as<TestType, 2>();
            CHECK_SAME(formula(x), expected);
            gf::assign(x, formula(x));
            CHECK_SAME(x, expected);
            if (rows > 1000) continue;
            for (int layout = 0; layout < 8; ++layout) {
                ref::laid_out<TestType, 2> any(values, random);
                CHECK_SAME(formula(any.view()), expected);
                gf::assign(any.view(), formula(any.view()));
                CHECK_SAME(any.read(), expected);
            }
        }
}

TEST_CASE("packed rows of a store start afresh in each plane") {
    ref::generator random(217);
    for (const int64_t rows : {2, 5, 7, 23}) {
        const auto clouds = random.values({61, rows, 3}, -9, 9).as<float, 3>();
        const auto centres = random.values({61, 3}, -9, 9).as<float, 2>();
        CHECK_SAME(clouds - gf::unsqueeze<1>(centres), ref::map(clouds, ref::unsqueeze(centres, 1), std::minus<>{}));
    }
}

TEMPLATE_TEST_CASE("a store of short rows picks them by lists of columns", "", float, double) {
    ref::generator random(218);
    for (const int64_t size : {2, 3, 4, 7, 20})
        for (const int64_t columns : {2, 3, 5}) {
            INFO(columns << " of " << size);
            const auto u = random.values({random.between(300, 307), size}, -9, 9).as<TestType, 2>();
            auto first = random.indices({columns}, size).as<int, 1>();
            const auto second = random.values({columns}, -size, size - 1).as<int, 1>();
            const auto products = [&] {
                return gf::index_select<1>(u, first) * gf::index_select<1>(u, second, gf::wrap);
            };
            const ref::array wrapped =
                ref::map(second, [&](double k) { return k < 0 ? k + static_cast<double>(size) : k; });
            CHECK_SAME(products(),
                       ref::map(ref::index_select(u, 1, first), ref::index_select(u, 1, wrapped), std::multiplies<>{}));
            first(columns - 1) = static_cast<int>(size);
            CHECK_THROWS_AS(gf::eval(products()), gf::index_error);
        }
}

TEST_CASE("a cross product by lists of columns may replace its operand") {
    ref::generator random(219);
    auto u = random.values({50'001, 3}, -9, 9).as<float, 2>();
    const auto v = random.values({50'001, 3}, -9, 9).as<float, 2>();
    const tensor<int, 1> next = {1, 2, 0};
    const tensor<int, 1> last = {2, 0, 1};
    const auto half = [&](const ref::array& of_u, const ref::array& of_v) {
        return ref::map(ref::index_select(u, 1, of_u), ref::index_select(v, 1, of_v), std::multiplies<>{});
    };
    const ref::array expected = ref::map(half(next, last), half(last, next), std::minus<>{});
    gf::assign(u, gf::index_select<1>(u, next) * gf::index_select<1>(v, last) -
                      gf::index_select<1>(u, last) * gf::index_select<1>(v, next));
    CHECK_SAME(u, expected);
}

#ifdef __AVX2__
TEST_CASE("packed rows of a store need no strips") {
    const tensor<float, 2> x = gf::full(1.0F, 2000, 3);
    const tensor<float, 1> bias = {1, 2, 3};
    const tensor<int, 1> next = {1, 2, 0};
    CHECK(!contains(gf::explain(gf::lazy(x) + bias), "by strips"));
    CHECK(!contains(gf::explain(gf::index_select<1>(x, next) * x), "by strips"));
}

TEST_CASE("packed rows need no turned copy of their matrix") {
    const tensor<float, 2> x = gf::full(1.0F, 2000, 3);
    const tensor<float, 2> w = gf::full(2.0F, 3, 3);
    tensor<float, 2> y;
    CHECK(!contains(loops_run([&] { y = gf::matmul(x, gf::transpose<0, 1>(w)); }), "36 bytes"));
    CHECK(std::count(y.begin(), y.end(), 6.0F) == 6000);
}
#endif
