#pragma once

// A handle is a leaf that stands for a whole expression, of which its type tells only the element type and the rank.
// Handles are what keeps the type of a long program, and so its compile time, from growing with its length. The
// expression behind one is a `region`; regions refer to each other through handles, and so form a graph.

#include "gatherfuse/core/any_tensor.hpp"
#include "gatherfuse/core/function_ref.hpp"
#include "gatherfuse/core/shared.hpp"
#include "gatherfuse/expr/id_table.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

class program;
struct value_view;

/// How a node depends on the arguments of `grad`.
struct dependence {
    bool varies = false;
    /// A part that varies has no derivative.
    bool lacks_derivative = false;
    /// A `sparse_grad` argument is used other than as the input of a gather.
    bool misuses_sparse = false;
    /// For a `sparse_grad` argument itself, its number plus 1.
    unsigned sparse_argument = 0;
    /// For each such argument, four bits: how many dimensions its lookups list, less 1.
    uint64_t listed_dimensions = 0;

    constexpr bool operator==(const dependence&) const = default;
};

/// The present shapes of the regions that have been asked for theirs.
class region_shapes {
public:
    [[nodiscard]] bool contains(node_id id) const { return shapes_.find(id) != nullptr; }
    [[nodiscard]] const any_extents& at(node_id id) const { return *static_cast<const any_extents*>(shapes_.find(id)); }
    void emplace(node_id id, const any_extents& shape) { shapes_.set(id, &memory_.keep(shape)); }

private:
    arena memory_;
    id_table shapes_{memory_};
};

/// An expression with its type left behind. It never changes, so threads may share it.
class region : public shared_detail::counted {
public:
    explicit region(node_id id) : id_(id) {}

    [[nodiscard]] node_id id() const { return id_; }

    /// The shape for the operands' present shapes, given those of the regions under it.
    [[nodiscard]] virtual any_extents present_shape(const region_shapes& below) const = 0;
    /// Adds the steps that compute it to `plan`, which has those of the regions under it.
    virtual void add_to(program& plan, value_view& result) const = 0;

    /// Calls `finish` on this region and each one under it that is not `finished`, lower ones first, without recursion.
    [[gnu::noinline, GATHERFUSE_COLD]] void visit_upwards(cold_ref<bool(const region&)> finished,
                                                          cold_ref<void(const region&)> finish) const {
        if (finished(*this)) return;
        const auto unfinished_input = [&](const region& top) -> const region* {
            for (const region* input : top.inputs_)
                if (!finished(*input)) return input;
            return nullptr;
        };
        if (unfinished_input(*this) == nullptr) return finish(*this);
        arena memory;
        arena_list<const region*> path(memory);
        for (path.push_back(this); !path.empty();) {
            const region& top = *path.back();
            const region* const next = unfinished_input(top);
            if (next != nullptr) {
                path.push_back(next);
            } else {
                finish(top);
                path.pop_back();
            }
        }
    }

protected:
    /// Notes the regions that `node`'s handles stand for.
    template <class Node>
    void add_inputs(const Node& node) {
        if constexpr (node_of<Node, kind::handle>)
            inputs_.push_back(node.op.target.pointer);
        else if constexpr (has_kind<Node, kind::handle>)
            hana::for_each(node.children, [this](const auto& below) { this->add_inputs(below); });
    }

private:
    /// Destroying a region releases those under it. They wait in a list, so that a long chain needs no deep stack.
    void dispose() const noexcept override {
        static thread_local const region* waiting = nullptr;
        static thread_local bool releasing = false;
        next_waiting_ = std::exchange(waiting, this);
        if (std::exchange(releasing, true)) return;
        while (waiting != nullptr) delete std::exchange(waiting, waiting->next_waiting_);
        releasing = false;
    }

    node_id id_;
    arena memory_;
    arena_list<const region*> inputs_{memory_};
    mutable const region* next_waiting_ = nullptr;
};

