#pragma once

#include "graph/graph.h"
#include "onnx/element_type.h"

namespace roost::onnx {

/// Rounds to the nearest value of a float type of at most eight bits, ties to even. Saturating
/// turns what is too large, infinity included, into the largest value.
Value to_small_float(Value x, const ElementType& type, bool saturate);

}  // namespace roost::onnx
