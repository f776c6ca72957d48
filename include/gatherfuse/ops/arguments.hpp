#pragma once

// What the indexing functions share: their trailing options, and the checks at their front door.

#include "gatherfuse/ops/operands.hpp"

namespace gf::inline GATHERFUSE_BUILD {

/// A built-in reduction or the user's function, `gf::exclude_self`, or a bounds policy.
template <class Option>
concept scatter_option = !scalar<Option> && !detail::is_splat<Option> && !index_argument<Option>;

namespace detail {

template <class Option>
concept reduction_option = !bounds_policy<Option> && !std::same_as<Option, exclude_self_option>;

template <bool FirstIsWanted, bool... Wanted, class First, class... Rest>
inline auto first_wanted([[maybe_unused]] const First& first, [[maybe_unused]] const Rest&... rest) {
    if constexpr (FirstIsWanted)
        return first;
    else
        return first_wanted<Wanted...>(rest...);
}

/// The first option that is `Wanted`, or `fallback`.
template <bool... Wanted, class Fallback, class... Options>
inline auto find_option(Fallback fallback, const Options&... options) {
    static_assert((0 + ... + (Wanted ? 1 : 0)) <= 1,
                  "gatherfuse: two bounds policies or two reductions were given; keep one");
    return first_wanted<Wanted..., true>(options..., fallback);
}

template <class... Options>
inline auto bounds_of(const Options&... options) {
    return find_option<bounds_policy<Options>...>(checked, options...);
}

template <class Fallback, class... Options>
inline auto reduction_of(Fallback fallback, const Options&... options) {
    return find_option<reduction_option<Options>...>(fallback, options...);
}

template <class... Options>
inline constexpr bool excludes_self = (std::same_as<Options, exclude_self_option> || ...);

template <class... E>
inline constexpr bool static_ranks = ((rank_of<E> >= 0) && ...);

/// Rank 0 acts as shape [1].
template <class A, class B>
inline constexpr bool equal_ranks = std::max<std::ptrdiff_t>(rank_of<A>, 1) == std::max<std::ptrdiff_t>(rank_of<B>, 1);

template <class E>
inline constexpr size_t lifted_rank = static_cast<size_t>(std::max<std::ptrdiff_t>(rank_of<E>, 1));

template <class E>
inline constexpr bool was_rejected = !element<element_t<E>>;
template <own_expression E>
inline constexpr bool was_rejected<E> = is_rejected<tree_t<E>>;

/// Whether an indexing function may go on with its own checks. If not, `refuse` says why.
template <class Index, class... Others>
inline constexpr bool usable = static_ranks<Index, Others...> && integer<element_t<Index>> &&
                               !(was_rejected<Index> || ... || was_rejected<Others>);

/// The first of these that has no tree.
template <class First, class... Rest>
struct first_refused : std::conditional_t<(rank_of<First> < 0 || !element<element_t<First>>), std::type_identity<First>,
                                          first_refused<Rest...>> {};
template <class Last>
struct first_refused<Last> : std::type_identity<Last> {};

template <class Index>
constexpr void require_index() {
    if constexpr (std::same_as<element_t<Index>, bool>)
        static_assert(never<Index>,
                      "gatherfuse: an index must hold integers, and this is a mask; use masked_select, compress, "
                      "masked_fill or masked_scatter");
    else
        static_assert(integer<element_t<Index>>,
                      "gatherfuse: an index must hold integers; convert it with gf::cast<std::int64_t>");
}

/// Whether a source's elements may be written to `S`'s without a `cast`.
template <class V, class S, class From = element_t<V>, class To = element_t<S>>
inline constexpr bool is_written_as_is =
    scalar<From> && scalar<To> ? kind_of<From> <= kind_of<To> : std::same_as<From, To>;

/// The same, with the error if not.
template <class V, class S>
constexpr bool converts_up() {
    if constexpr (scalar<element_t<V>> && scalar<element_t<S>>)
        static_assert(is_written_as_is<V, S>,
                      "gatherfuse: src is of a higher kind than self (bool, integer, floating, complex); convert it "
                      "with gf::cast");
    else
        static_assert(is_written_as_is<V, S> || !static_ranks<V, S>,
                      "gatherfuse: a struct is written only from its own type; make src and self hold the same, or "
                      "view one member");
    return is_written_as_is<V, S>;
}

/// Whether a reduction applies to `S`'s elements, with the error if not.
template <class Reduction, class S>
constexpr bool combines() {
    if constexpr (std::derived_from<Reduction, builtin_reduction>)
        return are_numbers<S>();
    else
        return true;
}

/// `Index` is `int` for a function that has none.
template <class Index, class... Others>
expression<rejected_tree> refuse() {
    if constexpr (!static_ranks<Index, Others...> || !(element<element_t<Index>> && ... && element<element_t<Others>>))
        static_cast<void>(sizeof(root_of(std::declval<typename first_refused<Index, Others...>::type>())));
    else if constexpr (!was_rejected<Index>)
        require_index<Index>();
    return wrap_tree(rejected());
}

/// Whether a fixed index is no larger than a fixed tensor, outside dimension `Dim` if that is known.
template <class Dim, class Index, class Tensor>
constexpr bool fixed_index_fits() {
    if constexpr (Index::rank == Tensor::rank && (static_dimension<Dim> || std::is_void_v<Dim>)) {
        for (size_t d = 0; d != Index::rank; ++d) {
            if constexpr (!std::is_void_v<Dim>)
                if (std::cmp_equal(d, Dim::value) || std::cmp_equal(static_cast<int64_t>(d - Index::rank), Dim::value))
                    continue;
            if (fixed_shape<Tensor>[d] >= 0 && fixed_shape<Index>[d] > fixed_shape<Tensor>[d]) return false;
        }
    }
    return true;
}

template <class Tree>
inline decltype(auto) at_least_rank_1(Tree&& tree) {
    if constexpr (node_t<Tree>::rank == 0)
        return make_reshape(std::forward<Tree>(tree), extents<1>{1});
    else
        return std::forward<Tree>(tree);
}

/// A scatter's source, with elements of type `T`.
template <class T, class V>
inline auto source_as(const char* name, V&& source) {
    if constexpr (single_value<V>)
        return make_fill(fitted<T>(name, tree_of(source).op.value));
    else
        return converted<T>(tree_of(std::forward<V>(source)));
}

/// The position in [0, size) that each entry of `index` means, or `dropped`.
template <class Bounds, class Index>
auto make_keys(const char* name, size_t dim, int64_t size, const Bounds& bounds, Index&& index) {
    const addressing<by_slice, axis<0>, yielding<Bounds, int64_t>> how{name, {}, yield(bounds, dropped), dim};
    return make_gather(how, make_iota(checked_shape(name, extents<1>{size})), std::forward<Index>(index));
}

}  // namespace detail

/// Whether `gather` accepts these argument types.
template <class X, class I>
concept gatherable = operand<X> && index_argument<I> && detail::usable<I, X> && detail::equal_ranks<X, I>;

/// Whether `scatter` accepts these argument types.
template <class S, class I, class V>
concept scatterable = gatherable<S, I> && source_argument<V> && detail::usable<I, V> &&
                      (detail::single_value<V> || detail::equal_ranks<I, V>) && detail::is_written_as_is<V, S>;

}  // namespace gf::inline GATHERFUSE_BUILD
