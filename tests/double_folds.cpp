// A reduction along two short dimensions is one loop. No result may show that.

#include <gatherfuse/interop/pointer.hpp>

#include "support/loops_run.hpp"
#include "support/reference.hpp"

namespace {

ref::array reduced_twice(const ref::array& values, size_t outer, size_t inner, ref::reduction how) {
    return ref::reduce(ref::reduce(values, inner, how), outer, how);
}

/// Square windows of an image, as a tensor of rows, columns, and the rows and columns of each window.
struct square_windows {
    int64_t rows;
    int64_t columns;
    int64_t size;
    int64_t stride = 1;
    int64_t padding = 0;

    template <class Image, class... Bounds>
    [[nodiscard]] auto of(const Image& image, Bounds... bounds) const {
        return gf::gather_nd(
            image,
            gf::at(gf::reshape(gf::arange(rows) * stride - padding, rows, 1, 1, 1) + gf::unsqueeze<1>(gf::arange(size)),
                   gf::reshape(gf::arange(columns), columns, 1, 1) * stride + (gf::arange(size) - padding)),
            bounds...);
    }

    [[nodiscard]] ref::array expected(const ref::array& image, const ref::policy& bounds = ref::checked) const {
        ref::array picked({rows, columns, size, size});
        ref::for_each_position(picked.shape, [&](const ref::position& at) {
            const auto row = bounds(at[0] * stride + at[2] - padding, image.shape[0]);
            const auto column = bounds(at[1] * stride + at[3] - padding, image.shape[1]);
            picked[at] = row && column ? image[{*row, *column}] : 0;
        });
        return picked;
    }

    [[nodiscard]] ref::position image_shape() const {
        return {(rows - 1) * stride + size - 2 * padding, (columns - 1) * stride + size - 2 * padding};
    }
};

ref::array convolved(const ref::array& picked, const ref::array& weights) {
    return reduced_twice(ref::map(picked, weights, std::multiplies<>{}), 2, 3, ref::reduction::sum);
}

}  // namespace

TEMPLATE_TEST_CASE("pooling with channels last takes rows of any width, however they lie", "", float, double, int) {
    ref::generator random(220);
    for (const int64_t channels : {7, 8, 16, 17, 32, 45, 128, 150, 300}) {
        INFO(channels << " channels");
        const ref::array values = random.values({5, random.between(1, 3), 4, random.between(1, 4), channels}, -9, 9);
        const auto x = values.as<TestType, 5>();
        const ref::array greatest = reduced_twice(values, 1, 3, ref::reduction::amax);
        CHECK_SAME(gf::amax<1>(gf::amax<3>(x)), greatest);
        CHECK_SAME((gf::sum<0, 1>(gf::lazy(x) * x)),
                   reduced_twice(ref::map(values, values, std::multiplies<>{}), 0, 1, ref::reduction::sum));
        CHECK(ref::near(gf::mean<1, 3>(x), reduced_twice(values, 1, 3, ref::reduction::mean), 1e-6));
        for (int layout = 0; layout < 4; ++layout) {
            ref::laid_out<TestType, 5> operand(values, random);
            CHECK_SAME((gf::amax<1, 3>(operand.view())), greatest);
            ref::laid_out<TestType, 3> place(ref::array(greatest.shape), random);
            gf::assign(place.view(), gf::amax<1, 3>(x));
            CHECK_SAME(place.read(), greatest);
        }
    }
}

TEMPLATE_TEST_CASE("square windows of any stride are convolved and pooled", "", float, double) {
    ref::generator random(221);
    for (const int64_t stride : {1, 2, 3, 4, 5})
        for (const int64_t size : {1, 2, 3, 5, 9}) {
            const square_windows windows{6, random.between(16, 150), size, stride};
            INFO(windows.columns << " windows of " << size << ", " << stride << " apart");
            const auto image = random.values(windows.image_shape(), 0, 9).as<TestType, 2>();
            const auto weights = random.values({size, size}).as<TestType, 2>();
            const ref::array picked = windows.expected(image);
            const ref::array expected = convolved(picked, weights);
            CHECK_SAME((gf::sum<2, 3>(windows.of(image) * weights)), expected);
            CHECK_SAME((gf::amin<2, 3>(windows.of(image))), reduced_twice(picked, 2, 3, ref::reduction::amin));
            const tensor<std::uint8_t, 2> bytes = gf::cast<std::uint8_t>(image);
            CHECK_SAME((gf::sum<2, 3>(windows.of(bytes) * weights)), expected);
            ref::laid_out<TestType, 2> any(image, random);
            ref::laid_out<TestType, 2> place(ref::array(expected.shape), random);
            gf::assign(place.view(), gf::sum<2, 3>(windows.of(any.view()) * weights));
            CHECK_SAME(place.read(), expected);
        }
}

