#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <initializer_list>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>

#include "gatherfuse/core/build.hpp"
#include "gatherfuse/core/function_ref.hpp"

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

/// One part of a message, with its type left behind.
struct message_part {
    const void* value;
    void (*append_to)(std::string& text, const void* value);
};

template <class Part>
[[gnu::cold]] void append_part(std::string& text, const void* value) {
    append(text, *static_cast<const Part*>(value));
}

[[gnu::cold, gnu::noinline]] inline std::string joined(std::initializer_list<message_part> parts) {
    std::string text;
    for (const message_part& part : parts) part.append_to(text, part.value);
    return text;
}

template <class... Parts>
[[gnu::cold]] std::string message(const Parts&... parts) {
    return joined({{static_cast<const void*>(&parts), append_part<Parts>}...});
}

/// Throws `error`. Where exceptions are turned off, prints its message and aborts.
template <class Error>
[[noreturn, gnu::cold, gnu::noinline]] void raise_error(const Error& error) {
#ifdef __cpp_exceptions
    throw error;
#else
    std::fprintf(stderr, "gatherfuse: %s\n", error.what());
    std::abort();
#endif
}

template <class Error>
[[noreturn, gnu::cold, gnu::noinline]] void fail_with(const char* operation,
                                                      std::initializer_list<message_part> parts) {
    raise_error(Error(message(operation, ": ", joined(parts))));
}

// Parts are taken by value, so that a check costs its caller no stores until it fails.
template <class Error = shape_error, class... Parts>
// NOLINTNEXTLINE(performance-unnecessary-value-param)
[[noreturn, gnu::cold, gnu::noinline]] void fail(const char* operation, Parts... parts) {
    fail_with<Error>(operation, {{static_cast<const void*>(&parts), append_part<Parts>}...});
}

/// What a loop throws on a bad index. The evaluator then finds the first one and reports that.
struct bad_index_signal : index_error {
    bad_index_signal() : index_error("an index is out of range, and was overwritten before it could be named") {}
};

#ifdef __cpp_exceptions
inline constexpr bool has_exceptions = true;
#else
inline constexpr bool has_exceptions = false;
#endif

/// With no exceptions a loop cannot be left, so the thread that meets a bad index calls this to name it.
inline thread_local const function_ref<void()>* bad_index_namer = nullptr;

[[noreturn, gnu::cold, gnu::noinline]] inline void signal_bad_index() {
    if constexpr (!has_exceptions)
        if (const auto* const name = std::exchange(bad_index_namer, nullptr)) (*name)();
    raise_error(bad_index_signal());
}

/// Runs `loop`. If it meets a bad index, `name` raises the error that says which.
template <class Loop, class Name>
void naming_bad_index(const Loop& loop, const Name& name) {
#ifdef __cpp_exceptions
    try {
        loop();
    } catch (const bad_index_signal&) {
        name();
        throw;
    }
#else
    const function_ref<void()> namer(name);
    const auto* const outer = std::exchange(bad_index_namer, &namer);
    loop();
    bad_index_namer = outer;
#endif
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail
