// Gradients of gathers and scatters, dense and sparse.

#include "support/allocations.hpp"
#include "support/differences.hpp"

TEST_CASE("gradients of gathers and segments") {
    const auto x = ref::generator(44).reals({4, 3}).as<double, 2>();
    const ivec rows = {2, 0, 9, 2};
    const gf::index_plan plan(rows, 4, gf::fill(3));
    const imat labels = {{1}, {1}, {0}};
    check_gradient(
        "policies and plans",
        [&](auto v) { return gf::index_select<0>(v, rows, gf::periodic) * gf::index_select<0>(v, plan); }, x);
    check_gradient("a gathered map", [&](auto v) { return gf::gather<1>(gf::log(v), labels); }, x);
    check_gradient("gather_nd", [&](auto v) { return gf::gather_nd(v, gf::at(ivec{3, 3}, ivec{1, 1})); }, x);
    check_gradient("segment_softmax", [&](auto v) { return gf::segment_softmax<0>(v, rows, 4, gf::skip); }, x);
}

TEST_CASE("gradients of scatters, for self and src") {
    const auto x = ref::generator(45).reals({9}).as<double, 1>();
    const ivec index = {2, 0, 2, 2};
    const auto check = [&](const char* name, auto... options) {
        check_gradient(
            name,
            [&](auto v) { return gf::scatter<0>(gf::slice<0>(v, 0, 4), index, gf::slice<0>(v, 4, 9), options...); }, x);
    };
    const auto both_ways = [&](const char* name, auto reduction) {
        check(name, reduction);
        check(name, reduction, gf::exclude_self);
    };
    check("last wins");
    both_ways("sum", gf::reduce::sum);
    both_ways("prod", gf::reduce::prod);
    both_ways("mean", gf::reduce::mean);
    both_ways("amax", gf::reduce::amax);
}

TEST_CASE("the backward pass of message passing stores no messages") {
    ref::generator random(46);
    const auto x = random.values({50, 32}).as<double, 2>();
    const auto w = random.values({5000}).as<double, 1>();
    const auto src = random.indices({5000}, 50).as<int64_t, 1>();
    const auto dst = random.indices({5000}, 50).as<int64_t, 1>();
    const auto loss = [&](auto h, auto weights) {
        return gf::sum(gf::index_add<0>(x, dst, gf::index_select<0>(h, src) * gf::unsqueeze<1>(weights)) * x);
    };
    std::tuple<mat, vec> gradients;
    CHECK(allocations_of([&] { gradients = gf::grad(loss, x, w); }).bytes < 5000 * 32 * 8 / 8);
    const ref::array upstream = ref::index_select(x, 0, dst);
    CHECK_SAME(std::get<0>(gradients),
               ref::index_put(ref::array({50, 32}), 0, src,
                              ref::map(upstream, ref::unsqueeze(w, 1), std::multiplies<>()), ref::reduction::sum));
    CHECK_SAME(
        std::get<1>(gradients),
        ref::reduce(ref::map(upstream, ref::index_select(x, 0, src), std::multiplies<>()), 1, ref::reduction::sum));
}

TEST_CASE("sparse gradients") {
    mat table = gf::reshape(gf::cast<double>(gf::arange(8)), 4, 2);
    const ivec ids = {3, -1, 1, 3};
    const auto rows = gf::grad([&](auto t) { return gf::sum(gf::index_select<0>(t, ids, gf::ignore(-1)) * vec{1, 2}); },
                               gf::sparse_grad(table));
    CHECK_SAME(rows.indices(), imat{{3, 1, 3}});
    CHECK_SAME(rows.coalesce().indices(), imat{{1, 3}});
    CHECK_SAME(rows.coalesce().values(), mat{{1, 2}, {2, 4}});
    table -= 0.5 * rows;
    CHECK_SAME(table, mat{{0, 1}, {1.5, 2}, {4, 5}, {5, 5}});

    const auto mixed = gf::grad(
        [&](auto t) { return gf::sum(gf::gather<1>(t, imat{{1}, {0}})) + gf::sum(gf::index_select<0>(t, ivec{1})); },
        gf::sparse_grad(table));
    CHECK_SAME(mixed.indices(), imat{{0, 1, 1, 1}, {1, 0, 0, 1}});
    CHECK_SAME(mixed.to_dense(), mat{{0, 1}, {2, 1}, {0, 0}, {0, 0}});
    mat other = {{1}};
    CHECK(SHAPE_ERROR(other -= rows) ==
          "sparse update: the destination has shape [1, 1], and the sparse tensor [4, 2]");

    const auto step_bytes = [&](int64_t size) {
        mat weights = gf::zeros<double>(size, 2);
        return allocations_of([&] {
                   weights -=
                       0.5 * gf::grad([&](auto t) { return gf::sum(gf::index_select<0>(t, ids, gf::ignore(-1))); },
                                      gf::sparse_grad(weights));
               })
            .bytes;
    };
    CHECK(step_bytes(10) == step_bytes(100'000));
}
