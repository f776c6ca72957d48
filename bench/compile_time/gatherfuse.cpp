#include <gatherfuse/gatherfuse.hpp>

using matrix = xt::xtensor<float, 2>;
using indices = xt::xtensor<std::int64_t, 1>;

void gnn(matrix& y, const matrix& x, const indices& src, const indices& dst, const xt::xtensor<float, 1>& w) {
    gf::index_add_<0>(y, dst, gf::index_select<0>(x, src) * gf::unsqueeze<1>(w));
}

float nll(const matrix& p, const xt::xtensor<std::int64_t, 2>& labels) {
    return gf::item(-gf::mean(gf::gather<1>(gf::log(p), labels)));
}
