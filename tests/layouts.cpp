// The runtime picks its loops from strides, sizes and the kind of index. Each choice must give the plain loop's values.

#include <random>

#include "support/loops_run.hpp"
#include "support/reference.hpp"

namespace {

/// Small whole numbers, whose sums are exact in any order: by rows, by columns, with padded rows, or with gaps.
template <class T>
struct matrix {
    matrix(std::mt19937& bits, int64_t height, int64_t width) : rows(height), columns(width) {
        const auto layout = bits() % 4;
        column_step = layout == 1 ? rows : layout == 3 ? 2 : 1;
        row_step = layout == 1 ? 1 : columns * column_step + (layout == 2 ? 3 : 0);
        storage.resize(static_cast<size_t>(rows * row_step + columns * column_step));
        for (T& value : storage) value = static_cast<T>(static_cast<int>(bits() % 7) - 3);
    }
    auto view() { return gf::view(storage.data(), {rows, columns}, {row_step, column_step}); }
    T& operator()(int64_t r, int64_t c) { return storage[static_cast<size_t>(r * row_step + c * column_step)]; }
    template <class Visit>
    void each(const Visit& visit) const {
        for (int64_t r = 0; r < rows; ++r)
            for (int64_t c = 0; c < columns; ++c) visit(r, c);
    }

    int64_t rows, columns, row_step, column_step;
    std::vector<T> storage;
};

int64_t one_of(std::mt19937& bits, std::initializer_list<int64_t> choices) {
    return choices.begin()[bits() % choices.size()];
}

/// Uniform, or with half of the entries in one group; in order or not.
ivec draw_keys(std::mt19937& bits, int64_t count, int64_t size, bool sorted) {
    ivec keys = gf::zeros<int64_t>(count);
    const bool lopsided = bits() % 3 == 0;
    for (int64_t& key : keys.storage())
        key = lopsided && bits() % 2 == 0 ? size / 2 : static_cast<int64_t>(bits()) % size;
    if (sorted) std::sort(keys.data(), keys.data() + count);
    return keys;
}

gf::index_plan<1> plan_of(std::mt19937& bits, const ivec& keys, int64_t size, bool sorted) {
    const gf::index_plan plan(keys, size);
    return sorted && bits() % 2 == 0 ? gf::index_plan<1>::from_offsets(plan.offsets()) : plan;
}

}  // namespace

TEST_CASE("scatters of rows, over layouts, plans and threads") {
    std::mt19937 bits(60);
    std::string loops;
    for (int trial = 0; trial < 150; ++trial) {
        const int64_t width = one_of(bits, {1, 2, 3, 5, 16, 21, 70});
        const int64_t count = one_of(bits, {7, 900, 80'000 / width, 280'000 / width});
        const int64_t size = std::max<int64_t>(1, count / one_of(bits, {1, 3, 12, 900}));
        const bool sorted = bits() % 2 == 0;
        const ivec keys = draw_keys(bits, count, size, sorted);
        const auto plan = plan_of(bits, keys, size, sorted);
        const thread_count use(static_cast<int>(one_of(bits, {1, 2, 9})));
        INFO("trial " << trial << ": " << count << " rows of " << width << " into " << size);
        matrix<float> source(bits, count, width);
        matrix<float> out(bits, size, width);
        matrix<float> expected = out;
        const auto add = [&] { source.each([&](int64_t r, int64_t c) { expected(keys(r), c) += source(r, c); }); };
        loops += loops_run([&] {
            add();
            gf::index_add_<0>(out.view(), keys, source.view());
            CHECK((out.storage == expected.storage));

            expected.each([&](int64_t r, int64_t c) { expected(r, c) = 0; });
            add();
            gf::assign(out.view(), gf::segment_reduce<0>(source.view(), plan, size, gf::reduce::sum));
            CHECK((out.storage == expected.storage));

            expected.each([&](int64_t r, int64_t c) { expected(r, c) = -9; });
            source.each(
                [&](int64_t r, int64_t c) { expected(keys(r), c) = std::max(expected(keys(r), c), source(r, c)); });
            gf::assign(out.view(), gf::segment_reduce<0>(source.view(), plan, size, gf::reduce::amax, gf::fill(-9)));
            CHECK((out.storage == expected.storage));
        });
    }
    for (const char* strategy : {"through a plan", "private copies", "split along", "grouped by destination"})
        CHECK(contains(loops, strategy));
}

