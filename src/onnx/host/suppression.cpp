// Every class of every image picks its best remaining box at once, and drops those that overlap it.
// The device does that in rounds, and the host only asks whether any box is left.
#include <limits>

#include "onnx/host/host_ops.h"
#include "onnx/host/join.h"
#include "onnx/ops/common.h"
#include "onnx/ops/selection.h"

namespace roost::onnx {
namespace {

constexpr std::int64_t kPicksInARound = 8;

// Boxes [B, N, 4] become corners [B, 4, N]: the two low coordinates, then the two high ones.
Value corners_of(Value boxes, bool centered) {
  const Value rows = permute(boxes, {0, 2, 1});
  const Value first = slice(rows, 1, 0, 2);
  const Value second = slice(rows, 1, 2, 2);
  return centered ? concat({first - second / 2, first + second / 2}, 1)
                  : concat({minimum(first, second), maximum(first, second)}, 1);
}

// (boxes, scores, optional threshold) -> (corners, scores), where -infinity marks a box as gone.
Values start(const Values& inputs, bool centered) {
  const Value boxes = inputs[0];
  const Value scores = inputs[1];
  if (scores.rank() != 3) fail("scores must have 3 axes, but have shape {}", shape_text(scores));
  require_shape(boxes, {scores.dim(0), scores.dim(2), 4}, "boxes");
  const Value kept = inputs.size() > 2 ? less(reshape(inputs[2], {}), scores) : ~is_nan(scores);
  const Value finite = maximum(cast(scores, DType::float32), std::numeric_limits<float>::lowest());
  return {corners_of(cast(boxes, DType::float32), centered), select(kept, finite, -kInfinity)};
}

// Whether each box [B, C, N] overlaps the chosen one [B, C] of its class too much.
Value overlaps(Value corners, Value chosen, Value threshold) {
  const Value image = coordinate(chosen.graph(), chosen.shape(), 0);
  Values own;
  Values other;
  for (int side = 0; side < 4; ++side) {
    const Value coordinates = pick(corners, 1, side);
    own.push_back(unsqueeze(index(coordinates, {image, chosen}, {.checked = false}), 2));
    other.push_back(unsqueeze(coordinates, 1));
  }
  const auto area = [](const Values& box) { return (box[2] - box[0]) * (box[3] - box[1]); };
  const auto shared = [&](int axis) {
    return maximum(minimum(own[axis + 2], other[axis + 2]) - maximum(own[axis], other[axis]), 0);
  };
  const Value both = shared(0) * shared(1);
  return less(threshold, both / (area(own) + area(other) - both));
}

// (corners, scores, threshold) -> (scores, picks [B, C, kPicksInARound], whether any is left).
// A pick is -1 where there was no box.
Values pick_round(Graph& graph, const Values& inputs) {
  Value scores = inputs[1];
  const Value threshold = cast(reshape(inputs[2], {}), DType::float32);
  const Value boxes = coordinate(graph, scores.shape(), 2);
  Values picks;
  for (std::int64_t i = 0; i < kPicksInARound; ++i) {
    const Value best = reduce(scores, Reduction::argmax, {2});
    picks.push_back(select(less(-kInfinity, gather(scores, {best}, {.checked = false})), best, -1));
    const Value gone = equal(boxes, unsqueeze(best, 2)) | overlaps(inputs[0], best, threshold);
    scores = map(Function::copy, select(gone, -kInfinity, scores));
  }
  return {scores, stack(picks, 2), reduce(less(-kInfinity, scores), Reduction::max, {0, 1, 2})};
}

// Picks -> (rows of image, class and box, how many of those rows count).
Values list_picks(Graph& /*graph*/, const Values& inputs) {
  const Value picks = inputs[0];
  const Selection selection = true_positions(less(-1, picks));
  Values columns = unravel(selection.positions, picks.shape());
  columns.back() = index(picks, columns, {.checked = false});
  return {stack(columns, 1), selection.count};
}

Data non_max_suppression(const HostContext& op) {
  const std::int64_t most = op.has_input(2) ? op.read_integer(2) : 0;
  std::vector<Tensor> inputs = {op.tensor(0), op.tensor(1)};
  if (op.has_input(4)) inputs.push_back(op.tensor(4));
  const std::vector<Tensor> started =
      op.compute("the boxes' corners", inputs,
                 [centered = op.flag("center_point_box")](Graph& /*graph*/, const Values& values) {
                   return start(values, centered);
                 });
  Tensor scores = started[1];
  if (most <= 0 || scores.size() == 0) return {{tensor(&most, DType::int64, {0, 3}, op.device())}};

  const Tensor threshold =
      op.on_device(op.has_input(3) ? op.tensor(3) : host_scalar(0.0F), "iou_threshold");
  std::vector<Tensor> rounds;
  for (bool goes_on = true; goes_on;) {
    const std::vector<Tensor> results =
        op.compute("a round of suppression", {started[0], scores, threshold}, pick_round);
    scores = results[0];
    rounds.push_back(results[1]);
    goes_on = std::ssize(rounds) * kPicksInARound < most &&
              op.read_integer({results[2]}, "whether a box is left") != 0;
  }
  const Tensor picks = join(rounds, 2, Along::existing_axis, op).slice(2, {0, most});
  const std::vector<Tensor> listed = op.compute("the list of boxes", {picks}, list_picks);
  return {
      {listed[0].slice(0, {0, op.read_integer({listed[1]}, "the count of boxes")}), nullptr, 1}};
}

}  // namespace

std::vector<HostOp> host_suppression_ops() { return {{"NonMaxSuppression", non_max_suppression}}; }

}  // namespace roost::onnx
