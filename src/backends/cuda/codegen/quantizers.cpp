#include "backends/cuda/codegen/quantizers.h"

#include <cmath>

namespace roost::cuda {

std::vector<bool> find_quantizer_steps(const std::vector<Instruction>& code) {
  constexpr double kLargestCode = 1 << 16;
  // Within this, no remainder of a division that matters overflows or underflows.
  constexpr double kLargestScale = 0x1p60;
  std::vector<int> readers(code.size());
  for (const Instruction& instruction : code) {
    for (const int operand : instruction.operands) ++readers[operand];
  }
  const auto applies = [&](int at, Function function) {
    return code[at].opcode == Opcode::apply && code[at].function == function &&
           code[at].dtype == DType::float32 && readers[at] == 1;
  };
  // Steps over function(x, number) to x.
  const auto peel = [&](int& at, Function function, double least, double most) {
    if (!applies(at, function)) return false;
    const Instruction& number = code[code[at].operands[1]];
    const double size = std::abs(number.literal.real);
    const bool suits = number.opcode == Opcode::literal && size >= least && size <= most;
    if (!suits) return false;
    at = code[at].operands[0];
    return true;
  };

  std::vector<bool> steps(code.size());
  for (const Instruction& last : code) {
    if (last.opcode != Opcode::apply || last.function != Function::cast || !is_integer(last.dtype))
      continue;
    int at = last.operands[0];
    if (!peel(at, Function::min, 0, kLargestCode) || !peel(at, Function::max, 0, kLargestCode))
      continue;
    peel(at, Function::add, 0, kLargestCode);
    if (!applies(at, Function::round)) continue;
    steps[at] = true;
    const int quotient = at = code[at].operands[0];
    steps[quotient] = peel(at, Function::div, 1 / kLargestScale, kLargestScale);
  }
  return steps;
}

}  // namespace roost::cuda
