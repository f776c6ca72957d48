#pragma once

// The two steps that have no kernel.

#include "gatherfuse/runtime/loop.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// A function of whole tensors, which writes a row-major result.
class whole_loop final : public loop {
public:
    using function = void (*)(const void* state, const any_tensor& out, span<const any_tensor> inputs);

    whole_loop(const char* name, function fill, const void* state, const any_tensor& result,
               span<const any_tensor> inputs, span<leaf_entry> leaves)
        : loop({2, padded(extents<2>{1, result.size()}, 1), {}, leaves, 0}, result.element_size),
          name_(name),
          fill_(fill),
          state_(state),
          result_(result),
          inputs_(inputs) {}

    void simplify() override {}
    [[nodiscard]] loop_report report() const override { return {name_, elements()}; }
    void run(write_guard /*guard*/) override {
        result_.data = out.data;
        fill_(state_, result_, inputs_);
    }
    [[nodiscard]] bool runs_in_blocks() const override { return false; }
    void run_block(const void* /*kernel*/, std::byte* /*data*/, const any_box& /*part*/,
                   int64_t /*task*/) const override {}

private:
    const char* name_;
    function fill_;
    const void* state_;
    any_tensor result_;
    span<const any_tensor> inputs_;
};

/// Copies one element of a flat value. It walks all of the value as far as a plan can tell, so the steps before it may
/// join its pass, of which only the row that holds the element is then run.
class probe_loop final : public loop {
public:
    /// The kernel is the value's address, followed by the two strides of its one leaf.
    struct kernel_type {
        const std::byte* data;
        extents<2> strides{0, 1};
    };

    probe_loop(const nest& counters, int64_t element, int64_t position)
        : loop(counters, element), position_(position) {}

    void simplify() override {}
    [[nodiscard]] loop_report report() const override { return {"one element", 1}; }
    void run(write_guard /*guard*/) override { run_block(shape.kernel.begin(), out.data, {}, 0); }
    [[nodiscard]] bool runs_in_blocks() const override { return true; }
    void run_block(const void* kernel, std::byte* data, const any_box& /*part*/, int64_t /*task*/) const override {
        std::memcpy(data, displaced(static_cast<const kernel_type*>(kernel)->data, position_ * element_size),
                    static_cast<size_t>(element_size));
    }

private:
    int64_t position_;
};

}  // namespace gf::inline GATHERFUSE_BUILD::detail
