#pragma once

#include <ostream>

#include "gatherfuse/ops/regions.hpp"
#include "gatherfuse/plan/traversal.hpp"

template <class Tree>
struct xt::xiterable_inner_types<gf::expression<Tree>> {
    using inner_shape_type = std::array<std::size_t, Tree::rank>;
    using const_stepper = gf::detail::stepper<gf::expression<Tree>, Tree>;
    using stepper = const_stepper;
};

namespace gf::inline GATHERFUSE_BUILD {
namespace detail {

/// Stands in for what a failed static_assert would have built, so that no second error follows.
struct rejected_mark {};
using rejected_tree = term<marker_op<rejected_mark, int, 0>, term<fill_op<int, 0>>>;

template <class Tree>
inline constexpr bool is_rejected = std::same_as<Tree, rejected_tree>;
template <class Op, class First, class... Rest>
    requires(!std::same_as<Op, rejected_tree::op_type>)
inline constexpr bool is_rejected<term<Op, First, Rest...>> = (is_rejected<First> || ... || is_rejected<Rest>);

template <size_t N>
constexpr bool fixed_shapes_agree(const extents<N>& left, const extents<N>& right) {
    for (size_t d = 0; d != N; ++d)
        if (left[d] >= 0 && right[d] >= 0 && left[d] != right[d]) return false;
    return true;
}

template <class Destination, class Tree>
inline constexpr bool fits_rank =
    static_rank<Destination> < 0 || static_rank<Destination> == std::ptrdiff_t{Tree::rank};

/// The checks that every way of assigning shares.
template <class Destination, class Tree>
inline void assign_checked(const char* operation, Destination& out, const Tree& tree) {
    constexpr bool equal_ranks = fits_rank<Destination, Tree> || is_rejected<Tree>;
    static_assert(equal_ranks,
                  "gatherfuse: the destination has another rank than the expression; squeeze or expand it");
    if constexpr (equal_ranks && !is_rejected<Tree>) {
        if constexpr (has_fixed_shape<Destination>)
            static_assert(
                fixed_shapes_agree(fixed_extents<std::remove_const_t<typename Destination::shape_type>>::value,
                                   fixed_shape<Tree>),
                "gatherfuse: the fixed shape of the destination differs from the expression's; make them equal");
        assign_tree(operation, out, tree);
    }
}

template <class E>
inline constexpr bool is_writable = false;
template <class E>
    requires xtensor_expression<E>
inline constexpr bool is_writable<E> = requires(E& e, const size_t* position, typename E::value_type value) {
    requires std::is_lvalue_reference_v<decltype(e.element(position, position))>;
    e.element(position, position) = value;
};
template <class T, size_t N, bool Columns>
inline constexpr bool is_writable<expression<term<view_op<T, N, Columns>>>> = !std::is_const_v<T>;
template <class Holder, size_t N>
inline constexpr bool is_writable<expression<term<operand_op<Holder, N>>>> =
    is_writable<std::remove_reference_t<decltype(*std::declval<Holder&>())>>;

template <rearranges Tree>
inline constexpr bool is_writable<expression<Tree>> = is_writable<expression<rearranged_t<Tree>>>;

template <class Tree, class E>
void assign_to_view(expression<Tree>& view, const E& source);

template <class E, class Handle>
concept cacheable_as = node_of<Handle, kind::handle> && !std::same_as<std::remove_cvref_t<E>, expression<Handle>> &&
                       xt::is_xexpression<std::remove_cvref_t<E>>::value &&
                       std::same_as<typename std::remove_cvref_t<E>::value_type, value_t<Handle>> &&
                       static_rank<std::remove_cvref_t<E>> == std::ptrdiff_t{Handle::rank};

/// Defined with `cache`.
template <class Handle, class E>
Handle handle_for(E&& e);

/// Defined with the reductions; see the friends of `expression`.
template <template <class> class Reducer, class E, class... Dim>
auto reduction(const char* name, E&& e, Dim... dim);

}  // namespace detail

/// A lazy tensor. `Tree` records how to compute it; assigning it runs the fusing evaluator.
template <class Tree>
class expression : public xt::xexpression<expression<Tree>>,
                   public xt::xconst_iterable<expression<Tree>>,
                   public detail::expression_marker {
public:
    static constexpr std::size_t rank = Tree::rank;
    using value_type = typename Tree::value_type;
    using shape_type = std::array<std::size_t, rank>;

    // The rest of what xtensor asks of an expression.
    using reference = value_type;
    using const_reference = value_type;
    using pointer = const value_type*;
    using const_pointer = const value_type*;
    using size_type = std::size_t;
    using difference_type = std::ptrdiff_t;
    using inner_shape_type = shape_type;
    using const_stepper = detail::stepper<expression, Tree>;
    using stepper = const_stepper;
    using bool_load_type = xt::bool_load_type<value_type>;
    using expression_tag = xt::xtensor_expression_tag;
    static constexpr xt::layout_type static_layout = xt::layout_type::row_major;
    static constexpr bool contiguous_layout = false;

    explicit expression(Tree&& tree) : tree_(std::move(tree)), shape_(detail::to_sizes(tree_.shape)) {}

    /// For gatherfuse's own use: `make()` builds the tree in its place.
    template <class Make>
    expression(std::in_place_t /*tag*/, const Make& make) : tree_(make()), shape_(detail::to_sizes(tree_.shape)) {}

    /// For a `gf::cached`: an empty tensor, or any operand of its element type and rank.
    expression()
        requires detail::node_of<Tree, detail::kind::handle>
        : expression(detail::make_handle<Tree::op_type::depends,
                                         detail::separate_region<detail::term<detail::fill_op<value_type, rank>>>>(
              detail::make_fill(value_type{}, detail::extents<rank>{}), detail::fresh_id())) {}
    template <detail::cacheable_as<Tree> E>
    expression(E&& source)
        : expression(detail::handle_for<Tree>(std::forward<E>(source))) {
    }  // NOLINT(bugprone-forwarding-reference-overload)

    expression(const expression&) = default;
    expression(expression&&) = default;  // NOLINT(performance-noexcept-move-constructor): as noexcept as the tree's
    ~expression() = default;

    /// A `gf::view` is assigned through, like a view of xtensor's. Any other expression is replaced.
    expression& operator=(const expression& other) & {
        if constexpr (detail::node_of<Tree, detail::kind::view> && detail::is_writable<expression>) {
            detail::assign_to_view(*this, other);
        } else if (this != &other) {
            Tree copy = other.tree_;  // a tree may hold lambdas and references, which cannot be assigned
            std::destroy_at(&tree_);
            std::construct_at(&tree_, std::move(copy));
            id_ = other.id_;
        }
        return *this;
    }

    template <class E>
        requires(xt::is_xexpression<E>::value || scalar<E>) && (!detail::cacheable_as<const E&, Tree>)
    expression& operator=(const E& source) & {
        if constexpr (detail::node_of<Tree, detail::kind::view>)
            detail::assign_to_view(*this, source);
        else if constexpr (detail::node_of<Tree, detail::kind::handle>)
            static_assert(
                sizeof(E) == 0,
                "gatherfuse: a cache takes only its own element type and rank; cast or reshape the expression");
        else
            static_assert(sizeof(E) == 0,
                          "gatherfuse: each expression has a type of its own; to reassign one, declare it as auto h = "
                          "gf::cache(...), and to write through one, use gf::assign");
        return *this;
    }

    /// A temporary is written through, as in `select<0>(x, 1) = e`, since replacing it would do nothing.
    template <class E>
        requires(xt::is_xexpression<E>::value || scalar<E>) && detail::is_writable<expression>
    expression& operator=(const E& source) && {
        detail::assign_to_view(*this, source);
        return *this;
    }

    /// Only so that the error says what to write.
    template <scalar T>
        requires(rank == 0 && !std::same_as<T, bool>)
    operator T() const {
        static_assert(sizeof(T) == 0,
                      "gatherfuse: an expression is lazy, and is not a number; write gf::item(...) to get its value");
        return {};
    }

    /// The shape for the operands' present shapes, or the last valid one if those no longer fit together.
    [[nodiscard]] const shape_type& shape() const noexcept {
        GATHERFUSE_TRY {
            const shape_type now = detail::to_sizes(detail::refreshed_throughout(tree_).shape);
            if (now != shape_) shape_ = now;
        }
        GATHERFUSE_CATCH(
            ...) {  // NOLINT(bugprone-empty-catch): xtensor terminates on a throw here; evaluation reports it.
        }
        return shape_;
    }
    [[nodiscard]] size_type shape(size_type dim) const { return shape().at(dim); }
    [[nodiscard]] static constexpr size_type dimension() noexcept { return rank; }
    [[nodiscard]] size_type size() const noexcept { return xt::compute_size(shape()); }

    /// One element. As in xtensor, missing leading coordinates are 0 and surplus leading ones are ignored.
    /// @throws index_error if the position is outside the shape.
    template <std::integral... Coordinates>
    value_type operator()(Coordinates... coordinates) const {
        const std::array<std::int64_t, sizeof...(Coordinates)> position{static_cast<std::int64_t>(coordinates)...};
        return element(position.begin(), position.end());
    }
    template <std::integral... Coordinates>
    [[nodiscard]] value_type unchecked(Coordinates... coordinates) const {
        return (*this)(coordinates...);
    }
    template <class Iterator>
    [[nodiscard]] value_type element(Iterator first, Iterator last) const {
        detail::extents<rank> position{};
        for (std::size_t d = rank; d-- > 0 && last != first;) position[d] = static_cast<std::int64_t>(*--last);
        return detail::read_element(tree_, position);
    }
    template <class Position>
        requires requires(const Position& position) { position.begin(); }
    value_type operator[](const Position& position) const {
        return element(position.begin(), position.end());
    }

    /// As in xtensor, `e[i]` is `e(i)`.
    template <std::integral Position>
    value_type operator[](Position position) const {
        return (*this)(position);
    }

    /// xtensor's hook for `y = e`.
    template <class E>
    void assign_to(xt::xexpression<E>& destination) const {
        // Asserted here too: xtensor's calls make the compiler's report long enough without one more.
        constexpr bool equal_ranks = detail::fits_rank<E, Tree> || detail::is_rejected<Tree>;
        static_assert(equal_ranks,
                      "gatherfuse: the destination has another rank than the expression; squeeze or expand it");
        if constexpr (equal_ranks) detail::assign_checked("assign", destination.derived_cast(), tree_);
    }

    [[nodiscard]] static constexpr xt::layout_type layout() noexcept { return static_layout; }
    [[nodiscard]] static constexpr bool is_contiguous() noexcept { return false; }
    template <class Shape>
    bool broadcast_shape(Shape& target, bool /*reuse_cache*/ = false) const {
        xt::broadcast_shape(shape(), target);
        return false;
    }
    template <class Strides>
    [[nodiscard]] static constexpr bool has_linear_assign(const Strides& /*strides*/) noexcept {
        return false;
    }
    template <class Shape>
    [[nodiscard]] const_stepper stepper_begin(const Shape& iterated) const {
        return {*this, iterated};
    }
    template <class Shape>
    [[nodiscard]] const_stepper stepper_end(const Shape& iterated, xt::layout_type order) const {
        const_stepper end(*this, iterated);
        end.to_end(order);
        return end;
    }

    /// For gatherfuse's own use.
    [[nodiscard]] const Tree& tree() const& { return tree_; }
    [[nodiscard]] detail::node_id id() const { return id_; }
    [[nodiscard]] Tree& tree() & { return tree_; }
    [[nodiscard]] Tree&& tree() && { return std::move(tree_); }

// Unqualified, these names also find xtensor's templates, and only a function that is no template beats those.
#define GATHERFUSE_FRIEND(name, Self)                                                        \
    friend auto name(Self e) { return detail::reduction<detail::name##_reducer>(#name, e); } \
    friend auto name(Self e, int dim) { return detail::reduction<detail::name##_reducer>(#name, e, dim); }
#define GATHERFUSE_FRIENDS(name)         \
    GATHERFUSE_FRIEND(name, expression&) \
    GATHERFUSE_FRIEND(name, const expression&) GATHERFUSE_FRIEND(name, expression&&)
    GATHERFUSE_FRIENDS(sum)
    GATHERFUSE_FRIENDS(mean)
    GATHERFUSE_FRIENDS(prod)
    GATHERFUSE_FRIENDS(amax)
    GATHERFUSE_FRIENDS(amin)
    GATHERFUSE_FRIENDS(argmax)
    GATHERFUSE_FRIENDS(argmin)
#undef GATHERFUSE_FRIENDS
#undef GATHERFUSE_FRIEND

private:
    Tree tree_;
    mutable shape_type shape_;
    /// Copies share it, which is how an evaluation knows them for one. Only what has something to compute needs one.
    detail::node_id id_ = Tree::arity > 0 || detail::computes<Tree> ? detail::fresh_id() : 0;
};

}  // namespace gf::inline GATHERFUSE_BUILD

/// xtensor takes this path, and not `assign_to`, for `noalias(view) = e` and `noalias(y) += e`.
template <class Destination, class Tree, xt::layout_type Layout>
class xt::stepper_assigner<Destination, gf::expression<Tree>, Layout> {
public:
    stepper_assigner(Destination& destination, const gf::expression<Tree>& source)
        : destination_(destination), source_(source) {}

    void run() {
        namespace detail = gf::detail;
        constexpr std::ptrdiff_t rank = detail::static_rank<Destination>;
        if constexpr (rank < 0) {
            xt::assign_data(destination_, detail::evaluate(source_.tree()), false);
        } else if constexpr (rank < std::ptrdiff_t{Tree::rank}) {
            detail::assign_checked("assign", destination_, source_.tree());
        } else {
            const auto shape = detail::shape_of<static_cast<std::size_t>(rank)>(destination_);
            if constexpr (rank == std::ptrdiff_t{Tree::rank})
                if (detail::to_sizes(shape) == source_.shape())
                    return detail::assign_tree("assign", destination_, source_.tree());
            detail::assign_tree("assign", destination_,
                                detail::make_expand(detail::refreshed_throughout(source_.tree()), shape));
        }
    }

private:
    Destination& destination_;
    const gf::expression<Tree>& source_;
};
