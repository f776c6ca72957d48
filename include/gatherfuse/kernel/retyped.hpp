#pragma once

// The runtime may rewrite a kernel's strides so that its bytes can be read as those of a quicker one. A *rule* names
// that kernel's type. Each specializes this for the leaves and picks that it changes, and the rest is walked here.

#include "gatherfuse/kernel/apply.hpp"
#include "gatherfuse/kernel/pick.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

template <class Kernel, class Rule>
struct retyped {
    using type = Kernel;
};
template <class Kernel, class Rule>
using retyped_t = typename retyped<Kernel, Rule>::type;

template <class Function, class T, class Positions, class... Children, class Rule>
struct retyped<apply_kernel<Function, T, Positions, Children...>, Rule> {
    using type = apply_kernel<Function, T, Positions, retyped_t<Children, Rule>...>;
};
template <class First, class Second, class Rule>
struct retyped<either_kernel<First, Second>, Rule> {
    using type = either_kernel<First, retyped_t<Second, Rule>>;
};

}  // namespace gf::inline GATHERFUSE_BUILD::detail
