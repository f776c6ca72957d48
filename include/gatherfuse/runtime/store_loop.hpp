#pragma once

// Writing a kernel's values to a destination: the choice of loop, and its tasks.

#include "gatherfuse/core/buffer.hpp"
#include "gatherfuse/kernel/store_rows.hpp"
#include "gatherfuse/runtime/loop.hpp"
#include "gatherfuse/runtime/panels.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

class store_loop final : public loop {
public:
    store_loop(const nest& counters, int64_t element, const store_functions& functions, const char* name = "store")
        : loop(counters, element), functions_(functions), name_(name) {}

    [[gnu::cold]] void simplify() override {
        loop::simplify();
        const row_facts rows = functions_.facts(shape.kernel.data());
        const bool adjacent = out.strides[shape.inner()] == 1;
        mode_ = {adjacent && rows.dense, adjacent && rows.unit, shape.looks_past_cache()};
        panels_ = plan_panels(shape);
    }

    [[nodiscard, gnu::cold]] loop_report report() const override {
        const int64_t lanes = mode_.dense ? functions_.simd_width : 1;
        if (panels_.columns > 0) {
            const int threads = shape.threads(size_of(panel_counts()));
            return {"store, by panels of columns", elements(), threads * panels_.bytes, lanes, threads};
        }
        const tiling tasks(shape, shape.work());
        const char* what = sweep(tasks[0]).bytes > 0 ? "store, sweeping each row into the cache"
                           : may_stream()            ? "store, streaming"
                                                     : name_;
        return {what, elements(), 0, lanes, shape.threads(tasks.count())};
    }

    void run(write_guard guard) override {
        if (panels_.columns > 0) return run_panels(guard);
        guard();
        const tiling tasks(shape, shape.work());
        const swept_rows rows = sweep(tasks[0]);
        store_mode mode = mode_;
        mode.sweep = rows.bytes > 0 ? &rows : nullptr;
        mode.prefetches = mode.prefetches && mode.sweep == nullptr;
        mode.streams = may_stream() && rows_aligned(stream_alignment);
        parallel_for(tasks.count(), shape.threads(tasks.count()),
                     [&](int64_t task, int /*slot*/) { store(shape.kernel.data(), out, tasks[task], mode); });
    }

    [[nodiscard]] bool runs_in_blocks() const override { return panels_.columns == 0; }

    [[nodiscard]] loop_report report_in_blocks() const override { return {name_, elements(), 0, report().simd_width}; }

    void run_block(const void* kernel, std::byte* data, const any_box& part, int64_t /*task*/) const override {
        store(kernel, {data, out.strides}, part, mode_);
    }

private:
    [[gnu::noinline]] void store(const void* kernel, const any_target& destination, const any_box& part,
                                 store_mode mode) const {
        mode.streams = mode.streams && part[shape.inner()].begin * element_size % stream_alignment == 0;
        (mode.unit ? functions_.unit_rows : functions_.any_rows)(kernel, destination, part, mode);
    }

    /// An update in place has the destination's lines in the cache already, so it does not stream.
    [[nodiscard, gnu::noinline, gnu::cold]] bool may_stream() const {
        const int64_t length = shape.loops[shape.inner()];
        const auto rereads = [&](const leaf_entry& leaf) {
            return leaf.data != nullptr && out.data != nullptr && leaf.address() == out.data;
        };
        return functions_.store_width > 1 && mode_.dense && elements() >= tuning::streaming_bytes() / element_size &&
               (length % functions_.store_width == 0 ||
                length * element_size >= tuning::shortest_ragged_stream_bytes) &&
               !any_leaf(shape.leaves, rereads) && rows_aligned(stream_alignment);
    }

    /// Whether every row starts on a multiple of `alignment` bytes.
    [[nodiscard, gnu::noinline, gnu::cold]] bool rows_aligned(int64_t alignment) const {
        auto bits = reinterpret_cast<std::uintptr_t>(out.data);
        for (size_t v = 0; v < shape.inner(); ++v)
            bits |= shape.loops[v] > 1 ? static_cast<std::uintptr_t>(out.strides[v] * element_size) : 0;
        return bits % static_cast<std::uintptr_t>(alignment) == 0;
    }

