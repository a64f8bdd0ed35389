#include "backends/cpu/kernels/chosen_matrices.h"

namespace roost::cpu {

// Such a step absorbs its weights only if chosen_codes_of has found them all chosen alike.
std::optional<ChosenMatrices> chosen_matrices_of(const Step& step) {
  const auto* op = std::get_if<MatMul>(&step.op);
  if (op == nullptr || !op->b_format) return std::nullopt;
  for (const Expression& part : std::span(step.inputs).subspan(1)) {
    if (part.code.back().opcode != Opcode::gather) return std::nullopt;
  }
  ChosenMatrices chosen{step, step.inputs[1]};
  chosen.choices.code.resize(step.inputs[1].code.back().operands.front() + 1);
  for (Expression& part : std::span(chosen.stacked.inputs).subspan(1)) {
    Access stack = part.code.back().access;
    for (Dims* axes : {&stack.layout.shape, &stack.layout.strides}) {
      axes->front() = axes->back();
      axes->pop_back();
    }
    part = {stack.layout.shape, {{.opcode = Opcode::load, .dtype = part.dtype(), .access = stack}}};
  }
  return chosen;
}

}  // namespace roost::cpu
