#pragma once

#include "gatherfuse/core/build.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// What a loop reduces `Tree` with, in place of `Reducer`. It is specialised for trees that allow other lanes. `Across`
/// says that the last dimension is kept.
template <class Reducer, class Tree, bool Across>
struct loop_reducer {
    using type = Reducer;
};

}  // namespace gf::inline GATHERFUSE_BUILD::detail
