#pragma once

// Which threads run a loop's tasks: OpenMP's, or those of the user's executor. Nothing else starts threads.

#include <atomic>
#include <cfenv>
#include <concepts>
#include <exception>
#include <mutex>
#include <new>
#include <stdexcept>

#ifdef _OPENMP
#include <omp.h>
#endif

#include "gatherfuse/core/any_tensor.hpp"
#include "gatherfuse/core/function_ref.hpp"
#include "gatherfuse/core/inline.hpp"
#include "gatherfuse/core/tuning.hpp"

namespace gf::shared_detail {

/// What an executor is given to call.
struct task_caller {
    void (*call)(void* job, std::int64_t task, int worker);
    void* job;

    void operator()(std::int64_t task, int worker) const noexcept { call(job, task, worker); }
};

/// The settings that hold for one thread.
struct thread_scope {
    /// 0 if no `scoped_threads` is alive.
    int limit = 0;
    void* executor = nullptr;
    int (*concurrency)(void* executor) = nullptr;
    void (*run)(void* executor, std::int64_t tasks, task_caller task) = nullptr;
    /// The thread is running one of our tasks, so the cores are taken already.
    bool in_task = false;
};

inline std::atomic<int> chosen_threads{0};
inline thread_local thread_scope current_scope;

}  // namespace gf::shared_detail

namespace gf {

/// Something that calls `f(task, worker)` once for each of `tasks` tasks, in any order, and returns when all are done.
/// `worker` is below `concurrency()`, and differs between calls that overlap in time. `f` does not throw, and tasks
/// never wait for each other.
template <class Pool>
concept executor = requires(Pool& pool, std::int64_t tasks, shared_detail::task_caller task) {
    { pool.concurrency() } -> std::convertible_to<int>;
    pool.run(tasks, task);
};

/// Until the end of its scope, evaluations on this thread use `count` threads, or that many of an executor's at most.
class scoped_threads {
public:
    /// @throws std::invalid_argument if `count` is below 1.
    explicit scoped_threads(int count) : outer_(shared_detail::current_scope.limit) {
        if (count < 1) detail::fail<std::invalid_argument>("scoped_threads", count, " is below 1");
        shared_detail::current_scope.limit = count;
    }
    scoped_threads(const scoped_threads&) = delete;
    scoped_threads& operator=(const scoped_threads&) = delete;
    ~scoped_threads() { shared_detail::current_scope.limit = outer_; }

private:
    int outer_;
};

/// Until the end of its scope, evaluations on this thread run their tasks on `pool`, which must outlive it.
class scoped_executor {
public:
    template <executor Pool>
    explicit scoped_executor(Pool& pool) : outer_(shared_detail::current_scope) {
        shared_detail::thread_scope& scope = shared_detail::current_scope;
        scope.executor = const_cast<std::remove_const_t<Pool>*>(std::addressof(pool));
        scope.concurrency = [](void* erased) -> int { return static_cast<Pool*>(erased)->concurrency(); };
        scope.run = [](void* erased, std::int64_t tasks, shared_detail::task_caller task) {
            static_cast<Pool*>(erased)->run(tasks, task);
        };
    }
    scoped_executor(const scoped_executor&) = delete;
    scoped_executor& operator=(const scoped_executor&) = delete;
    ~scoped_executor() { shared_detail::current_scope = outer_; }

private:
    shared_detail::thread_scope outer_;
};

}  // namespace gf

namespace gf::inline GATHERFUSE_BUILD {

/// Sets the threads that later evaluations may use, in the whole process. 0 goes back to OpenMP's own setting.
/// @throws std::invalid_argument if `count` is negative.
inline void set_num_threads(int count) {
    if (count < 0) detail::fail<std::invalid_argument>("set_num_threads", count, " is below 0");
    shared_detail::chosen_threads.store(count, std::memory_order_relaxed);
}

/// The threads that an evaluation on this thread may use: 1 with neither OpenMP nor an executor.
[[nodiscard]] inline int num_threads() {
    const shared_detail::thread_scope& scope = shared_detail::current_scope;
    if (scope.executor != nullptr) {
        const int workers = std::max(scope.concurrency(scope.executor), 1);
        return scope.limit > 0 ? std::min(scope.limit, workers) : workers;
    }
#ifdef _OPENMP
    const int chosen = scope.limit > 0 ? scope.limit : shared_detail::chosen_threads.load(std::memory_order_relaxed);
    return chosen > 0 ? chosen : omp_get_max_threads();
#else
    return 1;
#endif
}

namespace detail {

/// The threads for that many tasks. Inside a parallel region the cores are taken already, even if it has one thread.
[[GATHERFUSE_LEAN]] inline int threads_for(int64_t tasks) {
    if (tasks <= 1 || shared_detail::current_scope.in_task) return 1;
#ifdef _OPENMP
    if (shared_detail::current_scope.executor == nullptr && omp_get_level() > 0) return 1;
#endif
    return static_cast<int>(std::min<int64_t>(tasks, num_threads()));
}

/// How many tasks that much plain work is worth.
constexpr int64_t tasks_for(int64_t work) {
    return std::clamp<int64_t>(work / tuning::task_work, 1, tuning::max_tasks);
}

/// `body(task, slot)`, where `slot` is below the number of threads and differs between calls that overlap in time.
using task_body = cold_ref<void(int64_t task, int slot)>;

/// A run of tasks that one thread starts on. That thread then finds in its own caches what it wrote in the loop before.
struct alignas(tuning::cache_line) task_share {
    std::atomic<int64_t> next;
    int64_t end;
};

/// The tasks of one loop, while several threads work on them.
class parallel_job {
public:
    /// `room` is for a share for each thread.
    parallel_job(int64_t tasks, int threads, void* room, task_body body)
        : shares_(static_cast<task_share*>(room)), threads_(threads), failed_task_(tasks), body_(body) {
        for (int slot = 0; slot < threads; ++slot)
            new (shares_ + slot) task_share{tasks * slot / threads, tasks * (slot + 1) / threads};
        std::fegetenv(&float_mode_);
    }

