#pragma once

// Everything but interop/ and MPI.

#include <span>  // Programs have always had it from here.

// GCC 12 reports its own AVX-512 intrinsics as reading uninitialised values.
#pragma GCC diagnostic push
#if defined(__AVX512F__) && !defined(__clang__) && __GNUC__ == 12
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif

// Each comes before the headers that include it, which keeps the compiler's "included from" lines few.
// clang-format off
#include "gatherfuse/core/axis.hpp"
#include "gatherfuse/version.hpp"
#include "gatherfuse/ops/expression.hpp"
#include "gatherfuse/ops/operands.hpp"
#include "gatherfuse/ops/evaluation.hpp"
#include "gatherfuse/ops/elementwise.hpp"
#include "gatherfuse/ops/operators.hpp"
#include "gatherfuse/ops/shape.hpp"
#include "gatherfuse/ops/reduce.hpp"
#include "gatherfuse/ops/arguments.hpp"
#include "gatherfuse/ops/gather.hpp"
#include "gatherfuse/ops/scatter.hpp"
#include "gatherfuse/ops/nd.hpp"
#include "gatherfuse/ops/segment.hpp"
#include "gatherfuse/ops/index_plan.hpp"
#include "gatherfuse/ops/cache.hpp"
#include "gatherfuse/ops/join.hpp"
#include "gatherfuse/ops/mask.hpp"
#include "gatherfuse/ops/scan.hpp"
#include "gatherfuse/ops/sort.hpp"
#include "gatherfuse/ops/keys.hpp"
#include "gatherfuse/ops/matmul.hpp"
#include "gatherfuse/ops/grad.hpp"
// clang-format on

#pragma GCC diagnostic pop

#undef GATHERFUSE_REFUSE_MISPLACED
#undef GATHERFUSE_TRY
#undef GATHERFUSE_CATCH
#undef GATHERFUSE_ENTRANCE
#undef GATHERFUSE_COLD
#undef GATHERFUSE_FAILS
#undef GATHERFUSE_FEW_PASSES
#undef GATHERFUSE_IDLE_PASSES
#undef GATHERFUSE_APART
#undef GATHERFUSE_LEAN
#undef GATHERFUSE_FLAT
#undef GATHERFUSE_INLINE
#undef GATHERFUSE_INLINE_LAMBDA
