#pragma once

#include "gatherfuse/core/arena.hpp"
#include "gatherfuse/expr/term.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// Pointers by node id, in a tree that branches on the bits of the scrambled id, and so needs no balancing.
class id_table {
public:
    explicit id_table(arena& memory) : memory_(memory) {}

    /// Null if there is none.
    [[nodiscard]] const void* find(node_id id) const {
        const entry* const found = link_to(id);
        return found != nullptr ? found->value : nullptr;
    }

    [[gnu::noinline, GATHERFUSE_COLD]] void set(node_id id, const void* value) {
        entry*& link = link_to(id);
        if (link == nullptr) link = ::new (memory_.allocate(sizeof(entry), alignof(entry))) entry{id};
        link->value = value;
    }

private:
    struct entry {
        node_id id;
        const void* value = nullptr;
        entry* left = nullptr;
        entry* right = nullptr;
    };

    /// The link that leads to the id's entry, or that would.
    [[GATHERFUSE_APART]] entry*& link_to(node_id id) const {
        entry** link = &root_;
        for (node_id path = scrambled(id); *link != nullptr && (*link)->id != id; path <<= 1U)
            link = path >> 63U != 0 ? &(*link)->right : &(*link)->left;
        return *link;
    }

    arena& memory_;
    mutable entry* root_ = nullptr;
};

}  // namespace gf::inline GATHERFUSE_BUILD::detail
