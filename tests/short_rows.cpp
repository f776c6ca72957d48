// Rows of a few elements, and reductions of a few terms, have loops of their own. So has a division of integers.

#include "support/loops_run.hpp"
#include "support/reference.hpp"

TEMPLATE_TEST_CASE("narrow rows are computed, and leave their neighbours alone", "", float, double) {
    ref::generator random(70);
    constexpr int64_t count = 1301;
    for (int64_t width = 1; width <= 9; ++width) {
        INFO("rows of " << width);
        const auto x = random.values({50, width}).as<TestType, 2>();
        const auto w = random.values({count, 1}).as<TestType, 2>();
        const auto index = random.indices({count}, 50).as<int, 1>();
        const ref::array picked = ref::index_select(x, 0, index);
        CHECK_SAME(gf::index_select<0>(x, index), picked);
        const ref::array expected = ref::map(picked, w, std::multiplies<>{});
        tensor<TestType, 2> padded = gf::zeros<TestType>(count, width + 1) + 7;
        gf::assign(gf::slice<1>(padded, 0, width), gf::index_select<0>(x, index) * w);
        CHECK_SAME(gf::slice<1>(padded, 0, width), expected);
        CHECK(std::count(padded.begin(), padded.end(), TestType{7}) == count);
        // Strips spread each weight along its row.
        CHECK_SAME(gf::slice<1>(gf::expand(w, count, width), 0, width),
                   ref::map(picked, w, [](double, double b) { return b; }));
        const auto columns = random.indices({3}, width).as<int, 1>();
        CHECK_SAME(gf::index_select<1>(padded, columns), ref::index_select(padded, 1, columns));
    }
}

TEMPLATE_TEST_CASE("small tables are repeated, transposed and shuffled", "", float, double) {
    ref::generator random(73);
    for (int round = 0; round < 150; ++round) {
        const int64_t count = random.between(30, 700);
        const int64_t rows = random.between(1, 6);
        const int64_t columns = random.between(1, 6);
        INFO(count << " tables of " << rows << " by " << columns);
        const ref::array values = random.values({count, rows, columns}, -99, 99);
        const auto check = [&](const auto& x) {
            ref::array turned({count, columns, rows});
            ref::array repeated({count, rows, columns});
            ref::for_each_position(values.shape, [&](const ref::position& at) {
                turned[{at[0], at[2], at[1]}] = values[at];
                repeated[at] = values[{at[0], 0, at[2]}];
            });
            CHECK_SAME(turned, gf::transpose<1, 2>(x));
            CHECK_SAME(gf::expand(gf::slice<1>(x, 0, 1), count, rows, columns), repeated);
            CHECK_SAME(x * gf::slice<1>(x, 0, 1), ref::map(values, repeated, std::multiplies<>{}));
            const auto list = random.indices({random.between(1, 5)}, columns).template as<int, 1>();
            CHECK_SAME(gf::index_select<2>(x, list), ref::index_select(values, 2, list));
        };
        auto adjacent = values.as<TestType, 3>();
        check(gf::view(adjacent.data(), count, rows, columns));
        check(ref::laid_out<TestType, 3>(values, random).view());
    }
}

TEMPLATE_TEST_CASE("a few planes are interleaved, and parted again", "", float, double, std::int16_t) {
    ref::generator random(85);
    for (int round = 0; round < 200; ++round) {
        const int64_t planes = random.between(2, 5);
        const int64_t length = random.between(1, round % 4 == 0 ? 1500 : 40);
        const int64_t run = random.between(1, 8);
        INFO(planes << " planes of " << length << " runs of " << run);
        const ref::array values = random.values({2, planes, length, run}, -9999, 9999);
        ref::array turned({2, length, planes, run});
        ref::for_each_position(values.shape,
                               [&](const ref::position& at) { turned[{at[0], at[2], at[1], at[3]}] = values[at]; });
        const auto x = values.as<TestType, 4>();
        const auto joined = turned.as<TestType, 4>();
        CHECK_SAME(turned, gf::transpose<1, 2>(x));
        CHECK_SAME(values, gf::transpose<1, 2>(joined));
    }
}

