#pragma once

// A loop is fused only if every reader in it is inlined, whatever the compiler's size limits say.
// gatherfuse.hpp undefines these macros at its end.
#ifdef __OPTIMIZE__
#define GATHERFUSE_INLINE_LAMBDA __attribute__((always_inline))
#else
#define GATHERFUSE_INLINE_LAMBDA
#endif
#define GATHERFUSE_INLINE GATHERFUSE_INLINE_LAMBDA inline

// Planning is marked cold, which makes it quick to compile. But GCC takes all that follows the call of a cold function
// to be cold too, and would stop vectorising the user's own loops there. So what the user's code calls directly is not
// cold, and is marked with this, which keeps GCC from finding out by itself.
#if __has_cpp_attribute(gnu::noipa)
#define GATHERFUSE_ENTRANCE [[gnu::noipa]]
#else
#define GATHERFUSE_ENTRANCE [[gnu::noinline]]
#endif

// Under -fno-exceptions an error aborts, so a handler is compiled but never run.
#ifdef __cpp_exceptions
#define GATHERFUSE_TRY try
#define GATHERFUSE_CATCH(what) catch (what)
#else
#define GATHERFUSE_TRY if constexpr (true)
#define GATHERFUSE_CATCH(what) else
#endif
