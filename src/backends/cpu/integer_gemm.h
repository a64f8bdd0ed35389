// A MatMul or a Conv of 8-bit codes with an int32 accumulator. The kernels multiply uint8 by int8,
// or int16 by int16, and want the depth, or the channels of a group, to fill whole 32-bit words.
#pragma once

#include "graph/graph.h"
#include "graph/schedule.h"

namespace roost::cpu {

/// An equal computation on operands that are not quantized, for a byte GEMM.
Value as_integer_gemm(Value node);

/// How many terms of the depth lie in a word of the accumulator; 1 unless the step is such a GEMM.
int terms_per_word(const Step& step);

}  // namespace roost::cpu