TEST_CASE("the parts of a row are joined in one pass") {
    ref::generator random(74);
    const auto table = random.values({50, 16}).as<float, 2>();
    const auto index = random.indices({5000}, 50).as<int, 1>();
    const auto extra = random.values({5000, 3}).as<float, 2>();
    tensor<float, 2> joined;
    CHECK(contains(loops_run([&] { joined = gf::cat<1>(extra, gf::index_select<0>(table, index), extra); }),
                   "pass: 3 loops"));
    CHECK_SAME(gf::slice<1>(joined, 0, 3), extra);
    CHECK_SAME(gf::slice<1>(joined, 3, 19), ref::index_select(table, 0, index));
    CHECK_SAME(gf::slice<1>(joined, 19, 22), extra);
}

TEMPLATE_TEST_CASE("few terms are reduced along a middle dimension", "", float, std::int32_t) {
    ref::generator random(71);
    for (const int64_t terms : {1, 2, 3, 8, 33, 64, 65}) {
        for (const int64_t width : {2, 3, 7, 15, 32, 45, 130}) {
            INFO(terms << " terms of " << width);
            const ref::array values = random.values({70, terms, width}, -50, 50);
            const auto x = values.as<TestType, 3>();
            CHECK_SAME(gf::amin<1>(x), ref::reduce(values, 1, ref::reduction::amin));
            CHECK(ref::near(gf::mean<1>(x), ref::reduce(values, 1, ref::reduction::mean), 1e-6));
            CHECK_SAME(gf::sum<1>(gf::lazy(x) + x),
                       ref::reduce(ref::map(values, values, std::plus<>{}), 1, ref::reduction::sum));
        }
    }
}

TEMPLATE_TEST_CASE("a dimension that a reshape merged is reduced with no copy", "", float, double, std::int32_t) {
    ref::generator random(86);
    for (int round = 0; round < 200; ++round) {
        const ref::position shape{random.between(1, round % 8 == 0 ? 300 : 5), random.between(1, 4),
                                  random.between(1, 40), random.between(1, 4), random.between(1, 3)};
        const ref::array values = random.values(shape, -99, 99);
        ref::array windows({shape[0], shape[2], shape[1], shape[3], shape[4]});
        ref::for_each_position(
            shape, [&](const ref::position& at) { windows[{at[0], at[2], at[1], at[3], at[4]}] = values[at]; });
        // The terms start and end on either side of the dimensions that changed places, or inside one.
        const int64_t rows =
            std::array{shape[0], shape[0] * shape[2], shape[2], int64_t{1}}.at(static_cast<size_t>(round % 4));
        const int64_t columns = std::array{shape[4], shape[3] * shape[4], shape[1]}.at(static_cast<size_t>(round % 3));
        windows.shape = {rows, shape[0] * shape[1] * shape[2] * shape[3] * shape[4] / rows / columns, columns};
        INFO("round " << round);
        const auto x = values.as<TestType, 5>();
        const auto merged = gf::reshape(gf::transpose<1, 2>(x), rows, -1, columns);
        CHECK_SAME(gf::amax<1>(merged), ref::reduce(windows, 1, ref::reduction::amax));
        CHECK_SAME(gf::sum(merged, 1), ref::reduce(windows, 1, ref::reduction::sum));
        CHECK_SAME(gf::amin(merged, 2), ref::reduce(windows, 2, ref::reduction::amin));
        CHECK(ref::near(gf::mean<1>(merged), ref::reduce(windows, 1, ref::reduction::mean), 1e-5));
    }
    const auto image = random.values({64, 2, 64, 2}).as<TestType, 4>();
    CHECK(!contains(gf::explain(gf::amax<2>(gf::reshape(gf::transpose<1, 2>(image), 64, 64, 4))), "copy"));
}

TEST_CASE("flags are counted along any dimension") {
    ref::generator random(75);
    for (const int64_t width : {1, 7, 8, 9, 300, 5000}) {
        const ref::array values = random.indices({11, width}, 2);
        const auto flags = values.as<bool, 2>();
        CHECK_SAME(gf::sum<0>(flags), ref::reduce(values, 0, ref::reduction::sum));
        CHECK_SAME(gf::sum<1>(flags), ref::reduce(values, 1, ref::reduction::sum));
        CHECK(gf::item(gf::sum(flags)) == std::count(flags.begin(), flags.end(), true));
        CHECK(gf::item(gf::sum(gf::full(true, 11, width))) == 11 * width);
        // Only the last flag of the first row is set, and all but that of the second.
        tensor<bool, 2> lone = gf::expand(gf::unsqueeze<1>(gf::arange(4) % 2 == 1), 4, width);
        lone(0, width - 1) = true;
        lone(1, width - 1) = false;
        CHECK_SAME(gf::any<1>(lone), tensor<bool, 1>{true, width > 1, false, true});
        CHECK_SAME(gf::all<1>(lone), tensor<bool, 1>{width == 1, false, false, true});
        CHECK_SAME(gf::amax<1>(lone), gf::any<1>(lone));
        CHECK_SAME(gf::amin<1>(lone), gf::all<1>(lone));
    }
}

