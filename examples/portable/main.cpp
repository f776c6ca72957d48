// One program for every x86-64 processor, which uses AVX2 where there is some.

#include <iostream>
#include <numeric>
#include <vector>

#include "pool_rows.hpp"

int main() {
    const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    const auto pool_rows = has_avx2 ? avx2::pool_rows : baseline::pool_rows;

    constexpr std::size_t width = 32;
    const std::vector group{1, 0, 1};
    std::vector<float> rows(3 * width);
    std::vector<float> sums(2 * width);
    std::iota(rows.begin(), rows.end(), 0.0F);
    pool_rows(sums, rows, group, width);
    std::cout << (has_avx2 ? "avx2 " : "baseline ") << sums.front() << ' ' << sums.back() << '\n';
    return 0;
}
