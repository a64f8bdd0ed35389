#include "onnx/ops/suppression.h"

#include <limits>

#include "onnx/ops/common.h"
#include "onnx/ops/selection.h"

namespace roost::onnx {
namespace {

// Boxes [B, N, 4] become corners [B, 4, N]: the two low coordinates, then the two high ones.
Value corners_of(Value boxes, bool centered) {
  const Value rows = permute(boxes, {0, 2, 1});
  const Value first = slice(rows, 1, 0, 2);
  const Value second = slice(rows, 1, 2, 2);
  return centered ? concat({first - second / 2, first + second / 2}, 1)
                  : concat({minimum(first, second), maximum(first, second)}, 1);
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

}  // namespace

Values start_suppression(const Values& inputs, bool centered) {
  const Value boxes = inputs[0];
  const Value scores = inputs[1];
  if (scores.rank() != 3) fail("scores must have 3 axes, but have shape {}", shape_text(scores));
  require_shape(boxes, {scores.dim(0), scores.dim(2), 4}, "boxes");
  const Value kept = inputs.size() > 2 ? less(reshape(inputs[2], {}), scores) : ~is_nan(scores);
  const Value finite = maximum(cast(scores, DType::float32), std::numeric_limits<float>::lowest());
  return {corners_of(cast(boxes, DType::float32), centered), select(kept, finite, -kInfinity)};
}

Values suppression_round(Graph& graph, const Values& inputs) {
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

Values list_picks(Graph& /*graph*/, const Values& inputs) {
  const Value picks = inputs[0];
  const Selection selection = true_positions(less(-1, picks));
  Values columns = unravel(selection.positions, picks.shape());
  columns.back() = index(picks, columns, {.checked = false});
  return {stack(columns, 1), selection.count};
}

}  // namespace roost::onnx
