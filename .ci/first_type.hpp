#pragma once

// For clang-tidy alone. A test of several types is the same text for each, so it is checked for the first of them.

#include "../tests/support/catch.hpp"

#define GATHERFUSE_JOINED(stem, number) stem##number
#define GATHERFUSE_TEST_OF(number, First)                           \
    template <class TestType>                                       \
    void GATHERFUSE_JOINED(test_body_, number)();                   \
    TEST_CASE() { GATHERFUSE_JOINED(test_body_, number)<First>(); } \
    template <class TestType>                                       \
    void GATHERFUSE_JOINED(test_body_, number)()

#undef TEMPLATE_TEST_CASE
#define TEMPLATE_TEST_CASE(name, tags, First, ...) GATHERFUSE_TEST_OF(__COUNTER__, First)
