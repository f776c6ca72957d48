#pragma once

#include <map>
#include <memory_resource>

#include "gatherfuse/expr/term.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// Pointers by node id. Every such table is this one class, because each kind of standard map adds to every user's
/// compile time.
class id_table {
public:
    explicit id_table(std::pmr::memory_resource& memory) : entries_(&memory) {}

    [[nodiscard, gnu::noinline, gnu::cold]] const void* find(node_id id) const {
        const auto found = entries_.find(id);
        return found == entries_.end() ? nullptr : found->second;
    }
    [[gnu::noinline, gnu::cold]] void set(node_id id, const void* value) { entries_[id] = value; }

private:
    std::pmr::map<node_id, const void*> entries_;
};

}  // namespace gf::inline GATHERFUSE_BUILD::detail
