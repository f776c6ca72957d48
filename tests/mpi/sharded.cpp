// Run under mpirun with any number of ranks. Every rank builds the whole problem and checks its own part.

#include <gatherfuse/mpi.hpp>
#include <set>

#include "../support/reference.hpp"

namespace {

struct session {
    int rank = 0;
    int ranks = 1;

    session() noexcept {
        int provided = 0;
        MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided);
        MPI_Comm_rank(MPI_COMM_WORLD, &rank);
        MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    }
    ~session() { MPI_Finalize(); }
};
const session world;

int64_t bytes_sent = 0;
std::set<int> sent_to;
int duplicates = 0;

using table = gf::mpi::sharded<double, 2>;

/// With several ranks, the first has no rows and the last no indices.
struct problem {
    ref::generator random{50};
    ref::array whole = random.values({23, 3}, 1, 3);
    ref::array all_indices = random.indices({int64_t{30} * std::max(world.ranks - 1, 1)}, 20);
    ref::array all_sources = random.values({all_indices.shape[0], 3}, -2, 2);
    ivec index = gf::slice<0>(all_indices.as<int64_t, 1>(), 30 * world.rank, 30 * world.rank + 30);
    mat src = gf::slice<0>(all_sources.as<double, 2>(), 30 * world.rank, 30 * world.rank + 30);

    [[nodiscard]] table shard() const {
        std::vector<int64_t> counts(static_cast<size_t>(world.ranks), 5);
        counts.front() = 0;
        counts.back() += 23 - std::reduce(counts.begin(), counts.end());
        table x(MPI_COMM_WORLD, {23, 3}, counts);
        gf::assign(x.local(), part_of(whole, x));
        return x;
    }
    static mat part_of(const ref::array& values, const table& x) {
        return gf::slice<0>(values.as<double, 2>(), x.first_row(), x.first_row() + x.local_rows());
    }
};

}  // namespace

// MPI's profiling interface, to see what is really sent.
extern "C" int MPI_Isend(const void* buf, int count, MPI_Datatype datatype, int dest, int tag, MPI_Comm comm,
                         MPI_Request* request) {
    bytes_sent += count;
    sent_to.insert(dest);
    return PMPI_Isend(buf, count, datatype, dest, tag, comm, request);
}

extern "C" int MPI_Comm_dup(MPI_Comm comm, MPI_Comm* newcomm) {
    ++duplicates;
    return PMPI_Comm_dup(comm, newcomm);
}

TEST_CASE("gathers and scatters match one process, also in split messages") {
    for (const int64_t limit : {int64_t{10}, int64_t{1} << 30}) {
        gf::detail::message_limit = limit;
        const problem given;
        const table x = given.shard();
        const gf::mpi::exchange_plan plan(x, given.index);
        const auto check = [&](const table& result, ref::reduction how, bool exclude_self) {
            CHECK_SAME(result.local(),
                       problem::part_of(
                           ref::index_put(given.whole, 0, given.all_indices, given.all_sources, how, exclude_self), x));
        };
        CHECK_SAME(gf::index_select<0>(x, plan), ref::index_select(given.whole, 0, given.index));
        check(gf::index_add<0>(x, plan, given.src), ref::reduction::sum, false);
        check(gf::index_reduce<0>(x, plan, given.src, gf::reduce::amax, gf::exclude_self), ref::reduction::amax, true);
        check(gf::index_reduce<0>(x, plan, given.src, gf::reduce::mean), ref::reduction::mean, false);
        check(gf::index_reduce<0>(x, plan, given.src, gf::reduce::mean, gf::exclude_self), ref::reduction::mean, true);
    }
}

TEST_CASE("each remote row crosses once, between neighbours only, and sums repeat") {
    table x(MPI_COMM_WORLD, {static_cast<size_t>(4 * world.ranks), 3});
    const int next = (world.rank + 1) % world.ranks;
    const int64_t theirs = int64_t{4} * next;
    const ivec index = {theirs, x.first_row(), theirs, theirs + 1, theirs};
    const gf::mpi::exchange_plan plan(x, index);
    const int64_t remote = world.ranks > 1 ? 2 : 0;
    const auto src = ref::generator(static_cast<unsigned>(world.rank)).reals({5, 3}).as<double, 2>();
    bytes_sent = 0;
    sent_to.clear();
    gf::index_add_<0>(x, plan, src);
    CHECK(bytes_sent == remote * 24);
    CHECK(sent_to == (remote > 0 ? std::set{next} : std::set<int>{}));
    static_cast<void>(gf::index_select<0>(x, plan));
    CHECK(bytes_sent == 2 * remote * 24);
    CHECK((plan.rows_needed() == remote && plan.rows_served() == remote &&
           std::ssize(plan.neighbours()) == std::min(world.ranks - 1, 2)));
    CHECK(
        ref::near(gf::index_add<0>(table(MPI_COMM_WORLD, x.shape()), plan, src).local(), std::as_const(x).local(), 0));
}

