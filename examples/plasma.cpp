// Particle-in-cell in one dimension: two cold electron beams pass through each other on a periodic line.
// Units make the plasma frequency and the beams' speed 1. The line holds the fastest-growing wave, k = sqrt(3/8),
// whose growth rate is 1 / sqrt(8).

#include <numbers>

#include "support/program.hpp"

using namespace example;

namespace {

void simulate(const std::vector<std::string>& /*arguments*/) {
    constexpr int64_t cells = 128;
    constexpr int64_t particles = 64 * cells;
    constexpr double dt = 0.05;
    const double wavenumber = std::sqrt(3.0 / 8);
    const double length = 2 * std::numbers::pi / wavenumber;
    const double dx = length / cells;
    const double charge = -length / particles;

    reals<1> position = (gf::arange(particles) + 0.5) * (length / particles);
    position += 1e-7 * gf::sin(wavenumber * gf::lazy(position));
    reals<1> velocity = 1 - 2 * (gf::arange(particles) % 2);

    double charge_error = 0;
    std::vector<std::pair<double, double>> growing;  // time and log of the field, while it is small but past its start
    for (int step = 0; step < 900; ++step) {
        const integers<1> cell = gf::cast<int64_t>(gf::floor(gf::lazy(position) / dx));
        const reals<1> beyond = gf::lazy(position) / dx - cell;

        // Deposit each particle on its two nearest grid points, over the ions' fixed background.
        reals<1> density = gf::full(1.0, cells);
        gf::index_add_<0>(density, cell, charge / dx * (1 - gf::lazy(beyond)), gf::periodic);
        gf::index_add_<0>(density, gf::lazy(cell) + 1, charge / dx * gf::lazy(beyond), gf::periodic);
        charge_error = std::max(charge_error, std::abs(gf::item(gf::mean(density))));

        reals<1> field = (gf::cumsum<0>(density) - gf::lazy(density) / 2) * dx;
        field -= gf::mean(field);

        // Interpolate with the same weights, and push.
        velocity -= dt * (gf::gather<0>(field, cell, gf::periodic) * (1 - gf::lazy(beyond)) +
                          gf::gather<0>(field, gf::lazy(cell) + 1, gf::periodic) * beyond);
        position += dt * gf::lazy(velocity);

        const double strength = std::sqrt(gf::item(gf::mean(gf::pow(field, 2))));
        if (strength > 1e-5 && strength < 1e-3) growing.emplace_back(step * dt, std::log(strength));
    }
    if (growing.size() < 2) throw std::runtime_error("the field did not grow");
    std::cout << "largest charge error " << charge_error << '\n'
              << "growth rate "
              << (growing.back().second - growing.front().second) / (growing.back().first - growing.front().first)
              << " theory " << 1 / std::sqrt(8.0) << '\n';
}

}  // namespace

int main(int count, char** arguments) { return run("plasma", count, arguments, simulate); }
