#include <algorithm>
#include <cmath>

#include "passes/patterns.h"
#include "passes/rules/rules.h"

namespace roost {
namespace {

// The matmul, under what the Attention op can do to it.
struct Scores {
  Value matmul;
  double scale = 1;
  double cap = 0;
  std::optional<Value> bias;
  /// The highest of the numbers that selects have put in the place of scores.
  std::optional<double> replacement;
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

std::optional<Scores> scaled_by(std::optional<Scores> scores, double factor) {
  if (!scores || (factor < 0 && (scores->cap > 0 || scores->replacement))) return std::nullopt;
  scores->scale *= factor;
  scores->cap *= std::abs(factor);
  if (scores->bias) scores->bias = *scores->bias * factor;
  if (scores->replacement) *scores->replacement *= factor;
  return scores;
}

std::optional<Scores> match_scores(Value value, const Uses& uses, int steps_left = 6) {
  if (!uses.is_sole(value)) return std::nullopt;
  if (is_plain_matmul(value)) return Scores{value};
  // Shifted windows regroup the batch to add their mask, and relative positions the keys.
  if (const Value inner = without_reshape(value); inner != value) {
    return match_scores(inner, uses, steps_left);
  }
  if (const Scaled scaled = split_scale(value); scaled.core != value) {
    return scaled_by(match_scores(scaled.core, uses, steps_left), scaled.factor);
  }
  if (steps_left == 0) return std::nullopt;
  const auto of_input = [&](int side) {
    return match_scores(value.input(side), uses, steps_left - 1);
  };
  if (is_map(value, Function::tanh)) {
    std::optional<Scores> scores = of_input(0);
    if (!scores || scores->bias || scores->cap > 0) return std::nullopt;
    scores->cap = 1;
    return scores;
  }
  const bool selects = is_map(value, Function::select);
  if (!selects && !is_map(value, Function::add)) return std::nullopt;
  for (const int side : {0, 1}) {
    std::optional<Scores> scores = of_input(side + (selects ? 1 : 0));
    if (!scores) continue;
    // The bias has the shape of its last step, so that what was broadcast stays so.
    const Value other = value.input(selects ? 2 - side : 1 - side);
    const std::optional<Value> bias =
        scores->bias ? std::optional(reshape(*scores->bias, value.shape())) : std::nullopt;
    if (!selects) {
      scores->bias = bias ? *bias + other : other;
      return scores;
    }
    const std::optional<Scalar> number = known_scalar(other);
    if (!number) return std::nullopt;
    const Value kept = bias.value_or(scalar_like(other, 0));
    scores->bias =
        side == 0 ? select(value.input(0), kept, other) : select(value.input(0), other, kept);
    scores->replacement = std::max(scores->replacement.value_or(number->real), number->real);
    return scores;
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
  Dims shape(value.shape().end() - 4, value.shape().end());
  shape[0] = element_count(std::span(value.shape()).first(value.rank() - 3));
  return reshape(value, std::move(shape));
}

}  // namespace

std::optional<Value> recognize_attention(Value node, const Uses& uses) {
  if (!is_plain_matmul(node) || !is_float(node.dtype())) return std::nullopt;
  const Value left = without_regrouping(node.input(0));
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
      scores->matmul.shape() != node.input(0).shape() || weights.dim(-1) != node.input(0).dim(-1) ||
      !(scores->replacement.value_or(-INFINITY) <= hiding_bias(node.dtype()))) {
    return std::nullopt;
  }

  const Scaled q = split_scale(scores->matmul.input(0));
  const Scaled k = split_scale(scores->matmul.input(1));
  const double scale = scores->scale * q.factor * k.factor;
  // Kernels hold it in a float32, which each factor may fit though their product does not.
  if (!std::isnormal(static_cast<float>(scale))) return std::nullopt;
  const std::optional<Value> bias =
      scores->bias ? std::optional(with_four_axes(reshape(*scores->bias, scores->matmul.shape())))
                   : std::nullopt;
  return reshape(attention(with_four_axes(q.core), with_four_axes(move_axis(k.core, -1, -2)),
                           with_four_axes(node.input(1)), bias,
                           {.scale = scale,
                            .zero_masked_rows = guarded.has_value(),
                            .cap = scores->cap,
                            .masks_replace = scores->replacement.has_value()}),
                 node.shape());
}

}  // namespace roost
