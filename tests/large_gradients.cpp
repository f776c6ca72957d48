// Gradient rules and lazy branches, at sizes that reach each loop for large inputs. Each case names its loop, so that
// it fails if retuning moves it to another.

#include <cstring>

#include "support/loops_run.hpp"
#include "support/reference.hpp"

namespace {

/// Sizes that take a gather of elements, and its scatter, to particular loops.
struct element_sizes {
    ref::position table;
    ref::position index;
    size_t dim;
    const char* gather_loop;
    const char* scatter_loop;
};

std::vector<element_sizes> large_sizes() {
    return {{{1100, 128}, {1100, 128}, 0, "by panels of columns", "split along another dimension"},
            {{40, 4000}, {40, 900}, 1, "sweeping each row", "split along another dimension"},
            {{1, 100}, {1, 70'000}, 1, "store, ", "private copies"},
            {{1, 1'100'000}, {1, 40'000}, 1, "store, ", "scatter"}};
}

double dot(const mat& a, const mat& b) { return std::inner_product(a.data(), a.data() + a.size(), b.data(), 0.0); }

/// Compares `vjp` with a central difference along a random direction, and gives the loops that it ran.
template <class F>
std::string check_large_gradient(const F& f, const mat& x) {
    ref::generator random(70);
    const auto value = [&](const mat& at) { return mat(f(gf::lazy(at))); };
    const mat weights = random.reals(ref::array(value(x)).shape).as<double, 2>();
    const mat direction = random.reals(ref::array(x).shape, -1, 1).as<double, 2>();
    mat gradient;
    const std::string loops = loops_run([&] { gradient = gf::vjp(f, weights, x); });
    // The step is small enough that no two of the random values change places.
    constexpr double step = 1e-8;
    const double slope = dot(value(x + step * direction) - value(x - step * direction), weights) / (2 * step);
    CHECK(std::abs(dot(gradient, direction) - slope) < 1e-4 * (1 + std::abs(slope)));
    return loops;
}

}  // namespace

TEST_CASE("gradients of scatters and gathers of elements") {
    for (const element_sizes& sizes : large_sizes()) {
        INFO(sizes.gather_loop << " and " << sizes.scatter_loop);
        ref::generator random(71);
        const auto table = random.reals(sizes.table, 0.99, 1.01).as<double, 2>();
        const auto src = random.reals(sizes.index, 0.99, 1.01).as<double, 2>();
        const auto index = random.indices(sizes.index, sizes.table[sizes.dim]).as<int64_t, 2>();
        const auto scatters = [&](auto... options) {
            return check_large_gradient([&](auto v) { return gf::scatter(table, sizes.dim, index, v, options...); },
                                        src);
        };
        CHECK(contains(scatters(gf::reduce::sum), sizes.gather_loop));
        CHECK(contains(scatters(gf::reduce::sum, gf::exclude_self), sizes.gather_loop));
        // These two compare what they pick, which takes strips unless there are panels to pack.
        const char* comparing_loop = sizes.dim == 1 ? "by strips" : sizes.gather_loop;
        CHECK(contains(scatters(), comparing_loop));
        CHECK(contains(scatters(gf::reduce::prod), comparing_loop));
        // These two pick from shares that they compute, which reach the gather in blocks if it picks within rows.
        const char* shares_loop = sizes.dim == 1 && sizes.table[0] > 1 ? "pass: " : sizes.gather_loop;
        CHECK(contains(scatters(gf::reduce::mean), shares_loop));
        CHECK(contains(scatters(gf::reduce::amax), shares_loop));
        const auto picks = [&](auto v) { return gf::gather(v, sizes.dim, index); };
        CHECK(contains(check_large_gradient(picks, table), sizes.scatter_loop));
    }
}

TEST_CASE("gradients of scatters and gathers of rows") {
    const auto check = [](int64_t rows, int64_t count, int64_t width, const char* loop) {
        INFO(loop);
        const thread_count use(contains(loop, "grouped") ? 4 : 0);
        ref::generator random(72);
        const auto x = random.reals({rows, width}).as<double, 2>();
        const auto from = random.indices({count}, rows).as<int64_t, 1>();
        const gf::index_plan to(random.indices({count}, rows).as<int64_t, 1>(), rows);
        const auto layer = [&](auto v) { return gf::index_add<0>(v, to, gf::index_select<0>(v, from)); };
        CHECK(contains(check_large_gradient(layer, x), loop));
        CHECK(contains(check_large_gradient([&](auto v) { return gf::index_select<0>(v, to); }, x), "through a plan"));
    };
    check(8, 9000, 11, "private copies");
    check(4000, 20'000, 35, "grouped by destination");
    check(5, 40, 2100, "split along another dimension");
}

TEST_CASE("gradients of reductions, broadcasts and shape functions under a large gather") {
    ref::generator random(73);
    const auto x = random.reals({1100, 128}, 0.99, 1.01).as<double, 2>();
    const auto index = random.indices({1100, 128}, 1100).as<int64_t, 2>();
    // The cotangent of `inner` is a gather by panels, whatever lies between.
    const auto check = [&](const auto& inner, const mat& at) {
        const auto f = [&](auto v) { return gf::scatter_add<0>(x, index, inner(v)); };
        CHECK(contains(check_large_gradient(f, at), "by panels of columns"));
    };
    check([&](auto v) { return gf::tanh(v) * x; }, x);
    check([&](auto v) { return gf::slice<1>(v, 0, 128); }, x);
    check([&](auto v) { return gf::softmax<1>(v); }, x);
    check([&](auto v) { return v + gf::unsqueeze<1>(gf::amax<1>(v) + gf::prod<1>(v) + gf::logsumexp<1>(v)); }, x);
    check_large_gradient([&](auto v) { return gf::scatter_add<0>(x, index, gf::tanh(v) * x); }, gf::slice<0>(x, 0, 1));
}

TEST_CASE("both ways of each lazy branch reach the loops that look into their operands") {
    ref::generator random(74);
    const auto check = [&](const ref::position& table, const ref::position& shape, size_t dim, bool stored,
                           const char* loop) {
        INFO(loop << (stored ? ", stored" : ", fused"));
        const auto x = random.reals(table).as<double, 2>();
        const auto index = random.indices(shape, table[dim]).as<int64_t, 2>();
        mat y;
        const std::string loops = loops_run([&] { y = gf::gather(gf::sqrt(x), dim, index); });
        CHECK(contains(loops, loop));
        CHECK(contains(loops, "input of a gather") == stored);
        CHECK_SAME(y, ref::gather(ref::map(x, [](double v) { return std::sqrt(v); }), dim, index));
    };
    check({1100, 128}, {1100, 128}, 0, false, "by panels of columns");
    check({1100, 128}, {4400, 128}, 0, true, "by panels of columns");
    check({40, 4000}, {40, 600}, 1, false, "by strips");
    check({40, 4000}, {40, 16'000}, 1, true, "sweeping each row");
}
