#include "onnx/ops/group_query_attention.h"

#include "graph/ragged_cache.h"
#include "onnx/decisions.h"
#include "onnx/ops/attention_parts.h"
#include "onnx/ops/common.h"
#include "onnx/ops/indexing.h"
#include "onnx/ops/normalization.h"
#include "onnx/ops/ranges.h"
#include "onnx/ops/slicing.h"
#include "onnx/scope.h"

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
  /// If the cache is padded on the left: by how many keys, in each entry.
  std::optional<Value> padding;
};

// A prompt may be padded on the right. Later tokens end at their batch entry's last key.
Value start_of(Value last_key, Value total, const Dim& tokens) {
  return select(equal(total, dim_like(total, tokens)), 0, last_key - dim_like(total, tokens - 1));
}

// The lengths are data, and change on every step. Asking what they imply, and not what they are,
// keeps one plan for a whole generation.
Placement placement_of(const OpContext& op, const Dim& batch, const Dim& tokens, bool only_reads) {
  const Value last_key = reshape(cast(op.input(5), DType::int64), {batch});
  const Dim past = op.has_input(3) ? op.input(3, 4).dim(2) : 0;
  const Dim joined = past + tokens;
  const Value total = reshape(cast(op.input(6), DType::int64), {});
  const auto number = [&](const Dim& dim) { return dim_like(total, dim); };
  const auto everywhere = [&](const Dim& dim) {
    return broadcast_to(number(dim), last_key.shape());
  };
  if (op.scope().trace().pads_on_left && op.has_input(3)) {
    const Dim keys = only_reads ? past : joined;
    return {everywhere(keys - tokens),  everywhere(keys - 1), keys, keys, true,
            number(keys - 1) - last_key};
  }
  const Value start = start_of(last_key, total, tokens);
  if (op.flag("sliding_window_cache")) return {start, last_key, past, past};
  const auto ragged = [&](const Dim& keys, const Dim& length) -> Placement {
    return {start, checked_below(last_key, keys), keys, length};
  };
  if (surely_holds(op, equal(total, number(joined)))) {
    if (past == 0) return {everywhere(0), last_key, joined, joined, true};
    if (!surely_holds(op, equal(last_key, number(joined - 1)))) return ragged(joined, joined);
    return {everywhere(past), everywhere(joined - 1), joined, joined, true};
  }
  // A buffer of fixed length that the past and the present share. The mask hides its spare end.
  if (!op.has_input(10) && surely_holds(op, less_equal(total, number(past)))) {
    return ragged(past, past);
  }
  const Dim keys = fixed_dim(op.input(6));
  return ragged(keys, op.guards().max(keys, op.has_input(3) ? past : tokens));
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

// The same as a Scatter, which a run can do in place, if the host can tell that all of it fits.
Value ragged_present(const OpContext& op, int past_index, Value x, const Placement& place) {
  const std::optional<Value> past = op.optional_input(past_index);
  const Value start = place.start;
  if (!past || element_count(past->shape()).hint() == 0 || x.dim(2) == 0 ||
      !surely_holds(op, less_equal(0, start) & less_equal(start, dim_like(start, past->dim(2))) &
                            less_equal(start, dim_like(start, place.length - x.dim(2))))) {
    return append_at(past, x, start, place.length);
  }
  require_shape(*past, {x.dim(0), x.dim(1), past->dim(2), x.dim(3)}, "the past");
  if (past->dtype() != x.dtype()) {
    fail("the past is {}, but the new tokens are {}", name_of(past->dtype()), name_of(x.dtype()));
  }
  // Equal sizes may be spelled differently.
  x = reshape(x, {past->dim(0), past->dim(1), x.dim(2), past->dim(3)});
  return RaggedAppend{*past, x, start}.present(place.length);
}

// The position that the first row of a sliding cache holds after this many tokens. A full cache
// drops all but a window at once.
Value first_held(const OpContext& op, Value count) {
  const Dim capacity = op.input(3, 4).dim(2);
  const std::int64_t window = op.count("local_window_size");
  if (op.guards().less(capacity, window)) {
    fail("a sliding cache needs room for its window of {} keys, but past_key is {}", window,
         shape_text(op.input(3)));
  }
  const Value dropped = dim_like(count, capacity - window + 1);
  return maximum(count - dim_like(count, window), 0) / dropped * dropped;
}

// `length` rows of a sliding cache and then of the new tokens, from the position `first` on.
Value slid(const OpContext& op, Value past, Value x, Value start, Value first, const Dim& length) {
  const Value row = coordinate(x.graph(), past.shape(), 2) +
                    along_axis_of(first - first_held(op, start), 0, past);
  return append_at(take_along_axis(past, 2, row, {.checked = false}), x, start - first, length);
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

// A bias has a column for every position, of which each batch entry reads its own range.
Value columns_from(Value bias, Value first, const Dim& count) {
  Dims shape = bias.shape();
  shape[0] = first.dim(0);
  bias = broadcast_to(bias, shape);
  shape[3] = count;
  const Value columns = coordinate(bias.graph(), shape, 3) + along(first, 0, 4);
  return take_along_axis(bias, 3, columns, {.checked = false});
}

Value normalized_heads(const OpContext& op, Value x, int gain, std::string_view epsilon) {
  require_shape(op.input(gain), {x.dim(3)}, "a norm's weight");
  const Norm options = {op.attribute(epsilon, op.attribute("qk_norm_epsilon", 1e-6F)), false};
  return affine_norm(x, 3, options, op.input(gain), {});
}

// The tables are the inputs from `cosines` on.
Value rotated(const OpContext& op, Value x, int cosines, Value positions) {
  require_shape(op.input(cosines + 1), op.input(cosines, 2).shape(), "sin_cache");
  return rotate(x, take(op.input(cosines), 0, positions), take(op.input(cosines + 1), 0, positions),
                op.flag("rotary_interleaved"));
}

// [layouts, rows + 1, columns] from the CSR form. The padding of the lists goes to the last row.
Value visible_blocks(Value starts, Value columns) {
  Graph& graph = starts.graph();
  const Dim blocks = starts.dim(1) - 1;
  if (graph.guards().less(blocks, 1)) fail("block_row_indices has no block");
  require_shape(columns, {starts.dim(0), columns.dim(1)}, "block_col_indices");
  const Value entry = along(iota(graph, columns.dim(1), starts.dtype()), 0, 2);
  const Value ends = unsqueeze(slice(starts, 1, 1, blocks), 1);
  const Value rows = sum(cast(less_equal(ends, entry), DType::int64), {2});
  const Value layouts = coordinate(graph, columns.shape(), 0);
  return scatter(filled(graph, {starts.dim(0), blocks + 1, blocks}, DType::boolean, 0),
                 {layouts, rows, select(less(rows, dim_like(rows, blocks)), columns, 0)},
                 filled(graph, columns.shape(), DType::boolean, 1));
}

// Of the positions that are given for a first prompt, only the first counts.
Value rotary_positions(const OpContext& op, const Placement& place, const Dim& tokens) {
  const Value steps = iota(op.graph(), tokens);
  if (!op.has_input(9) && place.padding) {
    return maximum(along(place.start - *place.padding, 0, 2) + steps, 0);
  }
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
  const Placement place = placement_of(op, qkv[0].dim(0), tokens, only_reads);
  if (op.has_input(12) || op.has_input(13)) fail("k_scale and v_scale need a quantized cache");
  if (op.has_input(14) || op.has_input(15)) {
    qkv[0] = normalized_heads(op, qkv[0], 14, "q_norm_epsilon");
    qkv[1] = normalized_heads(op, qkv[1], 15, "k_norm_epsilon");
  }
  if (op.flag("do_rotary")) {
    const Value positions = rotary_positions(op, place, tokens);
    for (int i = 0; i < (only_reads ? 1 : 2); ++i) qkv[i] = rotated(op, qkv[i], 7, positions);
  }
  const bool slides = op.flag("sliding_window_cache") && !place.padding;
  Value start = place.start;
  Value last_key = place.last_key;
  const auto present = [&](int past, Value x) {
    if (only_reads) return op.input(past);
    if (slides)
      return slid(op, op.input(past), x, start, first_held(op, last_key + 1), place.length);
    return place.appends ? after_past(op, past, x) : ragged_present(op, past, x, place);
  };
  const Value k = present(3, qkv[1]);
  const Value v = present(4, qkv[2]);
  if (op.guards().less(k.dim(2), place.keys)) {
    fail("total_sequence_length is {}, but there are {} keys", place.keys.hint(), k.dim(2).hint());
  }

  Values read = {slice(k, 2, 0, place.keys), slice(v, 2, 0, place.keys)};
  std::optional<Value> bias = op.optional_input(10);
  if (slides) {
    Value first = first_held(op, last_key + 1);
    // The first of several queries may need keys that the present has dropped.
    if (!op.guards().equal(tokens, 1)) {
      if (only_reads) fail("a layer that shares a sliding cache takes one query at a time");
      first = first_held(op, start);
      for (const int i : {0, 1}) {
        read[i] = append_at(op.input(3 + i), qkv[1 + i], start - first, place.keys + tokens);
      }
    }
    if (bias) bias = columns_from(op.input(10, 4), first, read[0].dim(2));
    start = start - first;
    last_key = last_key - first;
  }
  AttentionBuilder attention(qkv[0], read[0], read[1], attention_scale(op, qkv[0]),
                             op.attribute("softcap", 0.0F));
  const Value key = attention.key_positions();
  const Value query = minimum(attention.query_positions(start), along(last_key, 0, 4));
  Value allowed = less_equal(key, op.flag("causal", true) ? query : along(last_key, 0, 4));
  if (const std::int64_t window = op.attribute("local_window_size", -1); window > 0) {
    allowed = allowed & less(query - key, dim_like(key, window));
  }
  std::optional<Value> sink = op.optional_input(11);
  if (!sink && op.attribute("smooth_softmax", 0) == 1) sink = scalar_like(k, 0);
  if (place.padding) {
    // A query that is padding itself sees its own key, and so has no others to visit.
    allowed = allowed & less_equal(minimum(along(*place.padding, 0, 4), query), key);
  }
  if (bias) attention.add_bias(*bias);
  attention.skip_unless(allowed);
  if (sink) attention.add_sink(*sink);
  return {merge_heads(attention.result()), k, v};
}

Values sparse_attention(OpContext& op) {
  Values qkv = grouped_heads(op);
  const Dim tokens = qkv[0].dim(2);
  const Dim length = op.input(3, 4).dim(2);
  require_shape(op.input(4), op.input(3).shape(), "past_value");
  for (const int i : {1, 2}) {
    require_shape(qkv[i], {qkv[0].dim(0), qkv[i].dim(1), tokens, qkv[0].dim(3)}, "a key or value");
  }
  const Value last_key = checked_below(reshape(op.input(8), {qkv[0].dim(0)}) - 1, length);
  const Value start = start_of(last_key, reshape(cast(op.input(7), DType::int64), {}), tokens);
  for (int i = 0; op.flag("do_rotary") && i < 2; ++i) {
    qkv[i] = rotated(op, qkv[i], 9, along(start, 0, 2) + iota(op.graph(), tokens));
  }
  const Value k = append_at(op.input(3), qkv[1], start, length);
  const Value v = append_at(op.input(4), qkv[2], start, length);

  AttentionBuilder attention(qkv[0], k, v, attention_scale(op, qkv[0]));
  const Value key = attention.key_positions();
  const Value query = minimum(attention.query_positions(start), along(last_key, 0, 4));
  const Value blocks = visible_blocks(op.input(5, 2), op.input(6, 2));
  const Value head = along(iota(op.graph(), qkv[0].dim(1)), 1, 4);
  const Value size = dim_like(key, op.count("sparse_block_size"));
  const Values cell = {rem(head, dim_like(head, blocks.dim(0))),
                       checked_below(query / size, blocks.dim(2)), key / size};
  attention.skip_unless(less_equal(key, query) & index(blocks, cell, {.checked = false}));
  return {merge_heads(attention.result()), k, v};
}

}  // namespace roost::onnx
