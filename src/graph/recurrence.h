// Recurrent layers as loops.
#pragma once

#include <functional>

#include "graph/graph.h"

namespace roost {

/// One direction of a layer. There may be no steps.
struct RecurrentPass {
  /// [steps, batch, ...].
  Value inputs;
  /// Each is [batch, hidden]. The first is what the layer gives.
  Values states;
  /// [steps, batch]. Where it is false, a step keeps the states and gives zeros.
  Value live;
  bool backward = false;
  std::function<Values(Value input, const Values& states)> step;
};

/// What every step gives, [steps, batch, hidden], and then the last states.
Values run_pass(const RecurrentPass& pass);

Value decompose_recurrence(Value node);

}  // namespace roost
