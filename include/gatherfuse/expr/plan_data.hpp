#pragma once

#include <array>
#include <atomic>
#include <complex>
#include <cstdint>
#include <mutex>
#include <numeric>

#include "gatherfuse/core/buffer.hpp"
#include "gatherfuse/core/xtensor.hpp"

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
    template <class Make>
    const xt::xtensor<std::int64_t, 1>& get(const Make& make) const {
        if (!made_.load(std::memory_order_acquire)) {
            // Made outside the lock, because making it may run tasks on the user's executor.
            xt::xtensor<std::int64_t, 1> values = make();
            const std::lock_guard lock(mutex_);
            if (!made_) values_ = std::move(values);
            made_.store(true, std::memory_order_release);
        }
        return values_;
    }

private:
    mutable std::atomic<bool> made_{false};
    mutable std::mutex mutex_;
    mutable xt::xtensor<std::int64_t, 1> values_;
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

[[gnu::noinline, gnu::cold]] inline xt::xtensor<int64_t, 1> allocate_list(int64_t count) {
    const size_t bytes = allocation_bytes(count, sizeof(int64_t));
    auto list = xt::xtensor<int64_t, 1>::from_shape({static_cast<size_t>(count)});
    advise_huge_pages(list.data(), bytes);
    return list;
}

/// A plan from offsets has none until now.
[[gnu::noinline]] inline const int64_t* keys_of(const plan_groups& plan) {
    const auto from_offsets = [&] {
        const int64_t* const offsets = plan.offsets.data();
        xt::xtensor<int64_t, 1> keys = allocate_list(offsets[plan.size]);
        for (int64_t g = 0; g < plan.size; ++g) std::fill(keys.data() + offsets[g], keys.data() + offsets[g + 1], g);
        return keys;
    };
    return plan.keys.get(from_offsets).data();
}

[[gnu::noinline]] inline const xt::xtensor<int64_t, 1>& order_of_entries(const plan_groups& plan) {
    return plan.order.get([&] {
        xt::xtensor<int64_t, 1> order = allocate_list(plan.offsets.data()[plan.size]);
        std::iota(order.data(), order.data() + order.size(), int64_t{0});
        return order;
    });
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
