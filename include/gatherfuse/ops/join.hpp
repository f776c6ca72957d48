#pragma once

// Functions that join tensors. They run at once and give a row-major xtensor, unless an operand depends on an argument
// of `grad`: they are then lazy, and carry the gradient.

#include "gatherfuse/expr/whole.hpp"
#include "gatherfuse/ops/shape.hpp"
#include "gatherfuse/plan/weaving.hpp"

namespace gf::inline GATHERFUSE_BUILD {
namespace detail {

template <size_t N>
extents<N> joined_shape(const char* name, size_t dim, std::initializer_list<extents<N>> parts) {
    extents<N> shape = *parts.begin();
    shape[dim] = 0;
    for (const extents<N>& next : parts) {
        if (!same(splice<1>(next, dim, extents<0>{}), splice<1>(shape, dim, extents<0>{})))
            fail(name, "shapes ", *parts.begin(), " and ", next, " differ outside dimension ", dim);
        if (__builtin_add_overflow(shape[dim], next[dim], &shape[dim]))
            fail(name, "dimension ", dim, " would exceed 2^63 - 1");
    }
    return checked_shape(name, shape);
}

template <class Axis, class T, size_t N>
struct join_op : whole_op<T, N> {
    static constexpr const char* name = "cat";
    static constexpr bool has_derivative = true;
    const char* operation;
    Axis dim;

    [[nodiscard]] extents<N> shape(const auto&... parts) const {
        return joined_shape<N>(operation, dim(), {parts.shape...});
    }

    void fill(any_tensor window, span<const any_tensor> inputs) const {
        for (const any_tensor& part : inputs) {
            window.shape = part.shape;
            copy_now(part, window);
            window.data = displaced(window.data, part.shape[dim()] * window.strides[dim()] * window.element_size);
        }
    }

    [[nodiscard]] auto cotangents(const auto& g, const auto&... parts) const {
        int64_t end = 0;
        const auto next_slice = [&](int64_t length) {
            end += length;
            return make_reindex(slice_rule<Axis>{dim, end - length, end, 1}, g);
        };
        return std::tuple{next_slice(parts.shape[dim()])...};
    }
};

/// Each part is computed straight into its window of the result. If `Added` is 1, the parts lack dimension `dim`, and
/// so keep their own rows.
template <class T, size_t N, size_t Added, class... Parts>
auto join_now(const char* name, size_t dim, const Parts&... parts) {
    row_major_tensor<T, N> result;
    run_program([&](program& plan) {
        const std::array values{add_tree<order::rows, no_gradients, (sizeof...(Parts) > 1)>(parts, plan)...};
        const auto shapes = [&](const auto&... value) {
            return joined_shape<N>(name, dim,
                                   {splice<0>(leading<N - Added>(value.tensor.shape), dim, filled<Added>(1))...});
        };
        result = allocate_tensor<row_major_tensor<T, N>>(std::apply(shapes, values));
        const strided<T, N> all = row_major(result.data(), shape_of<N>(result));
        if constexpr (constexpr size_t count = sizeof...(Parts); count > 1 && count <= tuning::most_woven_parts) {
            if (dim == N - 1 && all.shape[dim] == int64_t{count} && suit_weaving({values.data(), count}))
                return deliver_woven(plan, {values.data(), count},
                                     counters_of_store(leading<N - Added>(values[0].tensor.shape)), weave_for<T, count>,
                                     reinterpret_cast<std::byte*>(all.data));
        }
        int64_t position = 0;
        for (const value_view& value : values) {
            const strided<T, N - Added> window{all.data, leading<N - Added>(value.tensor.shape),
                                               splice<Added>(all.strides, dim, extents<0>{})};
            any_tensor place = erased(window);
            place.data = displaced(place.data, position * all.strides[dim] * place.element_size);
            plan.deliver(value, place);
            position += Added > 0 ? 1 : value.tensor.shape[dim];
        }
    });
    return result;
}

/// `Added` is 1 for a new dimension, and 0 for one that the parts have.
template <size_t Added, class Dim, class... Parts>
auto join(const char* name, Dim dim, Parts... parts) {
    using T = common_t<value_t<Parts>...>;
    constexpr size_t rank = std::max({Parts::rank...}) + Added;
    if constexpr (((Parts::rank + Added != rank) || ...)) {
        static_assert(never<Dim>, "gatherfuse: cat needs equal ranks, as does stack; unsqueeze the lower ones");
        return wrap_tree(rejected());
    } else if constexpr (const auto along = make_axis<rank>(name, dim); !(varies<Parts> || ...)) {
        return join_now<T, rank, Added>(name, along(), converted<T>(std::move(parts))...);
    } else if constexpr (Added > 0) {
        return join<0>(name, dim, make_unsqueeze(along, std::move(parts))...);
    } else {
        return wrap_tree(make_term(join_op<std::remove_const_t<decltype(along)>, T, rank>{{}, name, along},
                                   converted<T>(std::move(parts))...));
    }
}

/// A temporary container is handed over only if the result is lazy, and so needs it.
template <bool Lazy, class E>
auto part_of(E&& e) {
    if constexpr (Lazy)
        return tree_of(std::forward<E>(e));
    else
        return tree_of(e);
}

}  // namespace detail

/// Joins operands of equal rank along `dim`, which comes second as in every other function.
/// @throws shape_error if they differ in another dimension.
template <detail::argument First, dimension Dim, detail::argument... Rest>
[[nodiscard]] auto cat(First&& first, Dim dim, Rest&&... rest) {
    constexpr bool lazily = (detail::varies<detail::root_t<First>> || ... || detail::varies<detail::root_t<Rest>>);
    return detail::join<0>("cat", dim, detail::part_of<lazily>(std::forward<First>(first)),
                           detail::part_of<lazily>(std::forward<Rest>(rest))...);
}
template <int Dim, detail::argument First, detail::argument... Rest>
[[nodiscard]] auto cat(First&& first, Rest&&... rest) {
    return gf::cat(std::forward<First>(first), detail::dim_c<Dim>, std::forward<Rest>(rest)...);
}

/// Joins operands of equal shape along a new dimension, which becomes dimension `dim`.
/// @throws shape_error if their shapes differ.
template <detail::argument First, dimension Dim, detail::argument... Rest>
[[nodiscard]] auto stack(First&& first, Dim dim, Rest&&... rest) {
    constexpr bool lazily = (detail::varies<detail::root_t<First>> || ... || detail::varies<detail::root_t<Rest>>);
    return detail::join<1>("stack", dim, detail::part_of<lazily>(std::forward<First>(first)),
                           detail::part_of<lazily>(std::forward<Rest>(rest))...);
}
template <int Dim, detail::argument First, detail::argument... Rest>
[[nodiscard]] auto stack(First&& first, Rest&&... rest) {
    return gf::stack(std::forward<First>(first), detail::dim_c<Dim>, std::forward<Rest>(rest)...);
}

}  // namespace gf::inline GATHERFUSE_BUILD
