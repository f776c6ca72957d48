#pragma once

#include <array>
#include <atomic>
#include <complex>
#include <cstdint>
#include <numeric>

#include "gatherfuse/core/containers.hpp"

namespace gf::shared_detail {

/// The value that a plan yields for a dropped index. It is kept before the element type that will need it is known.
struct any_filler {
    std::complex<long double> number;
    /// An integer is kept as one too, in the member that its sign picks.
    bool is_integer = false;
    std::int64_t negative = 0;
    std::uint64_t positive = 0;
};

/// A list that is written out the first time that it is asked for, on any thread.
class lazy_list {
public:
    using list = xt::xtensor<std::int64_t, 1>;

    lazy_list() = default;
    lazy_list(const lazy_list&) = delete;
    lazy_list& operator=(const lazy_list&) = delete;
    [[GATHERFUSE_APART]] ~lazy_list() { delete made_.load(std::memory_order_relaxed); }

    /// Gives it room for `count` values, which must be written before any other thread knows of it.
    template <class Build = detail::this_build>
    GATHERFUSE_ENTRANCE std::int64_t* start(std::int64_t count) {
        list* const made = new list;
        made_.store(made, std::memory_order_relaxed);
        detail::allocate(*made, detail::extents<1>{count});
        return made->data();
    }

    /// `write(values)` is given room for `count` of them. Threads that come together each do that, and one list is
    /// kept: no lock may be held meanwhile, since writing may run tasks on the user's executor.
    template <class Write>
    const list& get(std::int64_t count, const Write& write) const {
        if (made_.load(std::memory_order_acquire) == nullptr) {
            lazy_list own;
            write(own.start(count));
            if (list* none = nullptr; made_.compare_exchange_strong(none, own.made_)) own.made_ = nullptr;
        }
        return *made_.load(std::memory_order_acquire);
    }

private:
    mutable std::atomic<list*> made_{nullptr};
};

/// The groups of an `index_plan`. Their values never change once built.
struct plan_groups {
    xt::xtensor<std::int64_t, 1> offsets;
    /// The index in row-major order with its policy applied: in [0, size), or `dropped`.
    lazy_list keys;
    lazy_list order;
    lazy_list counts;
    std::int64_t size = 0;
    /// The entries are in order and none is dropped, so that the offsets tell all the rest.
    bool sorted = false;
    /// It was made from an index, and so has had its keys from the start.
    bool has_keys = false;
    any_filler filler;
};

template <std::size_t N>
struct plan_data : plan_groups {
    std::array<std::int64_t, N> shape{};
};

}  // namespace gf::shared_detail

namespace gf::inline GATHERFUSE_BUILD::detail {

using shared_detail::plan_groups;

/// A plan from offsets has none until now.
[[GATHERFUSE_APART]] inline const int64_t* keys_of(const plan_groups& plan) {
    const int64_t* const offsets = plan.offsets.data();
    const auto from_offsets = [&](int64_t* keys) {
        for (int64_t g = 0; g < plan.size; ++g) std::fill(keys + offsets[g], keys + offsets[g + 1], g);
    };
    return plan.keys.get(offsets[plan.size], from_offsets).data();
}

[[GATHERFUSE_APART]] inline const xt::xtensor<int64_t, 1>& order_of_entries(const plan_groups& plan) {
    const int64_t entries = plan.offsets.data()[plan.size];
    return plan.order.get(entries, [&](int64_t* order) { std::iota(order, order + entries, int64_t{0}); });
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
