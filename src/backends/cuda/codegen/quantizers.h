#pragma once

#include <string>
#include <vector>

#include "graph/schedule.h"

namespace roost::cuda {

/// For each instruction, a quicker form from `quantizer::` in kernels/functions.cuh, or nothing.
/// Those are the steps of clamp(round(x / scale) + zero), and what turns its code back into a
/// float.
std::vector<std::string> quantizer_calls(const std::vector<Instruction>& code);

}  // namespace roost::cuda
