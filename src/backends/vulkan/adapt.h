#pragma once

#include "backends/vulkan/device/target.h"
#include "graph/graph.h"

namespace roost::vulkan {

/// Backend::adapt: reshapes a node's work so that the fast shaders can take it.
std::optional<Value> adapt_for(const Target& target, Value node);

/// Whether this is a product of few rows by constants, which the matrix-vector shader takes.
bool runs_as_matvec(Value node);

}  // namespace roost::vulkan
