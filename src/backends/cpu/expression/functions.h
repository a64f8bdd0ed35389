#pragma once

#include "backends/cpu/block.h"
#include "graph/ops.h"

namespace roost::cpu {

/// The loop for a function other than copy, cast and bitcast, on the lanes of `dtype`: that of its
/// last operand. Results are not wrapped to a narrow integer's width.
Elementwise function_loop(Function function, DType dtype);

}  // namespace roost::cpu
