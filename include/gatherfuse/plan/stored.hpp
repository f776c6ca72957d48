#pragma once

#include "gatherfuse/plan/assign.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// The elements of a tree in row-major order, for a function that runs at once. They are copied only if they do not lie
/// that way already.
template <class T, size_t N>
class stored_elements {
public:
    template <class Tree>
    explicit stored_elements(const Tree& tree) {
        if constexpr (packed_operand<Tree>) {
            tensor = detail::bind(tree).op.tensor;
        } else {
            if constexpr (node_of<Tree, kind::operand, kind::view, kind::memory>) {
                if constexpr (node_of<bound_t<Tree>, kind::memory>) {
                    tensor = detail::bind(tree).op.tensor;
                    if (erased(tensor).is_row_major()) return;
                }
            }
            evaluate_into(copy_, tree);
            tensor = row_major(std::as_const(copy_).data(), shape_of<N>(copy_));
        }
    }
    stored_elements(const stored_elements&) = delete;
    stored_elements& operator=(const stored_elements&) = delete;
    ~stored_elements() = default;

    /// Storage for a result of the same shape, which may be written as these are read: the copy, if there is one.
    template <class Result>
    [[nodiscard]] row_major_tensor<Result, N> take_storage() {
        if constexpr (std::same_as<Result, T>)
            if (copy_.size() > 0 && tensor.data == copy_.data()) return std::move(copy_);
        return allocate_tensor<row_major_tensor<Result, N>>(tensor.shape);
    }

    strided<const T, N> tensor{};

private:
    row_major_tensor<T, N> copy_;
};

template <class Tree>
stored_elements(const Tree&) -> stored_elements<value_t<Tree>, Tree::rank>;

/// The same for an input of a function of whole tensors. A copy goes to `spare`.
[[gnu::noinline, GATHERFUSE_COLD]] inline const std::byte* in_row_major_order(const any_tensor& input, buffer& spare) {
    if (input.is_row_major()) return input.data;
    spare = buffer(input.size(), static_cast<size_t>(input.element_size));
    copy_now(input, {spare.as<std::byte>(), input.element_size, input.shape, row_major_strides(input.shape)});
    return spare.as<std::byte>();
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
