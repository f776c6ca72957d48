// Elements that have no batches of their own, such as complex numbers, 16-bit floats and bytes, are still worked on
// many at a time.

#include <complex>

#include "support/reference.hpp"

namespace {

template <class Real>
tensor<std::complex<Real>, 1> complex_values(ref::generator& random, int64_t count) {
    tensor<std::complex<Real>, 1> made = gf::zeros<std::complex<Real>>(count);
    for (auto& number : made)
        number = {static_cast<Real>(random.between(-99, 99)) / 7, static_cast<Real>(random.between(-99, 99)) / 7};
    return made;
}

}  // namespace

TEMPLATE_TEST_CASE("complex arithmetic gives each element what it would alone", "", float, double) {
    ref::generator random(250);
    for (const int64_t count : {1, 7, 300, 2059, 5003}) {
        INFO(count << " numbers");
        const auto a = complex_values<TestType>(random, count);
        const auto b = complex_values<TestType>(random, count);
        const auto formula = gf::lazy(a) * b - (-gf::lazy(b) + a) * a;
        const tensor<std::complex<TestType>, 1> all = formula;
        int64_t different = 0;
        double furthest = 0;
        for (int64_t i = 0; i < count; ++i) {
            const std::complex<double> x = a(i);
            const std::complex<double> y = b(i);
            different += all(i) == formula(i) ? 0 : 1;
            furthest = std::max(furthest, std::abs(std::complex<double>(all(i)) - (x * y - (x - y) * x)));
        }
        CHECK(different == 0);
        CHECK(furthest < 1e-3);
    }
}

TEMPLATE_TEST_CASE("a complex product is infinite if one factor is, in any lane", "", float, double) {
    constexpr TestType infinity = std::numeric_limits<TestType>::infinity();
    using number = std::complex<TestType>;
    for (int64_t place = 2000; place < 2017; ++place) {
        tensor<number, 1> a = gf::full(number(1, 2), 3000);
        a(place) = {infinity, infinity};
        a *= gf::full(number(1, 0), 3000);
        CHECK(a(place) == number(infinity, infinity));
        CHECK(std::count(a.begin(), a.end(), number(1, 2)) == 2999);
    }
}

TEMPLATE_TEST_CASE("complex rows of any length are summed", "", float, double) {
    using number = std::complex<TestType>;
    for (const int64_t length : {1, 15, 16, 33, 512, 513, 550, 2100}) {
        INFO("rows of " << length);
        const tensor<number, 2> rows = gf::expand(gf::cast<number>(gf::arange(length)) * number(1, -2), 5, length);
        const auto total = static_cast<TestType>(length * (length - 1)) / 2;
        const tensor<number, 1> sums = gf::sum<1>(rows);
        CHECK(std::count(sums.begin(), sums.end(), number(total, -2 * total)) == 5);
    }
}

TEMPLATE_TEST_CASE("a mask chooses whole elements of any type", "", gf::half, gf::bfloat16, std::complex<double>) {
    ref::generator random(251);
    const int64_t count = 2100;
    const auto mask = random.values({count}, 0, 1).as<bool, 1>();
    const tensor<TestType, 1> a = gf::cast<TestType>(random.values({count}, 1, 99).as<float, 1>());
    const tensor<TestType, 1> filled = gf::masked_fill(a, mask, -1.0F);
    const auto same = [](const TestType& x, const TestType& y) {
        return std::bit_cast<std::array<char, sizeof x>>(x) == std::bit_cast<std::array<char, sizeof y>>(y);
    };
    int64_t right = 0;
    for (int64_t i = 0; i < count; ++i) right += same(filled(i), mask(i) ? TestType(-1.0F) : a(i)) ? 1 : 0;
    CHECK(right == count);
}

TEMPLATE_TEST_CASE("wide rows of small elements are scattered", "", std::int8_t, std::uint8_t, std::int16_t) {
    ref::generator random(252);
    for (const int64_t width : {31, 32, 64, 77, 200}) {
        INFO("rows of " << width);
        const auto self = random.values({40, width}, 0, 9).as<TestType, 2>();
        const auto rows = random.values({300, width}, 0, 3).as<TestType, 2>();
        const auto index = random.indices({300}, 40).as<int, 1>();
        const gf::index_plan plan(index, 40);
        CHECK_SAME(gf::index_copy<0>(self, index, rows), ref::index_put(self, 0, index, rows));
        CHECK_SAME(gf::index_copy<0>(self, plan, rows), ref::index_put(self, 0, index, rows));
        CHECK_SAME(gf::index_add<0>(self, plan, rows), ref::index_put(self, 0, index, rows, ref::reduction::sum));
        CHECK_SAME(gf::index_reduce<0>(self, index, rows, gf::reduce::amax),
                   ref::index_put(self, 0, index, rows, ref::reduction::amax));
    }
}

TEMPLATE_TEST_CASE("the magnitude of the lowest integer wraps, in every lane", "", std::int32_t, int64_t) {
    constexpr TestType lowest = std::numeric_limits<TestType>::lowest();
    tensor<TestType, 1> x = gf::cast<TestType>(gf::arange(1000) - 500);
    x(3) = x(999) = lowest;
    const tensor<TestType, 1> magnitudes = gf::abs(x);
    int64_t right = 0;
    for (int64_t i = 0; i < 1000; ++i) right += magnitudes(i) == (x(i) == lowest ? lowest : std::abs(i - 500)) ? 1 : 0;
    CHECK(right == 1000);
}

TEST_CASE("rows of every length are converted to their last element, and no further") {
    ref::generator random(259);
    for (const int64_t first : {1, 120})
        for (int64_t length = first; length < first + 35; ++length) {
            INFO("rows of " << length);
            const ref::array values = random.values({3, length + 1}, 0, 100);
            const auto reals = values.as<float, 2>();
            const auto bytes = values.as<std::uint8_t, 2>();
            tensor<int, 2> whole = gf::full(-1, 3, length + 1);
            tensor<float, 2> widened = gf::full(-1.F, 3, length + 1);
            gf::assign(gf::slice<1>(whole, 0, length), gf::cast<int>(gf::slice<1>(reals, 0, length)));
            gf::assign(gf::slice<1>(widened, 0, length), gf::slice<1>(bytes, 0, length));
            const ref::array expected = gf::where(gf::arange(length + 1) < length, reals, -1.F);
            CHECK_SAME(whole, expected);
            CHECK_SAME(widened, expected);
        }
}

TEMPLATE_TEST_CASE("a value that needs over 32 bits is cast whole, among others that do not", "", float, double) {
    for (const TestType large : {0x1p31F, -0x1p31F, 0x1p31F - 128, -0x1p40F}) {
        tensor<TestType, 1> x = gf::cast<TestType>(gf::arange(400)) * 0.75 - 100;
        x(211) = large;
        const tensor<int64_t, 1> expected = xt::cast<int64_t>(x);
        CHECK((gf::eval(gf::cast<int64_t>(x)) == expected));
        x(211) = NAN;
        CHECK(gf::eval(gf::cast<int64_t>(x))(211) == INT64_MIN);
    }
}
