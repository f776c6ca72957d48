// Calling the library must not make the compiler treat the caller's own code as cold. `tests/user_loops` compiles this
// file, and asks that the loop on each AROUND line is vectorised.

#include <gatherfuse/gatherfuse.hpp>

using values = xt::xtensor<float, 1>;
using indices = xt::xtensor<int, 1>;

#define AROUND(name, ...)                                                                                        \
    void name([[maybe_unused]] values& y, [[maybe_unused]] values& z, [[maybe_unused]] const values& x,          \
              [[maybe_unused]] const indices& i, float* __restrict out, const float* __restrict in, int count) { \
        __VA_ARGS__;                                                                                             \
        for (int k = 0; k < count; ++k) out[k] += 3 * in[k];                                                     \
    }

AROUND(store, gf::assign(y, gf::gather<0>(x, i)))
AROUND(update, gf::index_add_<0>(y, i, x))
AROUND(segments, gf::assign(y, gf::segment_reduce<0>(x, i, 5, gf::reduce::sum)))
AROUND(evaluation, y = gf::eval(gf::cumsum<0>(x)))
AROUND(number, y(0) = gf::item(gf::sum(gf::lazy(x))))
AROUND(element, y(0) = gf::segment_reduce<0>(x, i, 5, gf::reduce::sum)(1))
AROUND(several, gf::assign(std::tie(y, z), gf::gather<0>(x, i), gf::lazy(x)))
AROUND(handle, y(0) = static_cast<float>((gf::cache(gf::gather<0>(x, i)) + x).size()))
AROUND(gradient, y = gf::grad([](auto v) { return gf::sum(v); }, x))
AROUND(plan, y(0) = static_cast<float>(gf::index_plan(i, 5).counts()(0)))
AROUND(offsets, y(0) = static_cast<float>(gf::index_plan<1>::from_offsets(i).order()(0)))
AROUND(sorting, y = gf::topk<0>(x, 2).values)
AROUND(distinct, y(0) = static_cast<float>(gf::unique(i).values.size()))
AROUND(mask, y = gf::masked_select(x, gf::lazy(x) > 0))
AROUND(text, y(0) = static_cast<float>(gf::explain(gf::gather<0>(x, i)).size()))
AROUND(lazy_element, y(0) = gf::gather<0>(x, i)(1))
AROUND(recipe, y(0) = static_cast<float>(gf::softmax<0>(x).size()))
AROUND(ranking, y(0) = static_cast<float>(gf::argsort<0>(x)(0)))
