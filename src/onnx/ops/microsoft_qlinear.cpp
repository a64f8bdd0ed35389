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
  const auto number = [&](int index) { return reshape(op.input(index), {}); };
  return dequantize(op.input(first), number(first + 1),
                    op.has_input(first + 2) ? std::optional(number(first + 2)) : std::nullopt, {});
}

// The zero point follows the scale. The result has the type of the input `like`.
Item result(const OpContext& op, Value y, int scale, int like = 0) {
  std::optional<Value> zero_point;
  if (op.has_input(scale + 1)) zero_point = reshape(op.input(scale + 1), {});
  return to_codes(y / reshape(op.input(scale), {}), zero_point, op.input_type(like));
}

auto binary(Function function) {
  return [function](OpContext& op) {
    return result(op, map(function, operand(op, 0), operand(op, 3)), 6);
  };
}

auto unary(Value (*formula)(Value x, const OpContext& op)) {
  return [formula](OpContext& op) {
    if (!op.flag("channels_last")) return result(op, formula(operand(op, 0), op), 3);
    return result(op, move_axis(formula(move_axis(operand(op, 0), -1, 1), op), 1, -1), 3);
  };
}

Value average_pool_op(Value x, const OpContext& op) {
  return average_pool(x, window_over(op, x, op.attribute<Ints>("kernel_shape")),
                      op.flag("count_include_pad"));
}

Value global_average_pool(Value x, const OpContext& /*op*/) {
  if (x.rank() < 3) fail("input {} has no spatial axis", shape_text(x));
  return mean(x, axis_range(2, x.rank()), true);
}

Value leaky_relu_op(Value x, const OpContext& op) {
  return leaky_relu(x, op.attribute("alpha", 0.01F));
}

Value sigmoid_op(Value x, const OpContext& /*op*/) { return sigmoid(x); }

Value softmax_op(Value x, const OpContext& op) {
  const int axis = op.axis(-1, x.rank());
  if (op.count("opset") >= 13) return softmax(x, axis);
  return reshape(softmax(merge_axes(x, axis, x.rank()), -1), x.shape());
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
              {"QGemm", 1, gemm_op},
              {"QLinearAdd", 1, binary(Function::add)},
              {"QLinearAveragePool", 1, unary(average_pool_op)},
              {"QLinearConcat", 1, concat_op},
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
