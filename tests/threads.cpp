// Each parallel strategy is right, and gives the same bits on any number of threads.

#include <atomic>
#include <cfenv>
#include <climits>
#include <cstring>
#include <thread>

#include "support/backwards_pool.hpp"
#include "support/loops_run.hpp"
#include "support/reference.hpp"

#ifdef GATHERFUSE_TEST_TBB
#include <gatherfuse/interop/tbb.hpp>
#endif

namespace {

using floats = tensor<float, 2>;

template <class E>
void check_repeats(const E& e, const ref::array& expected, const std::string& strategy) {
    INFO(strategy);
    decltype(gf::eval(e)) first;
    for (const int threads : {1, 2, 3, 8}) {
        const thread_count use(threads);
        const auto result = gf::eval(e);
        if (threads == 1) first = result;
        if (gf::num_threads() == (strategy == "grouped by destination" ? 8 : 2))
            CHECK(contains(gf::explain(e), strategy));
        CHECK(same_bits(result, first));
    }
    CHECK(ref::near(first, expected, 1e-4));
}

/// Half of the entries are one key.
ref::array lopsided(ref::generator& random, int64_t count, int64_t size) {
    ref::array index = random.indices({count}, size);
    for (size_t i = 0; i < index.data.size(); i += 2) index.data[i] = 3;
    return index;
}

/// A pass of several loops, panels, a scatter and a total.
template <class Pool>
void check_executor(Pool& pool) {
    ref::generator random(35);
    const auto x = random.reals({530, 517}).as<float, 2>();
    auto index = random.indices({530, 517}, 530).as<int64_t, 2>();
    const auto picked = gf::gather<0>(gf::softmax<1>(x), index);
    const auto e = gf::scatter_add<0>(x, index, x) * gf::sum(picked) + picked;
    const floats expected = e;
    const gf::scoped_executor use(pool);
    CHECK(gf::num_threads() == pool.concurrency());
    CHECK(ref::near(e, expected, 0));
    {
        const gf::scoped_threads fewer(2);
        CHECK(gf::num_threads() == 2);
        CHECK(ref::near(e, expected, 0));
    }
    index(3, 4) = index(500, 0) = -1;
    CHECK(contains(INDEX_ERROR(gf::eval(e)), "index -1 at [3, 4]"));
}

}  // namespace

