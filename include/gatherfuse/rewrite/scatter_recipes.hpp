#pragma once

// The scatters that are no plain function of two values, written in terms of those that are.

#include "gatherfuse/core/reducers.hpp"
#include "gatherfuse/expr/indexing.hpp"
#include "gatherfuse/expr/map.hpp"
#include "gatherfuse/expr/reindex.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// A mean's sum is wider than its elements: a `float` sum would stop growing after 2^24 equal terms.
template <class T>
using mean_sum_t =
    std::conditional_t<std::integral<T>, std::conditional_t<std::same_as<T, uint64_t>, T, int64_t>, double_t<T>>;

/// What a sum is divided by, or -1 if the index did not reach it. That is worked out once for a whole row.
template <class Sum>
struct mean_divisor {
    using type = std::conditional_t<std::integral<Sum>, int64_t, real_t<Sum>>;
    int64_t self_count;

    type operator()(int64_t count) const { return static_cast<type>(count == 0 ? -1 : count + self_count); }
};

/// It divides first and chooses afterwards, so that compilers can vectorise it.
template <class T>
struct mean_function {
    template <class Sum, class Divisor>
    T operator()(const Sum& sum, Divisor divisor, const T& self) const {
        if constexpr (std::integral<T>) {
            return divisor < 0 ? self : static_cast<T>(fn::floor_divide{}(sum, static_cast<Sum>(divisor)));
        } else {
            const T mean = convert<T>(sum / divisor);
            return divisor < 0 ? self : mean;
        }
    }
};

/// What a mean's sum starts from. If its old value does not count, every sum can start from nothing.
template <class Sum>
struct mean_start {
    bool excludes_self;

    template <class T>
    Sum operator()(const T& self) const {
        return excludes_self ? sum_reduction::identity<Sum> : convert<Sum>(self);
    }

    /// A fill stays one, which a plan's scatter can then write as it goes.
    template <class Self>
    [[nodiscard]] auto of(const Self& self) const {
        if constexpr (std::same_as<typename Self::op_type, fill_op<value_t<Self>, Self::rank>>)
            return make_fill((*this)(self.op.value), self.shape);
        else
            return make_map("mean", *this, self);
    }
};

/// How often the index reaches each element of `self`, in a shape that broadcasts to `self`'s.
template <class Addressing, size_t N, class Index>
auto make_counts(const Addressing& how, const extents<N>& self, const Index& index, node_id id) {
    const auto one = make_fill(int64_t{1});
    if constexpr (Addressing::slices) {
        extents<N> shape = filled<N>(1);
        shape[how.axis()] = self[how.axis()];
        if constexpr (is_plan<Index>) {
            const int64_t* const offsets = index.op.plan->offsets.data();
            return make_typed_map<fn::minus, int64_t>(how.name, make_memory(row_major(offsets + 1, shape)),
                                                      make_memory(row_major(offsets, shape)));
        } else {
            const addressing<by_slice, axis<0>, typename Addressing::bounds_type> flat{
                how.name, {}, how.bounds, how.named_dim};
            return make_reshape(make_scatter(flat, reduce::sum, make_fill(int64_t{0}, extents<1>{self[how.axis()]}),
                                             index, one, {}, id),
                                shape);
        }
    } else {
        return make_scatter(how, reduce::sum, make_fill(int64_t{0}, self), index, one, {}, id);
    }
}

/// The id of a mean's counts, which its gradient needs too.
constexpr node_id counts_id(node_id mean) { return mean + 8; }

template <node_of<kind::scatter> Node>
auto expanded_mean(const Node& node) {
    using sum_type = mean_sum_t<value_t<Node>>;
    const auto& self = child<0>(node);
    auto flags = node.op.flags;
    flags.excludes_self = false;
    const bool excludes_self = node.op.flags.excludes_self;
    const auto counts = make_counts(node.op.addressing, self.shape, child<1>(node), counts_id(node.op.id));
    return make_map("mean", mean_function<value_t<Node>>{},
                    make_scatter(node.op.addressing, reduce::sum, mean_start<sum_type>{excludes_self}.of(self),
                                 child<1>(node), converted<sum_type>(child<2>(node)), flags),
                    make_map("mean", mean_divisor<sum_type>{excludes_self ? 0 : 1}, counts), self);
}

/// A user's function has no identity to start from, so `exclude_self` gives it one: the absent value.
template <class T>
struct maybe {
    T value;
    bool present;
};

template <class T>
inline constexpr bool is_maybe = false;
template <class T>
inline constexpr bool is_maybe<maybe<T>> = true;

template <class T, class Reduction>
struct reduce_present {
    Reduction reduction;

    maybe<T> operator()(const maybe<T>& old, const maybe<T>& next) const {
        return old.present ? maybe<T>{combine(reduction, old.value, next.value), true} : next;
    }
};

struct make_present {
    template <class T>
    maybe<T> operator()(const T& value) const {
        return {value, true};
    }
};

struct present_or {
    template <class T>
    T operator()(const maybe<T>& reduced, const T& self) const {
        return reduced.present ? reduced.value : self;
    }
};

template <class Node, class Reduction = decltype(Node::op_type::reduction)>
concept lacks_identity =
    !is_maybe<value_t<Node>> && !has_identity<Reduction, value_t<Node>> && !std::same_as<Reduction, overwrite>;

template <node_of<kind::scatter> Node>
auto expanded_without_self(const Node& node) {
    using T = value_t<Node>;
    const auto reduced = make_scatter(
        node.op.addressing, reduce_present<T, decltype(node.op.reduction)>{node.op.reduction},
        make_fill(maybe<T>{}, node.shape), child<1>(node), make_map("scatter", make_present{}, child<2>(node)));
    return make_map("scatter", present_or{}, reduced, child<0>(node));
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
