#include "support/reference.hpp"

TEST_CASE("several indices at once") {
    const tensor<int64_t, 3> x = gf::reshape(gf::arange(12), 2, 3, 2);
    const ivec rows = {1, 0, 1};
    const ivec columns = {2, 0, 2};
    CHECK_SAME(gf::gather_nd(x, gf::at(rows, columns)), imat{{10, 11}, {0, 1}, {10, 11}});
    CHECK_SAME(gf::gather_nd(x, gf::at(imat{{0}, {1}}, ivec{0, 3}, 1), gf::fill(-1)), imat{{1, -1}, {7, -1}});
    CHECK(INDEX_ERROR(gf::eval(gf::gather_nd(x, gf::at(rows, ivec{0, 3, 0})))) ==
          "gather_nd: index 3 at [1] is out of range for dimension 1 of size 3");

    imat y = gf::zeros<int64_t>(2, 3);
    const ivec values = {5, 6, 7};
    CHECK_SAME(gf::scatter_nd(y, gf::at(rows, columns), values), imat{{6, 0, 0}, {0, 0, 7}});
    gf::scatter_nd_(y, gf::at(rows, columns), values, gf::reduce::sum);
    CHECK_SAME(y, imat{{6, 0, 0}, {0, 0, 12}});
    CHECK(contains(INDEX_ERROR(gf::scatter_nd_(y, gf::at(rows, ivec{0, 0, 3}), values, gf::reduce::sum)),
                   "index 3 at [2]"));
    gf::scatter_nd_(gf::view(y.data(), {3, 2}, {1, 3}), gf::at(columns, rows), values, gf::reduce::sum);
    CHECK_SAME(y, imat{{12, 0, 0}, {0, 0, 24}});
}

TEST_CASE("one_hot, bincount and index_fill") {
    CHECK_SAME(gf::one_hot<float>(ivec{2, -100, 0}, 3, gf::ignore(-100)), mat{{0, 0, 1}, {0, 0, 0}, {1, 0, 0}});
    CHECK_SAME(gf::bincount(imat{{1, 1}, {3, 1}}, 4), ivec{0, 3, 0, 1});
    CHECK_SAME(gf::index_fill<1>(mat{{1, 2}, {3, 4}}, ivec{1}, 9), mat{{1, 9}, {3, 9}});
}

TEST_CASE("segments are stable for large, negative, masked and empty groups") {
    const vec scores = {1e4, 1e4, -1e4, -1e4 - std::log(3.0), -inf, 0, -inf, -inf};
    const ivec index = {0, 0, 1, 1, 2, 2, 3, 3};
    const vec shares = {0.5, 0.5, 0.75, 0.25, 0, 1, 0, 0};
    CHECK(ref::near(gf::segment_softmax<0>(scores, index, 5), shares, 1e-11));
    CHECK(ref::near(gf::segment_log_softmax<0>(scores, index, 5), vec(xt::log(shares)), 1e-11));
    CHECK_SAME(gf::segment_logsumexp<0>(scores, index, 5),
               vec{1e4 + std::log(2.0), -1e4 + std::log(4.0 / 3), 0, -inf, -inf});
    CHECK_SAME(gf::segment_logsumexp<0>(vec{nan_value, inf}, ivec{0, 2}, 3), vec{nan_value, -inf, inf});
    CHECK_SAME(gf::segment_softmax<0>(vec{1, 5, 1}, ivec{0, -1, 0}, 1, gf::skip), vec{0.5, 0, 0.5});
    const mat pairs = gf::reshape(scores, 4, 2);
    CHECK_SAME(gf::logsumexp<1>(pairs), gf::segment_logsumexp<0>(scores, index, 4));
    const mat unmasked = gf::slice<0>(pairs, 0, 3);
    CHECK(ref::near(gf::softmax<1>(unmasked), mat{{0.5, 0.5}, {0.75, 0.25}, {0, 1}}, 1e-11));
    CHECK(ref::near(gf::log_softmax<1>(unmasked), mat(xt::log(mat{{0.5, 0.5}, {0.75, 0.25}, {0, 1}})), 1e-11));
}

