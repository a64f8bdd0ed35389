// What the classifiers and regressors share: their input, their labels and their post_transform.
#pragma once

#include <span>

#include "onnx/op_context.h"

namespace roost::onnx {

/// In the order of TreeEnsemble's post_transform.
enum class Transform : std::uint8_t { none, softmax, logistic, softmax_zero, probit };

/// The input as [rows, features]. A list is one row.
Value feature_rows(const OpContext& op, DType dtype);
/// x [rows, features] times the transpose of a matrix, which is given row by row.
Value project(Value x, std::span<const float> matrix, std::int64_t outputs);

Transform transform_of(const OpContext& op);
/// Of [rows, scores]. As in onnxruntime, a single score takes only the probit.
Value transformed(Value scores, Transform transform);

/// What the one score of a model of two classes is: of the second, a probability or a margin.
enum class Score : std::uint8_t { probability, margin };
/// From [rows, 1] to the transformed scores of both classes.
Value both_scores(Value score, Score kind, Transform transform);

std::int64_t class_count(const OpContext& op);
/// The labels at these positions. For strings it gives the positions, which a node that was added
/// on loading looks up.
Value labels_at(const OpContext& op, Value positions);

}  // namespace roost::onnx
