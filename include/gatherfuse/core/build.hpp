#pragma once

// The linker keeps one copy of each inline function, and assumes that all copies mean the same. Ours do not: their
// SIMD width and threading follow the compiler's flags. So the library lives in an inline namespace that is named after
// those flags, such as `gf::avx2_fma_omp`, and object files built with different ones each keep their own code.
//
// What must pass between such objects stays outside it: the error types, `index_plan`, the plain result types, and the
// state in `gf::shared_detail`.

#if defined(__AVX512VBMI2__)
#define GATHERFUSE_BUILD_ISA avx512vbmi2
#elif defined(__AVX512VNNI__)
#define GATHERFUSE_BUILD_ISA avx512vnni
#elif defined(__AVX512BW__) && defined(__AVX512DQ__) && defined(__AVX512VL__)
#define GATHERFUSE_BUILD_ISA avx512bw
#elif defined(__AVX512F__)
#define GATHERFUSE_BUILD_ISA avx512f
#elif defined(__AVX2__)
#define GATHERFUSE_BUILD_ISA avx2
#elif defined(__AVX__)
#define GATHERFUSE_BUILD_ISA avx
#elif defined(__SSE4_2__)
#define GATHERFUSE_BUILD_ISA sse42
#elif defined(__SSE4_1__)
#define GATHERFUSE_BUILD_ISA sse41
#elif defined(__SSSE3__)
#define GATHERFUSE_BUILD_ISA ssse3
#elif defined(__SSE3__)
#define GATHERFUSE_BUILD_ISA sse3
#elif defined(__SSE2__)
#define GATHERFUSE_BUILD_ISA sse2
#elif defined(__ARM_FEATURE_SVE_BITS) && __ARM_FEATURE_SVE_BITS > 0
#define GATHERFUSE_BUILD_ISA GATHERFUSE_BUILD_JOIN(sve, __ARM_FEATURE_SVE_BITS, , )
#elif defined(__ARM_FEATURE_SVE)
#define GATHERFUSE_BUILD_ISA sve
#elif defined(__ARM_NEON)
#define GATHERFUSE_BUILD_ISA neon
#elif defined(__riscv_v_fixed_vlen)
#define GATHERFUSE_BUILD_ISA GATHERFUSE_BUILD_JOIN(rvv, __riscv_v_fixed_vlen, , )
#elif defined(__wasm_simd128__) || defined(__VSX__)
#define GATHERFUSE_BUILD_ISA simd128
#else
#define GATHERFUSE_BUILD_ISA generic
#endif

#if defined(__FMA__) || defined(__FMA4__) || defined(__ARM_FEATURE_FMA)
#define GATHERFUSE_BUILD_FMA _fma
#else
#define GATHERFUSE_BUILD_FMA
#endif

#if defined(__FAST_MATH__) || (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)
#define GATHERFUSE_BUILD_MATH _fastmath
#else
#define GATHERFUSE_BUILD_MATH
#endif

#ifdef _OPENMP
#define GATHERFUSE_BUILD_THREADS _omp
#else
#define GATHERFUSE_BUILD_THREADS
#endif

#ifdef __cpp_exceptions
#define GATHERFUSE_BUILD_ERRORS
#else
#define GATHERFUSE_BUILD_ERRORS _aborts
#endif

#define GATHERFUSE_BUILD_PASTE(a, b, c, d) a##b##c##d
#define GATHERFUSE_BUILD_JOIN(a, b, c, d) GATHERFUSE_BUILD_PASTE(a, b, c, d)
#define GATHERFUSE_BUILD                                                                     \
    GATHERFUSE_BUILD_JOIN(GATHERFUSE_BUILD_ISA, GATHERFUSE_BUILD_FMA, GATHERFUSE_BUILD_MATH, \
                          GATHERFUSE_BUILD_JOIN(GATHERFUSE_BUILD_THREADS, GATHERFUSE_BUILD_ERRORS, , ))

namespace gf::inline GATHERFUSE_BUILD::detail {

/// A member template of a class that objects share takes this as a defaulted argument, to get a symbol for each build.
struct this_build {};

}  // namespace gf::inline GATHERFUSE_BUILD::detail
