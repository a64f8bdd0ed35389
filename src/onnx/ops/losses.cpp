#include "onnx/ops/activations.h"
#include "onnx/ops/common.h"
#include "onnx/ops/families.h"
#include "onnx/ops/indexing.h"
#include "onnx/ops/ranges.h"

namespace roost::onnx {
namespace {

// Input 1 holds the target classes, and input 2 the weight of each class.
Value loss_of(const OpContext& op, Value log_probabilities) {
  const Dim& classes = log_probabilities.dim(checked_axis(1, log_probabilities.rank()));
  Value target = cast(op.input(1), DType::int64);
  require_shape(target, pick(log_probabilities, 1, 0).shape(), "the target");
  if (op.has_input(2)) require_shape(op.input(2), {classes}, "the weight");
  Value counted = filled(op.graph(), target.shape(), DType::boolean, 1);
  if (op.has_attribute("ignore_index")) {
    counted = ~equal(target, dim_like(target, op.attribute<std::int64_t>("ignore_index")));
    target = select(counted, target, 0);
  }
  target = checked_below(target, classes);
  const Value chosen = squeeze(take_along_axis(log_probabilities, 1, unsqueeze(target, 1)), 1);
  const Value weight =
      op.has_input(2) ? widen(take(op.input(2), 0, target)) : scalar_like(chosen, 1);
  const Value losses = select(counted, -chosen * weight, 0);

  enum class Total : std::uint8_t { mean, sum, none };
  const auto total = op.choice<Total>(
      "reduction", {{"mean", Total::mean}, {"sum", Total::sum}, {"none", Total::none}});
  if (total == Total::none) return losses;
  const Axes all = axis_range(0, losses.rank());
  if (total == Total::sum) return sum(losses, all);
  return sum(losses, all) / sum(select(counted, weight, 0), all);
}

Value negative_log_likelihood(OpContext& op) {
  return cast(loss_of(op, widen(op.input(0))), op.input(0).dtype());
}

Values softmax_cross_entropy(OpContext& op) {
  const DType dtype = op.input(0).dtype();
  const Value log_probabilities = log_softmax(widen(op.input(0)), 1);
  return {cast(loss_of(op, log_probabilities), dtype), cast(log_probabilities, dtype)};
}

}  // namespace

OpFamily loss_ops() {
  return {"Losses",
          {
              {"NegativeLogLikelihoodLoss", 12, negative_log_likelihood},
              {"SoftmaxCrossEntropyLoss", 12, softmax_cross_entropy},
          }};
}

}  // namespace roost::onnx
