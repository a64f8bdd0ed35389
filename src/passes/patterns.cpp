#include "passes/patterns.h"

#include <cmath>

#include "graph/quantized/integer_range.h"

namespace roost {
namespace {

std::optional<Scaled> peel_factor(Value value) {
  if (const auto product = match_with_number(value, Function::mul)) {
    return Scaled{product->other, product->number};
  }
  // A narrow float is scaled in float32.
  if (is_map(value, Function::cast) && value.input(0).dtype() == DType::float32) {
    const auto product = match_with_number(value.input(0), Function::mul);
    if (product && is_map(product->other, Function::cast) &&
        product->other.input(0).dtype() == value.dtype() && size_of(value.dtype()) < 4) {
      return Scaled{product->other.input(0), product->number};
    }
  }
  if (!is_map(value, Function::div)) return std::nullopt;
  const std::optional<Scalar> divisor = known_scalar(value.input(1));
  return divisor ? std::optional(Scaled{value.input(0), 1 / divisor->real}) : std::nullopt;
}

}  // namespace

Axes inverse_of(const Axes& order) {
  Axes inverse(order.size());
  for (int axis = 0; axis < std::ssize(order); ++axis) inverse[order[axis]] = axis;
  return inverse;
}

Scaled split_scale(Value value) {
  if (const auto* outer = value.as<View>()) {
    const Scaled inner = split_scale(value.input(0));
    return {view(inner.core, outer->layout), inner.factor};
  }
  Scaled result{value};
  while (is_float(value.dtype())) {
    const std::optional<Scaled> peeled = peel_factor(result.core);
    if (!peeled || !std::isnormal(static_cast<float>(peeled->factor * result.factor))) break;
    result = {peeled->core, peeled->factor * result.factor};
  }
  return result;
}

std::optional<WithNumber> match_with_number(Value value, Function function) {
  if (!is_map(value, function)) return std::nullopt;
  for (const int side : {1, 0}) {
    if (const std::optional<Scalar> number = known_scalar(value.input(side))) {
      return WithNumber{value.input(1 - side), number->real};
    }
  }
  return std::nullopt;
}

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

std::optional<int> place_in_pairs(const Layout& layout) {
  const bool fits =
      layout.coalesced().strides == Dims{2} && (layout.offset == 0 || layout.offset == 1);
  return fits ? std::optional(static_cast<int>(layout.offset.hint())) : std::nullopt;
}

bool is_paired_column(Value value) {
  return value.as<View>() != nullptr && value.input(0).as<MatMul>() != nullptr &&
         place_in_pairs(value.as<View>()->layout) && value.dim(-1) * 2 == value.input(0).dim(-1) &&
         element_count(value.shape()) * 2 == element_count(value.input(0).shape());
}

bool is_close(double a, double b, DType dtype) {
  const double tolerance = dtype == DType::float64 ? 1e-15 : dtype == DType::float32 ? 2e-7 : 5e-4;
  return std::abs(a - b) <= tolerance * std::abs(b);
}

}  // namespace roost
