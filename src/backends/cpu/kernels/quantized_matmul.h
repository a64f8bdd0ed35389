#pragma once

#include <span>

#include "backends/cpu/kernels/kernel.h"

namespace roost::cpu {

/// The resident panels of a MatMul by blocks of codes. `parts` are the constants that its inputs
/// after the first read.
std::shared_ptr<Buffer> pack_codes(const Step& step, std::span<const Tensor> parts, int threads);

KernelPtr bind_quantized_matmul(const StepBinding& binding);

}  // namespace roost::cpu
