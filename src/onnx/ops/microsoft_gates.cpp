// The gates, norms and stream mixers that onnxruntime fuses for recent language models.
#include "onnx/ops/activations.h"
#include "onnx/ops/common.h"
#include "onnx/ops/families.h"

namespace roost::onnx {
namespace {

Value rms_norm(const OpContext& op, Value x) {
  return norm(widened(x), -1, {op.attribute("epsilon", 1e-5F), false});
}

Value split_last_axis(Value x, const Dim& parts) {
  if (x.rank() == 0) fail("a scalar has no axis to split");
  const Dims sizes = {parts, divide_evenly(x.guards(), x.dim(-1), parts)};
  return reshape_axes(x, x.rank() - 1, x.rank(), sizes);
}

/// The first input as [..., branches, features], in the float type to compute in.
Value streams_of(const OpContext& op) {
  const Value x = widened(op.input(0));
  if (op.attribute("num_branches", 0) != 0) return split_last_axis(x, op.count("num_branches"));
  if (x.rank() < 2) fail("input {} is not [..., branches, features]", shape_text(x));
  return x;
}

/// A number for each branch, or for each of its features, shaped to broadcast to the streams.
Value gates_for(Value streams, Value given) {
  Value gates = cast(given, streams.dtype());
  if (gates.rank() + 1 == streams.rank()) gates = split_last_axis(gates, streams.dim(-2));
  return broadcast_to(gates, streams.shape());
}

Value like_input(const OpContext& op, Value y) {
  return cast(reshape(y, op.input(0).shape()), op.input(0).dtype());
}

Value branchwise_rms_norm(OpContext& op) {
  const Value y = rms_norm(op, streams_of(op));
  if (!op.has_input(1)) return like_input(op, y);
  const Value scale = cast(op.input(1), y.dtype());
  const Dim rows = divide_evenly(op.guards(), element_count(scale.shape()), y.dim(-1));
  return like_input(op, y * reshape(scale, {rows, y.dim(-1)}));
}

Values engram_gate(OpContext& op) {
  const auto normed = [&](Value x, int scale) {
    return rms_norm(op, x) * widened(op.input(scale, 2));
  };
  const Value key = op.input(0, 4);
  const Value products = sum(normed(key, 3) * normed(op.input(1, 4), 4), {3}, true);
  const Value dot = products / sqrt(dim_like(products, key.dim(3)));
  const Value root = sqrt(maximum(abs(dot), 1e-6));
  const Value gate = sigmoid(select(less(dot, 0), -root, select(equal(dot, 0), 0, root)));
  const Value y = gate * unsqueeze(widened(op.input(2, 3)), 2);
  Values results = {like_input(op, y)};
  if (op.has_output(1)) results.push_back(like_input(op, normed(y, 5)));
  return results;
}

Value gated_add(OpContext& op) { return like_input(op, op.input(0) + op.input(1) * op.input(2)); }

Value gated_rms_norm(OpContext& op) {
  const Value x = op.input(0);
  const Value scale = widened(op.input(1, 1));
  const Value gate = widened(op.input(2));
  require_shape(gate, x.shape(), "gate");
  if (x.rank() == 0) fail("X cannot be a scalar");
  const Value heads = split_last_axis(x, divide_evenly(op.guards(), x.dim(-1), scale.dim(0)));
  const bool is_swish =
      op.choice<bool>("activation", {{"silu", true}, {"swish", true}, {"sigmoid", false}});
  return like_input(op, reshape(rms_norm(op, heads) * scale, x.shape()) *
                            (is_swish ? swish(gate, 1) : sigmoid(gate)));
}

Value post_mix(OpContext& op) {
  Value streams = streams_of(op);
  if (op.has_input(3)) {
    streams = matmul(move_axis(cast(op.input(3), streams.dtype()), -1, -2), streams);
  }
  const Value added = gates_for(streams, op.input(2)) * unsqueeze(widened(op.input(1)), -2);
  return like_input(op, streams + added);
}

Value pre_mix(OpContext& op) {
  const Value streams = streams_of(op);
  const Value y = sum(streams * gates_for(streams, op.input(1)), {-2});
  return cast(scaled(y, op.attribute("reduction_scale", 1.0F)), op.input(0).dtype());
}

Values linear_attention_gate(OpContext& op) {
  const Value decay = softplus(widened(op.input(0, 3)) + op.input(1, 1)) * op.input(2, 1);
  Values results = {like_input(op, decay)};
  if (op.has_output(1)) results.push_back(sigmoid(op.input(3, 3)));
  return results;
}

Value scaled_silu(OpContext& op) {
  const Value x = widened(op.input(0));
  const Value scale = op.has_input(1) ? cast(reshape(op.input(1), {}), x.dtype())
                                      : scalar_like(x, op.attribute("alpha", 1.0F));
  return swish(like_input(op, x * scale), 1);
}

}  // namespace

OpFamily microsoft_gate_ops() {
  return {"Gates and stream mixers",
          {
              {"BranchwiseRMSNorm", 1, branchwise_rms_norm},
              {"EngramGate", 1, engram_gate},
              {"GatedAdd", 1, gated_add, "No gate_weight."},
              {"GatedRMSNorm", 1, gated_rms_norm},
              {"HyperConnectionPostMix", 1, post_mix},
              {"HyperConnectionPreMix", 1, pre_mix},
              {"LinearAttentionGate", 1, linear_attention_gate},
              {"ScaledSiLU", 1, scaled_silu},
          },
          kMicrosoftDomain};
}

}  // namespace roost::onnx
