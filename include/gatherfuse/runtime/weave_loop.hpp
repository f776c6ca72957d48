#pragma once

// Writes a tensor whose last dimension has one element from each of several parts, as a `stack` along it does. One loop
// for each part would write every line of it several times, and part the structs that they all read as often. This loop
// has all their kernels: it stages a strip of their operands once, computes each part into a buffer, and weaves those.

#include "gatherfuse/runtime/staging.hpp"
#include "gatherfuse/runtime/store_loop.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// A `strip_function` that takes an element from each of the `parts` in turn, `count` times. Unless its state is null,
/// it prefetches what follows in `out`.
template <class T, size_t... Part>
[[GATHERFUSE_APART]] void weave(const void* state, void* out, const void* const* parts, int64_t count) {
    const bool prefetches = state != nullptr;
    constexpr int64_t turn = sizeof...(Part);
    constexpr int64_t piece = tuning::cache_line / sizeof(T);
    const std::array<const T*, sizeof...(Part)> from{static_cast<const T*>(parts[Part])...};
    T* const to = static_cast<T*>(out);
    const auto take_turn = [=](int64_t j)
                               GATHERFUSE_INLINE_LAMBDA { ((to[j * turn + int64_t{Part}] = from[Part][j]), ...); };
    int64_t done = 0;
    for (; done + piece <= count; done += piece) {
        if (prefetches)
            (prefetch_line(displaced(to + done * turn + int64_t{Part} * piece, tuning::woven_ahead_bytes)), ...);
        for_each_independent<piece>({done, done + piece}, take_turn);
    }
    for_each_scalar({done, count}, take_turn);
}

template <class T, size_t Parts>
inline constexpr strip_function weave_for =
    []<size_t... Part>(std::index_sequence<Part...>) { return weave<T, Part...>; }(std::make_index_sequence<Parts>());

/// One part of a weave: a nest with the counters of all of them.
struct woven_part {
    nest shape;
    /// Those of its fused loop. If null, its kernel is a `copy_kernel` that reads elements in row-major order.
    const store_functions* functions = nullptr;
    /// Where its kernel lies in the weave's.
    int64_t offset = 0;
};

/// One of its elements is a row of the result, which is row-major.
class weave_loop final : public loop {
public:
    /// The `parts` must live as long as their nests' memory. Their own kernels stay as they are.
    [[gnu::noinline, GATHERFUSE_COLD]] weave_loop(span<woven_part> parts, int64_t part_size, strip_function function)
        : loop(joined(parts), part_size * static_cast<int64_t>(parts.size())),
          parts_(parts),
          part_size_(part_size),
          weave_(function),
          prefetches_(shape.looks_past_cache()),
          waits_on_memory_(shape.points() > tuning::largest_cached_weave_bytes / element_size) {
        any_extents strides = row_major_strides(shape.loops);
        shape.merge_counters(strides);
        int64_t computed = 0;
        for (const woven_part& part : parts) computed += part.functions != nullptr ? 1 : 0;
        // Strips are stretches of the loop's order, so each has its rows of the result side by side.
        staging_ = staging::of(shape, fits_all, computed * part_size, [&](strip_layout& layout, int64_t points) {
            layout.cover(waits_on_memory_ ? std::min(points, tuning::uncached_weave_points) : points);
        });
    }

    /// Whether every part's fused loop can run, on rows of at least that length. If not, it must not be made a step.
    [[nodiscard]] bool serves(int64_t shortest_row) const {
        return staging_ != nullptr && shape.loops[shape.inner()] >= shortest_row;
    }

    void simplify() override { out.strides = row_major_strides(shape.loops); }

    [[nodiscard]] loop_report report() const override {
        return {"weave", elements(), 0, 1, shape.threads(cut_into_tasks().count()), false, true};
    }

    [[GATHERFUSE_COLD]] void run(write_guard guard) override {
        guard();
        run_tasks(cut_into_tasks());
    }

    [[nodiscard]] bool runs_in_blocks() const override { return true; }

    [[GATHERFUSE_COLD]] void run_block(const void* kernel, std::byte* data, const any_box& part,
                                       int64_t /*task*/) const override {
        staging_->run(kernel, part, [&](const void* staged, const any_box& strip, std::byte* spare) {
            weave_strip(static_cast<const std::byte*>(staged), data, strip, spare);
        });
    }

private:
    /// A kernel that starts with the list of `parts`, and goes on with a copy of each one's.
    [[GATHERFUSE_COLD]] static nest joined(span<woven_part> parts) {
        arena& memory = *parts[0].shape.memory;
        int64_t bytes = tuning::cache_line;
        size_t leaves = 0;
        for (woven_part& part : parts) {
            part.offset = std::exchange(bytes, bytes + whole_lines(static_cast<int64_t>(part.shape.kernel.size())));
            leaves += part.shape.leaves.size();
        }
        auto* const kernel = static_cast<std::byte*>(memory.allocate(static_cast<size_t>(bytes), tuning::cache_line));
        std::memcpy(kernel, &parts, sizeof parts);
        nest all{parts[0].shape.counters,
                 parts[0].shape.loops,
                 {kernel, static_cast<size_t>(bytes)},
                 memory.room_for<leaf_entry>(leaves),
                 0,
                 {},
                 &memory};
        leaf_entry* next = all.leaves.begin();
        for (const woven_part& part : parts) {
            std::memcpy(kernel + part.offset, part.shape.kernel.begin(), part.shape.kernel.size());
            const kernel_copy copy(part.shape, kernel + part.offset);
            for (const leaf_entry& leaf : part.shape.leaves) ::new (next++) leaf_entry(copy.own(leaf));
            all.traits |= part.shape.traits;
        }
        return all;
    }

    [[GATHERFUSE_COLD]] static bool fits_all(const void* kernel) {
        const auto* const bytes = static_cast<const std::byte*>(kernel);
        span<woven_part> parts;
        std::memcpy(static_cast<void*>(&parts), bytes, sizeof parts);
        bool fits = true;
        for (const woven_part& part : parts)
            fits = fits && (part.functions == nullptr || part.functions->fits(bytes + part.offset));
        return fits;
    }

    [[nodiscard]] tiling cut_into_tasks() const { return {shape, shape.work() * static_cast<int64_t>(parts_.size())}; }

    [[GATHERFUSE_LEAN]] void weave_strip(const std::byte* kernel, std::byte* data, const any_box& strip,
                                         std::byte* spare) const {
        int64_t first = 0;
        int64_t count = 1;
        for (size_t v = 0; v < shape.counters; ++v) first += strip[v].begin * out.strides[v], count *= strip[v].size();
        std::array<const void*, tuning::most_woven_parts> values;
        const void** next = values.data();
        for (const woven_part& part : parts_) {
            if (part.functions == nullptr) {
                *next++ =
                    displaced(reinterpret_cast<const copy_kernel*>(kernel + part.offset)->data, first * part_size_);
                continue;
            }
            part.functions->rows(kernel + part.offset, {displaced(spare, -first * part_size_), out.strides}, strip,
                                 {prefetches_});
            *next++ = std::exchange(spare, spare + count * part_size_);
        }
        weave_(waits_on_memory_ ? this : nullptr, data + first * element_size, values.data(), count);
    }

    span<woven_part> parts_;
    int64_t part_size_;
    strip_function weave_;
    bool prefetches_;
    bool waits_on_memory_;
    const staging* staging_ = nullptr;
};

}  // namespace gf::inline GATHERFUSE_BUILD::detail
