#pragma once

#include "gatherfuse/core/functions.hpp"
#include "gatherfuse/kernel/operands.hpp"
#include "gatherfuse/kernel/strip_functions.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

struct opaque_function : observable_function {};

/// What a fused loop runs for a function.
template <class Function>
struct fused_form {
    using type = Function;
};
template <divides_integers<std::int32_t> Function>
struct fused_form<in_type<Function, std::int32_t>> {
    using type = by_constant_power_of_two<Function>;
};

/// A function that is fused only if its second operand is a constant that it `fuses_with`, and then as `fused_simd`.
template <class Function>
concept fuses_with_some_constants = requires { fused_form<Function>::type::fuses_with; };

/// The same goes for single values of `T`, which it then takes by `fused_scalar`.
template <class Function, class T>
concept has_fused_scalar = requires(T value) { Function::fused_scalar(value, value); };

template <class Function, class Lane, class... Readers>
concept applies_to_batches =
    std::same_as<typename Function::operand_type, Lane> &&
    (requires(std::conditional_t<true, batch<Lane>, Readers>... operands) { Function::simd(operands...); } ||
     requires(std::conditional_t<true, batch<Lane>, Readers>... operands) { fused_form<Function>::type::fused_simd(operands...); });

/// Whether a function takes whole batches of all its operands, and so never asks for one element of them.
template <class Function, class Lane, class First, class... Rest>
inline constexpr bool computes_in_lanes =
    std::same_as<Function, fn::where<Lane>> ? std::same_as<value_t<First>, bool>
                                            : applies_to_batches<Function, Lane, First, Rest...>;

template <class Function, class T, class Positions, class... Readers>
struct apply_reader;

template <class Function, class T, size_t... I, class... Readers>
struct apply_reader<Function, T, std::index_sequence<I...>, Readers...> {
    using value_type = T;
    template <class Lane>
    static constexpr bool native =
        std::same_as<Function, fn::where<Lane>> || applies_to_batches<Function, Lane, Readers...>;
    const Function* function;
    reader_list<Readers...> children;

    template <class... Picked>
    [[nodiscard]] GATHERFUSE_INLINE T at(int64_t j, Picked... picked) const {
        if constexpr (has_fused_scalar<Function, T>)
            return Function::fused_scalar(convert<T>(nth<I>(children).at(j, picked...))...);
        else
            return (*function)(nth<I>(children).at(j, picked...)...);
    }

    template <class Lane, class... Picked>
    [[nodiscard]] GATHERFUSE_INLINE auto simd(auto j, const Picked&... picked) const {
        if constexpr (std::same_as<Function, fn::where<Lane>>)
            return select_lanes(load_mask<Lane>(nth<0>(children), j, picked...),
                                load_batch<Lane>(nth<1>(children), j, picked...),
                                load_batch<Lane>(nth<2>(children), j, picked...));
        else if constexpr (fuses_with_some_constants<Function>)
            return fused_form<Function>::type::fused_simd(load_batch<Lane>(nth<I>(children), j, picked...)...);
        else
            return Function::simd(load_batch<Lane>(nth<I>(children), j, picked...)...);
    }

    GATHERFUSE_INLINE void prefetch(int64_t j, int64_t count) const { (nth<I>(children).prefetch(j, count), ...); }
};

template <class Function, class T>
constexpr unsigned traits_of_function() {
    // Our own functions throw only when they divide integers.
    constexpr bool harmless = !std::integral<T> && requires { typename Function::operand_type; };
    return (std::derived_from<Function, costly_function> && !fuses_with_some_constants<Function> ? has::costly : 0U) |
           (std::derived_from<Function, series_function> ? has::series : 0U) |
           (std::derived_from<Function, observable_function> && !harmless ? has::observable : 0U) |
           (std::derived_from<Function, opaque_function> ? has::opaque : 0U);
}

