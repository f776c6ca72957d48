#pragma once

#include <ostream>
#include <string>

#include "gatherfuse/ops/operands.hpp"

namespace gf::inline GATHERFUSE_BUILD {
namespace detail {

/// Whether `Destination&&` may be written, with the error if not.
template <class Destination>
inline constexpr bool writable = is_writable<std::remove_reference_t<Destination>>;

template <class Destination, class Tree>
GATHERFUSE_INLINE void write(const char* operation, Destination& out, const Tree& tree) {
    if constexpr (writable<Destination>)
        assign_checked(operation, out, tree);
    else
        static_assert(never<Destination>,
                      "gatherfuse: cannot update something const or computed in place; pass a mutable tensor or view, "
                      "or use the lazy form");
}

template <class Tree, class E>
void assign_to_view(expression<Tree>& view, const E& source) {
    if constexpr (scalar<E>)
        detail::write("assign", view, make_fill(fitted<value_t<Tree>>("assign", source), view.tree().shape));
    else
        detail::write("assign", view, tree_of(source));
}

[[gnu::cold]] inline void describe(void* context, const step& next) {
    std::string& text = *static_cast<std::string*>(context);
    if (next.reason != nullptr) {
        text += message("temporary: ", next.what, ", ", next.bytes, " bytes, because ", next.reason, "\n");
        return;
    }
    text += message("loop: ", next.what, ", ", next.elements, " elements, SIMD width ", next.simd_width, ", ",
                    next.threads, next.threads == 1 ? " thread" : " threads");
    text += next.bytes > 0 ? message(", ", next.bytes, " bytes of scratch\n") : "\n";
}

}  // namespace detail

/// Evaluates `e` into a new row-major `xt::xtensor`.
template <class E>
    requires operand<E>
[[nodiscard]] auto eval(E&& e) {
    return detail::evaluate(detail::tree_of(std::forward<E>(e)));
}

/// Evaluates `e` into `destination`'s own storage, as if every operand were read first. A container is resized.
/// @throws shape_error if a view, an adaptor or a fixed tensor has another shape, or elements that overlap.
template <operand Destination, operand E>
GATHERFUSE_INLINE Destination assign(Destination&& destination, E&& e) {
    if constexpr (detail::own_expression<E>)
        detail::write("assign", destination, std::as_const(e).tree());
    else
        detail::write("assign", destination, detail::tree_of(e));
    return std::forward<Destination>(destination);
}

/// The value of an expression that has one element.
/// @throws shape_error if it has more or none.
template <operand E>
[[nodiscard]] detail::element_t<E> item(E&& e) {
    return detail::with_bound(detail::tree_of(e), [](const auto& bound, detail::workspace& space) {
        if (detail::size_of(bound.shape) != 1)
            detail::fail("item", "shape ", bound.shape, " has ", detail::size_of(bound.shape), " elements, not 1");
        return detail::only_value(bound, space);
    });
}

/// What `eval(e)` would do, a line for each loop and each temporary, in order. Reads no element.
template <operand E>
[[nodiscard]] std::string explain(E&& e) {
    std::string text;
    detail::workspace rehearsal(detail::describe, &text);
    detail::with_narrowed(detail::bind(detail::tree_of(e)), [&](const auto& bound) {
        text = detail::message("result: shape ", bound.shape, "\n");
        detail::evaluate_into<detail::order::rows>(
            detail::row_major(static_cast<detail::element_t<E>*>(nullptr), bound.shape), bound, rehearsal);
    });
    return text;
}

template <class Tree>
std::ostream& operator<<(std::ostream& out, const expression<Tree>& e) {
    return out << detail::evaluate(e.tree());
}

}  // namespace gf::inline GATHERFUSE_BUILD
