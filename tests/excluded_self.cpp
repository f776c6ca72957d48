// Scatters that leave out the old values of the places that they reach, and means, which count their entries.

#include "support/reference.hpp"

namespace excluded_self {

/// Associative, but not commutative: the first value that is not 0.
inline constexpr auto first_nonzero = [](float a, float b) { return a != 0 ? a : b; };

/// Along dimension 0, for a `src` with one row for each of the `keys`. Negative keys are dropped.
ref::array first_nonzeros(ref::array self, const ref::array& keys, const ref::array& src) {
    const auto columns = static_cast<size_t>(self.shape[1]);
    std::vector<bool> reached(static_cast<size_t>(self.shape[0]));
    for (size_t j = 0; j < keys.data.size(); ++j) {
        if (keys.data[j] < 0) continue;
        const auto key = static_cast<size_t>(keys.data[j]);
        for (size_t c = 0; c < columns; ++c)
            if (double& place = self.data[key * columns + c]; !reached[key] || place == 0)
                place = src.data[j * columns + c];
        reached[key] = true;
    }
    return self;
}

}  // namespace excluded_self

TEST_CASE("a user's reduction of rows starts from the first row that comes to each place") {
    using excluded_self::first_nonzero;
    ref::generator random(280);
    for (const int64_t columns : {1, 3, 40})
        for (const int64_t count : {0, 5, 2500}) {
            INFO(2 * count << " rows of " << columns);
            const int64_t size = 2 + count;
            const ref::array old = random.values({size, columns}, 10, 20);
            const ref::array keys = random.values({count, 2}, -1, size - 1);
            const ref::array values = random.values({count, 2, columns}, -1, 1);
            const auto index = keys.as<int, 2>();
            const auto src = values.as<float, 3>();
            auto self = old.as<float, 2>();
            gf::index_reduce_<0>(self, index, src, first_nonzero, gf::exclude_self, gf::ignore(-1));
            CHECK_SAME(self, excluded_self::first_nonzeros(old, keys, values));

            const gf::index_plan plan(ref::reshape(keys, {2 * count}).as<int, 1>(), size, gf::skip);
            CHECK_SAME(gf::segment_reduce(gf::reshape(src, 2 * count, columns), 0, plan, size, first_nonzero),
                       excluded_self::first_nonzeros(ref::array(old.shape), keys, values));
        }
}

TEST_CASE("a user's reduction of rows follows its bounds policy, and loses nothing to a bad index") {
    const auto add = [](int a, int b) { return a + b; };
    tensor<int, 2> self = {{9, 9}, {9, 9}, {9, 9}};
    const tensor<int, 1> index = {2, -1, 0};
    CHECK(contains(INDEX_ERROR(gf::index_reduce_<0>(self, index, 4, add, gf::exclude_self)), "index -1 at [1]"));
    CHECK_SAME(self, gf::full(9, 3, 2));
    gf::index_reduce_<0>(self, index, 4, add, gf::exclude_self, gf::wrap);
    CHECK_SAME(self, tensor<int, 2>{{4, 4}, {9, 9}, {8, 8}});
}

TEST_CASE("an index that many planes share forgets the same places in each") {
    ref::generator random(281);
    for (const int64_t planes : {1, 3, 50}) {
        INFO(planes << " planes");
        const int64_t count = 45000 / planes;
        const ref::array old = random.values({2, planes, count / 3}, 10, 20);
        const ref::array keys = random.indices({count}, count / 3);
        const ref::array values = random.values({2, planes, count});
        CHECK_SAME(gf::index_reduce<2>(old.as<float, 3>(), keys.as<int, 1>(), values.as<float, 3>(), gf::reduce::amax,
                                       gf::exclude_self),
                   ref::index_put(old, 2, keys, values, ref::reduction::amax, true));
        const auto own_keys = random.indices({1, planes, count}, count / 3).as<int, 3>();
        const auto index = gf::expand(own_keys, 2, planes, count);
        CHECK_SAME(
            gf::scatter_reduce<2>(old.as<float, 3>(), index, values.as<float, 3>(), gf::reduce::amax, gf::exclude_self),
            ref::scatter(old, 2, index, values, ref::reduction::amax, true));
    }
}

TEST_CASE("a mean by an expanded index counts the entries of each place") {
    ref::generator random(282);
    const auto self = random.values({6, 5}).as<double, 2>();
    const auto src = random.values({20, 5}).as<double, 2>();
    for (const auto& [rows, own_columns, columns] :
         {std::array<int64_t, 3>{20, 1, 5}, {20, 1, 3}, {1, 5, 5}, {1, 1, 5}}) {
        INFO(rows << " by " << own_columns << ", expanded to " << columns << " columns");
        const auto keys = random.indices({rows, own_columns}, 5).as<int, 2>();
        const auto index = gf::expand(keys, 20, columns);
        const tensor<int, 2> stored = index;
        CHECK_SAME(gf::scatter_reduce<0>(self, index, src, gf::reduce::mean),
                   ref::scatter(self, 0, stored, src, ref::reduction::mean));
        const auto slope = [&](const auto& by) {
            return gf::grad(
                [&](auto v) { return gf::sum(gf::scatter_reduce<0>(self, by, v, gf::reduce::mean) * self); }, src);
        };
        CHECK_SAME(slope(index), slope(stored));
    }
}
