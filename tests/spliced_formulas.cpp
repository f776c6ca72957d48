// The stores of a long formula may be spliced into one. No result and no error may show that.

#include <atomic>

#include "support/loops_run.hpp"
#include "support/reference.hpp"

namespace {

constexpr int64_t points = 20011;
constexpr int64_t entries = 500;

/// Small whole numbers, so that no order of operations rounds.
struct stencil {
    ref::generator random{160};
    tensor<float, 1> table = random.values({entries}).as<float, 1>();
    tensor<int, 1> centres = random.indices({points}, entries - 2).as<int, 1>();
    tensor<float, 1> weights = random.values({points}).as<float, 1>();

    /// Each tap is built anew, as a lambda in a user's formula builds it.
    template <class Table, class... Bounds>
    [[nodiscard]] auto of(const Table& values, Bounds... bounds) const {
        const auto tap = [&](int offset) { return gf::gather<0>(values, gf::lazy(centres) + offset, bounds...); };
        const auto part = [&](int a, int b) { return (tap(a) - tap(b)) * weights + tap(0) * tap(a) - tap(b) * 2; };
        return part(1, 2) + part(2, 1) * weights - part(1, 0);
    }

    /// Taps past the end are 0.
    [[nodiscard]] tensor<float, 1> expected(const tensor<float, 1>& values) const {
        auto all = tensor<float, 1>::from_shape({points});
        for (int64_t k = 0; k < points; ++k) {
            const auto tap = [&](int offset) {
                return centres(k) + offset < std::ssize(values) ? values(centres(k) + offset) : 0.F;
            };
            const auto part = [&](int a, int b) {
                return (tap(a) - tap(b)) * weights(k) + tap(0) * tap(a) - tap(b) * 2;
            };
            all(k) = part(1, 2) + part(2, 1) * weights(k) - part(1, 0);
        }
        return all;
    }
};

}  // namespace

TEST_CASE("the stores of a long formula make their common lookups once") {
    stencil job;
    CHECK(contains(gf::explain(job.of(job.table)), "spliced"));
    CHECK_SAME(job.of(job.table), job.expected(job.table));

    job.centres(77) = entries - 1;
    CHECK(contains(gf::explain(job.of(job.table, gf::fill(0))), "spliced"));
    CHECK_SAME(job.of(job.table, gf::fill(0)), job.expected(job.table));
}

TEST_CASE("a bad index in a spliced formula is named, and an operand that it would overwrite is kept") {
    stencil job;
    job.centres(points - 3) = entries - 2;
    const std::string named = "index 500 at [20008]";
    CHECK(contains(thrown<gf::index_error>([&] { static_cast<void>(gf::eval(job.of(job.table))); }), named));
    CHECK(contains(thrown<gf::index_error>([&] { static_cast<void>(gf::item(gf::sum(job.of(job.table)))); }), named));

    const tensor<float, 1> before = job.weights;
    CHECK(contains(thrown<gf::index_error>([&] { gf::assign(job.weights, job.of(job.table)); }), named));
    CHECK_SAME(job.weights, before);
    const tensor<int, 1> places = job.centres / 2;
    CHECK(contains(thrown<gf::index_error>([&] { gf::index_add_<0>(job.weights, places, job.of(job.table)); }), named));
    CHECK_SAME(job.weights, before);
}

TEST_CASE("an index of a spliced formula is checked even if all that it picks from is the same") {
    stencil job;
    const tensor<float, 1> one = {3};
    tensor<int, 1> other = job.centres;
    other(9) = entries;
    const auto constant = gf::gather<0>(xt::broadcast(one, {entries}), other);
    const auto formula = gf::cache(constant + 1) + job.of(job.table);
    CHECK(contains(thrown<gf::index_error>([&] { static_cast<void>(gf::eval(formula)); }), "index 500 at [9]"));
}

TEST_CASE("a spliced formula may overwrite what it picks from") {
    stencil job;
    const tensor<float, 1> expected = job.expected(job.weights);
    CHECK(contains(loops_run([&] { gf::assign(job.weights, job.of(job.weights)); }), "spliced"));
    CHECK_SAME(job.weights, expected);

    stencil padded;
    CHECK(contains(loops_run([&] { gf::assign(padded.weights, padded.of(padded.weights, gf::fill(0))); }), "spliced"));
    CHECK_SAME(padded.weights, expected);
}

