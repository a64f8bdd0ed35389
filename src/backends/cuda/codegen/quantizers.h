#pragma once

#include <vector>

#include "graph/schedule.h"

namespace roost::cuda {

/// For each instruction, whether it is the division or the rounding of a QuantizeLinear with a
/// constant scale and zero point. Only a code comes of those, so they have cheaper forms.
std::vector<bool> find_quantizer_steps(const std::vector<Instruction>& code);

}  // namespace roost::cuda
