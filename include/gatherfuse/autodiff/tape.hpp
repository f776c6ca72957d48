#pragma once

// Reverse mode has two levels. Within the tree of one step, `adjoint.hpp` derives the gradient at compile time. Between
// steps, this tape goes back over them at run time, and sums each value's cotangent once however many steps read it.
// Both only add steps to the program, which is then scheduled and run as a whole.

#include "gatherfuse/plan/evaluate.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// One gather from a `sparse_grad` argument.
struct sparse_lookup {
    node_id id;
    const planned_value* table;
    /// The leading dimensions that it lists, and for each entry its row-major position in those, or `dropped`.
    size_t listed;
    value_view places;
    /// Stands for what it picked, whose cotangent holds the entries' values.
    planned_value* picked;
    /// Rises with its step's place in the program, and from left to right within a step.
    std::array<int64_t, 2> order;
};

class tape {
public:
    /// Adds the steps that take the cotangent of `value`, which `tree` computed, on to that tree's leaves.
    using backward_function = void (*)(const void* tree, const value_view& value, const value_view& cotangent,
                                       tape& past);

    explicit tape(program& recorded) : plan(recorded) { plan.recording = this; }
    tape(const tape&) = delete;
    tape& operator=(const tape&) = delete;
    ~tape() { plan.recording = nullptr; }

    [[gnu::noinline, GATHERFUSE_COLD]] void record(planned_value* value, const void* tree, backward_function backward) {
        value->recorded = true;
        last_ = &plan.make<entry>(value, tree, backward, last_);
    }

    /// The cotangent so far, in the given shape. It has no value if there is none.
    [[gnu::noinline, GATHERFUSE_COLD]] value_view cotangent_of(const planned_value* value, const any_extents& shape) {
        scatter_deferred(value);
        if (value->original->cotangent == nullptr) return {};
        return plan.reshaped(*value->original->cotangent, shape);
    }

    [[gnu::noinline, GATHERFUSE_COLD]] void replace_cotangent(const planned_value* value, const value_view& cotangent) {
        value->original->cotangent = &plan.make<value_view>(cotangent);
    }

    /// Adds a contribution, which has the value's elements in row-major order under any shape.
    template <class T>
    [[gnu::noinline, GATHERFUSE_COLD]] void accumulate(const planned_value* value, value_view contribution) {
        const any_extents flat = padded(extents<1>{contribution.tensor.size()}, 1);
        if (const value_view* const before = value->original->cotangent) {
            const auto sum = make_typed_map<fn::plus, T>("gradient", leaf_of<T, 1>(plan.reshaped(*before, flat)),
                                                         leaf_of<T, 1>(plan.reshaped(contribution, flat)));
            contribution = cutter<>{plan}.add(sum, "it is a sum of cotangents");
        }
        replace_cotangent(value, contribution);
        scatter_deferred(value);
    }

    /// Calls `scatter` once the value has a cotangent to add to, or that is asked for. A few picks then need no tensor
    /// of zeros beside a dense contribution that comes later.
    [[gnu::noinline, GATHERFUSE_COLD]] void defer(const planned_value* value, function_ref<void()> scatter) {
        if (value->original->cotangent != nullptr || deferred_value_ == value->original) return scatter();
        scatter_deferred(deferred_value_);
        deferred_value_ = value->original;
        deferred_ = &plan.make<function_ref<void()>>(scatter);
    }

    /// Goes back over every step that a cotangent has reached.
    [[gnu::noinline, GATHERFUSE_COLD]] void backpropagate() {
        for (const entry* it = last_; it != nullptr; it = it->earlier) {
            const entry& next = *it;
            --position;
            if (const value_view cotangent = cotangent_of(next.value, next.value->tensor.shape))
                next.backward(next.tree, {next.value, next.value->tensor}, cotangent, *this);
        }
    }

    program& plan;
    arena_list<sparse_lookup> lookups{plan.memory()};
    /// Of the step that is being gone back over, counted from the end.
    int64_t position = 0;

private:
    struct entry {
        planned_value* value;
        const void* tree;
        backward_function backward;
        const entry* earlier;
    };

    void scatter_deferred(const planned_value* value) {
        if (value == nullptr || value->original != deferred_value_) return;
        deferred_value_ = nullptr;
        (*deferred_)();
    }

    const entry* last_ = nullptr;
    const planned_value* deferred_value_ = nullptr;
    const function_ref<void()>* deferred_ = nullptr;
};

}  // namespace gf::inline GATHERFUSE_BUILD::detail
