// Whole programs: what is named once is computed once, results share a pass, and handles keep types small.

#include <atomic>

#include "support/allocations.hpp"
#include "support/loops_run.hpp"
#include "support/reference.hpp"

namespace {

struct counting {
    std::atomic<int64_t> calls{0};

    template <class E>
    auto operator()(const E& e) {
        return gf::map([this](double value) { return ++calls, value; }, [](double /*value*/) { return 1.0; }, e);
    }
    int64_t taken() { return calls.exchange(0); }
};

template <int Levels, class E>
auto doubled_by_reuse(const E& e, const ivec& index) {
    if constexpr (Levels == 0)
        return e;
    else
        return doubled_by_reuse<Levels - 1>(e + gf::gather<0>(e, index), index);
}

gf::cached<double, 1> tripled(const gf::cached<double, 1>& e) { return e * 3; }

}  // namespace

TEST_CASE("a named subexpression is computed once, and a large one is never stored whole") {
    counting counted;
    for (const int64_t size : {3, 100'003}) {
        const vec x = gf::cast<double>(gf::arange(size) % 7);
        const auto m = counted(x);
        vec y = x;
        CHECK(allocations_of([&] { gf::assign(y, m * m + m); }).bytes == 0);
        CHECK(counted.taken() == size);
        CHECK_SAME(y, vec(x * x + x));
        y -= m * m + m;
        CHECK((counted.taken() == size && gf::item(gf::amax(gf::abs(y))) == 0));
        CHECK_SAME(gf::cache(m + 1) * m, vec((x + 1) * x));
        CHECK(counted.taken() == size);
        CHECK_SAME(gf::gather<0>(m * m, ivec{2}), vec{4});
        CHECK(counted.taken() == size);
    }
    const vec x = {1, 2, 3};
    const auto m = counted(x);
    CHECK_SAME(gf::gather<0>(m, ivec{2}) + gf::gather<0>(m, ivec{0}), vec{4});
    CHECK(counted.taken() == 2);
}

TEST_CASE("cost follows the nodes, and not the paths through them") {
    counting counted;
    const vec x = gf::full(1.0, 500);
    const ivec index = gf::arange(500) * 7 % 500;
    const auto deep = doubled_by_reuse<20>(counted(x), index);
    CHECK(gf::eval(deep)(77) == 1 << 20);
    CHECK(counted.taken() == 500);
    CHECK(std::ranges::count(gf::explain(deep), '\n') < 60);
    CHECK_SAME(gf::grad([&](auto v) { return gf::sum(doubled_by_reuse<20>(v, index)); }, x), gf::full(1 << 20, 500));
}

TEST_CASE("several results share their work, and read everything first") {
    counting counted;
    vec a = gf::cast<double>(gf::arange(50'000));
    vec b = -a;
    const vec x = a;
    const auto m = counted(x);
    const auto [twice, total, first] = gf::eval(m * 2, gf::sum(m), gf::gather<0>(x, ivec{1}));
    CHECK((counted.taken() == 50'000 && twice(7) == 14 && total() == 49'999 * 25'000 && first(0) == 1));

    gf::assign(std::tie(a, b), gf::lazy(b), gf::lazy(a) + b * 2);
    CHECK((a(5) == -5 && b(5) == -5));
    CHECK(allocations_of([&] { gf::assign(std::tie(a, b), m + 1, m * 3); }).bytes == 0);
    CHECK((counted.taken() == 50'000 && a(5) == 6 && b(5) == 15));
    CHECK(contains(loops_run([&] { gf::assign(std::tie(a, b), gf::lazy(x) + 1, gf::lazy(x) * 3); }), "pass: 2 loops"));

    vec read = {1, 2};
    vec summed = read;
    gf::assign(std::tie(read, summed), gf::arange(2) * 5.0, gf::arange(2) + xt::sum(read));
    CHECK_SAME(summed, vec{3, 4});

    mat table = gf::zeros<double>(3, 2);
    auto left = xt::view(table, xt::all(), 0);
    auto right = xt::view(table, xt::all(), 1);
    gf::assign(std::tie(left, right), gf::arange(3), gf::arange(3) * 2);
    CHECK_SAME(table, mat{{0, 0}, {1, 2}, {2, 4}});
    auto row = xt::view(table, 1, xt::all());
    CHECK(contains(SHAPE_ERROR(gf::assign(std::tie(left, row), gf::arange(3), gf::arange(2))), "destinations overlap"));
    CHECK(contains(SHAPE_ERROR(gf::assign(std::tie(a, a), gf::arange(3), gf::arange(2))), "destinations overlap"));
    CHECK(contains(INDEX_ERROR(gf::assign(std::tie(a, b), gf::arange(3), gf::gather<0>(a, ivec{-1}))), "index -1"));
    CHECK((a.size() == 50'000 && a(5) == 6));
}

TEST_CASE("a scatter into a scatter shares its source, and stores no tensor of it") {
    counting counted;
    ref::generator random(80);
    constexpr int64_t pairs = 60'000;
    const auto x = random.values({90, 3}).as<double, 2>();
    const auto i = random.indices({pairs}, 90).as<int64_t, 1>();
    const auto j = random.indices({pairs}, 90).as<int64_t, 1>();
    const auto g = counted(gf::index_select<0>(x, i) - gf::index_select<0>(x, j));
    const ref::array values = g;
    const ref::array expected = ref::index_put(ref::index_put(x, 0, i, values, ref::reduction::sum), 0, j,
                                               ref::map(values, std::negate<>()), ref::reduction::sum);
    counted.taken();
    mat f = x;
    CHECK(allocations_of([&] { gf::assign(f, gf::index_add<0>(gf::index_add<0>(f, i, g), j, -g)); }).bytes < pairs * 3);
    CHECK(counted.taken() == pairs * 3);
    CHECK_SAME(f, expected);
    // Overwrites do not commute, so the first must finish before the second starts.
    CHECK_SAME(gf::index_copy<0>(gf::index_copy<0>(x, i, g), j, -g),
               ref::index_put(ref::index_put(x, 0, i, values), 0, j, ref::map(values, std::negate<>())));
}

TEST_CASE("a bad index is named, and an update in place is undone, when indices are computed in blocks") {
    const vec table = {1, 2, 3};
    ivec raw = gf::zeros<int64_t>(100'000);
    raw(77'777) = raw(99'000) = 5;
    const auto index = gf::lazy(raw) + 1;
    const auto picked = gf::gather<0>(table, index) * index;
    const std::string expected = "gather: index 6 at [77777] is out of range for dimension 0 of size 3";
    vec y = gf::zeros<double>(100'000);
    CHECK(contains(gf::explain(picked), "pass: 2 loops"));
    CHECK(INDEX_ERROR(gf::eval(picked)) == expected);
    CHECK(INDEX_ERROR(y += picked) == expected);
    CHECK(gf::item(gf::amax(y)) == 0);
}

TEST_CASE("one element of a reduction costs one row") {
    counting counted;
    const mat x = gf::reshape(gf::cast<double>(gf::arange(30'000)), 1000, 30);
    const auto shifted = x - gf::unsqueeze<1>(gf::amin<1>(counted(x)));
    CHECK(shifted(500, 7) == 7);
    CHECK(counted.taken() == 30);
}

TEST_CASE("a cache has one type, is lazy, and makes chains of any length") {
    vec x = {1, 2, 3};
    const ivec index = {2, 0, 0};
    struct {
        gf::cached<double, 1> state;
    } model;
    CHECK(gf::eval(model.state).size() == 0);
    model.state = x;
    for (int step = 0; step < 30'000; ++step) model.state = gf::gather<0>(model.state, index) + 1;
    x(0) = 3;
    CHECK(gf::eval(tripled(model.state))(1) == 90'009);
    model.state = gf::sum<0>(gf::unsqueeze<0>(gf::cache(gf::lazy(x) * 2)));
    STATIC_REQUIRE(std::same_as<decltype(gf::cache(model.state + 1)), gf::cached<double, 1>>);

    x = vec{1, 2, 3, 4};
    CHECK(model.state.shape()[0] == 4);
    CHECK_SAME(model.state + x, vec{3, 6, 9, 12});
    CHECK(contains(SHAPE_ERROR(model.state + vec{1, 2}), "do not broadcast"));
}

TEST_CASE("temporaries are freed after their last use") {
    const vec x = gf::full(1.0, 100'000);
    const ivec index = gf::arange(100'000) * 7 % 100'000;
    gf::cached<double, 1> h = x;
    for (int layer = 0; layer < 20; ++layer) h = gf::gather<0>(h, index) + 1;
    vec y = x;
    CHECK(allocations_of([&] { gf::assign(y, h); }).peak_bytes < int64_t{3} * 800'000);
    CHECK(y(5) == 21);
}

TEST_CASE("explain gives the plan that is run, with its true SIMD widths") {
    const mat x = gf::full(1.0, 3000, 40);
    const imat index = gf::zeros<int64_t>(3000, 40);
    const auto check = [](const auto& e, const std::string& part) {
        const std::string plan = gf::explain(e);
        CHECK(plan.substr(plan.find('\n') + 1) == loops_run([&] { static_cast<void>(gf::eval(e)); }));
        CHECK(contains(plan, part));
    };
    const std::string batched = "SIMD width " + std::to_string(gf::detail::width<double>) + ",";
    check(gf::lazy(x) * 2, batched);
    check(gf::transpose<0, 1>(x) * 2, batched);
    check(gf::transpose<0, 1>(x), "SIMD width 1,");
    check(gf::gather<1>(x, index), "SIMD width 1,");
    check(gf::map([](double v) { return v; }, x), "SIMD width 1,");
    check(gf::softmax<1>(x), "pass: 4 loops");
    check(gf::scatter_add<0>(gf::lazy(x) + 1, index, x), "loop: store");
}

TEST_CASE("vectors of arguments, and gradients through the functions that run at once") {
    const std::vector<vec> weights{{2, 1}, {3, 1}, {5, 1}};
    const auto g = gf::grad(
        [](const auto& w) {
            auto product = gf::cache(w[0]);
            for (size_t k = 1; k < w.size(); ++k) product = gf::cache(product * w[k]);
            return gf::sum(product);
        },
        weights);
    CHECK((g.size() == 3 && g[0](0) == 15 && g[1](0) == 10 && g[2](0) == 6));

    const std::vector<mat> tables{{{1, 2}, {3, 4}}, {{5, 6}}};
    const auto rows = gf::grad(
        [](const auto& t) {
            const auto looked_up = gf::index_select<0>(t[0], ivec{1, 1});
            return gf::sum(gf::cache(looked_up * looked_up) + looked_up * gf::index_select<0>(t[1], ivec{0}));
        },
        gf::sparse_grad(tables));
    CHECK_SAME(rows[0].values(), mat{{11, 14}, {11, 14}});
    CHECK_SAME(rows[1].to_dense(), mat{{6, 8}});

    const mat r = {{1, 3, 2}};
    const mat w = {{1, 10, 100}};
    CHECK_SAME(gf::grad([&](auto v) { return gf::sum(gf::cat<0>(v, r, v * 2) * w); }, r), mat{{3, 30, 300}});
    CHECK_SAME(gf::grad([&](auto v) { return gf::sum(gf::stack<2>(v, v * v) * vec{1, 2}); }, r), mat{{5, 13, 9}});
    CHECK_SAME(gf::grad([&](auto v) { return gf::sum(gf::cumsum<1>(v) * w); }, r), mat{{111, 110, 100}});
    CHECK_SAME(gf::grad([&](auto v) { return gf::sum(gf::topk<1>(v, 2).values * vec{1, 2}); }, r), mat{{0, 1, 2}});
    CHECK_SAME(gf::grad([&](auto v) { return gf::sum(gf::sort<1>(v).values * w); }, r), mat{{1, 100, 10}});
    CHECK_SAME(gf::grad([&](auto v) { return gf::sum(gf::masked_select(v * w, v > 1)); }, r), mat{{0, 10, 100}});
    CHECK_SAME(gf::grad([&](auto v) { return gf::sum(v * gf::eval(v)) * gf::item(gf::sum(v)); }, r), mat{{6, 18, 12}});
    CHECK_SAME(gf::stack<1>(vec{1, 2}, gf::arange(2)), mat{{1, 0}, {2, 1}});
    CHECK_SAME(gf::masked_select(mat{{1, 2}, {3, 4}}, tensor<bool, 1>{false, true}), vec{2, 4});
}

TEST_CASE("a temporary lodges in the destination, if that is written from it element for element") {
    ref::generator random(107);
    constexpr int64_t side = 300;
    const auto x = random.values({side, side}).as<double, 2>();
    const auto index = random.indices({side}, side).as<int, 1>();
    const auto sums = gf::segment_reduce<0>(x, index, side, gf::reduce::sum);
    const tensor<double, 2> stored = sums;
    tensor<double, 2> y = x;
    const auto lodges = [&](const auto& formula) {
        const bool found = !contains(loops_run([&] { gf::assign(y, formula(sums)); }), "temporary");
        CHECK_SAME(y, formula(gf::lazy(stored)));
        return found;
    };
    CHECK(lodges([&](const auto& s) { return s * s + x; }));
    CHECK_FALSE(lodges([&](const auto& s) { return s + gf::transpose<0, 1>(s); }));
    CHECK_FALSE(lodges([&](const auto& s) { return s + gf::slice<0>(s, 0, 1); }));
    CHECK_FALSE(lodges([&](const auto& s) { return s + gf::index_select<0>(s, index); }));
    lodges([&](const auto& s) { return s - gf::unsqueeze<1>(gf::amax<1>(s)); });

    y = x;
    gf::assign(y, sums + y);
    CHECK_SAME(y, gf::lazy(stored) + x);
    tensor<double, 2> z = x;
    gf::assign(std::tie(y, z), sums + 1, sums * 2);
    CHECK_SAME(y, gf::lazy(stored) + 1);
    CHECK_SAME(z, gf::lazy(stored) * 2);
}

TEST_CASE("an index that is a temporary does not lodge, so a bad one is named") {
    const ivec table = gf::arange(5000) + 9000;
    ivec steps = gf::arange(5000);
    steps(4000) = 7777;
    const auto index = gf::scatter_add<0>(gf::full(int64_t{0}, 5000), gf::arange(5000), steps);
    CHECK(INDEX_ERROR(gf::eval(gf::gather<0>(table, index))) == INDEX_ERROR(gf::eval(gf::gather<0>(table, steps))));
}

TEST_CASE("a segment_softmax keeps its exponentials in its destination") {
    ref::generator random(108);
    const auto scores = random.values({9000, 5}).as<float, 2>();
    const auto groups = random.indices({9000}, 40).as<int, 1>();
    const auto weights = gf::segment_softmax<0>(gf::lazy(scores) / 3, groups, 40);
    CHECK_FALSE(contains(gf::explain(weights), "180000 bytes"));
    const tensor<float, 2> kept = weights;
    // Exponentials that are not kept are summed in other shares.
    CHECK(ref::near(gf::lazy(kept) * 225, weights * 225, 1e-5));
    tensor<float, 2> in_place = scores;
    gf::assign(in_place, gf::segment_softmax<0>(gf::lazy(in_place) / 3, groups, 40));
    CHECK_SAME(kept, in_place);
}

TEST_CASE("a softmax down the columns keeps its exponentials in its destination") {
    ref::generator random(138);
    const auto scores = random.values({9000, 5}).as<float, 2>();
    const auto weights = gf::softmax<0>(scores);
    CHECK_FALSE(contains(gf::explain(weights), "180000 bytes"));
    const tensor<float, 2> kept = weights;
    CHECK(ref::near(gf::lazy(kept) * 9000, weights * 9000, 1e-6));
    tensor<float, 2> in_place = scores;
    gf::assign(in_place, gf::softmax<0>(in_place));
    CHECK_SAME(kept, in_place);
}

TEST_CASE("a small loop between two large ones shares their pass") {
    const tensor<float, 2> logits = gf::zeros<float>(16, 4096);
    CHECK(contains(gf::explain(gf::log_softmax<1>(logits)), "pass: 4 loops"));
    CHECK(ref::near(gf::log_softmax<1>(logits), ref::array({16, 4096}, -std::log(4096.0)), 1e-6));
}

TEST_CASE("a part that is only squared is not stored, and neither are two parts of one type") {
    ref::generator random(140);
    for (const int64_t width : {3, 40}) {
        const auto x = random.values({300, width}).as<float, 2>();
        const auto centres = random.values({7, width}).as<float, 2>();
        auto labels = random.indices({300}, 7).as<int, 1>();
        const auto other_labels = random.indices({300}, 7).as<int, 1>();
        const auto d = x - gf::index_select<0>(centres, labels);
        const auto e = x - gf::index_select<0>(centres, other_labels);
        const ref::array squares = ref::map(d, d, std::multiplies<>{});
        CHECK_SAME(d * d, squares);
        CHECK_SAME(gf::sum<1>(d * d), ref::reduce(squares, 1, ref::reduction::sum));
        CHECK_SAME(gf::sum<0>(d * e), ref::reduce(ref::map(d, e, std::multiplies<>{}), 0, ref::reduction::sum));
        CHECK_SAME(gf::index_add<0>(centres, labels, d * d),
                   ref::index_put(centres, 0, labels, squares, ref::reduction::sum));
        CHECK(gf::sum<1>(d * d)(299) == ref::reduce(squares, 1, ref::reduction::sum).data[299]);
        CHECK_FALSE(contains(gf::explain(gf::sum<1>(d * d)), "loop: store"));
        CHECK_FALSE(contains(gf::explain(gf::sum<1>(d * e)), "loop: store"));
        CHECK_FALSE(contains(gf::explain(gf::sum<1>(d * d) - gf::sum<1>(e * e)), "used several times"));
        // In a program that has handles.
        const auto scaled = gf::sum<0>(d * d) * gf::cache(gf::sum<0>(x));
        CHECK_SAME(scaled, ref::map(ref::reduce(squares, 0, ref::reduction::sum),
                                    ref::reduce(x, 0, ref::reduction::sum), std::multiplies<>{}));
        CHECK_FALSE(contains(gf::explain(scaled), "used several times"));
        // A factor that is constant, in a function that is differentiated.
        CHECK_SAME(gf::grad([&](auto w) { return gf::sum(w * (d * d)); }, x), squares);
        labels(150) = 7;
        CHECK(contains(INDEX_ERROR(gf::eval(gf::sum<1>(d * d))), "at [150]"));
        CHECK(contains(INDEX_ERROR(gf::eval(gf::sum<1>(e * d))), "at [150]"));
        auto updated = centres;
        CHECK(contains(INDEX_ERROR(gf::index_add_<0>(updated, other_labels, d * d)), "at [150]"));
        CHECK((updated == centres));
    }
}
