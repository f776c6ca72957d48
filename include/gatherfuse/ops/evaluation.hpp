#pragma once

#include <ostream>
#include <string>

#include "gatherfuse/ops/operands.hpp"
#include "gatherfuse/plan/explain.hpp"

namespace gf::inline GATHERFUSE_BUILD {
namespace detail {

/// Whether `Destination&&` may be written, with the error if not.
template <class Destination>
inline constexpr bool writable = is_writable<std::remove_reference_t<Destination>>;

template <class Destination, class Tree>
inline void write(const char* operation, Destination& out, const Tree& tree) {
    if constexpr (is_misplaced<std::remove_cv_t<Destination>> && !is_rejected<Tree>)
        root_of(out);
    else if constexpr (writable<Destination>)
        assign_checked(operation, out, tree);
    else
        static_assert(is_rejected<Tree>,
                      "gatherfuse: cannot update something const or computed in place; pass a mutable tensor or view, "
                      "or use the lazy form");
}

template <class Tree, class E>
void assign_to_view(expression<Tree>& view, const E& source) {
    if constexpr (scalar<E>)
        detail::write("assign", view, make_fill(fitted<value_t<Tree>>("assign", source), view.tree().shape));
    else
        detail::write("assign", view, root_of(source));
}

}  // namespace detail

/// Evaluates `e` into a new row-major `xt::xtensor`.
template <class E>
    requires operand<E>
[[nodiscard]] auto eval(E&& e) {
    return detail::evaluate(detail::root_of(e));
}

GATHERFUSE_REFUSE_MISPLACED(eval)
GATHERFUSE_REFUSE_MISPLACED(item)

/// A tuple of several results from one evaluation. They share their work, and one pass where their loops agree.
template <operand... E>
    requires(sizeof...(E) > 1)
[[nodiscard]] auto eval(E&&... e) {
    std::tuple<detail::tensor_t<detail::root_t<E>>...> results;
    std::apply([&](auto&... outs) { detail::assign_trees("eval", std::tie(outs...), detail::tree_of(e)...); }, results);
    return results;
}

/// Evaluates `e` into `destination`'s own storage, as if every operand were read first. A container is resized.
/// @throws shape_error if a view, an adaptor or a fixed tensor has another shape, or elements that overlap.
template <detail::argument Destination, detail::argument E>
inline Destination assign(Destination&& destination, E&& e) {
    if constexpr (detail::own_expression<E>)
        detail::write("assign", destination, std::as_const(e).tree());
    else
        detail::write("assign", destination, detail::root_of(e));
    return std::forward<Destination>(destination);
}

/// Evaluates each of `e` into its destination, as if every operand were read before any is written:
/// `assign(std::tie(y1, y2), e1, e2)`.
/// @throws shape_error also if two destinations overlap.
template <class... Destinations, operand... E>
void assign(std::tuple<Destinations...> destinations, E&&... e) {
    if constexpr (sizeof...(Destinations) != sizeof...(E)) {
        static_assert(detail::never<E...>,
                      "gatherfuse: assign needs one expression for each destination; add or drop some");
    } else if constexpr (!(detail::writable<Destinations> && ...)) {
        static_assert(detail::never<E...>,
                      "gatherfuse: cannot update something const or computed in place; pass a mutable tensor or view, "
                      "or use the lazy form");
    } else if constexpr (!(detail::fits_rank<std::remove_cvref_t<Destinations>, detail::root_t<E>> && ...)) {
        static_assert(detail::never<E...>,
                      "gatherfuse: the destination has another rank than the expression; squeeze or expand it");
    } else {
        static_assert(((std::is_reference_v<Destinations> || !detail::owns_elements<Destinations>) && ...),
                      "gatherfuse: this tuple holds copies of the destinations; make it with std::tie");
        std::apply(
            [&](auto&... outs) {
                [&](auto&&... parts) {
                    detail::assign_trees("assign", std::tie(parts...), detail::tree_of(e)...);
                }(detail::written_part(outs)...);
            },
            destinations);
    }
}

/// The value of an expression that has one element.
/// @throws shape_error if it has more or none.
template <operand E>
[[nodiscard]] detail::element_t<E> item(E&& e) {
    const auto tree = detail::root_of(e);
    using Tree = detail::root_t<E&>;
    if constexpr (detail::needs_no_program<Tree>) {
        if (detail::size_of(tree.shape) != 1)
            detail::fail("item", "shape ", tree.shape, " has ", detail::size_of(tree.shape), " elements, not 1");
        return detail::single_element(tree, {});
    } else {
        if constexpr (detail::is_plain_total<Tree>)
            if (const auto total = detail::unplanned_total(tree)) return *total;
        return detail::only_value<detail::element_t<E>, Tree::rank>(&tree, detail::result_adder<Tree>, "item");
    }
}

/// The plan that `eval(e)` would run: a line for each temporary, pass and loop, in order. It computes no
/// element, and reads only a few of a long index, whose order may decide the loop.
template <operand E>
[[nodiscard]] std::string explain(E&& e) {
    const auto tree = detail::root_of(e);
    detail::program plan(detail::has_exceptions);
    const detail::value_view result = detail::result_adder<detail::root_t<E&>>(&tree, plan);
    const auto shape = detail::leading<detail::root_t<E&>::rank>(result.tensor.shape);
    plan.deliver(result, detail::erased(detail::row_major(static_cast<detail::element_t<E>*>(nullptr), shape)));
    detail::schedule(plan);
    return detail::message("result: shape ", shape, "\n", detail::describe(plan));
}

template <class Tree>
std::ostream& operator<<(std::ostream& out, const expression<Tree>& e) {
    return out << detail::evaluate(e.tree());
}

}  // namespace gf::inline GATHERFUSE_BUILD
