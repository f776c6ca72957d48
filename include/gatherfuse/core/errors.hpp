#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <type_traits>

#include "gatherfuse/core/build.hpp"

namespace gf {

/// Shapes, a dimension or a destination that do not fit the operation.
class shape_error : public std::invalid_argument {
public:
    using std::invalid_argument::invalid_argument;
};

/// An index that its bounds policy does not accept.
class index_error : public std::out_of_range {
public:
    using std::out_of_range::out_of_range;
};

}  // namespace gf

namespace gf::inline GATHERFUSE_BUILD::detail {

[[gnu::cold, gnu::noinline]] inline void append(std::string& text, const char* part) { text += part; }

[[gnu::cold]] inline void append(std::string& text, const std::string& part) { text += part; }

template <std::integral Integer>
[[gnu::cold, gnu::noinline]] void append(std::string& text, Integer number) {
    text += std::to_string(number);
}

template <std::integral Integer, std::size_t N>
[[gnu::cold, gnu::noinline]] void append(std::string& text, const std::array<Integer, N>& numbers) {
    const char* separator = "";
    append(text, "[");
    for (const Integer number : numbers) {
        append(text, separator);
        append(text, number);
        separator = ", ";
    }
    append(text, "]");
}

template <class... Parts>
[[gnu::cold]] std::string message(const Parts&... parts) {
    std::string text;
    (append(text, parts), ...);
    return text;
}

// Parts are taken by value, so that a check costs its caller no stores until it fails.
template <class Error = shape_error, class... Parts>
// NOLINTNEXTLINE(performance-unnecessary-value-param)
[[noreturn, gnu::cold, gnu::noinline]] void fail(const char* operation, Parts... parts) {
    throw Error(message(operation, ": ", parts...));
}

/// What a loop throws on a bad index. The evaluator then finds the first one and reports that.
struct bad_index_signal : index_error {
    bad_index_signal() : index_error("an index is out of range, and was overwritten before it could be named") {}
};

[[noreturn, gnu::cold, gnu::noinline]] inline void signal_bad_index() { throw bad_index_signal(); }

}  // namespace gf::inline GATHERFUSE_BUILD::detail
