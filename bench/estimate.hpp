#pragma once

// How long some work would take on more cores than there are, if only its division into tasks held it back.

#include <algorithm>
#include <chrono>
#include <functional>
#include <gatherfuse/gatherfuse.hpp>
#include <vector>

namespace bench {

inline double seconds_of(const std::function<void()>& work) {
    const auto start = std::chrono::steady_clock::now();
    work();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

/// Runs the tasks in turn, and books each to the imagined worker that would be free first.
struct imagined_pool {
    int workers;
    double saved_seconds = 0;

    [[nodiscard]] int concurrency() const { return workers; }

    void run(std::int64_t tasks, const std::function<void(std::int64_t, int)>& task) {
        std::vector<double> busy(static_cast<std::size_t>(workers));
        for (std::int64_t next = 0; next < tasks; ++next) {
            const auto idle = std::ranges::min_element(busy);
            const double seconds = seconds_of([&] { task(next, static_cast<int>(idle - busy.begin())); });
            *idle += seconds;
            saved_seconds += seconds;
        }
        saved_seconds -= std::ranges::max(busy);
    }
};

inline double estimated_seconds(int workers, const std::function<void()>& work) {
    imagined_pool pool{workers};
    const gf::scoped_executor use(pool);
    const double in_turn = seconds_of(work);
    return in_turn - pool.saved_seconds;
}

}  // namespace bench
