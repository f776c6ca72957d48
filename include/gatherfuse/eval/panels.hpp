#pragma once

// A gather of single elements down the columns of a wide table touches a new cache line at each lookup. Copying a
// narrow panel of columns first, and finishing those columns of the result, keeps every lookup in the cache.

#include "gatherfuse/eval/loops.hpp"
#include "gatherfuse/kernel/pick.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// Whether some gather's index changes with variable `Inner`, and its body with variable `Other`.
template <class Kernel, size_t Inner, size_t Other>
inline constexpr bool picks_along = false;
template <template <class...> class Node, class... Children, size_t Inner, size_t Other>
inline constexpr bool picks_along<Node<Children...>, Inner, Other> = (picks_along<Children, Inner, Other> || ...);
template <size_t Slot, class Bounds, class Index, class Body, size_t Inner, size_t Other>
inline constexpr bool picks_along<pick_kernel<Slot, Bounds, Index, Body>, Inner, Other> =
    depends_on<Index>(bit(Inner)) && depends_on<Body>(bit(Other));

template <class Kernel, size_t Inner>
inline constexpr bool picks_columns = picks_along<Kernel, Inner, Inner>;

/// Calls `visit` on every node that will run, parents first. A branch that is not taken has no memory behind it.
template <class Kernel, class Visit>
void visit_nodes(Kernel& kernel, const Visit& visit) {
    visit(kernel);
    if constexpr (requires { kernel.takes_second; })
        kernel.takes_second ? visit_nodes(child<1>(kernel), visit) : visit_nodes(child<0>(kernel), visit);
    else if constexpr (requires { kernel.children; })
        hana::for_each(kernel.children, [&](auto& below) { visit_nodes(below, visit); });
}

template <class Kernel, size_t V>
concept is_outermost_pick = Kernel::slot == V;

template <class Kernel, size_t Variables>
concept is_load_of = requires { Kernel::table_bytes; } && std::same_as<decltype(Kernel::strides), point<Variables>>;

/// Calls `visit(leaf, rows)` for each large table that is read at a picked row and the loop's own column.
template <size_t V, class Kernel, class Visit>
void visit_tables(Kernel& kernel, const point<V>& loops, const Visit& visit) {
    visit_nodes(kernel, [&]<class Node>(Node& node) {
        if constexpr (is_outermost_pick<Node, V> && picks_columns<std::remove_const_t<Node>, V - 1>)
            visit_nodes(child<1>(node), [&]<class Leaf>(Leaf& leaf) {
                if constexpr (is_load_of<Leaf, V + 1>)
                    if (leaf.strides[V - 1] == 1 && leaf.strides[V - 2] == 0 && leaf.strides[V] != 0 &&
                        2 * loops[V - 2] >= node.size &&
                        node.size * loops[V - 1] * int64_t{sizeof(value_t<Leaf>)} > near_bytes)
                        visit(leaf, node.size);
            });
    });
}

struct panel_plan {
    /// 0 if panels would not help.
    int64_t columns = 0;
    int64_t bytes = 0;
};

template <size_t V, class Kernel>
panel_plan plan_panels(const Kernel& kernel, const point<V>& loops) {
    int64_t column_bytes = 0;
    visit_tables(kernel, loops, [&]<class Leaf>(const Leaf& /*leaf*/, int64_t rows) {
        column_bytes += rows * int64_t{sizeof(value_t<Leaf>)};
    });
    if (column_bytes == 0) return {};
    constexpr int64_t narrowest = 16;
    const int64_t columns = std::min<int64_t>(near_bytes / column_bytes / narrowest, 4) * narrowest;
    if (columns == 0 || 2 * columns > loops[V - 1]) return {};
    return {columns, columns * column_bytes};
}

template <class T>
[[gnu::noinline]] void pack_panel(T* __restrict panel, const T* __restrict table, int64_t stride, int64_t rows,
                                  int64_t columns) {
    for (int64_t row = 0; row < rows; ++row) {
        if (row + 2 * prefetch_distance < rows)
            prefetch_bytes(table + (row + 2 * prefetch_distance) * stride, columns * int64_t{sizeof(T)});
        std::copy_n(table + row * stride, columns, panel + row * columns);
    }
}

/// Copies the columns of `part` into `scratch`, and points the kernel's tables at the copies.
template <size_t V, class Kernel>
void pack_tables(Kernel& kernel, const point<V>& loops, const box<V>& part, const panel_plan& plan,
                 std::byte* scratch) {
    visit_tables(kernel, loops, [&]<class Leaf>(Leaf& leaf, int64_t rows) {
        using T = value_t<Leaf>;
        const interval columns = part[V - 1];
        const T* table = leaf.data;
        for (size_t v = 0; v < V; ++v) table += part[v].begin * leaf.strides[v];
        T* panel = reinterpret_cast<T*>(scratch);
        pack_panel(panel, table, leaf.strides[V], rows, columns.size());
        leaf.data = panel - columns.begin;
        leaf.strides = {};
        leaf.strides[V - 1] = 1;
        leaf.strides[V] = columns.size();
        scratch += rows * plan.columns * int64_t{sizeof(T)};
    });
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
