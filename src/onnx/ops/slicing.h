#pragma once

#include "graph/graph.h"

namespace roost::onnx {

/// Consecutive parts of these sizes, which must cover the axis.
Values split(Value x, int axis, const Dims& sizes);

}  // namespace roost::onnx