template <class T, size_t N, dependence Dependence = dependence{}>
struct handle_op : op_base<kind::handle, T, N> {
    static constexpr dependence depends = Dependence;
    shared_detail::shared<const region> target;
    /// The shape when it was last asked for.
    extents<N> extent;

    [[nodiscard]] extents<N> shape() const { return extent; }
};

using region_shape_source = cold_ref<any_extents(const region&)>;

template <class Node>
void refresh_part(Node& node, const region_shape_source* shape_of_region);

template <class Op, size_t... I, class... Children>
inline extents<Op::rank> refreshed_shape(const Op& op,
                                         [[maybe_unused]] slot_row<std::index_sequence<I...>, Children...>& children,
                                         [[maybe_unused]] const region_shape_source* shape_of_region) {
    (refresh_part(static_cast<slot<I, Children>&>(children).value, shape_of_region), ...);
    return op.shape(in_slot<I, Children>(children).value...);
}

/// Gives a tree its operands' present shapes. Its handles get theirs from `shape_of_region`, unless that is null.
template <class Node>
inline void refresh(Node& node, [[maybe_unused]] const region_shape_source* shape_of_region) {
    if constexpr (node_of<Node, kind::handle>)
        if (shape_of_region != nullptr) node.op.extent = leading<Node::rank>((*shape_of_region)(*node.op.target));
    node.shape = refreshed_shape(node.op, node.children, shape_of_region);
}

[[gnu::noinline, GATHERFUSE_COLD]] inline any_extents shape_of_graph(const region& top, region_shapes& known) {
    top.visit_upwards([&](const region& next) { return known.contains(next.id()); },
                      [&](const region& next) { known.emplace(next.id(), next.present_shape(known)); });
    return known.at(top.id());
}

using tree_refresher = void (*)(void* tree, const region_shape_source* shape_of_region);

template <class Node>
[[gnu::noinline, GATHERFUSE_COLD]] void refresh_erased(void* tree, const region_shape_source* shape_of_region) {
    refresh(*static_cast<Node*>(tree), shape_of_region);
}

/// A tree that has handles is not in a hurry, so each of its nodes is compiled once, and not into every parent.
template <class Node>
inline void refresh_part(Node& node, const region_shape_source* shape_of_region) {
    if constexpr (has_kind<Node, kind::handle>)
        refresh_erased<Node>(&node, shape_of_region);
    else
        refresh(node, nullptr);
}

GATHERFUSE_ENTRANCE inline void refresh_throughout(void* tree, tree_refresher refresher) {
    region_shapes known;
    const auto ask = [&](const region& top) { return shape_of_graph(top, known); };
    const region_shape_source source(ask);
    refresher(tree, &source);
}

/// Asks the handles again only if the shapes that they remember do not fit.
GATHERFUSE_ENTRANCE inline void refresh_operands(void* tree, tree_refresher refresher) {
#ifdef __cpp_exceptions
    try {
        refresher(tree, nullptr);
    } catch (const std::logic_error&)
#endif
    {
        refresh_throughout(tree, refresher);
    }
}

/// A handle remembers the shape that it was built with, because asking again is a walk of all that lies under it.
template <class Node>
void find_shape(Node& node) {
    refresh_operands(&node, refresh_erased<Node>);
}

/// The same tree with present shapes, through handles too.
template <class Node>
Node refreshed_throughout(const Node& node) {
    Node copy = node;
    if constexpr (has_kind<Node, kind::handle>)
        refresh_throughout(&copy, refresh_erased<Node>);
    else
        refresh(copy, nullptr);
    return copy;
}

/// The same tree with its operands' present shapes.
template <class Node>
Node refreshed_operands(const Node& node) {
    Node copy = node;
    if constexpr (has_kind<Node, kind::handle> && Node::arity > 0)
        refresh_operands(&copy, refresh_erased<Node>);
    else
        refresh(copy, nullptr);
    return copy;
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
