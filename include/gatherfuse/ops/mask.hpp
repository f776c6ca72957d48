#pragma once

// Functions of a mask. Those whose result has as many elements as the mask keeps run at once, and give row-major
// xtensors, unless the values depend on an argument of `grad`: they are then a lazy gather, which carries the gradient.

#include "gatherfuse/expr/whole.hpp"
#include "gatherfuse/ops/elementwise.hpp"
#include "gatherfuse/ops/evaluation.hpp"
#include "gatherfuse/ops/gather.hpp"
#include "gatherfuse/ops/shape.hpp"
#include "gatherfuse/plan/stored.hpp"
#include "gatherfuse/runtime/compaction.hpp"

namespace gf::inline GATHERFUSE_BUILD {

namespace detail {

/// Whether the function may go on, with the error if not.
template <class Mask>
constexpr bool is_mask() {
    static_assert(std::same_as<element_t<Mask>, bool> || rank_of<Mask> < 0,
                  "gatherfuse: a mask must hold bool; compare it with something, as in mask != 0");
    return std::same_as<element_t<Mask>, bool> || rank_of<Mask> < 0;
}

/// The `values` that a mask of as many elements keeps; or their positions, if there are no values.
template <class T, size_t N>
xt::xtensor<T, 1> compacted(const strided<const bool, N>& mask, const T* values = nullptr) {
    const compaction kept(mask.data, size_of(mask.shape));
    auto result = allocate_tensor<xt::xtensor<T, 1>>(extents<1>{kept.count()});
    if (values != nullptr)
        kept.pack<sizeof(T)>(values, result.data());
    else if constexpr (std::same_as<T, int64_t>)
        kept.pack_positions(result.data());
    return result;
}

/// The slices of `e` at `positions`: at once, unless there is a gradient to carry.
template <class E, class Dim>
auto slices_at(E&& e, Dim dim, xt::xtensor<int64_t, 1> positions) {
    if constexpr (varies<root_t<E>>)
        return gf::index_select(std::forward<E>(e), dim, std::move(positions), unchecked);
    else
        return gf::eval(gf::index_select(e, dim, positions, unchecked));
}

/// For each element that a mask keeps, how many it keeps before that one; `dropped` for the others.
template <size_t N>
struct mask_ranks_op : whole_op<int64_t, N> {
    static constexpr const char* name = "masked_scatter";
    int64_t available;

    [[nodiscard]] extents<N> shape(const auto& mask) const { return mask.shape; }

