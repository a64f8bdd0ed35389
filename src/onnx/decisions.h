#pragma once

#include "onnx/op_context.h"

namespace roost::onnx {

/// Answers a lowering that needs the elements of `needed`, which follow from an input of its node.
/// If that input is a parameter, its integers become derived symbols, and anything else a constant
/// under guards. If it is data, this raises a Cut, because the device must compute it first.
void decide(OpContext& op, Value needed);

/// An input from which the lowering is going to derive dims. Raises a Cut if it is data.
Value parameter(const OpContext& op, int index);

/// Whether every element is true, for a lowering that has a slower way if not. It is false, with
/// nothing assumed, unless the host can tell from the model's own integer inputs.
bool surely_holds(const OpContext& op, Value condition);

}  // namespace roost::onnx
