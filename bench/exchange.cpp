// usage: mpirun -np N exchange SCALE [--time]
// A halo exchange on a mesh and the edges of a random graph, beside PETSc's PetscSF. Prints JSON lines.

#define PETSC_HAVE_BROKEN_RECURSIVE_MACRO  // or PETSc turns the MPI functions into macros
#include <petscsf.h>

#include <gatherfuse/interop/vector.hpp>
#include <gatherfuse/mpi.hpp>
#include <iostream>
#include <random>
#include <set>

#include "memory.hpp"

namespace {

using std::int64_t;
using vector = gf::mpi::sharded<double, 1>;

double bytes_sent = 0;
bool timed = false;

double over_ranks(double value, MPI_Op operation) {
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, operation, MPI_COMM_WORLD);
    return value;
}

/// The best time of each, on the slowest rank, taking turns.
std::vector<double> best_ms(int repeats, const std::vector<std::function<void()>>& contenders) {
    std::vector<double> best(contenders.size(), timed ? 1e300 : 0);
    for (std::size_t turn = 0; timed && turn < 15 * contenders.size(); ++turn) {
        MPI_Barrier(MPI_COMM_WORLD);
        const double start = MPI_Wtime();
        for (int i = 0; i < repeats; ++i) contenders[turn % best.size()]();
        best[turn % best.size()] =
            std::min(best[turn % best.size()], over_ranks(MPI_Wtime() - start, MPI_MAX) * 1e3 / repeats);
    }
    return best;
}

/// A star forest with one leaf for each entry of `rows`.
PetscSF forest_of(const vector& x, const std::vector<int64_t>& rows) {
    std::vector<PetscSFNode> owners;
    for (const int64_t row : rows) {
        const auto start = std::ranges::upper_bound(x.row_starts(), row) - 1;
        owners.push_back({static_cast<PetscInt>(start - x.row_starts().begin()), static_cast<PetscInt>(row - *start)});
    }
    PetscSF forest = nullptr;
    PetscSFCreate(MPI_COMM_WORLD, &forest);
    PetscSFSetGraph(forest, static_cast<PetscInt>(x.local_rows()), static_cast<PetscInt>(rows.size()), nullptr,
                    PETSC_COPY_VALUES, owners.data(), PETSC_COPY_VALUES);
    PetscSFSetUp(forest);
    return forest;
}

