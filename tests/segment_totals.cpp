// The totals and extremes of groups, and where those extremes lie.

#include "support/reference.hpp"

namespace segment_totals {

struct groups {
    int64_t count;
    tensor<int64_t, 1> offsets;
    tensor<int64_t, 1> keys;

    groups(ref::generator& random, int64_t longest) : count(random.between(1, 6000 / longest)) {
        offsets = gf::zeros<int64_t>(count + 1);
        for (int64_t g = 0; g < count; ++g) offsets(g + 1) = offsets(g) + random.between(0, longest);
        keys = gf::zeros<int64_t>(offsets(count));
        for (int64_t g = 0; g < count; ++g) std::fill(keys.data() + offsets(g), keys.data() + offsets(g + 1), g);
    }
};

template <class T>
tensor<int64_t, 1> first_largest(const tensor<T, 1>& x, const tensor<int64_t, 1>& keys, int64_t count) {
    tensor<int64_t, 1> found = gf::zeros<int64_t>(count) - 1;
    for (int64_t j = 0; j < std::ssize(x); ++j) {
        int64_t& best = found(keys(j));
        if (best < 0 || x(j) > x(best) || (std::isnan(x(j)) && !std::isnan(x(best)))) best = j;
    }
    return found;
}

}  // namespace segment_totals

TEMPLATE_TEST_CASE("the extreme of each group, and its first position, are found among ties and NaNs", "", float,
                   double, std::int32_t) {
    ref::generator random(260);
    for (const int64_t longest : {1, 3, 9, 40, 700}) {
        INFO("groups of up to " << longest);
        const segment_totals::groups sorted(random, longest);
        const int64_t size = std::ssize(sorted.keys);
        auto x = random.values({size}, -4, 4).as<TestType, 1>();
        if constexpr (std::floating_point<TestType>)
            for (int64_t left = std::min(size, sorted.count); left > 0; --left)
                x(random.between(0, size - 1)) = left % 2 == 0 ? NAN : -INFINITY;
        const auto order = random.indices({size}, size).as<int64_t, 1>();
        const tensor<TestType, 1> picked = gf::take(x, order);
        const auto check = [&](const auto& index, const tensor<int64_t, 1>& keys) {
            const auto positions = segment_totals::first_largest(x, keys, sorted.count);
            CHECK_SAME(gf::segment_argmax<0>(x, index, sorted.count), positions);
            CHECK_SAME(gf::segment_argmin<0>(1 - gf::lazy(x), index, sorted.count), positions);
            CHECK_SAME(gf::segment_argmax<0>(gf::take(x, order), index, sorted.count),
                       segment_totals::first_largest(picked, keys, sorted.count));
            CHECK_SAME(gf::segment_reduce<0>(x, index, sorted.count, gf::reduce::amax),
                       ref::scatter(ref::array({sorted.count}), 0, keys, x, ref::reduction::amax, true));
        };
        check(gf::index_plan<1>::from_offsets(sorted.offsets), sorted.keys);
        check(sorted.keys, sorted.keys);
        const auto shuffled = random.indices({size}, sorted.count).as<int64_t, 1>();
        check(shuffled, shuffled);
    }
}

TEMPLATE_TEST_CASE("each column of a group of rows has its own first extreme", "", float, std::uint8_t) {
    ref::generator random(262);
    for (const int64_t columns : {1, 3, 8, 21, 70}) {
        INFO("rows of " << columns);
        const segment_totals::groups sorted(random, 30);
        const int64_t size = std::ssize(sorted.keys);
        auto x = random.values({size, columns}, 0, 6).as<TestType, 2>();
        if constexpr (std::floating_point<TestType>)
            for (int64_t left = size * columns / 4; left > 0; --left)
                x.data()[random.between(0, size * columns - 1)] = left % 8 == 0 ? NAN : -INFINITY;
        const auto expected = [&](const tensor<int64_t, 1>& keys) {
            tensor<int64_t, 2> positions = gf::zeros<int64_t>(sorted.count, columns);
            for (int64_t c = 0; c < columns; ++c)
                gf::assign(gf::select<1>(positions, c),
                           segment_totals::first_largest<TestType>(gf::select<1>(x, c), keys, sorted.count));
            return positions;
        };
        const auto plan = gf::index_plan<1>::from_offsets(sorted.offsets);
        const auto shuffled = random.indices({size}, sorted.count).as<int64_t, 1>();
        CHECK_SAME(gf::segment_argmax<0>(x, plan, sorted.count), expected(sorted.keys));
        CHECK_SAME(gf::segment_argmin<0>(9 - gf::lazy(x), shuffled, sorted.count), expected(shuffled));
    }
}

TEMPLATE_TEST_CASE("a plan's groups of rows are searched as its index's are, however tasks cut them", "", double,
                   std::int32_t) {
    ref::generator random(263);
    for (const int64_t groups : {1, 3, 900})
        for (const int64_t columns : {0, 2, 37}) {
            INFO(groups << " groups of rows of " << columns);
            constexpr int64_t rows = 1500;
            auto x = random.values({2, rows, columns}, -999, 999).as<TestType, 3>();
            if constexpr (std::floating_point<TestType>)
                for (int64_t left = columns; left > 0; --left) x.data()[random.between(0, std::ssize(x) - 1)] = NAN;
            auto keys = random.values({rows}, groups == 3 ? -1 : 0, groups - 1).as<int64_t, 1>();
            for (int turn = 0; turn < 2; ++turn, std::ranges::sort(keys))
                CHECK_SAME(gf::segment_argmin<1>(x, gf::index_plan(keys, groups, gf::skip), groups),
                           gf::segment_argmin<1>(x, keys, groups, gf::skip));
        }
    const auto plan = gf::index_plan<1>::from_offsets(tensor<int64_t, 1>{0, 0, 0});
    CHECK_SAME(gf::segment_argmax<0>(gf::zeros<TestType>(0, 3), plan, 2), gf::full(int64_t{-1}, 2, 3));
    CHECK_THROWS_AS(gf::segment_argmax<0>(gf::zeros<TestType>(0, 3), plan, 3), gf::shape_error);
    CHECK_THROWS_AS(gf::segment_argmax<0>(gf::zeros<TestType>(1, 3), plan, 2), gf::shape_error);
}

