#pragma once

#include "backends/cpu/block.h"
#include "graph/ops.h"

namespace roost::cpu::simd {

/// The vectorised loop for sin or cos on float32. It is null for any other function, and on a
/// processor that has no fused multiply-add.
Elementwise trigonometric_loop(Function function);

}  // namespace roost::cpu::simd
