#pragma once

#include <array>
#include <cinttypes>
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
#include "gatherfuse/core/inline.hpp"
#include "gatherfuse/core/span.hpp"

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

[[GATHERFUSE_COLD, gnu::noinline]] inline void append(std::string& text, const char* part) { text += part; }

[[GATHERFUSE_COLD]] inline void append(std::string& text, const std::string& part) { text += part; }

[[GATHERFUSE_COLD, gnu::noinline]] inline void append_number(std::string& text, std::uint64_t bits, bool is_signed) {
    std::array<char, 24> digits;
    if (is_signed)
        std::snprintf(digits.data(), digits.size(), "%" PRId64, static_cast<std::int64_t>(bits));
    else
        std::snprintf(digits.data(), digits.size(), "%" PRIu64, bits);
    append(text, digits.data());
}

template <std::integral Integer>
void append(std::string& text, Integer number) {
    append_number(text, static_cast<std::uint64_t>(number), std::is_signed_v<Integer>);
}

template <std::integral Integer>
[[GATHERFUSE_COLD, gnu::noinline]] void append(std::string& text, span<const Integer> numbers) {
    append(text, "[");
    for (std::size_t i = 0; i < numbers.size(); ++i) {
        if (i > 0) append(text, ", ");
        append(text, numbers[i]);
    }
    append(text, "]");
}

template <std::integral Integer, std::size_t N>
void append(std::string& text, const std::array<Integer, N>& numbers) {
    append(text, span<const Integer>(numbers));
}

/// Appends one part of a message, whose type was left behind.
using part_appender = void (*)(std::string& text, const void* part);

template <class Part>
[[GATHERFUSE_COLD]] void append_part(std::string& text, const void* part) {
    append(text, *static_cast<const Part*>(part));
}

template <class... Parts>
inline constexpr part_appender appenders_for[] = {append_part<Parts>...};  // NOLINT(*-avoid-c-arrays)

[[GATHERFUSE_COLD, gnu::noinline]] inline std::string joined(const part_appender* appenders,
                                                             std::initializer_list<const void*> parts) {
    std::string text;
    for (const void* part : parts) (*appenders++)(text, part);
    return text;
}

template <class... Parts>
[[GATHERFUSE_COLD]] std::string message(const Parts&... parts) {
    return joined(appenders_for<Parts...>, {static_cast<const void*>(&parts)...});
}

/// Throws `error`. Where exceptions are turned off, prints its message and aborts.
template <class Error>
[[GATHERFUSE_FAILS]] void raise_error(const Error& error) {
#ifdef __cpp_exceptions
    throw error;
#else
    std::fprintf(stderr, "gatherfuse: %s\n", error.what());
    std::abort();
#endif
}

template <class Error>
[[GATHERFUSE_FAILS]] void fail_with(const char* operation, const part_appender* appenders,
                                    std::initializer_list<const void*> parts) {
    raise_error(Error(message(operation, ": ", joined(appenders, parts))));
}

// Parts are taken by value, so that a check costs its caller no stores until it fails.
template <class Error = shape_error, class... Parts>
// NOLINTNEXTLINE(performance-unnecessary-value-param)
[[GATHERFUSE_FAILS]] void fail(const char* operation, Parts... parts) {
    fail_with<Error>(operation, appenders_for<Parts...>, {static_cast<const void*>(&parts)...});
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

[[GATHERFUSE_FAILS]] inline void signal_bad_index() {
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
