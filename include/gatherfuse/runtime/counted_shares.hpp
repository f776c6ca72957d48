#pragma once

// Work whose items each give any number of results. Each task counts those of its share first, and so knows where they
// go.

#include "gatherfuse/runtime/executor.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// The sum of two counts, or the largest `int64_t` if it would be more.
constexpr int64_t capped_sum(int64_t a, int64_t b) { return a + std::min(b, INT64_MAX - a); }

class counted_shares {
public:
    [[GATHERFUSE_LEAN]] counted_shares(int64_t items, function_ref<int64_t(interval items)> count)
        : items_(items), tasks_(tasks_for(items)) {
        int64_t* const starts = starts_.data();
        parallel_for(tasks_,
                     [&](int64_t task, int /*slot*/) { starts[task + 1] = count(share_of(items, tasks_, task)); });
        for (int64_t task = 0; task < tasks_; ++task) starts[task + 1] = capped_sum(starts[task], starts[task + 1]);
    }

    [[nodiscard]] int64_t total() const { return starts_[static_cast<size_t>(tasks_)]; }

    [[GATHERFUSE_LEAN]] void for_each(function_ref<void(interval items, interval places)> visit) const {
        const int64_t* const starts = starts_.data();
        parallel_for(tasks_, [&](int64_t task, int /*slot*/) {
            visit(share_of(items_, tasks_, task), {starts[task], starts[task + 1]});
        });
    }

private:
    int64_t items_;
    int64_t tasks_;
    std::array<int64_t, tuning::max_tasks + 1> starts_{};
};

}  // namespace gf::inline GATHERFUSE_BUILD::detail
