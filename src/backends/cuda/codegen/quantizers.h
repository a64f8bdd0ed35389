#pragma once

#include <string>
#include <vector>

#include "backends/cuda/codegen/cuda_writer.h"

namespace roost::cuda {

/// For each instruction, a quicker form from `quantizer::` in kernels/functions.cuh, or nothing.
/// Those are the steps of clamp(round(x / scale) + zero), and what turns its code back into a
/// float. For their scales and zero points, it is an argument that this adds to the kernel.
std::vector<std::string> quantizer_calls(const std::vector<Instruction>& code,
                                         KernelWriter& writer);

}  // namespace roost::cuda
