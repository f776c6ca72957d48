#pragma once

// Destinations: containers, views and adaptors, with what each allows.

#include <vector>

#include "gatherfuse/core/any_tensor.hpp"
#include "gatherfuse/core/function_ref.hpp"
#include "gatherfuse/expr/leaves.hpp"
#include "gatherfuse/expr/operand.hpp"
#include "gatherfuse/plan/writable.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

template <class T, size_t N>
using row_major_tensor = xt::xtensor<T, N, xt::layout_type::row_major>;

template <class Node>
using tensor_t = row_major_tensor<value_t<Node>, Node::rank>;

template <size_t N, class Destination>
inline bool has_shape(const Destination& out, const extents<N>& shape) {
    if constexpr (is_resizable<Destination>)
        if (static_cast<int64_t>(out.storage().size()) != size_of(shape)) return false;
    return out.dimension() == N && same(shape_of<N>(out), shape);
}

template <size_t N>
inline void require_shape(const char* operation, const extents<N>& out, const extents<N>& result) {
    if (!same(out, result))
        fail(operation, "the destination has shape ", out, " and cannot be resized to the result's ", result);
}

/// What is really written when `out` is: a `gf::view`'s op, or one of xtensor's expressions.
template <class Destination>
inline decltype(auto) written_part(Destination& out) {
    if constexpr (!own_expression<Destination>) {
        return (out);
    } else {
        auto& tree = out.tree();
        using Tree = std::remove_cvref_t<decltype(tree)>;
        if constexpr (node_of<Tree, kind::view>) {
            return (tree.op);
        } else if constexpr (node_of<Tree, kind::operand>) {
            static_cast<void>(tree.op.shape());
            return *tree.op.held;
        } else if constexpr (computes<rearranged_t<Tree>>) {
            return rearranged_elements(tree);
        } else {
            return view_op<value_t<Tree>, Tree::rank>{{}, written_tensor(tree)};
        }
    }
}

template <class Out>
concept view_destination = Out::node_kind == kind::view;

/// Whether a destination is best written down its first dimension.
template <class Out>
inline constexpr bool is_column_major = [] {
    if constexpr (view_destination<Out>)
        return Out::by_columns;
    else
        return Out::static_layout == xt::layout_type::column_major;
}();

template <class Out>
concept evenly_spaced = view_destination<Out> || in_memory<Out>;

template <size_t N, evenly_spaced Out>
inline strided<typename Out::value_type, N> memory_of(Out& out) {
    if constexpr (view_destination<Out>)
        return out.tensor;
    else
        return strided_of<N>(out);
}

/// Whether a result of this `shape` can go straight to `memory_of` the destination. If not, that must first be resized,
/// or has no such memory.
/// @throws shape_error if it cannot take the result at all.
template <class Out, size_t N>
inline bool has_memory_for(const char* operation, Out& out, const extents<N>& shape) {
    if constexpr (view_destination<Out>) {
        require_shape(operation, out.tensor.shape, shape);
        require_distinct_elements(operation, out.tensor);
    } else if constexpr (is_resizable<Out>) {
        if (!has_shape(out, shape)) return false;
    } else {
        if (out.dimension() != N) fail(operation, "the destination has rank ", out.dimension(), ", not ", N);
        require_shape(operation, shape_of<N>(out), shape);
    }
    if constexpr (!view_destination<Out> && in_memory<Out>)
        if constexpr (!Out::contiguous_layout) require_distinct_elements(operation, strided_of<N>(out));
    return evenly_spaced<Out>;
}

/// The elements that a destination has now.
struct footprint {
    const void* object;
    /// Has no `data` if the elements are not evenly spaced.
    any_tensor tensor;
    byte_range memory;
    function_ref<std::uintptr_t(int64_t)> address_of;
};

/// A template, so that only files that assign several results compile its sort.
template <std::same_as<footprint> Footprint>
GATHERFUSE_ENTRANCE void require_apart(const char* operation, const Footprint& a, const Footprint& b) {
    bool apart = a.object != b.object;
    if (apart && a.memory.overlaps(b.memory) && !interleaved(a.tensor, b.tensor)) {
        std::vector<decltype(a.address_of(0))> starts(static_cast<size_t>(a.tensor.size()));
        for (size_t i = 0; i < starts.size(); ++i) starts[i] = a.address_of(static_cast<int64_t>(i));
        std::sort(starts.begin(), starts.end());
        for (int64_t i = 0; apart && i < b.tensor.size(); ++i) {
            const std::uintptr_t start = b.address_of(i);
            const auto next = std::upper_bound(starts.begin(), starts.end(),
                                               start - static_cast<std::uintptr_t>(a.tensor.element_size));
            apart = next == starts.end() || *next >= start + static_cast<std::uintptr_t>(b.tensor.element_size);
        }
    }
    if (!apart) fail(operation, "two destinations overlap in memory; give each result a tensor of its own");
}

