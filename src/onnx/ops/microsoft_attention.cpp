#include <algorithm>
#include <cmath>
#include <numeric>

#include "onnx/ops/attention_parts.h"
#include "onnx/ops/common.h"
#include "onnx/ops/families.h"
#include "onnx/ops/group_query_attention.h"
#include "onnx/ops/quantization.h"
#include "onnx/ops/slicing.h"

namespace roost::onnx {
namespace {

// A mask is a flag for each key, or for each query and key; Megatron's square of flags for the
// longest text; or a length for each batch entry, which its start or the offsets of a packed batch
// may follow.
Value allowed_keys(Value mask, Value q, Value key) {
  Guards& guards = mask.guards();
  const Dim& batch = q.dim(0);
  const Dim& keys = key.dim(0);
  mask = cast(mask, DType::int64);
  if (mask.rank() == 2) return less(0, reshape_axes(mask, 1, 1, {1, 1}));
  if (mask.rank() == 3) return less(0, unsqueeze(mask, 1));
  if (mask.rank() == 4 && guards.less_equal(q.dim(2), keys) &&
      guards.less_equal(keys, mask.dim(2)) && guards.less_equal(keys, mask.dim(3))) {
    return less(0, slice(slice(mask, 2, keys - q.dim(2), q.dim(2)), 3, 0, keys));
  }
  const auto row = [&](int index) { return along(slice(mask, 0, batch * index, batch), 0, 4); };
  const auto has_length = [&](const Dim& n) {
    return mask.rank() == 1 && guards.equal(mask.dim(0), n);
  };
  if (has_length(batch) || has_length(batch * 3 + 2)) return less(key, row(0));
  if (has_length(batch * 2)) return less(key, row(0)) & less_equal(row(1), key);
  fail("a mask of shape {} does not suit a batch of {} with {} keys", shape_text(mask),
       batch.hint(), keys.hint());
}

struct MaskInputs {
  int padding = 0;
  std::optional<int> bias;
};

// What Attention and MultiHeadAttention do once they have their heads.
AttentionBuilder masked_attention(const OpContext& op, Value q, Value k, Value v,
                                  MaskInputs inputs) {
  AttentionBuilder attention(q, k, v, attention_scale(op, q));
  const Value key = attention.key_positions();
  if (op.has_input(inputs.padding)) {
    // A penalty beyond the range of a half type must not become -inf, or masked rows turn to NaN.
    const double penalty = op.attribute("mask_filter_value", -10000.0F);
    attention.restrict_to(allowed_keys(op.input(inputs.padding), q, key),
                          q.dtype() == DType::float16 ? std::max(penalty, -65504.0) : penalty);
  }
  if (inputs.bias && op.has_input(*inputs.bias)) attention.add_bias(op.input(*inputs.bias));
  if (op.flag("unidirectional")) {
    const Value query = attention.query_positions(dim_like(key, k.dim(2) - q.dim(2)));
    attention.skip_unless(less_equal(key, query));
  }
  return attention;
}

// Attention and QAttention, after their GEMM.
Values attend_projected(const OpContext& op, Value unbiased, int past, MaskInputs masks) {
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
  Values results = {merge_heads(masked_attention(op, qkv[0], qkv[1], qkv[2], masks).result())};
  if (op.has_output(1)) results.push_back(stack({qkv[1], qkv[2]}, 0));
  return results;
}

Values attention_op(OpContext& op) {
  return attend_projected(op, matmul(op.input(0, 3), op.input(1, 2)), 4, {.padding = 3, .bias = 5});
}

Values quantized_attention(OpContext& op) {
  const Value sums =
      integer_matmul(op.input(0, 3), optional_scalar(op, 6), op.input(1, 2), op.optional_input(7));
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
  const AttentionBuilder attention = masked_attention(op, qkv[0], k, v, {.padding = 4, .bias = 5});
  Values results = {merge_heads(attention.result()), k, v};
  if (op.has_output(3)) results.push_back(cast(attention.biased_scores(), k.dtype()));
  return results;
}

// `rows_of` takes a table [positions, pairs] and the count of tokens to [batch or 1, tokens,
// pairs].
template <class RowsOf>
Value rotate_by_tables(const OpContext& op, RowsOf rows_of) {
  const Value input = op.input(0);
  const Value cosines = op.input(2, 2);
  const std::int64_t stated_heads = op.attribute("num_heads", 0);
  const Value x =
      input.rank() == 4
          ? input
          : split_heads(input, stated_heads > 0 ? Dim(stated_heads)
                                                : divide_evenly(op.guards(), op.input(0, 3).dim(2),
                                                                cosines.dim(1) * 2));
  const std::int64_t stated = op.attribute("rotary_embedding_dim", 0);
  const Dim pairs = floor_div(stated > 0 ? stated : x.dim(3), 2);
  if (op.guards().less(cosines.dim(1), pairs)) {
    fail("cos_cache {} is too narrow for {} pairs of features", shape_text(cosines), pairs.hint());
  }
  require_shape(op.input(3), cosines.shape(), "sin_cache");
  const auto table = [&](int index) {
    return rows_of(slice(op.input(index), 1, 0, pairs), x.dim(2));
  };
  const Value y = rotate(x, table(2), table(3), op.flag("interleaved"));
  return input.rank() == 4 ? y : merge_heads(y);
}

Value rotary_embedding(OpContext& op) {
  return rotate_by_tables(op, [&](Value table, const Dim& tokens) {
    // A list of one position is that of the first token.
    const Value given = op.input(1);
    return take(table, 0,
                given.rank() < 2 ? reshape(given, {1, 1}) + iota(op.graph(), tokens) : given);
  });
}

// A token has a position in time, height and width, and each pair of features follows one of them.
Value multimodal_rotary_embedding(OpContext& op) {
  const Ints& sections = op.attribute<Ints>("mrope_section");
  const Value positions = op.input(1, 3);
  require_shape(positions, {3, positions.dim(1), positions.dim(2)}, "position_ids");
  return rotate_by_tables(op, [&](Value table, const Dim& /*tokens*/) {
    if (sections.size() != 3 || *std::min_element(sections.begin(), sections.end()) < 0 ||
        !op.guards().equal(table.dim(1), Dim(sections[0]) + sections[1] + sections[2])) {
      fail("mrope_section must be 3 sizes that add up to {}, not {}", table.dim(1).hint(),
           to_string(sections));
    }
    const Value pair = iota(op.graph(), table.dim(1));
    const auto follows = [&](int axis) {
      if (!op.flag("mrope_layout"))
        return less_equal(dim_like(pair, sections[0] + (axis - 1) * sections[1]), pair);
      return equal(rem(pair, 3), axis) & less(pair, dim_like(pair, sections[axis] * 3));
    };
    const auto rows = [&](int axis) { return take(table, 0, pick(positions, 0, axis)); };
    return scaled(select(follows(2), rows(2), select(follows(1), rows(1), rows(0))),
                  op.attribute("scale", 1.0F));
  });
}

// T5's buckets: one for each short distance, and then wider and wider ones. The host finds them,
// as a device's logarithm might round the other way at a bucket's edge.
Value distance_buckets(Graph& graph, std::int64_t buckets, std::int64_t max_distance) {
  constexpr std::int64_t kFarthest = 1 << 20;
  const std::int64_t exact = buckets / 2;
  if (exact < 1 || max_distance <= exact || max_distance > kFarthest) {
    fail("{} buckets do not suit a max_distance of {}", buckets, max_distance);
  }
  const auto scale_of = [&](std::int64_t distance) {
    return std::log(static_cast<float>(distance) / static_cast<float>(exact));
  };
  Ints list(max_distance + 1);
  std::iota(list.begin(), list.end(), 0);
  for (std::int64_t& bucket : std::span(list).subspan(exact)) {
    const float share = scale_of(bucket) / scale_of(max_distance);
    bucket =
        std::min(exact + static_cast<std::int64_t>(share * static_cast<float>(buckets - exact)),
                 buckets - 1);
  }
  return constant_list(graph, list);
}

Value relative_position_bias(OpContext& op) {
  Graph& graph = op.graph();
  // Its shape is [buckets, heads], but its elements lie head by head.
  const Value table = reshape(op.input(0, 2), {1, op.input(0).dim(1), op.input(0).dim(0)});
  const auto positions = [&](int index) {
    return iota(graph, fixed_shape(reshape(op.input(index), {1})).front());
  };
  const Value ahead = positions(2) - unsqueeze(positions(1), 1);
  const bool is_two_way = op.flag("is_bidirectional");
  const std::int64_t buckets = op.guards().fix(table.dim(2)) / (is_two_way ? 2 : 1);
  // Gathers clamp, so keys that are further off, or hidden, share a bucket at the end.
  const Value bucket = take(distance_buckets(graph, buckets, op.count("max_distance")), 0,
                            is_two_way ? abs(ahead) : -ahead, {.checked = false});
  const Value offset = select(less(0, ahead), dim_like(bucket, is_two_way ? buckets : 0), 0);
  return take(table, 2, bucket + offset, {.checked = false});
}

}  // namespace

OpFamily microsoft_attention_ops() {
  return {"Attention",
          {
              {"Attention", 1, attention_op, "No do_rotary or shared past buffer."},
              {"GroupQueryAttention", 1, group_query_attention,
               "A sliding cache is copied. No quantized cache, query_seqlens or output_qk."},
              {"MRotaryEmbedding", 1, multimodal_rotary_embedding, "No packed batching."},
              {"MultiHeadAttention", 1, multi_head_attention,
               "No shared past buffer. Unidirectional, it takes one query or "
               "as many as new keys."},
              {"QAttention", 1, quantized_attention, "As Attention."},
              {"RelativePositionBias", 1, relative_position_bias},
              {"RotaryEmbedding", 1, rotary_embedding,
               "No packed batching. As in onnxruntime, `scale` has no effect."},
              {"SparseAttention", 1, sparse_attention,
               "It copies the cache, and costs as much as dense attention."},
          },
          kMicrosoftDomain};
}

}  // namespace roost::onnx
