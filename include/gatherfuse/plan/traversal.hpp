#pragma once

// Some of xtensor's expressions, such as `concatenate`, `stack` and `index_view`, ask their operands for one element
// at a time, by position. If the operand is a scatter, each of those calls would run all of it. So while xtensor walks
// such an expression, the walk keeps a reader for each gatherfuse operand. Nothing is kept once the walk has ended.

#include <memory>
#include <vector>

#include "gatherfuse/plan/element.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// The readers of one walk.
class traversal {
public:
    /// The walk that is reading an element on this thread, if any.
    static inline thread_local traversal* current = nullptr;

    template <class Tree>
    element_reader<Tree>& reader_for(const Tree& tree) {
        for (const auto& [known, reader] : readers_)
            if (known == &tree) return *static_cast<element_reader<Tree>*>(reader.get());
        const auto reader = std::make_shared<element_reader<Tree>>(tree);
        readers_.emplace_back(&tree, reader);
        return *reader;
    }

    /// Makes a walk, or none, the current one until the end of a scope.
    class entered {
    public:
        explicit entered(traversal* walk) : outer_(std::exchange(current, walk)) {}
        entered(const entered&) = delete;
        entered& operator=(const entered&) = delete;
        ~entered() { current = outer_; }

    private:
        traversal* outer_;
    };

private:
    std::vector<std::pair<const void*, std::shared_ptr<void>>> readers_;
};

template <class Tree>
value_t<Tree> read_element(const Tree& tree, const extents<Tree::rank>& position) {
    traversal* const walk = traversal::current;
    // A user's function may read short-lived expressions of its own, which the walk must not remember.
    const traversal::entered outside(nullptr);
    return walk != nullptr ? walk->reader_for(tree)(position) : single_element(tree, position);
}

/// What xtensor's stepper needs of `E`, with each element read as part of one walk.
template <class E>
class walked {
public:
    using value_type = typename E::value_type;
    using reference = typename E::const_reference;
    using const_reference = reference;
    using pointer = typename E::const_pointer;
    using const_pointer = pointer;
    using size_type = typename E::size_type;
    using difference_type = typename E::difference_type;
    using shape_type = typename E::shape_type;

    explicit walked(const E* source) : source_(source) {}

    [[nodiscard]] decltype(auto) shape() const { return source_->shape(); }
    [[nodiscard]] size_type dimension() const { return source_->dimension(); }

    template <class Iterator>
    reference element(Iterator first, Iterator last) const {
        const traversal::entered inside(&walk_);
        return source_->element(first, last);
    }

private:
    const E* source_;
    mutable traversal walk_;
};

template <class E>
struct gatherfuse_test<walked<E>> : gatherfuse_test<void> {};

template <class T>
struct user_function_test : deep_search<T>, std::false_type {};
template <class Function, class T>
struct user_function_test<xt::xvectorizer<Function, T>> : deep_search<void>, std::true_type {};
template <class Function>
struct user_function_test<xt::detail::lambda_adapt<Function>> : deep_search<void>, std::true_type {};

/// Readers are known by their expression's address, so a walk must not meet those that a user's function builds.
template <class E>
concept walkable = reads_gatherfuse<E> && !any_part<user_function_test, E>;

/// One element of parts that are joined along `axis`, which is a new dimension if they are `Stacked`.
template <bool Stacked, class... Parts>
struct joined_access {
    using tuple_type = std::tuple<Parts...>;
    using size_type = size_t;
    using value_type = xtl::promote_type_t<typename std::decay_t<Parts>::value_type...>;

    template <class Iterator>
    [[nodiscard]] value_type access(const tuple_type& parts, size_t axis, Iterator /*first*/, Iterator last) const {
        const size_t rank = std::get<0>(parts).dimension() + (Stacked ? 1 : 0);
        return access(parts, axis, xt::xindex(last - static_cast<std::ptrdiff_t>(rank), last));
    }

    [[nodiscard]] value_type access(const tuple_type& parts, size_t axis, xt::xindex position) const {
        size_t along = position[axis];
        if constexpr (Stacked) position.erase(position.begin() + axis);
        value_type value{};
        const auto read_from = [&](const auto& part) {
            if (const size_t extent = Stacked ? 1 : static_cast<size_t>(part.shape()[axis]); along >= extent) {
                along -= extent;
                return false;
            }
            if constexpr (!Stacked) position[axis] = along;
            value = static_cast<value_type>(part.element(position.cbegin(), position.cend()));
            return true;
        };
        std::apply([&](const auto&... part) { return (read_from(part) || ...); }, parts);
        return value;
    }
};

/// A base class, so that the walk exists before the stepper that points to it. Copies of a stepper share it.
template <class E>
struct shared_walk {
    std::shared_ptr<const walked<E>> walk;
};

}  // namespace gf::inline GATHERFUSE_BUILD::detail

template <class E, bool IsConst>
    requires gf::detail::walkable<E> && (IsConst || !std::is_reference_v<typename E::reference>)
class xt::xindexed_stepper<E, IsConst> : gf::detail::shared_walk<E>,
                                         public xindexed_stepper<gf::detail::walked<E>, true> {
public:
    xindexed_stepper() = default;
    xindexed_stepper(const E* source, typename E::size_type offset, bool end = false)
        : gf::detail::shared_walk<E>{std::make_shared<gf::detail::walked<E>>(source)},
          xindexed_stepper<gf::detail::walked<E>, true>(this->walk.get(), offset, end) {}
};

// xtensor's own versions of these make an iterator for each element and move it there, which takes a step for each row
// before.

template <class... Parts>
    requires(gf::detail::reads_gatherfuse<Parts> || ...)
class xt::detail::concatenate_access<Parts...> : public gf::detail::joined_access<false, Parts...> {};

template <class... Parts>
    requires(gf::detail::reads_gatherfuse<Parts> || ...)
class xt::detail::stack_access<Parts...> : public gf::detail::joined_access<true, Parts...> {};
