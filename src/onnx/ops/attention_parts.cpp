#include "onnx/ops/attention_parts.h"

#include <cmath>

#include "onnx/ops/common.h"

namespace roost::onnx {
namespace {

Value with_fixed_axis(Value x, int axis) {
  return reshape_axes(x, axis, axis + 1, {x.guards().fix(x.dim(axis))});
}

// Kernels need the size of a head as a number, and so the counts of heads if some are shared.
// Files may leave them symbolic, though they do not change from feed to feed.
Value with_fixed_heads(Value x, Value other) {
  if (x.rank() != 4 || other.rank() != 4) return x;
  return with_fixed_axis(x.guards().equal(x.dim(1), other.dim(1)) ? x : with_fixed_axis(x, 1), 3);
}

}  // namespace

Value split_heads(Value x, const Dim& heads) {
  if (x.rank() != 3) fail("{} is not [batch, tokens, features]", shape_text(x));
  // A guard on the width makes it a constant everywhere, which one on its quotient would not.
  const Dim size = divide_evenly(x.guards(), x.guards().fix(x.dim(2)), heads);
  return move_axis(reshape_axes(x, 2, 3, {heads, size}), 2, 1);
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
  const Dim& pairs = cosines.dim(2);
  if (pairs == 0) return x;
  // With gathers, which fuse into the kernel that reads the result, as a Concat would not.
  const Value feature = iota(x.graph(), x.dim(3), DType::int32);
  const Value half = dim_like(feature, pairs);
  const Value leads = interleaved ? equal(feature & 1, 0) : less(feature, half);
  const Value distance = interleaved ? scalar_like(feature, 1) : half;
  const Value pair = interleaved ? feature / 2 : select(leads, feature, feature - half);
  const auto spread = [&](Value table) {
    return broadcast_to(unsqueeze(take(table, 2, pair, {.checked = false}), 1), x.shape());
  };
  const Value partner =
      take(x, 3, select(leads, feature + distance, feature - distance), {.checked = false});
  const Value turned =
      x * spread(cosines) + partner * select(leads, scalar_like(x, -1), 1) * spread(sines);
  return pairs * 2 == x.dim(3) ? turned : select(less(feature, half * 2), turned, x);
}

double attention_scale(const OpContext& op, Value q) {
  const double scale = op.attribute("scale", 0.0F);
  return scale != 0 ? scale : 1 / std::sqrt(op.guards().fix(q.dim(-1)));
}

AttentionBuilder::AttentionBuilder(Value q, Value k, Value v, double scale, double softcap)
    : q_(with_fixed_heads(q, k)),
      k_(repeat_heads(with_fixed_heads(k, q), q_.dim(1))),
      v_(repeat_heads(with_fixed_heads(v, q), q_.dim(1))),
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

void AttentionBuilder::skip_unless(Value allowed) {
  bias_ = select(allowed, bias_.value_or(scalar_like(q_, 0)), -kInfinity);
  zero_masked_rows_ = skips_masked_ = true;
}

void AttentionBuilder::add_sink(Value logits) { sinks_ = along_axis_of(logits, 1, q_); }

Value AttentionBuilder::raw_scores() const {
  return matmul(widen(q_), move_axis(widen(k_), 2, 3)) * scale_;
}

Value AttentionBuilder::capped_scores() const {
  const Value scores = raw_scores();
  return softcap_ > 0 ? tanh(scores / softcap_) * softcap_ : scores;
}

Value AttentionBuilder::masked() const {
  return broadcast_to(equal(bias_.value(), -kInfinity),
                      joined(dims_between(q_, 0, 3), {k_.dim(2)}));
}

Value AttentionBuilder::biased_scores() const {
  const Value scores = capped_scores();
  if (!bias_) return scores;
  const Value biased = scores + broadcast_to(widen(*bias_), scores.shape());
  return skips_masked_ ? select(masked(), -kInfinity, biased) : biased;
}

Value AttentionBuilder::probabilities() const {
  const Value weights = softmax(biased_scores(), -1);
  if (!zero_masked_rows_ || !bias_) return weights;
  return select(equal(reduce(*bias_, Reduction::max, {-1}, true), -kInfinity), 0, weights);
}

Value AttentionBuilder::result() const {
  return attention(q_, k_, cast(v_, q_.dtype()), bias_,
                   {.scale = scale_,
                    .zero_masked_rows = zero_masked_rows_,
                    .keeps_nan = true,
                    .skips_masked = skips_masked_,
                    .cap = softcap_},
                   sinks_);
}

}  // namespace roost::onnx
