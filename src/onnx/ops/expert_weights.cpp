#include "onnx/ops/expert_weights.h"

#include "graph/quantized/chosen_codes.h"
#include "onnx/ops/common.h"

namespace roost::onnx {
namespace {

constexpr Gather kInRange = {.checked = false};

Value by_codes(Value x, const ExpertWeights& weights, Value experts) {
  Factor stack = weights.values;
  stack.scales = weights.scales;
  stack.zero_points = weights.zero_points;
  stack.format = CodeFormat{.bits = weights.bits,
                            .block = x.dim(2).hint() / weights.scales.value().dim(2).hint(),
                            .zero_point = weights.zero_points ? 0 : 1 << (weights.bits - 1)};
  return multiply_by_chosen(x, {stack, experts});
}

Value by_floats(Value x, Value stack, Value experts) {
  const Value matrices = take(stack, 0, experts, kInRange);
  if (x.dim(1) != 1) return matmul(x, move_axis(matrices, 1, 2));
  return cast(unsqueeze(sum(widened(matrices) * widened(x), {2}), 1), x.dtype());
}

// Each 16 bytes of a row are an MMA's fragment, whose codes are those of a matrix of 8 columns,
// transposed. The order within a block changes no sum, so `x` takes it, and the codes stay.
Value in_fragment_order(Value x, const ExpertWeights& weights) {
  const std::int64_t codes = 128 / weights.bits;
  divide_evenly(x.guards(), x.dim(2), weights.scales.value().dim(2) * codes);
  const Value fragments = reshape_axes(x, 2, 3, {floor_div(x.dim(2), codes), codes / 8, 8});
  return merge_axes(move_axis(fragments, 3, 4), 2, 5);
}

}  // namespace

Value apply_experts(Value x, const ExpertWeights& weights, Value experts) {
  if (weights.has_fragments) x = in_fragment_order(x, weights);
  const Value y =
      weights.scales ? by_codes(x, weights, experts) : by_floats(x, weights.values, experts);
  return weights.bias ? y + unsqueeze(take(*weights.bias, 0, experts, kInRange), 1) : y;
}

// A tile is 64 codes of each of several outputs.
Value from_cutlass_tiles(Value bytes, int bits, const Dim& outputs, const Dim& depth) {
  Guards& guards = bytes.guards();
  const std::int64_t interleaved = 16 / bits;
  const Dim lines = bytes.dim(0) * divide_evenly(guards, outputs, interleaved);
  const Value tiles =
      reshape(bytes, {lines, divide_evenly(guards, depth, 64), interleaved, 8 * bits});
  return reshape(map(Function::copy, move_axis(tiles, 2, 1)),
                 {bytes.dim(0), outputs, floor_div(depth, 8 / bits)});
}

}  // namespace roost::onnx