    /// The sweep of the first large table whose rows the kernel picks elements from.
    [[nodiscard, gnu::noinline, gnu::cold]] swept_rows sweep(const any_box& part) const {
        const size_t inner = shape.inner();
        for (const leaf_entry& leaf : shape.leaves) {
            if (!is_picked_by_element(shape, leaf) || leaf.strides[inner + 1] != 1 || leaf.strides[inner] != 0 ||
                leaf.origin.memory.size() <= tuning::private_cache_bytes)
                continue;
            const swept_rows rows = sweep_of(leaf.address(), leaf.element_size, leaf.strides, inner,
                                             leaf.through.picked_extent, part[inner].size());
            if (rows.bytes > 0) return rows;
        }
        return {};
    }

    /// How many panels there are along each counter.
    [[nodiscard]] any_extents panel_counts() const {
        any_extents counts = shape.loops;
        counts[shape.inner() - 1] = 1;
        counts[shape.inner()] = ceil_div(counts[shape.inner()], panels_.columns);
        return counts;
    }

    [[gnu::cold]] void run_panels(write_guard guard) const {
        const size_t inner = shape.inner();
        const any_extents counts = panel_counts();
        const int threads = shape.threads(size_of(counts));
        const buffer scratch(threads * panels_.bytes, 1);
        guard();
        // Half-written lines stream slowly.
        const store_mode mode{mode_.dense, false, true, may_stream() && rows_aligned(tuning::cache_line), true};
        parallel_for(size_of(counts), threads, [&](int64_t task, int slot) {
            any_box part = whole(shape.loops);
            const int64_t first = task % counts[inner] * panels_.columns;
            part[inner] = {first, std::min(shape.loops[inner], first + panels_.columns)};
            task /= counts[inner];
            for (size_t v = inner - 1; v-- > 0; task /= counts[v]) part[v] = {task % counts[v], task % counts[v] + 1};
            kernel_copy::with(shape, [&](const kernel_copy& copy) {
                pack_panels(shape, copy, part, panels_, scratch.as<std::byte>() + slot * panels_.bytes);
                store(copy.kernel(), out, part, mode);
            });
        });
    }

    const store_functions& functions_;
    const char* name_;
    store_mode mode_;
    panel_plan panels_;
};

/// The kernel of a plain copy, which needs no type but the size of an element.
struct copy_kernel {
    const std::byte* data;
    any_extents strides;
    int64_t element_size;
};

template <size_t Size>
void copy_spaced(std::byte* to, int64_t to_step, const std::byte* from, int64_t from_step, int64_t count,
                 size_t size = Size) {
    for (int64_t j = 0; j < count; ++j) std::memcpy(to + j * to_step, from + j * from_step, Size != 0 ? Size : size);
}

/// It has `max_rank` counters.
inline void copy_rows(const void* erased, const any_target& out, const any_box& part, const store_mode& /*mode*/) {
    constexpr size_t inner = max_rank - 1;
    const auto& source = *static_cast<const copy_kernel*>(erased);
    const int64_t size = source.element_size;
    const int64_t count = part[inner].size();
    const int64_t to_step = out.strides[inner] * size;
    const int64_t from_step = source.strides[inner] * size;
    const auto copy = size == 4 ? copy_spaced<4> : size == 8 ? copy_spaced<8> : copy_spaced<0>;
    any_extents at = first_point(part);
    do {
        std::byte* const to = out.data + offset_at(at, out.strides, max_rank) * size;
        const std::byte* const from = source.data + offset_at(at, source.strides, max_rank) * size;
        if (to_step == size && from_step == size)
            std::memcpy(to, from, static_cast<size_t>(count * size));
        else
            copy(to, to_step, from, from_step, count, static_cast<size_t>(size));
    } while (advance(at, part, inner));
}

inline constexpr store_functions copy_functions{[](const void* /*kernel*/) { return row_facts{}; }, copy_rows,
                                                copy_rows, 1, 1};

/// Copies between tensors of one shape that do not overlap, on this thread.
[[gnu::noinline, gnu::cold]] inline void copy_now(const any_tensor& from, const any_tensor& to) {
    if (from.size() == 0) return;
    copy_kernel kernel{from.data, from.strides, from.element_size};
    leaf_entry leaf{kernel.strides.data(), max_rank, ~variable_set{}};
    nest counters{max_rank, from.shape, {}, {&leaf, 1}, 0};
    any_target out{to.data, to.strides};
    counters.merge_counters(out.strides);
    copy_rows(&kernel, out, whole(counters.loops), {});
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
