#pragma once

#include "gatherfuse/ops/arguments.hpp"
#include "gatherfuse/ops/reduce.hpp"

namespace gf::inline GATHERFUSE_BUILD {

namespace detail {

/// `tree` with extents of 1 in front, up to rank `N`.
template <size_t N, class Tree>
auto raised_to(const Tree& tree) {
    if constexpr (Tree::rank >= N)
        return tree;
    else
        return raised_to<N>(make_unsqueeze(axis<0>{}, tree));
}

/// A product and a sum, so that it fuses with what is under it and needs no derivative of its own.
struct matmul_recipe {
    template <class A, class B>
    auto operator()(node_id id, const A& a, const B& b) const {
        constexpr const char* name = "matmul";
        constexpr size_t N = std::max(A::rank, B::rank);
        // Small integers are multiplied in the type of their sum, so that a product cannot overflow before it.
        using T = summed_t<common_t<value_t<A>, value_t<B>>>;
        if (const int64_t rows = b.shape[B::rank == 1 ? 0 : B::rank - 2]; a.shape[A::rank - 1] != rows)
            fail(name, "shapes ", a.shape, " and ", b.shape, " do not fit: the first has ", a.shape[A::rank - 1],
                 " columns, and the second ", rows, " rows");
        const auto total = [&](auto along, const auto& left, const auto& right_side) {
            return make_reduce<sum_reducer>(name, along, make_typed_map<fn::multiplies, T>(name, left, right_side), id);
        };
        if constexpr (B::rank == 1) {
            return total(axis<N - 1>{}, a, raised_to<N>(b));
        } else if constexpr (A::rank == 1) {
            return total(axis<N - 2>{}, make_unsqueeze(axis<N - 1>{}, raised_to<N - 1>(a)), b);
        } else {
            extents<N - 2> batches = filled<N - 2>(1);
            broadcast_into(batches, splice<2>(a.shape, A::rank - 2, extents<0>{}));
            if (!broadcast_into(batches, splice<2>(b.shape, B::rank - 2, extents<0>{})))
                fail(name, "the batch dimensions of ", a.shape, " and ", b.shape, " do not broadcast");
            return total(axis<N - 1>{}, make_unsqueeze(axis<N>{}, raised_to<N>(a)),
                         make_unsqueeze(axis<N - 2>{}, raised_to<N>(b)));
        }
    }
};

}  // namespace detail

/// `torch.matmul`, lazily: the product of the last two dimensions, whose others broadcast. An operand of rank 1 is a
/// vector. It suits small or gathered matrices; give large ones to a BLAS through `custom`.
/// @throws shape_error if the shapes do not fit.
template <detail::argument A, detail::argument B>
[[nodiscard]] auto matmul(A&& a, B&& b) {
    using namespace detail;
    if constexpr (!static_ranks<A, B> || !are_numbers<A, B>()) {
        return refuse<int, A, B>();
    } else if constexpr (std::min(rank_v<A>, rank_v<B>) == 0 || std::max(rank_v<A>, rank_v<B>) == max_rank) {
        static_assert(never<A>, "gatherfuse: matmul needs operands of rank 1 to 7; multiply by one value with *");
        return refuse<int>();
    } else {
        return wrap_tree(make_composite(matmul_recipe{}, tree_of(std::forward<A>(a)), tree_of(std::forward<B>(b))));
    }
}

}  // namespace gf::inline GATHERFUSE_BUILD
