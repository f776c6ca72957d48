#pragma once

#include "gatherfuse/runtime/strips.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// The elements of one strip after another, in a tensor with any strides. It moves them to or from a buffer.
class strip_window {
public:
    /// The values span the counters `among`.
    strip_window(const strip_layout& layout, const any_target& tensor, int64_t element_size, dimension_set among = ~0U)
        : layout_(layout), tensor_(tensor), element_size_(element_size), among_(among) {}

    /// Aims at a strip. Gives its place if its elements lie side by side there, else null.
    [[GATHERFUSE_LEAN]] std::byte* aim(const any_box& strip) {
        bool resized = false;
        int64_t offset = 0;
        for (size_t v = layout_.lead; v < layout_.counters; ++v) {
            if ((among_ >> v & 1U) == 0) continue;
            resized |= std::exchange(extents_[v], strip[v].size()) != strip[v].size();
            offset += strip[v].begin * tensor_.strides[v];
        }
        if (resized) shape_move(move_, layout_, strip, among_, tensor_.strides.data(), element_size_);
        const std::byte* const before = std::exchange(place_, displaced(tensor_.data, offset * element_size_));
        stayed_ = place_ == before && !resized;
        return move_.is_one_run() ? place_ : nullptr;
    }

    /// Whether it has the same elements as for the strip before.
    [[nodiscard]] bool stayed() const { return stayed_; }

    /// Reads its elements and, if there are several `streams`, those that follow each, into buffers that are so many
    /// bytes `apart`.
    [[GATHERFUSE_LEAN]] void read(std::byte* values, int64_t streams, int64_t apart, bool prefetches) const {
        if (streams == 1) return move_in(move_, element_size_, values, place_, {.prefetches = prefetches});
        move_shape all = move_;
        all.add_inside({streams, apart, element_size_, 0});
        move_in(all, element_size_, values, place_, {.prefetches = prefetches});
    }

    void write(const std::byte* values) const {
        if (!move_.is_one_run())
            move_out(move_, element_size_, values, place_);
        else if (values != place_)
            copy_bytes(place_, values, move_.run * element_size_);
    }

    /// Writes past the cache, if the values have no gaps there. See `stream_bytes` for the `leads`.
    void stream(const std::byte* values, std::array<int64_t, 2> leads) const {
        if (!move_.is_one_run() || values == place_) return write(values);
        stream_bytes(place_, values, move_.run * element_size_, leads);
    }

    /// Fills a box of any size at once, if it has no gaps and all the bytes of the `value` are alike, as those of 0
    /// are.
    [[GATHERFUSE_LEAN]] bool filled(const any_box& part, const void* value) {
        if (!has_equal_bytes(value, element_size_) || aim(part) == nullptr) return false;
        fill_elements(place_, move_.run, value, element_size_);
        return true;
    }

private:
    const strip_layout& layout_;
    any_target tensor_;
    int64_t element_size_;
    dimension_set among_;
    any_extents extents_{};
    bool stayed_ = false;
    move_shape move_;
    std::byte* place_ = nullptr;
};

}  // namespace gf::inline GATHERFUSE_BUILD::detail
