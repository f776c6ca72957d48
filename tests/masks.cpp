// Masks, keys and structs, against naive loops on random shapes.

#include <gatherfuse/interop/members.hpp>
#include <gatherfuse/interop/vector.hpp>
#include <map>

#include "support/differences.hpp"

namespace {

ref::array list_of_values(std::vector<double> values) {
    ref::array list({std::ssize(values)});
    list.data = std::move(values);
    return list;
}

struct particle {
    std::array<float, 3> position;
    float mass;
    std::int32_t id;
    bool operator==(const particle&) const = default;
};

}  // namespace

TEST_CASE("the mask functions match naive loops") {
    ref::generator random(121);
    for (int trial = 0; trial < 60; ++trial) {
        const ref::position shape = random.shape(2);
        const ref::array values = random.values(shape, -99, 99);
        const ref::array flags = random.values({trial % 3 == 0 ? 1 : shape[0], shape[1]}, 0, 1);
        const auto mask = flags.as<bool, 2>();
        const auto source = random.values({shape[0] * shape[1]}).as<double, 1>();
        std::vector<double> kept;
        ref::array filled = values;
        ref::array scattered = values;
        ref::for_each_position(shape, [&](const ref::position& at) {
            if (flags[at] == 0) return;
            filled[at] = 7;
            scattered[at] = source(kept.size());
            kept.push_back(values[at]);
        });
        ref::laid_out<double, 2> x(values, random);
        CHECK_SAME(gf::masked_select(x.view(), mask), list_of_values(kept));
        CHECK_SAME(gf::masked_fill(x.view(), mask, 7), filled);
        gf::masked_scatter_(x.view(), mask, source);
        CHECK(x.read() == scattered);
        gf::masked_fill_(x.view(), mask, 7);
        CHECK(x.read() == filled);

        const auto dim = static_cast<size_t>(trial % 2);
        const ref::array counts = random.values({shape[dim]}, 0, 2);
        std::vector<double> chosen;
        std::vector<double> repeated;
        for (size_t i = 0; i < counts.data.size(); ++i) {
            if (counts.data[i] != 0) chosen.push_back(static_cast<double>(i));
            repeated.insert(repeated.end(), static_cast<size_t>(counts.data[i]), static_cast<double>(i));
        }
        CHECK_SAME(gf::compress(x.view(), dim, counts.as<bool, 1>()),
                   ref::index_select(filled, dim, list_of_values(chosen)));
        CHECK_SAME(gf::repeat_interleave(x.view(), dim, counts.as<int, 1>()),
                   ref::index_select(filled, dim, list_of_values(repeated)));
    }
}

TEST_CASE("masked_select keeps every pattern of eight neighbours") {
    const tensor<int, 1> places = gf::arange(256 * 8 * 10);
    tensor<bool, 1> mask = gf::full(false, 256 * 8 * 10);
    std::vector<double> kept;
    for (const int place : places) {
        mask(place) = (place / 8 >> place % 8 & 1) != 0;
        if (mask(place)) kept.push_back(place);
    }
    CHECK_SAME(gf::masked_select(places, mask), list_of_values(kept));
}

TEST_CASE("unique, sort, topk and searchsorted match the standard library") {
    ref::generator random(122);
    for (const int64_t length : {0, 1, 7, 41, 300, 5000}) {
        const vec keys = random.values({length}, -length / 3, length / 3).as<double, 1>();
        std::vector<double> order(keys.size());
        std::iota(order.begin(), order.end(), 0);
        std::ranges::sort(order, {}, [&](double i) { return std::pair(-keys(static_cast<size_t>(i)), i); });
        CHECK_SAME(gf::sort<0>(keys, gf::descending).indices, list_of_values(order));
        order.resize(order.size() / 5);
        CHECK_SAME(gf::topk<0>(keys, order.size()).indices, list_of_values(order));

        std::map<double, int64_t> counted;
        for (const double key : keys) ++counted[key];
        const auto [values, inverse, counts] = gf::unique(keys);
        CHECK(std::ranges::equal(values.storage(), counted, {}, {}, [](const auto& entry) { return entry.first; }));
        CHECK(std::ranges::equal(counts.storage(), counted, {}, {}, [](const auto& entry) { return entry.second; }));
        CHECK_SAME(gf::gather<0>(values, inverse), keys);

        const vec sorted = gf::sort<0>(keys).values;
        const mat wanted = random.values({5, 13}, -length, length).as<double, 2>();
        const double* const first = sorted.data();
        CHECK_SAME(gf::searchsorted(sorted, wanted), ref::map(wanted, [&](double v) {
                       return static_cast<double>(std::lower_bound(first, first + length, v) - first);
                   }));
        CHECK_SAME(gf::searchsorted(sorted, wanted, gf::right), ref::map(wanted, [&](double v) {
                       return static_cast<double>(std::upper_bound(first, first + length, v) - first);
                   }));
    }
    const auto odd = gf::unique(vec{nan_value, 0.0, -nan_value, -0.0, -inf});
    CHECK_SAME(odd.values, vec{-inf, 0, nan_value});
    CHECK(odd.counts == ivec{1, 2, 2});
}

