#pragma once

// NOLINTBEGIN(modernize-macro-to-enum): the preprocessor must be able to test these.
#define GATHERFUSE_VERSION_MAJOR 0
#define GATHERFUSE_VERSION_MINOR 1
#define GATHERFUSE_VERSION_PATCH 0
// NOLINTEND(modernize-macro-to-enum)

/// One number for `#if`: 1.2.3 is 10203.
#define GATHERFUSE_VERSION \
    (GATHERFUSE_VERSION_MAJOR * 10000 + GATHERFUSE_VERSION_MINOR * 100 + GATHERFUSE_VERSION_PATCH)
