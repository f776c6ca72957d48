#pragma once

// What a plan knows of a loop. There is one class for each kind, such as a store, a reduction or a scatter.

#include "gatherfuse/runtime/nest.hpp"
#include "gatherfuse/runtime/partition.hpp"
#include "gatherfuse/runtime/private_copies.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// A loop, as it will be run.
struct loop_report {
    const char* what = "";
    int64_t elements = 0;
    int64_t scratch_bytes = 0;
    int64_t simd_width = 1;
    int threads = 1;
    bool by_strips = false;
    bool staged = false;
    bool loads_by_rows = false;
    bool in_pieces = false;
};

struct store_functions;

/// The typed loops of a store, and the length that rows need for its fused one.
struct fused_store {
    const store_functions* functions = nullptr;
    int64_t shortest_row = 0;
};

/// What a loop must do before its first write, once nothing else can fail.
using write_guard = cold_ref<void()>;

/// Loops are made in a plan's arena and never destroyed, so they own nothing.
class loop {
public:
    nest shape;
    /// Its `data` is set when the result has memory.
    any_target out{};
    int64_t element_size;
    /// Its result's memory is read just after it is written, or just before.
    bool stays_cached = false;

    loop(const nest& counters, int64_t element) : shape(counters), element_size(element) {}
    loop& operator=(const loop&) = delete;

    /// Before it is simplified: has a reduction take in a `counter` of its results too. Gives whether it does.
    virtual bool absorbs(size_t /*counter*/) { return false; }

    /// Settles the counters, once `out` has its strides.
    virtual void simplify() { shape.merge_counters(out.strides); }

    /// The elements that the kernel is evaluated for.
    [[nodiscard]] virtual int64_t elements() const { return shape.points(); }
    /// The value that it writes everywhere, or null if it does anything else.
    [[nodiscard]] virtual const void* only_value() const { return nullptr; }

    /// Empty unless it is a store whose kernel another loop may run in its place.
    [[nodiscard]] virtual fused_store as_fused_store() const { return {}; }
    [[nodiscard]] virtual loop_report report() const = 0;
    virtual void run(write_guard guard) = 0;

    /// Whether it loses nothing by being run on ranges of its lead counter, in turn with other loops.
    [[nodiscard]] virtual bool runs_in_blocks() const = 0;
    /// As it is run in a pass, on that many threads.
    [[nodiscard]] virtual loop_report report_in_blocks(int /*threads*/) const { return report(); }
    /// A scatter is told how many threads share out its keys, or 0 if no number of threads would. Any other loop is
    /// told how many tasks share out its rows.
    virtual void start_blocks(int64_t /*tasks*/) {}
    /// Runs `part` as a part of `task`, with `kernel` and `data` in place of its own. A task's parts come in order.
    virtual void run_block(const void* kernel, std::byte* data, const any_box& part, int64_t task) const = 0;
    virtual void finish_blocks(int64_t /*tasks*/) {}

protected:
    loop(const loop&) = default;
    ~loop() = default;

    /// Runs each of the `tasks` as one block.
    [[gnu::noinline, GATHERFUSE_COLD]] void run_tasks(const tiling& tasks) const {
        parallel_for(tasks.count(), shape.threads(tasks.count()),
                     [&](int64_t task, int /*slot*/) { run_block(shape.kernel.begin(), out.data, tasks[task], task); });
    }

    /// The counters of its kernel, and their extents. A fold hides these, since it has one more than its nest.
    [[nodiscard]] size_t all_counters() const { return shape.counters; }
    [[nodiscard]] any_extents all_extents() const { return shape.loops; }
};

/// What a plan may ask of a scatter, besides what it asks of any loop.
class updating_loop : public loop {
public:
    using loop::loop;

    /// Set with `out`.
    any_tensor destination;
    int64_t key_stride = 0;
    /// The destination has the user's own values, which a bad index must leave as they were.
    bool is_in_place = false;

    /// Whether it does nothing but apply each entry where the index says: it has no plan, and keeps its `self`.
    [[nodiscard]] virtual bool only_follows_index() const { return false; }

    /// Tells it that no two of its entries have the same key.
    virtual void assume_distinct_keys() {}

    /// Offers it the one value that its whole destination starts from. Gives whether it will write that itself.
    virtual bool starts_from(const void* element) = 0;

    /// How up to that many threads could each own some of its keys, in a pass of that many `rows`. The plan is for one
    /// row, and deals nothing if they could not.
    [[nodiscard]] virtual partition_plan owners_among(int /*threads*/, int64_t /*rows*/) const { return {}; }
    /// If they can, these two take the place of `run_block`. Each block is a chunk of the partition.
    virtual void sort_block(const void* /*kernel*/, const partition& /*parts*/, int64_t /*block*/) const {}
    virtual void run_bucket(const void* /*kernel*/, const partition& /*parts*/, int64_t /*bucket*/,
                            interval /*blocks*/) const {}
    /// Or these two do, if its keys turn out to be local: see `local_owners`. The `rows` are among `all_rows`.
    virtual void mark_zones(interval /*rows*/, int64_t /*all_rows*/, std::uint8_t* /*marks*/) const {}
    virtual void run_zones(const void* /*kernel*/, const any_box& /*part*/, interval /*zones*/) const {}

    /// Its destination, if `run_block` may be given a private copy in place of that.
    [[nodiscard]] virtual copied_destination copied() const { return {}; }
    /// How many cache lines its entries update, counting each time.
    [[nodiscard]] virtual int64_t updated_lines() const { return 0; }

    /// Null if its reduction has no identity.
    [[nodiscard]] virtual const monoid_functions* monoid() const = 0;
    /// Whether its updates may be interleaved with those of `other`, to the same destination.
    [[nodiscard]] bool commutes_with(const updating_loop& other) const {
        return monoid() != nullptr && monoid() == other.monoid() && monoid()->commutes;
    }

protected:
    ~updating_loop() = default;
};

}  // namespace gf::inline GATHERFUSE_BUILD::detail
