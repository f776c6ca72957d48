// An index that counts along each row from a start of that row's own is moved in stretches. It must pick, and refuse,
// as its stored values do.

#include "support/reference.hpp"

namespace {

bool picks_by_rows(const auto& tree) { return contains(gf::explain(tree), "picking a row at a time"); }

void check_stretches(const auto& x, const auto& index, const auto& policy) {
    const auto picked = gf::gather<1>(x, index, policy);
    CHECK(picks_by_rows(picked));
    CHECK_SAME(picked, gf::gather<1>(x, gf::eval(index), policy));
}

}  // namespace

TEST_CASE("rows that are each shifted by their own amount follow every bounds policy") {
    ref::generator random(180);
    for (const auto [size, length] : {std::array<int64_t, 2>{32, 150}, {100, 33}, {131, 131}, {3000, 9000}}) {
        INFO(size << " picked by " << length);
        const int64_t rows = 3 + 9000 / length;
        const auto x = random.values({rows, size}, 1, 1000).as<float, 2>();
        const auto shifts = random.values({rows, 1}, -2 * size, 2 * size).as<int, 2>();
        const auto along = gf::arange(length);
        check_stretches(x, shifts + along, gf::periodic);
        check_stretches(x, shifts + along, gf::clamp);
        check_stretches(x, shifts + along, gf::skip);
        check_stretches(x, shifts + along, gf::fill(-2.5F));
        check_stretches(x, shifts - along, gf::periodic);
        check_stretches(x, shifts - along, gf::fill(7.F));
        check_stretches(x, (shifts + along) % size, gf::wrap);
        check_stretches(x, (shifts - along) % size, gf::wrap);
        check_stretches(x, gf::remainder(shifts - along, size), gf::checked);
        check_stretches(x, gf::clip(along + shifts, 2, size - 3) + 1, gf::checked);
        check_stretches(x, gf::minimum(along, shifts), gf::skip);
        check_stretches(x, size - 1 - gf::abs(size - 1 - gf::abs(along + shifts)), gf::clamp);
    }
}

TEMPLATE_TEST_CASE("stretches move elements of any size", "", std::uint8_t, std::int16_t, double,
                   std::complex<double>) {
    ref::generator random(181);
    const tensor<TestType, 2> x = gf::cast<TestType>(random.values({70, 300}, 1, 100).as<int, 2>());
    const auto shifts = random.values({70, 1}, -300, 600).as<int64_t, 2>();
    const auto index = shifts - gf::abs(gf::arange(400) - 200);
    CHECK((gf::eval(gf::gather<1>(x, index, gf::clamp)) == gf::eval(gf::gather<1>(x, gf::eval(index), gf::clamp))));
    CHECK((gf::eval(gf::gather<1>(x, index, gf::skip)) == gf::eval(gf::gather<1>(x, gf::eval(index), gf::skip))));
}

TEST_CASE("a stretch ends where its index overflows") {
    ref::generator random(182);
    const auto x = random.values({100, 97}, 1, 1000).as<float, 2>();
    auto shifts = random.values({100, 1}, 0, 120).as<int64_t, 2>();
    for (int64_t row = 0; row < 100; ++row) shifts(row, 0) = row % 2 ? INT64_MAX - row : INT64_MIN + row;
    const auto along = gf::arange(120);
    check_stretches(x, shifts + along, gf::periodic);
    check_stretches(x, shifts - along, gf::clamp);
    check_stretches(x, (shifts + along) % 97, gf::wrap);
    check_stretches(x, gf::abs(shifts - along), gf::periodic);
}

TEST_CASE("a bad index in a stretch is named") {
    const tensor<float, 2> x = gf::zeros<float>(200, 64);
    tensor<int, 2> shifts = gf::zeros<int>(200, 1);
    const auto along = gf::arange(64);
    CHECK(picks_by_rows(gf::gather<1>(x, (shifts + along) % 64)));
    shifts(150, 0) = -3;
    CHECK(contains(INDEX_ERROR(gf::eval(gf::gather<1>(x, (shifts + along) % 64))), "index -3 at [150, 0]"));
    shifts(150, 0) = 2;
    CHECK(contains(INDEX_ERROR(gf::eval(gf::gather<1>(x, shifts + along, gf::wrap))), "index 64 at [150, 62]"));
    CHECK(contains(INDEX_ERROR(gf::eval(gf::gather<1>(x, -shifts - along, gf::wrap))), "index -65 at [150, 63]"));
    CHECK(contains(INDEX_ERROR(gf::item(gf::sum(gf::gather<1>(x, (shifts + along) % 65)))), "index 64 at [150, 62]"));
}

