// Operands and destinations with gaps go through buffers, several elements at a time. No result may show that.

#include <gatherfuse/interop/pointer.hpp>

#include "support/loops_run.hpp"
#include "support/reference.hpp"

namespace {

/// Column `c` of a table.
ref::array column_of(const ref::array& table, int64_t c) {
    return ref::reshape(ref::index_select(table, 1, ref::array({1}, static_cast<double>(c))), {table.shape[0]});
}

/// The table with its two dimensions swapped.
ref::array swapped(const ref::array& table) {
    ref::array result({table.shape[1], table.shape[0]});
    ref::for_each_position(table.shape, [&](const ref::position& at) { result[{at[1], at[0]}] = table[at]; });
    return result;
}

}  // namespace

TEMPLATE_TEST_CASE("streams that take turns are parted, joined, and taken singly", "", std::uint8_t, std::int16_t,
                   float, double) {
    ref::generator random(140);
    for (const int64_t streams : {2, 3, 4, 5})
        for (const int64_t length : {15, 32, 33, 47, 64, 1001, 9000}) {
            INFO(length << " turns of " << streams);
            const ref::array values = random.values({length, streams}, 0, 120);
            const auto pixels = values.as<TestType, 2>();
            const auto planes = swapped(values).as<TestType, 2>();
            CHECK_SAME((gf::transpose<0, 1>(pixels)), planes);
            CHECK_SAME((gf::transpose<0, 1>(planes)), pixels);
            CHECK_SAME(gf::select<1>(pixels, 0), column_of(values, 0));
            // This one ends where the memory does, so a sanitizer would see a read past it.
            CHECK_SAME(gf::select<1>(pixels, streams - 1), column_of(values, streams - 1));
        }
}

TEST_CASE("a turn may have several bytes, and its rows may be picked") {
    ref::generator random(141);
    for (const int64_t run : {1, 2, 3, 4, 8})
        for (const int64_t streams : {2, 3, 4}) {
            INFO(streams << " streams of " << run);
            const auto table = random.values({6, 77, streams, run}, 0, 255).as<std::uint8_t, 4>();
            const ivec rows = {5, 0, 5, 2};
            const tensor<std::uint8_t, 3> last = xt::view(table, xt::all(), xt::all(), streams - 1, xt::all());
            CHECK_SAME(gf::select<2>(table, -1), last);
            CHECK_SAME(gf::index_select<0>(gf::select<2>(table, -1), rows), ref::index_select(last, 0, rows));
            const tensor<std::uint8_t, 4> parted = gf::transpose<1, 2>(table);
            CHECK_SAME(gf::select<1>(parted, -1), last);
            CHECK_SAME((gf::transpose<1, 2>(parted)), table);
        }
}

TEMPLATE_TEST_CASE("arithmetic takes operands and destinations with any strides", "", float, double) {
    ref::generator random(142);
    for (int round = 0; round < 40; ++round) {
        const ref::position shape{random.between(1, 4), random.between(1, 70), random.between(16, 150)};
        INFO("round " << round);
        const ref::array a = random.values(shape);
        const ref::array b = random.values({shape[0], 1, shape[2]});
        ref::laid_out<TestType, 3> x(a, random);
        ref::laid_out<TestType, 3> y(b, random);
        ref::laid_out<TestType, 3> out(a, random);
        const ref::array expected = ref::map(a, b, [](double p, double q) { return p * q + p * 2; });
        gf::assign(out.view(), x.view() * y.view() + x.view() * 2);
        CHECK_SAME(out.view(), expected);
        gf::assign(x.view(), x.view() * y.view() + x.view() * 2);
        CHECK_SAME(x.view(), expected);
    }
}

TEST_CASE("pixels of bytes become planes of floats in a fused loop") {
    ref::generator random(143);
    const ref::array values = random.values({30001, 3}, 0, 255);
    const auto pixels = values.as<std::uint8_t, 2>();
    const tensor<float, 2> mean = {{1}, {20}, {300}};
    tensor<float, 2> planes;
    const std::string loops = loops_run([&] { planes = (gf::cast<float>(gf::transpose<0, 1>(pixels)) - mean) * 2; });
    CHECK_SAME(planes, ref::map(swapped(values), mean, [](double x, double m) { return (x - m) * 2; }));
    if (gf::detail::widens_to<std::uint8_t, float>) CHECK(contains(loops, "through buffers"));
}

