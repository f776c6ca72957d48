#pragma once

// Several gathers often read one index, as those of a quantised row, its scale and its bias do. Their types cannot say
// so, but a loop that is told then reads and checks that index once. The same goes for the several rows of one entry.

#include "gatherfuse/kernel/apply.hpp"
#include "gatherfuse/kernel/leaves.hpp"
#include "gatherfuse/kernel/pick.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// The outermost gathers of a kernel whose index is a stored list of `Index`, along the first of `V` counters.
template <class Kernel, size_t V, class Index>
struct list_lookups {
    static constexpr size_t count = 0;
    static void for_each(Kernel& /*kernel*/, const auto& /*visit*/) {}
};

template <class Bounds, class Body, size_t V, class Index>
struct list_lookups<pick_kernel<V, Bounds, load_kernel<Index, V, bit(0)>, Body>, V, Index> {
    static constexpr size_t count = 1;
    GATHERFUSE_INLINE static void for_each(auto& pick, const auto& visit) { visit(pick); }
};

template <class Function, class T, size_t... I, class... Children, size_t V, class Index>
struct list_lookups<apply_kernel<Function, T, std::index_sequence<I...>, Children...>, V, Index> {
    static constexpr size_t count = (size_t{} + ... + list_lookups<Children, V, Index>::count);
    GATHERFUSE_INLINE static void for_each([[maybe_unused]] auto& kernel, [[maybe_unused]] const auto& visit) {
        (list_lookups<Children, V, Index>::for_each(static_cast<slot<I, Children>&>(kernel.children).value, visit),
         ...);
    }
};

/// The type of index that several of them have, or `void`.
template <class Kernel, size_t V>
using shared_index_t =
    std::conditional_t<(list_lookups<Kernel, V, int64_t>::count > 1), int64_t,
                       std::conditional_t<(list_lookups<Kernel, V, std::int32_t>::count > 1), std::int32_t, void>>;

/// Whether a gather's `Body` is one stored value for each position, which is variable `V`.
template <class Body, size_t V>
inline constexpr bool is_stored_field = false;
template <class T, size_t V>
inline constexpr bool is_stored_field<load_kernel<T, V + 1, bit(V)>, V> = true;

/// Gives them all the index and the size of the first, with no gaps in that index. Those that pick single values get
/// one stride too. A loop then has registers enough for the rest. Says whether all this was so already. If not, the
/// kernel is spoilt.
template <size_t V, class Kernel, class Index = shared_index_t<Kernel, V>>
GATHERFUSE_INLINE bool share_lookup(Kernel& kernel) {
    const Index* list = nullptr;
    int64_t size = 0;
    int64_t field_stride = 0;
    bool has_list = false;
    bool has_field = false;
    bool agree = true;
    const auto settle = [&]<class T>(T& own, T shared)
                            GATHERFUSE_INLINE_LAMBDA { agree = std::exchange(own, shared) == shared && agree; };
    if constexpr (!std::is_void_v<Index>)
        list_lookups<Kernel, V, Index>::for_each(kernel, [&](auto& pick) GATHERFUSE_INLINE_LAMBDA {
            if (!std::exchange(has_list, true)) list = pick.index.data, size = pick.size;
            settle(pick.index.data, list);
            settle(pick.index.strides[0], int64_t{1});
            settle(pick.size, size);
            if constexpr (is_stored_field<decltype(pick.body), V>) {
                if (!std::exchange(has_field, true)) field_stride = pick.body.strides[V];
                settle(pick.body.strides[V], field_stride);
            }
        });
    return agree;
}

/// Writes into the stored indices of the outermost gathers what is so already: that they stand still along a counter.
/// The compiler then looks them up once for all its values.
template <size_t Counter>
void settle_indices(auto& /*kernel*/) {}

template <size_t Counter, size_t V, class Bounds, class Index, variable_set Uses, class Body>
GATHERFUSE_INLINE void settle_indices(pick_kernel<V, Bounds, load_kernel<Index, V, Uses>, Body>& pick) {
    pick.index.strides[Counter] = 0;
}

template <size_t Counter, class Function, class T, size_t... I, class... Children>
GATHERFUSE_INLINE void settle_indices(
    [[maybe_unused]] apply_kernel<Function, T, std::index_sequence<I...>, Children...>& kernel) {
    (settle_indices<Counter>(static_cast<slot<I, Children>&>(kernel.children).value), ...);
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