TEST_CASE("stretches are computed on, reduced, and written over their own table") {
    ref::generator random(183);
    auto x = random.values({90, 200}).as<double, 2>();
    const auto y = random.values({90, 200}).as<double, 2>();
    const auto index = random.values({90, 1}, -250, 250).as<int, 2>() + gf::arange(200);
    const auto stored = gf::eval(index);
    const auto moved = gf::gather<1>(gf::lazy(x) * y + 1, index, gf::fill(3.));
    const auto expected = gf::eval(gf::gather<1>(gf::lazy(x) * y + 1, stored, gf::fill(3.)));
    CHECK_SAME(moved * x, gf::lazy(expected) * x);
    CHECK_SAME(gf::sum<0>(moved), gf::sum<0>(expected));
    CHECK_SAME(gf::sum<1>(moved), gf::sum<1>(expected));
    CHECK_SAME(gf::argmax<1>(moved), gf::argmax<1>(expected));
    CHECK(gf::item(gf::sum(moved)) == gf::item(gf::sum(expected)));
    const auto rolled = gf::eval(gf::gather<1>(x, stored, gf::periodic));
    gf::assign(x, gf::gather<1>(x, index, gf::periodic));
    CHECK_SAME(x, rolled);
}

TEST_CASE("images are shifted along both of their dimensions by stretches") {
    ref::generator random(184);
    const auto images = random.values({12, 30, 40}, 1, 1000).as<float, 3>();
    const auto down = random.values({12, 1, 1}, -9, 9).as<int, 3>() + gf::unsqueeze<1>(gf::arange(30));
    const auto across = random.values({12, 1, 1}, -9, 9).as<int, 3>() + gf::arange(40);
    const auto rows = gf::expand(down, 12, 30, 40);
    const auto columns = gf::expand(across, 12, 30, 40);
    for (const float other : {0.F, -1.F, -2.F}) {
        const auto rows_first = [&](const auto& r, const auto& c) {
            return gf::gather<2>(gf::gather<1>(images, r, gf::fill(other)), c, gf::fill(-1.F));
        };
        const auto columns_first = [&](const auto& r, const auto& c) {
            return gf::gather<1>(gf::gather<2>(images, c, gf::fill(other)), r, gf::fill(-1.F));
        };
        CHECK(picks_by_rows(rows_first(rows, columns)));
        CHECK_SAME(rows_first(rows, columns), rows_first(gf::eval(rows), gf::eval(columns)));
        CHECK_SAME(columns_first(rows, columns), columns_first(gf::eval(rows), gf::eval(columns)));
    }
    const auto which = gf::reshape(gf::arange(12), 12, 1, 1);
    const auto stored = gf::at(which, gf::eval(down), gf::eval(across));
    CHECK_SAME(gf::gather_nd(images, gf::at(which, down, across), gf::periodic),
               gf::gather_nd(images, stored, gf::periodic));
    CHECK_SAME(gf::gather_nd(images, gf::at(which, down, across), gf::skip), gf::gather_nd(images, stored, gf::skip));
    CHECK_SAME(gf::gather_nd(images, gf::at(which, down, gf::arange(40)), gf::skip),
               gf::gather_nd(images, gf::at(which, gf::eval(down), gf::eval(gf::arange(40))), gf::skip));
}

TEST_CASE("a table of relative positions is read by stretches") {
    ref::generator random(185);
    const auto table = random.values({3, 41}, 1, 1000).as<float, 2>();
    const auto apart = gf::arange(100) - gf::unsqueeze<1>(gf::arange(90));
    const auto index = gf::clip(apart, -20, 20) + 20;
    CHECK(picks_by_rows(gf::index_select<1>(table, index)));
    CHECK_SAME(gf::index_select<1>(table, index), ref::index_select(table, 1, gf::eval(index)));
}
