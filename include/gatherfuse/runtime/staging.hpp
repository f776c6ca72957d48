#pragma once

// A fused loop needs unit steps along its rows. Where only that keeps it from a job, each strip of the other operands
// is first moved into a buffer, and the loop reads those. That is one pass for each such operand, where strips would
// make one for each function too. Short rows are *joined* into long ones in the same way, if the operands whose rows do
// not run on into each other are moved.

#include "gatherfuse/runtime/strip_window.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

class staging {
public:
    /// Null unless the kernel has a fused loop, and would then `fit` it. `shape_for` is that of a `strip_program`. A
    /// spare buffer has `spare_size` bytes for each point. The result lives as long as the nest's memory.
    [[gnu::noinline, GATHERFUSE_COLD]] static const staging* of(const nest& shape, fit_test fits, int64_t spare_size,
                                                                cold_ref<void(strip_layout&, int64_t)> shape_for,
                                                                bool joins_rows = false) {
        if (fits == nullptr || (shape.traits & has::strips_only) != 0) return nullptr;
        auto* const made = ::new (shape.memory->allocate(sizeof(staging), alignof(staging))) staging(shape, joins_rows);
        if (!made->serves(fits)) return nullptr;
        for (int64_t points = tuning::strip_points; points > 0; points /= 2) {
            shape_for(made->layout, points);
            if (made->place_buffers(spare_size) <= tuning::first_cache_bytes) return made;
        }
        return nullptr;
    }

    strip_layout layout;

    /// Calls `visit` with a kernel that fits, for each strip of `part`. `kernel` is the nest's own, or a copy of it.
    [[GATHERFUSE_LEAN]] void run(
        const void* kernel, const any_box& part,
        cold_ref<void(const void* staged, const any_box& strip, std::byte* spare)> visit) const {
        alignas(tuning::cache_line) std::array<std::byte, tuning::first_cache_bytes> buffers;
        auto* const windows = static_cast<strip_window*>(__builtin_alloca(readers_ * sizeof(strip_window) + 1));
        const kernel_copy given(shape_, kernel);
        strip_window* window = windows;
        for (const operand& next : operands_) {
            if (next.streams == 0) continue;
            const leaf_entry leaf = given.own(*next.leaf);
            any_target tensor{displaced(leaf.address(), -next.stream * leaf.element_size), {}};
            std::copy_n(leaf.strides, shape_.counters, tensor.strides.data());
            ::new (window++) strip_window(layout, tensor, leaf.element_size, next.spans);
        }
        kernel_copy::with(shape_, kernel, [&](const kernel_copy& copy) {
            for_each_strip(layout, part, [&](const any_box& strip) {
                window = windows;
                for (const operand& next : operands_)
                    if (next.streams > 0) stage(next, *window++, copy, strip, buffers.data());
                visit(copy.kernel(), joins_rows_ ? joined(strip) : strip, buffers.data());
            });
        });
    }

private:
    struct operand {
        const leaf_entry* leaf;
        dimension_set spans = 0;
        /// The one that fills its buffer, which may be itself, and which of that one's buffers it is.
        const operand* reader = nullptr;
        int64_t stream = 0;
        /// How many buffers it fills, one after another. Neighbouring members of a struct are read together.
        int64_t streams = 0;
        /// Where the first lies among all the buffers, and the bytes of each.
        int64_t offset = 0;
        int64_t bytes = 0;
    };

    [[GATHERFUSE_COLD]] staging(const nest& shape, bool joins_rows)
        : layout{.counters = shape.counters, .loops = shape.loops},
          shape_(shape),
          operands_(*shape.memory, shape.leaves.size()),
          joins_rows_(joins_rows) {
        for (const leaf_entry& leaf : shape.leaves) {
            if (leaf.data == nullptr || leaf.variables != shape.counters) continue;
            const int64_t step = leaf.strides[shape.inner()];
            if ((step == 0 || step == 1) && (!joins_rows || shape.runs_on(leaf.strides))) continue;
            operand next{&leaf, joins_rows ? 3U << (shape.inner() - 1) : 0U};
            for (size_t v = 0; v < shape.counters; ++v) next.spans |= leaf.strides[v] != 0 ? 1U << v : 0U;
            operands_.push_back(next);
        }
        for (operand& first : operands_)
            if (first.reader == nullptr) read_together(first);
    }

    /// Has `first` read for itself, and for those beside it that have no reader yet.
    [[GATHERFUSE_COLD]] void read_together(operand& first) {
        member_finder finder(shape_.counters, shape_.loops, *first.leaf);
        for (const operand& other : operands_)
            if (other.reader == nullptr) finder.note(finder.distance(*other.leaf));
        const interval members = finder.members();
        first.streams = members.size();
        ++readers_;
        for (operand& other : operands_)
            if (const int64_t found = finder.distance(*other.leaf); other.reader == nullptr && members.holds(found))
                other.reader = &first, other.stream = found - members.begin;
    }

    [[nodiscard, GATHERFUSE_COLD]] bool serves(fit_test fits) const {
        return would_fit(shape_, fits, [&](const kernel_copy& copy) {
            for (const operand& next : operands_) copy.own(next.leaf->strides)[shape_.inner()] = 1;
        });
    }

    /// The spare buffer comes first. Gives the bytes of all.
    [[GATHERFUSE_COLD]] int64_t place_buffers(int64_t spare_size) {
        int64_t bytes = whole_lines(layout.points() * spare_size);
        for (operand& next : operands_) {
            next.bytes = whole_lines(layout.points(next.spans) * next.leaf->element_size);
            next.offset = std::exchange(bytes, bytes + next.streams * next.bytes);
        }
        return bytes;
    }

    /// Whole rows as one.
    [[nodiscard]] any_box joined(any_box strip) const {
        const size_t inner = shape_.inner();
        if (strip[inner].size() != shape_.loops[inner]) return strip;
        strip[inner].end *= strip[inner - 1].size();
        strip[inner - 1].end = strip[inner - 1].begin + 1;
        return strip;
    }

    /// Fills a `reader`'s buffers for a strip, and has the `copy` of each operand that it serves read its own.
    [[GATHERFUSE_LEAN]] void stage(const operand& reader, strip_window& window, const kernel_copy& copy,
                                   const any_box& strip, std::byte* buffers) const {
        window.aim(strip);
        if (!window.stayed())
            window.read(buffers + reader.offset, reader.streams, reader.bytes,
                        reader.leaf->origin.memory.size() > tuning::private_cache_bytes);
        const any_target staged =
            layout.packed(buffers + reader.offset, strip, reader.spans, reader.leaf->element_size);
        const size_t outer = shape_.inner() - 1;
        for (const operand& next : operands_) {
            if (next.reader != &reader) continue;
            // A row that is repeated for joining may have a type that ignores the row's number.
            const int64_t ignored =
                joins_rows_ && (next.leaf->uses & bit(outer)) == 0 ? strip[outer].begin * staged.strides[outer] : 0;
            copy.point(*next.leaf,
                       displaced(staged.data, next.stream * reader.bytes + ignored * next.leaf->element_size));
            copy.set_strides(*next.leaf, staged.strides, shape_.counters);
        }
    }

    const nest& shape_;
    arena_list<operand> operands_;
    size_t readers_ = 0;
    bool joins_rows_;
};

}  // namespace gf::inline GATHERFUSE_BUILD::detail