void compare(const char* name, vector& x, const std::vector<int64_t>& index, int repeats) {
    gf::assign(x.local(), gf::arange(x.local_rows()) + x.first_row());
    std::vector<double> ours(index.size());
    std::vector<double> theirs(index.size());
    std::optional<gf::mpi::exchange_plan<1>> plan;
    const auto gather = [&] { gf::index_select<0>(x, *plan, gf::view(ours)); };
    const double peak = bench::peak_bytes_of([&] {
        plan.emplace(x, gf::view(index));
        bytes_sent = 0;
        gather();
    });
    const double sent = over_ranks(bytes_sent, MPI_SUM);

    // PETSc gets the better of a leaf for each entry, and a leaf for each distinct row with a loop after it.
    const std::set<int64_t> distinct_set(index.begin(), index.end());
    const std::vector<int64_t> distinct(distinct_set.begin(), distinct_set.end());
    std::vector<PetscInt> places;
    places.reserve(index.size());
    for (const int64_t row : index)
        places.push_back(static_cast<PetscInt>(std::ranges::lower_bound(distinct, row) - distinct.begin()));
    std::vector<double> ghosts(distinct.size());
    PetscSF direct = forest_of(x, index);
    PetscSF compact = forest_of(x, distinct);
    vector y = x;
    vector z = x;
    const auto broadcast = [&](PetscSF forest, double* leaves) {
        PetscSFBcastBegin(forest, MPI_DOUBLE, x.local().data(), leaves, MPI_REPLACE);
        PetscSFBcastEnd(forest, MPI_DOUBLE, x.local().data(), leaves, MPI_REPLACE);
    };
    const auto add = [&](PetscSF forest, const double* leaves) {
        PetscSFReduceBegin(forest, MPI_DOUBLE, leaves, z.local().data(), MPI_SUM);
        PetscSFReduceEnd(forest, MPI_DOUBLE, leaves, z.local().data(), MPI_SUM);
    };
    const std::vector<std::function<void()>> contenders = {gather,
                                                           [&] { broadcast(direct, theirs.data()); },
                                                           [&] {
                                                               broadcast(compact, ghosts.data());
                                                               for (std::size_t i = 0; i < index.size(); ++i)
                                                                   theirs[i] = ghosts.data()[places[i]];
                                                           },
                                                           [&] { gf::index_add_<0>(y, *plan, gf::view(ours)); },
                                                           [&] { add(direct, theirs.data()); },
                                                           [&] {
                                                               std::ranges::fill(ghosts, 0);
                                                               for (std::size_t i = 0; i < index.size(); ++i)
                                                                   ghosts.data()[places[i]] += theirs[i];
                                                               add(compact, ghosts.data());
                                                           }};
    for (const int turn : {0, 1, 2, 3, 3, 4, 5}) contenders[static_cast<std::size_t>(turn)]();
    if (ours != theirs || std::as_const(y).local() != std::as_const(z).local())
        throw std::runtime_error("the result differs from PETSc's");
    const std::vector<double> ms = best_ms(repeats, contenders);
    PetscSFDestroy(&direct);
    PetscSFDestroy(&compact);

    const auto remote = static_cast<double>(std::ranges::count_if(
        distinct, [&](int64_t row) { return row < x.first_row() || row >= x.first_row() + x.local_rows(); }));
    const double least_sent = over_ranks(8 * remote, MPI_SUM);
    const double held = 8 * static_cast<double>(x.local_rows());
    const double memory = over_ranks(held + peak, MPI_MAX);
    const double least_memory = over_ranks(held + 8 * (remote + static_cast<double>(index.size())), MPI_MAX);
    const auto ranks = static_cast<double>(x.row_starts().size() - 1);
    if (x.first_row() == 0)
        std::cout << R"({"case": ")" << name << R"(", "ranks": )" << ranks << R"(, "sent": )" << sent / ranks
                  << R"(, "least_sent": )" << least_sent / ranks << R"(, "memory": )" << memory
                  << R"(, "least_memory": )" << least_memory << R"(, "gather_ms": )" << ms[0]
                  << R"(, "petsc_gather_ms": )" << std::min(ms[1], ms[2]) << R"(, "add_ms": )" << ms[3]
                  << R"(, "petsc_add_ms": )" << std::min(ms[4], ms[5]) << "}\n";
}

}  // namespace

// MPI's profiling interface, so that the bytes are counted and not worked out.
extern "C" int MPI_Isend(const void* buf, int count, MPI_Datatype datatype, int dest, int tag, MPI_Comm comm,
                         MPI_Request* request) {
    bytes_sent += count;
    return PMPI_Isend(buf, count, datatype, dest, tag, comm, request);
}

int main(int count, char** arguments) try {
    PetscInitializeNoArguments();
    const double scale = count > 1 ? std::stod(arguments[1]) : 1;
    timed = count > 2;
    gf::set_num_threads(1);

    // A cube of points, cut into slabs. Each rank needs the layer on either side of its own.
    const auto side = std::max<int64_t>(32, std::lround(160 * std::cbrt(scale)));
    vector mesh(MPI_COMM_WORLD, {static_cast<std::size_t>(side * side * side)});
    std::vector<int64_t> halo;
    for (const int64_t start : {mesh.first_row() - side * side, mesh.first_row() + mesh.local_rows()})
        for (int64_t row = std::max<int64_t>(start, 0); row < std::min(start + side * side, side * side * side); ++row)
            halo.push_back(row);
    compare("mesh", mesh, halo, 50);

    vector graph(MPI_COMM_WORLD, {static_cast<std::size_t>(1e6 * scale) + 64});
    std::mt19937_64 random(static_cast<std::uint64_t>(graph.first_row()));
    std::vector<int64_t> neighbours(static_cast<std::size_t>(8 * graph.local_rows()));
    for (int64_t& row : neighbours) row = static_cast<int64_t>(random() % graph.shape()[0]);
    compare("graph", graph, neighbours, 1);
    return PetscFinalize();
} catch (const std::exception& error) {
    std::cerr << "exchange: " << error.what() << '\n';
    return 1;
}
