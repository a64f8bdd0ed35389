#include "backends/gpu/families/weight_codes.h"

#include "graph/quantized/weight_codes.h"

namespace roost::gpu {
namespace {

// Kernels take scales in the type that they compute in, whose subnormals would lose them.
bool fit_in(Value scales, DType dtype) {
  if (scales.dtype() == dtype) return true;
  constexpr double kError = 0x1p-8;
  const auto size = [](Value x) { return map(Function::abs, x); };
  const Value error = size(cast(cast(scales, dtype), scales.dtype()) - scales);
  const Value all = reduce(less_equal(error, size(scales) * kError), Reduction::min, {0, 1});
  return fixed_dims(all).front() != 0;
}

}  // namespace

std::optional<Value> with_weight_codes(Value node) {
  if (node.as<MatMul>() == nullptr) return std::nullopt;
  const std::int64_t block = node.input(0).dim(-1).always_multiple_of(128) ? 128 : 32;
  std::optional<Factor> codes = weight_codes(node, {.fewest_bits = 4, .column_block = block});
  if (!codes || !fit_in(codes->scales.value(), node.dtype())) return std::nullopt;
  codes->scales = cast(*codes->scales, node.dtype());
  if (codes->zero_points) codes->zero_points = cast(*codes->zero_points, node.dtype());
  // Only plain constants are known to a decomposition as packed.
  const auto in_lines = [&](Value part) {
    const Value lines = map(Function::copy, move_axis(part, 0, 1));
    return move_axis(constant(node.graph(), node.graph().evaluate({lines}).front()), 0, 1);
  };
  return times_codes(node, with_parts(*codes, in_lines));
}

}  // namespace roost::gpu
