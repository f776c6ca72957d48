// A `stack` along the last dimension is written by one loop, which may also compute its parts. No result may show that.

#include <atomic>

#include "support/loops_run.hpp"
#include "support/reference.hpp"

namespace {

/// Stacks the parts along a new last dimension, and checks each against its own evaluation. Gives the loops that ran.
template <class... Parts>
std::string check_stack(const Parts&... parts) {
    decltype(gf::stack<-1>(parts...)) stacked;
    const std::string loops = loops_run([&] { stacked = gf::stack<-1>(parts...); });
    int64_t column = 0;
    const auto check_part = [&](const auto& part) {
        INFO("part " << column);
        const auto alone = gf::eval(part);
        CHECK_SAME(gf::select<-1>(stacked, column), alone);
        ++column;
    };
    (check_part(parts), ...);
    return loops;
}

}  // namespace

TEMPLATE_TEST_CASE("stored parts take turns, whatever their number and strides", "", std::uint8_t, float, double) {
    ref::generator random(150);
    for (const int64_t count : {0, 1, 255, 256, 319, 5003}) {
        INFO(count << " turns");
        const auto planes = random.values({5, count}, 0, 120).as<TestType, 2>();
        const auto structs = random.values({count, 3}, 0, 120).as<TestType, 2>();
        const auto plane = [&](int64_t c) { return gf::select<0>(planes, c); };
        CHECK(contains(check_stack(plane(0), plane(1)), "weave") == (count >= 256));
        check_stack(plane(4), gf::select<1>(structs, 2), plane(4));
        check_stack(plane(0), plane(1), plane(2), plane(3), plane(4));
    }
}

TEMPLATE_TEST_CASE("a weave computes its parts from the members of structs", "", float, double) {
    ref::generator random(151);
    // The last is past the size from which strips are shorter.
    for (const int64_t count : {300, 2051, 360001}) {
        INFO(count << " structs");
        const auto u = random.values({count, 3}).as<TestType, 2>();
        const auto v = random.values({count, 3}).as<TestType, 2>();
        const auto across = [&](int64_t i, int64_t j) {
            return gf::select<1>(u, i) * gf::select<1>(v, j) - gf::select<1>(u, j) * gf::select<1>(v, i);
        };
        const std::string loops = check_stack(across(1, 2), across(2, 0), across(0, 1));
        if (gf::detail::simd_element<TestType>) CHECK(!contains(loops, "store,"));
        const auto gaps = gf::cache(gf::lazy(u) - v);
        check_stack(gf::select<1>(gaps, 2) * gf::select<1>(gaps, 0), gf::select<1>(gaps, 1) + 1);
    }
}

TEST_CASE("woven parts may have broadcast, picked or transposed operands, and short rows") {
    ref::generator random(152);
    for (const int64_t pairs : {3, 16, 40, 2100}) {
        INFO(pairs << " pairs");
        const auto x = random.values({23, 4, pairs, 2}).as<float, 4>();
        const auto table = random.values({9, pairs}).as<float, 2>();
        const auto turned = random.values({pairs, 4, 23}).as<float, 3>();
        const auto places = random.indices({23}, 9).as<int, 1>();
        const auto factor = gf::unsqueeze<1>(gf::index_select<0>(table, places));
        check_stack(gf::select<3>(x, 0) * factor - gf::select<3>(x, 1), gf::select<3>(x, 1) * factor + 1);
        check_stack(gf::select<3>(x, 0) + 1, gf::transpose<0, 2>(turned) + 1);
    }
}

TEST_CASE("a weave reads the parts that other loops must compute") {
    ref::generator random(153);
    const int64_t count = 40000;
    const auto x = random.values({count}).as<float, 1>();
    const auto rows = random.values({count, 5}).as<float, 2>();
    const auto index = random.indices({count}, count).as<int, 1>();
    const auto twice = gf::cache(gf::lazy(x) * 2);
    CHECK(contains(check_stack(gf::sum<1>(rows), gf::sum<1>(rows * gf::lazy(rows))), "weave"));
    CHECK(contains(check_stack(gf::sum<1>(rows), gf::gather<0>(x, index), twice, twice + 1), "spliced"));
    check_stack(gf::index_add<0>(x, index, x), gf::cumsum<0>(x));

    std::atomic<int64_t> calls = 0;
    const auto counted = gf::map([&](float value) { return ++calls, value; }, x);
    CHECK_SAME(gf::select<1>(gf::stack<1>(counted, gf::lazy(x) + 1), 0), x);
    CHECK(calls == count);
}

TEST_CASE("a cat of single columns is woven, and one of wider parts is not") {
    ref::generator random(154);
    const auto column = random.values({700, 1}).as<float, 2>();
    const auto pairs = random.values({700, 2}).as<float, 2>();
    tensor<float, 2> joined;
    CHECK(contains(loops_run([&] { joined = gf::cat<1>(column, gf::lazy(column) * 3); }), "weave"));
    const tensor<float, 2> expected = column * tensor<float, 1>{1, 3};
    CHECK_SAME(joined, expected);
    CHECK_SAME(gf::cat<1>(gf::slice<1>(pairs, 0, 0), pairs), pairs);
}

TEST_CASE("a bad index in a woven part is named") {
    ref::generator random(155);
    const auto table = random.values({50, 40}).as<float, 2>();
    auto rows = random.indices({900}, 50).as<int, 1>();
    rows(898) = 50;
    const auto picked = [&] { return gf::index_select<0>(table, rows); };
    CHECK(contains(thrown<gf::index_error>([&] { static_cast<void>(gf::stack<2>(picked() * 2, picked() + 1)); }),
                   "index 50 at [898]"));
}

TEMPLATE_TEST_CASE("woven parts share their picks, and a bad one is named", "", float, double) {
    ref::generator random(156);
    const int64_t count = 20001;
    const auto corners = random.values({60, 3}).as<TestType, 2>();
    const auto from = random.indices({count}, 60).as<int, 1>();
    auto to = random.indices({count}, 60).as<int, 1>();
    const auto pick = [&](const auto& index, int64_t c) { return gf::gather<0>(gf::select<1>(corners, c), index); };
    const auto across = [&](int64_t i, int64_t j) { return pick(from, i) * pick(to, j) - pick(from, j) * pick(to, i); };
    CHECK(contains(check_stack(across(1, 2), across(2, 0), across(0, 1)), "spliced"));
    to(count - 2) = 60;
    CHECK(contains(
        thrown<gf::index_error>([&] { static_cast<void>(gf::stack<1>(across(1, 2), across(2, 0), across(0, 1))); }),
        "index 60 at [19999]"));
}
