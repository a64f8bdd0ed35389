#include "onnx/ops/ml/models.h"

#include "onnx/ops/common.h"
#include "onnx/ops/families.h"
#include "onnx/ops/ml/scores.h"

namespace roost::onnx {
namespace {

Value linear_scores(const OpContext& op, std::int64_t outputs) {
  const Value y =
      project(feature_rows(op, DType::float32), op.list<float>("coefficients"), outputs);
  const std::span intercepts = op.list<float>("intercepts");
  return intercepts.empty() ? y : y + along_axis_of(constant_list(op.graph(), intercepts), 1, y);
}

Values linear_classifier(OpContext& op) {
  const std::int64_t classes = class_count(op);
  const std::int64_t intercepts = std::ssize(op.list<float>("intercepts"));
  if (classes == 2 && intercepts == 1) {
    const Value score = linear_scores(op, 1);
    return {labels_at(op, less(0, squeeze(score, 1))),
            both_scores(score, Score::probability, transform_of(op))};
  }
  const Value scores = linear_scores(op, classes);
  return {labels_at(op, reduce(scores, Reduction::argmax, {1})),
          transformed(scores, transform_of(op))};
}

Value linear_regressor(OpContext& op) {
  const std::int64_t targets = op.has_attribute("targets") ? op.count("targets") : 1;
  return transformed(linear_scores(op, targets), transform_of(op));
}

}  // namespace

OpFamily ml_model_ops() {
  return {"Classifiers and regressors",
          {
              {"LinearClassifier", 1, linear_classifier},
              {"LinearRegressor", 1, linear_regressor},
              {"SVMClassifier", 1, svm_classifier},
              {"SVMRegressor", 1, svm_regressor},
              {"TreeEnsemble", 5, tree_ensemble},
              {"TreeEnsembleClassifier", 1, tree_ensemble_classifier},
              {"TreeEnsembleRegressor", 1, tree_ensemble_regressor},
          },
          kMlDomain};
}

}  // namespace roost::onnx
