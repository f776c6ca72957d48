#pragma once

// How the operands of a function reach the lanes that it computes in, in a fused loop.

#include "gatherfuse/kernel/ramps.hpp"
#include "gatherfuse/kernel/walk.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// A tuple that is a plain aggregate.
template <class First, class... Rest>
struct reader_list {
    First first;
    reader_list<Rest...> rest;
};
template <class Last>
struct reader_list<Last> {
    Last first;
};

template <size_t I, class List>
GATHERFUSE_INLINE const auto& nth(const List& list) {
    if constexpr (I == 0)
        return list.first;
    else
        return nth<I - 1>(list.rest);
}

template <class First, class... Rest>
GATHERFUSE_INLINE reader_list<First, Rest...> list_of(First first, Rest... rest) {
    if constexpr (sizeof...(Rest) == 0)
        return {first};
    else
        return {first, list_of(rest...)};
}

/// The type of the lanes that a kernel computes in, if it is a comparison; else that of its values.
template <class Kernel>
struct lanes_of_kernel {
    using type = value_t<Kernel>;
};
template <class Kernel>
    requires std::same_as<value_t<Kernel>, bool> && requires { typename Kernel::lane; }
struct lanes_of_kernel<Kernel> {
    using type = typename Kernel::lane;
};

/// It only reads stored elements, perhaps through a stored index.
template <class Kernel>
concept only_reads = (Kernel::traits & ~(has::lookup | has::risky_lookup)) == has::memory;

/// Costly work cannot spare half its lanes, and part of a batch is slow to look up element by element.
template <class Kernel, auto Variables = static_cast<size_t>(std::bit_width(Kernel::uses | 1U))>
inline constexpr bool suits_half_batches =
    !contains<Kernel>(has::costly) && !picks_along<Kernel, Variables - 1, Variables>;

/// Whether a fused loop gets batches of `Lane` from a kernel without putting them together lane by lane. A
/// `pairing_function`, whose values are of a class, asks for none.
template <class Kernel, class Lane>
concept gives_lanes =
    std::is_class_v<Lane> || std::same_as<typename lanes_of_kernel<Kernel>::type, Lane> || Kernel::uses == 0 ||
    (loads_flags<value_t<Kernel>, Lane> && only_reads<Kernel>) || is_word_in_float<value_t<Kernel>, Lane> ||
    (is_other_float<value_t<Kernel>, Lane> && suits_half_batches<Kernel>) ||
    (widens_to<value_t<Kernel>, Lane> && !contains<Kernel>(has::arithmetic));

/// `&&`, `||` or `!` of flags has no lanes of its own. Its operands must give those of the function that takes it.
template <class Function, class... Children>
inline constexpr bool joins_masks = false;
template <class Operator, class... Children>
inline constexpr bool joins_masks<in_type<fn::logic<Operator>, bool>, Children...> =
    (std::same_as<value_t<Children>, bool> && ...);

template <class Operator, class... Readers>
struct mask_reader {
    using value_type = bool;
    template <class Lane>
    static constexpr bool native = true;
    reader_list<Readers...> children;

    template <class... Picked>
    [[nodiscard]] GATHERFUSE_INLINE bool at(int64_t j, Picked... picked) const {
        return joined([&](const auto& child) GATHERFUSE_INLINE_LAMBDA { return child.at(j, picked...); }) != 0;
    }
    template <class Lane, class... Picked>
    [[nodiscard]] GATHERFUSE_INLINE xsimd::batch_bool<Lane> simd(auto j, const Picked&... picked) const {
        return joined([&](const auto& child) GATHERFUSE_INLINE_LAMBDA { return load_mask<Lane>(child, j, picked...); });
    }
    GATHERFUSE_INLINE void prefetch(int64_t j, int64_t count) const { children.first.prefetch(j, count); }

private:
    [[nodiscard]] GATHERFUSE_INLINE auto joined(const auto& value_of) const {
        if constexpr (sizeof...(Readers) == 1)
            return Operator{}(value_of(children.first));
        else
            return Operator{}(value_of(children.first), value_of(children.rest.first));
    }
};

/// Stored numbers that floating lanes cannot load, such as 64-bit degrees or weights, often have the shape [n, 1]. Only
/// their strides can tell.
template <class Kernel, class Lane>
concept may_be_column = simd_float<Lane> && std::is_arithmetic_v<value_t<Kernel>> && only_reads<Kernel> &&
                        !gives_lanes<Kernel, Lane> && !std::has_single_bit(Kernel::uses);

