#pragma once

#include "onnx/op_context.h"

namespace roost::onnx {

/// Answers a lowering that needs the elements of `needed`, which follow from an input of its node.
/// If that input is a parameter, it becomes a constant under guards. If it is data, this raises
/// a Cut, because a plan for each of its values would never be used twice.
void decide(OpContext& op, Value needed);

/// Whether every element is true, for a lowering that has a slower way if not. It is false, with
/// nothing assumed, unless the host can tell from the model's own integer inputs.
bool surely_holds(const OpContext& op, Value condition);

}  // namespace roost::onnx
