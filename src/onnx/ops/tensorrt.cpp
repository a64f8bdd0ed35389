#include "onnx/ops/tensorrt.h"

#include "onnx/ops/quantization.h"

namespace roost::onnx {
namespace {

Item quantize_to_float8(OpContext& op) {
  return quantize_to(op, element_type(DType::float8_e4m3fn));
}

// Exporters that have no float8 type store its codes as bytes.
Item dequantize_float8(OpContext& op) {
  if (op.input_type(0).bits != 8 ||
      (op.input_type(0).small_float && op.input(0).dtype() != DType::float8_e4m3fn)) {
    fail("x must be float8_e4m3fn or its bytes, not {}", op.input_type(0).name);
  }
  op.replace_input(0, bitcast(op.input(0), DType::float8_e4m3fn));
  return dequantize_linear(op);
}

// Model Optimizer puts this node on weights that a later step of its export has yet to quantize.
Item dequantize_codes(OpContext& op) {
  if (is_float(op.input(0).dtype()) && !op.input_type(0).small_float) {
    fail("x must be quantized, but is {}", op.input_type(0).name);
  }
  return dequantize_linear(op);
}

}  // namespace

OpFamily tensorrt_ops() {
  return {
      "TensorRT's quantization",
      {
          {"DequantizeLinear", 1, dequantize_codes, "Not of floats that are yet to be quantized."},
          {"QuantizeLinear", 1, quantize_linear},
          {"TRT_FP8DequantizeLinear", 1, dequantize_float8},
          {"TRT_FP8QuantizeLinear", 1, quantize_to_float8, "It gives float8_e4m3fn."},
      },
      kTensorRtDomain};
}

}  // namespace roost::onnx
