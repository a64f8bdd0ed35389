// The device picks boxes in rounds, and the host only asks whether any is left.
#include "onnx/ops/suppression.h"

#include "runtime/host_ops/host_ops.h"
#include "runtime/host_ops/join.h"

namespace roost::segments {
namespace {

Data non_max_suppression(const HostContext& op) {
  const std::int64_t most = op.has_input(2) ? op.read_integer(2) : 0;
  std::vector<Tensor> inputs = {op.tensor(0), op.tensor(1)};
  if (op.has_input(4)) inputs.push_back(op.tensor(4));
  const std::vector<Tensor> started =
      op.compute("the boxes' corners", inputs,
                 [centered = op.flag("center_point_box")](Graph& /*graph*/, const Values& values) {
                   return onnx::start_suppression(values, centered);
                 });
  Tensor scores = started[1];
  if (most <= 0 || scores.size() == 0) return {{tensor(&most, DType::int64, {0, 3}, op.device())}};

  const Tensor threshold =
      op.on_device(op.has_input(3) ? op.tensor(3) : host_scalar(0.0F), "iou_threshold");
  std::vector<Tensor> rounds;
  for (bool goes_on = true; goes_on;) {
    const std::vector<Tensor> results = op.compute(
        "a round of suppression", {started[0], scores, threshold}, onnx::suppression_round);
    scores = results[0];
    rounds.push_back(results[1]);
    goes_on = std::ssize(rounds) * onnx::kPicksInARound < most &&
              op.read_integer({results[2]}, "whether a box is left") != 0;
  }
  const Tensor picks = join(rounds, 2, Along::existing_axis, op).slice(2, {0, most});
  const std::vector<Tensor> listed = op.compute("the list of boxes", {picks}, onnx::list_picks);
  return {
      {listed[0].slice(0, {0, op.read_integer({listed[1]}, "the count of boxes")}), nullptr, 1}};
}

}  // namespace

std::vector<HostOp> host_suppression_ops() { return {{"NonMaxSuppression", non_max_suppression}}; }

}  // namespace roost::segments
