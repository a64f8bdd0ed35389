#pragma once

#include "graph/graph.h"

namespace roost {

/// Restates loops so that each can move addresses and copy nothing, as a StepLoop does:
/// - what a loop op reads is a whole tensor that is not a constant, and steps keep its alignment;
/// - each source of a Loop is computed in that loop, and has at most one result.
Values lay_out_loops(const Values& outputs);

}  // namespace roost
