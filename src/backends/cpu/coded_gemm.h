// Which MatMuls multiply floats by weights that stay packed, as blocks of codes.
#pragma once

#include "graph/graph.h"

namespace roost::cpu {

bool suits_coded_gemm(Value node);

/// The same numbers, from weights that are as small as the kernel can take them. Any other node
/// stays as it is.
Value with_small_weights(Value node);

}  // namespace roost::cpu
