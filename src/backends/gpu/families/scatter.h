#pragma once

#include "graph/graph.h"

namespace roost::gpu {

/// An equal Scatter, whose result does not depend on the order in which its updates arrive.
Value scatter_in_fixed_order(Value node);

}  // namespace roost::gpu
