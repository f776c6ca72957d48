#pragma once

// A fused loop needs unit steps along its rows. Where only that keeps it from a store, each strip of the other operands
// is first moved into a buffer, and the loop reads those. That is one pass for each such operand, where strips would
// make one for each function too.

#include "gatherfuse/kernel/store_rows.hpp"
#include "gatherfuse/runtime/strip_window.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

class staging {
public:
    /// Null unless the kernel would then `fit`. `shape_for` is that of a `strip_program`. The result lives as long as
    /// the nest's memory.
    [[gnu::noinline, GATHERFUSE_COLD]] static const staging* of(const nest& shape, fit_test fits, int64_t element_size,
                                                                function_ref<void(strip_layout&, int64_t)> shape_for) {
        auto* const made =
            ::new (shape.memory->allocate(sizeof(staging), alignof(staging))) staging(shape, element_size);
        if (!made->serves(fits)) return nullptr;
        for (int64_t points = tuning::strip_points; points > 0; points /= 2) {
            shape_for(made->layout, points);
            if (made->place_buffers() <= tuning::first_cache_bytes) return made;
        }
        return nullptr;
    }

    strip_layout layout;

    /// Runs `rows` on `part`. `kernel` is the nest's own, or a copy of it.
    [[GATHERFUSE_LEAN]] void store(rows_loop rows, const void* kernel, const any_target& out, const any_box& part,
                                   bool prefetches) const {
        alignas(tuning::cache_line) std::array<std::byte, tuning::first_cache_bytes> buffers;
        auto* const windows = static_cast<strip_window*>(__builtin_alloca(operands_.size() * sizeof(strip_window) + 1));
        const kernel_copy given(shape_, kernel);
        for (size_t i = 0; i < operands_.size(); ++i) {
            const leaf_entry leaf = given.own(*operands_[i].leaf);
            any_target tensor{const_cast<std::byte*>(leaf.address()), {}};
            std::copy_n(leaf.strides, shape_.counters, tensor.strides.data());
            ::new (windows + i) strip_window(layout, tensor, leaf.element_size, operands_[i].spans);
        }
        strip_window result(layout, out, element_size_);
        kernel_copy::with(shape_, kernel, [&](const kernel_copy& copy) {
            for_each_strip(layout, part, [&](const any_box& strip) {
                for (size_t i = 0; i < operands_.size(); ++i)
                    stage(operands_[i], windows[i], copy, strip, buffers.data());
                if (out.strides[shape_.inner()] == 1) return rows(copy.kernel(), out, strip, {prefetches});
                rows(copy.kernel(), packed(buffers.data(), strip, ~0U, element_size_), strip, {prefetches});
                result.aim(strip);
                result.write(buffers.data());
            });
        });
    }

private:
    struct operand {
        const leaf_entry* leaf;
        dimension_set spans = 0;
        /// An earlier one that has the same elements, and whose buffer it shares. Null if there is none.
        const operand* twin = nullptr;
        int64_t offset = 0;
    };

    [[GATHERFUSE_COLD]] staging(const nest& shape, int64_t element_size)
        : layout{.counters = shape.counters, .loops = shape.loops},
          shape_(shape),
          element_size_(element_size),
          operands_(*shape.memory, shape.leaves.size()) {
        for (const leaf_entry& leaf : shape.leaves) {
            if (leaf.data == nullptr || leaf.variables != shape.counters) continue;
            if (const int64_t step = leaf.strides[shape.inner()]; step == 0 || step == 1) continue;
            operand next{&leaf};
            for (size_t v = 0; v < shape.counters; ++v) next.spans |= leaf.strides[v] != 0 ? 1U << v : 0U;
            for (const operand& earlier : operands_)
                if (earlier.leaf->starts_with(leaf) && earlier.leaf->element_size == leaf.element_size &&
                    shape.step_alike(earlier.leaf->strides, leaf.strides))
                    next.twin = &earlier;
            operands_.push_back(next);
        }
    }

    [[nodiscard, GATHERFUSE_COLD]] bool serves(fit_test fits) const {
        bool fitted = false;
        kernel_copy::with(shape_, shape_.kernel.begin(), [&](const kernel_copy& copy) {
            for (const operand& next : operands_) copy.own(*next.leaf).strides[shape_.inner()] = 1;
            fitted = fits(copy.kernel());
        });
        return fitted;
    }

    /// The first buffer is the result's. Gives the bytes of all.
    [[GATHERFUSE_COLD]] int64_t place_buffers() {
        int64_t bytes = whole_lines(layout.points() * element_size_);
        for (operand& next : operands_) {
            next.offset = next.twin != nullptr ? next.twin->offset : bytes;
            if (next.twin == nullptr)
                bytes += whole_lines(layout.points(next.spans) * next.leaf->element_size + repeat_overrun);
        }
        return bytes;
    }

    /// A `buffer` that has a strip's values along the counters that it `spans`, as a tensor of the whole loop.
    [[nodiscard, GATHERFUSE_LEAN]] any_target packed(std::byte* buffer, const any_box& strip, dimension_set spans,
                                                     int64_t element_size) const {
        any_target tensor{buffer, {}};
        int64_t step = 1;
        for (size_t v = shape_.counters; v-- > 0;) {
            if ((spans >> v & 1U) == 0) continue;
            tensor.strides[v] = step;
            tensor.data = displaced(tensor.data, -strip[v].begin * step * element_size);
            step *= strip[v].size();
        }
        return tensor;
    }

    /// Fills an operand's buffer for a strip, and has the `copy` read that.
    [[GATHERFUSE_LEAN]] void stage(const operand& next, strip_window& window, const kernel_copy& copy,
                                   const any_box& strip, std::byte* buffers) const {
        window.aim(strip);
        if (window.stayed()) return;
        if (next.twin == nullptr)
            window.read(buffers + next.offset, next.leaf->origin.memory.size() > tuning::private_cache_bytes);
        const leaf_entry leaf = copy.own(*next.leaf);
        const any_target staged = packed(buffers + next.offset, strip, next.spans, leaf.element_size);
        point_leaf(leaf, staged.data);
        std::copy_n(staged.strides.data(), shape_.counters, leaf.strides);
    }

    const nest& shape_;
    int64_t element_size_;
    arena_list<operand> operands_;
};

}  // namespace gf::inline GATHERFUSE_BUILD::detail
