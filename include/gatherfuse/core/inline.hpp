#pragma once

// A loop is fused only if every reader in it is inlined, whatever the compiler's size limits say.
// gatherfuse.hpp undefines these macros at its end.
#ifdef __OPTIMIZE__
#define GATHERFUSE_INLINE_LAMBDA __attribute__((always_inline))
#else
#define GATHERFUSE_INLINE_LAMBDA
#endif
#define GATHERFUSE_INLINE GATHERFUSE_INLINE_LAMBDA inline

// Planning runs once for each evaluation and is a large part of what a user's file compiles. It gains next to nothing
// from GCC's costlier passes, so those are turned off for it. Before version 12, naming any option here would reset
// the rest of the user's.
#if defined(__OPTIMIZE__) && !defined(__clang__) && __GNUC__ >= 12 && __has_cpp_attribute(gnu::optimize)
#define GATHERFUSE_FEW_PASSES                                                                                     \
    gnu::optimize("no-tree-vrp,no-tree-pre,no-code-hoisting,no-tree-pta,no-tree-dominator-opts,no-thread-jumps",  \
                  "no-tree-loop-optimize,no-tree-slp-vectorize,no-tree-tail-merge,no-tree-sink,no-tree-reassoc",  \
                  "no-tree-bit-ccp,no-tree-copy-prop,no-store-merging,no-expensive-optimizations,no-gcse,no-dse", \
                  "no-rerun-cse-after-loop,no-forward-propagate,no-if-conversion,no-if-conversion2,no-peephole2", \
                  "no-crossjumping,no-cprop-registers,no-schedule-insns2")
// What such a function calls is compiled with all the passes, unless it is inlined there.
#define GATHERFUSE_FLAT gnu::flatten
#else
#define GATHERFUSE_FEW_PASSES
#define GATHERFUSE_FLAT
#endif

// For planning and for errors, inside an attribute list.
#define GATHERFUSE_COLD gnu::cold, GATHERFUSE_FEW_PASSES

// GCC takes all that follows the call of a cold function to be cold too, and would stop vectorising the user's own
// loops there. So what the user's code calls directly is not cold, and is marked with this, which keeps GCC from
// finding out by itself.
#if __has_cpp_attribute(gnu::noipa)
#define GATHERFUSE_ENTRANCE [[gnu::noipa, GATHERFUSE_FEW_PASSES]]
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
