#include <numbers>

#include "passes/patterns.h"
#include "passes/rules/rules.h"

namespace roost {
namespace {

// Whether `gate` is 1 + erf(x / sqrt(2)).
bool is_gate_of(Value gate, Value x, const Uses& uses) {
  const std::optional<WithNumber> sum = match_with_number(gate, Function::add);
  if (!sum || sum->number != 1 || !is_map(sum->other, Function::erf)) return false;
  if (!uses.is_sole(gate) || !uses.is_sole(sum->other)) return false;
  const Scaled argument = split_scale(sum->other.input(0));
  return argument.core == x && is_close(argument.factor, 1 / std::numbers::sqrt2, x.dtype());
}

}  // namespace

// x * (1 + erf(x / sqrt(2))) * 0.5, wherever the half is.
std::optional<Value> recognize_gelu(Value node, const Uses& uses) {
  if (node.as<Map>() == nullptr) return std::nullopt;
  const Scaled whole = split_scale(node);
  if (!is_map(whole.core, Function::mul)) return std::nullopt;
  for (const int side : {0, 1}) {
    const Scaled x = split_scale(whole.core.input(side));
    const Scaled gate = split_scale(whole.core.input(1 - side));
    if (whole.factor * x.factor * gate.factor == 0.5 && is_gate_of(gate.core, x.core, uses)) {
      return map(Function::gelu, x.core);
    }
  }
  return std::nullopt;
}

}  // namespace roost