TEST_CASE("flags and small integers are combined and compared in every lane") {
    ref::generator random(76);
    const auto a = random.indices({333}, 2).as<bool, 1>();
    const auto b = random.indices({333}, 2).as<bool, 1>();
    const auto both = ref::map(a, b, [](double x, double y) { return std::min(x, y); });
    const auto either = ref::map(a, b, [](double x, double y) { return std::max(x, y); });
    CHECK_SAME(gf::lazy(a) && b, both);
    CHECK_SAME(gf::lazy(a) * 2 && gf::lazy(b) * 0.5, both);
    CHECK_SAME(gf::minimum(gf::lazy(a), b), both);
    CHECK_SAME(gf::where(a, gf::lazy(b), a), both);
    CHECK_SAME(gf::lazy(a) || b, either);
    CHECK_SAME(gf::maximum(gf::lazy(a), b), either);
    const auto whole = random.values({333}, -300, 300).as<int, 1>();
    const auto bytes = gf::eval(gf::cast<std::uint8_t>(whole));
    CHECK_SAME(bytes, ref::map(whole, [](double x) { return std::clamp(x, 0.0, 255.0); }));
    CHECK_SAME(gf::lazy(bytes) > whole, ref::map(whole, [](double x) { return x < 0; }));
    CHECK_SAME(gf::cast<unsigned>(bytes) > whole, ref::map(whole, [](double x) { return x < 0; }));
}

TEMPLATE_TEST_CASE("positions and logsumexp are found down columns, and in short rows", "", float, double, int) {
    ref::generator random(77);
    for (const int64_t terms : {1, 2, 5, 32, 33, 100}) {
        for (const int64_t count : {3, 16, 700}) {
            INFO(count << " results of " << terms);
            ref::array values = random.values({terms, count});
            if constexpr (std::floating_point<TestType>)
                for (const double odd : {nan_value, nan_value, inf, -inf, -inf})
                    values[{random.between(0, terms - 1), random.between(0, count - 1)}] = odd;
            const auto x = values.as<TestType, 2>();
            const tensor<TestType, 2> turned = gf::transpose<0, 1>(x);
            CHECK_SAME(gf::argmax<0>(x), ref::reduce(values, 0, ref::reduction::argmax));
            CHECK_SAME(gf::argmin<1>(turned), ref::reduce(values, 0, ref::reduction::argmin));
            CHECK(ref::near(gf::logsumexp<0>(x), ref::reduce(values, 0, ref::reduction::logsumexp), 1e-6));
            CHECK(ref::near(gf::logsumexp<1>(turned), ref::reduce(values, 0, ref::reduction::logsumexp), 1e-6));
        }
    }
}

TEMPLATE_TEST_CASE("the first of equal extremes is found down long and wide columns", "", float, int) {
    ref::generator random(79);
    for (const ref::position& shape : {ref::position{4500, 19}, ref::position{41, 2100}}) {
        ref::array values = random.values(shape, -shape[0] / 4, shape[0] / 4);
        if constexpr (std::floating_point<TestType>)
            for (const int64_t row : {shape[0] / 3, shape[0] - 1}) values[{row, shape[1] - 1}] = nan_value;
        const auto x = values.as<TestType, 2>();
        CHECK_SAME(gf::argmax<0>(x), ref::reduce(values, 0, ref::reduction::argmax));
        CHECK_SAME(gf::argmin<0>(x), ref::reduce(values, 0, ref::reduction::argmin));
    }
}

