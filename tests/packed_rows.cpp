// Reductions with few terms and short rows of results take several rows in each batch. No result may show that.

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

#ifdef __AVX2__
TEST_CASE("packed rows need no turned copy of their matrix") {
    const tensor<float, 2> x = gf::full(1.0F, 2000, 3);
    const tensor<float, 2> w = gf::full(2.0F, 3, 3);
    tensor<float, 2> y;
    CHECK(!contains(loops_run([&] { y = gf::matmul(x, gf::transpose<0, 1>(w)); }), "36 bytes"));
    CHECK(std::count(y.begin(), y.end(), 6.0F) == 6000);
}
#endif
