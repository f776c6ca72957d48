// Updates that read their own destination, or the gaps in it.

#include <gatherfuse/interop/pointer.hpp>

#include "support/allocations.hpp"
#include "support/loops_run.hpp"
#include "support/reference.hpp"

TEST_CASE("a scatter whose source reads its destination stores the smaller of the two") {
    ref::generator random(100);
    for (const int64_t width : {1, 3, 16, 70}) {
        for (const int64_t count : {1, 300, 2000, 2001}) {
            INFO(count << " rows of " << width);
            const ref::array before = random.values({2000, width});
            const auto to = random.indices({count}, std::min<int64_t>(count, 2000)).as<int, 1>();
            const auto from = random.indices({count}, std::min<int64_t>(count, 2000)).as<int, 1>();
            const ref::array source = ref::map(ref::index_select(before, 0, from), [](double v) { return v * 2; });
            ref::laid_out<float, 2> table(before, random);
            auto x = table.view();
            const std::string loops = loops_run([&] { gf::index_add_<0>(x, to, gf::index_select<0>(x, from) * 2); });
            CHECK(table.read() == ref::index_put(before, 0, to, source, ref::reduction::sum));
            CHECK(contains(loops, "temporary: source") == (count <= 2000));

            auto y = before.as<float, 2>();
            gf::index_copy_<0>(y, to, gf::index_select<0>(y, from) * 2);
            CHECK_SAME(y, ref::index_put(before, 0, to, source));
            y = before.as<float, 2>();
            gf::index_reduce_<0>(y, gf::index_plan(to, 2000), gf::index_select<0>(y, from) * 2, gf::reduce::amax,
                                 gf::exclude_self);
            CHECK_SAME(y, ref::index_put(before, 0, to, source, ref::reduction::amax, true));
        }
    }
}

TEST_CASE("an update of rows from themselves stores nothing, unless an index names one twice") {
    ref::generator random(104);
    constexpr int64_t rows = 6007;
    for (const int64_t width : {16, 27, 150}) {
        for (const int64_t count : {400, 6000}) {
            // The last entry is new, or else means row 0 again.
            for (const int64_t last : {(count - 1) * 31 % rows, int64_t{0}, -rows, rows}) {
                INFO(count << " rows of " << width << ", ending in " << last);
                tensor<int, 1> ids = gf::arange(count) * 31 % rows;
                ids(count - 1) = static_cast<int>(last);
                const ref::array start = random.values({rows, width});
                const auto before = start.as<float, 2>();
                const auto step = random.values({count, width}).as<float, 2>();
                const auto source = [&](const auto& x) { return gf::index_select<0>(x, ids, gf::periodic) * 2 + step; };
                auto x = before;
                const std::string loops = loops_run([&] { gf::index_copy_<0>(x, ids, source(x), gf::periodic); });
                CHECK(contains(loops, "temporary") == (last % rows == 0));
                if (count == 6000 && last % rows != 0) CHECK(contains(loops, "scatter, split"));
                CHECK_SAME(x, gf::index_copy<0>(before, ids, source(before), gf::periodic));

                ref::laid_out<float, 2> table(start, random);
                auto y = table.view();
                gf::index_add_<0>(y, ids, source(y), gf::periodic);
                CHECK_SAME(y, gf::index_add<0>(before, ids, source(before), gf::periodic));
            }
        }
    }
}

TEST_CASE("distinct rows are still read first if the update reads anything but its own element") {
    const auto before = ref::generator(105).values({300, 64}).as<float, 2>();
    const ivec order = gf::arange(301) * 7 % 300;
    const auto ids = gf::slice<0>(order, 0, 299);
    const ivec columns = 63 - gf::arange(64);
    const auto own = [&](const auto& x) { return gf::index_select<0>(x, ids); };
    const auto check = [&](const auto& source) {
        auto x = before;
        gf::index_copy_<0>(x, ids, source(x));
        CHECK_SAME(x, gf::index_copy<0>(before, ids, source(before)));
    };
    check([&](const auto& x) { return own(x) + gf::index_select<0>(x, gf::slice<0>(order, 2, 301)); });
    check([&](const auto& x) { return own(x) + gf::index_select<0>(x, 299 - ids); });
    check([&](const auto& x) { return own(x) + gf::slice<0>(x, 0, 299); });
    check([&](const auto& x) { return own(x) + gf::slice<1>(own(x), 0, 1); });
    check([&](const auto& x) { return gf::index_select<1>(own(x), columns); });
    check([&](const auto& x) { return own(x) - gf::sum<0>(own(x)); });

    auto x = before;
    gf::index_reduce_<0>(x, ids, own(x) - 1, gf::reduce::amax, gf::exclude_self);
    CHECK_SAME(x, gf::index_copy<0>(before, ids, own(before) - 1));

    x = before;
    ivec others = ids;
    others(298) = 300;
    CHECK_THROWS_AS(gf::index_add_<0>(x, ids, own(x) * gf::index_select<0>(before, others)), gf::index_error);
    CHECK((x == before));
}

