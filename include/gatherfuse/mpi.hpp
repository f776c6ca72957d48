#pragma once

// Gather and scatter over tensors that are split between MPI ranks.

#include "gatherfuse/gatherfuse.hpp"
#include "gatherfuse/mpi/exchange_plan.hpp"
#include "gatherfuse/mpi/indexing.hpp"
#include "gatherfuse/mpi/sharded.hpp"