/// The type that a function takes its operand number `I` in, if it is given one of type `Given`.
template <class Function, size_t I, class Given>
struct taken_as {
    using type = Given;
};
template <class Function, class T, size_t I, class Given>
struct taken_as<in_type<Function, T>, I, Given> {
    using type = T;
};
template <class T, size_t I, class Given>
struct taken_as<fn::where<T>, I, Given> {
    using type = std::conditional_t<I == 0, bool, T>;
};

template <class Function, class... Children>
inline constexpr bool lacks_its_constant = false;
template <fuses_with_some_constants Function, class First, class Second>
inline constexpr bool lacks_its_constant<Function, First, Second> =
    !std::same_as<Second, constant_kernel<value_t<Second>>>;

/// The bytes by which strips can tell that two copies of one of our own functions are the same, or 0.
template <class Function>
inline constexpr size_t compared_bytes =
    std::has_unique_object_representations_v<Function> && !std::derived_from<Function, observable_function>
        ? sizeof(Function)
        : 0;

template <class Function>
inline constexpr bool is_user_function = false;
template <class Function, class Derivative>
inline constexpr bool is_user_function<fn::user<Function, Derivative>> = true;

/// See `node_entry::linear_operands`. Narrower integers would wrap round sooner than positions do.
template <class Function, class T>
inline constexpr int linear_operands_of = -1;
template <class Function>
    requires requires { Function::linear_operands; }
inline constexpr int linear_operands_of<Function, int64_t> = Function::linear_operands;

template <class Function>
inline constexpr passing passing_of = passing::nothing;
template <class Function>
inline constexpr passing passing_of<in_type<Function, int64_t>> =
    std::same_as<Function, fn::modulus> || std::same_as<Function, fn::remainder> ? passing::one_period
    : std::same_as<Function, fn::maximum> || std::same_as<Function, fn::minimum> || std::same_as<Function, fn::clip>
        ? passing::between_limits
    : std::same_as<Function, fn::abs> ? passing::from_zero
                                      : passing::nothing;

template <class T, class Kernel>
GATHERFUSE_INLINE void survey_as(Kernel& kernel, surveyor& found, const reached& through) {
    kernel.survey(found, through);
    if constexpr (!std::same_as<T, value_t<Kernel>>)
        found.add_function(convert_strip<T, value_t<Kernel>>, nullptr, 0, 1, sizeof(T), false, false,
                           std::same_as<T, int64_t> && integer<value_t<Kernel>> ? 0 : -1);
}

/// A function of the children's values.
template <class Function, class T, size_t... I, class... Children>
struct apply_kernel<Function, T, std::index_sequence<I...>, Children...> {
    using value_type = T;
    static constexpr variable_set uses = (variable_set{} | ... | Children::uses);
    using lane = typename taken_as<Function, 1, T>::type;
    static constexpr bool fuses = [] {
        if constexpr (lacks_its_constant<Function, Children...>) return false;
        if constexpr (std::derived_from<Function, pairing_function>) return true;
        // Rows run along the last variable or, if that counts the terms of a reduction, perhaps along the one before.
        if constexpr (compares_ramps<std::bit_floor(uses), Function, Children...> ||
                      compares_ramps<std::bit_floor(uses) / 2, Function, Children...> ||
                      joins_masks<Function, Children...>)
            return true;
        if constexpr (simd_element<lane> && (may_give_lanes<Children, lane, uses> && ...))
            return (!std::derived_from<Function, costly_function> || std::derived_from<Function, brief_function> ||
                    std::derived_from<Function, series_function>) &&
                   (std::same_as<Function, fn::where<T>> || applies_to_batches<Function, lane, Children...>);
        return false;
    }();
    /// Its reader is right only for some constants.
    static constexpr bool needs_fused_constant =
        (fuses_with_some_constants<Function> && fuses) || has_fused_scalar<Function, T>;
    static constexpr unsigned traits =
        ((traits_of_function<Function, T>() | has::arithmetic | (fuses ? 0U : has::strips_only)) | ... |
         traits_of_operand<Children, lane, uses>);
    template <size_t Position, class Child>
    using operand_t = typename taken_as<Function, Position, value_t<Child>>::type;
    static constexpr size_t nodes =
        (size_t{1} + ... + (Children::nodes + (std::same_as<operand_t<I, Children>, value_t<Children>> ? 0 : 1)));
    static constexpr size_t leaves = (size_t{} + ... + Children::leaves);
    /// In the expression, which outlives the kernel: threads copy kernels, and a user's function may be large.
    const Function* function;
    sequence<Children...> children;

