// The ops of onnxruntime's QOperator format. Each dequantizes, computes and quantizes again, and
// each tensor is three inputs: its codes, its scale and its zero point.
#include "onnx/ops/activations.h"
#include "onnx/ops/common.h"
#include "onnx/ops/families.h"
#include "onnx/ops/quantization.h"
#include "onnx/ops/windows.h"

namespace roost::onnx {
namespace {

Value operand(const OpContext& op, int first) {
  return dequantize(op.input(first), reshape(op.input(first + 1), {}),
                    optional_scalar(op, first + 2), {});
}

// The zero point follows the scale. The result has the type of the input `like`.
Item result(const OpContext& op, Value y, int scale, int like = 0) {
  return to_codes(y / reshape(op.input(scale), {}), optional_scalar(op, scale + 1),
                  op.input_type(like));
}

auto binary(Function function) {
  return [function](OpContext& op) {
    return result(op, map(function, operand(op, 0), operand(op, 3)), 6);
  };
}

auto unary(Value (*formula)(Value x, const OpContext& op)) {
  return [formula](OpContext& op) {
    if (!op.flag("channels_last")) return result(op, formula(operand(op, 0), op), 3);
    return result(op, channels_last(formula(channels_first(operand(op, 0)), op)), 3);
  };
}

Value average_pool_op(Value x, const OpContext& op) {
  return average_pool(x, pool_window(op, x), op.flag("count_include_pad"));
}

Value global_average_pool(Value x, const OpContext& /*op*/) {
  if (x.rank() < 3) fail("input {} has no spatial axis", shape_text(x));
  return mean(x, spatial_axes(x), true);
}

Value leaky_relu_op(Value x, const OpContext& op) {
  return leaky_relu(x, op.attribute("alpha", 0.01F));
}

Value sigmoid_op(Value x, const OpContext& /*op*/) { return sigmoid(x); }

Value softmax_op(Value x, const OpContext& op) {
  return over_rows(softmax, x, op.attribute("axis", -1), op.count("opset"));
}

Item conv_op(OpContext& op) {
  if (!op.flag("channels_last")) return qlinear_conv(op, op.input(0));
  return {channels_last(qlinear_conv(op, channels_first(op.input(0))).tensor.value()),
          op.input_type(7)};
}

Value nhwc_max_pool(OpContext& op) {
  const Value x = channels_first(op.input(0));
  return channels_last(pool(x, Reduction::max, pool_window(op, x)));
}

Item concat_op(OpContext& op) {
  if (op.input_count() % 3 != 2) fail("each part needs its codes, a scale and a zero point");
  Values parts;
  for (int first = 2; first < op.input_count(); first += 3) parts.push_back(operand(op, first));
  const int axis = checked_axis(op.attribute<std::int64_t>("axis"), op.input(2).rank());
  return result(op, concat(std::move(parts), axis), 0, 1);
}

Item where_op(OpContext& op) {
  return result(op, select(op.input(0), operand(op, 1), operand(op, 4)), 7, 1);
}

// The bias is in the units of the integer sums. Without a scale for it, the result is float32.
Item gemm_op(OpContext& op) {
  const auto matrix = [&](int index, std::string_view flag) {
    return op.flag(flag) ? move_axis(op.input(index, 2), 0, 1) : op.input(index, 2);
  };
  const Value sums = plus_input(integer_matmul(matrix(0, "transA"), reshape(op.input(2), {}),
                                               matrix(3, "transB"), op.optional_input(5)),
                                op, 6);
  Value scale = scaled(reshape(op.input(1), {}), op.attribute("alpha", 1.0F)) *
                along_axis_of(op.input(4), 1, sums);
  if (!op.has_input(7)) return cast(sums, DType::float32) * scale;
  scale = scale / reshape(op.input(7), {});
  return to_codes(cast(sums, DType::float32) * scale, reshape(op.input(8), {}), op.input_type(8));
}

}  // namespace

OpFamily microsoft_qlinear_ops() {
  return {"The QOperator format",
          {
              {"NhwcMaxPool", 1, nhwc_max_pool},
              {"QGemm", 1, gemm_op},
              {"QLinearAdd", 1, binary(Function::add)},
              {"QLinearAveragePool", 1, unary(average_pool_op)},
              {"QLinearConcat", 1, concat_op},
              {"QLinearConv", 1, conv_op},
              {"QLinearGlobalAveragePool", 1, unary(global_average_pool)},
              {"QLinearLeakyRelu", 1, unary(leaky_relu_op)},
              {"QLinearMul", 1, binary(Function::mul)},
              {"QLinearSigmoid", 1, unary(sigmoid_op)},
              {"QLinearSoftmax", 1, unary(softmax_op)},
              {"QLinearWhere", 1, where_op},
          },
          kMicrosoftDomain};
}

}  // namespace roost::onnx