TEST_CASE("the extremes of rows are found exactly, and pass over dropped entries") {
    constexpr auto top = UINT64_MAX;
    const tensor<std::uint64_t, 2> large = {{top - 1, 0}, {top, 0}, {top, 1}, {top, top}};
    const tensor<bool, 2> flags = {{false, false}, {true, false}, {true, true}, {true, true}};
    const tensor<int, 1> group = {0, 0, 0, -1};
    const tensor<int64_t, 2> expected = {{1, 2}, {-1, -1}};
    CHECK_SAME(gf::segment_argmax<0>(large, group, 2, gf::skip), expected);
    CHECK_SAME(gf::segment_argmax(flags, 0, group, 2, gf::skip), expected);
    CHECK(contains(INDEX_ERROR(gf::eval(gf::segment_argmax<0>(large, group, 2))), "segment_argmax"));
}

TEST_CASE("a gradient flows to the rows that segment_argmax names") {
    const tensor<float, 2> x = {{1, 5}, {2, 4}, {3, 0}};
    const gf::index_plan group(tensor<int, 1>{0, 0, 1}, 2);
    const auto pooled = [&](auto v) { return gf::sum(gf::gather<0>(v, gf::segment_argmax<0>(v * 2, group, 2))); };
    CHECK_SAME(gf::grad(pooled, x), tensor<float, 2>{{0, 1}, {1, 0}, {1, 1}});
    const auto unplanned = [&](auto v) {
        return gf::sum(gf::gather<0>(v, gf::segment_argmax<0>(v * 2, gf::arange(3) / 2, 2)));
    };
    CHECK_SAME(gf::grad(unplanned, x), gf::grad(pooled, x));
}

TEST_CASE("a group's extreme is its first zero, whatever the sign") {
    const tensor<float, 1> x = {-1, -0.0F, 0.0F, -2, 0.0F, -0.0F};
    const auto plan = gf::index_plan<1>::from_offsets(tensor<int64_t, 1>{0, 3, 6});
    const tensor<float, 1> largest = gf::segment_reduce<0>(x, plan, 2, gf::reduce::amax);
    CHECK(std::signbit(largest(0)));
    CHECK(!std::signbit(largest(1)));
}

TEMPLATE_TEST_CASE("groups of integers of every length are totalled through offsets", "", std::int32_t, int64_t) {
    ref::generator random(261);
    for (const int64_t longest : {17, 40, 700}) {
        INFO("groups of up to " << longest);
        const segment_totals::groups sorted(random, longest);
        const auto plan = gf::index_plan<1>::from_offsets(sorted.offsets);
        const ref::array self = random.values({sorted.count});
        const ref::array values = random.values({std::ssize(sorted.keys)}, -999, 999);
        const auto x = values.as<TestType, 1>();
        CHECK_SAME(gf::index_add<0>(self.as<TestType, 1>(), plan, x),
                   ref::scatter(self, 0, sorted.keys, values, ref::reduction::sum));
        CHECK_SAME(gf::segment_reduce<0>(x, plan, sorted.count, gf::reduce::sum),
                   ref::scatter(ref::array({sorted.count}), 0, sorted.keys, values, ref::reduction::sum));
        CHECK_SAME(
            gf::segment_reduce<0>(gf::lazy(x) + 2000, plan, sorted.count, gf::reduce::amin),
            ref::scatter(ref::array({sorted.count}), 0, sorted.keys, gf::lazy(x) + 2000, ref::reduction::amin, true));
    }
}

TEST_CASE("the first extreme of a group is found even if it is the lowest value, or NaN") {
    constexpr float lowest = -std::numeric_limits<float>::infinity();
    const tensor<float, 1> x = {lowest, lowest, 1, NAN, 2, NAN, 3, 3};
    const tensor<int, 1> group = {0, 0, 1, 1, 1, 1, 3, 3};
    const tensor<int64_t, 1> expected = {0, 3, -1, 6};
    CHECK_SAME(gf::segment_argmax<0>(x, group, 4), expected);
    CHECK_SAME(gf::segment_argmin<0>(-gf::lazy(x), gf::index_plan(group, 4), 4), expected);
}

TEST_CASE("one plan serves many small planes") {
    ref::generator random(264);
    const auto plan = gf::index_plan<1>::from_offsets(tensor<int64_t, 1>{0, 3, 3, 4, 9});
    const tensor<int, 1> keys = {0, 0, 0, 2, 3, 3, 3, 3, 3};
    const auto x = random.values({4000, 9}).as<float, 2>();
    const ref::array zeros({4000, 4});
    CHECK_SAME(gf::segment_reduce<1>(x, plan, 4, gf::reduce::sum),
               ref::index_put(zeros, 1, keys, x, ref::reduction::sum));
    CHECK_SAME(gf::segment_reduce<1>(x, plan, 4, gf::reduce::amax),
               ref::index_put(zeros, 1, keys, x, ref::reduction::amax, true));
}
