#pragma once

#include <cstdint>
#include <optional>

#include "onnx/item.h"

namespace roost::onnx {

/// How the scales and zero points of a tensor are laid out.
struct Granularity {
  std::int64_t axis = 1;
  /// With 0 there is one of each for the tensor, or for each position along the axis.
  std::int64_t block_size = 0;
};

/// (x - zero_point) * scale, in float32.
Value dequantize(Value x, Value scale, std::optional<Value> zero_point, Granularity granularity);
/// Rounds values that are in units of the scale, adds the zero point and saturates. Only small
/// floats may be told not to.
Item to_codes(Value steps, std::optional<Value> zero_point, const ElementType& type,
              bool saturate = true);
/// DynamicQuantizeLinear: the uint8 codes, their scale and their zero point.
Values quantize_dynamically(Value x);
/// MatMulInteger. A zero point is one number, or one for each row of `a` or column of `b`.
Value integer_matmul(Value a, std::optional<Value> a_zero, Value b, std::optional<Value> b_zero);

}  // namespace roost::onnx
