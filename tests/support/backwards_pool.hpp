#pragma once

#include <atomic>
#include <cstdint>
#include <thread>
#include <vector>

/// Starts threads for each call, and hands out the tasks from the last to the first.
struct backwards_pool {
    int workers;
    int calls = 0;
    int64_t last_tasks = 0;

    [[nodiscard]] int concurrency() const { return workers; }
    template <class Task>
    void run(int64_t tasks, const Task& task) {
        ++calls;
        last_tasks = tasks;
        std::atomic<int64_t> left{tasks};
        std::vector<std::jthread> threads;
        threads.reserve(static_cast<size_t>(workers));
        for (int worker = 0; worker < workers; ++worker)
            threads.emplace_back([&, worker] {
                for (int64_t next = --left; next >= 0; next = --left) task(next, worker);
            });
    }
};
