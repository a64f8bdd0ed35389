#pragma once

#include "graph/graph.h"
#include "onnx/registry.h"

namespace roost::onnx {

struct Selection {
  /// An int64 scalar.
  Value count;
  /// The first `count` are the positions of the true elements, in order. The next one is the
  /// number of all elements.
  Value positions;
};

/// Of the row-major elements of a bool tensor.
Selection true_positions(Value mask);
/// The coordinates, one value for each axis, of row-major positions in a tensor of this shape.
Values unravel(Value positions, const Dims& shape);

OpSchema microsoft_unique_op();

}  // namespace roost::onnx
