// Built after the macros of Qt and Windows and, on x86-64, with xsimd seeing no architecture at all.

// NOLINTBEGIN(bugprone-macro-parentheses)
#define slots
#define signals public
#define emit
#define foreach for
#define forever for (;;)
#define far
#define near
#define small char
#define interface struct
// NOLINTEND(bugprone-macro-parentheses)

#include <gatherfuse/gatherfuse.hpp>
#include <gatherfuse/interop/mdspan.hpp>
#include <gatherfuse/interop/vector.hpp>

int main() {
    const xt::xtensor<float, 2> x = {{1, 2}, {3, 4}, {5, 6}};
    const xt::xtensor<int, 1> group = {1, 0, 1};
    const auto pooled = gf::segment_reduce<0>(gf::softmax<1>(x), gf::index_plan(group, 2), 2, gf::reduce::sum);
    const bool right = std::abs(gf::item(gf::sum(pooled)) - 3) < 1e-6F && gf::topk<0>(x, 2).values(1, 1) == 4;
    try {
        static_cast<void>(gf::eval(gf::zeros<float>(std::int64_t{1} << 61)));
    } catch (const std::bad_alloc&) {
        return right ? 0 : 1;
    }
    return 2;
}
