// Random shapes, layouts and duplicates against the naive reference.

#include "support/reference.hpp"

namespace {

struct problem {
    size_t dim;
    ref::array self;
    ref::array index;
    ref::array src;

    problem(ref::generator& random, size_t rank, size_t along) : dim(along) {
        ref::position shape = random.shape(rank);
        shape[dim] = std::max<int64_t>(shape[dim], 1);
        self = random.values(shape);
        const int64_t size = shape[dim];
        for (int64_t& extent : shape) extent -= extent > 1 && random.between(0, 3) == 0 ? 1 : 0;
        shape[dim] = random.between(0, rank > 3 ? 3 : 20);
        index = random.indices(shape, size);
        for (int64_t& extent : shape) extent += random.between(0, 3) == 0 ? 1 : 0;
        src = random.values(shape, -2, 2);
    }
};

template <size_t N, class Dim, class Reduction>
void check_scatter(ref::generator& random, const problem& given, Dim dim, Reduction reduction, ref::reduction how) {
    ref::laid_out<double, N> self(given.self, random);
    ref::laid_out<int, N> index(given.index, random);
    ref::laid_out<double, N> src(given.src, random);
    CHECK_SAME(gf::scatter(self.view(), dim, index.view(), src.view(), reduction, gf::exclude_self),
               ref::scatter(given.self, given.dim, given.index, given.src, how, true));
    gf::scatter_(self.view(), dim, index.view(), src.view(), reduction);
    CHECK(self.read() == ref::scatter(given.self, given.dim, given.index, given.src, how));
}

template <size_t N, class Dim>
void check_gather_and_scatter(ref::generator& random, Dim dim) {
    const problem given(random, N, static_cast<size_t>(dim));
    ref::laid_out<double, N> self(given.self, random);
    ref::laid_out<int, N> index(given.index, random);
    ref::laid_out<double, N> src(given.src, random);
    ref::laid_out<double, N> out(given.index, random);
    gf::assign(out.view(), gf::gather(self.view(), dim, index.view()));
    CHECK(out.read() == ref::gather(given.self, given.dim, given.index));
    gf::scatter_(self.view(), dim, index.view(), src.view());
    CHECK(self.read() == ref::scatter(given.self, given.dim, given.index, given.src));
}

}  // namespace

TEMPLATE_TEST_CASE_SIG("gather and scatter along any dimension", "", ((size_t N), N), 1, 2, 3, 4, 5, 8) {
    ref::generator random(N);
    for (int trial = 0; trial < 80; ++trial) check_gather_and_scatter<N>(random, random.between(0, N - 1));
}

TEST_CASE("gather and scatter along static dimensions") {
    using namespace gf::literals;
    ref::generator random(9);
    for (int trial = 0; trial < 80; ++trial) {
        check_gather_and_scatter<3>(random, 1_c);
        check_gather_and_scatter<3>(random, 2_c);
    }
}

TEST_CASE("every reduction of a scatter") {
    ref::generator random(10);
    for (int trial = 0; trial < 80; ++trial) {
        const int64_t dim = random.between(0, 1);
        problem given(random, 2, static_cast<size_t>(dim));
        if (!given.src.data.empty() && trial % 4 == 0) given.src.data[0] = nan_value;
        check_scatter<2>(random, given, dim, gf::reduce::sum, ref::reduction::sum);
        check_scatter<2>(random, given, dim, gf::reduce::prod, ref::reduction::prod);
        check_scatter<2>(random, given, dim, gf::reduce::mean, ref::reduction::mean);
        check_scatter<2>(random, given, dim, gf::reduce::amax, ref::reduction::amax);
        check_scatter<2>(random, given, dim, gf::reduce::amin, ref::reduction::amin);
    }
}

TEST_CASE("slices by an index of rank 2, with and without a plan") {
    ref::generator random(11);
    for (int trial = 0; trial < 150; ++trial) {
        const auto dim = static_cast<size_t>(random.between(0, 2));
        ref::position shape = random.shape(3);
        shape[dim] = random.between(1, 6);
        const ref::array values = random.values(shape);
        const ref::array picks = random.indices({random.between(0, 4), random.between(1, 4)}, shape[dim]);
        const ref::array picked = ref::index_select(values, dim, picks);
        const ref::array news = random.values(picked.shape);
        ref::laid_out<float, 3> self(values, random);
        ref::laid_out<int64_t, 2> index(picks, random);
        ref::laid_out<float, 4> src(news, random);
        const gf::index_plan plan(index.view(), shape[dim]);
        CHECK_SAME(gf::index_select(self.view(), dim, index.view()), picked);
        CHECK_SAME(gf::index_copy(self.view(), dim, index.view(), src.view()),
                   ref::index_put(values, dim, picks, news));
        gf::index_reduce_(self.view(), dim, plan, src.view(), gf::reduce::amax, gf::exclude_self);
        CHECK(self.read() == ref::index_put(values, dim, picks, news, ref::reduction::amax, true));
    }
}

TEST_CASE("reductions along any dimension") {
    ref::generator random(12);
    for (int trial = 0; trial < 100; ++trial) {
        const auto dim = static_cast<size_t>(random.between(0, 2));
        ref::array values = random.values(random.shape(3), -2, 2);
        if (!values.data.empty() && trial % 4 == 0) values.data[values.data.size() / 2] = nan_value;
        ref::laid_out<double, 3> x(values, random);
        CHECK_SAME(gf::sum(x.view(), dim), ref::reduce(values, dim, ref::reduction::sum));
        CHECK_SAME(gf::logsumexp(x.view(), dim), ref::reduce(values, dim, ref::reduction::logsumexp));
        CHECK_SAME(gf::mean<1>(x.view()), ref::reduce(values, 1, ref::reduction::mean));
        CHECK_SAME(gf::prod<2>(x.view()), ref::reduce(values, 2, ref::reduction::prod));
        if (values.data.empty()) continue;
        CHECK_SAME(gf::amax(x.view(), dim), ref::reduce(values, dim, ref::reduction::amax));
        CHECK_SAME(gf::argmin(x.view(), dim), ref::reduce(values, dim, ref::reduction::argmin));
        const ref::array flat = ref::reshape(values, {std::ssize(values.data)});
        CHECK_SAME(gf::argmax(x.view()), ref::reduce(flat, 0, ref::reduction::argmax));
        CHECK_SAME(gf::amin(x.view()), ref::reduce(flat, 0, ref::reduction::amin));
    }
}
