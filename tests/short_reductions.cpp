// Short rows are reduced many at a time: by combining neighbours, or by turning the rows into columns.

#include "support/reference.hpp"

TEMPLATE_TEST_CASE("rows of every short length are reduced, and so are formulas of them", "", float, double,
                   std::int32_t) {
    ref::generator random(240);
    for (int64_t terms = 1; terms <= 18; ++terms)
        for (const int64_t count : {random.between(1, 70), random.between(2048, 2200)}) {
            INFO(count << " rows of " << terms);
            const ref::array values = random.values({count, terms}, -9, 9);
            const auto x = values.as<TestType, 2>();
            const auto weights = random.values({terms}).as<TestType, 1>();
            const auto centres = random.values({count, 1}).as<TestType, 2>();
            const ref::array sums = ref::reduce(values, 1, ref::reduction::sum);
            CHECK_SAME(gf::sum<1>(x), sums);
            CHECK_SAME(gf::amin<1>(x), ref::reduce(values, 1, ref::reduction::amin));
            CHECK(ref::near(gf::prod<1>(gf::lazy(x) / 4), ref::reduce(gf::lazy(x) / 4, 1, ref::reduction::prod), 1e-5));
            CHECK(ref::near(gf::mean<1>(x), ref::reduce(values, 1, ref::reduction::mean), 1e-6));
            CHECK_SAME(gf::sum<1>(gf::lazy(x) * weights),
                       ref::reduce(ref::map(values, weights, std::multiplies<>{}), 1, ref::reduction::sum));
            CHECK_SAME(gf::sum<1>(gf::lazy(x) > centres),
                       ref::reduce(ref::map(values, centres, std::greater<>{}), 1, ref::reduction::sum));
            tensor<TestType, 2> pairs = gf::zeros<TestType>(count, 2);
            gf::assign(gf::select<1>(pairs, 0), gf::cast<TestType>(gf::sum<1>(x)));
            CHECK_SAME(gf::select<1>(pairs, 0), sums);
            CHECK(gf::item(gf::all(gf::select<1>(pairs, 1) == 0)));
        }
}

TEMPLATE_TEST_CASE("the first extreme or NaN of a short row is found, whether it is stored, computed or picked", "",
                   float, double, std::int32_t, int64_t) {
    ref::generator random(241);
    for (int64_t terms = 1; terms <= 33; ++terms)
        for (const int64_t count : {random.between(1, 63), random.between(64, 700)}) {
            INFO(count << " rows of " << terms);
            // Few distinct values make many ties.
            ref::array values = random.values({count, terms}, -2, 2);
            if constexpr (std::floating_point<TestType>)
                for (int64_t left = count; left > 0; --left)
                    values[{random.between(0, count - 1), random.between(0, terms - 1)}] =
                        std::array{nan_value, inf, -inf}[static_cast<size_t>(left % 3)];
            const auto x = values.as<TestType, 2>();
            const auto other = random.values({count, terms}, 0, 1).as<TestType, 2>();
            const auto index = random.indices({count, terms}, count * terms).as<int64_t, 2>();
            const tensor<TestType, 1> flat = gf::reshape(x, -1);
            CHECK_SAME(gf::argmax<1>(x), ref::reduce(values, 1, ref::reduction::argmax));
            CHECK_SAME(gf::amax<1>(x), ref::reduce(values, 1, ref::reduction::amax));
            CHECK_SAME(gf::argmin<1>(gf::lazy(x) + other),
                       ref::reduce(ref::map(values, other, std::plus<>{}), 1, ref::reduction::argmin));
            CHECK_SAME(gf::argmax<1>(gf::index_select<0>(flat, index)),
                       ref::reduce(ref::index_select(flat, 0, index), 1, ref::reduction::argmax));
        }
}

TEST_CASE("short rows of flags are counted") {
    ref::generator random(243);
    for (int64_t terms = 1; terms <= 68; terms += terms < 20 ? 1 : 4)
        for (const int64_t count : {random.between(1, 70), random.between(4100, 4200)}) {
            INFO(count << " rows of " << terms);
            // Rows that are all set, or all clear, must be common at every length.
            const ref::array rare = ref::map(random.values({count, terms}, 0, terms), std::logical_not<>{});
            const ref::array counts = ref::reduce(rare, 1, ref::reduction::sum);
            const auto flags = rare.as<bool, 2>();
            CHECK_SAME(gf::sum<1>(flags), counts);
            CHECK_SAME(gf::any<1>(flags), ref::map(counts, [](double found) { return found > 0; }));
            CHECK_SAME(gf::all<1>(!gf::lazy(flags)), ref::map(counts, std::logical_not<>{}));
            CHECK_SAME(gf::mean<1>(flags), ref::reduce(rare, 1, ref::reduction::mean));
            CHECK_SAME(gf::amax<1>(flags), ref::reduce(rare, 1, ref::reduction::amax));
            CHECK_SAME(gf::amin<1>(!gf::lazy(flags)), ref::map(counts, std::logical_not<>{}));
            CHECK_SAME(gf::argmax<1>(flags), ref::reduce(rare, 1, ref::reduction::argmax));
        }
}

