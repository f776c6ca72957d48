#pragma once

#include <cstdint>
#include <span>

/// Adds row `e` of `rows` to row `group[e]` of `sums`. Each namespace has one build of pool_rows.cpp.
namespace baseline {
void pool_rows(std::span<float> sums, std::span<const float> rows, std::span<const int> group, std::int64_t width);
}
namespace avx2 {
void pool_rows(std::span<float> sums, std::span<const float> rows, std::span<const int> group, std::int64_t width);
}
