#include "graph/quantized/integer_range.h"
#include "graph/quantized/operands.h"
#include "passes/patterns.h"
#include "passes/rules/rules.h"

namespace roost {
namespace {

struct Quantizer {
  Value x;
  double scale;
  double zero_point;
};

std::optional<Quantizer> as_quantizer(Value node) {
  const std::optional<IntegerRange> codes = byte_range(node.dtype());
  if (!codes || !is_map(node, Function::cast)) return std::nullopt;
  const std::optional<WithNumber> high = match_with_number(node.input(0), Function::min);
  if (!high || high->number != static_cast<double>(codes->high)) return std::nullopt;
  const std::optional<WithNumber> low = match_with_number(high->other, Function::max);
  if (!low || low->number != static_cast<double>(codes->low)) return std::nullopt;
  const WithNumber zero =
      match_with_number(low->other, Function::add).value_or(WithNumber{low->other});
  if (!is_map(zero.other, Function::round)) return std::nullopt;
  const Value steps = zero.other.input(0);
  if (!is_map(steps, Function::div) || steps.dtype() != DType::float32) return std::nullopt;
  const std::optional<Scalar> scale = known_scalar(steps.input(1));
  if (!scale) return std::nullopt;
  return Quantizer{steps.input(0), scale->real, zero.number};
}

}  // namespace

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
