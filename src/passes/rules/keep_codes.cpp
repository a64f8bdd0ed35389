#include "graph/quantized/operands.h"
#include "passes/patterns.h"
#include "passes/rules/rules.h"

namespace roost {

std::optional<Value> keep_codes(Value node, const Uses& /*uses*/) {
  // Within this, a code times the scale and over it is that code again.
  constexpr double kLargestScale = 0x1p100;
  const std::optional<Quantizer> to = as_quantizer(node);
  const bool returns = to && to->scale > 1 / kLargestScale && to->scale < kLargestScale;
  if (!returns) return std::nullopt;
  const auto* pool = to->x.as<Pool>();
  const bool pools = pool != nullptr && pool->reduction == Reduction::max;
  const std::optional<Factor> from = codes_under(pools ? to->x.input(0) : to->x);
  if (!from || from->values.dtype() != node.dtype()) return std::nullopt;
  const std::optional<Scalar> scale = known_scalar(from->scales.value());
  const std::optional<Scalar> zero = known_scalar(from->zero_points.value());
  if (!scale || !zero || scale->real != to->scale ||
      static_cast<double>(zero->integer) != to->zero_point) {
    return std::nullopt;
  }
  return pools ? node.graph().add(*pool, {from->values}, node.dtype(), node.shape()) : from->values;
}

}  // namespace roost