TEST_CASE("a scatter that reads its destination names a bad index on either side, and changes nothing") {
    const vec before = ref::generator(101).values({5000}).as<double, 1>();
    const ivec good = gf::arange(1000);
    ivec bad = good;
    bad(900) = 5000;
    vec x = before;
    CHECK(INDEX_ERROR(gf::scatter_<0>(x, bad, gf::gather<0>(x, good) + 1)) ==
          INDEX_ERROR(gf::eval(gf::scatter<0>(x, bad, gf::gather<0>(x, good) + 1))));
    CHECK(INDEX_ERROR(gf::scatter_<0>(x, good, gf::gather<0>(x, bad) + 1)) ==
          INDEX_ERROR(gf::eval(gf::gather<0>(x, bad))));
    CHECK((x == before));
}

TEST_CASE("its indices may be computed, from values that its source also reads") {
    ref::generator random(102);
    const auto parts = random.indices({4000, 2, 2}, 1000).as<int64_t, 3>();
    const ivec before = random.values({5000}).as<int64_t, 1>();
    const auto pairs = gf::sum<2>(parts);
    const auto to = gf::sum<1>(pairs);
    const auto from = gf::amax<1>(pairs);
    ivec x = before;
    gf::scatter_add_<0>(x, to, gf::gather<0>(x, from) + gf::select<1>(pairs, 0));
    CHECK_SAME(x, gf::scatter_add<0>(before, to, gf::gather<0>(before, from) + gf::select<1>(pairs, 0)));
}

TEST_CASE("columns are updated from others with no copy, unless they meet") {
    ref::generator random(103);
    const tensor<float, 3> before = random.values({20, 30, 8}).as<float, 3>();
    const auto order = random.indices({20}, 20).as<int, 1>();
    for (int64_t first = 0; first <= 5; ++first) {
        for (int64_t other = 0; other <= 5; ++other) {
            INFO("from column " << first << " and " << other);
            const auto written = [&](auto& x) { return gf::slice<2>(x, first, first + 3); };
            const auto read = [&](auto& x) { return gf::index_select<0>(gf::slice<2>(x, other, other + 3), order); };
            const bool meet = std::abs(first - other) < 3;
            tensor<float, 3> expected = before;
            gf::assign(written(expected), written(before) + read(before));
            tensor<float, 3> x = before;
            CHECK(contains(loops_run([&] { written(x) += read(x); }), "temporary") == meet);
            CHECK((x == expected));

            expected = x = before;
            gf::index_add_<0>(written(expected), order, read(before));
            CHECK(contains(loops_run([&] { gf::index_add_<0>(written(x), order, read(x)); }), "temporary") == meet);
            CHECK((x == expected));
        }
    }
}

TEST_CASE("columns that an index picks among are all taken to be read") {
    const mat before = ref::generator(104).values({300, 4}).as<double, 2>();
    const ivec columns = {3, 0};
    mat x = before;
    gf::assign(gf::slice<1>(x, 0, 2), gf::index_select<1>(x, columns));
    CHECK_SAME(gf::slice<1>(x, 0, 2), ref::index_select(before, 1, columns));
}

TEST_CASE("a long scatter into a small destination puts it back after a bad index") {
    ref::generator random(104);
    const int64_t count = 300000;
    const auto good = random.indices({count}, 50000).as<int64_t, 1>();
    auto bad = good;
    bad(count - 3) = 50000;
    const auto values = random.values({count}).as<float, 1>();
    const auto before = random.values({50000}).as<float, 1>();
    for (const int threads : {1, 2, 8}) {
        const gf::scoped_threads use(threads);
        auto stored = before;
        auto y = gf::view(stored.data() + 49999, {50000}, {-1});
        const ref::array start = y;
        CHECK(contains(INDEX_ERROR(gf::scatter_<0>(y, bad, values)), "index 50000 at [299997]"));
        CHECK(
            contains(INDEX_ERROR(gf::scatter_add_<0>(y, good, gf::gather<0>(before, bad))), "index 50000 at [299997]"));
        CHECK((stored == before));
        const std::string loops = loops_run([&] { gf::scatter_add_<0>(y, good, values); });
        if (threads == 1) CHECK(contains(loops, "200000 bytes of scratch"));
        CHECK_SAME(y, ref::scatter(start, 0, good, values, ref::reduction::sum));
    }
}

