#pragma once

// What gatherfuse needs to know about an xtensor type.

#include <concepts>
#include <type_traits>
#include <vector>

#include "gatherfuse/core/strided.hpp"
#include "gatherfuse/core/xtensor.hpp"

namespace xt {
template <class Functor, class Value, class Shape>
class xgenerator;
template <class Function, class Value>
class xvectorizer;
namespace detail {
template <class Function>
struct lambda_adapt;
template <class... Parts>
class concatenate_access;
template <class... Parts>
class stack_access;
template <class Value, class Engine, class Distribution>
struct random_impl;
}  // namespace detail
}  // namespace xt

namespace gf::inline GATHERFUSE_BUILD {
template <class Tree>
class expression;
}

namespace gf::inline GATHERFUSE_BUILD::detail {

/// The base of every gatherfuse expression.
struct expression_marker {};

template <class E>
concept own_expression = std::derived_from<std::remove_cvref_t<E>, expression_marker>;

template <class E>
concept xtensor_expression = xt::is_xexpression<std::remove_cvref_t<E>>::value && !own_expression<E>;

/// -1 when the rank is known only at run time.
template <class E>
inline constexpr std::ptrdiff_t static_rank = xt::static_dimension<typename E::shape_type>::value;

/// Whether `Test` holds for `E`, or for any template argument of `E` at any depth. Those arguments are an xtensor
/// expression's operands and storage. `Test<T>::searched` is the type to look into next, or void to stop.
template <template <class> class Test, class E>
inline constexpr bool any_argument = false;
template <template <class> class Test, class E>
inline constexpr bool any_part =
    Test<std::remove_cv_t<E>>::value || any_argument<Test, typename Test<std::remove_cv_t<E>>::searched>;
template <template <class> class Test, template <class...> class E, class... A>
inline constexpr bool any_argument<Test, E<A...>> = (any_part<Test, A> || ...);
template <template <class> class Test, template <class, class, xt::layout_type, class> class E, class Base, class Shape,
          xt::layout_type L, class Storage>
inline constexpr bool any_argument<Test, E<Base, Shape, L, Storage>> = any_part<Test, Base>;
template <template <class> class Test, template <class, size_t, xt::layout_type, class> class E, class Storage,
          size_t N, xt::layout_type L, class Tag>
inline constexpr bool any_argument<Test, E<Storage, N, L, Tag>> = any_part<Test, Storage>;
template <template <class> class Test, template <class, class, xt::layout_type> class E, class Stepper, class Shape,
          xt::layout_type L>
inline constexpr bool any_argument<Test, E<Stepper, Shape, L>> = any_part<Test, Stepper>;
template <template <class> class Test, template <bool, class, class...> class E, bool Const, class... A>
inline constexpr bool any_argument<Test, E<Const, A...>> = (any_part<Test, A> || ...);
template <template <class> class Test, template <template <class...> class, class...> class E,
          template <class...> class Access, class... A>
inline constexpr bool any_argument<Test, E<Access, A...>> = (any_part<Test, A> || ...);

/// Looks through references.
template <class T>
struct deep_search {
    using searched = std::remove_cvref_t<T>;
};

/// Storage that is reached through iterators, though xtensor gives it a `data()`: what `xt::flatten` makes of anything
/// that is not contiguous, and `vector<bool>`.
template <class Storage>
inline constexpr bool lacks_pointer = false;
template <class Iterator, class ConstIterator>
inline constexpr bool lacks_pointer<xt::xiterator_adaptor<Iterator, ConstIterator>> = !std::is_pointer_v<Iterator>;
template <class Container, class Getter>
inline constexpr bool lacks_pointer<xt::xiterator_owner_adaptor<Container, Getter>> =
    !std::is_pointer_v<typename Getter::iterator>;
template <class Allocator>
inline constexpr bool lacks_pointer<std::vector<bool, Allocator>> = true;

template <class E>
concept in_memory = !lacks_pointer<std::remove_cvref_t<typename E::storage_type>> && xt::has_data_interface<E>::value &&
                    xt::has_strides<E>::value && requires(const E& e) {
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
template <class Iterator, size_t N, xt::layout_type L, class Tag>
inline constexpr bool
    borrows<xt::xtensor_view<xt::xiterator_adaptor<Iterator*, const std::remove_const_t<Iterator>*>, N, L, Tag>> = true;
template <class Functor, class T, class Shape>
inline constexpr bool borrows<xt::xgenerator<Functor, T, Shape>> = std::is_trivially_copyable_v<Functor>;

/// A view, or an expression that computes its elements, as opposed to a container or an adaptor.
template <class E>
concept lazy_xtensor = (std::derived_from<E, xt::xview_semantic<E>> || !std::derived_from<E, xt::xsemantic_base<E>>) &&
                       std::copy_constructible<E>;

template <class T>
inline constexpr bool is_owner = is_resizable<T>;
template <class T, class Shape, xt::layout_type L, bool Sharable, class Tag>
inline constexpr bool is_owner<xt::xfixed_container<T, Shape, L, Sharable, Tag>> = true;
template <class Storage, size_t N, xt::layout_type L, class Tag>
inline constexpr bool is_owner<xt::xtensor_adaptor<Storage, N, L, Tag>> = !borrows<Storage>;
template <class Storage, xt::layout_type L, class Shape, class Tag>
inline constexpr bool is_owner<xt::xarray_adaptor<Storage, L, Shape, Tag>> = !borrows<Storage>;

/// Stops at references, and at the types that name a container without holding it.
template <class T>
struct owner_test : std::bool_constant<is_owner<T>> {
    using searched = T;
};
template <class Iterator, class ConstIterator>
struct owner_test<xt::xiterator_adaptor<Iterator, ConstIterator>> : owner_test<void> {};
template <class Container, class Getter>
struct owner_test<xt::xiterator_owner_adaptor<Container, Getter>>
    : std::bool_constant<any_part<owner_test, Container>> {
    using searched = void;
};

/// Whether `E` is a container, or has taken over a temporary one.
template <class E>
inline constexpr bool owns_elements = any_part<owner_test, E>;

template <class T>
inline constexpr bool is_gatherfuse_expression = false;
template <class Tree>
inline constexpr bool is_gatherfuse_expression<expression<Tree>> = true;

template <class T>
struct gatherfuse_test : deep_search<T>, std::bool_constant<is_gatherfuse_expression<std::remove_cvref_t<T>>> {};

/// Whether an xtensor expression reads a gatherfuse one.
template <class E>
inline constexpr bool reads_gatherfuse = any_part<gatherfuse_test, E>;

template <class T>
inline constexpr bool is_loop_or_draw = is_gatherfuse_expression<T>;
template <class Functor, class Operand, class Axes, class Options>
inline constexpr bool is_loop_or_draw<xt::xreducer<Functor, Operand, Axes, Options>> = true;
template <class T, class Engine, class Distribution>
inline constexpr bool is_loop_or_draw<xt::detail::random_impl<T, Engine, Distribution>> = true;

template <class T>
struct loop_or_draw_test : deep_search<T>, std::bool_constant<is_loop_or_draw<std::remove_cvref_t<T>>> {};

/// Whether each element of `E` must be read just once: it may cost a whole reduction or scatter, or be a random draw.
template <class E>
inline constexpr bool is_read_once = any_part<loop_or_draw_test, E>;

template <class T>
struct draw_test : deep_search<T>, std::false_type {};
template <class T, class Engine, class Distribution>
struct draw_test<xt::detail::random_impl<T, Engine, Distribution>> : deep_search<void>, std::true_type {};

template <class E>
inline constexpr bool is_random = any_part<draw_test, E>;

/// The shape or the strides of an `E` as `N` values; a lower rank gets `leading` ones.
template <size_t N, class E, class Values>
inline extents<N> seen_at_rank([[maybe_unused]] const Values& values, int64_t leading) {
    if constexpr (static_rank<E> == std::ptrdiff_t{N}) {
        return [&]<size_t... D>(dims<D...>) { return extents<N>{static_cast<int64_t>(values[D])...}; }(all_dims<N>);
    } else {
        extents<N> seen = filled<N>(leading);
        if constexpr (N > 0 && static_rank<E> != 0)
            for (size_t d = N - values.size(), own = 0; d != N; ++d, ++own) seen[d] = static_cast<int64_t>(values[own]);
        return seen;
    }
}

/// The shape of `e` as `N` extents; a lower rank gets leading ones.
template <size_t N, class E>
inline extents<N> shape_of(const E& e) {
    if (static_rank<E> != std::ptrdiff_t{N} && e.dimension() > N)
        fail("ranked", "the operand has rank ", e.dimension(), ", not ", N);
    return seen_at_rank<N, E>(e.shape(), 1);
}

template <size_t N, class E>
inline auto strided_of(E& e) {
    strided<std::remove_pointer_t<decltype(e.data())>, N> tensor{e.data(), shape_of<N>(e),
                                                                 seen_at_rank<N, E>(e.strides(), 0)};
    if (tensor.data != nullptr) tensor.data += static_cast<std::ptrdiff_t>(e.data_offset());
    if constexpr (is_resizable<std::remove_const_t<E>>)  // as is one that was moved from
        if (static_cast<int64_t>(e.storage().size()) < size_of(tensor.shape))
            fail("operand", "a tensor of shape ", tensor.shape, " holds only ", e.storage().size(), " elements");
    return tensor;
}

/// The bytes that reading `e` may touch: all of memory, if that cannot be told.
template <class E>
byte_range memory_read_by(const E& e) {
    if constexpr (in_memory<E> && static_rank<E> >= 0)
        return strided_of<static_cast<size_t>(static_rank<E>)>(e).memory();
    else if constexpr (requires { e.expression(); })
        return memory_read_by(e.expression());
    else
        return {0, std::numeric_limits<std::uintptr_t>::max()};
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
