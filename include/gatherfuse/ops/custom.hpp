#pragma once

#include <memory>
#include <optional>
#include <tuple>

#include "gatherfuse/expr/whole.hpp"
#include "gatherfuse/ops/operands.hpp"

namespace gf::inline GATHERFUSE_BUILD {
namespace detail {

/// A row-major copy of a step's input, for a function of the user's.
template <class Tensor>
Tensor tensor_from(const any_tensor& input) {
    auto copy = allocate_tensor<Tensor>(leading<rank_v<Tensor>>(input.shape));
    copy_now(input, erased(strided_of<rank_v<Tensor>>(copy)));
    return copy;
}

/// One call of an outside function: its arguments, which its adjoint needs too, and its result.
template <class Result, class... Inputs>
struct custom_call {
    using tensors = std::tuple<Inputs...>;
    tensors inputs;
    Result result;
    /// The call of `grad` that it was made in, or 0.
    node_id scope = 0;
};

/// One call of an outside function's adjoint. It is made when the first of its results is needed.
template <class Backward, class Call>
struct adjoint_call {
    Backward backward;
    std::shared_ptr<const Call> forward_call;
    std::optional<typename Call::tensors> results{};
};

/// The cotangent of operand `I`. Its child is the cotangent of the result.
template <size_t I, class Backward, class Call, class Tensor = std::tuple_element_t<I, typename Call::tensors>>
struct custom_adjoint_op : whole_op<typename Tensor::value_type, rank_v<Tensor>> {
    static constexpr const char* name = "custom";
    std::shared_ptr<adjoint_call<Backward, Call>> call;
    extents<rank_v<Tensor>> extent;

    [[nodiscard]] auto shape(const auto& /*cotangent*/) const { return extent; }

    void fill(const any_tensor& out, span<const any_tensor> inputs) const {
        if (!call->results) {
            const auto cotangent = tensor_from<decltype(Call::result)>(inputs[0]);
            call->results.emplace(
                std::apply([&](const auto&... operands) { return call->backward(cotangent, operands...); },
                           call->forward_call->inputs));
        }
        const auto gradient = strided_of<rank_v<Tensor>>(std::get<I>(*call->results));
        if (!same(gradient.shape, extent))
            fail(name, "backward gave shape ", gradient.shape, " for operand ", I, ", which has shape ", extent);
        copy_now(erased(gradient), out);
    }
};

template <class Forward, class Backward, class Call, class Result = decltype(Call::result)>
struct custom_op : whole_op<typename Result::value_type, rank_v<Result>> {
    static constexpr const char* name = "custom";
    static constexpr bool has_derivative = true;
    static constexpr size_t N = rank_v<Result>;
    Forward forward;
    Backward backward;
    /// The call that was made to learn the shape.
    std::shared_ptr<const Call> first_call;

    [[nodiscard]] extents<N> shape(const auto&... /*operands*/) const { return shape_of<N>(first_call->result); }

    /// Inside `grad` nothing can change between building a node and evaluating it.
    [[nodiscard]] std::optional<any_tensor> known_result() const {
        if (gradient_scope::current == nullptr || gradient_scope::current->id != first_call->scope) return std::nullopt;
        return erased(strided_of<N>(first_call->result));
    }

    void fill(const any_tensor& out, span<const any_tensor> inputs) const {
        const Result result = [&]<size_t... I>(std::index_sequence<I...>) {
            const typename Call::tensors operands{
                tensor_from<std::tuple_element_t<I, typename Call::tensors>>(inputs[I])...};
            return Result(std::apply(forward, operands));
        }(std::make_index_sequence<std::tuple_size_v<typename Call::tensors>>{});
        if (!same(shape_of<N>(result), shape()))
            fail(name, "the function gave shape ", shape_of<N>(result), ", but ", shape(),
                 " when the node was built; build it again");
        copy_now(erased(strided_of<N>(result)), out);
    }

    template <class G, class... Operands>
    [[nodiscard]] auto cotangents(const G& g, const Operands&... operands) const {
        const auto call = std::make_shared<adjoint_call<Backward, Call>>(backward, first_call);
        return [&]<size_t... I>(std::index_sequence<I...>) {
            return std::tuple{checked_term(custom_adjoint_op<I, Backward, Call>{{}, call, operands.shape}, g)...};
        }(std::index_sequence_for<Operands...>{});
    }
};

}  // namespace detail

/// An outside function of whole tensors. `forward(x...)` takes an `xt::xtensor` for each operand and returns one; it is
/// called at once, since only its result tells the shape. `backward(cotangent, x...)` returns the gradient for `x`, or
/// a tuple with one for each.
template <class Forward, class Backward, operand... E>
[[nodiscard]] auto custom(Forward forward, Backward backward, E&&... e) {
    using returned = std::invoke_result_t<const Forward&, const detail::tensor_t<detail::root_t<E>>&...>;
    using call_type =
        detail::custom_call<detail::tensor_t<detail::root_t<returned>>, detail::tensor_t<detail::root_t<E>>...>;
    auto call = std::make_shared<call_type>();
    call->inputs = {detail::evaluate(detail::root_of(e))...};
    call->result = std::apply(forward, std::as_const(call->inputs));
    if (detail::gradient_scope::current != nullptr) call->scope = detail::gradient_scope::current->id;
    return detail::wrap_tree(detail::make_term(
        detail::custom_op<Forward, Backward, call_type>{{}, std::move(forward), std::move(backward), std::move(call)},
        detail::tree_of(std::forward<E>(e))...));
}

}  // namespace gf::inline GATHERFUSE_BUILD
