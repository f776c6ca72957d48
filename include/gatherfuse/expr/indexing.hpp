#pragma once

// The gather and scatter nodes.

#include "gatherfuse/core/axis.hpp"
#include "gatherfuse/core/combiners.hpp"
#include "gatherfuse/expr/leaves.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// `gather` and `scatter`: the index has the tensor's rank and one entry for each element moved.
struct by_element {};
/// `index_select` and `index_add`: the index's dimensions replace one of the tensor's, and each entry moves a slice.
struct by_slice {};

// The checks take only extents, so that each is compiled once for a rank, and not into every expression.

template <size_t N>
void require_index_within(const char* name, extents<N> index, const char* role, extents<N> tensor, size_t axis,
                          const char* advice) {
    for (size_t d = 0; d != N; ++d) {
        if (d != axis && index[d] > tensor[d])
            fail(name, "index ", index, " is larger than ", role, " ", tensor, " in dimension ", d, " (only dimension ",
                 axis, " may be larger)", advice);
    }
}

template <size_t N>
void require_source_for_each(const char* name, extents<N> index, extents<N> source) {
    for (size_t d = 0; d != N; ++d)
        if (index[d] > source[d]) fail(name, "index ", index, " is larger than src ", source, " in dimension ", d);
}

template <size_t N, size_t K>
[[gnu::noinline, GATHERFUSE_FEW_PASSES]] void require_source_of_slices(const char* name, extents<N> self, size_t axis,
                                                                       extents<K> index, extents<N + K - 1> source) {
    if (const auto picked = splice<1>(self, axis, index); !same(picked, source))
        fail(name, "src ", source, " must have shape ", picked, ", which index ", index, " picks along dimension ",
             axis, " of ", self);
}

/// How an index addresses a tensor. A gather and its adjoint scatter have the same one.
template <class Form, class Axis, class Bounds>
struct addressing {
    using form = Form;
    using axis_type = Axis;
    using bounds_type = Bounds;
    static constexpr bool slices = std::same_as<Form, by_slice>;

    const char* name;
    Axis axis;
    Bounds bounds;
    /// The dimension that messages name, when a composition has moved it.
    size_t named_dim = axis();

    template <size_t N, size_t K>
    static constexpr size_t picked_rank = slices ? N + K - 1 : K;

    /// The shape that `index` picks from a tensor, which messages call `role`.
    template <size_t N, class Index>
    [[nodiscard]] auto picked_shape(const char* role, const extents<N>& tensor, const Index& index,
                                    const char* advice = "") const {
        require_plan_size(name, index, named_dim, tensor[axis()]);
        if constexpr (slices) {
            return checked_shape(name, splice<1>(tensor, axis, index.shape));
        } else {
            require_index_within(name, index.shape, role, tensor, axis(), advice);
            return index.shape;
        }
    }

    template <class OtherBounds>
    [[nodiscard]] addressing<Form, Axis, OtherBounds> with(OtherBounds other) const {
        return {name, axis, other, named_dim};
    }
};

template <class Form, class Axis, class Bounds>
inline addressing<Form, Axis, Bounds> address(const char* name, Axis axis, Bounds bounds) {
    return {name, axis, bounds};
}

/// Children: input, index.
template <class Addressing, class T, size_t N>
struct gather_op : op_base<kind::gather, T, N> {
    Addressing addressing;
    /// A sparse gradient lists a lookup once, however often it is used. 0 for the gathers that need no such id.
    node_id id;

    template <class Input, class Index>
    [[nodiscard]] extents<N> shape(const Input& input, const Index& index) const {
        return addressing.picked_shape("input", input.shape, index);
    }
};

template <class Addressing, class Input, class Index>
inline auto make_gather(const Addressing& how, Input&& input, Index&& index, node_id id = 0) {
    constexpr size_t rank = Addressing::template picked_rank<node_t<Input>::rank, node_t<Index>::rank>;
    return make_term(gather_op<Addressing, value_t<node_t<Input>>, rank>{{}, how, id}, std::forward<Input>(input),
                     std::forward<Index>(index));
}

template <class Axis, class Bounds, class T, size_t N, class Input, class Index>
inline constexpr extents<N> fixed_shape<term<gather_op<addressing<by_element, Axis, Bounds>, T, N>, Input, Index>> =
    fixed_shape<Index>;

struct scatter_flags {
    bool excludes_self = false;
    /// A plain scalar source, which counts as having self's shape.
    bool source_like_self = false;
};

/// Children: self, index, source. A source of rank 0 goes to every position.
template <class Addressing, class Reduction, class T, size_t N>
struct scatter_op : op_base<kind::scatter, T, N> {
    Addressing addressing;
    Reduction reduction;
    scatter_flags flags;
    node_id id;

    template <class Self, class Index, class Source>
    [[nodiscard]] extents<N> shape(const Self& self, const Index& index, const Source& source) const {
        [[maybe_unused]] const auto picked = addressing.picked_shape("self", self.shape, index);
        if constexpr (Source::rank == 0 && !Addressing::slices) {
            const size_t d = addressing.axis();
            if (flags.source_like_self && picked[d] > self.shape[d])
                fail(addressing.name, "index ", picked, " is larger than self ", self.shape, " in dimension ", d,
                     ", and a plain scalar src has self's shape; pass gf::splat(value) to give it the index's shape");
        } else if constexpr (!Addressing::slices) {
            require_source_for_each(addressing.name, picked, source.shape);
        } else if constexpr (Source::rank > 0) {
            require_source_of_slices(addressing.name, self.shape, addressing.axis(), index.shape, source.shape);
        }
        return self.shape;
    }
};

template <class Addressing, class Reduction, class Self, class Index, class Source>
inline auto make_scatter(const Addressing& how, Reduction reduction, Self&& self, Index&& index, Source&& source,
                         scatter_flags flags = {}, node_id id = fresh_id()) {
    using op = scatter_op<Addressing, Reduction, value_t<node_t<Self>>, node_t<Self>::rank>;
    return make_term(op{{}, how, std::move(reduction), flags, id}, std::forward<Self>(self), std::forward<Index>(index),
                     std::forward<Source>(source));
}

template <class Addressing, class Reduction, class T, size_t N, class Self, class Index, class Source>
inline constexpr extents<N> fixed_shape<term<scatter_op<Addressing, Reduction, T, N>, Self, Index, Source>> =
    fixed_shape<Self>;

/// The shape of the elements that a scatter moves.
template <class Node>
inline auto picked_shape_of(const Node& node) {
    if constexpr (decltype(node.op.addressing)::slices)
        return splice<1>(node.shape, node.op.addressing.axis, child<1>(node).shape);
    else
        return child<1>(node).shape;
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
