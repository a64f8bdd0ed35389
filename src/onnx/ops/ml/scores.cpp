#include "onnx/ops/ml/scores.h"

#include <numbers>

#include "onnx/ops/common.h"

namespace roost::onnx {
namespace {

std::span<const std::int64_t> integer_labels(const OpContext& op) {
  return op.list<std::int64_t>(op.has_attribute("classlabels_ints") ? "classlabels_ints"
                                                                    : "classlabels_int64s");
}

// With Winitzki's approximation of the inverse of erf, which ONNX's own answers hold.
Value probit(Value p) {
  constexpr double kA = 0.147;
  const Value x = p * 2 - 1;
  const Value logarithm = log((1 - x) * (1 + x));
  const Value middle = logarithm / 2 + 2 / (std::numbers::pi * kA);
  const Value size = sqrt(maximum(sqrt(middle * middle - logarithm / kA) - middle, 0) * 2);
  return select(less(x, 0), -size, size);
}

// A score of zero stands for a class that takes no part.
Value softmax_zero(Value scores) {
  const Value absent = less_equal(abs(scores), 1e-7);
  return softmax(select(absent, -kInfinity, scores), 1);
}

}  // namespace

Value feature_rows(const OpContext& op, DType dtype) {
  const Value x = op.input(0);
  if (x.rank() != 1 && x.rank() != 2) fail("input {} is not [rows, features]", shape_text(x));
  return cast(x.rank() == 1 ? unsqueeze(x, 0) : x, dtype);
}

Value project(Value x, std::span<const float> matrix, std::int64_t outputs) {
  if (std::ssize(matrix) % outputs != 0 ||
      !x.guards().equal(x.dim(1), std::ssize(matrix) / outputs)) {
    fail("{} coefficients for {} outputs do not suit input {}", matrix.size(), outputs,
         shape_text(x));
  }
  const Value rows =
      reshape(constant_list(x.graph(), matrix), {outputs, std::ssize(matrix) / outputs});
  return matmul(x, move_axis(cast(rows, x.dtype()), 0, 1));
}

Transform transform_of(const OpContext& op) {
  return op.choice<Transform>("post_transform", {{"NONE", Transform::none},
                                                 {"SOFTMAX", Transform::softmax},
                                                 {"LOGISTIC", Transform::logistic},
                                                 {"SOFTMAX_ZERO", Transform::softmax_zero},
                                                 {"PROBIT", Transform::probit}});
}

Value transformed(Value scores, Transform transform) {
  if (transform == Transform::probit) return probit(scores);
  if (scores.dim(1) == 1 || transform == Transform::none) return scores;
  if (transform == Transform::logistic) return sigmoid(scores);
  return transform == Transform::softmax ? softmax(scores, 1) : softmax_zero(scores);
}

Value both_scores(Value score, Score kind, Transform transform) {
  const bool is_margin = kind == Score::margin || transform == Transform::logistic;
  const Value is_first = equal(iota(score.graph(), 2, DType::int32), 0);
  const Value both = select(is_first, is_margin ? -score : 1 - score, score);
  const bool applies = transform == Transform::logistic || transform == Transform::probit;
  return applies ? transformed(both, transform) : both;
}

std::int64_t class_count(const OpContext& op) {
  const std::int64_t strings = std::ssize(op.list<std::string>("classlabels_strings"));
  const std::int64_t integers = std::ssize(integer_labels(op));
  if ((strings == 0) == (integers == 0)) fail("its labels must be either strings or integers");
  return strings + integers;
}

Value labels_at(const OpContext& op, Value positions) {
  positions = cast(positions, DType::int64);
  if (integer_labels(op).empty()) return positions;
  return take(constant_list(op.graph(), integer_labels(op)), 0, positions, {.checked = false});
}

}  // namespace roost::onnx
