#include <cmath>

#include "passes/patterns.h"
#include "passes/rules/rules.h"

namespace roost {
namespace {

// scale * matmul + bias.
struct Scores {
  Value matmul;
  double scale = 1;
  std::optional<Value> bias;
};

bool is_plain_matmul(Value x) { return x.as<MatMul>() != nullptr && is_plain_contraction(x); }

// Models take the softmax in float32 and cast back, which the fused op does anyway.
Value without_cast(Value value, DType from, DType to) {
  const bool matches =
      is_map(value, Function::cast) && value.input(0).dtype() == from && value.dtype() == to;
  return matches ? value.input(0) : value;
}

// What lies under a reshape that regroups only the batch axes.
Value without_regrouping(Value value) {
  const Value inner = without_reshape(value);
  const bool keeps_matrices = inner.rank() >= 2 && value.rank() >= 2 &&
                              inner.dim(-1) == value.dim(-1) && inner.dim(-2) == value.dim(-2);
  return keeps_matrices ? inner : value;
}

std::optional<Scores> match_scores(Value value, const Uses& uses, int sums_left = 2) {
  if (!uses.is_sole(value)) return std::nullopt;
  if (is_plain_matmul(value)) return Scores{value};
  // Shifted windows regroup the batch to add their mask.
  if (const Value inner = without_regrouping(value); inner != value) {
    return match_scores(inner, uses, sums_left);
  }
  if (const Scaled scaled = split_scale(value); scaled.core != value) {
    std::optional<Scores> scores = match_scores(scaled.core, uses, sums_left);
    if (!scores || scores->bias) return std::nullopt;
    scores->scale *= scaled.factor;
    return scores;
  }
  if (!is_map(value, Function::add) || sums_left == 0) return std::nullopt;
  for (const int side : {0, 1}) {
    if (std::optional<Scores> scores = match_scores(value.input(side), uses, sums_left - 1)) {
      const Value term = reshape(value.input(1 - side), scores->matmul.shape());
      scores->bias = scores->bias ? *scores->bias + term : term;
      return scores;
    }
  }
  return std::nullopt;
}

// The p in select(is_nan(p), 0, p).
std::optional<Value> behind_nan_guard(Value value) {
  if (!is_map(value, Function::select) || !is_map(value.input(0), Function::is_nan) ||
      value.input(0).input(0) != value.input(2)) {
    return std::nullopt;
  }
  const std::optional<Scalar> fill = known_scalar(value.input(1));
  return fill && fill->real == 0 ? std::optional(value.input(2)) : std::nullopt;
}

Value with_four_axes(Value value) {
  while (value.rank() < 4) value = unsqueeze(value, 0);
  return value;
}

}  // namespace

std::optional<Value> recognize_attention(Value node, const Uses& uses) {
  if (!is_plain_matmul(node) || node.rank() > 4 || !is_float(node.dtype())) return std::nullopt;
  // Matmuls with one head and a batch of one are plain matrices, but what lies between is not.
  const bool is_single = node.rank() == 2;
  const Value left = is_single ? without_regrouping(node.input(0)) : node.input(0);
  Value weights = without_cast(left, DType::float32, node.dtype());
  if (!uses.is_sole(weights) || !uses.is_sole(left) || !uses.is_sole(node.input(0))) {
    return std::nullopt;
  }
  const std::optional<Value> guarded = behind_nan_guard(weights);
  if (guarded) weights = without_cast(*guarded, DType::float32, node.dtype());
  if (weights.as<Softmax>() == nullptr) return std::nullopt;
  const std::optional<Scores> scores =
      match_scores(without_cast(weights.input(0), node.dtype(), DType::float32), uses);
  if (!scores || scores->matmul.dtype() != node.dtype() ||
      scores->matmul.shape() != node.input(0).shape())
    return std::nullopt;

  const Scaled q = split_scale(scores->matmul.input(0));
  const Scaled k = split_scale(scores->matmul.input(1));
  const double scale = scores->scale * q.factor * k.factor;
  // Kernels hold it in a float32, which each factor may fit though their product does not.
  if (!std::isnormal(static_cast<float>(scale))) return std::nullopt;
  return reshape(attention(with_four_axes(q.core), with_four_axes(move_axis(k.core, -1, -2)),
                           with_four_axes(node.input(1)), scores->bias,
                           {.scale = scale, .zero_masked_rows = guarded.has_value()}),
                 node.shape());
}

}  // namespace roost
