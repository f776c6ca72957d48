// A table that every row of a reduction reads may be copied first, turned. No result may show that.

#include <gatherfuse/interop/pointer.hpp>

#include "support/loops_run.hpp"
#include "support/reference.hpp"

namespace {

ref::array products_of(const ref::array& x, const ref::array& w) {
    return ref::map(ref::unsqueeze(x, 2), ref::unsqueeze(w, 0), std::multiplies<>{});
}

}  // namespace

TEMPLATE_TEST_CASE("rows are multiplied by one table, however that lies", "", float, double, int) {
    ref::generator random(130);
    for (const int64_t terms : {2, 5, 13, 32, 33, 70})
        for (const int64_t columns : {2, 3, 7, 12, 33, 70}) {
            const int64_t rows = random.between(32, 64) + 1024 / (terms * columns) * 2;
            INFO(rows << " by " << terms << " by " << columns);
            const auto x = random.values({rows, terms}, -9, 9).as<TestType, 2>();
            const auto w = random.values({terms, columns}, -9, 9).as<TestType, 2>();
            const tensor<TestType, 2> turned = gf::transpose<0, 1>(w);
            const tensor<TestType, 2> backwards = xt::flip(w, 1);
            const ref::array expected = ref::reduce(products_of(x, w), 1, ref::reduction::sum);
            CHECK_SAME(gf::matmul(x, w), expected);
            CHECK_SAME(gf::matmul(x, gf::transpose<0, 1>(turned)), expected);
            CHECK_SAME(gf::matmul(x, gf::view(&backwards(0, columns - 1), {terms, columns}, {columns, -1})), expected);
            CHECK_SAME(gf::amax<2>(gf::unsqueeze<1>(x) * turned),
                       ref::reduce(products_of(x, w), 1, ref::reduction::amax));
        }
}

TEST_CASE("a table that lies the wrong way still gets a fused loop") {
    const tensor<float, 2> x = gf::full(1.0F, 200, 96);
    const tensor<float, 2> w = gf::full(2.0F, 96, 2);
    tensor<float, 2> y;
    const std::string loops = loops_run([&] { y = gf::matmul(x, w); });
    CHECK(std::count(y.begin(), y.end(), 192.0F) == 400);
    if (gf::detail::simd_element<float>) CHECK((!contains(loops, "by strips") && contains(loops, "768 bytes")));
}

TEST_CASE("a turned table may be overwritten, computed, or differentiated") {
    ref::generator random(131);
    const auto x = random.values({40, 40}, -9, 9).as<float, 2>();
    const auto w = random.values({40, 40}, -9, 9).as<float, 2>();
    const tensor<float, 2> turned = gf::transpose<0, 1>(w);
    const ref::array expected = ref::reduce(products_of(x, w), 1, ref::reduction::sum);

    tensor<float, 2> table = turned;
    gf::assign(table, gf::matmul(x, gf::transpose<0, 1>(table)));
    CHECK_SAME(table, expected);
    tensor<float, 2> rows = x;
    gf::assign(rows, gf::matmul(rows, gf::transpose<0, 1>(turned)));
    CHECK_SAME(rows, expected);

    const auto computed = gf::cache(gf::sum<0>(gf::unsqueeze<0>(turned)));
    CHECK_SAME(gf::matmul(x, gf::transpose<0, 1>(computed)), expected);

    const auto loss = [&](const auto& v, const auto& m) { return gf::sum(gf::matmul(v, m) * x); };
    CHECK_SAME(std::get<0>(gf::grad(loss, rows, turned)), expected);
}

TEST_CASE("a table that no cache keeps is shared by the rows of a reduction that has no fused loop") {
    ref::generator random(262);
    const auto rows = random.values({2, 3000, 1}, -99, 99).as<float, 3>();
    const auto table = random.values({3000, 24}, -99, 99).as<float, 2>();
    const ref::array sums = ref::map(rows, table, std::plus<>{});
    CHECK_SAME(gf::argmin<1>(gf::lazy(rows) + table), ref::reduce(sums, 1, ref::reduction::argmin));
    CHECK(ref::near(gf::logsumexp<1>(gf::lazy(rows) + table), ref::reduce(sums, 1, ref::reduction::logsumexp), 1e-5));
}

TEST_CASE("tiles that write their own results sum negative zeros to zero") {
    const tensor<float, 2> table = gf::full(-0.0F, 3, 24);
    const tensor<int, 2> bags = gf::full(1, 100, 4);
    const tensor<float, 2> sums = gf::sum<1>(gf::index_select<0>(table, bags));
    CHECK(std::count_if(sums.begin(), sums.end(), [](float sum) { return sum == 0 && !std::signbit(sum); }) == 2400);
}
