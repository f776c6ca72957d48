// An update in place under a mask of whole rows leaves the other rows out.

#include "support/reference.hpp"

namespace kept_rows {

ref::array chosen(const ref::array& mask, const ref::array& a, const ref::array& b) {
    ref::array result(ref::map(a, b, std::plus<>{}).shape);
    ref::for_each_position(result.shape, [&](const ref::position& at) { result[at] = mask[at] != 0 ? a[at] : b[at]; });
    return result;
}

}  // namespace kept_rows

TEMPLATE_TEST_CASE("rows are updated in place where a mask says so, whatever their length and layout", "", float,
                   std::uint8_t) {
    ref::generator random(270);
    for (int round = 0; round < 28; ++round) {
        const int64_t length = std::array{4, 7, 17, 32, 130, 333, 5000}[static_cast<size_t>(round % 7)];
        const ref::position shape{random.between(1, 3), random.between(1, 20000 / length + 8), length};
        const ref::array scores =
            random.values({shape[0], shape[1], 1}, 0, std::array{0, 1, 9, 400}[static_cast<size_t>(round % 4)]);
        INFO(shape[0] << " by " << shape[1] << " by " << length << ", round " << round);
        const ref::array flags = ref::map(scores, [](double score) { return score == 0 ? 1 : 0; });
        const ref::array old = random.values(shape, 0, 50);
        const ref::array fresh = random.values(shape, 100, 150);
        const auto mask = flags.as<bool, 3>();
        const auto score = scores.as<int, 3>();
        const auto x = fresh.as<TestType, 3>();
        const auto check = [&](auto&& y, const auto& update, const ref::array& replacement) {
            gf::assign(y, old.as<TestType, 3>());
            update(y);
            CHECK_SAME(y, kept_rows::chosen(flags, replacement, old));
        };
        const auto check_all = [&](auto y) {
            check(y, [&](auto& self) { gf::masked_fill_(self, mask, TestType{7}); }, ref::array({1, 1, 1}, 7));
            check(y, [&](auto& self) { gf::assign(self, gf::where(gf::lazy(score) != 0, self, x)); }, fresh);
            check(y, [&](auto& self) { gf::assign(self, gf::where(mask, gf::maximum(x, self), self)); }, fresh);
        };
        ref::laid_out<TestType, 3> scrambled(old, random);
        check_all(scrambled.view());
        std::vector<TestType> wide(static_cast<size_t>(shape[0] * shape[1] * (length + 3)));
        check_all(gf::view(wide.data(), scrambled.shape, std::array{shape[1] * (length + 3), length + 3, int64_t{1}}));
        CHECK(wide.back() == 0);

        auto other = old.as<TestType, 3>();
        gf::assign(other, gf::where(mask, x, gf::slice<2>(x, 0, 1)));
        CHECK_SAME(other, kept_rows::chosen(flags, fresh, gf::slice<2>(x, 0, 1)));
    }
}

TEST_CASE("a row that a mask keeps is still written if it comes from elsewhere in the destination") {
    tensor<float, 2> y = gf::reshape(gf::cast<float>(gf::arange(64 * 64)), 64, 64);
    const tensor<bool, 2> mask = gf::unsqueeze<1>(gf::arange(64) == 5);
    const auto expected = gf::eval(gf::where(mask, 0.F, gf::transpose<0, 1>(y)));
    gf::assign(y, gf::where(mask, 0.F, gf::transpose<0, 1>(y)));
    CHECK_SAME(y, expected);
    const auto repeated = gf::eval(gf::where(mask, 1.F, gf::expand(gf::slice<0>(y, 0, 1), 64, 64)));
    gf::assign(y, gf::where(mask, 1.F, gf::expand(gf::slice<0>(y, 0, 1), 64, 64)));
    CHECK_SAME(y, repeated);
}

TEST_CASE("a mask that is a column of the destination is read before it is filled") {
    tensor<bool, 2> y = gf::expand(gf::unsqueeze<1>(gf::arange(300) % 7 == 0), 300, 200);
    gf::masked_fill_(y, gf::slice<1>(y, 0, 1), false);
    CHECK(!gf::item(gf::any(y)));
}
