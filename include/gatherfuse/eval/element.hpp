#pragma once

// Reading an expression one element at a time.

#include <memory>
#include <optional>

#include "gatherfuse/eval/evaluate.hpp"
#include "gatherfuse/rewrite/bind.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// The value of a bound tree that has one element.
template <class Node>
value_t<Node> only_value(const Node& node, workspace& space) {
    const auto kernel = lower(node, loop_scope<order::rows>(node.shape), space);
    value_t<Node> value{};
    naming_bad_index(node, space, [&] { value = kernel.value(point<counters<Node::rank>>{}); });
    return value;
}

/// A bound tree lowered once, for `visits` reads, with the temporaries that those need.
template <class Node>
class element_reader {
    static constexpr size_t N = Node::rank;
    using bound_type = decltype(detail::bind(std::declval<const Node&>()));
    using scope_type = decltype(loop_scope<order::rows>(extents<N>{}));
    using kernel_type = decltype(lower(std::declval<const bound_type&>(), scope_type{}, std::declval<workspace&>()));

public:
    element_reader(const Node& node, double visits)
        : bound_(detail::bind(node)), kernel_(lower(bound_, scope_for(visits), space_)) {}
    element_reader(const element_reader&) = delete;
    element_reader& operator=(const element_reader&) = delete;
    ~element_reader() = default;

    /// As in xtensor, any coordinate will do along an extent of 1.
    value_t<Node> operator()(extents<N> position) {
        for (size_t d = 0; d != N; ++d) {
            if (bound_.shape[d] == 1) position[d] = 0;
            if (!within(position[d], bound_.shape[d]))
                fail<index_error>("element", "position ", position, " is out of range for shape ", bound_.shape);
        }
        point<counters<N>> at{};
        for (size_t d = 0; d != N; ++d) at[counter_of<order::rows, N>(d)] = position[d];
        value_t<Node> value{};
        naming_bad_index(bound_, space_, [&] { value = kernel_.value(at); });
        return value;
    }

private:
    [[nodiscard]] scope_type scope_for(double visits) const {
        scope_type where = loop_scope<order::rows>(bound_.shape);
        where.visits = visits;
        return where;
    }

    workspace space_;
    bound_type bound_;
    kernel_type kernel_;
};

/// What xtensor iterates an expression with. Nothing is evaluated until the first element is read, because xtensor
/// cannot take an exception earlier; copies of a stepper then share that work.
template <class Expression, class Node>
class stepper {
    static constexpr size_t N = Node::rank;

public:
    using value_type = value_t<Node>;
    using reference = value_type;
    using pointer = const value_type*;
    using size_type = size_t;
    using difference_type = std::ptrdiff_t;
    using shape_type = std::array<size_t, N>;

    stepper() = default;

    /// `shape` is the one being iterated, to which the expression broadcasts.
    template <class Shape>
    stepper(const Expression& expression, const Shape& shape)
        : expression_(&expression),
          offset_(shape.size() - N),
          reader_(std::make_shared<std::optional<element_reader<Node>>>()) {
        for (size_t d = 0; d != N; ++d) shape_[d] = static_cast<int64_t>(expression.shape()[d]);
        for (const auto extent : shape) visits_ *= static_cast<double>(extent);
    }

    reference operator*() const {
        if (!*reader_) reader_->emplace(expression_->tree(), visits_);
        return (**reader_)(position_);
    }

    void step(size_t dim, size_t count = 1) {
        move(dim, [&](size_t d) { return position_[d] + static_cast<int64_t>(count); });
    }
    void step_back(size_t dim, size_t count = 1) {
        move(dim, [&](size_t d) { return position_[d] - static_cast<int64_t>(count); });
    }
    void reset(size_t dim) {
        move(dim, [](size_t /*d*/) { return int64_t{0}; });
    }
    void reset_back(size_t dim) {
        move(dim, [&](size_t d) { return shape_[d] - 1; });
    }
    void to_begin() { position_ = {}; }

    void to_end([[maybe_unused]] xt::layout_type layout) {
        for (size_t d = 0; d != N; ++d) position_[d] = shape_[d] - 1;
        if constexpr (N > 0) ++position_[layout == xt::layout_type::row_major ? N - 1 : 0];
    }

private:
    template <class To>
    void move(size_t dim, const To& to) {
        if (dim - offset_ < N) position_[dim - offset_] = to(dim - offset_);
    }

    const Expression* expression_ = nullptr;
    size_t offset_ = 0;
    double visits_ = 1;
    extents<N> shape_{};
    extents<N> position_{};
    std::shared_ptr<std::optional<element_reader<Node>>> reader_;
};

}  // namespace gf::inline GATHERFUSE_BUILD::detail
