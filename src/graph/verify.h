#pragma once

#include "graph/graph.h"

namespace roost {

/// Raises an Error if a node breaks its op's contract, which would be a fault in Roost: the
/// builders have already told the user about a fault in the model.
void verify(const Node& node);

}  // namespace roost