TEMPLATE_TEST_CASE("short rows of small integers have extremes of their own type, and sums that do not overflow it", "",
                   std::int8_t, std::uint8_t, std::int16_t, std::uint32_t) {
    ref::generator random(244);
    const int64_t lowest = std::is_signed_v<TestType> ? -128 : 0;
    for (int64_t terms = 1; terms <= 68; terms += terms < 20 ? 1 : 4) {
        INFO("rows of " << terms);
        const ref::array values = random.values({random.between(200, 2200), terms}, lowest, lowest + 255);
        const auto x = values.as<TestType, 2>();
        CHECK_SAME(gf::amax<1>(x), ref::reduce(values, 1, ref::reduction::amax));
        CHECK_SAME(gf::amin<1>(x), ref::reduce(values, 1, ref::reduction::amin));
        CHECK_SAME(gf::sum<1>(x), ref::reduce(values, 1, ref::reduction::sum));
        CHECK_SAME(gf::argmin<1>(x), ref::reduce(values, 1, ref::reduction::argmin));
    }
}

TEST_CASE("flags and bytes are reduced down columns, few or many") {
    ref::generator random(245);
    for (const ref::position& shape :
         {ref::position{1, 3, 9001}, {1, 9001, 3}, {700, 4, 6}, {2, 300, 70}, {5, 1, 40}}) {
        INFO(shape[0] << " tables of " << shape[1] << " by " << shape[2]);
        const ref::array values = random.values(shape, 0, 255);
        const auto bytes = values.as<std::uint8_t, 3>();
        const tensor<bool, 3> flags = gf::lazy(bytes) > 20;
        const ref::array counts = ref::reduce(flags, 1, ref::reduction::sum);
        CHECK_SAME(gf::sum<1>(flags), counts);
        CHECK_SAME(gf::mean<1>(flags), ref::reduce(flags, 1, ref::reduction::mean));
        CHECK_SAME(gf::all<1>(flags), ref::reduce(flags, 1, ref::reduction::amin));
        CHECK_SAME(gf::any<1>(!gf::lazy(flags)),
                   ref::map(ref::reduce(flags, 1, ref::reduction::amin), std::logical_not<>{}));
        CHECK_SAME(gf::amin<1>(bytes), ref::reduce(values, 1, ref::reduction::amin));
        CHECK_SAME(gf::argmax<1>(bytes), ref::reduce(values, 1, ref::reduction::argmax));
        CHECK_SAME(gf::argmin<1>(flags), ref::reduce(flags, 1, ref::reduction::argmin));
    }
}

TEST_CASE("a search keeps the order of unsigned integers above the signed range") {
    tensor<std::uint32_t, 2> x = gf::full(std::uint32_t{7}, 100, 4);
    x(50, 2) = UINT32_MAX;
    CHECK(gf::eval(gf::argmax<1>(x))(50) == 2);
    CHECK(gf::eval(gf::argmin<0>(x))(2) == 0);
    CHECK(gf::item(gf::argmax(x)) == 202);
}

TEST_CASE("a sum of negative zeros is a positive one, however short rows are combined") {
    for (int64_t terms = 1; terms <= 17; ++terms) {
        INFO("rows of " << terms);
        const tensor<float, 2> zeros = gf::full(-0.0F, 100, terms);
        const tensor<float, 1> sums = gf::sum<1>(zeros);
        CHECK(std::ranges::none_of(sums, [](float sum) { return std::signbit(sum); }));
    }
}

TEMPLATE_TEST_CASE("narrow tables of small elements give the extremes of their columns", "", bool, std::int8_t,
                   std::uint16_t) {
    ref::generator random(310);
    for (const int64_t columns : {2, 3, 8, 16})
        for (const int64_t terms : {2, 5, 33, 700}) {
            const int64_t tables = random.between(2, 9000 / columns / terms + 3);
            INFO(tables << " tables of " << terms << " by " << columns);
            using limits = std::numeric_limits<TestType>;
            ref::array values = random.values({tables, terms, columns}, limits::lowest(), limits::max());
            // So few flags are set that some columns have none.
            if constexpr (std::same_as<TestType, bool>)
                values = ref::map(random.values(values.shape, 0, terms), [](double draw) { return draw == 0 ? 1 : 0; });
            ref::array largest({tables, columns}, -inf);
            ref::for_each_position(values.shape, [&](const ref::position& at) {
                largest[{at[0], at[2]}] = std::max(largest[{at[0], at[2]}], values[at]);
            });
            const auto x = values.as<TestType, 3>();
            CHECK_SAME(gf::amax<1>(x), largest);
            CHECK_SAME(~gf::amin<1>(~gf::lazy(x)), largest);
        }
}
