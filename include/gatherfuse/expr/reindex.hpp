#pragma once

// Shape functions: nodes that only change which element of their child a position means.

#include "gatherfuse/core/axis.hpp"
#include "gatherfuse/expr/term.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// A child's coordinate is `offset + scale * position[dim]`.
struct link {
    size_t dim = 0;
    int64_t scale = 1;
    int64_t offset = 0;
};

/// A set of dimensions, one bit each.
using dimension_set = unsigned;

constexpr dimension_set dimensions_in(size_t first, size_t last) { return (2U << last) - (1U << first); }

/// A `Rule` gives the shape, the `link` of each dimension of the child, and at compile time the dimensions
/// that this link may come from (`sources`). It says if it `broadcasts`, or only `takes_part` of the child.
template <class Rule, class T, size_t N>
struct reindex_op : op_base<kind::reindex, T, N> {
    Rule rule;

    template <class Child>
    [[nodiscard]] extents<N> shape(const Child& source) const {
        return rule.shape(source.shape);
    }
};

template <class Rule, class Child>
inline auto make_reindex(Rule rule, Child&& source) {
    constexpr size_t rank = std::tuple_size_v<decltype(rule.shape(source.shape))>;
    return make_term(reindex_op<Rule, value_t<node_t<Child>>, rank>{{}, rule}, std::forward<Child>(source));
}

template <class Axis>
struct unsqueeze_rule {
    Axis axis;

    template <size_t N>
    [[nodiscard]] extents<N + 1> shape(const extents<N>& source) const {
        return splice<0>(source, axis, extents<1>{1});
    }
    [[nodiscard]] link link_of(size_t dim, int64_t /*extent*/) const { return {dim < axis() ? dim : dim + 1}; }
    static constexpr dimension_set sources(size_t dim) {
        return dimensions_in(dim < Axis::last ? dim : dim + 1, dim < Axis::first ? dim : dim + 1);
    }
};

/// `select`, and `squeeze`, which selects the only position there is.
template <class Axis>
struct select_rule {
    static constexpr bool takes_part = true;
    Axis axis;
    int64_t position;
    bool squeezes;

    template <size_t N>
    [[nodiscard]] extents<N - 1> shape(const extents<N>& source) const {
        const int64_t size = source[axis()];
        if (squeezes && size != 1) fail("squeeze", "dimension ", axis(), " of ", source, " has size ", size, ", not 1");
        if (position < -size || position >= size)
            fail<index_error>("select", "index ", position, " is out of range for dimension ", axis(), " of size ",
                              size);
        return splice<1>(source, axis, extents<0>{});
    }
    [[nodiscard]] link link_of(size_t dim, int64_t extent) const {
        if (dim == axis()) return {0, 0, position < 0 ? position + extent : position};
        return {dim < axis() ? dim : dim - 1};
    }
    static constexpr dimension_set sources(size_t dim) {
        return (dim < Axis::last ? 1U << dim : 0U) | (dim > Axis::first ? 1U << (dim - 1) : 0U);
    }
};

/// Python's `start:stop:step` with a positive step: negative ends count from the end, and ends are clamped.
template <class Axis>
struct slice_rule {
    static constexpr bool takes_part = true;
    Axis axis;
    int64_t start;
    int64_t stop;
    int64_t step;

    template <size_t N>
    [[nodiscard]] extents<N> shape(extents<N> source) const {
        if (step < 1) fail("slice", "step ", step, " is below 1");
        const int64_t span = clamped(stop, source[axis()]) - clamped(start, source[axis()]);
        source[axis()] = span > 0 ? (span - 1) / step + 1 : 0;
        return source;
    }
    [[nodiscard]] link link_of(size_t dim, int64_t extent) const {
        return dim == axis() ? link{dim, std::min(step, extent), clamped(start, extent)} : link{dim};
    }
    static constexpr dimension_set sources(size_t dim) { return 1U << dim; }

private:
    static int64_t clamped(int64_t end, int64_t size) {
        return std::clamp<int64_t>(end < 0 ? end + size : end, 0, size);
    }
};

template <class First, class Second>
struct transpose_rule {
    First first;
    Second second;

