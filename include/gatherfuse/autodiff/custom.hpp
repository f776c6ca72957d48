#pragma once

#include <memory>
#include <tuple>

#include "gatherfuse/autodiff/dependence.hpp"
#include "gatherfuse/ops/operands.hpp"

namespace gf::inline GATHERFUSE_BUILD {
namespace detail {

/// One call of an outside function: its arguments, which its adjoint needs too, and its result.
template <class Result, class... Inputs>
struct custom_call {
    std::tuple<Inputs...> inputs;
    Result result;
};

template <class Forward, class Backward, class Call, class T, size_t N>
struct custom_op : op_base<T, N> {
    static constexpr const char* name = "custom";
    static constexpr const char* why_stored = "an outside function gives whole tensors";
    Forward forward;
    Backward backward;
    /// The call that was made to learn the shape.
    std::shared_ptr<const Call> first_call;
    node_id id;

    template <class... Children>
    [[nodiscard]] extents<N> shape(const Children&... /*children*/) const {
        return shape_of<N>(first_call->result);
    }

    template <class... Children>
    void fill(const strided<T, N>& out, workspace& space, const Children&... children) const {
        if (space.rehearsed({"custom", nullptr, size_of(out.shape)})) return;
        // Inside `grad` nothing can change between building a node and evaluating it.
        if constexpr ((mentions_variable<Children> || ...)) {
            evaluate_into<order::rows>(out, make_storage(strided_of<N>(first_call->result)), space);
        } else {
            const std::tuple inputs{evaluate_new<tensor_t<Children>>(children, space)...};
            const decltype(Call::result) result = std::apply(forward, inputs);
            if (!same(shape_of<N>(result), out.shape))
                fail(name, "the function gave shape ", shape_of<N>(result), ", but ", out.shape,
                     " when the node was built; build it again");
            evaluate_into<order::rows>(out, make_storage(strided_of<N>(result)), space);
        }
    }
};

}  // namespace detail

/// An outside function of whole tensors. `forward(x...)` takes an `xt::xtensor` for each operand and returns one; it is
/// called at once, since only its result tells the shape. `backward(cotangent, x...)` returns the gradient for `x`, or
/// a tuple with one for each.
template <class Forward, class Backward, operand... E>
[[nodiscard]] auto custom(Forward forward, Backward backward, E&&... e) {
    using returned = std::invoke_result_t<const Forward&, const detail::tensor_t<detail::tree_t<E>>&...>;
    using result_type = detail::tensor_t<detail::tree_t<returned>>;
    using call_type = detail::custom_call<result_type, detail::tensor_t<detail::tree_t<E>>...>;
    auto call = std::make_shared<call_type>();
    call->inputs = {detail::evaluate(detail::tree_of(e))...};
    call->result = std::apply(forward, std::as_const(call->inputs));
    using op = detail::custom_op<Forward, Backward, call_type, typename result_type::value_type, rank_v<result_type>>;
    return detail::wrap_tree(
        detail::make_term(op{{}, std::move(forward), std::move(backward), std::move(call), detail::fresh_id()},
                          detail::tree_of(std::forward<E>(e))...));
}

}  // namespace gf::inline GATHERFUSE_BUILD
