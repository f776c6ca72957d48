// A gather through stored starts plus `arange`s looks up only the starts. It must pick, and refuse, as any other does.

#include <gatherfuse/interop/pointer.hpp>

#include "support/reference.hpp"

namespace {

/// Compares a pick through `index`, and reductions of it, with those through its stored values.
template <class X, class Index>
void check_like_stored(const X& x, const Index& index) {
    const auto stored = gf::eval(index);
    const ref::array expected = ref::index_select(x, 0, stored);
    const auto picked = gf::index_select<0>(x, index);
    CHECK_SAME(picked, expected);
    CHECK_SAME(gf::sum<1>(picked), ref::reduce(expected, 1, ref::reduction::sum));
    CHECK_SAME(gf::amax<0>(picked), ref::reduce(expected, 0, ref::reduction::amax));
    CHECK(gf::item(gf::sum(picked)) == gf::item(gf::sum(gf::index_select<0>(x, stored))));
}

}  // namespace

TEST_CASE("windows at stored starts are picked as by a stored index") {
    ref::generator random(161);
    const auto x = random.values({5000}).as<double, 1>();
    for (const int64_t width : {1, 2, 3, 17, 130}) {
        INFO(width);
        const int64_t count = 9000 / width;
        auto starts = random.indices({count}, 800).as<int, 1>();
        starts(0) = 0;
        const auto first = gf::unsqueeze<1>(starts);
        for (const int64_t step : {1, 3, -1}) check_like_stored(x, first * 3 + 200 + gf::arange(width) * step);
        // Here the starts and the `arange` vary along the same dimension.
        const auto each = random.indices({count, width}, 800).as<int, 2>();
        check_like_stored(x, each + gf::arange(width));
        check_like_stored(x, first * gf::arange(width) % 5000);
    }
}

TEST_CASE("a window may end where its table does, and no later") {
    const ivec x = gf::arange(1000);
    ivec starts = gf::arange(700);
    const auto index = gf::unsqueeze<1>(starts) + gf::arange(8);
    starts(300) = 992;
    CHECK_SAME(gf::index_select<0>(x, index), index);
    CHECK(contains(gf::explain(gf::index_select<0>(x, index)), "strips"));
    starts(300) = 994;
    CHECK(contains(INDEX_ERROR(gf::eval(gf::index_select<0>(x, index))), "index 1000 at [300, 6]"));
    CHECK_SAME(gf::index_select<0>(x, index, gf::clamp), gf::minimum(index, 999));
    starts(300) = -1;
    CHECK(contains(INDEX_ERROR(gf::eval(gf::index_select<0>(x, index))), "index -1 at [300, 0]"));
    CHECK_SAME(gf::index_select<0>(x, index, gf::wrap), gf::remainder(index, 1000));
    CHECK(contains(INDEX_ERROR(gf::eval(gf::index_select<0>(gf::slice<0>(x, 0, 7), index))), "index 7 at [0, 7]"));
}

TEST_CASE("patches at stored corners are checked along each dimension") {
    ref::generator random(162);
    const auto image = random.values({40, 50, 3}, 0, 1000).as<float, 3>();
    auto top = random.indices({300, 1, 1}, 36).as<int, 3>();
    auto left = random.indices({300, 1, 1}, 44).as<int, 3>();
    const auto rows = top + gf::unsqueeze<1>(gf::arange(5));
    const auto columns = left + gf::arange(7);
    const auto patches = gf::gather_nd(image, gf::at(rows, columns));
    CHECK_SAME(patches, gf::gather_nd(image, gf::at(gf::eval(rows), gf::eval(columns))));
    const auto turned = gf::transpose<0, 1>(gf::select<2>(image, 1));
    CHECK_SAME(gf::gather_nd(turned, gf::at(columns, rows)), gf::select<3>(patches, 1));
    left(100, 0, 0) = 44;
    CHECK(contains(INDEX_ERROR(gf::eval(patches)), "index 50 at [100, 0, 6]"));
}

TEST_CASE("windows may overwrite the table that they come from") {
    ref::generator random(163);
    auto x = random.values({600, 64}, 0, 1000).as<float, 2>();
    const auto starts = random.indices({600}, int64_t{599} * 64).as<int, 1>();
    const auto e = gf::take(x, gf::unsqueeze<1>(starts) + gf::arange(64));
    const tensor<float, 2> expected = gf::take(x, gf::eval(gf::unsqueeze<1>(starts) + gf::arange(64)));
    gf::assign(x, e);
    CHECK((x == expected));
}