    template <size_t N>
    [[nodiscard]] extents<N> shape(extents<N> source) const {
        std::swap(source[first()], source[second()]);
        return source;
    }
    [[nodiscard]] link link_of(size_t dim, int64_t /*extent*/) const { return {swapped(dim, first(), second())}; }
    static constexpr dimension_set sources(size_t dim) {
        dimension_set all = 0;
        for (size_t a = First::first; a <= First::last; ++a)
            for (size_t b = Second::first; b <= Second::last; ++b) all |= 1U << swapped(dim, a, b);
        return all;
    }

private:
    static constexpr size_t swapped(size_t dim, size_t a, size_t b) {
        if (dim == a) return b;
        return dim == b ? a : dim;
    }
};

/// Moves each dimension `d` to `places[d]`.
template <size_t N>
struct permute_rule {
    std::array<size_t, N> places;

    [[nodiscard]] extents<N> shape(const extents<N>& source) const {
        extents<N> result{};
        for (size_t d = 0; d != N; ++d) result[places[d]] = source[d];
        return result;
    }
    [[nodiscard]] link link_of(size_t dim, int64_t /*extent*/) const { return {places[dim]}; }
    static constexpr dimension_set sources(size_t /*dim*/) { return dimensions_in(0, N - 1); }
};

/// Broadcasts rank `From` to `target`, where -1 keeps an extent.
template <size_t From, size_t N>
struct expand_rule {
    static constexpr bool broadcasts = true;
    extents<N> target;

    [[nodiscard]] extents<N> shape(const extents<From>& source) const {
        extents<N> result = target;
        for (size_t d = 0; d != From; ++d) {
            int64_t& extent = result[N - From + d];
            if (extent == -1) extent = source[d];
            if (source[d] != 1 && source[d] != extent)
                fail("expand", source, " cannot become ", target, " (only an extent of 1 may grow)");
        }
        return checked_shape("expand", result);
    }
    [[nodiscard]] static link link_of(size_t dim, int64_t extent) { return {N - From + dim, extent == 1 ? 0 : 1}; }
    static constexpr dimension_set sources(size_t dim) { return 1U << (N - From + dim); }
};

/// The leading corner of the child: what an index reaches of a larger source.
template <size_t N>
struct crop_rule {
    static constexpr bool takes_part = true;
    extents<N> corner;

    [[nodiscard]] extents<N> shape(const extents<N>& /*source*/) const { return corner; }
    [[nodiscard]] static link link_of(size_t dim, int64_t /*extent*/) { return {dim}; }
    static constexpr dimension_set sources(size_t dim) { return 1U << dim; }
};

template <class Axis, class Child>
inline auto make_unsqueeze(Axis axis, Child&& source) {
    return make_reindex(unsqueeze_rule<Axis>{axis}, std::forward<Child>(source));
}

template <class Axis, class Child>
auto make_select(Axis axis, Child&& source, int64_t position) {
    return make_reindex(select_rule<Axis>{axis, position, false}, std::forward<Child>(source));
}

template <class Child, size_t N>
auto make_expand(Child&& source, const extents<N>& target) {
    return make_reindex(expand_rule<node_t<Child>::rank, N>{target}, std::forward<Child>(source));
}

/// The child's elements in row-major order under `target`, one extent of which may be -1.
template <class T, size_t N>
struct reshape_op : op_base<kind::reshape, T, N> {
    extents<N> target;

    template <class Child>
    [[nodiscard]] extents<N> shape(const Child& source) const {
        extents<N> result = target;
        const auto open = std::find(result.begin(), result.end(), -1);
        if (open != result.end()) *open = 1;
        const int64_t known = size_of(checked_shape("reshape", result));
        const int64_t size = size_of(source.shape);
        if (open != result.end() && known != 0) *open = size / known;
        if (size_of(result) != size || (open != result.end() && known == 0))
            fail("reshape", source.shape, " has ", size, " elements, which do not make shape ", target);
        return result;
    }
};

template <class Child, size_t N>
auto make_reshape(Child&& source, const extents<N>& target) {
    return make_term(reshape_op<value_t<node_t<Child>>, N>{{}, target}, std::forward<Child>(source));
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
