#include <algorithm>

#include "onnx/ops/attention_parts.h"
#include "onnx/ops/common.h"
#include "onnx/ops/families.h"
#include "onnx/ops/indexing.h"
#include "onnx/ops/interpolation.h"
#include "onnx/ops/slicing.h"

namespace roost::onnx {
namespace {

void refuse_inputs_from(const OpContext& op, int first, std::string_view what) {
  for (int index = first; index < op.input_count(); ++index) {
    if (op.has_input(index)) fail("input {} ({}) is not supported", index, what);
  }
}

void refuse_flag(const OpContext& op, std::string_view name) {
  if (op.flag(name)) fail("{} is not supported", name);
}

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
  int bias = 0;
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
  if (op.has_input(inputs.bias)) attention.add_bias(op.input(inputs.bias));
  if (op.flag("unidirectional")) {
    const Value query = attention.query_positions(dim_like(key, k.dim(2) - q.dim(2)));
    attention.restrict_to(less_equal(key, query), -kInfinity);
  }
  return merge_heads(attention.result());
}

Values attention_op(OpContext& op) {
  refuse_inputs_from(op, 6, "a shared past buffer");
  refuse_flag(op, "do_rotary");
  const Value projected = plus_input(matmul(op.input(0, 3), op.input(1, 2)), op, 2);
  const Dims widths = op.has_attribute("qkv_hidden_sizes")
                          ? to_dims(op.attribute<Ints>("qkv_hidden_sizes"))
                          : Dims(3, divide_evenly(op.guards(), projected.dim(2), 3));
  if (widths.size() != 3) fail("qkv_hidden_sizes must have 3 numbers");
  Values qkv = split(projected, 2, widths);
  for (Value& part : qkv) part = split_heads(part, op.count("num_heads"));
  if (op.has_input(4)) {
    for (const int i : {1, 2}) qkv[i] = concat({pick(op.input(4, 5), 0, i - 1), qkv[i]}, 2);
  }
  Values results = {attend(op, qkv[0], qkv[1], qkv[2], {.padding = 3, .bias = 5})};
  if (op.has_output(1)) results.push_back(stack({qkv[1], qkv[2]}, 0));
  return results;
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
  refuse_inputs_from(op, 8, "a shared past buffer");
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
  const Value k = after_past(op, 6, qkv[1]);
  const Value v = after_past(op, 7, qkv[2]);
  return {attend(op, qkv[0], k, v, {.padding = 4, .bias = 5}), k, v};
}

// Writes the new tokens into the cache at each batch entry's own position, and zeros after them.
Value append_at(std::optional<Value> past, Value x, Value start, const Dim& length) {
  Dims shape = x.shape();
  shape[2] = length;
  const Value token = coordinate(x.graph(), shape, 2) - along_axis_of(start, 0, x);
  const Value fresh =
      select(is_within(token, x.dim(2)), take_along_axis(x, 2, token, {.checked = false}), 0);
  if (!past) return fresh;
  require_shape(*past, {x.dim(0), x.dim(1), past->dim(2), x.dim(3)}, "the past");
  return select(less(token, 0), pad_axis(*past, 2, 0, length - past->dim(2)), fresh);
}

Values grouped_heads(const OpContext& op) {
  const Dim heads = op.count("num_heads");
  const Dim kv_heads = op.count("kv_num_heads");
  if (!op.has_input(1)) {
    return split(split_heads(op.input(0), heads + kv_heads * 2), 1, {heads, kv_heads, kv_heads});
  }
  return {split_heads(op.input(0), heads), split_heads(op.input(1), kv_heads),
          split_heads(op.input(2), kv_heads)};
}

Values group_query_attention(OpContext& op) {
  refuse_inputs_from(op, 12, "a quantized cache, or norms of queries and keys");
  refuse_flag(op, "sliding_window_cache");
  Guards& guards = op.guards();
  Values qkv = grouped_heads(op);
  const Dim tokens = qkv[0].dim(2);
  const Dim total = fixed_dim(op.input(6));
  // A prompt may be padded on the right. Later tokens end at their batch entry's last key.
  const Value last_key = reshape(cast(op.input(5), DType::int64), {qkv[0].dim(0)});
  const Value start = guards.equal(tokens, total) ? dim_like(last_key, 0)
                                                  : last_key - dim_like(last_key, tokens - 1);
  if (op.flag("do_rotary")) {
    const Value positions =
        op.has_input(9) ? op.input(9, 2) : along(start, 0, 2) + iota(op.graph(), tokens);
    for (const int i : {0, 1}) {
      qkv[i] = rotate(qkv[i], take(op.input(7, 2), 0, positions),
                      take(op.input(8, 2), 0, positions), op.flag("rotary_interleaved"));
    }
  }
  const Dim length = guards.max(total, op.has_input(3) ? op.input(3, 4).dim(2) : tokens);
  const Value k = append_at(op.optional_input(3), qkv[1], start, length);
  const Value v = append_at(op.optional_input(4), qkv[2], start, length);

  AttentionBuilder attention(qkv[0], slice(k, 2, 0, total), slice(v, 2, 0, total),
                             attention_scale(op, qkv[0]), op.attribute("softcap", 0.0F));
  const Value key = attention.key_positions();
  const Value query = minimum(attention.query_positions(start), along(last_key, 0, 4));
  Value allowed = less_equal(key, op.flag("causal", true) ? query : along(last_key, 0, 4));
  if (const std::int64_t window = op.attribute("local_window_size", -1); window > 0) {
    allowed = allowed & less(query - key, dim_like(key, window));
  }
  attention.restrict_to(allowed, -kInfinity);
  if (op.has_input(10)) attention.add_bias(op.input(10));
  if (op.has_input(11) || op.attribute("smooth_softmax", 0) == 1) {
    attention.add_sink(op.has_input(11) ? op.input(11) : scalar_like(k, 0));
  }
  return {merge_heads(attention.result()), k, v};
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
  const Dim pairs = op.guards().min(floor_div(stated > 0 ? stated : x.dim(3), 2), cosines.dim(1));
  require_shape(op.input(3), cosines.shape(), "sin_cache");
  const auto table = [&](int index) {
    return take(slice(op.input(index), 1, 0, pairs), 0, positions);
  };
  const Value y = rotate(x, table(2), table(3), op.flag("interleaved"));
  return input.rank() == 4 ? y : merge_heads(y);
}

}  // namespace

OpFamily microsoft_attention_ops() {
  return {
      "Attention",
      {
          {"Attention", 1, attention_op, "No do_rotary, 4-D mask or shared past buffer."},
          {"GroupQueryAttention", 1, group_query_attention,
           "Copies the cache. No quantized or sliding cache, built-in norms or output_qk."},
          {"MultiHeadAttention", 1, multi_head_attention, "No shared past buffer or qk output."},
          {"RotaryEmbedding", 1, rotary_embedding, "No packed batching."},
      },
      kMicrosoftDomain};
}

}  // namespace roost::onnx
