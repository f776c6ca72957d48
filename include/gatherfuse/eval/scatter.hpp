#pragma once

// Applies a scatter node to a destination that holds its `self` already.

#include "gatherfuse/eval/check_indices.hpp"
#include "gatherfuse/eval/scatter_strategy.hpp"
#include "gatherfuse/eval/store.hpp"
#include "gatherfuse/rewrite/lower.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// What a scatter may do to its destination before it knows that it will succeed.
enum class contents : std::uint8_t {
    disposable,
    precious,
    /// Precious, and read by the source. Only the elements that the index reaches are copied aside.
    read_by_source
};

/// Copies an element between a destination and the same place in a copy of it.
template <class T>
struct mirror {
    T* copy;
    T* original;
    bool back;

    void operator()(T& in_copy) const {
        T& in_original = original[&in_copy - copy];
        (back ? in_original : in_copy) = back ? in_copy : in_original;
    }
};

template <class Node>
GATHERFUSE_INLINE auto picked_shape_of(const Node& node) {
    return node.op.addressing.picked_shape("self", child<0>(node).shape, child<1>(node));
}

/// For any reduction that is just a function of two values.
template <order Preferred, class T, size_t N, class Node>
void scatter_plainly(const strided<T, N>& destination, const Node& node, contents kept, workspace& space) {
    using Index = child_t<1, Node>;
    const auto& how = node.op.addressing;
    const Index& index = child<1>(node);
    const auto& source = child<2>(node);
    // Duplicates must be met in the index's row-major order.
    constexpr order Order = decltype(node.op.addressing)::slices && Index::rank > 1 ? order::rows : Preferred;
    const auto picked = picked_shape_of(node);
    const auto where = loop_scope<Order>(picked);
    constexpr size_t V = decltype(where)::variables;
    const int64_t keys = destination.shape[how.axis()];

    const auto offsets =
        ramp_in(indexed_scope<Index::rank>(how, where, destination.shape), destination.strides).strides;
    const auto key = make_pick<V>(without_filler(bounds_for(index, how.bounds)), keys, dropped,
                                  lower(index, index_scope(how, where, index.shape), space), slot_kernel<V>{});
    const auto values = lower(source, follow(where, window_rule<axis<0>>{}, source.shape), space);
    scatter_program<T, V, decltype(node.op.reduction), std::remove_const_t<decltype(key)>,
                    std::remove_const_t<decltype(values)>>
        program{&node.op.reduction, key,  values, {destination.data, splice<1>(offsets, V, extents<0>{})},
                offsets[V],         keys, false,  false};

    point<V> loops = loop_extents<Order>(picked);
    const loop_facts nest = simplify(loops, program.out, program.key, program.source);
    program.source_exceeds_cache = nest.exceeds_cache;

    const byte_range memory = destination.memory();
    const int64_t size = size_of(destination.shape);
    const int64_t before_start =
        static_cast<int64_t>(reinterpret_cast<std::uintptr_t>(destination.data) - memory.begin) / int64_t{sizeof(T)};
    const int64_t span = memory.size() / int64_t{sizeof(T)};
    buffer aside;
    if (kept == contents::read_by_source) {
        aside = buffer(span, sizeof(T), buffer::pages::ordinary);
        check_indices(node, space);
        program.out.data = aside.as<T>() + before_start;
    }
    const auto copy_reached = [&](bool back) {
        for_each_reached(program.key, program.out, program.key_stride, loops,
                         mirror<T>{program.out.data, destination.data, back});
    };
    if (kept == contents::read_by_source) copy_reached(false);

    const scatter_facts<T> facts{size_of(index.shape) * int64_t{sizeof(value_t<Index>)},
                                 size,
                                 program.out.data - before_start,
                                 span == size && kept != contents::read_by_source,
                                 node.op.flags.excludes_self,
                                 nest.work};
    const auto validate = [&] {
        if (kept == contents::precious) check_indices(node, space);
    };
    naming_bad_index(node, space, [&] {
        scatter_strategy strategy(program, loops, facts, validate, space);
        if constexpr (is_plan<Index>)
            strategy.run(groups_of(*index.op.plan), size_of(index.shape));
        else
            strategy.run();
    });
    if (kept == contents::read_by_source) copy_reached(true);
}

