#pragma once

#include "backends/cpu/kernels/kernel.h"
#include "graph/graph.h"

namespace roost::cpu {

/// Whether it is a MatMul by blocks of codes, with so few rows that each is best multiplied by the
/// codes as they lie. With more, unpacking the weights once for all of them costs less.
bool suits_coded_dots(Value node);

KernelPtr bind_quantized_matmul(const StepBinding& binding);

}  // namespace roost::cpu
