#pragma once

#include <gatherfuse/gatherfuse.hpp>

#include <charconv>
#include <cmath>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <iterator>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace example {

using std::int64_t;

template <std::size_t N>
using reals = xt::xtensor<double, N>;
template <std::size_t N>
using integers = xt::xtensor<int64_t, N>;

inline std::optional<int64_t> whole_number(std::string_view text) {
    int64_t value = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    return error == std::errc{} && end == text.data() + text.size() ? std::optional(value) : std::nullopt;
}

/// The value of the option at `position`, which moves past it.
inline int64_t count_after(const std::vector<std::string>& arguments, std::size_t& position) {
    const std::string& option = arguments[position++];
    const std::string text = position < arguments.size() ? arguments[position] : "";
    const int64_t value = whole_number(text).value_or(-1);
    if (value < 0) throw std::invalid_argument(option + " needs a whole number from 0, not '" + text + "'");
    return value;
}

inline std::string read_file(const std::filesystem::path& path) {
    if (std::filesystem::is_directory(path)) throw std::runtime_error(path.string() + " is a folder, not a file");
    std::ifstream file(path, std::ios::binary);
    if (!file) throw std::runtime_error("cannot open " + path.string() + ": " + std::generic_category().message(errno));
    return {std::istreambuf_iterator<char>(file), {}};
}

/// Irregular values in [-1, 1] that any language can repeat: element n, in row-major order, is sin(seed + n * n).
inline reals<2> wobbly(int64_t rows, int64_t columns, double seed) {
    return gf::reshape(gf::sin(seed + gf::pow(gf::arange(rows * columns), 2)), rows, columns);
}

/// Runs `body(arguments)`, and turns an exception into a message and exit status 1.
template <class Body>
int run(const char* name, int count, char** arguments, const Body& body) noexcept {
    try {
        body(std::vector<std::string>(arguments + 1, arguments + count));
        if (!std::cout.flush()) throw std::runtime_error("cannot write the output");
        return 0;
    } catch (const std::exception& error) {
        std::cerr << name << ": " << error.what() << '\n';
        return 1;
    }
}

}  // namespace example
