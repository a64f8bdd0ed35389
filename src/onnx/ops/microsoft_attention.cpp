#include <algorithm>

#include "onnx/ops/attention_parts.h"
#include "onnx/ops/common.h"
#include "onnx/ops/families.h"
#include "onnx/ops/group_query_attention.h"
#include "onnx/ops/quantization.h"
#include "onnx/ops/slicing.h"

namespace roost::onnx {
namespace {

// A mask is a length for each batch entry; lengths and then starts; or a flag for each key, or for
// each query and key.
Value allowed_keys(Value mask, Value key, const Dim& batch) {
  mask = cast(mask, DType::int64);
  if (mask.rank() == 2) return less(0, reshape_axes(mask, 1, 1, {1, 1}));
  if (mask.rank() == 3) return less(0, unsqueeze(mask, 1));
  const auto row = [&](int index) { return along(slice(mask, 0, batch * index, batch), 0, 4); };
  if (mask.rank() == 1 && mask.guards().equal(mask.dim(0), batch)) return less(key, row(0));
  if (mask.rank() == 1 && mask.guards().equal(mask.dim(0), batch * 2)) {
    return less(key, row(0)) & less_equal(row(1), key);
  }
  fail("a mask of shape {} is not supported", shape_text(mask));
}

struct MaskInputs {
  int padding = 0;
  std::optional<int> bias;
};

// What Attention and MultiHeadAttention do once they have their heads.
Value attend(const OpContext& op, Value q, Value k, Value v, MaskInputs inputs) {
  AttentionBuilder attention(q, k, v, attention_scale(op, q));
  const Value key = attention.key_positions();
  if (op.has_input(inputs.padding)) {
    // A penalty beyond the range of a half type must not become -inf, or masked rows turn to NaN.
    const double penalty = op.attribute("mask_filter_value", -10000.0F);
    attention.restrict_to(allowed_keys(op.input(inputs.padding), key, q.dim(0)),
                          q.dtype() == DType::float16 ? std::max(penalty, -65504.0) : penalty);
  }
  if (inputs.bias && op.has_input(*inputs.bias)) attention.add_bias(op.input(*inputs.bias));
  if (op.flag("unidirectional")) {
    const Value query = attention.query_positions(dim_like(key, k.dim(2) - q.dim(2)));
    attention.skip_unless(less_equal(key, query));
  }
  return merge_heads(attention.result());
}

// Attention and QAttention, after their GEMM.
Values attend_projected(const OpContext& op, Value unbiased, int past, MaskInputs masks) {
  refuse_flag(op, "do_rotary");
  const Value projected = plus_input(unbiased, op, 2);
  const Dims widths = op.has_attribute("qkv_hidden_sizes")
                          ? to_dims(op.attribute<Ints>("qkv_hidden_sizes"))
                          : Dims(3, divide_evenly(op.guards(), projected.dim(2), 3));
  if (widths.size() != 3) fail("qkv_hidden_sizes must have 3 numbers");
  Values qkv = split(projected, 2, widths);
  for (Value& part : qkv) part = split_heads(part, op.count("num_heads"));
  if (op.has_input(past)) {
    for (const int i : {1, 2}) qkv[i] = concat({pick(op.input(past, 5), 0, i - 1), qkv[i]}, 2);
  }
  Values results = {attend(op, qkv[0], qkv[1], qkv[2], masks)};
  if (op.has_output(1)) results.push_back(stack({qkv[1], qkv[2]}, 0));
  return results;
}

Values attention_op(OpContext& op) {
  return attend_projected(op, matmul(op.input(0, 3), op.input(1, 2)), 4, {.padding = 3, .bias = 5});
}

Values quantized_attention(OpContext& op) {
  refuse_flag(op, "past_present_share_buffer");
  std::optional<Value> zero_point;
  if (op.has_input(6)) zero_point = reshape(op.input(6), {});
  const Value sums =
      integer_matmul(op.input(0, 3), zero_point, op.input(1, 2), op.optional_input(7));
  const Value scale = reshape(widen(op.input(3)), {}) * along_axis_of(widen(op.input(4)), 2, sums);
  return attend_projected(op, cast(cast(sums, scale.dtype()) * scale, op.input(3).dtype()), 8,
                          {.padding = 5});
}

// The query, key and value, out of inputs that may be packed as [batch, token, head, part,
// feature].
Values unpacked_inputs(const OpContext& op) {
  Values parts;
  for (int index = 0; parts.size() < 3; ++index) {
    const Value x = op.input(index);
    if (x.rank() != 5) parts.push_back(x);
    while (x.rank() == 5 && parts.size() < 3) {
      parts.push_back(merge_axes(pick(x, 3, std::ssize(parts) - index), 2, 4));
    }
  }
  return parts;
}

Values multi_head_attention(OpContext& op) {
  Values qkv = unpacked_inputs(op);
  const Dim heads = op.count("num_heads");
  if (qkv[0].rank() != 3) fail("query {} is not [batch, tokens, features]", shape_text(qkv[0]));
  std::optional<Values> biases;
  if (op.has_input(3)) {
    const Value bias = op.input(3, 1);
    const Dim& width = qkv[0].dim(2);
    biases = split(bias, 0, {width, width, bias.dim(0) - width * 2});
  }
  for (int i = 0; i < 3; ++i) {
    // Keys and values that are in heads already come from a cache, and have their bias.
    if (qkv[i].rank() != 4) qkv[i] = split_heads(biases ? qkv[i] + (*biases)[i] : qkv[i], heads);
  }
  // Nothing says which of the keys such queries follow.
  const Dim& queries = qkv[0].dim(2);
  if (op.flag("unidirectional") && !op.guards().equal(queries, qkv[1].dim(2)) &&
      !op.guards().equal(queries, 1)) {
    fail("{} unidirectional queries cannot have {} new keys", queries.hint(), qkv[1].dim(2).hint());
  }
  const Value k = after_past(op, 6, qkv[1]);
  const Value v = after_past(op, 7, qkv[2]);
  return {attend(op, qkv[0], k, v, {.padding = 4, .bias = 5}), k, v};
}

Value rotary_embedding(OpContext& op) {
  refuse_flag(op, "is_packed_batching");
  const Value input = op.input(0);
  const Value cosines = op.input(2, 2);
  const std::int64_t stated_heads = op.attribute("num_heads", 0);
  const Value x =
      input.rank() == 4
          ? input
          : split_heads(input, stated_heads > 0 ? Dim(stated_heads)
                                                : divide_evenly(op.guards(), op.input(0, 3).dim(2),
                                                                cosines.dim(1) * 2));
  // A list of one position is that of the first token.
  Value positions = op.input(1);
  if (positions.rank() < 2) positions = reshape(positions, {1, 1}) + iota(op.graph(), x.dim(2));
  const std::int64_t stated = op.attribute("rotary_embedding_dim", 0);
  const Dim pairs = floor_div(stated > 0 ? stated : x.dim(3), 2);
  if (op.guards().less(cosines.dim(1), pairs)) {
    fail("cos_cache {} is too narrow for {} pairs of features", shape_text(cosines), pairs.hint());
  }
  require_shape(op.input(3), cosines.shape(), "sin_cache");
  const auto table = [&](int index) {
    return take(slice(op.input(index), 1, 0, pairs), 0, positions);
  };
  const Value y = rotate(x, table(2), table(3), op.flag("interleaved"));
  return input.rank() == 4 ? y : merge_heads(y);
}

}  // namespace

OpFamily microsoft_attention_ops() {
  return {"Attention",
          {
              {"Attention", 1, attention_op, "No do_rotary, 4-D mask or shared past buffer."},
              {"GroupQueryAttention", 1, group_query_attention,
               "A padded batch or a shared buffer copies the cache. No quantized or sliding cache, "
               "built-in norms, query_seqlens or output_qk."},
              {"MultiHeadAttention", 1, multi_head_attention,
               "No shared past buffer or qk output. Unidirectional, it takes one query or "
               "as many as new keys."},
              {"QAttention", 1, quantized_attention, "As Attention."},
              {"RotaryEmbedding", 1, rotary_embedding,
               "No packed batching. As in onnxruntime, `scale` has no effect."},
          },
          kMicrosoftDomain};
}

}  // namespace roost::onnx
