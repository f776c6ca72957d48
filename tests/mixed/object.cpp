#include "object.hpp"

#include <gatherfuse/interop/pointer.hpp>

#ifndef OBJECT
#define OBJECT plain_object
#endif

namespace {

gf::index_plan<1> make_plan(const xt::xtensor<int, 1>& index, int size) { return {index, size}; }

void pick_rows(float* out, const float* rows, const gf::index_plan<1>& plan, int width) {
    gf::assign(gf::view(out, plan.shape()[0], width), gf::index_select<0>(gf::view(rows, plan.size(), width), plan));
}

#ifdef _OPENMP
constexpr bool has_openmp = true;
#else
constexpr bool has_openmp = false;
#endif

}  // namespace

const object OBJECT{make_plan, pick_rows, gf::set_num_threads, gf::num_threads, has_openmp};
