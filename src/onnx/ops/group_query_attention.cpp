#include "onnx/ops/group_query_attention.h"

#include "onnx/decisions.h"
#include "onnx/ops/attention_parts.h"
#include "onnx/ops/common.h"
#include "onnx/ops/indexing.h"
#include "onnx/ops/ranges.h"
#include "onnx/ops/slicing.h"

namespace roost::onnx {
namespace {

// Where the new tokens go in the cache.
struct Placement {
  /// For each batch entry, the position of the first, and that of the last key that counts.
  Value start;
  Value last_key;
  /// The keys that attention reads, and the length of the present.
  Dim keys;
  Dim length;
  /// Whether they follow the whole past in every entry, so that the cache can grow in place.
  bool appends = false;
};

// The lengths are data, and change on every step. Asking what they imply, and not what they are,
// keeps one plan for a whole generation.
Placement placement_of(const OpContext& op, const Dim& batch, const Dim& tokens) {
  const Value last_key = reshape(cast(op.input(5), DType::int64), {batch});
  const Dim past = op.has_input(3) ? op.input(3, 4).dim(2) : 0;
  const Dim joined = past + tokens;
  const Value total = reshape(cast(op.input(6), DType::int64), {});
  const auto number = [&](const Dim& dim) { return dim_like(total, dim); };
  const auto everywhere = [&](const Dim& dim) {
    return broadcast_to(number(dim), last_key.shape());
  };
  // A prompt may be padded on the right. Later tokens end at their batch entry's last key.
  const Value start = select(equal(total, number(tokens)), 0, last_key - number(tokens - 1));
  const auto copying = [&](const Dim& keys, const Dim& length) -> Placement {
    return {start, checked_below(last_key, keys), keys, length};
  };
  if (surely_holds(op, equal(total, number(joined)))) {
    if (past == 0) return {everywhere(0), last_key, joined, joined, true};
    if (!surely_holds(op, equal(last_key, number(joined - 1)))) return copying(joined, joined);
    return {everywhere(past), everywhere(joined - 1), joined, joined, true};
  }
  // A buffer of fixed length that the past and the present share. The mask hides its spare end.
  if (!op.has_input(10) && surely_holds(op, less_equal(total, number(past)))) {
    return copying(past, past);
  }
  const Dim keys = fixed_dim(op.input(6));
  return copying(keys, op.guards().max(keys, op.has_input(3) ? past : tokens));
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

// Of the positions that are given for a first prompt, only the first counts.
Value rotary_positions(const OpContext& op, const Placement& place, const Dim& tokens) {
  const Value steps = iota(op.graph(), tokens);
  if (!op.has_input(9)) return along(place.start, 0, 2) + steps;
  const Value given = cast(op.input(9, 2), DType::int64);
  if (place.appends && place.keys != tokens) return given;
  const Value total = reshape(op.input(6), {});
  return select(equal(total, dim_like(total, tokens)), pick(pick(given, 0, 0), 0, 0) + steps,
                given);
}

}  // namespace

Values group_query_attention(OpContext& op) {
  Values qkv = grouped_heads(op);
  if (op.has_input(3) != op.has_input(4)) fail("past_key and past_value must be given together");
  if (op.has_input(3)) require_shape(op.input(4), op.input(3).shape(), "past_value");
  const Dim tokens = qkv[0].dim(2);
  // A layer that shares another's cache has no keys and values of its own.
  const bool only_reads = op.has_input(3) && op.guards().equal(qkv[1].dim(2), 0);
  for (const int i : {1, 2}) {
    if (op.guards().equal(qkv[i].dim(2), only_reads ? 0 : tokens)) continue;
    fail("{} queries cannot have {} new keys and {} new values", tokens.hint(),
         qkv[1].dim(2).hint(), qkv[2].dim(2).hint());
  }
  const Placement place = placement_of(op, qkv[0].dim(0), tokens);
  const Value last_key = place.last_key;
  const Value start = place.start;
  if (op.flag("do_rotary")) {
    const Value positions = rotary_positions(op, place, tokens);
    require_shape(op.input(8), op.input(7).shape(), "sin_cache");
    for (int i = 0; i < (only_reads ? 1 : 2); ++i) {
      qkv[i] = rotate(qkv[i], take(op.input(7, 2), 0, positions),
                      take(op.input(8, 2), 0, positions), op.flag("rotary_interleaved"));
    }
  }
  const auto present = [&](int past, Value x) {
    if (only_reads) return op.input(past);
    return place.appends ? after_past(op, past, x)
                         : append_at(op.optional_input(past), x, start, place.length);
  };
  const Value k = present(3, qkv[1]);
  const Value v = present(4, qkv[2]);
  if (op.guards().less(k.dim(2), place.keys)) {
    fail("total_sequence_length is {}, but there are {} keys", place.keys.hint(), k.dim(2).hint());
  }

  AttentionBuilder attention(qkv[0], slice(k, 2, 0, place.keys), slice(v, 2, 0, place.keys),
                             attention_scale(op, qkv[0]), op.attribute("softcap", 0.0F));
  const Value key = attention.key_positions();
  const Value query = minimum(attention.query_positions(start), along(last_key, 0, 4));
  Value allowed = less_equal(key, op.flag("causal", true) ? query : along(last_key, 0, 4));
  if (const std::int64_t window = op.attribute("local_window_size", -1); window > 0) {
    allowed = allowed & less(query - key, dim_like(key, window));
  }
  if (op.has_input(10)) attention.add_bias(op.input(10));
  attention.skip_unless(allowed);
  if (op.has_input(11) || op.attribute("smooth_softmax", 0) == 1) {
    attention.add_sink(op.has_input(11) ? op.input(11) : scalar_like(k, 0));
  }
  return {merge_heads(attention.result()), k, v};
}

}  // namespace roost::onnx
