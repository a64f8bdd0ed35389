// Layers that carry a state of fixed size from one chunk of tokens to the next.
#include "onnx/ops/state_space.h"

#include "graph/loops.h"
#include "onnx/ops/activations.h"
#include "onnx/ops/attention_parts.h"
#include "onnx/ops/common.h"
#include "onnx/ops/families.h"
#include "onnx/ops/windows.h"

namespace roost::onnx {
namespace {

Values causal_conv_with_state(OpContext& op) {
  const Value x = op.input(0, 3);
  const Value weight = op.input(1, 3);
  const std::int64_t dilation = op.attribute("dilation", 1);
  if (dilation < 1 || weight.dim(2) == 0) fail("the kernel's size and dilation must be positive");
  const Dims state_shape = {x.dim(0), x.dim(1), (weight.dim(2) - 1) * dilation};
  const Value past = op.has_input(3) ? op.input(3) : filled(op.graph(), state_shape, x.dtype(), 0);
  require_shape(past, state_shape, "past_state");
  if (x.dim(2) == 0) return {x, past};
  const Value samples = concat({past, x}, 2);
  const Value y = plus_channel_bias(
      conv(samples, weight, {.dilations = {dilation}}, op.guards().fix(x.dim(1))), op, 2);
  const bool gated =
      op.choice<bool>("activation", {{"none", false}, {"silu", true}, {"swish", true}});
  return {gated ? swish(y, 1) : y, slice(samples, 2, x.dim(2), state_shape[2])};
}

Values linear_attention_op(OpContext& op) {
  check_update_rule(op);
  const std::int64_t value_heads = op.attribute("v_num_heads", 0);
  const Dim heads = value_heads > 0 ? value_heads : op.count("kv_num_heads");
  const auto heads_of = [&](int index, const Dim& count) {
    const Value x = op.input(index, 3);
    if (!op.guards().equal(x.dim(1), op.input(0, 3).dim(1))) {
      fail("{} does not have the tokens of the query, {}", shape_text(x), shape_text(op.input(0)));
    }
    return split_heads(widen(x), count);
  };
  const Value q = heads_of(0, op.count("q_num_heads"));
  // In com.microsoft, kv_num_heads counts only the values' heads.
  const Value k = heads_of(1, divide_evenly(op.guards(), op.input(1, 3).dim(2), q.dim(3)));
  const Value v = heads_of(2, heads);
  const Dims state_shape = {v.dim(0), heads, k.dim(3), v.dim(3)};
  LinearOperands in = {
      q, k, v,
      op.has_input(3) ? widen(op.input(3)) : filled(op.graph(), state_shape, v.dtype(), 0)};
  require_shape(in.past, state_shape, "past_state");
  if (op.has_input(4)) in.decay = heads_of(4, heads);
  if (op.has_input(5)) in.beta = heads_of(5, op.input(5, 3).dim(2));
  const Values results = linear_attention(in);
  const DType state_dtype = op.input(op.has_input(3) ? 3 : 0).dtype();
  return {cast(merge_heads(results[0] * attention_scale(op, q)), op.input(0).dtype()),
          cast(results[1], state_dtype), cast(results[2], state_dtype)};
}

}  // namespace

void check_update_rule(const OpContext& op) {
  const auto used = op.choice<std::pair<bool, bool>>("update_rule", {{"gated_delta", {true, true}},
                                                                     {"gated", {true, false}},
                                                                     {"delta", {false, true}},
                                                                     {"linear", {false, false}}});
  if (used != std::pair(op.has_input(4), op.has_input(5))) {
    fail("decay and beta must be given exactly where the update rule uses them");
  }
}

Values linear_attention(const LinearOperands& in) {
  const Dim& heads = in.v.dim(1);
  const Value q = repeat_heads(in.q, in.q.guards().max(in.q.dim(1), heads));
  LoopValues inputs{{in.past}, {q, repeat_heads(in.k, heads), in.v}};
  if (in.decay) inputs.scanned.push_back(exp(*in.decay));
  if (in.beta) inputs.scanned.push_back(*in.beta);
  for (Value& x : inputs.scanned) x = move_axis(x, 2, 0);
  const LoopValues given = loop(q.dim(2), inputs, [&](const LoopValues& trip) {
    const auto row = [&](std::size_t index) { return unsqueeze(trip.scanned[index], 2); };
    const auto column = [&](std::size_t index) { return unsqueeze(trip.scanned[index], 3); };
    Value state = in.decay ? trip.carried[0] * column(3) : trip.carried[0];
    Value update = row(2);
    if (in.beta) update = (update - matmul(row(1), state)) * row(trip.scanned.size() - 1);
    state = state + column(1) * update;
    return LoopValues{{state}, {squeeze(matmul(row(0), repeat_heads(state, q.dim(1))), 2), state}};
  });
  return {move_axis(given.scanned[0], 0, 2), given.carried[0], move_axis(given.scanned[1], 0, 1)};
}

OpFamily state_space_ops() {
  return {"Layers with a state",
          {
              {"CausalConvWithState", 27, causal_conv_with_state},
              {"LinearAttention", 27, linear_attention_op},
          }};
}

}  // namespace roost::onnx
