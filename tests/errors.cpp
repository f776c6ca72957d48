#include "support/allocations.hpp"
#include "support/reference.hpp"

TEST_CASE("a bad index is named, and every destination is left alone") {
    const mat x = {{1, 2}, {3, 4}, {5, 6}};
    const imat bad = {{0, 1}, {1, 0}, {7, -1}};
    const std::string text = "gather: index 7 at [2, 0] is out of range for dimension 1 of size 2";
    mat y = x;
    mat empty;
    CHECK(INDEX_ERROR(y = gf::gather<1>(x, bad)) == text);
    CHECK(INDEX_ERROR(empty = gf::gather<1>(x, bad)) == text);
    CHECK(INDEX_ERROR(y += gf::gather<1>(x, bad)) == text);
    CHECK(INDEX_ERROR(gf::assign(y, gf::gather<1>(y, bad))) == text);
    CHECK(INDEX_ERROR(gf::scatter_add_<1>(y, imat{{0, 0}, {0, 0}, {0, 0}}, gf::gather<1>(x, bad))) == text);
    CHECK(INDEX_ERROR(gf::item(gf::sum(gf::where(false, gf::gather<1>(x, bad), 0)))) == text);
    CHECK(INDEX_ERROR(gf::scatter_<1>(y, bad, x)) ==
          "scatter: index 7 at [2, 0] is out of range for dimension 1 of size 2");
    CHECK(INDEX_ERROR(gf::index_reduce_<0>(y, ivec{0, -1, 1}, x, gf::reduce::mean, gf::exclude_self)) ==
          "index_reduce: index -1 at [1] is out of range for dimension 0 of size 3");
    CHECK_SAME(y, x);
    CHECK(empty.size() == 0);
}

