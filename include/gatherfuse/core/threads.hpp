#pragma once

#include <atomic>
#include <cfenv>
#include <exception>
#include <stdexcept>

#ifdef _OPENMP
#include <omp.h>
#endif

#include "gatherfuse/core/shape.hpp"

namespace gf::shared_detail {
inline std::atomic<int> chosen_threads{0};
}

namespace gf::inline GATHERFUSE_BUILD {

/// Sets the threads that later evaluations may use, in the whole process. 0 goes back to OpenMP's own setting.
/// @throws std::invalid_argument if `count` is negative.
inline void set_num_threads(int count) {
    if (count < 0) detail::fail<std::invalid_argument>("set_num_threads", count, " is below 0");
    shared_detail::chosen_threads.store(count, std::memory_order_relaxed);
}

/// The threads that an evaluation may use: always 1 without OpenMP.
[[nodiscard]] inline int num_threads() {
#ifdef _OPENMP
    const int chosen = shared_detail::chosen_threads.load(std::memory_order_relaxed);
    return chosen > 0 ? chosen : omp_get_max_threads();
#else
    return 1;
#endif
}

namespace detail {

/// Inside a parallel region, the user's or ours, the cores are taken already. A region of one thread counts too.
inline int threads_for(int64_t tasks) {
#ifdef _OPENMP
    if (tasks > 1 && omp_get_level() == 0) return static_cast<int>(std::min<int64_t>(tasks, num_threads()));
#endif
    static_cast<void>(tasks);
    return 1;
}

/// Gives a worker the caller's rounding and flush-to-zero mode for a while. Pooled threads otherwise keep the mode that
/// they were started in.
class borrowed_float_mode {
public:
    explicit borrowed_float_mode(const std::fenv_t& mode) {
        std::fegetenv(&own_);
        std::fesetenv(&mode);
    }
    borrowed_float_mode(const borrowed_float_mode&) = delete;
    borrowed_float_mode& operator=(const borrowed_float_mode&) = delete;
    ~borrowed_float_mode() { std::fesetenv(&own_); }

private:
    std::fenv_t own_{};
};

using task_function = void (*)(const void* body, int64_t task, int worker);

[[gnu::noinline]] inline void run_tasks(int64_t tasks, int threads, task_function run, const void* body) {
    if (threads <= 1) {
        for (int64_t task = 0; task < tasks; ++task) run(body, task, 0);
        return;
    }
#ifdef _OPENMP
    std::atomic<int64_t> next{0};
    int64_t failed_task = tasks;
    std::exception_ptr failure;
    std::fenv_t mode{};
    std::fegetenv(&mode);
#pragma omp parallel num_threads(threads)
    {
        const borrowed_float_mode borrowed(mode);
        for (int64_t task = next++; task < tasks; task = next++) {
            try {
                run(body, task, omp_get_thread_num());
            } catch (...) {
                // Tasks start in order, so the earliest failure is among those already started.
                next = tasks;
#pragma omp critical(gatherfuse_failure)
                if (task < failed_task) {
                    failed_task = task;
                    failure = std::current_exception();
                }
            }
        }
    }
    if (failure) std::rethrow_exception(failure);
#endif
}

/// Runs `body(task, worker)` for each task, and rethrows what the earliest failing one threw.
/// Results repeat because tasks are cut by size alone, and all run the same machine code.
template <class Body>
void parallel_for(int64_t tasks, int threads, const Body& body) {
    const task_function run = [](const void* erased, int64_t task, int worker) {
        (*static_cast<const Body*>(erased))(task, worker);
    };
    run_tasks(tasks, threads, run, &body);
}

template <class Body>
void parallel_for(int64_t tasks, const Body& body) {
    parallel_for(tasks, threads_for(tasks), body);
}

/// The positions [begin, end).
struct interval {
    int64_t begin;
    int64_t end;

    [[nodiscard]] constexpr int64_t size() const { return end - begin; }
    [[nodiscard]] constexpr bool holds(int64_t position) const {
        return static_cast<uint64_t>(position - begin) < static_cast<uint64_t>(size());
    }
};

/// Part `part` of [0, count), cut into `parts` nearly equal ones.
constexpr interval share_of(int64_t count, int64_t parts, int64_t part) {
    const auto edge = [&](int64_t k) { return count / parts * k + std::min(k, count % parts); };
    return {edge(part), edge(part + 1)};
}

}  // namespace detail
}  // namespace gf::inline GATHERFUSE_BUILD
