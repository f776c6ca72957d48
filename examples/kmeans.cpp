// Lloyd's algorithm. The distances from every point to every centre are never stored.

#include "support/print.hpp"

using namespace example;

int main(int count, char** arguments) {
    return run("kmeans", count, arguments, [](const std::vector<std::string>& /*words*/) {
        const reals<2> blobs = {{0, 0}, {3, 0}, {0, 3}};
        const reals<2> points = gf::index_select<0>(blobs, gf::arange(600) / 200) + wobbly(600, 2, 1);
        reals<2> centres = gf::slice<0>(points, 0, 3);
        integers<1> nearest;
        for (integers<1> previous = {-1}; previous != nearest;) {
            previous = nearest;
            nearest = gf::argmin<1>(gf::sum<2>(gf::pow(gf::unsqueeze<1>(points) - gf::unsqueeze<0>(centres), 2)));
            // A centre that no point is nearest to stays where it is.
            gf::index_reduce_<0>(centres, nearest, points, gf::reduce::mean, gf::exclude_self);
        }
        print_rows("centre", centres);
    });
}