namespace {

using grid = tensor<int, 2>;

grid numbered(int64_t rows, int64_t columns) {
    return gf::reshape(gf::cast<int>(gf::arange(rows * columns)), rows, columns);
}

/// Assigns `formula(x)` to `part(x)` on several numbers of threads, and compares that with doing so from a copy of `x`.
/// Gives whether it was done without a whole temporary.
template <class Part, class Formula>
bool lags(const grid& before, const Part& part, const Formula& formula) {
    grid expected = before;
    auto expected_part = part(expected);
    gf::assign(expected_part, formula(before));
    std::string loops;
    for (const int threads : {1, 2, 5}) {
        const thread_count use(threads);
        grid x = before;
        auto written = part(x);
        loops = loops_run([&] { gf::assign(written, formula(std::as_const(x))); });
        CHECK(std::equal(x.data(), x.data() + x.size(), expected.data()));
    }
    return contains(loops, "a turn late");
}

const auto all_of = [](grid& x) { return gf::slice<0>(x, 0, static_cast<int64_t>(x.shape(0))); };

}  // namespace

TEST_CASE("a stencil in place reads only old values, however far it reaches") {
    ref::generator random(106);
    int lagged = 0;
    for (int round = 0; round < 16; ++round) {
        const int64_t columns = std::array{1, 3, 700, 9000}[static_cast<size_t>(round % 4)];
        const int64_t rows = random.between(300000, 500000) / columns;
        const int64_t down = std::array{int64_t{1}, rows / 30, rows / 11, rows / 3}[static_cast<size_t>(round / 4)];
        const int64_t up = random.between(0, down), side = columns > 3 ? random.between(1, 5) : 0;
        INFO(rows << " by " << columns << ", reaching " << up << " up, " << down << " down and " << side << " aside");
        const auto shifted = [&](auto& x, int64_t i, int64_t j) {
            return gf::slice<1>(gf::slice<0>(x, up + i, rows - down + i), side + j, columns - side + j);
        };
        const bool is_late = lags(
            numbered(rows, columns), [&](grid& x) { return shifted(x, 0, 0); },
            [&](const grid& x) { return shifted(x, -up, side) - 3 * shifted(x, down, -side); });
        CHECK(!(is_late && down == rows / 3));
        lagged += is_late ? 1 : 0;
    }
    CHECK(lagged >= 8);
}

TEST_CASE("shifts and shuffles of each row need no whole temporary, and those of all rows get one") {
    const grid before = numbered(1000, 300);
    const auto columns = ref::generator(107).indices({300}, 300).as<int, 1>();
    const auto rows = ref::generator(108).indices({1000}, 1000).as<int, 1>();
    const auto later = [](auto& x) { return gf::slice<0>(x, 100, 1000); };
    const auto earlier = [](auto& x) { return gf::slice<0>(x, 0, 900); };
    CHECK(lags(before, later, earlier));
    CHECK(lags(before, earlier, later));
    CHECK(lags(before, all_of, [&](const grid& x) { return gf::index_select<1>(x, columns); }));
    CHECK(lags(before, all_of, [](const grid& x) { return x - gf::slice<1>(x, 7, 8); }));
    CHECK(lags(before, later, [&](const grid& x) { return earlier(x) - gf::unsqueeze<1>(gf::amax<1>(later(x))); }));
    CHECK(!lags(before, all_of, [&](const grid& x) { return gf::index_select<0>(x, rows); }));
    CHECK(!lags(before, all_of, [](const grid& x) { return x - gf::slice<0>(x, 7, 8); }));
    CHECK(!lags(numbered(600, 600), all_of, [](const grid& x) { return gf::transpose<0, 1>(x); }));
    CHECK(!lags(
        before, [&](grid& x) { return gf::transpose<0, 1>(later(x)); },
        [&](const grid& x) { return gf::transpose<0, 1>(earlier(x)); }));
}

TEST_CASE("the steps before an overlapping result still share its pass") {
    grid x = numbered(1000, 300);
    const auto rows = ref::generator(109).indices({1000}, 1000).as<int, 1>();
    const auto picked = gf::index_select<0>(x, rows);
    const auto centred = picked - gf::unsqueeze<1>(gf::amax<1>(picked));
    const grid expected = centred;
    CHECK(contains(loops_run([&] { gf::assign(x, centred); }), "pass: 2 loops"));
    CHECK((x == expected));
}

