#pragma once

#include "graph/graph.h"

namespace roost::onnx {

/// numpy's take_along_axis. On the other axes, `indices` may be shorter than `data`.
Value take_along_axis(Value data, int axis, Value indices, Gather options = {});

}  // namespace roost::onnx
