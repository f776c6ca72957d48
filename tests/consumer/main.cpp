#include <gatherfuse/gatherfuse.hpp>

int main() try {
    const xt::xtensor<float, 1> x = {1, 2, 3};
    const xt::xtensor<int, 1> from = {2, 2, 0};
    const xt::xtensor<int, 1> to = {0, 0, 1};
    xt::xtensor<float, 1> y = {0, 0};
    gf::scatter_add_<0>(y, to, gf::gather<0>(x, from) * 10);
#ifndef _OPENMP
#error "the package should have turned OpenMP on"
#endif
    return y(0) == 60 && y(1) == 10 && GATHERFUSE_VERSION >= 100 ? 0 : 1;
} catch (const std::exception&) {
    return 1;
}