/// What an operand adds to the traits of a function that `Uses` those variables.
template <class Kernel, class Lane, variable_set Uses>
inline constexpr unsigned traits_of_operand = [] {
    if (may_be_column<Kernel, Lane>) return Kernel::traits | has::column;
    const bool is_loaded = !contains<Kernel>(has::arithmetic) && depends_on<Kernel>(std::bit_floor(Uses));
    return Kernel::traits | (is_loaded ? has::batches : 0U);
}();

/// Whether each leaf of a kernel that only reads stands still along variable `Inner`.
template <size_t Inner, class Kernel>
GATHERFUSE_INLINE bool stands_still(const Kernel& /*kernel*/) {
    return !depends_on<Kernel>(bit(Inner));
}
template <size_t Inner, class T, size_t V, variable_set Uses>
GATHERFUSE_INLINE bool stands_still(const load_kernel<T, V, Uses>& kernel) {
    return (Uses & bit(Inner)) == 0 || nth_of<Inner>(kernel.strides) == 0;
}
template <size_t Inner, size_t Slot, class Bounds, class Index, class Body>
GATHERFUSE_INLINE bool stands_still(const pick_kernel<Slot, Bounds, Index, Body>& kernel) {
    return stands_still<Inner>(kernel.index) && stands_still<Inner>(kernel.body);
}

/// An operand of any other type suits a fused loop if it is the same all along a row. The types tell only whether it
/// may be: whether it lacks one of the variables that its function `Uses`. So does a ramp.
template <class Kernel, class Lane, variable_set Uses>
inline constexpr bool may_give_lanes =
    gives_lanes<Kernel, Lane> || Kernel::uses != Uses || may_be_column<Kernel, Lane> ||
    gives_ramp<Kernel, Lane, std::bit_floor(Uses)> || gives_ramp<Kernel, Lane, std::bit_floor(Uses) / 2>;
template <class Function, class Positions, class... Children, class Lane, variable_set Uses>
    requires joins_masks<Function, Children...>
inline constexpr bool may_give_lanes<apply_kernel<Function, bool, Positions, Children...>, Lane, Uses> =
    (may_give_lanes<Children, Lane, Uses> && ...);

template <class Lane, size_t Inner, variable_set Varying, class Kernel>
GATHERFUSE_INLINE bool is_dense_operand(const Kernel& kernel) {
    if constexpr (gives_lanes<Kernel, Lane>)
        return is_dense<Inner, Varying>(kernel);
    else if constexpr (may_be_column<Kernel, Lane>)
        return !depends_on<Kernel>(Varying & ~bit(Inner)) && stands_still<Inner>(kernel);
    else
        return !depends_on<Kernel>(Varying) || gives_ramp < Kernel, Lane, Varying & ~unit_steps > ;
}

template <class Lane, size_t Inner, variable_set Varying, class Function, size_t... I, class... Children>
    requires joins_masks<Function, Children...>
GATHERFUSE_INLINE bool is_dense_operand(
    const apply_kernel<Function, bool, std::index_sequence<I...>, Children...>& kernel) {
    return (is_dense_operand<Lane, Inner, Varying>(in_slot<I, Children>(kernel.children).value) && ...);
}

template <class Lane, size_t Inner, variable_set Varying, class Kernel, size_t V>
GATHERFUSE_INLINE auto read_operand(const Kernel& kernel, const point<V>& at, interval run) {
    if constexpr (gives_ramp < Kernel, Lane, Varying & ~unit_steps >)
        return ramp_reader<decltype(read<Inner, Varying>(kernel, at, run)),
                           typename relation_of_kernel<Kernel>::type>::of(read<Inner, Varying>(kernel, at, run), run);
    else if constexpr (may_be_column<Kernel, Lane>)
        return uniform_reader<value_t<Kernel>>{kernel.value(at)};
    else
        return read<Inner, Varying>(kernel, at, run);
}

template <class Lane, size_t Inner, variable_set Varying, class Operator, size_t... I, class... Children, size_t V>
    requires(joins_masks<in_type<fn::logic<Operator>, bool>, Children...> && (depends_on<Children>(Varying) || ...))
GATHERFUSE_INLINE auto read_operand(
    const apply_kernel<in_type<fn::logic<Operator>, bool>, bool, std::index_sequence<I...>, Children...>& kernel,
    const point<V>& at, interval run) {
    return mask_reader<Operator, decltype(read_operand<Lane, Inner, Varying>(
                                     in_slot<I, Children>(kernel.children).value, at, run))...>{
        list_of(read_operand<Lane, Inner, Varying>(in_slot<I, Children>(kernel.children).value, at, run)...)};
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
