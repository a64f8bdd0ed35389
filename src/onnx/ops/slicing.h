#pragma once

#include "graph/graph.h"

namespace roost::onnx {

/// Slice. Without axes it takes the first ones, and without steps, steps of 1.
Value slice_axes(Value x, const Dims& starts, const Dims& ends, const Dims& listed_axes,
                 Dims steps);

/// Consecutive parts of these sizes, which must cover the axis.
Values split(Value x, int axis, const Dims& sizes);

}  // namespace roost::onnx
