#pragma once

// The xtensor headers that the library needs, under the paths of either generation.

#pragma GCC diagnostic push
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wrestrict"  // a false alarm of GCC 12's, in xtensor's printing
#endif

#if __has_include(<xtensor/containers/xtensor.hpp>)
#include <xtensor/containers/xtensor.hpp>
#include <xtensor/core/xnoalias.hpp>
#include <xtensor/io/xio.hpp>
#include <xtensor/reducers/xreducer.hpp>
#include <xtensor/views/xbroadcast.hpp>
#else
#include <xtensor/xstorage.hpp>

#if defined(__clang__) && defined(__cpp_template_template_args)
// Clang 19 finds two of xtensor 0.24's specialisations equally good for an xarray's shape.
template <class X, class T, std::size_t N>
struct xt::rebind_container<X, xt::svector<T, N, std::allocator<T>, true> > {
    using type = xt::svector<X, N, std::allocator<X>, true>;
};
#endif

#include <xtensor/xbroadcast.hpp>
#include <xtensor/xio.hpp>
#include <xtensor/xnoalias.hpp>
#include <xtensor/xreducer.hpp>
#include <xtensor/xtensor.hpp>
#endif

#pragma GCC diagnostic pop
