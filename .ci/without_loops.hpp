#pragma once

// For clang-tidy alone. Most of its time goes into the loops that a file's expressions instantiate, which are the same
// code in every file. With these better matches, a file's own code is checked and no loop is instantiated for it.

#include <gatherfuse/gatherfuse.hpp>

namespace gf::inline GATHERFUSE_BUILD::detail {

template <order Order, class Recorder, bool Partial, bool IsResult, class Tree>
    requires(Tree::rank <= max_rank)
value_view add_erased_tree(const void* /*tree*/, program& /*plan*/) {
    return {};
}

template <class Tree, order Order>
    requires(Tree::rank <= max_rank)
inline constexpr tree_adder result_adder<Tree, Order> = add_erased_tree<Order, no_gradients, false, false, Tree>;

}  // namespace gf::inline GATHERFUSE_BUILD::detail
