#pragma once

#include <iomanip>

#include "program.hpp"

namespace example {

inline void print_rows(const char* label, const reals<2>& values) {
    for (std::size_t row = 0; row < values.shape(0); ++row) {
        std::cout << label << ' ' << row << std::fixed << std::setprecision(8);
        for (std::size_t column = 0; column < values.shape(1); ++column) std::cout << ' ' << values(row, column);
        std::cout << '\n';
    }
}

}  // namespace example
