#include "passes/patterns.h"
#include "passes/rules/rules.h"

namespace roost {

// concat(-x[half:], x[:half]), the heart of a rotary embedding. A gather fuses with the maps round
// it, and a Concat does not.
std::optional<Value> rotate_by_gather(Value node, const Uses& /*uses*/) {
  const auto* concat = node.as<Concat>();
  if (concat == nullptr || concat->axis != node.rank() - 1 || node.node().inputs.size() != 2 ||
      !is_map(node.input(0), Function::neg) || !is_float(node.dtype())) {
    return std::nullopt;
  }
  const Value high = node.input(0).input(0);
  const Value low = node.input(1);
  if (high.as<View>() == nullptr || low.as<View>() == nullptr || high.input(0) != low.input(0)) {
    return std::nullopt;
  }
  const Dim& half = low.dim(-1);
  Layout whole = layout_of(low);
  if (!half.is_constant() ||
      layout_of(high) !=
          Layout{whole.shape, whole.strides, whole.offset + half * whole.strides.back()}) {
    return std::nullopt;
  }
  whole.shape.back() = node.dim(-1);
  const Value position = iota(node.graph(), node.dim(-1), DType::int32);
  const auto shift = static_cast<double>(half.hint());
  const Value wraps = less(position, shift);
  const Value source = select(wraps, position + shift, position - shift);
  return take(view(low.input(0), std::move(whole)), -1, source, {.checked = false}) *
         select(wraps, scalar_like(node, -1), 1);
}

}  // namespace roost
