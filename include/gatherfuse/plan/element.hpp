#pragma once

// Reading an expression one element at a time.

#include <memory>
#include <optional>

#include "gatherfuse/plan/assign.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// As in xtensor, any coordinate will do along an extent of 1.
template <size_t N>
extents<N> checked_position(extents<N> position, const extents<N>& shape) {
    for (size_t d = 0; d != N; ++d) {
        if (shape[d] == 1) position[d] = 0;
        if (!within(position[d], shape[d]))
            fail<index_error>("element", "position ", position, " is out of range for shape ", shape);
    }
    return position;
}

/// Asks a program for one element of `result`, at a row-major `position`.
[[GATHERFUSE_COLD]] inline void deliver_element(program& plan, const value_view& result, int64_t position,
                                                void* element) {
    const int64_t size = result.tensor.element_size;
    const value_view flat = plan.reshaped(result, padded(extents<1>{result.tensor.size()}, 1));
    auto& kernel = plan.make<probe_loop::kernel_type>(flat.tensor.data);
    auto& leaf =
        plan.make<leaf_entry>(kernel.strides.data(), size_t{2}, variable_set{}, static_cast<void*>(&kernel.data), size,
                              leaf_origin{flat.value, 0, {}}, reached{});
    const nest counters{2, padded(extents<2>{1, flat.tensor.size()}, 1), bytes_of(kernel), {&leaf, 1}, 0};
    auto& out = plan.make<planned_value>("result", "", any_tensor{displaced(element, 0), size, filled<max_rank>(1), {}},
                                         planned_value::place::destination);
    out.needed = true;
    plan.add_step(step::role::compute, plan.make<probe_loop>(counters, size, position * flat.tensor.strides[0]), &out,
                  counters_of_dimensions<order::rows, 0>);
    plan.only_position = position;
}

/// For many reads. A tree that needs a program is evaluated whole.
template <class Tree>
class element_reader {
public:
    explicit element_reader(const Tree& tree) : values_(evaluate(tree)), tensor_(strided_of<Tree::rank>(values_)) {}
    element_reader(const element_reader&) = delete;
    element_reader& operator=(const element_reader&) = delete;
    ~element_reader() = default;

    value_t<Tree> operator()(const extents<Tree::rank>& position) const {
        return tensor_.data[tensor_.offset_of(checked_position(position, tensor_.shape))];
    }

private:
    tensor_t<Tree> values_;
    strided<value_t<Tree>, Tree::rank> tensor_;
};

/// Any other is lowered once, and computes just the elements that are asked for.
template <needs_no_program Tree>
class element_reader<Tree> {
    static constexpr size_t N = Tree::rank;

public:
    explicit element_reader(const Tree& tree) : bound_(detail::bind(tree)), kernel_(lower_loop<order::rows>(bound_)) {}
    element_reader(const element_reader&) = delete;
    element_reader& operator=(const element_reader&) = delete;
    ~element_reader() = default;

    value_t<Tree> operator()(extents<N> position) const {
        position = checked_position(position, bound_.shape);
        point<counters<N>> at{};
        for (size_t d = 0; d != N; ++d) at[counter_of<order::rows, N>(d)] = position[d];
        value_t<Tree> value{};
        naming_bad_index([&] { value = kernel_.value(at); }, [&] { check_indices(bound_); });
        return value;
    }

private:
    bound_t<Tree> bound_;
    decltype(lower_loop<order::rows>(bound_)) kernel_;
};

/// For one read. Of the last pass of a program, only the row that holds the element is run.
template <class Tree>
value_t<Tree> single_element(const Tree& tree, const extents<Tree::rank>& position) {
    if constexpr (needs_no_program<Tree>) {
        return element_reader<Tree>(tree)(position);
    } else {
        value_t<Tree> value{};
        run_program([&](program& plan) {
            const value_view result = add_tree(tree, plan);
            const auto packed = row_major(&value, leading<Tree::rank>(result.tensor.shape));
            deliver_element(plan, result, packed.offset_of(checked_position(position, packed.shape)), &value);
        });
        return value;
    }
}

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
    }

    reference operator*() const {
        if (!*reader_) reader_->emplace(expression_->tree());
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
    extents<N> shape_{};
    extents<N> position_{};
    std::shared_ptr<std::optional<element_reader<Node>>> reader_;
};

}  // namespace gf::inline GATHERFUSE_BUILD::detail