    void fill(const any_tensor& out, span<const any_tensor> inputs) const {
        buffer spare;
        const compaction kept(reinterpret_cast<const bool*>(in_row_major_order(inputs[0], spare)), out.size());
        if (kept.count() > available)
            fail(name, "the mask keeps ", kept.count(), " elements, but src has only ", available);
        kept.write_ranks(reinterpret_cast<int64_t*>(out.data), dropped);
    }
};

struct masked_scatter_recipe {
    template <class Self, class Mask, class Source>
    auto operator()(node_id id, const Self& self, const Mask& mask, const Source& source) const {
        constexpr const char* name = "masked_scatter";
        constexpr size_t rank = std::max(Self::rank, Mask::rank);
        const extents<rank> shape = broadcast_of<rank>(name, self.shape, mask.shape);
        const auto ranks = make_term(mask_ranks_op<rank>{{{}, id}, size_of(source.shape)}, make_expand(mask, shape));
        return make_map(
            name, fn::where<value_t<Self>>{},
            make_typed_map<fn::comparison<std::greater_equal<>>, int64_t>(name, ranks, make_fill(int64_t{0})),
            make_gather(address<by_slice>(name, axis<0>{}, skip),
                        make_reshape(source, extents<1>{size_of(source.shape)}), ranks),
            self);
    }
};

/// An update in place must not grow its destination to the mask's shape.
template <class S, class Updated>
void write_masked(const char* name, S& self, const Updated& updated) {
    if constexpr (Updated::rank == root_t<S&>::rank)
        require_shape(name, refreshed_throughout(root_of(self)).shape, updated.tree().shape);
    detail::write(name, self, updated.tree());
}

}  // namespace detail

/// The elements of `e` where `mask` is true, in row-major order. The two broadcast.
/// @throws shape_error if they do not.
template <detail::argument E, detail::argument Mask>
[[nodiscard]] GATHERFUSE_ENTRANCE auto masked_select(E&& e, const Mask& mask) {
    using namespace detail;
    if constexpr (!static_ranks<E, Mask> || !is_mask<Mask>()) {
        return refuse<int, E, Mask>();
    } else {
        constexpr size_t rank = std::max(root_t<E>::rank, root_t<const Mask&>::rank);
        const auto own_shape = refreshed_throughout(root_of(e)).shape;
        const auto shape = broadcast_of<rank>("masked_select", own_shape, refreshed_throughout(root_of(mask)).shape);
        const buffer flags(size_of(shape), sizeof(bool));
        view_op<bool, rank> kept{{}, row_major(flags.as<bool>(), shape)};
        if constexpr (varies<root_t<E>>) {
            assign_by_plan("masked_select", kept, make_expand(root_of(mask), shape));
            return gf::take(wrap_tree(make_expand(tree_of(std::forward<E>(e)), shape)),
                            compacted<int64_t>(kept.tensor.as_const()));
        } else if constexpr (node_of<root_t<E>, kind::operand, kind::view> && !computes<root_t<E>> &&
                             root_t<E>::rank == rank) {
            assign_by_plan("masked_select", kept, make_expand(root_of(mask), shape));
            const auto values = reindexed(expand_rule<rank, rank>{shape}, detail::bind(root_of(e)).op.tensor);
            return compacted(kept.tensor.as_const(), stored_elements(make_memory(values)).tensor.data);
        } else {
            // One evaluation, so that the two share their work, and any random draw.
            row_major_tensor<element_t<E>, rank> values;
            assign_trees("masked_select", std::tie(kept, values), make_expand(tree_of(mask), shape),
                         make_expand(tree_of(e), shape));
            return compacted(kept.tensor.as_const(), std::as_const(values).data());
        }
    }
}

/// The slices along `dim` that a mask of rank 1 keeps.
/// @throws shape_error unless the mask has one element for each.
template <detail::argument E, dimension Dim, detail::argument Mask>
[[nodiscard]] auto compress(E&& e, Dim dim, const Mask& mask) {
    using namespace detail;
    if constexpr (!static_ranks<E, Mask> || !is_mask<Mask>()) {
        return refuse<int, E, Mask>();
    } else if constexpr (rank_v<Mask> != 1 || rank_v<E> == 0) {
        static_assert(
            never<E>,
            "gatherfuse: compress needs a mask of rank 1, and slices to keep; for single elements use masked_select");
        return refuse<int>();
    } else {
        const size_t along = make_axis<rank_v<E>>("compress", dim)();
        const auto shape = refreshed_throughout(root_of(e)).shape;
        const stored_elements flags(root_of(mask));
        if (flags.tensor.shape[0] != shape[along])
            fail("compress", "mask ", flags.tensor.shape, " must have one entry for each of the ", shape[along],
                 " positions along dimension ", along, " of ", shape);
        return slices_at(std::forward<E>(e), dim, compacted<int64_t>(flags.tensor));
    }
}
template <int Dim, detail::argument E, detail::argument Mask>
[[nodiscard]] auto compress(E&& e, const Mask& mask) {
    return gf::compress(std::forward<E>(e), detail::dim_c<Dim>, mask);
}

/// `self`, lazily, with `value` where `mask` is true. The two broadcast. `value` is a scalar, or has rank 0.
template <detail::argument S, detail::argument Mask, detail::source_like V>
[[nodiscard]] auto masked_fill(S&& self, Mask&& mask, V&& value) {
    using namespace detail;
    if constexpr (!static_ranks<S, Mask, V> || !is_mask<Mask>() || !converts_up<V, S>()) {
        return refuse<int, S, Mask, V>();
    } else {
        static_assert(rank_of<V> == 0,
                      "gatherfuse: masked_fill takes one value; for a tensor of them use where or masked_scatter");
        return wrap_broadcast([&] {
            return make_map("masked_fill", fn::where<element_t<S>>{}, tree_of(std::forward<Mask>(mask)),
                            source_as<element_t<S>>("masked_fill", std::forward<V>(value)),
                            tree_of(std::forward<S>(self)));
        });
    }
}

/// `masked_fill` in place.
/// @throws shape_error unless `mask` broadcasts to `self`'s shape.
template <detail::argument S, detail::argument Mask, detail::source_like V>
S masked_fill_(S&& self, Mask&& mask, V&& value) {
    detail::write_masked("masked_fill", self, gf::masked_fill(self, mask, value));
    return std::forward<S>(self);
}

/// `self`, lazily, with the elements of `src` in turn where `mask` is true, both in row-major order.
/// @throws shape_error, when it is evaluated, if `src` has too few.
template <detail::argument S, detail::argument Mask, detail::argument V>
[[nodiscard]] auto masked_scatter(S&& self, Mask&& mask, V&& src) {
    using namespace detail;
    if constexpr (!static_ranks<S, Mask, V> || !is_mask<Mask>() || !converts_up<V, S>())
        return refuse<int, S, Mask, V>();
    else
        return wrap_tree(make_composite(masked_scatter_recipe{}, tree_of(std::forward<S>(self)),
                                        tree_of(std::forward<Mask>(mask)),
                                        source_as<element_t<S>>("masked_scatter", std::forward<V>(src))));
}

/// `masked_scatter` in place.
/// @throws shape_error also unless `mask` broadcasts to `self`'s shape.
template <detail::argument S, detail::argument Mask, detail::argument V>
S masked_scatter_(S&& self, Mask&& mask, V&& src) {
    detail::write_masked("masked_scatter", self, gf::masked_scatter(self, mask, src));
    return std::forward<S>(self);
}

/// The coordinates of the elements that are not 0, in row-major order: shape [count, rank].
template <class E>
    requires operand<E>
[[nodiscard]] xt::xtensor<std::int64_t, 2, xt::layout_type::row_major> nonzero(const E& e) {
    constexpr std::size_t rank = detail::root_t<const E&>::rank;
    const detail::stored_elements mask(detail::converted<bool>(detail::root_of(e)));
    const auto positions = detail::compacted<std::int64_t>(mask.tensor);
    auto result = detail::allocate_tensor<xt::xtensor<std::int64_t, 2, xt::layout_type::row_major>>(
        detail::extents<2>{std::ssize(positions), rank});
    if constexpr (rank > 0)
        detail::unravel_each(positions.data(), std::ssize(positions), mask.tensor.shape, result.data());
    return result;
}

}  // namespace gf::inline GATHERFUSE_BUILD