TEST_CASE("pairs are rotated into a stack, and in place") {
    ref::generator random(144);
    const int64_t rows = 3000;
    const int64_t pairs = 37;
    auto x = random.values({rows, pairs, 2}).as<float, 3>();
    const auto cosine = random.values({pairs}).as<float, 1>();
    const auto sine = random.values({rows, 1}).as<float, 2>();
    tensor<float, 3> expected = x;
    for (int64_t r = 0; r < rows; ++r)
        for (int64_t k = 0; k < pairs; ++k) {
            expected(r, k, 0) = x(r, k, 0) * cosine(k) - x(r, k, 1) * sine(r, 0);
            expected(r, k, 1) = x(r, k, 0) * sine(r, 0) + x(r, k, 1) * cosine(k);
        }
    auto first = gf::select<2>(x, 0);
    auto second = gf::select<2>(x, 1);
    CHECK_SAME(gf::stack<2>(first * cosine - second * sine, first * sine + second * cosine), expected);
    gf::assign(std::tie(first, second), first * cosine - second * sine, first * sine + second * cosine);
    CHECK_SAME(x, expected);
}

TEST_CASE("picked rows meet an operand with gaps, and a bad index is named before anything is written") {
    ref::generator random(145);
    const auto table = random.values({50, 40}).as<float, 2>();
    auto both = random.values({900, 40, 2}).as<float, 3>();
    auto rows = random.indices({900}, 50).as<int, 1>();
    auto odd = gf::select<2>(both, 1);
    const ref::array expected = ref::map(ref::index_select(table, 0, rows), odd, std::multiplies<>{});
    gf::assign(odd, gf::index_select<0>(table, rows) * odd);
    CHECK_SAME(odd, expected);

    rows(899) = 50;
    CHECK(contains(thrown<gf::index_error>([&] { gf::assign(odd, gf::index_select<0>(table, rows) * odd); }),
                   "index 50 at [899]"));
    CHECK_SAME(odd, expected);
}

TEMPLATE_TEST_CASE("the members of structs are read together, in stores and in totals", "", float, double) {
    ref::generator random(146);
    for (const int64_t members : {2, 3, 4, 5})
        for (const int64_t count : {70, 2051, 40000}) {
            INFO(count << " structs of " << members);
            const ref::array values = random.values({count, members});
            const auto structs = values.as<TestType, 2>();
            const auto member = [&](int64_t c) { return gf::select<1>(structs, c % members); };
            const auto column = [&](int64_t c) { return column_of(values, c % members); };
            const ref::array expected = ref::map(ref::map(column(3), column(0), std::multiplies<>{}),
                                                 ref::map(column(2), column(1), std::minus<>{}), std::plus<>{});
            const auto mixed = member(3) * member(0) + (member(2) - member(1));
            CHECK_SAME(mixed, expected);
            CHECK_SAME(gf::sum(mixed), ref::reduce(expected, 0, ref::reduction::sum));
            if (gf::detail::simd_element<TestType>) CHECK(contains(gf::explain(gf::sum(mixed)), "through buffers"));
        }
}

TEST_CASE("streams that overlap each have their own values") {
    ref::generator random(147);
    const int64_t count = 3000;
    const auto x = random.values({2 * count + 2}).as<float, 1>();
    const auto from = [&](int64_t first) { return gf::slice<0>(x, first, first + 2 * count - 1, 2); };
    auto expected = tensor<float, 1>::from_shape({count});
    for (int64_t k = 0; k < count; ++k) expected(k) = x(2 * k + 1) * x(2 * k + 2) - x(2 * k) * 5 + x(2 * k + 3);
    CHECK_SAME(from(1) * from(2) - from(0) * 5 + from(3), expected);
}

