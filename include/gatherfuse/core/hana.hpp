#pragma once

#include <boost/hana/at.hpp>
#include <boost/hana/basic_tuple.hpp>
#include <boost/hana/flatten.hpp>
#include <boost/hana/fold_left.hpp>
#include <boost/hana/for_each.hpp>
#include <boost/hana/integral_constant.hpp>
#include <boost/hana/negate.hpp>
#include <boost/hana/transform.hpp>
#include <boost/hana/unpack.hpp>

#include "gatherfuse/core/build.hpp"

namespace gf::inline GATHERFUSE_BUILD {

namespace detail {
namespace hana = boost::hana;
}

/// Hana's `1_c`, for `gather(x, 1_c, i)`.
namespace literals = boost::hana::literals;

}  // namespace gf::inline GATHERFUSE_BUILD
