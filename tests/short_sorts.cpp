// Many short lines are sorted side by side, and values are placed in a short list by counting.

#include <numeric>

#include "support/reference.hpp"

namespace {

bool comes_before(double a, double b) { return a < b || (std::isnan(b) && !std::isnan(a)); }

/// The first `kept` positions of each line along the middle dimension, in stable order.
ref::array first_positions(const ref::array& values, int64_t kept, bool descends) {
    ref::array found({values.shape[0], kept, values.shape[2]});
    std::vector<int64_t> order(static_cast<size_t>(values.shape[1]));
    ref::for_each_position({values.shape[0], values.shape[2]}, [&](const ref::position& line) {
        std::iota(order.begin(), order.end(), 0);
        std::ranges::sort(order, [&](int64_t a, int64_t b) {
            const double first = values[{line[0], descends ? b : a, line[1]}];
            const double second = values[{line[0], descends ? a : b, line[1]}];
            return comes_before(first, second) || (a < b && !comes_before(second, first));
        });
        for (int64_t i = 0; i < kept; ++i)
            found[{line[0], i, line[1]}] = static_cast<double>(order[static_cast<size_t>(i)]);
    });
    return found;
}

/// Few distinct values, and so many ties. Those of an unsigned type cross its middle.
template <class T>
ref::array tied_values(ref::generator& random, const ref::position& shape) {
    int64_t middle = 0;
    if constexpr (std::is_unsigned_v<T>) middle = std::numeric_limits<T>::max() / 2;
    ref::array values = random.values(shape, middle - 5, middle + 5);
    if constexpr (std::floating_point<T>)
        for (double& value : values.data) value = value == 5 ? nan_value : value == 4 ? inf : value == 1 ? -0.0 : value;
    return values;
}

}  // namespace

TEMPLATE_TEST_CASE("many short lines are sorted stably, along any dimension", "", float, double, int64_t, std::uint32_t,
                   std::uint8_t, std::int16_t) {
    ref::generator random(260);
    for (const int64_t length : {1, 2, 3, 4, 8, 21, 64, 65})
        for (const auto& [planes, stride] :
             {std::pair<int64_t, int64_t>{1100 / length + 31, 1}, {40, 3}, {2, 2100 / length + 16}}) {
            INFO(planes << " by " << length << " by " << stride);
            const ref::array values = tied_values<TestType>(random, {planes, length, stride});
            const auto x = values.as<TestType, 3>();
            CHECK_SAME(gf::argsort<1>(x), first_positions(values, length, false));
            const int64_t kept = length <= 4 && stride == 1 ? length : random.between(1, length);
            const auto top = gf::topk<1>(x, kept);
            const ref::array positions = first_positions(values, kept, true);
            CHECK_SAME(top.indices, positions);
            CHECK_SAME(top.values, ref::gather(values, 1, positions));
        }
}

TEMPLATE_TEST_CASE("values are placed on either side of their equals in a short list", "", float, double, int64_t,
                   std::uint32_t, std::uint8_t) {
    ref::generator random(261);
    for (const int64_t length : {0, 1, 5, 16, 64, 127, 128, 129}) {
        INFO("a list of " << length);
        ref::array sorted = tied_values<TestType>(random, {length});
        std::ranges::sort(sorted.data, comes_before);
        const ref::array values = tied_values<TestType>(random, {random.between(130, 200)});
        const auto list = sorted.as<TestType, 1>();
        const auto x = values.as<TestType, 1>();
        CHECK_SAME(gf::searchsorted(list, x), ref::map(values, [&](double value) {
                       return static_cast<double>(std::ranges::lower_bound(sorted.data, value, comes_before) -
                                                  sorted.data.begin());
                   }));
        CHECK_SAME(gf::searchsorted(list, x, gf::right), ref::map(values, [&](double value) {
                       return static_cast<double>(std::ranges::upper_bound(sorted.data, value, comes_before) -
                                                  sorted.data.begin());
                   }));
    }
}
