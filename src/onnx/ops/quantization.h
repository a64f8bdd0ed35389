#pragma once

#include <cstdint>
#include <optional>

#include "onnx/op_context.h"

namespace roost::onnx {

/// How the scales and zero points of a tensor are laid out.
struct Granularity {
  std::int64_t axis = 1;
  /// With 0 there is one of each for the tensor, or for each position along the axis.
  std::int64_t block_size = 0;
};

/// A scale or a zero point of a whole tensor, as a scalar. Nothing if the input is left out.
std::optional<Value> optional_scalar(const OpContext& op, int index);

/// (x - zero_point) * scale, in float32.
Value dequantize(Value x, Value scale, std::optional<Value> zero_point, Granularity granularity);
/// Rounds values that are in units of the scale, adds the zero point and saturates. Only small
/// floats may be told not to.
Item to_codes(Value steps, std::optional<Value> zero_point, const ElementType& type,
              bool saturate = true);
/// QuantizeLinear, to codes of that type.
Item quantize_to(const OpContext& op, const ElementType& type);
/// The ops themselves, which com.microsoft has too.
Item quantize_linear(OpContext& op);
Item dequantize_linear(OpContext& op);
/// QLinearConv, of an input that is channels-first.
Item qlinear_conv(const OpContext& op, Value x);
/// DynamicQuantizeLinear: the uint8 codes, their scale and their zero point. Each range covers
/// the axes from `first_axis` on.
Values quantize_dynamically(Value x, int first_axis = 0);
/// The float product of `a`, which is quantized first, and of codes with their scales.
Value dynamic_matmul(Value a, Value b, Value b_scale, std::optional<Value> b_zero,
                     int first_axis = 0);
/// MatMulInteger. A zero point is one number, or one for each row of `a` or column of `b`.
Value integer_matmul(Value a, std::optional<Value> a_zero, Value b, std::optional<Value> b_zero);

}  // namespace roost::onnx