TEST_CASE("a bad mask or count is named, and changes nothing") {
    mat x = {{1, 2}, {3, 4}};
    const tensor<bool, 2> mask = {{true, true}};
    CHECK(SHAPE_ERROR(gf::masked_scatter_(x, mask, vec{9, 9, 9})) ==
          "masked_scatter: the mask keeps 4 elements, but src has only 3");
    CHECK(contains(SHAPE_ERROR(gf::compress<0>(x, tensor<bool, 1>{true})),
                   "compress: mask [1] must have one entry for each of the 2"));
    CHECK(SHAPE_ERROR(gf::repeat_interleave<1>(x, ivec{1, -2})) == "repeat_interleave: count -2 at [1] is below 0");
    CHECK((x == mat{{1, 2}, {3, 4}}));
}

TEST_CASE("masks and repeats carry gradients") {
    const mat x = ref::generator(123).reals({3, 2}).as<double, 2>();
    const tensor<bool, 2> mask = {{true, false}, {false, false}, {true, true}};
    check_gradient("masked_select", [&](auto v) { return gf::masked_select(v, mask); }, x);
    check_gradient(
        "masked_scatter and masked_fill",
        [&](auto v) { return gf::masked_scatter(gf::masked_fill(v, mask, 2), gf::select<0>(mask, 0), v); }, x);
    check_gradient(
        "compress and repeat_interleave",
        [&](auto v) { return gf::repeat_interleave<0>(gf::compress<0>(v, gf::select<1>(mask, 0)), ivec{3, 1}); }, x);
}

TEST_CASE("masks and keys give the same result on any number of threads") {
    const vec keys = ref::generator(124).values({300'000}, -9999, 9999).as<double, 1>();
    const tensor<bool, 1> mask = gf::lazy(keys) > 0;
    const auto results = [&](int threads) {
        const thread_count scope(threads);
        const auto found = gf::unique(keys);
        return std::tuple{gf::masked_select(keys, mask), gf::eval(gf::masked_scatter(keys, mask, keys)), found.inverse,
                          gf::eval(gf::searchsorted(found.values, keys))};
    };
    const auto alone = results(1);
    CHECK((std::get<2>(alone) == std::get<3>(alone)));
    CHECK((alone == results(5)));
}

TEST_CASE("structs are picked, masked and scattered, and their members are views") {
    std::vector<particle> all;
    all.reserve(500);
    for (int i = 0; i < 500; ++i) all.push_back({{static_cast<float>(i), 1, 2}, 2, i});
    const std::vector<particle> before = all;
    const ivec order = gf::arange(500) * 7 % 500;
    gf::assign(gf::view(all), gf::gather<0>(gf::view(all), order));
    CHECK_SAME(gf::view(all, &particle::id), order);
    gf::scatter_<0>(gf::view(all), order, gf::view(all));
    CHECK(all == before);

    const auto kept = gf::compress<0>(gf::view(all), gf::view(all, &particle::id) >= 498);
    CHECK((kept.size() == 2 && kept(1) == before[499]));
    auto position = gf::view(all, &particle::position);
    position *= gf::unsqueeze<1>(gf::view(all, &particle::mass));
    CHECK(all[30] == particle{{60, 2, 4}, 2, 30});
    CHECK(contains(INDEX_ERROR(gf::index_fill_<0>(gf::view(all), ivec{30, 500}, particle{})), "index 500 at [1]"));
    CHECK(all[30].id == 30);
}

TEST_CASE("nonzero gives the coordinates at both ends of every row") {
    for (const int64_t columns : {1, 3, 49, 107}) {
        const ref::position shape{5, 98, columns};
        ref::array expected({shape[0] * shape[1] * columns, 3});
        auto next = expected.data.begin();
        ref::for_each_position(shape, [&](const ref::position& at) {
            for (const int64_t coordinate : at) *next++ = static_cast<double>(coordinate);
        });
        CHECK_SAME(gf::nonzero(gf::full(true, shape[0], shape[1], columns)), expected);
    }
}