TEST_CASE("segment reductions and positions") {
    const vec x = {3, 7, 7, nan_value, 1, nan_value};
    const ivec index = {0, 0, 0, 2, 2, 2};
    CHECK_SAME(gf::segment_argmax<0>(x, index, 3), ivec{1, -1, 3});
    CHECK_SAME(gf::segment_argmin<0>(x, index, 3), ivec{0, -1, 3});
    CHECK_SAME(gf::segment_reduce<0>(x, index, 3, gf::fill(-1), gf::reduce::amin), vec{3, -1, nan_value});
    CHECK(SHAPE_ERROR(gf::segment_reduce<0>(x, ivec{0}, 3, gf::reduce::sum)) ==
          "segment_reduce: index [1] must have one entry for each of the 6 positions along dimension 0 of src [6]");
    CHECK(gf::item(gf::any(gf::lazy(x) > 5)));
    CHECK_SAME(gf::all<1>(imat{{1, 0}, {2, 3}}), ivec{0, 1});
}

TEST_CASE("index plans") {
    ivec index = {2, 0, 9, 2};
    const gf::index_plan plan(index, 4, gf::skip);
    index(0) = 1;
    CHECK_SAME(plan.offsets(), ivec{0, 1, 1, 3, 3});
    CHECK_SAME(plan.counts(), ivec{1, 0, 2, 0});
    CHECK_SAME(plan.order(), ivec{1, 0, 3});
    const vec x = {1, 2, 3, 4};
    CHECK_SAME(gf::scatter<0>(x, plan, x), vec{2, 2, 4, 4});
    CHECK_SAME(gf::take_along_dim<0>(x, plan), vec{3, 1, 0, 3});
    CHECK(SHAPE_ERROR(gf::gather<0>(vec{1}, plan)) ==
          "gather: the plan was built for size 4, but dimension 0 has size 1");
    CHECK(INDEX_ERROR(gf::index_plan(index, 4)) ==
          "index_plan: index 9 at [2] is out of range for dimension 0 of size 4");

    using csr = gf::index_plan<1>;
    CHECK_SAME(gf::segment_reduce<0>(x, csr::from_offsets(ivec{0, 1, 1, 4}), 3, gf::reduce::sum), vec{1, 0, 9});
    CHECK(contains(SHAPE_ERROR(gf::segment_reduce<0>(x, csr::from_offsets(ivec{0, 1, 3}), 2, gf::reduce::sum)),
                   "index [3] must have one entry for each of the 4"));
    CHECK(SHAPE_ERROR(csr::from_offsets(ivec{1, 2})) == "from_offsets: offsets start at 1, not at 0");
    CHECK(SHAPE_ERROR(csr::from_offsets(ivec{0, 2, 1})) == "from_offsets: offset 1 at [2] is below the 2 before it");
}

TEST_CASE("functions that run at once") {
    const mat x = {{2, nan_value, 2, 1}, {0, 5, -1, 5}};
    CHECK_SAME(gf::argsort<1>(x), imat{{3, 0, 2, 1}, {2, 0, 1, 3}});
    CHECK_SAME(gf::argsort<0>(x, gf::descending), imat{{0, 0, 0, 1}, {1, 1, 1, 0}});
    const auto [values, indices] = gf::topk<1>(x, 2);
    CHECK_SAME(values, mat{{nan_value, 2}, {5, 5}});
    CHECK_SAME(indices, imat{{1, 0}, {1, 3}});
    CHECK(SHAPE_ERROR(gf::topk<1>(x, 5)) == "topk: k = 5 is out of range for dimension 1 of size 4");
    CHECK_SAME(gf::cumsum<0>(tensor<std::int8_t, 2>{{100, 1}, {100, 2}}), imat{{100, 1}, {200, 3}});
    CHECK_SAME(gf::cat<1>(imat{{1}, {2}}, mat{{3, 4}, {5, 6}}), mat{{1, 3, 4}, {2, 5, 6}});
    CHECK(SHAPE_ERROR(gf::cat<0>(x, mat{{1}})) == "cat: shapes [2, 4] and [1, 1] differ outside dimension 0");
    CHECK_SAME(gf::nonzero(imat{{0, 3}, {4, 0}}), imat{{0, 1}, {1, 0}});
}

TEST_CASE("a float sum of 2^26 values is within 1e-6 of the double one") {
    const auto block = ref::generator(6).reals({1 << 12}).as<float, 1>();
    double exact = 0;
    for (const float value : block) exact += 0x1p14 * value;
    CHECK(std::abs(gf::item(gf::sum(gf::expand(block, 1 << 14, 1 << 12))) / exact - 1) < 1e-6);
    CHECK(std::abs(gf::item(gf::mean(gf::full(0.1F, 1 << 26))) / double{0.1F} - 1) < 1e-6);
    CHECK(std::abs(gf::eval(gf::mean<0>(gf::expand(gf::slice<0>(block, 0, 8), 1 << 20, 8)))(3) / block(3) - 1) < 1e-6);
}
