#pragma once

// Which parts of a bound tree are used more than once. Types can only tell that two parts may be the same; planning
// stores each that may be, and the ids tell at run time which of them are.

#include "gatherfuse/core/functions.hpp"
#include "gatherfuse/core/tuning.hpp"
#include "gatherfuse/expr/indexing.hpp"
#include "gatherfuse/expr/map.hpp"
#include "gatherfuse/expr/markers.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// Whether reading a node evaluates a costly function, short of any gather, which decides for itself.
template <class Node>
inline constexpr bool is_costly = false;
template <class Op, class... Children>
    requires node_of<term<Op, Children...>, kind::reindex, kind::reshape, kind::marker>
inline constexpr bool is_costly<term<Op, Children...>> = (is_costly<Children> || ...);
template <class Function, class T, size_t N, class... Children>
inline constexpr bool is_costly<term<map_op<Function, T, N>, Children...>> =
    std::derived_from<Function, costly_function> || (is_costly<Children> || ...);

/// The same, gathers included.
template <class Node>
inline constexpr bool has_costly_part = false;
template <class Op, class... Children>
inline constexpr bool has_costly_part<term<Op, Children...>> =
    is_costly<term<Op, Children...>> || (has_costly_part<Children> || ...);

template <class Node>
inline constexpr int gathers_in = 0;
template <class Op, class... Children>
inline constexpr int gathers_in<term<Op, Children...>> =
    ((Op::node_kind == kind::gather ? 1 : 0) + ... + gathers_in<Children>);

/// A list whose elements each take several lookups, as the differences of pairs do. It is small to keep.
template <class Node>
concept is_list_of_lookups = Node::rank == 1 && (gathers_in<Node> > 1);

/// The nodes that a tree's loops would be compiled from.
template <class Node>
inline constexpr size_t weight = 0;
template <class Op, class... Children>
inline constexpr size_t weight<term<Op, Children...>> =
    ((Op::node_kind == kind::marker ? 0 : 1) + ... + weight<Children>);
/// Shape functions vanish into strides, so a chain of them counts as one.
template <class Op, node_of<kind::reindex> Child>
    requires(Op::node_kind == kind::reindex)
inline constexpr size_t weight<term<Op, Child>> = weight<Child>;

/// Whether a tree is integer arithmetic on `arange`s and scalars.
template <class Node>
inline constexpr bool is_position = node_of<Node, kind::generated>;
template <class Op, class First, class... Rest>
inline constexpr bool is_position<term<Op, First, Rest...>> =
    node_of<term<Op, First, Rest...>, kind::map, kind::reindex, kind::marker> &&
    std::same_as<typename Op::value_type, int64_t> && is_position<First> && (is_position<Rest> && ...);

/// Storing one would hide it from the loops that turn it into strides or into a ramp.
template <class Node>
concept is_short_position =
    is_position<Node> && weight<Node> <= tuning::largest_repeated_tree && !has_costly_part<Node>;

/// As an index it mostly vanishes into strides too.
template <class Op, class Input, is_short_position Index>
    requires(Op::node_kind == kind::gather)
inline constexpr size_t weight<term<Op, Input, Index>> = 2 + weight<Input>;

/// A product of two small named parts that have one type, and so may be one part.
template <class Node>
inline constexpr bool may_be_square = false;
template <std::floating_point T, size_t N, marked_as<named_mark> Part>
inline constexpr bool may_be_square<term<map_op<in_type<fn::multiplies, T>, T, N>, Part, Part>> =
    weight<Part> <= tuning::largest_repeated_tree && !has_costly_part<Part>;

/// How often a part occurs in a tree.
struct occurrences {
    int anywhere = 0;
    /// Outside the input of any gather, where all of it is computed anyway.
    int in_full = 0;
    /// More than once in the input of one gather, and so perhaps at the same position.
    bool twice_in_a_gather = false;
    /// As one of the two factors of its square.
    int squared = 0;

    constexpr occurrences operator+(const occurrences& other) const {
        return {anywhere + other.anywhere, in_full + other.in_full, twice_in_a_gather || other.twice_in_a_gather,
                squared + other.squared};
    }
    [[nodiscard]] constexpr occurrences gathered() const { return {anywhere, 0, twice_in_a_gather || in_full > 1}; }
};

template <class Part, class Node>
inline constexpr occurrences occurrences_of{};
template <class Part, class Op, class... Children>
    requires(weight<term<Op, Children...>> >= weight<Part>)
inline constexpr occurrences occurrences_of<Part, term<Op, Children...>> = [] {
    using Node = term<Op, Children...>;
    if constexpr (std::same_as<Part, Node>)
        return occurrences{1, 1};
    else if constexpr (may_be_square<Node> && (std::same_as<Part, Children> && ...))
        return occurrences{2, 2, false, 2};
    else if constexpr (node_of<Node, kind::gather>)
        return occurrences_of<Part, child_t<0, Node>>.gathered() + occurrences_of<Part, child_t<1, Node>>;
    else
        return (occurrences{} + ... + occurrences_of<Part, Children>);
}();

template <class... Parts>
struct part_list {
    template <class Part>
    static constexpr bool has = (std::same_as<Part, Parts> || ...);
    static constexpr bool empty = sizeof...(Parts) == 0;

    template <class Part>
    auto operator+(part_list<Part> /*one*/) const {
        return std::conditional_t<has<Part>, part_list, part_list<Parts..., Part>>{};
    }
    template <class... Others>
    auto operator+(part_list<Others...> /*others*/) const {
        return (*this + ... + part_list<Others>{});
    }
};

/// Whether a named `Part` of `Tree` is to be computed once and kept. Cheap arithmetic under a gather is repeated, since
/// keeping it would compute the elements that are never picked. If the tree is `Partial`, other regions may use the
/// part too. One that is only squared needs no keeping, if the caller `FusesSquares`.
template <class Part, class Tree, bool Partial, bool FusesSquares>
constexpr bool is_shared() {
    constexpr occurrences found = occurrences_of<Part, Tree>;
    if (is_costly<Part> && (found.twice_in_a_gather || (Partial && found.in_full > 0))) return true;
    if (is_list_of_lookups<Part> && Partial && found.in_full > 0) return true;
    if ((found.anywhere == found.squared && FusesSquares) || is_short_position<Part>) return false;
    return computes<Part> && found.anywhere > 1 && found.in_full > 0;
}

template <class Tree, bool Partial, bool FusesSquares, class Op, class... Children>
auto find_shared_parts(const term<Op, Children...>* /*node*/) {
    using Node = term<Op, Children...>;
    if constexpr (!has_kind<Node, kind::marker>) {
        return part_list<>{};
    } else {
        const auto below = (part_list<>{} + ... +
                            find_shared_parts<Tree, Partial, FusesSquares>(static_cast<const Children*>(nullptr)));
        if constexpr (marked_as<Node, named_mark>)
            return below +
                   std::conditional_t<is_shared<Node, Tree, Partial, FusesSquares>(), part_list<Node>, part_list<>>{};
        else
            return below;
    }
}

template <class Tree, bool Partial, bool FusesSquares>
using shared_parts = decltype(find_shared_parts<Tree, Partial, FusesSquares>(static_cast<const Tree*>(nullptr)));

/// Several results of one evaluation, as one tree to search.
template <class... Trees>
using forest = term<op_base<kind::whole, int, 0>, Trees...>;

}  // namespace gf::inline GATHERFUSE_BUILD::detail
