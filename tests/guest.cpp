// gatherfuse beside other code: the macros that it leaves, and unqualified names with both namespaces open.

#include "support/reference.hpp"

#if defined(GATHERFUSE_INLINE) || defined(GATHERFUSE_PUT) || defined(GATHERFUSE_OPERATOR) || GATHERFUSE_VERSION < 100
#error "only the version macros may be left defined"
#endif

using namespace xt;
using namespace gf;

TEST_CASE("unqualified calls on an expression are gatherfuse's") {
    const mat a = {{1, 4}, {9, 16}};
    auto e = lazy(a);
    const auto ours = []<class... E>(const E&...) { return (gf::detail::own_expression<E> && ...); };
    CHECK(ours(exp(e), log(e), sqrt(e), abs(e), sin(e), cos(e), tanh(e), floor(e), pow(e, 2), minimum(e, a),
               maximum(1, e), clip(e, 0, 1), where(e > 1, e, a), remainder(e, 2), cast<int>(e), sum(e), sum(e * 2),
               sum(std::as_const(e)), sum(e, 1), sum<1>(e), mean(e), prod(e), amax(e), amin(e), argmax(e), argmin(e, 0),
               any(e), all(e), squeeze<0>(unsqueeze<0>(e)), transpose<0, 1>(e), gather<0>(e, imat{{0}})));
    CHECK_SAME(eval(sqrt(e)), mat{{1, 2}, {3, 4}});
    CHECK_SAME(cumsum<0>(e), mat{{1, 4}, {10, 20}});
    CHECK_SAME(nonzero(e > 9), imat{{1, 1}});
    CHECK(a == a);
}