TEST_CASE("padded windows have their edges apart, and a checked one names its bad index") {
    ref::generator random(222);
    const ref::policy clamped = [](int64_t index, int64_t size) { return std::clamp<int64_t>(index, 0, size - 1); };
    const auto weights = random.values({3, 3}).as<float, 2>();
    for (const square_windows windows : {square_windows{20, 30, 3, 1, 1}, {250, 270, 3, 1, 1}, {260, 255, 3, 2, 1}}) {
        INFO(windows.rows << " rows");
        auto image = random.values(windows.image_shape(), -9, 9).as<float, 2>();
        CHECK_SAME((gf::sum<2, 3>(windows.of(image, gf::fill(0.0F)) * weights)),
                   convolved(windows.expected(image, ref::skipping), weights));
        CHECK_THROWS_AS(gf::eval(gf::sum<2, 3>(windows.of(image) * weights)), gf::index_error);
        const ref::array expected = convolved(windows.expected(image, clamped), weights);
        const auto blurred = [&] { return gf::sum<2, 3>(windows.of(image, gf::clamp) * weights); };
        CHECK_SAME(gf::relu(blurred()), ref::map(expected, [](double value) { return std::max(value, 0.0); }));
        image = blurred();
        CHECK_SAME(image, expected);
    }
}

TEST_CASE("a filter that is small for its many terms has its edges apart too") {
    ref::generator random(227);
    const square_windows windows{70, 70, 3, 1, 1};
    const auto image = random.values(windows.image_shape()).as<float, 2>();
    const auto weights = random.values({3, 3}).as<float, 2>();
    const auto filtered = gf::sum<2, 3>(windows.of(image, gf::fill(0.0F)) * weights);
    CHECK(contains(gf::explain(filtered), "edges apart"));
    CHECK_SAME(filtered, convolved(windows.expected(image, ref::skipping), weights));
}

TEMPLATE_TEST_CASE("each of a few channels has weights of its own, however those lie", "", float, double) {
    ref::generator random(228);
    for (const int64_t channels : {2, 3, 5, 8})
        for (const square_windows windows : {square_windows{40, 45, 3}, {33, 2, 2}, {5, 45, 3}, {40, 21, 3, 2}}) {
            INFO(channels << " channels, " << windows.rows << " by " << windows.columns);
            const ref::position shape = windows.image_shape();
            const auto image = random.values({shape[0], shape[1], channels}).as<TestType, 3>();
            const ref::array weights = random.values({windows.size, windows.size, channels});
            const ref::array expected = convolved(windows.of(image), weights);
            CHECK_SAME((gf::sum<2, 3>(windows.of(image) * weights.as<TestType, 3>())), expected);
            ref::laid_out<TestType, 3> moved(weights, random);
            CHECK_SAME((gf::sum<2, 3>(windows.of(image) * moved.view())), expected);
        }
}

TEST_CASE("two dimensions at once give the same bits on any number of threads") {
    ref::generator random(223);
    const auto weights = random.reals({3, 3}).as<float, 2>();
    for (const int64_t stride : {1, 2}) {
        const square_windows windows{300, 333, 3, stride, 1};
        const auto image = random.reals(windows.image_shape()).as<float, 2>();
        const auto on = [&](int threads) {
            const thread_count scope(threads);
            return gf::eval(gf::sum<2, 3>(windows.of(image, gf::clamp) * weights));
        };
        CHECK(same_bits(on(1), on(5)));
    }
}

TEST_CASE("two dimensions at once keep NaNs, and sum negative zeros to zero") {
    tensor<float, 4> x = gf::full(-0.0F, 30, 2, 3, 40);
    x(7, 1, 0, 33) = std::numeric_limits<float>::quiet_NaN();
    const tensor<float, 2> sums = gf::sum<1, 2>(x);
    CHECK(std::count_if(sums.begin(), sums.end(), [](float sum) { return sum == 0 && !std::signbit(sum); }) == 1199);
    CHECK(std::isnan(gf::eval(gf::amax<1, 2>(x))(7, 33)));
}

TEST_CASE("a convolution through windows is one loop, with no temporary") {
    const square_windows windows{100, 100, 3};
    const tensor<float, 2> image = gf::full(1.0F, 102, 102);
    const tensor<float, 2> weights = gf::full(2.0F, 3, 3);
    const std::string plan = gf::explain(gf::sum<2, 3>(windows.of(image) * weights));
    INFO(plan);
    CHECK(plan.find("loop:") == plan.rfind("loop:"));
    CHECK(!contains(plan, "temporary"));
}

