#pragma once

#include "onnx/registry.h"

namespace roost::onnx {

OpSchema dequantize_packed_op();
OpSchema gather_packed_op();

}  // namespace roost::onnx
