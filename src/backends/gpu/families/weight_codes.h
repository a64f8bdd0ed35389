#pragma once

#include <optional>

#include "graph/graph.h"

namespace roost::gpu {

/// A MatMul by constants that the model dequantizes, as one by lines of their codes, like those of
/// MatMulNBits. Nothing for any other node.
std::optional<Value> with_weight_codes(Value node);

}  // namespace roost::gpu
