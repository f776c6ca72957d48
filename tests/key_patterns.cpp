// Threads share a scatter in the way that suits its keys: local, crowded or few. None of that shows in the bits.

#include <atomic>
#include <bit>

#include "support/backwards_pool.hpp"
#include "support/reference.hpp"

namespace {

constexpr int workers = 8;

/// Checks `e` on several numbers of threads against one. Gives the tasks of its last loop on all the workers.
template <class E>
int64_t last_tasks_of(const E& e) {
    const auto alone = [&] {
        const gf::scoped_threads one(1);
        return gf::eval(e);
    }();
    backwards_pool pool{workers};
    const gf::scoped_executor use(pool);
    for (const int threads : {2, 5, workers}) {
        const gf::scoped_threads limit(threads);
        CHECK(same_bits(gf::eval(e), alone));
    }
    return pool.last_tasks;
}

/// Keys that move through `size` with some jitter, and wrap around at the end.
tensor<int, 1> drifting(int64_t count, int64_t size, int64_t jitter) {
    return gf::cast<int>((gf::arange(count) * size / count + gf::arange(count) * 77 % jitter) % size);
}

/// Each doubling of the keys is as common as the last.
tensor<int, 1> crowded(int64_t count, int64_t size) {
    const auto share = gf::cast<double>(gf::arange(count) * 7919 % 10'007) / 10'007.0;
    return gf::cast<int>(gf::exp(share * std::log(static_cast<double>(size))) - 1.0);
}

tensor<float, 2> distinct_nans(int64_t rows, int64_t width) {
    tensor<float, 2> nans = gf::zeros<float>(rows, width);
    for (size_t i = 0; i < nans.size(); ++i)
        nans.data()[i] = std::bit_cast<float>(static_cast<uint32_t>(i / 3 << 31U | 0x7FC00000U | i % 0x400000U));
    return nans;
}

}  // namespace

TEST_CASE("local keys are scattered by their owners, and crowded ones are dealt out") {
    ref::generator random(51);
    for (const int64_t width : {1, 3, 37}) {
        INFO(width);
        const int64_t count = 300'001 / width;
        const int64_t size = count / 2;
        const auto self = random.reals({size, width}).as<float, 2>();
        const auto x = random.reals({count, width}).as<float, 2>();
        const auto nans = distinct_nans(count, width);
        for (const bool is_local : {true, false}) {
            const auto keys = is_local ? drifting(count, size, 30) : crowded(count, size);
            const auto sums = [&](const auto& values) { return gf::index_add<0>(self, keys, values); };
            CHECK(ref::near(sums(x), ref::index_put(self, 0, keys, x, ref::reduction::sum), 1e-3));
            CHECK(last_tasks_of(sums(x)) == (is_local ? workers : 128));
            last_tasks_of(sums(nans));
            CHECK(ref::near(gf::index_copy<0>(self, keys, x), ref::index_put(self, 0, keys, x), 0));
            last_tasks_of(gf::index_copy<0>(self, keys, x));
        }
    }
}

TEST_CASE("crowded elements of a large destination give the same bits on a few threads") {
    constexpr int64_t size = 2'200'000, count = 200'000;
    const auto keys = crowded(count, size);
    const auto values = ref::generator(52).reals({count}).as<float, 1>();
    last_tasks_of(gf::scatter_add<0>(gf::zeros<float>(size), keys, values));
}

TEST_CASE("local and crowded keys keep the NaNs of the sorted buckets that one thread takes") {
    constexpr int64_t size = 33'000, count = 2 * size, width = 71;
    const auto table = distinct_nans(count, width);
    const tensor<int, 1> picks = gf::cast<int>(gf::arange(count) * 7919 % count);
    for (const auto& keys : {drifting(count, size, 30), crowded(count, size)})
        last_tasks_of(gf::index_add<0>(gf::zeros<float>(size, width), keys, gf::index_select<0>(table, picks)));
}

TEST_CASE("computed rows give one NaN, in the direct loop of one thread and in the lists of several") {
    constexpr int64_t size = 500, count = 14'000, width = 23;
    const auto left = distinct_nans(count, width);
    const tensor<float, 2> right = -gf::lazy(left);
    const tensor<int, 1> keys = gf::cast<int>(gf::arange(count) * 7919 % size);
    const auto check = [&](const auto& reduction) {
        const auto e = gf::index_reduce<0>(gf::zeros<float>(size, width), keys, gf::lazy(left) * right, reduction);
        last_tasks_of(e);
        CHECK(same_bits(gf::eval(e), gf::eval(gf::full(std::numeric_limits<float>::quiet_NaN(), size, width))));
    };
    check(gf::reduce::sum);
    check(gf::reduce::prod);
}

TEST_CASE("the owners of local keys each compute the blocks of a pass that reach them") {
    ref::generator random(52);
    constexpr auto sum = ref::reduction::sum;
    for (const int64_t width : {1, 3, 37}) {
        INFO(width);
        const int64_t count = 600'001 / width;
        const int64_t size = count / 3;
        const auto self = random.reals({size, width}).as<float, 2>();
        const auto x = random.reals({count, width}).as<float, 2>();
        const auto i = drifting(count, size, 1);
        auto j = drifting(count, size, 40);
        const auto g = gf::sqrt(x);
        const ref::array roots = g;
        const auto both = [&](const auto& start, const auto& values) {
            return gf::index_add<0>(gf::index_add<0>(start, i, values), j, values);
        };
        CHECK(ref::near(both(self, g), ref::index_put(ref::index_put(self, 0, i, roots, sum), 0, j, roots, sum), 1e-3));
        CHECK(last_tasks_of(both(self, g)) == workers);

        backwards_pool pool{workers};
        const gf::scoped_executor use(pool);
        std::atomic<int64_t> calls{0};
        const auto counted = gf::map([&calls](float value) { return ++calls, std::sqrt(value); }, x);
        CHECK(ref::near(both(self, counted), both(self, g), 1e-3));
        CHECK(calls == count * width);

        j(count / 2) = -7;
        auto kept = self;
        CHECK(contains(INDEX_ERROR(gf::assign(kept, both(kept, g))), "-7 at [" + std::to_string(count / 2) + "]"));
        CHECK((kept == self));
    }
}

TEST_CASE("a stretch whose keys are all skipped still reports a bad index of its source") {
    constexpr int64_t count = 300'000, size = count / 2;
    const tensor<float, 1> table = gf::cast<float>(gf::arange(100));
    tensor<int, 1> picks = gf::cast<int>(gf::arange(count) % 100);
    const tensor<int, 1> keys = gf::where(gf::arange(count) < count / 20, -1, drifting(count, size, 30));
    const auto e = gf::index_add<0>(gf::zeros<float>(size), keys, gf::index_select<0>(table, picks), gf::skip);
    CHECK(last_tasks_of(e) == workers);
    picks(5) = 100;
    backwards_pool pool{workers};
    const gf::scoped_executor use(pool);
    CHECK(contains(INDEX_ERROR(gf::eval(e)), "index 100 at [5]"));
}

TEST_CASE("a pass scatters into private copies of small destinations") {
    ref::generator random(53);
    constexpr int64_t count = 100'003;
    const auto x = random.reals({count, 3}).as<float, 2>();
    const auto i = random.indices({count}, 301).as<int, 1>();
    const auto j = random.indices({count}, 50).as<int, 1>();
    const auto tall = random.reals({301, 3}).as<float, 2>();
    const auto low = random.reals({50, 3}).as<float, 2>();
    const auto g = gf::sqrt(x);
    const ref::array roots = g;
    constexpr auto sum = ref::reduction::sum;

    const auto twice = gf::index_add<0>(gf::index_add<0>(tall, i, g), j, g);
    CHECK(contains(gf::explain(twice), "  loop: scatter, into private copies"));
    CHECK(ref::near(twice, ref::index_put(ref::index_put(tall, 0, i, roots, sum), 0, j, roots, sum), 1e-3));
    last_tasks_of(twice);

    // Two destinations with different reductions, of which one runs backwards in memory.
    const auto run = [&](int threads) {
        backwards_pool pool{threads};
        const gf::scoped_executor use(pool);
        tensor<float, 2> sums = tall;
        tensor<float, 2> most = low;
        auto flipped = gf::view(most.data() + 147, {50, 3}, {-3, 1});
        gf::assign(std::tie(sums, flipped), gf::index_add<0>(tall, i, g),
                   gf::index_reduce<0>(low, j, g, gf::reduce::amax));
        return std::pair{sums, tensor<float, 2>(flipped)};
    };
    const auto [sums, most] = run(1);
    CHECK(ref::near(sums, ref::index_put(tall, 0, i, roots, sum), 1e-3));
    CHECK(ref::near(most, ref::index_put(low, 0, j, roots, ref::reduction::amax), 0));
    for (const int threads : {2, workers})
        CHECK((same_bits(run(threads).first, sums) && same_bits(run(threads).second, most)));
}

TEST_CASE("private copies give the same bits however many are held at once") {
    ref::generator random(54);
    constexpr int64_t count = 1'200'000, size = 35'001;
    const auto self = random.reals({size}).as<float, 1>();
    const auto x = random.reals({count}).as<float, 1>();
    auto keys = random.indices({count}, size).as<int, 1>();
    const auto e = gf::scatter_add<0>(self, keys, x);
    CHECK(contains(gf::explain(e), "into private copies"));
    CHECK(ref::near(e, ref::scatter(self, 0, keys, x, ref::reduction::sum), 1e-4));
    last_tasks_of(e);

    keys(count - 1) = size;
    auto kept = self;
    CHECK(contains(INDEX_ERROR(gf::scatter_add_<0>(kept, keys, x)), "index 35001"));
    CHECK((kept == self));
}

TEST_CASE("rows that are only copied keep their NaNs") {
    const auto nans = distinct_nans(300, 23);
    const tensor<int, 1> keys = gf::cast<int>(gf::arange(300));
    CHECK(same_bits(gf::eval(gf::index_copy<0>(gf::zeros<float>(300, 23), keys, nans)), nans));
}