TEMPLATE_TEST_CASE("terms that underflow add nothing to a logsumexp", "", float, double) {
    for (const double low : {-90.0, -104.0, -720.0, -1e30, -inf}) {
        tensor<TestType, 2> x = gf::full(static_cast<TestType>(low), 41, 41);
        for (int i = 0; i < 41; ++i) x(i, i) = 0;
        CHECK_SAME(gf::logsumexp<0>(x), gf::zeros<double>(41));
        CHECK_SAME(gf::logsumexp<1>(x), gf::zeros<double>(41));
    }
}

TEMPLATE_TEST_CASE("the top of a short line is the start of its sorted order", "", float, std::int8_t, unsigned) {
    using limits = std::numeric_limits<TestType>;
    ref::generator random(78);
    for (const int64_t length : {4, 8, 17, 64, 65}) {
        auto x = random.values({50, length}, 0, 5).as<TestType, 2>();
        for (int64_t row = 0; row < 50; row += 2)
            for (const TestType odd :
                 {limits::lowest(), limits::max(), limits::quiet_NaN(), static_cast<TestType>(-0.0)})
                x(row, random.between(0, length - 1)) = odd;
        const int64_t kept = length / 2 - 1;
        CHECK_SAME(gf::topk<1>(x, kept).indices, gf::slice<1>(gf::argsort<1>(x, gf::descending), 0, kept));
        CHECK_SAME(gf::topk<1>(x, kept, gf::ascending).indices, gf::slice<1>(gf::argsort<1>(x), 0, kept));
    }
}

TEST_CASE("short lines of every length are sorted stably") {
    ref::generator random(136);
    for (int64_t length = 1; length <= 70; ++length) {
        const auto x = random.values({2, length}).as<double, 2>();
        tensor<int64_t, 2> expected = gf::expand(gf::arange(length), 2, length);
        for (int64_t row = 0; row < 2; ++row)
            std::sort(&expected(row, 0), &expected(row, 0) + length,
                      [&](int64_t a, int64_t b) { return std::pair(x(row, a), a) < std::pair(x(row, b), b); });
        CHECK((gf::argsort<1>(x) == expected));
    }
}

TEST_CASE("runs of equal keys are combined in order") {
    ref::generator random(79);
    const auto values = random.values({5000}).as<double, 1>();
    for (const int64_t run : {15, 40, 5000}) {
        const ivec keys = gf::floor_divide(gf::arange(5000), run) % 7;
        const vec start = gf::full(1.0, 14);
        const auto stepped = gf::slice<0>(start, 0, 14, 2);
        const auto source = gf::cast<double>(gf::cast<int>(values));
        CHECK_SAME(gf::scatter_add<0>(stepped, keys, source),
                   ref::scatter(stepped, 0, keys, values, ref::reduction::sum));
        CHECK_SAME(gf::scatter<0>(stepped, keys, source), ref::scatter(stepped, 0, keys, values));
    }
}

TEST_CASE("a sum of few negative zeros is a positive one") {
    const tensor<float, 3> x = -gf::zeros<float>(40, 2, 32);
    for (const float total : gf::eval(gf::sum<1>(x))) CHECK(!std::signbit(total));
    for (const float total : gf::eval(gf::mean<1>(x))) CHECK(!std::signbit(total));
}

TEMPLATE_TEST_CASE("the first extreme is found in every lane", "", float, int64_t) {
    for (const int64_t width : {8, 9, 16, 21, 40}) {
        // Row r has its extreme from position r on. That is 0, as are the lanes past a row's end.
        tensor<TestType, 2> x = gf::zeros<TestType>(width, width);
        for (int64_t r = 0; r < width; ++r) std::fill_n(&x(r, 0), r, TestType{1});
        CHECK_SAME(gf::argmin<1>(x), gf::arange(width));
        if constexpr (std::floating_point<TestType>) {
            for (int64_t r = 0; r < width; ++r) x(r, r) = x(r, width - 1) = std::numeric_limits<TestType>::quiet_NaN();
            CHECK_SAME(gf::argmax<1>(x), gf::arange(width));
        }
    }
}

TEST_CASE("running sums of a few lines, and of an expression") {
    ref::generator random(72);
    for (int64_t width = 1; width <= 7; ++width) {
        const auto x = random.values({9, width}).as<float, 2>();
        tensor<float, 2> expected = x;
        for (int64_t i = width; i < 9 * width; ++i) expected.data()[i] += expected.data()[i - width];
        CHECK_SAME(gf::cumsum<0>(x), expected);
        CHECK_SAME(gf::cumsum<0>(gf::lazy(x) * 1), expected);
        CHECK_SAME(gf::cumsum<1>(gf::transpose<0, 1>(x)), gf::transpose<0, 1>(expected));
    }
}