TEMPLATE_TEST_CASE("any members of picked structs keep their own values", "", std::int16_t, float, double) {
    ref::generator random(148);
    for (const int64_t members : {2, 3, 4, 7, 16, 19})
        for (const int64_t picks : {3, 8, 13, 5001}) {
            INFO(picks << " picks of structs of " << members);
            // The last struct ends where the memory does, so a sanitizer would see a read past it.
            const auto structs = random.values({41, members}, -3, 3).as<TestType, 2>();
            auto first = random.indices({picks}, 41).as<int, 1>();
            first(picks - 1) = 40;
            const auto second = random.indices({picks}, 41).as<int, 1>();
            for (const std::array<int64_t, 5>& wanted :
                 {std::array<int64_t, 5>{0, 1, 2, 3, 4}, {6, 2, 5, 4, 3}, {18, 0, 17, 2, 15}, {1, 1, 3, 0, 3}}) {
                const auto formula = [&](const auto& pick) {
                    const auto member = [&](const auto& index, size_t k) { return pick(index, wanted[k] % members); };
                    return member(first, 0) * member(first, 1) - member(first, 2) * member(second, 3) +
                           member(first, 4) * member(first, 3) * member(second, 2);
                };
                auto expected = tensor<TestType, 1>::from_shape(std::array{picks});
                for (int64_t k = 0; k < picks; ++k)
                    expected(k) = static_cast<TestType>(
                        formula([&](const auto& index, int64_t member) { return structs(index(k), member); }));
                const auto ours = gf::cast<TestType>(formula([&](const auto& index, int64_t member) {
                    return gf::gather<0>(gf::select<1>(structs, member), index);
                }));
                CHECK_SAME(ours, expected);
                const auto totals = tensor<TestType, 1>(xt::zeros<TestType>({41}));
                CHECK_SAME(gf::index_add<0>(totals, second, ours),
                           gf::eval(gf::index_add<0>(totals, second, expected)));
            }
        }
}

TEMPLATE_TEST_CASE("the members of long structs are read together from rows with gaps", "", float, double) {
    ref::generator random(149);
    for (const int64_t members : {5, 6, 9})
        for (const int64_t length : {7, 8, 45, 1500}) {
            INFO(length << " structs of " << members);
            const auto padded = random.values({3, length + 2, members}).as<TestType, 3>();
            const auto formula = [&](const auto& member) {
                return member(members - 1) * member(members - 2) - member(members - 4) * member(members - 3) +
                       member(members - 5) * member(members - 1);
            };
            auto expected = tensor<TestType, 2>::from_shape(std::array<int64_t, 2>{3, length});
            for (int64_t r = 0; r < 3; ++r)
                for (int64_t k = 0; k < length; ++k)
                    expected(r, k) = formula([&](int64_t c) { return padded(r, k + 2, c); });
            CHECK_SAME(formula([&](int64_t c) { return gf::select<2>(gf::slice<1>(padded, 2, length + 2), c); }),
                       expected);
        }
}

TEMPLATE_TEST_CASE("short rows are joined, whichever operands are broadcast or have gaps", "", double, std::uint8_t) {
    ref::generator random(300);
    for (const int64_t columns : {3, 5, 7})
        for (const int64_t planes : {1, 3}) {
            INFO(planes << " planes of rows of " << columns);
            const int64_t rows = random.between(700, 9000);
            const ref::array values = random.values({planes, rows, columns}, 0, 9);
            const ref::array fields = random.values({planes, rows, columns + 2}, 0, 9);
            const ref::array scales = random.values({columns}, 0, 9);
            const ref::array shifts = random.values({planes, 1, columns}, 0, 9);
            ref::array expected(values.shape);
            ref::for_each_position(values.shape, [&](const ref::position& at) {
                const auto field = [&](int64_t k) { return fields[{at[0], at[1], k}]; };
                expected[at] =
                    values[at] * scales[{at[2]}] + field(0) * field(1) + field(at[2] + 2) + shifts[{at[0], 0, at[2]}];
            });
            auto x = values.as<TestType, 3>();
            const auto records = fields.as<TestType, 3>();
            gf::assign(x, gf::lazy(x) * scales.as<TestType, 1>() +
                              gf::slice<2>(records, 0, 1) * gf::slice<2>(records, 1, 2) +
                              gf::slice<2>(records, 2, columns + 2) + shifts.as<TestType, 3>());
            CHECK_SAME(x, expected);
        }
}
