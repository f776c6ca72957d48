// Each of 16 levels uses the one below it twice.

#include <gatherfuse/gatherfuse.hpp>

template <int Levels>
auto smoothed(const auto& e, const xt::xtensor<std::int64_t, 1>& neighbour) {
    if constexpr (Levels == 0)
        return e;
    else
        return smoothed<Levels - 1>(e + gf::gather<0>(e, neighbour), neighbour);
}

xt::xtensor<float, 1> reuse(const xt::xtensor<float, 1>& x, const xt::xtensor<std::int64_t, 1>& neighbour) {
    return smoothed<16>(gf::lazy(x), neighbour);
}
