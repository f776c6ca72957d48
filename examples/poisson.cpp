// Poisson's equation on the unit square, with linear triangles and no assembled matrix.
// The exact solution is u = sin(pi x) sin(pi y), so halving the mesh should quarter the error.

#include <numbers>

#include "support/program.hpp"

using namespace example;
using std::numbers::pi;

namespace {

struct mesh {
    reals<1> x;
    reals<1> y;
    reals<1> interior;
    integers<2> corners;

    explicit mesh(int64_t cells) {
        const int64_t side = cells + 1;
        const integers<1> column = gf::arange(side * side) % side;
        const integers<1> row = gf::arange(side * side) / side;
        x = column / static_cast<double>(cells);
        y = row / static_cast<double>(cells);
        interior = gf::lazy(column) % cells != 0 && gf::lazy(row) % cells != 0;
        const integers<1> lower_left = gf::arange(cells * cells) + gf::arange(cells * cells) / cells;
        const integers<2> two_triangles = {{0, 1, side + 1}, {0, side + 1, side}};
        corners = gf::reshape(gf::reshape(lower_left, -1, 1, 1) + two_triangles, -1, 3);
    }
};

double dot(const reals<1>& a, const reals<1>& b) { return gf::item(gf::sum(gf::lazy(a) * b)); }

reals<1> solve(const mesh& grid, const reals<1>& load) {
    // For each corner, the edge opposite it. A triangle's stiffness is the dot products of those, over 4 areas.
    const auto opposite = [&](const reals<1>& coordinate) -> reals<2> {
        const reals<2> at = gf::index_select<0>(coordinate, grid.corners);
        return gf::index_select<1>(at, integers<1>{2, 0, 1}) - gf::index_select<1>(at, integers<1>{1, 2, 0});
    };
    const reals<2> dx = opposite(grid.x);
    const reals<2> dy = opposite(grid.y);
    const reals<1> area =
        (gf::select<1>(dx, 0) * gf::select<1>(dy, 1) - gf::select<1>(dx, 1) * gf::select<1>(dy, 0)) / 2;
    const reals<3> stiffness =
        (gf::unsqueeze<1>(dx) * gf::unsqueeze<2>(dx) + gf::unsqueeze<1>(dy) * gf::unsqueeze<2>(dy)) /
        (4 * gf::reshape(area, -1, 1, 1));

    const auto nothing = gf::zeros<double>(grid.x.size());
    reals<1> residual =
        gf::index_add<0>(nothing, grid.corners, gf::index_select<0>(load, grid.corners) * gf::unsqueeze<1>(area) / 3) *
        grid.interior;
    reals<1> u = nothing;
    reals<1> direction = residual;
    reals<1> product;
    for (double norm = dot(residual, residual), goal = norm * 1e-20; norm > goal;) {
        // Gather, element product and scatter-add, in one pass.
        gf::assign(
            product,
            gf::index_add<0>(nothing, grid.corners,
                             gf::sum<2>(stiffness * gf::unsqueeze<1>(gf::index_select<0>(direction, grid.corners)))));
        const double length = norm / dot(direction, product);
        u += length * gf::lazy(direction);
        residual -= length * gf::lazy(product) * grid.interior;
        const double previous = std::exchange(norm, dot(residual, residual));
        gf::assign(direction, residual + norm / previous * gf::lazy(direction));
    }
    return u;
}

void draw(const mesh& grid, const reals<1>& u, const std::string& path) {
    const reals<1> level = gf::mean<1>(gf::index_select<0>(u, grid.corners));
    std::ofstream picture(path);
    picture
        << R"(<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 1 1" width="512" height="512" shape-rendering="crispEdges">)"
        << '\n';
    for (std::size_t t = 0; t < level.size(); ++t) {
        picture << "<polygon fill=\"rgb(" << std::lround(255 * level(t)) << ",70," << std::lround(200 - 180 * level(t))
                << ")\" points=\"";
        for (const int c : {0, 1, 2})
            picture << grid.x(grid.corners(t, c)) << ',' << 1 - grid.y(grid.corners(t, c)) << ' ';
        picture << "\"/>\n";
    }
    if (!(picture << "</svg>\n").flush()) throw std::runtime_error("cannot write " + path);
    std::cout << "picture " << path << '\n';
}

void converge(const std::vector<std::string>& arguments) {
    double previous = 0;
    for (int64_t cells = 8; cells <= 64; cells *= 2) {
        const mesh grid(cells);
        const reals<1> exact = xt::sin(pi * grid.x) * xt::sin(pi * grid.y);
        const reals<1> u = solve(grid, 2 * pi * pi * exact);
        const double error = gf::item(gf::amax(gf::abs(u - exact)));
        std::cout << "cells " << cells << " error " << error;
        if (previous > 0) std::cout << " order " << std::log2(previous / error);
        std::cout << '\n';
        previous = error;
        if (cells == 64) draw(grid, u, arguments.empty() ? "poisson.svg" : arguments[0]);
    }
}

}  // namespace

int main(int count, char** arguments) { return run("poisson", count, arguments, converge); }
