// Lennard-Jones molecules, kept in the program's own structs. Those that leave the box are removed by a mask.

#include <gatherfuse/interop/members.hpp>
#include <gatherfuse/interop/vector.hpp>

#include "support/print.hpp"

using namespace example;

namespace {

struct molecule {
    std::array<double, 3> position;
    std::array<double, 3> velocity;
    double mass;
};

/// Moves the molecules on by velocity Verlet, and prints their number, energy and momentum before and after.
void simulate(std::vector<molecule>& all, int steps, double dt) {
    auto x = gf::view(all, &molecule::position);
    auto v = gf::view(all, &molecule::velocity);
    const auto mass = gf::unsqueeze<1>(gf::view(all, &molecule::mass));
    const integers<2> pairs = gf::nonzero(gf::unsqueeze<1>(gf::arange(all.size())) < gf::arange(all.size()));
    const auto i = gf::select<1>(pairs, 0);
    const auto j = gf::select<1>(pairs, 1);

    // These are lazy, and see the positions of the moment.
    const auto apart = gf::index_select<0>(x, i) - gf::index_select<0>(x, j);
    const auto inverse_square = 1 / gf::sum<1>(apart * apart);
    const auto sixth = gf::pow(inverse_square, 3);
    const auto push = gf::unsqueeze<1>(24 * sixth * (2 * sixth - 1) * inverse_square) * apart;
    const auto force = gf::index_add<0>(gf::index_add<0>(gf::zeros<double>(all.size(), 3), i, push), j, -push);

    const auto report = [&] {
        const reals<1> momentum = gf::sum<0>(mass * v);
        std::cout << "molecules " << all.size() << std::setprecision(12) << " energy "
                  << gf::item(gf::sum(mass * v * v) / 2 + 4 * gf::sum(sixth * (sixth - 1))) << " momentum "
                  << momentum(0) << ' ' << momentum(1) << ' ' << momentum(2) << '\n';
    };
    report();
    for (int step = 0; step <= steps; ++step) {
        v += (step == 0 || step == steps ? dt / 2 : dt) * force / mass;
        if (step < steps) x += dt * v;
    }
    report();
}

}  // namespace

int main(int count, char** arguments) {
    return run("molecules", count, arguments, [](const std::vector<std::string>& /*words*/) {
        std::vector<molecule> all(27);
        const integers<1> digit = {1, 3, 9};
        gf::view(all, &molecule::position) = 1.2 * (gf::unsqueeze<1>(gf::arange(27)) / digit % 3 - 1);
        gf::view(all, &molecule::velocity) = 2 * wobbly(27, 3, 1);
        gf::view(all, &molecule::mass) = 1 + gf::arange(27) % 2;
        for (int round = 0; round < 3; ++round) {
            simulate(all, 300, 0.002);
            const auto alive =
                gf::compress<0>(gf::view(all), gf::amax<1>(gf::abs(gf::view(all, &molecule::position))) < 2.5);
            all.assign(alive.begin(), alive.end());
        }
    });
}