TEST_CASE("running sums along short rows, and their gradients") {
    ref::generator random(137);
    for (const int64_t length : {1, 2, 10, 48, 49}) {
        const auto x = random.values({6, length}).as<float, 2>();
        tensor<float, 2> forwards = x;
        tensor<float, 2> backwards = x;
        for (int64_t row = 0; row < 6; ++row)
            for (int64_t i = 1; i < length; ++i)
                forwards(row, i) += forwards(row, i - 1), backwards(row, length - 1 - i) += backwards(row, length - i);
        CHECK_SAME(gf::cumsum<1>(x), forwards);
        CHECK_SAME(gf::grad([&](auto v) { return gf::sum(gf::cumsum<1>(v) * x); }, x), backwards);
    }
}

TEMPLATE_TEST_CASE("many integers are divided exactly as one is", "", std::int8_t, std::int32_t, std::uint32_t, int64_t,
                   uint64_t) {
    using T = TestType;
    using limits = std::numeric_limits<T>;
    std::mt19937_64 bits(73);
    const auto draw = [&](int digits) { return static_cast<T>(static_cast<T>(bits()) >> (limits::digits - digits)); };
    for (int trial = 0; trial < 3 * limits::digits; ++trial) {
        const int digits = 1 + trial % limits::digits;
        T divisor = draw(1 + static_cast<int>(bits() % static_cast<unsigned>(digits)));
        if (divisor == 0 || divisor == static_cast<T>(-1)) divisor = 1;
        if (trial % 4 == 1) divisor = static_cast<T>(std::bit_floor(static_cast<std::make_unsigned_t<T>>(divisor)));
        tensor<T, 1> divisors = gf::zeros<T>(300) + divisor;
        if (trial % 4 == 2)
            for (T& own : divisors) own = std::max<T>(1, draw(digits));
        auto x = tensor<T, 1>::from_shape({300});
        // Multiples and their neighbours are the closest calls.
        for (size_t i = 0; i < x.size(); ++i)
            x(i) = static_cast<T>(static_cast<uint64_t>(draw(digits) / divisors(i) * divisors(i)) + i % 3 - 1);
        const tensor<T, 1> quotients = gf::lazy(x) / divisors;
        const tensor<T, 1> rests = gf::lazy(x) % divisors;
        const tensor<T, 1> floors = gf::floor_divide(x, divisors);
        const tensor<T, 1> remainders = gf::remainder(x, divisors);
        int wrong = 0;
        for (size_t i = 0; i < x.size(); ++i) {
            divisor = divisors(i);
            const auto rest = static_cast<T>(x(i) % divisor);
            const bool crosses = rest != 0 && (rest > 0) != (divisor > 0);
            wrong += quotients(i) != x(i) / divisor || rests(i) != rest || floors(i) != x(i) / divisor - crosses ||
                     remainders(i) != rest + (crosses ? divisor : 0);
        }
        INFO("by " << +divisor);
        CHECK(wrong == 0);
    }
    tensor<T, 1> divisors = gf::zeros<T>(300) + T{3};
    const tensor<T, 1> sixes = gf::zeros<T>(300) + T{6};
    divisors(299) = 2;
    CHECK(gf::eval(gf::lazy(sixes) / divisors)(299) == 3);
    divisors(299) = 0;
    CHECK_THROWS_AS(gf::eval(gf::lazy(sixes) / divisors), std::domain_error);
}

TEMPLATE_TEST_CASE("short rows are picked, and then their columns", "", std::uint8_t, float, double) {
    ref::generator random(98);
    for (int round = 0; round < 60; ++round) {
        const int64_t width = random.between(1, 9), count = random.between(1, 1500);
        const auto table = random.values({50, width}, 0, 100).as<TestType, 2>();
        const auto rows = random.values({count}, -1, 49).as<int64_t, 1>();
        const auto columns = random.values({random.between(1, 9)}, -1, width - 1).as<int64_t, 1>();
        INFO(count << " rows of " << width << ", columns " << ref::array(columns));
        CHECK_SAME(gf::index_select<1>(gf::index_select<0>(table, rows, gf::skip), columns, gf::skip),
                   ref::index_select(ref::index_select(table, 0, rows, ref::skipping), 1, columns, ref::skipping));
    }
}

