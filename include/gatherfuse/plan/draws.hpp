#pragma once

// Inside `grad`, a program may be evaluated in parts: `custom` and `topk` evaluate their operands at once, and the
// gradient does so again. All those evaluations must see one draw of an `xt::random` operand, so it is kept while
// `grad` runs.

#include "gatherfuse/core/function_ref.hpp"
#include "gatherfuse/expr/id_table.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// One call of `grad` on this thread, with those inside it.
class gradient_scope {
public:
    gradient_scope() : outermost_(current == nullptr) {
        if (outermost_) current = this;
    }
    gradient_scope(const gradient_scope&) = delete;
    gradient_scope& operator=(const gradient_scope&) = delete;
    ~gradient_scope() {
        if (outermost_) current = nullptr;
    }

    static inline thread_local gradient_scope* current = nullptr;

    const node_id id = fresh_id();

    /// The elements of the operand with this id, which `draw` writes the first time.
    const std::byte* drawn(node_id operand, int64_t bytes, function_ref<void(void*)> draw) {
        if (draws_.find(operand) == nullptr) {
            void* const elements = memory_.allocate(static_cast<size_t>(bytes), alignof(std::max_align_t));
            draw(elements);
            draws_.set(operand, elements);
        }
        return static_cast<const std::byte*>(draws_.find(operand));
    }

private:
    bool outermost_;
    arena memory_;
    id_table draws_{memory_};
};

}  // namespace gf::inline GATHERFUSE_BUILD::detail
