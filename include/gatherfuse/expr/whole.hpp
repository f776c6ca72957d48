#pragma once

#include <optional>

#include "gatherfuse/core/any_tensor.hpp"
#include "gatherfuse/expr/term.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// The base of a function of whole tensors. Its op adds a `name`, a `shape` rule, and `fill(out, inputs)`, which writes
/// a row-major `out`. If it `has_derivative`, it adds `cotangents(g, operands...)` too, which gives a tuple of trees.
template <class T, size_t N>
struct whole_op : op_base<kind::whole, T, N> {
    static constexpr bool has_derivative = false;
    node_id id = fresh_id();

    /// The result, if that needs no computing.
    [[nodiscard]] static std::optional<any_tensor> known_result() { return std::nullopt; }
};

}  // namespace gf::inline GATHERFUSE_BUILD::detail