TEST_CASE("integers take the fused loop alone, and a partition on many threads") {
    std::mt19937 bits(66);
    constexpr int64_t count = 600'000;
    const tensor<int, 1> values = gf::cast<int>(gf::arange(count) % 5);
    // Two private copies, and none.
    for (const int64_t size : {30'000, 300'000}) {
        const ivec keys = draw_keys(bits, count, size, false);
        tensor<int, 1> expected = gf::zeros<int>(size);
        for (int64_t e = 0; e < count; ++e) expected(keys(e)) += values(e);
        const auto sums = gf::index_add<0>(gf::zeros<int>(size), keys, values);
        for (const int threads : {1, 2, 8}) {
            const thread_count use(threads);
            CHECK((gf::eval(sums).storage() == expected.storage()));
        }
    }
}

TEST_CASE("sparse products, with groups that are empty or straddle tasks") {
    std::mt19937 bits(61);
    for (int trial = 0; trial < 40; ++trial) {
        const int64_t count = one_of(bits, {1, 50, 70'000});
        const int64_t size = std::max<int64_t>(2, count / one_of(bits, {1, 8, 30'000}));
        const ivec rows = draw_keys(bits, count, size, true);
        const ivec columns = draw_keys(bits, count, 5, false);
        const vec x = {1, -2, 3, -4, 5};
        const auto plan = plan_of(bits, rows, size, true);
        const thread_count use(static_cast<int>(one_of(bits, {1, 3})));
        vec sums = gf::zeros<double>(size);
        for (int64_t e = 0; e < count; ++e) sums(rows(e)) += x(columns(e));
        const vec from_seven = gf::where(gf::lazy(plan.counts()) == 0, 7.0, sums);
        INFO("trial " << trial);
        CHECK((gf::eval(gf::segment_reduce<0>(gf::gather<0>(x, columns), plan, size, gf::reduce::sum)).storage() ==
               sums.storage()));
        CHECK((gf::eval(gf::segment_reduce<0>(gf::gather<0>(x, columns), plan, size, gf::reduce::sum, gf::fill(7.0)))
                   .storage() == from_seven.storage()));
    }
}

TEST_CASE("picks and reductions, over layouts") {
    std::mt19937 bits(62);
    for (int trial = 0; trial < 60; ++trial) {
        const int64_t width = one_of(bits, {1, 2, 3, 4, 7, 9, 33, 130});
        const int64_t count = one_of(bits, {3, 500, 70'000 / width});
        const ivec keys = draw_keys(bits, count, 41, false);
        INFO("trial " << trial << ": " << count << " rows of " << width);
        matrix<float> table(bits, 41, width);
        matrix<float> out(bits, count, width);
        matrix<float> expected = out;
        tensor<float, 1> row_sums = gf::zeros<float>(count);
        tensor<float, 1> column_sums = gf::zeros<float>(width);
        expected.each([&](int64_t r, int64_t c) {
            expected(r, c) = table(keys(r), c);
            row_sums(r) += expected(r, c), column_sums(c) += expected(r, c);
        });
        gf::assign(out.view(), gf::index_select<0>(table.view(), keys));
        CHECK((out.storage == expected.storage));
        CHECK((gf::eval(gf::sum<1>(gf::index_select<0>(table.view(), keys))).storage() == row_sums.storage()));
        CHECK((gf::eval(gf::sum<1>(out.view())).storage() == row_sums.storage()));
        CHECK((gf::eval(gf::sum<0>(out.view())).storage() == column_sums.storage()));
    }
}

TEST_CASE("a short index updates several columns at once, in its own order") {
    std::mt19937 bits(63);
    for (int trial = 0; trial < 100; ++trial) {
        const int64_t width = one_of(bits, {3, 4, 7, 22, 130});
        const int64_t count = one_of(bits, {70, 300, 513});
        const int64_t size = one_of(bits, {2, 40});
        const ivec keys = draw_keys(bits, count, size, false);
        matrix<float> source(bits, count, width);
        xt::xtensor<float, 2, xt::layout_type::column_major> sums = gf::zeros<float>(size, width);
        auto last = sums;
        auto expected_sums = sums;
        auto expected_last = sums;
        source.each([&](int64_t r, int64_t c) {
            expected_sums(keys(r), c) += source(r, c);
            expected_last(keys(r), c) = source(r, c);
        });
        gf::index_add_<0>(sums, keys, source.view());
        gf::index_copy_<0>(last, keys, source.view());
        CHECK((sums == expected_sums));
        CHECK((last == expected_last));
    }
}

TEST_CASE("groups of columns keep their order and their NaNs, with dropped keys and on any number of threads") {
    using columns = xt::xtensor<float, 2, xt::layout_type::column_major>;
    std::mt19937 bits(65);
    for (int trial = 0; trial < 16; ++trial) {
        const int64_t width = one_of(bits, {4, 6, 13, 35});
        const int64_t count = one_of(bits, {700, 9'000});
        const int64_t size = one_of(bits, {2'000, 20'000});
        INFO("trial " << trial << ": " << count << " rows of " << width << " into " << size);
        const ivec keys = draw_keys(bits, count, size + trial % 2 * int64_t{50}, trial % 4 < 2);
        matrix<float> source(bits, count, width);
        columns expected = gf::zeros<float>(size, width);
        source.each([&](int64_t r, int64_t c) {
            if (keys(r) < size) expected(keys(r), c) += source(r, c);
        });
        const auto sums_on = [&](int threads) {
            const gf::scoped_threads use(threads);
            columns sums = gf::zeros<float>(size, width);
            gf::index_add_<0>(sums, keys, source.view(), gf::skip);
            return sums;
        };
        CHECK((sums_on(1) == expected && sums_on(8) == expected));
        for (float& value : source.storage) value = std::copysign(NAN, value);
        CHECK((same_bits(sums_on(2), sums_on(1)) && same_bits(sums_on(8), sums_on(1))));
    }
}

TEMPLATE_TEST_CASE("narrow values are widened and totalled where their columns lie", "", std::int32_t, std::uint8_t) {
    std::mt19937 bits(66);
    for (const int64_t width : {4, 7, 150}) {
        for (const int64_t count : {3, 601, 2'051}) {
            INFO(count << " rows of " << width);
            auto x = xt::xtensor<TestType, 2, xt::layout_type::column_major>::from_shape(
                {static_cast<size_t>(count), static_cast<size_t>(width)});
            for (TestType& value : x.storage()) value = static_cast<TestType>(bits());
            ivec sums = gf::zeros<int64_t>(count);
            for (int64_t r = 0; r < count; ++r)
                for (int64_t c = 0; c < width; ++c) sums(r) += x(r, c);
            CHECK_SAME(gf::sum<1>(x), sums);
            if constexpr (sizeof(TestType) == 1) {
                const auto totals = gf::sum<1>(gf::cast<float>(x));
                CHECK_SAME(totals, sums);
                if (count > 600) CHECK(!contains(gf::explain(totals), "strips"));
            }
        }
    }
}

TEMPLATE_TEST_CASE("rows with gaps in either direction are picked whole", "", float, double) {
    std::mt19937 bits(67);
    for (const int64_t rows : {40, 200'000}) {
        const tensor<TestType, 2> table = gf::cast<TestType>(gf::reshape(gf::arange(rows * 27), rows, 27));
        const ivec keys = draw_keys(bits, 1'000, rows, false);
        for (const int64_t width : {2, 3, 4, 5, 9}) {
            for (const int64_t step : {3, -2}) {
                INFO(width << " columns of " << rows << " rows, by steps of " << step);
                const int64_t first = step > 0 ? 0 : 26;
                const auto spaced = gf::view(table.data() + first, {rows, width}, {27, step});
                CHECK_SAME(gf::index_select<0>(spaced, keys),
                           gf::unsqueeze<1>(keys) * 27 + gf::arange(width) * step + first);
            }
        }
    }
}

TEST_CASE("elementwise work stays fused when its loops change places") {
    std::mt19937 bits(65);
    for (int trial = 0; trial < 60; ++trial) {
        const int64_t rows = one_of(bits, {3, 40, 301});
        const int64_t columns = one_of(bits, {3, 19, 130});
        matrix<float> source(bits, rows, columns);
        matrix<float> weights(bits, rows, 1);
        matrix<float> out(bits, rows, columns);
        const tensor<float, 1> shifts = gf::cast<float>(gf::arange(columns));
        int wrong = 0;
        const std::string loops = loops_run([&] { gf::assign(out.view(), source.view() * weights.view()); });
        out.each([&](int64_t r, int64_t c) { wrong += out(r, c) != source(r, c) * weights(r, 0) ? 1 : 0; });
        if (rows > 16 && source.row_step == 1 && weights.row_step == 1 && out.row_step == 1)
            CHECK(!contains(loops, "strips"));
        gf::assign(out.view(), source.view() + shifts);
        out.each([&](int64_t r, int64_t c) { wrong += out(r, c) != source(r, c) + shifts(c) ? 1 : 0; });
        CHECK(wrong == 0);
    }
}

TEST_CASE("transposed copies, over layouts") {
    std::mt19937 bits(64);
    for (int trial = 0; trial < 40; ++trial) {
        matrix<float> source(bits, one_of(bits, {5, 67, 700}), one_of(bits, {3, 33, 90}));
        matrix<float> out(bits, source.columns, source.rows);
        gf::assign(out.view(), gf::transpose<0, 1>(source.view()));
        int wrong = 0;
        source.each([&](int64_t r, int64_t c) { wrong += out(c, r) != source(r, c) ? 1 : 0; });
        CHECK(wrong == 0);
    }
}

TEMPLATE_TEST_CASE("a fill writes its value's bits, and nothing beside its destination", "", float, std::int16_t) {
    for (const TestType value : {TestType{0}, static_cast<TestType>(-0.0F), TestType{-1}}) {
        for (const int64_t columns : {69, 70}) {
            tensor<TestType, 2> padded = gf::full<TestType>(7, 2002, 70);
            auto inside = gf::slice<1>(gf::slice<0>(padded, 1, 2001), 0, columns);
            gf::assign(inside, gf::full<TestType>(value, 2000, columns));
            const auto is_value = [=](TestType x) { return x == value && std::signbit(x) == std::signbit(value); };
            CHECK(std::count_if(padded.begin(), padded.end(), is_value) == 2000 * columns);
            CHECK(gf::item(gf::all(inside == value)));
        }
    }
}

TEMPLATE_TEST_CASE("long rows are reduced where they lie, with or without gaps between them", "", float, double) {
    ref::generator random(228);
    for (const auto& [rows, terms] : {std::pair{700, 64}, {90, 784}, {40, 3001}, {3, 150'000}}) {
        INFO(rows << " by " << terms);
        const auto x = random.values({rows, terms}, -9, 9).template as<TestType, 2>();
        const auto inside = gf::slice<1>(x, 1, terms - 2);
        CHECK_SAME(gf::sum<1>(x), ref::reduce(x, 1, ref::reduction::sum));
        CHECK_SAME(gf::amax<1>(x), ref::reduce(x, 1, ref::reduction::amax));
        CHECK_SAME(gf::sum<1>(inside), ref::reduce(inside, 1, ref::reduction::sum));
    }
    CHECK(gf::eval(gf::sum<2>(tensor<TestType, 3>::from_shape({0, 5, 600}))).size() == 0);
    CHECK(gf::eval(gf::sum<2>(tensor<TestType, 3>::from_shape({5, 0, 600}))).size() == 0);
}
