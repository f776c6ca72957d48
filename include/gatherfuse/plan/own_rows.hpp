#pragma once

// An optimiser computes each row that it updates from that same row. If no row is named twice, every element is then
// read only just before it is written, and the update needs no temporary.

#include "gatherfuse/plan/overlaps.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// Whether the first `count` indices are all below `size`, and all differ. Each marks a byte, and those are counted.
template <class Index>
[[GATHERFUSE_LEAN]] bool are_distinct(const std::byte* indices, int64_t count, int64_t size) {
    const buffer storage(size + 1, 1);
    auto* const marks = storage.as<bool>();
    in_shares(size, [=](interval some) { std::fill_n(marks + some.begin, some.size(), false); });
    in_shares(count, [=](interval some) {
        for (int64_t i = some.begin; i < some.end; ++i) {
            Index index;
            std::memcpy(&index, indices + i * int64_t{sizeof index}, sizeof index);
            __atomic_store_n(marks + std::min<uint64_t>(index, static_cast<uint64_t>(size)), true, __ATOMIC_RELAXED);
        }
    });
    int64_t marked = 0;
    in_shares(size, [&marked, marks](interval some) {
        __atomic_fetch_add(&marked, count_flags(marks + some.begin, some.size()), __ATOMIC_RELAXED);
    });
    return marked == count;
}

/// How many entries a scatter's `index` has, if they lie side by side in the user's memory, and each moves its own part
/// of the destination, which has those `strides`. Otherwise 0.
[[GATHERFUSE_COLD]] inline int64_t stored_entries(const nest& shape, const leaf_entry& index,
                                                  const any_extents& strides) {
    if (index.data == nullptr || index.origin.value != nullptr) return 0;
    int64_t entries = 1;
    for (size_t v = shape.counters; v-- > 0;) {
        if (shape.loops[v] == 1 || (index.strides[v] == 0 && strides[v] != 0)) continue;
        if (index.strides[v] != entries) return 0;
        entries *= shape.loops[v];
    }
    return entries;
}

/// Whether a scatter reads `out` only where a gather by its own `index` picks the very element that it is updating.
[[GATHERFUSE_COLD]] inline bool picks_own_places(const step& scatter, const leaf_entry& index, const any_tensor& out) {
    const nest& shape = scatter.work->shape;
    const auto [strides, key_stride] = counter_strides(scatter, out);
    size_t own_reads = 0;
    bool follows_index = false;
    for (size_t n = shape.key_nodes; n < shape.nodes.size(); ++n) {
        const node_entry& node = shape.nodes[n];
        if (node.does == node_entry::role::resolve && node.slot == shape.counters) {
            const leaf_entry* const other = shape.nodes[n - 1].leaf;
            follows_index = !node.drops && node.size >= shape.nodes[1].size && other != nullptr &&
                            other->data != nullptr && other->starts_with(index) &&
                            other->element_size == index.element_size &&
                            shape.step_alike(other->strides, index.strides);
        }
        const leaf_entry* const leaf = node.leaf;
        if (leaf != nullptr && follows_index && leaf->data != nullptr && leaf->address() == out.data &&
            leaf->element_size == out.element_size && leaf->variables == shape.counters + 1 &&
            leaf->strides[shape.counters] == key_stride && shape.step_alike(leaf->strides, strides.data()))
            ++own_reads;
    }
    size_t all_reads = 0;
    for (const leaf_entry& leaf : shape.leaves) all_reads += reads_elements(shape, leaf, out) ? 1U : 0U;
    return own_reads == all_reads;
}

/// Whether a scatter in place may compute its source from `out` as it goes. It reads the index to tell, if that costs
/// much less than storing the source would.
[[GATHERFUSE_COLD]] inline bool updates_own_rows(const step& scatter, const any_tensor& out) {
    const nest& shape = scatter.work->shape;
    // A source that can fail must do so before the first write.
    if (shape.key_nodes != 2 || shape.key_leaves != 1 || (shape.traits & has::observable) != 0 ||
        !scatter.update().only_follows_index() || !scatter.start->source.tensor.is(out))
        return false;
    const leaf_entry& index = shape.leaves[0];
    const int64_t keys = shape.nodes[1].size;
    const int64_t entries = stored_entries(shape, index, counter_strides(scatter, out).first);
    const int64_t source_bytes = shape.points() * out.element_size;
    if (entries == 0 || source_bytes < std::max(entries * tuning::narrowest_fused_row_bytes, 2 * keys) ||
        keys > std::numeric_limits<std::int32_t>::max() || (index.element_size != 4 && index.element_size != 8) ||
        !picks_own_places(scatter, index, out))
        return false;
    // A negative index is read as a large one.
    return (index.element_size == 4 ? are_distinct<std::uint32_t> : are_distinct<uint64_t>)(index.address(), entries,
                                                                                            keys);
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