TEST_CASE("a spliced formula that cannot fail shares its pass with an update in place") {
    const stencil job;
    const ref::array values = job.expected(job.table);
    tensor<float, 1> totals = job.table;
    const std::string loops =
        loops_run([&] { gf::index_add_<0>(totals, job.centres, gf::cache(job.of(job.table, gf::fill(0))) * 2); });
    CHECK((contains(loops, "spliced") && contains(loops, "pass:") && !contains(loops, "temporary")));
    CHECK_SAME(totals,
               ref::index_put(job.table, 0, job.centres, ref::map(values, values, std::plus<>{}), ref::reduction::sum));
}

TEST_CASE("a part that something else reads is stored, and a function is called once for each element") {
    const stencil job;
    const tensor<float, 1> values = job.expected(job.table);
    const auto part = gf::cache(job.of(job.table));
    const tensor<float, 1> reversed = xt::view(values, xt::range(points - 1, xt::placeholders::_, -1));
    const tensor<float, 1> both = values * 2 + reversed;
    CHECK_SAME(part + job.of(job.table) + gf::gather<0>(part, points - 1 - gf::arange(points)), both);
    const tensor<float, 1> shifted = values * 2 - xt::amax(values)();
    CHECK_SAME(part + job.of(job.table) - gf::amax(part), shifted);

    std::atomic<int64_t> calls = 0;
    const auto counted = gf::map([&](float value) { return ++calls, value; }, job.of(job.table));
    const tensor<float, 1> doubled = values * 2;
    CHECK_SAME(counted + job.of(job.table), doubled);
    CHECK(calls == points);
}

TEST_CASE("a long formula is spliced in the program of a gradient") {
    const stencil job;
    const auto loss = [&](const auto& scale) { return gf::sum(job.of(job.table) * scale); };
    tensor<float, 1> slope;
    CHECK(contains(loops_run([&] { slope = gf::grad(loss, job.weights); }), "spliced"));
    CHECK_SAME(slope, job.expected(job.table));
}

TEMPLATE_TEST_CASE("a spliced formula takes in weights that are broadcast along narrow rows", "", float, double) {
    const stencil job;
    ref::generator random(161);
    const tensor<TestType, 1> weights = job.weights;
    for (const int64_t width : {2, 3, 5, 8, 9}) {
        INFO("rows of " << width);
        const auto table = random.values({entries, width}, -3, 3).as<TestType, 2>();
        const auto formula = [](const auto& tap, const auto& w) {
            const auto part = [&](int a, int b) { return (tap(a) - tap(b)) * w + tap(0) * (1 - w) - tap(b) * 2; };
            return part(1, 2) + part(2, 1) * w - part(1, 0);
        };
        auto expected = tensor<TestType, 2>::from_shape(std::array{points, width});
        for (int64_t k = 0; k < points; ++k)
            for (int64_t c = 0; c < width; ++c)
                expected(k, c) = formula([&](int offset) { return table(job.centres(k) + offset, c); },
                                         weights(k) + table(job.centres(k), 0));
        const auto ours =
            formula([&](int offset) { return gf::index_select<0>(table, gf::lazy(job.centres) + offset); },
                    gf::unsqueeze<1>(gf::cache(gf::gather<0>(gf::select<1>(table, 0), job.centres) + weights)));
        if (width <= 5) CHECK(!contains(gf::explain(ours), "pass"));
        CHECK_SAME(ours, expected);
    }
}

TEST_CASE("the differences of pairs are looked up once for all the parts of a long formula") {
    ref::generator random(176);
    const auto x = random.values({entries}, -3, 3).as<float, 1>();
    const auto y = random.values({entries}, -3, 3).as<float, 1>();
    const auto i = random.indices({points}, entries).as<int, 1>();
    auto j = random.indices({points}, entries).as<int, 1>();
    const auto forces = [](const auto& dx, const auto& dy) {
        const auto strength = gf::cache(dx * dx + dy * dy);
        return gf::cache(strength * dx) - gf::cache(strength * dy);
    };
    const auto dx = gf::index_select<0>(x, i) - gf::index_select<0>(x, j);
    const auto dy = gf::index_select<0>(y, i) - gf::index_select<0>(y, j);
    const auto stored_x = gf::eval(dx);
    const auto stored_y = gf::eval(dy);
    CHECK_SAME(forces(dx, dy), forces(gf::lazy(stored_x), gf::lazy(stored_y)));

    static int lookups = 0;
    gf::detail::program_observer = [](const gf::detail::program& plan) {
        for (const gf::detail::step* next : plan.steps)
            for (const auto& node : next->work->shape.nodes) lookups += node.resolve != nullptr ? 1 : 0;
    };
    static_cast<void>(gf::eval(forces(dx, dy)));
    gf::detail::program_observer = nullptr;
    CHECK(lookups == 4);

    j(77) = entries;
    CHECK(contains(INDEX_ERROR(gf::eval(forces(dx, dy))), "index 500 at [77]"));
}