/// A mean's sum is wider than its elements: a `float` sum would stop growing after 2^24 equal terms.
template <class T>
using mean_sum_t =
    std::conditional_t<std::integral<T>, std::conditional_t<std::same_as<T, uint64_t>, T, int64_t>, double_t<T>>;

template <class T>
struct mean_function {
    int64_t self_count;

    template <class Sum>
    T operator()(const Sum& sum, int64_t count, const T& self) const {
        if (count == 0) return self;
        if constexpr (std::integral<T>)
            return static_cast<T>(fn::floor_divide{}(sum, static_cast<Sum>(count + self_count)));
        else
            return convert<T>(sum / static_cast<real_t<Sum>>(count + self_count));
    }
};

/// How often the index reaches each element of `self`, in a shape that broadcasts to `self`'s.
template <class Addressing, size_t N, class Index>
auto make_counts(const Addressing& how, const extents<N>& self, const Index& index) {
    const auto one = make_fill(int64_t{1});
    if constexpr (Addressing::slices) {
        extents<N> shape = filled<N>(1);
        shape[how.axis()] = self[how.axis()];
        const addressing<by_slice, axis<0>, typename Addressing::bounds_type> flat{
            how.name, {}, how.bounds, how.named_dim};
        return make_reshape(
            make_scatter(flat, reduce::sum, make_fill(int64_t{0}, extents<1>{self[how.axis()]}), index, one), shape);
    } else {
        return make_scatter(how, reduce::sum, make_fill(int64_t{0}, self), index, one);
    }
}

template <order Order, class T, size_t N, class Node>
void scatter_mean(const strided<T, N>& destination, const Node& node, contents kept, workspace& space) {
    using sum_type = mean_sum_t<T>;
    const auto self = make_storage(destination);
    const auto counts = make_storage(stored(make_counts(node.op.addressing, destination.shape, child<1>(node)),
                                            fresh_id(), "counts", "a mean divides by them", space));
    const auto sums = make_scatter(node.op.addressing, reduce::sum, converted<sum_type>(self), child<1>(node),
                                   converted<sum_type>(child<2>(node)), node.op.flags);
    const mean_function<T> divide{node.op.flags.excludes_self ? 0 : 1};
    if constexpr (std::same_as<sum_type, T>) {
        scatter_plainly<Order>(destination, sums, kept, space);
        store<Order>(destination, make_map("mean", divide, self, counts, self), space);
    } else {
        store<Order>(destination, make_map("mean", divide, sums, counts, self), space);
    }
}

/// A user's function has no identity to start from, so `exclude_self` gives it one: the absent value.
template <class T>
struct maybe {
    T value;
    bool present;
};

template <class T, class Reduction>
struct reduce_present {
    const Reduction* reduction;

    maybe<T> operator()(const maybe<T>& old, const maybe<T>& next) const {
        return old.present ? maybe<T>{combine(*reduction, old.value, next.value), true} : next;
    }
};

template <order Order, class T, size_t N, class Node>
void scatter_without_identity(const strided<T, N>& destination, const Node& node, workspace& space) {
    const auto present = [](const T& value) { return maybe<T>{value, true}; };
    const auto value_or = [](const maybe<T>& reduced, const T& self) { return reduced.present ? reduced.value : self; };
    const auto reduced = make_scatter(
        node.op.addressing, reduce_present<T, decltype(node.op.reduction)>{&node.op.reduction},
        make_fill(maybe<T>{}, destination.shape), child<1>(node), make_map("scatter", present, child<2>(node)));
    store<Order>(destination, make_map("scatter", value_or, reduced, make_storage(destination)), space);
}

template <order Order, class T, size_t N, class Node>
void scatter_into(const strided<T, N>& destination, const Node& node, contents kept, workspace& space) {
    using Reduction = decltype(node.op.reduction);
    if (size_of(destination.shape) == 0 || size_of(picked_shape_of(node)) == 0) return check_every_index(node, space);
    if constexpr (std::same_as<Reduction, mean_reduction>) {
        scatter_mean<Order>(destination, node, kept, space);
    } else {
        if constexpr (scalar<T> && !has_identity<Reduction, T> && !std::same_as<Reduction, overwrite>)
            if (node.op.flags.excludes_self) return scatter_without_identity<Order>(destination, node, space);
        scatter_plainly<Order>(destination, node, kept, space);
    }
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
