#pragma once

// Views of one member of each struct in an array of them.

#include <ranges>
#include "gatherfuse/interop/pointer.hpp"

namespace gf::inline GATHERFUSE_BUILD {

namespace detail {

/// A member as a tensor: arrays of either kind are dimensions.
template <class Member>
struct member_layout {
    using element = Member;
    static constexpr extents<0> shape{};
};
template <class Member, size_t N>
struct member_layout<Member[N]> {  // NOLINT(modernize-avoid-c-arrays)
    using element = typename member_layout<Member>::element;
    static constexpr auto shape = splice<0>(member_layout<Member>::shape, 0, extents<1>{N});
};
template <class Member, size_t N>
struct member_layout<std::array<Member, N>> : member_layout<Member[N]> {};  // NOLINT(modernize-avoid-c-arrays)
template <class Member, size_t N>
struct member_layout<const std::array<Member, N>> : member_layout<const Member[N]> {
};  // NOLINT(modernize-avoid-c-arrays)

}  // namespace detail

/// One member of each struct in `structs`: `view(particles, &particle::mass)`. An array member adds its dimensions, and
/// further pointers pick a member of that member.
template <std::ranges::contiguous_range Range, class Member, class... Inner>
    requires std::is_member_object_pointer_v<Member> && (std::is_member_object_pointer_v<Inner> && ...)
[[nodiscard]] auto view(Range&& structs, Member member, Inner... inner) {
    static_assert(std::ranges::borrowed_range<Range>,
                  "gatherfuse: a view would outlive this temporary container; give it a name");
    auto* const first = std::ranges::data(structs);
    using layout = detail::member_layout<std::remove_reference_t<decltype(((*first.*member).*....*inner))>>;
    using T = typename layout::element;
    static_assert(sizeof(*first) % sizeof(T) == 0,
                  "gatherfuse: the struct's size must be a multiple of this member's; view the member's own members, "
                  "as in view(v, &S::position, &point::x), or pad the struct");
    const auto shape = detail::splice<0>(layout::shape, 0, detail::extents<1>{std::ranges::ssize(structs)});
    auto strides = detail::row_major_strides(shape);
    strides[0] = sizeof(*first) / sizeof(T);
    return detail::make_view(
        shape[0] == 0 ? nullptr : reinterpret_cast<T*>(std::addressof(((*first.*member).*....*inner))), shape, strides);
}

}  // namespace gf::inline GATHERFUSE_BUILD