TEST_CASE("a bad index late in such an update changes nothing") {
    const grid before = numbered(1000, 300);
    grid x = before;
    grid index = before % 7;
    index(990, 5) = 300;
    CHECK(INDEX_ERROR(x += gf::gather<1>(x, index)) == INDEX_ERROR(gf::eval(gf::gather<1>(before, index))));
    CHECK((x == before));
    index(990, 5) = 299;
    CHECK(contains(loops_run([&] { x += gf::gather<1>(x, index); }), "a turn late"));
    CHECK((x == gf::eval(before + gf::gather<1>(before, index))));
}

TEST_CASE("a bad index loses nothing, in the rows that a large scatter saves or in those that it scans") {
    constexpr int64_t width = 2053;
    for (const int64_t rows : {2100, 4200}) {
        INFO(rows << " rows");
        const tensor<float, 2> before = gf::reshape(gf::arange(rows * width) % 1000, rows, width);
        tensor<int64_t, 2> index = gf::reshape(gf::arange(rows * width) * 7 % width, rows, width);
        tensor<float, 2> x = before;
        const auto holds = [&](const tensor<float, 2>& values) {
            return std::equal(x.data(), x.data() + x.size(), values.data());
        };
        for (const int64_t row : {int64_t{0}, rows / 2, rows - 1}) {
            const int64_t good = std::exchange(index(row, 2000), width);
            CHECK_THROWS_AS(gf::scatter_add_<1>(x, index, before), gf::index_error);
            CHECK(holds(before));
            index(row, 2000) = good;
        }
        tensor<int, 2> picks = gf::full(0, rows, width);
        picks(rows - 1, 5) = width;
        CHECK_THROWS_AS(gf::scatter_add_<1>(x, index, gf::gather<1>(before, picks)), gf::index_error);
        CHECK(holds(before));

        CHECK(contains(loops_run([&] { gf::scatter_add_<1>(x, index, before); }), "bytes of scratch"));
        CHECK(holds(gf::scatter_add<1>(before, index, before)));
    }
}

TEST_CASE("several results that overwrite their operands are delivered a block at a time") {
    constexpr int64_t size = 100'000;
    const vec start = gf::cast<double>(gf::arange(size));
    const vec slope = start * 2 + 1;
    vec speed = start;
    vec place = -start;
    const auto next = gf::lazy(speed) * 0.5 + slope;
    CHECK(allocations_of([&] { gf::assign(std::tie(speed, place), next, place - next * speed); }).bytes < size);
    CHECK((speed == start * 0.5 + slope));
    CHECK((place == -start - speed * start));

    const vec old_speed = speed;
    const vec old_place = place;
    CHECK(allocations_of([&] { gf::assign(std::tie(speed, place), gf::lazy(place), gf::lazy(speed)); }).bytes < size);
    CHECK((speed == old_place && place == old_speed));
}

TEST_CASE("they still see old values wherever they read, and survive any error") {
    constexpr int64_t size = 100'000;
    const vec start = gf::cast<double>(gf::arange(size));
    ivec back = size - 1 - gf::arange(size);
    vec a = start;
    vec b = start * 2;
    const auto shared = gf::lazy(a) + 1;
    gf::assign(std::tie(a, b), shared + gf::gather<0>(b, back), shared - gf::amax(b));
    CHECK((a == start + 1 + (size - 1 - start) * 2));
    CHECK((b == start + 1 - 2 * (size - 1)));

    mat square = gf::reshape(gf::slice<0>(start, 0, 90'000), 300, 300);
    mat other = square;
    gf::assign(std::tie(square, other), gf::transpose<0, 1>(other) + 1, gf::lazy(square) + gf::select<0>(square, 0));
    CHECK((square(299, 0) == 300 && square(0, 299) == 89'701 && other(299, 299) == 89'999 + 299));

    a = b = start;
    back(size - 1) = size;
    CHECK_THROWS_AS(gf::assign(std::tie(a, b), gf::lazy(a) + 1, b + gf::gather<0>(start, back)), gf::index_error);
    const auto fails_late = [](double value) { return value < size - 1 ? value : throw std::runtime_error("late"); };
    CHECK_THROWS_AS(gf::assign(std::tie(a, b), gf::lazy(a) + 1, gf::map(fails_late, b)), std::runtime_error);
    CHECK((a == start && b == start));
}
