#include "onnx/ops/expert_weights.h"

#include "onnx/ops/common.h"

namespace roost::onnx {
namespace {

constexpr Gather kInRange = {.checked = false};

Value steps_of(Value bytes, const Operand& shift, int bits, std::optional<Value> zero_points,
               DType dtype) {
  const Value wide = cast(bytes, DType::int32);
  const Value codes =
      cast(bits == 8 ? wide : map(Function::shift_right, wide, shift) & ((1 << bits) - 1), dtype);
  return zero_points ? codes - cast(*zero_points, dtype) : codes - (1 << (bits - 1));
}

// For groups of one row. Every gather has the full shape of the sum, so that it fuses into it.
Value dot_products(Value x, const ExpertWeights& weights, Value experts) {
  if (!weights.scales) return sum(widened(take(weights.values, 0, experts, kInRange)) * x, {2});
  const Dim& blocks = weights.scales->dim(2);
  const Dim bytes = floor_div(weights.values.dim(2), blocks.hint());
  const int per_byte = 8 / weights.bits;
  const Value packed = reshape_axes(weights.values, 2, 3, {blocks, bytes});
  const auto chosen = [&](Value part) {
    const Value spread = broadcast_to(part.rank() == 3 ? unsqueeze(part, 3) : part, packed.shape());
    return take(spread, 0, experts, kInRange);
  };
  std::optional<Value> zero_points;
  if (weights.zero_points) zero_points = chosen(*weights.zero_points);
  const Value fields =
      map(Function::copy, move_axis(reshape_axes(x, 2, 3, {blocks, bytes, per_byte}), 4, 0));
  Values terms;
  for (int i = 0; i < per_byte; ++i) {
    terms.push_back(
        steps_of(chosen(packed), i * weights.bits, weights.bits, zero_points, x.dtype()) *
        pick(fields, 0, i));
  }
  return sum(combine(Function::add, terms) * cast(chosen(*weights.scales), x.dtype()), {2, 3});
}

// [groups, outputs, depth], with no reshape that would keep it out of a GEMM's prologue.
Value matrices(const ExpertWeights& weights, Value experts, const Dim& depth, DType dtype) {
  if (!weights.scales) return take(weights.values, 0, experts, kInRange);
  const Dims shape = {experts.dim(0), weights.values.dim(1), depth};
  const Value column = iota(experts.graph(), depth, DType::int32);
  const auto chosen = [&](Value part) {
    const Layout source = Layout::dense(part.shape());
    const Layout layout = {joined(shape, {part.dim(0), part.dim(2)}),
                           {0, source.strides[1], 0, source.strides[0], 1}};
    const Value cell = column / dim_like(column, floor_div(depth, part.dim(2).hint()));
    return gather(view(part, layout), {along(experts, 0, 3), cell}, kInRange);
  };
  std::optional<Value> zero_points;
  if (weights.zero_points) zero_points = chosen(*weights.zero_points);
  const Value shift = (column * weights.bits) & 7;
  return steps_of(chosen(weights.values), shift, weights.bits, zero_points, dtype) *
         cast(chosen(*weights.scales), dtype);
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
  const Value y = x.dim(1) == 1
                      ? cast(unsqueeze(dot_products(widened(x), weights, experts), 1), x.dtype())
                      : matmul(x, move_axis(matrices(weights, experts, x.dim(2), x.dtype()), 1, 2));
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