TEMPLATE_TEST_CASE("functions of picked rows are read in several orders of their columns", "", int, float) {
    ref::generator random(106);
    for (int round = 0; round < 40; ++round) {
        const int64_t width = random.between(2, 5), count = random.between(1, 1500), taken = random.between(2, 6);
        INFO(count << " rows of " << width << ", of which " << taken << " are taken");
        const auto table = random.values({50, width}).as<TestType, 2>();
        const auto other = random.values({30, width}).as<double, 2>();
        const auto a = random.indices({count}, 30).as<int, 1>(), b = random.indices({count}, 30).as<int, 1>();
        const auto first = random.indices({taken}, width).as<int, 1>();
        const auto second = random.indices({taken}, width).as<int, 1>();
        const auto crossed = [&](const auto& u, const auto& w) {
            return gf::index_select<1>(u, first) * gf::index_select<1>(w, second) -
                   gf::index_select<1>(u, second) * gf::index_select<1>(w, first);
        };
        const auto u = gf::index_select<0>(table, a) - gf::index_select<0>(table, b);
        const auto w =
            gf::where(gf::index_select<0>(other, a) < gf::index_select<0>(other, b), u, gf::index_select<0>(table, b));
        CHECK_SAME(crossed(u, w), crossed(gf::eval(u), gf::eval(w)));
    }
}

TEST_CASE("a column that is not picked is not divided by") {
    const tensor<int, 2> table = {{6, 0, 3}, {2, 0, 1}};
    const ivec rows = gf::arange(3000) % 2, columns = {2, 0, 2};
    const auto picked = gf::index_select<0>(table, rows);
    const tensor<int, 2> quotients = gf::index_select<1>(picked / picked, columns);
    CHECK(std::count(quotients.begin(), quotients.end(), 1) == 9000);
}

TEST_CASE("picked columns of picked rows are reduced and scattered, in any layout") {
    ref::generator random(99);
    for (int round = 0; round < 60; ++round) {
        const int64_t width = random.between(2, 7), count = random.between(100, 3000), taken = random.between(2, 7);
        ref::laid_out<float, 2> table(random.values({40, width}), random);
        const auto rows = random.indices({count}, 40).as<int, 1>();
        const auto columns = random.indices({taken}, width).as<int, 1>();
        const auto picked = gf::index_select<1>(gf::index_select<0>(table.view(), rows), columns);
        const ref::array expected = ref::index_select(ref::index_select(table.read(), 0, rows), 1, columns);
        INFO(count << " rows of " << width << ", columns " << ref::array(columns));
        CHECK_SAME(gf::sum<0>(picked), ref::reduce(expected, 0, ref::reduction::sum));
        CHECK_SAME(gf::sum<1>(picked), ref::reduce(expected, 1, ref::reduction::sum));
        const tensor<float, 2> start = gf::zeros<float>(40, taken);
        const ref::array added = ref::index_put(start, 0, rows, expected, ref::reduction::sum);
        CHECK_SAME(gf::index_add<0>(start, rows, picked), added);
        CHECK_SAME(gf::index_add<0>(start, gf::index_plan(rows, 40), picked), added);
    }
}

TEST_CASE("each entry of a scatter may be a small table, in any layout") {
    ref::generator random(112);
    for (int round = 0; round < 40; ++round) {
        const int64_t count = random.between(30, 2000), rows = random.between(1, 5), columns = random.between(1, 6);
        const ref::array before = random.values({20, rows, columns});
        const auto source = random.values({count, rows, columns}).as<float, 3>();
        const auto index = random.values({count}, -1, 19).as<int, 1>();
        INFO(count << " tables of " << rows << " by " << columns);
        ref::laid_out<float, 3> strided(before, random);
        auto view = strided.view();
        gf::index_copy_<0>(view, index, source, gf::skip);
        CHECK(strided.read() == ref::index_put(before, 0, index, source, ref::reduction::none, false, ref::skipping));
        auto packed = before.as<float, 3>();
        const auto scales = random.values({count, rows, 1}).as<float, 3>();
        gf::index_add_<0>(packed, index, source * gf::lazy(scales), gf::skip);
        CHECK_SAME(packed, ref::index_put(before, 0, index, gf::lazy(source) * scales, ref::reduction::sum, false,
                                          ref::skipping));
    }
}