TEST_CASE("the first bad position is reported on any number of threads") {
    const vec x = gf::zeros<double>(10);
    ivec index = gf::zeros<int64_t>(300'000);
    index(299'999) = 11;
    index(150'001) = 12;
    for (const int threads : {1, 2, 3, 8}) {
        const thread_count use(threads);
        vec y = x;
        CHECK(contains(INDEX_ERROR(gf::eval(gf::gather<0>(x, index))), "index 12 at [150001]"));
        CHECK(contains(INDEX_ERROR(gf::scatter_add_<0>(y, index, 1)), "index 12 at [150001]"));
        CHECK_SAME(y, x);
    }
}

TEST_CASE("shapes that do not fit") {
    mat x = {{1, 2}, {3, 4}};
    const mat before = x;
    CHECK(SHAPE_ERROR(gf::scatter_<1>(x, imat{{0, 0, 0}}, x)) ==
          "scatter: index [1, 3] is larger than src [2, 2] in dimension 1");
    CHECK(SHAPE_ERROR(gf::scatter_<1>(x, imat(gf::zeros<int64_t>(3, 0)), x)) ==
          "scatter: index [3, 0] is larger than self [2, 2] in dimension 0 (only dimension 1 may be larger)");
    CHECK(SHAPE_ERROR(gf::index_add<0>(x, ivec{0}, x)) ==
          "index_add: src [2, 2] must have shape [1, 2], which index [1] picks along dimension 0 of [2, 2]");
    const std::string fixed = "assign: the destination has shape [1, 2] and cannot be resized to the result's [2, 2]";
    xt::xtensor_fixed<double, xt::xshape<1, 2>> small = {{0, 0}};
    CHECK(SHAPE_ERROR(gf::assign(xt::view(x, xt::range(0, 1), xt::all()), before)) == fixed);
    CHECK(SHAPE_ERROR(small = gf::lazy(before)) == fixed);
    CHECK(contains(SHAPE_ERROR(gf::assign(gf::view(x.data(), {2, 2}, {1, 1}), before)),
                   "elements of the destination overlap"));
    CHECK(contains(SHAPE_ERROR(gf::assign(gf::view(x.data(), {2, 2}, {0, 1}), before)),
                   "elements of the destination overlap"));
    CHECK(contains(SHAPE_ERROR(gf::assign(xt::view(x, xt::keep(0, 0), xt::all()), before)),
                   "elements of the destination overlap"));
    CHECK(SHAPE_ERROR(gf::zeros<float>(int64_t{1} << 32, int64_t{1} << 32)) ==
          "zeros: shape [4294967296, 4294967296] has more than 2^63 - 1 elements");
    CHECK(SHAPE_ERROR(gf::lazy(x * vec{1, 2, 3})) == "xtensor: shapes [2, 2] and [1, 3] do not broadcast");
    CHECK(SHAPE_ERROR(gf::item(x)) == "item: shape [2, 2] has 4 elements, not 1");
    CHECK(SHAPE_ERROR(gf::amax(vec{})) == "amax: shape [0] has no elements, and needs at least 1");
    CHECK(std::isnan(gf::item(gf::mean(vec{}))));
    CHECK_SAME(x, before);
}

TEMPLATE_TEST_CASE("narrow and unsigned indices at their limits", "", std::int8_t, std::uint8_t, std::int16_t,
                   std::uint32_t, std::uint64_t) {
    using limits = std::numeric_limits<TestType>;
    const int64_t size = sizeof(TestType) <= 2 ? static_cast<int64_t>(limits::max()) + 1 : 100;
    const ivec x = gf::arange(size);
    const tensor<TestType, 1> highest = gf::full(limits::max(), 20);
    if (sizeof(TestType) <= 2)
        CHECK(gf::eval(gf::gather<0>(x, highest))(19) == size - 1);
    else
        CHECK(contains(INDEX_ERROR(gf::eval(gf::gather<0>(x, highest))),
                       "index " + std::to_string(limits::max()) + " at [0]"));
    const ivec few = {1, 2, 3};
    CHECK(contains(INDEX_ERROR(gf::gather<0>(few, highest, gf::wrap)(0)), "out of range"));
    CHECK(gf::gather<0>(few, highest, gf::clamp)(0) == 3);
    CHECK(gf::gather<0>(few, highest, gf::periodic)(0) == 1 + static_cast<int64_t>(limits::max() % 3));
}

TEST_CASE("offsets never use the index's type") {
    const imat x = gf::reshape(gf::arange(600), 300, 2);
    CHECK_SAME(gf::take_along_dim<1>(x, tensor<std::uint8_t, 2>{{1}}), gf::slice<1>(x, 1, 2));
    for (const int64_t count : {10'000, 300'007}) {
        const tensor<std::int16_t, 1> zeros = gf::zeros<std::int16_t>(count);
        CHECK(gf::item(gf::index_add<0>(ivec{0}, zeros, gf::arange(count))) == count * (count - 1) / 2);
    }
}

TEST_CASE("allocation failure at any stage leaves the destination alone") {
    ref::generator random(3);
    const auto src = random.values({20'000, 16}).as<double, 2>();
    const auto survives = [&](int64_t rows, const auto& update) {
        const auto index = random.indices({20'000}, rows).as<int64_t, 1>();
        const auto before = random.values({rows, 16}).as<double, 2>();
        mat y = before;
        const std::function<void()> work = [&] { update(y, index); };
        const int64_t count = allocations_of(work).count;
        CHECK(count > 0);
        for (int64_t failing = 0; failing < count; ++failing) {
            y = before;
            CHECK_THROWS_AS(allocations_of(work, failing), std::bad_alloc);
            CHECK_SAME(y, before);
        }
    };
    for (const int64_t rows : {10, 9000})
        survives(rows, [&](mat& y, const ivec& index) {
            gf::index_reduce_<0>(y, index, src, gf::reduce::mean, gf::exclude_self);
        });
    survives(10, [&](mat& y, const ivec& index) { gf::index_add_<0>(y, gf::index_plan(index, 10), src); });
    survives(10, [&](mat& y, const ivec& index) { y += gf::segment_logsumexp<0>(src, index, 10); });
    survives(10, [&](mat& y, const ivec& index) { y = gf::index_select<0>(y, index); });
}

TEST_CASE("an exception from a mapped function reaches the caller from each stage") {
    const ivec index = gf::arange(100'000) % 50'000;
    const auto picky = gf::map([](int64_t k) { return k == 49'000 ? throw std::runtime_error("picky") : k; }, index);
    ivec y = index;
    const thread_count use(3);
    CHECK(thrown<std::runtime_error>([&] { y = picky; }) == "picky");
    CHECK(thrown<std::runtime_error>([&] { y = gf::gather<0>(index, picky); }) == "picky");
    CHECK(thrown<std::runtime_error>([&] { y += gf::sum(picky); }) == "picky");
    CHECK(thrown<std::runtime_error>([&] { gf::scatter_<0>(y, picky, index); }) == "picky");
    CHECK(thrown<std::runtime_error>([&] { y = gf::scatter<0>(y, index, picky); }) == "picky");
    CHECK(thrown<std::runtime_error>([&] { gf::index_plan(picky, 50'000); }) == "picky");
    CHECK_SAME(y, index);
    // Storing a costly input first must not surface what is never picked.
    CHECK(gf::eval(gf::gather<0>(picky, ivec(gf::full(int64_t{5}, 500'000))))(0) == 5);
}
