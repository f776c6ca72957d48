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

/// The same positions in a tensor of rank 1.
template <class Addressing>
addressing<by_slice, axis<0>, typename Addressing::bounds_type> flattened(const Addressing& how) {
    return {how.name, {}, how.bounds, how.named_dim};
}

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
            return make_reshape(make_scatter(flattened(how), reduce::sum,
                                             make_fill(int64_t{0}, extents<1>{self[how.axis()]}), index, one, {}, id),
                                shape);
        }
    } else if constexpr (requires { requires decltype(index.op.rule)::broadcasts; }) {
        // An index that is expanded over whole rows has one count for each row.
        const auto& given = child<0>(index);
        extents<N> own = filled<N>(1);
        broadcast_into(own, given.shape);
        extents<N> counted = self;
        extents<N> entries = index.shape;
        for (size_t d = 0; d != N; ++d)
            if (d != how.axis() && own[d] == 1 && entries[d] == self[d] && self[d] > 0) counted[d] = entries[d] = 1;
        return make_expand(
            make_scatter(how, reduce::sum, make_fill(int64_t{0}, counted), make_expand(given, entries), one, {}, id),
            self);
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

/// The reduction of a scatter that such a recipe has made, and that needs none itself.
struct includes_self {};

template <class T, class Reduction>
struct reduce_later : includes_self {
    Reduction reduction;

    GATHERFUSE_INLINE T operator()(const T& old, const T& next) const { return combine(reduction, old, next); }
};

template <class T, class Reduction>
struct reduce_present : includes_self {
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
concept lacks_identity = !std::derived_from<Reduction, includes_self> && !has_identity<Reduction, value_t<Node>> &&
                         !std::same_as<Reduction, overwrite>;

template <class Node>
concept scatters_slices = decltype(Node::op_type::addressing)::slices && Node::rank > 1;

template <scatters_slices Node>
bool has_large_slices(const Node& node) {
    return size_of(node.shape) > tuning::most_flagged_columns * node.shape[node.op.addressing.axis()];
}

/// Large slices need no flag for each element. The first that comes to each place is copied there, and the others are
/// then combined with it.
template <scatters_slices Node>
auto expanded_from_firsts(const Node& node) {
    const auto& how = node.op.addressing;
    const auto& index = child<1>(node);
    const extents<1> keys{node.shape[how.axis()]};
    const auto at_each_key = [&](const auto& table) {
        return make_gather(flattened(how).with(yield(how.bounds, dropped)), table, index);
    };
    const auto numbers = make_reshape(make_coordinate(extents<1>{size_of(index.shape)}, 0), index.shape);
    const auto firsts = make_scatter(flattened(how), reduce::amin, make_fill(INT64_MAX, keys), index, numbers);
    const auto is_first =
        make_typed_map<fn::comparison<std::equal_to<>>, int64_t>(how.name, at_each_key(firsts), numbers);
    const auto key = at_each_key(make_coordinate(keys, 0));
    const auto started =
        make_scatter(how.with(skip), overwrite{}, child<0>(node),
                     make_map(how.name, fn::where<int64_t>{}, is_first, key, make_fill(dropped)), child<2>(node));
    return make_scatter(how.with(skip), reduce_later<value_t<Node>, decltype(node.op.reduction)>{{}, node.op.reduction},
                        started, make_map(how.name, fn::where<int64_t>{}, is_first, make_fill(dropped), key),
                        child<2>(node));
}

template <node_of<kind::scatter> Node>
auto expanded_without_self(const Node& node) {
    using T = value_t<Node>;
    const auto reduced = make_scatter(
        node.op.addressing, reduce_present<T, decltype(node.op.reduction)>{{}, node.op.reduction},
        make_fill(maybe<T>{}, node.shape), child<1>(node), make_map("scatter", make_present{}, child<2>(node)));
    return make_map("scatter", present_or{}, reduced, child<0>(node));
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
