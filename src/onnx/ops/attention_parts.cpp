#include "onnx/ops/attention_parts.h"

#include <cmath>

#include "onnx/ops/common.h"

namespace roost::onnx {

Value split_heads(Value x, const Dim& heads) {
  if (x.rank() != 3) fail("{} is not [batch, tokens, features]", shape_text(x));
  return move_axis(reshape_axes(x, 2, 3, {heads, divide_evenly(x.guards(), x.dim(2), heads)}), 2,
                   1);
}

Value merge_heads(Value x) { return merge_axes(move_axis(x, 1, 2), 2, 4); }

Value repeat_heads(Value x, const Dim& heads) {
  if (x.rank() != 4) fail("{} is not [batch, heads, tokens, features]", shape_text(x));
  return repeat_each(x, 1, divide_evenly(x.guards(), heads, x.dim(1)));
}

Value after_past(const OpContext& op, int past_index, Value x) {
  return op.has_input(past_index) ? concat({op.input(past_index), x}, 2) : x;
}

Value rotate(Value x, Value cosines, Value sines, bool interleaved) {
  if (cosines.rank() != 3 || !x.guards().less_equal(cosines.dim(2) * 2, x.dim(3))) {
    fail("rotary table {} does not suit input {}", shape_text(cosines), shape_text(x));
  }
  const Dim pairs = cosines.dim(2);
  const Value first = slice(x, 3, 0, pairs, interleaved ? 2 : 1);
  const Value second = interleaved ? slice(x, 3, 1, pairs, 2) : slice(x, 3, pairs, pairs);
  cosines = broadcast_to(unsqueeze(cosines, 1), first.shape());
  sines = broadcast_to(unsqueeze(sines, 1), first.shape());
  Values parts = {first * cosines - second * sines, second * cosines + first * sines};
  if (interleaved) parts = {merge_axes(stack(parts, 4), 3, 5)};
  parts.push_back(slice(x, 3, pairs * 2, x.dim(3) - pairs * 2));
  return concat(std::move(parts), 3);
}

double attention_scale(const OpContext& op, Value q) {
  const double scale = op.attribute("scale", 0.0F);
  return scale != 0 ? scale : 1 / std::sqrt(op.guards().fix(q.dim(-1)));
}

AttentionBuilder::AttentionBuilder(Value q, Value k, Value v, double scale, double softcap)
    : q_(q),
      k_(repeat_heads(k, q.dim(1))),
      v_(repeat_heads(v, q.dim(1))),
      scale_(scale),
      softcap_(softcap) {}

Value AttentionBuilder::query_positions(Value first) const {
  return along(iota(q_.graph(), q_.dim(2)), 2, 4) + along_axis_of(cast(first, DType::int64), 0, q_);
}

Value AttentionBuilder::key_positions() const { return iota(q_.graph(), k_.dim(2)); }

void AttentionBuilder::add_bias(Value bias) {
  bias = cast(bias, q_.dtype());
  bias_ = bias_ ? *bias_ + bias : bias;
}

void AttentionBuilder::restrict_to(Value allowed, double penalty) {
  add_bias(select(allowed, scalar_like(q_, 0), penalty));
}

void AttentionBuilder::add_sink(Value logits) {
  const Dims rows = dims_between(q_, 0, 3);
  bias_ = concat({broadcast_to(bias_.value_or(scalar_like(q_, 0)), joined(rows, {k_.dim(2)})),
                  broadcast_to(along_axis_of(cast(logits, q_.dtype()), 1, q_), joined(rows, {1}))},
                 3);
  k_ = pad_axis(k_, 2, 0, 1);
  v_ = pad_axis(v_, 2, 0, 1);
}

Value AttentionBuilder::capped_scores() const {
  const Value scores = matmul(widen(q_), move_axis(widen(k_), 2, 3)) * scale_;
  return softcap_ > 0 ? tanh(scores / softcap_) * softcap_ : scores;
}

Value AttentionBuilder::biased_scores() const {
  const Value scores = capped_scores();
  return bias_ ? scores + broadcast_to(widen(*bias_), scores.shape()) : scores;
}

Value AttentionBuilder::probabilities() const {
  return without_masked_rows(softmax(biased_scores(), -1));
}

Value AttentionBuilder::result() const {
  if (softcap_ > 0) return cast(matmul(probabilities(), widen(v_)), q_.dtype());
  return without_masked_rows(attention(q_, k_, cast(v_, q_.dtype()), bias_, {scale_}));
}

Value AttentionBuilder::without_masked_rows(Value rows) const {
  if (!zero_masked_rows_ || !bias_) return rows;
  return select(equal(reduce(*bias_, Reduction::max, {-1}, true), -kInfinity), 0, rows);
}

}  // namespace roost::onnx
