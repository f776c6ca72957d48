#include "support/reference.hpp"

TEST_CASE("worked examples of gather") {
    const mat p = {{0.7786, 1.4472}, {0.6529, -0.0105}, {0.8745, 0.0016}, {-0.8376, -0.4966}};
    CHECK_SAME(gf::gather<0>(p, imat{{1, 0}}), mat{{0.6529, 1.4472}});
    CHECK(SHAPE_ERROR(gf::gather<0>(p, imat{{1, 0, 1}})) ==
          "gather: index [1, 3] is larger than input [4, 2] in dimension 1 (only dimension 0 may be larger)");
    CHECK_SAME(gf::gather<0>(p, imat{{1, 0}, {0, 1}, {1, 1}, {0, 0}, {1, 1}}),
               mat{{0.6529, 1.4472}, {0.7786, -0.0105}, {0.6529, -0.0105}, {0.7786, 1.4472}, {0.6529, -0.0105}});
    CHECK_SAME(gf::gather<1>(p, imat{{1, 0}, {0, 1}}), mat{{1.4472, 0.7786}, {0.6529, -0.0105}});
    CHECK_SAME(gf::gather<1>(p, imat{{1, 0, 1}, {0, 1, 1}}), mat{{1.4472, 0.7786, 1.4472}, {0.6529, -0.0105, -0.0105}});
    CHECK(SHAPE_ERROR(gf::gather<1>(p, imat{{1}, {0}, {1}, {1}, {1}})) ==
          "gather: index [5, 1] is larger than input [4, 2] in dimension 0 (only dimension 1 may be larger)");
}

TEST_CASE("worked examples of scatter_") {
    mat x = gf::zeros<double>(5, 3);
    CHECK(&gf::scatter_<1>(x, imat{{0}, {1}, {2}, {0}, {1}}, 1) == &x);
    CHECK_SAME(x, mat{{1, 0, 0}, {0, 1, 0}, {0, 0, 1}, {1, 0, 0}, {0, 1, 0}});
    gf::scatter_<1>(x, imat{{0, 1}, {1, 2}, {2, 0}, {0, 1}, {1, 2}}, 1);
    const mat second = {{1, 1, 0}, {0, 1, 1}, {1, 0, 1}, {1, 1, 0}, {0, 1, 1}};
    CHECK_SAME(x, second);

    const imat wide = gf::expand(ivec{1, 2, 2, 1}, 5, 4);
    CHECK(SHAPE_ERROR(gf::scatter_<1>(x, wide, 1)) ==
          "scatter: index [5, 4] is larger than self [5, 3] in dimension 1, and a plain scalar src has self's shape; "
          "pass gf::splat(value) to give it the index's shape");
    CHECK_SAME(x, second);

    const mat last = {{1, 1, 1}, {0, 1, 1}, {1, 1, 1}, {1, 1, 1}, {0, 1, 1}};
    CHECK_SAME(gf::scatter<1>(x, wide, gf::splat(1)), last);
    CHECK_SAME(x, second);
    gf::scatter_<1>(x, wide, mat(gf::full(1.0, 5, 4)));
    CHECK_SAME(x, last);
}

TEST_CASE("the headline lines, at a size that uses SIMD and threads") {
    ref::generator random(1);
    const auto x = random.values({300, 19}).as<float, 2>();
    const auto w = random.values({4000}).as<float, 1>();
    const auto src = random.indices({4000}, 300).as<int64_t, 1>();
    const auto dst = random.indices({4000}, 300).as<int64_t, 1>();
    auto h = x;
    gf::index_add_<0>(h, dst, gf::index_select<0>(x, src) * gf::unsqueeze<1>(w));
    CHECK_SAME(
        h, ref::index_put(x, 0, dst, ref::map(ref::index_select(x, 0, src), ref::unsqueeze(w, 1), std::multiplies<>()),
                          ref::reduction::sum));

    const auto p = random.reals({300, 19}).as<float, 2>();
    const auto labels = random.indices({300, 40}, 19).as<int64_t, 2>();
    double expected = 0;
    for (const double picked : ref::gather(p, 1, labels).data) expected -= std::log(picked) / 12000;
    CHECK(std::abs(gf::item(-gf::mean(gf::gather<1>(gf::log(p), labels))) - expected) < 1e-6);
}
