#pragma once

#include "onnx/op_context.h"

namespace roost::onnx {

/// Gemm, from the node's first three inputs and its attributes.
Value gemm(OpContext& op);

}  // namespace roost::onnx
