#pragma once

#include <gatherfuse/gatherfuse.hpp>

/// What object.cpp gives. It is built twice: with no flags, and with the machine's instruction set and OpenMP.
struct object {
    gf::index_plan<1> (*make_plan)(const xt::xtensor<int, 1>& index, int size);
    void (*pick_rows)(float* out, const float* rows, const gf::index_plan<1>& plan, int width);
    void (*set_threads)(int count);
    int (*threads)();
    bool has_openmp;
};

extern const object plain_object;
extern const object tuned_object;
