#pragma once

#include "graph/graph.h"
#include "roost/error.h"

namespace roost {

/// Lowering needs the elements of a value that depends on an input. Whoever knows what the inputs
/// are may fix them with Graph::fix, or have the value computed first, and then try again.
struct Undecided : Error {
  explicit Undecided(Value needed) : Error("a shape or a branch depends on data"), value(needed) {}

  Value value;
};

/// Graph::fix, for a value that follows from constants and shapes. Any other raises Undecided.
Tensor fixed_elements(Value x);

}  // namespace roost
