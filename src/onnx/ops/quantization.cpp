#include "onnx/ops/quantization.h"

#include <algorithm>

#include "onnx/ops/casts.h"
#include "onnx/ops/common.h"
#include "onnx/ops/families.h"
#include "onnx/ops/windows.h"
#include "onnx/scope.h"

namespace roost::onnx {
namespace {

Value as_float(Value x) { return cast(x, DType::float32); }

// A scale or a zero point, shaped to broadcast to `x`.
Value spread_over(Value x, Value parameter, Granularity granularity) {
  if (holds_one_number(parameter)) return reshape(parameter, {});
  const int axis = checked_axis(granularity.axis, x.rank());
  if (granularity.block_size <= 0) return along_axis_of(parameter, axis, x);
  Dims blocks = x.shape();
  blocks[axis] = ceil_div(x.dim(axis), granularity.block_size);
  require_shape(parameter, blocks, "a blocked scale or zero point");
  return slice(repeat_each(parameter, axis, granularity.block_size), axis, 0, x.dim(axis));
}

// A list with a number for each row of a matrix becomes a column.
Value per_row(Value parameter) {
  if (holds_one_number(parameter)) return reshape(parameter, {});
  return parameter.rank() == 1 ? unsqueeze(parameter, 1) : parameter;
}

Granularity granularity_of(const OpContext& op) {
  const std::int64_t block_size = op.attribute("block_size", 0);
  if (block_size < 0) fail("block_size cannot be {}", block_size);
  return {op.attribute("axis", 1), block_size};
}

const ElementType& type_attribute(const OpContext& op, std::string_view name,
                                  const ElementType& fallback) {
  const std::int64_t code = op.attribute(name, 0);
  return element_type(code == 0 ? fallback.code : code);
}

// Streams that share a step must not share a range. A GEMM takes one for each row of its left
// operand, and for each matrix of its right one. Any other reader needs the single one.
int first_axis_of_range(const OpContext& op) {
  const int rank = op.input(0).rank();
  const Names& results = op.node().outputs;
  if (!op.scope().trace().pads_on_left || rank < 2) return 0;
  int first = rank - 1;
  for (const NodeDef& reader : op.scope().definition().nodes) {
    const bool is_gemm = reader.op_type.starts_with("MatMulInteger");
    for (std::size_t i = 0; i < reader.inputs.size(); ++i) {
      const auto result = std::ranges::find(results, reader.inputs[i]);
      if (result == results.end() || result->empty()) continue;
      const bool is_scale = result - results.begin() == 1;
      if (!is_gemm && !(is_scale && reader.op_type == "Mul")) return 0;
      if (is_gemm && i == 1) first = rank - 2;
    }
  }
  return first;
}

Values dynamic_quantize_linear(OpContext& op) {
  return quantize_dynamically(op.input(0), first_axis_of_range(op));
}

Value matmul_integer(OpContext& op) {
  return integer_matmul(op.input(0), op.optional_input(2), op.input(1), op.optional_input(3));
}

Item qlinear_matmul(OpContext& op) {
  const Value sums = integer_matmul(op.input(0), op.input(2), op.input(3), op.input(5));
  const Value scale =
      per_row(as_float(op.input(1))) * as_float(op.input(4)) / as_float(op.input(6));
  return to_codes(as_float(sums) * scale, op.input(7), op.input_type(7));
}

Value integer_conv(const OpContext& op, Value x, std::optional<Value> x_zero, Value weight,
                   std::optional<Value> weight_zero) {
  if (weight_zero) weight_zero = along_axis_of(*weight_zero, 0, weight);
  return convolve(op, quantized(x, x_zero), quantized(weight, weight_zero));
}

Value conv_integer(OpContext& op) {
  return integer_conv(op, op.input(0), optional_scalar(op, 2), op.input(1), op.optional_input(3));
}

Item qlinear_conv_op(OpContext& op) { return qlinear_conv(op, op.input(0)); }

}  // namespace

std::optional<Value> optional_scalar(const OpContext& op, int index) {
  return op.has_input(index) ? std::optional(reshape(op.input(index), {})) : std::nullopt;
}

Item qlinear_conv(const OpContext& op, Value x) {
  const Value sums = plus_channel_bias(
      integer_conv(op, x, optional_scalar(op, 2), op.input(3), op.input(5)), op, 8);
  const Value scale = along_axis_of(op.input(1) * op.input(4) / op.input(6), 1, sums);
  return to_codes(as_float(sums) * scale, reshape(op.input(7), {}), op.input_type(7));
}

Value dequantize(Value x, Value scale, std::optional<Value> zero_point, Granularity granularity) {
  Value steps = as_float(x);
  if (zero_point) steps = steps - spread_over(x, as_float(*zero_point), granularity);
  return steps * spread_over(x, as_float(scale), granularity);
}

Item to_codes(Value steps, std::optional<Value> zero_point, const ElementType& type,
              bool saturate) {
  if (type.small_float) {
    return {to_small_float(zero_point ? steps + as_float(*zero_point) : steps, type, saturate),
            type};
  }
  if (!is_integer(type.dtype) || type.bits > 16) fail("cannot quantize to {}", type.name);
  const Value codes = zero_point ? round(steps) + as_float(*zero_point) : round(steps);
  const Value saturated =
      clamp(codes, static_cast<double>(type.lowest()), static_cast<double>(type.highest()));
  return {cast(saturated, type.dtype), type};
}

Item quantize_to(const OpContext& op, const ElementType& type) {
  const Value x = op.input(0);
  const Granularity granularity = granularity_of(op);
  const DType natural = is_float(op.input(1).dtype()) ? op.input(1).dtype() : DType::float32;
  const DType precision = type_attribute(op, "precision", element_type(natural)).dtype;
  const Value steps =
      as_float(cast(x, precision) / spread_over(x, cast(op.input(1), precision), granularity));
  std::optional<Value> zero_point = op.optional_input(2);
  if (zero_point) zero_point = spread_over(x, *zero_point, granularity);
  return to_codes(steps, zero_point, type, op.flag("saturate", true));
}

Item quantize_linear(OpContext& op) {
  return quantize_to(op, op.has_input(2)
                             ? op.input_type(2)
                             : type_attribute(op, "output_dtype", element_type(DType::uint8)));
}

Item dequantize_linear(OpContext& op) {
  const ElementType& type = type_attribute(op, "output_dtype", element_type(op.input(1).dtype()));
  return {cast(dequantize(op.input(0), op.input(1), op.optional_input(2), granularity_of(op)),
               type.dtype),
          type};
}

Values quantize_dynamically(Value x, int first_axis) {
  const ElementType& type = element_type(DType::uint8);
  const Axes axes = axis_range(first_axis, x.rank());
  const Value low = minimum(reduce(x, Reduction::min, axes, first_axis > 0), 0);
  const Value high = maximum(reduce(x, Reduction::max, axes, first_axis > 0), 0);
  const Value scale = select(equal(high, low), 1, (high - low) / 255);
  const Value zero_point = to_codes(-low / scale, std::nullopt, type).tensor.value();
  return {to_codes(x / scale, zero_point, type).tensor.value(), scale, zero_point};
}

Value dynamic_matmul(Value a, Value b, Value b_scale, std::optional<Value> b_zero, int first_axis) {
  const Values codes = quantize_dynamically(a, first_axis);
  return as_float(integer_matmul(codes[0], codes[2], b, b_zero)) * (codes[1] * b_scale);
}

Value integer_matmul(Value a, std::optional<Value> a_zero, Value b, std::optional<Value> b_zero) {
  return matmul(quantized(a, a_zero ? std::optional(per_row(*a_zero)) : a_zero),
                quantized(b, b_zero));
}

OpFamily quantization_ops() {
  return {"Quantization",
          {
              {"ConvInteger", 10, conv_integer},
              {"DequantizeLinear", 10, dequantize_linear},
              {"DynamicQuantizeLinear", 11, dynamic_quantize_linear},
              {"MatMulInteger", 10, matmul_integer},
              {"QLinearConv", 10, qlinear_conv_op},
              {"QLinearMatMul", 10, qlinear_matmul},
              {"QuantizeLinear", 10, quantize_linear},
          }};
}

}  // namespace roost::onnx