TEMPLATE_TEST_CASE("the ragged end of a row is widened, stored and updated at every length", "", std::int8_t,
                   std::int16_t, std::int32_t, float) {
    ref::generator random(75);
    using wide = std::conditional_t<std::is_integral_v<TestType>, int64_t, double>;
    for (int64_t width = 17; width <= 33; ++width) {
        INFO("rows of " << width);
        const auto x = random.values({40, width}, -99, 99).as<TestType, 2>();
        const auto index = random.indices({90}, 40).as<int, 1>();
        const ref::array picked = ref::index_select(x, 0, index);
        const auto check = [&]<class T>(tensor<T, 2> padded) {
            const auto rows = gf::cast<T>(gf::index_select<0>(x, index));
            gf::assign(gf::slice<1>(padded, 0, width), rows);
            CHECK_SAME(gf::slice<1>(padded, 0, width), picked);
            gf::index_add_<0>(gf::slice<1>(padded, 0, width), index, rows);
            CHECK_SAME(gf::slice<1>(padded, 0, width), ref::index_put(picked, 0, index, picked, ref::reduction::sum));
            CHECK(gf::item(gf::all(gf::select<1>(padded, width) == 7)));
        };
        check(gf::eval(gf::full<float>(7, 90, width + 1)));
        check(gf::eval(gf::full<wide>(7, 90, width + 1)));
    }
}

TEMPLATE_TEST_CASE("the rows of a stored table are totalled where they lie", "", float, double) {
    ref::generator random(139);
    for (const int64_t width : {4, 7, 16, 37, 2051}) {
        const int64_t terms = width < 100 ? 2100 / width + 130 : 18;
        const auto stored = random.values({2, terms, width + 3}).as<TestType, 3>();
        const auto padded = gf::slice<2>(stored, 1, width + 1);
        const tensor<TestType, 3> dense = padded;
        const ref::array sums = ref::reduce(dense, 1, ref::reduction::sum);
        CHECK_SAME(gf::sum<1>(padded), sums);
        CHECK_SAME(gf::sum<1>(dense), sums);
        CHECK_SAME(gf::amin<1>(padded), ref::reduce(dense, 1, ref::reduction::amin));
        CHECK(ref::near(gf::mean<1>(padded), ref::reduce(dense, 1, ref::reduction::mean), 1e-6));
        CHECK_SAME(gf::argmax<1>(padded), ref::reduce(dense, 1, ref::reduction::argmax));
        CHECK(ref::near(gf::logsumexp<1>(padded), ref::reduce(dense, 1, ref::reduction::logsumexp), 1e-6));
    }
}

TEST_CASE("products are totalled down the columns of a wide table that no cache holds") {
    constexpr int64_t terms = 1001;
    constexpr int64_t width = 2103;
    const tensor<float, 2> x = gf::cast<float>(gf::unsqueeze<1>(gf::arange(terms) % 7 - 3) * (gf::arange(width) % 5));
    const tensor<float, 1> expected = gf::cast<float>(gf::arange(width) % 5 * (gf::arange(width) % 5) * terms * 4);
    CHECK((gf::eval(gf::sum<0>(gf::lazy(x) * x)) == expected));
}

