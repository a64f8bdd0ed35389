#pragma once

#include "graph/graph.h"

namespace roost {

/// Sums for each line and channel, which all cores share in, and then for each group: first of the
/// values, and then of their squared deviations.
Value decompose_group_norm(Value node);

}  // namespace roost
