#pragma once

// A loop is fused only if every reader in it is inlined, whatever the compiler's size limits say.
// gatherfuse.hpp undefines these macros at its end.
#ifdef __OPTIMIZE__
#define GATHERFUSE_INLINE_LAMBDA __attribute__((always_inline))
#else
#define GATHERFUSE_INLINE_LAMBDA
#endif
#define GATHERFUSE_INLINE GATHERFUSE_INLINE_LAMBDA inline

// Every user's file compiles our loops and our planner, so GCC's passes that gain them nothing are turned off. The
// loops are written in the shape that they should run in, and keep the passes that vectorise and unroll. Planning runs
// once for each evaluation, and keeps little but inlining and register allocation. Neither shares stack slots, which
// takes long to work out and makes frames only a few percent smaller. Before version 12, naming any option here would
// reset the rest of the user's.
#if defined(__OPTIMIZE__) && !defined(__clang__) && __GNUC__ >= 12 && __has_cpp_attribute(gnu::optimize)
#define GATHERFUSE_IDLE_PASSES                                                                                  \
    "no-tree-vrp,no-tree-pre,no-code-hoisting,no-tree-tail-merge,no-tree-sink,no-tree-reassoc,no-tree-bit-ccp", \
        "no-store-merging,no-gcse,no-rerun-cse-after-loop,no-crossjumping,no-schedule-insns2,no-ipa-icf",       \
        "no-ipa-cp,no-ipa-bit-cp,no-ipa-vrp,no-ipa-sra,no-ipa-modref,no-partial-inlining",                      \
        "no-tree-pta,no-tree-dominator-opts,no-thread-jumps,stack-reuse=none"
#define GATHERFUSE_FEW_PASSES                                                                                   \
    gnu::optimize(                                                                                              \
        GATHERFUSE_IDLE_PASSES, "no-tree-copy-prop",                                                            \
        "no-tree-loop-optimize,no-tree-slp-vectorize,no-expensive-optimizations,no-dse,no-peephole2",           \
        "no-forward-propagate,no-if-conversion,no-if-conversion2,no-cprop-registers,no-tree-fre",               \
        "no-tree-dse,no-tree-ccp,no-tree-forwprop,no-ssa-phiopt,no-tree-phiprop,no-ssa-backprop,no-tree-slsr",  \
        "no-tree-ch,no-optimize-strlen,no-ipa-pure-const,no-move-loop-invariants,no-shrink-wrap,no-ree,no-dce", \
        "no-cse-follow-jumps,no-caller-saves,no-ipa-ra,no-lra-remat,no-compare-elim,no-split-wide-types")
// What a planning function calls is compiled with all the passes, unless it is inlined there.
#define GATHERFUSE_FLAT gnu::flatten
#else
#define GATHERFUSE_FEW_PASSES
#define GATHERFUSE_FLAT
#endif

// For a loop, or whatever else runs often and is compiled by itself, inside an attribute list. A short loop that
// straddles two cache lines can take a quarter longer, so one that would start in the second half of a line moves
// to the next. More padding slows some loops. Only x86 has been measured without those passes, and other processors may
// need their instructions scheduled.
#if defined(GATHERFUSE_IDLE_PASSES) && defined(__x86_64__)
#define GATHERFUSE_APART gnu::noinline, gnu::optimize(GATHERFUSE_IDLE_PASSES, "align-loops=64:33")
// The same for what leaves the compiler nothing to vectorise: it is scalar, or is written in whole batches.
#define GATHERFUSE_LEAN \
    gnu::noinline,      \
        gnu::optimize(GATHERFUSE_IDLE_PASSES, "align-loops=64:33", "no-tree-slp-vectorize,no-tree-loop-vectorize")
#else
#define GATHERFUSE_APART gnu::noinline
#define GATHERFUSE_LEAN gnu::noinline
#endif

// For planning, inside an attribute list. Where passes can be left out, it is not compiled for size as well: GCC would
// copy each struct with a string instruction, which is slow to start.
#ifdef GATHERFUSE_IDLE_PASSES
#define GATHERFUSE_COLD GATHERFUSE_FEW_PASSES
#else
#define GATHERFUSE_COLD gnu::cold
#endif

// For what raises an error, inside an attribute list.
#define GATHERFUSE_FAILS noreturn, gnu::noinline, gnu::cold, GATHERFUSE_FEW_PASSES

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