TEMPLATE_TEST_CASE("dimensions that run on into each other are reduced as one", "", float, double, int) {
    ref::generator random(224);
    for (const int64_t height : {1, 3, 7, 28})
        for (const int64_t width : {1, 4, 5, 40}) {
            INFO(height << " by " << width);
            const ref::array values = random.values({3, 5, height, width}, -9, 9);
            const auto x = values.as<TestType, 4>();
            const auto weights = random.values({width}).as<TestType, 1>();
            const ref::array planes = reduced_twice(values, 2, 3, ref::reduction::sum);
            CHECK(ref::near(gf::mean<2, 3>(x), reduced_twice(values, 2, 3, ref::reduction::mean), 1e-6));
            CHECK_SAME((gf::sum<0, 2, 3>(x)), ref::reduce(planes, 0, ref::reduction::sum));
            CHECK_SAME(gf::sum(x, 3, 2), planes);
            CHECK_SAME((gf::amin<1, 2>(x)), reduced_twice(values, 1, 2, ref::reduction::amin));
            CHECK_SAME((gf::sum<2, 3>(gf::lazy(x) * weights)),
                       reduced_twice(ref::map(values, weights, std::multiplies<>{}), 2, 3, ref::reduction::sum));
            for (int layout = 0; layout < 4; ++layout) {
                ref::laid_out<TestType, 4> any(values, random);
                CHECK_SAME((gf::sum<2, 3>(any.view())), planes);
            }
        }
}

TEMPLATE_TEST_CASE("planes are pooled along two dimensions, or along one that a reshape made of them", "", float,
                   double) {
    ref::generator random(229);
    for (const int64_t height : {1, 2, 3})
        for (const int64_t width : {2, 3, 4})
            for (const int64_t columns : {5, 16, 37}) {
                INFO(columns << " windows of " << height << " by " << width);
                const auto x = random.values({2, 7, height, columns, width}, -9, 9).as<TestType, 5>();
                const ref::array expected = reduced_twice(x, 2, 4, ref::reduction::amax);
                CHECK_SAME((gf::amax<2, 4>(x)), expected);
                CHECK_SAME(gf::amax<3>(gf::reshape(gf::transpose<2, 3>(x), 2, 7, columns, height * width)), expected);
                CHECK_SAME(gf::amax<2>(gf::reshape(gf::transpose<2, 3>(x), 14, columns, height * width)),
                           ref::reshape(expected, {14, columns}));
                CHECK_SAME((gf::amax<2, 3>(gf::reshape(gf::transpose<2, 3>(x), 2, 7, columns, height * width))),
                           ref::reduce(expected, 2, ref::reduction::amax));
                const auto pixels = random.values({7, height, 3, width, columns}, -9, 9).as<TestType, 5>();
                CHECK_SAME(gf::sum<2>(gf::reshape(gf::transpose<1, 2>(pixels), 7, 3, height * width, columns)),
                           reduced_twice(pixels, 1, 3, ref::reduction::sum));
                CHECK_SAME(gf::sum<0>(gf::reshape(gf::transpose<0, 1>(pixels), 7 * height, 3, width, columns)),
                           reduced_twice(pixels, 0, 1, ref::reduction::sum));
            }
}

TEST_CASE("a partial reduction that is also wanted keeps its own values") {
    ref::generator random(225);
    const auto x = random.values({6, 9, 40}, -9, 9).as<float, 3>();
    const auto rows = gf::sum<2>(x);
    const auto copy = [&] { return rows; };
    const ref::array partial = ref::reduce(x, 2, ref::reduction::sum);
    const ref::array expected =
        ref::map(ref::unsqueeze(ref::reduce(partial, 1, ref::reduction::sum), 1), partial, std::plus<>{});
    CHECK_SAME(gf::unsqueeze<1>(gf::sum<1>(copy())) + copy(), expected);
    CHECK_SAME(copy() + gf::unsqueeze<1>(gf::sum<1>(copy())), expected);
}

TEST_CASE("bags of bags are one bag, whose bad index is named") {
    ref::generator random(226);
    const auto table = random.values({50, 24}, -9, 9).as<float, 2>();
    auto ids = random.indices({40, 4, 5}, 50).as<int, 3>();
    CHECK_SAME((gf::sum<1, 2>(gf::index_select<0>(table, ids))),
               reduced_twice(ref::index_select(table, 0, ids), 1, 2, ref::reduction::sum));
    ids(17, 2, 3) = 50;
    CHECK(contains(INDEX_ERROR(gf::eval(gf::sum<1, 2>(gf::index_select<0>(table, ids)))), "index 50 at [17, 2, 3]"));
}
