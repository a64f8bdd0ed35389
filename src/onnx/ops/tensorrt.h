// The quantizers that NVIDIA's Model Optimizer and Transformer Engine write for TensorRT.
#pragma once

#include "onnx/registry.h"

namespace roost::onnx {

constexpr std::string_view kTensorRtDomain = "trt";

OpFamily tensorrt_ops();

}  // namespace roost::onnx
