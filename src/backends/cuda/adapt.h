#pragma once

#include "backends/cuda/device/gpu.h"
#include "graph/graph.h"

namespace roost::cuda {

/// Backend::adapt: reshapes a node's work so that the fast kernels can take it.
std::optional<Value> adapt_for(const Target& target, bool tf32, Value node);

/// Whether this is a product of few rows by constants, which the matrix-vector kernel takes.
bool runs_as_matvec(const Target& target, Value node);

}  // namespace roost::cuda
