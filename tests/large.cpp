// Offsets past 2^31. Needs 5 GB of memory, so it is outside the quick set.

#include "support/catch.hpp"

TEST_CASE("more than 2^31 elements") {
    constexpr int64_t size = (int64_t{1} << 31) + 1024;
    tensor<std::uint8_t, 1> x = gf::full(std::uint8_t{1}, size);
    const tensor<std::uint32_t, 1> last = {static_cast<std::uint32_t>(size - 1)};
    gf::scatter_add_<0>(x, last, 6);
    CHECK(x(size - 1) == 7);
    CHECK(gf::item(gf::sum(x)) == size + 6);
    const tensor<std::uint8_t, 1> reversed = gf::gather<0>(x, size - 1 - gf::arange(size));
    CHECK((reversed(0) == 7 && reversed(size - 1) == 1));
    CHECK(gf::eval(gf::index_select<0>(gf::reshape(x, -1, 1024), tensor<int, 1>{1 << 21}))(0, 1023) == 7);
    CHECK(gf::item(gf::argmax(x)) == size - 1);
}
