#pragma once

// What gatherfuse needs to know about an xtensor type.

#include <concepts>
#include <type_traits>

#include "gatherfuse/core/strided.hpp"
#include "gatherfuse/core/xtensor.hpp"

namespace gf::detail {

/// The base of every gatherfuse expression.
struct expression_marker {};

template <class E>
concept own_expression = std::derived_from<std::remove_cvref_t<E>, expression_marker>;

template <class E>
concept xtensor_expression = xt::is_xexpression<std::remove_cvref_t<E>>::value && !own_expression<E>;

/// -1 when the rank is known only at run time.
template <class E>
inline constexpr std::ptrdiff_t static_rank = xt::static_dimension<typename E::shape_type>::value;

template <class E>
concept in_memory = xt::has_data_interface<E>::value && xt::has_strides<E>::value && requires(const E& e) {
    { e.data() } -> std::convertible_to<const typename E::value_type*>;
};

/// xtensor and xarray: they own their elements and may be resized.
template <class E>
inline constexpr bool is_resizable = false;
template <class Storage, size_t N, xt::layout_type L, class Tag>
inline constexpr bool is_resizable<xt::xtensor_container<Storage, N, L, Tag>> = true;
template <class Storage, xt::layout_type L, class Shape, class Tag>
inline constexpr bool is_resizable<xt::xarray_container<Storage, L, Shape, Tag>> = true;

template <class Shape>
struct fixed_extents {};
template <size_t... Extent>
struct fixed_extents<xt::fixed_shape<Extent...>> {
    static constexpr extents<sizeof...(Extent)> value{static_cast<int64_t>(Extent)...};
};

template <class E>
concept has_fixed_shape = requires { fixed_extents<std::remove_const_t<typename E::shape_type>>::value; };

/// Whether a member of type `E` can be copied without copying any tensor's elements.
template <class E>
inline constexpr bool borrows = std::is_reference_v<E> || own_expression<E>;
template <class E>
inline constexpr bool borrows<const E> = borrows<E>;
template <class T>
inline constexpr bool borrows<xt::xscalar<T>> = true;
template <class F, class... Operands>
inline constexpr bool borrows<xt::xfunction<F, Operands...>> = (borrows<Operands> && ...);
template <class Base, class... Slices>
inline constexpr bool borrows<xt::xview<Base, Slices...>> = borrows<Base>;
template <class Base, class Shape>
inline constexpr bool borrows<xt::xbroadcast<Base, Shape>> = borrows<Base>;
template <class Base, class Shape, xt::layout_type L, class Storage>
inline constexpr bool borrows<xt::xstrided_view<Base, Shape, L, Storage>> =
    borrows<Base> && in_memory<std::decay_t<Base>>;
template <class Pointer, class Allocator>
inline constexpr bool borrows<xt::xbuffer_adaptor<Pointer, xt::no_ownership, Allocator>> = true;
template <class Storage, size_t N, xt::layout_type L, class Tag>
inline constexpr bool borrows<xt::xtensor_adaptor<Storage, N, L, Tag>> = borrows<Storage>;

/// Whether one element of `E` may cost a whole reduction or scatter.
template <class E>
inline constexpr bool hides_loops = own_expression<E> || requires { typename E::reduce_functor_type; };
template <class F, class... Operands>
inline constexpr bool hides_loops<xt::xfunction<F, Operands...>> = (hides_loops<std::decay_t<Operands>> || ...);
template <class E>
    requires requires { typename E::xexpression_type; } && (!requires { typename E::reduce_functor_type; })
inline constexpr bool hides_loops<E> = hides_loops<std::decay_t<typename E::xexpression_type>>;

/// The shape of `e` as `N` extents; a lower rank gets leading ones.
template <size_t N, class E>
GATHERFUSE_INLINE extents<N> shape_of(const E& e) {
    const size_t missing = N - (static_rank<E> == std::ptrdiff_t{N} ? N : e.dimension());
    if (missing > N) fail("ranked", "the operand has rank ", e.dimension(), ", not ", N);
    extents<N> shape = filled<N>(1);
    if constexpr (N > 0 && static_rank<E> != 0)
        unrolled<N>([&](size_t d) { shape[d] = d < missing ? 1 : static_cast<int64_t>(e.shape()[d - missing]); });
    return shape;
}

template <size_t N, class E>
GATHERFUSE_INLINE auto strided_of(E& e) {
    const size_t missing = N - (static_rank<E> == std::ptrdiff_t{N} ? N : e.dimension());
    strided<std::remove_pointer_t<decltype(e.data())>, N> tensor{e.data(), shape_of<N>(e), {}};
    if constexpr (N > 0 && static_rank<E> != 0)
        unrolled<N>(
            [&](size_t d) { tensor.strides[d] = d < missing ? 0 : static_cast<int64_t>(e.strides()[d - missing]); });
    if (tensor.data != nullptr) tensor.data += static_cast<std::ptrdiff_t>(e.data_offset());
    if constexpr (is_resizable<std::remove_const_t<E>>)  // as is one that was moved from
        if (static_cast<int64_t>(e.storage().size()) < size_of(tensor.shape))
            fail("operand", "a tensor of shape ", tensor.shape, " holds only ", e.storage().size(), " elements");
    return tensor;
}

}  // namespace gf::detail