    template <size_t V>
    [[nodiscard]] GATHERFUSE_INLINE T value([[maybe_unused]] const point<V>& at) const {
        return (*function)(in_slot<I, Children>(children).value.value(at)...);
    }

    template <size_t Inner, variable_set Varying, size_t V>
    [[nodiscard]] GATHERFUSE_INLINE auto reader(const point<V>& at, interval run) const {
        return apply_reader<Function, T, std::index_sequence<I...>,
                            decltype(read_operand<lane, Inner, Varying>(in_slot<I, Children>(children).value, at,
                                                                        run))...>{
            function, list_of(read_operand<lane, Inner, Varying>(in_slot<I, Children>(children).value, at, run)...)};
    }

    /// Whether it is one of the few cheap cases of its function, such as a square.
    [[nodiscard]] GATHERFUSE_INLINE bool has_fused_constant() const {
        if constexpr (needs_fused_constant && !lacks_its_constant<Function, Children...>)
            return fused_form<Function>::type::fuses_with(convert<T>(child<1>(*this).constant));
        return false;
    }

    void survey(surveyor& found, const reached& through) {
        (survey_as<operand_t<I, Children>>(static_cast<slot<I, Children>&>(children).value, found, through), ...);
        if constexpr (!std::derived_from<Function, fn::identity>)
            found.add_function(
                apply_to_strip<Function, T, operand_t<I, Children>...>, function, compared_bytes<Function>,
                sizeof...(I), sizeof(T), std::derived_from<Function, costly_function> && !has_fused_constant(),
                std::is_arithmetic_v<T> &&
                    ((std::same_as<T, operand_t<I, Children>> || sizeof(T) != sizeof(operand_t<I, Children>)) && ...),
                linear_operands_of<Function, T>);
        if constexpr (passing_of<Function> != passing::nothing) found.next_node[-1].passes = passing_of<Function>;
        if constexpr (is_user_function<Function> && std::is_arithmetic_v<T>)
            found.next_node[-1].apply_to_fixed_strips = map_batches<Function, T, operand_t<I, Children>...>;
    }

    template <size_t Inner, variable_set Varying>
    [[nodiscard]] GATHERFUSE_INLINE bool dense() const {
        if constexpr (needs_fused_constant)
            if (!has_fused_constant()) return false;
        return (is_dense_operand<lane, Inner, Varying>(in_slot<I, Children>(children).value) && ...);
    }

    template <size_t Inner, prefetch_request Request, size_t V>
    GATHERFUSE_INLINE void prefetch([[maybe_unused]] const point<V>& at, [[maybe_unused]] interval run) const {
        (in_slot<I, Children>(children).value.template prefetch<Inner, Request>(at, run), ...);
    }
};

template <class Function>
inline constexpr Function stateless{};

/// Equal functions with no state get equal addresses, by which strips know them for one.
template <class Function>
inline const Function* address_of(const Function& function) {
    if constexpr (std::is_empty_v<Function> && std::is_trivially_default_constructible_v<Function>)
        return &stateless<Function>;
    else
        return &function;
}

template <class T, class Function, class... Children>
inline apply_kernel<Function, T, std::index_sequence_for<Children...>, Children...> make_apply(
    const Function& function, const Children&... children) {
    return {address_of(function), {{children}...}};
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
