// What the attention ops of every domain are made of. Tensors are [batch, head, token, feature].
#pragma once

#include <optional>

#include "onnx/op_context.h"

namespace roost::onnx {

/// From and to [batch, token, head * feature].
Value split_heads(Value x, const Dim& heads);
Value merge_heads(Value x);
/// Repeats each head in a row until there are this many.
Value repeat_heads(Value x, const Dim& heads);
/// The tokens of the optional input, and then those of `x`.
Value after_past(const OpContext& op, int past_index, Value x);

/// Rotates pairs of the first features. The tables are [batch or 1, token, pair].
Value rotate(Value x, Value cosines, Value sines, bool interleaved);

/// The "scale" attribute, where 0 stands for 1 / sqrt(features).
double attention_scale(const OpContext& op, Value q);

/// One attention, put together step by step. Keys and values may have fewer heads than queries.
class AttentionBuilder {
 public:
  AttentionBuilder(Value q, Value k, Value v, double scale, double softcap = 0);

  /// The position of each query among the keys, given that of the first, and of each key. They
  /// broadcast to the scores, as does a `first` with one number for each batch entry.
  Value query_positions(Value first) const;
  Value key_positions() const;

  void add_bias(Value bias);
  /// Adds `penalty` to the scores where `allowed` is false.
  void restrict_to(Value allowed, double penalty);
  /// A key that has this logit for each head, and whose value is zero. Only `result` sees it.
  void add_sink(Value logits);
  /// From now on, a query whose every key has a bias of -inf gives zeros.
  void zero_masked_rows() { zero_masked_rows_ = true; }
  /// For ops that never read the other keys. Those, and any with a bias of -inf, then take no part
  /// even if they are NaN, and a query that has no key left gives zeros.
  void skip_unless(Value allowed);

  // The stages, which are computed apart only for those who ask.
  Value raw_scores() const;
  Value capped_scores() const;
  Value biased_scores() const;
  Value probabilities() const;
  Value result() const;

 private:
  /// Where the bias is -inf, over the scores.
  Value masked() const;

  Value q_;
  Value k_;
  Value v_;
  double scale_;
  double softcap_;
  std::optional<Value> bias_;
  std::optional<Value> sinks_;
  bool zero_masked_rows_ = false;
  bool skips_masked_ = false;
};

}  // namespace roost::onnx
