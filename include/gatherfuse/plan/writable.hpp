#pragma once

// Shape functions as destinations: which elements a `select`, `slice`, `transpose`, `squeeze`, `unsqueeze` or `reshape`
// of something writable stands for.

#include "gatherfuse/expr/leaves.hpp"
#include "gatherfuse/expr/operand.hpp"
#include "gatherfuse/rewrite/reshapes.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// The memory that a chain of nodes that rearrange stands for, as it is now.
/// @throws shape_error if strides cannot express a `reshape`.
template <class Node>
auto written_tensor(Node& node) {
    if constexpr (node_of<Node, kind::view>) {
        return node.op.tensor;
    } else if constexpr (node_of<Node, kind::operand>) {
        static_cast<void>(node.op.shape());
        return strided_of<Node::rank>(*node.op.held);
    } else if constexpr (const auto below = written_tensor(child<0>(node)); node_of<Node, kind::reindex>) {
        return reindexed(node.op.rule, below);
    } else if constexpr (node_of<Node, kind::reshape>) {
        const auto seen = reshaped(below, node.op.shape(below));
        if (!seen)
            fail("reshape", "shape ", below.shape, " with strides ", below.strides, " cannot be written as ",
                 node.op.shape(below), "; write to a row-major tensor, or reshape the source");
        return *seen;
    } else {
        return below;
    }
}

/// The same over an xtensor view that has no strides, such as a `keep` view, with as much of xtensor's interface as a
/// destination needs.
template <class Tree>
class rearranged_elements {
public:
    using value_type = value_t<Tree>;
    using shape_type = std::array<size_t, Tree::rank>;
    static constexpr xt::layout_type static_layout = xt::layout_type::row_major;

    explicit rearranged_elements(Tree& tree) : tree_(tree), shape_(to_sizes(tree.shape)) {}

    [[nodiscard]] static size_t dimension() { return Tree::rank; }
    [[nodiscard]] const shape_type& shape() const { return shape_; }
    [[nodiscard]] const auto& expression() const { return *rearranged_leaf(tree_).op.held; }

    template <class Iterator>
    [[nodiscard]] value_type& element(Iterator first, Iterator last) const {
        extents<Tree::rank> position{};
        std::transform(first, last, position.begin(),
                       [](size_t coordinate) { return static_cast<int64_t>(coordinate); });
        return element_of(tree_, position);
    }

private:
    template <class Node>
    static value_type& element_of(Node& node, const extents<Node::rank>& position) {
        if constexpr (node_of<Node, kind::operand>) {
            const auto coordinates = to_sizes(position);
            return (*node.op.held).element(coordinates.begin(), coordinates.end());
        } else {
            auto& below = child<0>(node);
            auto places = row_major(static_cast<char*>(nullptr), node.shape);
            int64_t flat = places.offset_of(position);
            if constexpr (node_of<Node, kind::reindex>) {
                flat = 0;
                for (size_t d = 0; d != below.rank; ++d) {
                    const link step = node.op.rule.link_of(d, below.shape[d]);
                    flat = flat * below.shape[d] + step.offset +
                           (step.dim < Node::rank ? step.scale * position[step.dim] : 0);
                }
            }
            return element_of(below, unravel(flat, below.shape));
        }
    }

    Tree& tree_;
    shape_type shape_;
};

}  // namespace gf::inline GATHERFUSE_BUILD::detail
