#include "onnx/ops/attention_parts.h"
#include "onnx/ops/common.h"
#include "onnx/ops/families.h"

namespace roost::onnx {
namespace {

Value heads_of(const OpContext& op, int index, std::string_view count_name) {
  return op.input(0).rank() == 4 ? op.input(index, 4)
                                 : split_heads(op.input(index), op.count(count_name));
}

// A mask that is shorter than the keys leaves the rest out, except that in opset 23 one of length
// 1 broadcasts.
Value mask_as_bias(const OpContext& op, Value k) {
  Value mask = op.input(3);
  if (mask.dtype() == DType::boolean) mask = select(mask, scalar_like(k, 0), -kInfinity);
  mask = cast(mask, k.dtype());
  if (mask.rank() == 0) mask = broadcast_to(mask, {k.dim(2)});
  if (!k.guards().less(mask.dim(-1), k.dim(2))) return mask;
  if (op.opset() == 23 && k.guards().equal(mask.dim(-1), 1)) return mask;
  return pad_axis(mask, -1, 0, k.dim(2) - mask.dim(-1), -kInfinity);
}

void apply_masks(const OpContext& op, AttentionBuilder& attention, Value q, Value k) {
  const Value key = attention.key_positions();
  Value first_query = dim_like(key, op.has_input(4) ? op.input(4, 4).dim(2) : 0);
  if (op.has_input(3)) attention.add_bias(mask_as_bias(op, k));
  if (op.has_input(6)) {
    if (op.has_input(4)) fail("nonpad_kv_seqlen cannot be combined with a past");
    first_query = op.input(6) - dim_like(key, q.dim(2));
    attention.restrict_to(less(key, along_axis_of(op.input(6), 0, q)), -kInfinity);
  }
  const Value query = attention.query_positions(first_query);
  const std::int64_t left = op.attribute("left_window_size", -1);
  const std::int64_t right = op.flag("is_causal") ? 0 : op.attribute("right_window_size", -1);
  if (left >= 0) attention.restrict_to(less_equal(query - key, dim_like(key, left)), -kInfinity);
  if (right >= 0) attention.restrict_to(less_equal(key - query, dim_like(key, right)), -kInfinity);
  if (op.has_input(3) || op.has_input(6) || left >= 0) attention.zero_masked_rows();
}

Value exposed_stage(const OpContext& op, const AttentionBuilder& attention) {
  switch (const std::int64_t mode = op.attribute("qk_matmul_output_mode", 0)) {
    case 0: return attention.raw_scores();
    case 1: return attention.capped_scores();
    case 2: return attention.biased_scores();
    case 3: return attention.probabilities();
    default: fail("qk_matmul_output_mode cannot be {}", mode);
  }
}

Values attention_op(OpContext& op) {
  if (op.has_input(4) != op.has_input(5)) fail("past_key and past_value must be given together");
  const Value q = heads_of(op, 0, "q_num_heads");
  const Value k = after_past(op, 4, heads_of(op, 1, "kv_num_heads"));
  const Value v = after_past(op, 5, heads_of(op, 2, "kv_num_heads"));
  const bool in_double = op.attribute("softmax_precision", 0) == element_type(DType::float64).code;
  const DType dtype = in_double ? DType::float64 : q.dtype();
  AttentionBuilder attention(cast(q, dtype), cast(k, dtype), cast(v, dtype), attention_scale(op, q),
                             op.attribute("softcap", 0.0F));
  apply_masks(op, attention, q, k);
  const Value y = cast(attention.result(), q.dtype());
  Values results = {op.input(0).rank() == 4 ? y : merge_heads(y), k, v};
  if (op.has_output(3)) results.push_back(cast(exposed_stage(op, attention), q.dtype()));
  return results;
}

Value rotary_embedding(OpContext& op) {
  const Value x = heads_of(op, 0, "num_heads");
  const std::int64_t stated = op.attribute("rotary_embedding_dim", 0);
  const Dim pairs = divide_evenly(op.guards(), stated == 0 ? x.dim(3) : stated, 2);
  const auto table = [&](int index) {
    const Value rows =
        op.has_input(3) ? take(op.input(index, 2), 0, op.input(3, 2)) : op.input(index, 3);
    require_shape(rows, {rows.dim(0), rows.dim(1), pairs}, "the rotary table of the tokens");
    return rows;
  };
  const Value y = rotate(x, table(1), table(2), op.flag("interleaved"));
  return op.input(0).rank() == 4 ? y : merge_heads(y);
}

Value flex_attention(OpContext& op) {
  const Value q = op.input(0, 4);
  const Value v = op.input(2, 4);
  const AttentionBuilder attention(q, op.input(1, 4), v, attention_scale(op, q));
  if (!op.has_attribute("score_mod") && !op.has_attribute("prob_mod")) return attention.result();
  const auto modified = [&](std::string_view name, Value x) {
    if (!op.has_attribute(name)) return x;
    const Items results = op.lower_subgraph(name, {x});
    if (results.size() != 1 || !results.front().tensor) fail("{} must give one tensor", name);
    return results.front().tensor.value();
  };
  Value scores = attention.raw_scores();
  if (op.has_attribute("softmax_precision")) {
    scores = cast(scores, element_type(op.attribute<std::int64_t>("softmax_precision")).dtype);
  }
  const Value weights = modified("prob_mod", softmax(modified("score_mod", scores), -1));
  return cast(matmul(weights, cast(repeat_heads(v, q.dim(1)), weights.dtype())), v.dtype());
}

}  // namespace

OpFamily attention_ops() {
  return {"Attention",
          {
              {"Attention", 23, attention_op, "The softmax is never computed below float32."},
              {"RotaryEmbedding", 23, rotary_embedding},
          }};
}

OpFamily preview_ops() {
  return {"Preview", {{"FlexAttention", 1, flex_attention}}, "ai.onnx.preview"};
}

}  // namespace roost::onnx
