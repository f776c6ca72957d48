#include <sstream>

#include "support/reference.hpp"

namespace {
mat table() { return {{1, 2, 3}, {4, 5, 6}, {7, 8, 9}}; }
imat picks() { return {{2, 0}, {1, 1}}; }

template <class E>
void check_operand(E&& e) {
    const mat copy = e;
    const mat picked = gf::gather<1>(std::forward<E>(e), picks());
    CHECK_SAME(picked, ref::gather(copy, 1, picks()));
}
}  // namespace

TEST_CASE("every kind of xtensor is an operand") {
    mat a = table();
    const xt::xtensor<double, 2, xt::layout_type::column_major> columns = a;
    const xt::xtensor_fixed<double, xt::xshape<3, 3>> fixed = a;
    check_operand(columns);
    check_operand(fixed);
    check_operand(xt::adapt(a.data(), 9, xt::no_ownership(), std::array<size_t, 2>{3, 3}));
    check_operand(xt::view(a, xt::range(0, 3, 2), xt::range(2, xt::placeholders::_, -1)));
    check_operand(xt::transpose(a));
    check_operand(xt::broadcast(xt::view(a, 1), std::array<size_t, 2>{2, 3}));
    check_operand(a * columns + 1);
    check_operand(xt::square(a));
    check_operand(xt::view(a, xt::keep(2, 0), xt::all()));
    check_operand(xt::sum(xt::view(a, xt::all(), xt::newaxis(), xt::all()), {1}));
    CHECK_SAME(gf::gather<0>(xt::view(mat{{1, 2}, {3, 4}, {5, 6}}, xt::all(), xt::range(0, 1)), imat{{2}, {1}, {0}}),
               mat{{5}, {3}, {1}});
}

TEST_CASE("ranked gives a dynamic rank a static one, and checks it") {
    xt::xarray<double> a = table();
    const auto picked = gf::gather<1>(gf::ranked<2>(a), picks());
    CHECK_SAME(picked, mat{{3, 1}, {5, 5}});
    CHECK_SAME(gf::ranked<2>(a * xt::xarray<double>{1, 0, 0}), mat{{1, 0, 0}, {4, 0, 0}, {7, 0, 0}});
    gf::scatter_<1>(gf::ranked<2>(a), picks(), 0);
    CHECK_SAME(a, mat{{0, 2, 0}, {4, 0, 6}, {7, 8, 9}});
    a += gf::lazy(vec{1, 1, 1});
    CHECK(a(0, 0) == 1);
    CHECK(SHAPE_ERROR(gf::ranked<3>(a)) == "ranked: the operand has rank 2, not 3");
    a.reshape({9});
    CHECK(SHAPE_ERROR(gf::eval(picked)) == "ranked: the operand has rank 1, not 2");
}

TEST_CASE("a node refers to named tensors, owns temporaries, and sees current values and shapes") {
    mat x = table();
    imat i = picks();
    const auto build = [&] {
        const auto inner = gf::gather<1>(x, i);
        return inner * mat{{10}};
    };
    const auto e = build();
    x(0, 2) = -1;
    CHECK_SAME(e, mat{{-10, 10}, {50, 50}});
    i = imat{{0}, {0}, {0}};
    CHECK(e.shape() == std::array<size_t, 2>{3, 1});
    CHECK_SAME(e, mat{{10}, {40}, {70}});
    x = mat{{1}};
    CHECK(contains(SHAPE_ERROR(gf::eval(e)), "index [3, 1] is larger than input [1, 1]"));

    const auto average = gf::mean(gf::take_along_dim<1>(x, i));
    x = mat{{1}, {2}};
    i = imat{{0, 0}};
    CHECK(gf::item(average) == 1.5);
}

TEST_CASE("the three spellings of a dimension agree") {
    using namespace gf::literals;
    const mat x = table();
    const imat i = picks();
    const mat expected = gf::gather<1>(x, i);
    CHECK_SAME(gf::gather<-1>(x, i), expected);
    CHECK_SAME(gf::gather(x, 1_c, i), expected);
    CHECK_SAME(gf::gather(x, -1_c, i), expected);
    CHECK_SAME(gf::gather(x, -1, i), expected);
    CHECK(SHAPE_ERROR(gf::gather(x, 2, i)) == "gather: dimension 2 is out of range [-2, 1]");
}

