#include "onnx/ops/activations.h"

#include <cmath>
#include <numbers>

#include "onnx/ops/common.h"
#include "onnx/ops/families.h"

namespace roost::onnx {

Value affine(Value x, double alpha, double beta) {
  return cast(widened(x) * alpha + beta, x.dtype());
}

Value leaky_relu(Value x, double slope) { return select(less(x, 0), scaled(x, slope), x); }

Value thresholded_relu(Value x, double threshold) {
  return select(less(threshold, widened(x)), x, 0);
}

Value elu(Value x, double alpha) {
  return select(less(0, x), x, scaled(map(Function::expm1, x), alpha));
}

Value selu(Value x, double alpha, double gamma) { return elu(x, alpha) * gamma; }

Value scaled_tanh(Value x, double alpha, double beta) {
  return cast(tanh(widened(x) * beta) * alpha, x.dtype());
}

Value softplus(Value x) { return maximum(x, 0) + map(Function::log1p, exp(-abs(x))); }

Value parametric_softplus(Value x, double alpha, double beta) {
  return cast(softplus(widened(x) * beta) * alpha, x.dtype());
}

Value softsign(Value x) { return x / (abs(x) + 1); }

Value hard_sigmoid(Value x, double alpha, double beta) {
  return cast(clamp(widened(x) * alpha + beta, 0, 1), x.dtype());
}

Value hard_swish(Value x) { return x * hard_sigmoid(x, 1.0 / 6, 0.5); }

Value swish(Value x, double alpha) {
  if (alpha == 1) return x * sigmoid(x);
  return cast(widened(x) * sigmoid(widened(x) * alpha), x.dtype());
}

// (1 + tanh(u)) / 2 is sigmoid(2u), which keeps its digits far below zero.
Value fast_gelu(Value x) {
  const Value wide = widen(x);
  const double factor = 2 * std::sqrt(2 / std::numbers::pi);
  return cast(wide * sigmoid(wide * (wide * wide * (0.044715 * factor) + factor)), x.dtype());
}

// The largest term of the sum is 1. Leaving it to log1p keeps the digits of a near certainty.
Value log_softmax(Value x, int axis) {
  const Value shifted = widen(x) - reduce(widen(x), Reduction::max, {axis}, true);
  const Value largest = equal(shifted, 0);
  const Value ties = sum(cast(largest, shifted.dtype()), {axis}, true) - 1;
  const Value others = sum(select(largest, 0, exp(shifted)), {axis}, true);
  return cast(shifted - map(Function::log1p, others + ties), x.dtype());
}

namespace {

// For formulas whose intermediate values a half type would ruin.
auto in_full_precision(Value (*formula)(Value x, const OpContext& op)) {
  return [formula](OpContext& op) {
    return cast(formula(widen(op.input(0)), op), op.input(0).dtype());
  };
}

Value elu_op(Value x, const OpContext& op) { return elu(x, op.attribute("alpha", 1.0F)); }

Value celu(Value x, const OpContext& op) {
  const double alpha = op.attribute("alpha", 1.0F);
  return select(less(0, x), x, map(Function::expm1, x / alpha) * alpha);
}

Value selu_op(Value x, const OpContext& op) {
  return selu(x, op.attribute("alpha", 1.67326319F), op.attribute("gamma", 1.05070102F));
}

Value softplus_op(Value x, const OpContext& /*op*/) { return softplus(x); }

Value mish(Value x, const OpContext& /*op*/) { return x * tanh(softplus(x)); }

Value softsign_op(Value x, const OpContext& /*op*/) { return softsign(x); }

Value shrink(Value x, const OpContext& op) {
  const double bias = op.attribute("bias", 0.0F);
  const double limit = op.attribute("lambd", 0.5F);
  return select(less(x, -limit), x + bias, select(less(limit, x), x - bias, 0));
}

Value gelu(OpContext& op) {
  const bool approximate = op.choice<bool>("approximate", {{"none", false}, {"tanh", true}});
  return approximate ? fast_gelu(op.input(0)) : map(Function::gelu, op.input(0));
}

Value geglu(OpContext& op) { return gelu(op) * op.input(1); }

Value swish_op(OpContext& op) { return swish(op.input(0), op.attribute("alpha", 1.0F)); }

Value swiglu(OpContext& op) { return swish_op(op) * op.input(1); }

Value relu(OpContext& op) { return maximum(op.input(0), 0); }

Value leaky_relu_op(OpContext& op) { return leaky_relu(op.input(0), op.attribute("alpha", 0.01F)); }

Value prelu(OpContext& op) {
  const Value x = op.input(0);
  return select(less(x, 0), x * broadcast_to(op.input(1), x.shape()), x);
}

Value thresholded_relu_op(OpContext& op) {
  return thresholded_relu(op.input(0), op.attribute("alpha", 1.0F));
}

Value hard_sigmoid_op(OpContext& op) {
  return hard_sigmoid(op.input(0), op.attribute("alpha", 0.2F), op.attribute("beta", 0.5F));
}

Value hard_swish_op(Value x, const OpContext& /*op*/) { return hard_swish(x); }

Value hardmax(Value x, int axis) {
  if (x.guards().equal(x.dim(axis), 0)) return x;
  const Value largest = reduce(x, Reduction::argmax, {axis}, true);
  return cast(equal(coordinate(x.graph(), x.shape(), axis), largest), x.dtype());
}

auto rowwise(Value (*formula)(Value x, int axis)) {
  return [formula](OpContext& op) {
    return over_rows(formula, op.input(0), op.attribute("axis", op.opset() >= 13 ? -1 : 1),
                     op.opset());
  };
}

}  // namespace

// Before opset 13, a row is all the axes from `axis` to the last.
Value over_rows(Value (*formula)(Value x, int axis), Value x, std::int64_t axis,
                std::int64_t opset) {
  if (opset >= 13) return formula(x, checked_axis(axis, x.rank()));
  if (axis == x.rank()) return squeeze(formula(unsqueeze(x, -1), -1), -1);
  return reshape(formula(merge_axes(x, checked_axis(axis, x.rank()), x.rank()), -1), x.shape());
}

OpFamily activation_ops() {
  return {"Activations",
          {
              {"Celu", 12, in_full_precision(celu)},
              {"Elu", 1, in_full_precision(elu_op)},
              {"GeGLU", 29, geglu},
              {"Gelu", 20, gelu},
              {"HardSigmoid", 1, hard_sigmoid_op},
              {"HardSwish", 14, in_full_precision(hard_swish_op)},
              {"Hardmax", 1, rowwise(hardmax)},
              {"LeakyRelu", 1, leaky_relu_op},
              {"LogSoftmax", 1, rowwise(log_softmax)},
              {"Mish", 18, in_full_precision(mish)},
              {"PRelu", 7, prelu},
              {"Relu", 1, relu},
              {"Selu", 6, in_full_precision(selu_op)},
              {"Shrink", 9, in_full_precision(shrink)},
              {"Softmax", 1, rowwise(softmax)},
              {"Softplus", 1, in_full_precision(softplus_op)},
              {"Softsign", 1, in_full_precision(softsign_op)},
              {"SwiGLU", 28, swiglu},
              {"Swish", 24, swish_op},
              {"ThresholdedRelu", 1, thresholded_relu_op},
          }};
}

}  // namespace roost::onnx
