// Long runs of indices become positions a batch at a time, by other code than single ones do.

#include "support/reference.hpp"

namespace {

/// The position that `gf::periodic` gives.
int64_t modulo(int64_t index, int64_t size) { return (index % size + size) % size; }

/// Overwrites the stack below its caller, where a copy that has ended may have been.
[[gnu::noinline]] double use_the_stack() {
    std::array<volatile double, 4096> values{};
    return values.back();
}

}  // namespace

TEMPLATE_TEST_CASE("one index out of range is found wherever it is among many", "", std::int32_t, int64_t,
                   std::int16_t) {
    using limits = std::numeric_limits<TestType>;
    constexpr int64_t size = 37;
    const tensor<int64_t, 1> x = gf::arange(size);
    // Stepped indices are read by strips.
    for (const int64_t count : {300, 317}) {
        tensor<TestType, 2> pairs = gf::zeros<TestType>(count, 2);
        for (int64_t k = 0; k < count; ++k) pairs(k, 0) = static_cast<TestType>(k % size);
        const auto index = gf::select<1>(pairs, 0);
        for (const int64_t place : {int64_t{0}, int64_t{150}, count - 1}) {
            for (const int64_t odd : {int64_t{-1}, -size, -size - 1, size, 2 * size - 1, 2 * size,
                                      int64_t{limits::min()}, int64_t{limits::max()}}) {
                INFO(odd << " at " << place << " of " << count);
                pairs(place, 0) = static_cast<TestType>(odd);
                tensor<int64_t, 1> expected = gf::arange(count) % size;
                expected(place) = modulo(odd, size);
                CHECK((gf::eval(gf::gather<0>(x, index, gf::periodic)) == expected));
                if (odd < 0 && odd >= -size)
                    CHECK((gf::eval(gf::gather<0>(x, index, gf::wrap)) == expected));
                else
                    CHECK_THROWS_AS(gf::eval(gf::gather<0>(x, index, gf::wrap)), gf::index_error);
                CHECK_THROWS_AS(gf::eval(gf::gather<0>(x, index)), gf::index_error);
                expected(place) = -7;
                CHECK((gf::eval(gf::gather<0>(x, index, gf::fill(-7))) == expected));
            }
            pairs(place, 0) = static_cast<TestType>(place % size);
        }
    }
}

TEMPLATE_TEST_CASE("an unsigned index never counts from the end", "", std::uint32_t, uint64_t) {
    constexpr int64_t size = 37;
    const ivec x = gf::arange(size);
    tensor<TestType, 2> pairs = gf::cast<TestType>(gf::expand(gf::unsqueeze<1>(gf::arange(300) % size), -1, 2));
    const auto index = gf::select<1>(pairs, 0);
    CHECK_SAME(gf::gather<0>(x, index), gf::arange(300) % size);
    for (const TestType odd : {TestType{size}, std::numeric_limits<TestType>::max()}) {
        pairs(150, 0) = odd;
        CHECK(contains(INDEX_ERROR(gf::eval(gf::gather<0>(x, index))), "index " + std::to_string(odd) + " at [150]"));
        CHECK(contains(INDEX_ERROR(gf::eval(gf::gather<0>(x, index, gf::wrap))), "at [150]"));
        CHECK(gf::eval(gf::gather<0>(x, index, gf::clamp))(150) == size - 1);
        CHECK(gf::eval(gf::gather<0>(x, index, gf::periodic))(150) == static_cast<int64_t>(odd % size));
    }
}

TEST_CASE("several indices name positions on either side of 32 bits") {
    for (const int64_t side : {46'340, 46'341, 100'000}) {
        INFO("a side of " << side);
        const auto positions = gf::reshape(gf::arange(2 * side * side), 2, side, side);
        const tensor<int, 1> far = side - 1 - gf::arange(300);
        const tensor<int, 1> half = gf::arange(300) % 2;
        const tensor<int64_t, 1> expected = (gf::cast<int64_t>(half) * side + far) * side + far;
        CHECK((gf::eval(gf::gather_nd(positions, gf::at(half, far, far))) == expected));
        CHECK((gf::eval(gf::gather_nd(positions, gf::at(half, far, far), gf::skip)) == expected));
        CHECK(gf::item(gf::amax(gf::gather_nd(positions, gf::at(half, gf::lazy(far) - side, far), gf::fill(-3)))) ==
              -3);
    }
}

TEST_CASE("a function in a scatter's index keeps what it captured") {
    for (const int64_t count : {6, 6000}) {
        const auto shifted = [shift = int64_t{1}, bins = int64_t{3}](int64_t k) {
            return k % bins + shift + static_cast<int64_t>(use_the_stack());
        };
        const tensor<double, 1> ones = gf::zeros<double>(count) + 1;
        tensor<double, 1> sums = gf::zeros<double>(4);
        gf::scatter_add_<0>(sums, gf::map(shifted, gf::arange(count)), ones);
        const auto third = static_cast<double>(count) / 3;
        CHECK((sums == tensor<double, 1>{0, third, third, third}));
    }
}

TEST_CASE("narrow indices wrap round a dimension that is nearly as large as they can be") {
    for (const int64_t size : {(int64_t{1} << 30) - 1, (int64_t{1} << 30) + 5, int64_t{INT32_MAX}}) {
        for (const int64_t odd : {int64_t{INT32_MIN}, -size, int64_t{-1}, size, int64_t{INT32_MAX}}) {
            tensor<std::int32_t, 2> pairs = gf::zeros<std::int32_t>(300, 2);
            pairs(150, 0) = static_cast<std::int32_t>(odd);
            CHECK(gf::eval(gf::gather<0>(gf::arange(size), gf::select<1>(pairs, 0), gf::periodic))(150) ==
                  modulo(odd, size));
        }
    }
}