TEST_CASE("a halo moves with no packing, in both directions") {
    const int64_t rows = int64_t{4} * world.ranks;
    table x(MPI_COMM_WORLD, {static_cast<size_t>(rows), 2});
    const mat whole = gf::reshape(gf::arange(2 * rows), rows, 2);
    gf::assign(x.local(), problem::part_of(whole, x));
    const ivec halo = gf::arange(3) + (x.first_row() + 4) % rows;
    const gf::mpi::exchange_plan plan(x, halo);
    for (mat out : {mat(gf::zeros<double>(3, 2)), mat()}) {
        gf::index_select<0>(x, plan, out);
        CHECK_SAME(out, ref::index_select(whole, 0, halo));
        CHECK_SAME(gf::index_add<0>(x, plan, out).local(),
                   std::as_const(x).local() * gf::lazy(mat{{2}, {2}, {2}, {1}}));
    }
    CHECK_SAME(gf::index_select<0>(x, gf::mpi::exchange_plan(x, ivec{-1, 0}, gf::fill(9))), mat{{9, 9}, {0, 1}});
}

TEST_CASE("a halo arrives in a tensor that was moved from on one rank") {
    const int64_t rows = int64_t{2} * world.ranks;
    table x(MPI_COMM_WORLD, {static_cast<size_t>(rows), 2});
    gf::assign(x.local(), gf::full(world.rank + 1.0, 2, 2));
    const gf::mpi::exchange_plan plan(x, ivec{(x.first_row() + 2) % rows});
    mat out = {{0, 0}};
    if (world.rank == 0) static_cast<void>(mat(std::move(out)));
    gf::index_select<0>(x, plan, out);  // NOLINT(bugprone-use-after-move)
    CHECK_SAME(out, gf::full((world.rank + 1) % world.ranks + 1.0, 1, 2));
}

TEST_CASE("plans share one communicator, and are refused on another order of ranks") {
    const table::shape_type shape{static_cast<size_t>(world.ranks), 1};
    MPI_Comm reversed = MPI_COMM_NULL;
    MPI_Comm_split(MPI_COMM_WORLD, 0, -world.rank, &reversed);
    table x(reversed, shape);
    duplicates = 0;
    std::vector<gf::mpi::exchange_plan<1>> plans;
    plans.reserve(20);
    for (int i = 0; i < 20; ++i) plans.emplace_back(x, ivec{0});
    CHECK(duplicates == 1);
    gf::index_add_<0>(x, plans[3], 1);
    CHECK_SAME(gf::index_select<0>(x, plans[7]), gf::full(world.ranks, 1, 1));

    table other(MPI_COMM_WORLD, shape);
    if (world.ranks > 1) {
        CHECK(contains(SHAPE_ERROR(gf::index_select<0>(other, plans[0])), "in another order"));
        CHECK(contains(SHAPE_ERROR(gf::index_add_<0>(other, plans[0], 1)), "in another order"));
    }
    MPI_Comm same_order = MPI_COMM_NULL;
    MPI_Comm_dup(reversed, &same_order);
    MPI_Comm_free(&reversed);
    CHECK_SAME(gf::index_select<0>(table(same_order, shape), plans[0]), mat{{0}});
    MPI_Comm_free(&same_order);
}

TEST_CASE("an error on one rank is thrown on all, and changes nothing") {
    const problem given;
    table x = given.shard();
    const bool last = world.rank == world.ranks - 1;
    const std::string where = " (on rank " + std::to_string(world.ranks - 1) + ")";
    CHECK(INDEX_ERROR(gf::mpi::exchange_plan(x, ivec{0, last ? 23 : 0})) ==
          "exchange_plan: index 23 at [1] is out of range for dimension 0 of size 23" + where);
    const gf::mpi::exchange_plan plan(x, ivec{22});
    CHECK(SHAPE_ERROR(gf::index_add_<0>(x, plan, mat(gf::full(1.0, 1, last ? 2 : 3)))).ends_with(where));
    CHECK(INDEX_ERROR(gf::index_add_<0>(x, plan, gf::index_select<0>(mat{{1, 1, 1}}, ivec{last ? 1 : 0})))
              .ends_with(where));
    CHECK(contains(SHAPE_ERROR(gf::index_select<0>(table(MPI_COMM_WORLD, {5, 3}), plan)), "split differently"));
    CHECK(
        contains(SHAPE_ERROR(table(MPI_COMM_WORLD, {99, 3}, std::vector<int64_t>(static_cast<size_t>(world.ranks), 1))),
                 "not to the 99 rows"));
    if (world.ranks > 1)
        CHECK(SHAPE_ERROR(table(MPI_COMM_WORLD, {4, last ? 1U : 2U})) ==
              "sharded: shape [4, 1] differs from rank 0's [4, 2]" + where);
    CHECK_SAME(std::as_const(x).local(), problem::part_of(given.whole, x));
}