/// A destination while a result of rank `N` is on its way to it. If it has no fitting memory, the result goes to new
/// storage first, and the destination is untouched until `commit`.
template <class Out, size_t N>
class destination {
    using T = typename Out::value_type;

public:
    destination(const char* operation, Out& out) : operation_(operation), out_(out) {}

    [[GATHERFUSE_COLD]] any_tensor memory_for(const any_extents& erased_shape) {
        const extents<N> shape = leading<N>(erased_shape);
        [[maybe_unused]] const bool has_memory = has_memory_for(operation_, out_, shape);
        if constexpr (evenly_spaced<Out>) {
            if (has_memory) return erased(memory_of<N>(out_));
        } else {
            require_distinct(operation_, size_of(shape), [&](int64_t i) { return static_cast<int64_t>((*this)(i)); });
        }
        shape_ = shape;
        has_fresh_ = true;
        const size_t bytes = allocation_bytes(size_of(shape), sizeof(T));
        fresh_.resize(bytes / sizeof(T));
        advise_huge_pages(fresh_.data(), bytes);
        return packed(fresh_.data(), sizeof(T), erased_shape, fresh_layout() == xt::layout_type::column_major);
    }

    void commit() {
        if constexpr (is_resizable<Out>) {
            if (!has_fresh_) return;
            if constexpr (static_rank<Out> >= 0) {
                hand_storage_to(out_);
            } else {
                Out whole;  // its shape may need memory, and so may fail
                hand_storage_to(whole);
                out_ = std::move(whole);
            }
        } else if constexpr (!evenly_spaced<Out>) {
            for (size_t i = 0; i < fresh_.size(); ++i) element_at(static_cast<int64_t>(i)) = fresh_[i];
        }
    }

    [[nodiscard]] footprint present_elements() const {
        const any_tensor tensor = present_tensor();
        if constexpr (evenly_spaced<Out>)
            return {std::addressof(out_), tensor, tensor.memory(), *this};
        else
            return {std::addressof(out_), tensor, memory_read_by(out_), *this};
    }

    /// The address of the present element at a row-major position.
    std::uintptr_t operator()(int64_t position) const {
        if constexpr (evenly_spaced<Out>) {
            const any_tensor tensor = present_tensor();
            const any_extents at = unravel(position, tensor.shape);
            return reinterpret_cast<std::uintptr_t>(
                tensor.data +
                std::inner_product(at.begin(), at.end(), tensor.strides.begin(), int64_t{0}) * tensor.element_size);
        } else {
            return reinterpret_cast<std::uintptr_t>(&element_at(position));
        }
    }

private:
    [[nodiscard]] xt::layout_type fresh_layout() const {
        if constexpr (is_resizable<Out>)
            if (out_.layout() == xt::layout_type::column_major) return xt::layout_type::column_major;
        return xt::layout_type::row_major;
    }

    /// Storage that has its size already is kept by `resize`.
    void hand_storage_to(Out& container) {
        container.storage().swap(fresh_);
        give_shape(container, shape_, fresh_layout());
    }

    [[nodiscard]] any_tensor present_tensor() const {
        if constexpr (view_destination<Out>)
            return erased(out_.tensor);
        else if constexpr (is_resizable<Out>)
            return erased(row_major(out_.data(), extents<1>{static_cast<int64_t>(out_.storage().size())}));
        else if constexpr (in_memory<Out>)
            return erased(strided_of<N>(out_));
        else
            return {nullptr, sizeof(T), padded(shape_of<N>(out_), 1), {}};
    }

    [[nodiscard]] T& element_at(int64_t position) const {
        const auto coordinates = to_sizes(unravel(position, shape_of<N>(out_)));
        return out_.element(coordinates.begin(), coordinates.end());
    }

    const char* operation_;
    Out& out_;
    /// Bare storage, since a second container would take much longer to compile.
    typename std::conditional_t<is_resizable<Out>, Out, row_major_tensor<T, N>>::storage_type fresh_;
    extents<N> shape_{};
    bool has_fresh_ = false;
};

}  // namespace gf::inline GATHERFUSE_BUILD::detail