TEST_CASE("scatters of rows") {
    ref::generator random(30);
    const auto check = [&](int64_t rows, int64_t count, int64_t width, const std::string& strategy) {
        const auto self = random.reals({rows, width}).as<float, 2>();
        const auto src = random.reals({count, width}).as<float, 2>();
        const auto index = lopsided(random, count, rows).as<int, 1>();
        const ref::array squares = ref::map(src, [](double v) { return v * v; });
        check_repeats(gf::index_reduce<0>(self, index, src * src, gf::reduce::sum, gf::exclude_self),
                      ref::index_put(self, 0, index, squares, ref::reduction::sum, true), strategy);
    };
    check(8, 9000, 11, "private copies");
    check(4000, 30'000, 67, "grouped by destination");
    check(5000, 1500, 67, "ranges of the destination");
    check(5, 40, 2100, "split along another dimension");
}

TEST_CASE("scatters through a plan, with one group holding half the entries") {
    ref::generator random(31);
    const auto self = random.reals({50, 75}).as<float, 2>();
    const auto src = random.reals({3000, 75}).as<float, 2>();
    const auto index = lopsided(random, 3000, 50).as<int64_t, 1>();
    const gf::index_plan plan(index, 50);
    check_repeats(gf::index_add<0>(self, plan, src), ref::index_put(self, 0, index, src, ref::reduction::sum),
                  "through a plan, 225000 elements");
    check_repeats(gf::index_copy<0>(self, plan, src), ref::index_put(self, 0, index, src), "through a plan");
    const auto values = random.reals({100'000}).as<float, 1>();
    auto keys = lopsided(random, 100'000, 50).as<int64_t, 1>();
    const auto check_elements = [&](const std::string& strategy) {
        check_repeats(gf::segment_reduce<0>(values, gf::index_plan(keys, 50), 50, gf::reduce::sum),
                      ref::index_put(ref::array({50}), 0, keys, values, ref::reduction::sum), strategy);
    };
    check_elements("private copies");
    std::sort(keys.begin(), keys.end());
    check_elements("through a plan");
}

TEST_CASE("scatters of elements") {
    ref::generator random(32);
    const auto check = [&](const ref::position& self_shape, const ref::position& shape, size_t dim, bool sorted,
                           const std::string& strategy) {
        const auto self = random.reals(self_shape).as<float, 2>();
        const auto src = random.reals(shape).as<float, 2>();
        auto index = random.indices(shape, self_shape[dim]).as<int64_t, 2>();
        if (sorted) index = gf::unsqueeze<0>(gf::arange(shape[1]) * 3 / 4);
        check_repeats(gf::scatter_add(self, dim, index, src), ref::scatter(self, dim, index, src, ref::reduction::sum),
                      strategy);
    };
    check({1, 100}, {1, 70'000}, 1, false, "private copies");
    check({1, 2'100'000}, {1, 70'000}, 1, false, "ranges of the destination");
    check({1, 2'100'000}, {1, 70'000}, 1, true, "ranges of the destination");
    check({200, 50}, {200, 300}, 1, false, "split along");
    check({50, 300}, {200, 300}, 0, false, "split along");
}

TEST_CASE("gathers and reductions") {
    ref::generator random(33);
    const auto x = random.reals({530, 517}).as<float, 2>();
    const auto index = random.indices({530, 517}, 530).as<int64_t, 2>();
    const ref::array picked = ref::gather(x, 0, index);
    check_repeats(gf::gather<0>(x, index), picked, "by panels of columns");
    check_repeats(gf::exp(x), ref::map(x, [](double v) { return std::exp(v); }), "2 threads");
    check_repeats(gf::sum(x), ref::reduce(ref::reshape(x, {int64_t{530} * 517}), 0, ref::reduction::sum), "2 threads");
    const floats tall = gf::reshape(x, -1, 5);
    check_repeats(gf::sum<0>(tall), ref::reduce(tall, 0, ref::reduction::sum), "bytes of scratch");
}

TEST_CASE("a result larger than the cache is streamed") {
    const thread_count use(2);
    const tensor<float, 1> row = gf::cast<float>(gf::arange(1028));
    const auto rows = gf::expand(row, 4100, 1028) + 1;
    CHECK(contains(gf::explain(rows), "streaming"));
    const floats y = rows;
    int64_t wrong = 0;
    for (size_t i = 0; i < y.size(); ++i) wrong += y.data()[i] != static_cast<float>(i % 1028 + 1) ? 1 : 0;
    CHECK(wrong == 0);
}

TEST_CASE("calls from the user's own threads and OpenMP region") {
    ref::generator random(34);
    const auto self = random.reals({50, 20}).as<float, 2>();
    const auto src = random.reals({5000, 20}).as<float, 2>();
    const gf::index_plan plan(random.indices({5000}, 50).as<int64_t, 1>(), 50);
    const auto shared = gf::index_add<0>(self, plan, src);
    const floats expected = shared;
    std::array<floats, 8> results;
    {
        std::vector<std::jthread> workers;
        workers.reserve(4);
        for (size_t t = 0; t < 4; ++t) workers.emplace_back([&, t] { results[t] = shared; });
    }
#ifdef _OPENMP
#pragma omp parallel for num_threads(4)
#endif
    for (size_t t = 4; t < 8; ++t) results[t] = shared;
    for (const floats& result : results) CHECK(ref::near(result, expected, 0));
}

TEST_CASE("workers take the caller's floating-point mode, and give it back") {
    const thread_count use(4);
    const tensor<float, 1> x = gf::full(1.0F, 2'000'000);
    const auto sums = gf::lazy(x) + 1e-10F;
    const auto count_of_ones = [&] { return gf::item(gf::sum(gf::lazy(gf::eval(sums)) == 1)); };
    CHECK(count_of_ones() == 2'000'000);
    std::fesetround(FE_UPWARD);
    const int64_t rounding_up = count_of_ones();
    std::fesetround(FE_TONEAREST);
    CHECK(rounding_up == 0);
    CHECK(count_of_ones() == 2'000'000);
}

#ifdef _OPENMP
TEST_CASE("a small loop between large ones ends no thread") {
    if (omp_get_num_procs() < 4) {
        WARN("this takes 4 cores to show");
        return;
    }
    const thread_count use(4);
    const auto visits_so_far = [] {
        int least = INT_MAX;
#pragma omp parallel num_threads(4) reduction(min : least)
        {
            thread_local int visits = 0;
            least = ++visits;
        }
        return least;
    };
    const int before = visits_so_far();
    const auto small = gf::arange(40'000) + 1;
    REQUIRE_FALSE(contains(gf::explain(small), "4 threads"));
    CHECK(gf::eval(small)(39'999) == 40'000);
    CHECK(visits_so_far() == before + 1);
}

TEST_CASE("no team starts inside a region of one thread") {
    const thread_count use(4);
    const auto team_size = gf::map([](int64_t) { return omp_get_num_threads(); }, gf::arange(1'000'000));
    int largest = 0;
#pragma omp parallel num_threads(1)
    largest = gf::item(gf::amax(team_size));
    CHECK(largest == 1);
    CHECK(gf::item(gf::amax(team_size)) == std::min(4, gf::detail::tuning::processors()));
}

TEST_CASE("a team has no more threads than the machine has processors") {
    const int processors = gf::detail::tuning::processors();
    const thread_count use(processors + 7);
    const auto team_size = gf::eval(gf::map([](int64_t) { return omp_get_num_threads(); }, gf::arange(4'000'000)));
    CHECK(gf::item(gf::amax(team_size)) <= processors);
    CHECK(gf::item(gf::amin(team_size)) >= std::min(2, processors));
}
#endif

TEST_CASE("a scope's threads hold for its own thread, until it ends") {
    const thread_count use(5);
    const int outside = gf::num_threads();
    {
        const gf::scoped_threads one(1);
        int elsewhere = 0;
        std::jthread([&] { elsewhere = gf::num_threads(); }).join();
        CHECK((gf::num_threads() == 1 && elsewhere == outside));
        CHECK(contains(gf::explain(gf::arange(1'000'000)), ", 1 thread"));
    }
    CHECK(gf::num_threads() == outside);
    CHECK(thrown<std::invalid_argument>([] { const gf::scoped_threads none(0); }) == "scoped_threads: 0 is below 1");
}

TEST_CASE("an executor gives the same bits and the same errors") {
    backwards_pool pool{3};
    check_executor(pool);
    const int calls = pool.calls;
    CHECK(calls > 0);
    CHECK(gf::item(gf::sum(gf::arange(1'000'000))) == 499'999'500'000);
    CHECK(pool.calls == calls);
}

#ifdef GATHERFUSE_TEST_TBB
TEST_CASE("so does oneTBB's") {
    tbb::task_arena arena(3);
    gf::tbb_executor pool(arena);
    check_executor(pool);
}
#endif

TEST_CASE("passes of several loops") {
    ref::generator random(36);
    const auto x = random.reals({20'000, 5}).as<float, 2>();
    const auto i = random.indices({20'000}, 20'000).as<int64_t, 1>();
    const auto g = gf::sqrt(x);
    const ref::array roots = ref::map(x, [](double v) { return std::sqrt(v); });
    const ref::array squares = ref::map(roots, roots, std::multiplies<>());
    check_repeats(gf::sum(g * g), ref::reduce(ref::reshape(squares, {100'000}), 0, ref::reduction::sum),
                  "pass: 2 loops");
    check_repeats(gf::index_add<0>(x, i, g * g), ref::index_put(x, 0, i, squares, ref::reduction::sum),
                  "pass: 2 loops");
}

namespace {

/// Evaluates on several numbers of threads, and on an executor that runs the tasks backwards. Gives the plan's last
/// line on 8, which is that of a scatter.
template <class E>
std::string check_scatter_in_pass(const E& e, const ref::array& expected) {
    const auto first = [&] {
        const gf::scoped_threads one(1);
        return gf::eval(e);
    }();
    CHECK(ref::near(first, expected, 1e-3));
    backwards_pool pool{8};
    const gf::scoped_executor use(pool);
    for (const int threads : {2, 3, 4, 8}) {
        const gf::scoped_threads limit(threads);
        CHECK(same_bits(gf::eval(e), first));
    }
    const std::string plan = gf::explain(e);
    CHECK(contains(plan, "pass: "));
    return plan.substr(plan.rfind("loop: "));
}

}  // namespace

TEST_CASE("the scatters of a pass are shared between threads") {
    ref::generator random(37);
    constexpr auto sum = ref::reduction::sum;
    for (const int64_t width : {1, 3, 37}) {
        INFO(width);
        const int64_t count = 280'001 / width;
        const auto self = random.reals({9000, width}).as<float, 2>();
        const auto x = random.reals({count, width}).as<float, 2>();
        const auto i = lopsided(random, count, 9000).as<int, 1>();
        tensor<int, 1> j = gf::cast<int>(gf::arange(count) * 9000 / count);
        const auto g = gf::sqrt(x);
        const ref::array roots = g;
        const auto both = gf::index_add<0>(gf::index_add<0>(self, i, g), j, g);
        const std::string shared =
            check_scatter_in_pass(both, ref::index_put(ref::index_put(self, 0, i, roots, sum), 0, j, roots, sum));
        CHECK(contains(shared, width == 1 ? "private copies" : "grouped by destination"));
        CHECK(contains(shared, "8 threads"));
        CHECK(contains(check_scatter_in_pass(gf::index_copy<0>(self, i, g * g), ref::index_put(self, 0, i, x)),
                       "8 threads"));

        const thread_count use(8);
        j(count - 2) = j(count / 2) = 9000;
        floats kept = self;
        const auto in_place = gf::index_add<0>(gf::index_add<0>(kept, i, g), j, g);
        CHECK(contains(INDEX_ERROR(gf::assign(kept, in_place)), "at [" + std::to_string(count / 2) + "]"));
        CHECK((kept == self));
    }
}

TEST_CASE("the NaN that a sum keeps does not depend on the threads") {
    constexpr size_t count = 300'000;
    const tensor<int, 1> keys = gf::cast<int>(gf::where(gf::arange(count) < 9000, 7, gf::arange(count) * 77 % 70'001));
    tensor<float, 1> nans = gf::zeros<float>(count);
    for (size_t i = 0; i < count; ++i)
        nans(i) = std::bit_cast<float>(static_cast<uint32_t>(i << 31U | 0x7FC00000U | i));
    const auto check = [](const auto& e) {
        const gf::scoped_threads one(1);
        const auto alone = gf::eval(e);
        CHECK(std::isnan(alone(7)));
        for (const int threads : {2, 8}) {
            const gf::scoped_threads more(threads);
            CHECK(same_bits(gf::eval(e), alone));
        }
    };
    check(gf::index_add<0>(gf::zeros<float>(70'001), keys, nans));
    const auto roots = gf::sqrt(nans);
    check(gf::index_add<0>(gf::index_add<0>(gf::zeros<float>(70'001), keys, roots), keys, roots));
}

TEST_CASE("a pass shares its scatters by rows if those cannot meet, and not at all if their keys disagree") {
    ref::generator random(38);
    constexpr auto sum = ref::reduction::sum;
    const auto self = random.reals({600, 600}).as<float, 2>();
    const auto x = random.reals({600, 600}).as<float, 2>();
    const auto index = random.indices({600, 600}, 600).as<int64_t, 2>();
    const auto rows = random.indices({600}, 600).as<int64_t, 1>();
    const auto g = gf::sqrt(x);
    const ref::array roots = g;
    const auto within_rows = gf::scatter_add<1>(self, index, g);
    const ref::array once = ref::scatter(self, 1, index, roots, sum);
    CHECK(contains(
        check_scatter_in_pass(gf::scatter_add<1>(within_rows, index, g), ref::scatter(once, 1, index, roots, sum)),
        "8 threads"));
    CHECK(contains(
        check_scatter_in_pass(gf::index_add<0>(within_rows, rows, g), ref::index_put(once, 0, rows, roots, sum)),
        "1 thread"));
}

TEST_CASE("the running sums of a few long lines are shared between threads") {
    for (const int64_t columns : {1, 3, 20}) {
        const int64_t rows = 300'001 / columns;
        tensor<double, 2> x =
            gf::reshape(gf::cast<double>(gf::arange(rows * columns) * 7919 % 1000) / 7, rows, columns);
        tensor<double, 2> expected = x;
        for (int64_t i = columns; i < rows * columns; ++i)
            expected.flat(static_cast<size_t>(i)) += expected.flat(static_cast<size_t>(i - columns));
        const auto same_on_any_threads = [](const auto& compute) {
            const gf::scoped_threads one(1);
            tensor<double, 2> alone = compute();
            for (const int threads : {2, 8}) {
                const gf::scoped_threads more(threads);
                const tensor<double, 2> shared = compute();
                CHECK(same_bits(shared, alone));
            }
            return alone;
        };
        const auto sums = same_on_any_threads([&] { return gf::cumsum<0>(x); });
        CHECK(gf::item(gf::amax(gf::abs(gf::lazy(sums) - expected))) < 1e-3);
        CHECK(gf::item(gf::amin(gf::slice<0>(sums, 1, rows) - gf::slice<0>(sums, 0, rows - 1))) >= 0);
        // The gradient is summed from the other end.
        const auto slopes =
            same_on_any_threads([&] { return gf::grad([](auto v) { return gf::sum(gf::cumsum<0>(v)); }, x); });
        CHECK(gf::item(gf::all(gf::lazy(slopes) == gf::unsqueeze<1>(gf::cast<double>(rows - gf::arange(rows))))));
        for (int64_t i = 1; i < 9; ++i)
            x(rows * i / 10, 0) = std::bit_cast<double>(static_cast<uint64_t>(i) << 63U | 0x7FF8'0000'0000'0000U |
                                                        static_cast<uint64_t>(i));
        CHECK(std::isnan(same_on_any_threads([&] { return gf::cumsum<0>(x); })(rows - 1, 0)));
    }
}

TEST_CASE("unique, repeat_interleave and nonzero put each task's results in their places") {
    constexpr int64_t count = 200'000;
    const gf::scoped_threads use(3);
    // One value fills several tasks' shares.
    const tensor<int64_t, 1> keys = gf::where(gf::arange(count) % 2 == 0, 5001, gf::arange(count) % 10'000);
    const auto groups = gf::unique(keys);
    CHECK(gf::item(gf::all(gf::lazy(groups.values) == gf::arange(5000) * 2 + 1)));
    CHECK(gf::item(gf::all(gf::lazy(groups.counts) == gf::where(gf::arange(5000) == 2500, 20 + count / 2, 20))));
    CHECK(gf::item(gf::all(gf::gather<0>(groups.values, groups.inverse) == keys)));

    const tensor<int64_t, 1> counts = gf::arange(count) % 2 * 3;
    CHECK(gf::item(
        gf::all(gf::repeat_interleave<0>(gf::arange(count), counts) == gf::arange(count / 2 * 3) / 3 * 2 + 1)));
    CHECK(gf::item(gf::all(gf::repeat_interleave<0>(gf::arange(count), 7) == gf::arange(count * 7) / 7)));

    const auto places = gf::nonzero(gf::reshape(counts, -1, 10) > 0);
    CHECK(gf::item(gf::all(gf::select<1>(places, 0) * 10 + gf::select<1>(places, 1) == gf::arange(count / 2) * 2 + 1)));
}

TEST_CASE("many threads partition the entries of a scatter that has too few columns or planes to split") {
    ref::generator random(39);
    constexpr auto sum = ref::reduction::sum;
    const std::string grouped = "grouped by destination";
    const auto check_elements = [&](const ref::position& self_shape, const ref::position& shape, size_t dim) {
        const auto self = random.reals(self_shape).as<float, 2>();
        const auto src = random.reals(shape).as<float, 2>();
        const auto index = random.indices(shape, self_shape[dim]).as<int, 2>();
        check_repeats(gf::scatter_reduce(self, dim, index, src, gf::reduce::sum, gf::exclude_self),
                      ref::scatter(self, dim, index, src, sum, true), grouped);
        check_repeats(gf::scatter(self, dim, index, src), ref::scatter(self, dim, index, src), grouped);
    };
    check_elements({30'000, 7}, {54'000, 5}, 0);
    check_elements({3, 40'000}, {2, 140'000}, 1);

    const auto self = random.reals({2, 20'000, 3}).as<float, 3>();
    const auto src = random.reals({2, 50'000, 3}).as<float, 3>();
    const auto index = lopsided(random, 50'000, 20'000).as<int, 1>();
    check_repeats(gf::index_reduce<1>(self, index, src, gf::reduce::amax, gf::exclude_self),
                  ref::index_put(self, 1, index, src, ref::reduction::amax, true), grouped);

    const floats table = random.reals({100, 1024}).as<float, 2>();
    const floats rows = random.reals({600, 1024}).as<float, 2>();
    const auto picks = lopsided(random, 600, 100).as<int, 1>();
    check_repeats(gf::index_add<0>(table, picks, rows), ref::index_put(table, 0, picks, rows, sum), grouped);
}

TEST_CASE("wide entries carry their small operands through a partition, and are sorted in its buckets") {
    // The destination outgrows the cache, and one key has more entries than are sorted at once.
    constexpr int64_t rows = 21'000, heads = 3, width = 35, count = 50'000;
    ref::generator random(40);
    const tensor<float, 3> x =
        gf::reshape(gf::cast<float>(gf::arange(rows * heads * width) % 1009), rows, heads, width);
    const auto from = random.indices({count}, rows).as<int, 1>();
    const auto shares = random.reals({count, heads}).as<float, 2>();
    const tensor<std::int8_t, 1> signs = gf::cast<std::int8_t>(gf::arange(count) % 3 - 1);
    const auto backwards = gf::view(&signs(count - 1), {count}, {-1});
    auto to = lopsided(random, count, rows).as<int64_t, 1>();
    to(5) = -1, to(7) = rows - 1;
    const auto picked = gf::index_select<0>(x, from);
    const auto check = [&](const auto& source, const auto& reduction) {
        const tensor<float, 3> values = source;
        tensor<float, 3> expected = x;
        for (int64_t e = 0; e < count; ++e)
            for (int64_t j = 0; to(e) >= 0 && j < heads * width; ++j) {
                float& place = expected.data()[to(e) * heads * width + j];
                place = reduction(place, values.data()[e * heads * width + j]);
            }
        for (const int threads : {1, 5}) {
            const gf::scoped_threads use(threads);
            const auto e = gf::index_reduce<0>(x, to, source, reduction, gf::skip);
            CHECK(contains(gf::explain(e), "grouped by destination"));
            CHECK(same_bits(gf::eval(e), expected));
        }
    };
    const auto each = [](const auto& list) { return gf::reshape(list, count, 1, 1); };
    check(picked * gf::unsqueeze<2>(shares) * each(backwards) + each(gf::cast<float>(from)), gf::reduce::sum);
    // A counter has no memory to carry, and nor do the other operands then.
    check(picked - each(gf::cast<float>(gf::arange(count))), gf::reduce::amin);
}

TEST_CASE("the short rows of an entry are scattered together, with and without a plan") {
    ref::generator random(41);
    const auto check = [&](int64_t batch, int64_t rows, int64_t count, int64_t heads, int64_t width) {
        CAPTURE(batch, rows, count, heads, width);
        const auto whole_numbers = [&](const ref::position& shape) { return random.indices(shape, 9); };
        const auto x = whole_numbers({batch, rows, heads, width}).as<float, 4>();
        const auto shares = whole_numbers({batch, count, heads}).as<float, 3>();
        const auto from = random.indices({count}, rows).as<int, 1>();
        auto to = lopsided(random, count, rows).as<int, 1>();
        const auto source = gf::index_select<1>(x, from) * gf::unsqueeze<3>(shares);
        const tensor<float, 4> values = source;
        for (const bool sorted : {false, true}) {
            if (sorted) std::sort(to.begin(), to.end());
            tensor<float, 4> sums = gf::zeros<float>(batch, rows, heads, width);
            for (int64_t i = 0, size = heads * width; i < std::ssize(values); ++i)
                sums.data()[(i / size / count * rows + to(i / size % count)) * size + i % size] += values.data()[i];
            const gf::index_plan plan(to, rows);
            for (const int threads : {1, 5}) {
                const gf::scoped_threads use(threads);
                CHECK((gf::eval(gf::segment_reduce<1>(source, plan, rows, gf::reduce::sum)) == sums));
                CHECK((gf::eval(gf::index_add<1>(x, to, source) - x) == sums));
            }
        }
    };
    for (const int64_t width : {4, 8, 12, 16, 24, 32}) check(2, 40, 300, 11, width);
    check(1, 2000, 4500, 4, 16);
    check(1, 1500, 3100, 8, 12);
    check(1, 5, 20, 700, 4);
}

TEST_CASE("rows that each go to several keys make one list, which threads partition") {
    constexpr int64_t bags = 900, members = 13, width = 40, rows = 3000;
    ref::generator random(42);
    const auto table = random.reals({rows, width}).as<float, 2>();
    const auto check = [&](const auto& index, const auto& source, const std::string& strategy) {
        const floats values = gf::reshape(source, -1, width);
        const tensor<int64_t, 1> keys = gf::reshape(index, -1);
        const floats expected = gf::index_add<0>(table, keys, values);
        // The gradient of the picked rows scatters the source through the index as it stands.
        const auto slope = [&] {
            return gf::grad([&](auto t) { return gf::sum(gf::index_select<0>(t, index) * source); }, table);
        };
        for (const int threads : {1, 2, 8}) {
            const thread_count use(threads);
            floats found;
            const std::string loops = loops_run([&] { found = slope(); });
            if (gf::num_threads() == 8) CHECK(contains(loops, strategy));
            CHECK(ref::near(gf::lazy(found) + table, expected, 1e-5));
        }
    };
    const auto index = random.indices({bags, members}, rows).as<int64_t, 2>();
    const auto of_bags = random.reals({bags, 1, width}).as<float, 3>();
    const auto of_members = random.reals({1, members, width}).as<float, 3>();
    const auto spread = [&](const auto& some) { return gf::expand(some, bags, members, width); };
    check(index, spread(of_bags), "grouped by destination");
    check(index, spread(of_members), "grouped by destination");
    check(index, gf::lazy(of_bags) * of_members, "grouped by destination");
}

TEST_CASE("weighted rows of bags are scattered in the index's order") {
    ref::generator random(43);
    constexpr int64_t bags = 2501, members = 11;
    for (const auto& [rows, width] : {std::pair{40, 16}, {3000, 27}, {9000, 64}, {40'000, 75}}) {
        INFO(rows << " rows of " << width);
        const auto table = random.values({rows, width}).as<float, 2>();
        const auto index = random.values({bags, members}, -1, rows - 1).as<int, 2>();
        const auto of_bags = random.values({bags, 1, width}).as<float, 3>();
        const auto weights = random.values({bags, members, 1}).as<float, 3>();
        const auto source = gf::lazy(of_bags) * weights;
        const floats values = gf::reshape(source, -1, width);
        const floats added = gf::index_add<0>(table, gf::reshape(index, -1), values, gf::skip);
        const floats copied = gf::index_copy<0>(table, gf::reshape(index, -1), values, gf::skip);
        for (const int threads : {1, 2, 8}) {
            const thread_count use(threads);
            CHECK((gf::eval(gf::index_add<0>(table, index, source, gf::skip)) == added));
            CHECK((gf::eval(gf::index_copy<0>(table, index, source, gf::skip)) == copied));
        }
    }
}

TEST_CASE("threads that sort the rows of a scatter keep the NaNs that one thread does") {
    constexpr size_t rows = 33'000, count = 2 * rows;
    for (const size_t width : {23U, 64U, 71U}) {
        const tensor<int64_t, 1> keys = gf::arange(count) * 77 % (rows / 2) * 2;
        floats nans = gf::zeros<float>(count, width);
        for (size_t i = 0; i < nans.size(); ++i)
            nans.data()[i] = std::bit_cast<float>(static_cast<uint32_t>(i / 67 << 31U | 0x7FC00000U | i % 0x400000U));
        const auto check = [&](const auto& reduction) {
            const auto e = gf::index_reduce<0>(gf::zeros<float>(rows, width), keys, nans, reduction);
            const gf::scoped_threads one(1);
            const floats alone = e;
            CHECK(std::isnan(alone(0, 0)));
            for (const int threads : {2, 8}) {
                const gf::scoped_threads more(threads);
                CHECK(same_bits(gf::eval(e), alone));
            }
        };
        check(gf::reduce::sum);
        check(gf::reduce::amax);
    }
}

TEST_CASE("a partition by places skips dropped keys, and the gaps of its destination") {
    constexpr int64_t count = 70'000;
    const gf::scoped_threads use(8);
    const tensor<int64_t, 2> index = gf::reshape(gf::arange(count * 4) * 7 % 30'011 - 5, count, 4);
    tensor<int, 2> expected = gf::full<int>(9, 30'000, 9);
    tensor<int, 2> counts = expected;
    for (const int start : {0, 1})
        for (int64_t i = 0; i < count; ++i)
            for (int64_t c = 0; c < 4; ++c)
                if (const int64_t key = index(i, c); key >= 0 && key < 30'000)
                    expected(key, 1 + 2 * c) = start * (expected(key, 1 + 2 * c) + 1);
    gf::scatter_reduce_<0>(gf::slice<1>(counts, 1, 9, 2), index, 1, gf::reduce::sum, gf::exclude_self, gf::skip);
    CHECK((counts == expected));
}

TEST_CASE("a group that only the last entry reaches forgets its empty value") {
    constexpr int64_t count = 100'000;
    tensor<int64_t, 1> index = gf::arange(count) % 50 - 1;
    const tensor<float, 1> values = gf::cast<float>(-1 - gf::arange(count));
    index(count - 1) = 49;
    for (const int threads : {1, 4}) {
        const gf::scoped_threads use(threads);
        for (const int64_t groups : {49, 50, 51}) {
            tensor<float, 1> expected = gf::cast<float>(-2 - gf::arange(groups));
            if (groups > 49) expected(49) = values(count - 1);
            if (groups > 50) expected(50) = 0;
            CHECK((gf::eval(gf::segment_reduce<0>(values, index, groups, gf::reduce::amax, gf::skip)) == expected));
        }
    }
}

TEST_CASE("threads share the selection from a long line, and the entries of a sparse gradient") {
    constexpr int64_t length = 300'000;
    const gf::scoped_threads use(4);
    // Each value comes three times, once in each third.
    const floats lines = gf::cast<float>(gf::unsqueeze<1>(gf::arange(length) % 100'000) * (gf::arange(2) * 2 - 1));
    CHECK((gf::topk<0>(lines, 4).indices ==
           tensor<int64_t, 2>{{0, 99'999}, {100'000, 199'999}, {200'000, 299'999}, {1, 99'998}}));
    const tensor<float, 1> line = gf::select<1>(lines, 1);
    CHECK((gf::topk<0>(line, 4, gf::ascending).indices == tensor<int64_t, 1>{0, 100'000, 200'000, 1}));

    const tensor<int64_t, 1> rows = gf::arange(length / 3) % 5 - 1;
    const floats table = gf::zeros<float>(4, 2);
    const auto slopes = gf::grad(
        [&](auto t) {
            return gf::sum(gf::index_select<0>(t, rows, gf::skip) * gf::unsqueeze<1>(gf::cast<float>(rows)));
        },
        gf::sparse_grad(table));
    CHECK(slopes.values().shape()[0] == 80'000);
    CHECK((slopes.to_dense() == floats{{0, 0}, {20'000, 20'000}, {40'000, 40'000}, {60'000, 60'000}}));
}

TEST_CASE("narrow rows that are grouped for a large destination, whichever way its columns run") {
    const int64_t rows = 1'100'001;
    const int64_t count = 700'000;
    const tensor<int64_t, 1> keys = gf::remainder(gf::arange(count) * 750'797 + rows - 1, rows - 7) + 7;
    const floats source = gf::cast<float>(gf::reshape(gf::remainder(gf::arange(2 * count), 13), count, 2));
    floats expected = gf::zeros<float>(rows, 4);
    for (int64_t i = 0; i < count; ++i)
        for (int64_t j = 0; j < 2; ++j) expected(keys(i), j) += source(i, j);
    for (const int threads : {1, 2, 8}) {
        const thread_count use(threads);
        floats sums = gf::zeros<float>(rows, 4);
        const auto index = gf::expand(gf::unsqueeze<1>(keys), count, 2);
        if (gf::num_threads() == 8)
            CHECK(contains(gf::explain(gf::scatter_add<0>(sums, index, source)), "grouped by destination"));
        gf::scatter_add_<0>(sums, index, source);
        CHECK(same_bits(sums, expected));
        floats mirrored = gf::zeros<float>(rows, 4);
        auto backwards = xt::view(mirrored, xt::all(), xt::range(3, xt::placeholders::_, -1));
        gf::scatter_add_<0>(backwards, gf::unsqueeze<1>(keys), source);
        CHECK(same_bits(gf::eval(gf::select<1>(mirrored, 3)), gf::eval(gf::select<1>(expected, 0))));
    }
}
