#pragma once

// Everything but interop/ and MPI.

#include "gatherfuse/autodiff/grad.hpp"
#include "gatherfuse/ops/eager.hpp"
#include "gatherfuse/ops/elementwise.hpp"
#include "gatherfuse/ops/evaluation.hpp"
#include "gatherfuse/ops/gather.hpp"
#include "gatherfuse/ops/index_plan.hpp"
#include "gatherfuse/ops/nd.hpp"
#include "gatherfuse/ops/operators.hpp"
#include "gatherfuse/ops/reduce.hpp"
#include "gatherfuse/ops/scatter.hpp"
#include "gatherfuse/ops/segment.hpp"
#include "gatherfuse/ops/shape.hpp"
#include "gatherfuse/version.hpp"

#undef GATHERFUSE_INLINE
#undef GATHERFUSE_INLINE_LAMBDA
