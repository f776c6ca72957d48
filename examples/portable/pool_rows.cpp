// Compiled once for each instruction set, with VARIANT as its namespace.

#include "pool_rows.hpp"

#include <gatherfuse/gatherfuse.hpp>
#include <gatherfuse/interop/span.hpp>

#ifndef VARIANT
#define VARIANT baseline
#endif

void VARIANT::pool_rows(std::span<float> sums, std::span<const float> rows, std::span<const int> group,
                        std::int64_t width) {
    gf::index_add_<0>(gf::view(sums, -1, width), gf::view(group), gf::view(rows, -1, width));
}
