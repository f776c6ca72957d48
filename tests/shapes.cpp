// Shape functions as destinations, and the functions of several dimensions.

#include "support/differences.hpp"

TEST_CASE("shape functions of something writable are destinations") {
    ref::generator random(125);
    for (int trial = 0; trial < 30; ++trial) {
        const ref::position shape{random.between(2, 4), random.between(1, 5), random.between(1, 20)};
        ref::array expected = random.values(shape);
        ref::laid_out<double, 3> x(expected, random);
        const ref::array plane = random.values({shape[2], shape[1]});
        gf::assign(gf::transpose<0, 1>(gf::select<0>(x.view(), -1)), plane.as<double, 2>());
        gf::slice<2>(x.view(), 1, 99, 2) += 10;
        gf::index_add_<1>(gf::unsqueeze<0>(gf::squeeze<0>(gf::slice<0>(x.view(), 0, 1))), ivec{0, 0}, 100);
        ref::for_each_position(shape, [&](const ref::position& at) {
            if (at[0] == shape[0] - 1) expected[at] = plane[{at[2], at[1]}];
            expected[at] += (at[2] % 2 == 1 ? 10 : 0) + (at[0] + at[1] == 0 ? 200 : 0);
        });
        CHECK(x.read() == expected);
    }
}

TEST_CASE("a reshape is written only if strides can express it") {
    mat x = {{1, 2, 3}, {4, 5, 6}};
    gf::index_copy_<0>(gf::reshape(x, 3, 2), ivec{1}, mat{{0, 9}});
    CHECK((x == mat{{1, 2, 0}, {9, 5, 6}}));
    CHECK(contains(SHAPE_ERROR(gf::assign(gf::reshape(gf::slice<1>(x, 0, 2), 4), vec{0, 0, 0, 0})),
                   "cannot be written as [4]"));
    gf::select<1>(x, 0) = gf::select<1>(x, 2);
    CHECK((x == mat{{0, 2, 0}, {6, 5, 6}}));
    gf::slice<1>(x, 1, 3) = gf::slice<1>(x, 0, 2);
    CHECK((x == mat{{0, 0, 2}, {6, 6, 5}}));
}

TEST_CASE("reductions, picks and puts over several dimensions match one at a time") {
    using ref::reduction;
    ref::generator random(126);
    for (int trial = 0; trial < 30; ++trial) {
        const ref::position shape{random.between(1, 4), random.between(1, 5), random.between(1, 20)};
        const auto x = random.values(shape).as<double, 3>();
        CHECK_SAME((gf::sum<0, -1>(x)), ref::reduce(ref::reduce(x, 2, reduction::sum), 0, reduction::sum));
        CHECK_SAME(gf::amax(x, 1, 0), ref::reduce(ref::reduce(x, 1, reduction::amax), 0, reduction::amax));

        const ivec rows = random.indices({6}, shape[1]).as<int64_t, 1>();
        const ivec columns = random.indices({6}, shape[2]).as<int64_t, 1>();
        const ivec flat = rows * shape[2] + columns;
        const ref::array merged = ref::reshape(x, {shape[0], shape[1] * shape[2]});
        const mat picked = gf::gather_nd<1>(x, gf::at(rows, columns));
        CHECK_SAME(picked, ref::index_select(merged, 1, flat));
        CHECK_SAME(gf::scatter_nd<1>(x, gf::at(rows, columns), picked, gf::reduce::sum),
                   ref::reshape(ref::index_put(merged, 1, flat, picked, reduction::sum), shape));

        const auto b = random.values({trial % 2 == 0 ? 1 : shape[0], shape[2], random.between(1, 20)}).as<double, 3>();
        CHECK_SAME(
            gf::matmul(x, b),
            ref::reduce(ref::map(ref::unsqueeze(x, 3), ref::unsqueeze(b, 1), std::multiplies<>()), 2, reduction::sum));
    }
    const mat m = {{1, 2, 3}, {4, 5, 6}};
    CHECK_SAME(gf::matmul(gf::index_select<0>(m, ivec{1, 1}), vec{1, 0, 1}), vec{10, 10});
    CHECK_SAME(gf::matmul(vec{1, 1}, m), vec{5, 7, 9});
    CHECK(SHAPE_ERROR(gf::matmul(m, m)) ==
          "matmul: shapes [2, 3] and [2, 3] do not fit: the first has 3 columns, and the second 2 rows");
    CHECK(SHAPE_ERROR(gf::sum(m, 1, -1)) == "sum: dimensions [1, 1] name one twice");
}

TEST_CASE("functions of several dimensions carry gradients") {
    const auto x = ref::generator(127).reals({2, 3, 3}).as<double, 3>();
    const ivec index = {2, 0, 2};
    check_gradient("matmul", [&](auto v) { return gf::matmul(v, gf::select<0>(v, 1)); }, x);
    check_gradient("gather_nd", [&](auto v) { return gf::gather_nd<1>(v, gf::at(index, index)); }, x);
    const tensor<double, 3> tied = {{{1, 1}, {1, 0}}};
    CHECK_SAME(gf::grad([](auto v) { return 3 * gf::sum(gf::amax<1, 2>(v)); }, tied), tied);
}

TEST_CASE("visit_rank, an empty plan and mixed integers") {
    const xt::xarray<double> dynamic = {{1, 2}, {3, 4}};
    CHECK(gf::visit_rank<3>(dynamic, [](auto e) { return gf::rank_v<decltype(e)>; }) == 2);
    CHECK(SHAPE_ERROR(gf::visit_rank<1>(dynamic, [](auto) {})) ==
          "visit_rank: the operand has rank 2, which is above 1");

    gf::index_plan<1> plan;
    CHECK((plan.size() == 0 && plan.order().size() == 0));
    plan = gf::index_plan(ivec{1, 1}, 2);
    CHECK(plan.counts() == ivec{0, 2});
    CHECK(gf::view(dynamic.data(), {size_t{2}, 2}, {1, int64_t{2}})(0, 1) == 3);
}

TEST_CASE("an empty tensor spans no memory, however large its other extents are") {
    constexpr int64_t huge = int64_t{1} << 62;
    float element = 0;
    const gf::detail::strided<float, 3> empty{&element, {huge, 0, huge}, {huge, 1, -huge}};
    CHECK(empty.memory().size() == 0);
    CHECK(erased(empty).memory().size() == 0);
    const gf::detail::strided<float, 2> reversed{&element, {3, 2}, {-4, 1}};
    CHECK(erased(reversed).memory().size() == 10 * int64_t{sizeof element});
}