TEST_CASE("every way of assigning gives the result") {
    const mat x = table();
    const imat i = picks();
    const auto e = gf::gather<1>(x, i);
    const mat expected = {{3, 1}, {5, 5}};
    mat y;
    y = e;
    CHECK_SAME(y, expected);
    const xt::xarray<double> dynamic = e;
    const xt::xtensor_fixed<double, xt::xshape<2, 2>> fixed = e;
    const xt::xtensor<float, 2, xt::layout_type::column_major> columns = e;
    CHECK_SAME(dynamic, expected);
    CHECK_SAME(fixed, expected);
    CHECK_SAME(columns, expected);
    CHECK_SAME(xt::eval(e), expected);

    const double* storage = y.data();
    gf::assign(y, e);
    xt::noalias(y) = e;
    y += e;
    xt::noalias(y) += e;
    CHECK(y.data() == storage);
    CHECK_SAME(y, mat{{9, 3}, {15, 15}});

    mat wide = gf::zeros<double>(2, 4);
    xt::view(wide, xt::all(), xt::range(0, 2)) = e;
    xt::noalias(xt::view(wide, xt::all(), xt::range(2, 4))) = e;
    xt::view(wide, xt::all(), xt::range(1, 3)) -= e;
    CHECK_SAME(wide, mat{{3, -2, 2, 1}, {5, 0, 0, 5}});
    gf::assign(xt::view(wide, xt::all(), xt::keep(3, 0)), e);
    CHECK_SAME(wide, mat{{1, -2, 2, 3}, {5, 0, 0, 5}});
    gf::assign(wide, e);
    CHECK_SAME(wide, expected);
}

TEST_CASE("an expression is an xexpression") {
    const mat x = table();
    const imat i = picks();
    const auto e = gf::scatter_add<1>(x, i, 1);
    CHECK(e(1, 1) == 7);
    CHECK(xt::sum(e)() == 49);
    CHECK_SAME(vec(xt::view(e, 0)), vec{2, 2, 4});
    CHECK_SAME(mat(xt::transpose(e)), gf::transpose<0, 1>(e));
    CHECK_SAME(gf::lazy(xt::square(e)), e * e);
    CHECK(INDEX_ERROR(e(3, 0)) == "element: position [3, 0] is out of range for shape [3, 3]");
    std::ostringstream lazily;
    std::ostringstream stored;
    lazily << e;
    stored << mat(e);
    CHECK(lazily.str() == stored.str());
}

TEST_CASE("results are as if every operand were read first") {
    const ivec perm = {2, 0, 3, 1};
    vec x = {1, 2, 3, 4};
    gf::assign(x, gf::gather<0>(x, perm));
    CHECK_SAME(x, vec{3, 1, 4, 2});
    gf::scatter_<0>(x, perm, x);
    CHECK_SAME(x, vec{1, 2, 3, 4});
    gf::assign(xt::view(x, xt::range(1, 4)), gf::slice<0>(x, 0, 3) * 2);
    CHECK_SAME(x, vec{1, 2, 4, 6});
    x -= gf::mean(x);
    CHECK_SAME(x, vec{-2.25, -1.25, 0.75, 2.75});
    ivec own = perm;
    gf::scatter_<0>(own, own, gf::arange(4));
    CHECK_SAME(own, ivec{1, 3, 0, 2});
    vec large = gf::cast<double>(gf::arange(40));
    gf::index_add_<0>(large, ivec{1, 2, 2}, gf::gather<0>(large, ivec{2, 1, 2}));
    CHECK_SAME(gf::slice<0>(large, 0, 4), vec{0, 3, 5, 3});
}

TEST_CASE("rank 0 acts as shape [1]") {
    const tensor<double, 0> one = 5.0;
    const tensor<int64_t, 0> zero = 0;
    CHECK(gf::item(gf::gather<0>(one, zero)) == 5);
    CHECK_SAME(gf::gather<0>(one, ivec{0, 0}), vec{5, 5});
    CHECK_SAME(gf::index_select<0>(table(), zero), vec{1, 2, 3});
    tensor<double, 0> total = 1.0;
    gf::scatter_add_<0>(total, ivec{0, 0}, vec{2, 3});
    CHECK(total() == 6);
    CHECK_SAME(gf::scatter<0>(vec{1, 2}, zero, one), vec{5, 2});
}

static_assert(gf::gatherable<mat, imat> && !gf::gatherable<mat, ivec> && !gf::gatherable<mat, mat> &&
              !gf::gatherable<xt::xarray<double>, imat>);
static_assert(gf::scatterable<mat, imat, int> && gf::scatterable<mat&, imat, imat> &&
              !gf::scatterable<imat, imat, mat> && !gf::scatterable<mat, imat, vec>);
static_assert(gf::rank_v<const mat&> == 2 && gf::rank_v<decltype(gf::sum(vec{}))> == 0);