TEMPLATE_TEST_CASE("a cast saturates in every lane", "", std::int8_t, std::uint8_t, std::int16_t, std::uint16_t, int,
                   unsigned) {
    using limits = std::numeric_limits<TestType>;
    const auto lowest = static_cast<double>(limits::lowest());
    const auto highest = static_cast<double>(limits::max());
    const std::array<double, 11> edges{std::nan(""), -HUGE_VAL, HUGE_VAL, lowest - 1, lowest + 1.5, highest - 0.5,
                                       highest + 1,  -0.9,      100.7,    40'000,     -1e12};
    const auto check = [&](auto zero) {
        tensor<decltype(zero), 1> x = gf::full(zero, 200);
        for (size_t i = 0; i < x.size(); ++i) x(i) = static_cast<decltype(zero)>(edges[i % edges.size()]);
        tensor<TestType, 1> expected = gf::zeros<TestType>(200);
        for (size_t i = 0; i < x.size(); ++i)
            expected(i) = static_cast<TestType>(std::isnan(x(i)) ? lowest : std::clamp<double>(x(i), lowest, highest));
        CHECK((gf::eval(gf::cast<TestType>(x)) == expected));
    };
    check(0.0F);
    check(0.0);
}

TEMPLATE_TEST_CASE("a whole tensor of products is totalled in rows of any length", "", float, double, int) {
    ref::generator random(141);
    for (const int64_t width : {15, 32, 33, 64, 65, 513, 17'001}) {
        const int64_t rows = 40'000 / width + 1;
        const auto stored = random.values({rows, width + 2}).as<TestType, 2>();
        const auto weights = random.values({rows, 1}).as<TestType, 2>();
        double sum = 0;
        double lowest = 0;
        for (int64_t r = 0; r < rows; ++r)
            for (int64_t c = 0; c < width; ++c) {
                const double product = stored(r, c + 1) * weights(r, 0);
                sum += product, lowest = std::min(lowest, product);
            }
        const auto products = gf::slice<1>(stored, 1, width + 1) * weights;
        CHECK(static_cast<double>(gf::item(gf::sum(products))) == sum);
        CHECK(static_cast<double>(gf::item(gf::sum(gf::transpose<0, 1>(products)))) == sum);
        CHECK(gf::item(gf::amin(products + 20)) == lowest + 20);
    }
}

TEST_CASE("strips compute on long rows with gaps where they lie") {
    ref::generator random(142);
    for (const int64_t width : {95, 96, 131, 2100}) {
        const auto x = random.values({3, 7, width + 3}).as<float, 3>();
        const auto y = random.values({3, 9, width + 8}).as<double, 3>();
        const auto dense = random.values({3, 7, width}).as<int, 3>();
        const auto a = gf::slice<2>(x, 2, width + 2);
        const auto b = gf::slice<2>(gf::slice<1>(y, 1, 8), 0, width);
        const ref::array products = ref::map(a, b, std::multiplies<>{});
        CHECK_SAME(gf::cast<int>(a), a);
        CHECK_SAME(gf::cast<int>(a * b) + dense, ref::map(products, dense, std::plus<>{}));
        CHECK_SAME(gf::sum<2>(gf::cast<int>(a * a)),
                   ref::reduce(ref::map(a, a, std::multiplies<>{}), 2, ref::reduction::sum));
    }
}

TEST_CASE("a small scatter of floats whose keys come in runs goes by strips, and adds in the index's order") {
    constexpr int64_t count = 3000;
    const tensor<float, 1> values = 1 / gf::cast<float>(gf::arange(count) + 1);
    for (const int64_t run : {1, 40}) {
        const ivec keys = gf::arange(count) / run % 75;
        tensor<float, 1> expected = gf::zeros<float>(75);
        for (int64_t k = 0; k < count; ++k) expected(keys(k)) += values(k);
        const auto sums = gf::index_add<0>(gf::zeros<float>(75), keys, values);
        CHECK_SAME(sums, expected);
        const std::string loops = gf::explain(sums);
        if (run > 1) CHECK(contains(loops.substr(loops.find("scatter")), "by strips"));
    }
}

TEST_CASE("running sums down narrow planes go either way") {
    ref::generator random(320);
    for (const int64_t columns : {2, 3, 9, 40})
        for (const int64_t length : {1, 4, 30}) {
            INFO(length << " rows of " << columns);
            const ref::array values = random.values({40000 / columns / length, length, columns});
            ref::array forwards = values;
            ref::array backwards(values.shape);
            ref::for_each_position(values.shape, [&](const ref::position& at) {
                if (at[1] > 0) forwards[at] += forwards[{at[0], at[1] - 1, at[2]}];
                const ref::position mirrored{at[0], length - 1 - at[1], at[2]};
                backwards[mirrored] = values[mirrored] + (at[1] > 0 ? backwards[{at[0], length - at[1], at[2]}] : 0);
            });
            const auto x = values.as<float, 3>();
            CHECK_SAME(gf::cumsum<1>(x), forwards);
            CHECK_SAME(gf::grad([&](auto v) { return gf::sum(gf::cumsum<1>(v) * x); }, x), backwards);
        }
}