    void run_task(int64_t task, int slot) noexcept {
        as_worker([&] { attempt(task, slot); });
    }

    /// Runs the tasks of its own share, and then helps with the others.
    void take_tasks(int slot) noexcept {
        as_worker([&] {
            for (int turn = slot; turn < slot + threads_; ++turn) {
                task_share& share = shares_[turn < threads_ ? turn : turn - threads_];
                // Looking first spares a finished share's cache line a write by every thread.
                while (share.next.load(std::memory_order_relaxed) < share.end)
                    if (const int64_t task = share.next++; task < share.end) attempt(task, slot);
            }
        });
    }

    void rethrow_earliest_failure() const {
        if (failure_) std::rethrow_exception(failure_);
    }

private:
    /// A pooled thread keeps the rounding and flush-to-zero mode that it was started in, so it borrows the caller's.
    void as_worker(cold_ref<void()> work) const noexcept {
        std::fenv_t own_mode{};
        std::fegetenv(&own_mode);
        std::fesetenv(&float_mode_);
        const bool was_in_task = std::exchange(shared_detail::current_scope.in_task, true);
        work();
        shared_detail::current_scope.in_task = was_in_task;
        std::fesetenv(&own_mode);
    }

    /// Tasks before a failed one still run, so the failure that is reported does not depend on timing.
    [[GATHERFUSE_LEAN]] void attempt(int64_t task, int slot) noexcept {
        if (task > failed_task_.load(std::memory_order_relaxed)) return;
        if constexpr (!has_exceptions) bad_index_namer = namer_;
        GATHERFUSE_TRY { body_(task, slot); }
        GATHERFUSE_CATCH(...) {
            const std::lock_guard lock(failure_mutex_);
            if (task > failed_task_) return;
            failed_task_ = task;
            failure_ = std::current_exception();
        }
    }

    task_share* shares_;
    int threads_;
    std::atomic<int64_t> failed_task_;
    task_body body_;
    const function_ref<void()>* namer_ = has_exceptions ? nullptr : bad_index_namer;
    std::fenv_t float_mode_{};
    std::mutex failure_mutex_;
    std::exception_ptr failure_;
};

#ifdef _OPENMP
/// The size of OpenMP's team for that many `threads`. GCC's OpenMP ends those that a team leaves out, and a later loop
/// would have to start them again, so all that have a core join in, if only to wait. More threads than the machine has
/// processors would only take turns, and each loop would wait for all of them to be woken.
inline int team_for(int threads) {
    // OpenMP may count only the cores that this thread is bound to.
    static const int own_cores = omp_get_num_procs();
    static const int processors = std::max(own_cores, tuning::processors());
    return std::min(processors, std::max(threads, std::min(num_threads(), own_cores)));
}
#endif

/// Runs each task, on no more threads than `threads_for` gave, and rethrows what the earliest failing one threw.
/// Results repeat because tasks are cut by size alone, and all run the same machine code.
[[GATHERFUSE_LEAN]] inline void parallel_for(int64_t tasks, int threads, task_body body) {
    threads = static_cast<int>(std::min<int64_t>(threads, tasks));
    if (threads <= 1) {
        for (int64_t task = 0; task < tasks; ++task) body(task, 0);
        return;
    }
    void* const room =
        __builtin_alloca_with_align(static_cast<size_t>(threads) * sizeof(task_share), 8 * alignof(task_share));
    parallel_job job(tasks, threads, room, body);
    if (const shared_detail::thread_scope scope = shared_detail::current_scope; scope.executor != nullptr) {
        if (threads == scope.concurrency(scope.executor)) {
            const auto one_task = [](void* erased, int64_t task, int worker) {
                static_cast<parallel_job*>(erased)->run_task(task, worker);
            };
            scope.run(scope.executor, tasks, {one_task, &job});
        } else {
            // With fewer threads than the executor has, it gets one task for each, and those share out ours.
            const auto one_thread = [](void* erased, int64_t slot, int /*worker*/) {
                static_cast<parallel_job*>(erased)->take_tasks(static_cast<int>(slot));
            };
            const auto own_task = [](void* erased, int64_t task, int /*worker*/) {
                static_cast<parallel_job*>(erased)->run_task(task, static_cast<int>(task));
            };
            scope.run(scope.executor, threads, {threads == tasks ? +own_task : +one_thread, &job});
        }
    } else {
#ifdef _OPENMP
#pragma omp parallel num_threads(team_for(threads))
        if (const int slot = omp_get_thread_num(); slot < threads) job.take_tasks(slot);
#endif
    }
    job.rethrow_earliest_failure();
}

inline void parallel_for(int64_t tasks, task_body body) { parallel_for(tasks, threads_for(tasks), body); }

/// Shares out that many items among `tasks`. Unlike a `task_body`, `visit` may loop over elements itself.
[[gnu::noinline, GATHERFUSE_FEW_PASSES]] inline void in_shares(int64_t items, int64_t tasks,
                                                               function_ref<void(interval)> visit) {
    parallel_for(tasks, [&](int64_t task, int /*slot*/) { visit(share_of(items, tasks, task)); });
}

/// The same for items of plain work.
inline void in_shares(int64_t items, function_ref<void(interval)> visit) { in_shares(items, tasks_for(items), visit); }

}  // namespace detail
}  // namespace gf::inline GATHERFUSE_BUILD
