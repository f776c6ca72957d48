#pragma once

#include "gatherfuse/core/build.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// What a loop reduces `Tree` with, in place of `Reducer`. It is specialised for trees that allow narrower lanes.
template <class Reducer, class Tree>
struct loop_reducer {
    using type = Reducer;
};

}  // namespace gf::inline GATHERFUSE_BUILD::detail
