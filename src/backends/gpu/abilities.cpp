#include "backends/gpu/abilities.h"

#include <algorithm>

#include "backends/gpu/families/operands.h"
#include "tensor/fail.h"

namespace roost::gpu {
namespace {

bool has_on_float64(Function function, const Target& target) {
  if (function == Function::copy || function == Function::bitcast || function == Function::select) {
    return true;
  }
  const bool transcendental = (function >= Function::exp && function <= Function::gelu) ||
                              function == Function::pow || function == Function::rem;
  return transcendental ? target.float64_functions : target.float64;
}

// `operand` is the dtype of what the op works on.
bool has(const Op& op, DType operand, DType result, const Target& target) {
  const auto* scatter = std::get_if<Scatter>(&op);
  if (scatter != nullptr && !scatter->reduction) return true;
  if (scatter != nullptr && size_of(result) == 8 && !target.int64_atomics) return false;
  if (operand != DType::float64 && result != DType::float64) return true;
  if (const auto* map = std::get_if<Map>(&op)) return has_on_float64(map->function, target);
  return target.float64 || std::holds_alternative<View>(op) || std::holds_alternative<Gather>(op) ||
         std::holds_alternative<Concat>(op) || std::holds_alternative<Append>(op);
}

std::optional<std::string> what_is_missing(const Expression& expression, const Target& target) {
  for (const Instruction& instruction : expression.code) {
    if (instruction.opcode != Opcode::apply) continue;
    const DType operand = expression.code[instruction.operands.back()].dtype;
    if (!has(Map{instruction.function}, operand, instruction.dtype, target)) {
      return fmt::format("{} on float64", name_of(instruction.function));
    }
  }
  return std::nullopt;
}

}  // namespace

bool is_computable(Value node, const Target& target) {
  return std::ranges::all_of(node.node().inputs, [&](Value input) {
    return has(node.node().op, input.dtype(), node.dtype(), target);
  });
}

std::optional<std::string> what_is_missing(const Step& step, const Target& target) {
  if (!step.inputs.empty() && !has(step.op, step.inputs[0].dtype(), step.dtype, target)) {
    return fmt::format("{} on {}", name_of(step.op), name_of(step.inputs[0].dtype()));
  }
  for (const Expression& input : step.inputs) {
    if (auto missing = what_is_missing(input, target)) return missing;
  }
  return what_is_missing(step.result, target);
}

Value set_apart(Value node, const Target& target) {
  if (node.node().constant) return node;
  const auto apart = [&](Value input) {
    if (is_map(input, Function::copy)) {
      return is_computable(input.input(0), target) ? input : input.input(0);
    }
    const Value source = under_view(input);
    const bool is_stored =
        source.node().constant || source.node().inputs.empty() || is_map(source, Function::copy);
    return is_stored ? input : view(copy(source), layout_of(input));
  };
  Values inputs = node.node().inputs;
  std::transform(inputs.begin(), inputs.end(), inputs.begin(), apart);
  return copy(with_inputs(node, std::move(inputs)));
}

}  // namespace roost::gpu
