#if __has_include(<xtensor/containers/xtensor.hpp>)
#include <xtensor/containers/xtensor.hpp>
#else
#include <xtensor/xtensor.hpp>
#endif

using vector = xt::xtensor<float, 1>;

void baseline(vector& y, const vector& a, const vector& b, const xt::xtensor<float, 2>& c) {
    y = xt::exp(a) * b + xt::sum(c, {0});
}