TEMPLATE_TEST_CASE("windows that overlap are scattered as their stored index is", "", float, double) {
    ref::generator random(164);
    for (const int64_t width : {3, 16, 37, 300}) {
        INFO("windows of " << width);
        const int64_t count = 300000 / width;
        const int64_t size = width == 37 ? 3000000 : 40000;
        const auto self = random.reals({size}).template as<TestType, 1>();
        const auto values = random.reals({count, width}).template as<TestType, 2>();
        // Some start before the destination does, and some end after it.
        const auto starts = random.values({count}, -width, size).template as<int, 1>();
        const auto index = gf::unsqueeze<1>(starts) + gf::arange(width);
        const tensor<int64_t, 2> stored = index;
        for (const int threads : {1, 3}) {
            const gf::scoped_threads scope(threads);
            const auto check = [&](auto reduction) {
                CHECK((gf::eval(gf::index_reduce<0>(self, index, values, reduction, gf::skip)) ==
                       gf::eval(gf::index_reduce<0>(self, stored, values, reduction, gf::skip))));
            };
            check(gf::reduce::sum);
            check(gf::reduce::amax);
            CHECK((gf::eval(gf::index_copy<0>(self, index, values, gf::periodic)) ==
                   gf::eval(gf::index_copy<0>(self, stored, values, gf::periodic))));
        }
    }
}

TEST_CASE("a table of offsets starts a window for each term of a reduction") {
    ref::generator random(227);
    const auto signal = random.values({3000}, -9, 9).as<float, 1>();
    tensor<int, 1> offsets = {0, 40, 7, 7, 100};
    const auto weights = random.values({5}).as<float, 1>();
    const auto positions = gf::unsqueeze<1>(gf::arange(2900)) + offsets;
    const auto filtered = [&] { return gf::sum<1>(gf::index_select<0>(signal, positions) * weights); };
    CHECK_SAME(filtered(), ref::reduce(ref::map(ref::index_select(signal, 0, positions), weights, std::multiplies<>{}),
                                       1, ref::reduction::sum));
    CHECK_FALSE(contains(gf::explain(filtered()), "strips"));
    offsets(2) = -1;
    CHECK(contains(INDEX_ERROR(gf::eval(filtered())), "index -1 at [0, 2]"));
    offsets(2) = 101;
    CHECK(contains(INDEX_ERROR(gf::eval(filtered())), "index 3000 at [2899, 2]"));
}

TEMPLATE_TEST_CASE("tables of offsets along two dimensions make a stencil, whatever its policy and layout", "", float,
                   double) {
    ref::generator random(233);
    const int64_t height = 40;
    const tensor<int, 1> down = {0, 1, 1, 1, 2};
    tensor<int, 1> across = {1, 0, 1, 2, 1};
    const auto weights = random.values({5}).as<TestType, 1>();
    for (const int64_t width : {9, 33, 150}) {
        INFO(width);
        const ref::array values = random.values({height + 2, width + 2}, -9, 9);
        const auto grid = values.as<TestType, 2>();
        const auto rows = gf::reshape(gf::arange(height), height, 1, 1) + down;
        const auto columns = gf::unsqueeze<1>(gf::arange(width)) + across;
        const auto stencil = [&](const auto& x, const auto& r, const auto& c, auto... bounds) {
            return gf::sum<2>(gf::gather_nd(x, gf::at(r, c), bounds...) * weights);
        };
        across(3) = 2;
        const ref::array expected = stencil(grid, gf::eval(rows), gf::eval(columns));
        CHECK_SAME(stencil(grid, rows, columns), expected);
        for (int layout = 0; layout < 4; ++layout) {
            ref::laid_out<TestType, 2> any(values, random);
            CHECK_SAME(stencil(any.view(), rows, columns), expected);
        }
        across(3) = 3;
        CHECK_THROWS_AS(gf::eval(stencil(grid, rows, columns)), gf::index_error);
        CHECK_SAME(stencil(grid, rows, columns, gf::clamp),
                   stencil(grid, gf::eval(rows), gf::eval(columns), gf::clamp));
    }
}
