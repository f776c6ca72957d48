#pragma once

// Puts the lookups of a `sparse_grad` argument together as one `sparse_tensor`.

#include <vector>

#include "gatherfuse/ops/sparse_tensor.hpp"
#include "gatherfuse/runtime/counted_shares.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// The gradient for one table, while it is being computed. Its first `S` dimensions are listed.
template <class T, size_t N, size_t S>
class sparse_gradient {
    using result = sparse_tensor<T, N, S>;

public:
    explicit sparse_gradient(const region* variable) : variable_(variable) {}

    /// Asks for each lookup's places, and for its values straight in their final order.
    [[GATHERFUSE_APART]] void deliver(tape& past) {
        const value_view& table = past.plan.value_of(*variable_);
        shape_ = leading<N>(table.tensor.shape);
        std::vector<sparse_lookup> lookups;
        for (const sparse_lookup& next : past.lookups)
            if (next.table == table.value) lookups.push_back(next);
        std::sort(lookups.begin(), lookups.end(), [](const auto& a, const auto& b) { return a.order < b.order; });
        parts_.clear();
        int64_t places = 0;
        int64_t entries = 0;
        for (const sparse_lookup& next : lookups) {
            // A lookup that lists fewer dimensions than another gives an entry for each position of those between.
            int64_t repeats = 1;
            for (size_t d = next.listed; d < S; ++d) repeats *= shape_[d];
            parts_.push_back({next.places.tensor.size(), repeats});
            places += parts_.back().places;
            entries += parts_.back().places * repeats;
        }
        places_ = allocate_tensor<xt::xtensor<int64_t, 1>>(extents<1>{places});
        values_ = allocate_tensor<typename result::values_type>(values_shape(entries));
        int64_t* next_place = places_.data();
        T* next_value = values_.data();
        for (const sparse_lookup& next : lookups) {
            const any_extents& picked = next.picked->tensor.shape;
            past.plan.deliver(next.places, erased(row_major(next_place, next.places.tensor.shape)));
            past.plan.deliver(past.cotangent_of(next.picked, picked), erased(row_major(next_value, picked)));
            next_place += next.places.tensor.size();
            next_value += size_of(picked);
        }
    }

    /// Leaves out the entries whose index was dropped.
    [[GATHERFUSE_APART]] result finish() {
        const int64_t row = size_of(values_shape(1));
        const counted_shares shares(static_cast<int64_t>(values_.shape()[0]), [&](interval some) {
            int64_t kept = 0;
            for_each_entry(some, [&](int64_t /*listed*/, int64_t /*place*/) { ++kept; });
            return kept;
        });
        const int64_t entries = shares.total();
        const bool drops = std::cmp_less(entries, values_.shape()[0]);
        auto indices = allocate_tensor<typename result::indices_type>(extents<2>{S, entries});
        auto kept_values = allocate_tensor<typename result::values_type>(values_shape(drops ? entries : 0));
        shares.for_each([&](interval some, interval kept) {
            int64_t next = kept.begin;
            for_each_entry(some, [&](int64_t listed, int64_t place) {
                const extents<S> position = unravel(place, splice<N - S>(shape_, S, extents<0>{}));
                for (size_t d = 0; d < S; ++d) indices(d, next) = position[d];
                if (drops) std::copy_n(values_.data() + listed * row, row, kept_values.data() + next * row);
                ++next;
            });
        });
        return result(to_sizes(shape_), std::move(indices), std::move(drops ? kept_values : values_));
    }

private:
    struct part {
        int64_t places;
        int64_t repeats;
    };

    [[nodiscard]] extents<N - S + 1> values_shape(int64_t entries) const {
        return splice<S>(shape_, 0, extents<1>{entries});
    }

    /// Calls `visit` with the number of each of `some` entries that is kept, and its row-major position in the listed
    /// dimensions.
    void for_each_entry(interval some, function_ref<void(int64_t listed, int64_t place)> visit) const {
        const int64_t* own = places_.data();
        int64_t first = 0;
        for (const auto [places, repeats] : parts_) {
            const int64_t end = first + places * repeats;
            for (; some.begin < std::min(some.end, end); ++some.begin) {
                const int64_t i = repeats == 1 ? some.begin - first : (some.begin - first) / repeats;
                if (own[i] != dropped) visit(some.begin, (own[i] - i) * repeats + some.begin - first);
            }
            own += places, first = end;
        }
    }

    const region* variable_;
    extents<N> shape_{};
    std::vector<part> parts_;
    xt::xtensor<int64_t, 1> places_;
    typename result::values_type values_;
};

}  // namespace gf::inline GATHERFUSE_BUILD::detail
