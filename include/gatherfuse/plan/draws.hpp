#pragma once

// Inside `grad`, a program may be evaluated in parts: `custom` and `topk` evaluate their operands at once, and the
// gradient does so again. All those evaluations must see one draw of an `xt::random` operand, so it is kept while
// `grad` runs.

#include <forward_list>

#include "gatherfuse/core/buffer.hpp"
#include "gatherfuse/core/function_ref.hpp"
#include "gatherfuse/expr/term.hpp"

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
        for (const kept_draw& kept : draws_)
            if (kept.operand == operand) return kept.elements.as<std::byte>();
        buffer elements(bytes, 1);
        draw(elements.as<void>());
        return draws_.emplace_front(operand, std::move(elements)).elements.as<std::byte>();
    }

private:
    struct kept_draw {
        node_id operand;
        buffer elements;
    };

    bool outermost_;
    std::forward_list<kept_draw> draws_;
};

}  // namespace gf::inline GATHERFUSE_BUILD::detail
