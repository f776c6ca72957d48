#pragma once

// The parts of Boost.Hana that walk trees, and the sequence that they walk.

#include <boost/hana/for_each.hpp>
#include <boost/hana/integral_constant.hpp>
#include <boost/hana/negate.hpp>
#include <boost/hana/unpack.hpp>
#include <cstddef>
#include <utility>

#include "gatherfuse/core/build.hpp"

namespace gf::inline GATHERFUSE_BUILD {

/// Hana's `1_c`, for `gather(x, 1_c, i)`.
namespace literals = boost::hana::literals;

namespace detail {

namespace hana = boost::hana;

template <std::size_t I, class T>
struct slot {
    T value;
};

template <std::size_t I, class T>
slot<I, T> slot_at(const slot<I, T>&);

template <std::size_t I, class T>
T& element_at(slot<I, T>& all) {
    return all.value;
}

/// `in_slot<I, T>(all).value` is element `I` of a sequence. It is a cast, so walks of whole trees compile no function
/// for it.
template <std::size_t I, class T>
using in_slot = const slot<I, T>&;

struct sequence_tag {};

template <class Positions, class... T>
struct slot_row;

template <std::size_t... I, class... T>
struct slot_row<std::index_sequence<I...>, T...> : slot<I, T>... {
    using hana_tag = sequence_tag;
};

/// A Hana foldable that is an aggregate: `sequence<A, B>{{a}, {b}}`. Its elements are built in their places, where a
/// tuple's constructor would copy each subtree once more at every level, and be compiled for each.
template <class... T>
using sequence = slot_row<std::index_sequence_for<T...>, T...>;

}  // namespace detail
}  // namespace gf::inline GATHERFUSE_BUILD

template <>
struct boost::hana::unpack_impl<gf::detail::sequence_tag> {
    template <std::size_t... I, class... T, class Function>
    static constexpr decltype(auto) apply(
        [[maybe_unused]] const gf::detail::slot_row<std::index_sequence<I...>, T...>& all, Function&& function) {
        return function(gf::detail::in_slot<I, T>(all).value...);
    }
};
