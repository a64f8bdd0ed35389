#pragma once

#include "onnx/op_context.h"

namespace roost::onnx {

/// Gemm, from the node's first three inputs and its attributes.
Value gemm(OpContext& op);

/// [M, N]: from each row of a [M, K] to each row of b [N, K].
Value squared_distances(Value a, Value b);

}  // namespace roost::onnx
