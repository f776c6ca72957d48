// The 16-bit floating types: their conversions, and the functions that take them.

#include <gatherfuse/interop/dlpack.hpp>
#include <gatherfuse/interop/eigen.hpp>

#include "support/reference.hpp"

namespace {

/// The value of these bits, from the format's definition.
double value_of_bits(unsigned bits, int fraction_bits) {
    const int top = (1 << (15 - fraction_bits)) - 1;
    const int exponent = static_cast<int>(bits >> fraction_bits) & top;
    const unsigned fraction = bits & ((1U << fraction_bits) - 1);
    const double size = exponent == top ? (fraction == 0 ? inf : nan_value)
                                        : std::ldexp(fraction + (exponent > 0 ? 1U << fraction_bits : 0),
                                                     std::max(exponent, 1) - top / 2 - fraction_bits);
    return (bits >> 15U) != 0 ? -size : size;
}

template <class Half>
unsigned bits_of_half(Half value) {
    return std::bit_cast<std::uint16_t>(value);
}

template <class Half>
void check_every_value(int fraction_bits) {
    auto all = tensor<Half, 1>::from_shape({65'536});
    for (unsigned bits = 0; bits < all.size(); ++bits)
        all(bits) = std::bit_cast<Half>(static_cast<std::uint16_t>(bits));
    const tensor<float, 1> widened = gf::cast<float>(all);
    const tensor<Half, 1> back = gf::cast<Half>(widened);
    int wrong = 0;
    for (unsigned bits = 0; bits < all.size(); ++bits) {
        const double expected = value_of_bits(bits, fraction_bits);
        for (const float found : {widened(bits), gf::detail::to_float(all(bits)), gf::detail::to_float(back(bits))})
            wrong += std::isnan(expected) ? !std::isnan(found)
                                          : found != expected || std::signbit(found) != std::signbit(expected);
    }
    CHECK(wrong == 0);

    // Between each finite value and the next: the tie, and its neighbours on both sides.
    const unsigned finite = 0x8000U - (1U << fraction_bits);
    auto ties = tensor<float, 2>::from_shape({finite, 4});
    auto just_above = vec::from_shape({finite});
    for (unsigned bits = 0; bits < finite; ++bits) {
        const double step = value_of_bits(bits | 1U, fraction_bits) - value_of_bits(bits & ~1U, fraction_bits);
        const auto tie = static_cast<float>(value_of_bits(bits, fraction_bits) + step / 2);
        std::ranges::copy(std::array{std::nextafter(tie, 0.0F), tie, std::nextafter(tie, HUGE_VALF), -tie},
                          &ties(bits, 0));
        just_above(bits) = std::nextafter(double{tie}, inf);
    }
    const tensor<Half, 2> rounded = gf::cast<Half>(ties);
    const tensor<Half, 1> rounded_once = gf::cast<Half>(just_above);
    for (unsigned bits = 0; bits < finite; ++bits) {
        const unsigned even = bits + bits % 2;
        for (unsigned k = 0; const unsigned expected : {bits, even, bits + 1, even | 0x8000U}) {
            wrong += bits_of_half(rounded(bits, k)) != expected;
            wrong += bits_of_half(gf::detail::to_half<Half>(ties(bits, k++))) != expected;
        }
        wrong += bits_of_half(rounded_once(bits)) != bits + 1;
    }
    CHECK(wrong == 0);
}

}  // namespace

TEST_CASE("every 16-bit value and every tie converts exactly, by batches and alone") {
    check_every_value<gf::half>(10);
    check_every_value<gf::bfloat16>(7);
}

TEST_CASE("picks keep a half type, and arithmetic promotes it") {
    ref::generator random(120);
    for (const int64_t width : {1, 3, 19, 70}) {
        const ref::array values = random.values({9, width}, -60, 60);
        const tensor<gf::half, 2> table = gf::cast<gf::half>(values.as<double, 2>());
        const auto index = random.indices({40}, 9).as<int, 1>();
        const auto rows = gf::index_select<0>(table, index);
        static_assert(std::same_as<decltype(rows)::value_type, gf::half>);
        static_assert(std::same_as<decltype(rows + rows)::value_type, float>);
        CHECK_SAME(rows * 0.5, ref::map(ref::index_select(values, 0, index), [](double v) { return v / 2; }));
    }
}

TEST_CASE("sums of halves are rounded once") {
    const tensor<gf::half, 1> ones = gf::full(gf::half(1.0F), 4096);
    const ivec slot = gf::zeros<int64_t>(4096);
    CHECK(float{gf::item(gf::sum(ones))} == 4096);
    CHECK(float{gf::cumsum<0>(ones)(4095)} == 4096);
    // A large destination is converted only where the index reaches it.
    for (const int64_t size : {2, 100'000}) {
        tensor<gf::half, 1> sums = gf::full(gf::half(4.0F), size);
        gf::index_add_<0>(sums, slot, ones);
        CHECK((float{sums(0)} == 4100 && float{sums(size - 1)} == 4));
        CHECK(contains(INDEX_ERROR(gf::index_add_<0>(sums, ivec(slot + size), ones)), "is out of range"));
        CHECK(float{sums(0)} == 4100);
    }
    CHECK(float{gf::segment_reduce<0>(gf::cast<gf::bfloat16>(ones), slot, 1, gf::reduce::mean)(0)} == 1);
}

TEST_CASE("other libraries' halves are elements") {
    Eigen::Matrix<Eigen::half, 2, 1> eigen_halves(Eigen::half(1.5F), Eigen::half(-2.0F));
    Eigen::Matrix<Eigen::bfloat16, 2, 1> eigen_brains;
    gf::assign(gf::view(eigen_brains), gf::view(eigen_halves) * 2);
    CHECK((static_cast<float>(eigen_brains(0)) == 3 && static_cast<float>(eigen_brains(1)) == -4));

    int64_t extent = 2;
    DLTensor described{eigen_brains.data(), {kDLCPU, 0}, 1, {kDLBfloat, 16, 1}, &extent, nullptr, 0};
    CHECK(float{gf::view<gf::bfloat16, 1>(described)(1)} == -4);
    CHECK(thrown<std::invalid_argument>([&] { static_cast<void>(gf::view<gf::half, 1>(described)); }) ==
          "view: the DLPack tensor holds bfloat16, not float16");
    described.data = eigen_halves.data();
    described.dtype.code = kDLFloat;
    CHECK(float{gf::view<gf::half, 1>(described)(0)} == 1.5F);
#if defined(__FLT16_MAX__) && (defined(__clang__) || __GNUC__ >= 13 || defined(__SSE2__))
    CHECK(gf::cast<float>(gf::view<_Float16, 1>(described))(1) == -2);
#endif
}
