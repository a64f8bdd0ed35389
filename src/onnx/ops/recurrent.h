#pragma once

#include "onnx/op_context.h"

namespace roost::onnx {

/// An LSTM whose weights are codes, and which quantizes the input, and the state at each step.
Values dynamic_quantize_lstm(OpContext& op);

}  // namespace roost::onnx
