#pragma once

// A loop is fused only if every reader in it is inlined, whatever the compiler's size limits say.
// gatherfuse.hpp undefines both macros at its end.
#ifdef __OPTIMIZE__
#define GATHERFUSE_INLINE_LAMBDA __attribute__((always_inline))
#else
#define GATHERFUSE_INLINE_LAMBDA
#endif
#define GATHERFUSE_INLINE GATHERFUSE_INLINE_LAMBDA inline
