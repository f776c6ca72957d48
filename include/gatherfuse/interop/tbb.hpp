#pragma once

#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/task_arena.h>

#include <atomic>
#include <cstdint>

#include "gatherfuse/gatherfuse.hpp"

namespace gf {

/// An executor that runs tasks in a oneTBB arena: the one given, which must outlive it, or else the calling thread's.
class tbb_executor {
public:
    tbb_executor() = default;
    explicit tbb_executor(tbb::task_arena& arena) : arena_(&arena) {}

    [[nodiscard]] int concurrency() const {
        return arena_ != nullptr ? arena_->max_concurrency() : tbb::this_task_arena::max_concurrency();
    }

    /// Calls `task(number, worker)` for each number below `tasks`.
    template <std::invocable<std::int64_t, int> Task>
    void run(std::int64_t tasks, const Task& task) const {
        // Workers are numbered here, and not by their place in the arena: that may be past its concurrency, and a
        // thread that waits inside a user's function may start a second task in the same place.
        std::atomic<std::int64_t> next{0};
        const auto work = [&](int worker) {
            for (std::int64_t number = next++; number < tasks; number = next++) task(number, worker);
        };
        const auto workers = static_cast<int>(std::min<std::int64_t>(tasks, concurrency()));
        const auto start = [&] {
            tbb::this_task_arena::isolate([&] { tbb::parallel_for(0, workers, work, tbb::simple_partitioner()); });
        };
        arena_ != nullptr ? arena_->execute(start) : start();
    }

private:
    tbb::task_arena* arena_ = nullptr;
};

}  // namespace gf
