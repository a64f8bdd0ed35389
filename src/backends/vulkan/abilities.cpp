#include "backends/vulkan/abilities.h"

#include "backends/gpu/assumptions.h"
#include "tensor/fail.h"

namespace roost::vulkan {
namespace {

bool has_on_float64(Function function, const Target& target) {
  if (function == Function::copy || function == Function::bitcast || function == Function::select) {
    return true;
  }
  // GLSL has these for float32 alone.
  const bool transcendental = (function >= Function::exp && function <= Function::gelu) ||
                              function == Function::pow || function == Function::rem;
  return target.float64 && !transcendental;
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
  const Values& inputs = node.node().inputs;
  return inputs.empty() || has(node.node().op, inputs.back().dtype(), node.dtype(), target);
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

void refuse_large_tensors(Schedule schedule, Guards& guards, std::string_view device) {
  // Attention never counts through a whole bias, and the step that finds its spans reads all that
  // is distinct in one that is not stored.
  for (Step& step : schedule.steps) {
    if (std::holds_alternative<Attention>(step.op)) step.inputs.resize(3);
  }
  if (gpu::needs_wide_indices(schedule, guards)) {
    fail("{} cannot compute on a tensor of more than 2^30 elements", device);
  }
}

}  // namespace roost::vulkan
